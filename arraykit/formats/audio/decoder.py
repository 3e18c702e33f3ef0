"""The decoder of sound files. It decodes only the window that the graph uses, and downmixes and resamples that."""

from typing import Any, Self

import numpy as np

from arraykit.columns import BYTES, PATH, Column, Table
from arraykit.errors import Failures, SampleError, blaming
from arraykit.fields import Field
from arraykit.formats.audio.files import Sound, open_sound
from arraykit.ops.audio.base import MAX_AUDIO_CHANNELS, RATE, checked_rate
from arraykit.ops.audio.jobs import MAX_COLUMNS, Jobs, SoundAxes
from arraykit.ops.audio.waveforms import Downmix, ResampleWaveform, Resampling, record_downmix, resampled_length
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import Declaration, argument, declare
from arraykit.ops.core.samples import Placement, Room, Windows
from arraykit.sources.contracts import Index, MakeLoading, Source, first_usable, load_rows
from arraykit.tasks import Task
from arraykit.types import Layout

_SOUND = Column("sound")
_DTYPE = checks.dtype(map(np.dtype, ("float32", "float16", "int16")))
_INTERLEAVED = SoundAxes(1, None, 0)


def _sound_at(table: Table, row: int) -> Sound:
    has_bytes = BYTES in table and table[BYTES]["address"][row]
    return open_sound(table[PATH][row], table.bytes_at(row) if has_bytes else None)


def first_sound(data: Index) -> Sound:
    """The first of a reader's files that can be opened."""
    return first_usable(lambda index: _sound_at(data.sample(index), 0), len(data.listing.names))


@declare("decoders.audio")
class AudioDecoder(Source, Resampling):
    decodes = True

    sample_rate: float | None = argument(checks.optional(RATE), None)
    """What all files are resampled to. Without it they must all have one rate."""
    file_rate: float | None = argument(checks.optional(RATE), None)
    """The rate that all files must have, if that is settled. Without either rate, it is that of the first file."""
    downmix: bool = argument(checks.FLAG, False)
    dtype: np.dtype = argument(_DTYPE, np.dtype("float32"))
    max_decoded_samples: int | None = argument(checks.optional(checks.integer(1)), None)
    max_decoded_channels: int | None = argument(checks.optional(checks.integer(1, MAX_AUDIO_CHANNELS)), None)
    channels_first: bool = argument(checks.FLAG, False)
    """Whether samples are (channels, time), or (time,) if downmixed, as in a loader. rocAL's are (time, channels)."""

    def including(self, step: Declaration) -> Self | None:
        """A decoder that gives what ``step`` makes of this one's samples, or None if there is no such decoder."""
        if not isinstance(step, Downmix | ResampleWaveform) or step.when is not None:
            return None
        if not self.dtype == step.output_dtype == np.float32 or self.max_decoded_samples or self.max_decoded_channels:
            return None
        if isinstance(step, Downmix):
            return self.replaced(downmix=True) if self.channels_first else None
        if self.sample_rate == step.resample_rate and step.input_rate in (None, self.sample_rate):
            return self
        if self.sample_rate or not isinstance(step.resample_rate, float):
            return None
        chosen = {name: getattr(step, name) for name in Resampling.arguments()}
        return self.replaced(sample_rate=step.resample_rate, file_rate=step.input_rate, **chosen)

    def sides_of(self, sound: Sound) -> tuple[int, int]:
        """The length and the channels of a file's whole result."""
        length = int(resampled_length(sound.frames, sound.rate, self.sample_rate)) if self.sample_rate else sound.frames
        channels = 1 if self.downmix else min(sound.channels, self.max_decoded_channels or sound.channels)
        return min(length, self.max_decoded_samples or length), channels

    def order(self) -> list[int]:
        """For each axis of a sample, 0 if it is time and 1 if it is the channels."""
        return ([0] if self.downmix else [1, 0]) if self.channels_first else [0, 1]

    def fed_field(self, data: Index) -> Field:
        first = first_sound(data)
        field = Field(self.dtype, Layout.NONE, (), sample_rate=first.rate)
        if self.sample_rate:
            checked_rate("resample", "the old rate", self.file_rate, field)
        shape = tuple(max(self.sides_of(first)[side], 1) for side in self.order())
        return field._replace(shape=shape, sample_rate=self.sample_rate or self.file_rate or first.rate)

    def probe(self, table: Table, field: Field) -> list[Task]:
        sounds = table.add(_SOUND)
        rate = self.file_rate if self.sample_rate else field.sample_rate
        remedy = f"give sample_rate={field.sample_rate:g} to ak.data.Audio or fn.decoders.audio"
        remedy = "leave the old rate out" if self.sample_rate else remedy

        def open_row(row: int) -> None:
            sounds[row] = sound = sounds[row] or _sound_at(table, row)
            if rate and sound.rate != rate:
                problem = f"its sample rate is {sound.rate}, but the data set's is {rate:g}"
                raise SampleError(sound.origin.path, f"{problem}. To resample files of any rate, {remedy}")

        return [table.each_row(open_row)]

    def loader(self, node_id: int, *, whole: bool, stream: Any) -> MakeLoading:
        return lambda table, keys: _SoundLoading(self, table[_SOUND].tolist())


class _SoundLoading:
    on_gpu = False
    sizes: np.ndarray | None = None

    def __init__(self, decoder: AudioDecoder, sounds: list[Sound]) -> None:
        self._decoder = decoder
        self._sounds = sounds
        self.shapes = np.array(list(map(decoder.sides_of, sounds)), np.int64)[:, decoder.order()]
        self._corners = np.zeros_like(self.shapes)
        self.encoded_bytes: np.ndarray | None = np.array([min(each.origin.size, 1 << 18) for each in sounds])

    def narrow(self, windows: Windows) -> Windows:
        self._corners = self._corners + windows.corners
        self.shapes = windows.shapes
        return Windows.unflipped(windows.corners, windows.shapes)

    def tasks(self, placement: Placement, target: Room, failures: Failures) -> list[Task]:
        return [load_rows(self.load, placement, target, failures)]

    def load(self, row: int, out: np.ndarray) -> None:
        corner = np.zeros(2, np.int64)
        corner[self._decoder.order()] = self._corners[row]
        start, channel = corner.tolist()
        out = out[:, None] if out.ndim == 1 else out.transpose(self._decoder.order())
        if out.dtype == np.float32:
            self._decode(self._sounds[row], start, channel, out)
            return
        self._decode(self._sounds[row], start, channel, values := np.empty(out.shape, np.float32))
        out[...] = np.clip(np.rint(values * 2**15), -(2**15), 2**15 - 1) if out.dtype == np.int16 else values

    def _decode(self, sound: Sound, start: int, channel: int, out: np.ndarray) -> None:
        """Fills ``out``, which is float32 of (time, channels), with the result from that place on."""
        rate = self._decoder.sample_rate or sound.rate
        if not out.size:
            return
        if rate == sound.rate:
            self._read(sound, start, channel, out)
            return
        sinc = self._decoder.sinc_filter(sound.rate, rate)
        with blaming(sound.origin.path, f"its sample rate is {sound.rate}"):
            reach = sinc.reach()
        first = max(int(start * sinc.ratio) - reach, 0)
        stop = min(int((start + len(out)) * sinc.ratio) + reach + 1, sound.frames)
        _check_size(sound, stop - first)
        self._read(sound, first, channel, source := np.empty((stop - first, out.shape[1]), np.float32))
        sinc.record(jobs := Jobs(np.array([source.shape])), _INTERLEAVED)
        jobs.set(first=start, origin=first)
        jobs.run_once(source, out)

    def _read(self, sound: Sound, start: int, channel: int, out: np.ndarray) -> None:
        """As ``_decode``, at the file's own rate."""
        if out.shape[1] == sound.channels and out.flags.c_contiguous:
            sound.read(start, out)
            return
        _check_size(sound, len(out))
        sound.read(start, frames := np.empty((len(out), sound.channels), np.float32))
        if self._decoder.downmix:
            record_downmix(jobs := Jobs(np.array([frames.shape])), _INTERLEAVED)
            jobs.run_once(frames, out[:, 0])
        else:
            out[...] = frames[:, channel : channel + out.shape[1]]


def decode(decoder: AudioDecoder, sound: Sound) -> np.ndarray:
    """One whole file, as ``decoder`` gives it in a pipeline."""
    loading = _SoundLoading(decoder, [sound])
    _check_size(sound, sound.frames)
    loading.load(0, out := np.empty(loading.shapes[0], decoder.dtype))
    return out


def _check_size(sound: Sound, frames: int) -> None:
    if (count := frames * sound.channels) > MAX_COLUMNS:
        raise SampleError(sound.origin.path, f"{count:,} of its values are needed at once, over {MAX_COLUMNS:,}")
