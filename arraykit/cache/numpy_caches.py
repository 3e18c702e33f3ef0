"""Caches of NumPy's own files."""

import io
import reprlib
from collections.abc import Hashable
from typing import Any, BinaryIO

import numpy as np

from arraykit.cache.disk.sealed_cache import SealedCache
from arraykit.cache.tensors import Tensor, as_any_tensor, dense_on
from arraykit.device import BFLOAT16
from arraykit.files.npy import parses_headers

_BFLOAT16_RECORD = np.dtype([("bfloat16", "<u2")])  # the format has no such type, and would keep only its size
_USER_DEFINED = 2  # a value of dtype.isbuiltin


class _NumPyCache(SealedCache):
    def _check(self, descriptor: Hashable, obj: Any) -> None:
        super()._check(descriptor, obj)
        self._tensor(obj)

    def _tensor(self, obj: Any) -> Tensor:
        tensor = as_any_tensor(obj)
        if tensor.dtype.hasobject or (tensor.dtype.isbuiltin == _USER_DEFINED and tensor.dtype != BFLOAT16):
            raise ValueError(
                f"{self._name}: obj must be an array that NumPy saves exactly and without pickling, got "
                f"{reprlib.repr(obj)} of dtype {tensor.dtype}; a DictCache takes any object"
            )
        return tensor

    def _for_file(self, obj: Any) -> np.ndarray:
        array = dense_on(self._tensor(obj), "cpu")
        return array.view(_BFLOAT16_RECORD) if array.dtype == BFLOAT16 else array

    def _from_file(self, array: np.ndarray) -> np.ndarray:
        return array.view(BFLOAT16) if array.dtype == _BFLOAT16_RECORD else array


class NPYCache(_NumPyCache):
    """A cache of arrays in ``.npy`` files, of any dtype but Python objects. ``load`` gives a NumPy array.

    Args:
        cache_root: the folder. By default the cache has a temporary one of its own.

    Example::

        cache = ak.cache.NPYCache("arrays")
        cache.put("ramp", np.arange(4))
        assert np.load("arrays/ramp.npy").tolist() == cache.load("ramp").tolist()
    """

    FILE_ENDING = ".npy"

    def _save(self, file: BinaryIO, obj: Any) -> None:
        np.save(file, self._for_file(obj), allow_pickle=False)

    @parses_headers
    def _parse(self, content: bytes) -> np.ndarray:
        return self._from_file(np.lib.format.read_array(io.BytesIO(content), allow_pickle=False))


class NPZCache(_NumPyCache):
    """A cache of arrays in compressed ``.npz`` files, each under the name ``obj``. ``load`` gives a NumPy array.

    Args:
        cache_root: the folder. By default the cache has a temporary one of its own.

    Example::

        cache = ak.cache.NPZCache("arrays")
        cache.put("ramp", np.arange(4))
        assert cache.load("ramp").tolist() == [0, 1, 2, 3]
    """

    FILE_ENDING = ".npz"

    def _save(self, file: BinaryIO, obj: Any) -> None:
        np.savez_compressed(file, obj=self._for_file(obj))

    @parses_headers
    def _parse(self, content: bytes) -> np.ndarray:
        with np.load(io.BytesIO(content), allow_pickle=False) as archive:
            return self._from_file(archive["obj"])
