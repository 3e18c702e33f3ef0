"""``Lanes`` on the CPU: the instructions, and loading and storing a vector of pixels."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from arraykit.kernels.cpu.elements import conversions, suffix
from arraykit.kernels.cpu.vectors import concatenate, define, read, shuffle, write
from arraykit.kernels.elements import I8, I32, Intrinsic, call, pixel_precision, stored_type
from arraykit.kernels.lanes import Code, Lanes, Values, clamp

LANES = 16
"""The pixels that a kernel takes at once. Where that is several registers, it spreads the cost of each branch."""


class CpuCode(Code):
    conversions = conversions

    def compute(self, operation: str, *values: ir.Value) -> ir.Value:
        if operation in ("mul", "div"):
            return getattr(self.builder, f"f{operation}")(*values)
        kind = values[0].type
        name = "fmuladd" if operation == "fma" else operation
        overload = suffix(kind) if isinstance(kind, ir.VectorType) else kind.intrinsic_name
        return call(self.builder, f"llvm.{name}.{overload}", kind, *values)

    def pointer(self, address: ir.Value, pointee: ir.Type) -> ir.Value:
        return self.builder.inttoptr(address, pointee.as_pointer())


def traced(signature: Any, function: Callable[..., Lanes | None]) -> Intrinsic:
    """Turns a function of ``Lanes`` into one with that Numba ``signature``, which kernels can call."""

    def emit(builder: ir.IRBuilder, *values: ir.Value) -> ir.Value | None:
        code = CpuCode(builder)
        result = function(*(Lanes(code, value) for value in values))
        return None if result is None else result.value

    return define(signature, emit)


def columns_from(x: Lanes, lanes: int = LANES) -> Lanes:
    """``x`` in the first lane, and one more in each of the others."""
    return x + Lanes(x.code, ir.Constant(ir.VectorType(I32, lanes), list(range(lanes))))


def widened(code: Code, stored: ir.Value, dtype: np.dtype) -> Lanes:
    return Lanes(code, conversions.widen(code.builder, stored, dtype, stored_type(pixel_precision(dtype))))


def _is_word(dtype: np.dtype, channels: int) -> bool:
    """Whether a pixel is best moved as 32 bits and taken apart by shifts, which beat shuffles of single bytes."""
    return dtype == np.uint8 and channels >= 3


def load_pixels(
    at: Lanes, dtype: np.dtype, channels: int, plane: Lanes | None = None, mirror: bool = False, lanes: int = LANES
) -> Values:
    """Loads a vector of pixels, as a float for each channel.

    They are interleaved, or have ``plane`` bytes between channels.
    """
    builder = at.code.builder
    order = range(lanes)[:: -1 if mirror else 1]
    if plane is not None:
        row = ir.VectorType(stored_type(dtype), lanes)
        parts = [shuffle(builder, read(builder, (at + plane * c).value, row), order) for c in range(channels)]
        return [widened(at.code, part, dtype) for part in parts]
    stored = read(builder, at.value, ir.VectorType(stored_type(dtype), lanes * channels))
    if _is_word(dtype, channels):
        spread = shuffle(builder, stored, (x * channels + c % channels for x in order for c in range(4)))
        words = Lanes(at.code, builder.bitcast(spread, ir.VectorType(I32, lanes)))
        return [(words >> 8 * c & 255).real() for c in range(channels)]
    return [
        widened(at.code, shuffle(builder, stored, (x * channels + c for x in order)), dtype) for c in range(channels)
    ]


def store_pixels(at: Lanes, dtype: np.dtype, pixel: Values, plane: int | None = None, saturate: bool = True) -> Values:
    """Stores a vector of pixels as ``dtype``. It returns an empty list, so that it can be a case of a ``switch``."""
    builder, lanes, channels = at.code.builder, pixel[0].value.type.count, len(pixel)
    if plane is None and _is_word(dtype, channels):
        # After this addition a float's step is 1, and its low 24 bits are the rounded level.
        first, *others = ((clamp(value, 0, 255) + 2.0**23).bits() for value in pixel)
        words = functools.reduce(lambda word, c: word | others[c] << 8 * (c + 1), range(channels - 1), first & 255)
        stored = builder.bitcast(words.value, ir.VectorType(I8, 4 * lanes))
        write(builder, at.value, shuffle(builder, stored, (4 * x + c for x in range(lanes) for c in range(channels))))
        return []
    parts = [conversions.narrow(builder, channel.value, dtype, saturate) for channel in pixel]
    if plane is None:
        order = (c * lanes + x for x in range(lanes) for c in range(channels))
        write(builder, at.value, shuffle(builder, concatenate(builder, parts), order))
    else:
        for c, part in enumerate(parts):
            write(builder, at.value, part, c * plane)
    return []
