"""A build of CPU kernels that counts every branch and checks every load and store.

Kernels reach memory through integer addresses, and carve several buffers out of one allocation, so a sanitizer's
guard zones would miss most overruns. In this build an address carries the number of its buffer in its top 16 bits,
and arithmetic keeps that number. Each access is checked against that very buffer, however far it strays. An access
that escaped the check would use a numbered address, on which the CPU faults.

An address gets its number from `lend`, from `array.ctypes.data` in a kernel, or from `part`. Numba checks the indices
of arrays itself.
"""

import contextlib
import os
from pathlib import Path
from unittest import mock

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core import ir as numba_ir
from numba.core.lowering import Lower
from numba.core.registry import cpu_target

from arraykit.kernels import cache
from arraykit.kernels.cpu.jpeg.buffers import part
from arraykit.kernels.cpu.spans import STATUS_BYTES
from arraykit.kernels.elements import I8, I64, call

_SHIFT = 48
_PLAIN = (1 << _SHIFT) - 1
_BUFFERS = 256
_UNWRITTEN = 0xA5  # fills np.empty, so that a result which depends on it is wrong, and repeatably so
_NUMBA = os.path.dirname(numba.__file__) + os.sep

# A row for each buffer: its start, its stop, and whether it may be written. Row 0 stays empty, so that an address
# without a number is in no buffer. The last row describes the access that was refused.
_bounds = np.zeros((_BUFFERS + 1, 3), np.int64)
_HELPER = types.int64(types.CPointer(types.int64), types.int64, types.int64, types.int64)

counters = np.zeros(4096, np.uint8)
"""How often each way out of each branch was taken, up to 255."""

branches = []
"""For each counter in use: the line of the branch, and the truth of its condition."""


# The C functions that take addresses: for each, its argument's place, its bytes given all arguments, and if it writes.
_C_BUFFERS = {
    "pread": [(1, lambda given: given[2], True)],
    "pwrite": [(1, lambda given: given[2], False)],
    "write": [(1, lambda given: given[2], False)],
    "statx": [(1, lambda given: I64(1), False), (4, lambda given: I64(STATUS_BYTES), True)],
}


class OutOfBounds(Exception):
    def __str__(self):
        offset, nbytes, size = _bounds[-1]
        return f"{self.args[0]} of {nbytes} bytes at offset {offset} in a buffer of {size}"


@numba.cfunc(_HELPER)
def _checked(table, address, nbytes, writes):
    """The plain address, or 0 if the access is not allowed."""
    bounds, number, plain = numba.carray(table, (_BUFFERS + 1, 3)), address >> _SHIFT, address & _PLAIN
    start, stop, writable = bounds[number if 0 < number < _BUFFERS else 0]
    if start <= plain and 0 <= nbytes <= stop - plain and writes <= writable:
        return plain
    bounds[_BUFFERS, 0], bounds[_BUFFERS, 1], bounds[_BUFFERS, 2] = plain - start, nbytes, stop - start
    return 0


@numba.cfunc(_HELPER)
def _numbered(table, address, nbytes, writable):
    """The address with the number of the buffer that starts there, or 0 if no number is free."""
    bounds, start = numba.carray(table, (_BUFFERS + 1, 3)), address & _PLAIN
    if address != start:  # a part of another buffer
        writable = bounds[address >> _SHIFT, 2]
    for attempt in range(_BUFFERS - 1):
        number = 1 + (start + nbytes + attempt) % (_BUFFERS - 1)
        if bounds[number, 0] == 0:
            bounds[number, 0], bounds[number, 1], bounds[number, 2] = start, start + nbytes, writable
        if bounds[number, 0] == start and bounds[number, 1] == start + nbytes and bounds[number, 2] == writable:
            return number << _SHIFT | start
    return 0


_TABLE = np.ctypeslib.as_ctypes(_bounds.reshape(-1))


def lend(array):
    """The address by which an instrumented kernel may reach this array, until `take_back`."""
    return _numbered.ctypes(_TABLE, array.ctypes.data, array.nbytes, array.flags.writeable)


def take_back():
    """Makes every address invalid."""
    _bounds[:] = 0


def _line(lower):
    return f"{Path(lower.loc.filename).name}:{lower.loc.line}"


def _call(lower, helper, address, nbytes, flag, action):
    """Emits a call of one of the two helpers above, which raises `OutOfBounds` if that returns 0."""
    builder = lower.builder
    function = builder.inttoptr(I64(helper.address), ir.FunctionType(I64, [I64] * 4).as_pointer())
    result = builder.call(function, [I64(_bounds.ctypes.data), address, nbytes, I64(int(flag))])
    with cgutils.if_unlikely(builder, builder.icmp_unsigned("==", result, I64(0))):
        lower.return_exception(OutOfBounds, (f"{_line(lower)}: {action}",))
    return result


def _size_of(value_type):
    """In bytes, without the padding that LLVM gives a vector whose length is no power of two."""
    if isinstance(value_type, ir.VectorType):
        return value_type.count * _size_of(value_type.element)
    return value_type.get_abi_size(cpu_target.target_context.target_data)


def _count(lower, branch):
    builder, condition = lower.builder, branch.cond.name
    taken = lower.context.cast(builder, lower.loadvar(condition), lower.typeof(condition), types.boolean)
    first = I64(counters.ctypes.data + len(branches))
    branches.extend((_line(lower), truth) for truth in (False, True))
    assert len(branches) <= len(counters)
    counter = builder.gep(builder.inttoptr(first, I8.as_pointer()), [builder.zext(taken, I64)])
    builder.store(call(builder, "llvm.uadd.sat.i8", I8, builder.load(counter), I8(1)), counter)


def _with_bounds(lower, result_type, expression, value):
    """Gives `value`, the result of `expression`, a buffer's number if it is an address that a buffer starts at."""
    context, builder = lower.context, lower.builder

    def nbytes_of(array):
        return builder.mul(array.nitems, array.itemsize)

    callee = getattr(lower.typeof(expression.func.name), "typing_key", None) if expression.op == "call" else None
    if callee is part:
        size = expression.args[1].name
        nbytes = context.cast(builder, lower.loadvar(size), lower.typeof(size), types.int64)
        _call(lower, _checked, value, nbytes, False, "a part")
        return _call(lower, _numbered, value, nbytes, False, "one buffer too many")
    if callee is np.empty:
        array = context.make_array(result_type)(context, builder, value)
        cgutils.memset(builder, array.data, nbytes_of(array), _UNWRITTEN)
    if isinstance(result_type, types.ArrayCTypes) and expression.op == "getattr":
        name = expression.value.name
        array = context.make_array(lower.typeof(name))(context, builder, lower.loadvar(name))
        start, fields = builder.ptrtoint(array.data, I64), context.make_helper(builder, result_type, value)
        address = _call(lower, _numbered, start, nbytes_of(array), lower.typeof(name).mutable, "one buffer too many")
        fields.data = builder.inttoptr(address, array.data.type)
        return fields._getvalue()
    return value


@contextlib.contextmanager
def instrumenting():
    """What is compiled meanwhile is instrumented, and stays out of the cache on disk.

    A process compiles an `inline` function only once, so it cannot have both builds of a kernel that calls one.
    """
    lowering = {}  # by the builder that they emit to, for all functions but Numba's own
    lower_inst, lower_expr = Lower.lower_inst, Lower.lower_expr
    load, store, memcpy, memset = ir.IRBuilder.load, ir.IRBuilder.store, cgutils.raw_memcpy, cgutils.memset
    call_function, atomic_rmw = ir.IRBuilder.call, ir.IRBuilder.atomic_rmw

    def lower_and_count(lower, instruction):
        if not lower.func_ir.loc.filename.startswith((_NUMBA, "<")):
            lowering[lower.builder] = lower
            if isinstance(instruction, numba_ir.Branch):
                _count(lower, instruction)
        lower_inst(lower, instruction)

    def lower_and_number(lower, result_type, expression):
        value = lower_expr(lower, result_type, expression)
        return _with_bounds(lower, result_type, expression, value) if lower.builder in lowering else value

    def checked(builder, pointer, nbytes, writes):
        if builder not in lowering or getattr(pointer, "opname", None) != "inttoptr":
            return pointer
        nbytes = I64(_size_of(pointer.type.pointee)) if nbytes is None else nbytes
        plain = _call(lowering[builder], _checked, *pointer.operands, nbytes, writes, "a write" if writes else "a read")
        return builder.inttoptr(plain, pointer.type)

    def checked_load(builder, pointer, *others, **options):
        return load(builder, checked(builder, pointer, None, False), *others, **options)

    def checked_store(builder, value, pointer, *others, **options):
        return store(builder, value, checked(builder, pointer, None, True), *others, **options)

    def checked_rmw(builder, operation, pointer, *others, **options):
        return atomic_rmw(builder, operation, checked(builder, pointer, None, True), *others, **options)

    def checked_call(builder, function, arguments, *others, **options):
        arguments = list(arguments)
        for place, nbytes, writes in _C_BUFFERS.get(getattr(function, "name", ""), ()) if builder in lowering else ():
            size = nbytes(arguments)
            arguments[place] = _call(lowering[builder], _checked, arguments[place], size, writes, function.name)
        return call_function(builder, function, arguments, *others, **options)

    def checked_memcpy(builder, target, source, count, itemsize, *others, **options):
        if builder in lowering:
            nbytes = builder.mul(count, I64(itemsize) if isinstance(itemsize, int) else itemsize)
            target, source = checked(builder, target, nbytes, True), checked(builder, source, nbytes, False)
        memcpy(builder, target, source, count, itemsize, *others, **options)

    def checked_memset(builder, target, nbytes, value):
        memset(builder, checked(builder, target, nbytes, True), nbytes, value)

    with (
        mock.patch.multiple(Lower, lower_inst=lower_and_count, lower_expr=lower_and_number),
        mock.patch.multiple(
            ir.IRBuilder, load=checked_load, store=checked_store, atomic_rmw=checked_rmw, call=checked_call
        ),
        mock.patch.multiple(cgutils, raw_memcpy=checked_memcpy, memset=checked_memset),
        mock.patch.object(cache, "fetch", lambda name, target, build: build()),
        mock.patch.object(numba.config, "BOUNDSCHECK", 1),
    ):
        yield
