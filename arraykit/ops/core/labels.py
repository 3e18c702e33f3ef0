"""Guessing whether an array holds labels, where nobody has said. Interpolating labels would invent new ones."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from arraykit.device import Array
from arraykit.fields import Field, Kind
from arraykit.kernels.pixels import MAX_CHANNELS
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import Bearing, argument
from arraykit.ops.core.pairing import Geometric
from arraykit.types import Layout

_ROWS, _COLUMNS = 32, 2048  # the most that are looked at
_EQUAL_FRACTION = 0.75
_MANY = 8  # distinct values; fewer show neither a slope nor soft edges
_GENTLE_FRACTION = 0.9


def looks_like_labels(array: np.ndarray) -> bool:
    """Whether whole numbers lie in patches of one value, as a mask's do, and a blend of two could be a third value.

    Images have patches too: paper, padding, a burnt-out sky. They give themselves away by texture, by gentle slopes
    or by soft edges. An array whose last axis could be colour channels is never taken for labels.
    """
    if array.dtype.kind not in "iuf" or (array := array.squeeze()).ndim < 2 or array.shape[-1] <= MAX_CHANNELS:
        return False
    if not array.size or not _are_whole(array.flat[array.size // 2]):  # most floats are done with here
        return False
    count = array.size // array.shape[-1]
    numbers = _spread(count)
    if not _are_whole(rows := _rows(array, numbers)):
        return False
    if _is_plain(rows):  # small objects may lie between those rows
        busy = np.flatnonzero(array.max(axis=-1) != array.min(axis=-1))
        if not len(busy) or _is_plain(rows := _rows(array, numbers := busy[_spread(len(busy))])):
            return False
    if _has_texture(rows, rows.min()) or not _are_whole(rows):
        return False
    values, places, counts = np.unique(rows, return_inverse=True, return_counts=True)
    if _has_texture(rows, values[counts.argmax()]) or (array.dtype.kind == "f" and len(values) < 3):
        return False
    if len(values) < _MANY:
        return True
    below = _rows(array, np.minimum(numbers + 1, count - 1))
    return not (_is_slope(rows, below) or _has_soft_edges(places.reshape(rows.shape), counts))


def _is_plain(values: np.ndarray) -> bool:
    """Whether all values lie within 1 of each other, so that they tell nothing and no integer can be invented."""
    return not values.size or float(values.max()) - float(values.min()) <= 1


def _spread(count: int) -> np.ndarray:
    """Returns ``_ROWS`` evenly spaced numbers below ``count``."""
    return (2 * np.arange(_ROWS) + 1) * count // (2 * _ROWS)


def _rows(array: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Returns the middle ``_COLUMNS`` values of the rows ``numbers``, which count through all planes of ``array``."""
    left = max(array.shape[-1] - _COLUMNS, 0) // 2
    return array[..., left : left + _COLUMNS][np.unravel_index(numbers, array.shape[:-1])]


def _are_whole(values: Any) -> bool:
    return values.dtype.kind != "f" or bool(((values == np.rint(values)) & np.isfinite(values)).all())


def _has_texture(rows: np.ndarray, background: Any) -> bool:
    """Whether many values differ from their left neighbour. A plain background is left out, as scans have one too."""
    changes, marked = rows[:, 1:] != rows[:, :-1], rows[:, 1:] != background
    return bool((changes & marked).sum() > (1 - _EQUAL_FRACTION) * marked.sum())


def _is_slope(rows: np.ndarray, below: np.ndarray) -> bool:
    """Whether values change from each row to the next, or nearly only in steps of 1, as heights and depths do."""
    rows = rows.astype(np.float64)
    downwards = abs(below - rows)
    steps = np.concatenate([downwards.ravel(), abs(np.diff(rows)).ravel()])
    is_gentle = np.count_nonzero(steps == 1) >= _GENTLE_FRACTION * np.count_nonzero(steps)
    return bool(is_gentle or np.count_nonzero(downwards) > _EQUAL_FRACTION * downwards.size)


def _has_soft_edges(places: np.ndarray, counts: np.ndarray) -> bool:
    """Whether most distinct values only occur in passing, and never fill a patch.

    ``places`` has each pixel's place among the distinct values, and ``counts`` the pixels of each.
    """
    repeats = np.bincount(places[:, 1:][places[:, 1:] == places[:, :-1]], minlength=len(counts))
    return bool(2 * np.count_nonzero(2 * repeats < counts) > len(counts))


def may_be_labels(x: Array, layout: Layout) -> bool:
    """Applies ``looks_like_labels`` to an eager call's input.

    An array on the GPU gives False, since the host would have to wait to look at it.
    """
    has_colours = layout == Layout.NCHW and x.ndim > 2 and 1 < x.shape[-3] <= MAX_CHANNELS
    return isinstance(x, np.ndarray) and not has_colours and looks_like_labels(x)


def guessed_kind(samples: Iterable[np.ndarray]) -> Kind:
    """Guesses the kind of a source whose user has not said what it holds, from its first sample that is not blank."""
    for sample in samples:
        if looks_like_labels(sample):
            return Kind.LABEL_LIKE
        if sample.dtype.kind not in "iuf" or not (_is_plain(sample) and _are_whole(sample)):
            break
    return Kind.ARRAY


def refusal(owner: str, remedy: str) -> ValueError:
    """Returns the error for an input that looks like labels."""
    return ValueError(f"{owner}: the input looks like labels, and interpolation would invent new ones; {remedy}")


class Interpolating(Geometric):
    """An operator that blends neighbouring values, unless its input is a mask.

    A subclass has an argument ``interpolation_type``, and calls ``check_labels`` from its ``result``.
    """

    refuses_labels: bool = argument(checks.FLAG, False, public=False, usual=True, bearing=Bearing.ERRORS)
    """True if the user chose no ``interpolation_type``. An input that may well be labels is then an error."""

    @classmethod
    def respelled(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return super().respelled(arguments) | {"refuses_labels": arguments.get("interpolation_type") is None}

    def check_labels(self, source: Field, suspected: bool = False) -> None:
        """Raises ``ValueError`` if the user chose no filter, and the input may be labels but is no known mask.

        ``suspected`` says that the caller has seen values that look like labels.
        """
        is_wide = source.kind == Kind.ARRAY and source.dtype.kind in "iu" and source.dtype.itemsize > 2
        suspected = suspected or is_wide or source.kind == Kind.LABEL_LIKE
        if self.refuses_labels and suspected and not self.is_mask(source):
            raise refusal(
                self.name,
                "pass interpolation_type=types.NEAREST_NEIGHBOR_INTERPOLATION for labels, or "
                "types.LINEAR_INTERPOLATION for anything else",
            )
