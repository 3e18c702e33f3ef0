"""Turning a plan and a position into a batch."""

import os
import time
from typing import Any, NamedTuple

import numpy as np

from arraykit.device import cuda_available, resolve
from arraykit.kernels.cpu.threads import get_num_threads
from arraykit.memory import TensorPool, default_pool
from arraykit.pipeline.arrangement import Arrangement
from arraykit.pipeline.batch import Batch
from arraykit.pipeline.cpu_target import CpuTarget
from arraykit.pipeline.cuda_target import CudaTarget, UploadingTarget
from arraykit.pipeline.errors import SampleError
from arraykit.pipeline.graph import Settings
from arraykit.pipeline.parameters import Parameter
from arraykit.pipeline.plan import Plan
from arraykit.pipeline.randomness import Keys
from arraykit.pipeline.sampler import Position, Sampler
from arraykit.pipeline.scheduler import Stage, Steps
from arraykit.pipeline.sources import DataSet, Source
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
    def __init__(
        self, plan: Plan, data: DataSet, sampler: Sampler, settings: Settings, pool: TensorPool | None
    ) -> None:
        self._plan, self._data, self._sampler, self._skips = plan, data, sampler, settings.on_error == "skip"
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
        self._loaders = {}
        for index, value in enumerate(plan.values):
            if value.work is None and isinstance(source := value.node.declaration, Source):
                stream = self.target.stream if on_gpu and source.loads_on_gpu() else None
                self._loaders[index] = source.loader(value.node.id, whole=not plan.fused, stream=stream)

    def _check_constants(self, constants: dict[int, float]) -> None:
        """They may have been updated since their operators were made."""
        for value in self._plan.values:
            for operator in value.work.operators if value.work else ():
                for name, given in vars(operator).items():
                    if isinstance(given, Parameter) and given.id in constants:
                        operator.arguments()[name].check(operator.name, name, constants[given.id])

    def _arrange(self, samples: list[Any], keys: Keys, request: Request, failures: Failures) -> Arrangement | None:
        """The samples that an operator refuses are failures."""
        constants = dict(request.constants)
        try:
            return Arrangement(self._plan, self._loaders, samples, keys, constants)
        except ValueError:
            for slot, sample in enumerate(samples):
                try:
                    Arrangement(
                        self._plan, self._loaders, [sample], keys._replace(indices=keys.indices[[slot]]), constants
                    )
                except ValueError as error:
                    failures[slot] = SampleError(sample.path, str(error))
            if not failures:
                raise
        return None

    def make(self, request: Request) -> Steps:
        seed, position, constants = request
        self._check_constants(dict(constants))
        indices, draw_indices, padding = self._sampler.select(seed, position)
        indices, draw_indices, listing = indices.copy(), draw_indices.copy(), self._data.listing
        samples: list[Any] = [None] * len(indices)
        attempts, skipped, unopened = np.zeros(len(indices), int), [], list(range(len(indices)))
        failures: Failures = {}

        def open_samples(start: int, stop: int) -> None:
            now, slots = time.perf_counter(), unopened[start:stop]
            for slot, open_sample in zip(slots, self._data.open(indices[slots].tolist()), strict=True):
                try:
                    samples[slot] = open_sample()
                except SampleError as error:
                    failures[slot] = error
            self.clock.charge("load", now)

        while True:
            yield Stage(
                open_samples,
                [(start, start + self._opened_together) for start in range(0, len(unopened), self._opened_together)],
            )
            keys, labels = Keys(seed, position.epoch, draw_indices), listing.labels[indices]
            if not failures and (batch := self._arrange(samples, keys, request, failures)):
                numbers = batch.numbers(labels)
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
        scalars = np.empty((len(indices), 0), np.int64)
        result = Batch(
            outputs=tuple(made.values[output] if isinstance(output, int) else moved[place] for place, output in places),
            shapes=tuple(
                batch.placements[output].shapes if isinstance(output, int) else scalars for _, output in places
            ),
            labels=made.numbers[0],
            names=[listing.names[index] for index in indices.tolist()],
            padding=padding,
            substituted=attempts > 0,
            image_sizes=next((loading.sizes for loading in batch.loadings.values()), None),
        )
        return Outcome(result, made, skipped)
