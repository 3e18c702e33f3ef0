"""The functions of torch's pluggable allocator. They run on any thread, and mostly without the interpreter's lock.

A free never takes that lock. A request takes it only when idle memory cannot serve.
"""

import ctypes

from arraykit.memory.core.holders import (
    LEASE_HOLD,
    as_integer,
    call_with,
    decref,
    fetch_error,
    is_running,
    item,
    print_error,
    restore_error,
)
from arraykit.memory.core.language import (
    address_of,
    at,
    compare_and_swap,
    compiled,
    exported,
    external,
    publish,
    scratch,
    static,
    throwing,
)
from arraykit.memory.core.placement import add_user
from arraykit.memory.core.records import (
    CORE,
    ArenaRecord,
    Block,
    BlockPointer,
    FourWords,
    Hold,
    TorchDevice,
    TorchFront,
    offset_of,
)
from arraykit.memory.core.requests import enter, leave, release, serve, work_queue_of

BUCKETS = 1 << 16
DEVICES = 128  # torch's index of a device is a signed byte
_CHAIN = offset_of(Block, "chain")
_DEVICE_BYTES = ctypes.sizeof(TorchDevice)
_SPINS = 10_000
_SCRAMBLE = 0x2545F4914F6CDD1D

_ensure_gil = external("PyGILState_Ensure", 32)
_restore_gil = external("PyGILState_Release")
_call_soon = external("Py_AddPendingCall", 32)
_length = external("PyTuple_Size")
_normalize_error = external("PyErr_NormalizeException")
_set_error = external("PyErr_SetObject")
_type_of = external("PyObject_Type")


@exported
def set_torch_front(front: TorchFront) -> None:
    static().first = address_of(front)


@compiled
def _locked_front() -> TorchFront:
    """Lock torch's table and return it. The lock is held for a few instructions, and never during another wait."""
    front = at(TorchFront, static().first)
    while not compare_and_swap(address_of(front), 0, 1):
        pass
    return front


@compiled
def _unlock(front: TorchFront) -> None:
    publish(address_of(front), 0)


@compiled
def _device(index: int) -> TorchDevice:
    return at(TorchDevice, at(TorchFront, static().first).devices + _DEVICE_BYTES * (index & (DEVICES - 1)))


@compiled
def _link_to(front: TorchFront, address: int) -> BlockPointer:
    """The link to the block at that address, or the null one at the end of its bucket."""
    link = at(BlockPointer, front.buckets + 8 * ((address * _SCRAMBLE >> 40) & (BUCKETS - 1)))
    while link.target and link.target.address != address:
        link = at(BlockPointer, address_of(link.target) + _CHAIN)
    return link


@compiled
def _enter_soon(arena: ArenaRecord) -> bool:
    """Waits a little for another thread's compiled code, which is far cheaper than to ask Python."""
    spins = 0
    while not enter(arena, CORE):
        spins += 1
        if arena.holder > CORE or spins == _SPINS:
            return False
    return True


@exported
def raise_later(exception: int) -> int:
    """A pending call of the interpreter, which takes over the reference."""
    kind = _type_of(exception)
    _set_error(kind, exception)
    decref(kind)
    decref(exception)
    return -1


@compiled
def _ask_python(function: int, first: int, second: int, third: int) -> int:
    """Calls a function that raises nothing of its own, and returns the result, or null.

    What a signal's handler raises meanwhile cannot pass through torch. The call is then made again, and the exception
    is raised in the main thread's next Python code.
    """
    earlier, caught = scratch(), scratch()
    fetch_error(address_of(earlier), address_of(earlier) + 8, address_of(earlier) + 16)
    result = call_with(function, first, second, third)
    if not result:
        fetch_error(address_of(caught), address_of(caught) + 8, address_of(caught) + 16)
        _normalize_error(address_of(caught), address_of(caught) + 8, address_of(caught) + 16)
        result = call_with(function, first, second, third)
        if not result:
            print_error(0)
        decref(caught.first)
        decref(caught.third)
        _call_soon(at(TorchFront, static().first).raise_later, caught.second)
    restore_error(earlier.first, earlier.second, earlier.third)
    return result


@compiled
def _allocate_in_python(size: int, device: int, stream: int, throw: FourWords) -> Block:
    """Ask Python for a block. It answers ``(lease,)``, or a function that throws and its three arguments."""
    front = at(TorchFront, static().first)
    block = at(Block, 0)
    throw.first = front.throw_bad_alloc
    if not is_running():
        return block
    state = _ensure_gil()
    result = _ask_python(front.allocate, size, device, stream)
    if result and _length(result) == 1:
        hold = at(Hold, item(result, 0) + LEASE_HOLD)
        block = hold.block
        hold.block = at(Block, 0)
        throw.first = 0
    elif result:
        throw.first = as_integer(item(result, 0))
        throw.second = as_integer(item(result, 1))
        throw.third = as_integer(item(result, 2))
        throw.fourth = as_integer(item(result, 3))
    decref(result)
    _restore_gil(state)
    return block


@throwing
def torch_malloc(size: int, index: int, stream: int, throw: FourWords) -> int:
    if not size:
        return 0
    device = _device(index)
    block = at(Block, 0)
    if device.arena and _enter_soon(device.arena):
        block = serve(device.arena, work_queue_of(device.arena, stream, False), size, False)
    if not block:
        block = _allocate_in_python(size, index & (DEVICES - 1), stream, throw)
        if not block:
            return 0
    front = _locked_front()
    block.chain = at(Block, 0)
    _link_to(front, block.address).target = block
    device.bytes += block.size
    device.allocated_bytes += block.size
    device.count += 1
    device.allocated_count += 1
    if device.bytes > device.peak_bytes:
        device.peak_bytes = device.bytes
    if device.count > device.peak_count:
        device.peak_count = device.count
    _unlock(front)
    return block.address


@exported
def torch_free(address: int, size: int, index: int, stream: int) -> None:
    front = _locked_front()
    link = _link_to(front, address)
    block = link.target
    if block:
        link.target = block.chain
        device = _device(index)
        device.bytes -= block.size
        device.count -= 1
    _unlock(front)
    if block:
        release(block)


@exported
def torch_record_stream(address: int, stream: int) -> None:
    """Passes over memory that torch did not allocate, as its own allocator does.

    torch does not say which device the stream is on, so a default stream is taken to be that of the block's device.
    """
    front = _locked_front()
    block = _link_to(front, address).target
    _unlock(front)
    if not block:
        return
    arena = block.extent.arena
    if _enter_soon(arena):
        work_queue = work_queue_of(arena, stream, False)
        is_noted = address_of(work_queue) != 0 and work_queue.direct != 0 and add_user(block, work_queue) != 0
        leave(arena)
        if is_noted:
            return
    if is_running():
        state = _ensure_gil()
        decref(_ask_python(front.declare, address_of(block), stream, 0))
        _restore_gil(state)
