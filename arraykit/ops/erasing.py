"""Covering a random rectangle of an image."""

from typing import Self

import numpy as np

from arraykit.fields import Field
from arraykit.kernels.steps import Step
from arraykit.ops import windows
from arraykit.ops.any_image import ManyBands
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import PerSample, argument, declare
from arraykit.ops.core.randomness import Random
from arraykit.ops.passes.edits import Edits
from arraykit.ops.passes.image import Action, FusedOperator

_ATTEMPTS = 10
SCALES = checks.interval(checks.FRACTION, "[low, high], within 0 and 1")
_NUMBERS = checks.many(checks.real(), range(1, 1 << 16))
VALUE = checks.Check(
    'a number, one for each channel, or "random"',
    lambda value: checks.one_of("random").convert(value) if isinstance(value, str) else _NUMBERS.convert(value),
)


@declare("random_erase")
class RandomErase(ManyBands, FusedOperator, Random):
    """Covers a random rectangle with ``value``, with probability ``p``, as torchvision's ``RandomErasing`` does.

    Its fraction of the area is drawn uniformly, and its height over its width log-uniformly.
    """

    actions = Action.PLACED_STEP

    p: PerSample = argument(checks.FRACTION, 0.5, per_sample=True)
    scale: tuple[float, float] = argument(SCALES, (0.02, 0.33))
    ratio: tuple[float, float] = argument(windows.RATIOS, (0.3, 3.3))
    value: tuple[float, ...] | str = argument(VALUE, (0.0,))
    band: int = argument(checks.integer(0), 0, public=False)
    """Which band of an image with many bands this operator is for, so that each band gets its own noise."""

    def for_band(self, band: int, source: Field) -> Self:
        value = self.value if self.value == "random" else self.per_channel("value", source)[band]
        return self.replaced(band=band, value=value)

    def record(self, edits: Edits, source: Field) -> None:
        draws, (least, most), (flattest, tallest) = self.uniform(3 + 2 * _ATTEMPTS), self.scale, self.ratio
        sizes = np.stack([edits.height, edits.width])
        areas = (least + (most - least) * draws[:, 3::2].T) * sizes.prod(axis=0)
        ratios = flattest * (tallest / flattest) ** draws[:, 4::2].T
        attempts = np.rint(np.sqrt([areas * ratios, areas / ratios]))
        fits = (attempts < sizes[:, None]).all(axis=0)
        sides = attempts[:, fits.argmax(axis=0), np.arange(len(draws))] * (fits.any(axis=0) & (draws[:, 0] < self.p))
        top, left = np.floor(draws[:, 1:3].T * (sizes - sides + 1))
        values = () if self.value == "random" else self.per_channel("value", source)
        edits.step(
            Step.ERASE, top, top + sides[0], left, left + sides[1], not values, *values, keys=self.noise_keys(self.band)
        )
