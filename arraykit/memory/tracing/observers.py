"""Watching allocations: trace files, timelines, and the Python code behind each block."""

import csv
import gzip
import io
import itertools
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import CDLL, c_void_p, cast
from types import FrameType
from typing import Protocol

from arraykit.locks import new_lock
from arraykit.memory.core.records import ArenaRecord, Block
from arraykit.memory.policy.work_queues import WorkQueue

_LIBRARIES = frozenset(["arraykit", "cupy", "cupyx", "numba", "numba_cuda", "numpy", "torch", "runpy", "importlib"])
_FRAMES = 4
_ROWS_A_WRITE = 4096

BETWEEN_FRAMES = " < "
"""Separates the frames of a stack when they are joined into one text."""

Stack = tuple[str, ...]


def calling_stack() -> Stack:
    """The innermost few lines outside the array libraries, each as ``"file:line"``."""
    lines: list[str] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and len(lines) < _FRAMES:
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _LIBRARIES:
            line = f"{frame.f_code.co_filename}:{frame.f_lineno}"
            if line not in lines[-1:]:  # a comprehension may have a frame of its own
                lines.append(sys.intern(line))
        frame = frame.f_back
    return tuple(lines)


class Watcher(Protocol):
    """A listener to a pool's events, such as ``Trace``. ``Observers`` calls it, with times from ``time.monotonic_ns``.

    It may be told of a free twice, or of a free whose request it has not seen.
    """

    def allocated(
        self, state: ArenaRecord, block: Block, nbytes: int, work_queue: WorkQueue, stack: Stack, when: int
    ) -> None:
        """Note that ``block`` now serves a request for ``nbytes``, made by the code in ``stack``."""

    def freed(self, state: ArenaRecord, block: Block, when: int) -> None:
        """Note that ``block`` was freed. This is called before its memory is reused."""


class Trace:
    """A CSV of ``action,id,size,stream,time,origin``, gzipped if its name ends in ``.gz``.

    A free only queues its row, since it may interrupt a write. Writes are unbuffered and are this
    process's alone, so a forked child adds nothing to the file.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._file = open(path, "wb", buffering=0)  # noqa: SIM115
        self._compress = os.fspath(path).lower().endswith(".gz")
        self._process = os.getpid()
        self._began = time.monotonic_ns()
        self._writing = new_lock()
        self._rows: deque[tuple[object, ...]] = deque([("action", "id", "size", "stream", "time", "origin")])
        self._live: dict[int, tuple[int, int, int]] = {}  # by address
        self._streams: dict[WorkQueue, int] = {}
        self._ids = itertools.count()
        self._stream_numbers = itertools.count()
        self._failure: OSError | None = None

    def allocated(
        self, state: ArenaRecord, block: Block, nbytes: int, work_queue: WorkQueue, stack: Stack, when: int
    ) -> None:
        if work_queue not in self._streams:
            self._streams.setdefault(work_queue, next(self._stream_numbers))
        self._live[block.address] = fields = next(self._ids), nbytes, self._streams[work_queue]
        self._rows.append(("alloc", *fields, self._seconds(when), BETWEEN_FRAMES.join(stack)))
        if len(self._rows) >= _ROWS_A_WRITE and self._writing.acquire(blocking=False):
            try:
                self._write()
            finally:
                self._writing.release()

    def freed(self, state: ArenaRecord, block: Block, when: int) -> None:
        if fields := self._live.pop(block.address, None):
            self._rows.append(("free", *fields, self._seconds(when), ""))

    def close(self) -> None:
        """Raises what any write raised: an allocation is not the place for it."""
        if os.getpid() == self._process:
            with self._writing, self._file:
                self._write()
        if self._failure:
            raise self._failure

    def _seconds(self, when: int) -> str:
        return f"{(when - self._began) / 1e9:.6f}"

    def _write(self) -> None:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([self._rows.popleft() for _ in range(len(self._rows))])
        if os.getpid() != self._process or self._file.closed or self._failure:
            return
        data = text.getvalue().encode(errors="backslashreplace")
        if self._compress:
            data = gzip.compress(data, compresslevel=6)  # gzip members may follow one another
        try:
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            self._failure = error.with_traceback(None)  # whose frames hold the caller's arrays


class Observers:
    """The watchers of one pool. While there are any, or origins are recorded, every request goes through Python."""

    def __init__(self) -> None:
        self.stacks: dict[int, Stack] = {}  # the origins of live blocks, by address
        self.has_captured = False
        self._watchers: list[Watcher] = []
        self._origins = False
        self._capturing: set[int] = set()  # threads whose latest request was part of a graph's capture
        self._arenas: list[tuple[ArenaRecord, Callable[[], None]]] = []

    def watch(self, state: ArenaRecord, settle: Callable[[], None]) -> None:
        """Adds an arena, with the function that makes it report its frees."""
        if sys.platform == "linux":  # elsewhere a free is timed when Python hears of it
            state.clock_gettime, state.clock = cast(CDLL(None).clock_gettime, c_void_p).value or 0, time.CLOCK_MONOTONIC
        self._arenas.append((state, settle))
        self._refresh()

    def add(self, watcher: Watcher) -> None:
        self._watchers.append(watcher)
        self._refresh()

    def settle(self) -> None:
        """Tells the watchers of every free so far."""
        for _, settle in self._arenas.copy():
            settle()

    @contextmanager
    def tracing(self, path: str | os.PathLike[str]) -> Iterator[None]:
        self.add(trace := Trace(path))
        try:
            yield
        finally:
            self.settle()
            self._watchers.remove(trace)
            self._refresh()
            trace.close()

    def note_origins(self, enabled: bool) -> None:
        self._origins = enabled
        self._refresh()
        if not enabled:
            self.stacks.clear()

    def note_capture(self, thread: int, capturing: bool) -> None:
        if capturing != (thread in self._capturing):
            (self._capturing.add if capturing else self._capturing.discard)(thread)
            self.has_captured = True
            self._refresh()

    def note_no_capture(self) -> None:
        """Note that every capture has ended, since a thread that took part in one may make no other request soon."""
        self._capturing.clear()
        self._refresh()

    def _refresh(self) -> None:
        for state, _ in self._arenas.copy():
            state.watched = bool(self._origins or self._watchers)
            state.capturing = bool(self._capturing)

    def allocated(self, state: ArenaRecord, block: Block, nbytes: int, work_queue: WorkQueue) -> None:
        if state.watched:
            stack, now = calling_stack(), time.monotonic_ns()
            if self._origins:
                self.stacks[block.address] = stack
            for watcher in self._watchers.copy():
                watcher.allocated(state, block, nbytes, work_queue, stack, now)

    def freed(self, state: ArenaRecord, block: Block) -> None:
        self.stacks.pop(block.address, None)
        for watcher in self._watchers.copy():
            watcher.freed(state, block, block.freed_at or time.monotonic_ns())
