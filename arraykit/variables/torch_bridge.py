"""Sharing memory with torch, and noticing what torch does to it. Importing this imports torch."""

import weakref
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from arraykit.device import BFLOAT16, Array, as_dtype
from arraykit.files.safetensors import FLOAT8S
from arraykit.memory.foreign import as_array
from arraykit.variables.values.fingerprints import quick_checksum

_BEYOND_NUMPY = frozenset([BFLOAT16, *FLOAT8S.values()])


def as_tensor(array: Array, *, inference: bool = False) -> torch.Tensor:
    """Return a torch view of a writable array that has no negative stride."""
    with torch.inference_mode(inference):  # not the caller's: such a tensor cannot be trained, and counts no writes
        if array.dtype in _BEYOND_NUMPY:
            return torch.from_dlpack(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))
        return torch.from_dlpack(array)


def array_of(tensor: torch.Tensor, what: str) -> Array:
    """Return a NumPy or CuPy view of a tensor. ``what`` names the tensor in an error."""
    if tensor.layout != torch.strided or tensor.device.type not in ("cpu", "cuda") or tensor.is_quantized:
        raise ValueError(
            f"{what} must be a dense tensor on the CPU or on CUDA, "
            f"got a {tensor.layout} one of {tensor.dtype} on {tensor.device}"
        )
    if torch.nn.parameter.is_lazy(tensor):
        raise ValueError(f"{what} has no values yet: call its module once first")
    if tensor.is_floating_point() and tensor.itemsize == 1:
        return as_array(tensor.detach().view(torch.uint8)).view(as_dtype(tensor.dtype))
    return as_array(tensor)


def as_parameter(tensor: torch.Tensor, requires_grad: bool) -> torch.nn.Parameter:
    with torch.inference_mode(False):
        return torch.nn.Parameter(tensor, requires_grad)


def in_place_of(original: torch.Tensor, tensor: torch.Tensor, requires_grad: bool) -> torch.Tensor:
    """``tensor``, as a parameter if ``original`` is one."""
    if isinstance(original, torch.nn.Parameter):
        return as_parameter(tensor, requires_grad)
    return tensor.requires_grad_(requires_grad)


class Home(NamedTuple):
    """Where a module keeps a tensor. It does not refer to the module, so a store pickles without it."""

    tensors: dict[str, Any]
    key: str


class ModuleTensor(NamedTuple):
    name: str
    tensor: torch.Tensor
    home: Home
    is_buffer: bool
    persistent: bool


def members(module: torch.nn.Module) -> Iterator[ModuleTensor]:
    """Yield each parameter and buffer of a module, under each of its names."""
    saved = {id(value) for value in module.state_dict(keep_vars=True).values()}
    for prefix, owner in module.named_modules(remove_duplicate=False):
        for tensors, is_buffer in ((owner._parameters, False), (owner._buffers, True)):
            for key, tensor in tensors.items():
                if tensor is not None:
                    name = f"{prefix}.{key}" if prefix else key
                    yield ModuleTensor(
                        name, tensor, Home(tensors, key), is_buffer, not is_buffer or id(tensor) in saved
                    )


def _form(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.dtype, tensor.device, tensor.shape


def _place(tensor: torch.Tensor) -> tuple[Any, ...]:
    return *_form(tensor), tensor.data_ptr(), tensor.stride()


_linked: set[int] = set()  # ids, since torch cannot swap a tensor that has weak references


def may_be_linked(tensor: torch.Tensor) -> bool:
    """False if no variable has ever shared it, which spares a search of the store."""
    return id(tensor) in _linked


class SharedTensor:
    """The one tensor that shares a variable's memory."""

    def __init__(self, tensor: torch.Tensor, homes: Iterable[Home] = ()) -> None:
        _linked.add(id(tensor))
        self.tensor = tensor
        self.homes = list(homes)
        self._place = _place(tensor)  # the variable keeps this memory alive, so no other can take its address

    def is_intact(self) -> bool:
        """Whether the tensor still has the variable's memory, and its modules still hold it."""
        tensor = self.tensor
        return _place(tensor) == self._place and all(tensors.get(key) is tensor for tensors, key in self.homes)

    def successor(self) -> torch.Tensor | None:
        """Return a tensor of the same form that replaced a buffer, as by ``self.mean = self.mean + x``, or None."""
        if len(self.homes) != 1 or isinstance(self.tensor, torch.nn.Parameter):
            return None
        tensor = self.homes[0].tensors.get(self.homes[0].key)
        return tensor if tensor is not None and _form(tensor) == self._place[:3] else None

    def storage_for(self, array: Array) -> torch.Tensor:
        """Return a tensor over ``array``, for ``repoint``. Unlike that method, this one may fail."""
        return as_tensor(array, inference=self.tensor.is_inference())

    def repoint(self, storage: torch.Tensor, requires_grad: bool) -> None:
        """Move the tensor onto other memory. It stays the same Python object."""
        self.set_requires_grad(False)  # torch refuses integers otherwise
        self.tensor.data = storage
        self._place = _place(self.tensor)
        self.set_requires_grad(requires_grad)
        self.note_write()

    def set_requires_grad(self, requires_grad: bool) -> None:
        with torch.inference_mode(self.tensor.is_inference()):
            self.tensor.requires_grad_(requires_grad)
        if not requires_grad:
            self.tensor.grad = None  # an optimizer steps whatever has one

    def note_write(self) -> None:
        """Tells autograd, and any ``stamp`` of the tensor, of a write that torch did not make."""
        torch.autograd.graph.increment_version(self.tensor)


class _StepCount:
    """How often optimizers have been at one tensor. Fused ones leave its ``_version`` alone."""

    __slots__ = ("__weakref__", "count")

    def __init__(self) -> None:
        self.count = 0


# By the tensor's id, for as long as a stamp of it is kept.
_steps: weakref.WeakValueDictionary[int, _StepCount] = weakref.WeakValueDictionary()


def _count_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
    if _steps:
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                if (steps := _steps.get(id(parameter))) is not None and parameter.grad is not None:
                    steps.count += 1


# At both ends: a step may clear the gradients that it used, or have a closure make them.
register_optimizer_step_pre_hook(_count_step)
register_optimizer_step_post_hook(_count_step)


def stamp(tensor: torch.Tensor) -> object:
    """Return a token that equals an earlier one, which the caller has kept, if torch knows of no write since."""
    if tensor.is_inference() or tensor.layout != torch.strided:
        return object()  # it counts no writes
    steps = _steps.setdefault(id(tensor), _StepCount())
    # The storage too: after a cast there and back, new values may lie at the old address.
    return steps, steps.count, tensor._version, StorageWeakRef(tensor.untyped_storage()), _place(tensor)


class WatchedTensor:
    """Gives torch tensors over one contiguous host array, and tells whether any of them was written to."""

    def __init__(self, array: np.ndarray) -> None:
        self._tensor = as_tensor(array)
        self._version = self._tensor._version
        self._array = array
        self._checksum = quick_checksum(array)

    def tensor(self) -> torch.Tensor:
        return self._tensor.detach()  # which shares the count of writes

    def was_written(self) -> bool:
        """Whether the values changed. torch counts no writes through ``data`` or ``numpy()``, hence the checksum."""
        return self._tensor._version != self._version or quick_checksum(self._array) != self._checksum
