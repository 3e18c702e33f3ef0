"""Geometry that several inputs share, such as an image and its mask."""

import numpy as np

from arraykit.ops import checks
from arraykit.ops.declaration import Content, Declaration, Spec, argument

Pairing = tuple["Geometric", np.ndarray]
"""An operator, and the sizes of the samples that it is given."""


class Geometric(Declaration):
    """A call with several inputs makes a node for each, with the same arguments and draws."""

    pair: int = argument(checks.integer(0), 0, public=False)
    """Unless it is 0, all nodes with this number must be given samples of the same sizes."""
    follows: bool = argument(checks.FLAG, False, public=False)
    """Whether it is not that of the call's first input."""

    def is_mask(self, source: Spec) -> bool:
        might_be = source.content == Content.UNKNOWN and source.dtype.kind in "biu"
        return source.content == Content.MASK or (self.follows and might_be)

    def content(self, source: Spec) -> Content:
        return Content.MASK if self.is_mask(source) else source.content

    def accompanies(self, source: Spec) -> bool:
        """Whether it takes only the geometry, as the other arguments are meant for the first input."""
        return self.follows and self.is_mask(source)

    def pairing(self, sizes: np.ndarray) -> list[Pairing]:
        return [(self, sizes)] if self.pair else []


def check_pairings(pairings: list[Pairing]) -> None:
    firsts: dict[int, np.ndarray] = {}
    for operator, sizes in pairings:
        first = firsts.setdefault(operator.pair, sizes)
        if first.shape != sizes.shape or (first != sizes).any():
            row = (first != sizes).any(axis=1).argmax() if first.shape == sizes.shape else 0
            raise ValueError(
                f"{operator.name}: its inputs must have the same size along the same axes, got {first[row].tolist()} "
                f"and {sizes[row].tolist()}; where their ranks differ, count the axes from the end"
            )
