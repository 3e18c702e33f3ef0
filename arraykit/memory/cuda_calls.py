"""Calling the CUDA driver beside CuPy."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cupy.cuda import driver, memory_hook, runtime


def checked(result: tuple[Any, ...]) -> Any:
    """The first value that a ``cuda.bindings.driver`` call returned, or its failure as CuPy's exception."""
    if result[0]:
        raise driver.CUDADriverError(int(result[0]))
    return result[1] if len(result) > 1 else None


def current_hooks() -> list[Any]:
    """This thread's memory hooks. Asking for them outright would slow CuPy's own pool for good."""
    return list(memory_hook.get_memory_hooks().values()) if memory_hook._has_memory_hooks() else []


@contextmanager
def on_device(device: int) -> Iterator[None]:
    """Makes the device's context current, which a new thread's is not even for device 0."""
    before = runtime.getDevice()
    runtime.setDevice(device)
    try:
        yield
    finally:
        if before != device:
            runtime.setDevice(before)
