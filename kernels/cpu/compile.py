"""Compiling a Python function to machine code for this CPU, and caching that code on the disk."""

import functools
import inspect
import os
import pickle
from collections.abc import Callable
from typing import Any

import numba
from numba.core import serialize, types
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from arraykit.kernels import cache
from arraykit.kernels.cpu import levels

Kernel = Callable[..., Any]

inline = numba.njit(forceinline=True, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
"""Declares a function that kernels call."""

_PARAMETER_TYPES = {int: types.int64, float: types.float64, bool: types.boolean}


def _target() -> tuple[str, str, str]:
    return cpu_target.target_context.codegen().magic_tuple()


def _prebuilt(name: str) -> bytes | None:
    triple, _, features = _target()
    level = levels.level_of(features)
    return cache.prebuilt(name, (triple, level, levels.features_of(level))) if level else None


def has_feature(name: str) -> bool:
    """Whether the CPU that Numba compiles for has this LLVM feature."""
    return f"+{name}" in _target()[2].split(",")


_addresses: dict[Kernel, int] = {}


def kernel_address(function: Kernel) -> int:
    """Returns the address of a kernel's machine code, for another kernel to call. Any other function gives 0."""
    return _addresses.get(function, 0)


def kernel(factory: Callable[..., Kernel], *, nogil: bool = True) -> Callable[..., Kernel]:
    """Turns ``factory(*variant)``, which returns a Python function, into a maker of compiled kernels.

    The function's annotations are its signature. Buffers are passed as addresses, so the caller keeps
    them alive. A kernel runs without the GIL.
    """

    def build(name: str, variant: tuple[object, ...]) -> bytes:
        function = factory(*variant)
        function.__qualname__ = name  # becomes the symbol, which must differ between variants
        parameters = inspect.signature(function).parameters.values()
        signature = tuple(_PARAMETER_TYPES[parameter.annotation] for parameter in parameters)
        dispatcher = numba.njit(nogil=nogil, error_model="numpy", no_cfunc_wrapper=True)(function)
        dispatcher.compile(signature)
        # The environments of its helpers hold no objects that it uses, and loading them would import much of Numba.
        *parts, _ = dispatcher.overloads[signature]._reduce()
        return serialize.dumps(parts)

    @functools.cache
    def load(*variant: object) -> CompileResult:
        name = cache.variant_name(factory, variant)
        code = _prebuilt(name) or cache.fetch(name, _target(), lambda: build(name, variant))
        rtsys.initialize(cpu_target.target_context)  # all that compiled code needs; Numba's own loader takes 0.4 s more
        return CompileResult._rebuild(cpu_target.target_context, *pickle.loads(code), ())

    @functools.cache
    def entry_point(*variant: object) -> Kernel:
        with global_compiler_lock:  # so that threads which miss together compile once
            loaded = load(*variant)
            _addresses[loaded.entry_point] = loaded.library.get_pointer_to_function(loaded.fndesc.llvm_func_name)
            return loaded.entry_point

    return entry_point


def brief_kernel(factory: Callable[..., Kernel]) -> Callable[..., Kernel]:
    """Like ``kernel``, but the kernel keeps the GIL.

    Use it for work that takes less than the milliseconds that are needed to get the GIL back from a busy thread.
    """
    return kernel(factory, nogil=False)


if hasattr(os, "register_at_fork"):  # a child forked while another thread compiles could never take the lock
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )
