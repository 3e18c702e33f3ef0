"""What ``cupy.get_default_memory_pool()`` gives after ``install()``."""

from collections.abc import Callable
from typing import Any

import cupy

from arraykit.memory.cuda.driver_calls import CUPYS_POOL
from arraykit.memory.pool import TensorPool, resource_of


class InstalledPool(cupy.cuda.MemoryPool):
    """CuPy's interface to the installed pool.

    Arrays that were made before are still in CuPy's own pool, so the figures and ``free_all_blocks`` cover both.
    """

    def __init__(self, pool: TensorPool) -> None:
        super().__init__()
        self._pool = pool
        self._resource: Any = resource_of(pool)

    @property
    def malloc(self) -> Callable[[int], Any]:
        return self._pool.malloc

    def free_all_blocks(self, stream: Any = None) -> None:
        self._resource.wait_as_cuda_free_does(None)
        self._pool.free_all_blocks(stream)
        CUPYS_POOL.free_all_blocks(stream)

    def n_free_blocks(self) -> int:
        return self._pool.n_free_blocks() + CUPYS_POOL.n_free_blocks()

    def used_bytes(self) -> int:
        return self._pool.used_bytes() + CUPYS_POOL.used_bytes()

    def free_bytes(self) -> int:
        return self._pool.free_bytes() + CUPYS_POOL.free_bytes()

    def total_bytes(self) -> int:
        """Include what has spilled, since in CuPy the total is always ``used_bytes() + free_bytes()``."""
        return self._pool.total_bytes() + self._pool.spilled_bytes() + CUPYS_POOL.total_bytes()

    def set_limit(self, size: Any = None, fraction: float | None = None) -> None:
        self._pool.set_limit(int(size) if isinstance(size, float) and size >= 1 else size, fraction)  # as CuPy rounds

    def get_limit(self) -> int:
        return self._pool.get_limit()


def cupys_limit() -> int:
    """The limit that the program has set on CuPy's own pool for the current device, while that is the default."""
    return CUPYS_POOL.get_limit() if cupy.get_default_memory_pool() is CUPYS_POOL else 0


def put_in_place(pool: TensorPool) -> None:
    """Make ``pool`` CuPy's allocator, and what ``cupy.get_default_memory_pool()`` stands for."""
    cupy.cuda.set_allocator(pool.malloc)
    if not isinstance(cupy.get_default_memory_pool(), InstalledPool):
        cupy._default_memory_pool = InstalledPool(pool)  # the getter reads it, however the program imported that
