"""Short cuts for work that only moves or combines bits. They give what the general kernels do, without any floats."""

import numpy as np
from llvmlite import ir
from numba import int8, int64
from numba.core import types

from arraykit.kernels.cpu.addresses import aligned, getter, keep, prefetch, setter
from arraykit.kernels.cpu.arrays import uint8s
from arraykit.kernels.cpu.code import traced
from arraykit.kernels.cpu.compile import Kernel, kernel
from arraykit.kernels.cpu.convert import samples_at
from arraykit.kernels.cpu.effects import frames_at
from arraykit.kernels.cpu.vectors import read, shuffle, write
from arraykit.kernels.effects.elements import Combination
from arraykit.kernels.elements import I8
from arraykit.kernels.lanes import Lanes, where
from arraykit.kernels.pixels import BANDS
from arraykit.kernels.steps import ARGUMENTS, STEP

LEAST_WIDTH = 64
"""Of the images that ``shuffle_bytes`` takes."""

_STEP_BYTES, _AND, _OR = STEP.itemsize, int(Combination.AND), int(Combination.OR)
_get_float, _put_byte = getter("float32"), setter("uint8")


@kernel
def shuffle_bytes(channels: int) -> Kernel:
    nbytes = 48 if channels == 3 else 64
    vector = ir.VectorType(I8, nbytes)

    def write_shuffled(to: Lanes, at: Lanes, wanted: Lanes, flipped_bits: Lanes) -> None:
        """``wanted`` is the address of a byte for each of the result's, which is the channel that it comes from."""
        code, builder = to.code, to.code.builder
        pixels, order = read(builder, at.value, vector), Lanes(code, read(builder, wanted.value, vector))
        result = Lanes(code, pixels)
        for channel in range(channels):
            spread = shuffle(builder, pixels, (place - place % channels + channel for place in range(nbytes)))
            result = where(order.equals(channel), Lanes(code, spread), result)
        write(builder, to.value, (result ^ flipped_bits).value)

    shuffled = traced(types.void(int64, int64, int64, int8), write_shuffled)

    def shuffle_rows(
        samples: int, start: int, stop: int, first_band: int, stop_band: int, source: int, steps: int, target: int,
        target_row: int,
    ) -> None:  # fmt: skip
        """Does a window of interleaved uint8. Each sample has one ``Step.PERMUTE``; with ``steps`` 0 it is inverted."""
        scratch = np.empty(2 * 64, np.uint8)
        order, flipped_bits = aligned(scratch), int8(0 if steps else -1)
        for index in range(start, stop):
            sample, permutation = samples_at(samples, stop)[index], steps + index * _STEP_BYTES + ARGUMENTS
            for place in range(nbytes):
                own = place % channels
                _put_byte(order + place, int64(_get_float(permutation + 4 * own)) if steps else own)
            height, last = int64(sample.height), sample.width * channels - nbytes
            for y in range(height * first_band // BANDS, height * stop_band // BANDS):
                row = source + sample.source + (sample.top + y) * sample.source_row + sample.left * channels
                out = target + sample.target + y * target_row
                for step in range(0, last + nbytes, nbytes):
                    prefetch(row + step + 2 * sample.source_row)
                    shuffled(out + min(step, last), row + min(step, last), order, flipped_bits)
        keep(scratch)

    return shuffle_rows


@kernel
def combine_bits() -> Kernel:
    def combine_rows(
        table: int, start: int, stop: int, first_band: int, stop_band: int, source: int, others: int, target: int
    ) -> None:
        """A frame's arguments are a bitwise ``Combination`` and the bytes of an element. Its widths are in elements."""
        for index in range(start, stop):
            frame = frames_at(table, stop)[index]
            operation, size, height = int64(frame.arguments[0]), int64(frame.arguments[1]), int64(frame.source.height)
            nbytes = frame.source.width * size
            for y in range(height * first_band // BANDS, height * stop_band // BANDS):
                shared = min(nbytes, frame.other.width * size) if y < frame.other.height else 0
                a = uint8s(source + frame.source.at + y * frame.source.row, nbytes)
                b = uint8s(others + frame.other.at + y * frame.other.row, shared)
                out = uint8s(target + frame.target.at + y * frame.target.row, nbytes)
                # Each operation is an exclusive or of the terms a ^ b and a & b, or of one of them.
                differing, common = np.uint8(255 * (operation != _AND)), np.uint8(255 * (operation <= _OR))
                for x in range(shared):
                    out[x] = (a[x] ^ b[x]) & differing ^ a[x] & b[x] & common
                for x in range(shared, nbytes):
                    out[x] = a[x] & differing

    return combine_rows
