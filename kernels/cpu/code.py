"""``Lanes`` on the CPU: the instructions, and loading and storing a vector of pixels."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from arraykit.kernels.cpu.elements import conversions, suffix
from arraykit.kernels.cpu.vectors import concatenate, define, float32_lanes, read, shuffle, write
from arraykit.kernels.elements import F32, I32, Intrinsic, call, stored_type
from arraykit.kernels.lanes import Code, Lanes, Values


def pixel_lanes() -> int:
    return max(float32_lanes(), 8)


class CpuCode(Code):
    conversions = conversions

    def compute(self, operation: str, *values: ir.Value) -> ir.Value:
        if operation in ("mul", "div"):
            return getattr(self.builder, f"f{operation}")(*values)
        kind = values[0].type
        name = "fmuladd" if operation == "fma" else operation
        return call(self.builder, f"llvm.{name}.{suffix(kind) if kind != F32 else 'f32'}", kind, *values)

    def pointer(self, address: ir.Value, pointee: ir.Type) -> ir.Value:
        return self.builder.inttoptr(address, pointee.as_pointer())


def traced(signature: Any, function: Callable[..., Lanes | None]) -> Intrinsic:
    """A function for kernels, from one of ``Lanes``."""

    def emit(builder: ir.IRBuilder, *values: ir.Value) -> ir.Value | None:
        code = CpuCode(builder)
        result = function(*(Lanes(code, value) for value in values))
        return None if result is None else result.value

    return define(signature, emit)


def columns_from(x: Lanes) -> Lanes:
    """``x`` in the first lane, and one more in each of the others."""
    return x + Lanes(x.code, ir.Constant(ir.VectorType(I32, pixel_lanes()), list(range(pixel_lanes()))))


def widened(code: Code, stored: ir.Value, dtype: np.dtype) -> Lanes:
    return Lanes(code, conversions.widen(code.builder, stored, dtype, F32))


def load_pixels(at: Lanes, dtype: np.dtype, channels: int, plane: Lanes | None = None, mirror: bool = False) -> Values:
    """A vector of pixels: interleaved, or with ``plane`` bytes between channels."""
    builder, lanes = at.code.builder, pixel_lanes()
    order = range(lanes)[:: -1 if mirror else 1]
    if plane is None:
        stored = read(builder, at.value, ir.VectorType(stored_type(dtype), lanes * channels))
        parts = [shuffle(builder, stored, (x * channels + c for x in order)) for c in range(channels)]
    else:
        row = ir.VectorType(stored_type(dtype), lanes)
        parts = [shuffle(builder, read(builder, (at + plane * c).value, row), order) for c in range(channels)]
    return [widened(at.code, part, dtype) for part in parts]


def store_pixels(at: Lanes, dtype: np.dtype, pixel: Values, plane: int | None = None) -> Values:
    """Returns no values, so that it can be a case of a ``switch``."""
    builder, lanes = at.code.builder, pixel_lanes()
    parts = [conversions.narrow(builder, channel.value, dtype) for channel in pixel]
    if plane is None:
        order = (c * lanes + x for x in range(lanes) for c in range(len(pixel)))
        write(builder, at.value, shuffle(builder, concatenate(builder, parts), order))
    else:
        for c, part in enumerate(parts):
            write(builder, at.value, part, c * plane)
    return []
