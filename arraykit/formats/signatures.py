"""Telling an image's format from its first bytes: for a file with no extension, and to word an error."""

import re
from typing import NamedTuple

BYTES = 132
"""How many of a file's first bytes are enough to recognise it."""


class Signature(NamedTuple):
    name: str
    extension: str
    pattern: bytes
    is_decoded: bool = True


_SIGNATURES = (
    Signature("JPEG", "jpg", rb"\xff\xd8\xff"),
    Signature("PNG", "png", rb"\x89PNG\r\n\x1a\n"),
    Signature("WebP", "webp", rb"RIFF....WEBP"),
    Signature("TIFF", "tif", rb"II[*+]\0|MM\0[*+]"),
    Signature("BMP", "bmp", rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0"),
    Signature("PNM", "pnm", rb"P[1-6f]\s+[#0-9]"),
    Signature("GIF", "gif", rb"GIF8[79]a"),
    Signature("AVIF", "avif", rb"....ftypavi[fs]"),
    Signature("JPEG 2000", "jp2", rb"\0\0\0\x0cjP  \r\n\x87\n|\xff\x4f\xff\x51"),
    Signature("HEIF", "heic", rb"....ftyp(?:he[iv][cxms]|m[is]f1)", False),
    Signature("JPEG XL", "jxl", rb"\0\0\0\x0cJXL \r\n\x87\n|\xff\x0a", False),
    Signature("OpenEXR", "exr", rb"\x76\x2f\x31\x01", False),
    Signature("DICOM", "dcm", rb".{128}DICM", False),
    Signature("Photoshop", "psd", rb"8BPS", False),
    Signature("PAM", "pam", rb"P7\n", False),
    Signature("QOI", "qoi", rb"qoif", False),
)


def recognised(data: bytes) -> Signature | None:
    return next((each for each in _SIGNATURES if re.match(each.pattern, data, re.DOTALL)), None)
