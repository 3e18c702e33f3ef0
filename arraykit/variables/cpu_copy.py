"""``WithCpuCopy``: train on the GPU, act on the CPU."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from arraykit.device import resolve
from arraykit.locks import new_lock
from arraykit.variables.cloning.contents import Contents
from arraykit.variables.cloning.equality import equal
from arraykit.variables.cloning.host_copies import HostCopies, array_of, reading
from arraykit.variables.values.intake import bridge, is_torch
from arraykit.variables.values.transfers import copy_of

T = TypeVar("T")


class WithCpuCopy(Generic[T]):
    """A model, and a copy of it on the CPU that is made when it is asked for and refreshed when it is stale.

    It suits a policy that is trained in batches on the GPU, and acts on single samples on the CPU. A clone has the
    present values, however they were written: memory that users or torch can reach is checked for changes by a
    checksum, on its own device. Every method may be called from any thread.

    Args:
        inner: a `VarStore`, a torch module, or any object or container that holds arrays or variables. Its *module* is
            the result of its ``as_module()`` if it has that method, and otherwise ``inner`` itself.
        device: where ``inner`` is. By default that is where its arrays are, wherever they move. If you name a CUDA
            device, arrays on the host are copied too.

    Example::

        store = ak.VarStore()
        bias = store.root().zeros("bias", [4])
        model = ak.WithCpuCopy(store)
        bias.assign(1)
        assert model.shallow_clone_module_cpu()["bias"].array.tolist() == [1, 1, 1, 1]
    """

    def __init__(self, inner: T, device: str | None = None) -> None:
        self._inner = inner
        self._declared = None if device is None else resolve(device)
        if self._declared is not None and self._declared == _device_of(Contents(self.as_module())):
            self._declared = None  # so that it follows moves
        self._lock = new_lock()
        self._host_copies = HostCopies()  # guarded by _lock

    @property
    def device(self) -> str:
        """The model's device: ``"cpu"`` or ``"cuda:N"``."""
        return self._declared or _device_of(Contents(self.as_module()))

    def as_inner(self) -> T:
        """Return ``inner``, for reading. The CPU copy is kept."""
        return self._inner

    def as_inner_mut(self) -> T:
        """Return ``inner``, for writing. The CPU copy is dropped now."""
        self.invalidate()
        return self._inner

    def as_module(self) -> Any:
        """Return the module, for reading. The CPU copy is kept."""
        return self._inner.as_module() if hasattr(self._inner, "as_module") else self._inner

    def as_module_mut(self) -> Any:
        """Return the module, for writing, by the ``as_module_mut()`` of ``inner`` if it has one.

        The CPU copy is dropped.
        """
        self.invalidate()
        return self._inner.as_module_mut() if hasattr(self._inner, "as_module_mut") else self.as_module()

    def invalidate(self) -> None:
        """Drop the CPU copy, and so free its memory once no clone refers to it."""
        with self._lock:
            self._host_copies.invalidate()

    def shallow_clone_module_cpu(self) -> Any:
        """Return a clone of the module on the CPU, with the present values.

        If the model is on the CPU, the clone shares its live arrays. Otherwise the clone shares the CPU copy, which is
        read-only and tracks no gradients, and keeps those values for good. Only what has changed since the last clone
        is transferred.
        """
        return self._clone(self.as_module())

    def batch_map(self, f: Callable[[Any], Any]) -> Callable[..., Any]:
        """Return a function that calls the module, on the module's own device, and applies ``f`` to the output."""
        if not callable(f):
            raise TypeError(f"batch_map: f must be callable, got {f!r}")
        return _BatchMap(self, f)

    def update(self, *args: Any, **kwargs: Any) -> Any:
        """Call ``inner.update`` with these arguments and return its result. The CPU copy is dropped."""
        policy: Any = self.as_inner_mut()
        try:
            return policy.update(*args, **kwargs)
        finally:
            self.invalidate()  # another thread may have made a copy meanwhile

    def actor(self, *args: Any, **kwargs: Any) -> Any:
        """Call ``actor`` on a CPU clone, and return its result. The clone is of ``inner`` if that has the method.

        Otherwise it is of the module.
        """
        policy = self._inner if hasattr(self._inner, "actor") else self.as_module()
        return self._clone(policy).actor(*args, **kwargs)

    def _clone(self, root: Any) -> Any:
        clone = self._clone_of(contents := Contents(root))
        if contents.outdated:  # another thread put a new array in meanwhile, so clone a private copy instead
            clone = self._clone_of(Contents(Contents(root).clone({})))
        return clone

    def _clone_of(self, contents: Contents) -> Any:
        away = (self._declared or _device_of(contents)) != "cpu"
        with self._lock:
            stand_ins = self._host_copies.stand_ins(contents, of_host_arrays=away)
        return contents.clone(stand_ins)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, WithCpuCopy):
            return NotImplemented
        return self.device == other.device and equal(self._inner, other._inner)

    def __repr__(self) -> str:
        return f"WithCpuCopy({self._inner!r}, device={self.device!r}, cached={not self._host_copies.is_empty()})"

    def __copy__(self) -> "WithCpuCopy[T]":
        return type(self)(copy.copy(self._inner), self._declared)

    def __deepcopy__(self, memo: dict[int, Any]) -> "WithCpuCopy[T]":
        return type(self)(copy.deepcopy(self._inner, memo), self._declared)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle ``inner`` alone, with everything on the CPU, so that it opens without a GPU."""
        contents = Contents(self._inner, whole=True)
        if (self._declared or "cpu") == _device_of(contents) == "cpu":
            return type(self), (self._inner,)
        with reading(contents.leaves):
            copies = [copy_of(array_of(leaf), "cpu") for leaf in contents.leaves]
        stand_ins = {}
        for leaf, values in zip(contents.leaves, copies, strict=True):
            if is_torch(leaf):
                values = bridge().in_place_of(leaf, bridge().as_tensor(values), leaf.requires_grad)
            stand_ins[id(leaf)] = values
        return type(self), (contents.clone(stand_ins),)


@dataclass(frozen=True)
class _BatchMap:
    owner: WithCpuCopy[Any]
    f: Callable[[Any], Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.f(self.owner.as_module()(*args, **kwargs))


def _device_of(contents: Contents) -> str:
    return next((device for device in contents.devices() if device != "cpu"), "cpu")
