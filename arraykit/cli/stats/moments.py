"""The mean, spread and range of some values, which can be joined with those of others."""

from typing import NamedTuple, Self

import numpy as np


class ChannelMoments(NamedTuple):
    """Of the finite values, with an item for each channel."""

    counts: np.ndarray
    mean: np.ndarray
    squares: np.ndarray
    """The sum of the squared distances from the mean."""
    least: np.ndarray
    most: np.ndarray
    nonzero: np.ndarray

    @classmethod
    def empty(cls, channels: int) -> Self:
        none, zero = np.zeros(channels, np.int64), np.zeros(channels)
        return cls(none, zero, zero.copy(), zero + np.inf, zero - np.inf, none.copy())

    @classmethod
    def of(cls, block: np.ndarray) -> Self:
        """``block`` has a row for each channel."""
        block = np.ascontiguousarray(block, np.float32 if block.dtype.kind == "V" else None)  # which is bfloat16
        count, values = np.full(len(block), block.shape[1]), block.astype(np.float64)
        least, most = block.min(axis=1).astype(np.float64), block.max(axis=1).astype(np.float64)
        if not (np.isfinite(least).all() and np.isfinite(most).all()):
            rows = (row[None, np.isfinite(row)] for row in block)
            parts = [cls.of(row) if row.size else cls.empty(1) for row in rows]
            return cls(*map(np.concatenate, zip(*parts, strict=True)))
        mean = values.mean(axis=1).clip(least, most)  # so that a constant has no deviation
        values -= mean[:, None]
        is_long = block.shape[1] > len(block)
        nonzero = np.array([np.count_nonzero(row) for row in block]) if is_long else np.count_nonzero(block, axis=1)
        return cls(count, mean, np.einsum("ij,ij->i", values, values), least, most, nonzero)

    def joined(self, other: Self) -> Self:
        """By Chan's formula, which loses nothing to a mean that is far from zero."""
        count, step = self.counts + other.counts, other.mean - self.mean
        share = other.counts / np.maximum(count, 1)
        return type(self)(
            count, self.mean + step * share, self.squares + other.squares + step * (step * self.counts * share),
            np.minimum(self.least, other.least), np.maximum(self.most, other.most), self.nonzero + other.nonzero,
        )  # fmt: skip


class MomentsTally:
    """The ``Tally`` of the first pass of ``stats``."""

    def __init__(self, channels: int) -> None:
        self._moments = ChannelMoments.empty(channels)

    def add(self, channels: np.ndarray, rows: np.ndarray) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            if len(channels) == len(self._moments.mean):
                self._moments = self._moments.joined(ChannelMoments.of(rows))
                return
            joined = ChannelMoments(*(each[channels] for each in self._moments)).joined(ChannelMoments.of(rows))
        for whole, part in zip(self._moments, joined, strict=True):
            whole[channels] = part

    def result(self) -> ChannelMoments:
        if not np.isfinite(self._moments.squares).all():
            raise ValueError("its values are too large for their squares to fit float64")
        return self._moments
