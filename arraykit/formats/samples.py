"""What each format's module says of a file: its header, and its samples as they are stored.

Here, as in TIFF, a sample is the value of one band at one pixel.
"""

from typing import NamedTuple

import numpy as np

MAX_PIXELS = 1 << 27
MAX_SAMPLE_BYTES = 1 << 31
"""The limit on all bands of one page together."""


class Refusal(ValueError):
    """The file cannot be decoded as was asked. The text gives the cause and the remedy."""


class PageHeader(NamedTuple):
    """The header of one page of a file. A frame of an animation is a page too."""

    format: str
    """Pillow's name for the format."""
    height: int
    width: int
    """The height and width are as stored, before any orientation is applied."""
    orientation: int = 1
    page: int = 0
    """The page's number as the format's library counts, thumbnails included."""
    has_pages: bool = False
    """Whether the file has other pages than this."""
    bits: int = 8
    """The bits of a sample, as the file declares them."""
    is_plain: bool = True
    """Whether Pillow gives the right 8-bit pixels, and drops no band but alpha."""


class Samples(NamedTuple):
    """The stored values of one page, and what they mean."""

    values: np.ndarray
    """The values, of shape (height, width, bands)."""
    white: float
    """The value of full intensity."""
    colours: str
    """What the first bands mean, as a mode of Pillow's: L, P, RGB, CMYK, YCbCr or LAB."""
    alpha: tuple[int, ...] = ()
    """The bands that are transparency."""
    palette: np.ndarray | None = None
    """For mode P: uint8 red, green and blue, in a row for each index."""
    is_inverted: bool = False
    """Whether 0 is white."""
    is_premultiplied: bool = False

    def opaque_bands(self) -> list[int]:
        return [band for band in range(self.values.shape[2]) if band not in self.alpha]


def white_of(dtype: np.dtype, bits: int) -> float:
    """The value of white: 1 for floats, and the largest number of ``bits`` bits for integers."""
    return 1.0 if dtype.kind in "fc" else (1 << (bits - (dtype.kind == "i"))) - 1


def require_room(nbytes: int) -> None:
    if nbytes > MAX_SAMPLE_BYTES:
        raise Refusal(f"its bands take {nbytes:,} bytes, and the limit is {MAX_SAMPLE_BYTES:,}")


def no_page(page: int, count: int) -> Refusal:
    return Refusal(f"it has only {count} page{'s' * (count != 1)}, counted from 0, so it has no page={page}")
