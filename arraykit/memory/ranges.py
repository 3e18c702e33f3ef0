"""An arena's idle memory: which run a request should take, backing it, and giving idle chunks back."""

import itertools
import math
from collections.abc import Iterable
from typing import TypeAlias

from arraykit.memory.blocks import NO_WORK, Block, Lane, can_finish, finish, mark_of
from arraykit.memory.extents import SMALL_CHUNK, Extent, Extents, stretches
from arraykit.memory.placement import Space

_LARGE_RANGES = 8
_TRAPPED = 0.05  # the share of a limit, idle in chunks that live blocks touch, at which smaller ones pay

Spot: TypeAlias = tuple[int, Space, Block | None, int]
"""Where a block could go: the new memory that it needs, the space, the run (None in a new extent) and the address."""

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
        lane.space = space = self.large[self._dealt % _LARGE_RANGES]
        self._dealt += 1
        return space

    def best_in(self, space: Space, size: int, lane: Lane) -> Spot:
        """The best fit that the lane can use, or else a new extent."""
        run, address = space.best_fit(size)
        if run and not can_finish(run.mark, lane):
            run, address = next((fit for fit in space.fits(size) if can_finish(fit[0].mark, lane)), (None, 0))
        if run:
            return run.extent.missing(address, size), space, run, address
        return self._extents.cost_of_new(size, space not in self.large), space, None, 0

    def choose(self, home: Space, size: int, lane: Lane, allowance: float) -> Spot:
        """A spot at home; or a cheaper one in a gift or, rather than pass the allowance, in any range."""
        best = self.best_in(home, size, lane)
        others = [self.donated]
        if home is not self.small and self._extents.total + best[0] > allowance:
            others += self.large
        for space in others:
            if not best[0]:
                break
            if space is not home and space.runs:
                run, address = space.best_fit(size)
                if run and (cost := run.extent.missing(address, size)) < best[0] and can_finish(run.mark, lane):
                    best = cost, space, run, address
        return best

    def cheapest(self, size: int, lane: Lane) -> Spot | None:
        """Of both ends of every run that fits, in any range, the one that needs the least new memory."""
        spots = [
            (run.extent.missing(address, size), space, run, address)
            for space in self.shared
            for run, address in space.fits(size)
            if can_finish(run.mark, lane)
        ]
        return min(spots, key=lambda spot: spot[0], default=None)

    def back(self, spot: Spot, size: int) -> Spot | None:
        """The spot, in an extent and with memory under it, unless the limit or the system refuses."""
        cost, space, run, address = spot
        extents = self._extents
        if cost and not extents.allows(cost):
            return None
        if run is None:
            if (extent := extents.open(size, space, space not in self.large)) is None:
                return None
            space.add(run := extent.floor, extent.size, NO_WORK)
            address = extent.address
        return (cost, space, run, address) if extents.back(run.extent, address, size) else None

    def exact_segment(self, space: Space, size: int) -> Spot | None:
        """For when the limit leaves room for the block, but not for a whole chunk."""
        self._extents.settle()
        if (extent := self._extents.open_segment(size, space)) is None:
            return None
        space.add(extent.floor, size, NO_WORK)
        return size, space, extent.floor, extent.address

    def release(self, nbytes: float, spare: tuple[int, int] = (0, 0), only: Lane | None = None) -> None:
        """Releases idle chunks, the highest first, but for those that a block at ``spare`` would touch."""
        extents = self._extents
        goal = extents.total - nbytes
        runs = [run for space in self.shared for run in space.runs]
        for run in sorted(runs, key=lambda run: run.position, reverse=True):
            if extents.total <= goal:
                break
            extent, start, size = run.extent, run.end, run.idle
            if start <= spare[0] < start + size:  # at one end or the other
                start, size = start + spare[1] * (start == spare[0]), size - spare[1]
            first, stop = extent.inside(start, size)
            if extent.backed.find(1, first, stop) < 0 or (only and only not in run.mark) or not can_finish(run.mark):
                continue
            finish(run.mark)  # unmapping does not wait for queued work
            if not extent.paged:
                self._close(extent)
                continue
            for low, high in stretches(extent.backed, 1, first, stop):
                wanted = min((high - low) * extent.chunk, extents.total - goal)
                if wanted > 0:
                    extents.unback(extent, high - math.ceil(wanted / extent.chunk), high)

    def refine(self) -> None:
        """For the approach to a limit: changes to small chunks, if large ones trap much idle memory.

        A large one can be exchanged only while it is idle, so waiting until the limit is reached is too late.
        """
        extents = self._extents
        if extents.pages is None:
            return
        fine = max(SMALL_CHUNK, extents.pages.granule)
        runs = [run for space in self.large for run in space.runs if run.extent.paged]
        trapped = 0
        for run in runs:
            first, stop = run.extent.inside(run.end, run.idle)
            trapped += run.idle - max(0, stop - first) * run.extent.chunk
        for run in runs:
            extent = run.extent
            if extent.chunk > fine and trapped > _TRAPPED * extents.limit:
                extent.refine(fine)
            if (pieces := list(stretches(extent.tied, 1, *extent.inside(run.end, run.idle)))) and can_finish(run.mark):
                finish(run.mark)
                for first, stop in pieces:
                    extents.unback(extent, first, stop)

    def close_empty(self) -> None:
        """Gives back the addresses of extents that hold no memory."""
        for extent in list(self._extents.all):
            if extent.floor.idle == extent.size and 1 not in extent.backed:
                self._close(extent)
        in_use = {extent.space for extent in list(self._extents.all)}
        in_use.update(self.large, (self.small, self.donated))
        self.shared = [space for space in self.shared if space in in_use]

    def count_backed(self) -> int:
        runs = [run for space in self.shared for run in space.runs]
        return sum(run.extent.backed.find(1, *run.extent.touching(run.end, run.idle)) >= 0 for run in runs)

    def rebuild(self, lanes: Iterable[Lane]) -> None:
        """From the blocks alone: whatever else there is, is idle, and any lane may still be using it."""
        mark = mark_of(lanes)
        self._extents.recount()
        extents = list(self._extents.all)
        for space in {extent.space for extent in extents}.union(self.shared):
            for run in space.runs:
                mark = _HOST.join(mark, run.mark)
            space.clear()
        for extent in extents:
            for below, above in itertools.pairwise([extent.floor, *extent.blocks(), extent.floor]):
                above.below, below.idle = below, 0
                if size := (above.address if above.size else extent.end) - below.end:
                    extent.space.add(below, size, mark)

    def _close(self, extent: Extent) -> None:
        extent.space.remove(extent.floor)
        self._extents.close(extent)
