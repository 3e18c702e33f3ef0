"""Casts: for a pipeline's samples, and between float32 and the 16-bit floats, which NumPy does one value at a time."""

import numpy as np

from arraykit.kernels.cpu.compile import Kernel, kernel
from arraykit.kernels.cpu.vectors import Vector
from arraykit.kernels.slabs import precision_for

LANES = 16


@kernel
def cast(source_dtype: np.dtype, target_dtype: np.dtype) -> Kernel:
    load, store = Vector(LANES).loader(source_dtype), Vector(LANES).storer(target_dtype, saturate=False)
    source_step, target_step = LANES * source_dtype.itemsize, LANES * target_dtype.itemsize

    def cast_vectors(source: int, target: int, start: int, stop: int) -> None:
        """Does these runs of ``LANES`` values."""
        for index in range(start, stop):
            store(target + index * target_step, load(source + index * source_step))

    return cast_vectors


@kernel
def convert(source_dtype: np.dtype, target_dtype: np.dtype, saturate: bool) -> Kernel:
    """Casts by way of a float. ``saturate`` is for float results; integer results are always rounded and saturated."""
    precision = precision_for(source_dtype, target_dtype)
    source_size, target_size = source_dtype.itemsize, target_dtype.itemsize
    vector, single = Vector(LANES, precision), Vector(1, precision)
    load, store = vector.loader(source_dtype), vector.storer(target_dtype, saturate)
    load_one, store_one = single.loader(source_dtype), single.storer(target_dtype, saturate)

    def convert_values(source: int, target: int, count: int) -> None:
        for index in range(0, count & -LANES, LANES):
            store(target + index * target_size, load(source + index * source_size))
        for index in range(count & -LANES, count):
            store_one(target + index * target_size, load_one(source + index * source_size))

    return convert_values
