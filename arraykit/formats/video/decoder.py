"""The decoder of clips: which frames of each video make its sample, and loading them."""

import math
from typing import Any

import numpy as np

from arraykit.columns import BYTES, PATH, Column, Table
from arraykit.errors import Failures, SampleError
from arraykit.fields import Field, Kind
from arraykit.files import paths
from arraykit.formats.decoders import TYPICAL_SIDE
from arraykit.formats.video.containers import is_video
from arraykit.formats.video.footage import Footage
from arraykit.formats.video.frame_folder import FrameFolder
from arraykit.formats.video.video_file import VideoFile
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import argument, declare
from arraykit.ops.core.samples import Placement, Room, Windows
from arraykit.ops.temporal import FRAME_COUNT, evenly_spaced
from arraykit.sources.contracts import MakeLoading, Source, load_rows
from arraykit.sources.randomness import Keys
from arraykit.tasks import Task
from arraykit.types import ColorFormat, Layout

FOOTAGE = Column("footage")
"""Each row's ``Footage``. A reader may fill it, and the decoder opens the rows that it leaves."""
FIRST_FRAME = Column("first frame", np.dtype(np.int64))
"""A reader whose samples are clips, and not whole videos, says here where each starts."""

COLOURS = checks.choice([ColorFormat.RGB, ColorFormat.BGR, ColorFormat.GRAY])
DTYPE = checks.dtype([np.dtype(np.uint8), np.dtype(np.uint16)])
PAD = checks.one_of(None, "last", "loop")
_PLACE, _FRAME = checks.one_of("random", "center"), checks.integer(0)
START = checks.Check(
    '"random", "center" or the number of a frame',
    lambda given: (_PLACE if isinstance(given, str) else _FRAME).convert(given),
)

_START_DRAW = -100  # in place of the node's id, so that two videos of one sample get the same frames
_TYPICAL_LENGTH = 16
_MAX_BYTES = 16 << 30  # of one decoded clip
_SLOW_BYTES = 1 << 20  # what a row counts as, so that a thread claims one clip at a time


def footage_at(table: Table, row: int) -> Footage:
    """A row's video: the bytes that its reader has brought, or else the file or the folder at its path."""
    path = table[PATH][row]
    if BYTES in table and table[BYTES]["address"][row]:
        return VideoFile(path, table.bytes_at(row))
    try:
        is_folder = not is_video(path) and paths.is_folder(path)
        return FrameFolder(path) if is_folder else VideoFile(path)
    except SampleError:
        if is_video(path) and paths.is_folder(path):  # frames are often extracted to a folder named after their video
            return FrameFolder(path)
        raise
    except (OSError, ValueError) as error:
        raise SampleError(path, f"it cannot be read ({error})") from error


def _channels(colours: ColorFormat) -> int:
    return 1 if colours == ColorFormat.GRAY else 3


def span_of(length: int, stride: int) -> int:
    """How many frames of a video lie between a clip's first and last, with both."""
    return (length - 1) * stride + 1


@declare("decoders.video")
class VideoDecoder(Source):
    decodes = True

    length: int | None = argument(checks.optional(FRAME_COUNT), None)
    """None is for all frames from ``start`` on."""
    stride: int = argument(FRAME_COUNT, 1)
    start: int | str = argument(START, 0)
    pad: str | None = argument(PAD, None)
    """What follows the end of a video that is too short. With None such a video is an error."""
    num_samples: int | None = argument(checks.optional(FRAME_COUNT), None)
    """If it is given, only so many of the clip's frames are decoded, as ``temporal_subsample`` picks them."""
    output_type: ColorFormat = argument(COLOURS, ColorFormat.RGB)
    dtype: np.dtype = argument(DTYPE, np.dtype(np.uint8))

    def validate(self) -> None:
        if self.length is None and (self.pad or isinstance(self.start, str)):
            idle = "pad" if self.pad else f"start={self.start!r}"
            raise ValueError(f"{self.name}: {idle} needs a length, since without one a clip goes to its video's end")

    def gives(self) -> Kind:
        return Kind.IMAGE

    def is_random(self) -> bool:
        return self.start == "random"

    def field(self, fed: Field | None) -> Field:
        shape = (
            self.num_samples or self.length or _TYPICAL_LENGTH,
            TYPICAL_SIDE,
            TYPICAL_SIDE,
            _channels(self.output_type),
        )
        return Field(self.dtype, Layout.NFHWC, shape, Kind.IMAGE)

    def _check(self, video: Footage, first: int) -> None:
        needed = first + span_of(self.length or 1, self.stride)
        if video.length < (first + 1 if self.pad else needed):
            remedy = ', or lengthen it with pad="last" or pad="loop"' if video.length > first else ""
            raise SampleError(
                video.path, f"it has {video.length:,} frames, and a clip needs {needed:,}; shorten the clip{remedy}"
            )
        count = self.num_samples or self.length or len(range(first, video.length, self.stride))
        if (nbytes := count * math.prod(video.sides) * _channels(self.output_type) * self.dtype.itemsize) > _MAX_BYTES:
            raise SampleError(
                video.path,
                f"a clip of {count:,} of its frames has {nbytes / 2**30:,.0f} GiB, and the limit is "
                f"{_MAX_BYTES >> 30}; give a smaller length or a larger stride",
            )
        if self.dtype != np.uint8 and isinstance(video, FrameFolder):
            raise SampleError(video.path, 'a folder of frames gives 8 bits; pass dtype="uint8"')

    def _first(self, table: Table, row: int) -> int | str:
        return int(table[FIRST_FRAME][row]) if FIRST_FRAME in table else self.start

    def probe(self, table: Table, field: Field) -> list[Task]:
        videos = table.add(FOOTAGE)

        def open_row(row: int) -> None:
            videos[row] = videos[row] or footage_at(table, row)
            self._check(videos[row], first if isinstance(first := self._first(table, row), int) else 0)

        return [table.each_row(open_row)]

    def frames(self, count: int, first: int | str, draw: float) -> np.ndarray:
        """The numbers of a clip's frames in a video of ``count``. ``draw`` is from 0 to below 1."""
        if isinstance(first, str):
            slack = max(count - span_of(self.length or 1, self.stride), 0)
            first = int(draw * (slack + 1)) if first == "random" else slack // 2
        frames = np.arange(first, first + self.length * self.stride if self.length else count, self.stride)
        frames = frames % count if self.pad == "loop" else np.minimum(frames, count - 1)
        return frames[evenly_spaced(len(frames), self.num_samples)] if self.num_samples else frames

    def loader(self, node_id: int, *, whole: bool, stream: Any) -> MakeLoading:
        def load(table: Table, keys: Keys) -> _Clips:
            videos, draws = table[FOOTAGE].tolist(), keys.uniform(_START_DRAW)[:, 0].tolist()
            frames = [
                self.frames(video.length, self._first(table, row), draws[row]) for row, video in enumerate(videos)
            ]
            return _Clips(videos, frames, self.output_type)

        return load


class _Clips:
    """The ``Loading`` of a batch's clips."""

    on_gpu = False

    def __init__(self, videos: list[Footage], frames: list[np.ndarray], colours: ColorFormat) -> None:
        self._videos = videos
        self._frames = frames
        self._colours = colours
        self._corners = np.zeros((len(videos), 2), np.int64)
        channels = _channels(colours)
        self.shapes = np.array([(len(own), *video.sides, channels) for video, own in zip(videos, frames, strict=True)])
        self.sizes: np.ndarray | None = self.shapes[:, 1:3].copy()
        self.encoded_bytes: np.ndarray | None = np.full(len(videos), _SLOW_BYTES)

    def narrow(self, windows: Windows) -> Windows:
        corners, shapes = windows.corners * [1, 1, 1, 0], np.column_stack([windows.shapes[:, :3], self.shapes[:, 3]])
        ends = zip(self._frames, corners[:, 0].tolist(), shapes[:, 0].tolist(), strict=True)
        self._frames = [frames[start : start + count] for frames, start, count in ends]
        self._corners, self.shapes = self._corners + corners[:, 1:3], shapes
        return Windows.unflipped(corners, shapes)

    def tasks(self, placement: Placement, target: Room, failures: Failures) -> list[Task]:
        return [load_rows(self._load, placement, target, failures)]

    def _load(self, row: int, out: np.ndarray) -> None:
        if out.size:
            top, left = self._corners[row].tolist()
            self._videos[row].read(self._frames[row], (top, left), self._colours, out)
