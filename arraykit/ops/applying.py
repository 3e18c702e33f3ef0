"""``apply``, which runs any operator by its name in ``fn`` on a batch that is one array."""

import secrets
from collections.abc import Sequence
from typing import Any

import numpy as np

from arraykit.device import Array, device_of, on_host
from arraykit.fields import Field
from arraykit.kernels.pixels import MAX_CHANNELS
from arraykit.memory import TensorPool
from arraykit.memory.foreign import as_array
from arraykit.ops.combining import is_negation
from arraykit.ops.core import checks, eager
from arraykit.ops.core.declaration import DECLARED
from arraykit.ops.core.labels import Interpolating, may_be_labels
from arraykit.ops.core.operands import OnDevice, beside, operand
from arraykit.ops.core.pairing import Geometric, refuse_lone_mask_fill
from arraykit.ops.core.randomness import SEED, Random, hashes
from arraykit.ops.core.slots import SLOTS
from arraykit.ops.mixing import CLASSES, Mix
from arraykit.ops.passes.base import Operator
from arraykit.ops.passes.images import FRAME_LAYOUTS, Axes, ImageOperator
from arraykit.types import Layout

# The functions of `fn` that are another operator, with some arguments set.
_ALIASES: dict[str, tuple[str, dict[str, Any]]] = {
    "brightness_fixed": ("brightness", {}),
    "jpeg_compression_distortion": ("jpeg_compression", {}),
    "lut": ("invert", {}),
    "min_max_normalize": ("percentile_normalize", {"percentiles": (0.0, 100.0)}),
    "nop": ("copy", {}),
    "tensor_add_tensor_float": ("arithmetic", {"operation": "add"}),
    "tensor_mul_scalar_float": ("scalar_arithmetic", {"operation": "multiply"}),
}
# The defaults that those of rocAL's have, where they are not the operator's.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "jpeg_compression_distortion": {"quality": 75, "output_layout": Layout.NHWC},
    "lut": {"output_layout": Layout.NHWC},
}
_ANY_LAYOUT = checks.choice(Layout)
_IMAGE_LAYOUT = checks.choice([Layout.NHWC, Layout.NCHW, Layout.NHW, *FRAME_LAYOUTS])


def _runs_eagerly(kind: type | None) -> bool:
    return kind is not None and issubclass(kind, Operator) and kind.is_eager


def _is_one_image(kind: type[Operator], x: Array, layout: Layout | None) -> bool:
    """Returns whether ``x`` is one image and not a batch, and raises if it could be either.

    ``layout`` is the user's ``input_layout``, or None if there was none.
    """
    if layout in FRAME_LAYOUTS:
        if x.ndim not in (4, 5):
            raise ValueError(f"{kind.name}: one clip has four axes, and a batch of them five, got shape {x.shape}")
        return x.ndim == 4
    if not issubclass(kind, ImageOperator):
        has_axes = issubclass(kind, Geometric) or kind.arguments().keys() & {"axes", "channel_axis"}
        if has_axes and layout is None and x.ndim == 3 and x.dtype == np.uint8 and x.shape[2] in (3, 4):
            raise ValueError(
                f"{kind.name}: batch is uint8 of shape {x.shape}, which looks like one image, but its first axis would "
                'be taken for samples; pass image[None], or input_layout="NONE" if it is a batch'
            )
        return False
    if x.ndim != 3 or layout == Layout.NHW:
        return x.ndim == 2
    if layout is None and len(x) in (3, 4) and x.shape[2] > MAX_CHANNELS:
        raise ValueError(
            f'{kind.name}: batch has shape {x.shape}; pass input_layout="NCHW" if that is one image, or "NHW" if it is '
            f"{len(x)} grey ones"
        )
    return bool(x.shape[0 if layout == Layout.NCHW else 2] <= MAX_CHANNELS)


def _checked_batches(kind: type[Operator], batches: Sequence[Array]) -> Sequence[Array]:
    if any(batch.ndim == 0 for batch in batches):
        raise ValueError(f"{kind.name}: batch must have a first axis of samples, got a scalar")
    if len(kinds := {f"{len(batch)} samples on {device_of(batch)}" for batch in batches}) > 1:
        raise ValueError(f"{kind.name}: the batches must have one length and device, got {' and '.join(sorted(kinds))}")
    return batches


def _check_labels(operator: Operator, x: Array, layout: Layout) -> None:
    if isinstance(operator, Interpolating) and operator.refuses_labels and may_be_labels(x, layout):
        operator.check_labels(Field(x.dtype, layout, x.shape), suspected=True)


def _soft_labels(mix: Mix, images: Array, layout: Layout, labels: Any, classes: Any) -> Array:
    """Returns the mixed labels, on the device of ``images``. The arguments of ``mix`` have been drawn."""
    numbers = on_host(as_array(labels))
    if numbers.shape != (len(images),) or numbers.dtype.kind not in "iu":
        raise ValueError(
            f"{mix.name}: labels must be an integer for each of the {len(images)} samples, got {labels!r:.200}"
        )
    field, classes = Field(images.dtype, layout, images.shape[1:]), CLASSES(mix.name, "num_classes", classes)
    if len(images):
        soft = mix.soft_labels(numbers, classes, *field.shape[Axes.of(field).sides])
    else:
        soft = np.empty((0, classes), np.float32)
    with OnDevice(images):
        return beside(soft, images)


def apply(
    name: str,
    batch: Any,
    *others: Any,
    input_layout: Any = None,
    out: Any = None,
    pool: TensorPool | None = None,
    **arguments: Any,
) -> Any:
    """Runs one operator of ``fn`` at once, without a pipeline, on a batch that is one array.

    An image operator also takes one image, and then gives one. Three dimensions are one image if ``input_layout``
    leaves it at most 4 channels. On CUDA the work is queued on CuPy's current stream.

    Args:
        name: The operator's name in ``fn``, such as ``"rotate"``.
        batch: An array of any library, whose first axis is the samples.
        *others: The further batches of an operator that takes several, such as ``blend``.
        input_layout: The layout of ``batch``, which for images is ``"NHWC"`` by default. ``"NHW"`` is a batch of grey
            images. ``"NFHWC"`` and ``"NFCHW"`` are a batch of clips or one clip, whose frames all get the same draws.
        out: An array that receives the result. It must have the result's shape, dtype and device.
        pool: The pool that the result's memory comes from.
        **arguments: The operator's keywords in ``fn``. One that takes a parameter there takes a value for each sample
            here. A random operator repeats its draws only if it is given a ``seed``.

    Returns:
        A NumPy or CuPy array on the device of ``batch``. Results of unequal size start at index 0 of their slots, and
        are padded with zeros. ``mixup`` and ``cutmix`` take ``labels`` and ``num_classes``, and return images and
        labels.

    Example::

        images = np.zeros((4, 32, 32, 3), np.uint8)
        rotated = ak.ops.apply("rotate", images, angle=[0, 10, 20, 30])
    """
    known, fixed = ("flip_axes", {}) if name == "flip" and "axes" in arguments else _ALIASES.get(name, (name, {}))
    if name == "bitwise_ops" and is_negation(arguments.get("op")):
        known, fixed, others = "bitwise_not", {"op": None}, ()
    kind: Any = DECLARED.get(known)
    if not _runs_eagerly(kind):
        names = [each for each, declared in DECLARED.items() if _runs_eagerly(declared)]
        raise ValueError(f"apply: name must be one of {', '.join(sorted([*names, *_ALIASES]))}, got {name!r}")
    arguments = kind.respelled(_DEFAULTS.get(name, {}) | arguments | fixed)
    arguments = {key: value for key, value in arguments.items() if value is not None}
    labelling = [arguments.pop(key, None) for key in ("labels", "num_classes")] if issubclass(kind, Mix) else []
    kind.check_names(arguments)
    refuse_lone_mask_fill(name, arguments)
    if 1 + len(others) != kind.inputs:
        raise TypeError(f"{kind.name}: it takes {kind.inputs} batch{'es' * (kind.inputs > 1)}, got {1 + len(others)}")
    inputs = [operand(x) for x in (batch, *others)]
    check, usual = (_IMAGE_LAYOUT, Layout.NHWC) if issubclass(kind, ImageOperator) else (_ANY_LAYOUT, Layout.NONE)
    given_layout = checks.optional(check)(name, "input_layout", input_layout)
    layout, single = usual if given_layout is None else given_layout, _is_one_image(kind, inputs[0], given_layout)
    if single and kind.mixes:
        raise ValueError(f"{name}: it mixes the images of a batch, got one image of shape {inputs[0].shape}")
    batches = _checked_batches(kind, [x[None] for x in inputs] if single else inputs)
    seed = SEED(name, "seed", arguments.pop("seed")) if issubclass(kind, Random) and "seed" in arguments else None
    if arguments.get("slot") is SLOTS:
        arguments["slot"] = np.arange(len(batches[0]))
    values = eager.take_values(kind, len(batches[0]), arguments)
    call = eager.prepare(kind, layout, single, *(part for x in inputs for part in (x.dtype, x.shape)), **arguments)
    _check_labels(call.operator, inputs[0], FRAME_LAYOUTS.get(layout, layout))
    if call.operator.is_random():
        keys = hashes(secrets.randbits(63) if seed is None else seed, 0, 0, np.arange(len(batches[0]))) >> 33
        values["key"] = keys.astype(np.float64)
    if isinstance(call.operator, Mix):
        soft = _soft_labels(call.operator.drawn(eager.drawing(values)), batches[0], layout, *labelling)
        return call(inputs, values, out, pool), soft
    return call(inputs, values, out, pool)
