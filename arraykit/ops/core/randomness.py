"""Randomness without state: each draw is a hash of the seed, the epoch, the node and the sample.

Stored pipelines and checkpoints depend on every bit of these functions, so they must never change.
"""

from typing import Any

import numpy as np

from arraykit.ops.core import checks
from arraykit.ops.core.declaration import Declaration, PerSample, argument

_STEP = 0x9E3779B97F4A7C15
_MASK = 2**64 - 1
_GAMMA_ATTEMPTS = 16  # each succeeds 19 times in 20

SEED = checks.integer(0, 2**63 - 1)
MAX_KEY = 2**31 - 1


def _mix(x: Any) -> Any:
    """Applies SplitMix64's finalizer, a bijection in which each bit moves all the others.

    ``x`` is one int, or an array of uint64, which is changed in place.
    """
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x ^= x >> shift
        x *= factor
        if type(x) is int:
            x &= _MASK
    x ^= x >> 31
    return x


def hashes(seed: int, epoch: int, purpose: int, indices: np.ndarray) -> np.ndarray:
    """Returns 64 random bits for each index. Distinct indices give distinct values.

    ``purpose`` separates the draws that are made for the same seed, epoch and index.
    """
    key = 0
    for part in (seed, epoch, purpose):
        key = _mix(key + (int(part) + 1) * _STEP & _MASK)
    return _mix(key + indices.astype(np.uint64) * _STEP)


def uniforms(streams: np.ndarray, count: int) -> np.ndarray:
    """Returns ``count`` values in [0, 1) for each hash in ``streams``."""
    bits = _mix(streams[:, None] + np.arange(1, count + 1, dtype=np.uint64) * _STEP) >> 11
    return bits.view(np.int64) * 2.0**-53  # signed integers become floats much faster


def normals(radial: np.ndarray, angular: np.ndarray) -> np.ndarray:
    """Turns pairs of uniform values into standard normal ones, by Box and Muller's method."""
    return np.sqrt(-2 * np.log1p(-radial)) * np.cos(2 * np.pi * angular)


def betas(first: float, second: float, streams: np.ndarray) -> np.ndarray:
    """Returns a variate of Beta(first, second) for each hash, by Marsaglia and Tsang's method."""
    draws = uniforms(streams, 8 * _GAMMA_ATTEMPTS).reshape(-1, 4, 2, _GAMMA_ATTEMPTS).swapaxes(0, 1)
    shapes = np.array([first, second])
    d, x = shapes[:, None] + 2 / 3, normals(draws[0], draws[1])
    v = np.maximum((1 + x / np.sqrt(9 * d)) ** 3, 1e-300)
    accepted = np.log1p(-draws[2]) < x * x / 2 + d * (1 - v + np.log(v))
    chosen = np.take_along_axis(v, accepted.argmax(axis=2)[..., None], axis=2)[..., 0] * (d[:, 0] / d[0])
    # The variates are for shape + 1, and are scaled down here, in logarithms since a small shape gives tiny values.
    a, b = (np.log(chosen) + np.log1p(-draws[3, :, :, 0]) / shapes).T
    return 0.5 + 0.5 * np.tanh((a - b) / 2)


def beta(alpha: float, stream: np.ndarray) -> float:
    """Returns one variate of Beta(alpha, alpha). ``stream`` is an array of one hash."""
    return float(betas(alpha, alpha, stream)[0])


class Random(Declaration):
    """An operator that makes random draws of its own. A subclass gets them from ``uniform`` or ``noise_keys``.

    The draws are a pure function of ``seed`` and ``key``, so nodes that share both, such as an image's and its mask's,
    agree.
    """

    seed: int = argument(SEED, 0)
    """The user's number that varies the draws further."""
    key: PerSample = argument(checks.integer(0, MAX_KEY), 0, per_sample=True, public=False)
    """The number that a sample's draws follow from. The graph's builder makes it a random parameter."""

    def is_random(self) -> bool:
        return True

    def streams(self, purpose: int = 0) -> np.ndarray:
        """Returns a hash for each sample. Each ``purpose`` gives independent hashes."""
        return hashes(self.seed, 0, purpose, np.atleast_1d(self.key))

    def uniform(self, count: int, purpose: int = 0) -> np.ndarray:
        """Returns ``count`` values in [0, 1) for each sample. Each ``purpose`` gives independent values."""
        return uniforms(self.streams(purpose), count)

    def noise_keys(self, number: int = 0) -> np.ndarray:
        """Returns an int32 for each sample, which seeds the draws inside a kernel. Each ``number`` gives other keys."""
        return self.streams(-1 - number).astype(np.int32)
