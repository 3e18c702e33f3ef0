"""Loading samples that are in memory already, as from a cache, a Python function or a file that has been read."""

import numpy as np

from arraykit.columns import ARRAY, Column, Table
from arraykit.errors import Failures
from arraykit.kernels import views
from arraykit.kernels.cpu.views import move
from arraykit.ops.core.samples import Placement, Room, Windows
from arraykit.sources.contracts import load_rows
from arraykit.tasks import START, STOP, Account, Task

WHOLE_IMAGES = Column("whole images", np.dtype(bool))
"""A table has this column if its ``ARRAY`` holds whole decoded images, whose sizes are those of their files."""


class Strided:
    """A base for a ``Loading`` of samples whose elements are evenly spaced on each axis. A subclass adds ``tasks``."""

    on_gpu = False
    encoded_bytes: np.ndarray | None = None
    sizes: np.ndarray | None = None

    def __init__(self, shapes: np.ndarray, steps: np.ndarray) -> None:
        self.shapes = shapes
        self.steps = steps
        """Each sample's strides, in elements. After ``narrow``, they are negative along the axes that are flipped."""
        self.firsts = np.zeros(len(shapes), np.int64)
        """How many elements lie between the start of each whole sample and the first that is loaded."""

    def narrow(self, windows: Windows) -> Windows:
        corners = windows.corners + np.where(windows.flips, np.maximum(windows.shapes - 1, 0), 0)
        self.firsts = self.firsts + (corners * self.steps).sum(axis=1)
        self.steps = np.where(windows.flips, -self.steps, self.steps)
        self.shapes = windows.shapes
        return windows


class StridedLoading(Strided):
    """Copies samples from their ``addresses`` in a kernel. Their table must keep that memory alive."""

    def __init__(self, addresses: np.ndarray, shapes: np.ndarray, steps: np.ndarray) -> None:
        super().__init__(shapes, steps)
        self._addresses = addresses

    def tasks(self, placement: Placement, target: Room, failures: Failures) -> list[Task]:
        size = placement.dtype.itemsize
        sources = self._addresses + size * self.firsts
        table, unit = views.copy_table(
            sources, placement.offsets, self.shapes, size * self.steps, placement.strides, size, 1
        )
        return [Task(move(unit), (table, views.rank_of(table), START, STOP, 0, target.address, 0), Account.DECODE)]


class ArrayLoading:
    """Copies the samples of a table's ``ARRAY``, which are in memory already."""

    on_gpu = False
    encoded_bytes: np.ndarray | None = None

    def __init__(self, table: Table) -> None:
        self._arrays = table[ARRAY].tolist()
        self.shapes = np.array([array.shape for array in self._arrays], np.int64)
        self.sizes: np.ndarray | None = self.shapes[:, :2] if WHOLE_IMAGES in table else None

    def narrow(self, windows: Windows) -> Windows:
        ends = zip(self._arrays, windows.corners.tolist(), (windows.corners + windows.shapes).tolist(), strict=True)
        self._arrays = [array[tuple(map(slice, starts, stops))] for array, starts, stops in ends]
        self.shapes = windows.shapes
        return Windows.unflipped(windows.corners, windows.shapes)

    def tasks(self, placement: Placement, target: Room, failures: Failures) -> list[Task]:
        return [load_rows(self._load, placement, target, failures)]

    def _load(self, row: int, out: np.ndarray) -> None:
        out[...] = self._arrays[row]
