"""The first pass over an array that is normalized by its own values.

A survey is a float64 table with a column for each sample; an array without ``--samples`` is one sample. Its rows are
the mean, variance and count for ``zscore``, and the least and greatest value for ``minmax``. NaN is left out.
"""

from collections.abc import Iterable

import numpy as np

from arraykit.kernels.cpu import normalize as kernels
from arraykit.kernels.slabs import Slabs
from arraykit.ops.normalization import merged_moments


def of_block(method: str, values: np.ndarray, samples: int) -> np.ndarray:
    rows = values.reshape(samples, -1)
    with np.errstate(invalid="ignore", over="ignore"):
        if method == "minmax":
            return np.array([np.fmin.reduce(rows, axis=1), np.fmax.reduce(rows, axis=1)], np.float64)
        pieces = kernels.moments(rows, Slabs(*rows.shape, 1), True)[..., 0]
        return np.concatenate(merged_moments(pieces, (0,))) if pieces.shape[1] > 1 else pieces[:, 0]


def joined(method: str, samples: int, surveys: Iterable[tuple[slice, np.ndarray]]) -> np.ndarray:
    """The survey of the whole, from each block's samples and survey."""
    whole = np.full((2, samples), np.nan) if method == "minmax" else np.zeros((3, samples))
    for columns, part in surveys:
        known = whole[:, columns]
        if method == "minmax":
            known[...] = np.fmin(known[0], part[0]), np.fmax(known[1], part[1])
        else:
            with np.errstate(invalid="ignore", over="ignore"):
                known[...] = np.concatenate(merged_moments(np.stack([known, part], axis=1), (0,)))
    return whole


def centre_and_spread(method: str, survey: np.ndarray) -> np.ndarray:
    """What to subtract from each sample, and what to divide it by. A ``ValueError`` says why nothing will do."""
    with np.errstate(invalid="ignore", over="ignore"):
        if method == "minmax":
            figures = np.where(np.isnan(survey[0]), 0, [survey[0], survey[1] - survey[0]])
        else:
            figures = np.where(survey[2] == 0, 0, [survey[0], np.sqrt(survey[1])])
    if not np.isfinite(figures).all():
        raise ValueError(
            f"it has an infinity or values near one, of which --normalize {method} would make all values NaN; "
            "normalize by a file of 'arraykit stats', which leaves infinities out"
        )
    return figures
