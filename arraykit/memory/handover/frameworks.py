"""A batch's arrays as torch's or JAX's, by DLPack and without a copy. Each function imports its framework."""

from typing import Any

import numpy as np

from arraykit.device import BFLOAT16, Array


def as_tensor(array: Array) -> Any:
    """A torch tensor of a NumPy array, or of a CuPy array whose values are complete: torch's stream does not wait."""
    import torch

    if array.dtype == BFLOAT16:  # which NumPy does not export
        return as_tensor(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_dlpack(array if isinstance(array, np.ndarray) else array.__dlpack__(stream=-1))


def as_ordered_tensor(array: Array) -> Any:
    """As ``as_tensor``, for an array whose work may still be queued on CuPy's current stream. torch's stream waits."""
    import torch

    if array.dtype == BFLOAT16:
        return as_ordered_tensor(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array) if isinstance(array, np.ndarray) else torch.from_dlpack(array)


def as_jax_array(array: Array) -> Any:
    """A JAX array of a contiguous NumPy or CuPy array, on that array's device."""
    import jax

    if array.dtype == BFLOAT16:
        return as_jax_array(array.view(np.int16)).view(BFLOAT16)
    return jax.dlpack.from_dlpack(array)
