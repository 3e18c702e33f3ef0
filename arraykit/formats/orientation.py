"""An image's orientation: how it must be rotated or flipped to stand upright.

In every format, EXIF gives the orientation as a number from 1 to 8. Where EXIF has none, XMP may.
"""

import contextlib
import functools
import re
import struct

import numpy as np

from arraykit.device import Array

TAG = 0x0112

# For each orientation: whether the stored rows and columns are reversed, and whether they then swap.
TURNS = {
    1: (False, False, False), 2: (False, True, False), 3: (True, True, False), 4: (True, False, False),
    5: (False, False, True), 6: (True, False, True), 7: (True, True, True), 8: (False, True, True),
}  # fmt: skip

_TURNS = np.array([TURNS[1], *TURNS.values()])
_XMP = re.compile(rb"""tiff:Orientation\s*(?:=\s*["']|>)\s*([1-8])""")


def valid(orientation: object) -> int:
    """Returns ``orientation`` if it is one of the eight, and otherwise 1, which changes nothing."""
    return int(orientation) if isinstance(orientation, int) and orientation in TURNS else 1


def of_exif(exif: bytes) -> int | None:
    """Returns the orientation in an EXIF block, or None. Damaged EXIF is common and harmless, so it is no error."""
    exif = exif.removeprefix(b"Exif\0\0")
    order = "<" if exif.startswith(b"II") else ">"
    with contextlib.suppress(struct.error):
        (directory,) = struct.unpack_from(order + "I", exif, 4)
        (count,) = struct.unpack_from(order + "H", exif, directory)
        for entry in range(directory + 2, directory + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(order + "HH", exif, entry)
            if tag == TAG:
                return valid(struct.unpack_from(order + ("I" if kind == 4 else "H"), exif, entry + 8)[0])
    return None


def of_xmp(xmp: bytes | str) -> int:
    match = _XMP.search(xmp.encode(errors="replace") if isinstance(xmp, str) else xmp)
    return int(match[1]) if match else 1


def reversals(turns: np.ndarray) -> np.ndarray:
    """``TURNS`` for each of many images, as three rows of flags."""
    return _TURNS[turns].T


def stored_windows(windows: np.ndarray, heights: np.ndarray, widths: np.ndarray, turns: np.ndarray) -> np.ndarray:
    """Returns where windows of upright images lie in the stored ones. Each is a top, left, height and width."""
    if turns.max() == 1:
        return windows
    rows_reversed, columns_reversed, swapped = reversals(turns)
    top, left, height, width = np.where(swapped[:, None], windows[:, [1, 0, 3, 2]], windows).T
    top = np.where(rows_reversed, heights - top - height, top)
    left = np.where(columns_reversed, widths - left - width, left)
    return np.stack([top, left, height, width], axis=1)


def upright(pixels: Array, turn: int) -> Array:
    """Returns an upright view of stored ``pixels``, whose first axes are height and width."""
    rows_reversed, columns_reversed, swapped = TURNS[turn]
    pixels = pixels[:: -1 if rows_reversed else 1, :: -1 if columns_reversed else 1]
    return pixels.swapaxes(0, 1) if swapped else pixels


@functools.cache
def unit_maps() -> np.ndarray:
    """For each EXIF orientation, the 3 by 3 matrix that maps a stored unit square to the upright one."""
    maps = np.tile(np.eye(3), (9, 1, 1))
    for turn, (rows_reversed, columns_reversed, swapped) in TURNS.items():
        rows = [[-1, 0, 1] if columns_reversed else [1, 0, 0], [0, -1, 1] if rows_reversed else [0, 1, 0]]
        maps[turn, :2] = rows[::-1] if swapped else rows
    return maps
