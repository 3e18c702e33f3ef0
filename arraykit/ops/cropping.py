"""Crop, mirror and normalize."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from arraykit.device import Array
from arraykit.kernels.pixels import MAX_CHANNELS, MAX_SIDE
from arraykit.memory import TensorPool
from arraykit.ops import checks, eager
from arraykit.ops.declaration import Spec, Varying, argument, declare
from arraykit.ops.image_pass import LAYOUT, PIXEL_DTYPES, ImageOperator, Stage, channel_count
from arraykit.ops.operands import operand
from arraykit.ops.resizing import SIDE, SIZE
from arraykit.types import Layout

_CHANNELS = range(1, MAX_CHANNELS + 1)
_MEAN = checks.many(checks.real(), _CHANNELS, "a finite number, or one for each channel")
_STD = checks.many(checks.real(1e-30), _CHANNELS, "a positive number, or one for each channel")
_CROP = checks.many(SIDE, [2, 3], f"(height, width), two positive integers up to {MAX_SIDE:,}")
_DTYPE = checks.dtype(PIXEL_DTYPES)


@declare("crop_mirror_normalize")
class CropMirrorNormalize(ImageOperator):
    """A side that is not given is kept whole, and a crop larger than the image shrinks to it."""

    stages = Stage.WINDOW, Stage.ADJUST

    crop: tuple[int, ...] | None = argument(checks.optional(_CROP), None)
    crop_h: int = argument(SIDE, 0)
    crop_w: int = argument(SIDE, 0)
    crop_pos_x: float | Varying = argument(checks.real(0, 1), 0.5, per_sample=True)
    crop_pos_y: float | Varying = argument(checks.real(0, 1), 0.5, per_sample=True)
    mirror: bool | Varying = argument(checks.FLAG, True, per_sample=True)
    mean: tuple[float, ...] = argument(_MEAN, (0.0,))
    std: tuple[float, ...] = argument(_STD, (1.0,))
    output_dtype: np.dtype = argument(_DTYPE, np.dtype("uint8"))

    def validate(self) -> None:
        sides = self.crop_h, self.crop_w
        if self.crop is None or (not any(self.crop) and any(sides)):
            return
        if not all(self.crop[-2:]) or self.crop[:-2] not in ((), (0,), (1,)):
            raise ValueError(f"{self.name}: crop must be {_CROP.expected}, got {self.crop}")
        if any(side not in (0, other) for side, other in zip(sides, self.crop[-2:], strict=True)):
            raise ValueError(
                f"{self.name}: crop is {self.crop}, but crop_h and crop_w are {sides}; give only one of them"
            )

    def result(self, source: Spec) -> Spec:
        result = super().result(source)
        for name, values in (("mean", self.mean), ("std", self.std)):
            if len(values) not in (1, channels := channel_count(source)):
                raise ValueError(
                    f"{self.name}: {name} must have one value, or one for each of the {channels} channels, got {values}"
                )
        return result

    def size(self, table: np.ndarray) -> None:
        height, width = self.crop[-2:] if self.crop and any(self.crop) else (self.crop_h, self.crop_w)
        table["height"] = np.minimum(table["height"], height or MAX_SIDE)
        table["width"] = np.minimum(table["width"], width or MAX_SIDE)

    def place(self, table: np.ndarray, source: Spec, values: Mapping[str, Any]) -> None:
        for corner, position, whole, side in (
            ("top", "crop_pos_y", "resized_height", "height"),
            ("left", "crop_pos_x", "resized_width", "width"),
        ):
            if position in values:
                slack = table[whole] - table[side]
                table[corner] = np.rint(np.multiply(values[position], slack, dtype=np.float32))
        if "mirror" in values:
            table["mirror"] = values["mirror"]
        if "mean" in values:
            table["centre"][:, : channel_count(source)] = self.mean
            table["gain"][:, : channel_count(source)] = 1 / np.array(self.std, np.float32)


def crop_mirror_normalize(
    images: Any,
    crop: tuple[int, int],
    *,
    crop_pos_x: Any = 0.5,
    crop_pos_y: Any = 0.5,
    mirror: Any = False,
    mean: Any = 0.0,
    std: Any = 1.0,
    input_layout: Any = "NHWC",
    output_layout: Any = "NCHW",
    dtype: Any = "float32",
    out: Any = None,
    pool: TensorPool | None = None,
) -> Array:
    """A window of ``crop``, which is (height, width), mirrored left to right if asked, as ``(x - mean) / std``.

    ``images`` is a batch or one image. Positions are shares of the slack, from 0 to 1; they and ``mirror`` are
    one value or one for each sample. On CUDA the work is queued on CuPy's current stream.
    """
    name, images = CropMirrorNormalize.name, operand(images)
    height, width = SIZE(name, "crop", crop)
    layout = LAYOUT(name, "input_layout", input_layout)
    sides = images.shape[-2:] if layout == Layout.NCHW or images.ndim == 2 else images.shape[-3:-1]
    if 2 <= images.ndim <= 4 and (height > sides[0] or width > sides[1]):
        raise ValueError(
            f"{name}: crop must fit in the images, which as {layout.name} are {sides[0]} by {sides[1]}, got {crop}"
        )
    arguments = {
        "crop_h": height, "crop_w": width, "crop_pos_x": crop_pos_x, "crop_pos_y": crop_pos_y, "mirror": mirror,
        "mean": mean, "std": std, "output_layout": output_layout, "output_dtype": _DTYPE(name, "dtype", dtype),
    }  # fmt: skip
    return eager.apply_to_images(CropMirrorNormalize, images, layout, arguments, out, pool)
