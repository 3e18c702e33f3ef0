"""The table of a strided copy with padding, which has a row of int64 for each sample.

A row is the offsets of the first element in the source and the target, and then these numbers for each axis. Steps
are bytes, and may be negative. An element comes from the source if all its indices are from ``FIRST`` to below
``STOP``, and otherwise it is the fill. There are at least two axes.
"""

import itertools
from collections.abc import Sequence

import numpy as np

SIZE, FIRST, STOP, SOURCE_STEP, TARGET_STEP = range(5)
HEAD, FIELDS = 2, 5
_SINGLE = 1, 0, 1, 0, 0  # an axis of one element


def table_of(sources: np.ndarray, targets: np.ndarray, *fields: np.ndarray) -> np.ndarray:
    """Builds a table from the samples' offsets and the five ``fields``.

    Each field has a row for each sample, and a column for each axis.
    """
    axes = np.stack(np.broadcast_arrays(*fields), axis=2)
    single = np.broadcast_to(_SINGLE, (len(axes), max(2 - axes.shape[1], 0), FIELDS))
    axes = np.concatenate([single, axes], axis=1).reshape(len(axes), -1)
    return np.column_stack([sources, targets, axes]).astype(np.int64, order="C")


def copy_table(
    sources: np.ndarray, targets: np.ndarray, shapes: np.ndarray, source_steps: np.ndarray, target_steps: np.ndarray,
    itemsize: int, unit: int,
) -> tuple[np.ndarray, int]:  # fmt: skip
    """The table of a copy with no padding, and the size of the elements that it moves.

    The last axes, as far as they are contiguous on both sides, become one long run of elements of ``unit`` bytes.
    """
    split, run = shapes.shape[1], np.full(len(shapes), itemsize)
    while split and ((source_steps[:, split - 1] == run) & (target_steps[:, split - 1] == run)).all():
        split, run = split - 1, run * shapes[:, split - 1]
    if split and split == shapes.shape[1]:
        return table_of(sources, targets, shapes, np.array(0), shapes, source_steps, target_steps), itemsize
    units = np.full(len(shapes), unit)
    sizes = np.column_stack([shapes[:, :split], run // unit])
    steps = (np.column_stack([each[:, :split], units]) for each in (source_steps, target_steps))
    return table_of(sources, targets, sizes, np.array(0), sizes, *steps), unit


def row_of(source: int, target: int, axes: Sequence[Sequence[int]]) -> np.ndarray:
    """The table of one sample, given the fields of each axis."""
    return np.array([[source, target, *itertools.chain(*[_SINGLE] * (2 - len(axes)), *axes)]], np.int64)


def rank_of(table: np.ndarray) -> int:
    return (table.shape[1] - HEAD) // FIELDS
