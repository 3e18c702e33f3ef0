"""Noticing that a CuPy array of ours leaves for another library.

An array that stays within CuPy is freed at once, at no cost. One that leaves must be lent. CuPy has no hook for that,
and our results are plain CuPy arrays, so importing this module wraps the three ways out of ``cupy.ndarray``. The
wrappers pass over every array that is neither a result of arraykit nor from a ``TensorPool``.
"""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import cupy
from cupy.cuda import get_current_stream

from arraykit.device import Array, on_device
from arraykit.memory.cuda.cupy_allocator import streams_of
from arraykit.memory.handover import loans, ordering


class _Result(weakref.ref):
    __slots__ = ("key", "stream")
    key: int
    stream: Any
    """The stream that writes the array's values, or None once they are known to be complete."""


_results: dict[int, _Result] = {}  # by the array's id


def _forget(result: _Result, results: dict[int, _Result] = _results) -> None:
    results.pop(result.key, None)


def note_result(array: Array, stream: Any) -> Array:
    """Marks a CuPy array as ours, whichever allocator made it, and returns it. ``stream`` writes its values."""
    result = _Result(array, _forget)
    result.key = key = id(array)
    result.stream = stream
    _results[key] = result
    return array


def _wrapped(export: Callable[..., Any], *, names_its_stream: bool) -> Callable[..., Any]:
    @functools.wraps(export)
    def leave(array: Array, /, *arguments: Any, **keywords: Any) -> Any:
        root = loans.root_of(array)
        result = _results.get(id(root))
        if result is None and not streams_of(array):
            return export(array, *arguments, **keywords)
        device = array.data.device_id
        loans.tidy()
        loans.lend(root)
        with on_device(device):  # CuPy orders the consumer after the current stream of the current device
            current = get_current_stream(device).ptr
            if result is not None:
                ordering.follow(current, ordering.lasting_handle(result.stream))
            if not names_its_stream:  # and torch, for one, does not look at the stream that we name
                ordering.follow(ordering.torch_stream(device), current)
            return export(array, *arguments, **keywords)

    return leave


_base = cupy.ndarray.__base__
cupy.ndarray.__dlpack__ = _wrapped(_base.__dlpack__, names_its_stream=True)
cupy.ndarray.toDlpack = _wrapped(_base.toDlpack, names_its_stream=False)
cupy.ndarray.__cuda_array_interface__ = property(
    _wrapped(_base.__cuda_array_interface__.__get__, names_its_stream=False)
)
