"""Random parameters. Each gives every sample a value of its own, anew in each epoch.

Operators that are given the same parameter see the same values.
"""

from collections.abc import Sequence
from typing import Any

from arraykit.fn import _parameters
from arraykit.fn._nodes import check_device
from arraykit.ops.core import checks
from arraykit.pipeline.graph.builder import NodeHandle, builder_of
from arraykit.pipeline.graph.parameters import Distribution, Parameter, ParameterHandle

__all__ = ["coin_flip", "normal", "uniform"]


def coin_flip(*inputs: Any, probability: float = 0.5, device: str | None = None) -> ParameterHandle:
    """Makes a parameter that is 1 or 0 at random.

    Args:
        *inputs: The probability may also be given here. rocAL's programs may pass nodes, which are not needed.
        probability: The probability of 1.

    Example::

        x = fn.grayscale(x, when=fn.random.coin_flip(probability=0.2))
    """
    check_device("coin_flip", device)
    probability = _parameters.positional_or("coin_flip", inputs, probability)
    probability = checks.real(0, 1)("coin_flip", "probability", probability)
    return ParameterHandle(Parameter(Distribution.DISCRETE, True, (0, 1), (1 - probability, probability)))


def uniform(
    x: NodeHandle | None = None, *, range: Sequence[float] = (-1.0, 1.0), device: str | None = None
) -> ParameterHandle:
    """Makes a parameter that is a uniform random float.

    Args:
        x: Any node. rocAL needs it to know the batch; here it can be left out.
        range: The lowest and the highest value.

    Example::

        x = fn.exposure(x, exposure=fn.random.uniform(range=[-0.5, 0.5]))
    """
    if x is not None:
        builder_of("uniform", x)
    return _parameters.uniform(range, device=device)


def normal(
    x: NodeHandle | None = None, *, mean: float = 0.0, stddev: float = 1.0, device: str | None = None
) -> ParameterHandle:
    """Makes a parameter that is a normal random float.

    Values are clipped at four standard deviations, so that an operator can check their range when the graph is built.

    Args:
        x: Any node. rocAL needs it to know the batch; here it can be left out.
        mean: The centre of the distribution.
        stddev: Its standard deviation.

    Example::

        x = fn.rotate(x, angle=fn.random.normal(stddev=5))
    """
    if x is not None:
        builder_of("normal", x)
    check_device("normal", device)
    values = checks.real()("normal", "mean", mean), checks.real(0)("normal", "stddev", stddev)
    return ParameterHandle(Parameter(Distribution.NORMAL, False, values))
