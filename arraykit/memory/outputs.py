"""Allocating the arrays that arraykit returns, and ordering their use between streams. Not a public module."""

import functools
from types import ModuleType
from typing import Any

import numpy as np

from arraykit.device import Array, require_cuda
from arraykit.memory.defaults import default_pool
from arraykit.memory.handover import loans
from arraykit.memory.pool import TensorPool, resource_of


@functools.cache
def _cuda() -> ModuleType:
    require_cuda()
    from arraykit.memory.cuda import outputs as cuda_outputs

    return cuda_outputs


def _check(pool: object) -> None:
    if not isinstance(pool, TensorPool):
        raise TypeError(f"pool must be a TensorPool or None, got {pool!r}")


def empty(shape: Any, dtype: Any, device: str, pool: TensorPool | None = None) -> Array:
    """Allocate an uninitialised array on ``"cpu"`` or ``"cuda:N"``, for CuPy's current stream.

    The memory is from ``pool``; or else from the allocator that the user gave CuPy; or else from the default pool.
    """
    if pool is not None:
        _check(pool)
    if device != "cpu":
        return _cuda().empty(shape, dtype, int(device[5:]), pool)
    if pool is None:
        pool = default_pool("cpu")
    elif pool.device not in ("cpu", "pinned"):
        raise ValueError(f'pool must be a "cpu" or a "pinned" one for a result on the CPU, got {pool!r}')
    if pool.device == "cpu":
        return resource_of(pool).empty(shape, dtype)
    loans.tidy()
    loans.lend(array := resource_of(pool).empty(shape, dtype))  # anybody may upload it without waiting
    return array


def deliver(array: Array) -> None:
    """Declares that a CuPy array's values are complete, and that from now on it may be used on any stream."""
    _cuda().deliver(array)


def at_address(address: int, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """Return a view of device memory that the caller knows only by its address. Fill the view, then ``publish`` it."""
    return _cuda().at_address(address, shape, dtype)


def publish(out: Array) -> Array:
    """Call this once the work that fills a caller's ``out=`` is queued. Returns ``out``.

    If ``out`` is a view of another library's array, that library's later work then sees the new values.
    """
    if not isinstance(out, np.ndarray):
        _cuda().publish(out)
    return out


def record_stream(array: Array, stream: Any) -> None:
    """Declares that ``stream`` uses a CuPy array, until its last view dies, whichever allocator made it.

    Another allocator's memory is lent, and so kept from that allocator until the device has caught up.
    """
    _cuda().record_stream(array, stream)


def upload(host_array: np.ndarray, pool: TensorPool | None = None) -> Array:
    """Copy an array to the current device, on the current stream. ``host_array`` may be changed at once.

    The result's memory is chosen as by ``empty``.
    """
    if pool is not None:
        _check(pool)
    return _cuda().upload(host_array, pool)
