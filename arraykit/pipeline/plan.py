"""From a graph to the passes that compute it. Plain data: no device, thread or file comes in here."""

import collections
import dataclasses
from typing import NamedTuple

from arraykit.kernels.pixels import MAX_SIDE
from arraykit.ops.declaration import Declaration, Operator, Spec
from arraykit.ops.image_pass import Axes, ImageOperator, ImagePass, Stage, image_spec, passes_for
from arraykit.ops.passes import ArrayOperator, ArrayPass, Pass
from arraykit.ops.resizing import Shrink
from arraykit.pipeline.decoders import ImageDecoder
from arraykit.pipeline.graph import Graph, Node
from arraykit.pipeline.sources import DataSet, Source
from arraykit.types import ColorFormat, Layout


class Value(NamedTuple):
    """A batch of samples in a buffer: loaded by a source, or made by a pass from an earlier value."""

    spec: Spec
    node: Node
    """The last one that it computes."""
    work: Pass | None = None
    source: int = -1
    least_sides: tuple[int, int] = (0, 0)
    """The height and width that its buffer has at least."""
    narrowed: bool = False
    """Of a source: only the window that the next pass reads is loaded."""

    def least_shape(self) -> list[int]:
        shape = [0] * len(self.spec.shape)
        if any(self.least_sides):
            axes = Axes.of(self.spec)
            shape[axes.rows], shape[axes.columns] = self.least_sides
        return shape


@dataclasses.dataclass(frozen=True)
class Plan:
    values: tuple[Value, ...]
    outputs: tuple[int | Node, ...]
    """The index of a value, or a node that has one number for each sample."""
    fused: bool

    def __str__(self) -> str:
        lines = []
        for index, value in enumerate(self.values):
            if value.work is None:
                text = value.node.declaration.name + (", only the window that is used" if value.narrowed else "")
            else:
                text = f"pass over %{value.source}: " + (" + ".join(op.name for op in value.work.operators) or "copy")
            lines.append(f"%{index} = {text} -> {value.spec.dtype} {value.spec.layout.name}")
        outputs = (f"%{output}" if isinstance(output, int) else output.declaration.name for output in self.outputs)
        return "\n".join([*lines, f"outputs: {', '.join(outputs)}"])


def _after_decoding(decoder: Declaration, spec: Spec) -> list[ImagePass]:
    if not isinstance(decoder, ImageDecoder):
        return []
    layout = Layout.NCHW if decoder.output_type == ColorFormat.RGB_PLANAR else Layout.NHWC
    target = image_spec(spec, spec.dtype, layout, *spec.shape[:2])
    if decoder.max_decoded_height or decoder.max_decoded_width:
        shrink = Shrink(
            max_height=decoder.max_decoded_height or MAX_SIDE, max_width=decoder.max_decoded_width or MAX_SIDE
        )
        return [ImagePass((shrink,), spec, target)]
    return [] if target == spec else [ImagePass((), spec, target)]


def node_spec(declaration: Declaration, source: Spec | None) -> Spec | None:
    """None for a node that has no samples, or whose samples depend on the data."""
    if isinstance(declaration, Source) and (spec := declaration.spec(None)):
        return passes[-1].target if (passes := _after_decoding(declaration, spec)) else spec
    return declaration.result(source) if isinstance(declaration, Operator) and source else None


def _needed(graph: Graph) -> list[Node]:
    needed = set(graph.outputs)
    for node in reversed(graph.nodes):
        if node.id in needed:
            needed.update(node.inputs)
    return [node for node in graph.nodes if node.id in needed]


def make_plan(graph: Graph, data: DataSet, fuse: bool) -> Plan:
    nodes = _needed(graph)
    uses = collections.Counter([*graph.outputs, *(source for node in nodes for source in node.inputs)])
    values: list[Value] = []
    places: dict[int, int] = {}

    def append(
        node: Node, source: int, passes: list[ImagePass] | list[ArrayPass], least_sides: tuple[int, int]
    ) -> None:
        for work in passes:
            values.append(Value(work.target, node, work, source, least_sides if work is passes[-1] else (0, 0)))
            source = len(values) - 1
        places[node.id] = source

    for node in nodes:
        declaration = node.declaration
        if isinstance(declaration, Source) and (spec := declaration.spec(data)):
            values.append(Value(spec, node))
            sides = (getattr(declaration, "max_decoded_height", 0), getattr(declaration, "max_decoded_width", 0))
            append(node, len(values) - 1, _after_decoding(declaration, spec), sides)
        elif isinstance(declaration, Operator):
            source = places[node.inputs[0]]
            before = values[source]
            target = declaration.result(before.spec)
            if isinstance(declaration, ArrayOperator):
                append(node, source, [ArrayPass([declaration], target)], before.least_sides)
                continue
            assert isinstance(declaration, ImageOperator)
            sides = before.least_sides if declaration.stages[0] == Stage.ADJUST else (0, 0)
            fusable = fuse and uses[node.inputs[0]] == 1
            if fusable and isinstance(before.work, ImagePass) and (joined := before.work.joined(declaration, target)):
                values[source], places[node.id] = Value(target, node, joined, before.source, sides), source
            else:
                append(node, source, passes_for(declaration, before.spec), sides)

    for node in nodes:  # a source loads into a buffer of its own, so as an output it is copied
        if node.id in graph.outputs and node.id in places and (loaded := values[places[node.id]]).work is None:
            is_image = isinstance(node.declaration, ImageDecoder)
            copy = [ImagePass((), loaded.spec, loaded.spec)] if is_image else [ArrayPass([], loaded.spec)]
            append(node, places[node.id], copy, (0, 0))
    for index, value in enumerate(values):
        readers = [other.work for other in values if other.source == index]
        if fuse and isinstance(value.node.declaration, ImageDecoder) and value.work is None and len(readers) == 1:
            values[index] = value._replace(narrowed=isinstance(readers[0], ImagePass) and readers[0].crops())
    by_id = {node.id: node for node in nodes}
    return Plan(tuple(values), tuple(places.get(output, by_id[output]) for output in graph.outputs), fuse)
