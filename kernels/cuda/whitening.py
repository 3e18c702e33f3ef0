"""Rows times a matrix, with a thread for one column of a few rows."""

from numba import cuda, float32

from arraykit.kernels.counting import ceil_div
from arraykit.kernels.cuda.access import loader, storer
from arraykit.kernels.cuda.compile import Function, Kernel
from arraykit.kernels.elements import FLOAT32

BLOCK = (_THREADS,) = (128,)
_ROWS = 8

_load, _store = loader(FLOAT32), storer(FLOAT32)


def grid(rows: int, count: int) -> tuple[int, int]:
    return ceil_div(rows, _ROWS), ceil_div(count, _THREADS)


@Kernel
def multiply() -> Function:
    def multiply_column(rows: int, count: int, matrix: int, mean: int, source: int, target: int) -> None:
        """``(source - mean) @ matrix``, where a row has ``count`` float32."""
        sums = cuda.local.array(_ROWS, float32)
        first, column = cuda.blockIdx.x * _ROWS, cuda.blockIdx.y * _THREADS + cuda.threadIdx.x
        if column >= count:
            return
        for row in range(_ROWS):
            sums[row] = 0
        for k in range(count):
            weight, centre = _load(matrix, 4 * (k * count + column))[0], _load(mean, 4 * k)[0]
            for row in range(_ROWS):
                value = _load(source, 4 * (min(first + row, rows - 1) * count + k))[0]
                sums[row] = cuda.fma(value - centre, weight, sums[row])
        for row in range(_ROWS):
            if first + row < rows:
                _store(target, 4 * ((first + row) * count + column), (sums[row],))

    return multiply_column
