"""The cache of torch's own files."""

import io
import os
import warnings
from collections.abc import Hashable
from types import ModuleType
from typing import Any, BinaryIO

from arraykit.cache.disk.hooked_cache import Hook, HookedCache
from arraykit.cache.tensors import SPARSE, Tensor, as_tensor, dense_bytes, dense_on, in_stored_form, on_device
from arraykit.memory.handover.frameworks import as_ordered_tensor
from arraykit.ops import SparseTensor, sparsify
from arraykit.ops.core import checks
from arraykit.ops.sparse.tensor_file import DTYPES

_DTYPE = checks.optional(checks.dtype(sorted(DTYPES, key=str)))
_FIRST_PID = os.getpid()


def _torch() -> ModuleType:
    try:
        import torch
    except ImportError:
        raise ImportError("PTCache needs torch: install arraykit's torch extra, or use a TensorFileCache") from None
    if os.getpid() != _FIRST_PID and torch.get_num_threads() > 1:
        torch.set_num_threads(1)  # as in a DataLoader's workers: a forked child would wait for the parent's threads
    return torch


def _dense_torch(tensor: Tensor) -> Any:
    """A copy on the CPU. A view would be saved with all of its storage."""
    return as_ordered_tensor(dense_on(tensor, "cpu", copy=True))


class PTCache(HookedCache):
    """A cache of tensors in the files of ``torch.save``. ``load`` gives a dense torch tensor of the stored dtype.

    Args:
        cache_root: the folder. By default the cache has a temporary one of its own.
        device: the torch device on which ``load`` puts its result, or ``"auto"``. The default is the CPU.
        sparse: whether to store torch's COO format: True, False, or ``"smallest"`` for where that is smaller.
        dtype: a dtype to which tensors are cast as they are put.
        before_put: a function that is applied to each value, in place of ``sparse`` and ``dtype``. Its result is stored
            as it is.
        after_load: a function that is applied to each loaded tensor.

    Example::

        cache = ak.cache.PTCache("tensors", dtype="float16")
        cache.put("mask", torch.eye(64))
        assert cache.load("mask").dtype == torch.float16
    """

    FILE_ENDING = ".pt"

    def __init__(
        self,
        cache_root: Any = None,
        device: Any = None,
        sparse: bool | str | None = "smallest",
        dtype: Any = None,
        before_put: Hook = None,
        after_load: Hook = None,
    ) -> None:
        torch = _torch()
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        try:
            self.device = torch.empty(0, device="cpu" if device is None else device).device
        except (AssertionError, RuntimeError, TypeError) as error:
            raise ValueError(f"{self._name}: device must be one that torch can use, got {device!r} ({error})") from None
        self.sparse = SPARSE(self._name, "sparse", sparse)
        self.dtype = None if dtype is None else getattr(torch, _DTYPE(self._name, "dtype", dtype).name)
        if before_put is not None and (dtype is not None or self.sparse is True):
            warnings.warn(f"{self._name}: before_put takes the place of sparse and dtype", stacklevel=2)
        super().__init__(cache_root, before_put, after_load)

    def __repr__(self) -> str:
        return f"{self._name}(cache_root={self.cache_root!r}, device={str(self.device)!r})"

    def _check(self, descriptor: Hashable, obj: Any) -> None:
        super()._check(descriptor, obj)
        if self.before_put is None:
            as_tensor(self._name, obj)

    def _converted(self, tensor: Tensor) -> Tensor:
        """Return the tensor with ``dtype`` and ``sparse`` applied."""
        if self.dtype is not None:
            cast = (given := _dense_torch(tensor)).to(self.dtype)
            if (overflowed := cast.isinf() & given.isfinite()).any():
                raise ValueError(
                    f"{self._name}: obj has the value {given[overflowed][0].item():.6g}, which is infinite as "
                    f"{self.dtype}; use a wider dtype"
                )
            tensor = as_tensor(self._name, cast)
        if self.sparse and tensor.shape:
            packed = sparsify(tensor, fill_value=0)  # torch's COO has no other
            coo_bytes = packed.nnz * (8 * len(packed.shape) + packed.dtype.itemsize)
            if self.sparse is True or coo_bytes < dense_bytes(packed):
                return packed
        return in_stored_form(tensor, False)

    def _save(self, file: BinaryIO, obj: Any) -> None:
        tensor = as_tensor(self._name, obj)
        if self.before_put is None:
            tensor = self._converted(tensor)
        packed = isinstance(tensor, SparseTensor)
        saved = sparsify(on_device(tensor, "cpu"), fill_value=0).to_torch() if packed else _dense_torch(tensor)
        _torch().save(saved, file)

    def _parse(self, content: bytes) -> Any:
        if not content.startswith(b"PK\x03\x04"):  # before torch 2.6, weights_only does not secure the older formats
            raise ValueError("it is not a zip archive")
        torch = _torch()
        saved = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        if not isinstance(saved, torch.Tensor) or saved.layout not in (torch.strided, torch.sparse_coo):
            raise ValueError("it holds no dense or COO tensor")
        if saved.layout == torch.strided:
            return saved.detach()
        # Not to_dense(), which trusts the indices, and loses -0.0.
        return _dense_torch(SparseTensor.from_coo(saved._indices(), saved._values(), saved.shape))

    def _finished(self, value: Any) -> Any:
        return super()._finished(value.to(self.device))
