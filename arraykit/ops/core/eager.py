"""Eager calls: running a declared operator at once, without a pipeline, on batches that are one array each."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from arraykit.device import Array, device_of, on_host
from arraykit.fields import Field
from arraykit.kernels.cpu.addresses import STREAM_BYTES
from arraykit.kernels.cpu.threads import for_ranges
from arraykit.kernels.pixels import BANDS
from arraykit.locks import cached_property
from arraykit.memory import TensorPool, outputs
from arraykit.memory.foreign import as_array
from arraykit.ops.core.declaration import Declaration, Draw, Varying
from arraykit.ops.core.operands import OnDevice, compact, result_array
from arraykit.ops.core.remembering import remembered
from arraykit.ops.core.samples import Buffer, Placement, contiguous_strides
from arraykit.ops.passes.base import ArrayPass, ArrayWork, Copy, Operator, Pass, Work
from arraykit.ops.passes.clips import FramesPass, suited_to
from arraykit.ops.passes.image import Action, ImagePass, ImageWork, Revisable
from arraykit.ops.passes.images import Axes, ImageOperator
from arraykit.types import Layout

Values = dict[str, np.ndarray]
"""The arguments that were given with a value for each sample, by name."""


class _Given(Varying):
    """A placeholder for the values of the argument ``name``."""

    def __init__(self, name: str) -> None:
        self.name = name


_given = functools.cache(_Given)


def drawing(values: Values) -> Draw:
    """Returns the ``Draw`` that looks each placeholder up in ``values``."""
    return lambda given: values[cast(_Given, given).name]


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


def take_values(kind: type[Declaration], count: int, arguments: dict[str, Any]) -> Values:
    """Checks and returns the arguments that have a value for each of ``count`` samples.

    In ``arguments`` they are replaced by placeholders, so that one prepared call serves any values.
    """
    values, declared = {}, kind.arguments()
    for name, value in arguments.items():
        if type(value) in (float, int, bool) or not (each := declared[name].each):
            continue
        # Where a pair is a range, only an array has a value for each sample.
        if getattr(value, "ndim", 0) > 0 or (each is declared[name].check and isinstance(value, list | tuple)):
            values[name], arguments[name] = _per_sample(kind, name, value, count), _given(name)
    return values


def _fits_kernel(step: Pass, batch: Array, field: Field) -> bool:
    """Returns whether the pass can take ``batch`` without a copy.

    Image kernels take any strides between rows, planes and samples, but a row must be contiguous.
    """
    if batch.flags.c_contiguous:
        return True
    if isinstance(step, ArrayPass | FramesPass):  # the first makes views of a plain buffer, and frames may take any
        return False
    if not isinstance(step.operators[0], ImageOperator):
        return True
    in_row = len(field.shape) - Axes.of(field).columns
    row = batch[(0,) * (batch.ndim - in_row)]
    steps = batch.strides[1:-in_row]
    return row.flags.c_contiguous and batch.strides[0] >= 0 and 0 < min(steps) <= max(steps) < 2**31


def _tiled(field: Field, count: int) -> np.ndarray:
    return np.tile(np.array(field.shape, np.int64), (count, 1))


class _Launcher:
    """Runs a pass on ``count`` samples, and keeps its tables unless they depend on the values for each sample."""

    def __init__(self, step: Pass, count: int) -> None:
        self.step, self._count, operator = step, count, step.operators[0]
        is_revisable = isinstance(step, ImagePass) and operator.when is None
        self._revisable = operator if isinstance(operator, Revisable) and is_revisable else None
        self.is_kept = isinstance(operator, ImageOperator) and bool(self._revisable or not any(operator.varying()))
        self._kept: tuple[list[tuple[int, ...]], Work] | None = None  # with the strides that it is bound to
        is_quick = isinstance(step, ImagePass) and Action.RESAMPLE not in step.actions
        self._cost = 1 if is_quick else 4  # how many times slower than memory it is

    def _sources(self, batches: Sequence[Array]) -> Sequence[Field]:
        """Returns the pass's source fields, with the shapes of ``batches`` if any are given.

        After a random crop those shapes differ from the typical ones.
        """
        pairs = zip(self.step.sources, batches, strict=False)
        return [field._replace(shape=batch.shape[1:]) for field, batch in pairs] or self.step.sources

    def work(self, draw: Draw, batches: Sequence[Array] = ()) -> Work:
        return self.step.work([_tiled(field, self._count) for field in self._sources(batches)], draw)

    def _bound(self, work: Work, strides: Sequence[tuple[int, ...]], batches: Sequence[Array] = ()) -> Work:
        """Binds ``work`` to arrays with these ``strides``: those of each source, and then the target's."""
        pairs = zip(self._sources(batches), strides, strict=False)
        sources = [Placement.strided(field.dtype, _tiled(field, self._count), each) for field, each in pairs]
        work.bind(sources, Placement.strided(self.step.target.dtype, work.shapes, strides[-1]))
        return work

    def _revised(self, work: Work, values: Values) -> Work:
        if values and self._revisable:
            work = twin = cast(ImageWork, work).twin()
            self._revisable.revise(twin.samples, values)
        return work

    def _kept_work(self, strides: list[tuple[int, ...]]) -> Work:
        if (kept := self._kept) is None or kept[0] != strides:
            kept = self._kept = strides, self._bound(self.work(lambda _: np.zeros(self._count)), strides)
        return kept[1]

    @cached_property
    def _contiguous_work(self) -> Work:
        fields = *self.step.sources, self.step.target
        return self._kept_work([contiguous_strides(field.dtype, field.shape) for field in fields])

    def _launch(self, work: Work, batches: Sequence[Array], out: Array) -> None:
        sources, target, count = [*map(Buffer.of, batches)], Buffer.of(out), self._count
        if not isinstance(out, np.ndarray):
            table = None if (rows := work.table()) is None else outputs.upload(rows)
            work.on_cuda(sources, target, 0 if table is None else table.data.ptr)
            return
        nbytes, stream = (batches[0].nbytes + out.nbytes) * self._cost, out.nbytes >= STREAM_BYTES
        if count >= 8 or not work.divisible:
            for_ranges(lambda start, stop: work.on_cpu(sources, target, start, stop, stream), count, nbytes)
        else:
            for_ranges(lambda *bands: work.on_cpu(sources, target, 0, count, stream, bands), BANDS, nbytes)

    def launch_contiguous(self, batches: Sequence[Array], values: Values, out: Array) -> None:
        """Runs the pass on contiguous arrays with the kept tables. ``is_kept`` must be true."""
        self._launch(self._revised(self._contiguous_work, values), batches, out)

    def __call__(
        self, batches: list[Array], values: Values, pool: TensorPool | None,
        result: Callable[[tuple[int, ...]], Array] | None = None,
    ) -> Array:  # fmt: skip
        """Runs the pass. ``result`` gives the target for samples of a shape; by default it is a new array."""
        step, field, strides = self.step, self.step.target, []
        for place, source in enumerate(step.sources):
            if not _fits_kernel(step, batches[place], source):
                batches[place] = compact(batches[place], pool)
            strides.append(batches[place].strides)
        work = None if self.is_kept else self.work(drawing(values), batches)
        shape = tuple(work.shapes.max(axis=0).tolist()) if work else field.shape
        target = out = result(shape) if result else None
        if target is None or not _fits_kernel(step, target, field):
            target = outputs.empty((self._count, *shape), field.dtype, device_of(batches[0]), pool)
        strides.append(target.strides)
        if work is None:
            work = self._revised(self._kept_work(strides), values)
        elif (self._bound(work, strides, batches).shapes != shape).any():
            target.fill(0)
        self._launch(work, batches, target)
        if out is not None and target is not out:
            out[...] = target
        return target if out is None else out


class EagerCall:
    """An operator's passes, prepared for batches of ``count`` samples of one dtype and shape.

    Making it raises ``ValueError`` if the operator cannot take such samples. Calling it runs the passes.
    """

    def __init__(self, operator: Operator, count: int, single: bool, *sources: Field) -> None:
        """With ``single`` there is one sample, and the arrays have no axis for it."""
        self.operator, self._count, self._single = operator, count, single
        suited = suited_to(operator, sources)
        self._target, self._preparations, prepared = suited.checked_result(*sources), [], list(sources)
        for place, source in enumerate(sources):
            for step in suited.prepare(source, self._target):
                self._preparations.append((place, _Launcher(step, count)))
                prepared[place] = step.target
        passes = suited.passes(prepared, self._target) or Copy().passes(prepared, self._target)
        *self._earlier, self._last = (_Launcher(step, count) for step in passes)
        self._is_one_launch = count > 0 and len(sources) == 1 and not (self._preparations or self._earlier)
        self._is_one_launch &= self._last.is_kept
        self._shape = self._target.shape if single else (count, *self._target.shape)

    def __call__(self, inputs: Sequence[Array], values: Values, out: Any, pool: TensorPool | None) -> Array:
        if not (self._is_one_launch and out is None and (x := inputs[0]).flags.c_contiguous):
            return self._run(inputs, values, out, pool)
        with OnDevice(x):  # the usual case, in half the host's time
            out = outputs.empty(self._shape, self._target.dtype, device_of(x), pool)
            self._last.launch_contiguous(inputs, values, out)
        return out

    def _run(self, inputs: Sequence[Array], values: Values, out: Any, pool: TensorPool | None) -> Array:
        def result(shape: tuple[int, ...]) -> Array:
            nonlocal out
            for x in inputs:
                whole = shape if self._single else (self._count, *shape)
                out = result_array(self.operator.name, out, whole, self._target.dtype, x, pool)
            return out[None] if self._single else out

        batches = [x[None] for x in inputs] if self._single else [*inputs]
        with OnDevice(inputs[0]):
            if not self._count:
                result(self._target.shape)
                return outputs.publish(out)
            for place, launcher in self._preparations:
                batches[place] = launcher([batches[place]], {}, pool)
            for launcher in self._earlier:
                batches = [launcher(batches, values, pool)]
            if isinstance(self._last.step, ArrayPass):
                work = cast(ArrayWork, self._last.work(drawing(values), batches))
                work.run(0, result(tuple(work.shapes[0].tolist())), *batches)
            else:
                self._last(batches, values, pool, result)
        return outputs.publish(out)


_call = functools.lru_cache(64)(EagerCall)


@remembered
def prepare(kind: type[Operator], layout: Layout, single: bool, /, *inputs: Any, **arguments: Any) -> EagerCall:
    """Returns the ``EagerCall`` of ``kind(**arguments)``. ``inputs`` are the dtype and the shape of each input in turn.

    The call of a random operator needs ``"key"`` among its values.
    """
    operator, shapes = kind(**arguments), [(1, *shape) if single else shape for shape in inputs[1::2]]
    if operator.is_random():
        operator = operator.replaced(key=_given("key"))
    sources = (Field(dtype, layout, shape[1:]) for dtype, shape in zip(inputs[::2], shapes, strict=True))
    return _call(operator, shapes[0][0], single, *sources)
