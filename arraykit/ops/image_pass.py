"""The fused image pass: resize, window and mirror, adjust, then layout and cast.

Operators only write their part of a table with a row for each sample; two kernels for each target do the rest.
"""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from enum import IntEnum
from types import ModuleType
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from arraykit.device import address_of
from arraykit.kernels.cpu.convert import convert
from arraykit.kernels.cpu.resample import resample
from arraykit.kernels.elements import FLOAT32, FLOAT64
from arraykit.kernels.pixels import BANDS, MAX_CHANNELS, MAX_SIDE, SAMPLE
from arraykit.ops import checks
from arraykit.ops.declaration import Draw, Operator, Spec, argument
from arraykit.ops.samples import Buffer, Placement
from arraykit.types import Layout

PIXEL_DTYPES = (*checks.INTEGERS[:4], *checks.FLOATS)
LAYOUT = checks.choice([Layout.NHWC, Layout.NCHW])

_SCRATCH_BYTES = 256 << 10  # between the CPU's two kernels, so that it stays in the cache


class Stage(IntEnum):
    RESAMPLE = 0
    WINDOW = 1
    ADJUST = 2


class Axes(NamedTuple):
    """Where a sample has its rows, columns and channels. A two-dimensional one has no channels."""

    rows: int
    columns: int
    channels: int | None

    @classmethod
    def of(cls, spec: Spec) -> Self:
        if len(spec.shape) == 2:
            return cls(0, 1, None)
        return cls(1, 2, 0) if spec.layout == Layout.NCHW else cls(0, 1, 2)


def channel_count(spec: Spec) -> int:
    axis = Axes.of(spec).channels
    return 1 if axis is None else spec.shape[axis]


def is_planar(spec: Spec) -> bool:
    return Axes.of(spec).channels == 0 and channel_count(spec) > 1


def image_spec(source: Spec, dtype: np.dtype, layout: Layout, height: int, width: int) -> Spec:
    """With the channels of ``source``. Two dimensions stay two, unless channels are asked for first."""
    if layout == Layout.NCHW:
        return Spec(dtype, layout, (channel_count(source), height, width))
    if len(source.shape) == 2:
        return Spec(dtype, Layout.NHW, (height, width))
    return Spec(dtype, layout, (height, width, channel_count(source)))


def _new_table(owner: str, spec: Spec, shapes: np.ndarray) -> np.ndarray:
    """Rows that change nothing."""
    axes, channels = Axes.of(spec), channel_count(spec)
    if axes.channels is not None and (wrong := shapes[shapes[:, axes.channels] != channels]).size:
        raise ValueError(
            f"{owner}: all images must have {channels} channels, got one of shape {tuple(wrong[0].tolist())}"
        )
    sides = shapes[:, axes.rows : axes.columns + 1]
    if (wrong := sides[((sides < 1) | (sides > MAX_SIDE)).any(axis=1)]).size:
        raise ValueError(f"{owner}: an image's sides must be from 1 to {MAX_SIDE:,}, got {tuple(wrong[0].tolist())}")
    table = np.zeros(len(shapes), SAMPLE)
    table["source_height"] = table["resized_height"] = table["height"] = sides[:, 0]
    table["source_width"] = table["resized_width"] = table["width"] = sides[:, 1]
    table["gain"], table["offset"] = 1, -0.0  # adding +0.0 would lose the sign of a zero
    return table


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImageOperator(Operator):
    """Its effect on the table's geometry is also its effect on anything that has coordinates."""

    stages: ClassVar[tuple[Stage, Stage]]
    """The first and the last that it uses."""

    output_layout: Layout = argument(LAYOUT, Layout.NHWC)
    output_dtype: np.dtype | None = argument(checks.optional(checks.dtype(PIXEL_DTYPES)), None)

    def size(self, table: np.ndarray) -> None:
        """Sets the sizes."""

    def place(self, table: np.ndarray, source: Spec, values: Mapping[str, Any]) -> None:
        """Sets what follows from these arguments: all of them at first, and later only the varying ones."""

    def antialiases(self) -> bool:
        return False

    def result(self, source: Spec) -> Spec:
        if len(source.shape) not in (2, 3) or not 1 <= channel_count(source) <= MAX_CHANNELS:
            raise ValueError(
                f"{self.name}: an image must have two dimensions, or three with 1 to {MAX_CHANNELS} channels, got "
                f"shape {source.shape} in layout {source.layout.name}; is that the right layout?"
            )
        if source.dtype not in PIXEL_DTYPES:
            raise ValueError(
                f"{self.name}: the images' dtype must be one of {', '.join(map(str, PIXEL_DTYPES))}, got {source.dtype}"
            )
        table = _new_table(self.name, source, np.array([source.shape]))
        self.size(table)
        dtype = source.dtype if self.output_dtype is None else self.output_dtype
        return image_spec(source, dtype, self.output_layout, int(table["height"][0]), int(table["width"][0]))


class ImagePass(NamedTuple):
    """With no operators, it only changes layout and dtype."""

    operators: Sequence[ImageOperator]
    source: Spec
    target: Spec

    def resamples(self) -> bool:
        return bool(self.operators) and self.operators[0].stages[0] == Stage.RESAMPLE

    def crops(self) -> bool:
        return any(operator.stages[0] <= Stage.WINDOW <= operator.stages[1] for operator in self.operators)

    def joined(self, operator: ImageOperator, target: Spec) -> Self | None:
        """This pass with ``operator`` at its end, if that changes no value."""
        if (
            self.operators
            and self.operators[-1].stages[1] < operator.stages[0]
            and self.target.dtype == self.source.dtype
        ):
            return self._replace(operators=(*self.operators, operator), target=target)
        return None

    def work(self, shapes: np.ndarray, draw: Draw) -> "ImageWork":
        return ImageWork(self, shapes, draw)


def passes_for(operator: ImageOperator, source: Spec) -> list[ImagePass]:
    """Resampling takes interleaved pixels and rounds to their dtype, so it may need them converted first."""
    alone = ImagePass((operator,), source, operator.result(source))
    keeps_fractions = source.dtype in (FLOAT32, FLOAT64) or alone.target.dtype not in checks.FLOATS
    dtype = source.dtype if keeps_fractions or alone.target.dtype == source.dtype else FLOAT32
    if not alone.resamples() or (dtype == source.dtype and not is_planar(source)):
        return [alone]
    axes = Axes.of(source)
    between = image_spec(source, dtype, Layout.NHWC, source.shape[axes.rows], source.shape[axes.columns])
    return [ImagePass((), source, between), alone._replace(source=between)]


@functools.cache
def _cuda_kernels() -> tuple[ModuleType, ModuleType]:
    from arraykit.kernels.cuda import convert, resample

    return convert, resample


class ImageWork:
    table: np.ndarray

    def __init__(self, image_pass: ImagePass, shapes: np.ndarray, draw: Draw) -> None:
        self._pass = operators, source, target = image_pass
        self._channels, self._resamples = channel_count(source), image_pass.resamples()
        self._antialias = self._resamples and operators[0].antialiases()
        # Whether resampling alone is the whole pass.
        self._plain = len(operators) == 1 and target.dtype == source.dtype and not is_planar(target)
        self.table = _new_table(operators[0].name if operators else "copy", source, shapes)
        for operator in operators:
            operator.size(self.table)
            operator.place(self.table, source, vars(operator) | operator.drawn(draw))
        axes = Axes.of(target)
        self.shapes = np.full((len(shapes), len(target.shape)), self._channels)
        self.shapes[:, axes.rows], self.shapes[:, axes.columns] = self.table["height"], self.table["width"]
        self._height, self._width = self.shapes[:, axes.rows : axes.columns + 1].max(axis=0).tolist()

    def placed(self, draw: Draw) -> Self:
        """A copy for other values of the per-sample arguments. Only for a pass that does not resample."""
        other = object.__new__(type(self))
        other.__dict__ = self.__dict__.copy()
        other.table = np.frombuffer(bytearray(self.table.tobytes()), SAMPLE)  # NumPy copies records field by field
        for operator in self._pass.operators:
            operator.place(other.table, self._pass.source, operator.drawn(draw))
        return other

    def source_windows(self) -> np.ndarray:
        table, windows = self.table, np.empty((len(self.table), 4), np.int64)
        for axis, (corner, side) in enumerate((("top", "height"), ("left", "width"))):
            start, stop = table[corner].astype(np.int64), (table[corner] + table[side]).astype(np.int64)
            if self._resamples:
                source, resized = table[f"source_{side}"], table[f"resized_{side}"]
                reach = source // resized + 2  # more than half a filter's width
                start = np.maximum(start * source // resized - reach, 0)
                stop = np.minimum(stop * source // resized + reach, source)
            windows[:, axis], windows[:, axis + 2] = start, stop - start
        return windows

    def bind(self, source: Placement, target: Placement, windows: np.ndarray | None = None) -> None:
        table, axes = self.table, Axes.of(self._pass.source)
        table["source"], table["target"] = source.offsets, target.offsets
        table["source_row"] = source.strides[:, axes.rows]
        if is_planar(self._pass.source):
            table["source_plane"] = source.strides[:, 0]
        if windows is not None:  # where the whole image's corner would be
            table["source"] -= (windows[:, :2] * source.strides[:, axes.rows : axes.columns + 1]).sum(axis=1)
        self._source_end = (
            int((source.offsets + ((source.shapes - 1) * source.strides).sum(axis=1)).max()) + source.dtype.itemsize
        )
        self._target_row = int(target.strides[0, Axes.of(self._pass.target).rows])
        self._target_plane = int(target.strides[0, 0]) if is_planar(self._pass.target) else 0
        if self._resamples and not self._plain:
            self._split()

    def _split(self) -> None:
        """The tables of the CPU's two kernels, which meet in a scratch buffer."""
        self._scratch_row = self._width * self._channels * self._pass.source.dtype.itemsize
        self._halves = first, second = np.concatenate([self.table.view(np.uint8)] * 2).view(SAMPLE).reshape(2, -1)
        first["target"] = second["source"] = np.arange(len(first)) * (self._height * self._scratch_row)
        second["source_row"], second["top"], second["left"] = self._scratch_row, 0, 0
        # The addresses stay valid because `_halves` is kept.
        self._half_addresses = address_of(first), address_of(second)

    def on_cpu(
        self, source: Buffer, target: Buffer, start: int, stop: int, stream: bool, bands: tuple[int, int] = (0, BANDS)
    ) -> None:
        dtype, channels = self._pass.source.dtype, self._channels
        if self._resamples and self._plain:
            resample(dtype, channels)(
                address_of(self.table), start, stop, *bands,
                source.address, target.address, self._target_row, self._antialias,
            )  # fmt: skip
            return
        finish = convert(dtype, self._pass.target.dtype, channels)
        out = target.address, self._target_row, self._target_plane, stream
        if not self._resamples:
            finish(address_of(self.table), start, stop, *bands, source.address, *out)
            return
        (first, second), slot = self._half_addresses, self._height * self._scratch_row
        together = min(max(_SCRATCH_BYTES // slot, 1), stop - start)
        scratch = np.empty(together * slot, np.uint8)
        for index in range(start, stop, together):
            part, between = (index, min(index + together, stop), *bands), address_of(scratch) - index * slot
            resample(dtype, channels)(first, *part, source.address, between, self._scratch_row, self._antialias)
            finish(second, *part, between, *out)

    def on_cuda(self, source: Buffer, target: Buffer, table: int) -> None:
        converting, resampling = _cuda_kernels()
        variant = self._pass.source.dtype, self._pass.target.dtype, self._channels
        sizes = len(self.table), self._height, self._width
        given = table, source.address, source.address + self._source_end
        out = target.address, self._target_row, self._target_plane
        if self._resamples:
            resampling.resample(*variant)(resampling.grid(*sizes), resampling.BLOCK, *given, int(self._antialias), *out)
        else:
            grid = converting.grid(*sizes, variant[0], self._channels)
            converting.convert(*variant)(grid, converting.BLOCK, *given, *out)
