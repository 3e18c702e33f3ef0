"""A pass over images with more channels than the kernels take: a pass of its own for each plane."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from arraykit.ops.core.declaration import Draw
from arraykit.ops.core.samples import Buffer, Placement, Windows, aligned
from arraykit.ops.passes.base import Address, Call, Pass, Work


@dataclasses.dataclass(frozen=True, eq=False)
class PlanesPass(Pass):
    """Its source and its target have their channels first."""

    planes: Sequence[Pass]
    """For each channel, a pass over images of two dimensions."""

    def mixes(self) -> bool:
        return self.planes[0].mixes()

    def work(self, shapes: Sequence[np.ndarray], draw: Draw) -> Work:
        if (wrong := shapes[0][shapes[0][:, 0] != len(self.planes)]).size:
            raise ValueError(
                f"{self.operators[0].name}: all images must have {len(self.planes)} channels, got {wrong[0, 0]}"
            )
        return _PlanesWork([plane.work([shapes[0][:, 1:]], draw) for plane in self.planes])


def _plane(placement: Placement, channel: int) -> Placement:
    offsets = placement.offsets + channel * placement.strides[:, 0]
    return placement._replace(offsets=offsets, shapes=placement.shapes[:, 1:], strides=placement.strides[:, 1:])


class _PlanesWork(Work):
    def __init__(self, works: Sequence[Work]) -> None:
        self._works = works
        self.shapes = np.insert(works[0].shapes, 0, len(works), axis=1)
        self.pairings = works[0].pairings

    def bind(self, sources: Sequence[Placement], target: Placement, windows: Windows | None = None) -> None:
        for channel, work in enumerate(self._works):
            work.bind([_plane(sources[0], channel)], _plane(target, channel))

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
        tables = [np.asarray(work.table()) for work in self._works]
        tables = [np.pad(table, (0, aligned(table.nbytes) - table.nbytes)) for table in tables]
        self._starts = np.cumsum([0, *map(len, tables)]).tolist()
        return np.concatenate(tables)

    def on_cuda(self, sources: Sequence[Buffer], target: Buffer, table: int) -> None:
        for work, start in zip(self._works, self._starts, strict=False):
            work.on_cuda(sources, target, table + start)
