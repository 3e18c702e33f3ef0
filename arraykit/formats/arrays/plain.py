"""Arrays whose elements follow one another in a file or a compressed stream, as in ``.npy`` and ``.npz``."""

import contextlib
import io
import zipfile
from collections.abc import Callable
from typing import IO

import numpy as np

from arraykit.formats import npy_files
from arraykit.formats.arrays.base import ArrayFile, LoadedArray, Origin, chosen_member, reading, refuse_key
from arraykit.formats.npy_files import NpyFile
from arraykit.formats.npy_windows import NpyWindow, read_window
from arraykit.locks import new_lock

Unpack = Callable[[contextlib.ExitStack], IO[bytes]]
"""Opens a compressed stream, and leaves on the stack what must be closed."""


def read_plain(file: NpyFile, corner: tuple[int, ...], out: np.ndarray, data: bytes | None = None) -> None:
    """Reads the window at ``corner`` of the array that ``file`` describes. ``data`` is the file, if in memory."""
    read_window(file, _window(corner), out, None if data is None else io.BytesIO(data))


def _window(corner: tuple[int, ...]) -> NpyWindow:
    return NpyWindow(np.array(corner, np.int64), np.zeros(len(corner), bool))


class PlainArray(ArrayFile):
    """An array whose elements follow one another.

    With ``unpack`` they are in a compressed stream, which stays open so that the next read can go on from there.
    """

    def __init__(self, origin: Origin, file: NpyFile, unpack: Unpack | None = None) -> None:
        super().__init__(origin, file.shape, file.dtype, file.shape if file.is_sparse else None)
        self.file = file
        self.fortran_order = file.fortran_order
        self.is_sparse = file.is_sparse
        self.is_sequential = unpack is not None
        self._unpack = unpack
        self._lock = new_lock()  # guards the stream
        self._stream: IO[bytes] | None = None
        self._opened = contextlib.ExitStack()

    def fill(self, corner: tuple[int, ...], out: np.ndarray) -> None:
        if not self._unpack:
            read_plain(self.file, corner, out, self.origin.data)
            return
        with self._lock:
            try:
                self._stream = stream = self._stream or self._unpack(self._opened)
                read_window(self.file, _window(corner), out, stream)
                if stream.tell() == self.file.offset + self.nbytes:
                    stream.read(1)  # at its end, a stream compares its checksum
                    self._end()
            except BaseException:
                self._end()
                raise

    def _end(self) -> None:
        self._stream = None
        self._opened.close()

    def close(self) -> None:
        with self._lock:
            self._end()


def npz_members(origin: Origin) -> list[str]:
    with reading(origin.path, "it is not a whole .npz file"), origin.stream() as file, zipfile.ZipFile(file) as archive:
        return npy_files.member_names(archive)


def open_npz(origin: Origin, key: str) -> ArrayFile:
    path = origin.path
    key = chosen_member(origin.path, key, npz_members(origin))
    if origin.data is not None:
        with reading(path, f"its member {key} cannot be read"), zipfile.ZipFile(origin.stream()) as archive:
            return LoadedArray(origin, npy_files.from_bytes(path, archive.read(f"{key}.npy"))[1])
    with npy_files.archive_at(path) as archive:
        file = npy_files.open_member(archive, key)

    def unpack(stack: contextlib.ExitStack) -> IO[bytes]:
        return stack.enter_context(stack.enter_context(npy_files.archive_at(path)).open(f"{key}.npy"))

    return PlainArray(origin, file, unpack if file.compressed_member else None)


def open_npy(origin: Origin, key: str) -> ArrayFile:
    """A ``.npy`` file, or an entry of a ``TensorFileCache``."""
    refuse_key(origin.path, key, "a file of one array")
    if origin.data is not None:
        return LoadedArray(origin, npy_files.from_bytes(origin.path, origin.data)[1])
    file = npy_files.open_array(origin.path, "")
    return PlainArray(Origin(origin.path), file)  # which knows its version itself
