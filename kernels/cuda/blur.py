"""Separable blurs. A block blurs a few rows downwards into shared memory, with their margins, and then across."""

import numpy as np
from numba import cuda, from_dtype, int32

from arraykit.kernels import pixels
from arraykit.kernels.counting import ceil_div
from arraykit.kernels.cuda.access import loader, storer
from arraykit.kernels.cuda.compile import Function, Kernel, inline
from arraykit.kernels.cuda.effects import ARGUMENTS, FRAME_BYTES, OTHER, SOURCE, TARGET, read_image
from arraykit.kernels.elements import FLOAT32, FLOAT64, pixel_precision
from arraykit.kernels.pixels import MAX_TAPS

BLOCK = _BLOCK_X, _BLOCK_Y = 64, 4

_within, _load_float = inline(pixels.within), loader(FLOAT32)


def _tile_width(dtype: np.dtype) -> int:
    """A tile's rows and their margins must fit in 48 KiB of shared memory."""
    return _BLOCK_X if dtype == FLOAT64 else 4 * _BLOCK_X


def grid(count: int, height: int, width: int, dtype: np.dtype) -> tuple[int, int, int]:
    return count, ceil_div(width, _tile_width(dtype)), ceil_div(height, _BLOCK_Y)


@Kernel
def blur(dtype: np.dtype, channels: int) -> Function:
    precision, tile_width = pixel_precision(dtype), _tile_width(dtype)
    load, store, size = loader(dtype, 1, precision), storer(dtype, 1, precision), dtype.itemsize
    real, load_weight, word = from_dtype(precision), loader(precision, 1, precision), precision.itemsize
    line = (tile_width + MAX_TAPS) * channels
    room = _BLOCK_Y * line

    def blur_tile(table: int, source: int, other: int, target: int) -> None:
        """A frame's arguments are the number of taps across and down, and whether the edges are replicated.

        ``other`` has the weights, a row for each direction.
        """
        lines, total = cuda.shared.array(room, real), cuda.local.array(channels, real)
        frame = table + cuda.blockIdx.x * FRAME_BYTES
        at, height, width, row = read_image(frame + SOURCE)
        weights, _, _, weights_row = read_image(frame + OTHER)
        across, down = int32(_load_float(frame, ARGUMENTS)[0]), int32(_load_float(frame, ARGUMENTS + 4)[0])
        replicates = _load_float(frame, ARGUMENTS + 8)[0] > 0
        left, y = int32(cuda.blockIdx.y * tile_width), int32(cuda.blockIdx.z * _BLOCK_Y + cuda.threadIdx.y)
        columns, own = min(width - left, tile_width), cuda.threadIdx.y * line
        if columns <= 0:
            return
        if y < height:
            for x in range(cuda.threadIdx.x, columns + across - 1, _BLOCK_X):
                column = source + at + _within(left + x - (across >> 1), width, replicates) * channels * size
                for c in range(channels):
                    total[c] = 0
                for tap in range(down):
                    weight = load_weight(other + weights, weights_row + word * tap)[0]
                    pixel = column + _within(y + tap - (down >> 1), height, replicates) * row
                    for c in range(channels):
                        total[c] = cuda.fma(load(pixel, c * size)[0], weight, total[c])
                for c in range(channels):
                    lines[own + x * channels + c] = total[c]
        cuda.syncthreads()
        if y < height:
            out, _, _, out_row = read_image(frame + TARGET)
            for element in range(cuda.threadIdx.x, columns * channels, _BLOCK_X):
                value = real(0)
                for tap in range(across):
                    value = cuda.fma(
                        lines[own + element + tap * channels], load_weight(other + weights, word * tap)[0], value
                    )
                store(target + out, y * out_row + (left * channels + element) * size, (value,))

    return blur_tile
