"""Making a batch on the CPU: a worker takes a few samples from their bytes to their slots, within its cache."""

from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from arraykit.device import become_worker, require_cuda
from arraykit.errors import Failures
from arraykit.kernels.cpu.addresses import STREAM_BYTES
from arraykit.kernels.cpu.loop import clear_rows
from arraykit.memory import TensorPool, outputs
from arraykit.memory.handover import loans
from arraykit.ops.core.samples import Buffer, Room, aligned
from arraykit.pipeline.engine.arrangement import Arrangement
from arraykit.pipeline.engine.scheduler import Stage
from arraykit.pipeline.engine.targets import Made
from arraykit.pipeline.engine.timing import Clock
from arraykit.tasks import START, STOP, Late, Task, TaskList, ThreadMemory, noting_python


class _Scratch(NamedTuple):
    """A ``Room`` that holds only the current chunk, in the scratch memory of the thread that took the chunk."""

    memory: ThreadMemory
    place: int
    """Where in that memory the chunk starts."""
    nbytes: int
    """The size of that whole memory."""
    offsets: np.ndarray
    """The samples' offsets, as if the whole batch were there."""

    @property
    def address(self) -> Late:
        return Late(self.place, origins=self.offsets, memory=self.memory, nbytes=self.nbytes)

    def at(self, start: int) -> Buffer:
        return Buffer.of(self.memory.at_least(self.nbytes), int(self.offsets[start]) - self.place)


class CpuTarget:
    """The ``Target`` that computes on the CPU, and delivers NumPy arrays."""

    stream = None

    def __init__(self, pool: TensorPool | None, clock: Clock, device_id: int = 0) -> None:
        """Pinned memory needs a GPU to be current: ``device_id``, or by default the one that the program has chosen."""
        self._pool = pool
        self._clock = clock
        self._scratch = ThreadMemory()
        self.is_pinned = pool is not None and pool.device == "pinned"
        self._gpu = (device_id or require_cuda().cuda.runtime.getDevice()) if self.is_pinned else 0

    def start_thread(self) -> None:
        if self.is_pinned:
            become_worker(self._gpu)

    def make(
        self, batch: Arrangement, numbers: list[np.ndarray], failures: Failures
    ) -> Generator[Stage, None, Made | None]:
        values = batch.plan.values
        placements = batch.placements
        if self.is_pinned:  # or the pool would grow for as long as the consumer is ahead of its GPU
            loans.wait_for(loans.holds()[:-1])
        arrays = {
            i: outputs.empty(batch.array_shapes[i], values[i].field.dtype, "cpu", self._pool) for i in batch.outputs
        }
        readings = [(source, values[index].phase) for index, sources in batch.sources.items() for source in sources]
        kept = {source for source, phase in readings if values[source].phase < phase} - arrays.keys()
        rooms: dict[int, Room] = {index: Buffer.of(array) for index, array in arrays.items()}
        rooms |= {i: Buffer.of(outputs.empty((int(placements[i].ends[-1]),), np.uint8, "cpu")) for i in kept}
        bounds = batch.chunks()
        between = self._add_scratch(batch, bounds, rooms)
        read_again = dict(readings)
        parts = {index: batch.by_channel(index) for index in batch.works}
        loaded_in_parts = {batch.sources[index][0] for index in parts if parts[index]}
        phases: dict[int, list[Task]] = {0: batch.load_tasks(rooms, failures, but=loaded_in_parts)}
        for index, work in batch.works.items():
            tasks = phases.setdefault(values[index].phase, [])
            array = arrays.get(index)
            if array is not None and batch.is_ragged(index):
                tasks.append(Task(clear_rows(), (array, START, STOP, array.nbytes // batch.count)))
            stream = array is not None and array.nbytes >= STREAM_BYTES and index not in read_again
            inputs = [rooms[source] for source in batch.sources[index]]
            own = []
            for loading, part in parts[index]:
                placement = placements[batch.sources[index][0]]._replace(shapes=loading.shapes)
                own += loading.tasks(placement, inputs[0], failures) + part.tasks(inputs, rooms[index], stream, between)
            own = own or work.tasks(inputs, rooms[index], stream, between)
            tasks += noting_python(own, batch.plan.in_python, index)
        for phase in sorted(phases):
            yield Stage.of(TaskList(phases[phase], bounds, self._clock.add))
            if failures:
                return None
        return Made(arrays, list(numbers))

    def _add_scratch(self, batch: Arrangement, bounds: np.ndarray, rooms: dict[int, Room]) -> Late:
        """Gives scratch space for one chunk to each value that has no room yet.

        Returns the address of the scratch space that passes use internally.
        """
        starts, lasts = bounds[:-1], bounds[1:] - 1
        nbytes = aligned(int((lasts - starts).max() + 1) * batch.between_bytes())
        places = {}
        for index, placement in enumerate(batch.placements):
            if index not in rooms and batch.is_held(index):
                places[index] = nbytes
                nbytes += aligned(int((placement.ends[lasts] - placement.offsets[starts]).max()))
        nbytes = max(nbytes, 1)
        for index, place in places.items():
            rooms[index] = _Scratch(self._scratch, place, nbytes, batch.placements[index].offsets)
        return Late(memory=self._scratch, nbytes=nbytes)

    def deliver(self, made: Made) -> None:
        """Does nothing, since pinned outputs were already lent as they were allocated."""
