"""Containers that choose among their transforms for each sample.

All the transforms go into the graph, each with a parameter that says which samples it applies to. So they fuse as they
do in ``Compose``.
"""

import random
from collections.abc import Sequence
from typing import Any

from arraykit import fn
from arraykit.data.sample import Sample
from arraykit.ops.core import checks
from arraykit.pipeline.graph.parameters import Distribution, Parameter, ParameterHandle
from arraykit.transforms import mixing
from arraykit.transforms.base import Transform, When
from arraykit.transforms.composing import Compose, Container, checked_transforms

MAX_ORDERED = 32
_WEIGHTS = checks.many(checks.real(0, rounded=False)).where(
    "a list of weights, each at least 0 and not all 0", lambda weights: 0 < sum(weights) < float("inf")
)


def _both(when: When, condition: ParameterHandle) -> ParameterHandle:
    return condition if when is None else when & condition


class RandomApply(Compose):
    """Applies all of ``transforms`` with the probability ``p``, and otherwise none.

    Args:
        transforms: A list of transforms, which apply in their order.

    Example::

        T.RandomApply([T.ColorJitter(0.4, 0.4, 0.2, 0.1)], p=0.8)
    """

    takes_views = False

    def __init__(self, transforms: Sequence[Transform], p: float = 0.5) -> None:
        super().__init__(transforms, p=p)


class RandomChoice(Container):
    """Applies one of ``transforms`` to each sample. A choice of ``MixUp`` or ``CutMix`` holds for a whole batch.

    Args:
        transforms: The transforms to choose from.
        p: A weight for each transform. By default all are equally likely.

    Example::

        T.RandomChoice([T.MixUp(alpha=0.2), T.CutMix()])
    """

    p: Any

    def __init__(self, transforms: Sequence[Transform], p: Sequence[float] | None = None) -> None:
        self.transforms = checked_transforms(self.name, transforms)
        self.p = None if p is None else list(_WEIGHTS(self.name, "p", p))
        if self.p is not None and len(self.p) != len(self.transforms):
            raise ValueError(
                f"{self.name}: p must have a weight for each of the {len(self.transforms)} transforms, got {p}; to "
                "make the choice only sometimes, put it in RandomApply"
            )

    def probability(self) -> float:
        return 1.0

    def drawn_order(self, draws: random.Random) -> Sequence[Transform]:
        return draws.choices(self.transforms, self.p)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        weights = tuple(self.p or [1.0] * len(self.transforms))
        options = {index: each for index, each in enumerate(self.transforms) if weights[index]}
        if len(options) == 1:
            return options.popitem()[1].add_to_graph(sample, when)
        if (mixed := mixing.add_either(sample, when, self.transforms, weights)) is not None:
            return mixed
        choice = ParameterHandle(Parameter(Distribution.DISCRETE, True, tuple(range(len(weights))), weights))
        for index, transform in options.items():
            sample = transform.add_to_graph(sample, _both(when, choice == index))
        return sample


class RandomOrder(Container):
    """Applies all of ``transforms``, in a random order for each sample.

    Args:
        transforms: At most 32 transforms. Each goes into the graph once for every place in the order.

    Example::

        T.RandomOrder([T.RandomSolarize(128), T.RandomPosterize(4), T.RandomInvert()])
    """

    def __init__(self, transforms: Sequence[Transform], *, p: float = 1.0) -> None:
        super().__init__(p)
        self.transforms = checked_transforms(self.name, transforms)
        if len(self.transforms) > MAX_ORDERED:
            raise ValueError(f"{self.name}: it takes at most {MAX_ORDERED} transforms, got {len(self.transforms)}")

    def drawn_order(self, draws: random.Random) -> Sequence[Transform]:
        return draws.sample(self.transforms, len(self.transforms))

    def add_operators(self, sample: Sample, when: When) -> Sample:
        if len(self.transforms) == 1:
            return self.transforms[0].add_to_graph(sample, when)
        draws = list(enumerate(fn.uniform((0, 1)) for _ in self.transforms))
        # A transform's place is the number of draws below its own. A tie goes to the one that is listed first.
        places: list[Any] = [sum(b <= a if j < i else b < a for j, b in draws if j != i) for i, a in draws]
        for place in range(len(places)):
            for transform, own in zip(self.transforms, places, strict=True):
                sample = transform.add_to_graph(sample, _both(when, own == place))
        return sample
