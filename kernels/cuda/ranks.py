"""Median filters, dilation and erosion. A thread makes one element, so that a warp's loads lie side by side."""

import numpy as np
from numba import cuda, int32, types

from arraykit.kernels import ranks
from arraykit.kernels.counting import ceil_div
from arraykit.kernels.cuda.access import conversions, loader, storer
from arraykit.kernels.cuda.code import traced
from arraykit.kernels.cuda.compile import Function, Kernel
from arraykit.kernels.cuda.effects import ARGUMENTS, FRAME_BYTES, SOURCE, TARGET, read_image
from arraykit.kernels.elements import FLOAT32, pixel_precision, stored_type
from arraykit.kernels.lanes import Lanes, Values, clamp, switch
from arraykit.kernels.ranks import Rank

BLOCK = _BLOCK_X, _BLOCK_Y = 64, 4

_load_float = loader(FLOAT32)


def grid(count: int, height: int, elements: int) -> tuple[int, int, int]:
    """``elements`` is the length of the longest row."""
    return count, ceil_div(elements, _BLOCK_X), ceil_div(height, _BLOCK_Y)


@Kernel
def rank_filter(dtype: np.dtype) -> Function:
    precision, size = pixel_precision(dtype), dtype.itemsize

    def ranked(
        channel: Lanes, row: Lanes, pixel: Lanes, height: Lanes, width: Lanes, x: Lanes, y: Lanes, side: Lanes,
        rank: Lanes,
    ) -> Values:  # fmt: skip
        """``channel`` is the address of this thread's channel in the first pixel. ``row`` and ``pixel`` are bytes."""
        code, top, left, is_least = x.code, y - (side >> 1), x - (side >> 1), rank.equals(Rank.LEAST)

        def window(down: Lanes | int, right: Lanes | int) -> Lanes:
            at = channel + (clamp(top + down, 0, height - 1) * row + clamp(left + right, 0, width - 1) * pixel).long()
            return ranks.to_keys(Lanes(code, code.builder.load(code.pointer(at.value, ranks.key_type(dtype)))), dtype)

        def of_row(down: Lanes | int) -> Lanes:
            return ranks.greatest(side, lambda right: ranks.reversed_if(window(down, right), is_least))

        (key,) = switch(
            rank.equals(Rank.MEDIAN),
            lambda: [ranks.reversed_if(ranks.greatest(side, of_row), is_least)],
            lambda: [ranks.median(window, side, dtype)],
        )
        stored = code.builder.bitcast(ranks.from_keys(key, dtype).value, stored_type(dtype))
        return [Lanes(code, conversions.widen(code.builder, stored, dtype, stored_type(precision)))]

    choose, store = traced(1, (types.int64, *[types.int32] * 8), ranked, precision), storer(dtype, 1, precision)

    def filter_element(table: int, source: int, other: int, target: int) -> None:
        frame = table + cuda.blockIdx.x * FRAME_BYTES
        at, height, width, row = read_image(frame + SOURCE)
        side, rank = int32(_load_float(frame, ARGUMENTS)[0]), int32(_load_float(frame, ARGUMENTS + 4)[0])
        channels = np.uint32(_load_float(frame, ARGUMENTS + 8)[0])
        element, y = (
            np.uint32(cuda.blockIdx.y * _BLOCK_X + cuda.threadIdx.x),
            cuda.blockIdx.z * _BLOCK_Y + cuda.threadIdx.y,
        )
        if element < width * channels and y < height:
            x = int32(element // channels)
            channel = source + at + (element - x * channels) * size
            out, _, _, out_row = read_image(frame + TARGET)
            value = choose((channel, row, channels * size, height, width, x, y, side, rank))
            store(target + out, y * out_row + element * size, value)

    return filter_element
