"""Adding normal noise to contiguous samples."""

import numpy as np
from numba import int32, int64
from numba.core import types

from arraykit.kernels import noise
from arraykit.kernels.cpu.addresses import copy, keep
from arraykit.kernels.cpu.code import LANES, columns_from, load_pixels, store_pixels, traced
from arraykit.kernels.cpu.compile import Kernel, kernel
from arraykit.kernels.lanes import Lanes
from arraykit.kernels.noise import NOISE, ROW_BITS

_ROW_BYTES = NOISE.itemsize


@kernel
def add_noise(dtype: np.dtype) -> Kernel:
    lanes, size = LANES, dtype.itemsize

    def add_to_vector(row: Lanes, at: Lanes, to: Lanes, x: Lanes, y: Lanes) -> None:
        store_pixels(to, dtype, [noise.added(row, load_pixels(at, dtype, 1)[0], columns_from(x), y)])

    add = traced(types.void(int64, int64, int64, int32, int32), add_to_vector)

    def add_to_samples(table: int, start: int, stop: int, count: int, source: int, target: int) -> None:
        """Does the samples from ``start`` to ``stop``, which have ``count`` elements each."""
        scratch = np.zeros(lanes * size, np.uint8)
        spare = int64(scratch.ctypes.data)
        for index in range(start, stop):
            for element in range(0, count, lanes):
                offset, rest = (index * count + element) * size, count - element
                at, to = (source + offset, target + offset) if rest >= lanes else (spare, spare)
                if rest < lanes:
                    copy(spare, source + offset, rest * size)
                add(
                    table + index * _ROW_BYTES, at, to, int32(element & (1 << ROW_BITS) - 1), int32(element >> ROW_BITS)
                )
                if rest < lanes:
                    copy(target + offset, spare, rest * size)
        keep(scratch)

    return add_to_samples
