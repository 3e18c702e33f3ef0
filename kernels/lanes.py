"""Arithmetic that is written once, in plain Python, and becomes vector code on the CPU and scalar code on CUDA.

A function of ``Lanes`` runs while a kernel is compiled, and each operation on them writes one LLVM instruction. So
Python's own ``if`` chooses what is compiled and its ``for`` unrolls, while ``switch`` and ``loop`` branch and loop when
the kernel runs. Nothing is fused or reordered unless it says ``fma``, so every kernel that holds such a function gets
the same bits from it.

Floats are float32, except the pixels of a float64 image. As in NumPy, an operation on both kinds gives float64.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np
from llvmlite import ir

from arraykit.kernels.elements import F32, F64, I32, I64, Conversions, constant, like

Number: TypeAlias = "Lanes | float"
Values: TypeAlias = list["Lanes"]


class Code:
    """Writes the instructions of ``Lanes``.

    ``CpuCode`` and ``CudaCode`` implement those that differ between the devices.
    """

    conversions: ClassVar[Conversions]

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.builder = builder

    def compute(self, operation: str, *values: ir.Value) -> ir.Value:
        """``mul``, ``div``, ``fma``, ``sqrt``, ``floor`` or ``rint`` of floats."""
        raise NotImplementedError

    def pointer(self, address: ir.Value, pointee: ir.Type) -> ir.Value:
        raise NotImplementedError

    def load(self, address: "Lanes", offset: int, element: ir.Type = F32) -> "Lanes":
        """Loads one value for all lanes. The memory must not change while the kernel runs."""
        value = self.builder.load(self.pointer((address + offset).value, element), align=4)
        value.set_metadata("invariant.load", self.builder.module.add_metadata([]))
        return Lanes(self, value)

    def number(self, value: float) -> "Lanes":
        return Lanes(self, ir.Constant(F32 if isinstance(value, float) else I32, value))


def _element(value: ir.Value) -> ir.Type:
    return getattr(value.type, "element", value.type)


def _spread(builder: ir.IRBuilder, value: ir.Value, model: ir.Value) -> ir.Value:
    """A scalar, in each of the lanes that ``model`` has."""
    if isinstance(value.type, ir.VectorType) or not isinstance(model.type, ir.VectorType):
        return value
    single = builder.insert_element(ir.Constant(ir.VectorType(value.type, 1), None), value, I32(0))
    return builder.shuffle_vector(single, single, ir.Constant(like(model, I32), None))


def _matched(*operands: Any) -> tuple[Code, list[ir.Value]]:
    """Returns the operands with the same number of lanes.

    A Python number takes the type of the last ``Lanes`` among them.
    """
    if any(isinstance(operand, Lanes) and operand.is_double for operand in operands):
        operands = tuple(operand.double() if isinstance(operand, Lanes) else operand for operand in operands)
    given = [operand for operand in operands if isinstance(operand, Lanes)]
    code, element = given[0].code, _element(given[-1].value)
    widest = max((operand.value for operand in given), key=lambda value: getattr(value.type, "count", 0))
    number = float if element in (F32, F64) else lambda value: (value.__index__() + 2**31) % 2**32 - 2**31
    values = (x.value if isinstance(x, Lanes) else ir.Constant(element, number(x)) for x in operands)
    return code, [_spread(code.builder, value, widest) for value in values]


def _binary(of_floats: str, of_integers: str, swapped: bool = False) -> Callable[["Lanes", Number], "Lanes"]:
    def operation(a: "Lanes", b: Number) -> "Lanes":
        code, values = _matched(b, a) if swapped else _matched(a, b)
        if _element(a.value) not in (F32, F64):
            return Lanes(code, getattr(code.builder, of_integers)(*values))
        is_plain = of_floats in ("fadd", "fsub")
        return Lanes(code, getattr(code.builder, of_floats)(*values) if is_plain else code.compute(of_floats, *values))

    return operation


def _comparison(symbol: str) -> Callable[["Lanes", Number], "Lanes"]:
    def operation(a: "Lanes", b: Number) -> "Lanes":
        code, values = _matched(a, b)
        compare = code.builder.fcmp_ordered if _element(a.value) in (F32, F64) else code.builder.icmp_signed
        return Lanes(code, compare(symbol, *values))

    return operation


class Lanes:
    """A value in a kernel: a float, an int32 or a truth value for each of the pixels at hand, or one for them all.

    Addresses are int64. Python's operators work on ``Lanes``, and on ``Lanes`` with plain numbers.
    """

    def __init__(self, code: Code, value: ir.Value) -> None:
        self.code, self.value = code, value

    __add__ = __radd__ = _binary("fadd", "add")
    __mul__ = __rmul__ = _binary("mul", "mul")
    __sub__, __rsub__ = _binary("fsub", "sub"), _binary("fsub", "sub", swapped=True)
    __truediv__, __rtruediv__ = _binary("div", ""), _binary("div", "", swapped=True)
    __and__, __or__, __xor__ = _binary("", "and_"), _binary("", "or_"), _binary("", "xor")
    __lshift__, __rshift__ = _binary("", "shl"), _binary("", "lshr")
    __lt__, __le__, __gt__, __ge__, equals = map(_comparison, ("<", "<=", ">", ">=", "=="))

    def __bool__(self) -> bool:
        raise TypeError("its value is known only when the kernel runs; use where or switch")

    def __abs__(self) -> "Lanes":
        if not self.is_double:
            return (self.bits() & 0x7FFFFFFF).from_bits()
        bits = self._cast("bitcast", I64).value
        return Lanes(self.code, self.code.builder.and_(bits, constant(bits, 2**63 - 1)))._cast("bitcast", F64)

    @property
    def is_double(self) -> bool:
        return bool(_element(self.value) == F64)

    def double(self) -> "Lanes":
        """A float32 as float64. Anything else stays as it is."""
        return self._cast("fpext", F64) if _element(self.value) == F32 else self

    def single(self) -> "Lanes":
        """A float64 as float32. Anything else stays as it is."""
        return self._cast("fptrunc", F32) if self.is_double else self

    def _cast(self, instruction: str, element: ir.Type) -> "Lanes":
        return Lanes(self.code, getattr(self.code.builder, instruction)(self.value, like(self.value, element)))

    def real(self) -> "Lanes":
        """Converts integers to float32."""
        return self._cast("sitofp", F32)

    def integer(self) -> "Lanes":
        """Converts floats to int32, rounding towards zero. They must be in range."""
        return self._cast("fptosi", I32)

    def long(self) -> "Lanes":
        """Converts int32 to int64, for adding to an address."""
        return self._cast("sext", I64)

    def bits(self) -> "Lanes":
        """Returns the bits of the value as a float32, as an int32."""
        return self.single()._cast("bitcast", I32)

    def from_bits(self) -> "Lanes":
        return self._cast("bitcast", F32)

    def spread_as(self, model: "Lanes") -> "Lanes":
        """Repeats a single value in as many lanes as ``model`` has."""
        return Lanes(self.code, _spread(self.code.builder, self.value, model.value))

    def stored_as(self, dtype: np.dtype) -> "Lanes":
        """The float that would be loaded, had this one been stored as ``dtype``."""
        builder, conversions = self.code.builder, self.code.conversions
        return Lanes(self.code, conversions.widen(builder, conversions.narrow(builder, self.value, dtype), dtype, F32))

    def any(self) -> "Lanes":
        """Returns one truth value, which says whether any lane is true."""
        if not isinstance(self.value.type, ir.VectorType):
            return self
        packed = self.code.builder.bitcast(self.value, ir.IntType(self.value.type.count))
        return Lanes(self.code, self.code.builder.icmp_unsigned("!=", packed, packed.type(0)))


def _computed(operation: str) -> Callable[..., Lanes]:
    def function(*operands: Number) -> Lanes:
        code, values = _matched(*operands)
        return Lanes(code, code.compute(operation, *values))

    return function


fma, sqrt, floor, rint = map(_computed, ("fma", "sqrt", "floor", "rint"))


def where(condition: Lanes, a: Number, b: Number) -> Lanes:
    """Returns ``a`` where ``condition`` is true, and otherwise ``b``. At least one of those two must be ``Lanes``."""
    code, values = _matched(condition, a, b)
    return Lanes(code, code.builder.select(*values))


def shifted(value: Lanes, places: int) -> Lanes:
    """Shifts a signed integer right, which rounds down. The operator ``>>`` treats its operand as unsigned."""
    return Lanes(value.code, value.code.builder.ashr(value.value, constant(value.value, places)))


def minimum(a: Lanes, b: Number) -> Lanes:
    return where(a < b, a, b)


def maximum(a: Lanes, b: Number) -> Lanes:
    return where(a > b, a, b)


def clamp(value: Lanes, low: Number, high: Number) -> Lanes:
    """Limits ``value`` to a range. NaN gives ``low``."""
    return minimum(maximum(value, low), high)


def limit(value: Lanes, low: Number, high: Number) -> Lanes:
    """As ``clamp``, but NaN stays NaN."""
    return where(value > high, high, where(value < low, low, value))


def mix(a: Number, b: Lanes, share: Number) -> Lanes:
    """Interpolates linearly, from ``a`` where ``share`` is 0 to ``b`` where it is 1."""
    return fma(b - a, share, a)


def switch(index: Lanes, *cases: Callable[[], Values]) -> Values:
    """Runs only the case number ``index``, and returns its values.

    ``index`` is one integer or truth value for all lanes.
    """
    builder = index.code.builder
    blocks, end = [builder.append_basic_block() for _ in cases], builder.append_basic_block()
    jump = builder.switch(index.value, blocks[0])
    results = []
    for number, (block, case) in enumerate(zip(blocks, cases, strict=True)):
        if number:
            jump.add_case(index.value.type(number), block)
        builder.position_at_end(block)
        results.append((list(case()), builder.block))
    is_double = any(value.is_double for values, _ in results for value in values)
    for values, block in results:
        builder.position_at_end(block)
        if is_double:
            values[:] = [value.double() for value in values]
        builder.branch(end)
    builder.position_at_end(end)
    merged = [builder.phi(value.value.type) for value in results[0][0]]
    for values, block in results:
        for phi, value in zip(merged, values, strict=True):
            phi.add_incoming(value.value, block)
    return [Lanes(index.code, phi) for phi in merged]


def loop(count: Lanes, state: Values, body: Callable[[Lanes, Values], Values]) -> Values:
    """``state = body(index, state)`` for each index below ``count``, which is one for all lanes."""
    code, builder = count.code, count.code.builder
    before, head, inside, end = builder.block, *(builder.append_basic_block() for _ in range(3))
    builder.branch(head)
    builder.position_at_end(head)
    starts = [count.value.type(0), *(each.value for each in state)]
    index, *carried = phis = [Lanes(code, builder.phi(value.type)) for value in starts]
    builder.cbranch((index < count).value, inside, end)
    builder.position_at_end(inside)
    for phi, start, following in zip(phis, starts, [index + 1, *body(index, carried)], strict=True):
        phi.value.add_incoming(start, before)
        phi.value.add_incoming(following.value, builder.block)
    builder.branch(head)
    builder.position_at_end(end)
    return carried


def _polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    """Evaluates a polynomial whose constant coefficient comes first."""
    total = fma(x, coefficients[-1], coefficients[-2])
    for coefficient in coefficients[-3::-1]:
        total = fma(total, x, coefficient)
    return total


def exp2(x: Lanes) -> Lanes:
    """Returns ``2**x``, within a relative 3e-7. ``x`` is clamped to between -126 and 126."""
    x = clamp(x, -126, 126)
    whole = rint(x)
    power = _polynomial(x - whole, [math.log(2) ** n / math.factorial(n) for n in range(7)])
    return power * (whole.integer() + 127 << 23).from_bits()


def log2(x: Lanes) -> Lanes:
    """Returns the binary logarithm of a positive number."""
    exponent = (x.bits() + (0x3F800000 - 0x3F3504F3) >> 23) - 127  # leaves a fraction within sqrt(2) of 1
    fraction = (x.bits() - (exponent << 23)).from_bits()
    s = (fraction - 1) / (fraction + 1)
    return fma(s, _polynomial(s * s, [2 / math.log(2) / n for n in (1, 3, 5, 7)]), exponent.real())


def sinpi(x: Lanes) -> Lanes:
    """``sin(pi * x)``."""
    whole = rint(x)
    rest = ((x - whole).bits() ^ whole.integer() << 31).from_bits()
    return rest * _polynomial(rest * rest, [(-1) ** (n // 2) * math.pi**n / math.factorial(n) for n in range(1, 13, 2)])


def atan2(y: Lanes, x: Lanes) -> Lanes:
    """The angle of the point (x, y), within 3e-7, from -pi to pi. The origin has 0."""
    is_steep = abs(y) > abs(x)
    near, far = where(is_steep, abs(x), abs(y)), where(is_steep, abs(y), abs(x))
    is_wide = near > far * math.tan(math.pi / 8)  # then the angle is measured from the diagonal
    slope = where(is_wide, near - far, near) / where(is_wide, near + far, where(far.equals(0), 1, far))
    angle = slope * _polynomial(slope * slope, [(-1) ** n / (2 * n + 1) for n in range(8)])
    angle = where(is_wide, angle + math.pi / 4, angle)
    angle = where(is_steep, math.pi / 2 - angle, angle)
    angle = where(x < 0, math.pi - angle, angle)
    return where(y < 0, 0 - angle, angle)
