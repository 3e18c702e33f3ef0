"""Variables in a safetensors file: read straight into their arrays, and written straight from them.

The library's own calls do neither: they return new arrays, and want every tensor on the host at once.
"""

import functools
import os
from collections.abc import Callable, Mapping
from typing import BinaryIO

import numpy as np

from arraykit.device import Array
from arraykit.files import safetensors
from arraykit.files.safetensors import CODES, DTYPES, LENGTH_BYTES, METADATA, TensorEntry
from arraykit.files.vectored import read_into
from arraykit.variables.loading import Unusable
from arraykit.variables.values.transfers import Lazy, Values, pieces


def write(file: BinaryIO, arrays: Mapping[str, Array], metadata: Mapping[str, str] | None) -> None:
    """Writes a whole file. An array on a GPU passes through the host a piece at a time."""
    if METADATA in arrays:
        raise ValueError(f"safetensors reserves the name {METADATA!r}: rename that variable, or save as .npz")
    entries, end = {}, 0
    for name in sorted(arrays, key=lambda name: -arrays[name].itemsize):  # so that each is aligned
        array = arrays[name]
        if array.dtype not in CODES:
            raise ValueError(f"safetensors cannot hold {name!r}, which is {array.dtype}: save as .npz or .pt")
        entries[name] = TensorEntry(end, end + array.nbytes, CODES[array.dtype], array.shape)
        end += array.nbytes
    file.write(safetensors.encode_header({name: entries[name] for name in arrays}, metadata))
    for name in entries:
        for piece in pieces(arrays[name]):
            file.write(piece.data)


def read(file: BinaryIO) -> dict[str, Values | Unusable]:
    """Checks the header against the file's size. The values are read later, so ``file`` must stay open."""
    text = safetensors.header_text(file.fileno(), os.pread(file.fileno(), LENGTH_BYTES, 0))
    return _contents(text, os.fstat(file.fileno()).st_size, functools.partial(_Stored, file))


def read_bytes(data: bytes) -> dict[str, Values | Unusable]:
    """Views of a whole file's bytes."""
    text = bytes(data[LENGTH_BYTES : safetensors.data_start(data, len(data))])
    return _contents(text, len(data), lambda offset, shape, dtype: np.ndarray(shape, dtype, data, offset))


def _contents(
    text: bytes, size: int, source_at: Callable[[int, tuple[int, ...], np.dtype], Values]
) -> dict[str, Values | Unusable]:
    """The tensors of a file of ``size`` bytes whose header is ``text``."""
    start = LENGTH_BYTES + len(text)
    return {
        name: source_at(start + entry.begin, entry.shape, DTYPES[entry.code])
        if entry.code in DTYPES
        else Unusable(f"of the packed dtype {entry.code}, which no array has")
        for name, entry in safetensors.decode_entries(text, size - start).items()
    }


class _Stored(Lazy):
    def __init__(self, file: BinaryIO, offset: int, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.shape, self.dtype = shape, dtype
        self._file, self._offset = file, offset

    def read(self, start: int, out: np.ndarray) -> None:
        # Not by mapping it: mapped pages count as the process's memory, and a file cut meanwhile would kill it.
        if not read_into(self._file.fileno(), [out], self._offset + start * self.dtype.itemsize, out.nbytes):
            raise OSError(f"{self._file.name} was cut short while it was being read: load it again")
