"""The contract of an array in a file, and what its formats share."""

import abc
import contextlib
import io
import math
import operator
import os
from collections.abc import Iterator, Sequence
from typing import IO, NamedTuple, Self

import numpy as np

from arraykit.errors import SampleError, blaming, printable
from arraykit.files import paths, versions
from arraykit.files.versions import Version
from arraykit.formats.samples import MAX_SAMPLE_BYTES, Refusal

Box = tuple[slice, ...]


class MemberError(SampleError):
    """The key names none of a file's arrays, or there is no key and the file has several. The file itself is sound."""

    def __str__(self) -> str:
        return printable(f"{self.path}: {self.problem}")


class Origin(NamedTuple):
    """A file in a storage or, with ``data``, one that is in memory and that errors call ``path``."""

    path: str
    version: Version | None = None
    """The file's version from before its header was read. A folder has none."""
    data: bytes | None = None

    @property
    def size(self) -> int:
        return self.version.size if self.version else len(self.data or b"")

    def read(self) -> bytes:
        """Returns the whole file, or raises ``SampleError``."""
        return paths.read_file(self.path) if self.data is None else self.data

    def stream(self) -> IO[bytes]:
        """Opens the file as a Python file object, which the caller closes."""
        return paths.stream(self.path) if self.data is None else io.BytesIO(self.data)


@contextlib.contextmanager
def reading(path: str, problem: str) -> Iterator[None]:
    """Turns a ``Refusal``, and whatever a format's library raises, into the file's ``SampleError``."""
    with blaming(path, problem):
        try:
            yield
        except Refusal as refusal:
            raise SampleError(path, str(refusal)) from None


def chosen_member(path: str, key: str, names: Sequence[str]) -> str:
    """Returns ``key`` if it is among ``names``. An empty key chooses the only array. Otherwise it raises."""
    if key in names or (not key and len(names) == 1):
        return key or names[0]
    if not names:
        raise SampleError(path, "it has no arrays")
    problem = f"it has no array {key!r}" if key else "it has several arrays"
    raise MemberError(path, f"{problem}; its arrays are {list(names)!r:.500}. Name one, as in key={names[0]!r}")


def refuse_key(path: str, key: str, kind: str) -> None:
    if key:
        raise MemberError(path, f"it is {kind}, which has no named arrays, got key={key!r}; leave that out")


def require_sane_chunk(shape: Sequence[int], dtype: np.dtype) -> None:
    """Refuses chunks that are too large, since a chunk is decoded whole however little of it is wanted."""
    if (nbytes := math.prod(shape) * dtype.itemsize) > MAX_SAMPLE_BYTES:
        raise Refusal(
            f"it claims chunks of shape {tuple(shape)}, which take {nbytes:,} bytes, and the limit is "
            f"{MAX_SAMPLE_BYTES:,}; if that is true, save it in smaller chunks"
        )


def require_memory(path: str, shape: Sequence[int], dtype: np.dtype) -> None:
    """Refuses a part of a file that this machine could never hold."""
    if (nbytes := math.prod(shape) * dtype.itemsize) > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        raise SampleError(
            path,
            f"{dtype} of shape {tuple(shape)} takes {nbytes:,} bytes, which is more than this machine's memory; "
            "read a window of it, by cropping first",
        )


def box_at(corner: Sequence[int], shape: Sequence[int]) -> Box:
    return tuple(slice(start, start + side) for start, side in zip(corner, shape, strict=True))


class ArrayFile(abc.ABC):
    """One array in a file, of which only the header has been read. ``open_array`` returns one.

    To add a format, write a subclass that passes the header's shape, dtype and chunks to this constructor and
    implements ``fill``. Then give it a ``Format`` in ``opening.py``. Decoders and the command line call ``read``, from
    several threads at once. No file stays open between reads, except a compressed stream, which ``close`` ends.
    """

    axes = ""
    """A letter for each axis, if the file says what they are: C or S for channels, X, Y, Z, T, or another."""
    affine: np.ndarray | None = None
    """For NIfTI, the 4 x 4 matrix from the indices of the first three axes to the scanner's coordinates."""
    fortran_order = False
    """Whether the first axis is the fastest in the file. Blocks are then best cut along the last."""
    is_sparse = False
    """Whether the array is a packed entry of a cache, which each read unpacks whole."""
    is_sequential = False
    """Whether the array is one compressed stream. A read then decodes all since the last read, or since the start."""

    def __init__(self, origin: Origin, shape: Sequence[int], dtype: np.dtype, chunks: Sequence[int] | None) -> None:
        if dtype.kind not in "biufc" and dtype.name != "bfloat16":
            raise SampleError(origin.path, f"its dtype is {dtype}, and only bool and numbers can be read")
        self.origin = origin
        self.path = origin.path
        self.shape = tuple(map(int, shape))
        self.dtype = np.dtype(dtype.type)  # in this machine's byte order
        self.chunks = None if chunks is None else tuple(map(int, chunks))
        """The shape of the parts that are decoded whole. None if any window costs only its own elements."""
        self._as_opened = paths.bound(operator.call)  # so that any thread reads URLs with the same options

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def spacing(self) -> tuple[float, ...] | None:
        """The distance between voxels along each of the first three axes, or None without an ``affine``."""
        return None if self.affine is None else tuple(np.linalg.norm(self.affine[:3, :3], axis=0).tolist())

    @abc.abstractmethod
    def fill(self, corner: tuple[int, ...], out: np.ndarray) -> None:
        """Reads the window that starts at ``corner`` into ``out``, which is C-contiguous and not empty.

        A subclass implements this. ``read`` has checked the window, and turns an exception into a ``SampleError``.
        """

    def read(self, box: Sequence[slice] = (), out: np.ndarray | None = None) -> np.ndarray:
        """Returns what ``array[box]`` would give, in C order.

        Args:
            box: A slice with no step for each of the first axes. By default the whole array is read.
            out: The array to fill, which must be C-contiguous, and of the result's shape and dtype.

        Raises:
            SampleError: If the file is damaged, or has changed since it was opened.
        """
        if len(box) > self.ndim or any(not isinstance(each, slice) or each.step not in (None, 1) for each in box):
            raise ValueError(f"read: box must be up to {self.ndim} slices with no step, got {box!r:.200}")
        whole = (*box, *[slice(None)] * (self.ndim - len(box)))
        ranges = [range(side)[each] for side, each in zip(self.shape, whole, strict=True)]
        shape = tuple(map(len, ranges))
        if out is None:
            require_memory(self.path, shape, self.dtype)
            out = np.empty(shape, self.dtype)
        elif (out.shape, out.dtype, out.flags.c_contiguous) != (shape, self.dtype, True):
            raise ValueError(f"read: out must be contiguous {self.dtype} of shape {shape}, got {out.dtype} {out.shape}")
        try:
            if out.size:
                with reading(self.path, "it is damaged or cut off"):
                    self._as_opened(self.fill, tuple(each.start for each in ranges), out)
        finally:  # a change also explains whatever else went wrong
            if self.origin.version and not self._as_opened(paths.is_current, self.path, self.origin.version):
                raise versions.changed(self.path)
        return out

    def close(self) -> None:  # noqa: B027
        """Closes any stream that is kept between reads. The array can still be read afterwards."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {printable(self.path)}: {self.dtype} of shape {self.shape}>"


class LoadedArray(ArrayFile):
    """An array that had to be decoded whole to be opened."""

    def __init__(self, origin: Origin, values: np.ndarray, axes: str = "") -> None:
        super().__init__(Origin(origin.path), values.shape, values.dtype, values.shape)
        self.values = values
        self.axes = axes

    def fill(self, corner: tuple[int, ...], out: np.ndarray) -> None:
        out[...] = self.values[box_at(corner, out.shape)]
