"""The ``Storage`` of all URLs that one reader uses, whatever their schemes."""

import contextlib
import copy
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from arraykit.columns import BYTES, Column, Table
from arraykit.errors import StorageError
from arraykit.files import urls
from arraykit.files.storage import WHOLE, Destination, File, Spans, Storage
from arraykit.files.versions import Version
from arraykit.kernels.cpu.spans import MAX_BYTES, READ
from arraykit.locks import new_lock
from arraykit.remote import loop, schemes
from arraykit.remote.client import FIRST_SEEN, Client, Versions
from arraykit.remote.cursor import Cursor
from arraykit.remote.disk_cache import DiskCache
from arraykit.remote.fetcher import Expected, Fetcher, Piece, Span
from arraykit.remote.options import StorageOptions
from arraykit.tasks import Account, Task

_PRELOADED = Column("preloaded", BYTES.dtype)


class _File:
    def __init__(self, storage: "RemoteStorage", url: str, version: Version) -> None:
        self._storage = storage
        self._url = url
        self._version = version
        self.size = version.size

    def read(self, offset: int, nbytes: int) -> bytes:
        client = self._storage.session()[0]
        stop = min(offset + nbytes, self.size)
        return self._storage.cursor.read(client, self._url, self._version, offset, stop)


class _LoadedFile:
    def __init__(self, data: np.ndarray) -> None:
        self._data = data
        self.size = len(data)

    def read(self, offset: int, nbytes: int) -> bytes:
        return self._data[offset : offset + nbytes].tobytes()


class _Wanted:
    """The spans of all columns of one table. They are asked for together, so that neighbours share a request."""

    def __init__(self, fetcher: Fetcher) -> None:
        self.spans: list[Span] = []
        self._fetcher = fetcher
        self._pieces: dict[Span, Piece] = {}
        self._lock = new_lock()

    def pieces(self) -> dict[Span, Piece]:
        with self._lock:
            if self.spans:
                self._pieces |= zip(self.spans, self._fetcher.need(self.spans), strict=True)
                self.spans = []
            return self._pieces


def _is_known(prefix: str) -> bool:
    try:
        schemes.require(prefix)
    except FileNotFoundError:
        return False
    return bool(prefix)


def _spans_of(spans: Spans) -> list[Span | None]:
    """Returns each row's span, or None for a row that this storage leaves: a local file, or one over the limit."""
    files: Sequence[Any] = spans.files
    prefixes = list(map(urls.prefix_of, files))
    known = {prefix for prefix in set(prefixes) if _is_known(prefix)}
    files = [urls.turned(path) if prefix in known else None for path, prefix in zip(files, prefixes, strict=True)]
    versions = [None] * len(files) if spans.versions is None else [Version(*each) for each in spans.versions.tolist()]
    offsets, sizes = (np.broadcast_to(each, len(spans.numbers)).tolist() for each in (spans.offsets, spans.sizes))
    return [
        (files[number], offset, size, versions[number]) if files[number] and size <= MAX_BYTES else None
        for number, offset, size in zip(spans.numbers.tolist(), offsets, sizes, strict=True)
    ]


class RemoteStorage(Storage):
    """Reads URLs for one reader. A failure of the server is a ``StorageError``, also in the tasks of ``read``."""

    is_slow = True

    def __init__(self, options: StorageOptions) -> None:
        self._options = options
        self._versions = Versions()
        try:
            self.cache = DiskCache(options.cache_dir, options.cache_max_bytes) if options.cache_dir else None
        except OSError as error:
            problem = f"it cannot be made ({error.strerror}); give another cache_dir in storage_options"
            raise StorageError(str(options.cache_dir), problem) from None
        self.cursor = Cursor()
        self.reads = 0
        """Counts the calls of ``read`` for batches that were really made."""
        self._lock = new_lock()
        self._session: tuple[Client, Fetcher] | None = None
        self._wanted: weakref.WeakKeyDictionary[Table, _Wanted] = weakref.WeakKeyDictionary()
        self._loaded: weakref.WeakValueDictionary[str, Piece] = weakref.WeakValueDictionary()  # by ``preload``
        self._expected: dict[int, Expected] = {}  # by the thread that is within ``expecting``

    def session(self) -> tuple[Client, Fetcher]:
        """Returns this process's client and fetcher. A forked child makes its own."""
        if self._session is None or self._session[0].loop is not loop.current():
            with self._lock:
                if self._session is None or self._session[0].loop is not loop.current():
                    client = Client(self._options, self._versions, self.cache)
                    self._session = client, Fetcher(client, self._options.connections)
        return self._session

    def is_folder(self, path: str) -> bool:
        client = self.session()[0]
        return client.loop.run(client.is_folder(urls.turned(path), if_unknown=False))

    def may_be_folder(self, path: str) -> bool:
        client = self.session()[0]
        return client.loop.run(client.is_folder(urls.turned(path), if_unknown=True))

    def list(self, root: str, errors: list[OSError]) -> Iterable[str]:
        client = self.session()[0]
        return client.loop.run(client.list(urls.turned(root)))

    def version(self, path: str) -> Version:
        url = urls.turned(path)
        client = self.session()[0]
        return self._versions.get(url) or client.loop.run(client.version(url))

    def open(self, path: str) -> File:
        url = urls.turned(path)
        if (piece := self._loaded.get(url)) and piece.data is not None:
            return _LoadedFile(piece.data)
        return _File(self, url, self.version(url))

    def preload(self, table: Table, paths: Sequence[str]) -> Sequence[Task]:
        spans = Spans(paths, np.arange(len(paths)), versions=np.tile(FIRST_SEEN.words(), (len(paths), 1)))
        if not (tasks := self.read(spans, Destination(table, _PRELOADED, 0))):
            return []
        wanted = self._wanted[table]

        def keep(start: int, stop: int) -> None:
            for span in filter(None, _spans_of(spans._replace(numbers=spans.numbers[start:stop]))):
                self._loaded[span[0]] = wanted.pieces()[span]

        return [*tasks, Task(keep, account=Account.LOAD)]

    @contextlib.contextmanager
    def expecting(self) -> Iterator[object]:
        """Within the block, the calling thread's ``read`` only notes its spans, which are then fetched ahead.

        The bytes are kept for the batches that will read them, for as long as the object that this yields is kept.
        """
        expected = self._expected[threading.get_ident()] = Expected()
        try:
            yield expected
        finally:
            del self._expected[threading.get_ident()]
        self.session()[1].expect(expected)

    def read(self, spans: Spans, into: Destination) -> Sequence[Task]:
        rows = _spans_of(spans)
        filled = [span for span in rows if span and span[2]]
        if expected := self._expected.get(threading.get_ident()):
            expected.spans += filled
            return []
        self.reads += 1
        wanted = self._wanted.setdefault(into.table, _Wanted(self.session()[1]))
        wanted.spans += filled
        into.table.owners.append(wanted)  # the rows point into its pieces

        def collect(start: int, stop: int) -> None:
            pieces = wanted.pieces()
            found = [(0, 0)] * (stop - start)
            is_read = [span is not None and not span[2] for span in rows[start:stop]]
            for place, span in enumerate(rows[start:stop]):
                if span and span[2]:
                    (piece := pieces[span]).wait()
                    if piece.data is not None:
                        offset, size = span[1] - piece.start, len(piece.data) if span[2] == WHOLE else span[2]
                        if offset + size <= len(piece.data):
                            found[place], is_read[place] = (piece.address + offset, size), True
                    elif piece.error and not isinstance(piece.error, OSError):
                        raise copy.copy(piece.error)  # other threads may raise it too
            into.rows[start:stop] = found
            into.statuses[start:stop][is_read] = READ

        return [Task(collect, account=Account.LOAD)]
