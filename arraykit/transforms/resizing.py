"""The transforms that resize. Masks take the nearest pixel, whatever the ``interpolation``."""

from collections.abc import Sequence
from typing import Any

from arraykit import fn
from arraykit.data.sample import Sample
from arraykit.ops import scaling
from arraykit.ops.core import checks
from arraykit.ops.core.alignment import Aligned
from arraykit.ops.passes.images import SIZE
from arraykit.pipeline.graph.parameters import Distribution, Parameter, ParameterHandle
from arraykit.transforms.arguments import Interpolation, Size, interpolation_of, size_of
from arraykit.transforms.base import Transform, When
from arraykit.transforms.targets import add_geometry

_LIMIT = checks.optional(scaling.LENGTH)
_LENGTHS = checks.many(scaling.LENGTH).where("a positive integer, or a list of them", bool)
_SIZES = checks.optional(checks.many(scaling.LENGTH, [1, 2], "a positive integer, (height, width) or None"))
_NUMBER = checks.real(0, rounded=False)
_AREAS = checks.interval(_NUMBER, "(low, high), with 0 <= low <= high")
_FACTORS = checks.interval(_NUMBER.where("", bool), scaling.RANGE.expected)


class _Resizing(Transform):
    def __init__(self, interpolation: Interpolation, antialias: bool | None, p: float) -> None:
        super().__init__(p)
        self.interpolation = interpolation_of(self.name, interpolation)
        self.antialias = checks.optional(checks.FLAG)(self.name, "antialias", antialias)

    def _resize(self, sample: Sample, kind: type[Aligned], when: When, **arguments: Any) -> Sample:
        interpolation = interpolation_of(self.name, self.interpolation).value
        return add_geometry(
            self.name, sample, kind, when, interpolation=interpolation, antialias=bool(self.antialias), **arguments
        )


class Resize(_Resizing):
    """Resizes each image and mask.

    Args:
        size: (height, width), or the length of the shorter side. With None, the longer side becomes ``max_size``.
        interpolation: The filter for images, as an ``InterpolationMode`` or its text. Masks take the nearest pixel.
        max_size: A limit on the longer side, where ``size`` is the shorter side.
        antialias: Whether the filter widens as the image shrinks, as Pillow's does.

    Example::

        T.Resize(256, interpolation="bicubic")
    """

    def __init__(
        self,
        size: Size | None,
        interpolation: Interpolation = "bilinear",
        max_size: int | None = None,
        antialias: bool | None = True,
        *,
        p: float = 1.0,
    ) -> None:
        super().__init__(interpolation, antialias, p)
        sides: tuple[int, ...] = _SIZES(self.name, "size", size) or ()
        self.size = sides[0] if len(sides) == 1 else sides or None
        self.max_size = _LIMIT(self.name, "max_size", max_size)
        if not sides and max_size is None:
            raise ValueError(f"{self.name}: give size, or max_size for the longer side")
        if sides and max_size is not None and (len(sides) == 2 or max_size <= sides[0]):
            raise ValueError(
                f"{self.name}: max_size needs a size that is one number, and less than it; got {max_size} and {size}"
            )

    def add_operators(self, sample: Sample, when: When) -> Sample:
        sides = _SIZES(self.name, "size", self.size) or ()
        least = min(sides) if self.max_size is None else 1
        sizes = {"size": sides} if len(sides) == 2 else {"shorter": next(iter(sides), None), "max_size": self.max_size}
        return self._resize(sample, scaling.ResizeTo, when, least_side=least, separately=True, **sizes)


class ResizeToFit(_Resizing):
    """Resizes by one factor, so that the image just fits within ``size``.

    Args:
        size: (height, width), or the side of a square.
        interpolation: The filter for images, as an ``InterpolationMode`` or its text. Masks take the nearest pixel.
        antialias: Whether the filter widens as the image shrinks, as Pillow's does.
        cover: Whether the image just covers ``size`` instead.

    Example, which gives a letterbox::

        T.Compose([T.ResizeToFit(640), T.CenterCrop(640, fill=114)])
    """

    def __init__(
        self,
        size: Size,
        interpolation: Interpolation = "bilinear",
        antialias: bool | None = True,
        *,
        cover: bool = False,
        p: float = 1.0,
    ) -> None:
        super().__init__(interpolation, antialias, p)
        self.size = size_of(self.name, size)
        self.cover = checks.FLAG(self.name, "cover", cover)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        size = size_of(self.name, self.size)
        least = min(size) if self.cover else 1
        return self._resize(
            sample, scaling.ResizeToFit, when, least_side=least, separately=True, size=size, cover=self.cover
        )


class RandomResizedCrop(_Resizing):
    """Crops a random window and resizes it to ``size``. Of a JPEG, only that window is decoded.

    Args:
        size: (height, width), or the side of a square.
        scale: The range of the window's fraction of the image's area.
        ratio: The range of the window's width over its height.
        interpolation: The filter for images, as an ``InterpolationMode`` or its text. Masks take the nearest pixel.
        antialias: Whether the filter widens as the image shrinks, as Pillow's does.

    Example::

        T.RandomResizedCrop(224, scale=(0.4, 1.0))
    """

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Interpolation = "bilinear",
        antialias: bool | None = True,
        *,
        p: float = 1.0,
    ) -> None:
        super().__init__(interpolation, antialias, p)
        self.size = size_of(self.name, size)
        self.scale = _AREAS(self.name, "scale", scale)
        self.ratio = _FACTORS(self.name, "ratio", ratio)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        size = size_of(self.name, self.size)
        return self._resize(
            sample, scaling.ResizedCrop, when, least_side=min(size), size=size, scale=self.scale, ratio=self.ratio
        )


class ScaleJitter(_Resizing):
    """Resizes to a random multiple of the size at which the image just fits within ``target_size``.

    Args:
        target_size: (width, height), in that order, as in torchvision.
        scale_range: The range of the multiple.
        interpolation: The filter for images, as an ``InterpolationMode`` or its text. Masks take the nearest pixel.
        antialias: Whether the filter widens as the image shrinks, as Pillow's does.

    Example::

        T.ScaleJitter((1024, 1024), scale_range=(0.1, 2.0))
    """

    def __init__(
        self,
        target_size: Sequence[int],
        scale_range: Sequence[float] = (0.1, 2.0),
        interpolation: Interpolation = "bilinear",
        antialias: bool | None = True,
        *,
        p: float = 1.0,
    ) -> None:
        super().__init__(interpolation, antialias, p)
        self.target_size = SIZE(self.name, "target_size", target_size)
        self.scale_range = _FACTORS(self.name, "scale_range", scale_range)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        scale = fn.uniform(self.scale_range)
        return self._resize(sample, scaling.ScaleJitter, when, size=self.target_size[::-1], scale=scale)


class RandomShortestSize(_Resizing):
    """Resizes by one factor, so that the shorter side has a length that is chosen at random.

    Args:
        min_size: The lengths to choose from.
        max_size: A limit on the longer side, which lowers the factor where it is needed.
        interpolation: The filter for images, as an ``InterpolationMode`` or its text. Masks take the nearest pixel.
        antialias: Whether the filter widens as the image shrinks, as Pillow's does.

    Example::

        T.RandomShortestSize([480, 512, 544], max_size=1333)
    """

    def __init__(
        self,
        min_size: Size,
        max_size: int | None = None,
        interpolation: Interpolation = "bilinear",
        antialias: bool | None = True,
        *,
        p: float = 1.0,
    ) -> None:
        super().__init__(interpolation, antialias, p)
        self.min_size = _LENGTHS(self.name, "min_size", min_size)
        self.max_size = _LIMIT(self.name, "max_size", max_size)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        sizes = _LENGTHS(self.name, "min_size", self.min_size)
        shorter: Any = sizes[0]
        if len(sizes) > 1:
            shorter = ParameterHandle(Parameter(Distribution.DISCRETE, True, sizes, (1.0,) * len(sizes)))
        return self._resize(sample, scaling.ResizeWithin, when, shorter=shorter, max_size=self.max_size)


class RandomResize(_Resizing):
    """Resizes the shorter side to a random length. The proportions stay.

    Args:
        min_size: The least length.
        max_size: One more than the greatest length.
        interpolation: The filter for images, as an ``InterpolationMode`` or its text. Masks take the nearest pixel.
        antialias: Whether the filter widens as the image shrinks, as Pillow's does.

    Example::

        T.RandomResize(260, 1040)
    """

    def __init__(
        self,
        min_size: int,
        max_size: int,
        interpolation: Interpolation = "bilinear",
        antialias: bool | None = True,
        *,
        p: float = 1.0,
    ) -> None:
        super().__init__(interpolation, antialias, p)
        self.min_size = scaling.LENGTH(self.name, "min_size", min_size)
        self.max_size = scaling.LENGTH(self.name, "max_size", max_size)
        if min_size >= max_size:
            raise ValueError(f"{self.name}: min_size must be less than max_size, got {min_size} and {max_size}")

    def add_operators(self, sample: Sample, when: When) -> Sample:
        shorter = ParameterHandle(Parameter(Distribution.UNIFORM, True, (self.min_size, self.max_size - 1)))
        return self._resize(sample, scaling.ResizeTo, when, least_side=self.min_size, separately=True, shorter=shorter)
