"""Viewing the arrays of other libraries, such as torch and JAX, as NumPy or CuPy arrays."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from arraykit.device import BFLOAT16, Array, require_cuda

_DLPACK_CUDA = (2, 13)  # kDLCUDA, kDLCUDAManaged


@functools.cache
def _gpu_intake() -> Callable[[Any], Array]:
    require_cuda()
    from arraykit.memory.handover.imports import take_in  # which imports CuPy

    return take_in


def as_array(x: Any) -> Array:
    """A NumPy or CuPy view of ``x``, on its own device. Only what has no buffer, such as a list, is copied."""
    if type(x) is np.ndarray or type(x) is getattr(sys.modules.get("cupy"), "ndarray", None):
        return x
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(x, torch.Tensor):
        x = x.detach().resolve_conj().resolve_neg()
        if x.dtype == torch.bfloat16:  # NumPy's DLPack import has no such type
            return as_array(x.view(torch.int16)).view(BFLOAT16)
    if hasattr(x, "__dlpack_device__") and not isinstance(x, np.ndarray):
        if x.__dlpack_device__()[0] in _DLPACK_CUDA:
            return _gpu_intake()(x)
        if not hasattr(x, "__array__"):
            return np.from_dlpack(x)
    elif hasattr(x, "__cuda_array_interface__"):
        return _gpu_intake()(x)
    elif (masked := sys.modules.get("numpy.ma")) and isinstance(x, masked.MaskedArray) and masked.is_masked(x):
        raise ValueError(
            f"a masked array cannot be used as it is, since its {masked.count_masked(x):,} masked values would count "
            "as data: pass x.filled(numpy.nan), or fill it with another value"
        )
    return np.asarray(x)
