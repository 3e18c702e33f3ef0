"""Arrays in files whose first axis is the samples: ``.npy``, ``.npz``, HDF5 and Zarr."""

import math
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from arraykit.columns import Table
from arraykit.errors import blaming, printable
from arraykit.files import paths, versions
from arraykit.files.spans import read_spans
from arraykit.files.storage import Spans
from arraykit.formats import npy_files
from arraykit.formats.libraries import library, optional_library
from arraykit.readers.tabular.block_cells import BlockCells
from arraykit.readers.tabular.cells import Cells, ListCells, Regular, each_or_error
from arraykit.tasks import Task

_HDF5 = b"\x89HDF\r\n\x1a\n"
_HDF5_EXTENSIONS = ".h5", ".hdf5", ".hdf", ".he5", ".mat", ".nc"
_ZARR_FILES = "zarr.json", ".zarray", ".zgroup"
_MOST_BLOCK_BYTES = 256 << 20


def split(path: str) -> tuple[str, str]:
    """The file or Zarr folder in a path such as ``train.h5/images``, and the array's name within it."""
    file, member = paths.normalized(paths.absolute(path)), ""
    while not paths.exists(file) and "/" in file.removeprefix(paths.prefix_of(file)):
        file, _, last = file.rpartition("/")
        member = f"{last}/{member}".rstrip("/")
    if paths.is_file(file) or any(paths.is_file(f"{file}/{name}") for name in _ZARR_FILES):
        return file, member
    raise FileNotFoundError(f"arrays: {printable(path)} is no .npy, .npz, HDF5 or Zarr array; check the path")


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
        file, storage = self._file, paths.storage_of(self._file.path)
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
    """What cannot be read by rows is read whole: a compressed member, or an array in Fortran order."""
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


class _Sliced(Cells):
    """An array of h5py's or Zarr's, or any other that gives rows only when it is sliced."""

    def __init__(self, array: Any, origin: str) -> None:
        super().__init__(array.shape[0])
        self._array = array
        self._origin = origin

    def rows(self, start: int, stop: int) -> np.ndarray:
        with blaming(self._origin, f"its rows from {start} on cannot be read"):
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
    """Whether it is an array of h5py's, Zarr's or Dask's."""
    return hasattr(array, "chunks") and hasattr(array, "shape") and hasattr(array, "dtype")


def sliced_cells(array: Any, origin: str) -> Cells:
    if not array.shape:
        raise ValueError(f"{printable(origin)} is a single value, so it has no samples")
    if hasattr(array, "asstr") and library("h5py").check_string_dtype(array.dtype):
        return ListCells(array.asstr("utf-8")[:])
    sliced, row_bytes = _Sliced(array, origin), math.prod(array.shape[1:]) * array.dtype.itemsize
    if len(array.shape) == 1 and array.dtype != object:
        return sliced.in_memory()
    length = int(np.max(array.chunks[0])) if array.chunks else 1
    is_blocked = length > 1 and 0 < length * row_bytes <= _MOST_BLOCK_BYTES and array.dtype != object
    return _Chunked(sliced, length, row_bytes) if is_blocked else sliced


def _member(path: str, member: str, arrays: Mapping[str, Any]) -> Any:
    """The array of that name or, without a name, the only one."""
    if member in arrays or (not member and len(arrays) == 1):
        return arrays[member or next(iter(arrays))]
    problem = f"has no array {member!r}" if member else "has not exactly one array"
    example = f"{path}/{next(iter(arrays), 'images')}"
    raise ValueError(printable(f"{path} {problem}; its arrays are {list(arrays)!r:.500}. Name one, as in {example!r}"))


def _hdf5(path: str, member: str) -> Any:
    h5py = optional_library("h5py", "hdf5", "Reading HDF5")
    with blaming(path, "it cannot be read as HDF5"):
        file = h5py.File(paths.stream(path) if paths.prefix_of(path) else path, "r")
        if member and isinstance(array := file.get(member), h5py.Dataset):
            return array
        names: list[str] = []
        file.visit(names.append)
    return _member(path, member, {name: file[name] for name in names if isinstance(file[name], h5py.Dataset)})


class _ZarrFiles(Mapping[str, Any]):
    """The files of a Zarr folder in any storage, as the content of a ``MemoryStore``."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._read = paths.bound(self._bytes)  # Zarr reads on a thread of its own

    def _bytes(self, key: str) -> bytes:
        try:
            with paths.stream(f"{self._root}/{key}") as file:
                return file.read()
        except FileNotFoundError:  # a chunk that holds only the fill value
            raise KeyError(key) from None

    def __getitem__(self, key: str) -> Any:
        return library("zarr.core.buffer").default_buffer_prototype().buffer.from_bytes(self._read(key))

    def __iter__(self) -> Iterator[str]:
        return iter(paths.bound(paths.storage_of(self._root).list)(self._root, []))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _zarr(path: str, member: str) -> Any:
    zarr = optional_library("zarr", "zarr", "Reading Zarr")
    store = library("zarr.storage").MemoryStore(_ZarrFiles(path), read_only=True) if paths.prefix_of(path) else path
    with blaming(path, "it cannot be read as Zarr"):
        found = zarr.open(store, mode="r")
        if not (isinstance(found, zarr.Array) and member):
            found = found.get(member, found) if member else found
            if isinstance(found, zarr.Array):
                return found
        members = [] if isinstance(found, zarr.Array) else found.members(max_depth=None)
    return _member(path, member, {name: each for name, each in members if isinstance(each, zarr.Array)})


def cells_at(path: str, member: str) -> Cells:
    """The two results of ``split``."""
    origin = f"{path}/{member}".rstrip("/")
    if not paths.is_file(path):
        return sliced_cells(_zarr(path, member), origin)
    with paths.stream(path) as file:
        is_hdf5 = file.read(len(_HDF5)) == _HDF5 or os.path.splitext(path)[1].lower() in _HDF5_EXTENSIONS
    return sliced_cells(_hdf5(path, member), origin) if is_hdf5 else _numpy(path, member)
