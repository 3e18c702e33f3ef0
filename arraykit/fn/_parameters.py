"""``fn.uniform``, the random parameter that rocAL has outside ``fn.random``."""

from collections.abc import Sequence

from arraykit.fn._nodes import check_device
from arraykit.ops.core import checks
from arraykit.pipeline.graph.parameters import Distribution, Parameter, ParameterHandle

_RANGE = checks.many(checks.real(), [2]).where("[low, high], with low <= high", lambda ends: ends[0] <= ends[1])


def uniform(range: Sequence[float] = (-1.0, 1.0), *, device: str | None = None) -> ParameterHandle:
    """Makes a parameter that gives each sample a uniform random float, anew in each epoch.

    Args:
        range: The lowest and the highest value.

    Example::

        x = fn.rotate(x, angle=fn.uniform([-15, 15]))
    """
    check_device("uniform", device)
    return ParameterHandle(Parameter(Distribution.UNIFORM, False, _RANGE("uniform", "range", range)))
