"""Turning a plan and a position into a batch."""

import functools
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

import numpy as np

from arraykit.columns import COMPONENTS, NAME
from arraykit.device import Array, cuda_available, resolve
from arraykit.errors import printable
from arraykit.kernels.counting import ceil_div
from arraykit.kernels.cpu.threads import get_num_threads
from arraykit.launchers import ranks_sharing_cpus
from arraykit.memory import TensorPool, default_pool
from arraykit.ops.core.targets import BatchAnnotations, Computed
from arraykit.pipeline.batch import Batch
from arraykit.pipeline.engine import program
from arraykit.pipeline.engine.annotations import components_of
from arraykit.pipeline.engine.arrangement import Arrangement
from arraykit.pipeline.engine.cpu import CpuTarget
from arraykit.pipeline.engine.cuda import CudaTarget, UploadingTarget
from arraykit.pipeline.engine.feeds import Feeds
from arraykit.pipeline.engine.program import errors_of, labels_of
from arraykit.pipeline.engine.scheduler import Stage, Stages
from arraykit.pipeline.engine.targets import Made, Target
from arraykit.pipeline.engine.timing import Clock
from arraykit.pipeline.graph.nodes import Graph, Settings
from arraykit.pipeline.graph.plan import Plan
from arraykit.sources.contracts import Choice
from arraykit.sources.randomness import Keys
from arraykit.sources.sampler import EPOCH, Position, Sampler
from arraykit.tasks import Task, TaskList, even_chunks
from arraykit.types import MemoryType

MAX_SUBSTITUTES = 100
"""How many samples in a row may fail for one slot."""

_FEW_THREADS, _SAMPLES_A_THREAD = 4, 8


class Request(NamedTuple):
    """All that a batch depends on, besides the plan."""

    seed: int
    position: Position
    constants: tuple[tuple[int, float], ...]
    filler: bool


class Outcome(NamedTuple):
    """A finished batch, with the arrays that ``Target.deliver`` must hand over."""

    batch: Batch
    made: Made
    skipped: dict[str, str]
    """The problem of each sample that was skipped, by its name."""


def thread_count(settings: Settings) -> int:
    """The number of worker threads. By default the CPUs are shared among torchrun's processes on this machine."""
    return settings.num_threads or max(get_num_threads() // ranks_sharing_cpus(), 1)


def compute_device(settings: Settings) -> str:
    return "cpu" if settings.rocal_cpu or not cuda_available() else resolve(f"cuda:{settings.device_id}")


def _queue_sizes(settings: Settings, uses_gpu: bool) -> tuple[int, int]:
    """How many batches are made ahead of time, and how many of those may have device memory."""
    if not (settings.exec_async and settings.exec_pipelined):
        return 0, 1
    staged, *finished = settings.prefetch_queue_depth
    ahead, on_device = (staged + finished[0], finished[0]) if finished and uses_gpu else (staged, staged)
    # Many threads need more samples under way than a few batches have, or they would wait at each batch's end.
    return ahead + max(thread_count(settings) - _FEW_THREADS, 0) * _SAMPLES_A_THREAD // settings.batch_size, on_device


class Executor:
    """Makes the batch of a ``Request``: it selects the samples, opens and arranges them, and runs a ``Target``.

    It replaces or leaves out bad samples if the settings ask for that. Its methods are generators of stages, which a
    ``Scheduler`` or ``run_now`` runs.
    """

    def __init__(
        self, graph: Graph, plan: Plan, feeds: Feeds, sampler: Sampler, settings: Settings, pool: TensorPool | None
    ) -> None:
        self._plan = plan
        self._feeds = feeds
        self._sampler = sampler
        self._skips = settings.on_error == "skip"
        self.classes = len(feeds.data.listing.classes) or int(feeds.data.listing.labels.max()) + 1
        """How many classes the data set has."""
        self.clock = Clock()
        on_gpu = compute_device(settings) != "cpu"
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
            self.target = CpuTarget(default_pool("pinned") if pinned else pool, self.clock, settings.device_id)
        self._threads = thread_count(settings)
        self._program = feeds.program(plan, self.target.stream if on_gpu else None, is_last=True)
        steps = [step for _, step, _ in graph.nodes]
        outputs = {output.declaration.name for output in plan.outputs if not isinstance(output, int)}
        self._annotator = graph.reader.annotator(steps, outputs) if feeds.routes else None
        self._always = [step for step in steps if step.batch_field]  # made whether or not they are outputs
        is_plain = not (graph.callable_names() or self._annotator or any(value.phase for value in plan.values))
        is_pageable = isinstance(self.target, CpuTarget) and not self.target.is_pinned
        self.may_join = is_plain and is_pageable and self.depth > 0
        """Whether ``Groups`` may make several batches as one, since that would change none of them."""

    def _share(self, rows: int) -> int:
        """How many rows a thread takes at a time.

        Every thread gets some, as a network disk needs many reads at once.
        """
        return min(ceil_div(rows, self._threads), 64)

    def _annotated(self, batch: Arrangement, labels: np.ndarray) -> Generator[Stage, None, BatchAnnotations]:
        """A job that makes the batch's boxes, masks and training targets."""
        if self._annotator and batch.tracked and self._feeds.routes:
            annotated = self._annotator(batch.tracked.objects, batch.tracked.scenes[self._feeds.routes.end])
        else:
            annotated = BatchAnnotations({}, {}, {}, [])
        for step in self._always:
            if isinstance(step, Computed):
                annotated.arrays[step.name] = step.numbers(batch.facts(labels, self.classes))
        if annotated.tasks:
            tasks = [Task(task) for task in annotated.tasks]
            yield Stage.of(TaskList(tasks, even_chunks(batch.count, self._share(batch.count)), self.clock.add))
        return annotated

    def make(self, request: Request) -> Stages:
        """A job that makes one batch, and whose result is an ``Outcome``."""
        seed, position, constants, filler = request
        indices, draw_indices, padding = self._sampler.select(seed, position, filler)
        choice = Choice(indices.copy(), Keys(seed, position.epoch, draw_indices.copy()), dict(constants))
        substitute = functools.partial(self._sampler.substitute, seed, position) if self._skips else None
        return (yield from self.make_rows(choice, padding, substitute))

    def make_rows(self, choice: Choice, padding: int, substitute: Callable[[int, int], int] | None) -> Stages:
        """As ``make``, for the samples of ``choice``.

        ``substitute(row, attempt)`` picks the sample that replaces a bad one, and ``choice`` is updated with it.
        Without ``substitute``, a bad sample raises its error. If the sampler ``leaves_out`` bad samples, the batch is
        shorter instead, and may be empty.
        """
        self._feeds.check_constants(choice.constants)
        indices = choice.indices
        listing = self._feeds.data.listing
        attempts = np.zeros(len(indices), int)
        skipped: dict[str, str] = {}
        tables = yield from self._program.open(choice, self._share(len(indices)), self.clock)
        while True:
            failures = errors_of(tables)
            if not failures and (batch := self._program.arrange(tables, choice, failures)):
                labels = labels_of(tables, listing.labels, choice)
                moving = np.zeros(len(labels), np.int64) if labels.dtype == object else labels  # objects stay here
                annotated = yield from self._annotated(batch, labels)
                numbers: dict[Any, np.ndarray] = {**batch.numbers(labels, self.classes), **annotated.arrays}
                if made := (yield from self.target.make(batch, [moving, *numbers.values()], failures)):
                    break
            unopened = sorted(failures)
            for slot in unopened:
                if substitute is None:
                    raise failures[slot]
                if attempts[slot] == MAX_SUBSTITUTES:
                    raise RuntimeError(
                        f"Pipeline: {MAX_SUBSTITUTES} samples in a row could not be used; check the data set. "
                        "The last was " + printable(f"{failures[slot].path}: {failures[slot].problem}")
                    )
                skipped[listing.names[indices[slot]] if listing.root else failures[slot].path] = failures[slot].problem
            if substitute is None or self._sampler.leaves_out():
                if not (kept := [row for row in range(len(indices)) if row not in failures]):
                    return Outcome(Batch((), (), [], [], 0, attempts[:0] > 0, None), Made({}, []), skipped)
                tables = [table.take(kept) for table in tables]
                choice = choice.part(kept)
                indices = choice.indices
                attempts = attempts[kept]
                continue
            for slot in unopened:
                indices[slot] = choice.keys.indices[slot] = substitute(slot, int(attempts[slot]))
                attempts[slot] += 1
            fresh = yield from self._program.open(choice.part(unopened), self._share(len(unopened)), self.clock)
            for table, substitutes in zip(tables, fresh, strict=True):
                table.put(unopened, substitutes)

        moved = dict(zip(numbers, made.numbers[1:], strict=True))
        outputs, shapes = zip(*_outputs(batch, made, moved, annotated), strict=True)
        sizes = next((each.sizes for each in batch.loadings.values() if each.sizes is not None), None)
        notes = program.annotated(tables)
        components = components_of(notes[COMPONENTS].tolist()) if notes and COMPONENTS in notes else {}
        components |= {name: values(indices) for name, values in self._feeds.values.items()}
        result = Batch(
            outputs=outputs,
            shapes=shapes,
            labels=labels.tolist() if labels.dtype == object else made.numbers[0],
            names=notes[NAME].tolist() if notes else listing.names_at(indices),
            padding=padding,
            substituted=attempts > 0,
            image_sizes=batch.tracked.file_sides if batch.tracked else sizes,
            components=components,
            **annotated.fields,
            indices=indices % EPOCH,
            **{str(step.batch_field): moved[step.name] for step in self._always},
        )
        return Outcome(result, made, skipped)


def _outputs(
    batch: Arrangement, made: Made, numbers: dict[int | str, Array], annotated: BatchAnnotations
) -> Iterator[tuple[Array, np.ndarray]]:
    """Yields each output with its samples' shapes. ``numbers`` are keyed by an output's index or by its name."""
    for place, output in enumerate(batch.plan.outputs):
        if isinstance(output, int):
            yield made.values[output], batch.placements[output].shapes
            continue
        array = numbers[place if place in numbers else output.declaration.name]
        whole = np.tile(np.array(array.shape[1:], np.int64), (len(array), 1))
        yield array, annotated.shapes.get(output.declaration.name, whole)
