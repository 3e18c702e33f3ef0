"""Reading a window of an array in a file, with memory for little more than the window."""

import math
import zlib
from typing import IO, NamedTuple

import numpy as np

from arraykit.cache.disk import entry_file
from arraykit.device import Array, address_of, device_of
from arraykit.errors import SampleError, blaming
from arraykit.files import paths
from arraykit.files.versions import changed
from arraykit.formats.npy_files import NpyFile, archive_at
from arraykit.kernels import views
from arraykit.kernels.cpu import npy as kernels
from arraykit.kernels.cpu.compile import kernel_address
from arraykit.kernels.cpu.views import move
from arraykit.memory import outputs
from arraykit.ops import SparseTensor, densify
from arraykit.ops.core.samples import contiguous_strides

_CUT_OFF = "it was cut off while it was read"


class NpyWindow(NamedTuple):
    corner: np.ndarray
    flips: np.ndarray

    def of(self, array: Array, shape: tuple[int, ...]) -> Array:
        box = array[
            (*(slice(start, start + side) for start, side in zip(self.corner.tolist(), shape, strict=True)), ...)
        ]
        return box[(*(slice(None, None, -1 if flip else 1) for flip in self.flips), ...)]


class _Axis(NamedTuple):
    """One axis of a window. Its step in the file is negative if it is flipped."""

    side: int
    file_step: int
    target_step: int


def _row_of(source: int, axes: list[_Axis]) -> np.ndarray:
    return views.row_of(source, 0, [(side, 0, side, *steps) for side, *steps in axes])


def _read_local(file: NpyFile, first: int, axes: list[_Axis], out: np.ndarray) -> None:
    """Reads a window in a kernel.

    ``first`` is the offset of its first element, and ``axes`` are in the file's order.
    """
    is_whole = out.size == math.prod(file.shape) and all(axis.file_step == axis.target_step for axis in axes)
    mover = 0 if is_whole else kernel_address(move(out.itemsize))
    header = np.zeros(1, kernels.header_dtype(0))
    row = _row_of(first, axes)
    left = np.ones(1, np.uint8)
    with open(file.path, "rb", buffering=0) as source:
        header["descriptor"] = source.fileno()
        kernels.read_windows()(
            address_of(header), 0, address_of(row), views.rank_of(row), out.itemsize, mover, address_of(left), 0, 1,
            address_of(out),
        )  # fmt: skip
    if left[0]:
        raise SampleError(file.path, _CUT_OFF)


def _read_stream(file: NpyFile, stream: IO[bytes], first: int, axes: list[_Axis], out: np.ndarray) -> None:
    """As ``_read_local``, from a compressed member or another storage. It only ever seeks forwards."""
    split = len(axes)
    nbytes = out.itemsize
    while split:  # a piece is the window along the last axes: as many as it pays to read at once
        side, step, _ = axes[split - 1]
        wider = nbytes + abs(step) * (side - 1)
        wanted = out.itemsize * math.prod(a.side for a in axes[split - 1 :])
        most = kernels.PIECE_BYTES if nbytes >= kernels.GAP_BYTES else max(kernels.MOST_PIECE_BYTES, 4 * wanted)
        if side > 1 and (abs(step) - nbytes > kernels.GAP_BYTES or wider > most):
            break
        split = split - 1
        nbytes = wider
    before = -sum(min(step, 0) * (side - 1) for side, step, _ in axes[split:])
    row = _row_of(before, axes[split:])
    places = np.array([[first - before, address_of(out)]])
    for side, *steps in axes[:split]:
        places = (places[:, None] + np.arange(side)[:, None] * steps).reshape(-1, 2)
    for at, to in sorted(places.tolist()):
        stream.seek(at)
        if (piece := np.frombuffer(stream.read(nbytes), np.uint8)).size < nbytes:
            raise SampleError(file.path, _CUT_OFF)
        move(out.itemsize)(address_of(row), views.rank_of(row), 0, 1, address_of(piece), to, 0)


def _read_entry(file: NpyFile, window: NpyWindow, out: Array) -> None:
    """Reads a cache's entry whole, which checks it. A packed entry is unpacked on the device of ``out``."""
    _, tensor = entry_file.read(file.path)
    if (tensor.shape, tensor.dtype, isinstance(tensor, SparseTensor)) != (file.shape, file.dtype, file.is_sparse):
        raise SampleError(file.path, "it was replaced while it was read")
    if not file.is_sparse:
        out[...] = window.of(tensor, out.shape)
    elif out.shape == file.shape and not window.flips.any():
        densify(tensor.to(device_of(out)), out=out)
    else:
        out[...] = window.of(densify(tensor.to(device_of(out))), out.shape)


def read_window(file: NpyFile, window: NpyWindow, out: Array, stream: IO[bytes] | None = None) -> None:
    """Reads a window into ``out``, which is contiguous, and has the window's shape and the file's dtype.

    If there is a ``stream``, that is read in place of the file's path.
    """
    if not out.size:
        return
    if not file.is_sparse and not isinstance(out, np.ndarray):
        read_window(file, window, staged := np.empty(out.shape, out.dtype))
        out[...] = outputs.upload(staged)
        return
    try:
        _read_window(file, window, out, stream)
    finally:  # a change also explains whatever else went wrong
        if not file.is_current():
            raise changed(file.path)


def _check_sum(file: NpyFile, window: NpyWindow, out: np.ndarray) -> None:
    """Checks the CRC of a member of ``.npz``. ``out`` holds the whole array, still in the file's byte order."""
    if file.checksums:
        stored = window.of(out, out.shape)  # flipped back
        elements = np.ascontiguousarray(stored.T if file.fortran_order else stored).reshape(-1).view(np.uint8)
        if zlib.crc32(elements.data, file.checksums[0]) != file.checksums[1]:
            raise SampleError(file.path, "the checksum of its member is wrong")


def _read_window(file: NpyFile, window: NpyWindow, out: Array, given: IO[bytes] | None) -> None:
    with blaming(file.path, "it cannot be read"):
        if file.is_sparse or (file.is_entry and out.shape == file.shape):
            _read_entry(file, window, out)
            return
        order = slice(None, None, -1 if file.fortran_order else 1)
        target = out.T if file.fortran_order else out
        strides = contiguous_strides(out.dtype, file.shape[order])[1:]
        first = file.offset
        axes = []
        parts = strides, window.corner.tolist()[order], window.flips.tolist()[order], target.shape, target.strides
        for stride, corner, flip, side, target_step in zip(*parts, strict=True):
            first += stride * (corner + flip * (side - 1))
            axes.append(_Axis(side, -stride if flip else stride, target_step))
        if given:
            _read_stream(file, given, first, axes, target)
        elif file.compressed_member:
            with archive_at(file.path) as archive, archive.open(file.compressed_member) as member:
                _read_stream(file, member, first, axes, target)
        elif paths.prefix_of(file.path):
            with paths.stream(file.path) as stream:
                _read_stream(file, stream, first, axes, target)
        else:
            _read_local(file, first, axes, target)
    if out.shape == file.shape:
        _check_sum(file, window, out)
    if not file.stored_dtype.isnative:
        out.byteswap(inplace=True)
