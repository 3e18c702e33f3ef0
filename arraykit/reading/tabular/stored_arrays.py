"""Arrays in files whose first axis is the samples: ``.npy``, ``.npz``, HDF5, Zarr, TIFF and NIfTI."""

import math
import re
from typing import Any

import numpy as np

from arraykit.columns import Table
from arraykit.errors import blaming, printable
from arraykit.files import paths, versions
from arraykit.files.spans import read_spans
from arraykit.files.storage import Spans
from arraykit.formats import npy_files
from arraykit.formats.arrays import ArrayFile, MemberError, hdf5, opening, zarr
from arraykit.formats.libraries import library
from arraykit.reading.tabular.block_cells import BlockCells
from arraykit.reading.tabular.cells import Cells, ListCells, Regular, each_or_error
from arraykit.tasks import Task

_MOST_BLOCK_BYTES = 256 << 20


def split(path: str) -> tuple[str, str]:
    """The file or Zarr folder in a path such as ``train.h5/images``, and the array's name within it."""
    file = paths.normalized(paths.absolute(path))
    member = ""
    while not paths.exists(file) and "/" in file.removeprefix(paths.prefix_of(file)):
        file, _, last = file.rpartition("/")
        member = f"{last}/{member}".rstrip("/")
    if paths.is_file(file) or zarr.is_zarr(file):
        return file, member
    raise FileNotFoundError(
        f"arrays: {printable(path)} is no .npy, .npz, HDF5, Zarr, TIFF or NIfTI array; check the path"
    )


class _NpyCells(Cells):
    """A C-ordered ``.npy`` file. It is read, never mapped, since a mapped file that shrinks is a bus error."""

    def __init__(self, file: npy_files.NpyFile) -> None:
        super().__init__(file.shape[0])
        self._file = file
        self._row_bytes = math.prod(file.shape[1:]) * file.dtype.itemsize

    def _bytes(self, index: int, count: int = 1) -> bytes:
        file = self._file
        with blaming(file.path, "it cannot be read"), paths.stream(file.path) as stream:
            stream.seek(file.offset + index * self._row_bytes)
            data = stream.read(count * self._row_bytes)
        if not file.is_current():
            raise versions.changed(file.path)
        return data

    def _rows(self, index: int, count: int) -> np.ndarray:
        return np.frombuffer(self._bytes(index, count), self._file.stored_dtype).reshape(count, *self._file.shape[1:])

    def at(self, indices: np.ndarray) -> list[Any]:
        return each_or_error(lambda index: self._rows(index, 1)[0], indices)

    def in_memory(self) -> Cells:
        return ListCells(self._rows(0, self.count))

    def regular(self) -> Regular | None:
        file = self._file
        storage = paths.storage_of(self._file.path)
        if not (file.stored_dtype.isnative and file.version and self._row_bytes):
            return None
        known = np.array([file.version.words()], np.int64)

        def take(table: Table, indices: np.ndarray) -> list[Task]:
            offsets = file.offset + indices * self._row_bytes
            spans = Spans([file.path], np.zeros(len(indices), np.int64), offsets, self._row_bytes, known)
            return read_spans(storage, spans, table, lambda row: self._bytes(indices.item(row)))

        shape = file.shape[1:]
        return Regular(file.dtype, shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))), take)


def _numpy(path: str, member: str) -> Cells:
    """Opens a NumPy file.

    A compressed member, or an array in Fortran order, cannot be read by rows, and is read whole.
    """
    file = npy_files.open_array(path, member)
    if not file.shape:
        raise ValueError(f"{printable(path)} is a single number, so it has no samples")
    if not (file.fortran_order or file.compressed_member):
        return _NpyCells(file)
    with blaming(path, "it cannot be read"), paths.stream(path) as stream:
        loaded = np.load(stream)
        return ListCells(
            loaded[file.compressed_member or member or loaded.files[0]] if hasattr(loaded, "files") else loaded
        )


class _Rows:
    """An ``ArrayFile`` that is sliced as h5py's arrays are. A compressed stream is read whole, and once."""

    def __init__(self, array: ArrayFile) -> None:
        self.shape = array.shape
        self.dtype = array.dtype
        self.chunks = array.chunks
        self._array = array
        self._whole = array.read() if array.is_sequential else None

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self._array.read([rows]) if self._whole is None else self._whole[rows]


class _Sliced(Cells):
    """An array of h5py's or Zarr's, or any other that gives rows only when it is sliced."""

    def __init__(self, array: Any, origin: str) -> None:
        super().__init__(array.shape[0])
        self._array = array
        self._origin = origin

    def rows(self, start: int, stop: int) -> np.ndarray:
        with blaming(self._origin, f"its rows from {start} on cannot be read"), hdf5.decoding(self._array):
            return np.asarray(self._array[start:stop])

    def at(self, indices: np.ndarray) -> list[Any]:
        return each_or_error(lambda index: self.rows(index, index + 1)[0], indices)

    def in_memory(self) -> Cells:
        return ListCells(self.rows(0, self.count))


class _Chunked(BlockCells):
    """An array whose chunks span ``length`` rows, which are thus best read together."""

    def __init__(self, sliced: _Sliced, length: int, row_bytes: int) -> None:
        self._sliced = sliced
        starts = np.append(np.arange(0, sliced.count, length), sliced.count)
        super().__init__(
            starts, np.diff(starts) * row_bytes,
            paths.bound(lambda number: sliced.rows(*starts[number : number + 2].tolist())),
            lambda block, row: block[row].copy(),
        )  # fmt: skip

    def in_memory(self) -> Cells:
        return self._sliced.in_memory()


def is_sliced(array: Any) -> bool:
    """Whether ``array`` is one of h5py's, Zarr's or Dask's."""
    return hasattr(array, "chunks") and hasattr(array, "shape") and hasattr(array, "dtype")


def sliced_cells(array: Any, origin: str) -> Cells:
    if not array.shape:
        raise ValueError(f"{printable(origin)} is a single value, so it has no samples")
    if hasattr(array, "asstr") and library("h5py").check_string_dtype(array.dtype):
        return ListCells(array.asstr("utf-8")[:])
    sliced = _Sliced(array, origin)
    row_bytes = math.prod(array.shape[1:]) * array.dtype.itemsize
    if len(array.shape) == 1 and array.dtype != object:
        return sliced.in_memory()
    length = int(np.max(array.chunks[0])) if array.chunks else 1
    is_blocked = length > 1 and 0 < length * row_bytes <= _MOST_BLOCK_BYTES and array.dtype != object
    return _Chunked(sliced, length, row_bytes) if is_blocked else sliced


def cells_at(path: str, member: str) -> Cells:
    """Opens the array that ``split`` has located, as a column."""
    origin, kind = opening.located(path)
    name = f"{path}/{member}".rstrip("/")
    try:
        if kind == opening.ZARR:
            return sliced_cells(zarr.array_at(path, member)[0], name)
        if kind == opening.HDF5:
            return sliced_cells(hdf5.array_in(hdf5.open_file(origin), path, member), name)
        if kind in (opening.NPY, opening.NPZ):
            return _numpy(path, member)
        return sliced_cells(_Rows(kind.open(origin, member)), name)
    except MemberError as error:
        raise ValueError(re.sub(r"as in key='(.*)'$", lambda key: f"as in '{path}/{key[1]}'", str(error))) from None
