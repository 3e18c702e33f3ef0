"""The pools that serve arraykit's own outputs, and installing the CUDA one for the whole process."""

import importlib
import os
from types import ModuleType
from typing import Any

from arraykit.device import require_cuda
from arraykit.imports import when_imported
from arraykit.memory.limits import Limit, parse_limit
from arraykit.memory.pool import TensorPool, pool_device, resource_of
from arraykit.memory.resource import Resource, flag

_LIMIT_VARIABLE = "CUPY_GPU_MEMORY_LIMIT"
_SLACK = 0.1


class _DefaultPool(TensorPool):
    """A pool that pickles by its device's name, and so loads as the default pool of the process that loads it.

    Loading does not touch the driver, since that process may have no GPU: a Dask client gets a pool from each worker.
    """

    def __init__(self, device: str, resource: Resource | None = None) -> None:
        self._device = device
        if resource is not None:
            self._resource = resource
            self._bind(device)

    def __getattr__(self, name: str) -> Any:
        if name not in ("_resource", "_index", "_malloc"):
            raise AttributeError(f"'TensorPool' object has no attribute {name!r}")
        return getattr(default_pool(self._device), name)

    def __reduce__(self) -> Any:
        return _DefaultPool, (self._device,)


_pools: dict[str, TensorPool] = {}  # needs no lock: the loser of a race to make one has allocated nothing


def default_pool(device: str = "auto") -> TensorPool:
    """Return the process's own pool for a device, from which arraykit's results come unless another is given.

    The CUDA pool starts with the limit in ``CUPY_GPU_MEMORY_LIMIT``.

    Args:
        device: as for `TensorPool`. ``"cuda:N"`` is that device's part of the ``"cuda"`` pool, and not another pool.

    Example::

        ak.default_pool("cpu").free_all_blocks()
        assert ak.default_pool("cpu") is ak.default_pool("cpu")
    """
    if (pool := _pools.get(device)) is None:
        name = pool_device(device)
        if (pool := _pools.get(name)) is None:
            pool = _pools.setdefault(name, _make(name))
        _pools[device] = pool
    return pool


def _make(device: str) -> TensorPool:
    if device.startswith("cuda:"):
        every = default_pool("cuda")
        return every if require_cuda().cuda.runtime.getDeviceCount() == 1 else _DefaultPool(device, resource_of(every))
    if device != "cuda":
        return _DefaultPool(device, resource_of(TensorPool(device)))
    from arraykit.memory.cuda.resource import CudaResource

    limit = parse_limit(os.environ.get(_LIMIT_VARIABLE) or None, _LIMIT_VARIABLE)
    return _DefaultPool(device, CudaResource(limit, _SLACK, "auto", spill=False))


def install(limit: int | str | None = None, *, spill: bool = False, torch: bool = False) -> TensorPool:
    """Make the default CUDA pool the allocator of CuPy, and of the contexts that Numba makes from now on.

    ``cupy.get_default_memory_pool()`` then stands for this pool. Calling ``install`` again changes only what is given:
    a limit stays without a new one, and neither option can be switched off.

    Args:
        limit: the most to reserve on each device: bytes, or a text such as ``"2GiB"`` or ``"80%"``.
        spill: whether blocks come from managed memory once the limit is reached or the device is full.
        torch: whether torch allocates from the pool too. torch must not have used CUDA yet.

    Returns:
        The pool, which is ``default_pool("cuda")``.

    Example::

        pool = ak.install(limit="80%")
        x = cupy.zeros(1 << 20)
        assert pool.used_bytes() >= x.nbytes
    """
    parsed = None if limit is None else parse_limit(limit)
    spill, torch = flag(spill, "spill"), flag(torch, "torch")
    require_cuda()
    from arraykit.memory.cuda.cupy_facade import cupys_limit

    if torch:
        share_with_torch()
    inherited = cupys_limit() if parsed is None and not os.environ.get(_LIMIT_VARIABLE) else 0
    pool = serve_cupy(parsed, spill)
    if inherited and not pool.get_limit():
        pool.set_limit(inherited)
    return pool


def _cuda_pool() -> TensorPool:
    """The default CUDA pool, without asking the driver whether there is a device."""
    return _pools.get("cuda") or _pools.setdefault("cuda", _make("cuda"))


def serve_cupy(limit: Limit | None, spill: bool) -> TensorPool:
    """Do ``install`` without its checks. The driver is not started, so the program may yet choose devices, or fork."""
    from arraykit.memory.cuda import cupy_facade, peers

    pool = _cuda_pool()
    resource: Any = resource_of(pool)
    if limit is not None:
        resource.set_limit_everywhere(limit)
    if spill:
        resource.devices.start_spilling()
    cupy_facade.put_in_place(pool)
    peers.note_installed()
    when_imported("numba.cuda", _serve_numba)
    return pool


def share_with_torch() -> None:
    """Make the default CUDA pool torch's allocator, without starting the driver."""
    importlib.import_module("torch")  # first, since under `arraykit run` that import comes back here
    from arraykit.memory.torch import allocator as torch_allocator

    torch_allocator.put_in_place(_cuda_pool(), default_pool)


def _serve_numba(cuda: ModuleType) -> None:
    plugin = importlib.import_module("arraykit.memory.numba_plugin")
    if hasattr(plugin, "register"):  # otherwise the plug-in is what imports Numba, and it registers itself
        plugin.register()
