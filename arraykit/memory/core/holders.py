"""Python objects that hold a block, and the built-in functions that make them. All run with the interpreter's lock.

A holder's last two words are a ``Hold``. Its type's destructor is compiled and frees the block, so no Python runs at a
free, nothing can interrupt one, and the collector never frees memory that another finalizer may still use.
"""

import ctypes

from arraykit.memory.core.language import address_of, at, call, call_for_int, compiled, exported, external, scratch
from arraykit.memory.core.records import (
    CORE,
    ArenaRecord,
    Block,
    CupyFront,
    CupyMemory,
    FourWords,
    Hold,
    WorkQueueRecord,
)
from arraykit.memory.core.requests import enter, release, serve, work_queue_of

HEAD = object.__basicsize__
LEASE_HOLD = HEAD
MEMORY_HOLD = HEAD + ctypes.sizeof(CupyMemory)
_TYPE = HEAD - 8

incref = external("Py_IncRef")
decref = external("Py_DecRef")  # which passes over null
as_integer = external("PyLong_AsLongLong")
from_integer = external("PyLong_FromLongLong")
item = external("PyTuple_GetItem")
vectorcall = external("PyObject_Vectorcall")
is_running = external("Py_IsInitialized", 32)
fetch_error = external("PyErr_Fetch")
restore_error = external("PyErr_Restore")
print_error = external("PyErr_WriteUnraisable")
_clear_error = external("PyErr_Clear")
_new_object = external("PyType_GenericAlloc")
_free_object = external("PyObject_Free")
_fill_buffer = external("PyBuffer_FillInfo", 32)
_from_bool = external("PyBool_FromLong")


@compiled
def _new_holder(kind: int, offset: int, block: Block, owner: int) -> int:
    holder = _new_object(kind, 0)
    if holder:
        hold = at(Hold, holder + offset)
        hold.block = block
        hold.owner = owner
        incref(owner)
    elif block:
        release(block)
    return holder


@compiled
def _drop_holder(holder: int, offset: int) -> None:
    hold = at(Hold, holder + offset)
    if hold.block:
        release(hold.block)
    owner, kind = hold.owner, at(FourWords, holder + _TYPE).first
    _free_object(holder)
    decref(kind)
    decref(owner)


@compiled
def call_with(function: int, first: int, second: int, third: int) -> int:
    """Calls a Python function with three integers. Returns a new reference, or null with an exception set."""
    arguments = scratch()
    arguments.first = from_integer(first)
    arguments.second = from_integer(second)
    arguments.third = from_integer(third)
    result = 0
    if arguments.first and arguments.second and arguments.third:
        result = vectorcall(function, address_of(arguments), 3, 0)
    decref(arguments.first)
    decref(arguments.second)
    decref(arguments.third)
    return result


# Leases, which hold host memory and the blocks of other libraries than CuPy


@exported
def drop_lease(lease: int) -> None:
    _drop_holder(lease, LEASE_HOLD)


@exported
def lease_buffer(lease: int, view: int, flags: int) -> int:
    block = at(Hold, lease + LEASE_HOLD).block
    return _fill_buffer(view, lease, block.address if block else 0, block.size if block else 0, 0, flags)


@exported
def lease_idle(bound: int, arguments: int, count: int, keywords: int) -> int:
    """``lease_idle(owner, nbytes)`` gives a lease of idle memory, or False.

    It is bound to the addresses of an arena and of its host work queue, and to the type of a lease.
    """
    given = at(FourWords, arguments)
    arena = at(ArenaRecord, as_integer(item(bound, 0)))
    nbytes = as_integer(given.second)
    if nbytes < 0:
        _clear_error()
    elif enter(arena, CORE):
        block = serve(arena, at(WorkQueueRecord, as_integer(item(bound, 1))), nbytes, True)
        if block:
            return _new_holder(item(bound, 2), LEASE_HOLD, block, given.first)
    return _from_bool(0)


# CuPy's memory


@exported
def drop_memory(memory: int) -> None:
    """With memory hooks or during a capture, it first calls ``before_free(owner, block, id(memory))``.

    That gets all three as addresses, and returns a function that is called after the free.
    """
    hold = at(Hold, memory + MEMORY_HOLD)
    if not hold.block or not is_running():
        _drop_holder(memory, MEMORY_HOLD)
        return
    arena = hold.block.extent.arena
    error = scratch()  # an exception may be on its way
    fetch_error(address_of(error), address_of(error) + 8, address_of(error) + 16)
    after = 0
    if arena.capturing or call_for_int(arena.has_memory_hooks, 0):
        after = call_with(arena.before_free, hold.owner, address_of(hold.block), memory)
        if not after:
            print_error(0)
    _drop_holder(memory, MEMORY_HOLD)
    if after:
        result = vectorcall(after, 0, 0, 0)
        if not result:
            print_error(0)
        decref(result)
        decref(after)
    restore_error(error.first, error.second, error.third)


@compiled
def _pointer_to(front: CupyFront, block: Block, device: int, owner: int) -> int:
    memory = _new_holder(front.memory_type, MEMORY_HOLD, block, owner)
    if not memory:
        return 0
    fields = at(CupyMemory, memory + HEAD)
    fields.device_id = device
    if block:
        fields.ptr = block.address
        fields.size = block.size
    arguments = scratch()
    arguments.first = memory
    arguments.second = front.zero
    pointer = vectorcall(front.pointer_type, address_of(arguments), 2, 0)
    decref(memory)
    return pointer


@exported
def cupy_malloc(bound: int, arguments: int, count: int, keywords: int) -> int:
    """``malloc(pool, nbytes)``, which gives a ``MemoryPointer``.

    It is bound to the address of a ``CupyFront``, the owner of its arenas, and the Python function that does the rest.
    """
    front = at(CupyFront, as_integer(item(bound, 0)))
    if count == 2 and not keywords:
        nbytes = as_integer(at(FourWords, arguments).second)
        device = call_for_int(front.get_device, 0) if front.get_device and nbytes >= 0 else 0
        if nbytes >= 0 and device >= 0 and (front.only_device < 0 or front.only_device == device):
            arena = at(ArenaRecord, at(FourWords, front.arenas + 8 * device).first)
            if arena and not call_for_int(arena.has_memory_hooks, 0):
                if not nbytes:
                    return _pointer_to(front, at(Block, 0), device, item(bound, 1))
                handle = call(front.get_stream, device)
                if handle >= 0 and enter(arena, CORE):
                    block = serve(arena, work_queue_of(arena, handle, True), nbytes, True)
                    if block:
                        return _pointer_to(front, block, device, item(bound, 1))
        _clear_error()  # Python meets it again, and words it
    return vectorcall(item(bound, 2), arguments, count, keywords)
