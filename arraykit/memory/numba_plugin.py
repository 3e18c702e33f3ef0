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
from arraykit.memory.pool import TensorPool, resource_of


def _resource() -> Any:
    """Return the resource of the pool that is CuPy's allocator, or else that of the default CUDA pool."""
    owner = getattr(cupy.cuda.get_allocator(), "__self__", None)
    return resource_of(owner if isinstance(owner, TensorPool) else default_pool("cuda"))


class _Manager(cuda.GetIpcHandleMixin, cuda.HostOnlyCUDAMemoryManager):
    """Numba names no stream, so a block is idle when it is given, and is reused only after a device wait."""

    interface_version = 1

    def initialize(self) -> None:
        """Do nothing: the pool sets itself up at the first request."""

    def memalloc(self, size: int) -> Any:
        resource, device = _resource(), runtime.getDevice()
        streams = resource.streams(device)
        arena = streams.arena
        leases = [arena.lease(resource.devices, max(1, size))]
        block = hold_of(leases[0]).block
        arena.read(arena.declare, block, streams.unknown(device))
        return cuda.MemoryPointer(self.context, ctypes.c_void_p(block.address), size, finalizer=leases.clear)

    def get_memory_info(self) -> Any:
        """What the pool could still give, and the most that it may hold."""
        state = _resource().arena(None).state
        used = state.used - state.spilled
        free, total = runtime.memGetInfo()
        free += state.total - used
        if limit := state.limit:
            free, total = min(free, max(0, limit - used)), min(total, limit)
        return cuda.MemoryInfo(free=free, total=total)

    def get_ipc_handle(self, memory: Any) -> Any:
        if _resource().arena(None).extents.pages is not None:
            raise RuntimeError('IPC cannot share mapped pages: install TensorPool("cuda", backing="malloc")')
        return super().get_ipc_handle(memory)


_numba_memory_manager = _Manager


def register() -> None:
    cuda.set_memory_manager(_Manager)


if isinstance(cupy.get_default_memory_pool(), InstalledPool):
    register()
