"""The first pass of ``kernels/compression.py``, with a thread for each block of 8 by 8 samples."""

import numpy as np
from numba import cuda, int32, uint8

from arraykit.kernels.compression import SIDE, block_coder
from arraykit.kernels.counting import ceil_div
from arraykit.kernels.cuda.access import loader, storer
from arraykit.kernels.cuda.compile import Function, Kernel, inline
from arraykit.kernels.cuda.effects import FRAME_BYTES, OTHER, SOURCE, TARGET, read_image
from arraykit.kernels.elements import FLOAT32

BLOCK = _BLOCK_X, _BLOCK_Y = 32, 2
_SAMPLES = SIDE * SIDE


def grid(count: int, height: int, width: int, channels: int) -> tuple[int, int, int]:
    return count * channels, ceil_div(width, SIDE * _BLOCK_X), ceil_div(height, SIDE * _BLOCK_Y)


@Kernel
def quantize(dtype: np.dtype, channels: int) -> Function:
    load, store, load_float = loader(dtype, 1, None), storer(dtype, 1, None), loader(FLOAT32)

    @inline
    def get(at: int) -> int:
        return load(at, 0)[0]

    @inline
    def put(at: int, value: int) -> None:
        store(at, 0, (uint8(value),))

    @inline
    def get_float(at: int) -> float:
        return load_float(at, 0)[0]

    code_block = block_coder(inline, get, put, get_float, channels)

    def quantize_block(table: int, source: int, other: int, target: int) -> None:
        block = cuda.local.array(_SAMPLES, int32)
        frame, plane = table + cuda.blockIdx.x // channels * FRAME_BYTES, cuda.blockIdx.x % channels
        at, height, width, row = read_image(frame + SOURCE)
        out, _, _, out_row = read_image(frame + TARGET)
        left = (cuda.blockIdx.y * _BLOCK_X + cuda.threadIdx.x) * SIDE
        top = (cuda.blockIdx.z * _BLOCK_Y + cuda.threadIdx.y) * SIDE
        if left << min(plane, 1) < width and top << min(plane, 1) < height:
            divisors = other + read_image(frame + OTHER)[0]
            code_block(block, source + at, row, target + out, out_row, height, width, divisors, plane, top, left)

    vars(quantize_block)["registers"] = 200
    return quantize_block
