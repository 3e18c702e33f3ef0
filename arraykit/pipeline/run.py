"""A built pipeline: its data, its plan, its threads and its position."""

import os
import time
import weakref
from collections.abc import Iterator

from arraykit.locks import cached_property
from arraykit.memory import TensorPool
from arraykit.memory.handover import loans
from arraykit.pipeline.batch import Batch
from arraykit.pipeline.engine.executor import Executor, Request, thread_count
from arraykit.pipeline.engine.feeds import Feeds
from arraykit.pipeline.engine.groups import Groups
from arraykit.pipeline.engine.lookahead import Lookahead
from arraykit.pipeline.engine.read_ahead import ReadAhead
from arraykit.pipeline.engine.scheduler import Scheduler
from arraykit.pipeline.graph.nodes import Graph, Settings
from arraykit.pipeline.graph.parameters import ParameterHandle
from arraykit.pipeline.graph.plan import Plan
from arraykit.pipeline.packing import Packing
from arraykit.pipeline.rocal.conversion import Ending, OutputFormat, ending
from arraykit.pipeline.saving import checkpoints
from arraykit.schemas.pipeline_pb2 import Checkpoint
from arraykit.sources import launchers
from arraykit.sources.sampler import Position, Sampler


def _requests(
    sampler: Sampler, seed: int, first: Position, constants: tuple[tuple[int, float], ...], filler: bool | None
) -> Iterator[Request]:
    """Yields the requests from ``first`` on. It must not refer to the ``Run``, or that could never be freed."""
    for position in sampler.upcoming(first):
        yield Request(seed, position, constants, sampler.has_filler(position, filler))


class Run:
    """All that ``Pipeline.build`` opens and starts. Dropping it stops the threads.

    Seed, position and constants may be changed between batches. Whatever was prefetched for other values is then
    dropped.
    """

    def __init__(
        self,
        graph: Graph,
        settings: Settings,
        constants: dict[int, ParameterHandle],
        pool: TensorPool | None,
        fuse: bool,
    ) -> None:
        if shard := launchers.own_shard(graph.reader):
            graph = graph.with_readers([shard] * len(graph.readers))
        self.graph = graph
        self.constants = constants
        self._settings = settings
        self._pool = pool
        self.feeds = Feeds(graph, settings.seed, fuse, settings.on_error == "skip")
        self.listing = self.feeds.data.listing
        self.sampler = self.feeds.data.sampler(graph.reader, len(self.listing.names), settings.batch_size)
        self._plain = Ending((), graph.outputs)
        self._plain_plan = self.feeds.plan(graph.outputs)
        self.own_ending = self._ending = self.ending_for("Pipeline", OutputFormat())
        """The steps that convert the images as the pipeline's own arguments ask."""
        self.plan = self._plan_for(self._ending)
        self.seed = settings.seed
        self.position = Position(0)
        self.filler: bool | None = None
        """Whether the consumer wants the last batch filled. None leaves that to the reader."""
        folder = os.path.join(self.listing.root, "")
        self.skipped = {fault.path.removeprefix(folder): fault.problem for fault in self.feeds.faults}
        self._left: float | None = None  # when the consumer last went away with a batch
        self._start()

    def ending_for(self, caller: str, asked: OutputFormat) -> Ending:
        """Returns the steps that convert the images as ``asked``, or where that has None as the pipeline asks."""
        return ending(caller, asked.over(OutputFormat.of(self._settings)), self.graph, self._plain_plan)

    def _plan_for(self, wanted: Ending) -> Plan:
        return self.feeds.plan(wanted.outputs, wanted.nodes) if wanted.nodes else self._plain_plan

    def end_with(self, wanted: Ending | None) -> None:
        """Makes later batches end with the steps ``wanted``, or with none. A change drops what was prefetched."""
        if (wanted := wanted or self._plain) != self._ending:
            self.plan, self._ending = self._plan_for(wanted), wanted
            self.close()
            self._start()

    def _start(self) -> None:
        self.executor = Executor(self.graph, self.plan, self.feeds, self.sampler, self._settings, self._pool)
        threads = thread_count(self._settings)
        groups = Groups(self.executor, self.plan, self.sampler, threads, self._pool, self.executor.may_join)
        make = Packing(self.graph, self._pool, self.executor.target.stream).after(groups.make)
        self._scheduler = Scheduler(make, threads, self.executor.gate, self.executor.target.start_thread)
        self._ahead = Lookahead(self._scheduler, groups)
        self._read_ahead = ReadAhead(self.feeds.indexes, self.sampler, self._settings.batch_size)
        self.close = weakref.finalize(self, self._scheduler.close)

    @cached_property
    def signature(self) -> Checkpoint:
        return checkpoints.signature(self.graph, self.listing, self._settings.batch_size)

    def describe(self) -> str:
        """Returns the plan as text. Python steps are marked only after a batch, as earlier marks would depend on
        timing.
        """
        return self.plan.describe(marks_python=self._left is not None)

    def steps_left(self) -> int:
        return max(self.sampler.steps(self.position.dealt) - self.position.step, 0)

    def prefetch(self, at_least: int = 0) -> None:
        """Sets the workers to make the coming batches. At an epoch's end, those are the next epoch's."""
        if self._scheduler.pid != os.getpid():  # a forked child has none of the threads
            self._start()
        constants = tuple((id, handle.value) for id, handle in self.constants.items())
        requests = _requests(self.sampler, self.seed, self.position, constants, self.filler)
        self._ahead.choose(requests, self.filler, max(self.executor.depth, at_least))
        self.sampler.prepare(self.position, (request.position for request in self._ahead.pending()))
        self._read_ahead.advance(self.seed, self.position, self._ahead.pending())
        self._ahead.start()

    def state(self) -> checkpoints.PipelineState:
        """What a checkpoint holds."""
        rules = self.sampler.rules(self.seed, self.position)
        used = self.sampler.used(self.position, self.sampler.has_filler(self.position, self.filler))
        constants = {id: handle.value for id, handle in self.constants.items()}
        return checkpoints.PipelineState(self.seed, self.position._replace(rules=rules), constants, used)

    def _go_on(self, seed: int, position: Position) -> None:
        """Goes on with ``seed`` from ``position``, whose ``rules`` are kept if its epoch has begun."""
        own = position._replace(rules=None)
        keeps = (own.step or own.dealt) and position.rules != self.sampler.rules(seed, own)
        self.seed, self.position = seed, position if keeps else own

    def reseed(self, seed: int) -> None:
        self._go_on(seed, self.position._replace(rules=self.sampler.rules(self.seed, self.position)))

    def restore(self, state: checkpoints.PipelineState) -> None:
        self._go_on(state.seed, state.position)
        for id, handle in self.constants.items():
            handle.value = int(state.constants[id]) if handle.parameter.integer else state.constants[id]

    def next_batch(self, filler: bool | None = None) -> Batch:
        """Returns the next batch. If that fails, the position still moves on; an interrupted wait changes nothing."""
        self.filler = filler
        if not (self.position.step or self.sampler.has_filler(self.sampler.last_position(), filler)):
            self.sampler.require_even()
        now = time.perf_counter() if self._left is None else self.executor.clock.charge("consumer", self._left)
        loans.collect()  # only the consumer's thread may start the wait that frees the batches it has let go
        self.prefetch(at_least=1)
        self._ahead.wait()
        self.position = self.position._replace(step=self.position.step + 1)
        try:
            batch, made, skipped = self._ahead.take()
        finally:
            self.prefetch()
        self.executor.target.deliver(made)
        self.skipped |= skipped
        self._left = self.executor.clock.charge("wait", now)
        return batch
