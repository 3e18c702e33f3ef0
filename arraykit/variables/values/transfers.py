"""Copying values between any devices, dtypes and layouts, with a bounded amount of memory in between."""

import abc
import functools
import math
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from arraykit.device import BFLOAT16, Array, address_of, device_of, require_cuda
from arraykit.files.safetensors import FLOAT8S
from arraykit.kernels.cpu.cast import LANES, cast
from arraykit.kernels.cpu.threads import for_ranges
from arraykit.memory import TensorPool, outputs
from arraykit.ops.core.operands import OnDevice
from arraykit.variables.values.dtypes import FLOAT32, native

_HOST_PIECE = 1 << 20  # stays in the cache between being read and being cast
_CUDA_PIECE = 4 << 20
_KERNEL_DTYPES = frozenset([FLOAT32, np.dtype("float16"), BFLOAT16])
_KERNEL_SIZE = 1 << 14  # smaller arrays are not worth loading a kernel for


class Lazy(abc.ABC):
    """Values that are in no memory yet, such as a file's or random ones, which ``write`` and ``pieces`` read in parts.

    A subclass sets ``shape`` and ``dtype``, and implements ``read``.
    """

    shape: tuple[int, ...]
    dtype: np.dtype

    @abc.abstractmethod
    def read(self, start: int, out: np.ndarray) -> None:
        """Fill a flat host array of ``dtype`` with the values from index ``start`` on, in C order.

        Any thread may call it.
        """


Values: TypeAlias = Array | Lazy


@functools.cache
def cuda() -> ModuleType:
    require_cuda()
    from arraykit.variables.values import cuda_transfers

    return cuda_transfers


def on_cuda(source: Values) -> bool:
    return not isinstance(source, np.ndarray | Lazy)


def ordered_with_others(arrays: Iterable[Array]) -> AbstractContextManager[None]:
    """Orders a block's work on these arrays with the work of other libraries and streams. Host arrays need nothing."""
    remote = [array for array in arrays if on_cuda(array)]
    return cuda().ordered_with_others(remote) if remote else nullcontext()


def allocate(shape: tuple[int, ...], dtype: np.dtype, device: str, pool: TensorPool | None = None) -> Array:
    if device != "cpu" and dtype in FLOAT8S.values():
        raise ValueError(
            f"CuPy has no {dtype}, so such a variable cannot be on {device}: "
            'open the store on "cpu" and call half() or bfloat16() before set_device'
        )
    return outputs.empty(shape, dtype, device, pool)


def copy_of(source: Values, device: str, pool: TensorPool | None = None) -> Array:
    """A new, C-ordered array in the machine's byte order."""
    copy = allocate(source.shape, native(source.dtype), device, pool)
    write(copy, source)
    return copy


def write(target: Array, source: Values) -> None:
    """Fills ``target``, casting as ``astype`` does. ``source`` has the same shape, or is a 0-d array.

    A host ``source`` may be changed at once. The host waits for values that leave a GPU, and now and then
    during large uploads.
    """
    if not target.size:
        return
    if not isinstance(source, Lazy) and device_of(source) == device_of(target):
        _assign(target, source)
    elif source.shape != target.shape:
        scalar = allocate((), target.dtype, device_of(target))
        write(scalar, source)
        _assign(target, scalar)
    elif on_cuda(target):
        for span in _spans(target.shape, _CUDA_PIECE // target.itemsize):
            part = target[span.where]
            staged = cuda().pinned(part.shape, part.dtype)
            _fetch(staged, source, span)
            cuda().upload(part, staged)
    elif on_cuda(source):
        for span in _spans(target.shape, _CUDA_PIECE // source.dtype.itemsize):
            _fetch(target[span.where], source, span)
    else:
        spans = _spans(target.shape, _HOST_PIECE // source.dtype.itemsize)

        def fetch(start: int, stop: int) -> None:
            for span in spans[start:stop]:
                _fetch(target[span.where], source, span)

        for_ranges(fetch, len(spans), 2 * target.nbytes)


def pieces(source: Values) -> Iterator[np.ndarray]:
    """The bytes of the values, in C order and the machine's byte order, a few megabytes at a time."""
    for span in _spans(source.shape, _CUDA_PIECE // source.dtype.itemsize):
        if isinstance(source, Lazy):
            piece = np.empty(span.size, source.dtype)
            source.read(span.start, piece)
        elif on_cuda(source):
            (piece,) = cuda().download([source[span.where]])
        else:
            piece = np.ascontiguousarray(source[span.where], native(source.dtype))
        yield piece.reshape(-1).view(np.uint8)


def same_values(a: Values, b: Values) -> bool:
    """Whether two arrays have the same shape, dtype and bits, on whichever devices they are."""
    if a.shape != b.shape or native(a.dtype) != native(b.dtype):
        return False
    return a is b or all(map(np.array_equal, pieces(a), pieces(b)))


class _Span(NamedTuple):
    """Values that are consecutive in C order."""

    start: int
    size: int
    where: tuple[Any, ...]


def _spans(shape: tuple[int, ...], limit: int) -> list[_Span]:
    """Covers an array in order, with at most ``limit`` values in each."""
    if (size := math.prod(shape)) <= limit:
        return [_Span(0, size, (...,))] if size else []
    axis, inner = len(shape) - 1, 1
    while inner * shape[axis] <= limit:
        axis, inner = axis - 1, inner * shape[axis]
    side, step = shape[axis], limit // inner
    return [
        _Span((row * side + at) * inner, min(step, side - at) * inner, (*outer, slice(at, at + step)))
        for row, outer in enumerate(np.ndindex(shape[:axis]))
        for at in range(0, side, step)
    ]


def _fetch(out: np.ndarray, source: Values, span: _Span) -> None:
    if not isinstance(source, Lazy):
        part = source[span.where]
        _assign(out, cuda().download([part])[0] if on_cuda(part) else part)
    elif out.dtype == source.dtype and out.flags.c_contiguous:
        source.read(span.start, out.reshape(-1))
    else:
        values = outputs.empty(out.shape, source.dtype, "cpu")
        source.read(span.start, values.reshape(-1))
        _assign(out, values)


def _assign(target: Array, source: Array) -> None:
    """Copy and cast between two arrays on the same device."""
    if on_cuda(target):
        with OnDevice(target):
            target[...] = source
        return
    if (
        source.size >= _KERNEL_SIZE
        and len(_KERNEL_DTYPES & {source.dtype, target.dtype}) == 2
        and source.flags.c_contiguous
        and target.flags.c_contiguous
        and not np.may_share_memory(source, target)
    ):
        done = _cast_vectors(target, source)
        target, source = target.reshape(-1)[done:], source.reshape(-1)[done:]
    with np.errstate(over="ignore"):  # too large a value becomes infinite, as in the kernel and on CUDA
        np.copyto(target, source, "unsafe")


def _cast_vectors(target: np.ndarray, source: np.ndarray) -> int:
    """Casts all but the last few values, and says how many."""
    kernel, vectors = cast(source.dtype, target.dtype), source.size // LANES
    for_ranges(
        lambda start, stop: kernel(address_of(source), address_of(target), start, stop),
        vectors,
        source.nbytes + target.nbytes,
    )
    return vectors * LANES
