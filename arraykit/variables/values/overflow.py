"""Finding, before a cast, the finite values that it would turn into infinities."""

import functools

import ml_dtypes
import numpy as np

from arraykit.device import Array
from arraykit.kernels.cpu.threads import for_ranges
from arraykit.ops.core.operands import OnDevice, module_of
from arraykit.variables.values.dtypes import FLOATING, native
from arraykit.variables.values.transfers import Values, on_cuda, pieces

_PIECE = 1 << 17  # values; they stay in the cache between the search for the least and that for the greatest


def overflow(source: Values, dtype: np.dtype) -> str | None:
    """Describes a value of ``source`` that is too large for ``dtype``, if there is one.

    Only a cast that narrows the range reads the values. For those on a GPU, it waits.
    """
    if not _narrows(native(source.dtype), dtype) or 0 in source.shape:
        return None
    peak = _peak(source)
    with np.errstate(all="ignore"):
        if np.isfinite(np.float64(peak).astype(dtype)):
            return None
    return f"a value of magnitude {peak:.6g}, and {dtype} ends at {_largest(dtype):.6g}"


def _largest(dtype: np.dtype) -> float:
    return 1.0 if dtype.kind == "b" else float((np.iinfo if dtype.kind in "iu" else ml_dtypes.finfo)(dtype).max)


@functools.cache
def _narrows(source: np.dtype, target: np.dtype) -> bool:
    return (target in FLOATING or target.kind == "c") and _largest(source) > _largest(target)


def _peak(source: Values) -> float:
    """The greatest finite magnitude."""
    if on_cuda(source):
        with OnDevice(source):
            return _peak_of(source)
    if not (isinstance(source, np.ndarray) and source.flags.c_contiguous):
        return max(_peak_of(piece.view(native(source.dtype))) for piece in pieces(source))
    flat, peaks = source.reshape(-1), [0.0]

    def search(start: int, stop: int) -> None:
        peaks.extend([_peak_of(flat[n * _PIECE : (n + 1) * _PIECE]) for n in range(start, stop)])

    for_ranges(search, len(range(0, flat.size, _PIECE)), flat.nbytes)
    return max(peaks)


def _peak_of(values: Array) -> float:
    if values.dtype.kind == "c":
        return max(_peak_of(values.real), _peak_of(values.imag))
    xp = module_of(values)
    with np.errstate(invalid="ignore"):
        if values.dtype in FLOATING and values.itemsize < 4:
            values = values.astype(np.float32)
        peak = max(-float(values.min()), float(values.max()))
        return peak if np.isfinite(peak) else float(xp.where(xp.isfinite(values), abs(values), 0).max())
