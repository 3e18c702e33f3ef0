"""rocAL's warps. A pixel's centre is half a pixel from its corner, unless an operator says otherwise."""

from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np

from arraykit.fields import Field, Kind
from arraykit.kernels import filters
from arraykit.kernels.effects import warps
from arraykit.ops.any_image import Banded
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import Bearing, PerSample, argument, declare
from arraykit.ops.core.geometry import Images, Matrix, Motion, Move, inverse, is_singular
from arraykit.ops.core.labels import Interpolating
from arraykit.ops.core.pairing import Geometric
from arraykit.ops.core.randomness import Random
from arraykit.ops.core.slots import SLOTS, Listed, entries, listed
from arraykit.ops.passes.effect import EffectOperator, Frames
from arraykit.ops.passes.images import COLOUR, FILTERS, INTERPOLATION, SIDE, channel_count
from arraykit.types import Interpolation

ENTRY = checks.real(-1e9, 1e9)
_ENTRIES = "m00", "m01", "m02", "m10", "m11", "m12"


def _camera(values: Any) -> tuple[float, ...]:
    """OpenCV's nine numbers, from those or from rocAL's four."""
    m = checks.many(checks.real(), [4, 9]).convert(entries(values))
    m = m if len(m) == 9 else (m[0], 0.0, m[1], 0.0, m[2], m[3], 0.0, 0.0, 1.0)
    if min(m[0], m[4]) <= 0 or (m[1], m[3], *m[6:]) != (0, 0, 0, 0, 1):
        raise ValueError
    return m


def _is_for_each_sample(values: Any, lengths: Container[int]) -> bool:
    """Whether it is several lists, which have one of these lengths."""
    shape = np.array(values, object).shape
    return len(shape) == 2 and shape[0] > 1 and shape[1] in lengths


_CAMERA = checks.Check(
    "the nine numbers [fx, 0, cx, 0, fy, cy, 0, 0, 1] or the four [fx, cx, fy, cy], with positive focal lengths",
    _camera,
)
_FEW_COEFFICIENTS = checks.many(checks.real(), [4, 5, 8])
_COEFFICIENTS = checks.Check(
    "k1, k2, p1, p2, and optionally k3, or k3 to k6", lambda values: _FEW_COEFFICIENTS.convert(entries(values))
)
_LENS = 12  # the numbers that the kernel takes: two focal lengths, the centre and eight coefficients
_LENSES = checks.optional(listed(checks.real(), _LENS, "twelve numbers for each sample"))


def _lens(camera: Sequence[float], coefficients: Sequence[float]) -> tuple[float, ...]:
    return (camera[0], camera[4], camera[2], camera[5], *coefficients, *[0.0] * 4)[:_LENS]


def rotation(degrees: Any, sides: tuple[Any, Any], result_sides: tuple[Any, Any]) -> Matrix:
    """Returns the matrix, from the result to the source, of a counter-clockwise rotation about the centres."""
    radians = np.radians(np.asarray(degrees, np.float64) % 360)
    cos, sin = np.cos(radians).round(15), np.sin(radians).round(15)  # so that quarter turns are exact
    y, x = (side / 2 for side in result_sides)
    return cos, -sin, sides[1] / 2 - cos * x + sin * y, sin, cos, sides[0] / 2 - sin * x - cos * y


class Warp(Banded, EffectOperator, Geometric):
    """An effect that moves pixels, and shows a fill where it reaches outside the image."""

    per_band = ("fill_value",)

    fill_value: tuple[float, ...] = argument(COLOUR, (0.0,))
    mask_fill_value: int = argument(checks.integer(-(2**15), 2**16 - 1), 0)
    refuses_lost_fill: bool = argument(checks.FLAG, False, public=False, usual=True, bearing=Bearing.ERRORS)
    """Whether a fill that a mask's dtype cannot hold is an error. Otherwise it saturates."""

    def fills(self, source: Field) -> tuple[float, ...]:
        if self.accompanies(source):
            return (self.mask_fill_value,) * channel_count(source)
        return self.per_channel("fill_value", source)

    def check(self, source: Field) -> None:
        fills = self.fills(source)
        if self.refuses_lost_fill and self.is_mask(source) and source.dtype.kind in "iu":
            limits = np.iinfo(source.dtype)
            if wrong := [fill for fill in fills if not limits.min <= fill <= limits.max]:
                raise ValueError(
                    f"{self.name}: a mask's fill value must be one that {source.dtype} can hold, got {wrong[0]:g}; "
                    "choose another, or widen the mask with fn.cast"
                )

    def filter_of(self, source: Field, interpolation: Interpolation) -> int:
        """The kernels' filter for such samples. A mask takes the nearest pixel."""
        return filters.NEAREST if self.is_mask(source) else FILTERS[interpolation]

    def set_affine(self, frames: Frames, matrix: Matrix, interpolation: Interpolation) -> None:
        """Writes ``matrix`` to the table, in the kernel's coordinates, which are whole at pixels' centres."""
        (a, b, c, d, e, f), kind = matrix, self.filter_of(frames.source, interpolation)
        c, f = c + (a + b - 1) / 2, f + (d + e - 1) / 2
        frames.set(a, b, c, d, e, f, kind, filters.reach(kind), *self.fills(frames.source))


class SizedWarp(Warp, Interpolating):
    """A warp whose result may have another size than its source."""

    dest_width: int = argument(SIDE, 0)
    dest_height: int = argument(SIDE, 0)
    interpolation_type: Interpolation = argument(INTERPOLATION, Interpolation.LINEAR_INTERPOLATION)

    def result_sides(self, sides: tuple[Any, ...]) -> tuple[Any, Any]:
        return self.dest_height or sides[0], self.dest_width or sides[1]

    def keeps_size(self) -> bool:
        return not (self.dest_height or self.dest_width)

    def typical_sides(self, source: Field) -> tuple[int, ...]:
        return self.result_sides(super().typical_sides(source))


class Affine(SizedWarp):
    """A warp by a matrix. A subclass implements only ``matrix``, and pixels, masks and boxes all follow from that."""

    effect = warps.WARP

    def matrix(self, sides: tuple[Any, Any]) -> Matrix:
        """Returns the map from the result to the source. ``sides`` has the sources' heights and their widths.

        The varying arguments have been drawn.
        """
        raise NotImplementedError

    def motion(self) -> Motion:
        return Motion.AFFINE

    def geometry(self, images: Images) -> Sequence[Move]:
        sides = tuple(images.sides.T)
        return [Move.of_warp(self.name, self.matrix(sides), *self.result_sides(sides))]

    def fill(self, frames: Frames) -> None:
        sides = frames.height, frames.width
        frames.result_height, frames.result_width = self.result_sides(sides)
        self.set_affine(frames, self.matrix(sides), self.interpolation_type)


@declare("rotate")
class Rotate(Affine):
    """Rotates by ``angle`` degrees counter-clockwise about the centre."""

    angle: PerSample = argument(checks.real(), 0.0, per_sample=True)

    def matrix(self, sides: tuple[Any, Any]) -> Matrix:
        return rotation(self.angle, sides, self.result_sides(sides))


@declare("warp_affine")
class WarpAffine(Affine):
    """The result at (x, y) is the source at (m00 x + m01 y + m02, m10 x + m11 y + m12), as in Pillow and DALI.

    ``matrix`` is those six numbers. All zeros, which are rocAL's default, leave the image as it is.
    """

    m00: PerSample = argument(ENTRY, 1.0, per_sample=True)
    m01: PerSample = argument(ENTRY, 0.0, per_sample=True)
    m02: PerSample = argument(ENTRY, 0.0, per_sample=True)
    m10: PerSample = argument(ENTRY, 0.0, per_sample=True)
    m11: PerSample = argument(ENTRY, 1.0, per_sample=True)
    m12: PerSample = argument(ENTRY, 0.0, per_sample=True)
    inverse_map: bool = argument(checks.FLAG, True)

    @classmethod
    def respelled(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        others = super().respelled(arguments)
        if (matrix := others.pop("matrix", None)) is None:
            return others
        numbers = np.array(matrix, object)
        if numbers.shape[-2:] == (2, 3):
            numbers = numbers.reshape(*numbers.shape[:-2], 6)
        if numbers.ndim > 2 or numbers.shape[-1:] != (6,):
            raise ValueError(f"{cls.name}: matrix must be six numbers, or two rows of three, got {matrix!r:.300}")
        if numbers.ndim == 1 and all(entry == 0 for entry in numbers):
            return others
        return others | dict(zip(_ENTRIES, numbers.T.tolist(), strict=True))

    def matrix(self, sides: tuple[Any, Any]) -> Matrix:
        a, b, c, d, e, f = (np.asarray(getattr(self, name), np.float64) for name in _ENTRIES)
        if self.inverse_map:
            return a, b, c, d, e, f
        if is_singular((a, b, c, d, e, f)):
            raise ValueError(f"{self.name}: with inverse_map=False the matrix must have an inverse, and it has none")
        return inverse((a, b, c, d, e, f))

    def validate(self) -> None:
        if not any(self.varying()):
            self.matrix((1, 1))


@declare("lens_correction")
class LensCorrection(Banded, EffectOperator, Geometric, Listed):
    """Undoes a lens's distortion, as OpenCV's ``undistort``, whose arguments and whole-numbered centres it has.

    Either argument may also be a list with one for each sample of a batch.
    """

    effect = warps.UNDISTORT

    camera_matrix: tuple[float, ...] = argument(_CAMERA)
    distortion_coeffs: tuple[float, ...] = argument(_COEFFICIENTS)
    lenses: tuple[float, ...] | None = argument(_LENSES, None)
    """The kernel's numbers for each sample of a batch, if they differ. The two above are then the first sample's."""

    @classmethod
    def respelled(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        own, names = super().respelled(arguments), ("camera_matrix", "distortion_coeffs")
        given: list[Any] = [own.get(name) for name in names]
        are_listed = [_is_for_each_sample(*pair) for pair in zip(given, [(4, 9), (4, 5, 8)], strict=True)]
        if not any(are_listed):
            return own
        cameras, coefficients = (
            [check(cls.name, name, entry) for entry in (values if is_listed else [values])]
            for check, name, values, is_listed in zip((_CAMERA, _COEFFICIENTS), names, given, are_listed, strict=True)
        )
        if all(are_listed) and len(cameras) != len(coefficients):
            raise ValueError(
                f"{cls.name}: camera_matrix is for {len(cameras)} samples, distortion_coeffs for {len(coefficients)}"
            )
        count = max(len(cameras), len(coefficients))
        lenses = [_lens(cameras[row % len(cameras)], coefficients[row % len(coefficients)]) for row in range(count)]
        return own | dict(zip(names, (cameras[0], coefficients[0]), strict=True), lenses=lenses, slot=SLOTS)

    def fill(self, frames: Frames) -> None:
        lenses = np.reshape(self.lenses or _lens(self.camera_matrix, self.distortion_coeffs), (-1, _LENS))
        frames.set(*self.chosen_rows("camera_matrix or distortion_coeffs", lenses).T)
        frames.table["arguments"][:, warps.IS_MASK] = self.is_mask(frames.source)


@declare("fish_eye")
class FishEye(Warp):
    """Inside the inscribed ellipse, radius r shows the source at ``(r + 1 - sqrt(1 - r**2)) / 2``."""

    effect = warps.FISH_EYE

    def fill(self, frames: Frames) -> None:
        frames.set(*self.fills(frames.source))
        frames.table["arguments"][:, warps.IS_MASK] = self.is_mask(frames.source)


@declare("pixelate")
class Pixelate(Banded, EffectOperator):
    """Makes each side ``pixelate_percent`` smaller, linearly and without antialiasing, and enlarges it in blocks."""

    effect = warps.PIXELATE

    pixelate_percent: PerSample = argument(checks.real(0, 100), 50.0, per_sample=True)

    def fill(self, frames: Frames) -> None:
        kept = 1 - np.asarray(self.pixelate_percent, np.float64) / 100
        frames.set(*(np.maximum(np.floor(side * kept + 0.5), 1) for side in (frames.width, frames.height)))
        frames.table["arguments"][:, warps.IS_MASK] = frames.source.kind == Kind.MASK


@declare("jitter")
class Jitter(Banded, EffectOperator, Random):
    """Replaces each pixel by a random one of the ``kernel_size`` by ``kernel_size`` around it."""

    effect = warps.JITTER
    per_band = ("fill_value",)

    kernel_size: PerSample = argument(checks.integer(1, 1024), 3, per_sample=True)
    fill_value: tuple[float, ...] | None = argument(checks.optional(COLOUR), None)

    def _fill(self, source: Field) -> tuple[float, ...]:
        return self.per_channel("fill_value", source) if self.fill_value else ()

    def check(self, source: Field) -> None:
        self._fill(source)

    def fill(self, frames: Frames) -> None:
        frames.table["key"] = self.noise_keys()
        frames.set(self.kernel_size, bool(self.fill_value), *self._fill(frames.source))
