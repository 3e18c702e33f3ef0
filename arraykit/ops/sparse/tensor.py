"""``SparseTensor``, ``sparsify`` and ``densify``."""

import math
import numbers
import operator
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from arraykit.device import BFLOAT16, Array, device_of, require_cuda, resolve
from arraykit.files.atomic import replacing
from arraykit.memory import TensorPool
from arraykit.memory.handover.frameworks import as_ordered_tensor
from arraykit.ops.core.operands import OnDevice, operand
from arraykit.ops.sparse import coordinates as coo
from arraykit.ops.sparse import pickles, runs, tensor_file
from arraykit.ops.sparse.background import Background, background_of, fill_scalar
from arraykit.ops.sparse.packed import Packed, check_dtype
from arraykit.ops.sparse.packing import pack, unpack

_CUPYX_DTYPES = tuple(map(np.dtype, ("bool", "float32", "float64", "complex64", "complex128")))


class SparseTensor:
    """An immutable array that stores only the elements that differ from its ``fill_value``. Made by ``sparsify``.

    It is smaller than the dense array up to a density of 87% for bytes and 96% for float32. It has no arithmetic of
    its own. On the CPU NumPy's functions unpack it, and so give the dense array's answer; on a GPU they refuse it.

    Example::

        masks = ak.sparsify(np.eye(1000, dtype="uint8"))
        masks[10:20].save("some.safetensors")
        assert ak.SparseTensor.load("some.safetensors") == masks[10:20]
    """

    __slots__ = ("_packed",)
    _packed: Packed

    def __init__(self) -> None:
        raise TypeError("SparseTensor: make one with sparsify(), load(), from_coo(), from_scipy() or from_torch()")

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the dense array."""
        return self._packed.shape

    @property
    def ndim(self) -> int:
        """How many axes the dense array has."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """How many elements the dense array has."""
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype:
        """The dtype of the elements."""
        return self._packed.values.dtype

    @property
    def device(self) -> str:
        """Where the tensor is: ``"cpu"`` or ``"cuda:N"``."""
        return device_of(self._packed.values)

    @property
    def fill_value(self) -> Any:
        """The value of each element that is not stored, as a NumPy scalar."""
        return fill_scalar(self._packed.fill, self.dtype)

    @property
    def nnz(self) -> int:
        """How many elements are stored."""
        return self._packed.values.size

    @property
    def nbytes(self) -> int:
        """How many bytes the packed form takes: the stored values and their index."""
        return sum([part.nbytes for part in self._packed.parts])

    def __repr__(self) -> str:
        fill = f", fill_value={self.fill_value!s}" if self._packed.fill else ""
        return f"SparseTensor(shape={self.shape}, dtype={self.dtype}, device={self.device!r}, nnz={self.nnz}{fill})"

    def to(self, device: str, *, pool: TensorPool | None = None) -> "SparseTensor":
        """Returns the tensor on another device. Only the packed bytes are copied, and the host waits for the copy.

        Args:
            device: ``"cpu"``, ``"cuda"`` or ``"cuda:N"``. If the tensor is there already, it is returned itself.
            pool: The pool that the result's memory comes from.
        """
        moved = self._packed.to(resolve(device), pool)
        return self if moved is self._packed else wrap(moved)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("SparseTensor: it has no dimensions, and so no length")
        return self.shape[0]

    def __getitem__(self, index: int | slice) -> "SparseTensor":
        """Returns one index or a slice of the first axis, as a packed copy. Nothing is unpacked."""
        if isinstance(index, slice):
            return wrap(runs.rows_of(self._packed, range(len(self))[index]))
        if isinstance(index, bool) or not isinstance(index, numbers.Integral):
            raise TypeError(
                f"SparseTensor: an index must be an integer or a slice of the first axis, got {index!r:.100}; "
                "for any other, index densify(s)"
            )
        if not -len(self) <= (row := operator.index(index)) < len(self):
            raise IndexError(f"SparseTensor: index {row} is outside the first axis, which has {len(self)}")
        row %= len(self)
        return wrap(runs.rows_of(self._packed, range(row, row + 1))._replace(shape=self.shape[1:]))

    def __iter__(self) -> Iterator["SparseTensor"]:
        return map(self.__getitem__, range(len(self)))

    @staticmethod
    def stack(tensors: Iterable["SparseTensor"]) -> "SparseTensor":
        """Joins tensors along a new first axis, without unpacking them.

        Args:
            tensors: One or more tensors of the same shape, dtype, device and fill.

        Example::

            s = ak.sparsify(np.eye(3))
            assert ak.SparseTensor.stack([s, s]).shape == (2, 3, 3)
        """
        listed = list(tensors)
        if strays := [each for each in listed if not isinstance(each, SparseTensor)]:
            raise TypeError(f"stack: each tensor must be a SparseTensor, got a {type(strays[0]).__name__}; sparsify it")
        kinds = {(each.shape, each.dtype, each.device, repr(each.fill_value)): each for each in listed}
        if len(kinds) != 1:
            got = " and ".join(map(repr, list(kinds.values())[:2])) or "none"
            raise ValueError(f"stack: it takes one or more tensors of one shape, dtype, device and fill, got {got}")
        return wrap(runs.stacked([each._packed for each in listed]))

    def __eq__(self, other: object) -> Any:
        """Compares with another ``SparseTensor``, and gives one bool: whether shape, dtype and all elements agree.

        NaN equals NaN here, and the devices and fills may differ. With an array or a number, the result is the dense
        array's comparison.
        """
        if isinstance(other, SparseTensor):
            return _are_equal(self, other)
        return NotImplemented if other is None or isinstance(other, str) else densify(self) == other

    def __ne__(self, other: object) -> Any:
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else equal ^ True

    __hash__ = None  # type: ignore[assignment]

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError(f"SparseTensor: {self.size:,} elements have no one truth value; ask for its nnz or size")
        return bool(densify(self))

    def __contains__(self, value: Any) -> bool:
        """Returns whether any element of the dense array equals ``value``."""
        return bool((densify(self) == (densify(value) if isinstance(value, SparseTensor) else value)).any())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self.device != "cpu":
            raise TypeError(
                f"SparseTensor: it is on {self.device}, where NumPy cannot use it; pass densify(s), or s.to('cpu')"
            )
        if copy is False:
            raise ValueError("SparseTensor: its dense array is always a copy; leave out copy=False")
        return np.asarray(densify(self), dtype)

    def __array_function__(self, function: Callable[..., Any], types: Any, arguments: Any, keywords: Any) -> Any:
        """Calls a NumPy function on the dense array.

        Without this, functions that catch the error of ``__array__`` would go on, and give a wrong answer.
        """
        if function in (np.shape, np.ndim, np.size):
            hollow = np.broadcast_to(self.fill_value, self.shape)
            return function(*_unpacked(arguments, hollow), **_unpacked(keywords, hollow))
        return function(*_unpacked(arguments), **_unpacked(keywords))

    def save(self, path: Any) -> None:
        """Writes the tensor to ``path``, as a local safetensors file with a checksum.

        The file is written whole or not at all. ``load`` and the array readers of ``fn.readers`` open it.
        """
        if self.dtype not in tensor_file.DTYPES:
            raise ValueError(f"save: safetensors cannot hold {self.dtype}; pickle the tensor, or cast its array first")
        shape, parts, fill = self._packed.to("cpu")
        form = tensor_file.Form(shape, self.dtype, self.nnz, fill)
        with replacing(path) as file:
            file.write(tensor_file.header_bytes('""', form, tensor_file.checksum_of(form, parts)))
            for part in parts:
                file.write(part.view(np.uint8).data)

    @staticmethod
    def load(path: Any, device: str = "cpu") -> "SparseTensor":
        """Reads a tensor from a file. A damaged file raises ``ValueError``.

        Args:
            path: A file that ``save`` or a ``TensorFileCache`` wrote.
            device: Where the tensor goes.
        """
        name = os.fsdecode(path)
        try:
            _, stored = tensor_file.read(name)
        except ValueError as error:
            raise ValueError(f"SparseTensor.load: cannot use {name}: {error}; save the tensor again") from None
        return (wrap(stored) if isinstance(stored, Packed) else sparsify(stored)).to(device)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, pickles.encode(self._packed)

    def to_coo(self) -> tuple[Array, Array]:
        """Returns the coordinates and the values of the stored elements, as new arrays on this device.

        The coordinates are int64 of shape ``(ndim, nnz)``, in C order. All other elements are ``fill_value``.
        """
        return coo.to_coo(self._packed)

    @staticmethod
    def from_coo(coordinates: Any, values: Any, shape: tuple[int, ...], *, fill_value: Any = 0) -> "SparseTensor":
        """Makes a tensor from coordinates and values, on the values' device. It never builds the dense array.

        Args:
            coordinates: Integers of shape ``(ndim, n)``, in any order and without repeats.
            values: The ``n`` values. Any that equal the fill are dropped.
            shape: The shape of the dense array.
            fill_value: The value of all other elements.

        Example::

            s = ak.SparseTensor.from_coo([[0, 1], [2, 0]], [5, 7], (2, 3))
            assert ak.densify(s).tolist() == [[0, 0, 5], [7, 0, 0]]
        """
        return wrap(coo.from_coo(coordinates, values, shape, fill_value))

    def _require_zero_fill(self, owner: str) -> None:
        if self._packed.fill:
            raise ValueError(
                f"{owner}: its result can only leave out zeros, and fill_value is {self.fill_value!s}; use densify(s), "
                "to_coo(), or sparsify(s, fill_value=0)"
            )

    def to_scipy(self) -> Any:
        """Returns a ``scipy.sparse.coo_array``, on the CPU. The fill must be 0."""
        import scipy.sparse

        self._require_zero_fill("to_scipy")
        if not self.shape or self.dtype in (np.float16, BFLOAT16):
            raise ValueError(f"to_scipy: SciPy has no sparse {self.dtype} array of shape {self.shape}; use to_coo()")
        coordinates, values = self.to("cpu").to_coo()
        return scipy.sparse.coo_array((values, tuple(coordinates)), shape=self.shape)

    @staticmethod
    def from_scipy(matrix: Any) -> "SparseTensor":
        """Converts any sparse array or matrix of SciPy or of ``cupyx.scipy.sparse``. Duplicates are summed."""
        if _is_cupyx(matrix):
            return SparseTensor.from_cupyx(matrix)
        summed = matrix.tocoo(copy=True)
        summed.sum_duplicates()
        return SparseTensor.from_coo(np.array(summed.coords), summed.data, summed.shape)

    def to_cupyx(self) -> Any:
        """Returns a ``cupyx.scipy.sparse.coo_matrix`` on the tensor's GPU, or else the current one.

        The fill must be 0.
        """
        self._require_zero_fill("to_cupyx")
        if self.ndim != 2 or self.dtype not in _CUPYX_DTYPES or max(*self.shape, self.nnz) >= 2**31:
            raise ValueError(
                f"to_cupyx: cupyx has matrices of {', '.join(map(str, _CUPYX_DTYPES))}, with under 2**31 rows, columns "
                f"and values, got {self!r}; use to_coo()"
            )
        require_cuda()
        import cupyx.scipy.sparse

        coordinates, values = (self.to("cuda") if self.device == "cpu" else self).to_coo()
        with OnDevice(values):
            return cupyx.scipy.sparse.coo_matrix((values, tuple(coordinates)), shape=self.shape)

    @staticmethod
    def from_cupyx(matrix: Any) -> "SparseTensor":
        """Converts any matrix of ``cupyx.scipy.sparse``, on its GPU. SciPy sums any duplicates, on the host."""
        if not _is_cupyx(matrix):
            raise TypeError(f"from_cupyx: matrix must be one of cupyx.scipy.sparse, got a {type(matrix).__name__}")
        with OnDevice(matrix.data):
            return SparseTensor.from_scipy(matrix.get()).to(device_of(matrix.data))

    def to_torch(self) -> Any:
        """Returns a coalesced ``torch.sparse_coo`` tensor on this device. The fill must be 0."""
        self._require_zero_fill("to_torch")
        import torch

        coordinates, values = map(as_ordered_tensor, self.to_coo())
        return torch.sparse_coo_tensor(coordinates, values, self.shape, is_coalesced=True, check_invariants=False)

    @staticmethod
    def from_torch(tensor: Any) -> "SparseTensor":
        """Converts a torch tensor of any sparse layout, on its device. Duplicates are summed."""
        summed = tensor.detach().to_sparse_coo().coalesce()
        if summed.dense_dim():
            raise ValueError(
                f"from_torch: the tensor must have no dense dimensions, got {summed.dense_dim()}; sparsify its "
                "to_dense()"
            )
        return SparseTensor.from_coo(summed.indices(), summed.values(), summed.shape)


def wrap(packed: Packed) -> SparseTensor:
    """The tensor that holds ``packed``."""
    tensor = object.__new__(SparseTensor)
    tensor._packed = packed
    return tensor


def packed_of(tensor: SparseTensor) -> Packed:
    return tensor._packed


def for_torch(tensor: SparseTensor) -> Any:
    """Returns what a loader gives torch: a COO tensor, or a dense one if the fill is not 0."""
    return as_ordered_tensor(densify(tensor)) if tensor._packed.fill else tensor.to_torch()


def _unpickle(version: int, *fields: Any) -> SparseTensor:
    packed, device = pickles.decode(version, *fields)
    return wrap(packed).to(device)


_unpickle.__module__ = "arraykit.ops.sparse"  # the name that pickles know it by, for ever


def _unpacked(value: Any, stand_in: np.ndarray | None = None) -> Any:
    """Returns a NumPy function's arguments with each sparse tensor replaced by its dense array, or by ``stand_in``.

    The arrays are read-only, since a write to one would be lost.
    """
    if isinstance(value, SparseTensor):
        dense = np.asarray(value) if stand_in is None else stand_in
        dense.flags.writeable = False
        return dense
    if isinstance(value, dict):
        return {name: _unpacked(each, stand_in) for name, each in value.items()}
    if isinstance(value, list | tuple | deque):
        return (tuple if isinstance(value, tuple) else list)(_unpacked(each, stand_in) for each in value)
    return value


def _same_values(a: Any, b: Any) -> Any:
    return (a == b) | ((a != a) & (b != b))


def _are_equal(a: SparseTensor, b: SparseTensor) -> bool:
    """Compares two tensors on the host, at the places where either stores a value."""
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    ours, theirs = a._packed.to("cpu"), b._packed.to("cpu")
    with np.errstate(invalid="ignore"):
        same_fill = bool(_same_values(a.fill_value, b.fill_value))
        if len(ours.parts) == len(theirs.parts) and all(map(np.array_equal, ours.parts[1:], theirs.parts[1:])):
            return (same_fill or a.nnz == a.size) and bool(_same_values(ours.values, theirs.values).all())
        places = coo.flat_places(ours), coo.flat_places(theirs)
        union = np.union1d(*places)
        spread = [np.full(len(union), each.fill_value, a.dtype) for each in (a, b)]
        for values, own, packed in zip(spread, places, (ours, theirs), strict=True):
            values[union.searchsorted(own)] = packed.values
        return (same_fill or len(union) == a.size) and bool(_same_values(*spread).all())


def _is_cupyx(x: Any) -> bool:
    return (module := sys.modules.get("cupyx.scipy.sparse")) is not None and module.issparse(x)


def is_foreign_sparse(x: Any) -> bool:
    """Whether ``x`` is one of the sparse types of SciPy, cupyx or torch."""
    if (torch := sys.modules.get("torch")) and isinstance(x, torch.Tensor):
        return x.layout != torch.strided
    return hasattr(x, "tocoo") and (type(x).__module__.startswith("scipy") or _is_cupyx(x))


def _repacked(s: SparseTensor, background: Background, pool: TensorPool | None) -> SparseTensor:
    """Packs a sparse tensor again for ``background``. Only a change of fill builds the dense array."""
    if background.fill != s._packed.fill:
        return wrap(pack(densify(s), background, pool))
    if background.threshold is None:
        return s
    host = s._packed.to("cpu")
    return wrap(coo.from_places(coo.flat_places(host), host.values, s.shape, background).to(s.device, pool))


def sparsify(
    x: Any, *, fill_value: Any = None, threshold: float | None = None, pool: TensorPool | None = None
) -> SparseTensor:
    """Packs an array on its own device. By default it drops the elements with no bit set, and ``densify`` is exact.

    On CUDA the work is queued on CuPy's current stream, and the host waits once, for the number of values.

    Args:
        x: An array of bools or numbers. It may also be sparse already: ours, SciPy's, cupyx's or torch's.
        fill_value: The background, which is not stored. It is 0 by default, or a ``SparseTensor``'s own. NaN stands
            for every NaN.
        threshold: Also drops the elements with ``abs(x - fill_value) <= threshold``, which come back as the fill. So
            0 drops -0.0.
        pool: Where the result's memory comes from.

    Example::

        scan = ak.sparsify(np.array([-1024, -1020, 40], "int16"), fill_value=-1024, threshold=10)
        assert scan.nnz == 1 and ak.densify(scan).tolist() == [-1024, -1024, 40]
    """
    if is_foreign_sparse(x):
        x = SparseTensor.from_scipy(x) if hasattr(x, "tocoo") else SparseTensor.from_torch(x)
    if isinstance(x, SparseTensor):
        fill_value = x.fill_value if fill_value is None else fill_value
        return _repacked(x, background_of("sparsify", x.dtype, fill_value, threshold), pool)
    x = operand(x)
    check_dtype("sparsify", x.dtype)
    return wrap(pack(x, background_of("sparsify", x.dtype, 0 if fill_value is None else fill_value, threshold), pool))


def densify(s: SparseTensor, *, out: Any = None, pool: TensorPool | None = None) -> Array:
    """Unpacks a sparse tensor. On CUDA the work is queued on CuPy's current stream.

    Args:
        s: The tensor.
        out: An array that receives the result. It must have the result's shape, dtype and device.
        pool: The pool that the result's memory comes from.

    Returns:
        The dense NumPy or CuPy array, on the tensor's device.

    Example::

        x = np.eye(4, dtype="uint8")
        assert np.array_equal(ak.densify(ak.sparsify(x)), x)
    """
    if not isinstance(s, SparseTensor):
        raise TypeError(f"densify: s must be a SparseTensor, as sparsify gives, got a {type(s).__name__}")
    return unpack(s._packed, out, pool)
