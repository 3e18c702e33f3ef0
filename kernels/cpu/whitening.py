"""Multiplying rows by a matrix. A BLAS would make a row's last bits depend on which other rows are in the batch."""

from arraykit.kernels.cpu.arrays import float32s
from arraykit.kernels.cpu.compile import Kernel, kernel

_TERMS = 4


@kernel
def multiply() -> Kernel:
    def multiply_rows(start: int, stop: int, count: int, matrix: int, mean: int, source: int, target: int) -> None:
        """``(source - mean) @ matrix`` for those rows, which have ``count`` float32 each."""
        weights, centre = float32s(matrix, (count, count)), float32s(mean, (count,))
        rows, results = float32s(source, (stop, count)), float32s(target, (stop, count))
        results[start:] = 0
        whole = count - count % _TERMS
        for k in range(0, whole, _TERMS):  # outermost, so that the matrix is read from memory once
            w0, w1, w2, w3 = weights[k], weights[k + 1], weights[k + 2], weights[k + 3]
            for index in range(start, stop):
                x, sums = rows[index], results[index]
                a, b, c, d = (
                    x[k] - centre[k],
                    x[k + 1] - centre[k + 1],
                    x[k + 2] - centre[k + 2],
                    x[k + 3] - centre[k + 3],
                )
                for column in range(count):
                    sums[column] += (a * w0[column] + b * w1[column]) + (c * w2[column] + d * w3[column])
        for k in range(whole, count):
            for index in range(start, stop):
                for column in range(count):
                    results[index, column] += (rows[index, k] - centre[k]) * weights[k, column]

    return multiply_rows
