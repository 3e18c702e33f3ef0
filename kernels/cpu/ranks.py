"""Median filters, dilation and erosion. A row is just elements, whose horizontal neighbours are a pixel apart.

A ring of scratch rows holds the keys of the window's rows, with the edge pixels repeated on both sides. Their order
does not matter to a rank, so each new row simply replaces the oldest.
"""

import numpy as np
from llvmlite import ir
from numba import boolean, int32, int64
from numba.core import types

from arraykit.kernels import ranks
from arraykit.kernels.cpu.addresses import LINE, aligned, copy, keep, mover, prefetch
from arraykit.kernels.cpu.code import traced
from arraykit.kernels.cpu.compile import Kernel, kernel
from arraykit.kernels.cpu.effects import frames_at
from arraykit.kernels.cpu.vectors import float32_lanes, read, write
from arraykit.kernels.lanes import Lanes
from arraykit.kernels.pixels import BANDS
from arraykit.kernels.ranks import Rank

_LEAST, _MEDIAN = int(Rank.LEAST), int(Rank.MEDIAN)


@kernel
def rank_filter(dtype: np.dtype) -> Kernel:
    size, block = dtype.itemsize, 4 * float32_lanes()
    vector, move_element = ir.VectorType(ranks.key_type(dtype), block // size), mover(size)

    def load(at: Lanes, step: Lanes | None = None, index: Lanes | int = 0) -> Lanes:
        if step is not None:
            at = at + step * (index.long() if isinstance(index, Lanes) else index)
        return Lanes(at.code, read(at.code.builder, at.value, vector))

    def store(to: Lanes, value: Lanes) -> None:
        write(to.code.builder, to.value, value.value)

    def write_keys(to: Lanes, at: Lanes, is_least: Lanes) -> None:
        store(to, ranks.reversed_if(ranks.to_keys(load(at), dtype), is_least))

    def write_down(to: Lanes, at: Lanes, pitch: Lanes, side: Lanes) -> None:
        store(to, ranks.greatest(side, lambda row: load(at, pitch, row)))

    def write_across(to: Lanes, at: Lanes, pixel: Lanes, side: Lanes, is_least: Lanes) -> None:
        keys = ranks.greatest(side, lambda column: load(at, pixel, column))
        store(to, ranks.from_keys(ranks.reversed_if(keys, is_least), dtype))

    def write_median(to: Lanes, at: Lanes, pitch: Lanes, pixel: Lanes, side: Lanes) -> None:
        def window(row: Lanes | int, column: Lanes | int) -> Lanes:
            return load(at + pitch * (row.long() if isinstance(row, Lanes) else row), pixel, column)

        store(to, ranks.from_keys(ranks.median(window, side, dtype), dtype))

    keys = traced(types.void(int64, int64, boolean), write_keys)
    down = traced(types.void(int64, int64, int64, int32), write_down)
    across = traced(types.void(int64, int64, int64, int32, boolean), write_across)
    median = traced(types.void(int64, int64, int64, int64, int32), write_median)

    def filter_rows(
        table: int, start: int, stop: int, first_band: int, stop_band: int, source: int, others: int, target: int
    ) -> None:
        for index in range(start, stop):
            frame = frames_at(table, stop)[index]
            height, side, rank = int64(frame.source.height), int64(frame.arguments[0]), int64(frame.arguments[1])
            pixel, reach, is_least = int64(frame.arguments[2]) * size, side // 2, rank == _LEAST
            nbytes, margin = frame.source.width * pixel, reach * pixel
            lead, last = margin + LINE - 1 & -LINE, max(nbytes - block, 0)
            pitch = lead + nbytes + margin + 2 * LINE - 1 & -LINE
            scratch = np.empty(LINE + (side + 2) * pitch, np.uint8)
            ring = aligned(scratch) + lead
            line, bounce = ring + side * pitch, ring + (side + 1) * pitch  # the latter stands in for a short row
            first, end, slot = height * first_band // BANDS, height * stop_band // BANDS, 0
            for newest in range(first - reach, end + reach if first < end else first - reach):
                row = source + frame.source.at + min(max(newest, 0), height - 1) * frame.source.row
                entered, slot = ring + slot * pitch, slot + 1 if slot + 1 < side else 0
                if nbytes < block:
                    copy(bounce, row, nbytes)
                    row = bounce
                for step in range(0, nbytes, block):
                    prefetch(row + step + 2 * frame.source.row)
                    keys(entered + min(step, last), row + min(step, last), is_least)
                for beyond in range(0, margin, size):
                    move_element(entered - size - beyond, entered - size - beyond + pixel)
                    move_element(entered + nbytes + beyond, entered + nbytes + beyond - pixel)
                if newest - reach < first:
                    continue
                out = target + frame.target.at + (newest - reach) * frame.target.row
                to = out if nbytes >= block else bounce
                if rank == _MEDIAN:
                    for step in range(0, nbytes, block):
                        median(to + min(step, last), ring - margin + min(step, last), pitch, pixel, int32(side))
                else:
                    for x in range(-lead, nbytes + margin, block):
                        down(line + x, ring + x, pitch, int32(side))
                    for step in range(0, nbytes, block):
                        across(to + min(step, last), line - margin + min(step, last), pixel, int32(side), is_least)
                if nbytes < block:
                    copy(out, bounce, nbytes)
            keep(scratch)

    return filter_rows
