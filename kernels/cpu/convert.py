"""Window, flips, pointwise steps, layout and cast: one pass over rows of pixels."""

import functools

import numpy as np
from llvmlite import ir
from numba import carray, int32, int64
from numba.core import cgutils, types

from arraykit.kernels import pixels
from arraykit.kernels.cpu.addresses import LINE, aligned, copy, end_spooling, getter, keep, prefetch, setter, spool
from arraykit.kernels.cpu.code import LANES, columns_from, load_pixels, store_pixels, traced
from arraykit.kernels.cpu.compile import Kernel, inline, kernel
from arraykit.kernels.cpu.vectors import define, read, shuffle, write
from arraykit.kernels.elements import Intrinsic
from arraykit.kernels.lanes import Lanes, switch
from arraykit.kernels.pixels import ADJUSTMENT, BANDS, MIRROR, PIXEL_DTYPES, SAMPLE, UPSIDE_DOWN
from arraykit.kernels.steps import STEP, adjusted, run_steps

# Short cuts, in place of the target's dtype, for a pass that keeps dtype and layout.
COPY = -1
"""The pixels only move."""
FLAT = -2
"""There is only an adjustment, the same for all channels. No row is mirrored, or has under ``FLAT_LANES`` elements."""
TABLE = -3
"""Each channel of interleaved uint8 depends only on its own level, so the steps are run once for each level."""

FLAT_LANES = 32

as_pointer = define(types.voidptr(types.int64), lambda builder, at: builder.inttoptr(at, cgutils.voidptr_t))

_get_byte, _put_byte = getter("uint8"), setter("uint8")

_RUN_BYTES = 1024  # of a channel between two spools: few, so that loads and stores overlap
_SIZES = tuple(dtype.itemsize for dtype in PIXEL_DTYPES)
_SAMPLE_BYTES, _STEP_BYTES = SAMPLE.itemsize, STEP.itemsize


@inline
def samples_at(address: int, count: int) -> np.ndarray:
    return carray(as_pointer(address), count, pixels.SAMPLE)


def _converter(dtype: np.dtype, channels: int, buffer_plane: int) -> Intrinsic:
    def convert_vector(
        at: Lanes, plane: Lanes, loading: Lanes, steps: Lanes, step_count: Lanes, x: Lanes, y: Lanes,
        adjustment: Lanes, to: Lanes, storing: Lanes,
    ) -> None:  # fmt: skip
        loads = (
            functools.partial(load_pixels, at, dtype, channels, step, mirror)
            for step in (None, plane)
            for mirror in (False, True)
        )
        pixel = adjusted(adjustment, run_steps(steps, step_count, columns_from(x), y, switch(loading, *loads)))
        stores = (
            functools.partial(store_pixels, to, target, pixel, step)
            for target in PIXEL_DTYPES
            for step in (None, buffer_plane)
        )
        switch(storing, *stores)

    return traced(types.void(*[int64] * 5, int32, int32, *[int64] * 3), convert_vector)


def reverser(size: int, group: int) -> Intrinsic:
    """``reverse(target, source)``: a vector of pixels, each of ``group`` elements of ``size`` bytes."""
    lanes = LANES
    order = [x * group + c for x in reversed(range(lanes)) for c in range(group)]

    def reverse(builder: ir.IRBuilder, target: ir.Value, source: ir.Value) -> None:
        stored = read(builder, source, ir.VectorType(ir.IntType(8 * size), lanes * group))
        write(builder, target, shuffle(builder, stored, order))

    return define(types.void(int64, int64), reverse)


@kernel
def convert(dtype: np.dtype, channels: int) -> Kernel:
    lanes, size, is_byte = LANES, dtype.itemsize, dtype == np.uint8
    buffer_plane, narrow_plane = LINE + _RUN_BYTES * channels, lanes * channels * size
    convert_vector = _converter(dtype, channels, buffer_plane)
    reverse_planar, reverse_interleaved = reverser(size, 1), reverser(size, channels)

    def adjust_elements(adjustment: Lanes, at: Lanes, to: Lanes) -> None:
        store_pixels(to, dtype, adjusted(adjustment, load_pixels(at, dtype, 1, lanes=FLAT_LANES)))

    adjust_vector = traced(types.void(int64, int64, int64), adjust_elements)

    @inline
    def move_row(out: int, row: int, width: int, pixel: int, mirror: int) -> None:
        if not mirror:
            copy(out, row, width * pixel)
        elif width < lanes:
            for x in range(width):
                copy(out + x * pixel, row + (width - 1 - x) * pixel, pixel)
        else:
            for step in range(0, width, lanes):
                x = min(step, width - lanes)
                if pixel == size:
                    reverse_planar(out + x * pixel, row + (width - lanes - x) * pixel)
                else:
                    reverse_interleaved(out + x * pixel, row + (width - lanes - x) * pixel)

    def convert_rows(
        samples: int, start: int, stop: int, first_band: int, stop_band: int, source: int, steps: int, step_count: int,
        target: int, target_row: int, target_plane: int, target_dtype: int, stream: bool,
    ) -> None:  # fmt: skip
        """Does these bands of the source's rows, of samples ``start`` to ``stop``.

        A plane is the bytes between two channels, or 0 if they are interleaved. ``target_dtype`` is a place in
        ``PIXEL_DTYPES``, or a short cut.
        """
        target_size = size if target_dtype < 0 else _SIZES[target_dtype]
        target_planes = channels if target_plane else 1
        target_pixel = target_size if target_plane else target_size * channels
        run, storing = _RUN_BYTES // target_size, 2 * target_dtype + (target_plane != 0)
        scratch = np.zeros(LINE + channels * (buffer_plane + narrow_plane + 256), np.uint8)
        buffer = aligned(scratch) + LINE
        narrow_row = aligned(scratch) + channels * buffer_plane
        tones = narrow_row + channels * narrow_plane
        table = samples_at(samples, stop)
        for index in range(start, stop):
            sample = table[index]
            height, width, mirror = int64(sample.height), int64(sample.width), sample.flips & MIRROR
            source_row, source_plane = int64(sample.source_row), sample.source_plane
            source_planes = channels if source_plane else 1
            source_pixel = size if source_plane else size * channels
            corner = source + sample.source + sample.top * source_row + sample.left * source_pixel
            first, last = height * first_band // BANDS, height * stop_band // BANDS
            if sample.flips & UPSIDE_DOWN:
                corner, source_row = corner + (height - 1) * source_row, -source_row
                first, last = height - last, height - first
            busy_top, busy_stop = max(sample.busy_top, first), min(sample.busy_stop, last)
            loading, row_bytes = 2 * (source_plane != 0) + mirror, width * target_pixel
            adjustment = samples + index * _SAMPLE_BYTES + ADJUSTMENT
            own_steps = steps + index * step_count * _STEP_BYTES
            if is_byte and target_dtype == TABLE:
                for element in range(256 * channels):
                    _put_byte(tones + element, element // channels)
                for at in range(tones, tones + 256 * channels, lanes * channels):
                    convert_vector(at, 0, 0, own_steps, step_count, int32(0), int32(0), adjustment, at, 0)
            for y in range(first, last):
                row, plane = corner + y * source_row, source_plane
                out = target + sample.target + y * target_row
                if target_dtype == COPY or not busy_top <= y < busy_stop:
                    for c in range(source_planes):
                        move_row(out + c * target_plane, row + c * plane, width, source_pixel, mirror)
                    continue
                if target_dtype == FLAT:
                    for c in range(source_planes):
                        for step in range(0, row_bytes, FLAT_LANES * size):
                            x = min(step, row_bytes - FLAT_LANES * size)
                            adjust_vector(adjustment, row + c * plane + x, out + c * target_plane + x)
                    continue
                if is_byte and target_dtype == TABLE:
                    at, onwards = (row + row_bytes - channels, -channels) if mirror else (row, channels)
                    for to in range(out, out + row_bytes, channels):
                        for c in range(channels):
                            _put_byte(to + c, _get_byte(tones + c + _get_byte(at + c) * channels))
                        at += onwards
                    continue
                if width < lanes:  # a whole vector would read past the row
                    slack = (lanes - width) * source_pixel if mirror else 0
                    for c in range(source_planes):
                        copy(narrow_row + c * narrow_plane + slack, row + c * plane, width * source_pixel)
                    row, plane = narrow_row, narrow_plane
                last_vector = max(width - lanes, 0)
                out_start, out_stop = out, out + row_bytes
                if target_row == row_bytes:  # the rows are one span
                    out_start, out_stop = out - (y - busy_top) * row_bytes, out + (busy_stop - y) * row_bytes
                left = 0
                while left < width:
                    # The last vector steps back to end with the row, so its run must hold a whole one.
                    right = width if width - left <= run else min(left + run, (width - lanes) & -lanes)
                    for step in range(left, right, lanes):
                        x = min(step, last_vector)
                        at = row + (last_vector - x if mirror else x) * source_pixel
                        prefetch(at + 2 * source_row)
                        convert_vector(
                            at, plane, loading, own_steps, step_count, int32(x), int32(y),
                            adjustment, buffer + (x - left) * target_pixel, storing,
                        )  # fmt: skip
                    for c in range(target_planes):
                        to = c * target_plane
                        spool(
                            out_start + to, out_stop + to, out + to + left * target_pixel,
                            buffer + c * buffer_plane, (right - left) * target_pixel, stream,
                        )  # fmt: skip
                    left = right
        end_spooling()
        keep(scratch)

    return convert_rows
