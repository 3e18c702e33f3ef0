"""Loads and stores for CUDA kernels, of any dtype and up to 16 bytes wide.

A place is ``(base, offset)`` in bytes. The base is an address in global memory, or a shared array.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.cuda.extending import intrinsic

from arraykit.kernels.elements import (
    F32,
    F64,
    FLOAT32,
    I8,
    I16,
    I32,
    I64,
    Conversions,
    Intrinsic,
    pixel_precision,
    stored_type,
)

PIECE = 16
"""The bytes of the widest load or store, which must be aligned. The CUDA kernels call that many bytes a *piece*."""

GLOBAL = 1
_REGISTERS = {I16: "h", I32: "r", I64: "l", F32: "f", F64: "d"}


def ptx(builder: ir.IRBuilder, instruction: str, result: ir.Type, *values: ir.Value) -> ir.Value:
    """Writes one PTX instruction on ``values``, as inline assembly, and returns its result."""
    kinds = [value.type for value in values]
    constraints = "=" + ",".join(_REGISTERS[kind] for kind in (result, *kinds))
    text = f"{instruction} {', '.join(f'${place}' for place in range(len(values) + 1))};"
    return builder.asm(ir.FunctionType(result, kinds), text, constraints, values, False)


def _float_to_integer(builder: ir.IRBuilder, value: ir.Value, dtype: np.dtype) -> ir.Value:
    bits = 8 * dtype.itemsize
    instruction = f"cvt.rni.{'s' if dtype.kind == 'i' else 'u'}{bits}.{value.type.intrinsic_name}"
    result = ptx(builder, instruction, ir.IntType(max(bits, 32)), value)
    if value.type == F64:  # only from float32 does the instruction take NaN to 0
        result = builder.select(builder.fcmp_ordered("==", value, value), result, result.type(0))
    return builder.trunc(result, stored_type(dtype))


conversions = Conversions(
    lambda builder, half: ptx(builder, "cvt.f32.f16", F32, half),
    lambda builder, value: ptx(builder, "cvt.rn.f16.f32", I16, value),
    _float_to_integer,
)


def _pointer(context: Any, builder: ir.IRBuilder, kind: Any, place: Any, to: ir.Type) -> ir.Value:
    base, offset = place
    if isinstance(kind, types.Array):
        start = builder.bitcast(context.make_array(kind)(context, builder, base).data, I8.as_pointer())
    else:
        start = builder.inttoptr(base, I8.as_pointer(GLOBAL))
    return builder.bitcast(builder.gep(start, [offset]), to.as_pointer(start.type.addrspace))


def _alignment(dtype: np.dtype, count: int) -> int:
    return min(dtype.itemsize * count, PIECE)


def loader(dtype: np.dtype, count: int = 1, precision: np.dtype | None = FLOAT32) -> Intrinsic:
    """Makes ``load(base, offset)``, which gives a tuple of ``count`` elements.

    They are floats of ``precision``, or with None are as stored.
    """
    result = types.UniTuple(from_dtype(precision or dtype), count)
    stored = ir.VectorType(stored_type(dtype), count)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        place = _pointer(context, builder, signature.args[0], arguments, stored)
        vector = builder.load(place, align=_alignment(dtype, count))
        values = [builder.extract_element(vector, I32(lane)) for lane in range(count)]
        if precision is not None:
            values = [conversions.widen(builder, value, dtype, stored_type(precision)) for value in values]
        return context.make_tuple(builder, result, values)

    return intrinsic(lambda _, base, offset: (result(base, types.int64), emit))


def storer(dtype: np.dtype, count: int = 1, precision: np.dtype | None = FLOAT32, saturate: bool = True) -> Intrinsic:
    """Makes ``store(base, offset, values)``, which stores the first ``count`` of a tuple.

    They are converted as by ``Conversions.narrow``.
    """
    stored = ir.VectorType(stored_type(dtype), count)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        base, offset, values = arguments
        vector = ir.Constant(stored, ir.Undefined)
        for lane in range(count):
            value = builder.extract_value(values, lane)
            value = value if precision is None else conversions.narrow(builder, value, dtype, saturate)
            vector = builder.insert_element(vector, value, I32(lane))
        place = _pointer(context, builder, signature.args[0], (base, offset), stored)
        builder.store(vector, place, align=_alignment(dtype, count))

    def typer(_: Any, base: Any, offset: Any, values: Any) -> Any:
        return types.void(base, types.int64, types.UniTuple(from_dtype(precision or dtype), len(values))), emit

    return intrinsic(typer)


def copier(nbytes: int) -> Intrinsic:
    """Makes ``copy(target, target_offset, source, source_offset)``, which moves ``nbytes`` in one access."""
    moved = ir.VectorType(I32, nbytes // 4) if nbytes > 8 else ir.IntType(8 * nbytes)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        target, source = (_pointer(context, builder, signature.args[i], arguments[i : i + 2], moved) for i in (0, 2))
        builder.store(builder.load(source, align=nbytes), target, align=nbytes)

    return intrinsic(lambda _, target, to, source, at: (types.void(target, types.int64, source, types.int64), emit))


def rounder(dtype: np.dtype) -> Intrinsic:
    """Makes ``round(value)``, which gives the float that would be loaded had ``value`` been stored as ``dtype``."""
    real = from_dtype(pixel_precision(dtype))

    def emit(_: Any, builder: ir.IRBuilder, __: Any, arguments: Any) -> ir.Value:
        return conversions.widen(builder, conversions.narrow(builder, arguments[0], dtype), dtype, arguments[0].type)

    return intrinsic(lambda _, value: (real(real), emit))


@intrinsic
def add_to_long(_: Any, address: Any, amount: Any) -> Any:
    """Adds to the int64 at that address in global memory, atomically."""

    def emit(_: Any, builder: ir.IRBuilder, __: Any, arguments: Any) -> None:
        builder.atomic_rmw("add", builder.inttoptr(arguments[0], I64.as_pointer(GLOBAL)), arguments[1], "monotonic")

    return types.void(types.int64, types.int64), emit


copy_piece, copy_byte = copier(PIECE), copier(1)
load_words = loader(np.dtype("int32"), 4, None)
load_longs = loader(np.dtype("int64"), 2, None)
