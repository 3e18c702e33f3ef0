"""A CuPy/Numba array backend with its own allocator, and a data pipeline that runs on it."""

from arraykit import fn, ops, types
from arraykit.cache import TensorDictCache
from arraykit.kernels.cpu.threads import get_num_threads, set_num_threads
from arraykit.memory import TensorPool, default_pool, install
from arraykit.ops import SparseTensor, crop_mirror_normalize, densify, normalize, resize, sparsify
from arraykit.pipeline import Batch, Pipeline, SampleError, pipeline_def
from arraykit.variables import VarStore, WithCpuCopy

__all__ = [
    "Batch",
    "Pipeline",
    "SampleError",
    "SparseTensor",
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
