"""Explicit float vectors for Numba, where LLVM's vectoriser falls short.

They are LLVM's generic vectors, so one kernel compiles for AVX-512, AVX2, SSE2 and NEON alike. Memory is
named by address and need not be aligned.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from inspect import Parameter, Signature
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from arraykit.kernels.cpu.compile import has_feature
from arraykit.kernels.cpu.elements import conversions, suffix
from arraykit.kernels.elements import FLOAT32, I8, I32, Intrinsic, call, like, stored_type


def float32_lanes() -> int:
    """How many float32 values fill a register."""
    return 16 if has_feature("avx512f") else 8 if has_feature("avx") else 4


class Vector(types.Type):
    """A Numba type of ``lanes`` floats, with ``+``, ``-``, ``*`` and ``fma``.

    Its methods make functions for kernels.
    """

    def __init__(self, lanes: int, precision: np.dtype = FLOAT32) -> None:
        self.lanes, self.precision = lanes, precision
        super().__init__(f"{precision}x{lanes}")

    @property
    def llvm(self) -> ir.VectorType:
        return ir.VectorType(stored_type(self.precision), self.lanes)

    def loader(self, dtype: np.dtype) -> Intrinsic:
        """Makes ``load(address)``, which loads consecutive elements of ``dtype`` as a vector."""

        def load(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
            stored = read(builder, address, ir.VectorType(stored_type(dtype), self.lanes))
            return conversions.widen(builder, stored, dtype, self.llvm.element)

        return define(self(types.int64), load)

    def storer(self, dtype: np.dtype, saturate: bool = True) -> Intrinsic:
        """Makes ``store(address, vector)``, which stores as ``dtype``.

        Integers are rounded and saturated, and floats if asked.
        """

        def store(builder: ir.IRBuilder, address: ir.Value, value: ir.Value) -> None:
            write(builder, address, conversions.narrow(builder, value, dtype, saturate))

        return define(types.void(types.int64, self), store)

    def filler(self) -> Intrinsic:
        """Makes ``fill(scalar)``, which gives a vector with that value in every lane."""
        scalar = getattr(types, self.precision.name)
        return define(self(scalar), lambda builder, value: repeat(builder, value, self.lanes))

    def summer(self) -> Intrinsic:
        """Makes ``total(vector)``, which sums the lanes in a fixed order."""

        def total(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
            while (half := value.type.count // 2) > 0:
                low, high = (shuffle(builder, value, range(at, at + half)) for at in (0, half))
                value = builder.fadd(low, high)
            return builder.extract_element(value, I32(0))

        return define(getattr(types, self.precision.name)(self), total)

    def transposer(self) -> Intrinsic:
        """Makes ``transpose(target, source)``, which transposes a square of ``lanes`` consecutive vectors."""
        size = self.lanes * self.precision.itemsize

        def transpose(builder: ir.IRBuilder, target: ir.Value, source: ir.Value) -> None:
            rows = [read(builder, source, self.llvm, row * size) for row in range(self.lanes)]
            for row, value in enumerate(transposed(builder, rows)):
                write(builder, target, value, row * size)

        return define(types.void(types.int64, types.int64), transpose)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def _define_operator(operation: Callable[..., Any], instruction: str) -> None:
    type_callable(operation)(lambda _: lambda a, b: a if isinstance(a, Vector) and a == b else None)
    lower_builtin(operation, Vector, Vector)(lambda _, builder, __, ab: getattr(builder, instruction)(*ab))


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")


@intrinsic
def fma(_: Any, a: Vector, b: Vector, c: Vector) -> Any:
    """``a * b + c``, in one instruction where the CPU has it."""
    name = f"llvm.fmuladd.{suffix(a.llvm)}"
    return a(a, a, a), lambda _, builder, __, values: call(builder, name, a.llvm, *values)


def define(signature: Any, emit: Callable[..., ir.Value | None]) -> Intrinsic:
    """Makes a function that kernels can call. ``emit(builder, *arguments)`` writes its LLVM code at each call."""

    def function() -> None: ...

    def typer(*arguments: Any) -> Any:
        return signature

    # Numba takes the number of arguments from the typer's own parameters.
    names = (f"argument{i}" for i in range(len(signature.args)))
    vars(typer)["__signature__"] = Signature([Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in names])
    type_callable(function)(lambda _: typer)
    lower_builtin(function, *signature.args)(lambda _, builder, __, values: emit(builder, *values))
    return function


def pointer(builder: ir.IRBuilder, address: ir.Value, pointee: ir.Type, offset: int = 0) -> ir.Value:
    return builder.inttoptr(builder.add(address, address.type(offset)), pointee.as_pointer())


def read(builder: ir.IRBuilder, address: ir.Value, value_type: ir.Type, offset: int = 0) -> ir.Value:
    return builder.load(pointer(builder, address, value_type, offset), align=1)


def write(builder: ir.IRBuilder, address: ir.Value, value: ir.Value, offset: int = 0) -> None:
    builder.store(value, pointer(builder, address, value.type, offset), align=1)


class _Offsets(ir.Instruction):
    """A pointer plus each of a vector of offsets, which llvmlite's own instruction does not take."""

    unit: ir.Type

    def descr(self, text: list[str]) -> None:
        operands = ", ".join(f"{each.type} {each.get_reference()}" for each in self.operands)
        text.append(f"getelementptr {self.unit}, {operands}\n")


def gather(builder: ir.IRBuilder, address: ir.Value, offsets: ir.Value, unit: ir.Type, element: ir.Type) -> ir.Value:
    """The ``element`` at each of a vector of offsets, which count in ``unit``."""
    lanes, start = offsets.type.count, builder.inttoptr(address, I8.as_pointer())
    places = _Offsets(builder.block, like(offsets, start.type), "", [start, offsets])
    places.unit = unit
    builder._insert(places)
    result, everywhere = like(offsets, element), ir.Constant(like(offsets, ir.IntType(1)), [1] * lanes)
    name = f"llvm.masked.gather.{suffix(result)}.v{lanes}p0"
    return call(builder, name, result, places, I32(1), everywhere, ir.Constant(result, None))


def shuffle(builder: ir.IRBuilder, a: ir.Value, lanes: Iterable[int], b: ir.Value | None = None) -> ir.Value:
    """Returns the given ``lanes`` of ``a``. Numbers beyond its lanes pick from ``b``."""
    mask = list(lanes)
    return builder.shuffle_vector(a, a if b is None else b, ir.Constant(ir.VectorType(I32, len(mask)), mask))


def repeat(builder: ir.IRBuilder, scalar: ir.Value, lanes: int) -> ir.Value:
    single = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), None), scalar, I32(0))
    return shuffle(builder, single, [0] * lanes)


def concatenate(builder: ir.IRBuilder, parts: Sequence[ir.Value]) -> ir.Value:
    whole = parts[0]
    for part in parts[1:]:
        have, more = whole.type.count, part.type.count
        widened = shuffle(builder, part, (lane % more for lane in range(have)))
        whole = shuffle(builder, whole, range(have + more), widened)
    return whole


def transposed(builder: ir.IRBuilder, rows: Sequence[ir.Value]) -> list[ir.Value]:
    """Transposes the vectors ``rows``.

    If they have more lanes than there are rows, each square of lanes is transposed.
    """
    rows, lanes, step = list(rows), range(rows[0].type.count), 1
    while step < len(rows):  # exchanges one bit of the row's number with that bit of the lane's
        low = [len(lanes) + lane - step if lane & step else lane for lane in lanes]
        high = [len(lanes) + lane if lane & step else lane + step for lane in lanes]
        for row in (row for row in range(len(rows)) if not row & step):
            a, b = rows[row], rows[row + step]
            rows[row], rows[row + step] = shuffle(builder, a, low, b), shuffle(builder, a, high, b)
        step *= 2
    return rows
