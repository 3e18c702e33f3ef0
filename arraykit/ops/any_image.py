"""Lets an operator take images that the kernels do not: those with many bands, and masks of wide integers."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from arraykit.fields import Field
from arraykit.kernels.elements import FLOAT64
from arraykit.kernels.pixels import MAX_CHANNELS, PIXEL_DTYPES
from arraykit.ops.core import checks
from arraykit.ops.core.alignment import Aligned
from arraykit.ops.elementwise import Cast
from arraykit.ops.passes.base import Pass
from arraykit.ops.passes.images import Axes, ImageOperator, channel_count, image_field, same_layout
from arraykit.ops.passes.planes import PlanesPass
from arraykit.ops.rearranging import Transpose
from arraykit.types import Layout


def _has_many_bands(field: Field) -> bool:
    return len(field.shape) == 3 and channel_count(field) > MAX_CHANNELS


class ManyBands(ImageOperator):
    """An operator that treats channels apart, and so can do images with many bands one band at a time, without fusing.

    Put this class before ``FusedOperator`` or ``EffectOperator`` among the bases.
    """

    output_layout: Layout | None = same_layout()

    def for_band(self, band: int, source: Field) -> Self:
        """The operator for that one channel of ``source``."""
        return self

    def carrier(self, dtype: np.dtype) -> np.dtype:
        """The dtype in which the kernels get pixels of ``dtype``."""
        return dtype

    def _for_kernels(self, field: Field) -> Field:
        """The field as the kernels get it: in its carrier, and if it has many bands, one of them."""
        if _has_many_bands(field):
            field = field._replace(layout=Layout.NHW, shape=field.shape[Axes.of(field).sides])
        return field._replace(dtype=self.carrier(field.dtype))

    def result(self, *sources: Field) -> Field:
        source = sources[0]
        if (plain := self._for_kernels(source)) == source:
            return super().result(*sources)
        own = self.for_band(0, source) if _has_many_bands(source) else self
        result = own.replaced(output_layout=None, output_dtype=None).result(plain)
        layout = Layout.NCHW if Axes.of(source).channels == 0 else Layout.NHWC
        return image_field(
            source._replace(kind=result.kind),
            source.dtype if self.output_dtype is None else self.output_dtype,
            layout if self.output_layout is None else self.output_layout,
            result.shape[Axes.of(result).sides],
        )

    def prepare(self, source: Field, target: Field) -> list[Pass]:
        return super().prepare(source, target) if self._for_kernels(source) == source else []

    def passes(self, sources: Sequence[Field], target: Field) -> list[Pass]:
        field = sources[0]
        if self._for_kernels(field) == field:
            return super().passes(sources, target)
        passes: list[Pass] = []

        def then(more: Sequence[Pass]) -> None:
            nonlocal field
            passes.extend(more)
            field = passes[-1].target if passes else field

        def cast(dtype: np.dtype) -> list[Pass]:
            is_needed = dtype != field.dtype
            return Cast(dtype=dtype).passes([field], field._replace(dtype=dtype)) if is_needed else []

        def transposed(*order: int) -> list[Pass]:
            transpose = Transpose(perm=order, output_layout=Layout.NCHW if order[0] == 2 else Layout.NHWC)
            return transpose.passes([field], transpose.result(field))

        then(cast(self.carrier(field.dtype)))
        if _has_many_bands(field):
            then(transposed(2, 0, 1) if Axes.of(field).channels else [])
            then([self._by_planes(field, target.shape[Axes.of(target).sides])])
            then(transposed(1, 2, 0) if Axes.of(target).channels else [])
        else:
            carried = target._replace(dtype=field.dtype)
            then(self.prepare(field, carried))
            then(super().passes([field], carried))
        then(cast(target.dtype))
        return passes

    def _by_planes(self, source: Field, sides: tuple[int, ...]) -> Pass:
        plane, target = self._for_kernels(source), image_field(source, source.dtype, Layout.NCHW, sides)
        bands = (self.for_band(band, source) for band in range(channel_count(source)))
        planes = [each for band in bands for each in band.passes([plane], self._for_kernels(target))]
        return PlanesPass([self], [source], target, planes)


class AnyImage(Aligned, ManyBands):
    """A geometric operator with ``ManyBands``. It also takes other dtypes, which are converted there and back."""

    def carrier(self, dtype: np.dtype) -> np.dtype:
        """One that holds the values of ``dtype``: all of them, up to 2**53."""
        if dtype in PIXEL_DTYPES or dtype not in checks.REALS:
            return dtype
        return np.dtype(np.uint8) if dtype.kind == "b" else FLOAT64
