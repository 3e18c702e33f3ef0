"""The loops around the first pass of ``kernels/compression.py``."""

import numpy as np
from numba import int64

from arraykit.kernels.compression import SIDE, block_coder
from arraykit.kernels.cpu.addresses import getter, setter
from arraykit.kernels.cpu.compile import Kernel, inline, kernel
from arraykit.kernels.cpu.effects import frames_at
from arraykit.kernels.pixels import BANDS


@kernel
def quantize(dtype: np.dtype, channels: int) -> Kernel:
    code_block = block_coder(inline, getter(dtype.name), setter(dtype.name), getter("float32"), channels)

    def quantize_rows(
        table: int, start: int, stop: int, first_band: int, stop_band: int, source: int, others: int, target: int
    ) -> None:
        block = np.empty(SIDE * SIDE, np.int32)
        for index in range(start, stop):
            frame = frames_at(table, stop)[index]
            height, width = int64(frame.source.height), int64(frame.source.width)
            for plane in range(channels):
                side = 2 * SIDE if plane else SIDE
                rows = (height + side - 1) // side
                for row in range(rows * first_band // BANDS, rows * stop_band // BANDS):
                    for column in range((width + side - 1) // side):
                        code_block(
                            block, source + frame.source.at, int64(frame.source.row),
                            target + frame.target.at, int64(frame.target.row), height, width,
                            others + frame.other.at, plane, row * SIDE, column * SIDE,
                        )  # fmt: skip

    return quantize_rows
