"""What the planner needs from a JPEG, at a fraction of the cost of opening it with Pillow."""

import struct
from typing import NamedTuple

from arraykit.formats import orientation

_FRAME = struct.Struct(">BHHB")
_PROGRESSIVE, _LOSSLESS = 0xC2, 0xC3
_HUFFMAN_FRAMES = (0xC0, 0xC1, _PROGRESSIVE, _LOSSLESS)
_METADATA, _SCAN = 0xE1, 0xDA
_EXIF, _XMP = b"Exif\0\0", b"http://ns.adobe.com/xap/1.0/\0"


class JpegHeader(NamedTuple):
    height: int
    width: int
    bits: int
    progressive: bool
    orientation: int
    exif_orientation: int
    """The orientation if XMP is not heeded."""


def parse(data: bytes) -> JpegHeader | None:
    """Returns the header of a whole, ordinary, grey or colour JPEG.

    For anything else it is None, and Pillow decides.
    """
    if not data.startswith(b"\xff\xd8"):
        return None
    at, frame, exif, xmp = 2, None, None, None
    try:
        while data[at] == 0xFF and (marker := data[at + 1]) != _SCAN:
            end = at + 2 + (data[at + 2] << 8 | data[at + 3])
            if marker in _HUFFMAN_FRAMES:
                frame = *_FRAME.unpack_from(data, at + 4), marker
            elif marker == _METADATA and exif is None and data.startswith(_EXIF, at + 4):
                exif = data[at + 4 : end]
            elif marker == _METADATA and xmp is None and data.startswith(_XMP, at + 4):
                xmp = data[at + 4 : end]
            at = end
    except (IndexError, struct.error):
        return None
    # Only a look for the end finds a cut that lies below the window to be decoded.
    if frame is None or data[at] != 0xFF or data.rfind(b"\xff\xd9", at) < 0:
        return None
    bits, height, width, components, kind = frame
    if components not in (1, 3) or (kind == _LOSSLESS and bits == 8):
        return None
    stated = orientation.of_exif(exif) if exif else None
    turn = stated or (orientation.of_xmp(xmp) if xmp else 1)
    return JpegHeader(height, width, bits, kind == _PROGRESSIVE, turn, stated or 1)
