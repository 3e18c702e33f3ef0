"""Keeping the memory that a captured CUDA graph uses. A graph stores raw addresses, so they cannot be reused meanwhile.

CuPy has no hook for the start of a capture or the death of a graph, so ``Stream.begin_capture`` and ``end_capture`` are
wrapped. A graph that is made in another way keeps its memory until ``release_graph``.
"""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import cupy
from cuda.bindings import driver
from cupy.cuda import runtime

from arraykit.device import is_worker, on_device, relaxed_capture
from arraykit.memory.core.records import Block, Space
from arraykit.memory.cuda.driver_calls import checked
from arraykit.memory.handover import loans
from arraykit.memory.handover.ordering import begun_captures
from arraykit.memory.policy.arena import Arena
from arraykit.memory.policy.work_queues import WorkQueue


@dataclass
class Capture:
    """The memory of one arena that is kept for one graph."""

    handle: int
    """The graph's handle."""
    device: int
    spaces: dict[WorkQueue, Space] = field(default_factory=dict)
    """Where blocks are placed during the capture. Its streams become parallel branches, so each has its own space."""
    pinned: list[Block] = field(default_factory=list)
    """Older blocks that the graph may use. They are not reused while it lives, even if they are freed."""
    owners: list[object] = field(default_factory=list)
    """Objects that keep other memory alive for the graph."""


_every: "weakref.WeakSet[Graphs]" = weakref.WeakSet()
_in_use: set["Graphs"] = set()  # a graph may outlive its pool, and still needs what is kept for it


def a_capture_is_open() -> bool:
    """Whether a capture that CuPy or torch began is still going on, on whichever thread."""
    return any(driver.cuStreamIsCapturing(handle)[1] for handle in list(begun_captures))


class Graphs:
    """The captures that have used one arena."""

    def __init__(self, arena: Arena, any_capturing: Callable[[int], bool]) -> None:
        self._arena = arena
        self._any_capturing = any_capturing
        self._captures: dict[int, Capture] = {}  # by the driver's id, which is never reissued
        self._dropped: set[int] = set()  # the ids of graphs that are gone. Any thread may add one
        _every.add(self)
        _wrap_cupy()

    def of(self, stream: Any) -> Capture:
        """The capture that the stream is part of."""
        result = driver.cuStreamGetCaptureInfo(stream.ptr)
        checked(result)
        _in_use.add(self)
        return self._captures.setdefault(int(result[2]), Capture(int(result[3]), runtime.getDevice()))

    def pin(self, block: Block, stream: Any) -> None:
        """Keeps a live block's memory for the graph that the stream is capturing, even once the block is freed."""
        pinned = self.of(stream).pinned
        self._arena.core.pin(block)
        pinned.append(block)

    def release(self, handle: int | None) -> None:
        """Takes back the memory of that graph, or of all, once every replay so far has run."""
        self._release([key for key, capture in list(self._captures.items()) if handle in (None, capture.handle)])

    def release_dropped(self) -> None:
        """Takes back the memory of graphs that are gone, unless the wait for their replays could spoil a capture."""
        if self._dropped and not (self._arena.abandoned or is_worker()):
            keys = list(self._dropped)
            if not any(map(self._any_capturing, self._devices_of(keys))):
                self._release(keys)

    def _devices_of(self, keys: list[int]) -> set[int]:
        return {capture.device for key in keys if (capture := self._captures.get(key))}

    def _release(self, keys: list[int]) -> None:
        for device in self._devices_of(keys):
            with on_device(device), relaxed_capture():
                runtime.deviceSynchronize()  # a replay may be on any stream
        self._arena.holding(self._forget, keys)

    def _forget(self, keys: list[int]) -> None:
        for key in keys:
            if capture := self._captures.get(key):
                capture.owners.clear()
                self._arena.end_graph(capture.spaces.values(), capture.pinned)
                del self._captures[key]
            self._dropped.discard(key)
        if not self._captures:
            _in_use.discard(self)

    def before_capture(self) -> None:
        """Release idle memory if it exceeds the room that is left: a capture needs new memory, and can release none."""
        self.release_dropped()
        arena = self._arena
        idle = arena.state.total - arena.state.used + arena.state.spilled
        if idle and not arena.abandoned and (device := arena.extents.segments.usage()):
            room = min(device.free, arena.state.limit - arena.state.total) if arena.state.limit else device.free
            if room < idle and not self._any_capturing(runtime.getDevice()):
                arena.trim()

    def after_capture(self, key: int, graph: object) -> None:
        """The capture's memory is kept until ``graph`` dies. If that is None, the capture has failed."""
        if not a_capture_is_open():
            self._arena.observers.note_no_capture()
        if key in self._captures:
            if graph is None:
                self._dropped.add(key)
            else:
                weakref.finalize(graph, self._dropped.add, key).atexit = False


@contextlib.contextmanager
def beginning_capture(handle: int, stream: object) -> Iterator[None]:
    """Surrounds the call that begins a capture on a stream."""
    if not a_capture_is_open():
        begun_captures.clear()
        loans.wait_for(loans.holds())  # their threads may be about to wait for the device, which spoils a capture
        for graphs in list(_every):
            graphs.before_capture()
    yield
    begun_captures[handle] = runtime.getDevice(), stream


class Witness:
    """An object that a graph owns, so that its death tells us that the graph can no longer be launched."""


@contextlib.contextmanager
def ending_capture(handle: int) -> Iterator[Witness]:
    """Surrounds the call that ends the capture on a stream."""
    result = driver.cuStreamGetCaptureInfo(handle)
    key = 0 if result[0] or not result[1] else int(result[2])
    witness = None
    try:
        yield (made := Witness())
        witness = made
    finally:
        # A call that was refused, as on the wrong stream, leaves the capture going on.
        if key and not driver.cuStreamIsCapturing(handle)[1]:
            begun_captures.pop(handle, None)
            for graphs in list(_every):
                graphs.after_capture(key, witness)


@functools.cache
def _wrap_cupy() -> None:
    streams = cupy.cuda.Stream.__base__
    begin, end = streams.begin_capture, streams.end_capture

    @functools.wraps(begin)
    def begin_capture(stream: Any, *arguments: Any, **keywords: Any) -> Any:
        with beginning_capture(stream.ptr, stream):
            return begin(stream, *arguments, **keywords)

    @functools.wraps(end)
    def end_capture(stream: Any) -> Any:
        with ending_capture(stream.ptr) as witness:
            graph = end(stream)
            # A graph takes no weak reference, but it owns this list, for the arguments of its host functions.
            (_unwatched if graph.host_funcargs is None else graph.host_funcargs).append(witness)
        return graph

    streams.begin_capture, streams.end_capture = begin_capture, end_capture


_unwatched: list[Witness] = []  # of graphs whose captures began behind CuPy's back
