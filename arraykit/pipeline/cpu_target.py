"""Making a batch on the CPU: a worker takes a few samples from their bytes to their slots, within its cache."""

import threading
import time
from collections.abc import Generator

import numpy as np

from arraykit.kernels.cpu.addresses import STREAM_BYTES
from arraykit.memory import TensorPool, outputs
from arraykit.ops.samples import Buffer, aligned
from arraykit.pipeline.arrangement import Arrangement
from arraykit.pipeline.scheduler import Stage
from arraykit.pipeline.targets import Failures, Made
from arraykit.pipeline.timing import Clock


class _Scratch(threading.local):
    """One worker's memory for everything that is not an output."""

    def __init__(self) -> None:
        self._whole = Buffer.of(np.empty(0, np.uint8))

    def buffers(self, spans: dict[int, tuple[int, int]]) -> dict[int, Buffer]:
        """A buffer for each range of offsets."""
        nbytes = sum(aligned(stop - start) for start, stop in spans.values())
        if nbytes > self._whole.memory.size:
            self._whole = Buffer.of(outputs.empty((nbytes + nbytes // 4,), np.uint8, "cpu"))
        buffers, at = {}, 0
        for index, (start, stop) in spans.items():
            buffers[index] = Buffer(self._whole.memory, start - at, self._whole.address - start + at)
            at += aligned(stop - start)
        return buffers


class CpuTarget:
    stream = None

    def __init__(self, pool: TensorPool | None, clock: Clock) -> None:
        self._pool, self._clock, self._scratch = pool, clock, _Scratch()

    def make(
        self, batch: Arrangement, numbers: list[np.ndarray], failures: Failures
    ) -> Generator[Stage, None, Made | None]:
        values, placements = batch.plan.values, batch.placements
        arrays = {
            i: outputs.empty(batch.array_shapes[i], values[i].spec.dtype, "cpu", self._pool) for i in batch.outputs
        }
        results = {index: Buffer.of(array) for index, array in arrays.items()}
        ragged = [arrays[index] for index in arrays if batch.is_ragged(index)]
        read_again = {value.source for value in values}
        streamed = {
            index for index, array in arrays.items() if array.nbytes >= STREAM_BYTES and index not in read_again
        }
        bounds = {i: (p.offsets.tolist(), p.ends.tolist()) for i, p in enumerate(placements) if i not in arrays}

        def process(start: int, stop: int) -> None:
            now = time.perf_counter()
            buffers = results | self._scratch.buffers(
                {i: (begins[start], ends[stop - 1]) for i, (begins, ends) in bounds.items()}
            )
            for index, loading in batch.loadings.items():
                failures.update(loading.load(placements[index], buffers[index], start, stop))
            now = self._clock.charge("decode", now)
            if failures:  # the batch will be made again
                return
            for array in ragged:
                array[start:stop] = 0
            for index, work in batch.works.items():
                work.on_cpu(buffers[values[index].source], buffers[index], start, stop, index in streamed)
            self._clock.charge("process", now)

        yield Stage(process, batch.chunks())
        return None if failures else Made(arrays, list(numbers))

    def deliver(self, made: Made) -> None:
        pass
