"""Pixel arithmetic and the table of samples, written once and compiled for both targets.

Resampling is done in integers, in units of ``1 / (2 * size)`` source pixels, so both targets use exactly the
same taps and weights however large the image is.
"""

from typing import Any

import numpy as np

MAX_SIDE = 1 << 17
"""Up to here weights are exact in float32, and an image's tiles fit a CUDA grid."""

MAX_CHANNELS = 4

BANDS = 16
"""A CPU kernel does a range of this many shares of each sample's rows, so that threads can share one image."""

SAMPLE = np.dtype(
    [
        # Bytes: from each buffer's start to the sample, and between the source's channels (0 if interleaved).
        ("source", np.int64),
        ("target", np.int64),
        ("source_plane", np.int64),
        # The source's size, the size that it is resampled to, and the window of the latter that is wanted.
        ("source_height", np.int32),
        ("source_width", np.int32),
        ("resized_height", np.int32),
        ("resized_width", np.int32),
        ("top", np.int32),
        ("left", np.int32),
        ("height", np.int32),
        ("width", np.int32),
        ("mirror", np.int32),
        ("source_row", np.int32),  # bytes between the source's rows
        # The arguments of `adjust`. With a ceiling above 0, the result is clamped to 0..ceiling.
        ("centre", np.float32, MAX_CHANNELS),
        ("gain", np.float32, MAX_CHANNELS),
        ("offset", np.float32),
        ("ceiling", np.float32),
        ("unused", np.int64),  # CUDA reads a row in 16-byte pieces
    ]
)


def tap_radius(source_size: int, size: int, antialias: bool) -> int:
    """Half the base of the triangle filter, which antialiasing widens by the factor of reduction."""
    return 2 * (max(source_size, size) if antialias else size)


def tap_range(index: int, source_size: int, size: int, radius: int) -> tuple[int, int, int]:
    """For output pixel ``index``: the first source pixel that it uses, how many, and the first's distance.

    Each further tap is ``2 * size`` further on. All of them have a positive weight.
    """
    centre = (2 * index + 1) * source_size
    first = max(centre - radius + size, 0) // (2 * size)
    stop = min((centre + radius + size - 1) // (2 * size), source_size)
    return first, stop - first, (2 * first + 1) * size - centre


def tap_weight(distance: Any, radius: Any) -> Any:
    """Before the division by the sum of the weights."""
    return radius - abs(distance)


def adjust(value: Any, centre: Any, gain: Any, offset: Any) -> Any:
    """Normalization has no offset, so targets with and without a fused multiply-add give it the same bits."""
    return (value - centre) * gain + offset
