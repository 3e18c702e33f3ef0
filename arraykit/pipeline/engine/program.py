"""A program is a plan joined with its feeds.

``Program`` reads a choice of samples into tables, and arranges them for a target. ``HostProgram`` goes on to compute
the arrays, on the calling thread.
"""

import itertools
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any

import numpy as np

from arraykit.columns import ANNOTATIONS, LABEL, NAME, OBJECTS, PATH, Column, Table
from arraykit.errors import Failures, SampleError
from arraykit.ops.core.samples import Windows
from arraykit.pipeline.engine.annotations import stacked
from arraykit.pipeline.engine.arrangement import Arrangement
from arraykit.pipeline.engine.cpu import CpuTarget
from arraykit.pipeline.engine.scheduler import Stage, run_now
from arraykit.pipeline.engine.targets import Target
from arraykit.pipeline.engine.timing import Clock
from arraykit.pipeline.engine.tracking import Tracker
from arraykit.pipeline.graph.parameters import drawing
from arraykit.pipeline.graph.plan import Plan
from arraykit.sources.contracts import Choice, Feed, Source, tasks_reaching
from arraykit.tasks import Task, TaskList, even_chunks, noting_python

OUTPUTS = Column("outputs")
"""For each row, a list of what a ``HostProgram`` made: arrays, which may be views, or numbers."""

_WASTE_BYTES = 16 << 20  # with more padding than this, a ``HostProgram`` splits its rows
_MOST_BYTES = 64 << 20  # it also splits them if their samples and results take more than this

Finish = Callable[[int, list[Any]], Any]


def filling(
    tables: Sequence[Table], tasks: Sequence[Task], together: int = 0, clock: Clock | None = None
) -> Generator[Stage, None, None]:
    """A job that runs the tasks which fill tables of one length. A thread takes ``together`` rows at a time, or all."""
    try:
        if tasks:
            count = tables[0].count
            yield Stage.of(TaskList(tasks, even_chunks(count, together or count), clock.add if clock else None))
        for table in tables:
            table.finish()
    finally:
        for table in tables:
            table.afterwards.clear()  # they refer to their table, so a dropped batch would wait for the collector


def opened(feed: Feed, choice: Choice) -> Table:
    """Returns a table of the chosen rows of ``feed``, filled on the calling thread."""
    table = Table(len(choice.indices))
    run_now(filling([table], feed.take(table, choice)))
    return table


def errors_of(tables: Sequence[Table]) -> Failures:
    """The errors of all tables, by row. A row that failed in several tables has the error of the first."""
    return {row: error for table in reversed(tables) for row, error in table.errors.items()}


def annotated(tables: Sequence[Table]) -> Table | None:
    """The table that has the rows' ``ANNOTATIONS``, if any has."""
    return next((table for table in tables if NAME in table), None)


def labels_of(tables: Sequence[Table], listed: np.ndarray, choice: Choice) -> np.ndarray:
    """The rows' labels or targets. ``listed`` are those of the whole listing."""
    if (table := annotated(tables)) is None:
        return listed[choice.indices]
    return stacked(table[LABEL].tolist()) if table[LABEL].dtype == object else table[LABEL]


class Program:
    """Opens a table for each of a plan's feeds, and arranges the batch that their rows make."""

    def __init__(
        self, plan: Plan, feeds: Mapping[int, Feed], stream: Any, annotations: Feed | None, tracker: Tracker | None
    ) -> None:
        """``feeds`` are keyed by the index of a value. With a CuPy ``stream``, sources may load on its GPU.

        ``annotations`` is a further feed, which is read only for its ``ANNOTATIONS`` columns.
        """
        self.plan = plan
        self._tracker = tracker
        self._feeds = list(dict.fromkeys([*feeds.values(), *filter(None, [annotations])]))
        self._sources = {}  # by the index of a value: its source, its loader, and the place of its table
        for index, feed in feeds.items():
            node_id, source, _ = plan.values[index].node
            assert isinstance(source, Source)
            loader = source.loader(node_id, whole=not plan.fused, stream=stream)
            self._sources[index] = source, loader, self._feeds.index(feed)

    def open(
        self, choice: Choice, together: int = 0, clock: Clock | None = None
    ) -> Generator[Stage, None, list[Table]]:
        """Reads the samples far enough to know their shapes. ``together`` and ``clock`` are as in ``filling``."""
        tables = [Table(len(choice.indices)) for _ in self._feeds]
        takes = {place: feed.take(tables[place], choice) for place, feed in enumerate(self._feeds)}
        probes: list[Task] = []
        for index, (source, _, place) in self._sources.items():
            takes[place] = noting_python(takes[place], self.plan.in_python, index)
            own = tasks_reaching(source.probe(tables[place], self.plan.values[index].field), self._feeds[place].access)
            probes += noting_python(own, self.plan.in_python, index)
        tasks = [*itertools.chain(*takes.values()), *probes]
        yield from filling(tables, tasks, together, clock)
        return tables

    def _arrangement(self, tables: Sequence[Table], choice: Choice) -> Arrangement:
        loadings = {index: loader(tables[place], choice.keys) for index, (_, loader, place) in self._sources.items()}
        draw = drawing(choice.keys, choice.constants)
        count = len(choice.indices)

        def path_of(row: int) -> str:
            return tables[0][PATH][row]

        if not self._tracker:
            return Arrangement(self.plan, count, loadings, draw, None, path_of)
        tracked = self._tracker(
            next(table for table in tables if OBJECTS in table)[OBJECTS].tolist(), choice.keys, draw
        )
        for index, loading in loadings.items():
            if (windows := tracked.windows.get(self.plan.values[index].node.id)) is not None:
                corners = np.zeros_like(loading.shapes)
                shapes = loading.shapes.copy()
                corners[:, :2], shapes[:, :2] = windows[:, :2], windows[:, 2:]
                loading.narrow(Windows.unflipped(corners, shapes))
        return Arrangement(self.plan, count, loadings, tracked.draw, tracked, path_of)

    def arrange(self, tables: Sequence[Table], choice: Choice, failures: Failures) -> Arrangement | None:
        """Returns the arrangement of the opened rows. If an operator refuses some, it fills ``failures`` and returns
        None.
        """
        try:
            return self._arrangement(tables, choice)
        except ValueError:
            for row in range(len(choice.indices)):
                try:
                    self._arrangement([table.take([row]) for table in tables], choice.part([row]))
                except ValueError as error:
                    failures[row] = SampleError(tables[0][PATH][row], str(error))
            if not failures:
                raise
        return None


class HostProgram:
    """Runs a program on the calling thread, so that a bad sample fails alone."""

    def __init__(self, program: Program, labels: np.ndarray, target: Target | None = None) -> None:
        """``labels`` are the listing's. ``target`` must deliver on the host. By default it is the CPU."""
        self._program = program
        self._labels = labels
        self._target = target or CpuTarget(None, Clock())

    def __call__(self, choice: Choice, finish: Finish = lambda row, outputs: outputs) -> Table:
        """Computes the chosen samples, and returns a table with ``PATH``, ``OUTPUTS`` and any ``ANNOTATIONS``.

        ``finish(row, outputs)`` is called as soon as a row is made, and its result is stored in place of the outputs. A
        caller that consumes the outputs there needs memory for only some of the rows at a time.
        """
        tables = run_now(self._program.open(choice))
        results = Table(len(choice.indices))
        results.add(OUTPUTS)
        for table in reversed(tables):
            results.put(range(results.count), table, (PATH, *ANNOTATIONS))
        results.errors = errors_of(tables)
        groups = [results.good_rows()]
        while groups:
            if rows := groups.pop():
                part = [table.take(rows) for table in tables]
                groups += self._compute(part, choice.part(rows), results, rows, finish)
        return results

    def _compute(
        self, tables: list[Table], choice: Choice, results: Table, rows: list[int], finish: Finish
    ) -> list[list[int]]:
        """Fills ``rows`` of ``results``. Returns the groups of rows that are still to do, if it had to split them."""
        failures: Failures = {}
        halves = [rows[: len(rows) // 2], rows[len(rows) // 2 :]]
        try:
            batch = self._program.arrange(tables, choice, failures)
        except ValueError:  # each sample is fine by itself, so together they are too large
            if len(rows) == 1:
                raise
            return halves
        if batch and len(rows) > 1:
            nbytes = sum(int(batch.placements[index].ends[-1]) for index in {*batch.loadings, *batch.outputs})
            if nbytes > _MOST_BYTES or batch.padding_bytes() > _WASTE_BYTES:
                return halves
        if not batch or not (made := run_now(self._target.make(batch, [], failures))):
            results.errors |= {rows[place]: error for place, error in failures.items()}
            return [[row for place, row in enumerate(rows) if place not in failures]]
        columns: dict[int, Any] = batch.numbers(labels_of(tables, self._labels, choice), 0)
        for place, output in enumerate(batch.plan.outputs):
            if isinstance(output, int):
                pairs = enumerate(batch.placements[output].shapes.tolist())
                columns[place] = [made.values[output][(row, *map(slice, shape), ...)] for row, shape in pairs]
        for place, row in enumerate(rows):
            results[OUTPUTS][row] = finish(row, [columns[output][place] for output in sorted(columns)])
        return []
