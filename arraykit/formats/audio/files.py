"""Opening a sound file, and decoding any window of it. libsndfile does that without the GIL."""

import contextlib
import functools
import io
import operator
import os
import re
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from arraykit.errors import SampleError, StorageError
from arraykit.files import paths
from arraykit.formats.arrays.base import Origin, reading
from arraykit.formats.audio import integrity
from arraykit.formats.libraries import optional_library
from arraykit.formats.samples import Refusal

_PROBLEM = "it cannot be decoded as WAV, FLAC, Ogg or MP3"
_UNKNOWN_LENGTH = 2**62
_BLOCK_FRAMES = 1 << 16
# A lossy decoder needs what lies before a window, so it starts this much earlier. MP3's bit reservoir is the longest.
_LEAD_IN = 1 << 15
_LOSSY = "MP3", "OGG"
_CHECKED_BY_LOG = "AU", "CAF", "W64"
_SHORT_CHUNK = re.compile(r"^\s*(?:riff|data|Data Size)\s*: (\d+) \(should be (\d+)\)", re.MULTILINE)


@functools.cache
def _reader_class() -> Any:
    class Reader(optional_library("soundfile", "audio", "decoding audio").SoundFile):  # type: ignore[misc]
        # soundfile opens one file at a time, to keep its error's text. A slow server would then stop all threads.
        _sf_error_lock = contextlib.nullcontext()

        def seekable(self) -> bool:
            """Otherwise soundfile seeks after each read, which is slow in FLAC and fails where its length is open."""
            return False

        def can_seek(self) -> bool:
            return bool(super().seekable())

    return Reader


class _Guarded:
    """A stream for libsndfile's callbacks, which cannot raise. It keeps the first error for afterwards."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.tell = stream.tell
        self.error: BaseException | None = None

    def seek(self, offset: int, whence: int) -> None:
        with contextlib.suppress(OSError, ValueError):  # libsndfile asks where it is afterwards
            self._stream.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        try:
            return 0 if self.error else self._stream.readinto(buffer)  # type: ignore[attr-defined]
        except (OSError, StorageError, MemoryError) as error:
            self.error = error
            return 0


def _descriptor(origin: Origin, is_brief: bool) -> int | None:
    """Of a local file, or of a copy in memory. Through a Python stream, libsndfile would take the GIL every few KB."""
    if origin.data is None:
        return None if paths.prefix_of(origin.path) else os.open(origin.path, os.O_RDONLY)
    if is_brief or not hasattr(os, "memfd_create"):
        return None
    descriptor = os.memfd_create("sound")
    try:
        with io.BufferedWriter(io.FileIO(descriptor, "w", closefd=False)) as copy:
            copy.write(origin.data)
        os.lseek(descriptor, 0, os.SEEK_SET)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


@contextlib.contextmanager
def _opened(origin: Origin, is_brief: bool = False) -> Iterator[Any]:
    """A ``soundfile.SoundFile``. ``is_brief`` says that only its header is read."""
    reader = _reader_class()  # a missing library is no fault of the file
    with reading(origin.path, _PROBLEM), contextlib.ExitStack() as stack:
        descriptor = _descriptor(origin, is_brief)  # which libsndfile closes, also if it fails
        stream = _Guarded(stack.enter_context(origin.stream())) if descriptor is None else None
        try:
            yield (file := stack.enter_context(reader(stream or descriptor)))
            if file.format == "OGG" and "libogg reports a hole" in file.extra_info:  # and libsndfile steps over it
                raise Refusal("it is damaged: one of its Ogg pages is missing or has a wrong checksum")
        except RuntimeError as error:
            if text := getattr(error, "error_string", None):
                raise Refusal(f"{_PROBLEM} ({text.removeprefix('Error : ').rstrip('.')})") from None
            raise
        finally:
            if stream and stream.error:
                raise stream.error


def _skip(file: Any, frames: int) -> None:
    spare = np.empty((min(frames, _BLOCK_FRAMES), file.channels), np.float32)
    for start in range(0, frames, _BLOCK_FRAMES):
        file.read(out=spare[: frames - start])


class Sound(NamedTuple):
    """A sound file whose header has been read. A frame has one value for each channel."""

    origin: Origin
    frames: int
    channels: int
    rate: int
    last_seek: int
    """The last frame that libsndfile can seek to."""
    as_opened: Callable[..., Any]
    """Calls a function so that it reaches URLs with the options that the file was opened with, on any thread."""
    values: np.ndarray | None = None
    """All frames, if only decoding them could tell their number."""

    def read(self, start: int, out: np.ndarray) -> None:
        """Decodes the frames from ``start`` on into a contiguous float32 array of (frames, channels).

        Integers go to the scale of -1 to 1. Raises ``SampleError`` for a bad file.
        """
        if self.values is None:
            self.as_opened(self._decode, start, out)
        else:
            out[...] = self.values[start : start + len(out)]

    def _decode(self, start: int, out: np.ndarray) -> None:
        with _opened(self.origin) as file:
            if (file.channels, file.samplerate) != (self.channels, self.rate):
                raise Refusal("it changed while it was being read")
            if place := max(min(start - _LEAD_IN * (file.format in _LOSSY), self.last_seek), 0):
                file.seek(place)
            _skip(file, start - place)
            # libsndfile's own conversion of 16 bits takes several times as long as reading them.
            is_short = file.subtype == "PCM_16" and file.format != "FLAC"
            found = file.read(out=np.empty(out.shape, np.int16) if is_short else out)
            if len(found) < len(out):
                raise Refusal(f"it is cut off or damaged: it ends before its {self.frames:,} samples")
            if is_short:
                np.multiply(found, np.float32(2.0**-15), out=out)
            if file.format == "FLAC" and start + len(out) < self.frames:
                file.seek(self.frames - 1)  # which fails if it is cut off, so that the window does not decide that


def _all_frames(file: Any) -> np.ndarray:
    blocks = [np.empty((0, file.channels), np.float32)]
    while len(block := file.read(out=np.empty((_BLOCK_FRAMES, file.channels), np.float32))):
        blocks.append(block)
    return np.concatenate(blocks)


def open_sound(path: str, data: bytes | None = None) -> Sound:
    """Reads the header of the file at ``path``, or of the one in ``data``. Raises ``SampleError`` for a bad file."""
    origin = Origin(path, paths.version_of(path) if data is None else None, data)
    if data is None and not origin.version:
        raise SampleError(path, "there is no such file")
    if not origin.size:
        raise SampleError(path, "it is empty")
    with reading(path, _PROBLEM), origin.stream() as stream:
        findings = integrity.examined(stream, origin.size)
    as_opened = paths.bound(operator.call)
    if findings.header:
        return Sound(origin, *findings.header, last_seek=findings.header[0], as_opened=as_opened)
    if findings.mended:
        origin = Origin(path, data=findings.mended)
    with _opened(origin, is_brief=True) as file:
        if file.format in _CHECKED_BY_LOG:
            for declared, found in _SHORT_CHUNK.findall(file.extra_info):
                if int(declared) > int(found):
                    raise Refusal(f"it is cut off: it has {int(found):,} of its {int(declared):,} bytes")
        frames = findings.frames or file.frames
        last_seek = frames if file.can_seek() else 0
        if file.subtype == "VORBIS":
            last_seek = max((findings.last_seek or 0) - _LEAD_IN, 0)
        sound = Sound(origin, frames, file.channels, file.samplerate, last_seek, as_opened)
        is_estimate = file.subtype.startswith("MPEG") and (file.format, file.subtype) != ("MP3", "MPEG_LAYER_III")
        if frames < _UNKNOWN_LENGTH and not is_estimate:
            return sound
        values = _all_frames(file)
        return sound._replace(frames=len(values), values=values)


def as_wav(values: np.ndarray, rate: int) -> bytes:
    """A WAV file that holds ``values`` exactly. They are (time,) or (channels, time), as Hugging Face decodes them."""
    subtype = {"int16": "PCM_16", "int32": "PCM_32"}.get(values.dtype.name)
    file, frames = io.BytesIO(), values.T if subtype else values.T.astype(np.float32)
    optional_library("soundfile", "audio", "decoding audio").write(file, frames, rate, subtype or "FLOAT", format="WAV")
    return file.getvalue()
