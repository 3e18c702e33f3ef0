"""From a graph to the passes that compute it. Plain data: no device, thread or file comes in here."""

import collections
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from arraykit.fields import Field, Kind
from arraykit.ops.core.declaration import Declaration
from arraykit.ops.passes.base import Copy, Operator, Pass
from arraykit.ops.passes.clips import suited_to
from arraykit.ops.passes.image import conversion
from arraykit.ops.passes.images import Axes, image_field, is_clip
from arraykit.pipeline.graph.nodes import Node
from arraykit.sources.contracts import Source
from arraykit.types import Layout

_MOST_FUSED = 64  # operators in a pass, since joining one more copies them all


class Value(NamedTuple):
    """A batch of samples in a buffer: loaded by a source, or made by a pass from earlier values."""

    field: Field
    node: Node
    """The last node whose result the value computes. Several operators may be fused into one value."""
    work: Pass | None = None
    """The pass that makes the value, or None if a source loads it."""
    sources: tuple[int, ...] = ()
    """The indices of the values that the pass reads."""
    least_sides: tuple[int, int] = (0, 0)
    """The least height and width of the value's buffer."""
    phase: int = 0
    """Passes run in phases, with a barrier between them. A pass that reads other samples starts a new phase."""
    narrowed: bool = False
    """True for a source that loads only the window that the next pass reads."""

    def least_shape(self) -> list[int]:
        shape = [0] * len(self.field.shape)
        if any(self.least_sides):
            shape[Axes.of(self.field).sides] = self.least_sides
        return shape


@dataclasses.dataclass(frozen=True)
class Plan:
    """The values that a batch is computed through, each after those that it reads."""

    values: tuple[Value, ...]
    outputs: tuple[int | Node, ...]
    """For each output, the index of a value, or a node that gives a few numbers for each sample, such as labels."""
    places: Mapping[int, int]
    """For a node's id, the value that holds its result, or into which it was fused."""
    fused: bool
    in_python: set[int] = dataclasses.field(default_factory=set, compare=False)
    """The values for which a Python task has run so far. That depends on the files, so the engine fills it in."""

    def describe(self, marks_python: bool = False) -> str:
        lines = []
        for index, value in enumerate(self.values):
            if value.work is None:
                text = value.node.declaration.name + (", only the window that is used" if value.narrowed else "")
            else:
                sources = ", ".join(f"%{source}" for source in value.sources)
                text = f"pass over {sources}: {' + '.join(operator.name for operator in value.work.operators)}"
            mark = ", in Python" if marks_python and index in self.in_python else ""
            lines.append(f"%{index} = {text} -> {value.field.dtype} {value.field.layout.name}{mark}")
        outputs = (f"%{output}" if isinstance(output, int) else output.declaration.name for output in self.outputs)
        return "\n".join([*lines, f"outputs: {', '.join(outputs)}"])


def _after_loading(source: Source, field: Field) -> list[Pass]:
    """The passes that turn what ``source`` loads into its result, by shrinking it or changing its layout."""
    target = image_field(field, field.dtype, Layout.NCHW) if source.separates_planes() else field
    if shrink := source.shrink():
        shrink.result(field)  # which refuses what is no image
        prepared = shrink.prepare(field, target)
        return [*prepared, *shrink.passes([prepared[-1].target if prepared else field], target)]
    return [] if target == field else [conversion(field, target)]


def node_field(declaration: Declaration, sources: Sequence[Field | None]) -> Field | None:
    """Returns the field of a node's result, or None if it has no samples or if they depend on the data."""
    if isinstance(declaration, Source) and (field := declaration.field(declaration.known_fed(sources))):
        return passes[-1].target if (passes := _after_loading(declaration, field)) else field
    known = [source for source in sources if source]
    if not isinstance(declaration, Operator) or len(known) < len(sources):
        return None
    return suited_to(declaration, known).checked_result(*known)


def _needed(nodes: Sequence[Node], outputs: Sequence[int]) -> list[Node]:
    """The nodes that the outputs need. The inputs of a source are left out, since its feed computes them."""
    needed = set(outputs)
    for node in reversed(nodes):
        if node.id in needed and not isinstance(node.declaration, Source):
            needed.update(node.inputs)
    return [node for node in nodes if node.id in needed]


class _Planner:
    def __init__(self, fuse: bool) -> None:
        self.values: list[Value] = []
        self._fuse = fuse

    def add(self, node: Node, sources: Sequence[int], passes: Sequence[Pass], only_use: bool = False) -> int:
        """Adds ``passes``, fused where possible, and returns the index of the value that they make.

        ``only_use`` says that nothing else reads their input, which fusion needs.
        """
        for work in passes:
            before = self.values[place := sources[0]]
            fuses = self._fuse and only_use and before.work and len(before.work.operators) < _MOST_FUSED
            if fuses and before.work and len(sources) == 1 and (joined := before.work.joined(work)):
                self.values[place] = before._replace(field=work.target, node=node, work=joined, least_sides=(0, 0))
            else:
                phase = max(self.values[source].phase for source in sources) + work.mixes()
                self.values.append(Value(work.target, node, work, tuple(sources), phase=phase))
                place = len(self.values) - 1
            sources = [place]
            only_use = True
        return sources[0]

    def add_source(self, node: Node, source: Source, field: Field) -> int:
        self.values.append(Value(field, node))
        place = self.add(node, [len(self.values) - 1], _after_loading(source, field))
        return self._at_least(place, source.most_sides())

    def add_operator(self, node: Node, operator: Operator, sources: list[int], only_uses: list[bool]) -> int:
        fields = [self.values[source].field for source in sources]
        sides = self.values[sources[0]].least_sides
        suited = suited_to(operator, fields)
        target = suited.checked_result(*fields)
        prepared = [
            self.add(node, [source], suited.prepare(field, target), only_use)
            for source, field, only_use in zip(sources, fields, only_uses, strict=True)
        ]
        passes = suited.passes([self.values[source].field for source in prepared], target)
        place = self.add(node, prepared, passes, only_uses[0] or prepared[0] != sources[0])
        return self._at_least(place, sides if operator.keeps_size() else (0, 0))

    def _at_least(self, place: int, sides: tuple[int, int]) -> int:
        self.values[place] = self.values[place]._replace(least_sides=sides)
        return place

    def copy_if_loaded(self, node: Node, place: int) -> int:
        """A source loads into a buffer of its own, so as an output it is copied."""
        field, _, work, *_ = self.values[place]
        is_image = node.declaration.gives() in (Kind.IMAGE, Kind.MASK) and not is_clip(field)
        copy = [conversion(field, field)] if is_image else Copy().passes([field], field)
        return place if work else self.add(node, [place], copy)

    def narrow_sources(self) -> None:
        all_readers = collections.defaultdict(list)
        for value in self.values:
            for source in value.sources:
                all_readers[source].append(value.work)
        for index, value in enumerate(self.values):
            readers = all_readers[index]
            if self._fuse and value.work is None and len(readers) == 1 and readers[0] and readers[0].narrows():
                self.values[index] = value._replace(narrowed=getattr(value.node.declaration, "narrows", False))


def make_plan(nodes: Sequence[Node], outputs: Sequence[int], fed: Callable[[Node], Field | None], fuse: bool) -> Plan:
    """Plans the nodes that ``outputs`` need. ``fed(node)`` gives the field of a source's feed."""
    nodes = _needed(nodes, outputs)
    planner = _Planner(fuse)
    inputs = (source for node in nodes if not isinstance(node.declaration, Source) for source in node.inputs)
    uses = collections.Counter([*outputs, *inputs])
    places: dict[int, int] = {}
    shared = {id for id, count in uses.items() if count > 1}  # the nodes whose values are read more than once
    for node in nodes:
        declaration = node.declaration
        if isinstance(declaration, Source) and (field := declaration.field(fed(node))):
            places[node.id] = planner.add_source(node, declaration, field)
        elif isinstance(declaration, Source):  # which only a caller that opens no files leaves open
            raise ValueError(f"the samples of {declaration.name} are not known until its files are read")
        elif isinstance(declaration, Operator):
            sources = [places[each] for each in node.inputs]
            only_uses = [each not in shared for each in node.inputs]
            places[node.id] = planner.add_operator(node, declaration, sources, only_uses)
            if places[node.id] == sources[0] and not only_uses[0]:  # an operator with no pass
                shared.add(node.id)
    wanted = set(outputs)
    for node in nodes:
        if node.id in wanted and node.id in places:
            places[node.id] = planner.copy_if_loaded(node, places[node.id])
    planner.narrow_sources()
    by_id = {node.id: node for node in nodes}
    return Plan(tuple(planner.values), tuple(places.get(output, by_id[output]) for output in outputs), places, fuse)
