"""The headers of a table's ``.npy`` files, and what they say about a whole data set."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from arraykit.columns import Column, Table
from arraykit.device import address_of
from arraykit.errors import SampleError, printable
from arraykit.fields import Field, Kind
from arraykit.formats.arrays.base import ArrayFile
from arraykit.formats.npy_files import NpyFile
from arraykit.formats.npy_windows import NpyWindow
from arraykit.kernels.cpu import npy as kernels
from arraykit.kernels.pixels import MAX_CHANNELS
from arraykit.ops.core.labels import guessed_kind
from arraykit.tasks import START, STOP, Account, Task
from arraykit.types import Layout

HEADER = Column("array header")
"""Each file's shape and memory order, and where its elements are. Its dtype is ``header_dtype`` of their rank."""

_RANKS = {Layout.NHWC: (2, 3), Layout.NCHW: (2, 3), Layout.NHW: (2,), Layout.NFT: (2,), Layout.NTF: (2,)}
_PROBED_SIDE = 256

Read = Callable[[Any, NpyWindow, np.ndarray], None]
OpenedArray = NpyFile | ArrayFile


@functools.cache
def _texts(dtype: np.dtype, rank: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """The fixed parts of NumPy's header as C strings for ``probe_headers``: their addresses, and their memory."""
    starts = [f"{{'descr': '{dtype.str}', 'fortran_order': {order}, 'shape': (" for order in (False, True)]
    texts = [np.frombuffer(f"{text}\0".encode(), np.uint8) for text in (*starts, ",), }" if rank == 1 else "), }")]
    return np.array(list(map(address_of, texts)), np.int64), texts


def add_headers(table: Table, field: Field) -> np.ndarray:
    """Adds an empty ``HEADER`` for samples of the rank of ``field``, and returns it."""
    headers = table.add(HEADER, np.zeros(table.count, kernels.header_dtype(len(field.shape))))
    headers["descriptor"] = -1
    return headers


def probe_task(headers: np.ndarray, field: Field, declined: np.ndarray, files: np.ndarray | None = None) -> Task:
    """Returns a task that parses the usual headers of the field's dtype and rank, and clears ``declined`` for them.

    ``files`` is a column like ``BYTES``. Without it, the task opens the files at the paths in ``headers``.
    """
    rank = len(field.shape)
    expected = rank, field.dtype.itemsize, _texts(field.dtype, rank)[0]
    arguments = headers, *expected, 0 if files is None else files, declined, START, STOP
    return Task(kernels.probe_headers(), arguments, Account.LOAD)


def steps_of(headers: np.ndarray) -> np.ndarray:
    """Each array's strides, in elements."""
    shapes = headers["shape"]
    in_c_order, in_fortran_order = np.ones((2, *shapes.shape), np.int64)
    in_c_order[:, :-1] *= np.cumprod(shapes[:, :0:-1], axis=1)[:, ::-1]
    in_fortran_order[:, 1:] *= np.cumprod(shapes[:, :-1], axis=1)
    return np.where(headers["fortran_order"][:, None], in_fortran_order, in_c_order)


def _middle_planes(files: Iterable[OpenedArray], read: Read) -> Iterator[np.ndarray]:
    """Yields the centre of each file's middle plane. It stops at the first file that cannot be a mask."""
    for file in files:
        if file.dtype.kind not in "iuf" or file.is_sparse or len(file.shape) < 2 or 1 < file.shape[-1] <= MAX_CHANNELS:
            return
        shape = np.minimum(file.shape, 1).astype(np.int64)
        for axis in [axis for axis, side in enumerate(file.shape) if side > MAX_CHANNELS][-2:]:
            shape[axis] = min(file.shape[axis], _PROBED_SIDE)
        plane = np.empty(shape, file.dtype)
        try:
            read(file, NpyWindow((file.shape - shape) // 2, np.zeros(len(shape), bool)), plane)
        except SampleError:  # its own batch reports it
            continue
        yield plane


def image_layout(shape: tuple[int, ...], is_mask: bool) -> Layout:
    """Guesses where an image or mask of ``shape`` has its channels: at its shorter end, if it has any."""
    if len(shape) == 2:
        return Layout.NHW
    is_last = shape[-1] <= MAX_CHANNELS or (shape[-1] < shape[0] and not is_mask)
    if shape[0] in (1, 3) and shape[-1] not in (1, 3):
        is_last = False
    if len(shape) == 3:
        return Layout.NHWC if is_last else Layout.NCHW
    return Layout.NDHWC if is_last else Layout.NCDHW


def field_of(
    owner: str, first: OpenedArray, layout: Layout, mask: bool | None, read: Read, others: Iterable[OpenedArray] = ()
) -> Field:
    """Returns the field of a data set's arrays, given the ``first`` and the user's ``layout`` and ``mask``.

    If ``mask`` is None, the values decide whether the arrays look like masks. ``read(file, window, out)`` reads a part
    of a file for that. The ``others`` are looked at only while all so far are blank.
    """
    if layout != Layout.NONE and len(first.shape) not in _RANKS.get(layout, (4,)):
        raise ValueError(
            f"{owner}: output_layout {layout.name} does not fit shape {first.shape} of {printable(first.path)}"
        )
    planes = _middle_planes(itertools.chain([first], others), read)
    kind = guessed_kind(planes) if mask is None else Kind.MASK if mask else Kind.IMAGE
    return Field(first.dtype, layout, first.shape, kind)
