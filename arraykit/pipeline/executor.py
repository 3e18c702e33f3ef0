"""Turning a plan and a position into a batch."""

import os
import time
from typing import Any, NamedTuple

import numpy as np

from arraykit.device import cuda_available, resolve
from arraykit.kernels.cpu.threads import get_num_threads
from arraykit.memory import TensorPool, default_pool
from arraykit.pipeline.batch import Batch
from arraykit.pipeline.cpu_target import CpuTarget
from arraykit.pipeline.cuda_target import CudaTarget, UploadingTarget
from arraykit.pipeline.errors import SampleError
from arraykit.pipeline.feeds import Feeds
from arraykit.pipeline.graph import Settings
from arraykit.pipeline.plan import Plan
from arraykit.pipeline.randomness import Keys
from arraykit.pipeline.sampler import Position, Sampler
from arraykit.pipeline.scheduler import Stage, Steps
from arraykit.pipeline.sources import Choice
from arraykit.pipeline.targets import Failures, Made, Target
from arraykit.pipeline.timing import Clock
from arraykit.types import MemoryType

MAX_SUBSTITUTES = 100
"""How many samples in a row may fail for one slot."""


class Request(NamedTuple):
    """All that a batch depends on, besides the plan."""

    seed: int
    position: Position
    constants: tuple[tuple[int, float], ...]


class Outcome(NamedTuple):
    batch: Batch
    made: Made
    skipped: list[str]


def thread_count(settings: Settings) -> int:
    """Unless it is given, the CPUs are shared among the processes that torchrun started on this machine."""
    return settings.num_threads or max(get_num_threads() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)


def compute_device(settings: Settings) -> str:
    return "cpu" if settings.rocal_cpu or not cuda_available() else resolve(f"cuda:{settings.device_id}")


def _queue_sizes(settings: Settings, uses_gpu: bool) -> tuple[int, int]:
    """How many batches are made ahead of time, and how many of those may have device memory."""
    if not (settings.exec_async and settings.exec_pipelined):
        return 0, 1
    staged, *finished = settings.prefetch_queue_depth
    return (staged + finished[0], finished[0]) if finished and uses_gpu else (staged, staged)


class Executor:
    def __init__(self, plan: Plan, feeds: Feeds, sampler: Sampler, settings: Settings, pool: TensorPool | None) -> None:
        self._plan, self._feeds, self._sampler, self._skips = plan, feeds, sampler, settings.on_error == "skip"
        self._classes = len(feeds.data.listing.classes) or int(feeds.data.listing.labels.max()) + 1
        self.clock, on_gpu = Clock(), compute_device(settings) != "cpu"
        # A pipeline that was meant for a GPU and found none runs on the CPU, in ordinary memory.
        memory = settings.output_memory_type if on_gpu or settings.rocal_cpu else None
        self.depth, self.gate = _queue_sizes(settings, uses_gpu=on_gpu or memory == MemoryType.DEVICE_MEMORY)
        self.target: Target
        if on_gpu:
            to_host = memory not in (None, MemoryType.DEVICE_MEMORY)
            self.target = CudaTarget(settings, pool, self.clock, to_host, max(self.depth, 1), self.gate)
        elif memory == MemoryType.DEVICE_MEMORY:
            self.target = UploadingTarget(settings, pool, self.clock)
        else:
            pinned = pool is None and memory == MemoryType.PINNED_MEMORY
            self.target = CpuTarget(default_pool("pinned") if pinned else pool, self.clock)
        # Every thread gets a share, since a network file system needs many reads under way.
        self._opened_together = min(-(-settings.batch_size // thread_count(settings)), 64)
        self._program = feeds.program(plan, self.target.stream if on_gpu else None)

    def make(self, request: Request) -> Steps:
        seed, position, constants = request
        self._feeds.check_constants(dict(constants))
        indices, draw_indices, padding = self._sampler.select(seed, position)
        indices, draw_indices, listing = indices.copy(), draw_indices.copy(), self._feeds.data.listing
        choice = Choice(
            indices, Keys(seed, position.epoch, draw_indices), dict(constants)
        )  # substitutes change both arrays
        samples: list[Any] = [None] * len(indices)
        attempts, skipped, unopened = np.zeros(len(indices), int), [], list(range(len(indices)))
        failures: Failures = {}

        def open_samples(start: int, stop: int) -> None:
            now, slots = time.perf_counter(), unopened[start:stop]
            for slot, sample in zip(slots, self._program.open(choice.part(slots)), strict=True):
                samples[slot] = sample
                if isinstance(sample, SampleError):
                    failures[slot] = sample
            self.clock.charge("load", now)

        while True:
            yield Stage(
                open_samples,
                [(start, start + self._opened_together) for start in range(0, len(unopened), self._opened_together)],
            )
            labels = listing.labels[indices]
            if not failures and (batch := self._program.arrange(samples, choice, failures)):
                numbers = batch.numbers(labels, self._classes)
                if made := (yield from self.target.make(batch, [labels, *numbers.values()], failures)):
                    break
            unopened = sorted(failures)
            for slot in unopened:
                if not self._skips:
                    raise failures[slot]
                if attempts[slot] == MAX_SUBSTITUTES:
                    raise RuntimeError(
                        f"Pipeline: {MAX_SUBSTITUTES} samples in a row could not be used; check the data set. "
                        f"The last was {failures[slot].path}: {failures[slot].problem}"
                    )
                skipped.append(listing.names[indices[slot]])
                indices[slot] = draw_indices[slot] = self._sampler.substitute(seed, position, slot, int(attempts[slot]))
                attempts[slot] += 1
            failures.clear()

        moved, places = dict(zip(numbers, made.numbers[1:], strict=True)), list(enumerate(self._plan.outputs))
        shapes = {place: np.tile(np.array(each.shape[1:], np.int64), (len(each), 1)) for place, each in numbers.items()}
        result = Batch(
            outputs=tuple(made.values[output] if isinstance(output, int) else moved[place] for place, output in places),
            shapes=tuple(
                batch.placements[output].shapes if isinstance(output, int) else shapes[place]
                for place, output in places
            ),
            labels=made.numbers[0],
            names=[listing.names[index] for index in indices.tolist()],
            padding=padding,
            substituted=attempts > 0,
            image_sizes=next((each.sizes for each in batch.loadings.values() if each.sizes is not None), None),
        )
        return Outcome(result, made, skipped)
