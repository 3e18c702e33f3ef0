"""Helpers for calling the CUDA driver directly, beside CuPy."""

from collections.abc import Callable
from typing import Any

import cupy
from cuda.bindings.driver import CUstreamCaptureMode, cuThreadExchangeStreamCaptureMode
from cupy.cuda import driver, memory_hook

_RELAXED = CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED

CUPYS_POOL = cupy.get_default_memory_pool()
"""CuPy's own pool, which that function no longer gives once ours is installed."""


def checked(result: tuple[Any, ...]) -> Any:
    """The first value that a ``cuda.bindings.driver`` call returned, or its failure as CuPy's exception."""
    if result[0]:
        raise driver.CUDADriverError(int(result[0]))
    return result[1] if len(result) > 1 else None


def call_relaxed(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a function that may make the calls which another thread's graph capture would forbid.

    Unlike a ``with`` block, whose exit Ctrl-C can skip, it always restores the thread's mode.
    """
    before: list[Any] = []
    try:
        before.extend(map(cuThreadExchangeStreamCaptureMode, [_RELAXED]))  # in one call, which no signal can split
        return function(*arguments)
    finally:
        if before:
            cuThreadExchangeStreamCaptureMode(before[0][1])


def locate(memory: Any) -> tuple[int, int]:
    """The address and size of one of CuPy's memory objects."""
    return memory.ptr, memory.size


def current_hooks() -> list[Any]:
    """Return this thread's CuPy memory hooks.

    Calling ``get_memory_hooks`` when there are none would slow CuPy's pool.
    """
    return list(memory_hook.get_memory_hooks().values()) if memory_hook._has_memory_hooks() else []
