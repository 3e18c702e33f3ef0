"""Reading a block of a resized and cropped array from the window of the source that it depends on.

A value has the same taps, summed in the same order, in whichever block it lies, so blocks leave no seams.
"""

import math
from typing import NamedTuple

import numpy as np

from arraykit.cli.inputs import blocks
from arraykit.cli.prep import value_checks
from arraykit.cli.prep.blockwise.plan import RESIZED_BLOCKS, ArrayPlan
from arraykit.device import address_of
from arraykit.errors import SampleError
from arraykit.formats.arrays import ArrayFile
from arraykit.formats.arrays.base import Box, require_memory
from arraykit.kernels import filters
from arraykit.kernels.cpu.resample import resample_axis
from arraykit.kernels.slabs import precision_for
from arraykit.memory import outputs
from arraykit.ops.elementwise import convert


def read_block(array: ArrayFile, box: Box) -> np.ndarray:
    """Read a block into memory from the pool, whose pages are mapped already."""
    require_memory(array.path, shape := blocks.shape_of(box), array.dtype)
    return array.read(box, outputs.empty(shape, array.dtype, "cpu"))


def converted(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Cast values as ``fn.cast`` does. They are not copied if they have that dtype."""
    if values.dtype == dtype:
        return values
    convert(values, out := outputs.empty(values.shape, dtype, "cpu"))
    return out


class _Axis(NamedTuple):
    """An axis that goes from ``old`` values to ``new``, of which a block has those in ``wanted``."""

    number: int
    old: int
    new: int
    wanted: slice
    filter: int

    def window(self) -> slice:
        """Return the range of the source that the wanted values depend on."""
        spread = 0 if self.filter == filters.NEAREST else filters.reach(self.filter)
        rest = self.old, self.new, filters.tap_radius(self.old, self.new, spread, True), self.filter
        last, taps, _ = filters.tap_range(self.wanted.stop - 1, *rest)
        return slice(filters.tap_range(self.wanted.start, *rest)[0], last + taps)

    def resampled(self, values: np.ndarray) -> np.ndarray:
        """Resize along this axis. ``values`` is contiguous, and has the range ``window()`` of it."""
        offset, start, stop = self.window().start, self.wanted.start, self.wanted.stop
        if self.filter == filters.NEAREST:
            return values.take((2 * np.arange(start, stop) + 1) * self.old // (2 * self.new) - offset, self.number)
        before, after = values.shape[: self.number], values.shape[self.number + 1 :]
        out = outputs.empty((*before, stop - start, *after), values.dtype, "cpu")
        resample_axis(values.dtype)(
            address_of(values), address_of(out), math.prod(before), values.shape[self.number], math.prod(after),
            offset, start, stop - start, self.old, self.new, self.filter,
        )  # fmt: skip
        return out


def _slabs(array: ArrayFile, window: list[slice], axis: int, itemsize: int) -> list[slice]:
    """The window's range along an axis, cut between chunks, so that memory is small however much is shrunk."""
    start, stop = window[axis].start, window[axis].stop
    plane = math.prod(blocks.shape_of(tuple(window))) // (stop - start) * itemsize
    budget = blocks.BLOCK_BYTES * (RESIZED_BLOCKS if array.fortran_order else 1)
    if plane * (stop - start) <= budget:
        return [window[axis]]
    chunk = array.chunks[axis] if array.chunks else 1
    step = max(budget // (plane * chunk), 1) * chunk
    return [slice(max(at, start), min(at + step, stop)) for at in range(start - start % step, stop, step)]


def reshaped(array: ArrayFile, plan: ArrayPlan, box: Box) -> np.ndarray:
    """The values in a box of the plan's grid. They have the source's dtype, so integers are rounded."""
    window = [slice(each.start + at, each.stop + at) for each, at in zip(box, plan.corner, strict=True)]
    sides = enumerate(zip(plan.source_shape, plan.resized, strict=True))
    axes = [_Axis(number, old, new, window[number], plan.filter) for number, (old, new) in sides if old != new]
    if not axes:
        return read_block(array, tuple(window))
    for axis in axes:
        window[axis.number] = axis.window()
    first, *others = axes
    working = array.dtype if plan.filter == filters.NEAREST else precision_for(array.dtype)
    slabs = []
    for slab in _slabs(array, window, first.number, working.itemsize):
        values = read_block(array, (*window[: first.number], slab, *window[first.number + 1 :]))
        if working != values.dtype and (problem := value_checks.rounding_loss(values)):
            raise SampleError(array.path, problem)
        values = converted(values, working)
        for axis in others:
            values = axis.resampled(values)
        slabs.append(values)
    values = first.resampled(slabs[0] if len(slabs) == 1 else np.concatenate(slabs, first.number))
    if array.dtype.kind == "b" and working != array.dtype:
        return values > 0.5
    is_wide_integer = array.dtype.kind in "iu" and array.dtype.itemsize > 2  # which a pipeline holds as float64
    return values if is_wide_integer and plan.flags.normalize else converted(values, array.dtype)
