"""RICAP: an image made of regions of four images of its batch. It only copies, so it needs no kernel of its own."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from arraykit.device import address_of
from arraykit.fields import Field
from arraykit.kernels import cuda, views
from arraykit.kernels.cpu.views import move
from arraykit.kernels.pixels import MAX_SIDE
from arraykit.ops.any_image import Banded
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import Draw, argument, declare
from arraykit.ops.core.pairing import Geometric
from arraykit.ops.core.samples import Buffer, Placement, Windows
from arraykit.ops.core.slots import Listed, listed
from arraykit.ops.passes.base import Address, Call, Pass, Work
from arraykit.ops.passes.image import conversion
from arraykit.ops.passes.images import Axes, ImageOperator, checked_sides, image_shapes

_PATCHES = 4


class _Patching(ImageOperator, Geometric, Listed):
    """The implementation of ``Ricap``. It is a separate class so that ``Banded`` can wrap its methods."""

    mixes = is_stage = True
    entry_sizes: ClassVar = {"permutation": _PATCHES, "crop_rois": 4 * _PATCHES}

    permutation: tuple[int, ...] = argument(
        listed(checks.integer(0), _PATCHES, "four places in the batch, or four for each sample")
    )
    crop_rois: tuple[int, ...] = argument(
        listed(checks.integer(0, MAX_SIDE), 4 * _PATCHES, "four times [x, y, width, height], or that for each sample")
    )

    def validate(self) -> None:
        regions = np.reshape(self.crop_rois, (-1, 2, 2, 4))
        widths, heights = regions[..., 2].sum(axis=2), regions[..., 3]
        fits = (widths == widths[:, :1]).all(axis=1) & (heights[..., 0] == heights[..., 1]).all(axis=1)
        if not (fits := fits & (widths[:, 0] > 0) & heights.any(axis=(1, 2))).all():
            raise ValueError(
                f"{self.name}: the four crop_rois must make a rectangle: neighbours in a row equally high, and both "
                f"rows equally wide, got {regions[fits.argmin()].reshape(-1, 4).tolist()}"
            )
        if (samples := len(self.permutation) // _PATCHES) > 1 and max(self.permutation) >= samples:
            raise ValueError(f"{self.name}: permutation is for {samples} samples, but names {max(self.permutation)}")

    def keeps_size(self) -> bool:
        return False

    def typical_sides(self, source: Field) -> tuple[int, ...]:
        regions = np.reshape(self.crop_rois, (-1, 4)).tolist()
        return regions[0][3] + regions[2][3], regions[0][2] + regions[1][2]

    def passes(self, sources: Sequence[Field], target: Field) -> list[Pass]:
        source = sources[0]
        if (source.dtype, Axes.of(source)) == (target.dtype, Axes.of(target)):
            return [_PatchPass([self], sources, target)]
        shape = image_shapes(source, *np.array([self.typical_sides(source)]).T)[0]
        patched = source._replace(shape=tuple(shape.tolist()))
        return [_PatchPass([self], sources, patched), conversion(patched, target)]


@declare("ricap")
class Ricap(Banded, _Patching):
    """Joins regions of four images of the batch: top left, top right, bottom left and bottom right.

    ``permutation`` has the four images' places in the batch, which wrap round in a shorter batch. ``crop_rois`` has the
    region of each, as x, y, width and height. The labels stay as they are.
    """


@dataclasses.dataclass(frozen=True, eq=False)
class _PatchPass(Pass):
    operators: Sequence[_Patching]

    def mixes(self) -> bool:
        return True

    def work(self, shapes: Sequence[np.ndarray], draw: Draw) -> Work:
        operator, count = self.operators[0].drawn(draw), len(shapes[0])
        sides = checked_sides(operator.name, self.sources[0], shapes[0])
        picks = np.resize(operator.rows_of("permutation"), count * _PATCHES) % count
        regions = np.resize(operator.rows_of("crop_rois"), (count * _PATCHES, 4))
        corners, sizes = regions[:, [1, 0]], regions[:, [3, 2]]
        if (outside := (corners + sizes > sides[picks]).any(axis=1)).any():
            height, width = sides[picks[outside.argmax()]]
            raise ValueError(
                f"{operator.name}: the region {regions[outside.argmax()].tolist()} of crop_rois does not fit an image "
                f"that is {width} wide and {height} high; resize the images first"
            )
        work = _PatchWork(self.target, picks, corners, sizes)
        work.pairings = operator.pairings(*sides.T)
        return work


class _PatchWork(Work):
    """Copies four patches for each sample. ``picks``, ``corners`` and ``sizes`` have a row for each patch."""

    def __init__(self, field: Field, picks: np.ndarray, corners: np.ndarray, sizes: np.ndarray) -> None:
        self._field = field
        self._picks = picks
        self._corners = corners
        self._sizes = sizes
        heights, widths = sizes.T.reshape(2, -1, _PATCHES)
        self._places = np.stack([heights[:, :1] * [0, 0, 1, 1], widths[:, [0, 0, 2, 2]] * [0, 1, 0, 1]], axis=2)
        self.shapes = image_shapes(field, heights[:, 0] + heights[:, 2], widths[:, 0] + widths[:, 1])

    def bind(self, sources: Sequence[Placement], target: Placement, windows: Windows | None = None) -> None:
        (source,), sides, size = sources, Axes.of(self._field).sides, self._field.dtype.itemsize
        source_steps, target_steps = source.strides[self._picks], target.strides.repeat(_PATCHES, axis=0)
        starts = source.offsets[self._picks] + (self._corners * source_steps[:, sides]).sum(axis=1)
        places = target.offsets.repeat(_PATCHES) + (self._places.reshape(-1, 2) * target_steps[:, sides]).sum(axis=1)
        shapes = image_shapes(self._field, *self._sizes.T)
        self._table, self._unit = views.copy_table(starts, places, shapes, source_steps, target_steps, size, size)

    def table(self) -> np.ndarray:
        return self._table

    def calls(
        self, sources: Sequence[Address], target: Address, start: Address, stop: Address, stream: bool,
        bands: tuple[int, int], between: Address,
    ) -> list[Call]:  # fmt: skip
        rows = address_of(self._table), views.rank_of(self._table), start * _PATCHES, stop * _PATCHES
        return [(move(self._unit), (*rows, sources[0], target, 0))]

    def on_cuda(self, sources: Sequence[Buffer], target: Buffer, table: int) -> None:
        kernels, rows = cuda.views, (table, views.rank_of(self._table))
        kernels.move(self._unit)(kernels.grid(self._table), kernels.BLOCK, *rows, sources[0].address, target.address, 0)
