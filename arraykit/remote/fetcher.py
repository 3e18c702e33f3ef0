"""Fetching the spans of many rows at once, and those of coming batches ahead of their turn.

Spans that lie near each other in one file become one ``Piece``, which is one request. A piece that a batch needs goes
before all that are only expected, and those wait while too much has been fetched that no batch has taken yet.
"""

import collections
import threading
import time
import weakref
from collections.abc import Iterable

import numpy as np

from arraykit.device import address_of
from arraykit.errors import StorageError
from arraykit.files.storage import WHOLE
from arraykit.files.versions import Version
from arraykit.locks import new_lock
from arraykit.remote.client import Client

AHEAD_BYTES = 256 << 20
"""The most that one reader fetches before a batch asks for it."""

_GAP_BYTES = 128 << 10  # reading past this much costs less than another request
_PIECE_BYTES = 4 << 20
_STALE_SECONDS = 1  # after which a failure that no batch has seen is worth another try

Span = tuple[str, int, int, Version | None]
"""A URL, an offset, a size or ``WHOLE``, and the version that the file must have."""


class _Share:
    """Bytes that count towards ``AHEAD_BYTES`` for as long as this lives. Any thread may drop it."""

    __slots__ = ("_changes", "_nbytes")

    def __init__(self, changes: collections.deque[int], nbytes: int) -> None:
        self._changes = changes
        self._nbytes = nbytes
        changes.append(nbytes)

    def __del__(self) -> None:
        self._changes.append(-self._nbytes)


class Piece:
    """One request. It has ``data`` or an ``error`` once ``wait`` returns."""

    __slots__ = (
        "__weakref__", "_done", "address", "data", "ended_at", "error", "is_needed", "is_started", "share", "start",
        "stop", "url", "version",
    )  # fmt: skip

    def __init__(self, url: str, start: int, stop: int | None, version: Version | None) -> None:
        self.url = url
        self.start = start
        self.stop = stop
        self.version = version
        self.data: np.ndarray | None = None
        self.address = 0
        self.error: BaseException | None = None
        self.ended_at = 0.0
        self.is_needed = self.is_started = False
        self.share: _Share | None = None
        self._done = threading.Lock()  # used as an event, since an Event costs ten times as much
        self._done.acquire()

    def finish(self, data: np.ndarray | None, error: BaseException | None = None) -> None:
        self.address = 0 if data is None else address_of(data)
        self.data, self.error, self.ended_at = data, error, time.monotonic()
        self._done.release()

    def wait(self) -> None:
        with self._done:
            pass


def _pieces(spans: Iterable[Span]) -> dict[Span, Piece]:
    """The piece of each span. The dict has the order of ``spans``."""
    pieces: dict[Span, Piece] = dict.fromkeys(spans)  # type: ignore[assignment]
    last = None
    for span in sorted(pieces):
        url, start, size, version = span
        stop = None if size == WHOLE else start + size
        if (
            last and last.url == url and stop and last.stop
            and start - last.stop <= _GAP_BYTES and stop - last.start <= _PIECE_BYTES
        ):  # fmt: skip
            last.stop = max(last.stop, stop)
        else:
            last = Piece(url, start, stop, version)
        pieces[span] = last
    return pieces


class Expected:
    """The spans of coming batches. Dropping this object forgets the spans that no batch has taken."""

    def __init__(self) -> None:
        self.spans: list[Span] = []
        self.pieces: dict[Span, Piece] = {}


class Fetcher:
    """Turns spans into requests, for any thread. A piece is fetched only while something refers to it."""

    def __init__(self, client: Client, connections: int) -> None:
        self._client = client
        self._connections = connections
        self._lock = new_lock()  # guards what is expected
        self._expected: list[weakref.ref[Expected]] = []
        self._changes: collections.deque[int] = collections.deque()  # to the bytes that were fetched ahead
        self._needed: collections.deque[weakref.ref[Piece]] = collections.deque()
        self._later: collections.deque[weakref.ref[Piece]] = collections.deque()
        # Only the loop's thread uses these.
        self._workers = self._ahead_bytes = 0
        self._file_bytes = _PIECE_BYTES  # what a whole file is taken to have: as much as the latest had

    def expect(self, expected: Expected) -> None:
        """Starts to fetch the spans of ``expected``, in their order."""
        expected.pieces = _pieces(expected.spans)
        expected.spans = []
        self._later.extend(map(weakref.ref, dict.fromkeys(expected.pieces.values())))
        with self._lock:
            self._expected = [*(each for each in self._expected if each()), weakref.ref(expected)]
        self._client.loop.soon(self._hire)

    def need(self, spans: list[Span]) -> list[Piece]:
        """Returns the piece of each span, and hurries those that have not started. Expected pieces are reused."""
        found: dict[Span, Piece] = {}
        stale = time.monotonic() - _STALE_SECONDS
        with self._lock:
            for expected in filter(None, [each() for each in self._expected]):
                for span in (expected.pieces.keys() & spans) - found.keys():
                    piece = expected.pieces.pop(span)
                    if not (piece.error and piece.ended_at < stale):
                        found[span] = piece
        found |= _pieces(span for span in spans if span not in found)
        pieces = list(map(found.__getitem__, spans))
        for piece in dict.fromkeys(pieces):
            if not piece.is_needed:
                piece.is_needed, piece.share = True, None
                if not piece.is_started:
                    self._needed.append(weakref.ref(piece))
        if self._needed or self._later:
            self._client.loop.soon(self._hire)
        return pieces

    def _next(self) -> Piece | None:
        """The piece to fetch now, if any."""
        while self._changes:
            self._ahead_bytes += self._changes.popleft()
        while queue := self._needed or (self._later if self._ahead_bytes < AHEAD_BYTES else None):
            if (piece := queue.popleft()()) and not piece.is_started:
                piece.is_started = True
                if not piece.is_needed:
                    piece.share = _Share(self._changes, piece.stop - piece.start if piece.stop else self._file_bytes)
                return piece
        return None

    def _hire(self) -> None:
        while self._workers < self._connections and (piece := self._next()):
            self._workers += 1
            self._client.loop.spawn(self._work(piece))

    async def _work(self, piece: Piece | None) -> None:
        try:
            while piece:
                try:
                    data = await self._client.read(piece.url, piece.start, piece.stop, piece.version)
                except Exception as error:
                    piece.finish(None, error.with_traceback(None))
                except BaseException:
                    piece.finish(None, StorageError(piece.url, "the process is ending"))
                    raise
                else:
                    if piece.stop is None:
                        self._file_bytes = len(data)
                        piece.share = None if piece.is_needed else _Share(self._changes, len(data))
                    piece.finish(data)
                    del data
                piece = self._next()
                self._hire()
        finally:
            self._workers -= 1
