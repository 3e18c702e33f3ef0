"""Exact percentiles of more values than fit in memory, by radix selection.

Each value maps to an unsigned key of the same order. A pass over the data finds the next few bits of each wanted key,
by counting the keys that start with the bits already known. Counts are whole numbers, so the result does not depend on
how the work was split.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from arraykit.cli.stats.measuring import Tally

_MOST_BITS, _LEAST_BITS = 16, 4  # that a pass finds
_MOST_COUNTERS = 1 << 20

Counts = tuple[np.ndarray, np.ndarray]
"""The numbers of the counters that are not zero, and their counts."""

CountingPass = Callable[[Callable[[int], Tally], Callable[[Counts], None]], None]
"""Goes through all values with tallies of this kind, and hands the result of each to the second argument."""


def _common_dtype(names: Iterable[str]) -> np.dtype:
    wider = {"bool": "uint8", "float16": "float32", "bfloat16": "float32"}
    return np.result_type(*(wider.get(name, name) for name in names))


def _top_bit(dtype: np.dtype) -> np.unsignedinteger:
    return np.dtype(f"u{dtype.itemsize}").type(1 << 8 * dtype.itemsize - 1)


def _keys(values: np.ndarray) -> np.ndarray:
    top = _top_bit(values.dtype)
    bits = values.view(top.dtype)
    if values.dtype.kind == "f":
        return np.where(bits >= top, ~bits, bits | top)
    return bits ^ top if values.dtype.kind == "i" else bits


def _values(keys: np.ndarray, dtype: np.dtype) -> np.ndarray:
    top = _top_bit(dtype)
    keys = keys.astype(top.dtype)
    if dtype.kind == "f":
        return np.where(keys >= top, keys ^ top, ~keys).view(dtype)
    return (keys ^ top if dtype.kind == "i" else keys).view(dtype)


class _Search(NamedTuple):
    dtype: np.dtype
    prefixes: np.ndarray
    """The bits that are known, with a row for each key that is sought and a column for each channel."""
    known: int
    """How many bits are known."""
    bits: int
    """How many more this pass finds."""


class _DigitTally:
    """Has a counter for each prefix, channel and value of the next bits."""

    def __init__(self, search: _Search, channels: int) -> None:
        if channels != search.prefixes.shape[1]:
            raise ValueError("it changed while it was being read")
        self._search = search
        self._counts = np.zeros(search.prefixes.size << search.bits, np.int64)

    def add(self, channels: np.ndarray, rows: np.ndarray) -> None:
        dtype, prefixes, known, bits = self._search
        values = rows.astype(dtype, order="C")
        leading = _keys(values) >> (8 * dtype.itemsize - known - bits)
        is_finite = np.isfinite(values) if dtype.kind == "f" else None
        counters = (leading & (1 << bits) - 1).astype(np.intp)
        counters += channels[:, None] << bits
        heads = leading >> bits if known else None
        for counts, wanted in zip(self._counts.reshape(len(prefixes), -1), prefixes, strict=True):
            chosen = is_finite if heads is None else heads == wanted[channels, None].astype(heads.dtype)
            if heads is not None and is_finite is not None:
                chosen &= is_finite
            np.add.at(counts, counters.ravel() if chosen is None else counters[chosen], 1)

    def result(self) -> Counts:
        used = np.flatnonzero(self._counts)
        return used, self._counts[used]


def _counted(search: _Search, run: CountingPass) -> np.ndarray:
    """Make one pass over all files. Returns the counts, of shape (prefixes, channels, values of the next bits)."""
    totals = np.zeros(search.prefixes.size << search.bits, np.int64)
    run(functools.partial(_DigitTally, search), lambda found: np.add.at(totals, *found))
    return totals.reshape(*search.prefixes.shape, -1)


def _values_of_ranks(ranks: np.ndarray, dtype: np.dtype, run: CountingPass) -> np.ndarray:
    """``ranks`` has a column for each channel, of places among its finite values in ascending order."""
    keys, ranks, known = np.zeros(ranks.shape, np.uint64), ranks.copy(), 0
    while left := 8 * dtype.itemsize - known:
        prefixes, rows = np.unique(keys, axis=0, return_inverse=True)
        bits = min(max((_MOST_COUNTERS // prefixes.size).bit_length() - 1, _LEAST_BITS), _MOST_BITS, left)
        totals = _counted(_Search(dtype, prefixes, known, bits), run)
        for key, rank, row in zip(keys, ranks, rows.ravel(), strict=True):
            is_before = totals[row].cumsum(axis=1) <= rank[:, None]
            rank -= totals[row].sum(axis=1, where=is_before)
            key[...] = key << bits | is_before.sum(axis=1).astype(np.uint64)
        known += bits
    return _values(keys, dtype)


def find(wanted: Sequence[float], counts: np.ndarray, dtypes: Iterable[str], run: CountingPass) -> np.ndarray:
    """Return the ``wanted`` percentiles of each channel's finite values, as ``numpy.percentile`` does.

    ``counts`` has the number of those values in each channel. A channel without any gets 0.
    """
    if 2 * len(wanted) * len(counts) > _MOST_COUNTERS:
        raise ValueError(
            f"--percentiles: {len(wanted)} for each of {len(counts):,} places are too many; ask for fewer, or name "
            "more axes in --axes"
        )
    last = np.maximum(counts - 1, 0)
    places = np.array(wanted)[:, None] / 100 * last
    ranks = np.minimum(places.astype(np.int64), last)
    values = _values_of_ranks(np.concatenate([ranks, np.minimum(ranks + 1, last)]), _common_dtype(dtypes), run)
    with np.errstate(invalid="ignore", over="ignore"):
        below, above = np.split(values.astype(np.float64), 2)
        return np.where(counts > 0, below + (above - below) * (places - ranks), 0)
