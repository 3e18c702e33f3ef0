"""What the JPEG kernels of both devices share: libjpeg's arithmetic, and the form in which a file goes to the GPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def fixed(number: float, bits: int = 13) -> int:
    return round(number * 2**bits)


RED_FROM_CR, BLUE_FROM_CB = fixed(1.40200, 16), fixed(1.77200, 16)
GREEN_FROM_CB, GREEN_FROM_CR = -fixed(0.34414, 16), -fixed(0.71414, 16)


def butterflies(x: Sequence[Any], bias: int = 0) -> tuple[Sequence[Any], Sequence[Any]]:
    """The even and the odd part of the inverse DCT of eight coefficients, times ``2**13``, plus ``bias``.

    Sample ``i`` is ``even[i] + odd[i]``, and sample ``7 - i`` their difference. These are the steps of Loeffler,
    Ligtenberg and Moschytz, whose constants round as libjpeg's do.
    """
    rotated = (x[2] + x[6]) * fixed(0.541196100)
    near, far = rotated + x[2] * fixed(0.765366865), rotated - x[6] * fixed(1.847759065)
    total, difference = (x[0] + x[4]) * fixed(1) + bias, (x[0] - x[4]) * fixed(1) + bias
    even = total + near, difference + far, difference - far, total - near

    common = (x[7] + x[3] + x[5] + x[1]) * fixed(1.175875602)
    outer, inner = (x[7] + x[1]) * fixed(0.899976223), (x[5] + x[3]) * fixed(2.562915447)
    late, early = common - (x[7] + x[3]) * fixed(1.961570560), common - (x[5] + x[1]) * fixed(0.390180644)
    odd = (
        x[1] * fixed(1.501321110) - outer + early,
        x[3] * fixed(3.072711026) - inner + late,
        x[5] * fixed(2.053119869) - inner + early,
        x[7] * fixed(0.298631336) - outer + late,
    )
    return even, odd


ZIGZAG_CELLS = sorted(np.ndindex(8, 8), key=lambda cell: (sum(cell), cell[1 - sum(cell) % 2]))
"""The row and column of each coefficient, in the order in which a file has them."""

# An MCU is the blocks of all components for one square or oblong of pixels. The patch is the MCUs that a window needs.
# A segment is a run of MCUs in one row, at whose start the file's index knows the decoder's state.
IMAGE = np.dtype(
    [
        ("data", np.int64),  # the offset of its staged data
        ("planes", np.int64),  # the offset of its decoded blocks: those of luma, row by row, and then Cb's and Cr's
        ("target", np.int64),  # the offset of the pixel that the window's top left corner becomes
        ("nbytes", np.int32),  # of its staged data
        ("columns", np.int32),  # the MCUs across the whole image
        ("segments", np.int32),  # how many reach the patch; 0 if the image is not for the GPU
        ("tiles", np.int32),  # of its window; 0 likewise
        ("step", np.int32),  # the MCUs in a whole segment
        ("interval", np.int32),  # the MCUs between restart markers, or 0
        ("patch", np.int32, 4),  # its first row and column, and its rows and columns, in MCUs
        ("sampling", np.int32, 4),  # the blocks across and down an MCU: of luma, and of each colour or 0 if it is grey
        ("window", np.int32, 4),  # its top, left, height and width, in the patch's pixels
        ("last_chroma", np.int32, 2),  # the patch's last row and column of colour that lie in the image
        ("steps", np.int32, 2),  # the target's bytes from a stored row to the next, and from a column to the next
    ]
)
"""A row of the table that the CUDA kernels read, in pieces of 16 bytes. Only a file's header and window decide it."""

# An image's staged data: three parts of these sizes, and then the bytes of the scan that the segments cover.
DEFINITION_BYTES = 16 + 256
"""The size of a Huffman table as a file stores it. Six come first: a DC and an AC table for each component."""
QUANTIZERS_AT = 6 * DEFINITION_BYTES
"""Where the quantization tables start. Each component has 64 steps, a byte each, in zigzag order."""
SEGMENTS_AT, SEGMENT_BYTES = QUANTIZERS_AT + 3 * 64, 16
"""Four int32 for each segment, column by column: its first bit in the staged data, and each component's last DC."""

OVERRUN = 576
"""How many bytes a kernel may read past an image's data: more than a block of 64 symbols of 31 bits, all stuffed."""

BLOCK_BYTES = 64
"""The size of a decoded block, whose samples lie column by column."""
TILE_HEIGHT, TILE_WIDTH = 128, 32
"""The pixels that a block of threads colours at a time."""
