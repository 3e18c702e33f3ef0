"""The arithmetic of warping and blurring volumes. The CPU and CUDA both compile it, and add only the loop over voxels.

A kernel does one sample, with all its channels. It is given a ``JOB``, which is followed in memory by the tables that
the job names.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from arraykit.kernels.elements import F32, I32, I64, pixel_precision, stored_type
from arraykit.kernels.lanes import Lanes, Values, clamp, floor, fma, loop, minimum, mix, switch, where

MAX_VOXELS = 2**31 - 1
"""The most voxels that one channel may have, since voxels are found by 32-bit offsets."""

LEAST_ROW = 16
"""The fewest floats that a row of a warp's ``field`` has, so that a whole vector can be loaded from it."""

JOB = np.dtype(
    [
        ("result", np.int32, 3),  # its sides
        ("channels", np.int32),
        ("sides", np.int32, 3),  # of the source
        ("steps", np.int32, 3),  # elements between the source's neighbours along each axis
        ("plane", np.int64),  # bytes between its channels
        ("target_steps", np.int64, 3),  # bytes between the result's channels, slices and rows
        # A warp's. The matrix takes a voxel of the result, after any elastic shift, to a place in the source.
        ("fill", np.uint8, 8),  # in the source's dtype
        ("matrix", np.float32, (3, 4)),
        ("margin", np.float32),  # how far beyond the source a place may lie: 1 to reach the fill, or 0
        ("knots", np.int32),  # control points along the middle axis, or 0 if there are no shifts
        ("field_row", np.int32),
        # A blur's.
        ("taps", np.int32),
        ("is_along_rows", np.int32),
        ("unused", np.int32),
        # Bytes from the job to its tables. A warp has the `SPAN` of each slice, that of each row, and the field: for
        # each control point of the first two axes, three rows of `field_row` shifts. A blur has its weights, and the
        # source's row and column for each place from before the first tap to after the last.
        ("tables", np.int64, 3),
    ]
)

SPAN = np.dtype([("first", np.int32), ("weights", np.float32, 4)])
"""The four control points of a cubic B-spline that bear on one place."""


def offset_of(name: str) -> int:
    fields: Any = JOB.fields
    return int(fields[name][1])


class Voxels:
    """Neighbouring voxels of one row of the result, one in each lane.

    The CPU and CUDA each subclass it to reach memory.

    Values are loaded and stored as ``stored_type`` has them. ``first`` is the column of the first lane, and ``x`` that
    of each lane, which may lie beyond the row's end.
    """

    lanes: int

    def __init__(self, job: Lanes, source: Lanes, target: Lanes, z: Lanes, y: Lanes, first: Lanes, x: Lanes) -> None:
        self.code, self.job, self.source, self.target = job.code, job, source, target
        self.z, self.y, self.first, self.x = z, y, first, x

    def gather(self, address: Lanes, indices: Lanes, element: ir.Type) -> Lanes:
        """Loads, for each lane, the element at that lane's index from ``address``."""
        raise NotImplementedError

    def line(self, address: Lanes, element: ir.Type) -> Lanes:
        """Loads consecutive elements, one for each lane."""
        raise NotImplementedError

    def store(self, address: Lanes, values: Lanes) -> None:
        """Stores consecutive elements, but only of the lanes that lie within the row."""
        raise NotImplementedError

    def get(self, name: str, index: int = 0, element: ir.Type = I32) -> Lanes:
        """Loads element ``index`` of the job's field ``name``."""
        return self.code.load(self.job, offset_of(name) + index * (8 if element == I64 else 4), element)

    def table(self, index: int) -> Lanes:
        return self.job + self.get("tables", index, I64)

    def widened(self, stored: Lanes, dtype: np.dtype) -> Lanes:
        real = stored_type(pixel_precision(dtype))
        return Lanes(self.code, self.code.conversions.widen(self.code.builder, stored.value, dtype, real))

    def narrowed(self, value: Lanes, dtype: np.dtype) -> Lanes:
        return Lanes(self.code, self.code.conversions.narrow(self.code.builder, value.value, dtype))

    def each_channel(self, dtype: np.dtype, value_of: Callable[[Lanes], Lanes]) -> None:
        """Stores what ``value_of`` gives for the address of each of the source's channels."""
        plane, slice_, row = (self.get("target_steps", index, I64) for index in range(3))
        start = self.target + self.z.long() * slice_ + self.y.long() * row + self.first.long() * dtype.itemsize

        def one(channel: Lanes, _: Values) -> Values:
            value = value_of(self.source + channel.long() * self.get("plane", element=I64))
            self.store(start + channel.long() * plane, value)
            return []

        loop(self.get("channels"), [], one)


def _weighted(weights: Values, values: Values) -> Lanes:
    total = weights[0] * values[0]
    for weight, value in zip(weights[1:], values[1:], strict=True):
        total = fma(weight, value, total)
    return total


def _shifted(v: Voxels, place: Values) -> Values:
    """``place`` plus the elastic field there. The host has already evaluated the spline along the last axis."""
    spans = [v.table(axis) + index.long() * SPAN.itemsize for axis, index in enumerate((v.z, v.y))]
    first_z, first_y = (v.code.load(span, 0, I32).long() for span in spans)
    row, knots = v.get("field_row").long() * 4, v.get("knots").long()
    start = v.table(2) + (first_z * knots + first_y) * row * 3 + v.first.long() * 4
    across = [v.code.load(spans[1], 4 + 4 * k) for k in range(4)]

    def add_slice(k: Lanes, sums: Values) -> Values:
        at, weight = start + k.long() * knots * row * 3, v.code.load(spans[0] + k.long() * 4, 4)
        parts = (_weighted(across, [v.line(at + row * (3 * j + axis), F32) for j in range(4)]) for axis in range(3))
        return [fma(weight, part, total) for part, total in zip(parts, sums, strict=True)]

    return loop(v.code.number(4), place, add_slice)


def _places(v: Voxels) -> Values:
    """Where in the source the voxels lie, no further outside than the margin."""
    own = [index.real().spread_as(v.x) for index in (v.z, v.y, v.x)]
    z, y, x = switch(v.get("knots") > 0, lambda: own, lambda: _shifted(v, own))
    margin, places = v.get("margin", element=F32), []
    for axis in range(3):
        a, b, c, d = (v.get("matrix", 4 * axis + column, F32) for column in range(4))
        places.append(clamp(fma(x, c, fma(y, b, fma(z, a, d))), 0 - margin, (v.get("sides", axis) - 1).real() + margin))
    return places


def _reach(v: Voxels, axis: int, index: Lanes) -> tuple[Lanes, Lanes]:
    """The offset of the nearest voxel along an axis, and whether it is that of ``index`` itself."""
    inside = clamp(index, 0, v.get("sides", axis) - 1)
    return inside * v.get("steps", axis), inside.equals(index)


def _nearest(v: Voxels, dtype: np.dtype) -> None:
    """Takes the nearest voxel. It only moves bits, so ``dtype`` gives only their number."""
    (z, has_z), (y, has_y), (x, has_x) = (
        _reach(v, axis, floor(place + 0.5).integer()) for axis, place in enumerate(_places(v))
    )
    element, indices, is_inside = stored_type(dtype), z + y + x, has_z & has_y & has_x
    fill = v.get("fill", element=element)
    v.each_channel(dtype, lambda address: where(is_inside, v.gather(address, indices, element), fill))


def _linear(v: Voxels, dtype: np.dtype) -> None:
    """Interpolates trilinearly.

    A neighbour whose weight is 0 is ignored, so that a NaN spreads no further than it must.
    """
    shares, pairs = [], []
    for axis, place in enumerate(_places(v)):
        whole = floor(place)
        shares.append(place - whole)
        low = whole.integer()
        pairs.append([_reach(v, axis, low), _reach(v, axis, where(shares[-1] > 0, low + 1, low))])
    element = stored_type(dtype)
    fill = v.widened(v.get("fill", element=element), dtype)

    def blended(address: Lanes, axis: int, corners: list[tuple[Lanes, Lanes]]) -> Lanes:
        if axis < 3:
            low, high = (blended(address, axis + 1, [*corners, corner]) for corner in pairs[axis])
            return where(shares[axis] > 0, mix(low, high, shares[axis]), low)
        (z, has_z), (y, has_y), (x, has_x) = corners
        return where(has_z & has_y & has_x, v.widened(v.gather(address, z + y + x, element), dtype), fill)

    v.each_channel(dtype, lambda address: v.narrowed(blended(address, 0, []), dtype))


def _blur(v: Voxels, dtype: np.dtype) -> None:
    """Blurs a contiguous source of floats, either along its rows or across them."""
    element, width, along, taps = stored_type(dtype), v.get("sides", 2), v.get("is_along_rows"), v.get("taps")
    weights, rows, columns = map(v.table, range(3))

    def blurred(address: Lanes) -> Lanes:
        def add_tap(tap: Lanes, sums: Values) -> Values:
            y = v.code.load(rows + (v.y + tap * (1 - along)).long() * 4, 0, I32)
            row = address + (v.z * v.get("steps", 0) + y * v.get("steps", 1)).long() * dtype.itemsize
            first = v.first + (tap - (taps >> 1)) * along

            def mirrored() -> Values:
                x = minimum(v.x, width - 1)
                (x,) = switch(along > 0, lambda: [x], lambda: [v.gather(columns, x + tap, I32)])
                return [v.gather(row, x, element)]

            is_whole = (first >= 0) & (first <= width - v.lanes)
            (values,) = switch(is_whole, mirrored, lambda: [v.line(row + first.long() * dtype.itemsize, element)])
            return [fma(values, v.code.load(weights + tap.long() * dtype.itemsize, 0, element), sums[0])]

        return loop(taps, [Lanes(v.code, ir.Constant(element, 0.0)).spread_as(v.x)], add_tap)[0]

    v.each_channel(dtype, blurred)


class Filter(NamedTuple):
    """A function that computes and stores some ``Voxels``. The function's name goes into its kernels' names."""

    compute: Callable[[Voxels, np.dtype], None]

    def __str__(self) -> str:
        return self.compute.__name__.lstrip("_")


NEAREST, LINEAR, BLUR = map(Filter, (_nearest, _linear, _blur))
