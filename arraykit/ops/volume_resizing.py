"""Resizing along any axes. The filters are separable, so the image kernels do it, for one or two axes at a time."""

import math
from typing import Any

import numpy as np

from arraykit.device import Array, device_of
from arraykit.fields import Field
from arraykit.kernels.elements import pixel_precision
from arraykit.kernels.pixels import MAX_CHANNELS, MAX_SIDE
from arraykit.memory import outputs
from arraykit.ops.core import checks
from arraykit.ops.core.axes import AXES, chosen_axes
from arraykit.ops.core.declaration import argument, declare
from arraykit.ops.core.labels import Interpolating
from arraykit.ops.core.operands import beside
from arraykit.ops.core.pairing import Pairing
from arraykit.ops.elementwise import convert
from arraykit.ops.passes.base import ArrayOperator, Pass
from arraykit.ops.passes.images import INTERPOLATION
from arraykit.ops.resizing import resize_into
from arraykit.types import Interpolation

_NEAREST = Interpolation.NEAREST_NEIGHBOR_INTERPOLATION
_SIZE = checks.many(checks.integer(1, MAX_SIDE), range(1, 65), f"a list of positive integers up to {MAX_SIDE:,}")


@declare("resize_volume")
class ResizeVolume(ArrayOperator, Interpolating):
    """Resizes to ``size`` along ``axes``. With three axes that is trilinear by default. The dtype stays.

    As in torch's ``interpolate``, corners are not aligned, and by default nothing is antialiased.
    """

    size: tuple[int, ...] = argument(_SIZE)
    axes: tuple[int, ...] = argument(AXES, ())
    interpolation_type: Interpolation = argument(INTERPOLATION, Interpolation.LINEAR_INTERPOLATION)
    antialias: bool = argument(checks.FLAG, False)

    def _axes(self, source: Field) -> list[int]:
        return list(chosen_axes(self.name, self.axes, len(self.size), source))

    def keeps_size(self) -> bool:
        return False

    def result(self, *sources: Field) -> Field:
        source = self.real(sources[0])
        self.check_labels(source)
        shape = self.shapes(sources, [np.array([source.shape])])[0]
        return source._replace(shape=tuple(shape.tolist()), kind=self.kind_of(source))

    def shapes(self, sources: Any, shapes: Any) -> np.ndarray:
        axes, results = self._axes(sources[0]), shapes[0].copy()
        if (wrong := ((results[:, axes] < 1) | (results[:, axes] > MAX_SIDE)).any(axis=1)).any():
            raise ValueError(
                f"{self.name}: sides must be from 1 to {MAX_SIDE:,}, got {results[wrong.argmax()].tolist()}"
            )
        results[:, axes] = self.size
        return results

    def pairings(self, source: Field, shapes: np.ndarray) -> list[Pairing]:
        return self.pairing(shapes[:, self._axes(source)])

    def passes(self, sources: Any, target: Field) -> list[Pass]:
        operator = self.replaced(interpolation_type=_NEAREST) if self.is_mask(sources[0]) else self
        return ArrayOperator.passes(operator, sources, target)

    def _resize(self, images: Array, out: Array) -> None:
        arguments = {
            "resize_height": out.shape[1], "resize_width": out.shape[2],
            "interpolation_type": self.interpolation_type, "antialias": self.antialias,
        }  # fmt: skip
        resize_into(out, images, arguments)

    def _along(self, x: Array, shape: tuple[int, ...]) -> Array:
        """Resizes ``x`` along the last axis that differs from ``shape``, and if possible the one before it."""
        axis = max(axis for axis in range(x.ndim) if x.shape[axis] != shape[axis])
        inner = math.prod(x.shape[axis + 1 :])
        both = inner <= MAX_CHANNELS and x.shape[axis - 1] <= MAX_SIDE
        first = axis - both
        out = outputs.empty((*x.shape[:first], *shape[first:]), x.dtype, device_of(x))
        if both:
            self._resize(*(each.reshape(-1, *each.shape[first : axis + 1], inner) for each in (x, out)))
            return out
        # The axes after it make the rows, which are cut where they would be too long.
        width = next(side for side in range(min(inner, MAX_SIDE), 0, -1) if inner % side == 0)
        parts, results = (each.reshape(-1, each.shape[axis], inner // width, width) for each in (x, out))
        for part in range(inner // width):
            self._resize(parts[:, :, part], results[:, :, part])
        return out

    def run(self, out: Array, *samples: Array) -> None:
        (x,) = samples
        if self.interpolation_type == _NEAREST:
            for axis, (old, new) in enumerate(zip(x.shape, out.shape, strict=True)):
                x = x if old == new else x.take(beside((2 * np.arange(new) + 1) * old // (2 * new), x), axis)
        elif x.shape != out.shape:
            x = x.astype(pixel_precision(x.dtype), order="C", copy=False)
            while x.shape != out.shape:
                x = self._along(x, out.shape)
        convert(x, out)
