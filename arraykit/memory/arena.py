"""One device's books and policy: taking blocks back, when to grow, when to borrow and when to give back.

An arena knows integers, lanes and backings; nothing of arrays, CuPy or NumPy.

A free takes no lock and calls no driver, so it is safe from any thread, from the collector and at exit:
it appends the block to a list, and the next holder of the lock merges it. The counters that such paths
touch are updated by single statements, which the interpreter lock does not split. They only steer and
report: that live blocks never overlap rests on the lock, and on atomic appends and pops.
"""

import gc
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from arraykit.memory.backing import Pages, Segments
from arraykit.memory.blocks import Block, Lane, can_finish
from arraykit.memory.extents import Extents, MiB
from arraykit.memory.gifts import Gift, Gifts
from arraykit.memory.placement import EXTENT_BITS, NO_WORK, OFFSET_MASK, Space
from arraykit.memory.quarantine import Quarantine
from arraykit.memory.ranges import Ranges, Spot

SMALL = 64 << 10
"""Blocks up to this size have a range of their own, where a long-lived one splits no large hole."""

_LARGEST = 1 << EXTENT_BITS - 1
_YIELDS = 16
_SPARE = 64 * MiB  # idle or quarantined memory that is never worth a wait
_QUARANTINED_REQUESTS = 4  # with this many of its size in quarantine, a request waits and does not grow


class Arena:
    def __init__(self, segments: Segments, pages: Pages | None, *, slack: float, bloat: float) -> None:
        """Over ``1 + slack`` times peak use, lanes borrow; over ``bloat`` times, growth releases as much."""
        self.extents = Extents(segments, pages)
        self.ranges = Ranges(self.extents)
        self.host = Lane()
        self.lanes = {self.host}
        self.gifts = Gifts()
        self.freed: list[Block] = []
        self.blocks: dict[int, Block] = {}  # by address: whatever is in no space
        self.used = 0
        self.peak_used = 0
        self.requests = 0
        self.abandoned = False  # in a forked child, which may not call the parent's driver
        self.lock = threading.RLock()
        self._misses = 0
        self._latest: Block | None = None  # the last change to any space was to place this block
        self._busy = False  # a finalizer or a hook that finds this set has interrupted the lock's holder
        self._torn = False  # an exception, such as Ctrl-C, may have left the spaces half updated
        self._slack = slack
        self._bloat = bloat
        self._quarantine = Quarantine()

    def allocate(self, size: int, lane: Lane, private: Space | None = None) -> Block:
        """A block that ``lane`` may use at once. ``size`` is a positive multiple of the unit.

        With ``private``, it comes from that space alone, and nothing is waited for or released.
        """
        block = None
        if private is None:
            try:
                if size <= SMALL:
                    if listed := lane.lists.get(size):
                        block = listed.pop()
                elif (latest := self._latest) and latest.size == size and self.freed == [latest]:
                    # Merging it and placing the request would only give the same block again.
                    block = self.freed.pop()
                    if block is not latest or block.lane is not lane or block.users:
                        self.freed.append(block)
                        block = None
            except IndexError:  # another thread was quicker
                pass
        if block is None:
            if self._busy:
                self._step_aside()
            with self.lock:
                block = self._place(size, lane, private)
            if block is None:
                block = self._place_after_collecting(size, lane, private)
        self.requests += 1
        self.used += size
        if self.used > self.peak_used:
            self.peak_used = self.used
        return block

    def free(self, block: Block) -> None:
        self.used -= block.size
        block.home.append(block)

    def declare(self, block: Block, user: Lane) -> None:
        """Notes that a live block is used by another lane as well."""
        with self.lock:
            if user is not block.lane and user not in block.users:
                block.users += (user,)
                block.home = self.freed

    def offer(self, gift: Gift) -> None:
        with self.lock:
            self.gifts.offer(gift)
            if self.gifts.worth_counting():
                with self.books():  # which adopts or drops the earlier ones
                    pass

    @contextmanager
    def books(self) -> Iterator[bool]:
        """Holds the lock, with every free merged. Yields whether the books may be changed."""
        with self.lock:
            if self._busy or self.abandoned:
                yield False
                return
            try:
                self._busy = True
                self._merge_freed()
                self._adopt_gifts()
                yield True
            except BaseException:
                self._torn = True
                raise
            finally:
                self._busy = False

    def trim(self, down_to: int = 0, last_used_by: Lane | None = None) -> None:
        """Gives idle memory back, until at most ``down_to`` bytes are reserved."""
        with self.books() as writable:
            if writable and (not down_to or self.extents.total > down_to):
                self._gather()
                self.ranges.release(self.extents.total - down_to if down_to else math.inf, only=last_used_by)
                self.ranges.close_empty()
                self.extents.settle()

    def busy_lanes(self) -> set[Lane]:
        """The lanes that a block or a gift still refers to. The caller holds ``books``."""
        self._empty_lists()
        blocks = list(self.blocks.values())
        users = [block.users for block in blocks] + [gift.lanes for gift in list(self.gifts.waiting.values())]
        return {block.lane for block in blocks}.union(*users)

    def live_blocks(self) -> list[Block]:
        """The caller holds ``books``."""
        blocks = list(self.blocks.values())
        homes = {id(block.home): block.home for block in blocks}
        idle = set(self._quarantine).union(*map(list, homes.values()))
        return [block for block in blocks if block not in idle]

    def idle_runs(self) -> int:
        """How many idle stretches hold memory. The caller holds ``books``."""
        return self.ranges.count_backed() + sum(map(len, self._lists())) + len(list(self._quarantine))

    def hits(self) -> int:
        return max(0, self.requests - self._misses)

    def out_of_memory(self, size: int) -> MemoryError:
        extents = self.extents
        allowed = f"{extents.limit:,} allowed" if extents.limit else "no limit set"
        remedy = "Drop some arrays, or raise the limit" if extents.limit else "Drop some arrays"
        return extents.segments.out_of_memory(
            f"Out of memory: {size:,} bytes requested, with {self.used:,} in use, {extents.total:,} reserved "
            f"and {allowed}. {remedy}; the pool's snapshot() lists what is live.",
            size,
            extents.total,
            extents.limit,
        )

    # Placing

    def _step_aside(self) -> None:
        """Lets the lock's holder finish.

        A thread that queued on the lock would get it while it lacked the interpreter's, and from then on
        the threads would take turns at every request.
        """
        for _ in range(_YIELDS):
            time.sleep(0)
            if not self._busy:
                break

    def _place(self, size: int, lane: Lane, private: Space | None) -> Block | None:
        if self._busy or self.abandoned:
            return self._place_apart(size, lane, private)
        try:
            self._busy = True
            if self.freed or self._torn:
                self._merge_freed()
            if self._quarantine.nbytes and private is None:
                self._end_quarantine()
            space = private or (self.ranges.small if size <= SMALL else lane.space or self.ranges.deal(lane))
            if position := space.best_fit(size):
                extent = self.extents.by_index[position >> EXTENT_BITS]
                offset = position & OFFSET_MASK
                mark = space.runs[position][1]
                if (offset + size > extent.solid and self.extents.missing(position, size)) or not (
                    mark is lane.mark or can_finish(mark, lane)
                ):
                    position = 0
            if not position:
                if size > _LARGEST or not (position := self._find_room(size, lane, space, private is None)):
                    return None
                extent = self.extents.at(position)
                offset = position & OFFSET_MASK
                space = extent.space
                mark = space.runs[position][1]
            if mark is not lane.mark:
                lane.follow(mark)
            space.take(position, size)
            address = extent.address + offset
            block = self.blocks[address] = Block(position, size, address, space, lane, self.freed)
            self._latest = None if private else block
            if size <= SMALL and space is self.ranges.small:
                block.home = lane.lists.setdefault(size, [])
                self.lanes.add(lane)  # it may have been forgotten since the caller looked it up
            return block
        except BaseException:
            self._torn = True
            raise
        finally:
            self._busy = False

    def _place_apart(self, size: int, lane: Lane, private: Space | None) -> Block | None:
        """For a finalizer that allocates while this thread is changing the spaces: a segment of its own."""
        if self.abandoned:
            raise RuntimeError('a forked child cannot use CUDA or pinned memory: start processes by "spawn"')
        space = private or self.ranges.donated
        if size > _LARGEST or (extent := self.extents.open_segment(size, space)) is None:
            return None
        self._misses += 1
        block = self.blocks[extent.address] = Block(extent.position, size, extent.address, space, lane, self.freed)
        return block

    def _place_after_collecting(self, size: int, lane: Lane, private: Space | None) -> Block:
        gc.collect()
        if private is None:
            self.extents.segments.make_room()
        with self.lock:
            block = self._place(size, lane, private)
        if block is not None:
            return block
        if private is None:
            self.trim()
        raise self.out_of_memory(size)

    def _find_room(self, size: int, lane: Lane, home: Space, shared: bool) -> int:
        """The position of a backed run for a request that its own best fit cannot serve, or 0."""
        extents, ranges, quarantine = self.extents, self.ranges, self._quarantine
        if not shared:
            try:
                return self._back(ranges.best_in(home, size, lane), size)
            finally:
                extents.settle()
        if home is ranges.small:
            self._empty_lists()
        if self.gifts.waiting:
            self._adopt_gifts()
        peak = max(self.peak_used, self.used + size)
        allowance = min((1 + self._slack) * peak, extents.limit or math.inf)
        spot = ranges.choose(home, size, lane, allowance)
        while spot[0] and (held := quarantine.nbytes) >= max(_SPARE, _QUARANTINED_REQUESTS * size):
            self._end_quarantine(size)
            spot = ranges.choose(home, size, lane, allowance)
            if quarantine.nbytes == held:
                break
        cost, position, _ = spot
        if not cost:
            return position
        try:
            if extents.total + cost > self._bloat * peak + _SPARE + quarantine.nbytes:
                ranges.release(cost, spare=(position, size))
            return self._back(spot, size) or self._squeeze_in(size, lane, home)
        finally:
            extents.settle()

    def _squeeze_in(self, size: int, lane: Lane, home: Space) -> int:
        """At the limit, or with the device full: borrows, or moves idle memory to where it is needed."""
        extents, ranges = self.extents, self.ranges
        limit = extents.limit or math.inf
        if self.used + size > limit:
            return 0
        self._gather()
        cost, position, _ = spot = ranges.choose(home, size, lane, allowance=0)
        if cost:
            over = extents.total + cost - limit
            ranges.release(over if over > 0 else cost, spare=(position, size))
        if position := self._back(spot, size):
            return position

        ranges.release(math.inf)  # what is then left idle shares its chunks with live blocks
        for other in ranges.cheapest(size, lane), ranges.best_in(home, size, lane):
            if other and (position := self._back(other, size)):
                return position
        if position := ranges.exact_segment(home, size):
            self._misses += 1
        return position

    def _back(self, spot: Spot, size: int) -> int:
        position = self.ranges.back(spot, size)
        if position and spot[0]:
            self._misses += 1
        return position

    # Taking blocks back

    def _merge_freed(self) -> None:
        self._latest = None
        if self._torn:
            self.ranges.rebuild(list(self.blocks.values()), list(self.lanes))
            self._torn = False
        freed = self.freed
        while freed:
            try:
                block = freed.pop()
            except IndexError:  # another thread took the last
                break
            lane = block.lane
            if not block.users:
                del self.blocks[block.address]
                block.space.put(block.position, block.size, lane.mark, lane)
            elif lane.mark is not NO_WORK and all(user.reachable for user in block.users):
                self._merge(block, block.users)
            else:
                self._quarantine.add(block)

    def _merge(self, block: Block, users: tuple[Lane, ...] = ()) -> None:
        mark = block.lane.mark
        for user in users:
            mark = mark | user.mark
        del self.blocks[block.address]
        block.space.put(block.position, block.size, mark, block.lane)

    def _end_quarantine(self, wait_for: float = 0) -> None:
        for block in self._quarantine.release(wait_for):
            self._merge(block)

    def _lists(self) -> list[list[Block]]:
        return [blocks for lane in list(self.lanes) for blocks in list(lane.lists.values())]

    def _empty_lists(self) -> None:
        for blocks in self._lists():
            while blocks:
                try:
                    block = blocks.pop()
                except IndexError:  # another thread took the last
                    break
                self._merge(block)

    def _adopt_gifts(self) -> None:
        donated = self.ranges.donated
        for owner, locate, lanes in self.gifts.unreferenced():
            mark = {lane: number for user in lanes for lane, number in user.mark.items()}
            if extent := self.extents.adopt(owner, *locate(owner), donated):
                donated.put(extent.position, extent.size, mark, self.host)

    def _gather(self) -> None:
        """Merges everything that is idle, whatever it must wait for."""
        self._merge_freed()
        self._end_quarantine(math.inf)
        self._empty_lists()
