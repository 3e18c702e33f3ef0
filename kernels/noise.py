"""Random numbers inside a kernel. Each is a hash of the sample's key and the pixel's place.

Stored pipelines depend on every bit of these functions, so they must never change.
"""

import math
from typing import Any

import numpy as np

from arraykit.kernels.elements import I32
from arraykit.kernels.lanes import Lanes, fma, log2, sinpi, sqrt

NOISE = np.dtype([("key", np.int32), ("mean", np.float32), ("stddev", np.float32)])
"""A sample's row of the table for ``added``."""

ROW_BITS = 12
"""The low bits of an element's index are its column, and the others its row."""


def _scramble(x: Lanes) -> Lanes:
    """A bijection of 32 bits in which each moves all the others: Wellons's lowbias32."""
    x = (x ^ x >> 16) * 0x7FEB352D
    x = (x ^ x >> 15) * 0x846CA68B
    return x ^ x >> 16


def uniform(key: Lanes, x: Lanes, y: Lanes, stream: int = 0) -> Lanes:
    """Returns a value in [0, 1) for the place (x, y). Each ``stream`` is independent of the others."""
    row = _scramble(_scramble(key + stream * 0x632BE5AB) + y)
    return (_scramble(x * 0x9E3779B1 ^ row) >> 8).real() * 2.0**-24


def uniform_grid(key: int, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """What ``uniform`` gives at those places, as an array with a row for each of ``rows``."""
    scramble: Any = _scramble
    keys = scramble(scramble(np.array([key]).astype(np.uint32)) + rows.astype(np.uint32))
    return (scramble(columns.astype(np.uint32) * 0x9E3779B1 ^ keys[:, None]) >> 8) * 2.0**-24


def normal(key: Lanes, x: Lanes, y: Lanes, stream: int = 0) -> Lanes:
    """Returns a standard normal value for the place (x, y), by Box and Muller's method."""
    radius = sqrt(log2(1 - uniform(key, x, y, 2 * stream)) * (-2 * math.log(2)))
    return radius * sinpi(2 * uniform(key, x, y, 2 * stream + 1))


def added(row: Lanes, value: Lanes, x: Lanes, y: Lanes) -> Lanes:
    """Returns ``value`` plus normal noise. ``row`` is the address of the sample's ``NOISE``."""
    load = row.code.load
    return value + fma(normal(load(row, 0, I32), x, y), load(row, 8), load(row, 4))
