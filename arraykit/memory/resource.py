"""The contract between ``TensorPool`` and a kind of memory, and the checks of the pool's arguments."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from arraykit.device import Array, as_dtype
from arraykit.memory.limits import Limit
from arraykit.memory.policy.arena import Arena
from arraykit.memory.policy.donations import Donation
from arraykit.memory.policy.work_queues import WorkQueue
from arraykit.memory.tracing.observers import Observers


def count(value: Any, name: str) -> int:
    """Return ``value`` as an integer of 0 or more, or raise an error that names the argument ``name``."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, got {value!r}") from None
    if number < 0:
        raise ValueError(f"{name} must be 0 or more, got {number}")
    return number


def flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def layout(shape: Any, dtype: Any) -> tuple[tuple[int, ...], np.dtype, int]:
    """Check a shape and a dtype. Returns both, and the bytes that such an array takes."""
    if not isinstance(dtype, np.dtype):
        dtype = as_dtype(dtype)
    try:
        sizes = tuple(map(operator.index, shape))
    except TypeError:
        try:
            sizes = (operator.index(shape),)
        except TypeError:
            raise TypeError(f"shape must be an integer or a sequence of integers, got {shape!r}") from None
    for size in sizes:
        if size < 0:
            raise ValueError(f"shape must have no negative size, got {shape!r}")
    if dtype.hasobject or not dtype.itemsize:
        raise TypeError(f"dtype must have a fixed size and hold no Python objects, got {dtype}")
    return sizes, dtype, math.prod(sizes) * dtype.itemsize


class Resource:
    """One kind of memory (pageable, pinned or CUDA), which a ``TensorPool`` calls for all that depends on the kind.

    A subclass must implement ``arena``, ``empty``, ``clear`` and ``donation``. The methods about CuPy, streams and
    graphs raise an error here, which suits pageable memory.

    Live blocks keep their resource alive, and its death closes its arenas. ``device`` is a CUDA device's index, or None
    for the current one. For host memory it is always None.
    """

    def __init__(self) -> None:
        self.observers = Observers()

    def arena(self, device: int | None) -> Arena:
        """Return the arena that serves the device."""
        raise NotImplementedError

    def tidy(self, device: int | None) -> None:
        """Takes back what is kept for graphs that are gone."""

    def set_limit(self, limit: Limit, device: int | None) -> None:
        arena = self.arena(device)
        arena.extents.limit = nbytes = limit.in_bytes(arena.extents.segments)
        if nbytes:
            arena.trim(down_to=nbytes)

    def empty(self, shape: Any, dtype: Any, device: int | None = None) -> Array:
        """Check the shape and the dtype, and allocate an uninitialised array."""
        raise NotImplementedError

    def clear(self, array: Array) -> None:
        """Zeroes an array that ``empty`` gave."""
        raise NotImplementedError

    def donation(self, array: Array, device: int | None) -> tuple[Arena, Donation] | None:
        """Return the arena that would take the array's memory, and the ``Donation`` to offer it. Nothing is changed.

        Returns None if the array is empty or from some pool already, and raises if it cannot be donated.
        """
        raise NotImplementedError

    def malloc_for(self, device: int | None) -> Callable[[Any, int], Any]:
        """Return the function ``malloc(pool, nbytes)``, which ``TensorPool.malloc`` binds to the pool."""
        return _no_malloc

    def swap_allocator(self, allocator: Any) -> Any:
        """Sets CuPy's allocator of this kind of memory, and returns the one before."""
        raise _no_cuda("installed", "use empty() or alloc()")

    def work_queue(self, stream: Any, device: int | None) -> WorkQueue:
        """Return the work queue that stands for a user's stream."""
        raise _no_cuda("free_all_blocks(stream)", "leave the stream out")

    def record_stream(self, array: Array, stream: Any) -> None:
        raise _no_cuda("record_stream", "CUDA is done with pageable memory when a copy returns")

    def release_graph(self, handle: int | None) -> None:
        raise _no_cuda("release_graph", "a graph cannot use pageable memory")


def _no_malloc(pool: Any, nbytes: int) -> Any:
    raise _no_cuda("malloc", "use empty() or alloc()")


def _no_cuda(call: str, remedy: str) -> ValueError:
    return ValueError(f'{call} needs a "cuda" or a "pinned" pool, and this one is "cpu": {remedy}')
