"""The pass of an image operator that does not fuse.

It runs one ``Effect`` or the operator's own kernels, and keeps the dtype.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from arraykit.device import address_of, device_of
from arraykit.fields import Field
from arraykit.kernels import cuda
from arraykit.kernels.cpu import effects as on_cpu
from arraykit.kernels.frames import FRAME, MAX_BYTES, MEAN, Effect
from arraykit.memory import outputs
from arraykit.ops.core.declaration import Draw
from arraykit.ops.core.geometry import Motion
from arraykit.ops.core.levels import Levelled, nominal_white
from arraykit.ops.core.samples import Buffer, Placement, Windows, aligned
from arraykit.ops.passes.base import Address, Call, Pass, Work
from arraykit.ops.passes.image import conversion, interleaving
from arraykit.ops.passes.images import (
    Axes,
    ImageOperator,
    channel_count,
    checked_sides,
    image_field,
    image_shapes,
    is_planar,
    set_columns,
    with_channels,
)
from arraykit.ops.passes.view import copying
from arraykit.types import Layout


class OwnKernels(NamedTuple):
    """What an operator gives in place of an ``Effect``, if its pixels are not made one by one, as in a blur.

    The kernels take the arguments of an effect's, and must do nothing for a sample whose source has a height of 0.
    """

    on_cpu: Callable[[np.dtype, int], Callable[..., Any]]
    """Returns the kernel for a dtype and a channel count."""
    on_cuda: Callable[[np.dtype, int, tuple[int, int, int], tuple[int, ...]], None]
    """Launches the kernel. It gets the dtype, the channels, the images' count, height and width, and the arguments."""


class Frames:
    """The kernel's table for one batch, which an ``EffectOperator`` fills. It has a row for each sample.

    ``height`` and ``width`` are the sources'. An operator that changes the size sets ``result_height`` and
    ``result_width``.
    """

    def __init__(self, source: Field, sides: np.ndarray, repeat: int) -> None:
        self.source, self.repeat = source, repeat
        self.height, self.width = sides.T
        self.table = np.zeros(len(sides), FRAME)
        self.table["white"] = self.table["high"] = nominal_white(source.dtype)
        self.result_height: Any = self.height
        self.result_width: Any = self.width
        self.extra: np.ndarray | None = None
        """A matrix for each sample, which the effect gets as its other image."""
        self.effect: Effect | OwnKernels | None = None
        """What runs for this batch, if that is not the operator's own ``effect``."""

    def set(self, *arguments: Any) -> None:
        """Sets the effect's arguments, in order. Each is one number, or one for each sample."""
        set_columns(self.table["arguments"], arguments)


class EffectOperator(ImageOperator):
    """An image operator that computes each pixel of its result from any pixels of its source.

    A subclass sets ``effect`` to a function of ``kernels.effects``, and implements ``fill``, which the pass calls for
    each batch.
    """

    effect: ClassVar[Effect | OwnKernels]
    by_plane: ClassVar[bool] = False
    """Whether the effect treats all channels alike and apart, so that it can take channels-first images as they are."""
    by_element: ClassVar[bool] = False
    """Whether the effect also ignores columns, so that a row of pixels can be treated as a row of single values."""
    mixes: ClassVar[bool] = False
    """Whether the effect's other image is the batch's previous sample."""
    pastes: ClassVar[bool] = False
    """Whether it mixes by pasting a rectangle, so that any later crop or warp changes the classes' fractions."""

    def fill(self, frames: Frames) -> None:
        """Writes the effect's arguments for one batch into ``frames``. The varying arguments have been drawn."""
        raise NotImplementedError

    def repeats(self, source: Field) -> int:
        """Returns how many passes the operator takes. ``Frames.repeat`` tells ``fill`` which one it is filling."""
        return 1

    def motion(self) -> Motion:
        return Motion.UNKNOWN if self.mixes else super().motion()

    def prepare(self, source: Field, target: Field) -> list[Pass]:
        return [] if self.by_plane and is_planar(target) else interleaving(source, source.dtype)

    def passes(self, sources: Sequence[Field], target: Field) -> list[Pass]:
        layout = Layout.NCHW if is_planar(sources[0]) else Layout.NHWC
        channels, model = self.effect.channels if isinstance(self.effect, Effect) else None, sources[0]
        if channels:
            model = with_channels(model, channels)
        painted = image_field(model, model.dtype, layout, target.shape[Axes.of(target).sides])
        if (painted.dtype, is_planar(painted)) == (target.dtype, is_planar(target)):
            painted = target
        passes: list[Pass] = []
        for repeat in range(self.repeats(sources[0])):
            passes.append(_EffectPass([self], [painted] if repeat else sources, painted, repeat))
        return (
            passes if passes and painted == target else [*passes, conversion(painted if passes else sources[0], target)]
        )


@dataclasses.dataclass(frozen=True, eq=False)
class _EffectPass(Pass):
    operators: Sequence[EffectOperator]
    repeat: int

    def mixes(self) -> bool:
        return self.operators[0].mixes

    def work(self, shapes: Sequence[np.ndarray], draw: Draw) -> Work:
        operator = self.operators[0]
        sides = [checked_sides(operator.name, *pair) for pair in zip(self.sources, shapes, strict=True)]
        frames = Frames(self.sources[0], sides[0], self.repeat)
        if isinstance(operator, Levelled):
            frames.table["white"] = operator.levels(self.sources[0]).white
            frames.table["low"], frames.table["high"] = operator.bounds(self.sources[0])
        drawn = operator.drawn(draw)
        drawn.fill(frames)
        passed = drawn.passed_rows(len(frames.table))
        return _EffectWork(self, frames) if passed is None else _SomeRowsWork(self, frames, passed)


class _EffectWork(Work):
    def __init__(self, step: _EffectPass, frames: Frames) -> None:
        self._pass, self._frames, self._effect = step, frames, frames.effect or step.operators[0].effect
        source, surveys = step.sources[0], frames.table["survey"]
        self._planes = channel_count(source) if is_planar(source) else 1
        self._spread = channel_count(source) // self._planes if step.operators[0].by_element else 1
        self._variant = source.dtype, channel_count(source) // self._planes // self._spread
        self._averages, self._tabulates = bool((surveys == MEAN).any()), bool((surveys > MEAN).any())
        self.divisible, self.pairings = not surveys.any(), step.operators[0].pairings(frames.height, frames.width)
        self.shapes = image_shapes(
            step.target, np.broadcast_to(frames.result_height, surveys.shape), frames.result_width
        )

    def table(self) -> np.ndarray:
        return self._bytes

    def bind(self, sources: Sequence[Placement], target: Placement, windows: Windows | None = None) -> None:
        step, extra, count = self._pass, self._frames.extra, len(self.shapes)
        rows = np.repeat(self._frames.table.view(np.uint8).reshape(count, -1), self._planes, axis=0).ravel()
        self._bytes = rows if extra is None else np.concatenate([rows, extra.view(np.uint8).ravel()])
        table = self._table = self._bytes[: rows.nbytes].view(FRAME).reshape(count, self._planes)
        for name, field, placement in (
            ("source", step.sources[0], sources[0]),
            ("other", step.sources[-1], sources[-1]),
            ("target", step.target, target),
        ):
            image, axes = table[name].T, Axes.of(field)
            image["at"] = placement.offsets + np.arange(self._planes)[:, None] * placement.strides[:, 0]
            image["height"], image["width"] = (placement.shapes[:, axes.sides] * (1, self._spread)).T
            image["row"] = row = placement.strides[:, axes.rows]
            if (largest := (row * image["height"][0]).max()) > MAX_BYTES:
                raise ValueError(
                    f"{step.operators[0].name}: an image spans {largest:,} bytes, over the limit of {MAX_BYTES:,}; "
                    "crop or resize it first"
                )
        if step.mixes():
            table["other"] = np.roll(table["source"], 1, axis=0)
        elif extra is not None:
            other = table["other"].T
            other["at"], other["row"] = rows.nbytes + np.arange(count) * extra.strides[0], extra.strides[1]
            other["height"], other["width"] = extra.shape[1:3]

    def _addresses(self, sources: Sequence[Any], table: int) -> tuple[Any, Any]:
        """Returns the addresses of the source and of the effect's other image."""
        return sources[0], sources[-1] if self._frames.extra is None else table

    def calls(
        self, sources: Sequence[Address], target: Address, start: Address, stop: Address, stream: bool,
        bands: tuple[int, int], between: Address,
    ) -> list[Call]:  # fmt: skip
        rows = table, _, _ = address_of(self._bytes), start * self._planes, stop * self._planes
        source, other = self._addresses(sources, table)
        calls: list[Call] = []
        effect, (dtype, channels) = self._effect, self._variant
        if self._averages:
            calls.append((on_cpu.average(effect, dtype, channels), (*rows, source)))
        if self._tabulates:
            tabulate = on_cpu.tabulate(channels) if dtype == np.uint8 else on_cpu.tabulate_deep(dtype, channels)
            calls.append((tabulate, (*rows, source, other)))
        kernel = on_cpu.paint(effect, dtype, channels) if isinstance(effect, Effect) else effect.on_cpu(dtype, channels)
        return [*calls, (kernel, (*rows, *bands, source, other, target))]

    def _survey_on_cuda(self, device: str, table: int, source: int, other: int) -> None:
        surveys, (dtype, channels) = cuda.surveys, self._variant
        count, height = len(self.shapes) * self._planes, int(self._frames.height.max())
        grid = surveys.grid(count, height)
        if self._averages:
            sums = outputs.empty((count * height * surveys.ROW_BYTES,), np.uint8, device)
            surveys.sum_rows(self._effect, *self._variant)(grid, surveys.BLOCK, table, source, address_of(sums), height)
            surveys.average()((count,), surveys.BLOCK[:1], table, address_of(sums), height)
        if self._tabulates and dtype != np.uint8:
            surveys.tabulate_deep(dtype, channels)((count, channels), surveys.BLOCK, table, source, other)
        elif self._tabulates:
            totals = outputs.empty((count * 256 * channels * surveys.LEVEL_BYTES,), np.uint8, device)
            totals.fill(0)
            surveys.count_levels(channels)(grid, surveys.BLOCK, table, source, address_of(totals))
            surveys.tabulate(channels)((count,), surveys.BLOCK, table, address_of(totals), other)

    def on_cuda(self, sources: Sequence[Buffer], target: Buffer, table: int) -> None:
        source, other = self._addresses([source.address for source in sources], table)
        if self._averages or self._tabulates:
            self._survey_on_cuda(device_of(target.memory), table, source, other)
        height, width = self.shapes[:, Axes.of(self._pass.target).sides].max(axis=0).tolist()
        sizes, arguments = (len(self.shapes) * self._planes, height, width * self._spread), (table, source, other)
        if isinstance(self._effect, Effect):
            kernel, grid = cuda.effects.paint(self._effect, *self._variant), cuda.effects.grid(*sizes)
            kernel(grid, cuda.effects.BLOCK, *arguments, target.address)
        else:
            self._effect.on_cuda(*self._variant, sizes, (*arguments, target.address))


class _SomeRowsWork(_EffectWork):
    """The work of an effect with ``when``. A sample that passes has no rows in the effect's table, and is copied."""

    def __init__(self, step: _EffectPass, frames: Frames, passed: np.ndarray) -> None:
        frames.table["survey"][passed] = 0
        super().__init__(step, frames)
        self.divisible = False
        self._passed = passed
        self._copy = copying(self.shapes, passed)

    def bind(self, sources: Sequence[Placement], target: Placement, windows: Windows | None = None) -> None:
        super().bind(sources, target)
        walked = "target" if isinstance(self._effect, Effect) else "source"  # whose rows the kernel walks
        self._table[walked]["height"][self._passed] = 0
        self._copy.bind(sources[:1], target)

    def table(self) -> np.ndarray:
        own = super().table()
        return np.concatenate([np.pad(own, (0, aligned(own.nbytes) - own.nbytes)), self._copy.table()])

    def calls(
        self, sources: Sequence[Address], target: Address, start: Address, stop: Address, stream: bool,
        bands: tuple[int, int], between: Address,
    ) -> list[Call]:  # fmt: skip
        arguments = sources, target, start, stop, stream, bands, between
        return [*super().calls(*arguments), *self._copy.calls(*arguments)]

    def on_cuda(self, sources: Sequence[Buffer], target: Buffer, table: int) -> None:
        super().on_cuda(sources, target, table)
        self._copy.on_cuda(sources, target, table + aligned(self._bytes.nbytes))
