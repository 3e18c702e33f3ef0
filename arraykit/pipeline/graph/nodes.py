"""A pipeline as plain data. This is what is serialized."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from arraykit.fields import Kind
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import Declaration, Varying, argument, declare
from arraykit.ops.core.randomness import SEED
from arraykit.ops.core.targets import Computed, Facts
from arraykit.pipeline.graph.parameters import Parameter
from arraykit.sources.contracts import Reader
from arraykit.types import DataType, Layout, MemoryType

MAX_NODES = 10_000

MAX_STAGES = 100
"""How many nodes may be readers, caches, Python functions or mixes. Each costs a walk of the whole graph."""

CONVERSIONS = "tensor_layout", "tensor_dtype", "reverse_channels", "mean", "std"
"""The arguments of ``Pipeline`` that convert its images."""

_DEPTH = checks.integer(1, 1024)


def _depths(value: Any) -> tuple[int, ...]:
    if isinstance(value, Mapping):
        value = value if len(value) == 2 else {}
        value = value["cpu_size"], value["gpu_size"]
    return checks.many(_DEPTH, [1, 2]).convert(value)


class Settings(Declaration):
    """The arguments of ``Pipeline``."""

    name = "Pipeline"

    batch_size: int = argument(checks.integer(1, 1 << 20))
    num_threads: int = argument(checks.integer(0, 4096), 0)
    device_id: int = argument(checks.integer(0), 0)
    seed: int = argument(checks.Check("an integer from 0 to 2**63 - 1, or -1 to pick one", SEED.convert), 1)
    exec_pipelined: bool = argument(checks.FLAG, True)
    prefetch_queue_depth: tuple[int, ...] = argument(
        checks.Check(f'{_DEPTH.expected}, or two as {{"cpu_size": ..., "gpu_size": ...}}', _depths), (2,)
    )
    exec_async: bool = argument(checks.FLAG, True)
    bytes_per_sample: int = argument(checks.integer(0), 0)
    rocal_cpu: bool = argument(checks.FLAG, False)
    max_streams: int = argument(checks.integer(-1).where("positive, or -1 for no limit", bool), -1)
    default_cuda_stream_priority: int = argument(checks.integer(-100, 100), 0)
    tensor_layout: Layout = argument(checks.choice(Layout), Layout.NCHW)
    reverse_channels: bool = argument(checks.FLAG, False)
    mean: tuple[float, ...] | None = argument(checks.optional(checks.many(checks.real())), None)
    std: tuple[float, ...] | None = argument(checks.optional(checks.many(checks.real(1e-30))), None)
    tensor_dtype: DataType = argument(checks.choice(DataType), DataType.FLOAT)
    output_memory_type: MemoryType | None = argument(checks.optional(checks.choice(MemoryType)), None)
    enable_checkpointing: bool = argument(checks.FLAG, False)
    on_error: str = argument(checks.one_of("raise", "skip"), "raise")
    conversions: tuple[str, ...] = argument(checks.many(checks.one_of(*CONVERSIONS)), (), public=False)
    """The names among ``CONVERSIONS`` that the user gave. Only those convert the images of iteration."""

    def as_given(self) -> dict[str, Any]:
        """The keywords with which ``Pipeline`` has these settings."""
        left_out = {"conversions", *CONVERSIONS} - set(self.conversions)
        return {name: value for name, value in vars(self).items() if name not in left_out}

    def validate(self) -> None:
        if self.conversions and self.mean and self.std and len({len(self.mean), len(self.std)} - {1}) > 1:
            raise ValueError(f"{self.name}: mean and std must be equally long, got {self.mean} and {self.std}")


@declare("labels")
class Labels(Computed):
    """The batch's labels, as an output."""

    def gives(self) -> Kind:
        return Kind.LABEL

    def numbers(self, facts: Facts) -> np.ndarray:
        if facts.labels.dtype == object:
            raise ValueError(
                f"Pipeline: the labels are used as an array, but are {facts.labels[0]!r:.100} and the like; give "
                "numbers or vectors of one length, or take them from batch.labels"
            )
        return facts.labels.copy()


@declare("parameter")
class ParameterValues(Computed):
    """A parameter's value for each sample, as an output."""

    parameter: Parameter = argument(checks.real(), per_sample=True)

    def validate(self) -> None:
        if not isinstance(self.parameter, Varying):
            raise ValueError(f"{self.name}: it must hold a parameter, got {self.parameter!r}")

    def gives(self) -> Kind:
        return Kind.NUMBER

    def numbers(self, facts: Facts) -> np.ndarray:
        dtype = np.int32 if self.parameter.integer else np.float32
        return np.full(len(facts.labels), facts.draw(self.parameter), dtype)


class Node(NamedTuple):
    """A declaration, and the ids of the nodes that are its inputs."""

    id: int
    """The id also keys the node's draws. Parameters take their ids from the same sequence."""
    declaration: Declaration
    inputs: tuple[int, ...] = ()


def ancestors(node: Node, earlier: Mapping[int, Node]) -> list[Node]:
    """All the nodes that ``node`` depends on, in their order."""
    wanted = set(node.inputs)
    for other in reversed(list(earlier.values())):
        if other.id in wanted:
            wanted.update(other.inputs)
    return [other for other in earlier.values() if other.id in wanted]


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise ValueError(f"Pipeline: a graph may have {MAX_NODES:,} nodes, and this has more; use fewer steps")


def _check_stage(node: Node, earlier: Mapping[int, Node]) -> None:
    if sum(step.is_stage for _, step, _ in earlier.values()) >= MAX_STAGES:
        raise ValueError(
            f"{node.declaration.name}: a graph may have {MAX_STAGES} readers, caches, Python functions and mixes in "
            "all, and this is one more; join some of them"
        )
    for _, step, _ in ancestors(node, earlier):
        node.declaration.check_after(step)


def _gives_boxes(declaration: Declaration) -> bool:
    return isinstance(declaration, Reader) and declaration.gives_boxes()


def check_node(node: Node, earlier: Mapping[int, Node]) -> None:
    """Raises ``ValueError`` unless ``node`` can be added to a graph that has the nodes ``earlier``."""
    declaration = node.declaration
    name = node.declaration.name
    inputs = [earlier[source].declaration for source in node.inputs]
    if last := next((given for given in inputs if given.is_last), None):
        raise ValueError(f"{name}: its input is the result of {last.name}, which can only be an output; put that last")
    if not declaration.accepts(inputs):
        got = ", ".join(given.name for given in inputs) or "nothing"
        raise ValueError(f"{name}: got {got} as its input, which must be {declaration.takes().expected}")
    check_node_count(len(earlier) + 1)
    if declaration.is_stage:
        _check_stage(node, earlier)
    if _gives_boxes(declaration) and any(_gives_boxes(step) for _, step, _ in earlier.values()):
        raise ValueError(f"{name}: it gives boxes, and only one of a pipeline's readers may")
    if declaration.needs_boxes and not any(_gives_boxes(step) for _, step, _ in earlier.values()):
        raise ValueError(f"{name}: it needs boxes; start the pipeline with fn.readers.coco")
    if (field := declaration.batch_field) and any(step.batch_field == field for _, step, _ in earlier.values()):
        raise ValueError(f"{name}: a pipeline can have only one, as a batch has one place for its result")


@dataclasses.dataclass(frozen=True)
class Graph:
    """A checked, immutable graph. Each node comes after its inputs, and ``outputs`` are ids of nodes."""

    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]
    callables: Mapping[str, Any] = dataclasses.field(default_factory=dict, compare=False)
    """The user's own objects, which nodes name. They are not serialized."""

    def __post_init__(self) -> None:
        seen: dict[int, Node] = {}
        for node in self.nodes:
            if node.id in seen or not seen.keys() >= set(node.inputs):
                raise ValueError(
                    f"{node.declaration.name}: its id {node.id} is taken, or an input of {node.inputs} is unknown"
                )
            check_node(node, seen)
            seen[node.id] = node
        if not self.outputs or not seen.keys() >= set(self.outputs):
            raise ValueError(
                f"Pipeline: its outputs must be one or more of its nodes, got {self.outputs}; call set_outputs"
            )
        if len({tuple(reader.sampling().items()) for reader in self.readers}) != 1:
            raise ValueError("Pipeline: it must have one of fn.readers, or several with the same shard keywords")
        for step in (seen[output].declaration for output in self.outputs):
            if step.gives() == Kind.BYTES:
                raise ValueError(
                    f"Pipeline: an output is the undecoded files of fn.{step.name}; put fn.decoders.image after it"
                )
            if step.gives() == Kind.WINDOW:
                raise ValueError(
                    f"Pipeline: an output is the window of {step.name}; give it to fn.decoders.image_slice"
                )

    @property
    def readers(self) -> list[Any]:
        return [node.declaration for node in self.nodes if isinstance(node.declaration, Reader)]

    @property
    def reader(self) -> Any:
        """The reader that gives boxes, or else the first. All readers have the same shard keywords."""
        return max(self.readers, key=lambda reader: reader.gives_boxes())

    def ancestors(self, node: Node) -> list[Node]:
        return ancestors(node, {other.id: other for other in self.nodes})

    def callable_names(self) -> set[str]:
        """The names of the user's own objects that its nodes need."""
        return {name for _, step, _ in self.nodes if (name := step.callable_name()) is not None}

    def parameters(self) -> Iterator[Parameter]:
        """Yields the random and the constant parameters. A computed one is represented by its operands."""
        varying = (given for node in self.nodes for given in node.declaration.varying())
        return (leaf for given in varying if isinstance(given, Parameter) for leaf in given.leaves())

    def with_readers(self, arguments: Sequence[Mapping[str, Any]]) -> Self:
        """Returns a graph in which each of the first readers has the changes of one item of ``arguments``."""
        changes = iter(arguments)
        nodes = (
            node._replace(declaration=node.declaration.replaced(**next(changes, {})))
            if isinstance(node.declaration, Reader)
            else node
            for node in self.nodes
        )
        return dataclasses.replace(self, nodes=tuple(nodes))

    def with_reader(self, arguments: Mapping[str, Any]) -> Self:
        """Returns a graph in which ``reader`` has these ``arguments`` changed."""
        return self.with_readers([arguments if each is self.reader else {} for each in self.readers])

    def with_constants(self, values: Mapping[int, float]) -> Self:
        """Returns a graph in which the constant parameters have these ``values``, which are keyed by id."""

        def updated(declaration: Declaration) -> Declaration:
            changes = {
                name: given.with_constants(values)
                for name, given in vars(declaration).items()
                if isinstance(given, Parameter) and any(leaf.id in values for leaf in given.leaves())
            }
            return declaration.replaced(**changes) if changes else declaration

        return dataclasses.replace(
            self, nodes=tuple(node._replace(declaration=updated(node.declaration)) for node in self.nodes)
        )
