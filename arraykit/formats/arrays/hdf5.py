"""HDF5, by h5py. That includes MATLAB 7.3 and NetCDF 4 files, whose arrays come as they are stored."""

import contextlib
import importlib.util
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from arraykit.files import paths
from arraykit.formats.arrays.base import ArrayFile, Origin, box_at, chosen_member, reading, require_sane_chunk
from arraykit.formats.libraries import library, optional_library
from arraykit.formats.samples import Refusal

SIGNATURE = b"\x89HDF\r\n\x1a\n"
EXTENSIONS = ".h5", ".hdf5", ".hdf", ".he5", ".mat", ".nc"

_UNREADABLE = "it cannot be read as HDF5"


def open_file(origin: Origin) -> Any:
    """An ``h5py.File``, which stays open while it or one of its arrays is kept."""
    h5py = optional_library("h5py", "hdf5", "Reading HDF5")
    with reading(origin.path, _UNREADABLE):
        return h5py.File(origin.path if origin.data is None and not paths.prefix_of(origin.path) else origin.stream())


def _names(file: Any) -> list[str]:
    names: list[str] = []
    file.visit_links(names.append)
    return [name for name in names if isinstance(file.get(name), library("h5py").Dataset)]


def hdf5_members(origin: Origin) -> list[str]:
    with open_file(origin) as file, reading(origin.path, _UNREADABLE):
        return _names(file)


def _missing_filters(array: Any) -> list[str]:
    properties = array.id.get_create_plist()
    filters = map(properties.get_filter, range(properties.get_nfilters()))
    is_there = library("h5py").h5z.filter_avail
    return [f"{code} {name.decode(errors='replace'):.40}".strip() for code, *_, name in filters if not is_there(code)]


def _require_sources(array: Any, path: str) -> None:
    """Refuses a virtual array with a missing source file, for which HDF5 would give the fill value in silence."""
    for name in {source.file_name for source in array.virtual_sources()} - {"."}:
        folder = os.path.dirname(path)
        places = name, os.path.join(folder, name), os.path.join(folder, os.path.basename(name))
        if "%" not in name and not any(map(os.path.exists, places)):
            raise Refusal(f"a part of its array is in {name}, which is not on this machine; put that file beside it")


def array_in(file: Any, path: str, key: str) -> Any:
    """The ``h5py.Dataset`` of that name or, without a name, the only one."""
    with reading(path, _UNREADABLE):
        if not (key and isinstance(array := file.get(key), library("h5py").Dataset)):
            array = file[chosen_member(path, key, _names(file))]
        if array.shape is None:
            raise Refusal(f"its array {array.name} has no shape, and so no values")
        require_sane_chunk(array.chunks or (), array.dtype)
        if array.is_virtual:
            _require_sources(array, path)
        if _missing_filters(array) and importlib.util.find_spec("hdf5plugin"):
            library("hdf5plugin")  # which registers its filters
        return array


@contextlib.contextmanager
def decoding(array: Any) -> Iterator[None]:
    """Names the missing codec when a read of h5py's ``array`` fails.

    It is not checked beforehand, since a file may list a codec that it never used.
    """
    try:
        yield
    except OSError:
        if hasattr(array, "id") and (missing := _missing_filters(array)):
            raise Refusal(f"it needs HDF5's filter {missing[0]}, which is missing: pip install hdf5plugin") from None
        raise


class Hdf5Array(ArrayFile):
    def __init__(self, origin: Origin, key: str) -> None:
        with open_file(origin) as file:
            array = array_in(file, origin.path, key)
            super().__init__(origin, array.shape, array.dtype, array.chunks)
            self._key = key or array.name

    def fill(self, corner: tuple[int, ...], out: np.ndarray) -> None:
        with open_file(self.origin) as file, decoding(array := file[self._key]):
            array.read_direct(out, box_at(corner, out.shape))
