"""CUDA memory from the driver: mapped pages, ``cudaMalloc`` segments and pinned host segments."""

import functools
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import cupy
from cuda.bindings import driver
from cupy.cuda import runtime

from arraykit.device import active_devices, has_context, on_device
from arraykit.memory.cuda import peers
from arraykit.memory.cuda.driver_calls import CUPYS_POOL, call_relaxed, checked, current_hooks
from arraykit.memory.handover import loans
from arraykit.memory.host.backing import physical_memory
from arraykit.memory.policy.backing import DeviceUsage, SegmentBacking
from arraykit.memory.policy.extents import MiB

_OUT_OF_MEMORY = driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY
_REFUSALS = (driver.CUresult.CUDA_ERROR_NOT_SUPPORTED, driver.CUresult.CUDA_ERROR_NOT_PERMITTED)
_ERROR_MEMORY_ALLOCATION = 2  # the runtime's; CuPy does not export it
_MOST_PEERS = 8  # at once, without an NVSwitch, however many the driver says that it can reach
_ON_DEVICE = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE


def _or_zero(allocate: Any, *arguments: int) -> int:
    try:
        return allocate(*arguments)
    except runtime.CUDARuntimeError as error:
        if error.status != _ERROR_MEMORY_ALLOCATION:
            raise
        return 0


def _granted(result: tuple[Any, ...]) -> bool:
    if result[0] == _OUT_OF_MEMORY:
        return False
    checked(result)
    return True


def _any_device() -> on_device:
    """Pinned memory serves every device, but the driver wants one to be current. This makes no needless context."""
    return on_device(runtime.getDevice() if has_context() else next(iter(active_devices()), 0))


class OutOfMemoryError(cupy.cuda.memory.OutOfMemoryError):
    """CuPy's error, with a message of ours that survives pickling, as from a Dask worker."""

    def __init__(self, message: str, requested: int, reserved: int, limit: int) -> None:
        super().__init__(requested, reserved, limit)
        self.args = (message,)
        self._figures = requested, reserved, limit

    def __reduce__(self) -> Any:
        return type(self), (*self.args, *self._figures)


class PinnedSegments(SegmentBacking):
    def capacity(self) -> int:
        return physical_memory()

    def allocate(self, nbytes: int) -> int:
        with _any_device():
            return call_relaxed(_or_zero, runtime.hostAlloc, nbytes, runtime.hostAllocPortable)

    def release(self, address: int) -> None:
        with _any_device():
            runtime.freeHost(address)

    def make_room(self) -> None:
        loans.release()
        cupy.get_default_pinned_memory_pool().free_all_blocks()


class DeviceSegments(SegmentBacking):
    def __init__(self, device: int) -> None:
        self._device = device
        peers.note_use(device)

    def capacity(self) -> int:
        return checked(driver.cuDeviceTotalMem(self._device))

    def allocate(self, nbytes: int) -> int:
        with on_device(self._device):
            return _or_zero(runtime.malloc, nbytes)

    def release(self, address: int) -> None:
        with on_device(self._device):
            runtime.free(address)

    def make_room(self) -> None:
        loans.release()
        with on_device(self._device):
            CUPYS_POOL.free_all_blocks()

    @contextmanager
    def growing(self, nbytes: int) -> Iterator[list[int]]:
        loans.collect()  # too late for this request, but not for the next
        hooks = current_hooks()
        for hook in hooks:
            hook.alloc_preprocess(device_id=self._device, mem_size=nbytes)
        grown: list[int] = []
        try:
            yield grown
        finally:
            for hook in hooks:
                hook.alloc_postprocess(device_id=self._device, mem_size=nbytes, mem_ptr=sum(grown))

    def out_of_memory(self, message: str, requested: int, reserved: int, limit: int) -> MemoryError:
        return OutOfMemoryError(message, requested, reserved, limit)

    def usage(self) -> DeviceUsage:
        with on_device(self._device):
            free, total = runtime.memGetInfo()
            cupys = CUPYS_POOL.total_bytes()
        cuda = getattr(sys.modules.get("torch"), "cuda", None)
        has_own = cuda is not None and cuda.is_initialized() and cuda.get_allocator_backend() != "pluggable"
        torchs = cuda.memory_reserved(self._device) if cuda and has_own else 0
        return DeviceUsage(f"cuda:{self._device}", free, total, cupy=cupys, torch=torchs)


class ManagedSegments(DeviceSegments):
    """Memory that the driver moves between the host and the device as kernels touch it."""

    def allocate(self, nbytes: int) -> int:
        if nbytes > physical_memory() + self.capacity():  # the driver may grant it, and the system then end the process
            return 0
        with on_device(self._device):
            return _or_zero(runtime.mallocManaged, nbytes)


def _set_access(address: int, nbytes: int, devices: set[int]) -> tuple[Any, ...]:
    grants = [driver.CUmemAccessDesc() for _ in devices]
    for grant, device in zip(grants, devices, strict=True):
        grant.location.type = _ON_DEVICE
        grant.location.id = device
        grant.flags = driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
    return driver.cuMemSetAccess(address, nbytes, grants, len(grants))


def _reaching(device: int) -> set[int]:
    """Return the devices that can be given access to the memory of ``device``."""
    devices = range(runtime.getDeviceCount())
    return {peer for peer in devices if peer == device or runtime.deviceCanAccessPeer(peer, device)}


class DevicePages:
    """A GPU's ``PageBacking``: physical memory handles, each mapped whole into a reserved range.

    The driver's time goes by the number of handles, which favours large chunks. A half-used chunk cannot be given back,
    which favours small ones.
    """

    def __init__(self, device: int) -> None:
        self._device = device
        self._properties = properties = driver.CUmemAllocationProp()
        properties.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = _ON_DEVICE
        properties.location.id = device
        smallest = driver.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM
        self.granule: int = checked(driver.cuMemGetAllocationGranularity(properties, smallest))
        self.chunk = max(8 * MiB, self.granule)
        self.span: int = checked(driver.cuDeviceTotalMem(device))
        self._mapped: dict[int, tuple[Any, int]] = {}  # address -> handle, size
        self._spare: defaultdict[int, list[Any]] = defaultdict(list)  # size -> unmapped handles

        self._reachable = _reaching(device)
        self._open = {device}  # the devices that have access
        peers.register(self)

    def open_to(self, devices: set[int]) -> None:
        if new := (devices & self._reachable) - self._open:
            for address, (_, nbytes) in self._mapped.items():
                with on_device(self._device):
                    checked(_set_access(address, nbytes, new))
            self._open |= new

    def try_out(self) -> None:
        """Makes each call that mapping needs once, on one granule, and undoes it. Raises what the driver refuses."""
        if address := self.reserve(self.granule, self.granule):
            try:
                self.map(address, self.granule, self.granule)
            finally:
                self.unreserve(address, self.granule)
                self.settle()

    def reserve(self, nbytes: int, chunk: int) -> int:
        if nbytes >= self.span + chunk:  # it could never be backed
            return 0
        with on_device(self._device):
            result = driver.cuMemAddressReserve(nbytes, 0, 0, 0)
        return int(result[1]) if _granted(result) else 0

    def unreserve(self, address: int, nbytes: int) -> None:
        with peers.lock, on_device(self._device):
            self._unmap_all(at for at in self._mapped if address <= at < address + nbytes)
            checked(driver.cuMemAddressFree(address, nbytes))

    def map(self, address: int, nbytes: int, chunk: int) -> bool:
        chunks = range(address, address + nbytes, chunk)
        with peers.lock, on_device(self._device):
            self._unmap_all(chunks)  # an exception such as Ctrl-C may have left some mapped but uncounted
            if self._open != self._reachable:
                self.open_to(peers.wanted())
            spare = sum(size * len(handles) for size, handles in self._spare.items())
            if nbytes > max(chunk, spare) and nbytes - spare > runtime.memGetInfo()[0]:
                return False  # or it would fill the device, a handle at a time, before it failed
            granted = all(self._map_chunk(at, chunk) for at in chunks) and _granted(
                _set_access(address, nbytes, self._open)
            )
            if not granted:
                self._unmap_all(chunks)
        return granted

    def unmap(self, address: int, nbytes: int, chunk: int) -> None:
        with peers.lock, on_device(self._device):
            for at in range(address, address + nbytes, chunk):
                if at in self._mapped:  # or else it was part of a larger handle
                    checked(self._unmap_chunk(at))

    def settle(self) -> None:
        for handles in self._spare.values():
            while handles:
                checked(driver.cuMemRelease(handles.pop()))

    def _map_chunk(self, address: int, chunk: int) -> bool:
        spare = self._spare[chunk]
        if not spare:
            self.settle()  # spare handles of another size are memory that the arena no longer counts
            if not _granted(result := driver.cuMemCreate(chunk, self._properties, 0)):
                return False
            spare.append(result[1])
        self._mapped[address] = spare.pop(), chunk
        return _granted(driver.cuMemMap(address, chunk, 0, self._mapped[address][0], 0))

    def _unmap_chunk(self, address: int) -> Any:
        result = driver.cuMemUnmap(address, self._mapped[address][1])
        handle, chunk = self._mapped.pop(address)
        self._spare[chunk].append(handle)
        return result

    def _unmap_all(self, addresses: Iterable[int]) -> None:
        """Undoes an unfinished ``map``. Its last handle may not have been mapped, so failure is no error."""
        for address in [at for at in addresses if at in self._mapped]:
            self._unmap_chunk(address)


@functools.cache
def _maps_memory(device: int) -> bool:
    """Some virtual GPUs report virtual memory management, and then refuse its calls."""
    attribute = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED
    if not checked(driver.cuDeviceGetAttribute(attribute, device)):
        return False
    try:
        DevicePages(device).try_out()
    except cupy.cuda.driver.CUDADriverError as error:
        if error.status not in _REFUSALS:
            raise
        return False
    return True


def pages_for(device: int, backing: str) -> DevicePages | None:
    """The device's pages, or None where ``cudaMalloc`` is to serve."""
    # Between devices that are not peers, CuPy's plain copy works on cudaMalloc memory alone.
    all_are_peers = len(_reaching(device)) == runtime.getDeviceCount() <= 1 + _MOST_PEERS
    if backing == "malloc" or (backing == "auto" and not all_are_peers):
        return None
    if _maps_memory(device):
        return DevicePages(device)
    if backing == "pages":
        raise ValueError(f'backing="pages" needs virtual memory management, which cuda:{device} lacks: use "auto"')
    return None
