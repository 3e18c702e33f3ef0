"""What the planner needs from a JPEG, at a fraction of the cost of opening it with Pillow."""

import contextlib
import struct
from typing import NamedTuple

_FRAME = struct.Struct(">BHHB")
_PROGRESSIVE = 0xC2
_HUFFMAN_FRAMES = (0xC0, 0xC1, _PROGRESSIVE)
_EXIF, _SCAN, _ORIENTATION = 0xE1, 0xDA, 0x0112


class JpegHeader(NamedTuple):
    height: int
    width: int
    orientation: int
    progressive: bool


def _orientation(tiff: bytes) -> int:
    order = "<" if tiff.startswith(b"II") else ">"
    with contextlib.suppress(struct.error):  # damaged EXIF is common, and leaves the pixels whole
        (directory,) = struct.unpack_from(order + "I", tiff, 4)
        (count,) = struct.unpack_from(order + "H", tiff, directory)
        for entry in range(directory + 2, directory + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(order + "HH", tiff, entry)
            if tag == _ORIENTATION:
                return struct.unpack_from(order + ("I" if kind == 4 else "H"), tiff, entry + 8)[0]
    return 1


def parse(data: bytes) -> JpegHeader | None:
    """None unless it is a whole, ordinary, grey or colour JPEG: Pillow judges anything else."""
    if not data.startswith(b"\xff\xd8"):
        return None
    at, frame, orientation = 2, None, None
    try:
        while data[at] == 0xFF and (marker := data[at + 1]) != _SCAN:
            end = at + 2 + (data[at + 2] << 8 | data[at + 3])
            if marker in _HUFFMAN_FRAMES:
                frame = *_FRAME.unpack_from(data, at + 4), marker == _PROGRESSIVE
            elif marker == _EXIF and orientation is None and data.startswith(b"Exif\0\0", at + 4):
                orientation = _orientation(data[at + 10 : end])
            at = end
    except (IndexError, struct.error):
        return None
    # Only a look for the end finds a cut that lies below the window to be decoded.
    if frame is None or data[at] != 0xFF or data.rfind(b"\xff\xd9", at) < 0:
        return None
    bits, height, width, components, progressive = frame
    return JpegHeader(height, width, orientation or 1, progressive) if bits == 8 and components in (1, 3) else None
