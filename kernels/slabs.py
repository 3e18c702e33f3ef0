"""How the normalization kernels of the CPU and of CUDA see an array."""

import functools
from typing import NamedTuple

import numpy as np

from arraykit.kernels.elements import FLOAT32, FLOAT64


class Slabs(NamedTuple):
    """A contiguous array's shape as three axes. Statistics are taken along the middle one, ``rows``.

    A *slab* is one index of ``outer``. Tables of means and variances are float64, of shape ``(outer, inner)``.
    """

    outer: int
    rows: int
    inner: int


class Scaling(NamedTuple):
    """``(x - mean) * scale / sqrt(variance + epsilon) + shift``, or just ``shift`` where that root is 0."""

    scale: float
    shift: float
    epsilon: float


@functools.cache
def precision_for(*dtypes: np.dtype) -> np.dtype:
    """Returns float32 if it holds all these dtypes, and otherwise float64.

    In float32 the kernels keep a mean as a high and a low part.
    """
    return FLOAT32 if all(dtype.itemsize < 4 or dtype == FLOAT32 for dtype in dtypes) else FLOAT64
