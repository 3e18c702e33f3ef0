"""Collecting a graph from the calls of ``fn``."""

import contextlib
import dataclasses
import functools
import itertools
import numbers
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

from arraykit.fields import Field
from arraykit.files.listing import LOOSE
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import DECLARED, Declaration
from arraykit.ops.core.pairing import Geometric
from arraykit.ops.core.randomness import Random
from arraykit.ops.core.slots import SLOTS
from arraykit.pipeline.graph import mixes
from arraykit.pipeline.graph.nodes import Graph, Labels, Node, ParameterValues, check_node
from arraykit.pipeline.graph.parameters import Distribution, Parameter, ParameterHandle, random_key
from arraykit.pipeline.graph.plan import node_field
from arraykit.sources.contracts import FolderReader, Index, Reader
from arraykit.sources.sampler import Sampling


@dataclasses.dataclass(frozen=True, repr=False)
class NodeHandle:
    """A value of the graph, as ``fn`` gives and takes it. It has no data until a batch is made."""

    builder: "Builder"
    id: int | None
    """The node's id. It is None for a reader's labels, which become a node only once something uses them."""

    def __repr__(self) -> str:
        return f"<{'labels' if self.id is None else self.builder.declaration(self.id).name} of a pipeline>"

    def _arithmetic(self, operation: str, other: Any, swapped: bool = False) -> Any:
        if isinstance(other, NodeHandle):
            return self.builder.add(DECLARED["arithmetic"], self, other, operation=operation)
        if not isinstance(other, numbers.Real | ParameterHandle):
            return NotImplemented
        kind = DECLARED["scalar_arithmetic"]
        return self.builder.add(kind, self, operation=operation, scalar=other, swapped=swapped)

    __array_ufunc__ = None  # so that NumPy's scalars leave the work to these
    __add__ = __radd__ = functools.partialmethod(_arithmetic, "add")
    __mul__ = __rmul__ = functools.partialmethod(_arithmetic, "multiply")
    __sub__ = functools.partialmethod(_arithmetic, "subtract")
    __rsub__ = functools.partialmethod(_arithmetic, "subtract", swapped=True)
    __truediv__ = functools.partialmethod(_arithmetic, "divide")
    __rtruediv__ = functools.partialmethod(_arithmetic, "divide", swapped=True)
    __neg__ = functools.partialmethod(_arithmetic, "multiply", -1)


class _Entered(threading.local):
    def __init__(self) -> None:
        self.blocks: list[Builder] = []
        self.last: Callable[[], Builder | None] = lambda: None


_entered = _Entered()


def current(caller: str) -> "Builder":
    """Returns the builder of the innermost ``with pipeline:`` block or, as in rocAL, of the last one that ended."""
    builder = _entered.blocks[-1] if _entered.blocks else _entered.last()
    if builder is None:
        raise RuntimeError(
            f"{caller}: there is no current pipeline; call it inside `with pipeline:` or a pipeline_def function"
        )
    return builder


def builder_of(caller: str, value: Any) -> "Builder":
    """Returns the builder that the node ``value`` belongs to. Raises ``TypeError`` if it is no node."""
    if not isinstance(value, NodeHandle):
        raise TypeError(
            f"{caller}: its input must be a result of another fn function, got a {type(value).__name__}; "
            "unpack both results of fn.readers.file, and for arrays use arraykit.ops.apply"
        )
    return value.builder


class Builder:
    """Collects the nodes of one graph. Each ``fn`` function calls ``add``, and ``graph`` gives the result."""

    def __init__(self) -> None:
        self._nodes: dict[int, Node] = {}
        self._fields: dict[int, Field | None] = {}
        self._ids = itertools.count()
        self._parameter_ids: dict[ParameterHandle, int] = {}
        self._explicit: dict[int, dict[str, Any]] = {}  # the arguments that each reader was given
        self._sampling: dict[str, Any] = {}  # the shard keywords that any was
        self._callables: dict[str, Any] = {}
        self.outputs: tuple[int, ...] = ()
        self.closed = False

    @classmethod
    def of(cls, graph: Graph) -> Self:
        """Returns a closed builder that holds a finished graph."""
        self = cls()
        self._nodes, self.outputs, self.closed = {node.id: node for node in graph.nodes}, graph.outputs, True
        self._parameter_ids = {ParameterHandle(p): id for id, p in {p.id: p for p in graph.parameters()}.items()}
        self._callables = dict(graph.callables)
        return self

    def enter(self) -> None:
        _entered.blocks.append(self)

    def leave(self) -> None:
        _entered.last = weakref.ref(_entered.blocks.pop())
        """Returns the latest node of the class ``kind``, if there is one."""

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """Makes this the current builder for a block. Afterwards ``current`` gives what it gave before."""
        _entered.blocks.append(self)
        try:
            yield
        finally:
            _entered.blocks.pop()

    def index_of(self, reader: NodeHandle) -> Index:
        """Opens a reader now, for a data set whose further nodes depend on what its samples are."""
        declaration = self.declaration(self._own("Dataset", reader))
        assert isinstance(declaration, Reader)
        return declaration.index(self._callables)

    def declaration(self, node_id: int) -> Declaration:
        return self._nodes[node_id].declaration

    def field_of(self, node: NodeHandle) -> Field | None:
        """Returns the field of a node's samples, if that is known before any data is read."""
        return None if node.id is None else self._fields.get(node.id)

    def inputs(self, node_id: int) -> list[NodeHandle]:
        return [NodeHandle(self, source) for source in self._nodes[node_id].inputs]

    def constants(self) -> dict[int, ParameterHandle]:
        """Returns the handle of each constant parameter, by its id."""
        return {
            id: handle for handle, id in self._parameter_ids.items() if handle.parameter.kind == Distribution.CONSTANT
        }

    def graph(self) -> Graph:
        """Returns the graph so far, with the constants' present values."""
        graph = Graph(tuple(self._nodes.values()), self.outputs, self._callables)
        return graph.with_constants({id: handle.value for id, handle in self.constants().items()})

    def _require_open(self, caller: str) -> None:
        if self.closed:
            raise RuntimeError(
                f"{caller}: the pipeline is already built, and its graph cannot change; make a new Pipeline"
            )

    def _own(self, caller: str, value: Any) -> int:
        if builder_of(caller, value) is not self:
            raise ValueError(f"{caller}: {value!r} belongs to another pipeline")
        return self.add(Labels).id if value.id is None else value.id

    def _argument(self, value: Any) -> Any:
        if value is SLOTS:
            value = ParameterHandle(Parameter(Distribution.SLOT, True, (0,)))
        if not isinstance(value, ParameterHandle):
            return value
        if value not in self._parameter_ids:
            self._parameter_ids[value] = next(self._ids)
        operands = tuple(map(self._argument, value.operands))
        return dataclasses.replace(value.parameter, id=self._parameter_ids[value], operands=operands)

    def add(self, kind: type[Declaration], *inputs: Any, **arguments: Any) -> Any:
        """Adds a node of the class ``kind``, and returns its ``NodeHandle``.

        All that can be checked without the data is checked here. An argument of None is left at its default.
        """
        return self._add(kind, inputs, arguments)

    def _add(self, kind: type[Declaration], inputs: Sequence[Any], arguments: dict[str, Any], **own: Any) -> Any:
        self._require_open(kind.name)
        kind.check_names(arguments := kind.respelled(arguments))
        given = {name: self._argument(value) for name, value in (arguments | own).items() if value is not None}
        declaration = kind(**given)
        sources = tuple(self._own(kind.name, value) for value in inputs)
        if isinstance(declaration, Random) and declaration.is_random() and "key" not in given:
            declaration = declaration.replaced(key=self._argument(random_key()))
        check_node(Node(-1, declaration, sources), self._nodes)
        field = node_field(declaration, [self._fields[source] for source in sources])
        if isinstance(declaration, Reader):
            shared = self._sampling | self._settle(kind.name, declaration, given, self._sampling)
        node = Node(next(self._ids), declaration, sources)
        self._nodes[node.id], self._fields[node.id] = node, field
        if isinstance(declaration, Reader):
            self._explicit[node.id] = {name: getattr(declaration, name) for name in given}
            self._share(shared)
        return NodeHandle(self, node.id)

    def add_each(self, kind: type[Geometric], inputs: Sequence[Any], *shared: Any, **arguments: Any) -> Any:
        """Adds a node for each input, all with the same draws. Each node also has the inputs ``shared``.

        Returns a tuple of the nodes or, for one input, just the node.
        """
        nodes = self.add_together(kind, [(given, {}) for given in inputs], *shared, **arguments)
        return nodes[0] if len(nodes) == 1 else nodes

    def add_together(
        self, kind: type[Geometric], inputs: Sequence[tuple[Any, dict[str, Any]]], *shared: Any, **arguments: Any
    ) -> tuple[NodeHandle, ...]:
        """As ``add_each``, but each input comes with arguments of its own, which need not be public."""
        common: dict[str, Any] = {"pair": next(self._ids) + 1} if len(inputs) > 1 else {}
        nodes: list[NodeHandle] = []
        for given, own in inputs:
            nodes.append(node := self._add(kind, [given, *shared], arguments, **common | own))
            common["follows"] = True
            if isinstance(key := getattr(self.declaration(node.id), "key", None), Parameter):
                common["key"] = key
        return tuple(nodes)

    def add_alike(self, kind: type[Declaration], inputs: Iterable[Any], **arguments: Any) -> list[NodeHandle]:
        """Adds a node for each input, all with the same draws. Unlike in ``add_each``, their sizes may differ."""
        nodes: list[NodeHandle] = []
        common: dict[str, Any] = {}
        for given in inputs:
            nodes.append(node := self._add(kind, [given], arguments, **common))
            if isinstance(key := getattr(self.declaration(node.id), "key", None), Parameter):
                common["key"] = key
        return nodes

    def add_callable(self, caller: str, function: Any, name: str | None) -> str:
        """Registers a user's function, and returns the name by which a pipeline file knows it.

        Without ``name``, that is the function's own name, made unique.
        """
        if not callable(function):
            raise TypeError(f"{caller}: function must be callable, got {function!r:.200}")
        if name is not None and self._callables.get(name, function) != function:
            raise ValueError(f"{caller}: the name {name!r} is another function's; give each its own")
        own = getattr(function, "__name__", type(function).__name__) if name is None else name
        names = itertools.chain([own], (f"{own}_{number}" for number in itertools.count(2)))
        chosen = next(each for each in names if self._callables.get(each, function) == function)
        self._callables[chosen] = function
        return chosen

    def add_source(self, caller: str, source: Any, name: str) -> str:
        """As ``add_callable``, for an object that holds samples."""
        if self._callables.setdefault(checks.TEXT(caller, "name", name), source) is not source:
            raise ValueError(f"{caller}: the name {name!r} is taken; give another")
        return name

    def last(self, kind: type[Declaration]) -> NodeHandle | None:
        """The latest node of that kind."""
        nodes = reversed(self._nodes.values())
        return next((NodeHandle(self, id) for id, step, _ in nodes if isinstance(step, kind)), None)

    def mixes_in(self, mixed: NodeHandle) -> list[NodeHandle]:
        """Returns the mixing node ``mixed`` and each earlier mix that its images have been through, latest first."""
        return [NodeHandle(self, id) for id in mixes.mixes_in(self._nodes[self._own("mixup", mixed)], self._nodes)]

    def _settle(self, caller: str, reader: Declaration, given: Iterable[str], before: dict[str, Any]) -> dict[str, Any]:
        """Returns the reader's checked values of the arguments ``given``. They must agree with any in ``before``."""
        values = {name: getattr(reader, name) for name in given}
        for name in values.keys() & before.keys():
            old, new = before[name], values[name]
            if old != new and not (
                name in ("file_root", "annotations_file") and os.path.realpath(old) == os.path.realpath(new)
            ):
                raise ValueError(
                    f"{caller}: {name} is {new!r:.200}, but the reader was given {old!r:.200}; give it only once"
                )
        return values

    def _share(self, arguments: dict[str, Any]) -> None:
        """Applies the shard keywords among ``arguments`` to all readers, since they must agree."""
        self._sampling = {name: value for name, value in arguments.items() if name in Sampling.arguments()}
        for id in self._explicit:
            node = self._nodes[id]
            reader: Any = node.declaration.replaced(**self._sampling)
            self._nodes[id] = node._replace(declaration=reader.replaced(**reader.implied_by(self._sampling)))

    def amend_reader(self, caller: str, reader: NodeHandle, arguments: dict[str, Any]) -> None:
        """Changes arguments of a reader that was added before, as rocAL gives paths and shards to the decoder."""
        node = self._nodes[self._own(caller, reader)]
        old = node.declaration
        given = {name: value for name, value in arguments.items() if value is not None}
        if unknown := sorted(arguments.keys() - {name for name, each in old.arguments().items() if each.public}):
            raise TypeError(f"{caller}: there is no argument {unknown[0]!r}")
        new = old.replaced(**given)
        settled = self._settle(caller, new, given, self._explicit[node.id] | self._sampling)
        self._nodes[node.id] = node._replace(declaration=new)
        self._explicit[node.id] |= settled
        self._share(self._sampling | settled)

    def keep_classes(self, classes: Sequence[str]) -> None:
        """Stores the classes that the leading reader found in its node, so that labels hold for another folder."""
        readers = [(node, step) for node in self._nodes.values() if isinstance(step := node.declaration, Reader)]
        node, _ = max(readers, key=lambda pair: pair[1].gives_boxes())
        if isinstance(node.declaration, FolderReader) and not node.declaration.classes and set(classes) - {LOOSE}:
            self._nodes[node.id] = node._replace(declaration=node.declaration.replaced(classes=classes))

    def as_node(self, value: Any) -> Any:
        """Turns a parameter into a node of its values. Anything else is returned as it is."""
        return self.add(ParameterValues, parameter=value) if isinstance(value, ParameterHandle) else value

    def set_outputs(self, values: Iterable[Any]) -> None:
        self._require_open("set_outputs")
        outputs = tuple(self._own("set_outputs", self.as_node(value)) for value in values)
        mixes.check_outputs(self._nodes, self._fields, outputs)
        self.outputs = outputs

    def set_returned(self, returned: Any) -> None:
        """Takes what a graph function returns: outputs, one output, or None if it set them itself."""
        if returned is not None:
            self.set_outputs(returned if isinstance(returned, tuple | list) else [returned])
