"""What the wrappers share."""

from collections.abc import Sequence
from typing import Any, TypedDict

from arraykit.ops import checks
from arraykit.ops.declaration import Declaration
from arraykit.pipeline.builder import NodeHandle, builder_of
from arraykit.pipeline.parameters import Kind, Parameter, ParameterHandle
from arraykit.types import Layout

Number = float | ParameterHandle
Integer = int | ParameterHandle
Range = float | Sequence[float] | ParameterHandle
Colour = float | Sequence[float]

_DEVICE = checks.one_of(None, "cpu", "gpu", "mixed")


class Common(TypedDict, total=False):
    """The keywords of every image operator."""

    device: str | None
    output_layout: Layout
    output_dtype: Any


class Seeded(Common, total=False):
    """Those of a random one."""

    seed: int


def check_device(caller: str, device: Any) -> None:
    """As in rocAL, the pipeline decides where operators run."""
    _DEVICE(caller, "device", device)


def add(kind: type[Declaration], given: dict[str, Any], *others: Any, **omitted: tuple[float, float]) -> NodeHandle:
    """A node of ``x`` and ``others``. ``given`` is the wrapper's ``locals()``, whose other names are the declaration's.

    An argument that is None is drawn from its range in ``omitted``: an integer, if the ends are.
    """
    arguments = dict(given)
    x = arguments.pop("x")
    arguments |= arguments.pop("keywords", {})
    check_device(kind.name, arguments.pop("device", None))
    for name, ends in omitted.items():
        if arguments[name] is None:
            arguments[name] = ParameterHandle(Parameter(Kind.UNIFORM, isinstance(ends[0], int), ends))
    return builder_of(kind.name, x).add(kind, x, *others, **arguments)
