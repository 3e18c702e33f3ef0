"""The table of samples of a fused pass, and the arithmetic that its CPU and CUDA kernels share."""

from typing import Any

import numpy as np

from arraykit.device import BFLOAT16

PIXEL_DTYPES = tuple(map(np.dtype, ("u1", "i1", "u2", "i2", "f4", "f2", BFLOAT16, "f8")))

MAX_SIDE = 1 << 17
"""The greatest height or width.

Up to it, a filter's weights are exact in float32, and an image's tiles fit a CUDA grid.
"""

MAX_CHANNELS = 4

MAX_TAPS = 255
"""The most taps that a blur may have along one axis."""

MIRROR, UPSIDE_DOWN = 1, 2

BANDS = 16
"""Each sample's rows are divided into this many bands.

A CPU kernel does a range of them, so threads can share one image.
"""

SAMPLE = np.dtype(
    [
        # CUDA reads a row in 16-byte pieces.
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
        ("flips", np.int32),  # of that window
        ("source_row", np.int32),  # bytes between the source's rows
        # The arguments of `adjust`. With a ceiling above 0, the result is clamped to 0..ceiling.
        ("centre", np.float32, MAX_CHANNELS),
        ("gain", np.float32, MAX_CHANNELS),
        ("offset", np.float32),
        ("ceiling", np.float32),
        ("unused", np.int32, 2),
    ]
)


ADJUSTMENT = 64
"""Where in a row the arguments of ``adjust`` start."""


def within(index: int, size: int, replicates: bool) -> int:
    """An index beyond an edge, mirrored about the edge's pixel; or with ``replicates``, that pixel's own."""
    if replicates or size == 1:
        return min(max(index, 0), size - 1)
    while not 0 <= index < size:
        index = -index if index < 0 else 2 * (size - 1) - index
    return index


def adjust(value: Any, centre: Any, gain: Any, offset: Any) -> Any:
    """Returns ``(value - centre) * gain + offset``.

    Normalization has no offset, so devices with and without a fused multiply-add give it the same bits.
    """
    return (value - centre) * gain + offset
