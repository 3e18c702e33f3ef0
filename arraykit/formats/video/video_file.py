"""Decoding chosen frames of a video file, and as few others as its codec allows."""

import collections
import contextlib
import hashlib
import threading
import zlib
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from arraykit.errors import SampleError
from arraykit.files import paths
from arraykit.files.storage import File
from arraykit.files.versions import changed
from arraykit.formats.orientation import TURNS, upright
from arraykit.formats.video import containers
from arraykit.formats.video.index import VideoIndex, packet_of, packets_of, scan
from arraykit.locks import new_lock
from arraykit.types import ColorFormat

MAX_KEPT_BYTES = 256 << 20
"""Of the indexes that a process keeps. A frame takes 28 bytes."""

_READ_BYTES = 4 << 20  # of neighbouring packets in one request
_PIXEL_FORMATS = {
    ColorFormat.RGB: ("rgb24", "rgb48le"),
    ColorFormat.BGR: ("bgr24", "bgr48le"),
    ColorFormat.GRAY: ("gray", "gray16le"),
}

Numbered = Generator[tuple[int, Any], None, None]
"""Packets, each with its number in the stream."""


class _KeptIndexes:
    """Once it is full, a new index takes the place of the latest.

    Epochs visit every file, so dropping the oldest would drop each just before its next use.
    """

    def __init__(self) -> None:
        self._lock = new_lock()  # guards the rest
        self._indexes: dict[Hashable, VideoIndex] = {}
        self._nbytes = 0

    def get(self, key: Hashable, make: Callable[[], VideoIndex]) -> VideoIndex:
        if (index := self._indexes.get(key)) is not None:
            return index
        index = make()
        with self._lock:
            if key not in self._indexes:
                while self._indexes and self._nbytes + index.nbytes > MAX_KEPT_BYTES:
                    self._nbytes -= self._indexes.popitem()[1].nbytes
                self._indexes[key] = index
                self._nbytes += index.nbytes
        return index


class _Converter(threading.local):
    """Each thread keeps one, since setting it up takes longer than a frame does."""

    def __init__(self) -> None:
        self.reformatter: Any = None

    def __call__(self, frame: Any, height: int, width: int, pixel_format: str) -> np.ndarray:
        self.reformatter = self.reformatter or containers.pyav().video.reformatter.VideoReformatter()
        pixels = self.reformatter.reformat(frame, width, height, pixel_format, threads=1).to_ndarray()
        return pixels.reshape(height, width, -1) if pixels.ndim == 2 else pixels


_kept, _convert = _KeptIndexes(), _Converter()


class _Missed(SampleError):
    """A shortcut has not given the frames. Decoding from the start may still."""


class VideoFile:
    """The ``Footage`` of the file at ``path``, or of ``data`` if that is given. Making it may raise ``SampleError``."""

    def __init__(self, path: str, data: bytes | None = None) -> None:
        self.path = path
        self._data = data
        with containers.decoding(path):
            self._storage = paths.storage_of(path if data is None else "")
            key = paths.identity(path) if data is None else hashlib.sha256(data).digest()
            self.index = _kept.get(key, lambda: scan(path, self._open()))
        height, width, turn, self.bits = self.index.picture
        self.length = len(self.index.shown)
        self.sides = (width, height) if TURNS[turn][2] else (height, width)

    def _open(self) -> File:
        return self._storage.open(self.path) if self._data is None else containers.InMemory(self._data)

    def read(self, frames: np.ndarray, corner: tuple[int, int], colours: ColorFormat, out: np.ndarray) -> None:
        index, (top, left), (height, width, turn, _) = self.index, corner, self.index.picture
        numbers, pixel_format = index.shown[frames], _PIXEL_FORMATS[colours][out.itemsize - 1]
        places = collections.defaultdict(list)
        for place, number in enumerate(numbers.tolist()):
            places[number].append(place)

        def store(frame: Any) -> None:
            pixels = upright(_convert(frame, height, width, pixel_format), turn)
            for place in places[frame.pts]:
                out[place] = pixels[top : top + out.shape[1], left : left + out.shape[2]]

        with containers.decoding(self.path):
            file, needed = self._open(), index.needed_for(numbers)
            with contextlib.suppress(_Missed, containers.pyav().FFmpegError):
                if index.codec:
                    packets = self._straight(file, needed)
                    return self._decode(index.codec.decoder(), packets, numbers, store, index.may_skip)
                return self._decode_in_container(file, needed, numbers, store)
            try:
                return self._decode_in_container(file, np.arange(len(index.packets)), numbers, store)
            except _Missed as error:
                raise SampleError(*error.args) from None

    def _decode_in_container(
        self, file: File, needed: np.ndarray, numbers: np.ndarray, store: Callable[[Any], None]
    ) -> None:
        with containers.video_stream(self.path, file, self.index.family) as stream:
            self._decode(stream.codec_context, self._demuxed(stream, needed), numbers, store, False)

    def _straight(self, file: File, needed: np.ndarray) -> Numbered:
        """Those packets, from where the index has them in the file."""
        rows, block, start = self.index.packets[needed], memoryview(b""), 0
        ends = rows["offset"] + rows["size"]
        for place, (number, (offset, size, crc, _)) in enumerate(zip(needed.tolist(), rows.tolist(), strict=True)):
            if not start <= offset <= start + len(block) - size:
                near = ends[place:][ends[place:] <= offset + _READ_BYTES]
                block, start = memoryview(file.read(offset, int(near.max(initial=offset + size)) - offset)), offset
            if zlib.crc32(data := block[offset - start : offset - start + size]) != crc:
                raise _Missed(self.path, "a packet is not where it was")
            yield number, packet_of(data)

    def _demuxed(self, stream: Any, needed: np.ndarray) -> Numbered:
        """Those packets, by reading the container from its start."""
        wanted, crcs = set(needed.tolist()), self.index.packets["crc"]
        for number, packet in zip(range(needed[-1] + 1), packets_of(stream), strict=False):
            if number in wanted:
                if zlib.crc32(packet) != crcs[number]:
                    raise changed(self.path)
                yield number, packet

    def _decode(
        self, context: Any, packets: Numbered, numbers: np.ndarray, store: Callable[[Any], None], skips: bool
    ) -> None:
        """Calls ``store`` with the frame of each of the packets ``numbers``."""
        missing, times = set(numbers.tolist()), self.index.packets["time"]
        with contextlib.closing(packets):
            for start, frame in _frames(context, packets, set(missing) if skips else None):
                if start and frame.pts == start and not frame.key_frame:
                    raise _Missed(self.path, "its container takes a frame for a key that is none")
                is_wanted = frame.pts in missing
                # A frame that is shown before the key at which decoding began may lack what it refers to.
                if frame.is_corrupt and (is_wanted or times[frame.pts or 0] >= times[start]):
                    raise _Missed(self.path, f"it is damaged near its frame {self._frame_of(missing):,}")
                if is_wanted:
                    store(frame)
                    missing.remove(frame.pts)
                    if not missing:
                        return
        raise _Missed(self.path, f"its frame {self._frame_of(missing):,} cannot be decoded")

    def _frame_of(self, numbers: set[int]) -> int:
        """The first frame that any of those packets gives."""
        return int(np.isin(self.index.shown, list(numbers)).argmax())


def _frames(context: Any, packets: Iterable[tuple[int, Any]], wanted: set[int] | None) -> Iterator[tuple[int, Any]]:
    """Each frame, with its packet's number for its ``pts``, after the number at which its run of packets began.

    With ``wanted``, other frames are decoded only if they can be referred to.
    """
    start = previous = -2
    for number, packet in packets:
        if number != previous + 1:
            if start >= 0:
                yield from ((start, frame) for frame in context.decode(None))
                context.flush_buffers()
            start = number
        packet.pts = packet.dts = previous = number
        if wanted is not None:
            context.skip_frame = "DEFAULT" if number in wanted else "NONREF"
        for frame in context.decode(packet):
            yield start, frame
    yield from ((start, frame) for frame in context.decode(None))
