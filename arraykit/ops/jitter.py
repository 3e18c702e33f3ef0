"""torchvision's random changes of brightness, contrast, saturation and hue."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from arraykit.kernels.effects import tones
from arraykit.kernels.effects.tones import Tone
from arraykit.kernels.frames import MEAN
from arraykit.ops import windows
from arraykit.ops.any_image import Banded
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import PerSample, argument, declare
from arraykit.ops.core.levels import Levelled
from arraykit.ops.core.randomness import Random
from arraykit.ops.passes.effect import EffectOperator, Frames
from arraykit.ops.passes.images import same_layout
from arraykit.types import Layout

_FACTOR, _TURN = checks.real(0), checks.real(-0.5, 0.5)


def _around(centre: float, item: checks.Check, expected: str) -> checks.Check:
    """Returns a check that accepts a range, or one number for how far the range reaches to each side of ``centre``."""
    ends = checks.interval(item, expected)

    def convert(value: Any) -> Any:
        if hasattr(value, "__len__"):
            return ends.convert(value)
        reach = _FACTOR.convert(value)
        return ends.convert((max(centre - reach, 0) if centre else -reach, centre + reach))

    return checks.Check(expected, convert)


_CONVENTION = checks.one_of(None, "torchvision", "rocal")
_DEGREES = checks.real()._replace(expected='one number of degrees with convention="rocal"')
FACTORS = _around(1, _FACTOR, "a number of at least 0, or [low, high] with 0 <= low <= high")
TURNS = _around(0, _TURN, "a number from 0 to 0.5, or [low, high] within -0.5 and 0.5")


@declare("color_jitter")
class ColorJitter(Banded, EffectOperator, Levelled, Random):
    """Changes brightness, contrast, saturation and hue, with torchvision's formulas and in a random order.

    An image of over four channels takes only brightness and contrast, for which each band has its own mean.
    """

    effect = tones.COLOR_JITTER

    brightness: PerSample = argument(FACTORS, 0.0, per_sample=_FACTOR)
    contrast: PerSample = argument(FACTORS, 0.0, per_sample=_FACTOR)
    saturation: PerSample = argument(FACTORS, 0.0, per_sample=_FACTOR)
    hue: PerSample = argument(TURNS, 0.0, per_sample=_TURN)
    output_layout: Layout | None = same_layout()

    @classmethod
    def respelled(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        own = super().respelled(arguments)
        convention = _CONVENTION(cls.name, "convention", own.pop("convention", None))
        for name in ("brightness", "contrast", "saturation"):
            if not isinstance(value := own.get(name), numbers.Real) or convention == "torchvision":
                continue
            factor = _FACTOR(cls.name, name, value)
            if convention is None:
                raise ValueError(
                    f"{cls.name}: {name}={factor:g} is a fixed factor in rocAL, but a range from "
                    f"{max(1 - factor, 0):g} to {1 + factor:g} in torchvision; pass the range as a pair, or add "
                    'convention="torchvision" or convention="rocal"'
                )
            own[name] = factor, factor
        if convention is None and isinstance(hue := own.get("hue"), numbers.Real) and not 0 <= float(hue) <= 0.5:
            raise ValueError(
                f"{cls.name}: hue must be {TURNS.expected}, got {hue!r}; for a fixed number of degrees, add "
                'convention="rocal"'
            )
        if convention == "rocal" and own.get("hue") is not None:
            own["hue"] = ((_DEGREES(cls.name, "hue", own["hue"]) / 360 + 0.5) % 1 - 0.5,) * 2
        return own

    def needs_colours(self) -> bool:
        return (self.saturation, self.hue) != ((1, 1), (0, 0))

    def trusts_layout(self) -> bool:
        return True

    def order(self, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns each sample's keys, from 0 to 1, that sort the four changes, and whether each applies."""
        given = self.brightness, self.contrast, self.saturation, self.hue
        pairs = zip(Tone, given, strict=True)
        active = [not isinstance(value, tuple) or set(value) != {float(tone != Tone.HUE)} for tone, value in pairs]
        return draws, np.array([active])

    def fill(self, frames: Frames) -> None:
        draws, given = self.uniform(8), (self.brightness, self.contrast, self.saturation, self.hue)
        factors = np.empty((len(draws), 4))
        for tone, value in zip(Tone, given, strict=True):
            low, high = windows.ends(value)
            factors[:, [tone]] = low + (high - low) * draws[:, [tone]]
        ranks, active = self.order(draws[:, 4:])
        order = np.argsort(ranks - active, axis=1)
        frames.table["survey"] = MEAN * active[:, Tone.CONTRAST]
        before_contrast = (order == Tone.CONTRAST).argmax(axis=1)
        frames.set(*order.T, *np.take_along_axis(factors, order, axis=1).T, active.sum(axis=1), before_contrast)


@declare("photometric_distort")
class PhotometricDistort(ColorJitter):
    """Applies the colour changes of torchvision's ``RandomPhotometricDistort``, each with probability ``p``.

    Brightness comes first, then saturation, then hue. Contrast comes either second or last.
    """

    brightness: PerSample = argument(FACTORS, (0.875, 1.125), per_sample=_FACTOR)
    contrast: PerSample = argument(FACTORS, (0.5, 1.5), per_sample=_FACTOR)
    saturation: PerSample = argument(FACTORS, (0.5, 1.5), per_sample=_FACTOR)
    hue: PerSample = argument(TURNS, (-0.05, 0.05), per_sample=_TURN)
    p: float = argument(checks.FRACTION, 0.5)

    def order(self, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ranks = np.tile([0.1, 0.2, 0.3, 0.4], (len(draws), 1))
        ranks[self.uniform(1, 1)[:, 0] < 0.5, Tone.CONTRAST] = 0.5
        return ranks, draws < self.p
