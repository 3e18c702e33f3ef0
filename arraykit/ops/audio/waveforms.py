"""The operators that make a waveform of a waveform: pre-emphasis, resampling and downmixing."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from arraykit.device import Array
from arraykit.fields import OPEN_RATE, Field, Kind
from arraykit.kernels.audio import DOWNMIX, PREEMPHASIS, RESAMPLE, TAP_TERMS
from arraykit.kernels.elements import FLOAT32
from arraykit.ops.audio.base import RATE, WaveformOperator, checked_rate, with_side
from arraykit.ops.audio.jobs import Jobs, SoundAxes
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import Declaration, PerSample, argument, declare
from arraykit.ops.passes.base import ArrayOperator
from arraykit.types import Border, Layout

_BORDER_COLUMNS = {Border.ZERO: -1, Border.CLAMP: 0, Border.REFLECT: 1}
_DALI_STEPS = 64  # entries for each lobe in DALI's table of the filter. Its window is half an entry wider on each side.
_MOST_REACH = 1 << 14
_NODES = 0.5 * np.cos(np.pi * (np.arange(TAP_TERMS) + 0.5) / TAP_TERMS)  # Chebyshev's, which keep errors near 1e-6
_TERMS_OF_VALUES = np.linalg.inv(np.vander(_NODES))


@declare("preemphasis_filter")
class PreemphasisFilter(WaveformOperator):
    """``x[t] - preemph_coeff * x[t - 1]``. Before the first value lies 0, the first or the second, by ``border``."""

    preemph_coeff: PerSample = argument(checks.real(), 0.97, per_sample=True)
    border: Border = argument(checks.choice(Border), Border.CLAMP)

    def field(self, source: Field) -> Field:
        self.axes(source)
        return source

    def record(self, jobs: Jobs, source: Field) -> None:
        jobs.begin([PREEMPHASIS], self.axes(source))
        jobs.set(coefficient=self.preemph_coeff, border=_BORDER_COLUMNS[self.border])


def resampled_length(length: Any, old_rate: Any, new_rate: Any) -> Any:
    """Returns a signal's length at the new rate, rounded up as in DALI and torchaudio."""
    return np.ceil(np.multiply(length, new_rate, dtype=np.float64) / old_rate).astype(np.int64)


class SincFilter(NamedTuple):
    """A sinc filter in a Hann window. ``ratio`` and ``cutoff`` are one value, or one for each sample."""

    ratio: Any
    """The old rate over the new."""
    cutoff: Any
    """The cutoff frequency, as a fraction of the old rate's Nyquist frequency."""
    lobes: int
    """The sinc's zero crossings on each side."""
    window: float
    """Half of the window's width, in lobes."""

    def reach(self) -> int:
        """Returns the number of taps on each side of the centre. Raises ``ValueError`` if there are too many."""
        if (reach := math.ceil(self.lobes / np.min(self.cutoff))) > _MOST_REACH:
            raise ValueError(
                f"resample: a rate that is {np.max(self.ratio):,.0f} times lower needs a filter of {2 * reach:,} taps, "
                f"over {2 * _MOST_REACH:,}; resample in two steps"
            )
        return reach

    def _taps(self, reach: int) -> np.ndarray:
        """For each cutoff, the ``TAP`` records. Each is the polynomial that equals the filter at ``_NODES``."""
        cutoffs = np.reshape(self.cutoff, (-1, 1, 1))
        lobes = cutoffs * (np.arange(0.5 - reach, reach)[:, None] - _NODES)
        weights = cutoffs * np.sinc(lobes) * np.cos(np.pi / 2 * lobes / self.window) ** 2 * (abs(lobes) < self.lobes)
        return np.einsum("tn,...n->...t", _TERMS_OF_VALUES, weights).astype(np.float32)

    def record(self, jobs: Jobs, axes: SoundAxes) -> None:
        taps = self._taps(self.reach())
        jobs.begin([RESAMPLE], axes)
        jobs.add_tables({"taps": taps}, row_bytes=taps[0].nbytes * (len(taps) > 1))
        jobs.set(ratio=self.ratio, reach=self.reach(), is_passed=self.ratio == 1)


class Resampling(Declaration):
    """The arguments that choose a resampling filter."""

    quality: float = argument(checks.real(0, 100), 50.0)
    """As in DALI: 0 gives 3 lobes on each side, 50 gives 16, and 100 gives 64."""
    antialias: bool = argument(checks.FLAG, False)
    """Whether frequencies that the new rate cannot hold are removed. In DALI and rocAL they alias."""
    lobes: int = argument(checks.integer(0, 1024), 0)
    """The sinc's zero crossings on each side. With 0, ``quality`` decides."""
    rolloff: float = argument(checks.real(0.01, 1), 1.0)
    """The cutoff, as a fraction of the highest frequency that is kept."""

    def sinc_filter(self, old_rate: Any, new_rate: Any) -> SincFilter:
        ratio = np.divide(old_rate, new_rate, dtype=np.float64)
        cutoff = self.rolloff / np.maximum(ratio, 1) if self.antialias else np.float64(self.rolloff)
        if self.lobes:
            return SincFilter(ratio, cutoff, self.lobes, self.lobes)
        lobes = int(0.007 * self.quality**2 - 0.09 * self.quality + 3.5)
        return SincFilter(ratio, cutoff, lobes, lobes + 1 / _DALI_STEPS)


@declare("resample")
class ResampleWaveform(WaveformOperator, Resampling):
    """Resamples to ``resample_rate``, by a sinc filter in a Hann window whose length follows from ``quality``.

    The old rate is the audio's own. ``input_rate`` states it for arrays, which have none. With ``antialias``,
    frequencies that the new rate cannot hold are removed. Otherwise they alias, as in DALI.
    """

    resample_rate: PerSample = argument(RATE, per_sample=True)
    input_rate: float | None = argument(checks.optional(RATE), None)

    def keeps_size(self) -> bool:
        return False

    def _old_rate(self, source: Field) -> float:
        if rate := checked_rate(self.name, "the old rate", self.input_rate, source):
            return rate
        raise ValueError(f"{self.name}: the input's sample rate is not known; give it as input_rate, or as orig_freq")

    def typical(self) -> Self:
        """An eager call's rates are not known yet, and the old rate stands for them."""
        is_unknown = not isinstance(self.resample_rate, float) and not self.resample_rate.extremes()
        return self.replaced(resample_rate=self.input_rate) if is_unknown and self.input_rate else super().typical()

    def field(self, source: Field) -> Field:
        time = self.axes(source).column or 0
        length = resampled_length(source.shape[time], self._old_rate(source), self.typical().resample_rate)
        rate = self.resample_rate if isinstance(self.resample_rate, float) else OPEN_RATE
        return source._replace(shape=with_side(source.shape, time, length.item()), sample_rate=rate)

    def record(self, jobs: Jobs, source: Field) -> None:
        axes, rates = self.axes(source), (self._old_rate(source), self.resample_rate)
        self.sinc_filter(*rates).record(jobs, axes)
        jobs.shapes = jobs.shapes.copy()
        jobs.shapes[:, axes.column] = resampled_length(jobs.shapes[:, axes.column], *rates)


def record_downmix(jobs: Jobs, axes: SoundAxes) -> None:
    """Makes ``jobs`` give the mean of the channels, of shape (time,). The waveforms' planes are their channels."""
    channels, _, lengths = axes.pick(jobs.shapes, 1)
    jobs.begin([DOWNMIX], SoundAxes(None, axes.plane, axes.column), SoundAxes(None, None, 0))
    jobs.set(channels=channels)
    jobs.shapes = lengths[:, None]


@declare("downmix")
class Downmix(WaveformOperator):
    """The mean of a waveform's channels, of shape (time,)."""

    is_eager = False

    def keeps_size(self) -> bool:
        return False

    def field(self, source: Field) -> Field:
        return source._replace(shape=(source.shape[self.axes(source).column or 0],))

    def record(self, jobs: Jobs, source: Field) -> None:
        record_downmix(jobs, self.axes(source))


@declare("as_waveform")
class AsWaveform(ArrayOperator):
    """Takes an array for audio at ``sample_rate``, as float32. Integers go to the scale of -1 to 1, as a file's do."""

    is_eager = False

    sample_rate: float | None = argument(checks.optional(RATE), None)

    def result(self, *sources: Field) -> Field:
        source = self.real(sources[0])
        if source.dtype.kind in "biu" and source.dtype not in (np.uint8, np.int16, np.int32):
            raise ValueError(f"a waveform must be floats, or uint8, int16 or int32, got {source.dtype}; convert it")
        return Field(FLOAT32, Layout.NONE, source.shape, Kind.ARRAY, sample_rate=self.sample_rate)

    def run(self, out: Array, *samples: Array) -> None:
        out[...] = samples[0]
        if (dtype := samples[0].dtype).kind in "iu":
            out *= 2.0 ** (1 - 8 * dtype.itemsize)
            out -= dtype.kind == "u"
