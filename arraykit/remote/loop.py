"""The thread on which all requests of a process are made. It runs an asyncio loop, so workers never wait in turn.

A forked child has none of its parent's threads, and must not use its connections. So it starts a loop of its own, and
everything that belongs to a loop asks ``current()`` whether that is still the one.
"""

import asyncio
import atexit
import concurrent.futures
import contextlib
import contextvars
import ctypes
import os
import selectors
import threading
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from arraykit.locks import new_lock

T = TypeVar("T")

_CLOSING_SECONDS = 2


class Loop:
    def __init__(self) -> None:
        # An epoll object would be shared with forked children, whose closing of a socket would take it from us.
        self._loop = asyncio.SelectorEventLoop(selectors.PollSelector())
        self.shared: list[tuple[Any, Any]] = []
        """Keys, and the backends that all readers with such a key share. Only the loop's thread uses it."""
        self.closers: list[Callable[[], Awaitable[object]]] = []
        """Coroutine functions that are called when the process ends."""
        self.is_closed = False
        self._tasks: set[asyncio.Task[Any]] = set()  # asyncio keeps only weak references
        threading.Thread(target=self._loop.run_forever, name="arraykit-remote", daemon=True).start()

    def submit(self, job: Coroutine[Any, Any, T]) -> "concurrent.futures.Future[T]":
        """Starts a coroutine, from any thread. It does not inherit the caller's context, and so cannot keep it."""
        return contextvars.Context().run(asyncio.run_coroutine_threadsafe, job, self._loop)

    def run(self, job: Coroutine[Any, Any, T]) -> T:
        """Runs a coroutine from another thread, and returns its result. Ctrl-C cancels it."""
        future = self.submit(job)
        try:
            return future.result()
        finally:
            future.cancel()
            del future  # an error's traceback holds this frame

    def soon(self, function: Callable[[], object]) -> None:
        """Has the loop's thread call ``function``."""
        self._loop.call_soon_threadsafe(function, context=contextvars.Context())

    def spawn(self, job: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        """Starts a coroutine, from the loop's own thread."""
        self._tasks.add(task := self._loop.create_task(job))
        task.add_done_callback(self._tasks.discard)
        return task

    async def _close(self) -> None:
        self.is_closed = True
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await asyncio.gather(*(close() for close in self.closers), return_exceptions=True)


async def in_thread(function: Callable[..., T], *args: Any) -> T:
    """As ``asyncio.to_thread``, but a call that never returns does not keep the process from ending."""
    future: concurrent.futures.Future[T] = concurrent.futures.Future()

    def call() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(*args))
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=call, name="arraykit-remote-call", daemon=True).start()
    return await asyncio.wrap_future(future)


async def all_of(jobs: list[Coroutine[Any, Any, T]]) -> list[T]:
    """As ``asyncio.gather``, but the first error cancels the rest."""
    tasks = list(map(asyncio.ensure_future, jobs))
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


_starting = new_lock()
_loops: list[Loop] = []  # at most one


def current() -> Loop:
    """This process's loop, which starts at the first call."""
    if not _loops:
        with _starting:
            if not _loops:
                _loops.append(Loop())
    return _loops[0]


def _abandon() -> None:
    """Leaks the parent's loop in a forked child, since finalizing it would close the parent's connections."""
    while _loops:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(_loops.pop()))


@atexit.register
def _close() -> None:
    for loop in _loops:
        with contextlib.suppress(TimeoutError):
            loop.submit(loop._close()).result(_CLOSING_SECONDS)


os.register_at_fork(after_in_child=_abandon)
