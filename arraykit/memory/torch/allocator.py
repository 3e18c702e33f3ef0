"""The pool as torch's allocator. Importing this imports torch.

torch calls the compiled functions of `arraykit.memory.core.tensors`, which come here for what idle memory cannot
serve. It refuses most questions about a plugged-in allocator, so the functions behind them are replaced as well.
"""

import ctypes
import functools
import os
import warnings
from collections.abc import Callable
from typing import Any

import torch
from cuda.bindings import driver

from arraykit.device import on_device, relaxed_capture
from arraykit.memory.core.library import keep_for_ever, load
from arraykit.memory.core.records import Block, TorchDevice, TorchFront
from arraykit.memory.core.tensors import BUCKETS, DEVICES
from arraykit.memory.cuda import graphs
from arraykit.memory.cuda.cupy_allocator import Devices
from arraykit.memory.cuda.driver_calls import checked
from arraykit.memory.cuda.streams import BareStream, is_capturing
from arraykit.memory.pool import TensorPool, resource_of
from arraykit.memory.torch.errors import Errors
from arraykit.memory.torch.queries import Queries

_C: Any = torch._C
_installed: list["_Allocator"] = []
_external: set[int] = set()  # the handles of streams that torch has only borrowed. Its own are never destroyed


class _Allocator:
    """The Python half of torch's allocator. It is never freed, since tensors may die after the interpreter."""

    def __init__(self, devices: Devices, errors: Errors) -> None:
        self._devices = devices
        self._errors = errors
        self._core = load()
        self._buckets = (ctypes.c_int64 * BUCKETS)()
        self.counters = (TorchDevice * DEVICES)()
        self.front = TorchFront(
            buckets=ctypes.addressof(self._buckets),
            devices=ctypes.addressof(self.counters),
            allocate=keep_for_ever(self._allocate),
            declare=keep_for_ever(self._declare),
            raise_later=self._core.addresses["raise_later"],
            throw_bad_alloc=errors.throw_bad_alloc,
        )
        os.register_at_fork(after_in_child=lambda: setattr(self.front, "lock", 0))

    def _allocate(self, nbytes: int, device: int, handle: int) -> tuple[Any, ...]:
        """Return ``(lease,)``, whose block the core takes over; or else a C function that throws, and its arguments."""
        try:
            with on_device(device), relaxed_capture():  # torch captures in the mode that forbids growth
                self.counters[device].arena = self._devices.on(device).arena.state
                lease = self._core.Lease()
                self._devices.allocate(lease, nbytes % (1 << 64), device, _stream(handle, device))  # it is unsigned
        except Exception as error:
            return self._errors.to_throw(error)
        return (lease,)

    def _declare(self, address: int, handle: int, _: int) -> None:
        block = Block.from_address(address)
        device, streams = next(
            each for each in self._devices.streams.items() if each[1].arena.state == block.extent.arena
        )
        with on_device(device), relaxed_capture():
            if is_capturing(stream := _stream(handle, device)):
                streams.graphs.pin(block, stream)
            else:
                streams.declare_block(block, _stream(handle, _device_of(handle)))


def _stream(handle: int, device: int) -> BareStream:
    return BareStream(handle, device, lasts=handle not in _external)


def _device_of(handle: int) -> int:
    """A stream's device. That of a default stream is the current one."""
    checked(driver.cuCtxPushCurrent(checked(driver.cuStreamGetCtx(handle))))
    try:
        return int(checked(driver.cuCtxGetDevice()))
    finally:
        driver.cuCtxPopCurrent()


def put_in_place(pool: TensorPool, pool_on: Callable[[str], TensorPool]) -> None:
    """Make ``pool`` torch's allocator, unless it is already.

    ``pool_on(device)`` gives that device's part of ``pool``.
    """
    if _installed:
        return
    if not hasattr(_C, "_cuda_customAllocator"):
        raise RuntimeError(f"torch=True needs a CUDA build of torch, got {torch.__version__}")
    resource: Any = resource_of(pool)
    core, allocator = load(), _Allocator(resource.devices, Errors(torch))
    keep_for_ever(allocator)
    core.set_torch_front(allocator.front)
    plugged = _C._cuda_customAllocator(core.addresses["torch_malloc"], core.addresses["torch_free"])
    plugged.set_record_stream_fn(core.addresses["torch_record_stream"])
    try:
        _C._cuda_changeCurrentAllocator(plugged)
    except RuntimeError as error:
        raise RuntimeError(
            "torch=True comes too late, since torch has used CUDA already: call install() before that, "
            "or start the program with 'arraykit run --torch'"
        ) from error
    _installed.append(allocator)
    Queries(pool, allocator.counters, pool_on).put_in_place()
    _watch_external_streams()
    _watch_graphs()
    _refuse_cudnn_benchmark()


def _wrap(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replaces an attribute of torch by the decorated function, which gets the original first."""

    def replace(wrapper: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapped(*arguments: Any, **keywords: Any) -> Any:
            return wrapper(original, *arguments, **keywords)

        setattr(owner, name, wrapped)

    return replace


def _watch_external_streams() -> None:
    def note(make: Any, *arguments: Any, **keywords: Any) -> Any:
        stream = make(*arguments, **keywords)
        _external.add(stream.cuda_stream)
        return stream

    _wrap(torch.cuda.ExternalStream, "__new__")(note)
    _wrap(torch.cuda, "get_stream_from_external")(note)


def _watch_graphs() -> None:
    """Wrap torch's capture calls, so that a graph's memory is kept until the graph is reset or dies."""

    @_wrap(torch.cuda.CUDAGraph, "capture_begin")
    def capture_begin(begin: Any, *arguments: Any, **keywords: Any) -> None:
        stream = torch.cuda.current_stream()
        with graphs.beginning_capture(stream.cuda_stream, stream):
            begin(*arguments, **keywords)

    @_wrap(torch.cuda.CUDAGraph, "capture_end")
    def capture_end(end: Any, graph: Any) -> None:
        with graphs.ending_capture(torch.cuda.current_stream().cuda_stream) as witness:
            graph._arraykit_witness = witness
            end(graph)

    @_wrap(torch.cuda.CUDAGraph, "reset")
    def reset(reset: Any, graph: Any) -> None:
        reset(graph)
        graph._arraykit_witness = None


def _refuse_cudnn_benchmark() -> None:
    """Keep cuDNN's benchmark off: it makes a C++ call that a plugged-in allocator answers with an error."""
    switch = _C._set_cudnn_benchmark

    def set_benchmark(enabled: bool) -> None:
        if enabled:
            warnings.warn(
                "torch.backends.cudnn.benchmark stays off: torch cannot benchmark convolutions on another allocator "
                "than its own. cuDNN chooses by its heuristics",
                stacklevel=3,
            )
        switch(False)

    set_benchmark(_C._get_cudnn_benchmark())
    _C._set_cudnn_benchmark = set_benchmark
    cudnn = torch.backends.cudnn
    type(cudnn).benchmark = torch.backends.ContextProp(_C._get_cudnn_benchmark, set_benchmark)
