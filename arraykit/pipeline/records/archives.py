"""Files that hold many records: finding them, and reading a part of one."""

import bisect
import functools
import itertools
import os
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from arraykit.kernels.cpu.files import OPEN_FLAGS
from arraykit.ops import checks
from arraykit.ops.declaration import argument
from arraykit.pipeline import listing
from arraykit.pipeline.errors import SampleError
from arraykit.pipeline.sources import Identity, Reader

MAX_RECORD_BYTES = 1 << 30

_KEPT_OPEN = 64  # far under the usual limit of 1,024 descriptors
_COMPRESSIONS = {b"\x1f\x8b\x08": "gzip", b"BZh": "bzip2", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd"}


class Archive:
    """An open file that threads share. It is closed when the last of them lets go of it."""

    def __init__(self, path: str) -> None:
        self.path, self._descriptor = path, os.open(path, OPEN_FLAGS)
        weakref.finalize(self, os.close, self._descriptor)
        self.size = os.fstat(self._descriptor).st_size

    def read(self, offset: int, nbytes: int) -> bytes:
        """Fewer bytes, where the file ends."""
        return os.pread(self._descriptor, nbytes, offset)

    def unrecognised(self, kind: str) -> SampleError:
        """The error for a file whose very start is wrong."""
        start = self.read(0, 8)
        for magic, name in _COMPRESSIONS.items():
            if start.startswith(magic):
                return SampleError(self.path, f"it is compressed with {name}, and must be unpacked to be read in parts")
        return SampleError(self.path, f"it is not a {kind} file, or its start is damaged" if start else "it is empty")


class Archives:
    """The files of a data set, of which the latest few stay open."""

    def __init__(self, root: str, names: list[str]) -> None:
        self.root, self.names = root, names
        self.paths = paths = [os.path.join(root, name) for name in names]
        self.open = functools.lru_cache(_KEPT_OPEN)(lambda number: Archive(paths[number]))

    def read(self, number: int, offset: int, nbytes: int, record: str) -> bytes:
        """All those bytes, or an error that names the ``record``."""
        if nbytes > MAX_RECORD_BYTES:
            raise SampleError(record, f"it claims {nbytes:,} bytes, and the limit is {MAX_RECORD_BYTES:,}")
        try:
            data = self.open(number).read(offset, nbytes)
        except OSError as error:
            raise SampleError(record, f"it cannot be read ({error.strerror})") from error
        if len(data) < nbytes:
            raise SampleError(record, f"its file is cut off, with {len(data):,} of its {nbytes:,} bytes")
        return data

    def identify(self, number: int, record: str) -> Identity:
        return record, *listing.identity(self.paths[number])[1:]


class Numbered(Sequence[str]):
    """The names of records that have only a place: ``file#0``, ``file#1`` and so on, for each file in turn."""

    def __init__(self, files: Sequence[str], counts: Sequence[int]) -> None:
        self._files, self._starts = files, [0, *itertools.accumulate(counts)]

    def __len__(self) -> int:
        return self._starts[-1]

    def locate(self, index: int) -> tuple[int, int]:
        """The number of its file, and its own in that."""
        file = bisect.bisect_right(self._starts, index) - 1
        return file, index - self._starts[file]

    def __getitem__(self, index: Any) -> Any:
        file, place = self.locate(range(len(self))[index])
        return f"{self._files[file]}#{place}"


def find(owner: str, path: str, wanted: Callable[[str], object], kind: str) -> tuple[str, list[str]]:
    """A folder, and the wanted files under it. ``path`` may also be one file."""
    path = listing.absolute(path)
    if os.path.isfile(path):
        return os.path.dirname(path), [os.path.basename(path)]
    if not os.path.isdir(path):
        raise FileNotFoundError(f"{owner}: {path} does not exist; give a folder of {kind}, one, or a list of them")
    if not (names := sorted(listing.scan_folder(path, wanted).names, key=os.fsencode)):
        raise ValueError(f"{owner}: {path} has no {kind}; check the path")
    return path, names


class ArchiveReader(Reader):
    file_root: str = argument(checks.PATH, "")
    """A folder of archives, or one."""
    files: tuple[str, ...] = argument(checks.many(checks.PATH), ())
    """Only these, under the root."""

    def archives(self, wanted: Callable[[str], object], kind: str) -> Archives:
        if self.files:
            archives = Archives(listing.absolute(self.file_root), list(self.files))
            if missing := [path for path in archives.paths if not os.path.isfile(path)]:
                raise FileNotFoundError(f"{self.name}: there is no file {missing[0]}; check the list")
            return archives
        if not self.file_root:
            raise ValueError(f"{self.name}: give the path of its {kind}")
        return Archives(*find(self.name, self.file_root, wanted, kind))


def located(owner: str, path: Any) -> dict[str, Any]:
    """An ``ArchiveReader``'s arguments, for a path or a list of files."""
    if not isinstance(path, list | tuple):
        return {"file_root": checks.PATH(owner, "path", path) or None}
    check = checks.many(checks.PATH).where("a path, or a list of at least one", bool)
    paths = [os.path.normpath(listing.absolute(each)) for each in check(owner, "path", path)]
    root = os.path.commonpath([os.path.dirname(each) for each in paths])
    return {"file_root": root, "files": [os.path.relpath(each, root) for each in paths]}
