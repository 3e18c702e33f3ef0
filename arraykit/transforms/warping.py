"""The transforms that rotate and warp images."""

from collections.abc import Sequence
from typing import Any

from arraykit import fn
from arraykit.data.sample import Sample
from arraykit.ops import projecting
from arraykit.ops.core import checks
from arraykit.ops.core.alignment import Aligned
from arraykit.transforms.arguments import Fill, Interpolation, fill_of, interpolation_of
from arraykit.transforms.base import Transform, When
from arraykit.transforms.targets import add_geometry, least_side_of

Angles = float | Sequence[float]

_FILTERS = "nearest-exact", *projecting.FILTERS
_NUMBERS = checks.many(checks.real(rounded=False))
_FRACTION = checks.real(0, 1, rounded=False)
_FRACTIONS = checks.optional(checks.many(_FRACTION, [2], "two fractions from 0 to 1, of the width and the height"))
_SCALES = checks.optional(checks.interval(checks.real(1e-30, rounded=False), "(low, high), with 0 < low <= high"))


def _angles(owner: str, name: str, given: Angles, lengths: Sequence[int]) -> tuple[float, ...]:
    """Checks one range of angles or several, and returns their ends. One number d means from -d to d."""
    values = _NUMBERS(owner, name, given)
    if len(values) == 1 and values[0] >= 0:
        return -values[0], values[0]
    if len(values) not in lengths or any(low > high for low, high in zip(values[::2], values[1::2], strict=True)):
        more = ", or such a range for x and then one for y" if 4 in lengths else ""
        raise ValueError(f"{owner}: {name} must be a number of at least 0, or (low, high){more}; got {given!r:.200}")
    return values


def _uniform(low: float, high: float) -> Any:
    return low if low == high else fn.uniform((low, high))


class _Warping(Transform):
    def __init__(self, interpolation: Interpolation, fill: Fill, p: float) -> None:
        super().__init__(p)
        self.interpolation = interpolation_of(self.name, interpolation, _FILTERS)
        self.fill = fill_of(self.name, fill)

    def _warp(self, sample: Sample, kind: type[Aligned], when: When, **arguments: Any) -> Sample:
        interpolation = interpolation_of(self.name, self.interpolation, _FILTERS).value.removesuffix("-exact")
        least = least_side_of(self.name, sample)
        return add_geometry(
            self.name, sample, kind, when, fill=self.fill, least_side=least, interpolation=interpolation, **arguments
        )


class RandomRotation(_Warping):
    """Rotates counter-clockwise by a random angle.

    Args:
        degrees: The range of the angle. One number d means from -d to d.
        interpolation: ``"nearest"``, ``"bilinear"`` or ``"bicubic"``. Masks take the nearest pixel.
        expand: Whether the result grows to hold the whole image.
        center: The (x, y) to rotate about, in pixels. By default it is the middle.
        fill: The value outside the image: a number, one for each channel, or a dict such as
            ``{"image": 114, "mask": 255}``. One number fills masks too.

    Example::

        T.RandomRotation(15, interpolation="bilinear")
    """

    def __init__(
        self,
        degrees: Angles,
        interpolation: Interpolation = "nearest",
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Fill = 0,
        *,
        p: float = 1.0,
    ) -> None:
        super().__init__(interpolation, fill, p)
        self.degrees = _angles(self.name, "degrees", degrees, [2])
        self.expand = checks.FLAG(self.name, "expand", expand)
        self.center = projecting.POINT(self.name, "center", center)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        low, high = _angles(self.name, "degrees", self.degrees, [2])
        return self._warp(
            sample, projecting.ShearScaleRotate, when, needs_one_size=False, angle=_uniform(-high, -low),
            expand=self.expand,
            center=self.center,
        )  # fmt: skip


class RandomAffine(_Warping):
    """Rotates clockwise, translates, scales and shears at random. The size stays.

    Args:
        degrees: The range of the angle. One number d means from -d to d.
        translate: The greatest shifts, as fractions of the width and of the height.
        scale: The range of the factor.
        shear: The range of the shear along x, in degrees. Two more numbers give a range along y.
        interpolation: ``"nearest"``, ``"bilinear"`` or ``"bicubic"``. Masks take the nearest pixel.
        fill: The value outside the image: a number, one for each channel, or a dict such as
            ``{"image": 114, "mask": 255}``. One number fills masks too.
        center: The (x, y) that stays in its place, in pixels. By default it is the middle.

    Example::

        T.RandomAffine(10, translate=(0.1, 0.1), scale=(0.9, 1.1))
    """

    def __init__(
        self,
        degrees: Angles,
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: Angles | None = None,
        interpolation: Interpolation = "nearest",
        fill: Fill = 0,
        center: Sequence[float] | None = None,
        *,
        p: float = 1.0,
    ) -> None:
        super().__init__(interpolation, fill, p)
        self.degrees = _angles(self.name, "degrees", degrees, [2])
        self.translate = _FRACTIONS(self.name, "translate", translate)
        self.scale = _SCALES(self.name, "scale", scale)
        self.shear = None if shear is None else _angles(self.name, "shear", shear, [2, 4])
        for end in self.shear or ():
            projecting.SHEAR(self.name, "shear", end)
        self.center = projecting.POINT(self.name, "center", center)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        across, down = self.translate or (0, 0)
        shear = (*_angles(self.name, "shear", self.shear or 0, [2, 4]), 0, 0)
        return self._warp(
            sample,
            projecting.ShearScaleRotate,
            when,
            angle=_uniform(*_angles(self.name, "degrees", self.degrees, [2])),
            translate_x=_uniform(-across, across),
            translate_y=_uniform(-down, down),
            scale=_uniform(*self.scale or (1, 1)),
            shear_x=_uniform(*shear[:2]),
            shear_y=_uniform(*shear[2:4]),
            center=self.center,
        )


class RandomPerspective(_Warping):
    """Warps the perspective, by moving each corner inwards at random.

    Args:
        distortion_scale: How far a corner may move, as a fraction of half the width and half the height.
        interpolation: ``"nearest"``, ``"bilinear"`` or ``"bicubic"``. Masks take the nearest pixel.
        fill: The value outside the image: a number, one for each channel, or a dict such as
            ``{"image": 114, "mask": 255}``. One number fills masks too.

    Example::

        T.RandomPerspective(0.3, p=0.5)
    """

    def __init__(
        self, distortion_scale: float = 0.5, p: float = 0.5, interpolation: Interpolation = "bilinear", fill: Fill = 0
    ) -> None:
        super().__init__(interpolation, fill, p)
        self.distortion_scale = _FRACTION(self.name, "distortion_scale", distortion_scale)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        return self._warp(sample, projecting.RandomPerspective, when, distortion_scale=self.distortion_scale)


class ElasticTransform(_Warping):
    """Shifts the pixels by a smooth random field.

    Args:
        alpha: The strength of the shifts: one number, or one for x and one for y.
        sigma: Their smoothness in pixels, in the same form.
        interpolation: ``"nearest"``, ``"bilinear"`` or ``"bicubic"``. Masks take the nearest pixel.
        fill: The value outside the image: a number, one for each channel, or a dict such as
            ``{"image": 114, "mask": 255}``. One number fills masks too.

    Example::

        T.ElasticTransform(alpha=250.0)
    """

    def __init__(
        self,
        alpha: float | Sequence[float] = 50.0,
        sigma: float | Sequence[float] = 5.0,
        interpolation: Interpolation = "bilinear",
        fill: Fill = 0,
        *,
        p: float = 1.0,
    ) -> None:
        super().__init__(interpolation, fill, p)
        self.alpha = projecting.ALPHA(self.name, "alpha", alpha)
        self.sigma = projecting.SIGMA(self.name, "sigma", sigma)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        return self._warp(sample, projecting.Elastic, when, alpha=self.alpha, sigma=self.sigma)
