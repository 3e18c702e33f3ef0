"""Shuffling samples that are read a block at a time, such as the row groups of Parquet.

The blocks are shuffled, and each one's samples are then spread over a window of the epoch. So only a window's worth of
blocks is in use at any time, one comes as another goes, and each is read about once.

The epoch is also several such sequences, its lanes, which take turns. Shards are dealt samples in turn too. So where
their number divides the number of lanes, each has blocks of its own, though the order does not depend on that number.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from arraykit.ops.core.randomness import hashes
from arraykit.sources import sampler, subsets
from arraykit.sources.randomness import SHUFFLE, WEIGHTS, Keys, pick
from arraykit.sources.sampler import Position, Rules, Sampler, Sampling, Selection

_BLOCKS, _SPREAD = -11, -12  # what is drawn for
_LANES = 192, 96, 48, 24, 16, 8, 4, 2, 1
_BLOCKS_A_LANE = 8  # at least, since a block that two lanes share is read twice


class Blocks(NamedTuple):
    """How a data set's samples are grouped into blocks. Sizes may be in any unit, such as bytes."""

    starts: np.ndarray
    """The index of each block's first sample, and then the number of samples."""
    sizes: np.ndarray
    window: float
    """The total size of the blocks that are mixed at a time. Half as much again, or one block more, may be in use."""
    announce: Callable[[np.ndarray], None] | None = None
    """The sampler calls this with the indices of samples that will be needed soon. It must not wait."""


def _lanes(sizes: np.ndarray, window: float) -> int:
    return next(
        each for each in _LANES if each == 1 or each <= min(window / sizes.max() / 2, len(sizes) / _BLOCKS_A_LANE)
    )


def _spread(blocks: np.ndarray, sizes: np.ndarray, window: float, uniform: np.ndarray) -> np.ndarray:
    """The order of a lane, whose samples are of ``blocks`` in runs, and take ``sizes`` each."""
    ends = np.cumsum(sizes)
    lasts = np.append(np.flatnonzero(np.diff(blocks)), len(blocks) - 1)
    edges = np.append(0, ends[lasts])
    middles = np.repeat((edges[:-1] + edges[1:]) / 2, np.diff(lasts, prepend=-1))
    first, last = np.maximum(middles - window / 2, 0), np.minimum(middles + window / 2, ends[-1])
    return np.argsort(first + (last - first) * uniform, kind="stable")


def shuffled(blocks: Blocks, samples: np.ndarray, seed: int, epoch: int) -> np.ndarray:
    """Returns a permutation of ``range(len(samples))``. ``samples`` are indices in the data set, and may repeat."""
    count = len(samples)
    own = np.searchsorted(blocks.starts, samples, "right") - 1
    order = hashes(seed, epoch, SHUFFLE, np.arange(count)).argsort()
    counts = np.bincount(own, minlength=len(blocks.sizes))
    used = blocks.sizes[counts > 0]
    if used.sum() <= 2 * blocks.window:  # as much as is kept in memory anyway
        return order
    ranks = hashes(seed, epoch, _BLOCKS, np.arange(len(counts))).argsort().argsort()
    order = order[ranks.astype(np.min_scalar_type(len(ranks)))[own[order]].argsort(kind="stable")]
    lanes = _lanes(used, blocks.window)
    shares = blocks.sizes / np.maximum(counts, 1)
    start = 0
    result = np.empty_like(order)
    for lane in range(lanes):
        places = order[start : start + len(result[lane::lanes])]
        uniform = Keys(seed, epoch, places).uniform(_SPREAD)[:, 0]
        result[lane::lanes] = places[_spread(own[places], shares[own[places]], blocks.window / lanes, uniform)]
        start += len(places)
    return result


def _order(
    blocks: Blocks, samples: np.ndarray, sampling: Sampling, running_weights: np.ndarray, rules: Rules, epoch: int,
    dealt: int,
) -> np.ndarray:  # fmt: skip
    """As ``sampler._order``, but by blocks. With weights, the epoch's samples are drawn first, and then ordered."""
    count = len(samples)
    share = sampler.places_of(sampling, count, epoch, dealt) or range(count - 1, count)
    seed = rules.shared_seed if sampling.global_shuffle or sampling.num_shards > 1 else rules.own_seed
    chosen = np.arange(count)
    if sampling.weights:
        chosen = pick(running_weights, Keys(seed, epoch, chosen).uniform(WEIGHTS)[:, 0])
    return chosen[shuffled(blocks, samples[chosen], seed, epoch)][share.start : share.stop : share.step].copy()


class BlockSampler(Sampler):
    """A sampler that shuffles by blocks. An ``Index`` takes ``partial(BlockSampler, blocks)`` as its ``sampler``."""

    def __init__(self, blocks: Blocks, sampling: Sampling, count: int, batch_size: int) -> None:
        super().__init__(sampling, count, batch_size)
        self._blocks = blocks
        self._samples = subsets.decode(sampling.subset, int(blocks.starts[-1])) if sampling.subset else np.arange(count)
        # About one block's share of this shard, which takes longer to decode than the next block takes to read.
        self._lead = max(int(count / len(blocks.sizes)), 2 * batch_size)
        if sampling.global_shuffle or sampling.random_shuffle or sampling.weights:
            order = functools.partial(_order, blocks, self._samples, sampling, self._running_weights)
            self._order = functools.lru_cache(2)(order)

    def select(self, seed: int, position: Position, filler: bool = True) -> Selection:
        """Also announces the samples of a later batch."""
        if self._blocks.announce:
            end = (position.step + 1) * self._batch_size + self._lead
            coming = self._shard(seed, position)[end - self._batch_size if position.step else 0 : end]
            self._blocks.announce(self._samples[coming])
        return super().select(seed, position, filler)
