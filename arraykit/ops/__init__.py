"""The operators, and the functions that run them at once on arrays.

Each family of operators has a module, and importing that module declares its operators. ``core`` has their contracts,
and ``passes`` the ways in which they run.
"""

from arraykit.ops import (  # noqa: F401
    audio,
    blurring,
    color,
    combining,
    compression,
    covering,
    distorting,
    erasing,
    jitter,
    layouts,
    mirroring,
    padding,
    patching,
    policies,
    projecting,
    ranges,
    ranking,
    rearranging,
    reducing,
    rescaling,
    scaling,
    temporal,
    volume_resizing,
    volumes,
    warping,
    weather,
    whitening,
)
from arraykit.ops.applying import apply
from arraykit.ops.cropping import crop_mirror_normalize
from arraykit.ops.normalization import normalize
from arraykit.ops.resizing import resize
from arraykit.ops.sparse import SparseTensor, densify, sparsify

__all__ = ["SparseTensor", "apply", "crop_mirror_normalize", "densify", "normalize", "resize", "sparsify"]
