"""``fn.uniform``, the random parameter that rocAL has outside ``fn.random``."""

from collections.abc import Sequence
from typing import Any

from arraykit.fn._nodes import check_device
from arraykit.ops.core import checks
from arraykit.pipeline.graph.builder import NodeHandle
from arraykit.pipeline.graph.parameters import Distribution, Parameter, ParameterHandle

_RANGE = checks.many(checks.real(), [2]).where("[low, high], with low <= high", lambda ends: ends[0] <= ends[1])


def positional_or(caller: str, inputs: Sequence[Any], keyword: Any) -> Any:
    """Returns the one positional argument that is no node, or else ``keyword``."""
    given = [each for each in inputs if not isinstance(each, NodeHandle)]
    if len(given) > 1:
        raise TypeError(f"{caller}: it takes one positional argument besides nodes, got {given!r:.200}")
    return given[0] if given else keyword


def uniform(*inputs: Any, range: Sequence[float] = (-1.0, 1.0), device: str | None = None) -> ParameterHandle:
    """Makes a parameter that gives each sample a uniform random float, anew in each epoch.

    Args:
        *inputs: The range may also be given here. rocAL's programs may pass nodes, which are not needed.
        range: The lowest and the highest value.

    Example::

        x = fn.rotate(x, angle=fn.uniform([-15, 15]))
    """
    check_device("uniform", device)
    range = positional_or("uniform", inputs, range)
    return ParameterHandle(Parameter(Distribution.UNIFORM, False, _RANGE("uniform", "range", range)))
