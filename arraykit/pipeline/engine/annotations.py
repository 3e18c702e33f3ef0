"""Turns a table's columns of labels and components into the form that a ``Batch`` has."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def stacked(targets: Sequence[Any]) -> np.ndarray:
    """Returns numbers, or vectors of one length, as one array, with integers as int64. Other targets stay objects."""
    if all(type(target) is int and -(2**63) <= target < 2**63 for target in targets):
        return np.array(targets, np.int64)
    forms = {getattr(each, "shape", ()) if isinstance(each, numbers.Real | np.ndarray) else None for each in targets}
    if len(forms) == 1 and (form := forms.pop()) is not None and len(form) < 2:
        array = np.array(targets)
        if array.size and array.dtype.kind in "biuf":
            return array.astype(np.int64) if np.can_cast(array.dtype, np.int64) else array
    return np.fromiter(targets, object, len(targets))


def components_of(rows: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Turns a dict for each row into a list for each name. A row that lacks a name has None."""
    names = {name: None for row in rows for name in row}
    return {name: [row.get(name) for row in rows] for name in names}
