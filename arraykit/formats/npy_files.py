"""Arrays in files: ``.npy``, members of ``.npz``, and entries of a ``TensorFileCache``.

They are read, never mapped: a mapped file that shrinks is a bus error.
"""

import contextlib
import functools
import io
import math
import os
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np

from arraykit.cache.disk import entry_file
from arraykit.errors import SampleError, blaming
from arraykit.files import paths
from arraykit.files.npy import parses_headers
from arraykit.files.versions import Version

_HEADER_BYTES = 1 << 14
_LOCAL_HEADER = 30  # of a zip member; it ends with the lengths of its name and its extra field


class NpyFile(NamedTuple):
    """The header of an array in a ``.npy`` file, a member of ``.npz``, or an entry of a cache."""

    path: str
    shape: tuple[int, ...]
    stored_dtype: np.dtype
    fortran_order: bool
    offset: int
    """Where the elements start: in the file or, if that is compressed, in the member."""
    compressed_member: str | None = None
    is_entry: bool = False
    is_sparse: bool = False
    version: Version | None = None
    """The file's version from before its header was read."""
    checksums: tuple[int, int] | None = None
    """For an uncompressed member of an ``.npz``: the CRC-32 of its header, and that of header and elements."""

    @property
    def dtype(self) -> np.dtype:
        return self.stored_dtype.newbyteorder("=")

    def is_current(self) -> bool:
        """Whether the header still describes the file. A cache never rewrites an entry, but sets its time when used."""
        if self.version and self.is_entry:
            return os.path.exists(self.path) and os.stat(self.path).st_ino == self.version.inode
        return not self.version or paths.is_current(self.path, self.version)


def _checked(file: NpyFile, size: int) -> NpyFile:
    if min(file.shape, default=0) < 0 or file.offset + math.prod(file.shape) * file.dtype.itemsize > size:
        raise SampleError(
            file.path,
            f"it is cut off: {size - file.offset:,} bytes cannot hold {file.stored_dtype} of shape {file.shape}",
        )
    return file


@functools.lru_cache(1024)
@parses_headers
def _parsed(major: int, header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    # Version 3 differs from 2 only in the encoding of field names, which numbers do not have.
    read = {1: np.lib.format.read_array_header_1_0, **dict.fromkeys((2, 3), np.lib.format.read_array_header_2_0)}
    return read[major](io.BytesIO(header))


def _header(path: str, file: IO[bytes]) -> NpyFile:
    major, _ = np.lib.format.read_magic(file)
    length = file.read(2 if major == 1 else 4)
    shape, fortran_order, dtype = _parsed(
        major, length + file.read(min(int.from_bytes(length, "little"), _HEADER_BYTES))
    )
    if dtype.kind not in "biufc":
        raise SampleError(path, f"its dtype is {dtype}, and only bool and numbers can be read")
    return NpyFile(path, shape, dtype, fortran_order, file.tell())


def from_bytes(path: str, data: bytes) -> tuple[NpyFile, np.ndarray]:
    """The header of a ``.npy`` file in memory, and its array, which is a view of ``data``."""
    with blaming(path, "it is not a .npy file"):
        file = _checked(_header(path, io.BytesIO(data)), len(data))
        array = np.frombuffer(data, file.stored_dtype, math.prod(file.shape), file.offset)
        return file, array.reshape(file.shape, order="F" if file.fortran_order else "C")


@contextlib.contextmanager
def archive_at(path: str) -> Iterator[zipfile.ZipFile]:
    with blaming(path, "it is not a whole .npz file"), paths.stream(path) as file, zipfile.ZipFile(file) as archive:
        yield archive


def member_names(archive: zipfile.ZipFile) -> list[str]:
    return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


def open_member(archive: zipfile.ZipFile, key: str) -> NpyFile:
    """Reads the header of the member ``key`` of an ``.npz`` file. An empty ``key`` chooses the only member."""
    path = str(archive.filename)
    if (f"{key}.npy" not in archive.NameToInfo) if key else len(member_names(archive)) != 1:
        wanted = f"no member {key!r}" if key else "not exactly one member, so key must name one"
        raise SampleError(path, f"it has {wanted}; its members are {member_names(archive)!r:.300}")
    member = archive.getinfo(f"{key or member_names(archive)[0]}.npy")
    with blaming(path, f"its member {member.filename} cannot be read"), archive.open(member) as content:
        file = _checked(_header(path, content), member.file_size)
        if member.compress_type != zipfile.ZIP_STORED:
            return file._replace(compressed_member=member.filename)
        raw = paths.storage_of(path).open(path)
        lengths = np.frombuffer(raw.read(member.header_offset + _LOCAL_HEADER - 4, 4), "<u2")
        start = member.header_offset + _LOCAL_HEADER + int(lengths.sum())
        if file.offset + math.prod(file.shape) * file.dtype.itemsize == member.file_size:
            file = file._replace(checksums=(zlib.crc32(raw.read(start, file.offset)), member.CRC))
        return _checked(file._replace(offset=start + file.offset), raw.size)


def open_array(path: str, key: str) -> NpyFile:
    """The header of the array in a file of any of the three kinds, which its extension tells apart."""
    if not (version := paths.version_of(path)):
        raise SampleError(path, "there is no such file")
    return _open_array(path, key, version.size)._replace(version=version)


def _open_array(path: str, key: str, size: int) -> NpyFile:
    extension = os.path.splitext(path)[1].lower()
    if extension == ".npz":
        with archive_at(path) as archive:
            return open_member(archive, key)
    if key:
        raise SampleError(path, f"it is no .npz file, so it has no member {key!r}")
    if extension == entry_file.ENDING:
        if paths.prefix_of(path):
            raise SampleError(path, "an entry of a TensorFileCache must be a file on this machine")
        with blaming(path, "it is not an entry of a TensorFileCache"):
            _, form, _, start = entry_file.read_header(path)
            entry = NpyFile(path, form.shape, form.dtype, False, start, is_entry=True, is_sparse=form.nnz is not None)
            return entry if entry.is_sparse else _checked(entry, size)
    with blaming(path, "it is not a .npy file"), paths.stream(path) as file:
        return _checked(_header(path, file), size)
