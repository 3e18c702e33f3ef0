"""The size and orientation of ordinary JPEGs, for many rows at once. No length or offset in a file is trusted.

Whatever is in doubt is left to Python, whose parser gives the same answers for the files that this one accepts.
"""

import numpy as np
from numba import int64

from arraykit.kernels.cpu.addresses import getter, setter
from arraykit.kernels.cpu.compile import Kernel, inline, kernel

HEADER = np.dtype(
    [
        ("height", np.int64),  # both as stored
        ("width", np.int64),
        ("turns", np.int64, 3),  # the orientation: to leave it as stored; to turn it upright; the same without XMP
        ("jpeg", np.int64),  # OTHER, BASELINE or PROGRESSIVE
    ]
)
OTHER, BASELINE, PROGRESSIVE = range(3)

_HEADER_BYTES = HEADER.itemsize
_PROGRESSIVE_FRAME, _LOSSLESS_FRAME, _METADATA, _SCAN = 0xC2, 0xC3, 0xE1, 0xDA
_EXIF = np.frombuffer(b"Exif\0\0", np.uint8)
_XMP = np.frombuffer(b"http://ns.adobe.com/xap/1.0/\0", np.uint8)
_XMP_ORIENTATION = np.frombuffer(b"tiff:Orientation", np.uint8)
_ORIENTATION_TAG, _LONG_KIND = 0x0112, 4

_get, _get_byte = getter("int64"), getter("uint8")
_put, _put_byte = setter("int64"), setter("uint8")


@inline
def _number(at: int, nbytes: int, is_little: bool) -> int:
    value = 0
    for place in range(nbytes):
        value = value << 8 | int64(_get_byte(at + (nbytes - 1 - place if is_little else place)))
    return value


@inline
def _starts_with(at: int, end: int, text: np.ndarray) -> bool:
    if at + len(text) > end:
        return False
    for place in range(len(text)):  # noqa: SIM110  (Numba has no generators)
        if _get_byte(at + place) != text[place]:
            return False
    return True


@inline
def _exif_orientation(tiff: int, end: int) -> int:
    """Returns the EXIF orientation, or 0 if none is stated. A value outside 1 to 8 gives 1, which changes nothing."""
    if tiff + 8 > end:
        return 0
    is_little = _number(tiff, 2, False) == 0x4949
    directory = tiff + _number(tiff + 4, 4, is_little)
    if directory + 2 > end:
        return 0
    for entry in range(directory + 2, min(directory + 2 + 12 * _number(directory, 2, is_little), end - 3), 12):
        if _number(entry, 2, is_little) == _ORIENTATION_TAG:
            nbytes = 4 if _number(entry + 2, 2, is_little) == _LONG_KIND else 2
            if entry + 8 + nbytes > end:
                return 0
            value = _number(entry + 8, nbytes, is_little)
            return value if 1 <= value <= 8 else 1
    return 0


@kernel
def probe_jpegs() -> Kernel:
    def probe(files: int, headers: int, declined: int, start: int, stop: int, most_pixels: int) -> None:
        """``files`` has the address and size of each. Sets a row's ``declined`` to 0 and fills its header, or to 1."""
        for index in range(start, stop):
            at = _get(files + 16 * index)
            end = at + _get(files + 16 * index + 8)
            _put_byte(declined + index, 1)
            if at + 2 > end or _number(at, 2, False) != 0xFFD8:
                continue
            at += 2
            frame = marker = 0
            turn, has_exif, xmp_may_turn = 0, False, False
            while at + 4 <= end and _get_byte(at) == 0xFF:
                marker = int64(_get_byte(at + 1))
                following = at + 2 + _number(at + 2, 2, False)
                if marker == _SCAN or following > end:
                    break
                if 0xC0 <= marker <= _LOSSLESS_FRAME:
                    frame = at if at + 10 <= following else -1
                elif marker == _METADATA and not has_exif and _starts_with(at + 4, end, _EXIF):
                    has_exif = True
                    turn = _exif_orientation(at + 4 + len(_EXIF), following)
                elif marker == _METADATA and _starts_with(at + 4, end, _XMP):
                    for place in range(at, following):
                        xmp_may_turn |= _starts_with(place, following, _XMP_ORIENTATION)
                at = following
            if marker != _SCAN or frame <= 0 or (xmp_may_turn and not turn):
                continue
            # Only a look for the end finds a cut that lies below the window to be decoded.
            last = end - 2
            while last >= at and _number(last, 2, False) != 0xFFD9:
                last -= 1
            kind, bits, components = _get_byte(frame + 1), _get_byte(frame + 4), _get_byte(frame + 9)
            height, width = _number(frame + 5, 2, False), _number(frame + 7, 2, False)
            is_ordinary = kind != _LOSSLESS_FRAME and bits == 8 and (components == 1 or components == 3)
            if last < at or not is_ordinary or not 0 < height * width <= most_pixels:
                continue
            header = headers + _HEADER_BYTES * index
            _put(header, height)
            _put(header + 8, width)
            _put(header + 16, 1)
            _put(header + 24, max(turn, 1))
            _put(header + 32, max(turn, 1))
            _put(header + 40, PROGRESSIVE if kind == _PROGRESSIVE_FRAME else BASELINE)
            _put_byte(declined + index, 0)

    return probe
