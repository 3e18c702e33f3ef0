"""How the normalization kernels of both targets see an array."""

from typing import NamedTuple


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
