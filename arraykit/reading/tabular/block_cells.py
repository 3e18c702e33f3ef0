"""Columns that are too large for memory, and can be read only a block of rows at a time."""

import collections
import contextlib
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from arraykit.errors import SampleError
from arraykit.locks import new_lock
from arraykit.reading.tabular.cells import Cells
from arraykit.sources.blocks import Blocks

WINDOW_BYTES = 512 << 20
"""How much of a table is mixed at a time. Twice as much is kept in memory, and two blocks."""

_MOST_WINDOWS = 4  # times that it grows, so as to hold as many very large blocks
_READ_AHEAD_THREADS = 4


class _Slot:
    """One block. Its lock is held while it is read, so that it is read once."""

    def __init__(self) -> None:
        self.lock = new_lock()
        self.block: Any = None


class BlockCells(Cells):
    """A column that is read a block at a time, and caches the blocks that were used last.

    ``starts`` and ``sizes`` are as in ``Blocks``, in bytes. ``read(number)`` returns a block or raises ``SampleError``,
    and ``cell(block, row)`` returns one of its cells.
    """

    def __init__(
        self, starts: np.ndarray, sizes: np.ndarray, read: Callable[[int], Any], cell: Callable[[Any, int], Any]
    ) -> None:
        super().__init__(int(starts[-1]))
        self.starts = starts
        self.sizes = sizes
        self.capacity = 0.0
        """The bytes of blocks to cache. Two blocks are kept in any case."""
        self._read = read
        self._cell = cell
        self._lock = new_lock()  # guards the three below
        self._slots: collections.OrderedDict[int, _Slot] = collections.OrderedDict()  # the oldest first
        self._held = 0
        self._threads: list[threading.Thread] = []

    def _slot(self, number: int) -> _Slot:
        with self._lock:
            if number in self._slots:
                self._slots.move_to_end(number)
                return self._slots[number]
            self._slots[number] = slot = _Slot()
            self._held += int(self.sizes[number])
            while self._held > self.capacity and len(self._slots) > 2:
                self._held -= int(self.sizes[self._slots.popitem(last=False)[0]])
            return slot

    def _block(self, number: int) -> Any:
        slot = self._slot(number)
        with slot.lock:
            if slot.block is None:
                slot.block = self._read(number)
            return slot.block

    def _numbers_of(self, indices: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.starts, indices, "right") - 1

    def at(self, indices: np.ndarray) -> list[Any]:
        numbers = self._numbers_of(indices)
        wanted = collections.defaultdict(list)
        for place, (number, row) in enumerate(
            zip(numbers.tolist(), (indices - self.starts[numbers]).tolist(), strict=True)
        ):
            wanted[number].append((place, row))
        cells: list[Any] = [None] * len(indices)
        # A block that another thread is reading comes last, so that there is something to do meanwhile.
        for number in sorted(wanted, key=lambda each: bool((slot := self._slots.get(each)) and slot.lock.locked())):
            try:
                block = self._block(number)
            except SampleError as error:
                block = error
            for place, row in wanted[number]:
                cells[place] = block if isinstance(block, SampleError) else self._cell(block, row)
        return cells

    def announce(self, indices: np.ndarray) -> None:
        """Starts to read the blocks of those rows on other threads, as far as there is room."""
        numbers = [number for number in dict.fromkeys(self._numbers_of(indices).tolist()) if number not in self._slots]
        numbers = numbers[: np.searchsorted(np.cumsum(self.sizes[numbers]), self.capacity / 3, "right")]
        with self._lock:
            self._threads = [thread for thread in self._threads if thread.is_alive()]
            count = min(len(numbers), _READ_AHEAD_THREADS - len(self._threads))
            for first in range(count):
                thread = threading.Thread(
                    target=self._read_ahead, args=(numbers[first::count],), name="arraykit blocks"
                )
                thread.start()
                self._threads.append(thread)

    def _read_ahead(self, numbers: Sequence[int]) -> None:
        with contextlib.suppress(Exception):  # the batch that needs the block reads it again, and reports that
            for number in numbers:
                if threading.main_thread().is_alive():
                    self._block(number)


def blocks_of(columns: Sequence[Cells]) -> Blocks | None:
    """Returns the blocks by which to shuffle a table that uses ``columns``, and sets each column's ``capacity``."""
    blocked = [cells for cells in columns if isinstance(cells, BlockCells) and cells.sizes.any()]
    if not blocked:
        return None
    heaviest = max(blocked, key=lambda cells: cells.sizes.sum())
    total = sum(cells.sizes.sum() for cells in blocked)
    sizes = heaviest.sizes * (total / heaviest.sizes.sum())
    window = float(np.clip(_MOST_WINDOWS * sizes.max(), WINDOW_BYTES, _MOST_WINDOWS * WINDOW_BYTES))
    for cells in blocked:
        cells.capacity = 2 * window * cells.sizes.sum() / total + 2 * cells.sizes.max()

    def announce(indices: np.ndarray) -> None:
        for cells in blocked:
            cells.announce(indices)

    return Blocks(heaviest.starts, sizes, window, announce)
