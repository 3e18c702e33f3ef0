"""Separable blurs of interleaved images. A row is just elements, whose horizontal neighbours are a pixel apart."""

import math

import numpy as np
from numba import int64

from arraykit.kernels import pixels
from arraykit.kernels.cpu.addresses import LINE, aligned, copy, getter, keep, prefetch, setter
from arraykit.kernels.cpu.compile import Kernel, inline, kernel
from arraykit.kernels.cpu.effects import frames_at
from arraykit.kernels.cpu.vectors import Vector, float32_lanes, fma
from arraykit.kernels.elements import pixel_precision
from arraykit.kernels.pixels import BANDS

_within = inline(pixels.within)


@kernel
def blur(dtype: np.dtype, channels: int) -> Kernel:
    precision, size, is_integer = pixel_precision(dtype), dtype.itemsize, dtype.kind in "iu"
    word = precision.itemsize  # the bytes of a weight, and of a sum
    lanes = 4 * float32_lanes() // word
    vector, get, put = Vector(lanes, precision), getter(precision.name), setter(precision.name)
    load, store, fill = vector.loader(dtype), vector.storer(dtype), vector.filler()
    load_float, store_float = vector.loader(precision), vector.storer(precision)
    block, stored, wide = 4 * lanes, lanes * size, lanes * word  # four sums at once hide the latency of each

    def blur_rows(
        table: int, start: int, stop: int, first_band: int, stop_band: int, source: int, others: int, target: int
    ) -> None:
        """A frame's arguments are the number of taps across and down, and whether the edges are replicated.

        ``other`` has the weights, a row for each direction.
        """
        for index in range(start, stop):
            frame = frames_at(table, stop)[index]
            height, width = int64(frame.source.height), int64(frame.source.width)
            across, down = int64(frame.arguments[0]), int64(frame.arguments[1])
            weights, replicates = others + frame.other.at, frame.arguments[2] > 0
            elements, margin = width * channels, across // 2 * channels
            scratch = np.zeros(
                LINE + 8 * block + word * (2 * margin + LINE + 3 * (elements + margin + block)), np.uint8
            )
            bounce = aligned(scratch)  # stands in for rows too short for a block
            line = bounce + 8 * block + (word * margin + LINE - 1 & -LINE)
            rows, last = np.empty(down, np.int64), max(elements - block, 0)
            # Sums of integers are exact, so a box's can slide down: one row comes, and one goes.
            share, first = get(weights + frame.other.row), height * first_band // BANDS
            is_box = down > 4 and share == get(weights + frame.other.row + word * (down // 2))
            slides, sums = is_integer and is_box and elements >= block, line + word * (elements + margin + block)
            # Along a row, a box is a few sums of ``group`` neighbours, and what is left over.
            group = int(math.sqrt(across)) if across > 8 and get(weights) == get(weights + word * (across // 2)) else 1
            groups, columns = sums + word * (elements + block), np.empty(across, np.int64)
            terms = across // group + across % group
            for term in range(terms):
                is_group = group > 1 and term < across // group
                tap = term * group if is_group else term + across - terms
                columns[term] = (groups if is_group else line - word * margin) + word * tap * channels
            for y in range(first, height * stop_band // BANDS):
                gone = rows[0]
                for tap in range(down):
                    row = _within(y + tap - down // 2, height, replicates)
                    rows[tap] = source + frame.source.at + row * frame.source.row
                for step in range(0, elements if slides else 0, lanes):
                    x = min(step, elements - lanes)
                    if y == first:
                        total = fill(0.0)
                        for tap in range(down):
                            total = total + load(rows[tap] + x * size)
                    else:
                        total = load_float(sums + word * step) + load(rows[down - 1] + x * size) - load(gone + x * size)
                    store_float(sums + word * step, total)
                    store_float(line + word * x, total * fill(share))
                for step in range(0, 0 if slides else elements, block):
                    x = min(step, last)
                    a = b = c = d = fill(0.0)
                    for tap in range(down):
                        at, weight = rows[tap] + x * size, fill(get(weights + frame.other.row + word * tap))
                        if elements < block:
                            copy(bounce, at, elements * size)
                            at = bounce
                        a, b = fma(load(at), weight, a), fma(load(at + stored), weight, b)
                        c, d = fma(load(at + 2 * stored), weight, c), fma(load(at + 3 * stored), weight, d)
                    prefetch(rows[down - 1] + x * size + 2 * frame.source.row)
                    store_float(line + word * x, a)
                    store_float(line + word * x + wide, b)
                    store_float(line + word * x + 2 * wide, c)
                    store_float(line + word * x + 3 * wide, d)
                for beyond in range(1, across // 2 + 1):
                    for x in (-beyond, width - 1 + beyond):
                        for element in range(channels):
                            value = get(line + word * (_within(x, width, replicates) * channels + element))
                            put(line + word * (x * channels + element), value)
                for x in range(0, word * (elements + (across - group) * channels) if group > 1 else 0, 2 * wide):
                    at = line - word * margin + x
                    a, b = load_float(at), load_float(at + wide)
                    for tap in range(word * channels, word * channels * group, word * channels):
                        a, b = a + load_float(at + tap), b + load_float(at + tap + wide)
                    store_float(groups + x, a)
                    store_float(groups + x + wide, b)
                out = target + frame.target.at + y * frame.target.row
                for step in range(0, elements, block):
                    x = min(step, last)
                    a = b = c = d = fill(0.0)
                    for term in range(terms):
                        at, weight = columns[term] + word * x, fill(get(weights + word * term))
                        a, b = fma(load_float(at), weight, a), fma(load_float(at + wide), weight, b)
                        c, d = fma(load_float(at + 2 * wide), weight, c), fma(load_float(at + 3 * wide), weight, d)
                    at = out + x * size if elements >= block else bounce
                    store(at, a)
                    store(at + stored, b)
                    store(at + 2 * stored, c)
                    store(at + 3 * stored, d)
                if elements < block:
                    copy(out, bounce, elements * size)
            keep(scratch)

    return blur_rows
