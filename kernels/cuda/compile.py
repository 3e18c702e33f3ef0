"""Compiling a Python function to a CUDA kernel that CuPy launches.

Numba compiles and links, but its own launch costs the host 150 us, and CuPy's about 3.
"""

import functools
import inspect
import pickle
from collections.abc import Callable
from typing import Any

import cupy
import numba_cuda
import numpy as np
from numba import cuda, types
from numba.core.compiler_lock import global_compiler_lock

from arraykit.kernels import cache
from arraykit.kernels.cuda import toolchain

Function = Callable[..., None]

MAX_REGISTERS = 64
"""The usual limit on a thread's registers. With more, a multiprocessor could not hold 1,024 threads.

A function's attribute ``registers`` sets another limit.
"""

inline = cuda.jit(device=True, inline="always")
"""Declares a function that kernels call."""

_PARAMETER_TYPES = {int: types.int64, float: types.float32, np.float32: types.float32, np.float64: types.float64}


def registers_of(function: Function) -> int:
    return getattr(function, "registers", MAX_REGISTERS)


class Kernel:
    """Decorates ``factory(*variant)``, which returns a Python function whose annotations are its signature.

    ``kernel(*variant)(grid, block, *arguments)`` launches on CuPy's current device and stream. Pass an ``int``
    as a Python integer (buffers as their addresses) and a ``float`` as ``np.float32``: CuPy converts nothing.
    """

    def __init__(self, factory: Callable[..., Function]) -> None:
        self._factory = factory
        self._load = functools.cache(self._load_uncached)

    def source(self, *variant: object) -> tuple[Function, tuple[Any, ...]]:
        """The Python function and its signature."""
        toolchain.prepare_numba()
        function = self._factory(*variant)
        function.__qualname__ = cache.variant_name(self._factory, variant)
        parameters = inspect.signature(function).parameters.values()
        return function, tuple(_PARAMETER_TYPES[parameter.annotation] for parameter in parameters)

    def _build(self, device: int, variant: tuple[object, ...]) -> bytes:
        function, signature = self.source(*variant)
        with global_compiler_lock, cuda.gpus[device]:  # two threads cannot make Numba's context at once
            compiled = cuda.jit(signature, max_registers=registers_of(function))(function).overloads[signature]
            return pickle.dumps((compiled.entry_name, bytes(compiled.library.get_cubin().code)))

    def _load_uncached(self, device: int, variant: tuple[object, ...]) -> Function:
        runtime = cupy.cuda.runtime
        target = (cupy.cuda.Device(device).compute_capability, runtime.runtimeGetVersion(), numba_cuda.__version__)
        name = cache.variant_name(self._factory, variant)
        module = cupy.cuda.function.Module()
        with toolchain.mismatches_explained():
            entry, cubin = pickle.loads(cache.fetch(name, target, lambda: self._build(device, variant)))
            module.load(cubin)
        function = module.get_function(entry)
        return lambda grid, block, *arguments: function(grid, block, arguments)

    def __call__(self, *variant: object) -> Function:
        return self._load(cupy.cuda.runtime.getDevice(), variant)
