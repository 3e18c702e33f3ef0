"""Choosing samples of a data set: by the user's indices, or a fraction of them at random."""

from typing import Any

import numpy as np

from arraykit.device import on_host
from arraykit.ops.core.randomness import hashes

_SPLIT, _TIES = -101, -102  # what is drawn for. Users rely on a split staying the same, so these can never change.


def checked_indices(caller: str, given: Any, count: int) -> np.ndarray:
    """Returns indices below ``count`` as a new int64 array.

    ``given`` is a slice, flags, or possibly negative indices.
    """
    if isinstance(given, slice):
        return np.arange(count)[given].copy()
    indices = np.asarray(on_host(given) if hasattr(given, "__cuda_array_interface__") else given)
    if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "biu"):
        raise TypeError(f"{caller}: indices must be a list of integers, or a flag for each sample, got {given!r:.100}")
    if indices.dtype == bool:
        if len(indices) != count:
            raise ValueError(f"{caller}: there must be a flag for each of the {count:,} samples, got {len(indices):,}")
        return np.flatnonzero(indices)
    if (outside := indices[(indices < -count) | (indices >= count)]).size:
        raise IndexError(f"{caller}: the index {outside[0]} is out of range for {count:,} samples")
    return indices.astype(np.int64) % max(count, 1)


def _numbered(strata: Any, count: int) -> np.ndarray:
    """A number from 0 on for each sample, which equal values share."""
    if not hasattr(strata, "__len__") or len(strata) != count:
        raise ValueError(
            f"split: stratify must name a field, or have a value for each of the {count:,} samples, got {strata!r:.100}"
        )
    if hasattr(strata, "__array__") and (strata := np.asarray(strata)).dtype != object:
        return np.unique(strata, axis=0 if strata.ndim > 1 else None, return_inverse=True)[1].ravel()
    numbers: dict[Any, int] = {}
    keys = (tuple(np.ravel(each).tolist()) if isinstance(each, list | np.ndarray) else each for each in strata)
    return np.fromiter((numbers.setdefault(key, len(numbers)) for key in keys), np.int64, count)


def picked(count: int, fraction: float, strata: Any, seed: int) -> np.ndarray:
    """Returns a flag for each of ``count`` samples, set for ``fraction`` of them and of each value in ``strata``."""
    if count < 2:
        raise ValueError(f"split: it needs at least 2 samples, and the data set has {count}")
    wanted = min(max(round(count * fraction), 1), count - 1)
    groups = np.zeros(count, np.int64) if strata is None else _numbered(strata, count)
    sizes = np.bincount(groups)
    if strata is not None and len(sizes) == count:
        raise ValueError("split: no two samples have the same value of stratify; sort them into bins, and give those")
    shares, left_over = np.divmod(sizes * wanted, count)
    # The largest remainders are rounded up, but a value leaves the rest altogether only where nothing else will do.
    ties = hashes(seed, 0, _TIES, np.arange(len(sizes)))
    is_last = (shares + 1 == sizes) | (left_over == 0)
    shares[np.lexsort((ties, -left_over, is_last, left_over == 0))[: wanted - shares.sum()]] += 1

    order = hashes(seed, 0, _SPLIT, np.arange(count)).argsort()
    order = order[groups.astype(np.min_scalar_type(len(sizes)))[order].argsort(kind="stable")]
    flags = np.zeros(count, bool)
    flags[order] = np.arange(count) < np.repeat(np.cumsum(sizes) - sizes + shares, sizes)
    return flags
