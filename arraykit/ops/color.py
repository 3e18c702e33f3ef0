"""Colour operators. Integer pixels span their dtype's positive range, and float ones 0 to 1.

Arguments that are pixel values are on the scale of 0 to 255 for any dtype. Results are clamped.
"""

import numpy as np

from arraykit.kernels.frames import white_of
from arraykit.kernels.steps import Step
from arraykit.ops import checks
from arraykit.ops.declaration import PerSample, Spec, argument, declare
from arraykit.ops.image_pass import Action, FusedOperator
from arraykit.ops.images import channel_count
from arraykit.ops.recipe import Recipe

_FACTOR, _NUMBER = checks.real(0), checks.real()


class _Colour(FusedOperator):
    actions = Action.STEP

    def scale(self, recipe: Recipe, source: Spec, gain: PerSample, offset: PerSample = 0.0) -> None:
        white = white_of(source.dtype)
        recipe.adjust(gain=(gain,), offset=offset * (white / 255), ceiling=white)

    def twist(self, recipe: Recipe, degrees: PerSample, saturation: PerSample) -> None:
        recipe.step(Step.TWIST, degrees % 360 / 60, saturation)


@declare("brightness")
class Brightness(_Colour):
    """``x * brightness + brightness_shift``."""

    brightness: PerSample = argument(_FACTOR, 1.0, per_sample=True)
    brightness_shift: PerSample = argument(_NUMBER, 0.0, per_sample=True)

    def record(self, recipe: Recipe, source: Spec) -> None:
        self.scale(recipe, source, self.brightness, self.brightness_shift)


@declare("contrast")
class Contrast(_Colour):
    """``(x - contrast_center) * contrast + contrast_center``."""

    contrast: PerSample = argument(_FACTOR, 1.0, per_sample=True)
    contrast_center: PerSample = argument(_NUMBER, 128.0, per_sample=True)

    def record(self, recipe: Recipe, source: Spec) -> None:
        white = white_of(source.dtype)
        centre = self.contrast_center * (white / 255)
        recipe.adjust((centre,), (self.contrast,), centre, white)


@declare("exposure")
class Exposure(_Colour):
    """``x * 2**exposure``."""

    exposure: PerSample = argument(checks.real(-64, 64), 0.5, per_sample=True)

    def record(self, recipe: Recipe, source: Spec) -> None:
        self.scale(recipe, source, np.exp2(self.exposure, dtype=np.float64))


@declare("color_temp")
class ColorTemp(_Colour):
    """Adds ``adjustment_value`` to red, and takes it from blue. Grey images stay as they are."""

    adjustment_value: PerSample = argument(checks.real(-255, 255), 50.0, per_sample=True)

    def record(self, recipe: Recipe, source: Spec) -> None:
        white = white_of(source.dtype)
        warmth = self.adjustment_value * (white / 255) * (channel_count(source) >= 3)
        recipe.adjust(centre=(-warmth, 0, warmth), ceiling=white)


@declare("gamma_correction")
class GammaCorrection(_Colour):
    """``white * (x / white)**gamma``. For integers it is truncated."""

    gamma: PerSample = argument(_FACTOR, 0.5, per_sample=True)

    def record(self, recipe: Recipe, source: Spec) -> None:
        # The kernel's power is a few last bits off, which must not take a whole number below itself.
        white = white_of(source.dtype)
        recipe.step(Step.POWER, self.gamma, white, white * 2.0**-20 if source.dtype.kind in "iu" else 0)


@declare("hue")
class Hue(_Colour):
    """Turns the hue of HSV by ``hue`` degrees, from red towards green. Grey images stay as they are."""

    hue: PerSample = argument(_NUMBER, 0.0, per_sample=True)

    def record(self, recipe: Recipe, source: Spec) -> None:
        self.twist(recipe, self.hue, 1)
        self.scale(recipe, source, 1)


@declare("saturation")
class Saturation(_Colour):
    """Multiplies the saturation of HSV, up to 1. Grey images stay as they are."""

    saturation: PerSample = argument(_FACTOR, 1.0, per_sample=True)

    def record(self, recipe: Recipe, source: Spec) -> None:
        self.twist(recipe, 0, self.saturation)
        self.scale(recipe, source, 1)


@declare("color_twist")
class ColorTwist(_Colour):
    """``hue`` in whole degrees and ``saturation``, then ``x * brightness + contrast``.

    As in rocAL, ``contrast`` is added, so the defaults add 1.
    """

    brightness: PerSample = argument(_FACTOR, 1.0, per_sample=True)
    contrast: PerSample = argument(_NUMBER, 1.0, per_sample=True)
    hue: PerSample = argument(_NUMBER, 0.0, per_sample=True)
    saturation: PerSample = argument(_FACTOR, 1.0, per_sample=True)

    def record(self, recipe: Recipe, source: Spec) -> None:
        self.twist(recipe, np.trunc(self.hue), self.saturation)
        self.scale(recipe, source, self.brightness, self.contrast)
