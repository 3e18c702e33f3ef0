"""Random values that depend only on a seed, a name and a position.

NumPy promises that PCG64's raw output for a seed never changes; it makes no such promise for its distributions.
Users' initial weights depend on every step here, so it must never change either.
"""

import hashlib
from typing import NamedTuple

import numpy as np

from arraykit.variables.values.transfers import Lazy


class RandomKey(NamedTuple):
    """A store's seed and a variable's name, which together decide an endless sequence of random values."""

    seed: int
    name: str

    def uniform(self, start: int, count: int) -> np.ndarray:
        """Return ``count`` values in [0, 1), from position ``start`` of the sequence."""
        digest = hashlib.sha256(f"{self.seed}:{self.name}".encode()).digest()
        bits = np.random.PCG64(int.from_bytes(digest, "little")).advance(start).random_raw(count)
        bits >>= 11
        return bits.view(np.int64) * 2.0**-53  # signed integers convert faster

    def normal(self, start: int, count: int) -> np.ndarray:
        """As ``uniform``, for standard normal values, by the Box-Muller transform of each pair of uniform ones."""
        skipped = start % 2
        pairs = self.uniform(start - skipped, (skipped + count + 1) & -2).reshape(-1, 2)
        radius, angle = np.sqrt(-2 * np.log(1 - pairs[:, 0])), 2 * np.pi * pairs[:, 1]
        np.multiply(radius, np.cos(angle), out=pairs[:, 0])
        np.multiply(radius, np.sin(angle), out=pairs[:, 1])
        return pairs.reshape(-1)[skipped : skipped + count]


class Draws(Lazy):
    """``offset + scale * x``, where ``x`` is standard normal, or uniform in [0, 1)."""

    dtype = np.dtype("float64")

    def __init__(self, key: RandomKey, shape: tuple[int, ...], offset: float, scale: float, *, normal: bool) -> None:
        self.shape = shape
        self._draw = key.normal if normal else key.uniform
        self._offset, self._scale = offset, scale

    def read(self, start: int, out: np.ndarray) -> None:
        np.multiply(self._draw(start, out.size), self._scale, out=out)
        out += self._offset
