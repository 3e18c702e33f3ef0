"""Numba's device arrays, from the pool that CuPy uses.

``install()`` registers it; so does ``NUMBA_CUDA_MEMORY_MANAGER=arraykit.memory.numba_plugin``.
"""

import ctypes
import functools
from typing import Any

import cupy
from cupy.cuda import runtime
from numba import cuda

from arraykit.memory.blocks import Block
from arraykit.memory.cuda_source import CudaSource
from arraykit.memory.defaults import default_pool
from arraykit.memory.extents import round_up
from arraykit.memory.pool import TensorPool, source_of


def _source() -> Any:
    """That of the installed pool, or else of the default one."""
    owner = getattr(cupy.cuda.get_allocator(), "__self__", None)
    return source_of(owner if isinstance(owner, TensorPool) else default_pool("cuda"))


def _free(source: CudaSource, device: int, block: Block) -> None:
    source.observers.freed(block)
    source.arena(device).free(block)


class _Manager(cuda.GetIpcHandleMixin, cuda.HostOnlyCUDAMemoryManager):
    """Numba names no stream, so a block is idle when it is given, and is reused only after a device wait."""

    interface_version = 1

    def initialize(self) -> None:
        """The pool makes its books at the first request."""

    def memalloc(self, size: int) -> Any:
        source, device = _source(), runtime.getDevice()
        lanes = source.lanes(device)
        arena = lanes.arena
        block = arena.allocate(round_up(max(1, size), arena.extents.segments.unit), arena.host)
        arena.declare(block, lanes.unknown(device))
        source.observers.allocated(block, size)
        free = functools.partial(_free, source, device, block)
        return cuda.MemoryPointer(self.context, ctypes.c_void_p(block.address), size, finalizer=free)

    def get_memory_info(self) -> Any:
        """What the pool could still give, and the most that it may hold."""
        arena = _source().arena(None)
        free, total = runtime.memGetInfo()
        free += arena.extents.total - arena.used
        if limit := arena.extents.limit:
            free, total = min(free, max(0, limit - arena.used)), min(total, limit)
        return cuda.MemoryInfo(free=free, total=total)

    def get_ipc_handle(self, memory: Any) -> Any:
        if _source().arena(None).extents.pages is not None:
            raise RuntimeError('IPC cannot share mapped pages: install TensorPool("cuda", backing="malloc")')
        return super().get_ipc_handle(memory)


_numba_memory_manager = _Manager


def register() -> None:
    cuda.set_memory_manager(_Manager)
