"""Spectrograms, mel filter banks and decibels. In that order they fuse, and the spectrum is then never stored."""

import functools
import math

import numpy as np

from arraykit.fields import Field
from arraykit.kernels import spectra
from arraykit.kernels.audio import DECIBELS, LANES, PEAK
from arraykit.ops.audio.base import RATE, AudioOperator, WaveformOperator, checked_rate, spectral_axes, with_side
from arraykit.ops.audio.jobs import Jobs, SoundAxes
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import argument, declare
from arraykit.types import Layout, MelScale

MAX_NFFT = 1 << 16
SIZE = checks.integer(1, MAX_NFFT)
FILTERS = checks.integer(1, 4096)
WINDOW_FUNCTION = checks.many(checks.real(), range(MAX_NFFT + 1), f"a list of up to {MAX_NFFT:,} finite weights")

_ROCAL_RATE = 44100.0
_TINY = float(np.finfo(np.float32).tiny)
_SLANEY_KNEE, _SLANEY_STEP, _SLANEY_LOG_STEP = 1000.0, 200 / 3, math.log(6.4) / 27


@functools.lru_cache(16)
def _transform_tables(nfft: int, length: int, weights: tuple[float, ...]) -> dict[str, np.ndarray]:
    hann = 0.5 - 0.5 * np.cos(2 * np.pi * (np.arange(length) + 0.5) / length)
    return spectra.transform_tables(nfft, np.array(weights) if weights else hann)


@declare("spectrogram")
class SpectrogramOfWaveform(WaveformOperator):
    """The power, or with ``power=1`` the magnitude, of each window's Fourier transform, as (nfft // 2 + 1, windows).

    ``window_fn`` has ``window_length`` weights, by default DALI's Hann window, and ``nfft`` is by default that length.
    With ``center_windows``, window i is centred on ``i * window_step``, and the signal is reflected at its ends, or
    without ``reflect_padding`` is 0 there. The input must have one channel. The layout NTF puts time first.
    """

    nfft: int | None = argument(checks.optional(SIZE), None)
    window_length: int = argument(SIZE, 512)
    window_step: int = argument(checks.integer(1, 1 << 24), 256)
    window_fn: tuple[float, ...] = argument(WINDOW_FUNCTION, ())
    center_windows: bool = argument(checks.FLAG, True)
    reflect_padding: bool = argument(checks.FLAG, True)
    power: int = argument(checks.one_of(1, 2), 2)
    layout: Layout = argument(checks.choice([Layout.NFT, Layout.NTF]), Layout.NFT)
    as_torch: bool = argument(checks.FLAG, False)
    """Whether windows are counted as by ``torch.stft``, which may have one less than DALI if their length is odd."""

    def validate(self) -> None:
        if self.window_length > self._nfft():
            raise ValueError(
                f"{self.name}: window_length must be at most nfft, got {self.window_length} and {self.nfft}"
            )
        if len(self.window_fn) not in (0, self.window_length):
            raise ValueError(
                f"{self.name}: window_fn must have window_length, {self.window_length}, weights, got "
                f"{len(self.window_fn)}"
            )
        if self.channels_first and self.layout == Layout.NTF:
            raise ValueError(f"{self.name}: with channels_first, layout must be types.NFT")

    def keeps_size(self) -> bool:
        return False

    def _nfft(self) -> int:
        return self.nfft or self.window_length

    def _shapes(self, source: Field, shapes: np.ndarray) -> np.ndarray:
        """Returns the results' shapes. Without centring, a signal shorter than a window has no windows."""
        channels, _, lengths = self.axes(source).pick(shapes, 1)
        needed = self.window_length % 2 * self.as_torch if self.center_windows else self.window_length
        windows = np.maximum((lengths - needed) // self.window_step + 1, 0)
        sides = [np.full_like(windows, self._nfft() // 2 + 1), windows][:: -1 if self.layout == Layout.NTF else 1]
        return np.stack([channels] * (self.channels_first and shapes.shape[1] == 2) + sides, axis=1)

    def field(self, source: Field) -> Field:
        shape = tuple(self._shapes(source, np.array([source.shape]))[0].tolist())
        return source._replace(shape=shape, layout=Layout.NCHW if len(shape) == 3 else self.layout)

    def record(self, jobs: Jobs, source: Field) -> None:
        axes, nfft = self.axes(source), self._nfft()
        channels, _, lengths = axes.pick(jobs.shapes, 1)
        if not self.channels_first and (channels != 1).any():
            raise ValueError(
                f"{self.name}: the audio must have one channel, got {channels[channels != 1][0]}; give the decoder "
                "downmix=True, or choose a channel with fn.slice"
            )
        if not self.center_windows and lengths.min() < self.window_length:
            raise ValueError(
                f"{self.name}: the audio has {lengths.min()} samples, fewer than a window of {self.window_length}; "
                "pad it, or centre the windows"
            )
        tables = _transform_tables(nfft, self.window_length, self.window_fn)
        jobs.begin([spectra.SPECTRA], axes, spectral_axes(self.name, self.field(source)))
        jobs.add_tables(tables)
        jobs.set(
            hop=self.window_step, lead=self.window_length // 2 * self.center_windows, window=self.window_length,
            reflects=self.reflect_padding, is_magnitude=self.power == 1, points=spectra.points_of(nfft),
            stage_count=len(tables["stages"]), bin_count=len(tables["bins"]),
        )  # fmt: skip
        jobs.scratch_bytes = spectra.scratch_bytes(nfft)
        jobs.shapes = self._shapes(source, jobs.shapes)


def _mel_edges(formula: MelScale, low: float, high: float, count: int) -> np.ndarray:
    """``count`` frequencies from ``low`` to ``high``, evenly spaced on that mel scale."""
    if formula == MelScale.MELSCALE_HTK:
        return 700 * np.expm1(np.linspace(math.log1p(low / 700), math.log1p(high / 700), count))
    # Slaney's scale is linear below its knee and logarithmic above. Here it is counted from the knee.
    ends = np.array([low, high])
    above = np.log(np.maximum(ends, _SLANEY_KNEE) / _SLANEY_KNEE) / _SLANEY_LOG_STEP
    first, last = np.where(ends < _SLANEY_KNEE, (ends - _SLANEY_KNEE) / _SLANEY_STEP, above)
    mels = np.linspace(first, last, count)
    return np.where(mels < 0, _SLANEY_KNEE + mels * _SLANEY_STEP, _SLANEY_KNEE * np.exp(mels * _SLANEY_LOG_STEP))


@functools.lru_cache(16)
def _bank_tables(
    bins: int, rate: float, formula: MelScale, low: float, high: float, count: int, normalize: bool
) -> dict[str, np.ndarray]:
    edges, frequencies = _mel_edges(formula, low, high, count + 2)[:, None], np.linspace(0, rate / 2, bins)
    starts, peaks, ends = edges[:-2], edges[1:-1], edges[2:]
    triangles = np.minimum((frequencies - starts) / (peaks - starts), (ends - frequencies) / (ends - peaks))
    return spectra.bank_tables(triangles * 2 / (ends - starts) if normalize else triangles)


@declare("mel_filter_bank")
class MelFilterBank(AudioOperator):
    """Sums a spectrogram's frequencies in ``nfilter`` triangles, evenly spaced in mels up to ``freq_high``.

    A ``freq_high`` of 0 is half the sample rate. ``normalize`` gives each triangle an area of 1. ``sample_rate`` is by
    default the audio's own, and another is an error. For arrays, which have none, it is by default 44,100.
    """

    nfilter: int = argument(FILTERS, 128)
    sample_rate: float | None = argument(checks.optional(RATE), None)
    freq_low: float = argument(checks.real(0), 0.0)
    freq_high: float = argument(checks.real(0), 0.0)
    mel_formula: MelScale = argument(checks.choice(MelScale), MelScale.MELSCALE_SLANEY)
    normalize: bool = argument(checks.FLAG, True)

    def keeps_size(self) -> bool:
        return False

    def continues(self, earlier: AudioOperator) -> bool:
        return isinstance(earlier, SpectrogramOfWaveform)

    def _band(self, source: Field) -> tuple[float, float]:
        """The sample rate, and the highest frequency of the filters."""
        rate = checked_rate(self.name, "sample_rate", self.sample_rate, source)
        if rate is None and source.sample_rate is not None:
            raise ValueError(f"{self.name}: an earlier step leaves the audio's sample rate open; give sample_rate")
        rate = rate or _ROCAL_RATE
        high = self.freq_high or rate / 2
        if not self.freq_low < high <= rate / 2:
            raise ValueError(
                f"{self.name}: the lowest frequency must be below the highest, and that at most {rate / 2:g}, half the "
                f"sample rate; got {self.freq_low:g} and {high:g}"
            )
        return rate, high

    def field(self, source: Field) -> Field:
        axis = spectral_axes(self.name, source).row
        self._band(source)
        return source._replace(shape=with_side(source.shape, axis, self.nfilter))

    def record(self, jobs: Jobs, source: Field) -> None:
        axes, (rate, high) = spectral_axes(self.name, source), self._band(source)
        counts, bins = jobs.shapes[:, axes.row], source.shape[axes.row or 0]
        if (counts != bins).any():
            raise ValueError(
                f"{self.name}: all spectrograms must have {bins} frequencies, got {counts[counts != bins][0]}; if time "
                "is their first axis, their layout must be types.NTF"
            )
        if not jobs.routines:
            jobs.begin([spectra.FILTER_BANK], axes)
        jobs.add_tables(_bank_tables(bins, rate, self.mel_formula, self.freq_low, high, self.nfilter, self.normalize))
        jobs.set(filter_count=self.nfilter)
        jobs.shapes = jobs.shapes.copy()
        jobs.shapes[:, axes.row] = self.nfilter


@declare("to_decibels")
class ToDecibels(AudioOperator):
    """``multiplier * log10(x / reference)``, but at least ``cutoff_db``. A ``reference`` of 0 is the sample's maximum.

    With ``top_db``, no result lies more than that below the sample's highest.
    """

    cutoff_db: float = argument(checks.real(), -200.0)
    multiplier: float = argument(checks.POSITIVE, 10.0)
    reference: float = argument(checks.real(0, 1e37).where("0, or 1e-37 to 1e37", lambda x: not 0 < x < 1e-37), 0.0)
    top_db: float | None = argument(checks.optional(checks.real(0)), None)

    def _needs_peak(self) -> bool:
        return not self.reference or self.top_db is not None

    def continues(self, earlier: AudioOperator) -> bool:
        return (
            isinstance(earlier, SpectrogramOfWaveform | MelFilterBank) and self.when is None and not self._needs_peak()
        )

    def field(self, source: Field) -> Field:
        if len(source.shape) > 3:
            raise ValueError(f"{self.name}: the input may have up to 3 axes, got shape {source.shape}")
        return source

    def record(self, jobs: Jobs, source: Field) -> None:
        if not jobs.routines:
            order = list(range(jobs.shapes.shape[1]))
            if order and jobs.shapes[:, -1].max() < LANES:  # such as a waveform's channels, which fill no vector
                order.sort(key=jobs.shapes.max(axis=0).__getitem__)
            jobs.begin([PEAK] * self._needs_peak() + [DECIBELS], SoundAxes(*[None, None, None, *order][-3:]))
        jobs.set(
            takes_log=True,
            gain=self.reference and 1 / self.reference,
            floor=max(10 ** min(self.cutoff_db / self.multiplier, 38), _TINY),
            floor_of_peak=0 if self.top_db is None else 10 ** (-self.top_db / self.multiplier),
            per_octave=self.multiplier * math.log10(2),
        )
