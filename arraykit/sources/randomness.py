"""The keys of a pipeline's draws. Stored pipelines and checkpoints depend on them, so they must never change."""

from typing import NamedTuple

import numpy as np

from arraykit.ops.core.randomness import hashes, uniforms

# What the sampler draws for. Nodes and parameters use their ids, which are not negative.
SHUFFLE, WEIGHTS, SUBSTITUTE, DEAL = -1, -2, -3, -4


class Keys(NamedTuple):
    """What the draws of a batch depend on. A draw is a hash of seed, epoch, purpose and sample, so there is no state.

    A purpose is the id of a node or parameter, or one of the negative constants above.
    """

    seed: int
    epoch: int
    indices: np.ndarray
    places: np.ndarray | None = None
    """Each sample's place in its batch, unless the samples are one whole batch in its order. No draw depends on it."""

    def slots(self) -> np.ndarray:
        """Returns each sample's place in its batch."""
        return np.arange(len(self.indices)) if self.places is None else self.places

    def streams(self, purpose: int) -> np.ndarray:
        """Returns a hash for each sample, from which a kernel can make any number of draws."""
        return hashes(self.seed, self.epoch, purpose, self.indices)

    def uniform(self, purpose: int, count: int = 1) -> np.ndarray:
        """Returns ``count`` values in [0, 1) for each sample, as an array of shape (N, count)."""
        return uniforms(self.streams(purpose), count)


def pick(weights: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """Turns ``uniform`` values into indices, in proportion to weights. ``weights`` is their cumulative sum."""
    return weights.searchsorted(uniform * weights[-1], "right")
