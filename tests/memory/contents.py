"""Filling and checking the memory of any pool."""

import sys
from itertools import pairwise

import numpy as np

from arraykit.device import address_of
from tests.arrays import host

KiB = 1 << 10
MiB = 1 << 20


def fill(array, byte):
    if isinstance(array, np.ndarray):
        array.view(np.uint8)[...] = byte
    else:
        array.data.memset_async(byte, array.nbytes)
    return array


def holds(array, byte):
    return bool((host(array).view(np.uint8) == byte).all())


def overlap(arrays):
    spans = sorted((address_of(array), array.nbytes) for array in arrays if array.size)
    return any(start + size > following for (start, size), (following, _) in pairwise(spans))


def foreign(pool, nbytes):
    """An array that the pool could take as a gift."""
    if pool.device == "cpu":
        return np.empty(nbytes, np.uint8)
    if pool.device == "pinned":
        import cupyx

        return cupyx.empty_pinned(nbytes, np.uint8)
    cupy = sys.modules["cupy"]
    return cupy.ndarray(nbytes, np.uint8, cupy.get_default_memory_pool().malloc(nbytes))


def out_of_memory(pool):
    return sys.modules["cupy"].cuda.memory.OutOfMemoryError if pool.device == "cuda" else MemoryError
