"""A cache that lets an eager call check its arguments only once, since on a GPU the checks outlast the kernels."""

import functools
from collections.abc import Callable
from enum import Enum
from typing import Any, ParamSpec, TypeVar

import numpy as np

from arraykit.ops.core.declaration import Varying

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_IMMUTABLE = int, float, str, bytes, type, type(None), Enum, np.dtype, np.generic, Varying
_MOST_CALLS, _MOST_ELEMENTS = 64, 16


def _is_immutable(key: Any) -> bool:
    return all(map(_is_immutable, key)) if type(key) is tuple else isinstance(key, _IMMUTABLE)


def remembered(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Caches a function's results, as ``functools.lru_cache`` does.

    Lists and small NumPy arrays are compared by their items, and 8.0 is not taken for 8. A call with any other mutable
    argument is not cached.
    """
    results: dict[tuple[Any, ...], _Result] = {}

    @functools.wraps(function)
    def recall(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        parts: list[Any] = [*arguments, *keywords.values()]
        kinds = [*map(type, parts)]
        for place, kind in enumerate(kinds):
            if kind is tuple or kind is list:
                parts[place] = (*parts[place], *map(type, parts[place]))
            elif kind is np.ndarray and (array := parts[place]).size <= _MOST_ELEMENTS and array.dtype.kind != "O":
                parts[place] = array.dtype, array.shape, array.tobytes()
        key = (*kinds, *keywords, *parts)
        try:
            return results[key]
        except (KeyError, TypeError):
            pass
        result = function(*arguments, **keywords)
        if _is_immutable(key):
            if len(results) >= _MOST_CALLS:
                results.clear()
            results[key] = result
        return result

    return recall
