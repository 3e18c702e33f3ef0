"""The CPU kernel of a fused pass: a window, flips, pointwise steps, layout and dtype, in one trip over the rows."""

import functools

import numpy as np
from llvmlite import ir
from numba import int32, int64
from numba.core import types

from arraykit.kernels.cpu.addresses import (
    LINE,
    aligned,
    copy,
    end_spooling,
    getter,
    keep,
    prefetch,
    prefetch_line,
    setter,
    spool,
)
from arraykit.kernels.cpu.arrays import viewer
from arraykit.kernels.cpu.code import LANES, columns_from, load_pixels, store_pixels, traced
from arraykit.kernels.cpu.compile import Kernel, inline, kernel
from arraykit.kernels.cpu.vectors import define, read, shuffle, write
from arraykit.kernels.elements import FLOAT32, Intrinsic
from arraykit.kernels.lanes import Lanes, Values, loop, minimum, switch
from arraykit.kernels.pixels import ADJUSTMENT, BANDS, MIRROR, PIXEL_DTYPES, SAMPLE, UPSIDE_DOWN
from arraykit.kernels.steps import ARGUMENTS, STEP, adjusted, run_steps, scaled

# Short cuts, in place of the target's dtype, for a pass that keeps dtype and layout.
COPY = -1
"""The pixels only move."""
FLAT = -2
"""There is only an adjustment, the same for all channels. No row is mirrored, or has under ``FLAT_LANES`` elements."""
TABLE = -3
"""Each channel of interleaved uint8 depends only on its own level, so the steps are run once for each level."""

ERASED = -4
"""The only step is ``Step.ERASE``. Rows that it misses are just copied, and so are the others unless it draws noise."""

FLAT_LANES = 32

samples_at = viewer(SAMPLE)
_get_byte, _put_byte, _get_float = getter("uint8"), setter("uint8"), getter("float32")

_RUN_BYTES = 1024  # of a channel between two spools: few, so that loads and stores overlap
_SIZES = tuple(dtype.itemsize for dtype in PIXEL_DTYPES)
_UINT8, _FIRST_PLAIN = np.dtype("uint8"), PIXEL_DTYPES.index(FLOAT32)
_PLAIN_DTYPES = PIXEL_DTYPES[_FIRST_PLAIN:-1]  # the floats that models take
_SAMPLE_BYTES, _STEP_BYTES = SAMPLE.itemsize, STEP.itemsize


@inline
def _box_of(step: int) -> tuple[int, ...]:
    """The first five arguments of ``Step.ERASE``."""
    at = step + ARGUMENTS
    rows = int64(_get_float(at)), int64(_get_float(at + 4))
    return *rows, int64(_get_float(at + 8)), int64(_get_float(at + 12)), int64(_get_float(at + 16))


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


def _normalizer(channels: int, buffer_plane: int) -> Intrinsic:
    """As ``convert_vector`` for columns ``left`` to ``right``, from interleaved uint8 to planes of ``_PLAIN_DTYPES``.

    With no steps and no ceiling, a loop for each case keeps its arguments in registers. The results must fit the
    target's range, which the caller knows from the range of uint8.
    """

    def normalize_run(
        row: Lanes, ahead: Lanes, left: Lanes, right: Lanes, last_vector: Lanes,
        adjustment: Lanes, to: Lanes, case: Lanes,
    ) -> None:  # fmt: skip
        def run(target: np.dtype, mirror: bool) -> Values:
            def convert_vector(index: Lanes, _: Values) -> Values:
                x = minimum(left + index * LANES, last_vector)
                at = row + (last_vector - x if mirror else x) * channels
                prefetch_line(at.code.builder, (at + ahead).value)
                pixel = scaled(adjustment, load_pixels(at, _UINT8, channels, mirror=mirror))
                return store_pixels(to + (x - left) * target.itemsize, target, pixel, buffer_plane, saturate=False)

            return loop(right - left + (LANES - 1) >> LANES.bit_length() - 1, [], convert_vector)

        switch(case, *(functools.partial(run, target, mirror) for target in _PLAIN_DTYPES for mirror in (False, True)))

    return traced(types.void(*[int64] * 8), normalize_run)


def reverser(size: int, group: int) -> Intrinsic:
    """Makes ``reverse(target, source)``, which copies a vector of pixels backwards.

    A pixel is ``group`` times ``size`` bytes.
    """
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
    convert_vector, normalize_run = _converter(dtype, channels, buffer_plane), _normalizer(channels, buffer_plane)
    own_dtype, plain_dtypes = PIXEL_DTYPES.index(dtype), len(_PLAIN_DTYPES) if is_byte else 0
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
        run, storing = _RUN_BYTES // target_size, 2 * (own_dtype if target_dtype < 0 else target_dtype)
        storing += target_plane != 0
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
            loading, row_bytes = 2 * (source_plane != 0) + mirror, width * target_pixel
            adjustment = samples + index * _SAMPLE_BYTES + ADJUSTMENT
            own_steps, plain = steps + index * step_count * _STEP_BYTES, target_dtype - _FIRST_PLAIN
            is_plain = 0 <= plain < plain_dtypes and target_plane != 0 and not (step_count or source_plane)
            is_plain = is_plain and not sample.ceiling > 0
            busy_top, busy_stop = (last, last) if target_dtype == COPY else (first, last)
            top = bottom = box = box_bytes = 0
            if target_dtype == ERASED:
                top, bottom, box, box_right, has_noise = _box_of(own_steps)
                busy_top, busy_stop = (max(top, first), min(bottom, last)) if has_noise else (last, last)
                convert_vector(narrow_row, 0, 0, own_steps, 1, int32(box), int32(top), adjustment, buffer, storing)
                top, box, box_bytes = max(top, first), box * target_pixel, (box_right - box) * target_pixel
            if is_byte and target_dtype == TABLE:
                for element in range(256 * channels):
                    _put_byte(tones + element, element // channels)
                for at in range(tones, tones + 256 * channels, lanes * channels):
                    convert_vector(at, 0, 0, own_steps, step_count, int32(0), int32(0), adjustment, at, 0)
            for y in range(first, last):
                row, plane = corner + y * source_row, source_plane
                out = target + sample.target + y * target_row
                if not busy_top <= y < busy_stop:
                    for c in range(source_planes):
                        to = out + c * target_plane
                        move_row(to, row + c * plane, width, source_pixel, mirror)
                        if top < y < bottom:
                            copy(to + box, to + box - target_row, box_bytes)
                        elif top == y < bottom:
                            for at in range(to + box, to + box + box_bytes, target_pixel):
                                copy(at, buffer + c * buffer_plane, target_pixel)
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
                    if is_byte and is_plain:
                        normalize_run(
                            row, 2 * source_row, left, right, last_vector, adjustment, buffer, 2 * plain + mirror
                        )
                    for step in range(left, left if is_plain else right, lanes):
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
