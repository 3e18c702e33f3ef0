"""Reading files, or parts of them, into a column of a table, from any storage."""

import contextlib
from collections.abc import Callable

import numpy as np

from arraykit.columns import BYTES, PATH, Column, Table
from arraykit.errors import SampleError
from arraykit.files.local import LOCAL
from arraykit.files.paths import read_file, storage_of
from arraykit.files.storage import Destination, Spans, Storage
from arraykit.kernels.cpu.spans import MAX_BYTES, READ
from arraykit.ops.core.samples import ALIGNMENT, aligned
from arraykit.tasks import Account, Task

PATHS_ONLY = Column("paths only", np.dtype(bool))
"""Add this column to a table before its reader fills it, to get only ``PATH`` and leave the files unread."""

_SPARE = 1.25  # times the room that the rows before have needed


def _tasks(storage: Storage, spans: Spans, into: Destination, read_row: Callable[[int], bytes]) -> list[Task]:
    errors = into.table.errors

    def read_the_rest(start: int, stop: int) -> None:
        for row in (start + np.flatnonzero(into.statuses[start:stop] != READ)).tolist():
            into.rows[row] = 0
            if row not in errors:
                try:
                    into.put(row, read_row(row))
                except SampleError as error:
                    errors[row] = error

    return [*storage.read(spans, into), Task(read_the_rest, account=Account.LOAD, where=into.statuses)]


def read_spans(
    storage: Storage, spans: Spans, table: Table, read_row: Callable[[int], bytes], column: Column = BYTES
) -> list[Task]:
    """Adds a column like ``BYTES``, and returns the tasks that fill it from ``spans``, whose sizes are known.

    A row that the storage leaves unread goes to ``read_row(row)``, which returns its bytes or raises ``SampleError``.
    """
    sizes = np.broadcast_to(spans.sizes, table.count)
    return _tasks(storage, spans, Destination(table, column, int(aligned(sizes[sizes <= MAX_BYTES]).sum())), read_row)


class WholeFiles:
    """Reads the files of one data set, batch after batch. It learns how much memory a batch of them needs."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._row_bytes = 0.0

    def read(self, table: Table) -> list[Task]:
        """Adds ``BYTES``, and returns the tasks that fill it with the files in the table's ``PATH``."""
        if PATHS_ONLY in table:
            return []
        paths = table[PATH].tolist()
        into = Destination(table, BYTES, int(self._row_bytes * table.count))

        def learn() -> None:
            """Updates the estimate. It falls slowly, so that batches of varying size seldom overflow their memory."""
            mean = int(into.rows["size"].sum()) / table.count + ALIGNMENT
            self._row_bytes = max(_SPARE * mean, 0.95 * self._row_bytes)

        table.afterwards.append(learn)
        storage = self._storage
        if storage is LOCAL and "://" in "".join(paths):  # a local list of URLs
            with contextlib.suppress(FileNotFoundError):  # of an unknown scheme, which is its row's error
                storage = storage_of(next((path for path in paths if "://" in path), ""))
        return _tasks(storage, Spans(paths, np.arange(table.count)), into, lambda row: read_file(paths[row]))
