"""What it takes to make numba-cuda and NVIDIA's libraries, as they are installed, compile our kernels."""

import contextlib
import functools
import importlib
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numba.core.compiler_lock import global_compiler_lock

ToolVersion = tuple[int, int]

_ONE_LINE_KERNEL = b"""
target datalayout = "e-i64:64-i128:128-v16:16-v32:32-n16:32:64"
target triple = "nvptx64-nvidia-cuda"
define void @nothing() { ret void }
!nvvmir.version = !{!0}
!0 = !{i32 2, i32 0}
"""


@functools.cache
def prepare_numba() -> None:
    """Lets numba-cuda compile beside NumPy 2.5. Call it before the first compilation.

    One module of numba-cuda 0.30 names ``np.row_stack`` as it is imported, and NumPy 2.5 has no such function.
    The name is lent for that import alone, so NumPy is as it was afterwards.
    """
    with global_compiler_lock:
        if "row_stack" not in vars(np):
            vars(np)["row_stack"] = lambda arrays: np.vstack(arrays)
            try:
                importlib.import_module("numba.cuda.np.arrayobj")
            finally:
                del vars(np)["row_stack"]


class Libraries(NamedTuple):
    """The CUDA release of each library that makes or loads a kernel. None stands for one that cannot be loaded."""

    driver: ToolVersion
    nvvm: ToolVersion | None
    nvjitlink: ToolVersion | None

    def mismatch(self) -> str | None:
        """What is wrong between the libraries and how to mend it, or None if they fit each other."""
        extra = "cuda13" if self.driver >= (13, 0) else "cuda12"
        install = f"install arraykit's {extra} extra, which brings the libraries that this driver runs"
        if self.nvvm is None or self.nvjitlink is None:
            return f"NVIDIA's {'NVVM' if self.nvvm is None else 'nvJitLink'} library cannot be loaded; {install}"
        major, minor = self.nvvm
        if major > self.driver[0]:
            return f"NVVM is of CUDA {major}, but the driver only runs CUDA {self.driver[0]}; upgrade it, or {install}"
        if self.nvjitlink < self.nvvm:
            wheel = "nvidia-nvjitlink" if major >= 13 else f"nvidia-nvjitlink-cu{major}"
            return (
                f"nvJitLink {self.nvjitlink[0]}.{self.nvjitlink[1]} is older than NVVM {major}.{minor}, whose code it "
                f'must link; run: pip install "{wheel}>={major}.{minor},<{major + 1}"'
            )
        return None


def _nvvm_release() -> ToolVersion | None:
    """NVVM's own version number is not CUDA's, but the PTX that it writes names the release."""
    from cuda.bindings import nvvm

    program = nvvm.create_program()
    try:
        nvvm.add_module_to_program(program, _ONE_LINE_KERNEL, len(_ONE_LINE_KERNEL), "nothing")
        nvvm.compile_program(program, 0, [])
        nvvm.get_compiled_result(program, ptx := bytearray(nvvm.get_compiled_result_size(program)))
    finally:
        nvvm.destroy_program(program)
    match = re.search(rb"release (\d+)\.(\d+)", ptx)
    return (int(match[1]), int(match[2])) if match else None


def installed_libraries() -> Libraries:
    import cupy

    from cuda.bindings import nvjitlink

    driver = cupy.cuda.runtime.driverGetVersion()
    compiler = linker = None
    with contextlib.suppress(RuntimeError):  # the loader's error for a library that it cannot find
        compiler = _nvvm_release()
    with contextlib.suppress(RuntimeError):
        linker = nvjitlink.version()
    return Libraries((driver // 1000, driver % 1000 // 10), compiler, linker)


@contextlib.contextmanager
def mismatches_explained() -> Iterator[None]:
    """If the block fails and the CUDA libraries do not fit each other, raises an error that says what to upgrade."""
    try:
        yield
    except Exception as error:
        if mismatch := installed_libraries().mismatch():
            raise RuntimeError(f"a CUDA kernel could not be built: {mismatch}") from error
        raise
