"""Geometry that several inputs share, such as an image and its mask."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from arraykit.fields import Field, Kind
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import Declaration, argument

Pairing = tuple["Geometric", np.ndarray]
"""An operator and the sizes of the samples that it is given, for ``check_pairings`` to compare."""


class Geometric(Declaration):
    """An operator that moves pixels, and so must move a mask as it moves the mask's image.

    A call with several inputs, such as ``fn.resize(image, mask)``, makes a node for each input. All have the same
    arguments and the same random draws.
    """

    pair: int = argument(checks.integer(0), 0, public=False)
    """The nodes of one call share this number, and their samples must have the same sizes. 0 means a single input."""
    follows: bool = argument(checks.FLAG, False, public=False)
    """True for the second and later inputs of a call, such as the mask in ``fn.resize(image, mask)``."""

    def is_mask(self, source: Field) -> bool:
        """Returns whether the input holds labels: it is a known mask, or a later input of integers or bools."""
        might_be = source.kind in (Kind.ARRAY, Kind.LABEL_LIKE) and source.dtype.kind in "biu"
        return source.kind == Kind.MASK or (self.follows and might_be)

    def kind_of(self, source: Field) -> Kind:
        """Returns the kind of the result for that input."""
        return Kind.MASK if self.is_mask(source) else source.kind

    def accompanies(self, source: Field) -> bool:
        """Returns whether the input is a mask that follows an image.

        Such a node applies only the geometry. Arguments such as ``mean`` and ``fill_value`` are meant for the image.
        """
        return self.follows and self.is_mask(source)

    def pairing(self, sizes: np.ndarray) -> list[Pairing]:
        """Returns what ``check_pairings`` must compare for samples of these ``sizes``; nothing for a single input."""
        return [(self, sizes)] if self.pair else []


def refuse_lone_mask_fill(owner: str, arguments: Mapping[str, Any]) -> None:
    """Raises ``ValueError`` if a call with one input has a ``mask_fill_value``, which would have no effect."""
    if fill := arguments.get("mask_fill_value"):
        raise ValueError(
            f"{owner}: mask_fill_value is {fill!r}, but it is for masks that follow a first input, and there is only "
            "one input; pass it as the fill value instead"
        )


def check_pairings(pairings: list[Pairing]) -> None:
    """Raises ``ValueError`` if the inputs of one call differ in size in any sample of a batch."""
    firsts: dict[int, np.ndarray] = {}
    for operator, sizes in pairings:
        first = firsts.setdefault(operator.pair, sizes)
        if first.shape != sizes.shape or (first != sizes).any():
            row = (first != sizes).any(axis=1).argmax() if first.shape == sizes.shape else 0
            raise ValueError(
                f"{operator.name}: its inputs must have the same size along the same axes, got {first[row].tolist()} "
                f"and {sizes[row].tolist()}; where their ranks differ, count the axes from the end"
            )
