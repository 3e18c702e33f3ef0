"""Gaussian blur of volumes."""

import math
from typing import ClassVar

import numpy as np

from arraykit.device import Array, device_of
from arraykit.fields import Field, Kind
from arraykit.kernels.elements import FLOAT64, pixel_precision
from arraykit.kernels.pixels import PIXEL_DTYPES
from arraykit.kernels.volumes import BLUR
from arraykit.memory import outputs
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import PerSample, argument, declare
from arraykit.ops.elementwise import convert
from arraykit.ops.volumes.base import VolumeOperator, launch

SIGMA = checks.real(0, 256)
_TRUNCATE = 4  # deviations


def _blur_along(out: Array, x: Array, axis: int, sigma: float, radius: int) -> None:
    """Blurs ``x`` into ``out`` along one axis. Both are contiguous.

    The kernel blurs along the last or the middle of three axes, so the arrays are reshaped to suit it.
    """
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    side, inner = x.shape[1 + axis], math.prod(x.shape[2 + axis :])
    mirrored = np.pad(np.arange(side, dtype=np.int32), radius, "symmetric")
    shape = x.shape if axis == 2 else (len(x), -1, side, inner)
    rows = np.arange(x.shape[2], dtype=np.int32) if axis == 2 else mirrored
    tables = (weights / weights.sum()).astype(x.dtype), rows, mirrored
    launch(BLUR, out.reshape(shape), x.reshape(shape), {"taps": len(weights), "is_along_rows": axis == 2}, tables)


@declare("blur_volume")
class BlurVolume(VolumeOperator):
    """Blurs each channel of a volume, as SciPy's ``gaussian_filter`` does. The dtype stays.

    An axis whose ``sigma`` is 0 is not blurred.
    """

    triples: ClassVar[dict[str, str]] = {"sigma": "sigma"}

    sigma_0: PerSample = argument(SIGMA, per_sample=True)
    sigma_1: PerSample = argument(SIGMA, per_sample=True)
    sigma_2: PerSample = argument(SIGMA, per_sample=True)

    def result(self, *sources: Field) -> Field:
        if sources[0].kind == Kind.MASK or sources[0].dtype.kind == "b":
            raise ValueError(f"{self.name}: the input is a mask, whose labels must not be blended; blur only the image")
        return super().result(*sources)

    def compute(self, out: Array, x: Array) -> None:
        sigmas = self.triple("sigma")
        radii = (_TRUNCATE * sigmas + 0.5).astype(int)
        if not (axes := np.flatnonzero(radii).tolist()):
            out[...] = x
            return
        precision = pixel_precision(x.dtype) if x.dtype in PIXEL_DTYPES else FLOAT64
        x = x.astype(precision, order="C", copy=False)
        for axis in axes:
            is_final = axis == axes[-1] and out.dtype == precision and out.flags.c_contiguous
            target = out if is_final else outputs.empty(x.shape, precision, device_of(x))
            _blur_along(target, x, axis, sigmas[axis], int(radii[axis]))
            x = target
        if x is not out:
            convert(x, out)
