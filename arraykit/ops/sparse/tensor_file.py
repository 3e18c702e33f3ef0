"""The safetensors file of one tensor, dense or packed, which ``SparseTensor.save`` and a ``TensorFileCache`` write.

``docs/caches.md`` describes the format. Files are written straight from the arrays' memory, and read straight into new
arrays. Reading needs only the header's metadata: a key, the dtype, the shape and a checksum.
"""

import json
import math
import os
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from arraykit.files import safetensors
from arraykit.files.safetensors import CODES, LENGTH_BYTES, METADATA, TensorEntry
from arraykit.files.vectored import read_into
from arraykit.memory import outputs
from arraykit.ops.core import checks
from arraykit.ops.sparse.packed import Packed, index_problem, packed_layout

DTYPES = frozenset([*checks.INTEGERS, *checks.FLOATS, *map(np.dtype, ("bool", "complex64", "complex128"))])

POOLED_BYTES = 64 << 10
"""Arrays of this size or more come from the pool. NumPy's allocator is quicker for smaller ones."""

_FORMAT = "arraykit.cache"
_OPENING = b'{"__metadata__":{"%b":"' % _FORMAT.encode()  # tells our files from others without parsing those
_PART_NAMES = {1: ("dense",), 2: ("values", "indices"), 3: ("values", "mask", "offsets")}
_NAMES = {dtype: dtype.name for dtype in DTYPES}  # NumPy takes microseconds to work one out
_DTYPES = {name: dtype for dtype, name in _NAMES.items()}
_ALIGNMENT = 64
_FIRST_READ = 1024
_JSON = json.JSONEncoder(separators=(",", ":"))


class Form(NamedTuple):
    """The description of a stored tensor: everything but its bytes."""

    shape: tuple[int, ...]
    dtype: np.dtype
    nnz: int | None
    """How many values a packed tensor stores. It is None for a dense tensor."""
    fill: bytes = b""
    """The bytes of the fill. It is empty if all their bits are clear."""
    is_torch: bool = False
    """Whether the tensor was a torch tensor when it was put in a cache."""

    def layout(self) -> list[tuple[tuple[int, ...], np.dtype, int]]:
        """The shape, dtype and bytes of each part."""
        if self.nnz is None:
            return [(self.shape, self.dtype, math.prod(self.shape) * self.dtype.itemsize)]
        parts = packed_layout(self.shape, self.dtype, self.nnz)
        return [((length,), dtype, length * dtype.itemsize) for length, dtype in parts]

    @property
    def nbytes(self) -> int:
        return sum([nbytes for _, _, nbytes in self.layout()])


class SparseHeader(NamedTuple):
    key: Any
    form: Form
    checksum: int
    data_start: int
    """Where in the file the first part is. The others follow it with no gap, as ``form.layout()`` lists them."""


def _additions(form: Form) -> dict[str, str]:
    """The metadata of version 2. A file that needs none has version 1."""
    return ({"fill": form.fill.hex()} if form.fill else {}) | ({"framework": "torch"} if form.is_torch else {})


def checksum_of(form: Form, parts: Sequence[Any]) -> int:
    checksum = zlib.crc32(" ".join([_NAMES[form.dtype], _JSON.encode(form.shape), *_additions(form).values()]).encode())
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return checksum


def header_bytes(key: str, form: Form, checksum: int) -> bytes:
    """Returns the start of a file. The caller writes the tensor's parts after it, contiguous and unchanged."""
    additions = _additions(form)
    metadata = {
        _FORMAT: "2" if additions else "1",
        "key": key,
        "dtype": _NAMES[form.dtype],
        "shape": _JSON.encode(form.shape),
        **additions,
        "crc32": f"{checksum:08x}",
    }
    entries = {}
    layout, start = form.layout(), 0
    for name, (shape, dtype, nbytes) in zip(_PART_NAMES[len(layout)], layout, strict=True):
        if dtype.kind == "c":  # as pairs of floats: safetensors has no complex128, and only lately complex64
            shape, dtype = (*shape, 2), np.dtype(f"f{dtype.itemsize // 2}")
        entries[name] = TensorEntry(start, start + nbytes, CODES[dtype], shape)
        start += nbytes
    return safetensors.encode_header(entries, metadata, _ALIGNMENT)


def starts_as_one(path: str) -> bool:
    """Returns whether the file starts as this format does, even if it is damaged. Other safetensors files do not."""
    with open(path, "rb") as file:
        return file.read(LENGTH_BYTES + len(_OPENING)).startswith(_OPENING, LENGTH_BYTES)


def read_header(fd: int, decode_key: Callable[[str], Any]) -> SparseHeader:
    """Reads the header of an open file. ``decode_key`` turns the key's JSON text into the key.

    A ``ValueError`` says why the file is not of this format.
    """
    head = os.pread(fd, _FIRST_READ, 0)
    if not head.startswith(_OPENING, LENGTH_BYTES):
        raise ValueError("it does not start as a TensorFileCache's file does, or a saved SparseTensor")
    text = safetensors.header_text(fd, head)
    fields = safetensors.json_object(text, refuse_repeats=False)
    try:
        metadata = fields[METADATA]
        if metadata[_FORMAT] not in ("1", "2"):
            raise ValueError(f"it has format {metadata[_FORMAT]!r}; upgrade arraykit to read it")
        shape, dtype = tuple(json.loads(metadata["shape"])), _DTYPES[metadata["dtype"]]
        nnz = None if "dense" in fields else fields["values"]["shape"][0]
        if not all(type(count) is int and count >= 0 for count in (*shape, nnz or 0)) or math.prod(shape) >= 2**63:
            raise ValueError(f"its shape {shape} or its count of values is impossible")
        if len(fill := bytes.fromhex(metadata.get("fill", ""))) not in (0, dtype.itemsize):
            raise ValueError(f"its fill is no {dtype}")
        form = Form(shape, dtype, nnz, fill, metadata.get("framework") == "torch")
        return SparseHeader(decode_key(metadata["key"]), form, int(metadata["crc32"], 16), LENGTH_BYTES + len(text))
    except (LookupError, TypeError, RecursionError, json.JSONDecodeError) as error:
        raise ValueError(f"its header is damaged ({error!r})") from None


def host_empty(shape: tuple[int, ...], dtype: np.dtype, nbytes: int) -> np.ndarray:
    return np.empty(shape, dtype) if nbytes < POOLED_BYTES else outputs.empty(shape, dtype, "cpu")


def read(path: str, decode_key: Callable[[str], Any] = str) -> tuple[SparseHeader, np.ndarray | Packed]:
    """Returns the header and the host tensor, which is packed if it was stored so. Any damage raises ``ValueError``."""
    with open(path, "rb", buffering=0) as file:
        header = read_header(file.fileno(), decode_key)
        form, start = header.form, header.data_start
        size, nbytes = os.fstat(file.fileno()).st_size, form.nbytes
        parts = [host_empty(*part) for part in form.layout()] if size == start + nbytes else []
        if not parts or not read_into(file.fileno(), parts, start, nbytes):
            raise ValueError(f"it has {size:,} bytes, and should have {start + nbytes:,}")
    if checksum_of(form, parts) != header.checksum:
        raise ValueError("its checksum is wrong")
    if form.nnz is None:
        return header, parts[0]
    if problem := index_problem(packed := Packed(form.shape, tuple(parts), form.fill)):
        raise ValueError(problem)
    return header, packed
