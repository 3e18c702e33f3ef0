"""``apply``: any operator by its name in ``fn``, on a batch that is one array."""

import secrets
from collections.abc import Sequence
from typing import Any

import numpy as np

from arraykit.device import Array, as_array, device_of, on_host
from arraykit.memory import TensorPool
from arraykit.ops import checks, eager
from arraykit.ops.declaration import DECLARED, Spec
from arraykit.ops.images import LAYOUT, Axes, ImageOperator
from arraykit.ops.mixing import CLASSES, Mix
from arraykit.ops.operands import OnDevice, beside, operand
from arraykit.ops.passes import Operator
from arraykit.ops.randomness import SEED, Random, hashes
from arraykit.types import Layout

# The functions of `fn` that are another operator, with some arguments set.
_ALIASES: dict[str, tuple[str, dict[str, Any]]] = {
    "brightness_fixed": ("brightness", {}),
    "min_max_normalize": ("percentile_normalize", {"percentiles": (0.0, 100.0)}),
    "nop": ("copy", {}),
    "tensor_add_tensor_float": ("arithmetic", {"operation": "add"}),
    "tensor_mul_scalar_float": ("scalar_arithmetic", {"operation": "multiply"}),
}
_ANY_LAYOUT = checks.choice(Layout)


def _runs_eagerly(kind: type | None) -> bool:
    return kind is not None and issubclass(kind, Operator) and kind.is_eager


def _checked_batches(kind: type[Operator], given: Sequence[Any]) -> list[Array]:
    if len(given) != kind.inputs:
        raise TypeError(f"{kind.name}: it takes {kind.inputs} batch{'es' * (kind.inputs > 1)}, got {len(given)}")
    batches = [operand(batch) for batch in given]
    if any(batch.ndim == 0 for batch in batches):
        raise ValueError(f"{kind.name}: batch must have a first axis of samples, got a scalar")
    if len(kinds := {f"{len(batch)} samples on {device_of(batch)}" for batch in batches}) > 1:
        raise ValueError(f"{kind.name}: the batches must have one length and device, got {' and '.join(sorted(kinds))}")
    return batches


def _soft_labels(mix: Mix, images: Array, layout: Layout, labels: Any, classes: Any) -> Array:
    """``mix`` has been drawn."""
    numbers = on_host(as_array(labels))
    if numbers.shape != (len(images),) or numbers.dtype.kind not in "iu":
        raise ValueError(
            f"{mix.name}: labels must be an integer for each of the {len(images)} samples, got {labels!r:.200}"
        )
    spec, classes = Spec(images.dtype, layout, images.shape[1:]), CLASSES(mix.name, "num_classes", classes)
    if len(images):
        soft = mix.soft_labels(numbers, classes, *spec.shape[Axes.of(spec).sides])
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
    """Runs the operator that ``fn`` calls ``name``, with the arguments of ``fn``, on a batch that is one array.

    An argument that takes a random parameter there takes one value for each sample here. A random operator repeats
    its draws only if it is given a ``seed``. Results of unequal size lie in the corners of their slots, among zeros.
    """
    known, fixed = ("flip_axes", {}) if name == "flip" and "axes" in arguments else _ALIASES.get(name, (name, {}))
    kind: Any = DECLARED.get(known)
    if not _runs_eagerly(kind):
        names = [each for each, declared in DECLARED.items() if _runs_eagerly(declared)]
        raise ValueError(f"apply: name must be one of {', '.join(sorted([*names, *_ALIASES]))}, got {name!r}")
    arguments = {key: value for key, value in kind.respelled(arguments | fixed).items() if value is not None}
    labelling = [arguments.pop(key, None) for key in ("labels", "num_classes")] if issubclass(kind, Mix) else []
    kind.check_names(arguments)
    batches = _checked_batches(kind, [batch, *others])
    check, usual = (LAYOUT, Layout.NHWC) if issubclass(kind, ImageOperator) else (_ANY_LAYOUT, Layout.NONE)
    layout = usual if input_layout is None else check(name, "input_layout", input_layout)
    seed = SEED(name, "seed", arguments.pop("seed")) if issubclass(kind, Random) and "seed" in arguments else None
    values = eager.take_values(kind, len(batches[0]), arguments)
    call = eager.prepare(kind, layout, False, *(part for x in batches for part in (x.dtype, x.shape)), **arguments)
    if call.operator.is_random():
        keys = hashes(secrets.randbits(63) if seed is None else seed, 0, 0, np.arange(len(batches[0]))) >> 33
        values["key"] = keys.astype(np.float64)
    if isinstance(call.operator, Mix):
        soft = _soft_labels(call.operator.drawn(eager.drawing(values)), batches[0], layout, *labelling)
        return call(batches, values, out, pool), soft
    return call(batches, values, out, pool)
