"""An arena's idle memory: which run a request should take, backing it, and giving idle chunks back."""

import math
from collections.abc import Iterable
from typing import TypeAlias

from arraykit.memory.blocks import Block, Lane, can_finish, finish
from arraykit.memory.extents import Extents
from arraykit.memory.placement import NO_WORK, Space

_LARGE_RANGES = 8

Spot: TypeAlias = tuple[int, int, Space]
"""Where a block could go: the new memory that it needs, a position (0 for a new extent), and the space."""

_HOST = Lane()


class Ranges:
    """Guarded by the arena's lock."""

    def __init__(self, extents: Extents) -> None:
        self.small = Space()
        self.donated = Space()
        self.large: list[Space] = []
        self.shared = [self.small, self.donated]  # every space but those of graphs
        self._extents = extents
        self._dealt = 0

    def deal(self, lane: Lane) -> Space:
        """Gives the lane a range for its large blocks: its own, until there are too many."""
        if len(self.large) < _LARGE_RANGES:
            self.large.append(Space())
            self.shared.append(self.large[-1])
        lane.space = self.large[self._dealt % _LARGE_RANGES]
        self._dealt += 1
        return lane.space

    def best_in(self, space: Space, size: int, lane: Lane) -> Spot:
        """The best fit that the lane can use, or else a new extent."""
        position = space.best_fit(size)
        if position and not can_finish(space.runs[position][1], lane):
            position = next((at for at in space.fits(size) if can_finish(space.runs[at][1], lane)), 0)
        if position:
            return self._extents.missing(position, size), position, space
        return self._extents.cost_of_new(size, space not in self.large), 0, space

    def choose(self, home: Space, size: int, lane: Lane, allowance: float) -> Spot:
        """A spot at home; or a cheaper one in a gift or, rather than pass the allowance, in any range."""
        best = self.best_in(home, size, lane)
        others = [self.donated]
        if home is not self.small and self._extents.total + best[0] > allowance:
            others += self.large
        for space in others:
            if not best[0]:
                break
            if space is not home and (position := space.best_fit(size)):
                cost = self._extents.missing(position, size)
                if cost < best[0] and can_finish(space.runs[position][1], lane):
                    best = cost, position, space
        return best

    def cheapest(self, size: int, lane: Lane) -> Spot | None:
        """Of every run that fits, in any range, the one that needs the least new memory."""
        spots = [
            (self._extents.missing(position, size), position, space)
            for space in self.shared
            for position in space.fits(size)
            if can_finish(space.runs[position][1], lane)
        ]
        return min(spots, key=lambda spot: spot[0], default=None)

    def back(self, spot: Spot, size: int) -> int:
        """The spot's position, with memory under it, or 0 if the limit or the system refuses."""
        cost, position, space = spot
        extents = self._extents
        if cost and not extents.allows(cost):
            return 0
        if not position:
            if (extent := extents.open(size, space, space not in self.large)) is None:
                return 0
            position = extent.position
            space.put(position, extent.size, NO_WORK, _HOST)
        return position if extents.back(position, size) else 0

    def exact_segment(self, space: Space, size: int) -> int:
        """For when the limit leaves room for the block, but not for a whole chunk."""
        self._extents.settle()
        if (extent := self._extents.open_segment(size, space)) is None:
            return 0
        space.put(extent.position, size, NO_WORK, _HOST)
        return extent.position

    def release(self, nbytes: float, spare: tuple[int, int] = (0, 0), only: Lane | None = None) -> None:
        """Releases idle chunks, the highest first, but for those that the block ``spare`` would touch."""
        extents = self._extents
        goal = extents.total - nbytes
        runs = {start: run for space in self.shared for start, run in space.runs.items()}
        for start in sorted(runs, reverse=True):
            if extents.total <= goal:
                break
            end, mark, _ = runs[start]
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

    def close_empty(self) -> None:
        """Gives back the addresses of extents that hold no memory."""
        extents = self._extents
        for extent in list(extents.by_index.values()):
            run = extent.space.runs.get(extent.position)
            if run and run[0] == extent.position + extent.size and 1 not in extent.backed:
                extent.space.take(extent.position, extent.size)
                extents.close(extent)
        in_use = {extent.space for extent in list(extents.by_index.values())}
        in_use.update(self.large, (self.small, self.donated))
        self.shared = [space for space in self.shared if space in in_use]

    def count_backed(self) -> int:
        runs = [run for space in self.shared for run in list(space.runs.items())]
        return sum(self._extents.holds_memory(start, end - start) for start, (end, _, _) in runs)

    def rebuild(self, blocks: Iterable[Block], lanes: Iterable[Lane]) -> None:
        """From the blocks alone: whatever else there is, is free, and any lane may still be using it."""
        mark = {lane: number for user in lanes for lane, number in user.mark.items()}
        self._extents.recount()
        extents = list(self._extents.by_index.values())
        for space in {extent.space for extent in extents}.union(self.shared):
            for _, earlier, _ in space.runs.values():
                mark = _HOST.join(mark, earlier)
            space.clear()
        gaps = {extent: extent.position for extent in extents}
        for block in sorted(blocks, key=lambda block: block.position):
            extent = self._extents.at(block.position)
            if block.position > gaps[extent]:
                extent.space.put(gaps[extent], block.position - gaps[extent], mark, _HOST)
            gaps[extent] = block.position + block.size
        for extent, start in gaps.items():
            if size := extent.position + extent.size - start:
                extent.space.put(start, size, mark, _HOST)
