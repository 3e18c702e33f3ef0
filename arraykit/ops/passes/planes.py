"""A pass over images that have more channels than the kernels take. It runs a pass of its own for each channel."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from arraykit.device import device_of
from arraykit.kernels import cuda, views
from arraykit.kernels.cpu.views import move
from arraykit.memory import outputs
from arraykit.ops.core.declaration import Draw
from arraykit.ops.core.samples import Buffer, Placement, Windows, aligned, contiguous_strides
from arraykit.ops.passes.base import Address, Call, Pass, Work
from arraykit.ops.passes.images import Axes

_CHANNELS_FIRST, _CHANNELS_LAST = [2, 0, 1], [1, 2, 0]


@dataclasses.dataclass(frozen=True, eq=False)
class PlanesPass(Pass):
    """Runs one of ``planes`` on each channel. The target has its channels first.

    A single source may have either layout. Several sources must have their channels first.
    """

    planes: Sequence[Pass]
    """For each channel, a pass over images of two dimensions."""
    picks: Callable[[Draw], np.ndarray] | None = None
    """Gives, for each sample, the source channel that each target channel is made from. None keeps their order."""

    def mixes(self) -> bool:
        return self.planes[0].mixes()

    def narrows(self) -> bool:
        return self.planes[0].narrows()

    def work(self, shapes: Sequence[np.ndarray], draw: Draw) -> Work:
        is_interleaved = Axes.of(self.sources[0]).channels != 0
        shapes = [each[:, _CHANNELS_FIRST] for each in shapes] if is_interleaved else shapes
        for each in shapes:
            if (wrong := each[each[:, 0] != len(self.planes)]).size:
                raise ValueError(
                    f"{self.operators[0].name}: all images must have {len(self.planes)} channels, got {wrong[0, 0]}"
                )
        works = [plane.work([each[:, 1:] for each in shapes], draw) for plane in self.planes]
        work = _PlanesWork(works, self.picks(draw) if self.picks else None)
        return _SeparatingWork(work) if is_interleaved else work


def _plane(placement: Placement, channel: int | np.ndarray) -> Placement:
    offsets = placement.offsets + channel * placement.strides[:, 0]
    return placement._replace(offsets=offsets, shapes=placement.shapes[:, 1:], strides=placement.strides[:, 1:])


def joined_tables(tables: Sequence[np.ndarray | None]) -> tuple[np.ndarray, list[int]]:
    """Joins tables into one array of bytes. Returns that array, and the aligned offset of each table in it."""
    parts = [np.asarray(table).view(np.uint8).ravel() for table in tables]
    parts = [np.pad(part, (0, aligned(part.nbytes) - part.nbytes)) for part in parts]
    return np.concatenate(parts), np.cumsum([0, *map(len, parts)]).tolist()


class _PlanesWork(Work):
    def __init__(self, works: Sequence[Work], picks: np.ndarray | None) -> None:
        self._works = works
        self._picks = picks
        self.shapes = np.insert(works[0].shapes, 0, len(works), axis=1)
        self.pairings = works[0].pairings

    def source_windows(self) -> Windows:
        corners, shapes, _ = self._works[0].source_windows()
        return Windows.unflipped(np.insert(corners, 0, 0, axis=1), np.insert(shapes, 0, len(self._works), axis=1))

    def bind(self, sources: Sequence[Placement], target: Placement, windows: Windows | None = None) -> None:
        windows = windows and Windows(*(each[:, 1:] for each in windows))
        for channel, work in enumerate(self._works):
            picked = channel if self._picks is None else self._picks[:, channel]
            work.bind([_plane(source, picked) for source in sources], _plane(target, channel), windows)

    def between_bytes(self) -> int:
        return max(work.between_bytes() for work in self._works)

    def calls(
        self, sources: Sequence[Address], target: Address, start: Address, stop: Address, stream: bool,
        bands: tuple[int, int], between: Address,
    ) -> list[Call]:  # fmt: skip
        return [
            call for work in self._works for call in work.calls(sources, target, start, stop, stream, bands, between)
        ]

    def table(self) -> np.ndarray:
        table, self._starts = joined_tables([work.table() for work in self._works])
        return table

    def on_cuda(self, sources: Sequence[Buffer], target: Buffer, table: int) -> None:
        for work, start in zip(self._works, self._starts, strict=False):
            work.on_cuda(sources, target, table + start)


class _SeparatingWork(Work):
    """Copies a channels-last source to planes in scratch memory, and then runs the work on the planes.

    Both are one pass, so the decoder can still load just a window.
    """

    def __init__(self, planes: _PlanesWork) -> None:
        self._planes = planes
        self.shapes = planes.shapes
        self.pairings = planes.pairings

    def source_windows(self) -> Windows:
        return Windows(*(each[:, _CHANNELS_LAST] for each in self._planes.source_windows()))

    def bind(self, sources: Sequence[Placement], target: Placement, windows: Windows | None = None) -> None:
        (source,), size = sources, sources[0].dtype.itemsize
        shapes = source.shapes[:, _CHANNELS_FIRST]
        whole, *strides = contiguous_strides(source.dtype, tuple(shapes.max(axis=0).tolist()))
        self._sample_bytes = int(aligned(whole))
        scratch = Placement.strided(source.dtype, shapes, (self._sample_bytes, *strides))
        self._copy, self._unit = views.copy_table(
            source.offsets, scratch.offsets, shapes, source.strides[:, _CHANNELS_FIRST], scratch.strides, size, size
        )
        self._planes.bind([scratch], target, windows and Windows(*(each[:, _CHANNELS_FIRST] for each in windows)))

    def between_bytes(self) -> int:
        return self._sample_bytes + int(aligned(self._planes.between_bytes()))

    def calls(
        self, sources: Sequence[Address], target: Address, start: Address, stop: Address, stream: bool,
        bands: tuple[int, int], between: Address,
    ) -> list[Call]:  # fmt: skip
        planes = between + start * -self._sample_bytes  # where the batch would start
        rest = planes + stop * self._sample_bytes
        copy = self._copy.ctypes.data, views.rank_of(self._copy), start, stop, sources[0], planes, 0
        return [(move(self._unit), copy), *self._planes.calls([planes], target, start, stop, stream, bands, rest)]

    def table(self) -> np.ndarray:
        table, self._starts = joined_tables([self._copy, self._planes.table()])
        return table

    def on_cuda(self, sources: Sequence[Buffer], target: Buffer, table: int) -> None:
        planes = Buffer.of(outputs.empty((len(self.shapes) * self._sample_bytes,), np.uint8, device_of(target.memory)))
        kernels, rows = cuda.views, (table, views.rank_of(self._copy))
        kernels.move(self._unit)(kernels.grid(self._copy), kernels.BLOCK, *rows, sources[0].address, planes.address, 0)
        self._planes.on_cuda([planes], target, table + self._starts[1])
