"""Watching allocations: trace files, and the line of Python behind each block."""

import gzip
import itertools
import os
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from arraykit.memory.blocks import Block, Lane

_LIBRARIES = ("arraykit", "cupy", "cupyx", "numba", "numba_cuda", "numpy")
_ROWS_A_WRITE = 4096


def calling_line() -> str | None:
    """The innermost line outside the array libraries."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _LIBRARIES:
            return f"{frame.f_code.co_filename}:{frame.f_lineno}"
        frame = frame.f_back
    return None


class Trace:
    """A CSV of ``action,id,size,stream``, gzipped if its name ends in ``.gz``.

    A free only queues its row, since it may interrupt a write. Writes are unbuffered and are this
    process's alone, so a forked child adds nothing to the file.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._file = open(path, "wb", buffering=0)  # noqa: SIM115
        self._compress = os.fspath(path).endswith(".gz")
        self._process = os.getpid()
        self._writing = threading.Lock()
        self._rows = deque(["action,id,size,stream\n"])
        self._live: dict[Block, str] = {}
        self._streams: dict[Lane, int] = {}
        self._ids = itertools.count()
        self._stream_numbers = itertools.count()
        self._failure: OSError | None = None

    def allocated(self, block: Block, nbytes: int) -> None:
        if block.lane not in self._streams:
            self._streams.setdefault(block.lane, next(self._stream_numbers))
        self._live[block] = fields = f"{next(self._ids)},{nbytes},{self._streams[block.lane]}\n"
        self._rows.append("alloc," + fields)
        if len(self._rows) >= _ROWS_A_WRITE and self._writing.acquire(blocking=False):
            try:
                self._write()
            finally:
                self._writing.release()

    def freed(self, block: Block) -> None:
        if fields := self._live.pop(block, None):
            self._rows.append("free," + fields)

    def close(self) -> None:
        """Raises what any write raised: an allocation is not the place for it."""
        if os.getpid() == self._process:
            with self._writing, self._file:
                self._write()
        if self._failure:
            raise self._failure

    def _write(self) -> None:
        data = "".join([self._rows.popleft() for _ in range(len(self._rows))]).encode()
        if os.getpid() != self._process or self._file.closed or self._failure:
            return
        if self._compress:
            data = gzip.compress(data, compresslevel=6)  # gzip members may follow one another
        try:
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            self._failure = error.with_traceback(None)  # whose frames hold the caller's arrays


class Observers:
    """Whoever watches one pool."""

    __slots__ = ("active", "capturing", "lines", "origins", "traces")

    def __init__(self) -> None:
        self.active = False  # whether any of the rest is set: the one thing that a hot path reads
        self.traces: list[Trace] = []
        self.origins = False
        self.lines: dict[Block, str | None] = {}  # the origins of live blocks
        self.capturing: set[int] = set()  # threads whose latest request was part of a graph's capture

    @contextmanager
    def tracing(self, path: str | os.PathLike[str]) -> Iterator[None]:
        trace = Trace(path)
        self.traces.append(trace)
        self._refresh()
        try:
            yield
        finally:
            self.traces.remove(trace)
            self._refresh()
            trace.close()

    def note_origins(self, enabled: bool) -> None:
        self.origins = enabled
        self._refresh()
        if not enabled:
            self.lines.clear()

    def note_capture(self, capturing: bool) -> None:
        (self.capturing.add if capturing else self.capturing.discard)(threading.get_ident())
        self._refresh()

    def _refresh(self) -> None:
        self.active = bool(self.origins or self.traces or self.capturing)

    def allocated(self, block: Block, nbytes: int) -> None:
        if self.origins:
            self.lines[block] = calling_line()
        for trace in self.traces.copy():
            trace.allocated(block, nbytes)

    def freed(self, block: Block) -> None:
        self.lines.pop(block, None)
        for trace in self.traces.copy():
            trace.freed(block)
