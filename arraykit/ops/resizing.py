"""Linear resizing."""

import dataclasses
from typing import Any

import numpy as np

from arraykit.device import Array
from arraykit.kernels.pixels import MAX_CHANNELS, MAX_SIDE
from arraykit.memory import TensorPool
from arraykit.ops import checks, eager
from arraykit.ops.declaration import argument, declare
from arraykit.ops.image_pass import LAYOUT, ImageOperator, Stage
from arraykit.ops.operands import operand, result_array
from arraykit.types import Interpolation, Layout, ScalingMode

SIZE = checks.many(checks.integer(1, MAX_SIDE), [2], f"two positive integers up to {MAX_SIDE:,}")
SIDE = checks.integer(0, MAX_SIDE)

_LINEAR, _TRIANGULAR = Interpolation.LINEAR_INTERPOLATION, Interpolation.TRIANGULAR_INTERPOLATION
_DEFAULT, _STRETCH, _NOT_SMALLER, _NOT_LARGER, _ = ScalingMode
_INTERPOLATION = checks.one_of("linear")


def _set_size(owner: str, table: np.ndarray, heights: Any, widths: Any) -> None:
    """Rounds half up, to at least one pixel."""
    for side, sizes in (("height", heights), ("width", widths)):
        sizes = np.maximum(np.floor(sizes + 0.5), 1)
        if sizes.max() > MAX_SIDE:
            raise ValueError(f"{owner}: a result's {side} would be {sizes.max():,.0f}, over {MAX_SIDE:,}; set max_size")
        table[f"resized_{side}"] = table[side] = sizes


@declare("resize")
class Resize(ImageOperator):
    stages = Stage.RESAMPLE, Stage.RESAMPLE

    resize_width: int = argument(SIDE, 0)
    resize_height: int = argument(SIDE, 0)
    resize_shorter: int = argument(SIDE, 0)
    resize_longer: int = argument(SIDE, 0)
    max_size: tuple[int, ...] = argument(checks.many(SIDE, range(3), "[both sides] or [width, height]"), ())
    scaling_mode: ScalingMode = argument(checks.choice([_DEFAULT, _STRETCH, _NOT_SMALLER, _NOT_LARGER]), _DEFAULT)
    interpolation_type: Interpolation = argument(checks.choice([_LINEAR, _TRIANGULAR]), _LINEAR)
    antialias: bool = argument(checks.FLAG, True)

    def validate(self) -> None:
        if sum(map(bool, (self.resize_width or self.resize_height, self.resize_shorter, self.resize_longer))) != 1:
            raise ValueError(
                "resize: give exactly one of resize_width and/or resize_height, resize_shorter, and resize_longer; "
                f"got {self.resize_width}, {self.resize_height}, {self.resize_shorter} and {self.resize_longer}"
            )

    def antialiases(self) -> bool:
        return self.antialias or self.interpolation_type == _TRIANGULAR

    def size(self, table: np.ndarray) -> None:
        source = np.stack([table["height"], table["width"]]).astype(np.float64)
        mode = _NOT_SMALLER if self.resize_shorter else _NOT_LARGER if self.resize_longer else self.scaling_mode
        both = self.resize_shorter or self.resize_longer
        wanted = np.array([[both or self.resize_height], [both or self.resize_width]])
        limits = np.array([[side or np.inf] for side in self.max_size[::-1] or (0,)])
        # Each side that is given asks for a scale; multiplying first keeps halves exact.
        scaled = np.stack([source * wanted[axis] / source[axis] for axis in (0, 1) if wanted[axis, 0]])
        if mode in (_DEFAULT, _STRETCH):
            sizes = np.minimum(np.where(wanted > 0, wanted, scaled[0] if mode == _DEFAULT else source), limits)
        else:
            sizes = scaled.max(axis=0) if mode == _NOT_SMALLER else scaled.min(axis=0)
            sizes *= np.minimum((limits / sizes).min(axis=0), 1)
        _set_size(self.name, table, *sizes)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Shrink(ImageOperator):
    """Makes an image fit within a size, keeping its proportions. One that fits is left as it is."""

    name = "shrink"
    stages = Stage.RESAMPLE, Stage.RESAMPLE

    max_height: int = argument(checks.integer(1, MAX_SIDE))
    max_width: int = argument(checks.integer(1, MAX_SIDE))

    def antialiases(self) -> bool:
        return True

    def size(self, table: np.ndarray) -> None:
        scale = np.minimum(np.minimum(self.max_height / table["height"], self.max_width / table["width"]), 1)
        _set_size(self.name, table, table["height"] * scale, table["width"] * scale)


def resize(
    images: Any,
    size: tuple[int, int],
    *,
    interpolation: str = "linear",
    antialias: bool = True,
    input_layout: Any = "NHWC",
    out: Any = None,
    pool: TensorPool | None = None,
) -> Array:
    """A batch, or one image, resized to ``size``, which is (height, width). Layout and dtype stay.

    With ``antialias`` the filter widens as the image shrinks, as in Pillow; without it there are two taps an
    axis. Integers are rounded once, at the end. On CUDA the work is queued on CuPy's current stream.
    """
    height, width = SIZE("resize", "size", size)
    _INTERPOLATION("resize", "interpolation", interpolation)
    images, layout = operand(images), LAYOUT("resize", "input_layout", input_layout)
    arguments = {"resize_height": height, "resize_width": width, "antialias": antialias}
    if layout == Layout.NHWC or images.ndim not in (3, 4) or not 1 <= images.shape[-3] <= MAX_CHANNELS:
        arguments["output_layout"] = layout if images.ndim > 2 else Layout.NHWC
        return eager.apply_to_images(Resize, images, layout, arguments, out, pool)
    # Each plane is an image of its own, which saves interleaving them.
    operator, _ = eager.make(Resize, 1, arguments)
    passes = eager.image_passes(operator, images.shape[-2:], images.dtype, Layout.NHWC)
    out = result_array("resize", out, (*images.shape[:-2], height, width), images.dtype, images, pool)
    if images.ndim == 3 or (images.flags.c_contiguous and out.flags.c_contiguous):
        pairs = [(images.reshape(-1, *images.shape[-2:]), out.reshape(-1, height, width))]
    else:
        pairs = [(images[:, channel], out[:, channel]) for channel in range(images.shape[1])]
    for planes, results in pairs:
        eager.run_passes(passes, {}, planes, results, pool)
    return out
