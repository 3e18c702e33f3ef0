"""The CUDA kernel of a fused pass that does not resample: a window, flips, steps, layout and dtype.

A block takes a tile of one sample, and a thread four pixels of each of its rows.
"""

import numpy as np
from numba import cuda, from_dtype, int32, int64, uint8

from arraykit.kernels import pixels
from arraykit.kernels.counting import ceil_div
from arraykit.kernels.cuda.access import PIECE, loader, storer
from arraykit.kernels.cuda.code import stepper
from arraykit.kernels.cuda.compile import Function, Kernel, inline
from arraykit.kernels.cuda.tiles import (
    BLOCK_X,
    BLOCK_Y,
    SLACK,
    clamp,
    read_adjustment,
    read_geometry,
    shared_pitch,
    stage,
    steps_of,
)
from arraykit.kernels.elements import pixel_precision
from arraykit.kernels.pixels import MIRROR, UPSIDE_DOWN

BLOCK = BLOCK_X, BLOCK_Y
TILE_WIDTH = 4 * BLOCK_X

_adjust = inline(pixels.adjust)


def _tile_height(source_dtype: np.dtype, channels: int) -> int:
    """As many rows as take about 24 KiB of shared memory."""
    return BLOCK_Y * min(max(24 // (channels * source_dtype.itemsize), 1), 8)


def grid(count: int, height: int, width: int, source_dtype: np.dtype, channels: int) -> tuple[int, int, int]:
    return count, ceil_div(width, TILE_WIDTH), ceil_div(height, _tile_height(source_dtype, channels))


@Kernel
def convert(source_dtype: np.dtype, target_dtype: np.dtype, channels: int) -> Function:
    precision = pixel_precision(source_dtype)
    real, load, store = from_dtype(precision), loader(source_dtype, 1, precision), storer(target_dtype, 1, precision)
    # For bytes, the caller adds a step if a result could pass the target's range. Steps store one pixel at a time.
    store_four = storer(target_dtype, 4, precision, saturate=source_dtype.itemsize > 1)
    source_size, target_size = source_dtype.itemsize, target_dtype.itemsize
    tile_height = _tile_height(source_dtype, channels)
    plane_bytes = tile_height * (TILE_WIDTH * source_size + SLACK) + PIECE
    shared_bytes, held = channels * (plane_bytes + SLACK), 4 * channels
    run_steps, second, third, last = (
        stepper(channels, precision),
        min(1, channels - 1),
        min(2, channels - 1),
        channels - 1,
    )

    def convert_tile(
        samples: int, source: int, source_end: int, steps: int, step_count: int,
        target: int, target_row: int, target_plane: int,
    ) -> None:  # fmt: skip
        """A ``target_plane`` is the bytes between two channels, or 0 if they are interleaved."""
        shared = cuda.shared.array(shared_bytes, uint8, alignment=16)
        values = cuda.local.array(held, real)
        (source_at, target_at), (low, high, _, _), window, (height, width, flips, source_row) = read_geometry(samples)
        source_plane, (_, _, window_top, window_left) = high << 32 | low & 0xFFFFFFFF, window
        left, top = int32(cuda.blockIdx.y * TILE_WIDTH), int32(cuda.blockIdx.z * tile_height)
        columns, rows = int32(min(width - left, TILE_WIDTH)), int32(min(height - top, tile_height))
        if columns <= 0 or rows <= 0:
            return

        mirror, source_pixel = flips & MIRROR, source_size if source_plane else source_size * channels
        first_column = window_left + (width - left - columns if mirror else left)
        corner = source + source_at + (window_top + top) * source_row + first_column * source_pixel
        nbytes = columns * source_pixel
        shared_row = shared_pitch(nbytes, source_row)
        shared_channel = shared_pitch(plane_bytes, source_plane) if source_plane else source_size
        at = corner & (PIECE - 1)
        plane = 0
        while plane < (channels if source_plane else 1):
            start = corner + plane * source_plane
            stage(shared, at + plane * shared_channel, shared_row, start, source_row, rows, nbytes, source_end)
            plane += 1
        cuda.syncthreads()

        # Where four pixels can be stored at once they are neighbours; otherwise neighbouring threads' are.
        target_pixel = target_size if target_plane else target_size * channels
        target_channel = target_plane if target_plane else target_size
        first_y, down = (height - 1 - top, -1) if flips & UPSIDE_DOWN else (int64(top), 1)
        out = target + target_at + first_y * target_row + left * target_pixel
        wide = (out | target_row | target_plane | columns * target_size) & (4 * target_size - 1) | step_count == 0
        target_row *= down
        x = cuda.threadIdx.x * (4 if wide else 1)
        step = -source_pixel if mirror else source_pixel
        row = int32(cuda.threadIdx.y)
        at += row * shared_row + (columns - 1 - x if mirror else x) * source_pixel
        out += row * target_row + x * target_pixel
        centre, gain, (offset, ceiling, _, _) = read_adjustment(samples)
        while row < rows and x < columns:
            if wide:
                for k in range(4):
                    for c in range(channels):
                        value = load(shared, at + k * step + c * shared_channel)[0]
                        values[k * channels + c] = _adjust(value, centre[c], gain[c], offset)
                if ceiling > 0:
                    for i in range(held):
                        values[i] = clamp(values[i], ceiling)
                for c in range(channels):
                    if target_plane:
                        four = (values[c], values[channels + c], values[2 * channels + c], values[3 * channels + c])
                        store_four(out, c * target_plane, four)
                    else:
                        four = values[4 * c], values[4 * c + 1], values[4 * c + 2], values[4 * c + 3]
                        store_four(out, c * 4 * target_size, four)
            else:
                k = int32(0)
                while k < columns - x:
                    for c in range(channels):
                        values[c] = load(shared, at + k * step + c * shared_channel)[0]
                    pixel = run_steps((
                        steps_of(steps, step_count), step_count, left + x + k, first_y + row * down,
                        values[0], values[second], values[third], values[last],
                    ))  # fmt: skip
                    for c in range(channels):
                        values[c] = _adjust(pixel[c], centre[c], gain[c], offset)
                    if ceiling > 0:
                        for c in range(channels):
                            values[c] = clamp(values[c], ceiling)
                    for c in range(channels):
                        store(out, k * target_pixel + c * target_channel, (values[c],))
                    k = int32(k + BLOCK_X)
            row = int32(row + BLOCK_Y)
            at += BLOCK_Y * shared_row
            out += BLOCK_Y * target_row

    return convert_tile
