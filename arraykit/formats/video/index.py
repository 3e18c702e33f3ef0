"""A video file's index: where each packet lies, and which frame it gives.

With it a clip needs no seeking by time, which containers do inexactly. Frames are numbered as a sequential decode gives
them. Usually the packets' timestamps tell that order. Where they may not, the file is decoded once to find it.
"""

import array
import contextlib
import dataclasses
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from arraykit.errors import SampleError
from arraykit.files.storage import File
from arraykit.formats.samples import MAX_PIXELS
from arraykit.formats.video import containers
from arraykit.kernels.pixels import MAX_SIDE

PACKET = np.dtype([("offset", "<i8"), ("size", "<u4"), ("crc", "<u4"), ("time", "<i8")])
"""``time`` is when the packet's frame is shown, in the index's ticks."""

_NEVER = np.iinfo(np.int64).max
_SELF_DESCRIBING = frozenset(["h264", "hevc", "vp8", "vp9", "libdav1d", "mpeg4", "mjpeg", "prores"])
_ALL_INTRA = frozenset(["ffv1", "huffyuv", "ffvhuff", "utvideo", "rawvideo", "png", "dnxhd", "jpeg2000"])
_PLACEHOLDER_BYTES = 12  # a smaller packet of MPEG-4 may give no frame, as in the packed streams of DivX and Xvid
_BLOCK_HEADER = 16  # the most bytes between a packet's position and its data
_RETUNING = "new_extradata", "palette", "param_change"  # side data without which a packet decodes wrongly

# EXIF's orientation, by the signs of a, b, c and d in a display matrix.
_TURNS = {
    (1, 0, 0, 1): 1, (-1, 0, 0, 1): 2, (-1, 0, 0, -1): 3, (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5, (0, 1, -1, 0): 6, (0, -1, -1, 0): 7, (0, -1, 1, 0): 8,
}  # fmt: skip


class Picture(NamedTuple):
    """What the first frame is like, as stored."""

    height: int
    width: int
    turn: int
    """The EXIF orientation that turns it upright."""
    bits: int


class Codec(NamedTuple):
    """All that is needed to make a decoder without opening the container."""

    name: str
    settings: dict[str, Any]
    """Attributes of PyAV's codec context."""

    def decoder(self) -> Any:
        context = containers.pyav().CodecContext.create(self.name, "r")
        for name, value in self.settings.items():
            setattr(context, name, value)
        return context


@dataclasses.dataclass(frozen=True, eq=False)
class VideoIndex:
    family: str
    picture: Picture
    packets: np.ndarray
    """A ``PACKET`` for each, in the order of decoding."""
    keys: np.ndarray
    """The numbers of the packets at which decoding can start."""
    shown: np.ndarray
    """For each frame, the number of its packet."""
    tick: float
    """In seconds."""
    codec: Codec | None
    """None if the packets must come through the container."""
    may_skip: bool
    """Whether a frame that says that no other refers to it may be left out."""

    @property
    def nbytes(self) -> int:
        return self.packets.nbytes + self.keys.nbytes + self.shown.nbytes + 2000

    def seconds(self) -> np.ndarray:
        """When each frame is shown, counted from the first."""
        times = self.packets["time"][self.shown]
        return (times - times[0]) * self.tick

    def needed_for(self, numbers: np.ndarray) -> np.ndarray:
        """The packets to decode for the frames of those packets: a run from the last usable key before each."""
        times, marks = self.packets["time"], np.zeros(numbers.max() + 2, np.int32)
        for number, place in zip(numbers.tolist(), self.keys.searchsorted(numbers, "right").tolist(), strict=True):
            while place and times[self.keys[place - 1]] > times[number]:  # in an open group it needs the one before
                place -= 1
            marks[self.keys[place - 1] if place else 0] += 1
            marks[number + 1] -= 1
        return np.flatnonzero(marks.cumsum())


def packets_of(stream: Any) -> Iterator[Any]:
    """From where the container is to its end. An empty packet is no frame, and would end the decoding."""
    return (packet for packet in stream.container.demux(stream) if packet.size)


def packet_of(data: Any) -> Any:
    """A packet with a copy of those bytes, which has the padding that decoders need."""
    packet = containers.pyav().Packet(len(data))
    packet.update(data)
    return packet


def _picture(path: str, frame: Any) -> Picture:
    if frame.height * frame.width > MAX_PIXELS or max(frame.height, frame.width) > MAX_SIDE:
        raise SampleError(
            path, f"it has {frame.width} x {frame.height} pixels; the limit is {MAX_PIXELS:,}, and {MAX_SIDE:,} a side"
        )
    turn = 1
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        corner = np.frombuffer(matrix, np.int32)[[0, 1, 3, 4]].astype(float)
        signs = np.sign(corner) * (abs(corner) > abs(corner).max() * 0.01)
        if not (turn := _TURNS.get(tuple(signs.astype(int).tolist()), 0 if corner.any() else 1)):
            raise SampleError(path, "it is to be shown turned by an angle that is no multiple of 90 degrees")
    return Picture(frame.height, frame.width, turn, max(component.bits for component in frame.format.components))


def _codec(context: Any, frame: Any) -> Codec:
    """A frame has the colours that the container and the stream state between them."""
    settings = {
        "width": context.width, "height": context.height, "reorder_depth": context.reorder_depth, "thread_count": 1,
        "colorspace": frame.colorspace, "color_range": frame.color_range,
    }  # fmt: skip
    if context.extradata:
        settings["extradata"] = context.extradata
    if context.name not in _SELF_DESCRIBING:
        settings |= {"pix_fmt": frame.format.name, "bits_per_coded_sample": context.bits_per_coded_sample}
    with contextlib.suppress(UnicodeError):
        if len(tag := context.codec_tag) == 4 and tag.isprintable():
            settings["codec_tag"] = tag  # which tells of an encoder's quirks
    return Codec(context.name, settings)


def _may_skip(context: Any) -> bool:
    if context.name == "hevc":  # a higher temporal layer may refer to a frame that its own layer does not
        header = context.extradata or b""
        return len(header) > 22 and header[0] == 1 and header[21] >> 3 & 7 == 1
    return context.name in ("h264", "mpeg4")


class _Scan:
    """Reads all packets of a stream, and decodes only the first."""

    def __init__(self, path: str, file: File, stream: Any) -> None:
        context = stream.codec_context
        rows = array.array("q")
        keys: list[int] = []
        hidden: list[int] = []
        retuning: list[int] = []
        self.first: Any = None
        """The frame of the first packet, if that gives one by itself."""
        self.has_invisible = False
        shift, is_vp8 = 0, context.name == "vp8"
        for number, packet in enumerate(packets_of(stream)):
            if packet.is_corrupt:
                raise SampleError(path, f"it is cut off or damaged, after {number:,} frames")
            position, time = packet.pos, packet.pts
            if not number:
                data = self._first_bytes = bytes(packet)
                shift = -1 if position is None else file.read(position, len(data) + _BLOCK_HEADER).find(data)
                self._decode_first(context, packet_of(data) if packet.is_discard else packet)
            if packet.is_keyframe:
                keys.append(number)
            if any(each.data_type in _RETUNING for each in packet.iter_sidedata()):
                retuning.append(number)
            if packet.is_discard:  # by an edit list
                hidden.append(number)
            if is_vp8 and not memoryview(packet)[0] & 0x10:
                self.has_invisible = True
            rows.extend(((position or 0) + shift, packet.size, zlib.crc32(packet), _NEVER if time is None else time))
        if not rows:
            raise SampleError(path, "its video track has no frames")
        self.is_plain = shift >= 0 and not retuning
        """Whether a packet's bytes in the file are all that a decoder needs of it."""
        if retuning:  # a later key depends on it too
            keys = sorted({key for key in keys if key < retuning[0]} | {*keys} & {*retuning})
        self.keys = np.array(keys, np.int32)
        self.packets = np.empty(len(rows) // 4, PACKET)
        for name, column in zip(PACKET.names or (), np.frombuffer(rows, np.int64).reshape(-1, 4).T, strict=True):
            self.packets[name] = column
        self.visible = np.delete(np.arange(len(self.packets), dtype=np.int32), hidden)

    def _decode_first(self, context: Any, packet: Any) -> None:
        if packet.is_keyframe or packet.pts is None:
            try:
                self.first = next(iter(context.decode(packet) + context.decode(None)), None)
            except containers.pyav().InvalidDataError:
                self.first = None  # decoding the whole file will tell

    def codec(self, context: Any, frame: Any) -> Codec | None:
        """None if packets cannot go straight from the file to a new decoder. An unusual codec is tried on one."""
        if not self.is_plain or (context.name not in _SELF_DESCRIBING and self.first is None):
            return None
        codec = _codec(context, frame)
        if context.name in _SELF_DESCRIBING:
            return codec
        with contextlib.suppress(containers.pyav().FFmpegError, ValueError):
            decoder = codec.decoder()
            (again,) = decoder.decode(packet_of(self._first_bytes)) + decoder.decode(None)
            if np.array_equal(again.to_ndarray(format="rgb48le"), self.first.to_ndarray(format="rgb48le")):
                return codec
        return None

    def order_by_time(self, context: Any, family: str) -> np.ndarray | None:
        """The packet of each frame, or None if that takes decoding: not every packet gives one frame at its time."""
        times, name, reorders = self.packets["time"][self.visible], context.name, context.reorder_depth > 0
        if self.first is None or not len(times) or not len(self.keys) or self.keys[0] or self.has_invisible:
            return None
        if name not in _SELF_DESCRIBING | _ALL_INTRA or (name == "h264" and self.first.interlaced_frame):
            return None
        if name == "mpeg4" and self.packets["size"].min() < _PLACEHOLDER_BYTES:
            return None
        if (times == _NEVER).any() or times.min() < self.packets["time"][
            0
        ]:  # the latter needs frames that were cut off
            return None
        if family == containers.AVI and (reorders or name in ("h264", "hevc")):  # it stores only the order of decoding
            return None
        if reorders and (len(np.unique(times)) < len(times) or (np.diff(times) > 0).all()):  # as if copied from an AVI
            return None
        return self.visible[np.argsort(times, kind="stable")]


def _order_by_decoding(path: str, file: File, family: str) -> tuple[np.ndarray, list[int], Any]:
    """The packet of each frame, the packets that gave key frames, and the first frame."""
    shown, keys, first = array.array("i"), [], None
    with containers.video_stream(path, file, family) as stream:
        context = stream.codec_context
        context.options = {"skip_loop_filter": "all"}  # the pixels are not used
        for frame in _numbered_frames(stream, context):
            first = first or frame
            shown.append(-1 if frame.pts is None else frame.pts)
            if frame.key_frame:
                keys.append(shown[-1])
    if first is None:
        raise SampleError(path, "none of its frames can be decoded")
    return np.array(shown, np.int32), keys, first


def _numbered_frames(stream: Any, context: Any) -> Iterator[Any]:
    for number, packet in enumerate(packets_of(stream)):
        packet.pts = packet.dts = number
        yield from context.decode(packet)
    yield from context.decode(None)


def scan(path: str, file: File) -> VideoIndex:
    """Reads a whole file once. Raises ``SampleError`` if it is no video, or is cut off."""
    with containers.decoding(path):
        family = containers.family_of(path, file)
        with containers.video_stream(path, file, family) as stream:
            found, context, tick = _Scan(path, file, stream), stream.codec_context, float(stream.time_base or 0)
            if family == containers.MP4 and len(entries := stream.index_entries):
                last = entries[len(entries) - 1]
                if last.pos + last.size > file.size:
                    raise SampleError(path, f"it is cut off after {len(found.packets):,} of {len(entries):,} frames")
            shown, first, packets = found.order_by_time(context, family), found.first, found.packets
            may_skip = shown is not None and _may_skip(context)
            if shown is None:
                shown, true_keys, first = _order_by_decoding(path, file, family)
                found.keys = found.keys[np.isin(found.keys, true_keys)]  # Xvid flags a key's placeholder too
                if shown.min() < 0 or len(np.unique(shown)) < len(shown):
                    raise SampleError(path, "its frames cannot be told apart; encode it again, as H.264 for one")
                stamps = np.sort(packets["time"][shown])
                if stamps[-1] == _NEVER or not np.diff(stamps).all():
                    stamps, tick = np.arange(len(shown)), 1 / float(stream.guessed_rate or 25)
                packets["time"] = _NEVER
                packets["time"][shown] = stamps
            codec = found.codec(context, first)
            return VideoIndex(family, _picture(path, first), packets, found.keys, shown, tick, codec, may_skip)
