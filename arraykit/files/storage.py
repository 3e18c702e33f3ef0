"""The contract of a storage: a place that holds files, such as this machine's disks.

Readers list and read only through a ``Storage``, so a new kind is one subclass and a call of ``paths.register``.
"""

import abc
import io
from collections.abc import Iterable, Sequence
from typing import IO, Any, NamedTuple, Protocol

import numpy as np

from arraykit.columns import Column, Table
from arraykit.files.versions import Version
from arraykit.kernels.cpu.spans import READ, UNREAD
from arraykit.tasks import Task

WHOLE = -1
"""The size of a span that is all of its file."""


class File(Protocol):
    """An open file, as ``Storage.open`` returns it.

    Any number of threads may read it at once. It has no ``close``: it must free its resources when it is dropped.
    """

    size: int

    def read(self, offset: int, nbytes: int) -> bytes:
        """Returns ``nbytes`` from ``offset``, or fewer only where the file ends. It may raise ``OSError``."""


class Spans(NamedTuple):
    """For each row of a table, a range of bytes in some file."""

    files: Sequence[str | int]
    """The paths of the files. The local storage may also be given the descriptor of an open file."""
    numbers: np.ndarray
    """Each row's index in ``files``."""
    offsets: np.ndarray | int = 0
    sizes: np.ndarray | int = WHOLE
    versions: np.ndarray | None = None
    """For each of ``files``, the ``Version.words()`` that it must still have. Those of a descriptor are zeros."""

    def at(self, row: int) -> tuple[str | int, int, int, list[int] | None]:
        """One row's file, offset and size, and the ``Version.words()`` that the file must have, if any."""
        number = self.numbers[row]
        offset, size = (each if isinstance(each, int) else each.item(row) for each in (self.offsets, self.sizes))
        return self.files[number], offset, size, None if self.versions is None else self.versions[number].tolist()


class Destination:
    """The column that ``Storage.read`` fills: each row's address and size in ``rows``, and whether it has been read."""

    def __init__(self, table: Table, column: Column, expected_bytes: int) -> None:
        self.table = table
        self.rows = table.add(column)
        self.statuses = np.full(table.count, UNREAD, np.uint8)
        self.expected_bytes = expected_bytes
        """An estimate of the bytes of all rows together."""
        self._column = column

    def put(self, row: int, data: bytes) -> None:
        """Fills one row from Python."""
        self.table.set_bytes(row, data, self._column)
        self.statuses[row] = READ


class Storage(abc.ABC):
    """Lists, measures and opens the files of one kind of place.

    A subclass implements ``is_folder``, ``list``, ``version`` and ``open``. It may also override ``read`` and
    ``preload``, for speed. Readers and decoders call it through ``files.paths`` and ``files.spans``, from several
    threads at once. Every path that it is given is whole, with its ``scheme://``.
    """

    is_slow = False
    """Whether each call waits for a server, so that it pays to make many at once."""

    @abc.abstractmethod
    def is_folder(self, path: str) -> bool:
        """Whether ``path`` is a folder. It is False for a file, and for a path that does not exist."""

    def may_be_folder(self, path: str) -> bool:
        """Whether files may lie under ``path``. A web server can have such files, and yet show no folder."""
        return self.is_folder(path)

    @abc.abstractmethod
    def list(self, root: str, errors: list[OSError]) -> Iterable[str]:
        """Returns the files under ``root``, to any depth and in any order, relative to it and with forward slashes.

        An empty folder may be given too, with a slash at its end. For a folder that cannot be read, add an error to
        ``errors``.
        """

    @abc.abstractmethod
    def version(self, path: str) -> Version:
        """Returns numbers that change when the file's content does. Raises ``OSError`` if ``path`` is no file."""

    @abc.abstractmethod
    def open(self, path: str) -> File:
        """Opens a file for random access, or raises ``OSError``."""

    def stream(self, path: str) -> IO[bytes]:
        """Opens a file as a Python file object, for a format's library. The caller closes it."""
        return stream_of(self.open(path), path)

    def read(self, spans: Spans, into: Destination) -> Sequence[Task]:
        """Returns tasks that read many spans into a column, faster than ``open`` would one at a time.

        The tasks may leave any row unread, and must leave a row that fails or whose file has another version. Such a
        row is then read through ``open``, which also gives its error. By default, all rows go that way.
        """
        return []

    def preload(self, table: Table, paths: Sequence[str]) -> Sequence[Task]:
        """Returns tasks that fetch a small file for each row, so that ``open`` is quick for as long as ``table`` lives.

        A reader that parses its files in Python calls this method. A storage that is quick anyway does nothing.
        """
        return []


def stream_of(file: File, path: str) -> IO[bytes]:
    """An open file as a Python file object with that name."""
    return io.BufferedReader(_Stream(file, path))


class _Stream(io.RawIOBase):
    def __init__(self, file: File, path: str) -> None:
        self._file = file
        self._position = 0
        self.name = path

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._file.size)[whence]
        if position < 0:
            raise OSError("cannot seek to before the start of a file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def readall(self) -> bytes:
        """Reads the rest in one request. The inherited method would make one for every few kilobytes."""
        return self.read(max(self._file.size - self._position, 0)) or b""
