"""What the transforms of audio share, and those that make a waveform of a waveform."""

import dataclasses
from typing import Any, ClassVar

from arraykit.data.audio import HERTZ, LOBES, ROLLOFF
from arraykit.data.sample import Role, Sample
from arraykit.fn._audio import in_the_decoder
from arraykit.ops.audio import waveforms
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import Declaration
from arraykit.ops.rearranging import Slice
from arraykit.ops.volumes.windows import OptionalWindow
from arraykit.pipeline.graph.builder import NodeHandle
from arraykit.transforms.base import Transform, When
from arraykit.types import OutOfBounds

_LENGTH = checks.integer(1)


class AudioTransform(Transform):
    """A transform of each ``Audio`` field. A sample that has none has its first array for one."""

    input_axes: ClassVar[int] = 1
    """The axes of its input besides the channels: 1 for a waveform, and 2 for a spectrogram."""

    def audio_axes(self) -> int:
        return self.input_axes

    def sounds(self, sample: Sample) -> dict[str, NodeHandle]:
        """The fields that it applies to."""
        arrays = sample.having(Role.ARRAY)
        names = [name for name, entry in arrays.items() if entry.sample_rate] or list(arrays)[:1]
        if not names:
            raise ValueError(
                f"{self.name}: the samples have no audio, only the fields {', '.join(sample.entries)}; declare it with "
                "ak.data.Audio"
            )
        return {name: node for name in names if (node := arrays[name].node)}

    def apply(self, sample: Sample, kind: type[Declaration], **arguments: Any) -> Sample:
        """Adds one operator to each of the fields, all with the same draws."""
        nodes = self.sounds(sample)
        results = next(iter(nodes.values())).builder.add_alike(kind, nodes.values(), **arguments)
        return sample.with_nodes(dict(zip(nodes, map(in_the_decoder, results), strict=True)))


class ResampleAudio(AudioTransform):
    """Resamples audio as torchaudio's ``Resample`` does, and updates the field ``sample_rate``.

    If it comes first in a recipe, the files may have any rates, and a crop after it still decodes only its window.

    Args:
        orig_freq: The old rate. Arrays need it. Files know their own, and with it a file of any other is an error.
        new_freq: The new rate, which must be given.
        resampling_method: Only ``"sinc_interp_hann"``.
        lowpass_filter_width: The filter's zero crossings on each side. More are sharper and slower.
        rolloff: Where the filter cuts off, as a fraction of the highest frequency that both rates can hold.

    Example:
        T.ResampleAudio(new_freq=16000)
    """

    def __init__(
        self,
        orig_freq: int | None = None,
        new_freq: int | None = None,
        resampling_method: str = "sinc_interp_hann",
        lowpass_filter_width: int = LOBES,
        rolloff: float = ROLLOFF,
        *,
        p: float = 1.0,
    ) -> None:
        super().__init__(p)
        if new_freq is None:
            raise TypeError(f"{self.name}: give the new rate, as in {self.name}(new_freq={orig_freq or 16000})")
        self.orig_freq = checks.optional(HERTZ)(self.name, "orig_freq", orig_freq)
        self.new_freq = HERTZ(self.name, "new_freq", new_freq)
        self.resampling_method = checks.one_of("sinc_interp_hann")(self.name, "resampling_method", resampling_method)
        self.lowpass_filter_width = checks.integer(1, 1024)(self.name, "lowpass_filter_width", lowpass_filter_width)
        self.rolloff = checks.real(0.01, 1, rounded=False)(self.name, "rolloff", rolloff)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        sample = self.apply(
            sample, waveforms.ResampleWaveform, channels_first=True, input_rate=self.orig_freq,
            resample_rate=self.new_freq, antialias=True, lobes=self.lowpass_filter_width, rolloff=self.rolloff,
            when=when,
        )  # fmt: skip
        entries = dict(sample.entries)
        for name in self.sounds(sample):
            entries[name] = dataclasses.replace(entries[name], sample_rate=self.new_freq)
        return dataclasses.replace(sample, entries=entries).with_sample_rates()


class ToMono(AudioTransform):
    """Gives the mean of a waveform's channels, of shape (time,).

    Example:
        T.ToMono()("stereo.wav")
    """

    def __init__(self, *, p: float = 1.0) -> None:
        super().__init__(p)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        return self.apply(sample, waveforms.Downmix, channels_first=True, when=when)


class Preemphasis(AudioTransform):
    """Boosts the high frequencies, as torchaudio's does: ``x[t] - coeff * x[t - 1]``. The first value stays.

    Example:
        T.Preemphasis(0.97)
    """

    def __init__(self, coeff: float = 0.97, *, p: float = 1.0) -> None:
        super().__init__(p)
        self.coeff = checks.real(rounded=False)(self.name, "coeff", coeff)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        return self.apply(
            sample, waveforms.PreemphasisFilter, channels_first=True, preemph_coeff=self.coeff, border="ZERO", when=when
        )


class _OfLength(AudioTransform):
    """A transform that gives the last axis one length, and pads with ``fill``."""

    def __init__(self, length: int, fill: float = 0.0, *, p: float = 1.0) -> None:
        super().__init__(p)
        self.length = _LENGTH(self.name, "length", length)
        self.fill = checks.real(rounded=False)(self.name, "fill", fill)


class PadOrTrim(_OfLength):
    """Keeps the start of a waveform or a spectrogram, and pads a shorter one at its end.

    Args:
        length: In samples of a waveform, or in windows of a spectrogram.
        fill: What the padding is.

    Example:
        T.PadOrTrim(30 * 16000)
    """

    def add_operators(self, sample: Sample, when: When) -> Sample:
        return self.apply(
            sample, Slice, axes=-1, anchor=0, shape=self.length, fill_value=self.fill,
            out_of_bounds_policy=OutOfBounds.PAD, when=when,
        )  # fmt: skip


class RandomCropAudio(_OfLength):
    """A random stretch of a waveform or a spectrogram. A shorter one is padded on both sides.

    If it comes first in a recipe, only that part of a file is decoded. Fields of equal length get the same stretch.

    Args:
        length: In samples of a waveform, or in windows of a spectrogram.
        fill: What the padding is.

    Example:
        T.RandomCropAudio(2 * 16000)
    """

    def add_operators(self, sample: Sample, when: When) -> Sample:
        return self.apply(sample, OptionalWindow, axes=-1, shape=self.length, fill_value=self.fill, when=when)
