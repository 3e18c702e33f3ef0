"""What the operators with torchvision's geometry share: masks, inputs of different scales, and ``when``."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from arraykit.fields import Field
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import PerSample, argument
from arraykit.ops.core.geometry import Images, Move
from arraykit.ops.core.pairing import Geometric, Pairing

_SCALE = checks.integer(1, 1024)


class Aligned(Geometric):
    """An operator whose inputs stay aligned even if their sizes differ by whole factors, as in super-resolution.

    Its arguments are in pixels of the call's first input. A subclass works out its geometry in those pixels, starting
    from ``first_sides``, and converts each length to pixels of its own input with ``own``.

    Its ``when`` may change the size of only some samples, so a subclass must pass its geometry through ``chosen``. Put
    this class before the operator's other bases.
    """

    when: PerSample

    holds_labels: bool | None = argument(checks.optional(checks.FLAG), None, public=False)
    """Whether this input is a mask. None leaves it to what is known of the input, as for any other operator."""
    own_scale: int = argument(_SCALE, 1, public=False)
    """How many times as large this node's input is as the call's smallest input."""
    first_scale: int = argument(_SCALE, 1, public=False)
    """How many times as large the call's first input is as its smallest input."""

    def is_mask(self, source: Field) -> bool:
        return super().is_mask(source) if self.holds_labels is None else self.holds_labels

    def first_sides(self, sides: Any) -> Any:
        """Returns the heights or widths of the call's first input, given those of this node's input."""
        return (
            sides if self.own_scale == self.first_scale else np.maximum(sides * self.first_scale // self.own_scale, 1)
        )

    def own(self, lengths: Any) -> Any:
        """Converts pixels of the first input to pixels of this node's input.

        The result is rounded down to whole pixels of the smallest input, so that it suits all of them.
        """
        return lengths // self.first_scale * self.own_scale

    def require_whole(self, name: str, lengths: Sequence[int]) -> None:
        """Raises ``ValueError`` if the argument ``name`` is not whole pixels of the smallest input."""
        if any(length % self.first_scale for length in lengths):
            raise ValueError(
                f"{self.name}: the first image is {self.first_scale} times the size of another, so {name} must be "
                f"multiples of {self.first_scale}, got {tuple(lengths)}"
            )

    def chosen(self, value: Any, otherwise: Any) -> Any:
        """Returns ``value`` for the samples that the operator applies to, and ``otherwise`` where ``when`` is 0."""
        return value if self.when is None else np.where(self.when, value, otherwise)

    def pairing(self, sizes: np.ndarray) -> list[Pairing]:
        return super().pairing(
            sizes if self.own_scale == self.first_scale else sizes * self.first_scale / self.own_scale
        )

    def keeps_shape(self) -> bool:
        """Returns True so that ``when`` is allowed, since the samples that pass unchanged do keep their shapes."""
        return True

    def moves(self, images: Images) -> Sequence[Move]:
        return self.geometry(images)
