"""How the normalization kernels of both targets see an array."""

import functools
from typing import NamedTuple

import numpy as np

from arraykit.kernels.elements import FLOAT32, FLOAT64


class Slabs(NamedTuple):
    """A contiguous array as ``(outer, rows, inner)``, with one mean and variance for each column of rows.

    Tables of them are float64, of shape ``(outer, inner)``.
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
    """float32 wherever it holds these dtypes. A mean is then kept as a high and a low part."""
    return FLOAT32 if all(dtype.itemsize < 4 or dtype == FLOAT32 for dtype in dtypes) else FLOAT64
