"""The first pass over an array that is normalized by its own values.

A survey is a float64 table with a column for each sample; an array without ``--samples`` is one sample. Its rows are
the mean, variance and count for ``zscore``, and the least and greatest value for ``minmax``. NaN is left out.
"""

from collections.abc import Iterable

import numpy as np

from arraykit.kernels.cpu import normalize as kernels
from arraykit.kernels.slabs import Scaling, Slabs
from arraykit.ops.normalization import merged_moments


def pieces_of(method: str, values: np.ndarray, samples: int) -> np.ndarray:
    """Survey a block in one or more pieces. The result has the shape (rows of a survey, pieces, samples)."""
    rows = values.reshape(samples, -1)
    if method == "minmax":
        return np.array([[np.fmin.reduce(rows, axis=1)], [np.fmax.reduce(rows, axis=1)]], np.float64)
    return kernels.moments(rows, Slabs(*rows.shape, 1), True)[..., 0]


def merged(method: str, pieces: np.ndarray) -> np.ndarray:
    """The survey of all these pieces together."""
    if pieces.shape[1] == 1:
        return pieces[:, 0]
    if method == "minmax":
        return np.array([np.fmin.reduce(pieces[0]), np.fmax.reduce(pieces[1])])
    with np.errstate(invalid="ignore", over="ignore"):
        return np.concatenate(merged_moments(pieces, (0,)))


def joined(method: str, samples: int, surveys: Iterable[tuple[slice, np.ndarray]]) -> np.ndarray:
    """The survey of the whole, from surveys that are each of a range of the samples."""
    whole = np.full((2, samples), np.nan) if method == "minmax" else np.zeros((3, samples))
    for columns, part in surveys:
        whole[:, columns] = merged(method, np.stack([whole[:, columns], part], axis=1))
    return whole


def figures_of(method: str, survey: np.ndarray) -> np.ndarray:
    """What to subtract from each sample, and the square of its divisor. A ``ValueError`` says why nothing will do."""
    with np.errstate(invalid="ignore", over="ignore"):
        if method == "minmax":
            figures = np.where(np.isnan(survey[0]), 0, [survey[0], (survey[1] - survey[0]) ** 2])
        else:
            figures = np.where(survey[2] == 0, 0, survey[:2])
    if not np.isfinite(figures).all():
        raise ValueError(
            f"it has an infinity or values near one, of which --normalize {method} would make all values NaN; "
            "normalize by a file of 'arraykit stats', which leaves infinities out"
        )
    return figures


def normalize_by(method: str, figures: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    """Normalize a block into ``out``.

    Both are contiguous, and ``figures`` has a column for each of the block's samples.
    """
    centres, squares = np.ascontiguousarray(figures)
    slabs = Slabs(len(centres), values.size // len(centres), 1)
    kernels.rescale(values, out, slabs, centres, squares, Scaling(1.0, 0.0, 0.0))
    if method == "minmax":
        out.clip(0, 1, out=out)
