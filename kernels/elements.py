"""LLVM code, for scalars and vectors, that converts between a stored dtype and the arithmetic's floats."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np
from llvmlite import ir
from numba.core import cgutils

from arraykit.device import BFLOAT16

Intrinsic: TypeAlias = Callable[..., Any]
"""A function that only kernels can call."""

FLOAT32, FLOAT64 = np.dtype("float32"), np.dtype("float64")

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F16, F32, F64 = ir.HalfType(), ir.FloatType(), ir.DoubleType()


def pixel_precision(dtype: np.dtype) -> np.dtype:
    """The dtype of the arithmetic on images of ``dtype``: float64 for float64, and otherwise float32."""
    return FLOAT64 if dtype == FLOAT64 else FLOAT32


def stored_type(dtype: np.dtype) -> ir.Type:
    """Returns the LLVM type in which an element is loaded and stored. The 16-bit floats are held as integers."""
    return {"float32": F32, "float64": F64}.get(dtype.name) or ir.IntType(8 * dtype.itemsize)


def like(value: ir.Value, element: ir.Type) -> ir.Type:
    """Returns the type ``element``, as a vector if ``value`` is one, with as many lanes."""
    return ir.VectorType(element, value.type.count) if isinstance(value.type, ir.VectorType) else element


def constant(value: ir.Value, number: float) -> ir.Constant:
    """``number``, in ``value``'s type."""
    is_vector = isinstance(value.type, ir.VectorType)
    return ir.Constant(value.type, [number] * value.type.count if is_vector else number)


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    function_type = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), arguments)


def shift_rounding(builder: ir.IRBuilder, bits: ir.Value, places: int) -> ir.Value:
    """``bits >> places``, to nearest and half to even."""
    odd = builder.and_(builder.lshr(bits, constant(bits, places)), constant(bits, 1))
    biased = builder.add(builder.add(bits, constant(bits, (1 << places - 1) - 1)), odd)
    return builder.lshr(biased, constant(bits, places))


def _as_float(builder: ir.IRBuilder, value: ir.Value, element: ir.Type) -> ir.Value:
    if value.type == like(value, element):
        return value
    return (builder.fpext if element == F64 else builder.fptrunc)(value, like(value, element))


def _saturated(builder: ir.IRBuilder, value: ir.Value, dtype: np.dtype) -> ir.Value:
    """``value``, limited to the finite range of the float ``dtype``. Infinities and NaN stay as they are."""
    own = FLOAT32 if value.type == like(value, F32) else FLOAT64
    if dtype.itemsize >= own.itemsize:
        return value
    most, infinity = np.array([ml_dtypes.finfo(dtype).max, np.inf], own).view(f"i{own.itemsize}").tolist()
    bits = builder.bitcast(value, like(value, ir.IntType(8 * own.itemsize)))
    magnitude = builder.and_(bits, constant(bits, 2 ** (8 * own.itemsize - 1) - 1))
    excess = builder.sub(magnitude, constant(bits, most))  # as unsigned, it is huge for a value within the range
    is_over = builder.icmp_unsigned("<", excess, constant(bits, infinity - most))
    return builder.bitcast(builder.select(is_over, builder.sub(bits, excess), bits), value.type)


class Conversions(NamedTuple):
    """Converts between stored dtypes and floats.

    The CPU and CUDA each supply three conversions with their own instructions.
    """

    half_to_float: Callable[[ir.IRBuilder, ir.Value], ir.Value]
    float_to_half: Callable[[ir.IRBuilder, ir.Value], ir.Value]
    float_to_integer: Callable[[ir.IRBuilder, ir.Value, np.dtype], ir.Value]
    """Rounds half to even and saturates. NaN gives 0."""

    def widen(self, builder: ir.IRBuilder, stored: ir.Value, dtype: np.dtype, element: ir.Type) -> ir.Value:
        """Converts loaded elements of ``dtype`` to floats of the type ``element``."""
        if dtype.kind in "biu":
            return (builder.sitofp if dtype.kind == "i" else builder.uitofp)(stored, like(stored, element))
        if dtype == np.float16:
            stored = self.half_to_float(builder, stored)
        elif dtype == BFLOAT16:
            bits = builder.zext(stored, like(stored, I32))
            stored = builder.bitcast(builder.shl(bits, constant(bits, 16)), like(stored, F32))
        return _as_float(builder, stored, element)

    def narrow(self, builder: ir.IRBuilder, value: ir.Value, dtype: np.dtype, saturate: bool = True) -> ir.Value:
        """Converts floats to the stored form of ``dtype``. Without ``saturate``, too large a float becomes infinite."""
        if dtype.kind in "iu":
            return self.float_to_integer(builder, value, dtype)
        if saturate:
            value = _saturated(builder, value, dtype)
        value = _as_float(builder, value, F64 if dtype == FLOAT64 else F32)
        if dtype == np.float16:
            return self.float_to_half(builder, value)
        if dtype != BFLOAT16:
            return value
        bits = builder.bitcast(value, like(value, I32))
        is_nan = builder.fcmp_unordered("!=", value, value)
        rounded = builder.select(is_nan, constant(bits, 0x7FC0), shift_rounding(builder, bits, 16))
        return builder.trunc(rounded, like(value, I16))
