"""CUDA streams as lanes: one lazy event each, and an identity that outlives the handle."""

import threading
from typing import Any

import cupy
from cuda.bindings import driver
from cupy.cuda import runtime

from arraykit.memory.arena import Arena
from arraykit.memory.blocks import Block, Lane, Mark
from arraykit.memory.cuda_calls import checked, on_device
from arraykit.memory.graphs import Graphs

_LEGACY = runtime.streamLegacy
_PER_THREAD = runtime.streamPerThread
_ACTIVE = driver.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_ACTIVE
_KEPT_STREAMS = 32  # beyond this many, streams without a live block are let go


def as_stream(stream: Any) -> Any:
    if isinstance(stream, cupy.cuda.Stream | cupy.cuda.ExternalStream):
        return stream
    if hasattr(stream, "__cuda_stream__"):
        return cupy.cuda.Stream.from_external(stream)
    raise TypeError(f"stream must be a CuPy stream or have __cuda_stream__, got {stream!r}")


def is_capturing(stream: Any) -> bool:
    """Never raises, as CuPy's own does once a capture is spoiled."""
    return stream.ptr > _LEGACY and driver.cuStreamIsCapturing(stream.ptr)[1] == _ACTIVE


def _identity(handle: int) -> object:
    """What tells a live stream from every other that has had its handle, or will.

    The driver refuses a capturing stream's id, and may spoil the capture. Meanwhile the stream is another one.
    """
    if driver.cuStreamIsCapturing(handle)[1]:
        return handle, int(driver.cuStreamGetCaptureInfo(handle)[2])
    return int(checked(driver.cuStreamGetId(handle)))


class StreamLane(Lane):
    """A stream that we keep alive, so that its event can be recorded at any later time.

    A bare handle may be destroyed or reissued behind our back. It is touched only while a caller
    presents it; otherwise its work is waited for with the whole device's, on the host.
    """

    handle: int

    def __init__(self, table: "Lanes", device: int, handle: int, identity: object = None) -> None:
        super().__init__()
        self.device = device
        self.handle = handle
        self.identity = identity  # None for the default streams, which never die
        self.stream: Any = None
        self.reachable = identity is None
        self.mark = {self: 1}
        self.table = table
        self.arena = table.arena
        self._recorded = 0  # the number that the event stands for
        self._event: Any = None
        self._followed: Mark = {}  # for each other lane, the latest event that this one comes after
        # Handle 2 is another stream in each thread. The legacy stream waits for all of them.
        self._target = _LEGACY if handle == _PER_THREAD else handle

    def follow(self, mark: Mark) -> None:
        for lane, number in mark.items():
            if lane is self or number <= lane.finished or number <= self._followed.get(lane, 0):
                continue
            if number <= lane._recorded or lane._record_if_alive():
                runtime.streamWaitEvent(self.handle, lane._event.ptr)
                self._followed[lane] = lane._recorded
            else:
                lane.wait(number)

    def join(self, mark: Mark, other: Mark) -> Mark:
        """Drops what this lane comes after: its next event covers that too."""
        followed = self._followed
        for lane, number in other.items():
            if number > lane.finished and number > mark.get(lane, 0) and number > followed.get(lane, 0):
                mark = mark | {lane: number}
        return mark

    def can_wait(self, number: int) -> bool:
        return number <= self._recorded or not self.capturing()

    def capturing(self) -> bool:
        if not self.alive():
            return self.table.any_capturing()
        with on_device(self.device):
            # For the legacy stream, a blocking stream's capture shows as an error.
            error, status = driver.cuStreamIsCapturing(self._target)
        return bool(error or status)

    def poll(self, number: int) -> bool:
        if number <= self.finished:
            return True
        in_flight = self.in_flight()
        if number > self.finished and self.alive() and not self.capturing():
            with on_device(self.device):
                idle = self.handle != _PER_THREAD and runtime.streamQuery(self.handle) == 0
            if idle:
                self._finish_all()
            elif not in_flight:
                self._record()
        return number <= self.finished

    def wait(self, number: int) -> None:
        if number <= self._recorded or self._record_if_alive():
            self._event.synchronize()
            self.finished = self._recorded
        else:
            with on_device(self.device):
                runtime.deviceSynchronize()
            self._finish_all()

    def presented(self) -> None:
        """A caller vouches for the handle: for a bare one, the only chance to cover earlier frees."""
        if not self.reachable and not self.in_flight():
            self._record()

    def keep(self, stream: Any) -> None:
        """Keeps the stream alive, if this object does."""
        if self.identity is not None and isinstance(stream, cupy.cuda.Stream):
            self.stream, self.reachable = stream, True

    def _record(self) -> None:
        """Records the next event. The stream is alive and is not capturing."""
        with on_device(self.device):
            if self._event is None:
                self._event = cupy.cuda.Event(disable_timing=True)
            runtime.eventRecord(self._event.ptr, self._target)
        self._recorded = self.mark[self]
        self.mark = {self: self._recorded + 1}

    def let_go(self) -> None:
        """Covers the stream's work with a last event, and stops keeping it alive."""
        self._record_if_alive()
        self.stream = None
        self.reachable = self.identity is None

    def forget_finished(self) -> None:
        self._followed = {lane: n for lane, n in self._followed.items() if n > lane.finished}

    def in_flight(self) -> bool:
        """Whether the event is recorded and not complete. To record over it could put it off for ever."""
        if self._recorded > self.finished and self._event.done:
            self.finished = self._recorded
        return self._recorded > self.finished

    def _finish_all(self) -> None:
        self.finished = self.mark[self]
        self.mark = {self: self.finished + 1}

    def alive(self) -> bool:
        if self.stream is not None and not _is_cupys(self.stream) and self._closed():
            self.stream, self.reachable = None, False
        return self.reachable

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
    """Whether the handle lives exactly as long as this object."""
    return isinstance(stream, cupy.cuda.Stream) and stream._foreign_stream_ref is None


class Lanes:
    """The lanes of one arena. Guarded by the arena's lock, but the tables may be read without it."""

    def __init__(self, arena: Arena) -> None:
        self.known: dict[int, dict[int, StreamLane]] = {}  # device -> handle that cannot be reissued -> lane
        self.arena = arena
        self.graphs = Graphs(arena)
        self._by_identity: dict[tuple[int, object], StreamLane] = {}
        self._retired: list[StreamLane] = []
        self._thread = threading.local()
        self._sweep_at = _KEPT_STREAMS

    def of(self, stream: Any) -> StreamLane:
        """The lane of a stream, as the calling thread and the current device see it."""
        device, handle = stream.device_id, stream.ptr
        if device < 0:
            device = runtime.getDevice()
        known = self.known.setdefault(device, {})
        if lane := known.get(handle):
            return lane
        identity = None
        key: object = _LEGACY
        if handle == _PER_THREAD:
            key = self._thread.__dict__.setdefault("token", object())
            if lane := self._by_identity.get((device, key)):
                return lane
        elif handle > _PER_THREAD:
            with on_device(device):
                identity = _identity(handle)
            key = (identity,)
        with self.arena.lock:
            if (lane := self._by_identity.get((device, key))) is None:
                if len(self._by_identity) >= self._sweep_at:
                    with self.arena.books() as writable:
                        if writable:
                            self._sweep()
                lane = self._by_identity[device, key] = StreamLane(self, device, handle, identity)
                self.arena.lanes.add(lane)
            lane.keep(stream)
            if handle <= _LEGACY or (isinstance(identity, int) and _is_cupys(stream)):
                known[handle] = lane
        return lane

    def declare(self, block: Block, stream: Any, owner: object) -> None:
        """Notes that the stream uses a live block. If it is capturing, the graph keeps ``owner`` alive."""
        if is_capturing(stream):
            self.graphs.of(stream).owners.append(owner)
            return
        with self.arena.lock:
            lane = self.of(stream)
            self.arena.declare(block, lane)
            lane.presented()

    def unknown(self, device: int) -> StreamLane:
        """A lane for work that may be on any stream of the device."""
        with self.arena.lock:
            if (lane := self._by_identity.get((device, None))) is None:
                lane = self._by_identity[device, None] = StreamLane(self, device, -1, identity=-1)
                self.arena.lanes.add(lane)
        return lane

    def any_capturing(self) -> bool:
        """Whether a wait for the whole device would spoil a capture that we can see."""
        lanes = list(self._by_identity.values())
        return is_capturing(cupy.cuda.get_current_stream()) or any(lane.alive() and lane.capturing() for lane in lanes)

    def _sweep(self) -> None:
        """Lets go of the streams that no block refers to."""
        busy = self.arena.busy_lanes()
        for key, lane in list(self._by_identity.items()):
            if lane not in busy and lane.handle > _LEGACY and not lane.capturing():
                del self._by_identity[key]
                self.known[lane.device].pop(lane.handle, None)
                self.arena.lanes.discard(lane)
                lane.let_go()
                self._retired.append(lane)
        self._retired = [lane for lane in self._retired if lane.in_flight()]
        for lane in self._by_identity.values():
            lane.forget_finished()
        self._sweep_at = max(_KEPT_STREAMS, 2 * len(self._by_identity))
