"""CuPy's allocator protocol, over an arena for each device.

``malloc`` is a compiled function, which serves from idle memory by itself. It calls this module for the rest: growth,
memory hooks, observers, captures, a stream that it has not seen, and invalid sizes.
"""

import ctypes
import functools
import math
import threading
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver
from cupy.cuda import BaseMemory, MemoryPointer, get_current_stream, memory_hook, runtime
from cupy_backends.cuda import stream as backend_stream
from cupy_backends.cuda.api import runtime as backend_runtime

from arraykit.device import Array
from arraykit.memory.core.holders import HEAD, MEMORY_HOLD
from arraykit.memory.core.library import keep_for_ever, load, python_api
from arraykit.memory.core.records import Block, CupyFront, CupyMemory, Space
from arraykit.memory.core.tensors import DEVICES
from arraykit.memory.cuda.backing import DeviceSegments, ManagedSegments, pages_for
from arraykit.memory.cuda.driver_calls import call_relaxed, checked, current_hooks
from arraykit.memory.cuda.streams import StreamTable, is_capturing
from arraykit.memory.limits import Limit
from arraykit.memory.policy import lifetime
from arraykit.memory.policy.arena import Arena
from arraykit.memory.policy.extents import round_up
from arraykit.memory.resource import count
from arraykit.memory.tracing.observers import Observers

_SEGMENT_BLOAT = 2.0  # pages have no such bound: the driver says when the device is full
_CUDA_12 = 12000
_UNSUITED = "this version of CuPy does not suit arraykit's pool: install arraykit's cuda13 or cuda12 extra"

_capsule_pointer = python_api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)


def _cupy_function(module: Any, name: str, signature: bytes) -> int:
    """The address of a C function that a module of CuPy exports to its other modules."""
    try:
        return _capsule_pointer(module.__pyx_capi__[name], signature)
    except (KeyError, ValueError) as error:
        raise RuntimeError(_UNSUITED) from error


def _driver_function(name: bytes) -> int:
    flags = driver.CUdriverProcAddress_flags.CU_GET_PROC_ADDRESS_LEGACY_STREAM
    return int(checked(driver.cuGetProcAddress(name, _CUDA_12, flags)))


def _memory_type() -> Any:
    """The core writes the fields of ``BaseMemory`` directly, so this checks where they are."""
    probe = BaseMemory()
    probe.ptr, probe.size, probe.device_id = 1, 2, 3
    fields = CupyMemory.from_address(id(probe) + HEAD)
    if BaseMemory.__basicsize__ != MEMORY_HOLD or (fields.ptr, fields.size, fields.device_id & 0xFF) != (1, 2, 3):
        raise RuntimeError(_UNSUITED)
    return load().holder_type(b"arraykit.memory.PoolMemory", BaseMemory, "drop_memory")


PoolMemory = _memory_type()
"""CuPy's memory object for one live block, or for no block if the size is 0.

Its ``owner`` is the pool's ``Devices``.
"""

_HAS_HOOKS = _cupy_function(memory_hook, "_has_memory_hooks", b"int (int __pyx_skip_dispatch)")
_GET_DEVICE = _cupy_function(backend_runtime, "getDevice", b"int (int __pyx_skip_dispatch)")
_GET_STREAM = _cupy_function(backend_stream, "get_stream_ptr", b"intptr_t (int)")


def streams_of(array: Array) -> StreamTable | None:
    """The streams of the arena that a CuPy array or a view of it came from, or None if no pool made it."""
    memory = array.data.mem
    return memory.owner.streams[memory.device_id] if type(memory) is PoolMemory and memory.ptr else None


class Devices:
    """One pool's arenas, by device. Live blocks keep this object alive, and its death closes the arenas.

    Making it does not call the driver.
    """

    def __init__(self, limit: Limit, slack: float, backing: str, spill: bool, observers: Observers) -> None:
        self.limit = limit
        self.observers = observers
        self.streams: dict[int, StreamTable] = {}
        self._slack = slack
        self._backing = backing
        self._spill = spill
        self._arenas = (ctypes.c_int64 * DEVICES)()
        self._fronts: dict[int | None, CupyFront] = {}

    def on(self, device: int) -> StreamTable:
        """Return the streams of a device, and through them its arena, which is opened at the first call."""
        if not self._arenas[device]:
            if device not in self.streams:
                self._open(device)
            self._arenas[device] = ctypes.addressof(self.streams[device].arena.state)
            if runtime.getDeviceCount() == 1:
                for front in list(self._fronts.values()):
                    front.get_device = 0
        return self.streams[device]

    def _open(self, device: int) -> None:
        segments, pages = DeviceSegments(device), pages_for(device, self._backing)
        arena = Arena(segments, pages, self.observers, slack=self._slack, bloat=math.inf if pages else _SEGMENT_BLOAT)
        arena.extents.limit = self.limit.in_bytes(segments)
        arena.extents.spill = ManagedSegments(device) if self._spill else None
        state = arena.state
        state.stream_is_capturing = _driver_function(b"cuStreamIsCapturing")
        state.stream_get_id = _driver_function(b"cuStreamGetId")
        state.event_record = _driver_function(b"cuEventRecord")
        state.stream_wait_event = _driver_function(b"cuStreamWaitEvent")
        state.has_memory_hooks = _HAS_HOOKS
        state.before_free = _BEFORE_FREE
        lifetime.manage(arena, self, uses_driver=True)
        self.streams.setdefault(device, StreamTable(arena, device))  # unless another thread was quicker

    def start_spilling(self) -> None:
        self._spill = True
        for device, streams in list(self.streams.items()):
            streams.arena.extents.spill = ManagedSegments(device)

    def make_malloc(self, only_device: int | None) -> Callable[[Any, int], Any]:
        """Return the compiled function ``malloc(pool, nbytes)``.

        It serves ``only_device``, or with None every device.
        """
        front = self._fronts.setdefault(
            only_device,
            CupyFront(
                arenas=ctypes.addressof(self._arenas),
                only_device=-1 if only_device is None else only_device,
                get_device=_GET_DEVICE,
                get_stream=_GET_STREAM,
                memory_type=id(PoolMemory),
                pointer_type=id(MemoryPointer),
                zero=id(0),
            ),
        )
        return load().bind("cupy_malloc", ctypes.addressof(front), self, functools.partial(self._malloc, only_device))

    def _malloc(self, only_device: int | None, pool: Any, nbytes: int) -> Any:
        nbytes, device = count(nbytes, "nbytes"), runtime.getDevice()
        if only_device not in (None, device):
            raise ValueError(
                f"malloc: this pool serves cuda:{only_device}, but cuda:{device} is current: "
                'use a "cuda" pool, which serves every device'
            )
        size, hooks = round_up(nbytes, DeviceSegments.unit), current_hooks()
        for hook in hooks:
            hook.malloc_preprocess(device_id=device, size=nbytes, mem_size=size)
        memory = PoolMemory()
        memory.owner, memory.device_id = self, device
        try:
            self.on(device)
            if size:
                block = self.allocate(memory, nbytes, device, get_current_stream(device))
                memory.ptr, memory.size = block.address, size
        finally:
            for hook in hooks:
                hook.malloc_postprocess(
                    device_id=device, size=nbytes, mem_size=size, mem_ptr=memory.ptr, pmem_id=memory.ptr and id(memory)
                )
        return MemoryPointer(memory, 0)

    def allocate(self, holder: Any, nbytes: int, device: int, stream: Any) -> Block:
        """Gives an empty holder a block for a stream. If the stream is capturing, the block is its graph's."""
        streams = self.on(device)
        work_queue, capturing = streams.of(stream), is_capturing(stream)
        self.observers.note_capture(threading.get_ident(), capturing)
        if capturing:
            return streams.arena.allocate(
                holder, nbytes, work_queue, streams.graphs.of(stream).spaces.setdefault(work_queue, Space())
            )
        streams.graphs.release_dropped()
        return call_relaxed(streams.arena.allocate, holder, nbytes, work_queue)


def _before_free(owner: int, address: int, pmem_id: int) -> Callable[[], None]:
    """The core calls this before it frees CuPy's memory, if there are hooks or a capture may be going on."""
    devices: Devices = ctypes.cast(owner, ctypes.py_object).value
    block, device = Block.from_address(address), CupyMemory.from_address(pmem_id + HEAD).device_id
    streams = devices.streams[device]
    hooks = [] if streams.arena.abandoned else current_hooks()
    facts = {"device_id": device, "mem_size": block.size, "mem_ptr": block.address, "pmem_id": pmem_id}
    stream = get_current_stream() if streams.arena.state.capturing and not streams.arena.abandoned else None
    if stream and is_capturing(stream) and block.extent.space not in streams.graphs.of(stream).spaces.values():
        devices.observers.freed(streams.arena.state, block)
        streams.graphs.pin(block, stream)  # it is older than the capture, which may have used it
    for hook in hooks:
        hook.free_preprocess(**facts)

    def after_free() -> None:
        for hook in hooks:
            hook.free_postprocess(**facts)

    return after_free


_BEFORE_FREE = keep_for_ever(_before_free)
