"""Resampling a volume to a voxel spacing, and the affine that goes with the result."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from arraykit.device import Array
from arraykit.fields import SAMPLES, Field, Kind, Takes
from arraykit.kernels.elements import FLOAT64
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import argument, declare
from arraykit.ops.core.operands import beside, module_of
from arraykit.ops.passes.base import ArrayOperator
from arraykit.ops.volumes.warping import Resampling

_LENGTH = checks.real(1e-30, 1e30)
_OR_KEPT = checks.Check("", lambda length: 0.0 if length is None else _LENGTH.convert(length))
_POSITIVE = "a positive number, or one for each of 3 axes"
SPACING = checks.many(_OR_KEPT, [1, 3]).where(f"{_POSITIVE}, with None for an axis that stays", any)
SOURCE_SPACING = checks.many(_LENGTH, [1, 3], _POSITIVE)
_STORED_SPACING = checks.many(checks.real(0), [1, 3], SPACING.expected)


def require_affine(owner: str, field: Field) -> None:
    if field.shape != (4, 4) or field.dtype not in checks.REALS:
        raise ValueError(f"{owner}: affine must be 4 by 4 real numbers, got {field.dtype} of shape {field.shape}")


def _with_kept_axes(owner: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """Replaces None in ``spacing`` by 0, since a pipeline file cannot hold None in a list."""
    given = arguments.get("spacing")
    return arguments if given is None else arguments | {"spacing": SPACING(owner, "spacing", given)}


@declare("resample_volume")
class Resample(Resampling):
    """Resamples a volume whose voxels are ``source_spacing`` apart to exactly ``spacing``. The dtype stays.

    The outer corner of the first voxel keeps its place, and the result has as many voxels as come nearest to the old
    extent. As in ``resize_volume``, nothing is antialiased.
    """

    spacing: tuple[float, ...] = argument(_STORED_SPACING)
    source_spacing: tuple[float, ...] = argument(SOURCE_SPACING)

    @classmethod
    def respelled(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return _with_kept_axes(cls.name, super().respelled(arguments))

    def keeps_size(self) -> bool:
        return False

    def keeps_shape(self) -> bool:
        """Returns True so that ``when`` is allowed, since the samples that pass unchanged do keep their shapes."""
        return True

    def _steps(self) -> np.ndarray:
        """Returns the length of a new voxel along each axis, in old voxels."""
        wanted = np.resize(self.spacing, 3)
        return np.where(wanted > 0, wanted / np.resize(self.source_spacing, 3), 1)

    def sides(self, sides: np.ndarray) -> np.ndarray:
        return np.maximum(np.floor(sides / self._steps() + 0.5001), 1)  # a half goes up, however float32 rounded it

    def compute(self, out: Array, x: Array) -> None:
        steps = self._steps()
        self.resample(out, x, np.c_[np.diag(steps), (steps - 1) / 2], None)


def shape_of_spacing(spacings: np.ndarray) -> np.ndarray:
    """Encodes each row of three float32 lengths as the shape of an empty sample.

    A batch is planned from shapes alone, so that is how a sample's spacing reaches the operator.
    """
    return np.insert(spacings.astype(np.float32).view(np.int32).astype(np.int64), 0, 0, axis=1)


@declare("resample_by_affine")
class ResampleByAffine(Resample):
    """As ``resample_volume``, but its second input has each sample's own spacing, as ``shape_of_spacing`` gives it."""

    inputs, is_eager = 2, False

    source_spacing: tuple[float, ...] = argument(SOURCE_SPACING, (1.0,), public=False)

    def takes(self) -> Takes:
        return Takes((SAMPLES, {Kind.POINTS}), "a volume, and the spacing of its voxels")

    def result(self, *sources: Field) -> Field:
        """Assumes that a typical sample has the wanted spacing already, and so keeps its shape."""
        return Resample.result(self.replaced(spacing=0), *sources)

    def for_sample(self, shapes: Sequence[np.ndarray]) -> Self:
        return self.replaced(source_spacing=shapes[0][1:].astype(np.int32).view(np.float32), when=None)


@declare("resampled_affine")
class ResampledAffine(ArrayOperator):
    """Turns a volume's affine into the affine that it has after ``resample_volume``."""

    is_eager = False

    spacing: tuple[float, ...] = argument(_STORED_SPACING)

    @classmethod
    def respelled(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return _with_kept_axes(cls.name, super().respelled(arguments))

    def result(self, *sources: Field) -> Field:
        require_affine("resample_volume", source := sources[0])
        return source._replace(dtype=source.dtype if source.dtype in checks.FLOATS else FLOAT64, kind=Kind.ARRAY)

    def run(self, out: Array, *samples: Array) -> None:
        xp, wanted = module_of(out), beside(np.resize(self.spacing, 3), out)
        out[...] = samples[0]
        axes = out[:, :3, :3].astype(FLOAT64)
        with np.errstate(all="ignore"):  # a sample whose affine has no spacing is refused elsewhere
            new = xp.where(wanted > 0, axes * wanted / xp.sqrt((axes * axes).sum(axis=1, keepdims=True)), axes)
            out[:, :3, 3] += (new - axes).sum(axis=2) / 2
        out[:, :3, :3] = new
