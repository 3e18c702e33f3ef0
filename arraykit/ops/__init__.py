"""The operators. Importing a family's module declares them."""

from arraykit.ops import (  # noqa: F401
    audio,
    blurring,
    color,
    compression,
    erasing,
    jitter,
    layouts,
    mirroring,
    padding,
    policies,
    projecting,
    ranges,
    rearranging,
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
