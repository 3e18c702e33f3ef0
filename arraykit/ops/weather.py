"""Weather, noise and shade. Alpha stays as it is, except under shot noise."""

from typing import Self

import numpy as np

from arraykit.fields import Field
from arraykit.kernels.effects import elements, weather
from arraykit.ops.any_image import Banded
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import PerSample, argument, declare
from arraykit.ops.core.levels import Levelled
from arraykit.ops.core.randomness import Random
from arraykit.ops.passes.effect import EffectOperator, Frames

_DROP = checks.integer(1, 4096)


@declare("vignette")
class Vignette(Banded, EffectOperator):
    """``x * exp(-2 * vignette * r**2)``, where r is 0 at the centre and 1 at a corner."""

    effect = weather.VIGNETTE

    vignette: PerSample = argument(checks.real(0, 1000), 0.5, per_sample=True)

    def fill(self, frames: Frames) -> None:
        frames.set(self.vignette)


@declare("snow")
class Snow(EffectOperator, Levelled):
    """Multiplies the lightness of HLS by ``brightness_coefficient`` wherever it is below ``snow``.

    ``dark_mode`` first lifts the shadows, by a factor that falls from 2.5 at black to 1 at 100 of 255.
    """

    effect = weather.SNOW

    snow: PerSample = argument(checks.FRACTION, 0.5, per_sample=True)
    brightness_coefficient: PerSample = argument(checks.real(1, 4), 2.5, per_sample=True)
    dark_mode: PerSample = argument(checks.FLAG, False, per_sample=True)

    def fill(self, frames: Frames) -> None:
        frames.set(self.snow, self.brightness_coefficient, self.dark_mode)


@declare("rain")
class Rain(Banded, EffectOperator, Levelled, Random):
    """Draws light grey streaks of ``rain_width`` by ``rain_height`` pixels on ``rain`` percent of the image."""

    effect = weather.RAIN

    rain: PerSample = argument(checks.real(0, 100), 10.0, per_sample=True)
    rain_width: PerSample = argument(_DROP, 1, per_sample=True)
    rain_height: PerSample = argument(_DROP, 16, per_sample=True)
    rain_transparency: PerSample = argument(checks.FRACTION, 0.25, per_sample=True)
    rain_slant_angle: PerSample = argument(checks.real(-80, 80), 0.0, per_sample=True)

    def fill(self, frames: Frames) -> None:
        frames.table["key"], slant = self.noise_keys(), np.tan(np.radians(self.rain_slant_angle))
        grey = 0.8 * self.levels(frames.source).white
        frames.set(self.rain / 100, self.rain_width, self.rain_height, 1 - self.rain_transparency, slant, grey)


@declare("fog")
class Fog(EffectOperator, Levelled, Random):
    """Moves a pixel ``gray_factor`` of the way to its grey, and then part of the way to white.

    That part is ``intensity_factor`` times a smooth random field from 0.5 to 1.5.
    """

    effect = weather.FOG

    intensity_factor: PerSample = argument(checks.FRACTION, 0.5, per_sample=True)
    gray_factor: PerSample = argument(checks.FRACTION, 0.5, per_sample=True)

    def fill(self, frames: Frames) -> None:
        frames.table["key"] = self.noise_keys()
        frames.set(self.intensity_factor, self.gray_factor)


@declare("snp_noise")
class SaltAndPepper(Banded, EffectOperator, Levelled, Random):
    """Replaces each pixel with probability ``p_noise``, by either ``salt_val`` or ``noise_val``."""

    effect = weather.SALT_AND_PEPPER

    p_noise: PerSample = argument(checks.FRACTION, 0.05, per_sample=True)
    p_salt: PerSample = argument(checks.FRACTION, 0.5, per_sample=True)
    noise_val: PerSample = argument(checks.FRACTION, 0.0, per_sample=True)
    salt_val: PerSample = argument(checks.FRACTION, 1.0, per_sample=True)

    def fill(self, frames: Frames) -> None:
        frames.table["key"] = self.noise_keys()
        frames.set(self.p_noise, self.p_salt, self.noise_val, self.salt_val)


@declare("shot_noise")
class ShotNoise(Banded, EffectOperator, Levelled, Random):
    """``poisson(x / f) * f`` of every channel, where f is ``noise_factor`` 255ths of white. With 0 nothing changes."""

    effect = elements.SHOT_NOISE
    by_element = True

    noise_factor: PerSample = argument(checks.real(0), 0.1, per_sample=True)
    band: int = argument(checks.integer(0), 0, public=False)
    """Which band of an image with many bands this operator is for, so that each band gets its own noise."""

    def for_band(self, band: int, source: Field) -> Self:
        return self.replaced(band=band)

    def fill(self, frames: Frames) -> None:
        frames.table["key"] = self.noise_keys(self.band)
        frames.set(self.noise_factor * (self.levels(frames.source).white / 255))
