"""NIfTI 1 and 2, as ``.nii`` or ``.nii.gz``. nibabel reads the header, and the axes are in its order."""

import contextlib
import gzip
import math
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from arraykit.formats.arrays.base import ArrayFile, Origin, reading, refuse_key
from arraykit.formats.arrays.plain import PlainArray, read_plain
from arraykit.formats.libraries import library, optional_library
from arraykit.formats.npy_files import NpyFile
from arraykit.formats.samples import Refusal

GZIP = b"\x1f\x8b"
HEADER_BYTES = 540

_MAGIC = {"Nifti1Header": (344, b"n+1\0"), "Nifti2Header": (4, b"n+2\0")}
_MOST_DEFLATION = 1032  # the highest compression ratio of deflate
_MOST_BYTES_AT_ONCE = 128 << 20
_LEAST_SHEET = 2048  # voxels that are worth a Python call


def header_class(start: bytes) -> str | None:
    """nibabel's name for the header that a file starts with, if it is NIfTI's."""
    return next((name for name, (at, magic) in _MAGIC.items() if start.startswith(magic, at)), None)


class _Gzipped(PlainArray):
    """A gzipped array. A first read that reaches far into it decodes the whole file at once, with libdeflate.

    That is about three times as fast as a stream, but cannot stop early.
    """

    _was_read = False

    def fill(self, corner: tuple[int, ...], out: np.ndarray) -> None:
        size, was_read, self._was_read = self.file.offset + self.nbytes, self._was_read, True
        last = np.ravel_multi_index(tuple(np.add(corner, out.shape) - 1), self.shape)
        is_far = 3 * last >= math.prod(self.shape)
        if is_far and not was_read and size <= max(_MOST_BYTES_AT_ONCE, 2 * out.nbytes):
            with self.origin.stream() as file:
                data = file.read()
            if int.from_bytes(data[-4:], "little") == size:  # so it is one gzip member, with nothing after the voxels
                read_plain(self.file, corner, out, library("imagecodecs").gzip_decode(data, out=size))
                return
        super().fill(corner, out)


class NiftiArray(ArrayFile):
    """The voxels times the header's slope, plus its intercept. Colours are a last axis."""

    fortran_order = True

    def __init__(self, origin: Origin, header: Any, is_gzipped: bool) -> None:
        shape, stored = header.get_data_shape(), header.get_data_dtype()
        self._colours = (len(stored.names),) if stored.names else ()
        stored = np.dtype(np.uint8) if stored.names else stored
        offset = header.get_data_offset() or header.single_vox_offset
        room = origin.size * (_MOST_DEFLATION if is_gzipped else 1)
        if min(shape, default=0) < 0 or offset + math.prod(self._colours + shape) * stored.itemsize > room:
            raise Refusal(f"it is cut off: its {origin.size:,} bytes cannot hold {stored} of shape {shape}")
        file = NpyFile(origin.path, shape[::-1] + self._colours, stored, False, offset)

        def unpack(stack: contextlib.ExitStack) -> Any:
            return stack.enter_context(gzip.GzipFile(fileobj=stack.enter_context(origin.stream())))

        self._stored = _Gzipped(origin, file, unpack) if is_gzipped else PlainArray(origin, file)
        scaling = header.get_slope_inter()
        self._scaling = None if self._colours or scaling in ((None, None), (1, 0)) else scaling
        dtype = np.result_type(stored, np.float32) if self._scaling else stored
        super().__init__(origin, shape + self._colours, dtype, None)
        self.axes = "XYZCCCC"[: len(shape)] + "S" * len(self._colours)
        self.affine = header.get_best_affine().astype(np.float64)
        self.is_sequential = is_gzipped

    def fill(self, corner: tuple[int, ...], out: np.ndarray) -> None:
        rank = self.ndim - len(self._colours)
        order = [*reversed(range(rank)), *range(rank, self.ndim)]
        stored = np.empty([out.shape[axis] for axis in order], self._stored.dtype)
        self._stored.fill(tuple(corner[axis] for axis in order), stored)
        for source, target in _sheets(stored.transpose(order).squeeze(), out.squeeze()):
            if self._scaling:  # in float64 as nibabel does, and rounded once
                np.add(source * np.float64(self._scaling[0]), self._scaling[1], out=target)
            else:
                target[...] = source

    def close(self) -> None:
        self._stored.close()


def _sheets(source: np.ndarray, target: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Cuts two arrays of opposite memory orders into pairs of parts that fit the cache, which copy much faster."""
    if source.ndim < 3 or source.size < _LEAST_SHEET:
        yield source, target
    elif len(source) * source.shape[-1] >= _LEAST_SHEET and source.ndim == 3:
        for row in range(source.shape[1]):
            yield source[:, row].copy("K"), target[:, row]
    else:
        axis = int(np.argmin(source.shape))
        for parts in zip(np.moveaxis(source, axis, 0), np.moveaxis(target, axis, 0), strict=True):
            yield from _sheets(*parts)


def open_nifti(origin: Origin, key: str) -> ArrayFile:
    refuse_key(origin.path, key, "NIfTI")
    nibabel = optional_library("nibabel", "nifti", "Reading NIfTI")
    with reading(origin.path, "its NIfTI header cannot be read"), origin.stream() as file:
        is_gzipped = file.read(len(GZIP)) == GZIP
        file.seek(0)
        unpacked: IO[bytes] | gzip.GzipFile = gzip.GzipFile(fileobj=file) if is_gzipped else file
        if not (name := header_class(start := unpacked.read(HEADER_BYTES))):
            raise Refusal("it is cut off, or is no NIfTI file that holds both header and voxels; save it as .nii")
        kind = getattr(nibabel, name)
        return NiftiArray(origin, kind(start[: kind.sizeof_hdr]), is_gzipped)
