"""Numba's device arrays, from the pool that CuPy uses.

``install()`` registers it once Numba's CUDA target is imported. So does
``NUMBA_CUDA_MEMORY_MANAGER=arraykit.memory.numba_plugin``.
"""

import ctypes
from typing import Any

import cupy
from cupy.cuda import runtime
from numba import cuda

from arraykit.memory.core.library import hold_of
from arraykit.memory.cuda.cupy_facade import InstalledPool
from arraykit.memory.defaults import default_pool
from arraykit.memory.pool import TensorPool, source_of


def _source() -> Any:
    """That of the installed pool, or else of the default one."""
    owner = getattr(cupy.cuda.get_allocator(), "__self__", None)
    return source_of(owner if isinstance(owner, TensorPool) else default_pool("cuda"))


class _Manager(cuda.GetIpcHandleMixin, cuda.HostOnlyCUDAMemoryManager):
    """Numba names no stream, so a block is idle when it is given, and is reused only after a device wait."""

    interface_version = 1

    def initialize(self) -> None:
        """The pool makes its books at the first request."""

    def memalloc(self, size: int) -> Any:
        source, device = _source(), runtime.getDevice()
        lanes = source.lanes(device)
        arena = lanes.arena
        leases = [arena.lease(source.devices, max(1, size))]
        block = hold_of(leases[0]).block
        arena.read(arena.declare, block, lanes.unknown(device))
        return cuda.MemoryPointer(self.context, ctypes.c_void_p(block.address), size, finalizer=leases.clear)

    def get_memory_info(self) -> Any:
        """What the pool could still give, and the most that it may hold."""
        books = _source().arena(None).books
        used = books.used - books.spilled
        free, total = runtime.memGetInfo()
        free += books.total - used
        if limit := books.limit:
            free, total = min(free, max(0, limit - used)), min(total, limit)
        return cuda.MemoryInfo(free=free, total=total)

    def get_ipc_handle(self, memory: Any) -> Any:
        if _source().arena(None).extents.pages is not None:
            raise RuntimeError('IPC cannot share mapped pages: install TensorPool("cuda", backing="malloc")')
        return super().get_ipc_handle(memory)


_numba_memory_manager = _Manager


def register() -> None:
    cuda.set_memory_manager(_Manager)


if isinstance(cupy.get_default_memory_pool(), InstalledPool):
    register()
