"""Locks and lazy attributes that a forked child never hangs on.

A fork copies every lock but only the calling thread, so a lock that another thread held would stay held for good.
The locks made here are the interpreter's own, at no extra cost to take, and a child finds them free. The other thread
may have left the guarded data half changed. Where that matters, hold the lock across the fork instead, with
``os.register_at_fork``, as `arraykit.memory.policy.lifetime` does.
"""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar, overload

T = TypeVar("T")

_locks: weakref.WeakSet[Any] = weakref.WeakSet()
_rlocks: weakref.WeakSet[Any] = weakref.WeakSet()


def new_lock() -> "threading.Lock":
    """A ``threading.Lock`` that is free in a forked child. A thread must not fork while it holds the lock itself."""
    lock = threading.Lock()
    _locks.add(lock)
    return lock


def new_rlock() -> "threading.RLock":
    """A ``threading.RLock`` that is free in a forked child, unless the thread that forked holds it."""
    lock = threading.RLock()
    _rlocks.add(lock)
    return lock


def _free_in_child() -> None:
    for lock in _locks:
        lock._at_fork_reinit()  # as `threading` and `logging` free theirs
    for lock in _rlocks:
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_in_child)


class cached_property(Generic[T]):
    """``functools.cached_property`` without its lock, which all instances of a class share in Python 3.11.

    Threads that ask at the same time may each compute the value. All of them get the one that was stored first.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> T: ...
    def __get__(self, instance: object, owner: type | None = None) -> "T | Self":
        if instance is None:
            return self
        return instance.__dict__.setdefault(self._name, self._compute(instance))
