"""A file's array as a sample: as it is stored, or as an image or a mask with its channels first or last."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from arraykit.errors import SampleError
from arraykit.formats.arrays.base import ArrayFile, box_at
from arraykit.formats.npy_columns import image_layout
from arraykit.types import Layout

VOLUMES = Layout.NCDHW, Layout.NDHWC

_CHANNELS = "CS"
_GUESSED = {Layout.NHW: "YX", Layout.NHWC: "YXC", Layout.NCHW: "CYX", Layout.NDHWC: "ZYXC", Layout.NCDHW: "CZYX"}


class Parts(NamedTuple):
    """Which axes of a file's array are spatial (``sides``), and which holds the channels."""

    sides: tuple[int, ...]
    channels: int | None

    @classmethod
    def of(cls, array: ArrayFile, letters: str) -> Self:
        """Finds the axes by ``letters``, such as ``"DHW"``, or else by what the file says, or else by a guess."""
        shape = array.shape
        if letters and len(letters) != len(shape):
            raise SampleError(array.path, f"its shape is {shape}, which does not fit the layout {letters}")
        if not (letters or array.axes) and len(shape) in (2, 3, 4):
            letters = _GUESSED[image_layout(shape, is_mask=False)]
        axes = letters or array.axes
        channels = [axis for axis, letter in enumerate(axes) if letter in _CHANNELS]
        sides = [axis for axis, letter in enumerate(axes) if letter not in _CHANNELS]
        if not letters and array.affine is None:
            sides = [axis for axis in sides[:-2] if shape[axis] != 1] + sides[-2:]
        channels = [axis for axis in channels if shape[axis] != 1] or channels[:1]
        if len(sides) not in (2, 3) or len(channels) > 1:
            named = f" and its axes are {axes}" if axes else ""
            raise SampleError(
                array.path, f"its shape is {shape}{named}, so it is no image or volume; read it as an ak.data.Array"
            )
        return cls(tuple(sides), channels[0] if channels else None)

    def layout(self, array: ArrayFile) -> Layout:
        """Returns the layout that moves no elements, if there is one."""
        is_last = len(self.sides) == 2 if self.channels is None else self.channels > self.sides[-1]
        is_last = is_last and (array.affine is None or self.channels is None)
        if len(self.sides) == 2:
            return Layout.NHWC if is_last else Layout.NCHW
        return Layout.NDHWC if is_last and self.channels is not None else Layout.NCDHW


def channel_axis(layout: Layout) -> int:
    return -1 if layout in (Layout.NHWC, Layout.NDHWC) else 0


class Arranged:
    """A file's array with its axes in a sample's order, of which windows can be read.

    ``order`` has the file's axis for each of the sample's, or None for a new axis. Any axis of the file that it leaves
    out must have length 1. ``bands`` are the indices to take along the sample's axis ``band_axis``.
    """

    def __init__(
        self, array: ArrayFile, order: Sequence[int | None], bands: Sequence[int] = (), band_axis: int = 0
    ) -> None:
        self.array = array
        self._order = order
        self._bands = bands
        self._band_axis = band_axis
        shape = [1 if axis is None else array.shape[axis] for axis in order]
        if bands:
            if max(bands) >= (count := shape[band_axis]):
                raise SampleError(array.path, f"it has only {count} bands, counted from 0, got bands={list(bands)}")
            shape[band_axis] = len(bands)
        self.shape = tuple(shape)

    @classmethod
    def as_image(cls, array: ArrayFile, parts: Parts, layout: Layout, bands: Sequence[int]) -> Self:
        """Arranges ``array`` in a layout that has channels. Where volumes are wanted, an image gets a depth of 1."""
        sides: list[int | None] = [*parts.sides]
        if layout in VOLUMES:
            sides = [None] * (3 - len(sides)) + sides
        elif len(sides) == 3:
            raise SampleError(
                array.path,
                f"it is a stack of shape {array.shape}, but the data set's other files are single images; choose one "
                "page, as in page=0",
            )
        at = channel_axis(layout)
        return cls(array, [*sides, parts.channels] if at else [parts.channels, *sides], bands, at)

    def read(self, corner: Sequence[int], out: np.ndarray, may_round: bool) -> None:
        """Fills ``out`` with the window at ``corner``. With ``may_round``, a float may lose digits to its dtype."""
        if not self._bands:
            self._read(corner, out, may_round)
            return
        axis = self._band_axis
        corner = list(corner)
        shape = list(out.shape)
        bands = self._bands[corner[axis] :][: shape[axis]]
        planes = np.moveaxis(out, axis, 0)
        own = self._order[axis]
        are_apart = own is None or (self.array.chunks[own] == 1 if self.array.chunks else own == 0)
        for places in [[place] for place in range(len(bands))] if are_apart else [list(range(len(bands)))]:
            wanted = [bands[place] for place in places]
            corner[axis], shape[axis] = min(wanted), max(wanted) + 1 - min(wanted)
            self._read(corner, run := np.empty(shape, out.dtype), may_round)
            for place, band in zip(places, wanted, strict=True):
                planes[place] = np.moveaxis(run, axis, 0)[band - corner[axis]]

    def _read(self, corner: Sequence[int], out: np.ndarray, may_round: bool) -> None:
        starts, shape = [0] * self.array.ndim, [1] * self.array.ndim
        for axis, start, side in zip(self._order, corner, out.shape, strict=True):
            if axis is not None:
                starts[axis], shape[axis] = start, side
        box = box_at(starts, shape)
        moved = [axis for axis in self._order if axis is not None and shape[axis] != 1]
        if moved == sorted(moved) and out.dtype == self.array.dtype and out.flags.c_contiguous:
            self.array.read(box, out.reshape(shape))
            return
        if self.array.fortran_order and moved[:1] == [self._order[0]] == [self.array.ndim - 1] and len(moved) > 1:
            for channel in range(len(out)):  # each lies by itself in the file
                self._read([corner[0] + channel, *corner[1:]], out[channel : channel + 1], may_round)
            return
        values = self.array.read(box).squeeze().transpose(np.argsort(np.argsort(moved))).reshape(out.shape)
        with np.errstate(invalid="ignore", over="ignore"):
            np.copyto(out, values, casting="unsafe")
        if not np.can_cast(values.dtype, out.dtype):
            _require_same(self.array.path, values, out, may_round)


def _require_same(path: str, values: np.ndarray, cast: np.ndarray, may_round: bool) -> None:
    if may_round and cast.dtype.kind not in "biu":
        changed = np.isinf(cast) & np.isfinite(values)
    else:
        changed = (cast != values) & ~(np.isnan(cast) & np.isnan(values))
    if changed.any():
        raise SampleError(
            path,
            f"it holds {values[changed][0]}, which {cast.dtype} cannot; give a dtype that all files fit, such as "
            f'dtype="{np.result_type(values.dtype, cast.dtype)}"',
        )
