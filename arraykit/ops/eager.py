"""Running declared operators at once, on a batch that is one array."""

import functools
import secrets
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from arraykit.device import Array, as_array, device_of, on_host
from arraykit.kernels.cpu.addresses import STREAM_BYTES
from arraykit.kernels.cpu.threads import for_ranges
from arraykit.kernels.pixels import BANDS, PIXEL_DTYPES
from arraykit.memory import TensorPool, outputs
from arraykit.ops import checks
from arraykit.ops.declaration import DECLARED, Declaration, Spec, Varying
from arraykit.ops.image_pass import Action, ImagePass, ImageWork
from arraykit.ops.images import LAYOUT, Axes, ImageOperator
from arraykit.ops.mixing import CLASSES, Mix
from arraykit.ops.operands import OnDevice, beside, compact, operand, result_array
from arraykit.ops.passes import ArrayPass, ArrayWork, Operator, Pass, Work
from arraykit.ops.randomness import SEED, Random, hashes
from arraykit.ops.samples import Buffer, Placement
from arraykit.types import Interpolation, Layout

# Values that can key a cache as they are, and so are checked only when they are new.
_PLAIN = frozenset([bool, int, float, str, Layout, Interpolation, *map(type, PIXEL_DTYPES)])
# The functions of `fn` that are another operator, with some arguments set.
_ALIASES: dict[str, tuple[str, dict[str, Any]]] = {
    "brightness_fixed": ("brightness", {}),
    "min_max_normalize": ("percentile_normalize", {"percentiles": (0.0, 100.0)}),
    "nop": ("copy", {}),
    "tensor_add_tensor_float": ("arithmetic", {"operation": "add"}),
    "tensor_mul_scalar_float": ("scalar_arithmetic", {"operation": "multiply"}),
}
_ANY_LAYOUT = checks.choice(Layout)

Values = dict[str, np.ndarray]
"""Of the arguments that were given for each sample."""


class _Given(Varying):
    """Stands for the values of the argument of that name."""

    def __init__(self, name: str) -> None:
        self.name = name


_given = functools.cache(_Given)


def _per_sample(kind: type[Declaration], name: str, value: Any, count: int) -> np.ndarray:
    values, check = on_host(as_array(value)), kind.arguments()[name].each
    if values.shape != (count,) or values.dtype.kind not in "biuf":
        raise ValueError(
            f"{kind.name}: {name} must be one number, or one for each of the {count} samples, "
            f"got {values.dtype} of shape {values.shape}"
        )
    if check and values.dtype.kind != "b" and count:  # a check allows a range, or only 0 and 1; NaN sorts last
        ordered = np.sort(values)
        low, high = ordered.item(0), ordered.item(-1)
        above_low = ordered.item(min(ordered.searchsorted(low, "right"), count - 1))
        for value in {low, above_low, high}:
            check(kind.name, name, value)
    return values.astype(np.float64)  # so that no arithmetic on them wraps round


@functools.lru_cache(256)
def _declared(kind: Any, *arguments: tuple[str, type, Any]) -> Operator:
    return kind(**{name: value for name, _, value in arguments})


def _make(kind: type[Operator], count: int, arguments: dict[str, Any]) -> tuple[Any, Values]:
    values: Values = {}
    declared = kind.arguments()
    key: list[Any] = []
    for name, value in arguments.items():
        if type(value) not in _PLAIN:
            check, each, *_ = declared[name]
            # Where a pair is a range, only an array has a value for each sample.
            if each and (getattr(value, "ndim", 0) > 0 or (each is check and isinstance(value, list | tuple))):
                values[name], value = _per_sample(kind, name, value, count), _given(name)
            elif type(value) in (list, tuple) and all(type(item) is float for item in value):
                value = tuple(value)
            else:
                value = check(kind.name, name, value)
        key.append((name, type(value), value))
    return _declared(cast(Any, kind), *key), values


def _fits_kernel(step: Pass, batch: Array, spec: Spec) -> bool:
    """Image kernels take any steps between rows, planes and samples, but a row must be contiguous."""
    if batch.flags.c_contiguous or not isinstance(step.operators[0], ImageOperator):
        return True
    in_row = len(spec.shape) - Axes.of(spec).columns
    row = batch[(0,) * (batch.ndim - in_row)]
    steps = batch.strides[1:-in_row]
    return row.flags.c_contiguous and batch.strides[0] >= 0 and 0 < min(steps) <= max(steps) < 2**31


def _tiled(spec: Spec, count: int) -> np.ndarray:
    return np.tile(np.array(spec.shape, np.int64), (count, 1))


def _work(step: Pass, count: int, draw: Callable[[Any], Any]) -> Work:
    return step.work([_tiled(spec, count) for spec in step.sources], draw)


def _bind(work: Work, step: Pass, strides: Sequence[tuple[int, ...]]) -> Work:
    """``strides`` are those of each source, and then the target's."""
    count, pairs = len(work.shapes), zip(step.sources, strides, strict=False)
    sources = [Placement.strided(spec.dtype, _tiled(spec, count), each) for spec, each in pairs]
    work.bind(sources, Placement.strided(step.target.dtype, work.shapes, strides[-1]))
    return work


@functools.lru_cache(64)
def _bound_work(step: Pass, count: int, *strides: tuple[int, ...]) -> Work:
    """With every per-sample argument at 0."""
    return _bind(_work(step, count, lambda _: np.zeros(count)), step, strides)


def _launch(work: Work, batches: Sequence[Array], out: Array, cost: int) -> None:
    """``cost``: how many times slower than memory it is."""
    sources, target, count = [Buffer.of(batch) for batch in batches], Buffer.of(out), len(out)
    if not isinstance(out, np.ndarray):
        table = outputs.upload(cast(np.ndarray, work.table()))
        work.on_cuda(sources, target, table.data.ptr)
        return
    nbytes, stream = (batches[0].nbytes + out.nbytes) * cost, out.nbytes >= STREAM_BYTES
    if count >= 8 or not work.divisible:
        for_ranges(lambda start, stop: work.on_cpu(sources, target, start, stop, stream), count, nbytes)
    else:
        for_ranges(lambda *bands: work.on_cpu(sources, target, 0, count, stream, bands), BANDS, nbytes)


def _run_pass(
    step: Pass, values: Values, batches: Sequence[Array], pool: TensorPool | None,
    result: Callable[[tuple[int, ...]], Array] | None = None,
) -> Array:  # fmt: skip
    """``result`` gives the array for samples of a shape. By default it is a new one."""
    count, spec, operator = len(batches[0]), step.target, step.operators[0]
    batches = [
        x if _fits_kernel(step, x, source) else compact(x, pool)
        for x, source in zip(batches, step.sources, strict=True)
    ]
    revise = getattr(operator, "revise", None)  # which spares the host a new table
    is_cached = isinstance(operator, ImageOperator) and (revise or not values)
    work = None if is_cached else _work(step, count, lambda given: values[given.name])
    shape = tuple(work.shapes.max(axis=0).tolist()) if work else spec.shape
    out: Array = result(shape) if result else None
    target: Array = out
    if out is None or not _fits_kernel(step, out, spec):
        target = outputs.empty((count, *shape), spec.dtype, device_of(batches[0]), pool)
    strides = [array.strides for array in (*batches, target)]
    if work is None:
        work = _bound_work(step, count, *strides)
        if values and revise:
            work = cast(ImageWork, work).twin()
            revise(work.samples, values)
    elif (_bind(work, step, strides).shapes != shape).any():
        target.fill(0)
    _launch(work, batches, target, 1 if isinstance(step, ImagePass) and Action.RESAMPLE not in step.actions else 4)
    if out is not None and target is not out:
        out[...] = target
    return target if out is None else out


class _Passes(NamedTuple):
    preparations: list[list[Pass]]
    """For each input."""
    passes: list[Pass]


@functools.lru_cache(256)
def _passes(operator: Operator, *sources: Spec) -> _Passes:
    """Raises if the operator cannot take such samples."""
    target = operator.result(*sources)
    preparations = [operator.prepare(source, target) for source in sources]
    prepared = [steps[-1].target if steps else source for steps, source in zip(preparations, sources, strict=True)]
    return _Passes(preparations, operator.passes(prepared, target))


def run(
    kind: type[Operator], batches: list[Array], layout: Layout, arguments: dict[str, Any], out: Any,
    pool: TensorPool | None, single: bool = False,
) -> Array:  # fmt: skip
    """With ``single``, the batches have one sample, and the result has no axis for it."""
    count, first = len(batches[0]), batches[0]
    operator, values = _make(kind, count, arguments)
    preparations, passes = _passes(operator, *(Spec(x.dtype, layout, x.shape[1:]) for x in batches))

    def result(shape: tuple[int, ...]) -> Array:
        nonlocal out
        out = result_array(kind.name, out, shape if single else (count, *shape), passes[-1].target.dtype, first, pool)
        for other in others:
            result_array(kind.name, out, out.shape, out.dtype, other, pool)
        return out[None] if single else out

    others = batches[1:]
    if not count:
        result(passes[-1].target.shape)
    elif isinstance(passes[0], ArrayPass):
        work = cast(ArrayWork, _work(passes[0], count, lambda given: values[given.name]))
        with OnDevice(first):
            work.run(0, result(tuple(work.shapes[0].tolist())), *batches)
    else:
        with OnDevice(first):
            for place, steps in enumerate(preparations):
                for step in steps:
                    batches[place] = _run_pass(step, {}, [batches[place]], pool)
            for step in passes:
                batches = [_run_pass(step, values, batches, pool, result if step is passes[-1] else None)]
    return out


def apply_to_images(
    kind: type[ImageOperator], images: Any, layout: Any, arguments: dict[str, Any], out: Any, pool: TensorPool | None
) -> Array:
    """``images`` is a batch if it has four dimensions, and otherwise one image."""
    layout, single = LAYOUT(kind.name, "input_layout", layout), images.ndim != 4
    return run(kind, [images[None] if single else images], layout, arguments, out, pool, single)


def _checked_batches(kind: type[Operator], given: Sequence[Any]) -> list[Array]:
    if len(given) != kind.inputs:
        raise TypeError(f"{kind.name}: it takes {kind.inputs} batch{'es' * (kind.inputs > 1)}, got {len(given)}")
    batches = [operand(batch) for batch in given]
    if any(batch.ndim == 0 for batch in batches):
        raise ValueError(f"{kind.name}: batch must have a first axis of samples, got a scalar")
    if len(kinds := {f"{len(batch)} samples on {device_of(batch)}" for batch in batches}) > 1:
        raise ValueError(f"{kind.name}: the batches must have one length and device, got {' and '.join(sorted(kinds))}")
    return batches


def _soft_labels(
    kind: type[Mix], images: Array, layout: Layout, arguments: dict[str, Any], labels: Any, classes: Any
) -> Array:
    numbers = on_host(as_array(labels))
    if numbers.shape != (len(images),) or numbers.dtype.kind not in "iu":
        raise ValueError(
            f"{kind.name}: labels must be an integer for each of the {len(images)} samples, got {labels!r:.200}"
        )
    operator, values = _make(kind, len(images), arguments)
    spec, classes = Spec(images.dtype, layout, images.shape[1:]), CLASSES(kind.name, "num_classes", classes)
    if len(images):
        drawn = operator.drawn(lambda given: values[given.name])
        soft = drawn.soft_labels(numbers, classes, *spec.shape[Axes.of(spec).sides])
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
    operators = {known: kind for known, kind in DECLARED.items() if issubclass(kind, Operator) and kind.is_eager}
    known, fixed = ("flip_axes", {}) if name == "flip" and "axes" in arguments else _ALIASES.get(name, (name, {}))
    if (kind := operators.get(known)) is None:
        raise ValueError(f"apply: name must be one of {', '.join(sorted([*operators, *_ALIASES]))}, got {name!r}")
    arguments = {key: value for key, value in kind.respelled(arguments | fixed).items() if value is not None}
    labelling = [arguments.pop(key, None) for key in ("labels", "num_classes")] if issubclass(kind, Mix) else []
    kind.check_names(arguments)
    batches = _checked_batches(kind, [batch, *others])
    check, usual = (LAYOUT, Layout.NHWC) if issubclass(kind, ImageOperator) else (_ANY_LAYOUT, Layout.NONE)
    layout = usual if input_layout is None else check(name, "input_layout", input_layout)
    if issubclass(kind, Random):
        seed = SEED(name, "seed", arguments.pop("seed")) if "seed" in arguments else secrets.randbits(63)
        if _make(kind, len(batches[0]), arguments)[0].is_random():
            arguments["key"] = hashes(seed, 0, 0, np.arange(len(batches[0]))) >> 33
    if issubclass(kind, Mix):
        soft = _soft_labels(kind, batches[0], layout, arguments, *labelling)
        return run(kind, batches, layout, arguments, out, pool), soft
    return run(kind, batches, layout, arguments, out, pool)
