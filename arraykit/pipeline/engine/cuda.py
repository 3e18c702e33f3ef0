"""Making a batch on a GPU: workers fill one pinned buffer, then one copy and the fused launches run on one stream."""

import collections
import contextlib
import dataclasses
import time
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import numpy as np

from arraykit.device import Array, address_of, become_worker, on_device, require_cuda, resolve
from arraykit.errors import Failures
from arraykit.locks import new_lock
from arraykit.memory import TensorPool, default_pool, outputs
from arraykit.memory.handover import loans
from arraykit.ops.core.samples import Buffer, aligned
from arraykit.pipeline.engine.arrangement import Arrangement
from arraykit.pipeline.engine.cpu import CpuTarget
from arraykit.pipeline.engine.scheduler import Stage
from arraykit.pipeline.engine.targets import Made
from arraykit.pipeline.engine.timing import Clock
from arraykit.pipeline.graph.nodes import Settings
from arraykit.sources.contracts import EncodedLoading
from arraykit.tasks import TaskList, noting_python


@dataclasses.dataclass
class _Staging:
    """A pinned buffer, which one batch at a time fills and uploads."""

    memory: np.ndarray | None = None


class _Staged(NamedTuple):
    """Where a batch's parts lie in its pinned buffer. They have the same offsets on the GPU."""

    address: int
    spans: list[tuple[int, int]]
    """The start and the end of each run that is uploaded."""
    starts: dict[int, int]
    """The offset of each pass's table and of each source's samples, by the index of the value."""
    number_starts: list[int]


class _OnStream:
    """The base class of the targets that use a CUDA stream.

    A worker waits for each batch's GPU work before it calls the batch done. So a batch is ready for every stream of
    every library, and the consumer's thread waits for no event.
    """

    def __init__(self, settings: Settings, pool: TensorPool | None, clock: Clock) -> None:
        self._cupy = require_cuda()
        self._device = settings.device_id
        self._name = resolve(f"cuda:{settings.device_id}")
        self._pool = pool
        self._clock = clock
        with on_device(self._device):
            self.stream = self._cupy.cuda.Stream(non_blocking=True, priority=settings.default_cuda_stream_priority)

    def start_thread(self) -> None:
        become_worker(self._device)

    @contextlib.contextmanager
    def _active(self) -> Iterator[None]:
        with on_device(self._device), self.stream:
            yield

    def _empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return outputs.empty(shape, dtype, self._name, self._pool)

    @contextlib.contextmanager
    def _completed(self) -> Iterator[None]:
        """Waits, as the block ends, for the work that it queued. It waits after an error too, as that work reads our
        buffers.
        """
        try:
            yield
        finally:
            self.stream.record(self._cupy.cuda.Event(block=True, disable_timing=True)).synchronize()

    def deliver(self, made: Made) -> None:
        for array in (*made.values.values(), *made.numbers):
            if not isinstance(array, np.ndarray):
                outputs.deliver(array)


class UploadingTarget(_OnStream):
    """Computes on the CPU, into pinned memory, and delivers on the GPU."""

    def __init__(self, settings: Settings, pool: TensorPool | None, clock: Clock) -> None:
        super().__init__(settings, pool, clock)
        self._host = CpuTarget(default_pool("pinned"), clock, settings.device_id)

    def make(
        self, batch: Arrangement, numbers: list[np.ndarray], failures: Failures
    ) -> Generator[Stage, None, Made | None]:
        earlier = loans.holds()
        staged = yield from self._host.make(batch, numbers, failures)
        if staged is None:
            return None
        yield Stage(lambda: loans.wait_for(earlier), gated=True)
        now = time.perf_counter()
        arrays = {}
        with self._active(), self._completed():
            for index, array in staged.values.items():
                arrays[index] = self._empty(array.shape, array.dtype)
                arrays[index].data.copy_from_host_async(address_of(array), array.nbytes)
            made = Made(arrays, [outputs.upload(array, self._pool) for array in numbers])
            self._clock.charge("transfer", now)
        return made


class CudaTarget(_OnStream):
    """The ``Target`` that runs the passes on a GPU.

    It reserves memory for a whole queue of batches at once, so only a batch that is the largest so far calls the
    driver.
    """

    def __init__(
        self, settings: Settings, pool: TensorPool | None, clock: Clock, to_host: bool, jobs: int, finished: int
    ) -> None:
        """Up to ``jobs`` batches are under way, of which ``finished`` may have their outputs."""
        super().__init__(settings, None if to_host else pool, clock)
        self._host_pool = (default_pool("pinned") if pool is None else pool) if to_host else None
        self._finished = finished
        self._expected_bytes = settings.bytes_per_sample * settings.batch_size
        self._lock = new_lock()  # guards the rest, and the order of work on the stream
        self._stagings = [_Staging() for _ in range(jobs)]
        self._idle = collections.deque(self._stagings)
        self._reserved = False
        self._uploaded: Array = None  # every batch is copied here; the stream's order keeps them apart

    def _borrow(self, staging: _Staging, nbytes: int) -> np.ndarray:
        with self._lock, self._active():
            if self._uploaded is None or nbytes > self._uploaded.size:
                # Replaced only once the larger one exists: batches that are already staged need it.
                self._uploaded = self._empty((max(nbytes + nbytes // 4, self._expected_bytes),), np.uint8)
                for each in self._stagings:
                    each.memory = None
                    each.memory = default_pool("pinned").empty(self._uploaded.shape, np.uint8)
            if staging.memory is None or staging.memory.size < nbytes:
                staging.memory = default_pool("pinned").empty(self._uploaded.shape, np.uint8)
            return staging.memory

    def make(
        self, batch: Arrangement, numbers: list[np.ndarray], failures: Failures
    ) -> Generator[Stage, None, Made | None]:
        staging = self._idle.popleft() if self._idle else _Staging()  # a job dropped by Ctrl-C may still hold one
        try:
            return (yield from self._make(staging, batch, numbers, failures))
        finally:
            self._idle.append(staging)

    def _make(
        self, staging: _Staging, batch: Arrangement, numbers: list[Array], failures: Failures
    ) -> Generator[Stage, None, Made | None]:
        earlier = loans.holds()  # these hold the memory of batches that the consumer has dropped
        tables = {index: table for index, work in batch.works.items() if (table := work.table()) is not None}
        packed = {index: loading for index, loading in batch.loadings.items() if isinstance(loading, EncodedLoading)}
        sizes = {index: int(batch.placements[index].ends[-1]) for index in batch.loadings if index not in packed}
        with self._active():
            own = [index for index, loading in batch.loadings.items() if loading.on_gpu]
            on_gpu = {index: Buffer.of(self._empty((sizes.pop(index),), np.uint8)) for index in own}
        # The staging buffer holds each pass's table, each source's samples, each packed source's room, and the numbers.
        rooms = sizes | {index: loading.reserve() for index, loading in packed.items()}
        lengths = [*(table.nbytes for table in tables.values()), *rooms.values(), *(array.nbytes for array in numbers)]
        offsets = np.cumsum([0, *map(aligned, lengths)]).tolist()
        starts = dict(zip([*tables, *rooms], offsets, strict=False))
        number_starts = offsets[len(tables) + len(rooms) :]
        memory = self._borrow(staging, offsets[-1])
        small = [*tables.values(), *numbers], [*(starts[index] for index in tables), *number_starts]
        for array, start in zip(*small, strict=False):
            memory[start : start + array.nbytes] = array.reshape(-1).view(np.uint8)
        buffers = on_gpu | {index: Buffer.of(memory, -starts[index]) for index in rooms}

        chunks = batch.chunks()
        loading = Stage.of(TaskList(batch.load_tasks(buffers, failures), chunks, self._clock.add))
        yield loading._replace(run=self._active()(loading.run)) if on_gpu else loading
        # The runs of it to upload. The first ends within the first packed source's room, if there is one.
        spans = [(starts[index], starts[index] + each.staged_bytes()) for index, each in packed.items()]
        spans[:1] = [(0, spans[0][1] if spans else number_starts[0])]
        staged = _Staged(address_of(memory), spans, starts, number_starts)

        made = None
        while (waiting := [index for index, each in packed.items() if each.needs_host()]) or not made:
            made = None  # the GPU has declined a row, which is rare, so the batch is simply made again
            for index in waiting:
                tasks = noting_python(packed[index].host_tasks(failures), batch.plan.in_python, index)
                yield Stage.of(TaskList(tasks, chunks, self._clock.add))
            if failures:
                return None
            yield Stage(lambda: loans.wait_for(earlier), gated=True)
            with self._active(), self._completed(), self._lock:
                made = self._queue(batch, staged, on_gpu, numbers)
        return made

    def _queue(self, batch: Arrangement, staged: _Staged, on_gpu: dict[int, Buffer], numbers: list[Array]) -> Made:
        """Queues all of a batch's copies and launches. ``on_gpu`` has the sources that have loaded there."""
        now = time.perf_counter()
        uploaded = self._uploaded.data
        for start, stop in staged.spans:
            (uploaded + start).copy_from_host_async(staged.address + start, stop - start)
        if self._host_pool is None:
            numbers = [self._empty(array.shape, array.dtype) for array in numbers]
            for array, start in zip(numbers, staged.number_starts, strict=False):
                array.data.copy_from_host_async(staged.address + start, array.nbytes)
        now = self._clock.charge("transfer", now)
        buffers = dict(on_gpu)
        for index, loading in batch.loadings.items():
            if isinstance(loading, EncodedLoading):
                placement = batch.placements[index]
                buffers[index] = Buffer.of(samples := self._scratch(int(placement.ends[-1])))
                loading.unpack(uploaded + staged.starts[index], placement, samples, self._scratch)
            elif index not in on_gpu:
                buffers[index] = Buffer.of(self._uploaded, -staged.starts[index])
        tables = {index: uploaded.ptr + start for index, start in staged.starts.items() if index in batch.works}
        arrays = self._launch(batch, buffers, tables)
        now = self._clock.charge("process", now)
        if self._host_pool is not None:
            arrays = {index: self._download(array, self._host_pool) for index, array in arrays.items()}
            self._clock.charge("transfer", now)
        return Made(arrays, list(numbers))

    def _scratch(self, nbytes: int) -> Array:
        return self._empty((nbytes,), np.uint8)

    def _launch(self, batch: Arrangement, buffers: dict[int, Buffer], tables: dict[int, int]) -> dict[int, Array]:
        values = batch.plan.values
        if not self._reserved:  # for the queue, the consumer's batch, and the one that it is letting go
            wanted = batch.outputs * (self._finished + 2)
            reserve = [self._empty(batch.array_shapes[index], values[index].field.dtype) for index in wanted]
            self._reserved = True
            del reserve  # so that the pool holds it
        arrays = {}
        for index, work in batch.works.items():
            array = self._empty(batch.array_shapes[index], values[index].field.dtype)
            if index in batch.outputs:
                arrays[index] = array
                if batch.is_ragged(index):
                    array.data.memset_async(0, array.nbytes)
            buffers[index] = Buffer.of(array)
            work.on_cuda([buffers[source] for source in batch.sources[index]], buffers[index], tables.get(index, 0))
        return arrays

    def _download(self, array: Array, pool: TensorPool) -> np.ndarray:
        result = outputs.empty(array.shape, array.dtype, "cpu", pool)
        array.data.copy_to_host_async(address_of(result), array.nbytes)
        return result
