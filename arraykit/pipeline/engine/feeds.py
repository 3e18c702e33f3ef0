"""A graph's data sets, opened, and the feeds that its sources take their samples from."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from arraykit.errors import SampleError
from arraykit.fields import SAMPLES, Field
from arraykit.pipeline.engine.host_steps import HostNode, Upstream
from arraykit.pipeline.engine.program import HostProgram, Program
from arraykit.pipeline.engine.tracking import Routes, Tracker
from arraykit.pipeline.graph.nodes import Graph, Node
from arraykit.pipeline.graph.parameters import Parameter
from arraykit.pipeline.graph.plan import Plan, make_plan
from arraykit.sources.contracts import OPENED, Choice, Feed, Index, Reader, Source
from arraykit.sources.lineup import lined_up
from arraykit.sources.randomness import Keys


def _feed_of(data: Index) -> Feed:
    return Feed(lambda table, choice: data.take(table, choice.indices), data.field, data.access)


def _open(callables: Mapping[str, Any], reader: Reader, skips: bool) -> Index:
    data = reader.index(callables)
    if data.unlisted and not skips:
        data.unlisted[0].add_note(f'{reader.name}: mend or remove it, or pass on_error="skip" to the pipeline')
        raise data.unlisted[0]
    unlisted = [SampleError(error.filename, f"it cannot be read ({error.strerror})") for error in data.unlisted]
    data = data._replace(faults=[*unlisted, *data.faults])
    if data.faults and not (skips and data.listing.names):
        if len(data.faults) > 1:
            data.faults[0].add_note(f"It is the first of {len(data.faults):,} faults that {reader.name} found.")
        raise data.faults[0]
    if not data.listing.names:
        raise ValueError(f"{reader.name}: it found no samples for {data.listing.root}; check its arguments")
    return data


class Feeds:
    """Opens a graph's readers, and makes its plans and programs. With ``skips``, damaged records are left out."""

    def __init__(self, graph: Graph, seed: int, fuse: bool, skips: bool) -> None:
        self._graph = graph
        self._seed = seed
        self._fuse = fuse
        self.routes = Routes(graph) if graph.reader.gives_boxes() else None
        ids = [id for id, step, _ in graph.nodes if isinstance(step, Reader)]
        callables = {OPENED: {}, **graph.callables}
        leader, data = lined_up(graph.readers, [_open(callables, reader, skips) for reader in graph.readers])
        self._data = dict(zip(ids, data, strict=True))
        self._leader = ids[leader]
        self.data = data[leader]
        """The index of the leading reader, which gives names and labels."""
        self.indexes = data
        self.values = {name: values for each in data for name, values in each.values.items()}
        """The ``Index.values`` of all readers."""
        self.faults = [fault for each in data for fault in each.faults]
        self._decoded: dict[int, Field | None] = {}  # what each decoder has found its files to be
        self._feeds = {id: _feed_of(data) for id, data in self._data.items()}
        self._annotated = {self._leader} if self.data.annotates else set()  # the nodes whose rows have ANNOTATIONS
        for id, step, inputs in graph.nodes:
            if step.gives() in SAMPLES and not self._annotated.isdisjoint(inputs):
                self._annotated.add(id)

    def check_constants(self, constants: Mapping[int, float]) -> None:
        """Checks the present values of the constants, which may have changed since their operators were made."""
        for _, step, _ in self._graph.nodes if constants else ():
            for name, given in vars(step).items():
                if isinstance(given, Parameter) and given.id in constants and (check := step.arguments()[name].each):
                    check(step.name, name, constants[given.id])

    def plan(self, outputs: Sequence[int], more: Sequence[Node] = ()) -> Plan:
        """Plans the nodes ``outputs``, in the graph extended by the nodes ``more``."""
        return make_plan([*self._graph.nodes, *more], outputs, self._fed_field, self._fuse)

    def _fed_field(self, node: Node) -> Field | None:
        source = node.declaration
        if not (isinstance(source, Source) and source.decodes):
            return self._feed(node).field
        if node.id not in self._decoded:
            data = self._data[node.inputs[0]]
            self._decoded[node.id] = data.reaching(source.fed_field)(data)
        return self._decoded[node.id]

    def program(self, plan: Plan, stream: Any = None, *, is_last: bool = False) -> Program:
        """Joins a plan with its feeds. ``is_last`` says that it makes the batches, not the inputs of a host node."""
        sources = {index: value.node for index, value in enumerate(plan.values) if value.work is None}
        ends = [*self.routes.choosing_for(plan.places), *[self.routes.end] * is_last] if self.routes else []
        tracker = Tracker(self.routes, ends, self._fields) if self.routes and ends else None
        wants_annotations = is_last or tracker or not all(isinstance(output, int) for output in plan.outputs)
        has_them = any(source.id in self._annotated for source in sources.values())
        lacks_them = self.data.annotates and wants_annotations and not has_them
        feeds = {index: self._feed(source) for index, source in sources.items()}
        return Program(plan, feeds, stream, self._feeds[self._leader] if lacks_them else None, tracker)

    def _fields(self, ids: Sequence[int]) -> dict[int, Field]:
        plan = self.plan(ids)
        return {id: plan.values[plan.places[id]].field for id in ids}

    def _feed(self, node: Node) -> Feed:
        """The feed of a source. A decoder uses its reader's, and a host node makes its own when it is first needed."""
        if isinstance(node.declaration, HostNode) and node.id not in self._feeds:
            self._feeds[node.id] = node.declaration.feed(self._upstream(node))
        return self._feeds[node.id if node.id in self._feeds else node.inputs[0]]

    def _upstream(self, node: Node) -> Upstream:
        plan = self.plan(node.inputs)
        steps = self._graph.ancestors(node)
        constants = {each.id: each.values[0] for each in self._graph.parameters()}
        return Upstream(
            node_id=node.id,
            steps=steps,
            compute=HostProgram(self.program(plan), self.data.listing.labels),
            field=plan.values[plan.places[node.inputs[0]]].field,
            data=[self._data[step.id] for step in steps if step.id in self._data],
            listing=self.data.listing,
            annotations=self._feeds[self._leader] if node.id in self._annotated else None,
            has_boxes=self.routes is not None and node.id in self.routes.followed,
            callables=self._graph.callables,
            choice_of=lambda index: Choice(np.array([index]), Keys(self._seed, 0, np.array([index])), constants),
        )
