"""The conversions between dtypes that use the CPU's own instructions."""

import platform

import numpy as np
from llvmlite import ir

from arraykit.kernels.cpu.compile import has_feature
from arraykit.kernels.elements import (
    F16,
    F32,
    I16,
    I32,
    I64,
    Conversions,
    call,
    constant,
    like,
    shift_rounding,
    stored_type,
)


def suffix(vector_type: ir.VectorType) -> str:
    """How LLVM spells the type in the name of an overloaded intrinsic."""
    return f"v{vector_type.count}{vector_type.element.intrinsic_name}"


def _native_half() -> bool:
    """Returns whether the CPU converts float16 itself.

    If not, LLVM would call a library that Numba does not link, and crash.
    """
    return has_feature("f16c") or platform.machine() in ("aarch64", "arm64")


def _half_to_float(builder: ir.IRBuilder, half: ir.Value) -> ir.Value:
    if _native_half():
        return builder.fpext(builder.bitcast(half, like(half, F16)), like(half, F32))
    bits = builder.zext(half, like(half, I32))
    sign = builder.shl(builder.and_(bits, constant(bits, 0x8000)), constant(bits, 16))
    moved = builder.shl(builder.and_(bits, constant(bits, 0x7FFF)), constant(bits, 13))
    unscaled = builder.bitcast(moved, like(half, F32))
    finite = builder.bitcast(builder.fmul(unscaled, constant(unscaled, 2.0**112)), bits.type)
    special = builder.icmp_unsigned(">=", moved, constant(bits, 0x7C00 << 13))
    magnitude = builder.select(special, builder.or_(moved, constant(bits, 0x7F800000)), finite)
    return builder.bitcast(builder.or_(magnitude, sign), unscaled.type)


def _float_to_half(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    if _native_half():
        return builder.bitcast(builder.fptrunc(value, like(value, F16)), like(value, I16))
    bits = builder.bitcast(value, like(value, I32))
    sign = builder.and_(builder.lshr(bits, constant(bits, 16)), constant(bits, 0x8000))
    size = builder.and_(bits, constant(bits, 0x7FFFFFFF))
    # Adding 0.5 rounds to multiples of 2^-24, which is the step of float16's subnormals.
    tiny = builder.fadd(builder.bitcast(size, value.type), constant(value, 0.5))
    result = builder.sub(builder.bitcast(tiny, bits.type), constant(bits, 0x3F000000))
    for least, encoded in (
        (0x38800000, shift_rounding(builder, builder.sub(size, constant(bits, 112 << 23)), 13)),
        (0x47800000, constant(bits, 0x7C00)),
        (0x7F800001, constant(bits, 0x7E00)),
    ):
        result = builder.select(builder.icmp_unsigned(">=", size, constant(bits, least)), encoded, result)
    return builder.trunc(builder.or_(result, sign), like(value, I16))


def _float_to_integer(builder: ir.IRBuilder, value: ir.Value, dtype: np.dtype) -> ir.Value:
    """Rounds half to even and saturates. NaN gives 0."""
    result_type = like(value, stored_type(dtype))
    if dtype.itemsize > 2:
        rounded = call(builder, f"llvm.rint.{suffix(value.type)}", value.type, value)
        name = f"llvm.fpto{'s' if dtype.kind == 'i' else 'u'}i.sat.{suffix(result_type)}.{suffix(value.type)}"
        return call(builder, name, result_type, rounded)
    if dtype.kind == "i":
        value = builder.select(builder.fcmp_ordered("==", value, value), value, constant(value, 0.0))
    for comparison, bound in ((">", np.iinfo(dtype).min), ("<", np.iinfo(dtype).max)):
        limit = constant(value, float(bound))
        value = builder.select(builder.fcmp_ordered(comparison, value, limit), value, limit)
    # After this addition the float's step is 1, so its low bits are the rounded integer.
    magic, bits = (1.5 * 2**23, I32) if value.type.element == F32 else (1.5 * 2**52, I64)
    shifted = builder.fadd(value, constant(value, magic))
    return builder.trunc(builder.bitcast(shifted, like(value, bits)), result_type)


conversions = Conversions(_half_to_float, _float_to_half, _float_to_integer)
