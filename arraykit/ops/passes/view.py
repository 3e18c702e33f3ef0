"""The pass that only moves elements, of any rank and dtype.

Windows, flips, rotations and padding fuse into one copy.
"""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, cast

import ml_dtypes
import numpy as np

from arraykit.device import address_of
from arraykit.fields import Field
from arraykit.kernels import cuda, views
from arraykit.kernels.cpu.views import move
from arraykit.ops.core import checks
from arraykit.ops.core.axes import spatial_axes
from arraykit.ops.core.declaration import Draw
from arraykit.ops.core.geometry import Images, Matrix, Motion, Move
from arraykit.ops.core.pairing import Geometric
from arraykit.ops.core.samples import Buffer, Placement, Windows
from arraykit.ops.passes.base import Address, Call, Operator, Pass, Work
from arraykit.ops.passes.images import Axes, image_shapes
from arraykit.types import Layout

_FILL_BYTES = 32  # the widest element


class View:
    """Says where each element of each sample's result comes from.

    Each array has a row for a sample and a column for an axis.

    An axis of the result runs along the source's axis ``axes``, and has the length ``sizes``. Its index i shows the
    source's index ``origins + signs * i`` if ``firsts <= i < stops``, and otherwise the fill.
    """

    def __init__(self, shapes: np.ndarray, others: Sequence[np.ndarray] = ()) -> None:
        self.others = others
        """The shapes of the pass's further sources."""
        self._fields = np.zeros((6, *shapes.shape), np.int64)
        self.sizes, self.firsts, self.stops, self.axes, self.origins, self.signs = self._fields
        self.sizes[:], self.stops[:], self.axes[:], self.signs[:] = shapes, shapes, np.arange(shapes.shape[1]), 1

    def window(self, axis: int, starts: Any, sizes: Any) -> None:
        """Keeps ``sizes`` elements of an axis, from ``starts`` on. What lies outside the sample becomes padding."""
        starts, sizes = np.asarray(starts, np.int64), np.array(sizes, np.int64)
        self.origins[:, axis] += self.signs[:, axis] * starts
        for ends in (self.firsts, self.stops):
            ends[:, axis] = np.clip(ends[:, axis] - starts, 0, sizes)
        self.sizes[:, axis] = sizes

    def flip(self, axis: int, chosen: Any) -> None:
        """Reverses an axis in the samples for which ``chosen`` is true."""
        sizes, firsts, stops, axes, origins, signs = before = self._fields[:, :, axis]
        after = [sizes, sizes - stops, sizes - firsts, axes, origins + signs * (sizes - 1), -signs]
        self._fields[:, :, axis] = np.where(chosen, after, before)

    @contextlib.contextmanager
    def sparing(self, passed: np.ndarray) -> Iterator[None]:
        """What is done to the view within the block leaves the samples for which ``passed`` is true unchanged."""
        before = self._fields[:, passed]
        yield
        self._fields[:, passed] = before

    def permute(self, order: Sequence[int], chosen: Any = True) -> None:
        """Puts the axes in ``order``, in the samples for which ``chosen`` is true."""
        self._fields[:] = np.where(np.reshape(chosen, (-1, 1)), self._fields[:, :, list(order)], self._fields)


class ViewOperator(Operator, Geometric):
    """An operator that only moves or pads elements, and so can share one copy with its neighbours.

    A subclass implements ``axes_of`` and ``record``, and ``fill`` if it may pad. Its result's shape, and the moves that
    boxes follow, are worked out from what it records.
    """

    def axes_of(self, source: Field) -> tuple[int, ...]:
        """Returns the axes that the operator works on. Raises ``ValueError`` if such samples lack them."""
        raise NotImplementedError

    def record(self, view: View, source: Field) -> None:
        """Applies the operator to the ``view`` of one batch. The varying arguments have been drawn."""
        raise NotImplementedError

    def fill(self, source: Field) -> float | None:
        """Returns the value of the padding, or None if the operator never pads."""
        return None

    def layout_of(self, source: Field) -> Layout:
        """The layout of the result."""
        return source.layout

    def typical_shape(self, *sources: Field) -> tuple[int, ...]:
        view = View(np.array([sources[0].shape], np.int64), [np.array([other.shape]) for other in sources[1:]])
        self.typical().record(view, sources[0])
        return tuple(view.sizes[0].tolist())

    def result(self, *sources: Field) -> Field:
        source = sources[0]
        self.axes_of(source)
        stored_fill(self.name, self.fill(source) or 0, source.dtype)
        return source._replace(
            shape=self.typical_shape(*sources), layout=self.layout_of(source), kind=self.kind_of(source)
        )

    def keeps_size(self) -> bool:
        return False

    def motion(self) -> Motion:
        return Motion.AFFINE if self.inputs == 1 else Motion.UNKNOWN

    def geometry(self, images: Images) -> Sequence[Move]:
        view = View(image_shapes(images.field, *images.sides.T))
        self.record(view, images.field)
        before = Axes.of(images.field)
        after = Axes.of(images.field._replace(layout=self.layout_of(images.field)))
        matrix: list[np.ndarray] = []
        for axis in (after.columns, after.rows):
            across, down = (view.axes[:, axis] == each for each in (before.columns, before.rows))
            if not (across | down).all():
                raise ValueError(f"{self.name}: boxes cannot follow it, as it puts channels in the place of pixels")
            signs = view.signs[:, axis]
            matrix += [signs * across, signs * down, (signs < 0) - signs * view.origins[:, axis]]
        return [Move(cast(Matrix, matrix), *view.sizes[:, after.sides].T)]

    def passes(self, sources: Sequence[Field], target: Field) -> list[Pass]:
        return [_ViewPass([self], sources, target, sources[:1])]


def stored_fill(owner: str, fill: float, dtype: np.dtype) -> np.ndarray:
    """The bytes of ``fill`` as ``dtype``, repeated. Raises ``ValueError`` if integers cannot hold it."""
    if dtype in checks.FLOATS:
        most = float(ml_dtypes.finfo(dtype).max)
        fill = min(max(fill, -most), most)
    with np.errstate(all="ignore"):
        stored = np.array([fill]).astype(dtype)
    if dtype.kind in "biu" and stored[0] != fill:
        raise ValueError(f"{owner}: the fill value must be one that {dtype} can hold, got {fill:g}")
    return np.resize(stored.view(np.uint8), _FILL_BYTES)


def _located(sizes: np.ndarray, axes: Sequence[int], source: Field) -> np.ndarray:
    """Returns the sizes along ``axes`` and along the spatial axes after them, for comparing an image with its mask.

    The later axes reveal whether ``axes`` are the same axes in both.
    """
    spatial = spatial_axes(source)
    later = [axis for axis in spatial if axes and axis > min(axes) and axis not in axes]
    return sizes[:, [*axes, *later]]


@dataclasses.dataclass(frozen=True, eq=False)
class _ViewPass(Pass):
    operators: Sequence[ViewOperator]
    given: Sequence[Field]
    """The field that each operator is given."""

    def _fills(self) -> set[float]:
        fills = (operator.fill(field) for operator, field in zip(self.operators, self.given, strict=True))
        return {fill for fill in fills if fill is not None}

    def narrows(self) -> bool:
        return True

    def joined(self, following: Pass) -> Pass | None:
        if not isinstance(following, _ViewPass):
            return None
        operators, given = [*self.operators, *following.operators], [*self.given, *following.given]
        both = _ViewPass(operators, self.sources, following.target, given)
        return both if len(both._fills()) < 2 else None

    def work(self, shapes: Sequence[np.ndarray], draw: Draw) -> Work:
        view, pairings = View(shapes[0], shapes[1:]), []
        for operator, field in zip(self.operators, self.given, strict=True):
            pairings += operator.pairing(_located(view.sizes, operator.axes_of(field), field))
            drawn = operator.drawn(draw)
            passed = drawn.passed_rows(len(view.sizes))
            with contextlib.nullcontext() if passed is None else view.sparing(passed):
                drawn.record(view, field)
        work = _ViewWork(view, shapes[0], stored_fill("", next(iter(self._fills()), 0), self.target.dtype))
        work.pairings = pairings
        return work


def copying(shapes: np.ndarray, rows: np.ndarray) -> Work:
    """The work that copies the samples for which ``rows`` is true, and leaves the targets of the others alone."""
    return _ViewWork(View(shapes * rows[:, None]), shapes, np.zeros(_FILL_BYTES, np.uint8))


def viewing(owner: str, view: View, fill: float, dtype: np.dtype) -> Work:
    """The work that copies what ``view`` shows of whole sources. ``dtype`` must be able to hold ``fill``."""
    return _ViewWork(view, view.sizes, stored_fill(owner, fill, dtype))


class _ViewWork(Work):
    def __init__(self, view: View, source_shapes: np.ndarray, fill: np.ndarray) -> None:
        self._view, self._source_shapes, self._fill, self.shapes = view, source_shapes, fill, view.sizes

    def source_windows(self) -> Windows:
        view = self._view
        ends = view.origins + view.signs * np.array([view.firsts, np.maximum(view.stops - 1, view.firsts)])
        order = np.argsort(view.axes, axis=1)
        low, high, flips = (
            np.take_along_axis(each, order, axis=1) for each in (*np.sort(ends, axis=0), view.signs < 0)
        )
        # Where all is padding, any one element will do.
        low, high = (np.clip(end, 0, np.maximum(self._source_shapes - 1, 0)) for end in (low, high))
        return Windows(low, np.minimum(high - low + 1, self._source_shapes), flips)

    def is_done_by(self, windows: Windows) -> bool:
        view = self._view
        is_whole = (
            not view.firsts.any()
            and np.array_equal(view.stops, view.sizes)
            and np.array_equal(windows.shapes, view.sizes)
        )
        return is_whole and bool((np.diff(view.axes) > 0).all() and ((view.signs < 0) == windows.flips).all())

    def bind(self, sources: Sequence[Placement], target: Placement, windows: Windows | None = None) -> None:
        view, offsets, strides = self._view, sources[0].offsets, sources[0].strides
        if windows:  # the offsets and strides that the whole samples would have
            offsets = offsets + (strides * np.where(windows.flips, windows.shapes - 1, 0)).sum(axis=1)
            strides = np.where(windows.flips, -strides, strides)
            offsets = offsets - (strides * windows.corners).sum(axis=1)
        strides = np.take_along_axis(strides, view.axes, axis=1)
        self._table = views.table_of(
            offsets + (strides * view.origins).sum(axis=1), target.offsets,
            view.sizes, view.firsts, view.stops, strides * view.signs, target.strides,
        )  # fmt: skip
        self._size = target.dtype.itemsize

    def table(self) -> np.ndarray:
        return np.concatenate([self._fill, self._table.view(np.uint8).ravel()])

    def calls(
        self, sources: Sequence[Address], target: Address, start: Address, stop: Address, stream: bool,
        bands: tuple[int, int], between: Address,
    ) -> list[Call]:  # fmt: skip
        table = address_of(self._table), views.rank_of(self._table)
        return [(move(self._size), (*table, start, stop, sources[0], target, address_of(self._fill)))]

    def on_cuda(self, sources: Sequence[Buffer], target: Buffer, table: int) -> None:
        kernels, rows = cuda.views, (table + _FILL_BYTES, views.rank_of(self._table))
        kernels.move(self._size)(
            kernels.grid(self._table), kernels.BLOCK, *rows, sources[0].address, target.address, table
        )
