"""Percentiles of float32 without a sort: a block finds one value of one row, a byte at a time from the top."""

import numpy as np
from numba import cuda, float32, float64, int64, uint32

from arraykit.kernels.cuda.access import loader, storer
from arraykit.kernels.cuda.compile import Function, Kernel

BLOCK = (_THREADS,) = (1024,)

_NAN, _MAGNITUDE, _INFINITY = 0x7FC00000, 0x7FFFFFFF, 0x7F800000
_WORD = np.dtype("uint32")
_load, _store, _store_float = loader(_WORD, 1, None), storer(_WORD, 1, None), storer(np.dtype("float32"))


@Kernel
def select() -> Function:
    def select_value(rows: int, count: int, low: np.float64, high: np.float64, skip_zeros: int, results: int) -> None:
        """The grid is the rows by four: the values below and above the share ``low``, and those of ``high``.

        A row's results are those four, and then how far between its two each share lies. Any NaN gives NaN.
        """
        counts, state = cuda.shared.array(257, uint32), cuda.shared.array(2, int64)
        row, which, thread = rows + 4 * cuda.blockIdx.x * count, cuda.blockIdx.y, cuda.threadIdx.x
        out, prefix = results + 24 * cuda.blockIdx.x, int64(0)
        for shift in range(24, -1, -8):
            if thread < 257:
                counts[thread] = 0
            cuda.syncthreads()
            for element in range(thread, count, _THREADS):
                bits = int64(_load(row, 4 * element)[0])
                key = bits ^ (0xFFFFFFFF if bits >> 31 else 0x80000000)  # which sorts as the floats do
                if bits & _MAGNITUDE > _INFINITY:
                    counts[256] = 1
                elif key >> shift + 8 == prefix and (bits & _MAGNITUDE or not skip_zeros):
                    cuda.atomic.add(counts, key >> shift & 255, 1)
            cuda.syncthreads()
            if thread == 0:
                if shift == 24:
                    total = int64(0)
                    for digit in range(256):
                        total += counts[digit]
                    place = (high if which >> 1 else low) * float64(max(total - 1, 0))
                    state[0] = min(int64(place) + (which & 1), total - 1)
                    _store_float(out, 16 + 4 * (which >> 1), (float32(place - int64(place)),))
                digit = 0
                while digit < 255 and state[0] >= counts[digit]:
                    state[0] -= counts[digit]
                    digit += 1
                state[1] = prefix << 8 | digit
                if shift == 0:
                    bits = state[1] ^ (0x80000000 if state[1] >> 31 else 0xFFFFFFFF)
                    _store(out, 4 * which, (uint32(_NAN if counts[256] else 0 if state[0] < 0 else bits),))
            cuda.syncthreads()
            prefix = state[1]

    return select_value
