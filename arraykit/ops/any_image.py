"""Mixins for images that the kernels do not take: those with many bands, and masks of wide integers."""

import copy
from collections.abc import Callable, Sequence
from typing import ClassVar, Self

import numpy as np

from arraykit.fields import Field
from arraykit.kernels.elements import FLOAT64
from arraykit.kernels.pixels import MAX_CHANNELS, PIXEL_DTYPES
from arraykit.ops.core import checks
from arraykit.ops.core.alignment import Aligned
from arraykit.ops.core.declaration import Draw
from arraykit.ops.core.geometry import Images, Move
from arraykit.ops.core.levels import retyped
from arraykit.ops.core.pairing import Geometric
from arraykit.ops.elementwise import Cast
from arraykit.ops.passes.base import Pass
from arraykit.ops.passes.images import Axes, ImageOperator, channel_count, image_field, same_layout, wrong_layout
from arraykit.ops.passes.planes import PlanesPass
from arraykit.ops.rearranging import Transpose
from arraykit.types import Layout


def _transposition(field: Field, to_planes: bool) -> list[Pass]:
    """Returns the pass that puts the channels first or last, or no pass if they are there already."""
    if (Axes.of(field).channels == 0) == to_planes:
        return []
    order, layout = ((2, 0, 1), Layout.NCHW) if to_planes else ((1, 2, 0), Layout.NHWC)
    transpose = Transpose(perm=order, output_layout=layout)
    return transpose.passes([field], transpose.result(field))


def looks_like_bands(shape: Sequence[int], layout: Layout) -> bool:
    """Whether three axes are likely to be an image of many bands, and not a volume or an image in the other layout."""
    bands, middle, far = shape if layout == Layout.NCHW else shape[::-1]
    if layout in (Layout.NHWC, Layout.NCHW):
        return far > MAX_CHANNELS or middle <= MAX_CHANNELS
    return bands < min(middle, far)


def require_one_image(owner: str, shape: Sequence[int], layout: Layout) -> None:
    """Raises ``ValueError`` if an eager call's three axes could as well be a batch of grey images as one image."""
    if len(shape) == 3 and layout == Layout.NHWC and shape[2] > MAX_CHANNELS and shape[2] >= min(shape[:2]):
        raise ValueError(
            f"{owner}: images of shape {tuple(shape)} would be one image of {shape[2]} channels; is that the right "
            "layout? If so pass images[None], and for a batch of grey images pass images[..., None]"
        )


class Banded(ImageOperator):
    """An operator that treats channels apart, and so can do an image of many bands one band at a time, without fusing.

    Put this class before ``FusedOperator`` or ``EffectOperator`` among the bases.
    """

    per_band: ClassVar[tuple[str, ...]] = ()
    """The arguments that are one value, or one for each channel."""

    def has_many_bands(self, field: Field) -> bool:
        """Returns whether such images have too many channels for the operator's kernels."""
        return len(field.shape) == 3 and channel_count(field) > MAX_CHANNELS

    def needs_colours(self) -> bool:
        """Returns whether these arguments need red, green and blue after all, so that many bands are an error."""
        return False

    def trusts_layout(self) -> bool:
        """Returns whether any three axes count as an image, as they may once a transform has settled the layout."""
        return isinstance(self, Aligned)

    def for_band(self, band: int, source: Field) -> Self:
        """Returns the operator for one channel of ``source``."""
        if isinstance(self, Geometric) and not isinstance(self, Aligned) and self.accompanies(source):
            return self  # a mask takes none of its image's values
        own = {name: self.per_channel(name, source)[band] for name in self.per_band if getattr(self, name)}
        return self.replaced(**own) if own else self

    def band_picks(self, source: Field) -> Callable[[Draw], np.ndarray] | None:
        """Returns the ``picks`` of the ``PlanesPass``, for an operator that reorders channels."""
        return None

    def carrier(self, dtype: np.dtype) -> np.dtype:
        """The dtype in which the kernels get pixels of ``dtype``."""
        return dtype

    def _is_by_bands(self, field: Field) -> bool:
        return self.has_many_bands(field) and not self.needs_colours()

    def _for_kernels(self, field: Field) -> Field:
        """Returns the field as the kernels get it: in its ``carrier`` dtype, and as one band if it has many."""
        if self._is_by_bands(field):
            field = field._replace(layout=Layout.NHW, shape=field.shape[Axes.of(field).sides])
        return field._replace(dtype=self.carrier(field.dtype))

    def result(self, *sources: Field) -> Field:
        source, plain = sources[0], [self._for_kernels(each) for each in sources]
        is_many = len(source.shape) == 3 and channel_count(source) > MAX_CHANNELS
        if is_many and not (self.trusts_layout() or looks_like_bands(source.shape, source.layout)):
            raise wrong_layout(self.name, source)
        if plain[0] == source:
            return super().result(*sources)
        count = channel_count(source)
        bands = [self.for_band(band, source) for band in range(count)] if self._is_by_bands(source) else [self]
        result, *_ = [band.result(*plain) for band in dict.fromkeys(bands)]
        if plain[0].dtype != source.dtype:
            result = source._replace(kind=result.kind, shape=result.shape, layout=result.layout)
            result = result if self.output_dtype is None else retyped(result, self.output_dtype)
        layout = Layout.NCHW if Axes.of(source).channels == 0 else Layout.NHWC
        shaped = image_field(
            source, result.dtype, layout if self.output_layout is None else self.output_layout,
            result.shape[Axes.of(result).sides],
        )  # fmt: skip
        return result._replace(layout=shaped.layout, shape=shaped.shape)

    def moves(self, images: Images) -> Sequence[Move]:
        if not self._is_by_bands(images.field):
            return super().moves(images)
        first = copy.copy(self)  # it has been drawn, so its arguments cannot be checked again
        vars(first).update({name: getattr(self, name)[:1] for name in self.per_band if getattr(self, name)})
        return first.moves(images._replace(field=self._for_kernels(images.field)))

    def prepare(self, source: Field, target: Field) -> list[Pass]:
        if self._for_kernels(source) == source:
            return super().prepare(source, target)
        return _transposition(source, to_planes=True) if self.inputs > 1 or self.mixes else []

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

        then(cast(self.carrier(field.dtype)))
        carried = target._replace(dtype=field.dtype) if passes else target
        if self._is_by_bands(field):
            then(self._by_planes([field, *sources[1:]], carried))
            then(_transposition(field, to_planes=Axes.of(target).channels == 0))
        else:
            then(self.prepare(field, carried))
            then(super().passes([field], carried))
        then(cast(target.dtype))
        return passes

    def _by_planes(self, sources: Sequence[Field], target: Field) -> list[Pass]:
        """A ``PlanesPass`` for each pass that one band takes."""
        count, planes, result = channel_count(sources[0]), [*map(self._for_kernels, sources)], self._for_kernels(target)
        chains = []
        for band in (self.for_band(band, sources[0]) for band in range(count)):
            before = band.prepare(planes[0], result)
            chains.append([*before, *band.passes([before[-1].target] if before else planes, result)])
        passes: list[Pass] = []
        for steps in zip(*chains, strict=True):
            made = steps[0].target._replace(layout=Layout.NCHW, shape=(count, *steps[0].target.shape))
            passes.append(PlanesPass([self], sources, made, steps, None if passes else self.band_picks(sources[0])))
            sources = [made]
        return passes


class ManyBands(Banded):
    """A ``Banded`` operator that is not rocAL's, and so keeps and trusts its input's layout."""

    output_layout: Layout | None = same_layout()

    def trusts_layout(self) -> bool:
        return True


class AnyImage(Aligned, ManyBands):
    """A geometric operator for any number of bands and any real dtype.

    A dtype that the kernels lack is converted to one that they have, and back.
    """

    def carrier(self, dtype: np.dtype) -> np.dtype:
        """Returns a dtype of the kernels that holds the values of ``dtype``. Integers are exact up to 2**53."""
        if dtype in PIXEL_DTYPES or dtype not in checks.REALS:
            return dtype
        return np.dtype(np.uint8) if dtype.kind == "b" else FLOAT64
