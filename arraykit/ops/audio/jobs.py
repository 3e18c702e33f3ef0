"""The work of the audio operators on one batch: a job for each sample, and the tables that the jobs name."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from arraykit.device import address_of, device_of
from arraykit.kernels import cuda
from arraykit.kernels.audio import JOB, Routine
from arraykit.kernels.cpu.audio import audio_tiles
from arraykit.memory import outputs
from arraykit.ops.core.samples import ALIGNMENT, Buffer, Placement, Windows
from arraykit.ops.passes.base import Address, Call, Work

MAX_COLUMNS = 2**30
"""Kernels find a column by a 32-bit offset, and reflect a signal by doubling its length."""


class SoundAxes(NamedTuple):
    """Which axes of a sample the kernels take for their planes, rows and columns. None is an axis of length 1."""

    plane: int | None
    row: int | None
    column: int | None

    def pick(self, values: np.ndarray, missing: int) -> list[np.ndarray]:
        """Returns the columns for plane, row and column of a table of shapes or strides, or else ``missing``."""
        return [np.full(len(values), missing) if axis is None else values[:, axis] for axis in self]


class Jobs(Work):
    """The work of one audio pass on one batch: a ``JOB`` record for each sample, and the tables that those point to.

    An operator's ``record`` calls ``begin``, unless it continues the work of the operator before it. Then it calls
    ``set`` and ``add_tables``, and updates ``shapes``.
    """

    def __init__(self, shapes: np.ndarray) -> None:
        """Starts with the sources' ``shapes``."""
        self.shapes = shapes
        self.routines: Sequence[Routine] = ()
        self.scratch_bytes = 0
        """What the routines need for one tile."""
        self._rows = np.zeros(len(shapes), JOB)
        self._tables: list[np.ndarray] = []

    def begin(self, routines: Sequence[Routine], source: SoundAxes, target: SoundAxes | None = None) -> None:
        """Chooses the routines, which run in turn on tiles of one width. ``target`` is by default ``source``."""
        self.routines = routines
        self._axes = source, target or source

    def set(self, **fields: Any) -> None:
        """Sets fields of ``JOB``, each to one value or to one for each sample."""
        for name, values in fields.items():
            self._rows[name] = values

    def add_tables(self, tables: Mapping[str, np.ndarray], row_bytes: int = 0) -> None:
        """Points the fields with those names at the tables. Each sample's part starts ``row_bytes`` after the last."""
        for name, table in tables.items():
            start = self._rows.nbytes + sum(each.nbytes for each in self._tables)
            self._rows[name] = start + np.arange(len(self._rows)) * (row_bytes - JOB.itemsize)
            self._tables.append(table.ravel().view(np.uint8))

    def bind(self, sources: Sequence[Placement], target: Placement, windows: Windows | None = None) -> None:
        for side, placement, axes in zip(("source", "target"), (sources[0], target), self._axes, strict=True):
            plane, row, step = axes.pick(placement.strides, 0)
            planes, rows, columns = axes.pick(placement.shapes, 1)
            if (span := int((columns * np.maximum(abs(step) // 4, 1)).max())) > MAX_COLUMNS:
                raise ValueError(f"a signal may have {MAX_COLUMNS:,} values, and this has {span:,}; take a window")
            self.set(**{side: placement.offsets, f"{side}_plane": plane, f"{side}_row": row, f"{side}_step": step // 4})
            self.set(**{"length" if side == "source" else "columns": columns})
        if self.routines[0].takes_planes:
            rows = np.minimum(rows, 1)
        self.set(lines=planes * rows, rows=rows, tiles=-(-columns // self.routines[0].width))
        self._table = np.concatenate([self._rows.view(np.uint8), *self._tables])

    def table(self) -> np.ndarray:
        return self._table

    def between_bytes(self) -> int:
        return self.scratch_bytes and self.scratch_bytes + ALIGNMENT

    def calls(
        self, sources: Sequence[Address], target: Address, start: Address, stop: Address, stream: bool,
        bands: tuple[int, int], between: Address,
    ) -> list[Call]:  # fmt: skip
        scratch = between + -between % ALIGNMENT if isinstance(between, int) else between
        arguments = address_of(self._table), start, stop, sources[0], target, scratch
        return [(audio_tiles(routine), arguments) for routine in self.routines]

    def on_cuda(self, sources: Sequence[Buffer], target: Buffer, table: int) -> None:
        kernels, count = cuda.audio, len(self._rows)
        if not (tiles := int((self._rows["lines"].astype(np.int64) * self._rows["tiles"]).max())):
            return
        grid = kernels.grid(count, tiles, self.scratch_bytes)
        nbytes = grid[0] * grid[1] * self.scratch_bytes
        scratch = outputs.empty((nbytes,), np.uint8, device_of(target.memory)) if nbytes else None
        for routine in self.routines:
            kernels.audio_tiles(routine)(
                grid, kernels.BLOCK, table, count, sources[0].address, target.address,
                0 if scratch is None else address_of(scratch), self.scratch_bytes,
            )  # fmt: skip

    def run_once(self, source: np.ndarray, target: np.ndarray) -> None:
        """Does the job of a batch of one sample at once, between two float32 arrays on the host."""
        before, after = (Placement.strided(x.dtype, np.array([x.shape]), (0, *x.strides)) for x in (source, target))
        self.bind([before], after)
        self.on_cpu([Buffer.of(source)], Buffer.of(target), 0, 1, False)
