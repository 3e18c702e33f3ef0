"""The base of the operators that reach outside an image, and show a fill there."""

from typing import Self

import numpy as np

from arraykit.fields import Field
from arraykit.ops.any_image import AnyImage
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import argument
from arraykit.ops.passes.effect import EffectOperator
from arraykit.ops.passes.images import channel_count

_FILL = checks.many(checks.real(), range(1, 1 << 16), "a finite number, or one for each channel")


class Filling(AnyImage, EffectOperator):
    """An effect with torchvision's fill. It checks that the image's dtype can hold the fill."""

    per_band = ("fill_value",)

    fill_value: tuple[float, ...] | None = argument(checks.optional(_FILL), None)
    """The colour outside the image. None means black."""
    mask_fill_value: int = argument(checks.integer(-(2**24), 2**24), 0)
    """The fill of a mask that follows an image. Where ``holds_labels`` is set, ``fill_value`` is used for masks too."""

    def fills(self, source: Field) -> tuple[float, ...]:
        """Returns the fill for each channel of this input."""
        if self.holds_labels is None and self.accompanies(source):
            return (self.mask_fill_value,) * channel_count(source)
        return self.per_channel("fill_value", source) if self.fill_value else (0.0,) * channel_count(source)

    def result(self, *sources: Field) -> Field:
        source, result = sources[0], super().result(*sources)
        if source.dtype.kind in "biu":
            low, high = (0, 1) if source.dtype.kind == "b" else (np.iinfo(source.dtype).min, np.iinfo(source.dtype).max)
            if wrong := [fill for fill in self.fills(source) if not low <= fill <= high]:
                what = "mask" if self.is_mask(source) else "image"
                raise ValueError(
                    f"{self.name}: the fill of this {what} must be one that {source.dtype} can hold, got {wrong[0]:g}; "
                    "choose another, or convert to a wider dtype first"
                )
        return result

    def for_band(self, band: int, source: Field) -> Self:
        return self.replaced(fill_value=self.fills(source)[band]) if self.fill_value else self
