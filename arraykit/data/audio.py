"""The field of sounds."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from arraykit.data.fields import Field
from arraykit.data.sample import Role, SampleField
from arraykit.files import paths
from arraykit.formats.audio.decoder import AudioDecoder, first_sound
from arraykit.ops.audio.waveforms import AsWaveform, Downmix
from arraykit.ops.core import checks
from arraykit.pipeline.graph.builder import NodeHandle
from arraykit.reading.array_files import PathReader, paths_only

HERTZ = checks.integer(1, 10_000_000)
LOBES, ROLLOFF = 6, 0.99
"""Of torchaudio's resampling filter."""

_MOST_FETCHED_BYTES = 8 << 20  # of a remote file that is better fetched whole and ahead of time than a window at a time


class Audio(Field):
    """A sound, as float32 of shape (channels, time) on the scale of -1 to 1. It adds the field ``sample_rate``.

    A cell is a WAV, FLAC, Ogg or MP3 file, as a path, bytes or Hugging Face's struct. It may also be an array of shape
    (time,) or (channels, time). If the transform starts with a crop, only that part of a file is decoded.

    Args:
        column: The column's name, or whatever else picks it in that kind of data set.
        sample_rate: The rate that all files are resampled to. Without it, a file whose rate is not the first file's is
            an error. Arrays have no rate of their own, so for them it says what theirs is.
        mono: Whether to give the mean of the channels, of shape (time,).

    Example:
        data = ak.data.table("train.csv", audio=ak.data.Audio("path", sample_rate=16000, mono=True), text="text")
    """

    role = Role.ARRAY

    def __init__(self, column: Any, *, sample_rate: int | None = None, mono: bool | None = None) -> None:
        super().__init__(column)
        self.sample_rate = checks.optional(HERTZ)("Audio", "sample_rate", sample_rate)
        self.mono = checks.optional(checks.FLAG)("Audio", "mono", mono)

    def decoding(self) -> dict[str, Any]:
        """The arguments of the decoder of its files."""
        sinc_filter = {"antialias": True, "lobes": LOBES, "rolloff": ROLLOFF}
        return {"channels_first": True, "downmix": bool(self.mono), "sample_rate": self.sample_rate, **sinc_filter}

    def entries(self, name: str, files: NodeHandle, earlier: Mapping[str, SampleField]) -> dict[str, SampleField]:
        return {name: self.decoded(files)}

    def decoded(self, files: NodeHandle) -> SampleField:
        assert files.id is not None
        builder, data = files.builder, files.builder.index_of(files)
        can_give_paths = isinstance(reader := builder.declaration(files.id), PathReader) and not reader.gives_boxes()
        first = data.reaching(first_sound)(paths_only(data) if can_give_paths else data)
        if can_give_paths and (not paths.prefix_of(first.origin.path) or first.origin.size > _MOST_FETCHED_BYTES):
            builder.amend_reader(AudioDecoder.name, files, {"gives_paths": True})
        node = builder.add(AudioDecoder, files, file_rate=None if self.sample_rate else first.rate, **self.decoding())
        return SampleField(self.role, node, sample_rate=self.sample_rate or first.rate)

    def of_arrays(self, arrays: NodeHandle) -> SampleField:
        if self.sample_rate is None:
            raise ValueError(f"{self!r}: its cells are arrays, which have no sample rate; give sample_rate")
        field = waveform_field(arrays, self.sample_rate)
        if not self.mono:
            return field
        return dataclasses.replace(field, node=arrays.builder.add(Downmix, field.node, channels_first=True))


def waveform_field(arrays: NodeHandle, sample_rate: int | None) -> SampleField:
    """The field of arrays that are waveforms at that rate."""
    node = arrays.builder.add(AsWaveform, arrays, sample_rate=sample_rate)
    return SampleField(Role.ARRAY, node, sample_rate=sample_rate)
