"""What the caches of tensors share, wherever they keep them."""

import abc
from collections.abc import Callable, Hashable
from typing import Any

from arraykit.cache.base import Cache
from arraykit.cache.bounds import Bound
from arraykit.cache.tensors import (
    SPARSE,
    FromTorch,
    Tensor,
    as_tensor,
    dense_on,
    home_of,
    in_stored_form,
    marked,
    unmarked,
)
from arraykit.device import resolve
from arraykit.memory.handover.frameworks import as_ordered_tensor


class TensorCache(Cache):
    """The base of the two tensor caches, which copy on ``put`` and give back the same bits, dense and on ``device``.

    A subclass calls ``_configure`` as it is made, and implements ``_set`` and ``_get``, which keep the stored forms.
    """

    _takes_packed = True
    _lends = False
    """Whether ``_get`` gives the stored tensor itself."""
    _gives_torch = False
    """Whether what was put as a torch tensor is loaded as one. Every tensor cache remembers that it was."""

    def _configure(self, sparse: Any, device: str, max_bytes: Any, policy: str, capacity: Callable[[], int]) -> None:
        self._sparse = SPARSE(self._name, "sparse", sparse)
        self._device = resolve(device)
        self._bound = Bound.parse(self._name, max_bytes, policy, capacity)

    @property
    def sparse(self) -> bool | str:
        """Which entries are stored as a ``SparseTensor``: True, False, or "smallest" for those that shrink."""
        return self._sparse

    @property
    def device(self) -> str:
        """Where loaded tensors are: ``"cpu"`` or ``"cuda:N"``."""
        return self._device

    @property
    def max_bytes(self) -> int | None:
        """The cache's bound in bytes, or None if it has none."""
        return self._bound.max_bytes

    @property
    def policy(self) -> str:
        """What a full cache does: ``"keep"`` declines new entries, and ``"lru"`` evicts old ones."""
        return self._bound.policy

    def put(self, descriptor: Hashable, obj: Any) -> None:
        """Store a copy of the tensor ``obj`` under the key ``descriptor``, if there is room.

        A sparse entry is packed on the device of ``obj``. GPU work is queued on CuPy's current stream.
        """
        Cache._check(self, descriptor, obj)
        given, is_torch = unmarked(obj)
        self._set(descriptor, marked(in_stored_form(as_tensor(self._name, given), self._sparse), is_torch))

    def load(self, descriptor: Hashable) -> Any:
        """Return a dense copy of the tensor under the key ``descriptor``, or None if there is none.

        On CUDA the copy is ready on its library's current stream.
        """
        stored = self._get(descriptor)
        return None if stored is None else self._delivered(*unmarked(stored), copy=self._lends)

    def borrow(self, descriptor: Hashable) -> Any:
        """As ``load``, but without a copy where possible, so the result must not be written to.

        The result stays valid after its entry is evicted.
        """
        if (stored := self._get(descriptor)) is None:
            return None
        tensor, is_torch = unmarked(stored)
        return self._delivered(tensor, is_torch, copy=is_torch and self._lends)  # torch has no read-only tensors

    def _delivered(self, tensor: Tensor, is_torch: bool, copy: bool) -> Any:
        array = dense_on(tensor, self._device, copy=copy)
        return as_ordered_tensor(array) if is_torch and self._gives_torch else array

    @abc.abstractmethod
    def _set(self, descriptor: Hashable, tensor: Tensor | FromTorch) -> None:
        """Stores a copy of a tensor that may be on any device."""

    @abc.abstractmethod
    def _get(self, descriptor: Hashable) -> Tensor | FromTorch | None:
        """Return the tensor in its stored form, or None. This call counts the hit or the miss."""

    def _check(self, descriptor: Hashable, obj: Any) -> None:
        super()._check(descriptor, obj)
        as_tensor(self._name, unmarked(obj)[0])

    def _fetch(self, descriptor: Hashable, packed: bool = False) -> Any:
        return self._get(descriptor) if packed else self.load(descriptor)

    def _as_loaded(self, descriptor: Hashable, obj: Any) -> Any:
        given, is_torch = unmarked(obj)
        tensor = as_tensor(self._name, given)
        if self._sparse and home_of(tensor) != self._device:
            tensor = in_stored_form(tensor, self._sparse)
        return self._delivered(tensor, is_torch, copy=True)

    def _options(self, default_sparse: bool | str) -> list[str]:
        """Return the options that are not at their defaults, as ``repr`` shows them."""
        defaults = {"sparse": default_sparse, "device": "cpu", "max_bytes": None, "policy": "keep"}
        return [f"{name}={value!r}" for name, default in defaults.items() if (value := getattr(self, name)) != default]
