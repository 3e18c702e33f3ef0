"""Affine and elastic warps of volumes, in one resampling."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from arraykit.device import Array, device_of
from arraykit.fields import Field
from arraykit.kernels.elements import FLOAT64
from arraykit.kernels.pixels import MAX_SIDE, PIXEL_DTYPES
from arraykit.kernels.volumes import LEAST_ROW, LINEAR, NEAREST, SPAN
from arraykit.memory import outputs
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import PerSample, argument, declare
from arraykit.ops.core.labels import Interpolating
from arraykit.ops.core.randomness import Random
from arraykit.ops.elementwise import convert
from arraykit.ops.passes.base import Pass
from arraykit.ops.passes.view import stored_fill
from arraykit.ops.precision import Precise
from arraykit.ops.volumes.base import VolumeOperator, launch
from arraykit.types import Interpolation

FILTERS = {"linear": Interpolation.LINEAR_INTERPOLATION, "nearest": Interpolation.NEAREST_NEIGHBOR_INTERPOLATION}
PADDING_MODE = checks.one_of("constant", "edge")
ANGLE, SCALE, SHEAR = checks.real(-1e6, 1e6), checks.real(1e-3, 1e3), checks.real(-100, 100)
SHIFT, MAGNITUDE = checks.real(-MAX_SIDE, MAX_SIDE), checks.real(0, MAX_SIDE)
KNOT_SPACING = checks.many(checks.real(4, MAX_SIDE), [1, 3], "a number of at least 4, or one for each of 3 axes")
SIZE = checks.many(checks.integer(1, MAX_SIDE), [3], f"three integers from 1 to {MAX_SIDE:,}")

_MATRIX = checks.many(checks.real(-1e9, 1e9), [12, 16]).where(
    "3 rows of 4 numbers, or those and [0, 0, 0, 1]", lambda values: values[12:] in ((), (0, 0, 0, 1))
)
_NEUTRAL = {"angle": 0.0, "scale": 1.0, "shear": 0.0, "shift": 0.0}


class Resampling(VolumeOperator, Interpolating):
    """An operator that takes each voxel of its result from some place in the source. The dtype stays."""

    interpolation_type: Interpolation = argument(checks.choice(FILTERS.values()), FILTERS["linear"])

    def result(self, *sources: Field) -> Field:
        result = super().result(*sources)
        self.check_labels(sources[0])
        return result._replace(kind=self.kind_of(sources[0]))

    def passes(self, sources: Sequence[Field], target: Field) -> list[Pass]:
        is_mask = self.is_mask(sources[0]) or sources[0].dtype.kind == "b"
        operator = self.replaced(interpolation_type=FILTERS["nearest"]) if is_mask else self
        return VolumeOperator.passes(operator, sources, target)

    def resample(
        self, out: Array, x: Array, matrix: np.ndarray, fill: float | None, field: Sequence[np.ndarray] = ()
    ) -> None:
        """Fills ``out`` from ``x``.

        ``matrix`` takes the result's voxels to the source, and ``field`` has any elastic shifts.

        With a ``fill`` of None, the source's edges are repeated outwards.
        """
        is_whole = not field and np.array_equal(matrix, np.rint(matrix))
        if is_whole and x.shape == out.shape and np.array_equal(matrix, np.eye(3, 4)):
            out[...] = x
            return
        is_nearest = is_whole or self.interpolation_type == FILTERS["nearest"]
        if not is_nearest and x.dtype not in PIXEL_DTYPES:
            wide = outputs.empty(out.shape, FLOAT64, device_of(out))
            self.resample(wide, x.astype(FLOAT64), matrix, fill, field)
            convert(wide, out)
            return
        settings = {"matrix": matrix, "margin": fill is not None, "fill": stored_fill("", fill or 0, x.dtype)[:8]}
        if field:
            settings |= {"knots": field[2].shape[1], "field_row": field[2].shape[3]}
        if is_nearest:
            out, x = (each.view(f"u{x.dtype.itemsize}") for each in (out, x))
        launch(NEAREST if is_nearest else LINEAR, out, x, settings, field)


def _spans(side: int, spacing: float) -> np.ndarray:
    """Returns the first control point and the four B-spline weights of each index along an axis.

    The second control point lies at index 0.
    """
    spans = np.empty(side, SPAN)
    spans["first"], t = np.divmod(np.arange(side) / spacing, 1)
    cubics = (1 - t) ** 3, 3 * t**3 - 6 * t**2 + 4, -3 * t**3 + 3 * t**2 + 3 * t + 1, t**3
    spans["weights"] = np.stack(cubics, axis=1) / 6
    return spans


def _turn(axis: int, degrees: float) -> np.ndarray:
    """Returns the matrix of a rotation about ``axis``, from the lower of the other axes towards the higher.

    Quarter turns are exact.
    """
    (a, b), turn = (other for other in range(3) if other != axis), np.eye(3)
    cos, sin = np.round([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], 12)
    turn[[a, a, b, b], [a, b, a, b]] = cos, -sin, sin, cos
    return turn


@declare("warp_volume")
class WarpVolume(Resampling, Random, Precise):
    """Applies an affine and then an elastic warp to a volume, in one resampling. All lengths are in voxels.

    About its centre, the volume is enlarged by ``scales``, sheared by ``shears``, rotated by ``angles`` degrees about
    its first, second and third axis, and moved by ``shifts``. Each is one number or parameter, or one for each axis.
    ``matrix`` is as in SciPy's ``affine_transform``.

    The elastic shifts are a cubic B-spline over a grid of control points.
    """

    precise = ("fill_value",)
    triples: ClassVar[dict[str, str]] = {f"{stem}s": stem for stem in _NEUTRAL}

    angle_0: PerSample = argument(ANGLE, 0.0, per_sample=True)
    angle_1: PerSample = argument(ANGLE, 0.0, per_sample=True)
    angle_2: PerSample = argument(ANGLE, 0.0, per_sample=True)
    scale_0: PerSample = argument(SCALE, 1.0, per_sample=True)
    scale_1: PerSample = argument(SCALE, 1.0, per_sample=True)
    scale_2: PerSample = argument(SCALE, 1.0, per_sample=True)
    shear_0: PerSample = argument(SHEAR, 0.0, per_sample=True)
    shear_1: PerSample = argument(SHEAR, 0.0, per_sample=True)
    shear_2: PerSample = argument(SHEAR, 0.0, per_sample=True)
    shift_0: PerSample = argument(SHIFT, 0.0, per_sample=True)
    shift_1: PerSample = argument(SHIFT, 0.0, per_sample=True)
    shift_2: PerSample = argument(SHIFT, 0.0, per_sample=True)
    matrix: tuple[float, ...] | None = argument(
        checks.optional(checks.Check(_MATRIX.expected, lambda rows: _MATRIX.convert(np.array(rows, object)))), None
    )
    size: tuple[int, ...] | None = argument(checks.optional(SIZE), None)
    elastic: PerSample = argument(MAGNITUDE, 0.0, per_sample=True)
    elastic_spacing: tuple[float, ...] = argument(KNOT_SPACING, (32.0,))
    padding_mode: str = argument(PADDING_MODE, "constant")
    fill_value: float = argument(checks.real(), 0.0)
    mask_fill_value: int = argument(checks.integer(-(2**31)), 0)
    is_moved: PerSample = argument(checks.FLAG, True, per_sample=True, public=False)
    """Whether the affine part applies. Unlike ``when``, it leaves ``size`` and the elastic part in force."""

    def validate(self) -> None:
        given = (stem for stem in _NEUTRAL for axis in range(3) if vars(self)[f"{stem}_{axis}"] != _NEUTRAL[stem])
        if self.matrix and (stem := next(given, None)):
            raise ValueError(f"{self.name}: give either matrix or {stem}s, not both")
        if self.padding_mode != "constant" and (self.fill_value or self.mask_fill_value):
            raise ValueError(f"{self.name}: a fill value needs padding_mode='constant', got {self.padding_mode!r}")

    def is_random(self) -> bool:
        return bool(self.elastic != 0)

    def keeps_size(self) -> bool:
        return self.size is None

    def sides(self, sides: np.ndarray) -> np.ndarray:
        return sides if self.size is None else np.array(self.size)

    def _fill(self, source: Field) -> Any:
        return self.mask_fill_value if self.accompanies(source) else self.exact("fill_value")

    def result(self, *sources: Field) -> Field:
        result = super().result(*sources)
        stored_fill(self.name, self._fill(sources[0]), result.dtype)
        return result

    def passes(self, sources: Sequence[Field], target: Field) -> list[Pass]:
        """Sets ``follows`` to say whether ``mask_fill_value`` is the fill, as ``compute`` gets no field."""
        return Resampling.passes(self.replaced(follows=self.accompanies(sources[0])), sources, target)

    def _matrix(self, source: np.ndarray, result: np.ndarray) -> np.ndarray:
        """Returns the map from the result's indices to the source's. With no warp it shifts by whole voxels."""
        corner = np.trunc((source - result) / 2)
        if not self.is_moved:
            return np.c_[np.eye(3), corner]
        if self.matrix:
            return np.reshape(self.matrix[:12], (3, 4))
        forward = np.diag(self.triple("scale"))
        for axis, shear in enumerate(self.triple("shear")):  # along each axis, in proportion to the next
            forward[axis] += shear * forward[(axis + 1) % 3]
        for axis, angle in enumerate(self.triple("angle")):
            forward = _turn(axis, angle) @ forward
        back, centre = np.linalg.inv(forward), (result - 1) / 2
        return np.c_[back, corner + centre - back @ (centre + self.triple("shift"))]

    def _field(self, sides: np.ndarray) -> list[np.ndarray]:
        """The tables of the elastic shifts, as ``kernels.volumes.JOB`` describes them."""
        *outer, inner = spans = list(map(_spans, sides.tolist(), np.resize(self.elastic_spacing, 3)))
        depth, height, width = (int(each["first"][-1]) + 4 for each in spans)
        draws = self.uniform(depth * height * 3 * width).reshape(depth, height, 3, width)
        knots = ((2 * draws - 1) * self.elastic).astype(np.float32)
        field = np.zeros((depth, height, 3, max(len(inner), LEAST_ROW)), np.float32)
        for k in range(4):
            field[..., : len(inner)] += knots.take(inner["first"] + k, axis=3) * inner["weights"][:, k]
        return [*outer, field]

    def compute(self, out: Array, x: Array) -> None:
        source, result = np.array(x.shape[1:]), np.array(out.shape[1:])
        fill = self.mask_fill_value if self.follows else self.exact("fill_value")
        field = self._field(result) if self.elastic else ()
        self.resample(out, x, self._matrix(source, result), fill if self.padding_mode == "constant" else None, field)
