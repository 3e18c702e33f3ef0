"""rocAL's warps that are not affine: by a perspective, by waves and by a table. Pixels' centres are whole numbers."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from arraykit.kernels import filters
from arraykit.kernels.effects import warps
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import PerSample, argument, declare
from arraykit.ops.core.geometry import Images, Motion, Move
from arraykit.ops.core.slots import Listed, entries, listed
from arraykit.ops.passes.effect import Frames
from arraykit.ops.passes.images import INTERPOLATION, set_columns
from arraykit.ops.warping import ENTRY, SizedWarp, Warp
from arraykit.ops.whitening import FLOATS, Floats
from arraykit.types import Interpolation

_NAMES = tuple(f"m{row}{column}" for row in range(3) for column in range(3))
_MATRICES = listed(ENTRY, 9, "nine numbers or parameters, or nine numbers for each sample")
_WAVE = checks.real(-1e6, 1e6)


def _set_distortion(
    warp: Warp, frames: Frames, interpolation: Interpolation, kind: int, six: Sequence[Any] = (0,) * 6, two: Any = ()
) -> None:
    """Fills in the arguments of the effect ``DISTORT``."""
    sampling = warp.filter_of(frames.source, interpolation)
    frames.set(*six, sampling, filters.reach(sampling), *warp.fills(frames.source))
    set_columns(frames.table["arguments"][:, warps.DISTORTION :], (kind, *two))


def _translation(x: Any, y: Any) -> np.ndarray:
    """Returns a translation matrix of 3 by 3 for each pair of ``x`` and ``y``."""
    return np.stack(np.broadcast_arrays(1.0, 0, x, 0, 1, y, 0, 0, 1), axis=-1).reshape(-1, 3, 3)


@declare("warp_perspective")
class WarpPerspective(SizedWarp, Listed):
    """The result at (x, y) is the source at (u / w, v / w), where (u, v, w) is ``perspective`` times (x, y, 1).

    ``perspective`` is a matrix of 3 by 3, row by row, or one for each sample of a batch. As in rocAL, x and y count
    from the source's middle pixel in both images. With ``origin="corner"`` they count from the top left pixel, as in
    OpenCV. With ``inverse_map=False`` the matrix maps the source to the result.
    """

    effect = warps.DISTORT
    entry_sizes: ClassVar = {"perspective": 9}

    perspective: tuple[float, ...] | None = argument(checks.optional(_MATRICES), None)
    """A matrix for each sample of a batch. One matrix for all goes into ``m00`` to ``m22``, which may be parameters."""
    m00: PerSample = argument(ENTRY, 1.0, per_sample=True)
    m01: PerSample = argument(ENTRY, 0.0, per_sample=True)
    m02: PerSample = argument(ENTRY, 0.0, per_sample=True)
    m10: PerSample = argument(ENTRY, 0.0, per_sample=True)
    m11: PerSample = argument(ENTRY, 1.0, per_sample=True)
    m12: PerSample = argument(ENTRY, 0.0, per_sample=True)
    m20: PerSample = argument(ENTRY, 0.0, per_sample=True)
    m21: PerSample = argument(ENTRY, 0.0, per_sample=True)
    m22: PerSample = argument(ENTRY, 1.0, per_sample=True)
    origin: str = argument(checks.one_of("center", "corner"), "center")
    inverse_map: bool = argument(checks.FLAG, True)

    @classmethod
    def respelled(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        own = super().respelled(arguments)
        if len(given := entries(own.get("perspective"))) == 9:
            own |= dict(zip(_NAMES, given, strict=True), perspective=None)
        return own

    def _matrices(self, given: np.ndarray) -> np.ndarray:
        """Returns the matrices that map the result to the source, for rows of nine numbers in ``given``."""
        matrices = given.astype(np.float64).reshape(-1, 3, 3)
        if self.inverse_map:
            return matrices
        if (np.linalg.matrix_rank(matrices) < 3).any():
            raise ValueError(f"{self.name}: with inverse_map=False the matrix must have an inverse, and it has none")
        return np.linalg.inv(matrices)

    def validate(self) -> None:
        if self.perspective or not any(self.varying()):
            self._matrices(np.array(self.perspective or [getattr(self, name) for name in _NAMES]))

    def _back(self, heights: np.ndarray, widths: np.ndarray, first_centre: float) -> np.ndarray:
        """Each sample's map from the result to the source, where the first pixel's centre is at ``first_centre``."""
        if self.perspective:
            given = self.rows_of("perspective")
        else:
            given = np.stack(np.broadcast_arrays(*(getattr(self, name) for name in _NAMES)), axis=-1)
        x, y = (sides // 2 * (self.origin == "center") + first_centre for sides in (widths, heights))
        return _translation(x, y) @ self._matrices(given) @ _translation(-x, -y)

    def motion(self) -> Motion:
        return Motion.POINTS

    def geometry(self, images: Images) -> Sequence[Move]:
        heights, widths = images.sides.T
        return [Move.of_perspective(self.name, self._back(heights, widths, 0.5), *self.result_sides((heights, widths)))]

    def fill(self, frames: Frames) -> None:
        frames.result_height, frames.result_width = self.result_sides((frames.height, frames.width))
        numbers = self._back(frames.height, frames.width, 0).reshape(-1, 9)
        # The kernel takes the last number to be 1. Where it is 0, a tiny one moves the horizon by no pixel.
        last = np.where(numbers[:, 8:] == 0, 1e-12 * abs(numbers).max(axis=1, keepdims=True), numbers[:, 8:])
        with np.errstate(all="ignore"):  # the kernel shows the fill where a place is not finite
            columns = list((numbers[:, :8] / last).T)
            _set_distortion(self, frames, self.interpolation_type, warps.PERSPECTIVE, columns[:6], columns[6:])


@declare("water")
class Water(Warp):
    """Ripples an image, by shifting its pixels along a sine and a cosine.

    The result at (x, y) is the source at ``x + amplitude_x * sin(frequency_x * y + phase_x)`` and
    ``y + amplitude_y * cos(frequency_y * x + phase_y)``. The units are pixels and radians.
    """

    effect = warps.DISTORT

    amplitude_x: PerSample = argument(_WAVE, 5.0, per_sample=True)
    amplitude_y: PerSample = argument(_WAVE, 5.0, per_sample=True)
    frequency_x: PerSample = argument(checks.real(-100, 100), 0.5, per_sample=True)
    frequency_y: PerSample = argument(checks.real(-100, 100), 0.5, per_sample=True)
    phase_x: PerSample = argument(_WAVE, 0.0, per_sample=True)
    phase_y: PerSample = argument(_WAVE, 0.0, per_sample=True)
    interpolation_type: Interpolation = argument(INTERPOLATION, Interpolation.NEAREST_NEIGHBOR_INTERPOLATION)

    def fill(self, frames: Frames) -> None:
        across = self.amplitude_x, self.frequency_x / math.pi, np.float64(self.phase_x) / math.pi % 2
        down = self.amplitude_y, self.frequency_y / math.pi, (np.float64(self.phase_y) / math.pi + 0.5) % 2
        _set_distortion(self, frames, self.interpolation_type, warps.WAVES, (*across, *down))


@declare("remap")
class Remap(SizedWarp):
    """The result at (x, y) is the source at (``col_remap[y, x]``, ``row_remap[y, x]``), as in OpenCV's ``remap``.

    All samples share the two tables. Tables of two dimensions give the result's size. Flat ones are for a result of
    ``dest_height`` by ``dest_width``, and by default of the source's size.
    """

    effect = warps.DISTORT

    row_remap: Floats = argument(FLOATS)
    col_remap: Floats = argument(FLOATS)

    @classmethod
    def respelled(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        own = super().respelled(arguments)
        shapes = {np.shape(own.get(name, ())) for name in ("row_remap", "col_remap")}
        for shape in (shape for shape in shapes if len(shape) == 2):
            sides = own.get("dest_height") or shape[0], own.get("dest_width") or shape[1]
            if sides != shape:
                raise ValueError(f"{cls.name}: both tables must have the result's shape {sides}, got {shape}")
            own["dest_height"], own["dest_width"] = sides
        return own

    def validate(self) -> None:
        rows, columns, pixels = len(self.row_remap.array), len(self.col_remap.array), self.dest_height * self.dest_width
        if not rows or rows != columns or pixels not in (0, rows):
            raise ValueError(
                f"{self.name}: row_remap and col_remap must each have a number for every pixel of the result, got "
                f"{rows:,} and {columns:,} for dest_height={self.dest_height} and dest_width={self.dest_width}"
            )

    def keeps_shape(self) -> bool:
        """True, so that ``when`` is allowed. ``fill`` then checks the sizes."""
        return True

    def fill(self, frames: Frames) -> None:
        own, count = np.array([frames.height, frames.width]), len(self.row_remap.array)
        sides = np.array(np.broadcast_arrays(*self.result_sides(tuple(own)), frames.height)[:2])
        if (wrong := (sides.prod(axis=0) != count) | (sides != sides[:, :1]).any(axis=0)).any():
            height, width = sides[:, wrong.argmax()]
            raise ValueError(
                f"{self.name}: its tables have {count:,} places, which do not suit a result of {height} by {width} "
                "pixels; give dest_height and dest_width, or resize the images first"
            )
        if self.when is not None and (sides != own).any():
            raise ValueError(f"{self.name}: when needs a result of the input's shape, but its tables have another")
        frames.result_height, frames.result_width = sides
        # An axis that is added so has a stride of 0, which lets all samples share the one table.
        frames.extra = np.concatenate([self.col_remap.array, self.row_remap.array]).reshape(-1, sides[1, 0])[None]
        _set_distortion(self, frames, self.interpolation_type, warps.TABLE)
