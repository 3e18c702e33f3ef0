"""The dtypes that a variable may have."""

import numpy as np

from arraykit.files.safetensors import FLOAT8S
from arraykit.ops.core import checks

FLOAT32 = np.dtype("float32")

_COMPLEX = (np.dtype("complex64"), np.dtype("complex128"))
_KINDS: tuple[np.dtype, ...] = (*checks.FLOATS, *checks.INTEGERS, np.dtype("bool"), *_COMPLEX)

FLOATING = frozenset([*checks.FLOATS, *FLOAT8S.values()])
DIFFERENTIABLE = frozenset([*checks.FLOATS, *_COMPLEX])
SUPPORTED = FLOATING.union(_KINDS)

KIND = checks.dtype(_KINDS)


def native(dtype: np.dtype) -> np.dtype:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def drops_imaginary(source: np.dtype, target: np.dtype) -> bool:
    return source.kind == "c" and target.kind != "c"
