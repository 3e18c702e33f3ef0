"""A CuPy/Numba array backend with its own allocator, and a data pipeline that runs on it.

Each name is imported at its first use, so that ``arraykit --help`` need not wait for NumPy and Numba.
"""

import importlib
import os
from typing import TYPE_CHECKING

# In a checkout, `kernels` and `schemas` lie beside this package, and a copy may have lost the links to them.
if not os.path.isdir(os.path.join(__path__[0], "kernels")):
    __path__.append(os.path.dirname(__path__[0]))

__all__ = [
    "Batch",
    "Loader",
    "Pipeline",
    "SampleError",
    "SparseTensor",
    "StorageError",
    "TensorDictCache",
    "TensorPool",
    "VarStore",
    "WithCpuCopy",
    "crop_mirror_normalize",
    "default_pool",
    "densify",
    "fn",
    "get_num_threads",
    "install",
    "normalize",
    "ops",
    "pipeline_def",
    "resize",
    "set_num_threads",
    "sparsify",
    "types",
]

_SUBMODULES = (
    "cache",
    "data",
    "decoders",
    "device",
    "files",
    "fn",
    "kernels",
    "memory",
    "ops",
    "pipeline",
    "random",
    "readers",
    "schemas",
    "transforms",
    "types",
    "variables",
)
_EXPORTS = {
    "cache": ["TensorDictCache"],
    "kernels.cpu.threads": ["get_num_threads", "set_num_threads"],
    "loader": ["Loader"],
    "memory": ["TensorPool", "default_pool", "install"],
    "ops": ["SparseTensor", "crop_mirror_normalize", "densify", "normalize", "resize", "sparsify"],
    "pipeline": ["Batch", "Pipeline", "SampleError", "StorageError", "pipeline_def"],
    "variables": ["VarStore", "WithCpuCopy"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}

if TYPE_CHECKING:
    from arraykit import cache as cache
    from arraykit import data as data
    from arraykit import decoders as decoders
    from arraykit import device as device
    from arraykit import files as files
    from arraykit import fn, ops, types
    from arraykit import kernels as kernels
    from arraykit import memory as memory
    from arraykit import pipeline as pipeline
    from arraykit import random as random
    from arraykit import readers as readers
    from arraykit import schemas as schemas
    from arraykit import transforms as transforms
    from arraykit import variables as variables
    from arraykit.cache import TensorDictCache
    from arraykit.kernels.cpu.threads import get_num_threads, set_num_threads
    from arraykit.loader import Loader
    from arraykit.memory import TensorPool, default_pool, install
    from arraykit.ops import SparseTensor, crop_mirror_normalize, densify, normalize, resize, sparsify
    from arraykit.pipeline import Batch, Pipeline, SampleError, StorageError, pipeline_def
    from arraykit.variables import VarStore, WithCpuCopy
else:  # hidden from type checkers, which would take it to mean that every name exists

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return importlib.import_module(f"{__name__}.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = value = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return sorted({*__all__, *_SUBMODULES, *(name for name in globals() if name.startswith("__"))})
