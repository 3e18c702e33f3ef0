"""Files that hold many records: finding them, and reading a part of one."""

import functools
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from arraykit.columns import BYTES, PATH, Column, Table
from arraykit.errors import SampleError, printable
from arraykit.files import listing, paths
from arraykit.files.at_once import at_once
from arraykit.files.local import LOCAL
from arraykit.files.spans import read_spans
from arraykit.files.storage import Spans
from arraykit.files.versions import changed
from arraykit.locks import new_lock
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import argument
from arraykit.reading import patterns, unpacking
from arraykit.remote import STORAGE_OPTIONS, Access
from arraykit.sources.contracts import Identity, Reader
from arraykit.tasks import Task

T = TypeVar("T")

MAX_RECORD_BYTES = 1 << 30

_KEPT_OPEN = 64  # far under the usual limit of 1,024 descriptors
_SCANNED_AT_ONCE = 8
_NOTHING = Column("version check", BYTES.dtype)


class Archive:
    """An open file that threads share. It is closed when the last of them lets go of it."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._file = paths.storage_of(path).open(path)
        self.size = self._file.size

    def read(self, offset: int, nbytes: int) -> bytes:
        """Returns ``nbytes`` from ``offset``, or fewer where the file ends."""
        return self._file.read(offset, nbytes)

    def unrecognised(self, kind: str) -> SampleError:
        """The error for a file whose very start is wrong."""
        if compression := unpacking.compression_of(start := self.read(0, 8)):
            return SampleError(self.path, f"it is compressed with {compression}, and must be unpacked to be read")
        return SampleError(self.path, f"it is not a {kind} file, or its start is damaged" if start else "it is empty")


class _UnpackedArchive(Archive):
    """The content of a compressed file."""

    def __init__(self, path: str, unpacked: unpacking.Unpacked, start: int, size: int) -> None:
        self.path = path
        self.size = size
        self._unpacked = unpacked
        self._start = start

    def read(self, offset: int, nbytes: int) -> bytes:
        return os.pread(self._unpacked.descriptor, max(min(nbytes, self.size - offset), 0), self._start + offset)


class Archives:
    """The archive files of a data set, of which the latest few stay open.

    The offsets of records hold only for the files as they were when this object was made. So once a file has changed,
    its samples are errors.
    """

    def __init__(self, root: str, names: list[str]) -> None:
        self.root = root
        self.names = names
        self.paths = files = [os.path.join(root, name) for name in names]
        self.open = functools.lru_cache(_KEPT_OPEN)(lambda number: Archive(files[number]))
        self._storage = paths.storage_of(root)
        self._versions = list(at_once(self._storage, self._storage.version, files))
        # What the storage compares. After a change of permissions it is brought up to date, and ``_versions`` is not.
        self._latest = np.array([version.words() for version in self._versions], np.int64)
        self._store: unpacking.Unpacked | None = None
        self._unpacked: dict[int, Archive] = {}
        self._starts = np.full(len(names), -1)  # each archive's offset in the store, or -1
        self._storing = new_lock()

    def each(self, function: Callable[[int], T]) -> Iterator[T]:
        """Yields ``function(number)`` for each archive, in order. Several remote archives are under way at once."""
        return at_once(self._storage, function, range(len(self.names)), _SCANNED_AT_ONCE)

    def unpacked(self, number: int, is_plain: Callable[[Archive], bool], faults: list[SampleError]) -> Archive:
        """As ``open``, but a compressed file is unpacked, and later reads use that copy. Call it once for each archive.

        ``is_plain`` recognises the uncompressed format, whose first bytes may look like a compressor's.
        """
        archive = self.open(number)
        compression = unpacking.compression_of(archive.read(0, 8))
        if compression and unpacking.can_unpack(compression) and not is_plain(archive):
            with self._storing:
                self._store = self._store or unpacking.Unpacked()
                start, size = self._store.add(archive.path, compression, faults)
            self._starts[number] = start
            archive = self._unpacked[number] = _UnpackedArchive(archive.path, self._store, start, size)
        return archive

    def read(self, number: int, offset: int, nbytes: int, record: str) -> bytes:
        """Returns exactly ``nbytes`` of an archive, or raises a ``SampleError`` that names the ``record``."""
        if nbytes > MAX_RECORD_BYTES:
            raise SampleError(record, f"it claims {nbytes:,} bytes, and the limit is {MAX_RECORD_BYTES:,}")
        try:
            data = (self._unpacked.get(number) or self.open(number)).read(offset, nbytes)
        except OSError as error:
            raise SampleError(record, f"it cannot be read ({error.strerror})") from error
        if len(data) < nbytes:
            raise SampleError(record, f"its file is cut off, with {len(data):,} of its {nbytes:,} bytes")
        return data

    def _is_current(self, number: int) -> bool:
        now = paths.version_of(self.paths[number])
        if now is None or not now.has_content_of(self._versions[number]):
            return False
        self._latest[number] = now.words()
        return True

    def read_column(
        self, table: Table, numbers: np.ndarray, offsets: np.ndarray, sizes: np.ndarray, column: Column = BYTES
    ) -> list[Task]:
        """Adds a column like ``BYTES``, and returns the tasks that fill it with a span of one archive for each row.

        The table must have ``PATH``. A row whose archive is cut off or has changed gets an error.
        """

        def read_row(row: int, is_empty: bool = False) -> bytes:
            number = numbers.item(row)
            try:
                return self.read(number, offsets.item(row), sizes.item(row) * (not is_empty), table[PATH][row])
            finally:  # a change also explains whatever else went wrong
                if not self._is_current(number):
                    raise changed(self.paths[number])

        used, places = np.unique(numbers, return_inverse=True)
        spans = Spans(list(map(self.paths.__getitem__, used.tolist())), places, offsets, sizes, self._latest[used])
        if self._store is None:
            return read_spans(self._storage, spans, table, read_row, column)
        # An unpacked archive is read from the store. A span of no bytes then checks the version of the file itself.
        starts = self._starts[numbers]
        if self._storage.is_slow and (starts < 0).any():  # the rows without a file are left to ``read_row``
            plain = ["" if number in self._unpacked else self.paths[number] for number in used.tolist()]
            return read_spans(self._storage, spans._replace(files=plain), table, read_row, column)
        stored = Spans(
            [*spans.files, self._store.descriptor], np.where(starts < 0, places, len(used)),
            offsets + np.maximum(starts, 0), sizes, np.vstack([self._latest[used], [0] * 4]),
        )  # fmt: skip
        tasks = read_spans(LOCAL, stored, table, read_row, column)
        if column == BYTES:
            nothing = spans._replace(offsets=0, sizes=0)
            tasks += read_spans(self._storage, nothing, table, functools.partial(read_row, is_empty=True), _NOTHING)
        return tasks

    def identify(self, number: int, record: str) -> Identity:
        """Returns a record's ``Identity``, or raises ``OSError`` if its archive has changed."""
        if not self._is_current(number):
            raise OSError(f"{record} has changed")
        return record, *self._versions[number][:3]


def find(owner: str, path: str, wanted: Callable[[str], object], kind: str) -> tuple[str, list[str]]:
    """Returns a folder, and the names of the ``wanted`` files under it. ``path`` may also be one file."""
    shown = printable(path := paths.absolute(path))
    if paths.is_file(path):
        return os.path.dirname(path), [os.path.basename(path)]
    if not paths.is_folder(path):
        raise FileNotFoundError(f"{owner}: {shown} does not exist; give a folder of {kind}, one, or a list of them")
    if not (names := sorted(listing.scan_folder(path, wanted).names, key=os.fsencode)):
        raise ValueError(f"{owner}: {shown} has no {kind}; check the path")
    return path, names


class ArchiveReader(Reader):
    """The base class of readers whose files each hold many records."""

    file_root: str = argument(checks.PATH, "")
    """A folder of archives, or one archive."""
    files: tuple[str, ...] = argument(checks.many(checks.PATH), ())
    """The archives to read, relative to ``file_root``. If it is empty, the folder is listed."""

    def found(self, wanted: Callable[[str], object], kind: str) -> tuple[str, list[str]]:
        """A folder, and the names of its archives. ``kind`` is what errors call the ``wanted`` files."""
        if self.files:
            root = paths.absolute(self.file_root)
            files = [os.path.join(root, name) for name in self.files]
            for path, is_file in zip(files, at_once(paths.storage_of(root), paths.is_file, files), strict=True):
                if not is_file:
                    raise FileNotFoundError(f"{self.name}: there is no file {printable(path)}; check the list")
            return root, list(self.files)
        if not self.file_root:
            raise ValueError(f"{self.name}: give the path of its {kind}")
        return find(self.name, self.file_root, wanted, kind)


class RecordReader(ArchiveReader):
    """The base class of readers whose records hold an image file, and whatever else belongs to the sample."""

    gives_files = True

    unpacks: bool = argument(checks.FLAG, False)
    """Whether the reader takes compressed archives."""
    strict: bool = argument(checks.FLAG, False)
    """Whether it is an error for an image or a label to be lost, or for a mask to stand in for the image."""
    follows_reader: bool = argument(checks.FLAG, False)
    """True for a pipeline's later readers. They give only files, since names, labels and components are the first's."""

    def archives(self, wanted: Callable[[str], object], kind: str) -> Archives:
        root, names = self.found(wanted, kind)
        return Archives(root, unpacking.without_twins(names) if self.unpacks and not self.files else names)


def located(owner: str, path: Any, storage_options: Any = None) -> dict[str, Any]:
    """Returns an ``ArchiveReader``'s arguments for a path, a pattern of paths, or a list of either."""
    path, options = STORAGE_OPTIONS(owner, "storage_options", storage_options).keeping_secrets_of(path)
    with Access(options).entered():
        return {**_root_and_files(owner, path), "storage_options": options}


def _root_and_files(owner: str, path: Any) -> dict[str, Any]:
    is_list = isinstance(path, list | tuple)
    check = checks.many(checks.PATH).where("a path, or a list of at least one", bool)
    given = check(owner, "path", path) if is_list else (checks.PATH(owner, "path", path),)
    found = [each for pattern in given for each in patterns.expanded(owner, pattern)]
    if not is_list and found in (list(given), [paths.absolute(given[0])]):
        return {"file_root": given[0] or None}
    prefix, *others = sorted(set(map(paths.prefix_of, found)))
    if others:
        raise ValueError(
            f"{owner}: all its paths must be in one storage, but only some start with {printable(others[0])}"
        )
    if prefix:  # every character of a URL may matter
        folder = os.path.commonprefix(found).rpartition("/")[0] + "/"  # noqa: RUF071
        return {
            "file_root": folder if folder == prefix else folder[:-1],
            "files": [url[len(folder) :] for url in found],
        }
    found = [os.path.normpath(paths.absolute(each)) for each in found]
    root = os.path.commonpath([os.path.dirname(each) for each in found])
    names = [os.path.relpath(each, root) for each in found]
    return {"file_root": root, "files": names}
