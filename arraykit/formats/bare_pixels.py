"""Pixels that a record holds without any image format, dressed as a binary PNM file so that every decoder takes them.

Such a file is a short header and then the pixels, so it is read back without a library.
"""

import re

import numpy as np

_HEADER = re.compile(rb"P([56])\n(\d{1,9}) (\d{1,9})\n255\n")


def as_file(pixels: np.ndarray) -> bytes:
    """A PNM file of uint8 pixels, whose shape is (height, width, 1) for grey or (height, width, 3) for RGB."""
    height, width, channels = pixels.shape
    interleaved = np.empty(pixels.shape, np.uint8)
    for channel in range(channels):  # NumPy is several times slower if it copies three bytes at a time
        interleaved[..., channel] = pixels[..., channel]
    return b"".join([b"P%d\n%d %d\n255\n" % (5 if channels == 1 else 6, width, height), interleaved.data])


def pixels_in(data: bytes) -> np.ndarray | None:
    """A view of the pixels of a file that has just the form that ``as_file`` gives, and otherwise None."""
    if not (header := _HEADER.match(data)):
        return None
    height, width, channels = int(header[3]), int(header[2]), 1 if header[1] == b"5" else 3
    if height * width * channels != len(data) - header.end():
        return None
    return np.frombuffer(data, np.uint8, offset=header.end()).reshape(height, width, channels)
