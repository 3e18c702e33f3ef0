"""What becomes of an arena when its last user dies, when the process forks, and at exit."""

import os
import threading
import weakref

from arraykit.memory.core.records import PARENT_PROCESS
from arraykit.memory.policy.arena import Arena

_arenas: dict[Arena, bool] = {}  # every open arena, and whether it calls a driver
_locked = threading.local()
_abandoned: list[Arena] = []  # never dropped: their streams and events would call the driver as they died


def manage(arena: Arena, owner: object, *, uses_driver: bool) -> None:
    """Gives the arena's memory back when ``owner`` dies. At exit it is left to the system."""
    _arenas[arena] = uses_driver
    weakref.finalize(owner, _close, arena).atexit = False


def _close(arena: Arena) -> None:
    del _arenas[arena]
    arena.trim()
    arena.donations.waiting.clear()
    arena.holding(arena.ranges.forget_followed, True)


def _before_fork() -> None:
    _locked.arenas = []
    for arena in list(_arenas):
        arena.lock.acquire()
        _locked.arenas.append(arena)


def _unlock() -> None:
    while _locked.arenas:
        _locked.arenas.pop().lock.release()


def _in_child() -> None:
    _unlock()
    for arena, uses_driver in list(_arenas.items()):
        if uses_driver:
            arena.abandoned = True
            _abandoned.append(arena)
            arena.state.holder = PARENT_PROCESS  # so frees are only queued, and requests come to Python


os.register_at_fork(before=_before_fork, after_in_parent=_unlock, after_in_child=_in_child)
