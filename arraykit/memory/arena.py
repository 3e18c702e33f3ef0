"""The policy for one device's memory: which run serves a request, when to grow, and when to give back.

An arena knows integers, lanes and backings; nothing of arrays, CuPy or NumPy.

A free takes no lock and calls no driver, so it is safe from any thread, from the collector and at exit:
it appends the block to a list, and the next holder of the lock merges it. The counters that such paths
touch are single statements, which the interpreter lock does not split; no placement is unsafe without them.
"""

import gc
import math
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from arraykit.memory.backing import Pages, Segments
from arraykit.memory.blocks import Block, Lane, can_finish, finish
from arraykit.memory.extents import Extent, Extents, MiB
from arraykit.memory.gifts import Gifts
from arraykit.memory.placement import EXTENT_BITS, NO_WORK, OFFSET_MASK, Space
from arraykit.memory.quarantine import Quarantine

SMALL = 64 << 10
"""Blocks up to this size have a range of their own, where a long-lived one splits no large hole."""

_RANGES = 8  # for large blocks; lanes are dealt to them in turn
_LARGEST = 1 << EXTENT_BITS - 1
_SPARE = 64 * MiB  # idle or quarantined memory that is never worth a wait
_QUARANTINED_REQUESTS = 4  # beyond this many of its size and _SPARE, a request waits and does not grow


class _Spot(NamedTuple):
    cost: float  # new memory
    position: int  # 0 for a new extent
    space: Space


class Arena:
    def __init__(self, segments: Segments, pages: Pages | None, *, slack: float, bloat: float) -> None:
        """Over ``1 + slack`` times peak use, lanes borrow; over ``bloat`` times, growth releases as much."""
        self.extents = Extents(segments, pages)
        self.host = Lane()
        self.lanes = {self.host}
        self.gifts = Gifts()
        self.freed: deque[Block] = deque()
        self.blocks: dict[int, Block] = {}  # by position: whatever is in no space
        self.used = 0
        self.peak_used = 0
        self.requests = 0
        self.misses = 0
        self.abandoned = False  # in a forked child, which may not call the parent's driver
        self.lock = threading.RLock()
        self._busy = False  # a finalizer or a hook that finds this set has interrupted the lock's holder
        self._torn = False  # an exception may have left the spaces half updated
        self._slack = slack
        self._bloat = bloat
        self._small = Space()
        self._large: list[Space] = []
        self._donated = Space()
        self._shared = [self._small, self._donated]  # every space but those of graphs
        self._dealt = 0
        self._quarantine = Quarantine()

    def allocate(self, size: int, lane: Lane, private: Space | None = None) -> Block:
        """A block that ``lane`` may use at once. ``size`` is a positive multiple of the unit.

        With ``private``, it comes from that space alone, and nothing is waited for or released.
        """
        block = None
        if private is None and (listed := lane.lists.get(size)):
            try:
                block = listed.pop()
                block.live = True
            except IndexError:  # another thread took the last
                pass
        if block is None:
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
        block.live = False
        block.origin = None
        self.used -= block.size
        block.home.append(block)

    def declare(self, block: Block, user: Lane) -> None:
        """Notes that a live block is used by another lane as well."""
        with self.lock:
            if user is not block.lane and user not in block.users:
                block.users += (user,)
                block.home = self.freed

    @contextmanager
    def books(self) -> Iterator[bool]:
        """Holds the lock, with every free merged. Yields whether the books may be changed."""
        with self.lock:
            if self._busy or self.abandoned:
                yield False
                return
            self._busy = True
            try:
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
                self._release(self.extents.total - down_to if down_to else math.inf, only=last_used_by)
                self._close_empty_ranges()
                self.extents.settle()

    def share(self, space: Space) -> None:
        """Ends a space's privacy: its idle memory can be released. The caller holds ``books``."""
        self._shared.append(space)

    def busy_lanes(self) -> set[Lane]:
        """The lanes that a block or a gift still refers to. The caller holds ``books``."""
        self._empty_lists()
        blocks = list(self.blocks.values())
        users = [block.users for block in blocks] + [gift.lanes for gift in list(self.gifts.waiting.values())]
        return {block.lane for block in blocks}.union(*users)

    def idle_runs(self) -> int:
        """How many idle stretches hold memory. The caller holds ``books``."""
        runs = [run for space in self._shared for run in list(space.runs.items())]
        merged = sum(self.extents.holds_memory(start, end - start) for start, (end, _) in runs)
        listed = sum(len(blocks) for lane in list(self.lanes) for blocks in list(lane.lists.values()))
        return merged + listed + len(self._quarantine.blocks())

    def _place(self, size: int, lane: Lane, private: Space | None) -> Block | None:
        if self._busy or self.abandoned:
            return self._place_apart(size, lane, private)
        self._busy = True
        try:
            if self.freed or self._torn:
                self._merge_freed()
            if self._quarantine.nbytes and private is None:
                self._end_quarantine()
            space = private or (self._small if size <= SMALL else lane.space or self._deal(lane))
            if position := space.best_fit(size):
                extent = self.extents.by_index[position >> EXTENT_BITS]
                offset = position & OFFSET_MASK
                chunk = extent.chunk
                mark = space.runs[position][1]
                if extent.backed.find(0, offset // chunk, (offset + size - 1) // chunk + 1) >= 0 or not (
                    mark is lane.mark or can_finish(mark, lane)
                ):
                    position = 0
            if not position:
                if size > _LARGEST or not (position := self._find_room(size, lane, space, private is None)):
                    return None
                extent = self.extents.at(position)
                space = extent.space
                mark = space.runs[position][1]
            if mark is not lane.mark:
                lane.follow(mark)
            space.take(position, size)
            block = self._enter(extent, position, size, lane)
            if size <= SMALL and space is self._small:
                block.home = lane.lists.setdefault(size, [])
                self.lanes.add(lane)  # it may have been forgotten since the caller looked it up
            return block
        except BaseException:
            self._torn = True
            raise
        finally:
            self._busy = False

    def _enter(self, extent: Extent, position: int, size: int, lane: Lane) -> Block:
        block = Block()
        block.position = position
        block.size = size
        block.address = extent.address + (position & OFFSET_MASK)
        block.space = extent.space
        block.lane = lane
        block.users = ()
        block.home = self.freed
        block.live = True
        block.origin = None
        self.blocks[position] = block
        return block

    def _place_apart(self, size: int, lane: Lane, private: Space | None) -> Block | None:
        """For a finalizer that allocates while this thread is changing the spaces: a segment of its own."""
        if self.abandoned:
            raise RuntimeError('a forked child cannot use CUDA or pinned memory: start processes by "spawn"')
        extent = self.extents.open_segment(size, private or self._donated) if size <= _LARGEST else None
        if extent is None:
            return None
        self.misses += 1
        return self._enter(extent, extent.position, size, lane)

    def _place_after_collecting(self, size: int, lane: Lane, private: Space | None) -> Block:
        gc.collect()
        extents = self.extents
        if private is None:
            extents.segments.make_room()
        with self.lock:
            block = self._place(size, lane, private)
        if block is not None:
            return block
        if private is None:
            self.trim()
        raise self.out_of_memory(size)

    def hits(self) -> int:
        return max(0, self.requests - self.misses)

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

    def _deal(self, lane: Lane) -> Space:
        if len(self._large) < _RANGES:
            self._large.append(Space())
            self._shared.append(self._large[-1])
        lane.space = self._large[self._dealt % _RANGES]
        self._dealt += 1
        return lane.space

    # Taking blocks back

    def _merge_freed(self) -> None:
        if self._torn:
            self._rebuild()
        freed = self.freed
        while freed:
            block = freed.popleft()
            if not block.users:
                lane = block.lane
                del self.blocks[block.position]
                block.space.put(block.position, block.size, lane.mark, lane.join)
            elif block.lane.mark and all(user.reachable for user in block.users):
                self._merge(block, block.users)
            else:
                self._quarantine.add(block)

    def _merge(self, block: Block, users: tuple[Lane, ...] = ()) -> None:
        mark = block.lane.mark
        for user in users:
            mark = mark | user.mark
        del self.blocks[block.position]
        block.space.put(block.position, block.size, mark, block.lane.join)

    def _end_quarantine(self, wait_for: float = 0) -> None:
        for block in self._quarantine.release(wait_for):
            self._merge(block)

    def _empty_lists(self) -> None:
        for blocks in [blocks for lane in list(self.lanes) for blocks in list(lane.lists.values())]:
            while blocks:
                try:
                    block = blocks.pop()
                except IndexError:  # another thread took the last
                    break
                self._merge(block)

    def _adopt_gifts(self) -> None:
        for owner, locate, lanes in self.gifts.unreferenced():
            mark = {lane: number for user in lanes for lane, number in user.mark.items()}
            if extent := self.extents.adopt(owner, *locate(owner), self._donated):
                self._donated.put(extent.position, extent.size, mark, self.host.join)

    def _gather(self) -> None:
        """Merges everything that is idle, whatever it takes."""
        self._merge_freed()
        self._end_quarantine(math.inf)
        self._empty_lists()

    def _rebuild(self) -> None:
        """After an interruption such as Ctrl-C: what is no block is free, and any lane may be using it."""
        mark = {lane: number for user in self.lanes for lane, number in user.mark.items()}
        extents = list(self.extents.by_index.values())
        for space in {extent.space for extent in extents}.union(self._shared):
            for _, earlier in space.runs.values():
                mark = self.host.join(mark, earlier)
            space.clear()
        gaps = {extent: extent.position for extent in extents}
        for position, block in sorted(self.blocks.items()):
            extent = self.extents.at(position)
            if position > gaps[extent]:
                extent.space.put(gaps[extent], position - gaps[extent], mark, self.host.join)
            gaps[extent] = position + block.size
        for extent, start in gaps.items():
            if size := extent.position + extent.size - start:
                extent.space.put(start, size, mark, self.host.join)
        self._torn = False

    # Finding room

    def _find_room(self, size: int, lane: Lane, home: Space, shared: bool) -> int:
        """The position of a backed run for a request that its own best fit cannot serve, or 0."""
        extents = self.extents
        if not shared:
            return self._back(self._spot(size, lane, home), size)
        if home is self._small:
            self._empty_lists()
        if self.gifts.waiting:
            self._adopt_gifts()
        peak = max(self.peak_used, self.used + size)
        allowance = min((1 + self._slack) * peak, extents.limit or math.inf)
        spot = self._choose(size, lane, home, allowance)
        while spot.cost and (held := self._quarantine.nbytes) > max(_SPARE, _QUARANTINED_REQUESTS * size - 1):
            self._end_quarantine(size)
            spot = self._choose(size, lane, home, allowance)
            if self._quarantine.nbytes == held:
                break
        if not spot.cost:
            return spot.position
        ceiling = self._bloat * peak + _SPARE + self._quarantine.nbytes
        if extents.total + spot.cost > ceiling:
            self._release(spot.cost, spare=(spot.position, size))
        try:
            return self._back(spot, size) or self._squeeze_in(size, lane, home)
        finally:
            extents.settle()

    def _squeeze_in(self, size: int, lane: Lane, home: Space) -> int:
        """At the limit, or with the device full: moves idle memory to where it is needed."""
        extents = self.extents
        if size > (extents.limit or math.inf) - self.used:
            return 0
        self._gather()
        spot = self._choose(size, lane, home, allowance=0)
        if spot.cost:
            over = extents.total + spot.cost - (extents.limit or math.inf)
            self._release(over if over > 0 else spot.cost, spare=(spot.position, size))
        if position := self._back(spot, size):
            return position

        # What is left idle shares its chunks with live blocks.
        self._release(math.inf)
        spots = [spot for space in self._shared for spot in self._spots(size, lane, space)]
        if spots and (position := self._back(min(spots, key=_cost), size)):
            return position
        extents.settle()
        if extent := extents.open_segment(size, home):
            self.misses += 1
            home.put(extent.position, size, NO_WORK, lane.join)
            return extent.position
        return 0

    def _spots(self, size: int, lane: Lane, space: Space) -> Iterator[_Spot]:
        for position in space.fits(size):
            if can_finish(space.runs[position][1], lane):
                yield _Spot(self.extents.missing(position, size), position, space)

    def _spot(self, size: int, lane: Lane, space: Space) -> _Spot:
        return next(self._spots(size, lane, space), None) or _Spot(
            self.extents.cost_of_new(size, space not in self._large), 0, space
        )

    def _choose(self, size: int, lane: Lane, home: Space, allowance: float) -> _Spot:
        best = self._spot(size, lane, home)
        others = [self._donated] if self._donated.runs else []
        if home is not self._small and self.extents.total + best.cost > allowance:
            others += self._large
        for space in others:
            if not best.cost:
                break
            if space is not home and (spot := next(self._spots(size, lane, space), best)).cost < best.cost:
                best = spot
        return best

    def _back(self, spot: _Spot, size: int) -> int:
        """The spot's position, with memory under it, or 0."""
        position = spot.position
        if not spot.cost:
            return position
        if not self.extents.allows(int(spot.cost)):
            return 0
        if not position:
            extent = self.extents.open(size, spot.space, spot.space not in self._large)
            if extent is None:
                return 0
            position = extent.position
            spot.space.put(position, extent.size, NO_WORK, self.host.join)
        if not self.extents.back(position, size):
            return 0
        self.misses += 1
        return position

    # Giving memory back

    def _release(self, nbytes: float, spare: tuple[int, int] = (0, 0), only: Lane | None = None) -> None:
        """Releases idle chunks, the highest first, but for those that the block ``spare`` would touch."""
        extents = self.extents
        goal = extents.total - nbytes
        runs = [(start, *run) for space in self._shared for start, run in space.runs.items()]
        for start, end, mark in sorted(runs, key=lambda run: -run[0]):
            if extents.total <= goal:
                break
            extent = extents.at(start)
            first, stop = extent.inside(start, end - start)
            if start == spare[0]:
                first = extent.touching(*spare)[1]
            if extent.backed.find(1, first, stop) < 0 or (only and only not in mark) or not can_finish(mark):
                continue
            finish(mark)  # unmapping does not wait for queued work
            if not extent.paged:
                extent.space.take(start, extent.size)
                extents.close(extent)
                continue
            for low, high in extent.stretches(1, first, stop):
                wanted = min((high - low) * extent.chunk, extents.total - goal)
                if wanted > 0:
                    extents.unback(extent, high - math.ceil(wanted / extent.chunk), high)

    def _close_empty_ranges(self) -> None:
        for extent in list(self.extents.by_index.values()):
            run = extent.space.runs.get(extent.position)
            if run and run[0] == extent.position + extent.size and 1 not in extent.backed:
                extent.space.take(extent.position, extent.size)
                self.extents.close(extent)
        in_use = {extent.space for extent in list(self.extents.by_index.values())}
        in_use.update(self._large, (self._small, self._donated))
        self._shared = [space for space in self._shared if space in in_use]


def _cost(spot: _Spot) -> float:
    return spot.cost
