"""What the functions of ``fn`` share: the types of their arguments, and adding their nodes to a graph."""

from collections.abc import Sequence
from typing import Any, TypedDict

from arraykit.ops.core import checks
from arraykit.ops.core.declaration import Declaration
from arraykit.ops.core.pairing import Geometric, refuse_lone_mask_fill
from arraykit.pipeline.graph.builder import NodeHandle, builder_of
from arraykit.pipeline.graph.parameters import Distribution, Parameter, ParameterHandle
from arraykit.types import Layout

Number = float | ParameterHandle
Integer = int | ParameterHandle
Range = float | Sequence[float] | ParameterHandle
Colour = float | Sequence[float]
Nodes = Any
"""One node if the operator was given one input, and otherwise a tuple with a node for each input."""

_DEVICE = checks.one_of(None, "cpu", "gpu", "mixed")


class Common(TypedDict, total=False):
    """The keywords of every image operator."""

    device: str | None
    output_layout: Layout
    output_dtype: Any
    when: Integer | None


class Seeded(Common, total=False):
    """The keywords of an image operator that makes random draws."""

    seed: int


class Coloured(Common, total=False):
    """The keywords of an image operator that needs the level of white."""

    white: float | str


class SeededColoured(Seeded, Coloured, total=False):
    """The keywords of an image operator that makes random draws and needs the level of white."""


def check_device(caller: str, device: Any) -> None:
    """Checks rocAL's ``device`` keyword. It has no effect, since the pipeline decides where operators run."""
    _DEVICE(caller, "device", device)


def or_uniform(value: Any, low: float, high: float) -> Any:
    """Returns ``value``, or for None a random parameter from ``low`` to ``high``, which is an integer if they are."""
    if value is not None:
        return value
    return ParameterHandle(Parameter(Distribution.UNIFORM, isinstance(low, int), (low, high)))


def add(
    kind: type[Declaration], x: NodeHandle, /, *more: Any, device: str | None = None, **arguments: Any
) -> NodeHandle:
    """Adds a node of ``kind``, with the inputs ``x`` and ``more``, to the pipeline that ``x`` belongs to.

    An argument that is None is left at its default. Random parameters are numbered in the order of ``arguments``, and
    their numbers key their draws, so a wrapper must never change that order.
    """
    builder = builder_of(kind.name, x)
    check_device(kind.name, device)
    return builder.add(kind, x, *more, **arguments)


def add_each(
    kind: type[Geometric],
    x: NodeHandle,
    others: Sequence[NodeHandle],
    /,
    *shared: Any,
    device: str | None = None,
    **arguments: Any,
) -> Nodes:
    """Like ``add``, but adds one node for ``x`` and one for each of ``others``, all with the same random draws.

    The nodes in ``shared`` become further inputs of every new node.
    """
    builder = builder_of(kind.name, x)
    if not others:
        refuse_lone_mask_fill(kind.name, arguments)
    check_device(kind.name, device)
    return builder.add_each(kind, [x, *others], *shared, **arguments)
