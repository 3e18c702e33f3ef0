"""Where a block goes: best fit over free runs, in plain integers.

A position is ``extent << EXTENT_BITS | offset``. Runs of different extents are therefore never
neighbours, and placement depends on the requests alone: not on timing, nor on the driver's addresses.
"""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

EXTENT_BITS = 48
OFFSET_MASK = (1 << EXTENT_BITS) - 1

_POSITION_BITS = 88
_POSITION_MASK = (1 << _POSITION_BITS) - 1

Mark: TypeAlias = dict[Any, int]
"""The queued work that may still touch a run: for each lane, the number of an event. Never mutated."""

NO_WORK: Mark = {}


class Space:
    """Free runs that merge at once. The open end of an extent is its largest run, so it is taken last."""

    __slots__ = ("_by_size", "_start_of", "runs")

    def __init__(self) -> None:
        self.runs: dict[int, tuple[int, Mark]] = {}  # start -> end, mark
        self._start_of: dict[int, int] = {}  # end -> start
        self._by_size: list[int] = []  # size << _POSITION_BITS | start, sorted

    def best_fit(self, size: int) -> int:
        """The start of the smallest run that holds ``size``, the lowest of equals, or 0 if none does."""
        keys = self._by_size
        index = bisect_left(keys, size << _POSITION_BITS)
        return keys[index] & _POSITION_MASK if index < len(keys) else 0

    def fits(self, size: int) -> Iterator[int]:
        """The start of every run that holds ``size``, best first."""
        keys = self._by_size
        for index in range(bisect_left(keys, size << _POSITION_BITS), len(keys)):
            yield keys[index] & _POSITION_MASK

    def take(self, start: int, size: int) -> None:
        """Removes the first ``size`` bytes of the run at ``start``."""
        keys = self._by_size
        run = self.runs.pop(start)
        end = run[0]
        del keys[bisect_left(keys, (end - start) << _POSITION_BITS | start)]
        start += size
        if start == end:
            del self._start_of[end]
        else:
            self.runs[start] = run
            self._start_of[end] = start
            insort(keys, (end - start) << _POSITION_BITS | start)

    def put(self, start: int, size: int, mark: Mark, join: Callable[[Mark, Mark], Mark]) -> None:
        """Adds a run. ``join(mark, other)`` gives its mark once merged with a neighbour marked ``other``."""
        keys, runs = self._by_size, self.runs
        end = start + size
        if end in runs:
            after, other = runs.pop(end)
            del keys[bisect_left(keys, (after - end) << _POSITION_BITS | end)]
            end = after
            if other is not mark:
                mark = join(mark, other)
        if start in self._start_of:
            before = self._start_of.pop(start)
            other = runs[before][1]
            del keys[bisect_left(keys, (start - before) << _POSITION_BITS | before)]
            start = before
            if other is not mark:
                mark = join(mark, other)
        runs[start] = end, mark
        self._start_of[end] = start
        insort(keys, (end - start) << _POSITION_BITS | start)

    def clear(self) -> None:
        self.runs.clear()
        self._start_of.clear()
        self._by_size.clear()
