"""What the audio operators share: their pass, their dtypes, and finding the axes of waveforms and spectrograms."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from arraykit.fields import Field, Kind
from arraykit.kernels.elements import FLOAT32
from arraykit.ops.audio.jobs import Jobs, SoundAxes
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import Draw, argument
from arraykit.ops.core.geometry import Motion
from arraykit.ops.elementwise import Cast
from arraykit.ops.passes.base import Operator, Pass, Work, require_real
from arraykit.types import Layout

MAX_AUDIO_CHANNELS = 1024
"""The most channels that a waveform may have, as in libsndfile."""

RATE = checks.real(1, 1e7).where("a sample rate in hertz, from 1 to 10,000,000", bool)
SPECTRAL_LAYOUTS = Layout.NFT, Layout.NTF


class AudioOperator(Operator):
    """An operator that computes in float32, by the routines of ``kernels/audio.py``.

    A subclass implements ``field``, which describes the result when the graph is built, and ``record``, which the pass
    calls for each batch.
    """

    output_dtype: np.dtype = argument(checks.dtype(checks.FLOATS), FLOAT32)

    @classmethod
    def respelled(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Accepts rocAL's two other names for ``output_dtype``."""
        own = super().respelled(arguments)
        for name in ("output_datatype", "rocal_tensor_output_type"):
            if (dtype := own.pop(name, None)) is not None:
                own["output_dtype"] = dtype
        return own

    def field(self, source: Field) -> Field:
        """Returns the field of the result, apart from its dtype. Raises ``ValueError`` for an unsuitable source."""
        raise NotImplementedError

    def record(self, jobs: Jobs, source: Field) -> None:
        """Adds this operator's work to ``jobs``, and changes ``jobs.shapes`` from the input's to the result's.

        Varying arguments have been drawn by then.
        """
        raise NotImplementedError

    def continues(self, earlier: "AudioOperator") -> bool:
        """Whether the routine of ``earlier`` can do this operator's work too, before it stores a result."""
        return False

    def result(self, *sources: Field) -> Field:
        require_real(self.name, sources[0].dtype)
        return self.field(sources[0])._replace(dtype=self.output_dtype, kind=Kind.ARRAY, white=None)

    def motion(self) -> Motion:
        return Motion.SAME if self.keeps_size() else Motion.UNKNOWN

    def prepare(self, source: Field, target: Field) -> list[Pass]:
        return _casting(source, source._replace(dtype=FLOAT32))

    def passes(self, sources: Sequence[Field], target: Field) -> list[Pass]:
        computed = target._replace(dtype=FLOAT32)
        return [_AudioPass([self], sources, computed, sources), *_casting(computed, target)]


def _casting(source: Field, target: Field) -> list[Pass]:
    return [] if source.dtype == target.dtype else Cast(dtype=target.dtype).passes([source], target)


@dataclasses.dataclass(frozen=True, eq=False)
class _AudioPass(Pass):
    operators: Sequence[AudioOperator]
    given: Sequence[Field]
    """The field of each operator's input."""

    def joined(self, following: Pass) -> Pass | None:
        if not (isinstance(following, _AudioPass) and following.operators[0].continues(self.operators[-1])):
            return None
        operators, given = [*self.operators, *following.operators], [*self.given, *following.given]
        return _AudioPass(operators, self.sources, following.target, given)

    def work(self, shapes: Sequence[np.ndarray], draw: Draw) -> Work:
        jobs = Jobs(shapes[0])
        for operator, field in zip(self.operators, self.given, strict=True):
            drawn = operator.drawn(draw)
            drawn.record(jobs, field)
            if (passed := drawn.passed_rows(len(jobs.shapes))) is not None:
                jobs.set(is_passed=passed)
        return jobs


class WaveformOperator(AudioOperator):
    """An operator on waveforms, of shape (time,), or (time, channels) as ``fn.decoders.audio`` gives them."""

    channels_first: bool = argument(checks.FLAG, False)
    """Whether two axes are (channels, time), as in a loader."""

    def axes(self, source: Field) -> SoundAxes:
        return waveform_axes(self.name, source, self.channels_first)


def waveform_axes(owner: str, source: Field, channels_first: bool = False) -> SoundAxes:
    """Returns a waveform's channel axis as the kernels' planes, and its time axis as their columns."""
    if len(source.shape) not in (1, 2) or source.layout in SPECTRAL_LAYOUTS:
        what = "a spectrogram" if source.layout in SPECTRAL_LAYOUTS else f"shape {source.shape}"
        raise ValueError(f"{owner}: the input must be a waveform, with time and maybe channels, got {what}")
    if len(source.shape) == 1:
        return SoundAxes(None, None, 0)
    if source.shape[not channels_first] > MAX_AUDIO_CHANNELS:
        wanted = "(channels, time)" if channels_first else "(time, channels)"
        raise ValueError(f"{owner}: a waveform's axes must be {wanted}, got shape {source.shape}; transpose it")
    return SoundAxes(0, None, 1) if channels_first else SoundAxes(1, None, 0)


def spectral_axes(owner: str, source: Field) -> SoundAxes:
    """Returns a spectrogram's axes of channels, frequencies and time. Time is last, unless the layout is NTF."""
    rank = len(source.shape)
    is_waveform = source.sample_rate is not None and rank == 2 and source.layout == Layout.NONE
    if rank not in (2, 3) or is_waveform:
        what = "a waveform" if source.sample_rate is not None and rank < 3 else f"shape {source.shape}"
        raise ValueError(f"{owner}: the input must be a spectrogram, got {what}; make a spectrogram first")
    last_two = (rank - 1, rank - 2) if source.layout == Layout.NTF else (rank - 2, rank - 1)
    return SoundAxes(0 if rank == 3 else None, *last_two)


def checked_rate(owner: str, name: str, given: float | None, source: Field) -> float | None:
    """Returns the sample rate that ``source`` or ``given`` states, or None. Raises ``ValueError`` if they differ."""
    if given and source.sample_rate and given != source.sample_rate:
        raise ValueError(
            f"{owner}: {name} is {given:g}, but the audio's sample rate is {source.sample_rate:g}; give that, or "
            f"resample the audio to {given:g} first"
        )
    return given or source.sample_rate or None


def with_side(shape: tuple[int, ...], axis: int | None, side: Any) -> tuple[int, ...]:
    """``shape``, with another length along ``axis``."""
    return tuple(int(side) if place == axis else each for place, each in enumerate(shape))
