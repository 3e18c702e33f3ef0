"""Shuffling by runs of neighbours, so that one request to a server brings many samples.

An epoch cuts the data set into runs at a random offset, and shuffles the runs and each run within itself. ``LANES``
runs at a time then take turns to give a sample. So a batch mixes that many places of the data set, and where the
number of ranks divides ``LANES``, each run goes to one rank.
"""

import functools

import numpy as np

from arraykit.ops.core.randomness import hashes
from arraykit.sources.randomness import DEAL, SHUFFLE
from arraykit.sources.sampler import Rules, Sampler, Sampling, places_of

LANES = 64


def shuffled_in_runs(count: int, run: int, seed: int, epoch: int) -> np.ndarray:
    """A permutation of ``range(count)``. What is left over after the last whole run comes last."""
    runs = count // run
    turned = np.roll(np.arange(count), int(hashes(seed, epoch, DEAL, np.array([count]))[0] % np.uint64(count)))
    rows = turned[: runs * run].reshape(runs, run)[hashes(seed, epoch, DEAL, np.arange(runs)).argsort()]
    rows = np.take_along_axis(rows, hashes(seed, epoch, SHUFFLE, rows.ravel()).reshape(rows.shape).argsort(), 1)
    whole = runs - runs % LANES
    windows = rows[:whole].reshape(-1, LANES, run).swapaxes(1, 2)
    return np.concatenate([windows.ravel(), rows[whole:].T.ravel(), turned[runs * run :]])


def _order(sampling: Sampling, count: int, run: int, rules: Rules, epoch: int, dealt: int) -> np.ndarray:
    share = places_of(sampling, count, epoch, dealt) or range(count - 1, count)
    return shuffled_in_runs(count, run, rules.shared_seed, epoch)[share.start : share.stop : share.step].copy()


class RunSampler(Sampler):
    """A sampler whose ``global_shuffle`` keeps runs of ``run`` neighbours near each other.

    Other orders are as usual.
    """

    def __init__(self, sampling: Sampling, count: int, batch_size: int, run: int) -> None:
        super().__init__(sampling, count, batch_size)
        if sampling.global_shuffle and not sampling.weights and 1 < run < count:
            self._order = functools.lru_cache(2)(functools.partial(_order, sampling, count, run))
