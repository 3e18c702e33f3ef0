"""Strided copies of any rank and dtype. A block takes a run of one plane, which is the last two axes."""

import numpy as np
from numba import cuda, int64, uint32

from arraykit.kernels.counting import ceil_div
from arraykit.kernels.cuda.access import copier, loader
from arraykit.kernels.cuda.compile import Function, Kernel, inline
from arraykit.kernels.views import FIELDS, FIRST, HEAD, SIZE, SOURCE_STEP, STOP, TARGET_STEP

BLOCK = (_THREADS,) = (256,)
_RUN, _MOST_BLOCKS = 8 * _THREADS, 65535

_load = loader(np.dtype("int64"), 1, None)


def grid(table: np.ndarray) -> tuple[int, int, int]:
    sizes = table[:, HEAD + SIZE :: FIELDS]
    planes, elements = int(sizes[:, :-2].prod(axis=1).max()), int(sizes[:, -2:].prod(axis=1).max())
    return len(table), min(max(planes, 1), _MOST_BLOCKS), min(max(ceil_div(elements, _RUN), 1), _MOST_BLOCKS)


@inline
def _axis(row: int, axis: int) -> tuple[int, int, int, int, int]:
    at = row + 8 * (HEAD + FIELDS * axis)
    steps = _load(at, 8 * SOURCE_STEP)[0], _load(at, 8 * TARGET_STEP)[0]
    return _load(at, 8 * SIZE)[0], _load(at, 8 * FIRST)[0], _load(at, 8 * STOP)[0], steps[0], steps[1]


@Kernel
def move(size: int) -> Function:
    copy = copier(size)

    @inline
    def copy_plane(row: int, rank: int, at: int, to: int, inside: bool, fill: int) -> None:
        height, top, bottom, source_row, target_row = _axis(row, rank - 2)
        width, left, right, source_step, target_step = _axis(row, rank - 1)
        start, stride = uint32(cuda.blockIdx.z * _THREADS + cuda.threadIdx.x), uint32(cuda.gridDim.z * _THREADS)
        divisor = uint32(max(min(width, stride + 1), 1))  # so that no division takes 64 bits
        y, x = int64(uint32(start // divisor)), int64(uint32(start % divisor))
        down, across = uint32(stride // divisor), uint32(stride % divisor)
        while y < height and x < width:
            copied = inside and top <= y < bottom and left <= x < right
            copy(to, y * target_row + x * target_step, at + y * source_row + x * source_step if copied else fill, 0)
            y, x = (y + down, x + across) if x + across < width else (y + down + 1, x + across - width)

    def move_runs(table: int, rank: int, source: int, target: int, fill: int) -> None:
        row = table + 8 * cuda.blockIdx.x * (HEAD + FIELDS * rank)
        planes = 1
        for axis in range(rank - 2):
            planes *= _axis(row, axis)[0]
        plane = cuda.blockIdx.y + 0
        while plane < planes:
            at, to, inside, rest = source + _load(row, 0)[0], target + _load(row, 8)[0], True, uint32(plane)
            axis = rank - 3
            while axis >= 0:
                count, first, stop, at_step, to_step = _axis(row, axis)
                index, rest, axis = uint32(rest % uint32(count)), uint32(rest // uint32(count)), axis - 1
                at, to, inside = at + index * at_step, to + index * to_step, inside and first <= index < stop
            copy_plane(row, rank, at, to, inside, fill)
            plane += cuda.gridDim.y

    return move_runs
