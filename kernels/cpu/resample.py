"""Resampling of interleaved images.

A strip of as many output rows as a vector has lanes is resampled vertically, then transposed. Each lane is
then a row, so the horizontal taps are whole vectors too, for any number of channels.
"""

import numpy as np
from numba import float32, int32, int64

from arraykit.kernels import filters
from arraykit.kernels.cpu.addresses import LINE, aligned, copy, keep, prefetch
from arraykit.kernels.cpu.code import traced
from arraykit.kernels.cpu.compile import Kernel, inline, kernel
from arraykit.kernels.cpu.convert import samples_at
from arraykit.kernels.cpu.vectors import Vector, float32_lanes, fma
from arraykit.kernels.elements import pixel_precision
from arraykit.kernels.filters import LINEAR, NEAREST
from arraykit.kernels.pixels import BANDS

_reach, _tap_radius, _tap_range = map(inline, (filters.reach, filters.tap_radius, filters.tap_range))
_linear_weight, _smooth_weight = inline(filters.linear_weight), traced(float32(int32, float32), filters.smooth_weight)


@inline
def _taps(
    start: int, count: int, source_size: int, size: int, kind: int, antialias: bool, real: type
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the first tap and the number of taps of ``count`` outputs from ``start`` on, and their weights."""
    radius = _tap_radius(source_size, size, 0 if kind == NEAREST else _reach(kind), antialias)
    ranges = np.empty((count, 2), np.int64)
    weights: np.ndarray = np.empty((count, radius // size + 1), real)
    for index in range(count):
        first, taps, distance = _tap_range(start + index, source_size, size, radius, kind)
        ranges[index, 0], ranges[index, 1] = first, taps
        total = 0.0
        for tap in range(taps):
            away = distance + 2 * size * tap if taps > 1 else 0
            weights[index, tap] = (
                _smooth_weight(int32(kind), float32(away / radius)) if kind > LINEAR else _linear_weight(away, radius)
            )
            total += weights[index, tap]
        share = 1.0 / total
        for tap in range(taps):
            weights[index, tap] *= share
    return ranges, weights


@kernel
def resample(dtype: np.dtype, channels: int) -> Kernel:
    precision = pixel_precision(dtype)
    lanes, real = 4 * float32_lanes() // precision.itemsize, precision.type
    vector = Vector(lanes, precision)
    load, store = vector.loader(dtype), vector.storer(dtype)
    load_float, store_float = vector.loader(precision), vector.storer(precision)
    fill, transpose = vector.filler(), vector.transposer()
    size, pixel = dtype.itemsize, dtype.itemsize * channels
    vector_bytes, stored_bytes = precision.itemsize * lanes, size * lanes
    square = lanes * vector_bytes
    block = 4 * lanes  # elements of a row that the vertical step takes at once

    def resample_rows(
        samples: int, start: int, stop: int, first_band: int, stop_band: int,
        source: int, target: int, target_row: int, kind: int, antialias: bool,
    ) -> None:  # fmt: skip
        """Does these bands of samples ``start`` to ``stop``. It neither flips nor adjusts."""
        table = samples_at(samples, stop)
        for index in range(start, stop):
            sample = table[index]
            first = sample.height * first_band // BANDS
            height, width = sample.height * stop_band // BANDS - first, int64(sample.width)
            rows, row_weights = _taps(
                sample.top + first, height, int64(sample.source_height), int64(sample.resized_height),
                kind, antialias, real,
            )  # fmt: skip
            columns, column_weights = _taps(
                int64(sample.left), width, int64(sample.source_width), int64(sample.resized_width),
                kind, antialias, real,
            )  # fmt: skip
            left = columns[0, 0]
            span = (columns[width - 1, 0] + columns[width - 1, 1] - left) * channels
            elements = width * channels
            source_row = int64(sample.source_row)
            corner = source + sample.source + left * pixel
            out = target + sample.target + first * target_row

            if kind <= NEAREST:
                for y in range(height):
                    row, to = corner + rows[y, 0] * source_row - left * pixel, out + y * target_row
                    for x in range(width):
                        copy(to + x * pixel, row + columns[x, 0] * pixel, pixel)
                continue

            scratch = np.empty(LINE + 5 * square + (span + block + elements + lanes) * vector_bytes, np.uint8)
            squares = aligned(scratch)
            bounce = squares + 4 * square  # stands in for rows too short for whole vectors
            tall = bounce + square  # the strip after the vertical step: a vector for each element of a row
            done = tall + (span + block) * vector_bytes
            zero = fill(0.0)
            for at in range(squares, tall, vector_bytes):  # idle lanes must not hold slow subnormals
                store_float(at, zero)

            for top in range(0, height, lanes):
                strip = min(lanes, height - top)
                for step in range(0, span, block):
                    x = min(step, max(span - block, 0))
                    for lane in range(strip):
                        a = b = c = d = zero
                        row = corner + rows[top + lane, 0] * source_row + x * size
                        for tap in range(rows[top + lane, 1]):
                            at = row
                            if span < block:
                                copy(bounce, row, span * size)
                                at = bounce
                            prefetch(at + 4 * block * size)
                            weight = fill(row_weights[top + lane, tap])
                            a = fma(load(at), weight, a)
                            b = fma(load(at + stored_bytes), weight, b)
                            c = fma(load(at + 2 * stored_bytes), weight, c)
                            d = fma(load(at + 3 * stored_bytes), weight, d)
                            row += source_row
                        at = squares + lane * vector_bytes
                        store_float(at, a)
                        store_float(at + square, b)
                        store_float(at + 2 * square, c)
                        store_float(at + 3 * square, d)
                    for part in range(4):
                        transpose(tall + x * vector_bytes + part * square, squares + part * square)

                for x in range(width):
                    a = b = c = d = zero  # LLVM drops those of absent channels
                    at = tall + (columns[x, 0] - left) * channels * vector_bytes
                    for tap in range(columns[x, 1]):
                        weight = fill(column_weights[x, tap])
                        a = fma(load_float(at), weight, a)
                        b = fma(load_float(at + vector_bytes), weight, b)
                        c = fma(load_float(at + 2 * vector_bytes), weight, c)
                        d = fma(load_float(at + 3 * vector_bytes), weight, d)
                        at += channels * vector_bytes
                    at = done + x * channels * vector_bytes
                    store_float(at, a)
                    if channels > 1:
                        store_float(at + vector_bytes, b)
                    if channels > 2:
                        store_float(at + 2 * vector_bytes, c)
                    if channels > 3:
                        store_float(at + 3 * vector_bytes, d)

                for step in range(0, elements, lanes):
                    x = min(step, max(elements - lanes, 0))
                    transpose(squares, done + x * vector_bytes)
                    for lane in range(strip):
                        at = out + (top + lane) * target_row + x * size
                        store(at if elements >= lanes else bounce, load_float(squares + lane * vector_bytes))
                        if elements < lanes:
                            copy(at, bounce, elements * size)
            keep(scratch)

    return resample_rows


@kernel
def resample_axis(precision: np.dtype) -> Kernel:
    """The kernel that resizes one axis, with antialiasing, in a window of an array too large to resize whole."""
    lanes, real, item = 4 * float32_lanes() // precision.itemsize, precision.type, precision.itemsize
    vector, single = Vector(lanes, precision), Vector(1, precision)
    load, store, fill = vector.loader(precision), vector.storer(precision), vector.filler()
    load_one, store_one, fill_one = single.loader(precision), single.storer(precision), single.filler()

    def resample_window(
        source: int, target: int, outer: int, rows: int, inner: int, offset: int, start: int, count: int,
        source_size: int, size: int, kind: int,
    ) -> None:  # fmt: skip
        """From shape (outer, rows, inner) to (outer, count, inner), both contiguous.

        The middle axis goes from ``source_size`` to ``size`` in all. Its rows here are those from ``offset`` on, and
        its results those from ``start`` on.
        """
        ranges, weights = _taps(start, count, source_size, size, kind, True, real)
        for slab in range(outer):
            for index in range(count):
                at = source + (slab * rows + ranges[index, 0] - offset) * inner * item
                to, taps = target + (slab * count + index) * inner * item, ranges[index, 1]
                for column in range(0, inner & -lanes, lanes):
                    total = fill(real(0))
                    for tap in range(taps):
                        total = fma(load(at + (tap * inner + column) * item), fill(weights[index, tap]), total)
                    store(to + column * item, total)
                for column in range(inner & -lanes, inner):
                    one = fill_one(real(0))
                    for tap in range(taps):
                        one = fma(load_one(at + (tap * inner + column) * item), fill_one(weights[index, tap]), one)
                    store_one(to + column * item, one)

    return resample_window
