"""From coefficients to RGB, in vectors. Every constant and rounding is libjpeg's, so that the bytes are too."""

import functools
from typing import Any, Self

import numpy as np
from llvmlite import ir
from numba.core import types

from arraykit.kernels.cpu.vectors import concatenate, define, read, repeat, shuffle, write
from arraykit.kernels.elements import I8, I16, I32, Intrinsic, constant, like
from arraykit.kernels.jpeg import BLUE_FROM_CB, GREEN_FROM_CB, GREEN_FROM_CR, RED_FROM_CR, butterflies

PAIR_BYTES = 256
"""The int16 coefficients of two blocks that lie side by side."""

RUN = 32
"""The pixels that ``to_rgb`` makes at once."""

# The bound on values between the transform's two passes. libjpeg-turbo's vector code adds two of them in 16 bits.
# Those of a picture stay within 4,096, and within 12,000 after the coarsest quantization.
_HALFWAY_LIMIT = 1 << 14

_INT = types.int64


class _Vector:
    """A vector of integers, with operators that write the code."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.value = builder, value

    def _with(self, instruction: str, other: Any) -> Self:
        operand = constant(self.value, other) if isinstance(other, int) else other.value
        return type(self)(self.builder, getattr(self.builder, instruction)(self.value, operand))

    def __add__(self, other: Any) -> Self:
        return self._with("add", other)

    def __sub__(self, other: Any) -> Self:
        return self._with("sub", other)

    def __mul__(self, other: Any) -> Self:
        return self._with("mul", other)

    def __rshift__(self, places: int) -> Self:
        return self._with("ashr", places)

    def clamped(self, low: int = 0, high: int = 255, element: ir.Type = I8) -> ir.Value:
        value = self.value
        for comparison, limit in ((">", constant(value, low)), ("<", constant(value, high))):
            value = self.builder.select(self.builder.icmp_signed(comparison, value, limit), value, limit)
        return self.builder.trunc(value, like(value, element))


def _weights() -> list[list[int]]:
    """The weight of each of eight coefficients in each of the first four samples of the inverse DCT."""
    return np.add(*butterflies(list(np.eye(8, dtype=int)))).tolist()


def _interleaved(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, half: int) -> ir.Value:
    """The left (0) or right (1) half of each block's row, from ``a`` and ``b`` by turns."""
    lanes = (row + block + 4 * half + x for block in (0, 8) for x in range(4) for row in (0, 16))
    return shuffle(builder, a, lanes, b)


def _weighted(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, half: int, weights: list[int]) -> _Vector:
    """A weighted sum of two rows of int16, as int32, for which CPUs have one instruction. ``half`` is as above."""
    wide = ir.VectorType(I32, 16)
    products = builder.mul(builder.sext(_interleaved(builder, a, b, half), wide), ir.Constant(wide, weights * 8))
    return _Vector(builder, builder.add(*(shuffle(builder, products, range(i, 16, 2)) for i in (0, 1))))


def _joined(builder: ir.IRBuilder, left: _Vector, right: _Vector) -> ir.Value:
    """The row of int16 that has these two halves. It saturates."""
    order = [half + block + x for block in (0, 4) for half in (0, 8) for x in range(4)]
    return shuffle(builder, left.clamped(-32768, 32767, I16), order, right.clamped(-32768, 32767, I16))


def _transposed(builder: ir.IRBuilder, rows: list[ir.Value]) -> list[ir.Value]:
    for _ in range(3):
        rows = [_interleaved(builder, rows[row], rows[row + 4], half) for row in range(4) for half in (0, 1)]
    return rows


def _inverse_dct(builder: ir.IRBuilder, rows: list[ir.Value], places: int, level: int) -> list[ir.Value]:
    """Transforms the columns of a pair of blocks. The result is descaled by ``places`` and raised by ``level``.

    Rows are int16, and results saturate.
    """

    def of_half(half: int) -> list[_Vector]:
        def weighted(weights: list[int], a: int, b: int) -> _Vector:
            return _weighted(builder, rows[a], rows[b], half, [weights[a], weights[b]])

        weights, bias = _weights(), (1 << places - 1) + (level << places)
        difference = weighted(weights[1], 0, 4) + bias
        # Weighted like the others, the total would be compiled to shifts and a horizontal sum, which are slower.
        both = builder.bitcast(_interleaved(builder, rows[0], rows[4], half), ir.VectorType(I32, 8))
        total = difference + (_Vector(builder, builder.and_(both, constant(both, -1 << 16))) >> 2)
        near, far = (weighted(row, 2, 6) for row in weights[:2])
        even = total + near, difference + far, difference - far, total - near
        pairs = [(a, weighted(row, 1, 5) + weighted(row, 3, 7)) for a, row in zip(even, weights, strict=True)]
        return [(a + b) >> places for a, b in pairs] + [(a - b) >> places for a, b in reversed(pairs)]

    return [_joined(builder, left, right) for left, right in zip(of_half(0), of_half(1), strict=True)]


def _transform_pair(
    builder: ir.IRBuilder, target: ir.Value, pitch: ir.Value, pair: ir.Value, quantizer: ir.Value
) -> ir.Value:
    rows = []
    for row in range(8):
        stored = read(builder, pair, ir.VectorType(I16, 16), 32 * row)
        write(builder, pair, constant(stored, 0), 32 * row)
        rows.append(builder.mul(stored, read(builder, quantizer, stored.type, 32 * row)))
    rows = _inverse_dct(builder, rows, 11, 0)
    signs = functools.reduce(builder.or_, (builder.add(row, constant(row, _HALFWAY_LIMIT)) for row in rows))
    beyond = builder.bitcast(builder.icmp_signed("<", signs, constant(signs, 0)), I16)
    for row in _transposed(builder, _inverse_dct(builder, _transposed(builder, rows), 18, 128)):
        write(builder, target, _Vector(builder, row).clamped())
        target = builder.add(target, pitch)
    return builder.icmp_unsigned("==", beyond, I16(0))


transform_pair = define(types.boolean(_INT, _INT, _INT, _INT), _transform_pair)
"""``transform_pair(target, pitch, pair, quantizer)`` writes 8 rows of 16 samples, and leaves the coefficients zero.

It returns False if the coefficients are so large that libjpeg-turbo may overflow on them.
"""


def _samples(builder: ir.IRBuilder, address: ir.Value, count: int, offset: int = 0) -> _Vector:
    return _Vector(
        builder, builder.zext(read(builder, address, ir.VectorType(I8, count), offset), ir.VectorType(I16, count))
    )


def _upsampled(builder: ir.IRBuilder, near: ir.Value, far: ir.Value, bias: ir.Value, across: int) -> _Vector:
    """Three parts of the nearer sample to one of the farther, down and then across."""
    count = RUN // across

    def down(offset: int) -> _Vector:
        return _samples(builder, near, count, offset) * 3 + _samples(builder, far, count, offset)

    first, second = (
        _Vector(builder, repeat(builder, builder.trunc(part, I16), count))
        for part in (builder.and_(bias, bias.type(0xFF)), builder.lshr(bias, bias.type(8)))
    )
    if across == 1:
        return (down(0) + first) >> 2
    left, right = (down(0) * 3 + down(-1) + first) >> 4, (down(0) * 3 + down(1) + second) >> 4
    return _Vector(builder, shuffle(builder, left.value, (x // 2 + x % 2 * count for x in range(RUN)), right.value))


def _scaled(x: _Vector, factor: int) -> _Vector:
    """``x * factor + 32768 >> 16`` for int16 of up to 14 bits, in a form that needs no wider lanes."""
    builder, whole = x.builder, round(factor / 65536)
    wide = _Vector(builder, builder.sext((x + x).value, like(x.value, I32))) * (factor - (whole << 16)) >> 16
    return (_Vector(builder, builder.trunc(wide.value, x.value.type)) + 1 >> 1) + x * whole


def _green_offset(cb: _Vector, cr: _Vector) -> _Vector:
    builder, weights, rows = cb.builder, [GREEN_FROM_CB, GREEN_FROM_CR + 65536], []
    for first in range(0, RUN, 16):
        a, b = (shuffle(builder, each.value, range(first, first + 16)) for each in (cb, cr))
        rows.append(_joined(builder, *(_weighted(builder, a, b, half, weights) + 32768 >> 16 for half in (0, 1))))
    return _Vector(builder, concatenate(builder, rows)) - cr


def rgb_maker(across: int) -> Intrinsic:
    """``to_rgb(target, luma, near, far, plane, bias, bgr)``, for colour that is halved across or not.

    ``near`` and ``far`` are rows of Cb, and Cr lies ``plane`` further on. ``bias`` has the rounding of even and of
    odd pixels, a byte each.
    """

    def to_rgb(builder: ir.IRBuilder, target: ir.Value, luma: ir.Value, *arguments: ir.Value) -> None:
        near, far, plane, bias, bgr = arguments
        blue_rows, red_rows = (near, far), (builder.add(near, plane), builder.add(far, plane))
        cb, cr = (_upsampled(builder, *rows, bias, across) - 128 for rows in (blue_rows, red_rows))
        offsets = _scaled(cr, RED_FROM_CR), _green_offset(cb, cr), _scaled(cb, BLUE_FROM_CB)
        y = _samples(builder, luma, RUN)
        red, green, blue = ((y + offset).clamped() for offset in offsets)
        planes = concatenate(builder, [builder.select(bgr, blue, red), green, builder.select(bgr, red, blue)])
        write(builder, target, shuffle(builder, planes, (c * RUN + x for x in range(RUN) for c in range(3))))

    return define(types.void(*[_INT] * 6, types.boolean), to_rgb)
