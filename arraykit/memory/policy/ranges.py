"""An arena's idle memory, as Python sees it: finding a place for a block, mapping it, and releasing idle chunks."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from arraykit.memory.core import records
from arraykit.memory.core.library import load
from arraykit.memory.core.records import ArenaRecord, Block, Space, WorkQueueRecord
from arraykit.memory.policy.extents import SMALL_CHUNK, Extent, Extents, stretches
from arraykit.memory.policy.work_queues import Mark, WorkQueue, can_finish, finish

_LARGE_RANGES = 8
_TRAPPED = 0.05  # the fraction of a limit, idle in chunks that live blocks touch, at which smaller ones pay


class Placement(NamedTuple):
    """Where a block could go."""

    cost: int
    """The bytes of new memory that the block would need there."""
    space: Space
    run: Block | None
    """The block below the run, or None for a new extent."""
    address: int


class IdleRun(NamedTuple):
    """An idle run, as it was when it was listed."""

    below: Block
    extent: Extent
    start: int
    size: int


class Ranges:
    """The spaces of an arena, and its work queues. Only the arena's holder may use this object."""

    def __init__(self, state: ArenaRecord, extents: Extents) -> None:
        self.small = state.small = Space()
        self.donated = state.donated = Space()
        self.spilled = Space()
        self.large: list[Space] = []
        self.former: list[Space] = []  # the spaces of graphs that are gone, while they have blocks
        self.work_queues: dict[
            WorkQueueRecord, WorkQueue
        ] = {}  # every work queue that a record of the core may point to
        self._spot = state.spot = records.Spot()
        self._state = state
        self._extents = extents
        self._core = load()
        self._dealt = 0

    @property
    def shared(self) -> list[Space]:
        """The spaces of the arena's own memory that any work queue may use."""
        return [self.small, self.donated, *self.large, *self.former]

    def register(self, work_queue: WorkQueue) -> None:
        """Keep a work queue alive and let the core find it. Call this before giving the queue to the core."""
        self.work_queues[work_queue.record] = work_queue
        if work_queue.record.key != work_queue.key:
            self._core.set_key(self._state, work_queue.record, work_queue.key)

    def forget_followed(self, everything: bool = False) -> None:
        """Makes each work queue forget the finished events that it came after, or all of them."""
        for record in list(self.work_queues):
            self._core.forget_followed(record, everything)

    def home_of(self, work_queue: WorkQueue) -> Space:
        """Return the space for a work queue's large blocks.

        Each has its own, until there are too many and they share.
        """
        if not work_queue.record.space:
            if len(self.large) < _LARGE_RANGES:
                self.large.append(space := Space(large=True))
                if len(self.large) > 1:
                    self.large[-2].next = space
                self._state.large = self.large[0]
            work_queue.record.space = self.large[self._dealt % len(self.large)]
            self._dealt += 1
        return self.large[self.large.index(work_queue.record.space)]

    def mark(self, link: records.Mark) -> Mark:
        """Convert one of the core's lists of events to a ``Mark``."""
        mark = {}
        while link:
            mark[self.work_queues[link.work_queue]] = link.number
            link = link.next
        return mark

    def runs(self, spaces: Iterable[Space], at_least: int = 1) -> Iterator[IdleRun]:
        """Yield the idle runs of ``at_least`` bytes or more: space by space, and in each the smallest first."""
        for space in spaces:
            found = self._core.first_fit(space, at_least)
            while found:
                below = Block.from_address(found)
                yield IdleRun(below, self._extents.of(below), below.address + below.size, below.idle)
                found = self._core.next_run(space, below)

    # Finding a spot

    def best_in(self, space: Space, size: int, work_queue: WorkQueue) -> Placement:
        """The best fit that the work queue can use, or else a new extent."""
        return self._search("best_in", space, size, work_queue.record)

    def choose(self, home: Space, size: int, work_queue: WorkQueue, at_limit: bool = False) -> Placement:
        """The core's choice, which `arraykit.memory.core.placement.choose` describes."""
        return self._search("choose", home, size, work_queue.record, at_limit)

    def _search(self, search: str, space: Space, *arguments: object) -> Placement:
        state, spot = self._state, self._spot
        while True:
            state.in_doubt = WorkQueueRecord.from_address(0)
            getattr(self._core, search)(state, space, *arguments)
            if not (record := state.in_doubt):
                # A new extent keeps its space alive, so it needs the object that owns the record.
                return Placement(spot.cost, spot.space if spot.run else space, spot.run or None, spot.address)
            record.recordable, record.asked_in_turn = not self.work_queues[record].capturing(), state.turn

    def cheapest(self, size: int, work_queue: WorkQueue) -> Placement | None:
        """Return the place that needs the least new memory, among both ends of every shared run that fits."""
        spots = [
            Placement(self._core.missing(run.extent.record, address, size), run.extent.space, run.below, address)
            for run in self.runs(self.shared, size)
            if can_finish(self.mark(run.below.mark), work_queue)
            for address in (run.start, run.start + run.size - size)
        ]
        return min(spots, key=lambda spot: spot.cost, default=None)

    def back(self, spot: Placement, size: int) -> Placement | None:
        """Put memory under a placement, opening an extent if need be.

        Returns None if the limit or the system refuses.
        """
        extents = self._extents
        if spot.cost and not extents.allows(spot.cost):
            return None
        if spot.run is None:
            if (extent := extents.open(size, spot.space)) is None:
                return None
            spot = spot._replace(run=extent.floor, address=extent.address)
        assert spot.run is not None
        return spot if not spot.cost or extents.back(extents.of(spot.run), spot.address, size) else None

    def exact_segment(self, space: Space, size: int) -> Placement | None:
        """Open a segment of exactly ``size``, for when the limit has room for the block but not for a chunk."""
        self._extents.settle()
        return start_of(self._extents.open_segment(size, space))

    # Giving memory back

    def release(
        self,
        nbytes: float,
        spare: tuple[int, int] = (0, 0),
        only: WorkQueue | None = None,
        spaces: Iterable[Space] | None = None,
    ) -> None:
        """Release ``nbytes`` of idle chunks, the highest first.

        Args:
            nbytes: how much to release, which may be infinite.
            spare: the address and size of a block that is about to be placed, whose chunks are kept.
            only: release only what this work queue last used.
            spaces: where to release; by default, in the shared spaces.
        """
        extents = self._extents
        goal = extents.total - nbytes
        runs = self.runs(self.shared if spaces is None else spaces)
        for below, extent, start, size in sorted(runs, key=lambda run: (run.extent.record.number, run.start))[::-1]:
            if extents.total <= goal:
                break
            if start <= spare[0] < start + size:  # at one end or the other
                start, size = start + spare[1] * (start == spare[0]), size - spare[1]
            first, stop = extent.inside(start, size)
            if extent.backed.find(1, first, stop) < 0:
                continue
            mark = self.mark(below.mark)
            if (only and only not in mark) or not can_finish(mark):
                continue
            finish(mark)  # unmapping does not wait for queued work
            if not extent.paged:
                extents.close(extent)
                continue
            for low, high in stretches(extent.backed, 1, first, stop):
                wanted = min((high - low) * extent.chunk, extents.total - goal)
                if wanted > 0:
                    extents.unback(extent, high - math.ceil(wanted / extent.chunk), high)

    def refine(self) -> None:
        """Near the limit, change to small chunks if much idle memory lies in large ones that live blocks touch.

        A large chunk can be exchanged only while it is idle, so waiting until the limit is reached is too late.
        """
        extents = self._extents
        if extents.pages is None:
            return
        fine = max(SMALL_CHUNK, extents.pages.granule)
        runs = [run for run in self.runs(self.large) if run.extent.paged]
        trapped = 0
        for run in runs:
            first, stop = run.extent.inside(run.start, run.size)
            trapped += run.size - max(0, stop - first) * run.extent.chunk
        for below, extent, start, size in runs:
            if extent.chunk > fine and trapped > _TRAPPED * extents.limit:
                extent.refine(fine)
            pieces = list(stretches(extent.tied, 1, *extent.inside(start, size)))
            if pieces and can_finish(mark := self.mark(below.mark)):
                finish(mark)
                for first, stop in pieces:
                    extents.unback(extent, first, stop)

    def close_empty(self) -> None:
        """Gives back the addresses of extents that hold no memory."""
        for extent in self._extents:
            if extent.floor.idle == extent.size and 1 not in extent.backed:
                self._extents.close(extent)
        in_use = {extent.space for extent in self._extents}
        self.former = [space for space in self.former if space in in_use]

    def count_backed(self) -> int:
        """How many idle runs hold some of the arena's own memory."""
        runs = (run for run in self.runs(self.shared) if not run.extent.record.spilled)
        return sum(run.extent.backed.find(1, *run.extent.touching(run.start, run.size)) >= 0 for run in runs)


def start_of(segment: Extent | None) -> Placement | None:
    """The spot at the start of a segment that has just been opened."""
    return None if segment is None else Placement(segment.size, segment.space, segment.floor, segment.address)
