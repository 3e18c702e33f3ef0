"""Whether a sound file is whole, and how long it is where its header does not say.

libsndfile reads what there is of a cut-off WAV, Ogg or MP3 file without complaint, takes a WAV whose size was never
written for empty, and stops an MP3 at a length that it has only estimated. So the containers' framing is read here.
No sound is decoded.
"""

import re
import struct
from typing import IO, NamedTuple

from arraykit.formats.samples import Refusal

_UNKNOWN_SIZE = b"\xff" * 4
_MOST_CHUNKS = 1000
_MOST_TAG_BYTES = 1 << 20
_OGG_PAGE_BYTES, _OGG_HEAD, _END_OF_STREAM = 65307, struct.Struct("<4sBBqIIIB"), 4

_MP3_SYNC = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]")
_MP3_RATES = 44100, 48000, 32000
_MPEG_1_KILOBITS = 0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0
_MPEG_2_KILOBITS = 0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0
_MP3_SEARCH_BYTES = 1 << 16


class Findings(NamedTuple):
    """What libsndfile needs besides a whole file, to read all of it."""

    mended: bytes | None = None
    """Bytes to decode in place of the file's."""
    frames: int | None = None
    """The true length, where libsndfile's is an estimate."""
    last_seek: int | None = None
    """Of Ogg: the granule position at which its last page starts. libsndfile misplaces a seek into that of Vorbis."""
    header: tuple[int, int, int] | None = None
    """Of FLAC: its frames, channels and rate. Having them here saves opening it twice, a tenth of its decoding."""


def _read(file: IO[bytes], offset: int, nbytes: int = -1) -> bytes:
    file.seek(offset)
    return file.read(nbytes)


def _cut_off(detail: str) -> Refusal:
    return Refusal(f"it is cut off: {detail}")


def _after_tags(file: IO[bytes]) -> int:
    """Where the file goes on after any ID3v2 tags at its start."""
    start = 0
    while tag_bytes := _tag_bytes(_read(file, start, 10)):
        start += tag_bytes
    return start


def _tag_bytes(head: bytes) -> int:
    """The size of the ID3v2 tag that starts so, or 0."""
    if len(head) < 10 or not head.startswith(b"ID3"):
        return 0
    return 10 + 10 * bool(head[5] & 16) + sum((byte & 127) << 7 * (3 - place) for place, byte in enumerate(head[6:10]))


def _is_placeholder(size: int) -> bool:
    """Whether it is one of the sizes that ffmpeg, SoX, arecord and GStreamer write to a pipe."""
    return 0x7F000000 <= size <= 0x80000000 or size >= 0xFFFF0000


def _check_chunks(file: IO[bytes], start: int, size: int, kind: bytes) -> Findings:
    """WAV and AIFF: the chunk of samples must have as many bytes as it says."""
    order = ">" if kind in (b"RIFX", b"FORM") else "<"
    (outer,), at, long_size = struct.unpack(f"{order}I", _read(file, start + 4, 4)), start + 12, 0
    for _ in range(_MOST_CHUNKS):
        if len(head := _read(file, at, 24)) < 8:
            break
        name, declared = struct.unpack_from(f"{order}4sI", head)
        at += 8
        if name == b"ds64":
            long_size = int.from_bytes(head[16:], "little")
        elif name in (b"data", b"SSND"):
            is_open = start + 8 + outer <= at or _is_placeholder(outer)  # so that no further chunk follows
            if name == b"data" and kind != b"RF64" and not declared and is_open and size > at:
                return Findings(_read(file, start, at - 4 - start) + _UNKNOWN_SIZE + _read(file, at))
            if (wanted := long_size or declared) > size - at and (long_size or not _is_placeholder(declared)):
                raise _cut_off(f"it has {size - at:,} of its {wanted:,} bytes of sound")
            if not long_size and _is_placeholder(declared) and size - at > declared + _MOST_TAG_BYTES:
                raise Refusal("it has more sound than its header can state; convert it to RF64 or FLAC")
            break
        at += declared + declared % 2
    return Findings()


def _check_ogg(file: IO[bytes], start: int, size: int) -> Findings:
    """The last page must be whole, and end the stream that the first began."""
    serial = _read(file, start + 14, 4)
    tail = _read(file, max(size - 2 * _OGG_PAGE_BYTES, start))
    pages, at = [], tail.find(b"OggS\0")
    while 0 <= at <= len(tail) - _OGG_HEAD.size:
        _, _, flags, granule, own_serial, _, _, segments = _OGG_HEAD.unpack_from(tail, at)
        end = at + _OGG_HEAD.size + segments
        end += sum(tail[end - segments : end])
        if end <= len(tail):
            pages.append((flags, granule, own_serial))
        # Sound may hold a page's signature by chance, but then no page follows where it says.
        at = end if tail.startswith(b"OggS", end) else tail.find(b"OggS\0", at + 1)
    if not pages or not pages[-1][0] & _END_OF_STREAM:
        raise _cut_off("its last Ogg page does not end the stream")
    if pages[-1][2] != int.from_bytes(serial, "little"):
        raise Refusal("it holds several Ogg streams, of which only the first would be read; encode it as one")
    return Findings(last_seek=max([0, *(granule for _, granule, _ in pages[:-1] if granule < pages[-1][1])]))


def _flac_header(file: IO[bytes], start: int) -> Findings:
    """Its first block is the stream's information. libsndfile itself notices if a FLAC is cut off."""
    head = _read(file, start, 26)
    bits = int.from_bytes(head[18:], "big")
    header = bits & (1 << 36) - 1, (bits >> 41 & 7) + 1, bits >> 44
    return Findings(header=header if len(head) == 26 and not head[4] & 127 and all(header) else None)


class _Mp3Frame(NamedTuple):
    nbytes: int
    samples: int
    side_bytes: int
    """From its start to the end of its side information, where a Xing header would lie."""


def _mp3_frame(data: bytes, at: int) -> _Mp3Frame | None:
    """The frame of Layer III that starts there, if one does."""
    if not _MP3_SYNC.match(data, at) or at + 4 > len(data):
        return None
    version, rates, is_mono = data[at + 1] >> 3 & 3, data[at + 2], data[at + 3] >> 6 == 3
    kilobits = (_MPEG_1_KILOBITS if version == 3 else _MPEG_2_KILOBITS)[rates >> 4]
    if not kilobits or rates >> 2 & 3 == 3:
        return None
    rate = _MP3_RATES[rates >> 2 & 3] >> (2, 0, 1, 0)[version]
    samples, side_bytes = (1152, 21 if is_mono else 36) if version == 3 else (576, 13 if is_mono else 21)
    return _Mp3Frame(125 * samples * kilobits // rate + (rates >> 1 & 1), samples, side_bytes)


def _next_mp3_frame(data: bytes, start: int) -> int | None:
    """Where three frames follow each other, or fewer end the data. A tag's picture may look like one frame."""
    for sync in _MP3_SYNC.finditer(data, start):
        at, count = sync.start(), 0
        while count < 3 and (frame := _mp3_frame(data, at)):
            at, count = at + frame.nbytes, count + 1
        if count == 3 or (count and at == len(data)):
            return sync.start()
    return None


def _counted_mp3(data: bytes) -> Findings:
    """Counts the frames of an MP3 that does not state their number. Tags and junk between them are left out."""
    frames, samples, at = list[bytes](), 0, 0
    while at < len(data):
        if frame := _mp3_frame(data, at):
            if at + frame.nbytes > len(data):
                raise _cut_off("its last MP3 frame is not whole")
            frames.append(data[at : at + frame.nbytes])
            samples, at = samples + frame.samples, at + frame.nbytes
        elif len(data) - at < 4 and data[at] == 255:
            raise _cut_off("its last MP3 frame is not whole")
        elif tag_bytes := _tag_bytes(data[at : at + 10]):
            at += tag_bytes
        elif (following := _next_mp3_frame(data, at + 1)) is None:
            break
        else:
            at = following
    if not frames:
        raise Refusal("it has no MP3 frames")
    # libsndfile estimates the length from the first frame's size and the file's. Zeros make sure that it is enough.
    return Findings(b"".join(frames).ljust((len(frames) + 1) * (len(frames[0]) + 1), b"\0"), samples)


def _check_mp3(file: IO[bytes], start: int, size: int) -> Findings:
    head = _read(file, start, 2048)
    skipped = 0 if _mp3_frame(head, 0) else _next_mp3_frame(head := _read(file, start, _MP3_SEARCH_BYTES), 0)
    if skipped is None or not (first := _mp3_frame(head, skipped)):
        return Findings()
    start += skipped
    name, flags, frames, nbytes = struct.unpack(">4sIII", head[skipped + first.side_bytes :][:16].ljust(16))
    if name not in (b"Xing", b"Info"):
        return _counted_mp3(_read(file, start))
    if flags & 3 != 3 or not (frames and nbytes):  # as when it was written to a pipe
        return _counted_mp3(_read(file, start + first.nbytes))
    if nbytes > size:  # some encoders count the tags in
        raise _cut_off(f"it has {size - start:,} of its {nbytes:,} bytes of sound")
    after = _read(file, start + nbytes, _MP3_SEARCH_BYTES)
    if nbytes > size - start or _tag_bytes(after) or _next_mp3_frame(after, 0) is not None:
        counted = _counted_mp3(_read(file, start + first.nbytes))  # such as several files that were joined
        if (counted.frames or 0) < frames * first.samples:
            raise _cut_off(f"it has fewer than its {frames:,} MP3 frames")
        if (counted.frames or 0) > (frames + 1) * first.samples:
            return counted
    return Findings(_read(file, start) if skipped else None)


def examined(file: IO[bytes], size: int) -> Findings:
    """Reads the framing of a file of ``size`` bytes. Raises ``Refusal`` if part of its sound would be lost."""
    start = _after_tags(file)
    kind = _read(file, start, 4)
    if kind in (b"RIFF", b"RIFX", b"RF64", b"FORM"):
        return _check_chunks(file, start, size, kind)
    if kind == b"OggS":
        return _check_ogg(file, start, size)
    if kind == b"fLaC":
        return _flac_header(file, start)
    if kind == b"NIST":
        numbers = re.findall(rb"\n(?:sample_count|sample_n_bytes|channel_count) -i (\d+)", _read(file, 0, 1024))
        if len(numbers) == 3 and (wanted := int(numbers[0]) * int(numbers[1]) * int(numbers[2])) > size - 1024:
            raise _cut_off(f"it has {size - 1024:,} of its {wanted:,} bytes of sound, or else it is compressed")
    is_mp3 = start or _MP3_SYNC.match(kind) or kind == bytes(4)
    return _check_mp3(file, start, size) if is_mp3 else Findings()
