"""The storage of this machine's own files. It reads spans in a kernel, without the GIL."""

import errno
import os
import stat
import weakref
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np

from arraykit.columns import Table
from arraykit.device import address_of
from arraykit.files.storage import Destination, Spans, Storage
from arraykit.files.versions import Version
from arraykit.kernels.cpu import spans as kernels
from arraykit.kernels.cpu.files import OPEN_FLAGS
from arraykit.kernels.cpu.spans import NO_ROOM, SPAN
from arraykit.memory import outputs
from arraykit.ops.core.samples import aligned
from arraykit.tasks import START, STOP, Account, Task

LITTER = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
"""Folders that systems leave behind, which never hold samples. Names that start with a dot are skipped too."""


class LocalFile:
    def __init__(self, path: str) -> None:
        self.descriptor = os.open(path, OPEN_FLAGS)
        weakref.finalize(self, os.close, self.descriptor)
        self.size = os.fstat(self.descriptor).st_size

    def read(self, offset: int, nbytes: int) -> bytes:
        return os.pread(self.descriptor, nbytes, offset)


def _walk(folder: str, prefix: str, errors: list[OSError], above: frozenset[str]) -> Iterator[str]:
    """Yields the paths under ``folder``. A dangling link counts as a file, so that reading it reports the fault."""
    if (real := os.path.realpath(folder)) in above:  # a link back up the tree
        return
    with os.scandir(folder) as entries:
        kept = [entry for entry in entries if not entry.name.startswith(".") and entry.name not in LITTER]
    for entry in kept:
        try:
            if entry.is_dir():
                yield (inner := f"{prefix}{entry.name}/")
                yield from _walk(entry.path, inner, errors, above | {real})
            elif entry.is_file() or not os.path.exists(entry.path):
                yield prefix + entry.name
        except OSError as error:
            errors.append(error)


class LocalStorage(Storage):
    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def list(self, root: str, errors: list[OSError]) -> Iterator[str]:
        return _walk(root, "", errors, frozenset())

    def version(self, path: str) -> Version:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.EINVAL, "Not a regular file", path)
        access = status.st_mode, status.st_uid, status.st_gid, status.st_nlink
        return Version(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino, access)

    def open(self, path: str) -> LocalFile:
        return LocalFile(path)

    def stream(self, path: str) -> IO[bytes]:
        return open(path, "rb")

    def read(self, spans: Spans, into: Destination) -> Sequence[Task]:
        """Reads all rows into one block of memory. Rows that do not fit in it get a further block."""
        table = _kernel_spans(spans, into.table)
        read_spans = kernels.read_spans()
        columns = table, into.rows, into.statuses

        def read_crowded(start: int, stop: int) -> None:
            crowded = into.statuses[start:stop] == NO_ROOM
            if crowded.any():
                more = _room(into.table, int(aligned(into.rows["size"][start:stop][crowded]).sum()))
                read_spans(*map(address_of, columns), start, stop, address_of(more))

        return [
            Task(read_spans, (*columns, START, STOP, _room(into.table, into.expected_bytes)), Account.LOAD),
            Task(read_crowded, account=Account.LOAD, where=into.statuses, is_upkeep=True),
        ]


LOCAL = LocalStorage()


def c_strings(paths: Sequence[str], table: Table) -> np.ndarray:
    """Returns the address of each path as a C string, in memory that ``table`` keeps alive.

    If any path cannot be encoded, all addresses are 0. That leaves the rows to Python, whose errors are clearer.
    """
    try:
        text = np.frombuffer(os.fsencode("\0" + "\0".join(paths) + "\0"), np.uint8)
    except UnicodeError:
        text = np.zeros(0, np.uint8)
    table.owners.append(text)
    starts = np.flatnonzero(text == 0)[:-1] + (address_of(text) + 1)
    return starts if len(starts) == len(paths) else np.zeros(len(paths), np.int64)


def _kernel_spans(spans: Spans, table: Table) -> np.ndarray:
    rows = np.zeros(len(spans.numbers), SPAN)
    paths: Sequence[Any] = spans.files
    if int in set(map(type, paths)):
        rows["descriptor"] = np.array([-1 if isinstance(file, str) else file for file in paths])[spans.numbers]
        paths = [file if isinstance(file, str) else "" for file in paths]
    else:
        rows["descriptor"] = -1
    rows["path"] = c_strings(paths, table)[spans.numbers]
    rows["offset"] = spans.offsets
    rows["size"] = spans.sizes
    if spans.versions is not None:
        rows["version"] = spans.versions[spans.numbers]
    return rows


def _room(table: Table, nbytes: int) -> np.ndarray:
    """Allocates memory that ``table`` keeps alive.

    Returns its start and end addresses, as ``read_spans`` takes them.
    """
    memory = outputs.empty((nbytes,), np.uint8, "cpu")
    table.owners.append(memory)
    return np.array([address_of(memory), address_of(memory) + nbytes], np.int64)
