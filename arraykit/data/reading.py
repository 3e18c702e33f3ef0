"""Reading a data set without a loader: its listing, one sample, or one field of many, on the calling thread."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from arraykit.columns import COMPONENTS, Table
from arraykit.data.outputs import Outputs
from arraykit.data.sample import Role, Sample, SampleRate
from arraykit.locks import cached_property
from arraykit.ops.passes.images import plane_axes
from arraykit.pipeline.engine.annotations import stacked
from arraykit.pipeline.engine.executor import Executor
from arraykit.pipeline.engine.feeds import Feeds
from arraykit.pipeline.engine.program import errors_of, filling, labels_of
from arraykit.pipeline.engine.scheduler import run_now
from arraykit.pipeline.graph.builder import Builder
from arraykit.pipeline.graph.nodes import Settings
from arraykit.pipeline.packing import Packing
from arraykit.sources.contracts import Choice
from arraykit.sources.randomness import Keys

_ROWS_AT_ONCE = 256


def _choice(indices: np.ndarray, seed: int = 0) -> Choice:
    return Choice(indices, Keys(seed, 0, indices.copy()), {})


class Reading:
    """Builds the graph that ``add_to_graph`` gives, and opens its readers. It starts no thread and uses no GPU."""

    def __init__(self, add_to_graph: Callable[[Mapping[str, Any]], Sample]) -> None:
        builder = Builder()
        with builder.aside():
            self._outputs = Outputs(add_to_graph({"shard_id": 0, "num_shards": 1}), builder)
        self._graph = builder.graph()
        self._feeds = Feeds(self._graph, 0, fuse=True, skips=True)  # whether faults are errors is up to a loader
        self._packing = Packing(self._graph)
        self.listing = self._feeds.data.listing
        self.fields = self._outputs.sample.entries

    @cached_property
    def _executor(self) -> Executor:
        graph, feeds = self._graph, self._feeds
        sampler = feeds.data.sampler(graph.reader, len(self.listing.names), 1)
        settings = Settings(batch_size=1, num_threads=1, rocal_cpu=True)
        return Executor(graph, feeds.plan(graph.outputs), feeds, sampler, settings, None)

    def sample(self, index: int, seed: int = 0) -> dict[str, Any]:
        outcome = run_now(self._executor.make_rows(_choice(np.array([index]), seed), 0, None))
        return self._outputs.row(self._packing(outcome).batch)

    def sides(self, index: int) -> dict[str, tuple[int, ...]]:
        """Returns the height and width of each image and mask of a sample, by field. Only headers are read.

        The dict is empty if the sample is bad, or too large to load whole.
        """
        pixels = self._outputs.sample.having(Role.IMAGE, Role.MASK)
        ids = {name: entry.node.id for name, entry in pixels.items() if entry.node and entry.node.id is not None}
        plan = self._feeds.plan(list(ids.values()))
        choice = _choice(np.array([index]))
        tables = run_now((program := self._feeds.program(plan)).open(choice))
        if errors_of(tables) or not (batch := program.arrange(tables, choice, {})):
            return {}
        sides = {}
        for name, place in zip(ids, map(plan.places.__getitem__, ids.values()), strict=True):
            shape = batch.placements[place].shapes[0].tolist()
            sides[name] = tuple(shape[axis] for axis in plane_axes(name, plan.values[place].field))
        return sides

    def values(self, field: str, indices: np.ndarray) -> Any:
        """A field of labels, numbers or texts, for those samples."""
        plain = [name for name, entry in self.fields.items() if entry.role in (Role.LABEL, Role.VALUE)]
        if field not in plain and field != "name":
            raise ValueError(
                f"Dataset: there is no field {field!r:.100} with a label, number or text for each sample; there are "
                f"{[*plain, 'name']}"
            )
        if field in self._feeds.values:
            return self._feeds.values[field](indices)
        if field not in plain:
            return self.listing.names_at(indices)
        if isinstance(rate := self.fields[field].read, SampleRate):
            return np.full(len(indices), rate.hertz)
        is_label = self.fields[field].role == Role.LABEL
        if is_label and not self._feeds.data.annotates:
            return self.listing.labels[indices]
        found: list[Any] = []
        for start in range(0, len(indices), _ROWS_AT_ONCE):
            table = self._records(part := indices[start : start + _ROWS_AT_ONCE])
            if is_label:
                found.extend(labels_of([table], self.listing.labels, _choice(part)))
            else:
                found += [each.get(field) for each in table[COMPONENTS]]
        return array.tolist() if (array := stacked(found)).dtype == object else array

    def _records(self, indices: np.ndarray) -> Table:
        """The leading reader's rows, read but not decoded."""
        table = Table(len(indices))
        run_now(filling([table], self._feeds.data.take(table, indices)))
        if table.errors:
            raise table.errors[min(table.errors)]
        return table
