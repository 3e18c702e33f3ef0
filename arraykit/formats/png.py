"""The metadata of a PNG.

Pillow refuses a valid file whose texts or colour profile unpack to over a megabyte, and finds what follows the pixels
only by decoding them. So those chunks are read here, and kept from Pillow.
"""

import contextlib
import struct
import zlib

from arraykit.formats import orientation

SIGNATURE = b"\x89PNG\r\n\x1a\n"

_CHUNK = struct.Struct(">I4s")
_METADATA = frozenset([b"eXIf", b"iCCP", b"iTXt", b"tEXt", b"zTXt"])
_XMP, _HEXADECIMAL_EXIF = b"XML:com.adobe.xmp", b"Raw profile type exif"  # the second is ImageMagick's
_MOST_TEXT_BYTES = 64 << 20


def _text(kind: bytes, body: bytes) -> bytes:
    """``body`` is what follows a text chunk's keyword."""
    if kind == b"tEXt":
        return body
    text = body[1:] if kind == b"zTXt" else body[2:].split(b"\0", 2)[-1]
    is_packed = kind == b"zTXt" or body.startswith(b"\1")
    return zlib.decompressobj().decompress(text, _MOST_TEXT_BYTES) if is_packed else text


def without_metadata(data: bytes) -> tuple[bytes, int]:
    """The file without its texts, colour profile and EXIF, and the orientation that they gave."""
    kept = []
    kept_from = 0
    at = len(SIGNATURE)
    exif = xmp = b""
    while at + _CHUNK.size <= len(data):
        length, kind = _CHUNK.unpack_from(data, at)
        end = at + _CHUNK.size + length + 4
        if kind == b"IEND" or end > len(data):
            break
        if kind in _METADATA:
            kept.append(data[kept_from:at])
            kept_from = end
            content = data[at + _CHUNK.size : end - 4]
            keyword, _, body = content.partition(b"\0")
            with contextlib.suppress(zlib.error, ValueError):  # damaged metadata leaves the pixels whole
                if kind == b"eXIf":
                    exif = content
                elif keyword == _XMP:
                    xmp = _text(kind, body)
                elif keyword == _HEXADECIMAL_EXIF and not exif:
                    exif = bytes.fromhex(_text(kind, body).split(b"\n", 3)[-1].decode())
        at = end
    if not kept:
        return data, 1
    return b"".join([*kept, data[kept_from:]]), orientation.of_exif(exif) or orientation.of_xmp(xmp)
