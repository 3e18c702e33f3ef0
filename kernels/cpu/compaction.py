"""Moving the elements that a word's 64 bits select, a register at a time, between dense and packed memory.

AVX-512 has instructions for it. With AVX2 a table gives the shuffle for each value of a few bits. LLVM's own expansion
of the masked operations is slower than a loop over the set bits, so other CPUs take that.
"""

from collections.abc import Callable

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from arraykit.kernels.cpu.addresses import LINE
from arraykit.kernels.cpu.compile import has_feature
from arraykit.kernels.cpu.elements import suffix
from arraykit.kernels.cpu.vectors import define, pointer, read, shuffle, write
from arraykit.kernels.elements import I8, I32, I64, Intrinsic, call, constant

_Step = Callable[[ir.IRBuilder, ir.Value, ir.Value, ir.Value], None]
"""Writes the code for one register, from the addresses of the dense and the packed elements, and their bits."""


def _has_instructions(size: int) -> bool:
    return has_feature("avx512f" if size >= 4 else "avx512vbmi2")


def is_available(size: int) -> bool:
    return size <= 8 and has_feature("avx2")


def _masked(size: int, packs: bool) -> tuple[int, _Step]:
    lanes = LINE // size
    vector = ir.VectorType(ir.IntType(8 * size), lanes)
    zeros = ir.Constant(vector, None)

    def step(builder: ir.IRBuilder, dense: ir.Value, values: ir.Value, bits: ir.Value) -> None:
        flags = builder.bitcast(bits, ir.VectorType(ir.IntType(1), lanes))
        if packs:  # in a register, all of which is stored: compressing straight to memory is microcoded on some CPUs
            name = f"llvm.experimental.vector.compress.{suffix(vector)}"
            write(builder, values, call(builder, name, vector, read(builder, dense, vector), flags, zeros))
        else:
            name = f"llvm.masked.expandload.{suffix(vector)}"
            write(builder, dense, call(builder, name, vector, pointer(builder, values, vector), flags, zeros))

    return lanes, step


def _orders(lanes: int, parts: int, packs: bool) -> np.ndarray:
    """For each value of the bits, where each part of each element of the result comes from; negative for a zero."""
    flags = np.arange(1 << lanes)[:, None] >> np.arange(lanes) & 1
    places = np.argsort(1 - flags, axis=1, kind="stable") if packs else np.where(flags, flags.cumsum(axis=1) - 1, -1)
    return (places[..., None] * parts + np.arange(parts)).astype(np.int8)


def _shuffled(size: int, packs: bool) -> tuple[int, _Step]:
    lanes, part = min(8, 32 // size), I32 if size >= 4 else I8
    count = lanes * size * 8 // part.width
    orders, vector = _orders(lanes, count // lanes, packs).tobytes(), ir.VectorType(part, count)

    def step(builder: ir.IRBuilder, dense: ir.Value, values: ir.Value, bits: ir.Value) -> None:
        table = builder.module.globals.get("orders") or cgutils.global_constant(
            builder, "orders", cgutils.make_bytearray(orders)
        )
        at = builder.add(builder.ptrtoint(table, I64), builder.mul(builder.zext(bits, I64), I64(count)))
        order, elements = read(builder, at, ir.VectorType(I8, count)), read(builder, dense if packs else values, vector)
        if part == I32:
            order = builder.sext(order, vector)
            moved, zeros = call(builder, "llvm.x86.avx2.permd", vector, elements, order), constant(order, 0)
            moved = moved if packs else builder.select(builder.icmp_signed("<", order, zeros), zeros, moved)
        else:
            whole = [shuffle(builder, each, (lane % count for lane in range(16))) for each in (elements, order)]
            moved = shuffle(builder, call(builder, "llvm.x86.ssse3.pshuf.b.128", whole[0].type, *whole), range(count))
        write(builder, values if packs else dense, moved)

    return lanes, step


def word_mover(size: int, *, packs: bool) -> Intrinsic:
    """Makes ``move(dense, values, word)``, which packs or unpacks the elements whose bits are set in ``word``.

    It may touch 64 values, and does nothing unless ``is_available`` is true for that size.
    """

    def move(builder: ir.IRBuilder, dense: ir.Value, values: ir.Value, word: ir.Value) -> None:
        if not is_available(size):
            return
        lanes, step = (_masked if _has_instructions(size) else _shuffled)(size, packs)
        for first in range(0, 64, lanes):
            bits = builder.trunc(builder.lshr(word, I64(first)), ir.IntType(lanes))
            step(builder, builder.add(dense, I64(first * size)), values, bits)
            values = builder.add(values, builder.mul(builder.ctpop(builder.zext(bits, I64)), I64(size)))

    return define(types.void(types.int64, types.int64, types.int64), move)
