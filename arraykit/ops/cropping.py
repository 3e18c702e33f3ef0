"""Crops and flips."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from arraykit.device import Array
from arraykit.fields import Field
from arraykit.kernels.elements import FLOAT32, FLOAT64
from arraykit.kernels.pixels import MAX_CHANNELS, MAX_SIDE, PIXEL_DTYPES
from arraykit.memory import TensorPool
from arraykit.ops import windows
from arraykit.ops.any_image import Banded, require_one_image
from arraykit.ops.core import checks, eager
from arraykit.ops.core.declaration import Bearing, PerSample, argument, declare
from arraykit.ops.core.levels import ScaleChecked, require_pixel_scale, scaled_white, with_white
from arraykit.ops.core.operands import operand
from arraykit.ops.core.pairing import Geometric
from arraykit.ops.core.randomness import Random
from arraykit.ops.core.remembering import remembered
from arraykit.ops.passes.edits import Edits
from arraykit.ops.passes.image import Action, FusedOperator, Revisable
from arraykit.ops.passes.images import COLOUR, LAYOUT, MAX_BANDS, SIDE, SIZE
from arraykit.ops.precision import Precise
from arraykit.types import Layout, OutOfBounds

_STD = checks.many(checks.real(1e-30), range(1, MAX_BANDS + 1), "a positive number, or one for each channel")
_CROP = checks.many(SIDE, [2, 3], f"(height, width), two positive integers up to {MAX_SIDE:,}")
_POLICY = checks.choice([OutOfBounds.ERROR, OutOfBounds.TRIMTOSHAPE])
_DTYPE = checks.dtype(PIXEL_DTYPES)


@declare("flip")
class Flip(Banded, FusedOperator, Geometric):
    """Flips an image left to right where ``horizontal`` is 1, and upside down where ``vertical`` is 1."""

    actions = Action.FLIP

    horizontal: PerSample = argument(checks.FLAG, False, per_sample=True)
    vertical: PerSample = argument(checks.FLAG, False, per_sample=True)

    def record(self, edits: Edits, source: Field) -> None:
        edits.flip(self.horizontal, self.vertical)


class _SizedCrop(Banded, FusedOperator, Geometric):
    actions = Action.WINDOW

    crop: tuple[int, ...] | None = argument(checks.optional(_CROP), None)
    crop_h: int = argument(SIDE, 0)
    crop_w: int = argument(SIDE, 0)
    out_of_bounds_policy: OutOfBounds = argument(
        _POLICY, OutOfBounds.TRIMTOSHAPE, usual=OutOfBounds.ERROR, bearing=Bearing.ERRORS
    )

    @classmethod
    def respelled(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Also refuses a depth over 4. rocAL's programs give an image a depth of 1, or of its number of channels."""
        own = super().respelled(arguments)
        crop = checks.optional(_CROP)(cls.name, "crop", own.get("crop")) or ()
        if (depth := max((*crop[:-2], SIDE(cls.name, "crop_d", own.get("crop_d") or 0)))) > MAX_CHANNELS:
            raise ValueError(
                f"{cls.name}: an image has no depth, but crop_d or the first of crop's three sides is {depth}; "
                "give crop=(height, width), or use fn.slice or fn.random_window for a volume"
            )
        return own

    def validate(self) -> None:
        sides = self.crop_h, self.crop_w
        if self.crop is None or (not any(self.crop) and (any(sides) or isinstance(self, Random))):
            return
        if not all(self.crop[-2:]):
            raise ValueError(f"{self.name}: crop must be {_CROP.expected}, got {self.crop}")
        if any(side not in (0, other) for side, other in zip(sides, self.crop[-2:], strict=True)):
            raise ValueError(
                f"{self.name}: crop is {self.crop}, but crop_h and crop_w are {sides}; give only one of them"
            )

    def sides(self) -> tuple[int, int]:
        """Returns the window's height and width. 0 stands for a whole side."""
        return (self.crop[-2], self.crop[-1]) if self.crop and any(self.crop) else (self.crop_h, self.crop_w)

    def place(self, edits: Edits, position_y: PerSample, position_x: PerSample) -> None:
        """Adds the window to ``edits``, and raises if it must fit but does not."""
        height, width = self.sides()
        must_fit = self.out_of_bounds_policy == OutOfBounds.ERROR and not edits.is_typical
        if must_fit and (small := (edits.height < height) | (edits.width < width)).any():
            raise ValueError(
                f"{self.name}: a crop of {height or 'any height'} by {width or 'any width'} does not fit in an "
                f"image of {edits.height[small][0]} by {edits.width[small][0]}; enlarge it first with resize or "
                "pad, or pass out_of_bounds_policy=types.TRIMTOSHAPE for a smaller crop"
            )
        windows.place(edits, height, width, position_y, position_x)


@declare("center_crop")
class CenterCrop(_SizedCrop):
    """Crops the middle of the image. A height or width that is not given stays whole.

    A depth of up to 4, in ``crop_d`` or as the first of three numbers in ``crop``, is taken for the channels, which all
    stay.
    """

    crop_d: int = argument(SIDE, 1)

    def validate(self) -> None:
        super().validate()
        if not any(self.sides()):
            raise ValueError(f"{self.name}: give crop=(height, width), or crop_h and crop_w")

    def record(self, edits: Edits, source: Field) -> None:
        self.place(edits, 0.5, 0.5)


@declare("crop")
class Crop(_SizedCrop, Random):
    """Crops as ``center_crop`` does, but at a given position, which is 0.5 by default.

    With no size, the height and the width are each drawn from 0.55 to 0.95 of the image's, and a position that is not
    given from 0.01 to 0.99.
    """

    crop_d: int = argument(SIDE, 1)
    crop_pos_x: PerSample = windows.position_argument()
    crop_pos_y: PerSample = windows.position_argument()
    crop_pos_z: float = argument(checks.FRACTION, 0.5)

    def is_random(self) -> bool:
        return not any(self.sides())

    def record(self, edits: Edits, source: Field) -> None:
        sides: Any = self.sides()
        y = x = 0.5
        if self.is_random():
            draws = self.uniform(4).T
            sides = np.maximum(np.rint((0.55 + 0.4 * draws[:2]) * [edits.height, edits.width]), 1)
            y, x = 0.01 + 0.98 * draws[2:]
        y, x = (drawn if given is None else given for given, drawn in ((self.crop_pos_y, y), (self.crop_pos_x, x)))
        if self.is_random():
            windows.place(edits, sides[0], sides[1], y, x)
        else:
            self.place(edits, y, x)


@declare("random_crop")
class RandomCrop(Banded, FusedOperator, Geometric, windows.RandomArea):
    """Crops a random window. Its fraction of the area is drawn uniformly, and its aspect ratio log-uniformly."""

    actions = Action.WINDOW

    crop_area_factor: PerSample = windows.area_argument()
    crop_aspect_ratio: PerSample = windows.ratio_argument()
    crop_pox_x: PerSample = windows.position_argument()
    crop_pox_y: PerSample = windows.position_argument()
    num_attempts: int = argument(windows.ATTEMPTS, 20)

    @classmethod
    def respelled(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """rocAL's has three keywords of ``ssd_random_crop``, which it does not use, since it looks at no box."""
        own = super().respelled(arguments)
        for name in ("all_boxes_above_threshold", "allow_no_crop", "ltrb"):
            checks.FLAG(cls.name, name, own.pop(name, True))
        return own

    def record(self, edits: Edits, source: Field) -> None:
        self.place_randomly(edits, self.crop_area_factor, self.crop_aspect_ratio, self.crop_pox_y, self.crop_pox_x)


class MirrorNormalize(Banded, FusedOperator, Geometric, ScaleChecked, Precise):
    """The mirroring and normalizing that ``crop_mirror_normalize`` and ``resize_mirror_normalize`` share."""

    precise = per_band = "mean", "std"

    mirror: PerSample = argument(checks.FLAG, True, per_sample=True, usual=False)
    mean: tuple[float, ...] = argument(COLOUR, (0.0,))
    std: tuple[float, ...] = argument(_STD, (1.0,))
    output_dtype: np.dtype = argument(_DTYPE, np.dtype("uint8"), usual=FLOAT32)

    def result(self, *sources: Field) -> Field:
        source, result = sources[0], super().result(*sources)
        if self.accompanies(source):
            return result
        require_pixel_scale(self.name, self.stated_white(source), self.mean, "std", self.std)
        only_scales = not any(self.mean) and len(set(self.std)) == 1
        source = source if isinstance(self.white, str) else source._replace(white=self.white)
        return with_white(result, scaled_white(source, 1 / self.std[0]) if only_scales else None)

    def for_band(self, band: int, source: Field) -> Self:
        if self.accompanies(source):
            return self
        for name in self.per_band:
            self.per_channel(name, source)  # which refuses a wrong count
        own = {name: self.exact(name)[band % len(getattr(self, name))] for name in self.per_band}
        # Leaving out ``digits`` makes the new operator work them out for this band.
        others = {name: value for name, value in vars(self).items() if name != "digits"}
        return type(self)(**others | own)

    def mirror_and_normalize(self, edits: Edits, source: Field) -> None:
        edits.flip(self.mirror)
        if self.accompanies(source):
            return
        mean, std = self.per_channel("mean", source), self.per_channel("std", source)
        if source.dtype == FLOAT64:
            mean, std = ((self.exact(name) * len(mean))[: len(mean)] for name in self.precise)
            edits.standardize(mean, std)
        else:
            edits.adjust(mean, tuple(1 / np.array(std, np.float32)))


@declare("crop_mirror_normalize")
class CropMirrorNormalize(MirrorNormalize, _SizedCrop, Revisable):
    """Crops a window, mirrors it where ``mirror`` is 1, and computes ``(x - mean) / std``, by default as float32.

    A ``mean`` and ``std`` on the scale of 0 to 1 are an error for pixels that go up to 255, unless ``white`` is 1.
    """

    actions = Action.WINDOW | Action.FLIP | Action.STEP

    crop_pos_x: PerSample = argument(checks.FRACTION, 0.5, per_sample=True)
    crop_pos_y: PerSample = argument(checks.FRACTION, 0.5, per_sample=True)

    def keeps_shape(self) -> bool:
        return not any(self.sides())

    def record(self, edits: Edits, source: Field) -> None:
        self.place(edits, self.crop_pos_y, self.crop_pos_x)
        self.mirror_and_normalize(edits, source)

    def revise(self, samples: np.ndarray, values: dict[str, np.ndarray]) -> None:
        if "crop_pos_y" in values:
            samples["top"] = windows.corner(values["crop_pos_y"], samples["source_height"] - samples["height"])
        if "crop_pos_x" in values:
            samples["left"] = windows.corner(values["crop_pos_x"], samples["source_width"] - samples["width"])
        if "mirror" in values:
            samples["flips"] = values["mirror"]


@remembered
def _prepare(
    source: np.dtype, shape: tuple[int, ...], crop: Any, mean: Any, std: Any, input_layout: Any, output_layout: Any,
    dtype: Any, white: Any, crop_pos_x: Any, crop_pos_y: Any, mirror: Any,
) -> eager.EagerCall:  # fmt: skip
    name = CropMirrorNormalize.name
    (height, width), layout = SIZE(name, "crop", crop), LAYOUT(name, "input_layout", input_layout)
    require_one_image(name, shape, layout)
    sides = shape[-2:] if layout == Layout.NCHW or len(shape) == 2 else shape[-3:-1]
    if 2 <= len(shape) <= 4 and (height > sides[0] or width > sides[1]):
        raise ValueError(
            f"{name}: crop must fit in the images, which as {layout.name} are {sides[0]} by {sides[1]}, got {crop}"
        )
    return eager.prepare(
        CropMirrorNormalize, layout, len(shape) != 4, source, shape,
        crop_h=height, crop_w=width, crop_pos_x=crop_pos_x, crop_pos_y=crop_pos_y, mirror=mirror,
        mean=mean, std=std, white=white, output_layout=output_layout, output_dtype=_DTYPE(name, "dtype", dtype),
    )  # fmt: skip


def crop_mirror_normalize(
    images: Any,
    crop: tuple[int, int],
    *,
    crop_pos_x: Any = 0.5,
    crop_pos_y: Any = 0.5,
    mirror: Any = False,
    mean: Any = 0.0,
    std: Any = 1.0,
    white: float | str = "auto",
    input_layout: Any = "NHWC",
    output_layout: Any = "NCHW",
    dtype: Any = "float32",
    out: Any = None,
    pool: TensorPool | None = None,
) -> Array:
    """Crops, mirrors and normalizes images in one pass. The result is ``(x - mean) / std``.

    On CUDA the work is queued on CuPy's current stream.

    Args:
        images: A batch or one image, as an array of any library.
        crop: The window's (height, width), which must fit in the images.
        crop_pos_x: Where the window lies, from 0 at the left edge to 1 at the right: one value, or one for each sample.
        crop_pos_y: The same from the top to the bottom.
        mirror: Whether to mirror left to right: one value, or one for each sample.
        mean: One number, or one for each channel, on the pixels' own scale.
        std: The standard deviation, in the same form.
        white: The pixel value of full brightness. For uint8 and uint16, a ``mean`` and ``std`` on the scale of 0 to 1
            are an error unless this is 1.
        input_layout: ``"NHWC"`` or ``"NCHW"``.
        output_layout: The same for the result.
        dtype: The dtype of the result.
        out: An array that receives the result. It must have the result's shape, dtype and device.
        pool: The pool that the result's memory comes from.

    Returns:
        A NumPy or CuPy array on the device of ``images``.

    Example::

        images = np.zeros((2, 256, 256, 3), np.uint8)
        batch = ak.crop_mirror_normalize(images, (224, 224), mirror=[0, 1], mean=[124, 116, 104], std=58)
        assert batch.shape == (2, 3, 224, 224)
    """
    images, varying = operand(images), {"crop_pos_x": crop_pos_x, "crop_pos_y": crop_pos_y, "mirror": mirror}
    values = eager.take_values(CropMirrorNormalize, len(images) if images.ndim == 4 else 1, varying)
    call = _prepare(
        images.dtype, images.shape, crop, mean, std, input_layout, output_layout, dtype, white, *varying.values()
    )
    return call([images], values, out, pool)
