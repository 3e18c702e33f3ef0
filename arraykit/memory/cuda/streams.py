"""CUDA streams as work queues. Each has one event, recorded on demand, and an identity that outlives its handle."""

import threading
from typing import Any, NamedTuple

import cupy
from cuda.bindings import driver
from cupy.cuda import runtime

from arraykit.device import on_device
from arraykit.memory.core.library import hold_of
from arraykit.memory.core.records import Block
from arraykit.memory.cuda.driver_calls import checked
from arraykit.memory.cuda.graphs import Graphs, a_capture_is_open
from arraykit.memory.handover import ordering
from arraykit.memory.policy.arena import Arena
from arraykit.memory.policy.work_queues import Mark, WorkQueue

_LEGACY = runtime.streamLegacy
_PER_THREAD = runtime.streamPerThread
_ACTIVE = driver.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_ACTIVE
_KEPT_STREAMS = 32  # beyond this many, streams without a live block are let go


class BareStream(NamedTuple):
    """Another library's stream, of which we have only the handle. The fields are named as in CuPy's streams."""

    ptr: int
    device_id: int
    lasts: bool
    """Whether the stream is never destroyed."""


def as_stream(stream: Any) -> Any:
    if isinstance(stream, cupy.cuda.Stream | cupy.cuda.ExternalStream):
        return stream
    if hasattr(stream, "__cuda_stream__"):
        return cupy.cuda.Stream.from_external(stream)
    raise TypeError(f"stream must be a CuPy stream or have __cuda_stream__, got {stream!r}")


def is_capturing(stream: Any) -> bool:
    """Whether a graph is being captured on the stream.

    Unlike CuPy's method, this does not raise for a spoiled capture.
    """
    return stream.ptr > _LEGACY and driver.cuStreamIsCapturing(stream.ptr)[1] == _ACTIVE


def _identity(handle: int) -> object:
    """Return a value that tells a live stream from every other that has had its handle, or will have.

    Asking the driver for a capturing stream's id fails, and may spoil the capture. So during a capture the stream
    counts as another one, known by the capture's id.
    """
    if driver.cuStreamIsCapturing(handle)[1]:
        return handle, int(driver.cuStreamGetCaptureInfo(handle)[2])
    return int(checked(driver.cuStreamGetId(handle)))


class StreamQueue(WorkQueue):
    """The work queue of a CUDA stream. It keeps the stream alive, so that its event can be recorded at any later time.

    A bare handle may be destroyed or reissued without our knowing. It is used only during a call that passes it to us.
    At other times, the host waits for the whole device in place of that stream.
    """

    handle: int

    def __init__(self, table: "StreamTable", device: int, handle: int, identity: object = None) -> None:
        super().__init__()
        self.device = device
        self.handle = handle
        self.identity = identity  # None for streams that never die, as the default ones
        self.stream: Any = None
        self.table = table
        self._event: Any = None
        record = self.record
        record.upcoming = 1
        record.handle = handle
        # Handle 2 is another stream in each thread. The legacy stream waits for all of them.
        record.target = _LEGACY if handle == _PER_THREAD else handle
        self._set_stream(None)

    def follow(self, mark: Mark) -> None:
        core = self.table.arena.core
        for work_queue, number in mark.items():
            if not core.must_follow(self.record, work_queue.record, number):
                continue
            if number <= work_queue.record.recorded or work_queue._record_if_alive():
                with on_device(self.device):
                    runtime.streamWaitEvent(self.handle, work_queue._event.ptr)
                core.note_followed(self.record, work_queue.record)
            else:
                work_queue.wait(number)

    def capturing(self) -> bool:
        if not self.alive():
            return self.table.any_capturing(self.device)
        with on_device(self.device):
            # For the legacy stream, a blocking stream's capture shows as an error.
            error, status = driver.cuStreamIsCapturing(self.record.target)
        return bool(error or status)

    def poll(self, number: int) -> bool:
        record = self.record
        if number <= record.finished:
            return True
        in_flight = self.in_flight()
        if number > record.finished and self.alive() and not self.capturing():
            with on_device(self.device):
                idle = self.handle != _PER_THREAD and runtime.streamQuery(self.handle) == 0
            if idle:
                self._finish_all()
            elif not in_flight:
                self._record()
        return number <= record.finished

    def wait(self, number: int) -> None:
        if number <= self.record.recorded or self._record_if_alive():
            with on_device(self.device):
                self._event.synchronize()
            self.record.finished = self.record.recorded
        else:
            with on_device(self.device):
                runtime.deviceSynchronize()
            self._finish_all()

    def presented(self) -> None:
        """Note that a caller has just passed the handle.

        For a bare one, this is the only safe time to record an event.
        """
        if not self.record.reachable and not self.in_flight():
            self._record()

    def keep(self, stream: Any) -> None:
        """Hold a reference to ``stream``, if it is a CuPy stream that could be destroyed."""
        if self.identity is not None and isinstance(stream, cupy.cuda.Stream):
            self._set_stream(stream)

    def let_go(self) -> None:
        """Covers the stream's work with a last event, and stops keeping it alive."""
        self._record_if_alive()
        self._set_stream(None)

    def in_flight(self) -> bool:
        """Whether the event is recorded and not complete.

        Recording it again and again could put off its end for ever.
        """
        record = self.record
        if record.recorded > record.finished:
            with on_device(self.device):
                if self._event.done:
                    record.finished = record.recorded
        return record.recorded > record.finished

    def alive(self) -> bool:
        """Whether the handle is still safe to use."""
        if self.stream is not None and not _is_cupys(self.stream) and self._closed():
            self._set_stream(None)
        return bool(self.record.reachable)

    def _set_stream(self, stream: Any) -> None:
        lasts = self.identity is None
        direct = self.device == self.table.device and (lasts or _is_cupys(stream))
        self.record.direct, self.record.reachable, self.stream = direct, lasts or stream is not None, stream

    def _record(self) -> None:
        """Records the upcoming event. The stream is alive and is not capturing."""
        record = self.record
        with on_device(self.device):
            if self._event is None:
                event = cupy.cuda.Event(disable_timing=True)
                self._event, record.event = event, event.ptr
            runtime.eventRecord(record.event, record.target)
        record.recorded, record.upcoming = record.upcoming, record.upcoming + 1

    def _finish_all(self) -> None:
        record = self.record
        record.finished, record.upcoming = record.upcoming, record.upcoming + 1

    def _closed(self) -> bool:
        """Whether another library's stream is gone. Its owner is asked first: the driver may crash on a dead handle."""
        try:
            if self.stream._foreign_stream_ref.__cuda_stream__()[1] != self.handle:
                return True
            with on_device(self.device):
                return not driver.cuStreamIsCapturing(self.handle)[1] and _identity(self.handle) != self.identity
        except Exception:  # each library has its own way to say so
            return True

    def _record_if_alive(self) -> bool:
        if alive := self.alive():
            self._record()
        return alive


def _is_cupys(stream: Any) -> bool:
    """Whether CuPy owns the stream, so that its handle lives exactly as long as the object ``stream``."""
    return isinstance(stream, cupy.cuda.Stream) and stream._foreign_stream_ref is None


class StreamTable:
    """The work queues of the streams that use one arena. Changes need the arena's lock; reading needs none."""

    def __init__(self, arena: Arena, device: int | None) -> None:
        """``device`` is the arena's, or None for pinned memory."""
        self.arena = arena
        self.device = device
        self.graphs = Graphs(arena, self.any_capturing)
        self._known: dict[tuple[int, int], StreamQueue] = {}  # by the device, and a handle that cannot be reissued
        self._by_identity: dict[tuple[int, object], StreamQueue] = {}
        self._thread = threading.local()
        self._sweep_at = _KEPT_STREAMS

    def of(self, stream: Any) -> StreamQueue:
        """The work queue of a CuPy stream or a ``BareStream``, as the calling thread and the current device see it."""
        device, handle = stream.device_id, stream.ptr
        if device < 0:
            device = runtime.getDevice()
        if work_queue := self._known.get((device, handle)):
            return work_queue
        core, identity = self.arena.core, None
        name: object
        if handle == _PER_THREAD:
            name, key = self._thread.__dict__.setdefault("token", object()), core.key_of_this_thread()
        elif handle <= _LEGACY or (isinstance(stream, BareStream) and stream.lasts):
            name = key = max(handle, _LEGACY)
        else:
            with on_device(device):
                identity = _identity(handle)
            name, key = (identity,), 0
            if isinstance(identity, int):
                key = handle if _is_cupys(stream) else core.key_of_stream_id(identity)
        with self.arena.lock:
            if (work_queue := self._by_identity.get((device, name))) is None:
                if len(self._by_identity) >= self._sweep_at:
                    self.arena.holding(self._sweep)
                work_queue = self._by_identity[device, name] = StreamQueue(self, device, handle, identity)
            work_queue.keep(stream)
            if device == self.device:
                work_queue.key = key
            if key > 0:
                self._known[device, handle] = work_queue
        return work_queue

    def declare(self, holder: Any, stream: Any) -> None:
        """Notes that the stream uses a holder's block. If it is capturing, the graph keeps the holder alive."""
        if is_capturing(stream):
            self.graphs.of(stream).owners.append(holder)
        else:
            self.declare_block(hold_of(holder).block, stream)

    def declare_block(self, block: Block, stream: Any) -> None:
        """Notes that a stream which is not capturing uses a live block."""
        with self.arena.lock:
            self.arena.read(self._declare, block, self.of(stream))

    def _declare(self, block: Block, work_queue: StreamQueue) -> None:
        self.arena.declare(block, work_queue)
        work_queue.presented()

    def unknown(self, device: int) -> StreamQueue:
        """A work queue for work that may be on any stream of the device."""
        with self.arena.lock:
            if (work_queue := self._by_identity.get((device, None))) is None:
                work_queue = self._by_identity[device, None] = StreamQueue(self, device, -1, identity=-1)
        return work_queue

    def any_capturing(self, device: int) -> bool:
        """Whether a wait for the whole device would spoil a capture that we can see."""
        with on_device(device):
            if a_capture_is_open() or ordering.sees_a_capture(device):
                return True
        return any(work_queue.alive() and work_queue.capturing() for work_queue in list(self._by_identity.values()))

    def _sweep(self) -> None:
        """Lets go of the streams that no block refers to, and forgets the work queues that nothing refers to."""
        arena, core = self.arena, self.arena.core
        core.empty_lists(arena.state)
        awaited = {
            work_queue for donation in list(arena.donations.waiting.values()) for work_queue in donation.work_queues
        }
        for name, work_queue in list(self._by_identity.items()):
            if not (
                work_queue.record.blocks
                or work_queue in awaited
                or work_queue.handle <= _LEGACY
                or work_queue.capturing()
            ):
                del self._by_identity[name]
                if self._known.get((work_queue.device, work_queue.handle)) is work_queue:
                    del self._known[work_queue.device, work_queue.handle]
                work_queue.key = 0
                core.set_key(arena.state, work_queue.record, 0)
                core.forget_followed(work_queue.record, True)
                work_queue.let_go()
        current = {*self._by_identity.values(), arena.host}
        retired = [
            work_queue
            for work_queue in arena.ranges.work_queues.values()
            if isinstance(work_queue, StreamQueue) and work_queue not in current
        ]
        finished = [work_queue.record for work_queue in retired if not work_queue.in_flight()]
        arena.ranges.forget_followed()
        for record in finished:
            if not (record.blocks or record.marks or record.followed):
                del arena.ranges.work_queues[record]
        self._sweep_at = max(_KEPT_STREAMS, 2 * len(self._by_identity))
