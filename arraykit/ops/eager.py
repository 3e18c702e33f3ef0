"""Running declared operators at once, on a batch that is one array."""

import functools
from typing import Any, cast

import numpy as np

from arraykit.device import Array, as_array, device_of, on_host
from arraykit.kernels.cpu.addresses import STREAM_BYTES
from arraykit.kernels.cpu.threads import for_ranges
from arraykit.kernels.pixels import BANDS
from arraykit.memory import TensorPool, outputs
from arraykit.ops.declaration import DECLARED, Declaration, Operator, Spec, Varying
from arraykit.ops.image_pass import LAYOUT, PIXEL_DTYPES, Axes, ImageOperator, ImagePass, ImageWork, passes_for
from arraykit.ops.operands import OnDevice, compact, operand, result_array
from arraykit.ops.passes import ArrayOperator
from arraykit.ops.samples import Buffer, Placement
from arraykit.types import Layout

# Values that can key a cache as they are, and so are checked only when they are new.
_PLAIN = frozenset([bool, int, float, str, Layout, *map(type, PIXEL_DTYPES)])


@functools.cache
def _given(name: str) -> Varying:
    """Stands for the values of the argument of that name."""
    return Varying()


def _per_sample(kind: type[Declaration], name: str, value: Any, count: int) -> np.ndarray:
    values, check = on_host(as_array(value)), kind.arguments()[name].check
    if values.shape != (count,) or values.dtype.kind not in "biuf":
        raise ValueError(
            f"{kind.name}: {name} must be one number, or one for each of the {count} samples, "
            f"got {values.dtype} of shape {values.shape}"
        )
    if values.dtype.kind != "b" and count:  # a check allows a range, or only 0 and 1; NaN sorts last
        ordered = np.sort(values)
        low, high = ordered.item(0), ordered.item(-1)
        above_low = ordered.item(min(ordered.searchsorted(low, "right"), count - 1))
        for value in {low, above_low, high}:
            check(kind.name, name, value)
    return values


@functools.lru_cache(256)
def _declared(kind: Any, *arguments: tuple[str, type, Any]) -> Operator:
    return kind(**{name: value for name, _, value in arguments})


def make(kind: type[Operator], count: int, arguments: dict[str, Any]) -> tuple[Any, dict[Varying, np.ndarray]]:
    """The operator, and the values of the arguments that were given for each of ``count`` samples."""
    values: dict[Varying, np.ndarray] = {}
    declared = kind.arguments()
    key: list[Any] = []
    for name, value in arguments.items():
        if type(value) not in _PLAIN:
            if declared[name].per_sample and (isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0):
                values[_given(name)] = _per_sample(kind, name, value, count)
                value = _given(name)
            elif type(value) in (list, tuple) and all(type(item) is float for item in value):
                value = tuple(value)
            else:
                value = declared[name].check(kind.name, name, value)
        key.append((name, type(value), value))
    return _declared(cast(Any, kind), *key), values


def _fits_kernel(batch: Array, spec: Spec) -> bool:
    """Kernels take any steps between rows, planes and samples, but a row must be contiguous."""
    if batch.flags.c_contiguous:
        return True
    in_row = len(spec.shape) - Axes.of(spec).columns
    row = batch[(0,) * (batch.ndim - in_row)]
    steps = batch.strides[1:-in_row]
    return row.flags.c_contiguous and batch.strides[0] >= 0 and 0 < min(steps) <= max(steps) < 2**31


@functools.lru_cache(64)
def _bound_work(image_pass: ImagePass, count: int, strides: tuple[int, ...], out_strides: tuple[int, ...]) -> ImageWork:
    """With every per-sample argument at 0."""
    work = image_pass.work(np.tile(image_pass.source.shape, (count, 1)), lambda _: np.zeros(count))
    source = Placement.strided(image_pass.source.dtype, np.tile(image_pass.source.shape, (count, 1)), strides)
    work.bind(source, Placement.strided(image_pass.target.dtype, work.shapes, out_strides))
    return work


def _run_pass(image_pass: ImagePass, values: dict[Varying, np.ndarray], batch: Array, out: Array) -> None:
    count = len(batch)
    work = _bound_work(image_pass, count, batch.strides, out.strides)
    if values and image_pass.operators:
        work = work.placed(values.__getitem__)
    source, target = Buffer.of(batch), Buffer.of(out)
    if not isinstance(batch, np.ndarray):
        table = outputs.upload(work.table.view(np.uint8))
        work.on_cuda(source, target, table.data.ptr)
        return
    nbytes, stream = batch.nbytes + out.nbytes, out.nbytes >= STREAM_BYTES
    nbytes *= 4 if image_pass.resamples() else 1  # which is that much slower than memory
    if count >= 8:
        for_ranges(lambda start, stop: work.on_cpu(source, target, start, stop, stream), count, nbytes)
    else:
        for_ranges(lambda *bands: work.on_cpu(source, target, 0, count, stream, bands), BANDS, nbytes)


@functools.lru_cache(256)
def image_passes(operator: ImageOperator, shape: tuple[int, ...], dtype: np.dtype, layout: Layout) -> list[ImagePass]:
    """For samples of that shape. Raises if the operator cannot take them."""
    return passes_for(operator, Spec(dtype, layout, shape))


def run_passes(
    passes: list[ImagePass], values: dict[Varying, np.ndarray], batch: Array, out: Array, pool: TensorPool | None
) -> None:
    if not len(batch):
        return
    with OnDevice(batch):
        for image_pass in passes:
            spec = image_pass.target
            direct = bool(image_pass.operators) and _fits_kernel(out, spec)
            shape = len(batch), *spec.shape
            target = out if direct else outputs.empty(shape, spec.dtype, device_of(out), pool)
            batch = batch if _fits_kernel(batch, image_pass.source) else compact(batch, pool)
            _run_pass(image_pass, values, batch, target)
            batch = target
        if batch is not out:
            out[...] = batch


def apply_to_images(
    kind: type[ImageOperator], images: Any, layout: Any, arguments: dict[str, Any], out: Any, pool: TensorPool | None
) -> Array:
    """``images`` is a batch if it has four dimensions, and otherwise one image."""
    layout, single = LAYOUT(kind.name, "input_layout", layout), images.ndim != 4
    batch = images[None] if single else images
    operator, values = make(kind, len(batch), arguments)
    passes = image_passes(operator, batch.shape[1:], batch.dtype, layout)
    spec = passes[-1].target
    out = result_array(kind.name, out, spec.shape if single else (len(batch), *spec.shape), spec.dtype, images, pool)
    run_passes(passes, values, batch, out[None] if single else out, pool)
    return out


def apply(
    name: str,
    batch: Any,
    *,
    input_layout: Any = "NHWC",
    out: Any = None,
    pool: TensorPool | None = None,
    **arguments: Any,
) -> Array:
    """Runs the operator that ``fn`` calls ``name``, with the arguments of ``fn``, on a batch that is one array.

    An argument that takes a random parameter there takes one value for each sample here.
    """
    operators = {known: kind for known, kind in DECLARED.items() if issubclass(kind, Operator)}
    if name not in operators:
        raise ValueError(f"apply: name must be one of {', '.join(sorted(operators))}, got {name!r}")
    kind, batch = operators[name], operand(batch)
    if unknown := sorted(arguments.keys() - kind.arguments().keys()):
        raise TypeError(f"{name}: there is no argument {unknown[0]!r}; it takes {', '.join(kind.arguments())}")
    if batch.ndim == 0:
        raise ValueError(f"{name}: batch must have a first axis of samples, got a scalar")
    operator, values = make(kind, len(batch), arguments)
    layout = LAYOUT(name, "input_layout", input_layout)
    spec = operator.result(Spec(batch.dtype, layout, batch.shape[1:]))
    out = result_array(name, out, (len(batch), *spec.shape), spec.dtype, batch, pool)
    if isinstance(operator, ArrayOperator):
        operator.run(batch, out)
    else:
        run_passes(image_passes(operator, batch.shape[1:], batch.dtype, layout), values, batch, out, pool)
    return out
