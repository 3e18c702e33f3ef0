"""The fused image pass: a window, a resize, another window and flips, pointwise steps, and then layout and dtype.

Its operators only record ``Edits``. One kernel that resamples and one that converts do the work, on either device.
"""

import dataclasses
import enum
import functools
import operator
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from arraykit.device import address_of
from arraykit.fields import Field
from arraykit.kernels import cuda
from arraykit.kernels.cpu.bitwise import LEAST_WIDTH, shuffle_bytes
from arraykit.kernels.cpu.convert import COPY, ERASED, FLAT, FLAT_LANES, TABLE, convert
from arraykit.kernels.cpu.resample import resample
from arraykit.kernels.elements import FLOAT32, FLOAT64
from arraykit.kernels.filters import LINEAR
from arraykit.kernels.pixels import MIRROR, PIXEL_DTYPES, SAMPLE
from arraykit.kernels.steps import Step
from arraykit.locks import cached_property
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import Draw
from arraykit.ops.core.geometry import Images, Motion, Move
from arraykit.ops.core.samples import Buffer, Placement, Windows
from arraykit.ops.passes.base import Address, Call, Pass, Work
from arraykit.ops.passes.edits import Edits
from arraykit.ops.passes.images import (
    Axes,
    ImageOperator,
    channel_count,
    checked_sides,
    image_field,
    image_shapes,
    is_planar,
)
from arraykit.types import Layout

_LARGEST_FLOAT16 = 65504


class Action(enum.Flag):
    """The kinds of edit that an operator records. They decide which operators can share a pass."""

    WINDOW = enum.auto()
    RESAMPLE = enum.auto()
    FLIP = enum.auto()
    STEP = enum.auto()
    PLACED_STEP = enum.auto()
    """A step that depends on the pixel's place in the result, so that no window or flip can follow it."""


_GEOMETRY = Action.WINDOW | Action.RESAMPLE | Action.FLIP


class FusedOperator(ImageOperator):
    """An image operator that crops, flips, resizes or changes colours, and so can share a pass with its neighbours.

    A subclass sets ``actions`` and implements ``record``. Its result's size, and the moves that boxes follow, are
    worked out from what it records.
    """

    actions: ClassVar[Action] = Action(0)

    def record(self, edits: Edits, source: Field) -> None:
        """Adds this operator's edits for one batch. The varying arguments have been drawn.

        It must record only the kinds that ``actions`` names.
        """

    def keeps_size(self) -> bool:
        return not self.actions & (Action.WINDOW | Action.RESAMPLE)

    def motion(self) -> Motion:
        return Motion.AFFINE if self.actions & _GEOMETRY else Motion.SAME

    def geometry(self, images: Images) -> Sequence[Move]:
        edits = Edits(images.sides)
        self.record(edits, images.field)
        return [edits.move()]

    def typical_sides(self, source: Field) -> tuple[int, ...]:
        edits = Edits(np.array([super().typical_sides(source)]), is_typical=True)
        self.typical().record(edits, source)
        return int(edits.height[0]), int(edits.width[0])

    def prepare(self, source: Field, target: Field) -> list[Pass]:
        """Brings the channels last before a resize, and widens the pixels first if the result should keep fractions."""
        if Action.RESAMPLE not in self.actions:
            return []
        wants_fractions = target.dtype in checks.FLOATS and target.dtype != source.dtype
        widens = wants_fractions and source.dtype not in (FLOAT32, FLOAT64) and Action.STEP not in self.actions
        return interleaving(source, FLOAT32 if widens else source.dtype)

    def passes(self, sources: Sequence[Field], target: Field) -> list[Pass]:
        return [ImagePass([self], sources, target)]


class Revisable(FusedOperator):
    """A fused operator whose per-sample arguments change no shape.

    An eager call then keeps its table, and calls ``revise`` on a copy in place of recording the edits again.
    """

    def revise(self, samples: np.ndarray, values: dict[str, np.ndarray]) -> None:
        """Writes the per-sample ``values`` of one call into the table ``samples``."""
        raise NotImplementedError


class _Conversion(FusedOperator):
    """Records nothing, so that its pass only changes the layout and the dtype."""

    name = "copy"


def conversion(source: Field, target: Field) -> Pass:
    """Returns the pass that converts images to another layout or dtype."""
    return ImagePass([_Conversion()], [source], target)


def interleaving(source: Field, dtype: np.dtype) -> list[Pass]:
    """Returns the pass that gives channels-last pixels of ``dtype``, or no pass if the source has them already."""
    if dtype == source.dtype and not is_planar(source):
        return []
    return [conversion(source, image_field(source, dtype, Layout.NHWC))]


@dataclasses.dataclass(frozen=True, eq=False)
class ImagePass(Pass):
    """The pass of one or more ``FusedOperator`` nodes. It rounds between them, so that fusion changes no value."""

    operators: Sequence[FusedOperator]
    between: Sequence[Field] = ()
    """The field that each operator but the last would give by itself."""

    @cached_property
    def actions(self) -> Action:
        return functools.reduce(operator.or_, (each.actions for each in self.operators))

    def narrows(self) -> bool:
        return Action.WINDOW in self.actions

    def joined(self, following: Pass) -> Pass | None:
        if not isinstance(following, ImagePass):
            return None
        if Action.PLACED_STEP in self.actions and following.actions & _GEOMETRY:
            return None
        if (self.sources[0].dtype == FLOAT64) != (following.sources[0].dtype == FLOAT64):
            return None  # a pass computes in the precision of its source
        between = [*self.between, self.target, *following.between]
        if Action.RESAMPLE in following.actions:
            same_dtype = all(field.dtype == self.sources[0].dtype for field in between)
            if self.actions not in Action.WINDOW or is_planar(self.sources[0]) or not same_dtype:
                return None
        return ImagePass([*self.operators, *following.operators], self.sources, following.target, between)

    def work(self, shapes: Sequence[np.ndarray], draw: Draw) -> "ImageWork":
        edits = Edits(checked_sides(self.operators[0].name, self.sources[0], shapes[0]))
        fields, pairings = [self.sources[0], *self.between, self.target], []
        for index, each in enumerate(self.operators):
            if index and (
                self.operators[index - 1].actions & ~_GEOMETRY or fields[index].dtype != fields[index - 1].dtype
            ):
                edits.round(fields[index].dtype)
            pairings += each.pairings(edits.table["height"], edits.table["width"])
            drawn = each.drawn(draw)
            edits.passed = None if drawn.when is None else drawn.passed_rows(len(edits.table))
            drawn.record(edits, fields[index])
            edits.passed = None
        edits.adjusts |= len({field.dtype for field in fields}) > 1  # so that a cast there and back is not a copy
        # The kernels' quickest paths, which take bytes and no steps, do not saturate by themselves.
        is_quick = fields[0].dtype.itemsize == 1 and not edits.steps
        if is_quick and self.target.dtype == np.float16 and edits.largest_from_bytes() > _LARGEST_FLOAT16:
            edits.round(self.target.dtype)
        work = ImageWork(edits, self.sources[0], self.target)
        work.pairings = pairings
        return work


def _copied(table: np.ndarray) -> np.ndarray:
    return np.frombuffer(bytearray(table.tobytes()), SAMPLE)  # NumPy copies records field by field


@functools.lru_cache(256)
def _cuda_launch(
    variant: tuple[Any, ...], sizes: tuple[int, int, int], kind: int | None, antialias: bool, has_steps: bool
) -> tuple[Any, ...]:
    """The kernel, its variant, its grid and block, and the arguments of its filter."""
    if kind is None:
        grid = cuda.convert.grid(*sizes, variant[0], variant[2])
        return cuda.convert.convert, variant, (grid, cuda.convert.BLOCK), ()
    resampling = cuda.resample
    extras = resampling.SMOOTH if kind > LINEAR else resampling.STEPS if has_steps else resampling.PLAIN
    return resampling.resample, (*variant, extras), (resampling.grid(*sizes), resampling.BLOCK), (kind, int(antialias))


class ImageWork(Work):
    """The kernel tables of a fused pass for one batch."""

    divisible = True

    def __init__(self, edits: Edits, source: Field, target: Field) -> None:
        self.edits, self.samples, self._source, self._target = edits, edits.table, source, target
        self._channels, self._step_count = channel_count(source), len(edits.steps)
        # Each sample's steps lie together.
        columns = [step.view(np.uint8).reshape(len(step), -1) for step in edits.steps]
        self._steps = np.concatenate(columns, axis=1).ravel() if columns else np.empty(0, np.uint8)
        self._steps_address = address_of(self._steps)
        self.shapes = image_shapes(target, self.samples["height"], self.samples["width"])
        self._height, self._width = self.shapes[:, Axes.of(target).sides].max(axis=0).tolist()
        variant, sizes = (source.dtype, target.dtype, self._channels), (len(self.samples), self._height, self._width)
        self._form = variant, sizes, edits.filter, edits.antialias, bool(edits.steps)

    def twin(self) -> Self:
        """Returns a copy whose ``samples`` can be changed. The pass must not resample, and must not have run yet."""
        other = object.__new__(type(self))
        other.__dict__ = self.__dict__ | {"samples": _copied(self.samples)}
        return other

    def table(self) -> np.ndarray:
        samples = self.samples.view(np.uint8)
        return np.concatenate([samples, self._steps]) if self._step_count else samples

    def source_windows(self) -> Windows:
        corners, sides = self.edits.footprints()
        shapes = image_shapes(self._source, *sides.T)
        windows = Windows.unflipped(np.zeros_like(shapes), shapes)
        windows.corners[:, Axes.of(self._source).sides] = corners
        return windows

    def bind(self, sources: Sequence[Placement], target: Placement, windows: Windows | None = None) -> None:
        table, (source,), axes = self.samples, sources, Axes.of(self._source)
        # With windows, an offset is that of where the corner would be.
        origins = self.edits.origins - (windows.corners[:, axes.sides] if windows else 0)
        table["source"] = source.offsets + (origins * source.strides[:, axes.sides]).sum(axis=1)
        table["target"], table["source_row"] = target.offsets, source.strides[:, axes.rows]
        if is_planar(self._source):
            table["source_plane"] = source.strides[:, 0]
        self._source_end = source.end()
        self._target_row = int(target.strides[0, Axes.of(self._target).rows])
        self._target_plane = int(target.strides[0, 0]) if is_planar(self._target) else 0

    @cached_property
    def _target_dtype(self) -> int:
        """The code by which the CPU's kernel knows the target's dtype, or that of a quicker special case."""
        source, target, table = self._source, self._target, self.samples
        kinds = self.edits.kinds
        if source.dtype == target.dtype and is_planar(source) == is_planar(target):
            if not (kinds or self.edits.adjusts):
                return COPY
            if kinds == {Step.ERASE} and self._step_count == 1 and not self.edits.adjusts:
                return ERASED
            is_even = all((table[name][:, : self._channels] == table[name][:, :1]).all() for name in ("centre", "gain"))
            if not kinds and is_even and not (table["flips"] & MIRROR).any() and table["width"].min() >= FLAT_LANES:
                return FLAT
            is_costly = Step.POWER in kinds or self._step_count > 4
            is_by_level = source.dtype == np.uint8 and not kinds & {Step.TWIST, Step.ERASE, Step.GREY, Step.PERMUTE}
            if is_costly and is_by_level and not is_planar(source):
                return TABLE
        return PIXEL_DTYPES.index(target.dtype)

    @cached_property
    def _only_shuffles_bytes(self) -> bool:
        """Whether it only permutes the channels of interleaved uint8, or only inverts them."""
        edits, table, fields = self.edits, self.samples, (self._source, self._target)
        if edits.kinds - {Step.PERMUTE} or self._step_count + edits.adjusts != 1 or edits.filter is not None:
            return False
        if any(field.dtype != np.uint8 or is_planar(field) for field in fields):
            return False
        if edits.steps:
            is_simple = (edits.steps[0]["kind"] == Step.PERMUTE).all()
        else:
            inverts = (table["offset"] == 255).all() and (table["gain"] == -1).all()
            is_simple = inverts and not (table["centre"].any() or table["ceiling"].any())
        return bool(is_simple and not table["flips"].any() and table["width"].min() >= LEAST_WIDTH)

    @cached_property
    def _halves(self) -> tuple[np.ndarray, np.ndarray, int] | None:
        """The tables of the CPU's two kernels, and a row of the scratch buffer in which they meet.

        None if resampling is the whole pass.
        """
        if self._target_dtype == COPY and not self.samples["flips"].any():
            return None
        row = self._width * self._channels * self._source.dtype.itemsize
        first, second = _copied(self.samples), _copied(self.samples)
        first["target"] = second["source"] = np.arange(len(first)) * (self._height * row)
        second["source_row"], second["top"], second["left"] = row, 0, 0
        return first, second, row

    def between_bytes(self) -> int:
        return self._height * self._halves[2] if self.edits.filter is not None and self._halves else 0

    def calls(
        self, sources: Sequence[Address], target: Address, start: Address, stop: Address, stream: bool,
        bands: tuple[int, int], between: Address,
    ) -> list[Call]:  # fmt: skip
        variant, rows = (self._source.dtype, self._channels), (start, stop, *bands)
        out = target, self._target_row, self._target_plane, self._target_dtype, stream
        steps, filtering = (self._steps_address, self._step_count), (self.edits.filter, self.edits.antialias)
        if self._only_shuffles_bytes:
            permutations = self._steps_address if self._step_count else 0
            arguments = address_of(self.samples), *rows, sources[0], permutations, target, self._target_row
            return [(shuffle_bytes(self._channels), arguments)]
        if self.edits.filter is None:
            return [(convert(*variant), (address_of(self.samples), *rows, sources[0], *steps, *out))]
        if self._halves is None:
            return [(resample(*variant), (address_of(self.samples), *rows, sources[0], *out[:2], *filtering))]
        first, second, row = self._halves
        middle = between + start * -self.between_bytes()  # where the batch would start
        return [
            (resample(*variant), (address_of(first), *rows, sources[0], middle, row, *filtering)),
            (convert(*variant), (address_of(second), *rows, middle, *steps, *out)),
        ]

    def on_cuda(self, sources: Sequence[Buffer], target: Buffer, table: int) -> None:
        source, (kernel, variant, shape, filtering) = sources[0].address, _cuda_launch(*self._form)
        kernel(*variant)(
            *shape, table, source, source + self._source_end, *filtering,
            table + self.samples.nbytes, self._step_count, target.address, self._target_row, self._target_plane,
        )  # fmt: skip
