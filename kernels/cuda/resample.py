"""Resampling of interleaved images, fused with everything that ``convert`` does.

A block takes a tile of one sample, and a thread a column of it. The tile's source goes through shared memory, in
as many strips as that takes; at reductions so great that no strip fits, it is read where it is.
"""

import numpy as np
from numba import cuda, float32, from_dtype, int32, int64, uint8, uint64

from arraykit.kernels import filters, pixels
from arraykit.kernels.counting import ceil_div
from arraykit.kernels.cuda.access import PIECE, loader, rounder, storer
from arraykit.kernels.cuda.code import smooth_weight, stepper
from arraykit.kernels.cuda.compile import MAX_REGISTERS, Function, Kernel, inline
from arraykit.kernels.cuda.tiles import (
    BLOCK_X,
    BLOCK_Y,
    clamp,
    read_adjustment,
    read_geometry,
    shared_pitch,
    stage,
    steps_of,
)
from arraykit.kernels.elements import pixel_precision
from arraykit.kernels.filters import NEAREST
from arraykit.kernels.pixels import MIRROR, UPSIDE_DOWN

Taps = tuple[float, float, float, float]
"""The taps along one axis: the first's and the last's distance, the spacing and the radius.

All are exact whole numbers.
"""

BLOCK = BLOCK_X, BLOCK_Y
TILE_HEIGHT = 32
PLAIN, STEPS, SMOOTH = range(3)
"""The variants: with no steps, with steps, or with steps and a filter beyond linear. Each takes more registers."""
_AXES = BLOCK_X + TILE_HEIGHT
_SHARED_BYTES = 24 << 10
_SHARED_ROOM = _SHARED_BYTES + PIECE  # the first row starts up to a piece in

_reach, _tap_radius, _tap_range, _linear_weight, _adjust = map(
    inline, (filters.reach, filters.tap_radius, filters.tap_range, filters.linear_weight, pixels.adjust)
)


def grid(count: int, height: int, width: int) -> tuple[int, int, int]:
    return count, ceil_div(width, BLOCK_X), ceil_div(height, TILE_HEIGHT)


@Kernel
def resample(source_dtype: np.dtype, target_dtype: np.dtype, channels: int, extras: int) -> Function:
    smooth = extras == SMOOTH
    precision = pixel_precision(source_dtype)
    real, load, round_as_source = from_dtype(precision), loader(source_dtype, 1, precision), rounder(source_dtype)
    # For bytes, the caller adds a step if a result could pass the target's range.
    store = storer(target_dtype, 1, precision, saturate=source_dtype.itemsize > 1 or extras != PLAIN)
    source_size, target_size = source_dtype.itemsize, target_dtype.itemsize
    source_pixel = source_size * channels
    run_steps, second, third, last = (
        stepper(channels, precision),
        min(1, channels - 1),
        min(2, channels - 1),
        channels - 1,
    )

    @inline
    def weigh(distance: float, radius: float, kind: int) -> float:
        return real(smooth_weight((kind, distance / radius))[0] if smooth else _linear_weight(distance, radius))

    @inline
    def filter_pixel(
        total: np.ndarray, base: object, at: int, pitch: int, taps_x: Taps, taps_y: Taps, share: float, kind: int
    ) -> None:
        row = cuda.local.array(channels, real)
        for c in range(channels):
            total[c] = 0
        distance_y, last_y, spacing_y, radius_y = taps_y
        while True:
            distance_x, last_x, spacing_x, radius_x = taps_x
            tap, weight = at, weigh(distance_x, radius_x, kind)
            for c in range(channels):
                row[c] = load(base, tap + c * source_size)[0] * weight
            while distance_x < last_x:
                distance_x += spacing_x
                tap += source_pixel
                weight = weigh(distance_x, radius_x, kind)
                for c in range(channels):
                    row[c] = cuda.fma(load(base, tap + c * source_size)[0], weight, row[c])
            weight = weigh(distance_y, radius_y, kind) * share
            for c in range(channels):
                total[c] = cuda.fma(row[c], weight, total[c])  # spelled out, so that all variants round alike
            if distance_y >= last_y:
                break
            distance_y += spacing_y
            at += pitch

    @inline
    def take_steps(total: np.ndarray, samples: int, steps: int, count: int, row: int) -> None:
        """Runs the steps on the pixel in ``total``. It works out the pixel's place again, since registers are short."""
        height, width, flips, _ = read_geometry(samples)[3]
        x, y = cuda.blockIdx.y * BLOCK_X + cuda.threadIdx.x, cuda.blockIdx.z * TILE_HEIGHT + row
        x, y = width - 1 - x if flips & MIRROR else x, height - 1 - y if flips & UPSIDE_DOWN else y
        pixel = run_steps((steps_of(steps, count), count, x, y, total[0], total[second], total[third], total[last]))
        for c in range(channels):
            total[c] = pixel[c]

    def resample_tile(
        samples: int, source: int, source_end: int, kind: int, antialias: int, steps: int, step_count: int,
        target: int, target_row: int, target_plane: int,
    ) -> None:  # fmt: skip
        """A ``target_plane`` is the bytes between two channels, or 0 if they are interleaved."""
        shared = cuda.shared.array(_SHARED_ROOM, uint8, alignment=16)
        # The taps of the tile's columns, then of its rows.
        firsts, counts = cuda.shared.array(_AXES, int32), cuda.shared.array(_AXES, int32)
        distances, shares = cuda.shared.array(_AXES, float32), cuda.shared.array(_AXES, real)
        total = cuda.local.array(channels, real)
        (source_at, target_at), sizes, window, (height, width, flips, source_row) = read_geometry(samples)
        _, _, source_height, source_width = sizes
        resized_height, resized_width, window_top, window_left = window
        left, top = int32(cuda.blockIdx.y * BLOCK_X), int32(cuda.blockIdx.z * TILE_HEIGHT)
        columns, rows = int32(min(width - left, BLOCK_X)), int32(min(height - top, TILE_HEIGHT))
        if columns <= 0 or rows <= 0:
            return
        x, lane_y = uint64(cuda.threadIdx.x), int32(cuda.threadIdx.y)
        spread = 0 if kind == NEAREST else _reach(kind)
        radius_x = int32(_tap_radius(source_width, resized_width, spread, antialias))
        radius_y = int32(_tap_radius(source_height, resized_height, spread, antialias))

        if int32(x) < (columns if lane_y == 0 else rows if lane_y == 1 else 0):
            index = int32(x) + (window_top + top if lane_y else window_left + left)
            source_side, side = (source_height, resized_height) if lane_y else (source_width, resized_width)
            radius = radius_y if lane_y else radius_x
            first, taps, distance = _tap_range(index, source_side, side, radius, kind)
            if taps == 1:  # a weight of 1, so that the pixel is copied
                distance = 0 if smooth else radius - 1
            slot, weights, tap = uint64(lane_y * BLOCK_X) + x, real(0), 0
            while tap < taps:
                weights += weigh(float32(distance + 2 * side * tap), float32(radius), kind)
                tap += 1
            firsts[slot], counts[slot] = first, taps
            distances[slot], shares[slot] = distance, real(1) / weights
        cuda.syncthreads()

        edge = uint64(columns - 1)
        span = int32((firsts[edge] + counts[edge] - firsts[0]) * source_pixel)
        shared_row = int32(shared_pitch(span, source_row))
        strip = int32(TILE_HEIGHT)  # its source is at most (strip - 1) * reduction + the filter's width + 1 rows
        while strip >= BLOCK_Y and (
            ((strip - 1) * source_height + radius_y + resized_height) * shared_row > _SHARED_BYTES * resized_height
        ):
            strip = int32(strip >> 1)
        staged = strip >= BLOCK_Y
        strip = strip if staged else int32(TILE_HEIGHT)

        column = min(x, edge)
        distance_x, share_x = distances[column], shares[column]
        at_x = int32((firsts[column] - firsts[0]) * source_pixel)
        spacing_x, spacing_y = float32(2 * resized_width), float32(2 * resized_height)
        taps_x = (distance_x, distance_x + float32(counts[column] - 1) * spacing_x, spacing_x, float32(radius_x))
        target_pixel = target_size if target_plane else target_size * channels
        target_channel = target_plane if target_plane else target_size
        out_x = width - 1 - left - int32(x) if flips & MIRROR else left + int32(x)
        out_y, down = (height - 1 - top - lane_y, -BLOCK_Y) if flips & UPSIDE_DOWN else (top + lane_y, BLOCK_Y)
        out, down = target + target_at + out_y * target_row + out_x * target_pixel, int32(down)

        y, done = lane_y, int32(0)
        while done < rows:
            first_y = firsts[uint64(BLOCK_X + done)]
            done = int32(min(done + strip, rows))
            strip_corner = source + source_at + firsts[0] * source_pixel + first_y * source_row
            skew = strip_corner & (PIECE - 1)
            if staged:
                edge = uint64(BLOCK_X + done - 1)
                source_rows = int32(firsts[edge] + counts[edge] - first_y)
                cuda.syncthreads()
                stage(shared, skew, shared_row, strip_corner, source_row, source_rows, span, source_end)
                cuda.syncthreads()
            centre, gain, (offset, ceiling, _, _) = read_adjustment(samples)  # not earlier: registers are short
            while y < done and int32(x) < columns:
                slot = uint64(BLOCK_X + y)
                row, distance_y, share = firsts[slot] - first_y, distances[slot], shares[slot] * share_x
                last_y = distance_y + float32(int32(counts[slot] - 1)) * spacing_y
                taps_y = distance_y, last_y, spacing_y, float32(radius_y)
                if staged:
                    at = int64(int32(skew + row * shared_row + at_x))
                    filter_pixel(total, shared, at, shared_row, taps_x, taps_y, share, kind)
                else:
                    filter_pixel(total, strip_corner, row * source_row + at_x, source_row, taps_x, taps_y, share, kind)
                for c in range(channels):
                    total[c] = round_as_source(total[c])
                if extras and step_count:
                    take_steps(total, samples, steps, step_count, y)
                for c in range(channels):
                    total[c] = _adjust(total[c], centre[c], gain[c], offset)
                if ceiling > 0:
                    for c in range(channels):
                        total[c] = clamp(total[c], ceiling)
                for c in range(channels):
                    store(out, c * target_channel, (total[c],))
                y = int32(y + BLOCK_Y)
                out += down * target_row

    vars(resample_tile)["registers"] = (MAX_REGISTERS, 80, 128)[extras]
    return resample_tile
