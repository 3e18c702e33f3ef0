"""JPEG 2000.

Pillow rescales values of other than 8 bits and takes any fourth band for alpha, so imagecodecs reads those.
"""

import struct
from typing import NamedTuple

import numpy as np

from arraykit.formats import orientation, pillow
from arraykit.formats.libraries import library
from arraykit.formats.samples import PageHeader, Refusal, Samples, no_page, require_room, white_of

_CODESTREAM = b"\xff\x4f\xff\x51"
SIGNATURES = b"\0\0\0\x0cjP  \r\n\x87\n", _CODESTREAM

_SIZE = struct.Struct(">8x4I16xHB")
_EXIF = b"JpgTiffExif->JP2"
_CMYK = b"colr\1\0\0\0\0\0\x0c"
_OPACITIES = 1, 2


class _Layout(NamedTuple):
    height: int
    width: int
    bands: int
    bits: int
    is_signed: bool
    boxes: bytes
    """All that precedes the codestream."""

    def alpha(self) -> tuple[int, ...]:
        if (at := self.boxes.find(b"cdef")) < 0:
            return ()
        (count,) = struct.unpack_from(">H", self.boxes, at + 4)
        channels = struct.iter_unpack(">3H", self.boxes[at + 6 : at + 6 + 6 * count])
        return tuple(band for band, kind, _ in channels if kind in _OPACITIES)

    def is_plain(self) -> bool:
        colours = (4,) if _CMYK in self.boxes else (1, 3)
        return self.bits == 8 and not self.is_signed and self.bands <= 4 and self.bands - len(self.alpha()) in colours


def _layout(data: bytes) -> _Layout:
    start = 0 if data.startswith(_CODESTREAM) else data.find(_CODESTREAM, data.find(b"jp2c"))
    if start < 0 or start + _SIZE.size > len(data):
        raise Refusal("it is cut off before its pixels")
    right, bottom, left, top, bands, depth = _SIZE.unpack_from(data, start)
    return _Layout(bottom - top, right - left, bands, (depth & 0x7F) + 1, depth > 0x7F, data[:start])


def header(data: bytes, page: int) -> PageHeader:
    if page:
        raise no_page(page, 1)
    layout = _layout(data)
    turn = orientation.of_exif(data.partition(_EXIF)[2]) or orientation.of_xmp(data)
    return PageHeader("JPEG2000", layout.height, layout.width, turn, bits=layout.bits, is_plain=layout.is_plain())


def samples(data: bytes, header: PageHeader) -> Samples:
    if header.is_plain:
        return pillow.samples(data, header)
    layout = _layout(data)
    require_room(layout.height * layout.width * layout.bands * 4)  # OpenJPEG works on 32-bit integers
    values = np.atleast_3d(library("imagecodecs").jpeg2k_decode(data, planar=False))
    bits = 8 * values.itemsize if b"pclr" in layout.boxes else layout.bits  # the palette has been applied
    colours = "CMYK" if _CMYK in layout.boxes else "RGB" if values.shape[2] - len(layout.alpha()) >= 3 else "L"
    return Samples(values, white_of(values.dtype, bits), colours, layout.alpha())
