"""Cutting an array into blocks that fit in memory, and grouping them into parts, of which each is one task.

The cuts follow from the array alone, and never from the number of threads or workers, so no result depends on those.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from arraykit.formats.arrays import ArrayFile
from arraykit.formats.arrays.base import Box

BLOCK_BYTES = 4 << 20
"""A block stays in the cache from reading it to writing it."""
PART_BYTES = 32 << 20
WHOLE_BYTES = 64 << 20
"""The most of a file that a thread holds at once, unless a single chunk of it is larger."""

Cost = Callable[[Sequence[int]], int]
"""The bytes that a block of this shape takes."""


def shape_of(box: Box) -> tuple[int, ...]:
    return tuple(each.stop - each.start for each in box)


@dataclasses.dataclass(frozen=True)
class Grid:
    """The blocks of an array of ``shape``, numbered in the order in which its file has them."""

    shape: tuple[int, ...]
    block: tuple[int, ...]
    fortran_order: bool
    blocks_in_part: int

    @property
    def counts(self) -> tuple[int, ...]:
        """How many blocks lie along each axis."""
        return tuple(-(-side // step) for side, step in zip(self.shape, self.block, strict=True))

    @property
    def blocks(self) -> int:
        return math.prod(self.counts)

    @property
    def parts(self) -> int:
        return -(-self.blocks // self.blocks_in_part)

    def box(self, number: int) -> Box:
        place = np.unravel_index(number, self.counts, order="F" if self.fortran_order else "C")
        sides = zip(map(int, place), self.block, self.shape, strict=True)
        return tuple(slice(index * step, min((index + 1) * step, side)) for index, step, side in sides)

    def boxes(self, part: int | None = None) -> Iterator[Box]:
        """Yield the slices of each block of one part, or of the whole array."""
        numbers = range(self.blocks)
        return map(self.box, numbers if part is None else numbers[part * self.blocks_in_part :][: self.blocks_in_part])


def grown(shape: Sequence[int], unit: Sequence[int], fortran_order: bool, cost: Cost, budget: int) -> Grid:
    """Blocks that are whole numbers of ``unit``, and as long along the file's fastest axes as ``budget`` allows."""
    block = [max(min(step, side), 1) for step, side in zip(unit, shape, strict=True)]
    for axis in range(len(shape))[:: 1 if fortran_order else -1]:
        while block[axis] < shape[axis]:
            larger = [*block[:axis], min(2 * block[axis], shape[axis]), *block[axis + 1 :]]
            if cost(larger) > budget:
                break
            block = larger
        if block[axis] < shape[axis]:
            break
    return Grid(tuple(shape), tuple(block), fortran_order, max(PART_BYTES // max(cost(block), 1), 1))


def grid_of(array: ArrayFile) -> Grid:
    """Return the blocks in which to read all of an array once."""
    unit, itemsize = array.chunks or (1,) * array.ndim, array.dtype.itemsize
    return grown(array.shape, unit, array.fortran_order, lambda block: math.prod(block) * itemsize, BLOCK_BYTES)
