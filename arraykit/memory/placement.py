"""Where a block goes: best fit over free runs, in plain integers.

A position is ``extent << EXTENT_BITS | offset``. Runs of different extents are therefore never
neighbours, and placement depends on the requests alone: not on timing, nor on the driver's addresses.
"""

from bisect import bisect_left, insort
from collections.abc import Iterator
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
        self.runs: dict[int, tuple[int, Mark, int]] = {}  # start -> end, mark, its entry in _by_size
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
        end, mark, key = self.runs.pop(start)
        index = bisect_left(keys, key)
        start += size
        if start == end:
            del keys[index], self._start_of[end]
            return
        key = (end - start) << _POSITION_BITS | start
        self.runs[start] = end, mark, key
        self._start_of[end] = start
        if index and keys[index - 1] > key:
            del keys[index]
            insort(keys, key)
        else:
            keys[index] = key

    def put(self, start: int, size: int, mark: Mark, lane: Any) -> None:
        """Adds a run. Merged with a neighbour marked ``other``, its mark is ``lane.join(mark, other)``."""
        keys, runs, start_of = self._by_size, self.runs, self._start_of
        end = start + size
        if end in runs:
            end, other, key = runs.pop(end)
            del keys[bisect_left(keys, key)]
            if other is not mark:
                mark = lane.join(mark, other)
        if start in start_of:
            start = start_of.pop(start)
            _, other, key = runs[start]
            del keys[bisect_left(keys, key)]
            if other is not mark:
                mark = lane.join(mark, other)
        key = (end - start) << _POSITION_BITS | start
        runs[start] = end, mark, key
        start_of[end] = start
        insort(keys, key)

    def clear(self) -> None:
        self.runs.clear()
        self._start_of.clear()
        self._by_size.clear()
