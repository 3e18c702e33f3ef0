"""Cutting runs of elements out of packed tensors and joining them, for slices and stacks.

Values are copied on their own device. Only the index of each run comes to the host, where the new index is made.
"""

import bisect
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from arraykit.device import device_of
from arraykit.kernels.bitmask import TILE
from arraykit.kernels.counting import ceil_div
from arraykit.memory import outputs
from arraykit.ops.core.operands import OnDevice
from arraykit.ops.sparse.packed import Packed, index_dtype, masked_index, placed, takes_list


class ElementRun(NamedTuple):
    """Consecutive elements of a tensor, in C order."""

    source: Packed
    size: int
    values: slice
    """Which of the source's values lie in the run."""
    marks: np.ndarray
    """Where the values lie in the run: their indices, or else a bool for each element."""


def run_of(source: Packed, start: int, stop: int) -> ElementRun:
    """The elements from ``start`` to ``stop``."""
    if source.is_listed:
        indices = source.parts[1]
        with OnDevice(indices):
            own = slice(*(bisect.bisect_left(indices, end, key=int) for end in (start, stop)))
        return ElementRun(source, stop - start, own, placed(indices[own], "cpu").astype(np.int64) - start)
    _, mask, offsets = source.parts
    tile, skipped = divmod(start, TILE)
    words = placed(mask[tile * TILE // 64 : ceil_div(stop, 64)], "cpu")
    flags = np.unpackbits(words.view(np.uint8), count=skipped + stop - start, bitorder="little").view(bool)
    first = int(placed(offsets[tile : tile + 1], "cpu")[0]) + int(np.count_nonzero(flags[:skipped]))
    return ElementRun(
        source, stop - start, slice(first, first + int(np.count_nonzero(flags[skipped:]))), flags[skipped:]
    )


def joined(like: Packed, shape: tuple[int, ...], runs: Iterable[ElementRun], nnz: int) -> Packed:
    """Joins ``runs``, which have ``nnz`` values in all, into a tensor with the dtype, device and fill of ``like``."""
    device, size = device_of(like.values), math.prod(shape)
    is_listed = takes_list(size, nnz)
    index = np.empty(nnz, index_dtype(size)) if is_listed else np.zeros(size, bool)
    with OnDevice(like.values):
        values, start, first = outputs.empty((nnz,), like.values.dtype, device), 0, 0
        for run in runs:
            own, has_flags = slice(first, first + run.values.stop - run.values.start), run.marks.dtype == bool
            values[own] = run.source.values[run.values]
            if is_listed:
                index[own] = start + (np.flatnonzero(run.marks) if has_flags else run.marks)
            elif has_flags:
                index[start : start + run.size] = run.marks
            else:
                index[start + run.marks] = True
            start, first = start + run.size, own.stop
    parts = (index,) if is_listed else masked_index(index)
    return Packed(shape, (values, *(placed(part, device) for part in parts)), like.fill)


def rows_of(packed: Packed, rows: range) -> Packed:
    """Returns the part of ``packed`` at the indices ``rows`` of its first axis."""
    each = math.prod(packed.shape[1:])
    if rows.step == 1 and rows:
        runs = [run_of(packed, rows.start * each, rows.stop * each)]
    else:
        runs = [run_of(packed, row * each, (row + 1) * each) for row in rows]
    nnz = sum(run.values.stop - run.values.start for run in runs)
    return joined(packed, (len(rows), *packed.shape[1:]), runs, nnz)


def stacked(tensors: list[Packed]) -> Packed:
    """Joins tensors of one shape, dtype, device and fill along a new first axis."""
    first = tensors[0]
    runs = (run_of(each, 0, math.prod(first.shape)) for each in tensors)
    return joined(first, (len(tensors), *first.shape), runs, sum(len(each.values) for each in tensors))
