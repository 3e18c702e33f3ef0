"""Randomness without state: a draw is a hash of what it is for.

Stored pipelines and checkpoints depend on every bit of this, so it must never change.
"""

from typing import NamedTuple

import numpy as np

_STEP = 0x9E3779B97F4A7C15
_MASK = 2**64 - 1

# What the sampler draws for. Nodes and parameters use their ids, which are not negative.
SHUFFLE, WEIGHTS, SUBSTITUTE = -1, -2, -3


def _mix(x: np.ndarray) -> np.ndarray:
    """SplitMix64's finalizer: a bijection in which each bit moves all the others."""
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9
    x = (x ^ x >> 27) * 0x94D049BB133111EB
    return x ^ x >> 31


def hashes(seed: int, epoch: int, purpose: int, indices: np.ndarray) -> np.ndarray:
    """64 bits for each index. Distinct indices give distinct values."""
    key = np.zeros(1, np.uint64)
    for part in (seed, epoch, purpose):
        key = _mix(key + ((part + 1) * _STEP & _MASK))
    return _mix(key + indices.astype(np.uint64) * _STEP)


class Keys(NamedTuple):
    """What the draws of a batch depend on."""

    seed: int
    epoch: int
    indices: np.ndarray

    def uniform(self, purpose: int, count: int = 1) -> np.ndarray:
        """``count`` values in [0, 1) for each sample."""
        streams = hashes(self.seed, self.epoch, purpose, self.indices)[:, None]
        return (_mix(streams + np.arange(1, count + 1, dtype=np.uint64) * _STEP) >> 11) * 2.0**-53


def pick(weights: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """Indices in proportion to weights, which are given as their running sum."""
    return weights.searchsorted(uniform * weights[-1], "right")
