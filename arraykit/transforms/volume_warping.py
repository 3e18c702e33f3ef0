"""Affine and elastic warps of volumes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from arraykit import fn
from arraykit.data.sample import Sample
from arraykit.ops.core import checks
from arraykit.ops.volumes import warping
from arraykit.ops.volumes.warping import WarpVolume
from arraykit.pipeline.graph.builder import NodeHandle
from arraykit.transforms.base import When
from arraykit.transforms.targets import pixels_of
from arraykit.transforms.volumes import INTERPOLATION, VolumeFill, VolumeTransform, volume_fill

Range = tuple[float, float]
Ranges = float | Sequence[float | Sequence[float]]

_SIZE = checks.optional(checks.many(checks.integer(1), [1, 3], "a positive integer, or three"))


def range_of(owner: str, name: str, given: Any, item: checks.Check) -> Range:
    """Checks a range, and returns it as (low, high) without rounding. One number stands for both ends."""
    exact = checks.Check("", lambda value: (item.convert(value), float(value))[1])
    return checks.interval(exact, f"{item.expected}, or (low, high) of such")(owner, name, given)


def ranges_of(owner: str, name: str, given: Ranges, item: checks.Check, mirrors: bool) -> tuple[Range, ...]:
    """Checks one range, or one for each of three axes. With ``mirrors``, one number d stands for (-d, d)."""

    def one(value: Any) -> Range:
        low, high = range_of(owner, name, value, item)
        return (0.0 - abs(low), abs(low)) if mirrors and np.ndim(value) == 0 else (low, high)

    if not isinstance(given, list | tuple | np.ndarray):
        return (one(given),)
    return (one(given),) if len(given) not in (1, 3) else tuple(map(one, given))


def drawn(ends: Sequence[float]) -> Any:
    """Returns a parameter that is uniform between two ends, or a plain number if they are equal."""
    return fn.uniform(ends) if ends[0] < ends[1] else ends[0]


def drawn_for_axes(ranges: Sequence[Range], alike: bool = False) -> list[Any]:
    """Returns a parameter or number for each of three axes. With ``alike``, a single range gives all three one draw."""
    return [drawn(ranges[0])] * 3 if alike and len(ranges) == 1 else [*map(drawn, ([*ranges] * 3)[:3])]


def _check_padding(owner: str, padding_mode: str | None, fill: VolumeFill | None) -> None:
    if padding_mode == "edge" and fill:
        raise ValueError(f"{owner}: fill needs padding_mode='constant', got 'edge'")


class RandomAffine3D(VolumeTransform):
    """Rotates, scales, shears and moves a volume and its masks about their centre. All lengths are in voxels.

    Each of the first four arguments is one range, or a list of three with one for each axis. A range is (low, high), or
    a number d, which stands for (-d, d).

    Args:
        degrees: The rotation about each axis.
        translate: How far the volume is moved along each axis.
        scale: How much it is enlarged. One range enlarges all axes alike, and one number is a fixed factor.
        shear: How far it slides along each axis, for each voxel along the next.
        size: The size of the middle part that is kept, also of the samples that are not warped. After a larger
            ``RandomCrop3D``, the corners then show tissue in place of ``fill``.
        interpolation: ``"linear"`` or ``"nearest"``, for the images.
        padding_mode: What lies outside the volume: ``"constant"`` for ``fill``, or ``"edge"``.
        fill: A number for the images, while masks get 0. Or a dict, such as ``{"image": -1024, "mask": 255}``.

    Example::

        T.RandomAffine3D(30, scale=(0.7, 1.4), p=0.2)
    """

    def __init__(
        self,
        degrees: Ranges = 0.0,
        translate: Ranges = 0.0,
        scale: Ranges = 1.0,
        shear: Ranges = 0.0,
        *,
        size: int | Sequence[int] | None = None,
        interpolation: str = "linear",
        padding_mode: str = "constant",
        fill: VolumeFill = 0.0,
        p: float = 1.0,
    ) -> None:
        super().__init__(p)
        self.degrees = ranges_of(self.name, "degrees", degrees, warping.ANGLE, mirrors=True)
        self.translate = ranges_of(self.name, "translate", translate, warping.SHIFT, mirrors=True)
        self.scale = ranges_of(self.name, "scale", scale, warping.SCALE, mirrors=False)
        self.shear = ranges_of(self.name, "shear", shear, warping.SHEAR, mirrors=True)
        self.size = (sides := _SIZE(self.name, "size", size)) and (sides * 3)[:3]
        self.interpolation = INTERPOLATION(self.name, "interpolation", interpolation)
        self.padding_mode = warping.PADDING_MODE(self.name, "padding_mode", padding_mode)
        self.fill = volume_fill(self.name, fill)
        _check_padding(self.name, self.padding_mode, self.fill)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        nodes = self.volumes(sample)
        arguments = {
            "angles": drawn_for_axes(self.degrees), "shifts": drawn_for_axes(self.translate),
            "scales": drawn_for_axes(self.scale, alike=True), "shears": drawn_for_axes(self.shear),
            "size": self.size, "padding_mode": self.padding_mode,
        }  # fmt: skip
        inputs = [
            (x, self.own_arguments(sample.entries[name].role, self.interpolation, self.fill) | {"is_moved": when})
            for name, x in nodes.items()
        ]
        results = inputs[0][0].builder.add_together(WarpVolume, inputs, **arguments)
        return sample.with_nodes(dict(zip(nodes, results, strict=True)))


class RandomElastic3D(VolumeTransform):
    """Bends a volume and its masks by a smooth random field: a cubic B-spline over a grid of control points.

    Directly after a ``RandomAffine3D``, the two are one resampling, which is faster and blurs less. That holds whatever
    their ``p``, unless they are given different ``interpolation``, ``padding_mode`` or ``fill``.

    Args:
        magnitude: The most that a control point moves along each axis, in voxels, or a range to draw that from. Below
            0.4 of ``spacing``, the volume cannot fold over itself.
        spacing: The voxels between control points: one number, or one for each axis.
        interpolation, padding_mode, fill: As for ``RandomAffine3D``. None takes the value of a ``RandomAffine3D`` that
            comes directly before, or else that class's default.

    Example::

        T.Compose([T.RandomAffine3D(30, p=0.2), T.RandomElastic3D((0, 12), p=0.2)])
    """

    def __init__(
        self,
        magnitude: float | Sequence[float] = 8.0,
        spacing: float | Sequence[float] = 32.0,
        *,
        interpolation: str | None = None,
        padding_mode: str | None = None,
        fill: VolumeFill | None = None,
        p: float = 1.0,
    ) -> None:
        super().__init__(p)
        self.magnitude = range_of(self.name, "magnitude", magnitude, warping.MAGNITUDE)
        self.spacing = warping.KNOT_SPACING(self.name, "spacing", spacing)
        self.interpolation = checks.optional(INTERPOLATION)(self.name, "interpolation", interpolation)
        self.padding_mode = checks.optional(warping.PADDING_MODE)(self.name, "padding_mode", padding_mode)
        self.fill = None if fill is None else volume_fill(self.name, fill)
        _check_padding(self.name, self.padding_mode, self.fill)

    def _joined(self, sample: Sample, name: str, x: NodeHandle) -> tuple[NodeHandle, dict[str, Any]] | None:
        """Returns the input and the arguments of ``x`` if it is an affine warp that this one can join, or else None."""
        affine = None if x.id is None else x.builder.declaration(x.id)
        if x.id is None or not isinstance(affine, WarpVolume) or affine.is_random():
            return None
        wanted = self.own_arguments(sample.entries[name].role, self.interpolation, self.fill)
        wanted["padding_mode"] = self.padding_mode or ("constant" if self.fill is not None else affine.padding_mode)
        if any(affine.exact(key) != value for key, value in wanted.items()):
            return None
        own = {key: value for key, value in vars(affine).items() if not key.startswith(("elastic", "key", "pair"))}
        return x.builder.inputs(x.id)[0], own

    def add_operators(self, sample: Sample, when: When) -> Sample:
        magnitude = drawn(self.magnitude)
        field = {"elastic": magnitude if when is None else when * magnitude, "elastic_spacing": self.spacing}
        nodes = pixels_of(self.name, sample)
        inputs = [joined for name, x in nodes.items() if (joined := self._joined(sample, name, x))]
        if len(inputs) < len(nodes):
            return self.add_geometry(
                sample, self.volumes(sample), WarpVolume, interpolation=self.interpolation or "linear", fill=self.fill,
                padding_mode=self.padding_mode, **field,
            )  # fmt: skip
        results = inputs[0][0].builder.add_together(WarpVolume, inputs, **field)
        return sample.with_nodes(dict(zip(nodes, results, strict=True)))
