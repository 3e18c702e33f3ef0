"""Keeping an array's memory from reuse while streams that we cannot see may still be using it.

Such memory may be reused only after the work that was queued before its array died, on any stream. It goes through
three states:

1. Lent: the array lives, and we hold a second reference to its memory.
2. Dead: the array is gone. That can happen on any thread, at any moment, so nothing more is done then.
3. Held: ``collect`` has started a thread that waits for the device, and then drops the memory, which frees it.

Holding a reference works with every allocator, and for pinned memory as for the device's.
"""

import _thread
import atexit
import collections
import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from arraykit.device import Array, active_devices, is_worker, on_device, relaxed_capture, require_cuda
from arraykit.locks import new_rlock

# Dead arrays gather until there are this many, or this many bytes, so that small ones share one wait.
_WORTH_A_WAIT_COUNT = 16
_WORTH_A_WAIT_BYTES = 1 << 20

# A caller that runs further ahead of the GPU than this is held back. The GPU still has several steps of work then.
_HOLDS_OF_ANY_SIZE = 4
_MOST_HELD_BYTES = 64 << 20
_MOST_HOLDS = 64

_SECONDS_AT_EXIT = 10


class Loan(weakref.ref):
    """A weak reference to an array, with a strong one that keeps the array's memory from its allocator."""

    __slots__ = ("device", "key", "memory", "nbytes")
    key: int
    """The id that the array had."""
    memory: Any
    """The object whose death frees the memory."""
    nbytes: int
    device: int | None
    """None for pinned memory, which any device may use."""


class PendingRelease:
    """Memory that a thread of its own drops once some work has run."""

    def __init__(self, loans: list[Loan]) -> None:
        self.loans = loans
        self.nbytes = sum(loan.nbytes for loan in loans)
        self.begun = threading.Event()
        self.ended = threading.Event()

    def run(self, events: dict[int, Any]) -> None:
        try:
            for device, event in events.items():
                with on_device(device), relaxed_capture():
                    self._wait(event)
        except BaseException:
            dead.extend(self.loans)  # the work may not have run, so they wait for another turn
            self.loans = []
            raise
        finally:
            with _dropping:
                _holds.remove(self)
                for loan in self.loans:
                    loan.memory = None
            self.begun.set()
            self.ended.set()

    def _wait(self, event: Any) -> None:
        wait = require_cuda().cuda.runtime.deviceSynchronize if event is None else event.synchronize
        self.begun.set()
        wait()


# Each is changed only by single calls, which are atomic, since an array may die between any two steps of any thread.
_lent: dict[int, Loan] = {}
dead: collections.deque[Loan] = collections.deque()
_holds: list[PendingRelease] = []  # oldest first

_dropping = new_rlock()  # held while memory goes back to its allocator
_abandoned: list[object] = []  # a forked child may not call the driver, so it never frees what its parent lent


def root_of(array: Array) -> Array:
    """The array that every view of ``array`` keeps alive."""
    base = array.base
    return base if type(base) is type(array) else array


def _died(loan: Loan, lent: dict[int, Loan] = _lent, dead: collections.deque[Loan] = dead) -> None:
    if lent.pop(loan.key, None) is not None:
        dead.append(loan)


def watch(array: Array, on_death: Callable[[Any], None], kind: type[Loan] = Loan) -> Any:
    """Make a loan of a CuPy array, or of a pinned pool's NumPy array.

    ``on_death(loan)`` runs when the last view dies.
    """
    root = root_of(array)
    loan = kind(root, on_death)
    loan.key = id(root)
    loan.nbytes = root.nbytes
    if isinstance(root, np.ndarray):
        loan.memory, loan.device = root.base, None
    else:
        loan.memory, loan.device = root.data.mem, root.data.device_id
    return loan


def lend(array: Array) -> None:
    """Declares that any stream may use the array for as long as it lives. Lending it again changes nothing."""
    if array.size and id(root_of(array)) not in _lent:
        loan = watch(array, _died)
        _lent.setdefault(loan.key, loan)


def collect(*, urgently: bool = False) -> None:
    """Starts the wait after which the memory of all dead arrays is free. The caller does not wait.

    It does nothing during a capture, which a wait for the device would spoil. Our own workers cannot tell when the
    program starts one, so there it does nothing unless the memory is needed ``urgently``.
    """
    if not dead or (is_worker() and not urgently):
        return
    by_device: dict[int | None, list[Loan]] = collections.defaultdict(list)
    try:
        with contextlib.suppress(IndexError):
            while True:
                loan = dead.popleft()
                by_device[loan.device].append(loan)
        for device, loans in list(by_device.items()):
            if _hold_for_devices(loans, active_devices() if device is None else [device]):
                del by_device[device]
    finally:
        dead.extend([loan for loans in by_device.values() for loan in loans])


def _hold_for_devices(loans: list[Loan], devices: list[int]) -> bool:
    """Returns False, and starts nothing, if one of the devices is capturing."""
    from arraykit.memory.handover import ordering

    events = {}
    for device in devices:
        with on_device(device), relaxed_capture():
            if ordering.sees_a_capture(device):
                return False
            events[device] = ordering.device_event()
    hold(loans, events)
    return True


def hold(loans: list[Loan], events: dict[int, Any]) -> None:
    """Keeps the loans' memory until each device has reached its event.

    An event of None stands for a wait for the whole device. Such a wait must have begun before the caller can go on to
    start a capture, so the caller then waits for the new thread to be under way.
    """
    held = PendingRelease(loans)
    must_have_begun = None in events.values()
    _holds.append(held)
    try:
        _thread.start_new_thread(held.run, (events,))  # threading.Thread.start would always wait for the thread
    except RuntimeError:
        _holds.remove(held)
        raise
    if must_have_begun:
        held.begun.wait()


def holds() -> list[PendingRelease]:
    """Return the releases that are still waiting for the device, oldest first."""
    return _holds.copy()


def wait_for(some: Iterable[PendingRelease]) -> None:
    for each in some:
        each.ended.wait()


def tidy() -> None:
    """Keep dead and held memory within bounds. Call this before memory is allocated or lent."""
    if dead and (len(dead) >= _WORTH_A_WAIT_COUNT or sum(loan.nbytes for loan in dead.copy()) >= _WORTH_A_WAIT_BYTES):
        collect()
        hold_back()


def hold_back() -> None:
    """Waits for the oldest holds, if the caller is so far ahead of the GPU that they pile up."""
    while len(some := holds()) > _HOLDS_OF_ANY_SIZE and not is_worker():
        if len(some) <= _MOST_HOLDS and sum(each.nbytes for each in some) <= _MOST_HELD_BYTES:
            break
        some[0].ended.wait()


def release() -> None:
    """Waits until the memory of every dead array is free, unless a graph is being captured."""
    collect(urgently=True)
    wait_for(holds())


@contextlib.contextmanager
def kept() -> Iterator[list[Loan]]:
    """Yields the loans whose arrays are dead, and whose memory is not free yet. None is freed during the block."""
    with _dropping:
        yield [*dead.copy(), *(loan for each in holds() for loan in each.loans)]


@atexit.register
def _finish_waits() -> None:
    """A thread must not be inside the driver while that is unloaded."""
    for each in holds():
        if not each.ended.wait(_SECONDS_AT_EXIT):
            break


def _abandon() -> None:
    _abandoned.append([*_lent.values(), *dead, *_holds])
    _lent.clear()
    dead.clear()
    _holds.clear()


os.register_at_fork(after_in_child=_abandon)
