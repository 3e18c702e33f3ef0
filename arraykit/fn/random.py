"""Random parameters. Each gives every sample a value of its own, anew in each epoch."""

from arraykit.fn._nodes import check_device
from arraykit.ops import checks
from arraykit.pipeline.parameters import Kind, Parameter, ParameterHandle

__all__ = ["coin_flip"]


def coin_flip(probability: float = 0.5, *, device: str | None = None) -> ParameterHandle:
    """1 with that probability, and otherwise 0."""
    check_device("coin_flip", device)
    probability = checks.real(0, 1)("coin_flip", "probability", probability)
    return ParameterHandle(Parameter(Kind.DISCRETE, True, (0, 1), (1 - probability, probability)))
