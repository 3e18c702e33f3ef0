"""Opening a video file with PyAV, so that FFmpeg reads that file and nothing else."""

import contextlib
import os
import struct
from collections.abc import Iterator
from typing import Any, NoReturn

from arraykit.errors import SampleError
from arraykit.files.storage import File, stream_of
from arraykit.formats.libraries import optional_library

EXTENSIONS = frozenset([
    ".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi",
    # These cannot be decoded. They are listed so that they fail by name, and do not vanish.
    ".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".flv", ".wmv", ".ogv", ".vob", ".mxf",
])  # fmt: skip

MP4, MATROSKA, AVI = "mov", "matroska", "avi"
"""FFmpeg's names for the three families. WebM is Matroska."""

_FIRST_BOXES = b"ftyp", b"moov", b"mdat", b"free", b"skip", b"wide", b"pnot", b"styp"
_EBML, _SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"
_MOST_PARTS = 64  # that are followed to the end of a file. Fragments of MP4 are checked by their packets


def is_video(path: str) -> bool:
    """Whether the path has the extension of a video file."""
    return os.path.splitext(path)[1].lower() in EXTENSIONS


def pyav() -> Any:
    return optional_library("av", "video", "reading video")


class InMemory:
    """A ``File`` whose bytes a reader has brought."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self.size = len(data)

    def read(self, offset: int, nbytes: int) -> bytes:
        return self._data[offset : offset + nbytes]


def _mp4_end(file: File) -> int:
    at = 0
    for _ in range(_MOST_PARTS):
        if len(head := file.read(at, 16) if at < file.size else b"") < 16:
            break
        size, name, large = struct.unpack(">I4sQ", head)
        size = large if size == 1 else size
        if size < 8 or (at + size > file.size and name not in (b"mdat", b"moov", b"moof")):
            break  # 0 is for all the rest, and some cameras append data of their own
        at += size
    return at


def _avi_end(file: File) -> int:
    at = 0
    while len(head := file.read(at, 8) if at < file.size else b"") == 8 and head.startswith(b"RIFF"):
        if (size := int.from_bytes(head[4:], "little")) in (0, 0xFFFFFFFF):  # it was written to a pipe
            break
        at += 8 + size
    return at


def _matroska_end(head: bytes) -> int:
    if (at := head.find(_SEGMENT) + len(_SEGMENT)) < len(_SEGMENT) or at == len(head):
        return 0
    width = 9 - head[at].bit_length()
    unknown = (1 << 7 * width) - 1  # as of a live recording
    size = int.from_bytes(head[at : at + width]) & unknown
    return 0 if size == unknown else at + width + size


def family_of(path: str, file: File) -> str:
    """The kind of container, by the file's content. FFmpeg takes a cut-off file for a short one, so this checks too."""
    head = file.read(0, 256)
    if head.startswith(_EBML):
        family, end = MATROSKA, _matroska_end(head)
    elif head.startswith(b"RIFF") and head[8:11] == b"AVI":
        family, end = AVI, _avi_end(file)
    elif head[4:8] in _FIRST_BOXES:
        family, end = MP4, _mp4_end(file)
    elif not head:
        raise SampleError(path, "it is empty")
    else:
        raise SampleError(
            path,
            "it is not an MP4, MOV, MKV, WebM or AVI file; if it is a video, ffmpeg -i IN -c copy OUT.mkv makes one",
        )
    if end > file.size:
        raise SampleError(path, f"it is cut off: it has {file.size:,} bytes, and says that it has at least {end:,}")
    return family


def _open_no_other(url: str, flags: int, options: Any) -> NoReturn:
    raise PermissionError("it refers to another file, which is never opened")


@contextlib.contextmanager
def decoding(path: str) -> Iterator[None]:
    """Turns the errors of FFmpeg and of reading into the file's ``SampleError``."""
    try:
        yield
    except pyav().FFmpegError as error:
        raise SampleError(path, f"it cannot be decoded ({error.strerror})") from error
    except OSError as error:
        raise SampleError(path, f"it cannot be read ({error.strerror or error})") from error


@contextlib.contextmanager
def video_stream(path: str, file: File, family: str) -> Iterator[Any]:
    """PyAV's stream of the file's video. Of several it is the default one, or else the first; cover art is none.

    FFmpeg is told the format, so it never takes a file for a playlist, and it is allowed no protocol.
    """
    av = pyav()
    with av.open(
        stream_of(file, "video"), "r", format=family, container_options={"protocol_whitelist": "none"},
        io_open=_open_no_other, metadata_errors="replace", buffer_size=1 << 18,
    ) as container:  # fmt: skip
        flags = av.stream.Disposition
        stills = flags.attached_pic | flags.timed_thumbnails | flags.still_image
        videos = [each for each in container.streams.video if not each.disposition & stills]
        if not videos:
            raise SampleError(path, "it has no video track")
        stream = min(videos, key=lambda each: not each.disposition & flags.default)
        if stream.codec_context is None:
            raise SampleError(path, "PyAV has no decoder for its codec; encode it again, as H.264 for one")
        for other in container.streams:
            if other is not stream:
                other.discard = av.stream.Discard.all
        stream.codec_context.thread_count = 1  # the pipeline's threads take a clip each
        yield stream
