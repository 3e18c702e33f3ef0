"""What the caches of tensors share, wherever they keep them."""

import abc
from collections.abc import Callable, Hashable
from typing import Any

from arraykit.cache.base import Cache
from arraykit.cache.bounds import Bound
from arraykit.cache.tensors import SPARSE, Tensor, as_tensor, dense_on, home_of, in_stored_form
from arraykit.device import Array, resolve


class TensorCache(Cache):
    """Copies on ``put``, and gives back the same bits, dense and on its device."""

    _takes_packed = True
    _lends = False
    """Whether ``_get`` gives the stored tensor itself."""

    def _configure(self, sparse: Any, device: str, max_bytes: Any, policy: str, capacity: Callable[[], int]) -> None:
        self._sparse = SPARSE(self._name, "sparse", sparse)
        self._device = resolve(device)
        self._bound = Bound.parse(self._name, max_bytes, policy, capacity)

    @property
    def sparse(self) -> bool | str:
        return self._sparse

    @property
    def device(self) -> str:
        """``"cpu"`` or ``"cuda:N"``."""
        return self._device

    @property
    def max_bytes(self) -> int | None:
        return self._bound.max_bytes

    @property
    def policy(self) -> str:
        return self._bound.policy

    def put(self, descriptor: Hashable, obj: Any) -> None:
        """Stores a copy, if there is room. A sparse entry is packed where ``obj`` is, on CuPy's current stream."""
        Cache._check(self, descriptor, obj)
        self._set(descriptor, in_stored_form(as_tensor(self._name, obj), self._sparse))

    def load(self, descriptor: Hashable) -> Array | None:
        """A dense array that is the caller's own, or None. On CUDA it is ready on CuPy's current stream."""
        tensor = self._get(descriptor)
        return None if tensor is None else dense_on(tensor, self._device, copy=self._lends)

    def borrow(self, descriptor: Hashable) -> Array | None:
        """As ``load``, but it may be the stored array itself, so it must not be changed. It outlives its entry."""
        tensor = self._get(descriptor)
        return None if tensor is None else dense_on(tensor, self._device)

    @abc.abstractmethod
    def _set(self, descriptor: Hashable, tensor: Tensor) -> None:
        """Stores a copy of a tensor that may be on any device."""

    @abc.abstractmethod
    def _get(self, descriptor: Hashable) -> Tensor | None:
        """The tensor in its stored form. This is what counts as a use."""

    def _check(self, descriptor: Hashable, obj: Any) -> None:
        super()._check(descriptor, obj)
        as_tensor(self._name, obj)

    def _fetch(self, descriptor: Hashable, packed: bool = False) -> Tensor | None:
        return self._get(descriptor) if packed else self.load(descriptor)

    def _as_loaded(self, descriptor: Hashable, obj: Any) -> Array:
        tensor = as_tensor(self._name, obj)
        if self._sparse and home_of(tensor) != self._device:
            tensor = in_stored_form(tensor, self._sparse)
        return dense_on(tensor, self._device, copy=True)

    def _options(self, default_sparse: bool | str) -> list[str]:
        """For ``repr``: those that are not at their defaults."""
        defaults = {"sparse": default_sparse, "device": "cpu", "max_bytes": None, "policy": "keep"}
        return [f"{name}={value!r}" for name, default in defaults.items() if (value := getattr(self, name)) != default]
