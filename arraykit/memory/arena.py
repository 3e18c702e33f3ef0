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
from contextlib import contextmanager, suppress

from arraykit.memory.backing import Pages, Segments
from arraykit.memory.blocks import NO_WORK, Block, Lane, can_finish, mark_of
from arraykit.memory.extents import LARGEST, Extents, MiB
from arraykit.memory.gifts import Gift, Gifts
from arraykit.memory.placement import Space
from arraykit.memory.quarantine import Quarantine
from arraykit.memory.ranges import Ranges, Spot

SMALL = 64 << 10
"""Blocks up to this size have a range of their own, where a long-lived one splits no large hole."""

_YIELDS = 16
_NEAR_LIMIT = 0.75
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
        blocks = self.extents.blocks()
        users = [block.users for block in blocks] + [gift.lanes for gift in list(self.gifts.waiting.values())]
        return {block.lane for block in blocks}.union(*users)

    def live_blocks(self) -> list[Block]:
        """The caller holds ``books``."""
        blocks = self.extents.blocks()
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
            run, address = space.best_fit(size)
            if (
                run is None
                or (address + size > run.extent.solid and run.extent.missing(address, size))
                or not (run.mark is lane.mark or can_finish(run.mark, lane))
            ):
                if size > LARGEST or not (spot := self._find_room(size, lane, space, private is None)):
                    return None
                cost, space, run, address = spot
                assert run is not None
                self._misses += cost > 0
            if run.mark is not lane.mark:
                lane.follow(run.mark)
            block = space.take(run, address, size, lane, self.freed)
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
        if size > LARGEST or (extent := self.extents.open_segment(size, space)) is None:
            return None
        self._misses += 1
        apart = Space()  # since the extent's own may be half updated
        apart.add(extent.floor, size, NO_WORK)
        return apart.take(extent.floor, extent.address, size, lane, self.freed)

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

    def _find_room(self, size: int, lane: Lane, home: Space, shared: bool) -> Spot | None:
        """A backed spot for a request that its own best fit cannot serve."""
        extents, ranges, quarantine = self.extents, self.ranges, self._quarantine
        if not shared:
            try:
                return ranges.back(ranges.best_in(home, size, lane), size)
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
        if not spot[0]:
            return spot
        try:
            if extents.total > _NEAR_LIMIT * extents.limit > 0:
                ranges.refine()
                spot = ranges.choose(home, size, lane, allowance)
            cost, _, _, address = spot
            if extents.total + cost > self._bloat * peak + _SPARE + quarantine.nbytes:
                ranges.release(cost, spare=(address, size))
            return ranges.back(spot, size) or self._squeeze_in(size, lane, home)
        finally:
            extents.settle()

    def _squeeze_in(self, size: int, lane: Lane, home: Space) -> Spot | None:
        """At the limit, or with the device full: borrows, or moves idle memory to where it is needed."""
        extents, ranges = self.extents, self.ranges
        limit = extents.limit or math.inf
        if self.used + size > limit:
            return None
        self._gather()
        cost, _, _, address = spot = ranges.choose(home, size, lane, allowance=0)
        if cost:
            over = extents.total + cost - limit
            ranges.release(over if over > 0 else cost, spare=(address, size))
        if backed := ranges.back(spot, size):
            return backed

        ranges.release(math.inf)  # what is then left idle shares its chunks with live blocks
        for other in ranges.cheapest(size, lane), ranges.best_in(home, size, lane):
            if other and (backed := ranges.back(other, size)):
                return backed
        return ranges.exact_segment(home, size)

    # Taking blocks back

    def _merge_freed(self) -> None:
        self._latest = None
        if self._torn:
            self.ranges.rebuild(list(self.lanes))
            self._torn = False
        freed = self.freed
        while freed:
            try:
                block = freed.pop()
            except IndexError:  # another thread took the last
                break
            lane = block.lane
            if not block.users:
                block.extent.space.put(block, lane.mark, lane)
            elif lane.mark is not NO_WORK and all(user.reachable for user in block.users):
                block.extent.space.put(block, mark_of([lane, *block.users]), lane)
            else:
                self._quarantine.add(block)

    def _end_quarantine(self, wait_for: float = 0) -> None:
        for block in self._quarantine.release(wait_for):
            block.extent.space.put(block, block.lane.mark, block.lane)

    def _lists(self) -> list[list[Block]]:
        return [blocks for lane in list(self.lanes) for blocks in list(lane.lists.values())]

    def _empty_lists(self) -> None:
        """Merges the listed blocks, and with them all that were freed."""
        listed = []
        for blocks in filter(None, self._lists()):
            with suppress(IndexError):  # another thread took the last
                while blocks:
                    listed.append(blocks.pop())
        # In any other order they would first make very many runs, and each costs by the number of the others.
        self.freed.extend(sorted(listed, key=lambda block: block.position))
        self._merge_freed()

    def _adopt_gifts(self) -> None:
        donated = self.ranges.donated
        for owner, locate, lanes in self.gifts.unreferenced():
            if extent := self.extents.adopt(owner, *locate(owner), donated):
                donated.add(extent.floor, extent.size, mark_of(lanes))

    def _gather(self) -> None:
        """Merges everything that is idle, whatever it must wait for."""
        self._empty_lists()
        self._end_quarantine(math.inf)
