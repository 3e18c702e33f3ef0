"""rocAL's colour operators.

Arguments that are pixel values are in 255ths of white, whatever the dtype. Results are clamped to between 0 and white
if the image's range is known, as ``core.levels`` describes.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from arraykit.fields import Field
from arraykit.kernels.steps import Step
from arraykit.ops.any_image import Banded
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import PerSample, argument, declare
from arraykit.ops.core.levels import Levelled, scaled_white, with_white
from arraykit.ops.core.randomness import SEED
from arraykit.ops.core.slots import Listed, listed
from arraykit.ops.passes.edits import Edits
from arraykit.ops.passes.image import Action, FusedOperator
from arraykit.ops.passes.images import channel_count

_FACTOR, _NUMBER = checks.real(0), checks.real()


class _Colour(Banded, FusedOperator, Levelled):
    actions = Action.STEP

    def level(self, source: Field, value: PerSample) -> PerSample:
        """Converts an argument from 255ths of white to the image's own scale."""
        return value * (self.levels(source).white / 255)

    def clamps_plainly(self, source: Field) -> bool:
        """Whether the kernels' own clamp will do. It is quicker than a step, but turns NaN into 0."""
        return self.levels(source).clamps and (source.dtype.kind in "iu" or self.white == "dtype")

    def limit(self, edits: Edits, source: Field) -> None:
        """Adds a step that clamps the results, if they must be clamped and the kernels' own clamp will not do."""
        if self.levels(source).clamps and not self.clamps_plainly(source):
            edits.step(Step.LIMIT, *self.bounds(source))

    def adjust(
        self, edits: Edits, source: Field, centre: tuple[PerSample, ...], gain: PerSample, offset: PerSample
    ) -> None:
        """``(x - centre) * gain + offset``, clamped."""
        edits.adjust(centre, (gain,), offset, self.levels(source).white * self.clamps_plainly(source))
        self.limit(edits, source)

    def scale(self, edits: Edits, source: Field, gain: PerSample, offset: PerSample = 0.0) -> None:
        self.adjust(edits, source, (0,), gain, self.level(source, offset))

    def twist(self, edits: Edits, source: Field, degrees: PerSample, saturation: PerSample) -> None:
        edits.step(Step.TWIST, degrees % 360 / 60, saturation, not self.clamps_plainly(source))


class _OfColours(_Colour):
    def needs_colours(self) -> bool:
        return True


@declare("brightness")
class Brightness(_Colour):
    """``x * brightness + brightness_shift``."""

    brightness: PerSample = argument(_FACTOR, 1.0, per_sample=True)
    brightness_shift: PerSample = argument(_NUMBER, 0.0, per_sample=True)

    def result(self, *sources: Field) -> Field:
        """A gain of 1 / 255 into floats is a way to scale pixels to 0..1, so it moves the level of white there."""
        result, gain = super().result(*sources), self.brightness
        if result.dtype.kind not in "iu" and isinstance(gain, float) and self.brightness_shift == 0:
            return with_white(result, 1.0) if 0.99 < (scaled_white(result, gain) or 0) < 1.01 else result
        return result

    def record(self, edits: Edits, source: Field) -> None:
        self.scale(edits, source, self.brightness, self.brightness_shift)


@declare("contrast")
class Contrast(_Colour):
    """``(x - contrast_center) * contrast + contrast_center``."""

    contrast: PerSample = argument(_FACTOR, 1.0, per_sample=True)
    contrast_center: PerSample = argument(_NUMBER, 128.0, per_sample=True)

    def record(self, edits: Edits, source: Field) -> None:
        centre = self.level(source, self.contrast_center)
        self.adjust(edits, source, (centre,), self.contrast, centre)


@declare("exposure")
class Exposure(_Colour):
    """``x * 2**exposure``."""

    exposure: PerSample = argument(checks.real(-64, 64), 0.5, per_sample=True)

    def record(self, edits: Edits, source: Field) -> None:
        self.scale(edits, source, np.exp2(self.exposure, dtype=np.float64))


@declare("color_temp")
class ColorTemp(_OfColours):
    """Adds ``adjustment_value`` to red, and takes it from blue. Grey images stay as they are."""

    adjustment_value: PerSample = argument(checks.real(-255, 255), 50.0, per_sample=True)

    def record(self, edits: Edits, source: Field) -> None:
        warmth = self.level(source, self.adjustment_value) * (channel_count(source) >= 3)
        self.adjust(edits, source, (-warmth, 0, warmth), 1, -0.0)


@declare("gamma_correction")
class GammaCorrection(_Colour):
    """``white * (x / white)**gamma``. Unsigned integers are truncated. What is below 0 keeps its sign."""

    gamma: PerSample = argument(_FACTOR, 0.5, per_sample=True)

    def record(self, edits: Edits, source: Field) -> None:
        # The kernel's power is a few last bits off, which must not take a whole number below itself.
        white = self.levels(source).white
        margin = white * 2.0**-20 if source.dtype.kind in "iu" else 0
        edits.step(Step.POWER, self.gamma, white, margin, not self.clamps_plainly(source))
        self.limit(edits, source)


@declare("hue")
class Hue(_OfColours):
    """Rotates the hue of HSV by ``hue`` degrees, from red towards green. Grey images stay as they are."""

    hue: PerSample = argument(_NUMBER, 0.0, per_sample=True)

    @classmethod
    def respelled(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """A ``seed`` has nothing to vary here. ``fn.hue`` uses it when it draws the hue."""
        own = super().respelled(arguments)
        SEED(cls.name, "seed", own.pop("seed", 0))
        return own

    def record(self, edits: Edits, source: Field) -> None:
        self.twist(edits, source, self.hue, 1)
        self.scale(edits, source, 1)


@declare("saturation")
class Saturation(_OfColours):
    """Multiplies the saturation of HSV, up to 1. Grey images stay as they are."""

    saturation: PerSample = argument(_FACTOR, 1.0, per_sample=True)

    def record(self, edits: Edits, source: Field) -> None:
        self.twist(edits, source, 0, self.saturation)
        self.scale(edits, source, 1)


@declare("color_twist")
class ColorTwist(_OfColours):
    """Rotates the hue, scales the saturation, and then computes ``x * brightness + contrast``.

    As in rocAL, ``contrast`` is added, so the defaults add 1.
    """

    brightness: PerSample = argument(_FACTOR, 1.0, per_sample=True)
    contrast: PerSample = argument(_NUMBER, 1.0, per_sample=True)
    hue: PerSample = argument(_NUMBER, 0.0, per_sample=True)
    saturation: PerSample = argument(_FACTOR, 1.0, per_sample=True)

    def record(self, edits: Edits, source: Field) -> None:
        self.twist(edits, source, np.trunc(self.hue), self.saturation)
        self.scale(edits, source, self.brightness, self.contrast)


@declare("color_cast")
class ColorCast(_OfColours, Listed):
    """``alpha * x + (1 - alpha) * rgb``. A grey image gets the mean of the three values, and alpha stays."""

    entry_sizes: ClassVar = {"rgb": 3}

    alpha: PerSample = argument(checks.FRACTION, 1.0, per_sample=True)
    rgb: tuple[float, ...] = argument(
        listed(checks.real(0, 255), 3, "three numbers from 0 to 255, or three for each sample"), (0.0, 0.0, 0.0)
    )

    def record(self, edits: Edits, source: Field) -> None:
        colours = self.level(source, self.rows_of("rgb"))
        colours = colours.T if channel_count(source) >= 3 else [colours.mean(axis=1)]
        # Only the centre has a value for each channel, so the colour goes there. That needs a gain above 0.
        gain = np.maximum(np.float64(self.alpha), 2.0**-40)
        centres = (colour * (self.alpha - 1) / gain for colour in colours)
        ceiling = self.levels(source).white * self.clamps_plainly(source)
        edits.adjust((*centres, 0), (*[gain] * len(colours), 1), ceiling=ceiling)
        self.limit(edits, source)
