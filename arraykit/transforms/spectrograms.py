"""The transforms that make a spectrogram or change one, with torchaudio's names, arguments and defaults."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from arraykit.data.audio import HERTZ
from arraykit.data.sample import Sample
from arraykit.ops.audio import spectrograms
from arraykit.ops.audio.masking import MASK_WIDTH, MaskSpectrogram
from arraykit.ops.audio.spectrograms import FILTERS, SIZE, WINDOW_FUNCTION
from arraykit.ops.core import checks
from arraykit.ops.rearranging import Pad
from arraykit.transforms.base import When
from arraykit.transforms.waveforms import AudioTransform

WindowFunction = Callable[[int], Any] | Sequence[float] | None

_FREQUENCY = checks.real(0, rounded=False)
_LEAST_DECIBELS = {"power": (10, -100), "magnitude": (20, -200)}  # each one's multiplier, and what 1e-10 becomes


class _FourierTransform(AudioTransform):
    """The arguments that ``Spectrogram`` and ``MelSpectrogram`` share."""

    def __init__(
        self, n_fft: int, win_length: int | None, hop_length: int | None, pad: int, window_fn: WindowFunction,
        power: float, normalized: bool | str, center: bool, pad_mode: str, p: float,
    ) -> None:  # fmt: skip
        super().__init__(p)
        name = self.name
        self.n_fft = SIZE(name, "n_fft", n_fft)
        self.win_length = checks.optional(checks.integer(1, self.n_fft))(name, "win_length", win_length)
        self.hop_length = checks.optional(checks.integer(1, 1 << 24))(name, "hop_length", hop_length)
        self.pad = checks.integer(0)(name, "pad", pad)
        length = self.win_length or self.n_fft
        weights = WINDOW_FUNCTION.where(f"{length} weights, or a function that gives them", lambda w: len(w) == length)
        given = window_fn(length) if callable(window_fn) else window_fn
        self.window_fn = checks.optional(weights)(name, "window_fn", given)
        self.power = checks.one_of(1.0, 2.0)(name, "power", power)
        self.normalized = checks.one_of(False, True, "window", "frame_length")(name, "normalized", normalized)
        self.center = checks.FLAG(name, "center", center)
        self.pad_mode = checks.one_of("reflect", "constant")(name, "pad_mode", pad_mode)

    def _window(self) -> np.ndarray:
        """As in ``torch.stft``, the weights lie in the middle of ``n_fft``."""
        length = self.win_length or self.n_fft
        hann = np.sin(np.pi * np.arange(length) / length) ** 2 if length > 1 else [1.0]
        window = np.array(self.window_fn or hann)
        if self.normalized:
            window /= np.sqrt(self.n_fft) if self.normalized == "frame_length" else np.linalg.norm(window)
        spare = self.n_fft - length
        return np.pad(window, (spare // 2, spare - spare // 2))

    def add_operators(self, sample: Sample, when: When) -> Sample:
        if self.pad:
            sample = self.apply(sample, Pad, axes=-1, before=self.pad, after=self.pad)
        return self.apply(
            sample, spectrograms.SpectrogramOfWaveform, channels_first=True, as_torch=True, window_length=self.n_fft,
            window_step=self.hop_length or max((self.win_length or self.n_fft) // 2, 1), window_fn=self._window(),
            power=self.power, center_windows=self.center, reflect_padding=self.pad_mode == "reflect", when=when,
        )  # fmt: skip


class Spectrogram(_FourierTransform):
    """Makes a spectrogram of a waveform, as torchaudio's does. Time becomes (n_fft // 2 + 1, windows).

    Args:
        n_fft: The length of the Fourier transform.
        win_length: That of a window, by default ``n_fft``.
        hop_length: The step between windows, by default half of ``win_length``.
        pad: Zeros that are first added at both ends.
        window_fn: The window's weights, or a function of its length such as ``torch.hamming_window``. By default it is
            a periodic Hann window.
        power: 2 for the power, or 1 for the magnitude.
        normalized: True or ``"window"`` divides by the window's norm, and ``"frame_length"`` by ``sqrt(n_fft)``.
        center: Whether window ``i`` is centred on ``i * hop_length``. Otherwise it starts there.
        pad_mode: What centred windows see beyond the ends: ``"reflect"``, or zeros with ``"constant"``.

    Example:
        T.Spectrogram(n_fft=512, hop_length=160)
    """

    def __init__(
        self, n_fft: int = 400, win_length: int | None = None, hop_length: int | None = None, pad: int = 0,
        window_fn: WindowFunction = None, power: float = 2.0, normalized: bool | str = False, *, center: bool = True,
        pad_mode: str = "reflect", p: float = 1.0,
    ) -> None:  # fmt: skip
        super().__init__(n_fft, win_length, hop_length, pad, window_fn, power, normalized, center, pad_mode, p)


class MelSpectrogram(_FourierTransform):
    """Makes a mel spectrogram of a waveform, as torchaudio's does. Time becomes (n_mels, windows).

    The arguments that are not listed here are those of ``Spectrogram``.

    Args:
        sample_rate: The audio's. If the audio has another, that is an error: put ``ResampleAudio`` first.
        f_min: Where the first filter starts, in hertz.
        f_max: Where the last ends, by default at half the sample rate.
        n_mels: The number of filters.
        norm: ``"slaney"`` gives each filter an area of 1. With None, each has a height of 1.
        mel_scale: ``"htk"`` or ``"slaney"``. librosa's defaults are ``"slaney"`` for both.

    Example:
        T.Compose([T.MelSpectrogram(16000, n_mels=80), T.AmplitudeToDB()])
    """

    def __init__(
        self, sample_rate: int = 16000, n_fft: int = 400, win_length: int | None = None, hop_length: int | None = None,
        f_min: float = 0.0, f_max: float | None = None, pad: int = 0, n_mels: int = 128,
        window_fn: WindowFunction = None, power: float = 2.0, normalized: bool | str = False, *, center: bool = True,
        pad_mode: str = "reflect", norm: str | None = None, mel_scale: str = "htk", p: float = 1.0,
    ) -> None:  # fmt: skip
        super().__init__(n_fft, win_length, hop_length, pad, window_fn, power, normalized, center, pad_mode, p)
        self.sample_rate = HERTZ(self.name, "sample_rate", sample_rate)
        self.f_min = _FREQUENCY(self.name, "f_min", f_min)
        self.f_max = checks.optional(_FREQUENCY.where("a positive number", bool))(self.name, "f_max", f_max)
        self.n_mels = FILTERS(self.name, "n_mels", n_mels)
        self.norm = checks.one_of(None, "slaney")(self.name, "norm", norm)
        self.mel_scale = checks.one_of("htk", "slaney")(self.name, "mel_scale", mel_scale)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        for name in self.sounds(sample):
            if (rate := sample.entries[name].sample_rate) not in (None, self.sample_rate):
                raise ValueError(
                    f"{self.name}: sample_rate is {self.sample_rate}, but the audio's sample rate is {rate}; give "
                    f"that, or put ResampleAudio(new_freq={self.sample_rate}) first"
                )
        return self.apply(
            super().add_operators(sample, when), spectrograms.MelFilterBank, sample_rate=self.sample_rate,
            freq_low=self.f_min, freq_high=self.f_max, nfilter=self.n_mels, normalize=self.norm == "slaney",
            mel_formula=f"MELSCALE_{self.mel_scale.upper()}",
        )  # fmt: skip


class AmplitudeToDB(AudioTransform):
    """Takes a spectrogram to decibels, as torchaudio's does. Values below 1e-10 count as that.

    Args:
        stype: ``"power"`` gives ``10 * log10(x)``, and ``"magnitude"`` twice that.
        top_db: How far below its sample's highest a result may lie. 80 is usual.

    Example:
        T.AmplitudeToDB(top_db=80)
    """

    input_axes = 2

    def __init__(self, stype: str = "power", top_db: float | None = None, *, p: float = 1.0) -> None:
        super().__init__(p)
        self.stype = checks.one_of(*_LEAST_DECIBELS)(self.name, "stype", stype)
        self.top_db = checks.optional(checks.real(0, rounded=False))(self.name, "top_db", top_db)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        multiplier, least = _LEAST_DECIBELS[self.stype]
        return self.apply(
            sample, spectrograms.ToDecibels, multiplier=multiplier, cutoff_db=least, reference=1.0, top_db=self.top_db,
            when=when,
        )  # fmt: skip


class _Masking(AudioTransform):
    """The arguments that both masks share."""

    input_axes = 2

    def __init__(self, iid_masks: bool, p: float, mask_value: float) -> None:
        super().__init__(p)
        self.iid_masks = checks.FLAG(self.name, "iid_masks", iid_masks)
        self.mask_value = checks.real(rounded=False)(self.name, "mask_value", mask_value)

    def masked(self, sample: Sample, when: When, **arguments: Any) -> Sample:
        return self.apply(
            sample, MaskSpectrogram, per_channel=self.iid_masks, mask_value=self.mask_value, when=when, **arguments
        )


class FrequencyMasking(_Masking):
    """Sets a random band of a spectrogram's frequencies to ``mask_value``, as torchaudio's does.

    Args:
        freq_mask_param: The band's width is uniform from 0 to below this.
        iid_masks: Whether each channel has a band of its own. In a loader each sample always has.

    Example:
        T.FrequencyMasking(27)
    """

    def __init__(
        self, freq_mask_param: int, iid_masks: bool = False, *, mask_value: float = 0.0, p: float = 1.0
    ) -> None:
        super().__init__(iid_masks, p, mask_value)
        self.freq_mask_param = MASK_WIDTH(self.name, "freq_mask_param", freq_mask_param)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        return self.masked(sample, when, axis="frequency", mask_param=self.freq_mask_param)


class TimeMasking(_Masking):
    """Sets a random stretch of a spectrogram's time to ``mask_value``, as torchaudio's does.

    Args:
        time_mask_param: The stretch's length in windows is uniform from 0 to below this.
        iid_masks: Whether each channel has a stretch of its own. In a loader each sample always has.
        p: As in torchaudio, the largest fraction of the time that may be masked. For a probability, use
            ``RandomApply``.

    Example:
        T.TimeMasking(100, p=0.2)
    """

    def __init__(
        self, time_mask_param: int, iid_masks: bool = False, p: float = 1.0, *, mask_value: float = 0.0
    ) -> None:
        super().__init__(iid_masks, p, mask_value)
        self.time_mask_param = MASK_WIDTH(self.name, "time_mask_param", time_mask_param)

    def probability(self) -> float:
        return 1.0

    def add_operators(self, sample: Sample, when: When) -> Sample:
        return self.masked(sample, when, axis="time", mask_param=self.time_mask_param, max_fraction=self.p)
