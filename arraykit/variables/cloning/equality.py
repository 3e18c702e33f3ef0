"""Comparing objects that hold arrays, on which ``==`` gives an array or compares identities."""

import collections
import dataclasses
import numbers
import types
from typing import Any

import numpy as np

from arraykit.variables.cells import Cell, locked
from arraykit.variables.cloning.contents import is_array
from arraykit.variables.table import Table
from arraykit.variables.values.intake import bridge, is_torch
from arraykit.variables.values.transfers import same_values

_BY_STATE = (types.SimpleNamespace, types.MethodType, collections.UserDict, collections.UserList)


def equal(a: Any, b: Any) -> bool:
    """Arrays by their bits, containers by their items, and other objects by their ``__eq__``, or else their state."""
    seen: dict[tuple[int, int], Any] = {}  # keeps each pair alive, so that the ids stay their own
    pending = [(a, b)]
    while pending:
        a, b = pair = pending.pop()
        if a is b or (id(a), id(b)) in seen:
            continue
        seen[id(a), id(b)] = pair
        if (parts := _parts(a, b)) is None:
            return False
        pending += parts
    return True


def _parts(a: Any, b: Any) -> list[tuple[Any, Any]] | None:
    """Return the pairs of parts that must be equal for ``a`` and ``b`` to be, or None if the two already differ."""
    if any(isinstance(side, Cell) or is_array(side) for side in (a, b)):
        a, b = _values(a), _values(b)
        if not (is_array(a) and is_array(b) and same_values(a, b)):
            return None
        masks = [np.ma.getmask(side) for side in (a, b)]
        return [] if not any(mask.any() for mask in masks) or np.array_equal(*masks) else None
    if isinstance(a, dict) and isinstance(b, dict):
        if a.keys() == b.keys():
            return [(a[key], b[key]) for key in a]
        # An optimizer's state has tensors as keys, which hash by identity.
        return [(list(a.items()), list(b.items()))] if all(map(is_array, a)) else None
    if type(a) is not type(b):
        return [] if isinstance(a, numbers.Number) and isinstance(b, numbers.Number) and a == b else None
    if isinstance(a, Table):
        return [(a.cells(), b.cells())]
    if isinstance(a, list | tuple | collections.deque):
        return list(zip(a, b, strict=True)) if len(a) == len(b) else None
    if type(a).__eq__ is not object.__eq__ and not (dataclasses.is_dataclass(a) or isinstance(a, _BY_STATE)):
        return [] if a == b else None
    try:
        return [(a.__reduce_ex__(4), b.__reduce_ex__(4))]
    except TypeError:  # a function, a class or a lock is only itself
        return None


def _values(leaf: Any) -> Any:
    if isinstance(leaf, Cell):
        with locked([leaf]):
            return leaf.read()
    return bridge().array_of(leaf, "each tensor") if is_torch(leaf) else leaf
