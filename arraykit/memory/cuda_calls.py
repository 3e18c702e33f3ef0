"""Calling the CUDA driver beside CuPy."""

from typing import Any

from cupy.cuda import driver, memory_hook, runtime


def checked(result: tuple[Any, ...]) -> Any:
    """The first value that a ``cuda.bindings.driver`` call returned, or its failure as CuPy's exception."""
    if result[0]:
        raise driver.CUDADriverError(int(result[0]))
    return result[1] if len(result) > 1 else None


def locate(memory: Any) -> tuple[int, int]:
    """The address and size of one of CuPy's memory objects."""
    return memory.ptr, memory.size


def current_hooks() -> list[Any]:
    """This thread's memory hooks. Asking for them outright would slow CuPy's own pool for good."""
    return list(memory_hook.get_memory_hooks().values()) if memory_hook._has_memory_hooks() else []


class on_device:
    """Makes the device's context current, which a new thread's is not even for device 0."""

    __slots__ = ("_before", "_device")

    def __init__(self, device: int) -> None:
        self._device = device

    def __enter__(self) -> None:
        self._before = runtime.getDevice()
        runtime.setDevice(self._device)

    def __exit__(self, *exception: object) -> None:
        if self._before != self._device:
            runtime.setDevice(self._before)
