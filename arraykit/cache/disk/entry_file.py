"""The files of a ``TensorFileCache``: a key and a cached tensor, in the format of ``ops.sparse.tensor_file``."""

from collections.abc import Hashable, Sequence

import numpy as np

from arraykit.cache.keys import decode_key, encode_key
from arraykit.cache.tensors import FromTorch, Tensor, form_of, host_parts, unmarked
from arraykit.files.vectored import write_from
from arraykit.ops.sparse import tensor_file, wrap
from arraykit.ops.sparse.packed import Packed
from arraykit.ops.sparse.tensor_file import Form, SparseHeader

ENDING = ".safetensors"


def file_size(key: Hashable, form: Form) -> int:
    return len(tensor_file.header_bytes(encode_key(key), form, 0)) + form.nbytes


def encode(key: Hashable, stored: Tensor | FromTorch) -> list[np.ndarray]:
    """The file's bytes, in pieces that may be the tensor's own memory."""
    form, parts = form_of(stored), host_parts(unmarked(stored)[0])
    header = tensor_file.header_bytes(encode_key(key), form, tensor_file.checksum_of(form, parts))
    return [np.frombuffer(header, np.uint8), *parts]


def write(path: str, pieces: Sequence[np.ndarray]) -> None:
    """Makes a new file of what ``encode`` gave."""
    with open(path, "xb", buffering=0) as file:
        write_from(file.fileno(), pieces, 0, sum([piece.nbytes for piece in pieces]))


def read_header(path: str) -> SparseHeader:
    """Read only a file's header. A ``ValueError`` says why the file is not an entry."""
    with open(path, "rb", buffering=0) as file:
        return tensor_file.read_header(file.fileno(), decode_key)


def read(path: str) -> tuple[SparseHeader, Tensor]:
    """Read a file's header and its tensor, on the host and sparse if it was stored so. Damage raises ``ValueError``."""
    header, stored = tensor_file.read(path, decode_key)
    return header, wrap(stored) if isinstance(stored, Packed) else stored
