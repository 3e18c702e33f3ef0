"""Memory by address, for kernels: single values, copies, and output that bypasses the cache with streaming stores."""

import platform

import numpy as np
from llvmlite import ir
from numba import from_dtype, int64
from numba.core import cgutils, types

from arraykit.kernels.cpu.compile import inline
from arraykit.kernels.cpu.vectors import define, pointer, read, write
from arraykit.kernels.elements import I8, I32, I64, Intrinsic, call, stored_type

LINE = 64
"""The bytes of a cache line."""

STREAM_BYTES = 8 << 20
"""An output of this size would leave the cache before it is read, so it is written with streaming stores."""

_LINE = ir.VectorType(I64, LINE // 8)
_ADDRESS = types.int64


def getter(dtype: str) -> Intrinsic:
    """Makes ``get(address)``, which loads one value of ``dtype``."""
    element = np.dtype(dtype)
    return define(from_dtype(element)(_ADDRESS), lambda builder, at: read(builder, at, stored_type(element)))


def setter(dtype: str) -> Intrinsic:
    """Makes ``put(address, value)``, which stores one value of ``dtype``."""
    return define(types.void(_ADDRESS, from_dtype(np.dtype(dtype))), write)


def mover(size: int) -> Intrinsic:
    """Makes ``move(target, source)``, which copies one element of ``size`` bytes."""
    element = ir.IntType(8 * size)
    return define(
        types.void(_ADDRESS, _ADDRESS), lambda builder, to, at: write(builder, to, read(builder, at, element))
    )


def _copy(builder: ir.IRBuilder, target: ir.Value, source: ir.Value, nbytes: ir.Value) -> None:
    cgutils.raw_memcpy(builder, pointer(builder, target, I8), pointer(builder, source, I8), nbytes, 1)


def _stream_line(builder: ir.IRBuilder, target: ir.Value, source: ir.Value) -> None:
    store = builder.store(read(builder, source, _LINE), pointer(builder, target, _LINE), align=LINE)
    store.set_metadata("nontemporal", builder.module.add_metadata([I32(1)]))


def _fence(builder: ir.IRBuilder) -> None:
    if platform.machine() in ("x86_64", "AMD64"):
        call(builder, "llvm.x86.sse.sfence", ir.VoidType())
    else:
        builder.fence("seq_cst")


def prefetch_line(builder: ir.IRBuilder, address: ir.Value) -> None:
    call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer(builder, address, I8), I32(0), I32(3), I32(1))


copy = define(types.void(_ADDRESS, _ADDRESS, types.int64), _copy)
clear = define(
    types.void(_ADDRESS, types.int64),
    lambda builder, target, nbytes: cgutils.memset(builder, pointer(builder, target, I8), nbytes, 0),
)
prefetch = define(types.void(_ADDRESS), prefetch_line)
"""Starts to fetch a line. The address need not be valid."""
end_spooling = define(types.void(), _fence)
"""Makes what ``spool`` wrote visible to other threads."""
_stream = define(types.void(_ADDRESS, _ADDRESS), _stream_line)
_move_line = define(
    types.void(_ADDRESS, _ADDRESS), lambda builder, to, at: write(builder, to, read(builder, at, _LINE))
)


@inline
def aligned(buffer: np.ndarray) -> int:
    """Returns the address of the first whole cache line in ``buffer``.

    The kernel must call ``keep(buffer)`` at its end.
    """
    return (int64(buffer.ctypes.data) + LINE - 1) & -LINE


keep = define(types.void(types.uint8[::1]), lambda builder, buffer: None)
"""Keeps an array alive up to this call.

Numba frees an array after the last line that names it, whoever has its address.
"""


@inline
def spool(start: int, stop: int, at: int, piece: int, nbytes: int, stream: bool) -> None:
    """Copies the next ``piece`` of the output that spans ``start`` to ``stop``, to its place ``at``.

    Streaming stores are fast only as whole lines, so a line's unfinished part waits for the next piece, in
    the ``LINE`` bytes before ``piece``. Pieces must come in order, from one buffer.
    """
    first = max(start, at & -LINE)
    last = stop if at + nbytes == stop else (at + nbytes) & -LINE
    shift = piece - at
    if first < last:
        body = min((first + LINE - 1) & -LINE, last)
        tail = max(last & -LINE, body)
        if first < body:
            copy(first, first + shift, body - first)
        if stream:
            for line in range(body, tail, LINE):
                _stream(line, line + shift)
        else:
            for line in range(body, tail, LINE):
                _move_line(line, line + shift)
        if tail < last:
            copy(tail, tail + shift, last - tail)
    if last != at + nbytes:
        _move_line(piece - LINE, piece + nbytes - LINE)
