"""What the transforms of volumes share, and those that only move voxels or resample them to a spacing."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from arraykit.data.fields import AFFINE
from arraykit.data.sample import Role, Sample, SampleField
from arraykit.ops.core import checks
from arraykit.ops.core.pairing import Geometric
from arraykit.ops.rearranging import WINDOW, FlipAxes
from arraykit.ops.volumes import resampling, windows
from arraykit.ops.volumes.warping import FILTERS
from arraykit.pipeline.graph.builder import NodeHandle
from arraykit.pipeline.host.foreground import Foreground
from arraykit.pipeline.host.spacing import VoxelSpacing
from arraykit.transforms.arguments import by_kind, for_role
from arraykit.transforms.base import Transform, When
from arraykit.transforms.targets import pixels_of

VolumeFill = float | Mapping[Any, float]
INTERPOLATION = checks.one_of(*FILTERS)

_NUMBER = checks.real(rounded=False)
_SIZE = WINDOW.where("a positive integer or three, with None for a whole axis", lambda sides: len(sides) in (1, 3))
_AXES = checks.many(checks.integer(0, 2)).where("some of 0, 1 and 2", lambda axes: 0 < len(axes) == len(set(axes)))


class VolumeTransform(Transform):
    """A transform whose images and masks have three axes, and maybe a fourth for their channels."""

    def takes_volumes(self) -> bool:
        return True

    def volume(self, node: NodeHandle) -> NodeHandle:
        """Returns ``node`` with any channels first. Samples that are not volumes are an error."""
        return node.builder.add(windows.AsVolume, node, transform=self.name)

    def volumes(self, sample: Sample) -> dict[str, NodeHandle]:
        """Returns the ``volume`` of each image, and then of each mask, by name."""
        if objects := sample.having(Role.OBJECTS):
            raise ValueError(f"{self.name}: it moves voxels, which the field {next(iter(objects))!r} cannot follow")
        return {name: self.volume(node) for name, node in pixels_of(self.name, sample).items()}

    def own_arguments(self, role: Role, interpolation: str | None, fill: VolumeFill | None) -> dict[str, Any]:
        """Returns the operator's arguments that differ between images and masks. An option of None is left out."""
        own: dict[str, Any] = {"follows": False}  # which would take a second image of integers for a mask
        if interpolation is not None:
            own["interpolation_type"] = FILTERS["nearest" if role == Role.MASK else interpolation]
        if isinstance(fill, Mapping):
            own["fill_value"] = for_role(self.name, "fill", fill, role)
        elif fill is not None:
            own["fill_value"] = 0 if role == Role.MASK else fill
        return own

    def add_geometry(
        self, sample: Sample, nodes: Mapping[str, NodeHandle], kind: type[Geometric], *shared: NodeHandle,
        interpolation: str | None = None, fill: VolumeFill | None = None, **arguments: Any,
    ) -> Sample:  # fmt: skip
        """Applies one operator to the ``nodes`` of all images and masks, with the same draws."""
        inputs = [(x, self.own_arguments(sample.entries[name].role, interpolation, fill)) for name, x in nodes.items()]
        results = inputs[0][0].builder.add_together(kind, inputs, *shared, **arguments)
        return sample.with_nodes(dict(zip(nodes, results, strict=True)))


def volume_fill(owner: str, given: VolumeFill) -> VolumeFill:
    """A ``fill`` argument, checked and in a form that can be saved."""
    if isinstance(given, Mapping):
        return {key: _NUMBER(owner, "fill", value) for key, value in by_kind(owner, "fill", given).items()}
    return _NUMBER(owner, "fill", given)


class Resample(VolumeTransform):
    """Resamples images and masks so that their voxels are exactly ``spacing`` apart, and updates the field ``affine``.

    Args:
        spacing: The new distance in the affine's unit, usually millimetres: one number, or one for each axis. An axis
            with None stays as it is.
        source_spacing: The present distance in all samples, for a data set that has no ``affine``.
        interpolation: ``"linear"`` or ``"nearest"``, for the images.

    Example::

        T.Resample((1.5, 1.5, 2.0))
    """

    def __init__(
        self,
        spacing: float | Sequence[float | None],
        source_spacing: float | Sequence[float] | None = None,
        interpolation: str = "linear",
        *,
        p: float = 1.0,
    ) -> None:
        super().__init__(p)
        self.spacing = tuple(length or None for length in resampling.SPACING(self.name, "spacing", spacing))
        self.source_spacing = checks.optional(resampling.SOURCE_SPACING)(self.name, "source_spacing", source_spacing)
        self.interpolation = INTERPOLATION(self.name, "interpolation", interpolation)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        if not sample.having(Role.IMAGE, Role.MASK) and any(entry.sample_rate for entry in sample.entries.values()):
            raise ValueError(
                f"{self.name}: it resamples volumes; for audio use ResampleAudio, with torchaudio's arguments"
            )
        nodes, affine = self.volumes(sample), sample.entries[AFFINE].node if AFFINE in sample.entries else None
        arguments: dict[str, Any] = {"interpolation": self.interpolation, "spacing": self.spacing, "when": when}
        if affine and self.source_spacing:
            raise ValueError(f"{self.name}: the samples' {AFFINE} has their spacing, so leave source_spacing out")
        if self.source_spacing:
            return self.add_geometry(
                sample, nodes, resampling.Resample, source_spacing=self.source_spacing, **arguments
            )
        if not affine:
            raise ValueError(
                f"{self.name}: the samples have no field {AFFINE!r} to give their spacing; put {self.name} before any "
                "other geometry, which removes that field, or give source_spacing"
            )
        builder = affine.builder
        sample = self.add_geometry(
            sample, nodes, resampling.ResampleByAffine, builder.add(VoxelSpacing, affine), **arguments
        )
        new = builder.add(resampling.ResampledAffine, affine, spacing=self.spacing, when=when)
        return dataclasses.replace(sample, entries={**sample.entries, AFFINE: SampleField(Role.VALUE, new)})


class RandomCrop3D(VolumeTransform):
    """Crops a random window of a volume and its masks. If it comes first in a recipe, only that window is read.

    Args:
        size: One side, or one for each axis, with None for a whole axis. A smaller volume is padded on both sides.
        foreground: The probability that the window is centred, as nearly as fits, on a voxel of a random class of the
            first mask. nnU-Net uses a third.
        fill: The number that images are padded with, while masks get 0. Or a dict, such as
            ``{"image": -1024, "mask": 255}``.

    Example::

        T.RandomCrop3D(128, foreground=1 / 3)
    """

    def __init__(
        self, size: int | Sequence[int | None], foreground: float = 0.0, fill: VolumeFill = 0.0, *, p: float = 1.0
    ) -> None:
        super().__init__(p)
        self.size = (_SIZE(self.name, "size", size) * 3)[:3]
        self.foreground = checks.FRACTION(self.name, "foreground", foreground)
        self.fill = volume_fill(self.name, fill)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        nodes = self.volumes(sample)
        arguments: dict[str, Any] = {"shape": self.size, "axes": (-3, -2, -1), "fill": self.fill, "when": when}
        if not self.foreground:
            return self.add_geometry(sample, nodes, windows.OptionalWindow, **arguments)
        if not (masks := [nodes[name] for name in sample.having(Role.MASK)]):
            raise ValueError(f"{self.name}: foreground needs a mask, and the fields are {', '.join(sample.entries)}")
        point = masks[0].builder.add(Foreground, masks[0], count=3, axes=(-3, -2, -1), probability=self.foreground)
        return self.add_geometry(sample, nodes, windows.OptionalBiasedWindow, point, **arguments)


class RandomFlip3D(VolumeTransform):
    """Reverses axes of a volume and its masks at random.

    Args:
        axes: The spatial axes that may be reversed, numbered 0, 1 and 2.
        p: The probability for each of those axes, which are drawn independently.

    Example::

        T.RandomFlip3D(axes=(0, 1, 2))
    """

    def __init__(self, axes: int | Sequence[int] = (0, 1, 2), p: float = 0.5) -> None:
        super().__init__(p)
        self.axes = _AXES(self.name, "axes", axes)

    def probability(self) -> float:
        return 1.0

    def add_operators(self, sample: Sample, when: When) -> Sample:
        axes = [axis - 3 for axis in self.axes]
        return self.add_geometry(sample, self.volumes(sample), FlipAxes, axes=axes, probability=self.p, when=when)
