"""What the operators that filter a volume share: finding its axes, and running them for one sample at a time."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from arraykit.device import Array, address_of, device_of
from arraykit.fields import Field
from arraykit.kernels import cuda
from arraykit.kernels.cpu.threads import for_ranges
from arraykit.kernels.cpu.volumes import filter_volume
from arraykit.kernels.pixels import MAX_SIDE
from arraykit.kernels.volumes import JOB, MAX_VOXELS, Filter
from arraykit.memory import outputs
from arraykit.ops.core.axes import spatial_axes
from arraykit.ops.core.declaration import Draw
from arraykit.ops.core.operands import beside, compact
from arraykit.ops.core.pairing import Geometric
from arraykit.ops.core.samples import Buffer, Placement, Room, Windows
from arraykit.ops.passes.base import WHOLE, Operator, Pass, Work, require_real
from arraykit.tasks import Late, Task


def volume_axes(owner: str, source: Field) -> list[int]:
    """Returns the three spatial axes of a volume. A fourth axis is its channels, which by default come first."""
    if len(source.shape) not in (3, 4):
        raise ValueError(
            f"{owner}: the input must be a volume, of three axes or of those and channels, got shape {source.shape}"
        )
    return [0, 1, 2] if len(source.shape) == 3 else spatial_axes(source)[-3:]


class VolumeOperator(Operator):
    """An operator that computes each volume by itself, with a few kernel launches.

    A subclass implements ``compute``, which the pass calls for each sample, and also ``sides`` if it changes the size.
    """

    triples: ClassVar[Mapping[str, str]] = {}
    """Maps each keyword of ``fn`` that has a value for each axis to the stem of the three arguments that store it."""

    @classmethod
    def respelled(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        own = super().respelled(arguments)
        for name, stem in cls.triples.items():
            if (given := own.pop(name, None)) is None:
                continue
            values = given if isinstance(given, list | tuple) else [given] * 3
            if len(values) != 3:
                raise ValueError(f"{cls.name}: {name} must be one value, or one for each of 3 axes, got {given!r:.200}")
            own |= {f"{stem}_{axis}": value for axis, value in enumerate(values)}
        return own

    def triple(self, stem: str) -> np.ndarray:
        """Returns the arguments ``stem_0``, ``stem_1`` and ``stem_2`` as one array."""
        return np.array([getattr(self, f"{stem}_{axis}") for axis in range(3)], np.float64)

    def for_sample(self, shapes: Sequence[np.ndarray]) -> Self:
        """The operator for a sample whose further inputs have these shapes."""
        return self

    def sides(self, sides: np.ndarray) -> np.ndarray:
        """Returns the depth, height and width of one result, given those of its source."""
        return sides

    def compute(self, out: Array, x: Array) -> None:
        """Computes ``out`` from one sample ``x``. Both are (channels, depth, height, width).

        The varying arguments have that sample's values.
        """
        raise NotImplementedError

    def result(self, *sources: Field) -> Field:
        source = sources[0]
        require_real(self.name, source.dtype)
        axes, shape = volume_axes(self.name, source), np.array(source.shape)
        shape[axes] = np.minimum(self.sides(shape[axes]), MAX_SIDE + 1)
        return source._replace(shape=tuple(shape.tolist()))

    def passes(self, sources: Sequence[Field], target: Field) -> list[Pass]:
        return [_VolumePass([self], sources, target)]


class _VolumePass(Pass):
    operators: Sequence[VolumeOperator]

    def work(self, shapes: Sequence[np.ndarray], draw: Draw) -> Work:
        (operator,), results = self.operators, shapes[0].copy()
        axes, rows = volume_axes(operator.name, self.sources[0]), list[VolumeOperator | None]()
        values = {given: np.broadcast_to(draw(given), len(results)) for given in operator.varying()}
        for row, sides in enumerate(shapes[0][:, axes]):
            own = operator.drawn({given: each[row] for given, each in values.items()}.__getitem__)
            if own.passed_rows(1) is not None:
                rows.append(None)
                continue
            rows.append(own := own.for_sample([each[row] for each in shapes[1:]]))
            _check_sides(own.name, "input", sides)
            results[row, axes] = _check_sides(own.name, "result", own.sides(sides))
        work = _VolumeWork(rows, results, axes)
        work.pairings = operator.pairing(shapes[0][:, axes]) if isinstance(operator, Geometric) else ()
        return work


def _check_sides(owner: str, what: str, sides: np.ndarray) -> np.ndarray:
    if not 1 <= min(sides) <= max(sides) <= MAX_SIDE or math.prod(sides.tolist()) > MAX_VOXELS:
        raise ValueError(
            f"{owner}: its {what} must have sides from 1 to {MAX_SIDE:,}, and under 2**31 voxels, got "
            f"{' by '.join(f'{side:.0f}' for side in sides)}"
        )
    return sides


class _VolumeWork(Work):
    def __init__(self, rows: Sequence[VolumeOperator | None], shapes: np.ndarray, axes: list[int]) -> None:
        """``rows`` has the operator of each sample, or None for one that passes unchanged."""
        self._rows, self.shapes = rows, shapes
        self._order = [axis for axis in range(shapes.shape[1]) if axis not in axes] + axes

    def bind(self, sources: Sequence[Placement], target: Placement, windows: Windows | None = None) -> None:
        self._placements = target, sources[0]

    def _volume(self, placement: Placement, buffer: Buffer, row: int) -> Array:
        if buffer.memory.flags.c_contiguous:
            (sample,) = placement.samples(buffer, row, row + 1)
        else:  # an eager call's own array
            sample = buffer.memory[(row, *map(slice, placement.shapes[row].tolist()))]
        return sample[None] if sample.ndim == 3 else sample.transpose(self._order)

    def on_cpu(
        self, sources: Sequence[Buffer], target: Buffer, start: int, stop: int, stream: bool,
        bands: tuple[int, int] = WHOLE,
    ) -> None:  # fmt: skip
        for row in range(start, stop):
            out, x = (self._volume(*pair, row) for pair in zip(self._placements, (target, sources[0]), strict=True))
            if (operator := self._rows[row]) is None:
                out[...] = x
            elif out.size:
                operator.compute(out, x)

    def tasks(self, sources: Sequence[Room], target: Room, stream: bool, between: Late) -> list[Task]:
        return [Task(lambda start, stop: self.on_cpu([sources[0].at(start)], target.at(start), start, stop, stream))]

    def on_cuda(self, sources: Sequence[Buffer], target: Buffer, table: int) -> None:
        self.on_cpu(sources, target, 0, len(self.shapes), False)


def launch(
    chosen: Filter, out: Array, x: Array, settings: Mapping[str, Any], tables: Sequence[np.ndarray] = ()
) -> None:
    """Runs a filter on one sample of (channels, depth, height, width). ``settings`` are further fields of its job."""
    size = x.dtype.itemsize
    reach = sum(abs(step) * (side - 1) for step, side in zip(x.strides[1:], x.shape[1:], strict=True))
    if reach // size > MAX_VOXELS or any(step % size for step in x.strides):
        x = compact(x, None)
    target = out if out.strides[-1] == size else outputs.empty(out.shape, out.dtype, device_of(out))
    job = np.zeros(1, JOB)
    job["channels"], job["result"], job["target_steps"] = len(out), out.shape[1:], target.strides[:3]
    job["sides"], job["plane"] = x.shape[1:], x.strides[0]
    job["steps"] = [step // size * (side > 1) for step, side in zip(x.strides[1:], x.shape[1:], strict=True)]
    job["tables"][0, : len(tables)] = np.cumsum([job.nbytes, *(table.nbytes for table in tables)])[:-1]
    for name, value in settings.items():
        job[name] = value
    whole = beside(np.concatenate([part.ravel().view(np.uint8) for part in (job, *tables)]), x)
    arrays = whole, x, target
    if isinstance(x, np.ndarray):
        kernel, rows = filter_volume(chosen, x.dtype), out.shape[1] * out.shape[2]
        for_ranges(lambda start, stop: kernel(*map(address_of, arrays), start, stop), rows, 8 * out.nbytes)
    else:
        kernels, count = cuda.volumes, math.prod(out.shape[1:])
        kernels.filter_volume(chosen, x.dtype)(kernels.grid(count), kernels.BLOCK, *map(address_of, arrays), count)
    if target is not out:
        out[...] = target
