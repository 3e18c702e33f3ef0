"""SpecAugment's masks of time and of frequency."""

import numpy as np

from arraykit.fields import Field
from arraykit.kernels.audio import MASK, MASKING
from arraykit.ops.audio.base import AudioOperator, spectral_axes
from arraykit.ops.audio.jobs import Jobs
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import argument, declare
from arraykit.ops.core.randomness import Random

MASK_WIDTH = checks.integer(0)


@declare("mask_spectrogram")
class MaskSpectrogram(AudioOperator, Random):
    """Sets a random band of a spectrogram to ``mask_value``, along ``axis``, which is "time" or "frequency".

    As in torchaudio, the band's width is uniform from 0 to below ``mask_param``, or to below ``max_fraction`` of the
    axis if that is less.
    """

    axis: str = argument(checks.one_of("time", "frequency"))
    mask_param: int = argument(MASK_WIDTH)
    mask_value: float = argument(checks.real(), 0.0)
    max_fraction: float = argument(checks.real(0, 1), 1.0)
    per_channel: bool = argument(checks.FLAG, False)
    """Whether each channel has a band of its own."""

    def field(self, source: Field) -> Field:
        spectral_axes(self.name, source)
        return source

    def record(self, jobs: Jobs, source: Field) -> None:
        axes = spectral_axes(self.name, source)
        channels, rows, columns = axes.pick(jobs.shapes, 1)
        side, sizes = ("column", columns[:, None]) if self.axis == "time" else ("row", rows[:, None])
        masks = np.zeros((len(sizes), max(channels.max(), 1)), MASK)
        draws = self.uniform(2 * masks.shape[1] if self.per_channel else 2)
        widths = draws[:, ::2] * np.minimum(self.mask_param, np.floor(sizes * self.max_fraction))
        masks[f"first_{side}"] = draws[:, 1::2] * (sizes - widths)
        masks[f"stop_{side}"] = masks[f"first_{side}"] + widths.astype(np.int32)
        jobs.begin([MASKING], axes)
        jobs.add_tables({"masks": masks}, row_bytes=masks[0].nbytes)
        jobs.set(fill=self.mask_value)
