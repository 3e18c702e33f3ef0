"""rocAL's resize, the operators that combine it with a window, and the eager ``resize``."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from arraykit.device import Array
from arraykit.fields import Field
from arraykit.kernels.filters import NEAREST
from arraykit.kernels.pixels import MAX_CHANNELS, MAX_SIDE
from arraykit.memory import TensorPool, outputs
from arraykit.ops import windows
from arraykit.ops.any_image import Banded, looks_like_bands, require_one_image
from arraykit.ops.core import checks, eager
from arraykit.ops.core.declaration import PerSample, argument, declare
from arraykit.ops.core.labels import Interpolating, may_be_labels, refusal
from arraykit.ops.core.operands import operand, result_array
from arraykit.ops.core.remembering import remembered
from arraykit.ops.cropping import MirrorNormalize
from arraykit.ops.passes.edits import Edits
from arraykit.ops.passes.image import Action, FusedOperator
from arraykit.ops.passes.images import FILTERS, INTERPOLATION, LAYOUT, SIDE, SIZE, same_layout
from arraykit.types import Interpolation, Layout, ScalingMode

_DEFAULT, _STRETCH, _NOT_SMALLER, _NOT_LARGER, _MIN_MAX = ScalingMode
_BY_NAME = dict(zip(("nearest", "linear", "cubic", "lanczos", "gaussian"), Interpolation, strict=False))
_NAME = checks.one_of(*_BY_NAME)
_SQUARE_OR_SIZE = checks.many(checks.integer(1, MAX_SIDE), [1, 2], f"one or {SIZE.expected}")


class _Filtered(Banded, FusedOperator, Interpolating):
    interpolation_type: Interpolation = argument(INTERPOLATION, Interpolation.LINEAR_INTERPOLATION)
    antialias: bool = argument(checks.FLAG, True)

    def resample(self, edits: Edits, source: Field, heights: Any, widths: Any) -> None:
        antialias = self.antialias or self.interpolation_type == Interpolation.TRIANGULAR_INTERPOLATION
        edits.resize(
            self.name, heights, widths, NEAREST if self.is_mask(source) else FILTERS[self.interpolation_type], antialias
        )


@declare("resize")
class Resize(_Filtered):
    """Resizes to a width and a height, or by one of them, or by the shorter or the longer side."""

    actions = Action.RESAMPLE

    resize_width: int = argument(SIDE, 0)
    resize_height: int = argument(SIDE, 0)
    resize_shorter: int = argument(SIDE, 0)
    resize_longer: int = argument(SIDE, 0)
    max_size: tuple[int, ...] = argument(checks.many(SIDE, range(3), "[both sides] or [width, height]"), ())
    scaling_mode: ScalingMode = argument(checks.choice(ScalingMode), _DEFAULT)

    def validate(self) -> None:
        given = self.resize_width or self.resize_height, self.resize_shorter, self.resize_longer
        got = f"got {self.resize_width}, {self.resize_height}, {self.resize_shorter} and {self.resize_longer}"
        if self.scaling_mode == _MIN_MAX:
            if given[0] or not all(given[1:]):
                raise ValueError(
                    f"{self.name}: with scaling_mode SCALING_MODE_MIN_MAX, give neither resize_width nor "
                    f"resize_height, and both resize_shorter and resize_longer; {got}"
                )
        elif sum(map(bool, given)) != 1:
            raise ValueError(
                f"{self.name}: give exactly one of resize_width and/or resize_height, resize_shorter, and "
                f"resize_longer; {got}"
            )

    def _sizes(self, source: np.ndarray) -> np.ndarray:
        limits = np.array([[side or np.inf] for side in self.max_size[::-1] or (0,)])
        if self.scaling_mode == _MIN_MAX:
            short, long = source.min(axis=0), source.max(axis=0)
            shorter = np.minimum(self.resize_shorter, np.floor(self.resize_longer * short / long + 0.5))
            sizes = np.minimum(np.floor(source * np.maximum(shorter, 1) / short), self.resize_longer)
            return sizes * np.minimum((limits / sizes).min(axis=0), 1)
        mode = _NOT_SMALLER if self.resize_shorter else _NOT_LARGER if self.resize_longer else self.scaling_mode
        both = self.resize_shorter or self.resize_longer
        wanted = np.array([[both or self.resize_height], [both or self.resize_width]])
        # Each side that is given asks for a scale; multiplying first keeps halves exact.
        scaled = np.stack([source * wanted[axis] / source[axis] for axis in (0, 1) if wanted[axis, 0]])
        if mode in (_DEFAULT, _STRETCH):
            return np.minimum(np.where(wanted > 0, wanted, scaled[0] if mode == _DEFAULT else source), limits)
        sizes = scaled.max(axis=0) if mode == _NOT_SMALLER else scaled.min(axis=0)
        return sizes * np.minimum((limits / sizes).min(axis=0), 1)

    def record(self, edits: Edits, source: Field) -> None:
        self.resample(edits, source, *self._sizes(np.array([edits.height, edits.width], np.float64)))


@declare("resize_mirror_normalize")
class ResizeMirrorNormalize(MirrorNormalize, Resize):
    """Applies ``resize``, and then ``crop_mirror_normalize`` to the whole image."""

    actions = Action.RESAMPLE | Action.FLIP | Action.STEP

    def record(self, edits: Edits, source: Field) -> None:
        super().record(edits, source)
        self.mirror_and_normalize(edits, source)


@declare("roi_resize")
class RoiResize(Resize):
    """Crops a region of ``roi_h`` by ``roi_w`` pixels, and then applies ``resize``."""

    actions = Action.WINDOW | Action.RESAMPLE

    roi_w: int = argument(SIDE, 0)
    roi_h: int = argument(SIDE, 0)
    roi_pos_x: PerSample = argument(checks.FRACTION, 0.0, per_sample=True)
    roi_pos_y: PerSample = argument(checks.FRACTION, 0.0, per_sample=True)

    def record(self, edits: Edits, source: Field) -> None:
        windows.place(edits, self.roi_h, self.roi_w, self.roi_pos_y, self.roi_pos_x)
        super().record(edits, source)


@declare("resize_crop_mirror")
class ResizeCropMirror(Resize):
    """Crops the middle ``crop_h`` by ``crop_w`` pixels, applies ``resize``, and mirrors unless ``mirror`` is 0."""

    actions = Action.WINDOW | Action.RESAMPLE | Action.FLIP

    crop_w: int = argument(SIDE, 0)
    crop_h: int = argument(SIDE, 0)
    mirror: PerSample = argument(checks.FLAG, True, per_sample=True)

    def record(self, edits: Edits, source: Field) -> None:
        windows.place(edits, self.crop_h, self.crop_w, 0.5, 0.5)
        super().record(edits, source)
        edits.flip(self.mirror)


@declare("resize_crop")
class ResizeCrop(Resize, windows.RandomArea):
    """Crops a window as ``random_crop`` does, and then applies ``resize``."""

    actions = Action.WINDOW | Action.RESAMPLE

    crop_area_factor: PerSample = windows.area_argument()
    crop_aspect_ratio: PerSample = windows.ratio_argument()
    x_drift: PerSample = windows.position_argument()
    y_drift: PerSample = windows.position_argument()

    def record(self, edits: Edits, source: Field) -> None:
        self.place_randomly(edits, self.crop_area_factor, self.crop_aspect_ratio, self.y_drift, self.x_drift)
        super().record(edits, source)


@declare("random_resized_crop")
class RandomResizedCrop(_Filtered, windows.RandomArea):
    """Crops a window as ``random_crop`` does, and resizes it to ``size``."""

    actions = Action.WINDOW | Action.RESAMPLE

    size: tuple[int, ...] = argument(_SQUARE_OR_SIZE)
    random_area: PerSample = windows.area_argument()
    random_aspect_ratio: PerSample = windows.ratio_argument()
    output_layout: Layout | None = same_layout()

    @classmethod
    def respelled(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """It also takes rocAL's names, and with those gives NHWC as rocAL does."""
        own = super().respelled(arguments)
        sides = own.pop("resize_height", None), own.pop("resize_width", None)
        for name, of_rocal in (("random_area", "crop_area_factor"), ("random_aspect_ratio", "crop_aspect_ratio")):
            if (value := own.pop(of_rocal, None)) is not None:
                own[name] = value
        if not any(sides):
            return own
        if not all(sides) or own.get("size") is not None:
            raise ValueError(f"{cls.name}: give both resize_height and resize_width, or else size")
        return {"output_layout": Layout.NHWC} | own | {"size": sides}

    def record(self, edits: Edits, source: Field) -> None:
        self.place_randomly(edits, self.random_area, self.random_aspect_ratio)
        self.resample(edits, source, self.size[0], self.size[-1])


def resize_into(out: Array, batch: Array, arguments: dict[str, Any], pool: TensorPool | None = None) -> None:
    """Resizes a batch of channels-last or grey images into ``out``. ``arguments`` are those of ``Resize``."""
    eager.prepare(Resize, Layout.NHWC, False, batch.dtype, batch.shape, **arguments)([batch], {}, out, pool)


@remembered
def _prepare(
    dtype: np.dtype, shape: tuple[int, ...], size: Any, interpolation: Any, antialias: Any, input_layout: Any
) -> tuple[eager.EagerCall | None, dict[str, Any]]:
    """Checks ``resize``'s arguments.

    Returns the prepared call, or None for channels-first images, and those of ``Resize``.
    """
    height, width = SIZE("resize", "size", size)
    arguments = {
        "resize_height": height,
        "resize_width": width,
        "interpolation_type": _BY_NAME[_NAME("resize", "interpolation", interpolation)],
        "antialias": checks.FLAG("resize", "antialias", antialias),
    }
    layout, rank = LAYOUT("resize", "input_layout", input_layout), len(shape)
    require_one_image("resize", shape, layout)
    are_planes = layout == Layout.NCHW and rank in (3, 4) and shape[-3]
    if are_planes and (shape[-3] <= MAX_CHANNELS or looks_like_bands(shape[-3:], layout)):
        return None, arguments
    kept = layout if rank > 2 else Layout.NHWC
    return eager.prepare(Resize, layout, rank != 4, dtype, shape, **arguments, output_layout=kept), arguments


def resize(
    images: Any,
    size: tuple[int, int],
    *,
    interpolation: str | None = None,
    antialias: bool = True,
    input_layout: Any = "NHWC",
    out: Any = None,
    pool: TensorPool | None = None,
) -> Array:
    """Resizes a batch or one image. The layout and the dtype stay, and integers are rounded once, at the end.

    On CUDA the work is queued on CuPy's current stream.

    Args:
        images: An array of any library: four dimensions for a batch, three for one image, or two for one grey image.
        size: The result's (height, width).
        interpolation: ``"nearest"``, ``"linear"``, ``"cubic"``, ``"lanczos"`` or ``"gaussian"``. Labels need
            ``"nearest"``. None means linear, but is an error for a host array that looks like labels.
        antialias: Whether the filter widens as the image shrinks, as Pillow's does.
        input_layout: ``"NHWC"`` or ``"NCHW"``.
        out: An array that receives the result. It must have the result's shape, dtype and device.
        pool: The pool that the result's memory comes from.

    Returns:
        A NumPy or CuPy array on the device of ``images``.

    Example::

        images = np.zeros((2, 300, 400, 3), np.uint8)
        assert ak.resize(images, (150, 200)).shape == (2, 150, 200, 3)
    """
    images = operand(images)
    if interpolation is None:
        interpolation = "linear"
        is_ruled_out = images.shape[-1:] == (3,)  # quickly, for the usual inputs
        if not is_ruled_out and may_be_labels(images, LAYOUT("resize", "input_layout", input_layout)):
            raise refusal("resize", 'pass interpolation="nearest" for labels, or "linear" for anything else')
    call, arguments = _prepare(images.dtype, images.shape, size, interpolation, antialias, input_layout)
    if call:
        return call([images], {}, out, pool)
    # Each plane is an image of its own, which saves interleaving them.
    height, width = arguments["resize_height"], arguments["resize_width"]
    out = result_array("resize", out, (*images.shape[:-2], height, width), images.dtype, images, pool)
    if images.ndim == 3 or (images.flags.c_contiguous and out.flags.c_contiguous):
        pairs = [(images.reshape(-1, *images.shape[-2:]), out.reshape(-1, height, width))]
    else:
        pairs = [(images[:, channel], out[:, channel]) for channel in range(images.shape[1])]
    for planes, results in pairs:
        resize_into(results, planes, arguments, pool)
    return outputs.publish(out)
