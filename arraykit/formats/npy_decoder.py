"""The decoder of ``.npy`` files, whichever reader has brought their bytes."""

from typing import Any

import numpy as np

from arraykit.columns import BYTES, PATH, Column, Table
from arraykit.device import address_of
from arraykit.fields import Field
from arraykit.formats import npy_columns, npy_files
from arraykit.formats.npy_columns import HEADER
from arraykit.formats.npy_files import NpyFile
from arraykit.formats.npy_windows import NpyWindow
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import argument, declare
from arraykit.sources.contracts import Index, MakeLoading, Source, first_usable, require_like
from arraykit.sources.in_memory import StridedLoading
from arraykit.tasks import Task
from arraykit.types import Layout

_PARSED = Column("parsed array")
"""The array of each row whose header was left to NumPy. Its ``HEADER`` points into this, and not into ``BYTES``."""


def _parsed(table: Table, row: int) -> tuple[NpyFile, np.ndarray]:
    return npy_files.from_bytes(table[PATH][row], table.bytes_at(row))


@declare("decoders.numpy")
class NumpyDecoder(Source):
    decodes = True

    output_layout: Layout = argument(checks.choice(Layout), Layout.NONE)
    mask: bool | None = argument(checks.optional(checks.FLAG), None)

    def fed_field(self, data: Index) -> Field:
        first, array = first_usable(lambda index: _parsed(data.sample(index), 0), len(data.listing.names))

        def read(file: NpyFile, window: NpyWindow, out: np.ndarray) -> None:
            out[...] = window.of(array, out.shape)

        return npy_columns.field_of(self.name, first, self.output_layout, self.mask, read)

    def probe(self, table: Table, field: Field) -> list[Task]:
        if HEADER in table:  # another decoder of the same files has probed them
            return []
        files = table.add(BYTES)
        headers = npy_columns.add_headers(table, field)
        parsed = table.add(_PARSED)
        declined = np.ones(table.count, np.uint8)

        def parse(row: int) -> None:
            file, array = _parsed(table, row)
            require_like(file.path, file, "the first", field)
            parsed[row] = array = array.astype(file.dtype, "C", copy=False)
            headers["shape"][row] = file.shape
            headers["offset"][row] = address_of(array) - files["address"][row]

        return [npy_columns.probe_task(headers, field, declined, files), table.each_row(parse, where=declined)]

    def loader(self, node_id: int, *, whole: bool, stream: Any) -> MakeLoading:
        def load(table: Table, keys: object) -> StridedLoading:
            headers = table[HEADER]
            addresses = table[BYTES]["address"] + headers["offset"]
            return StridedLoading(addresses, headers["shape"].copy(), npy_columns.steps_of(headers))

        return load
