"""Finding the restart index's records for a batch's files: in the store, or else by one walk through the scan."""

import numpy as np
from numba import int64

from arraykit.kernels.cpu.addresses import getter, setter
from arraykit.kernels.cpu.compile import Kernel, kernel
from arraykit.kernels.cpu.jpeg.header import ACROSS, DOWN, define_tables, read_header
from arraykit.kernels.cpu.jpeg.record import ENTRIES, MAX_SCAN_BYTES, fits, layout, name_record, record_bytes, seal
from arraykit.kernels.cpu.jpeg.samples import PAIR_BYTES
from arraykit.kernels.cpu.jpeg.scan import MANY_BYTES, Patch, Scan, list_blocks, scanner
from arraykit.kernels.cpu.jpeg.store import add, look_up

RECORD = np.dtype(
    [
        ("address", np.int64),
        ("room", np.int64),  # the bytes there, as from `record.room_for`
        ("size", np.int64),  # the result: the record's bytes, or 0 if the file can have none
    ]
)

_get, _put = getter("int64"), setter("int64")
_walk = scanner(decodes=False)


@kernel
def index_rows() -> Kernel:
    def index(files: int, records: int, start: int, stop: int, store: int, tables: int) -> None:
        """``files`` has the address and size of each, or 0 to pass it over, and ``records`` a ``RECORD``.

        ``store`` is a store's handle. ``tables`` is a thread's own ``TABLES_BYTES``, which start as zeros.
        """
        components, quantizers = np.empty((3, 6), np.int64), np.empty((4, PAIR_BYTES // 2), np.int16)
        for row in range(start, stop):
            file, size, result = _get(files + 16 * row), _get(files + 16 * row + 8), records + 24 * row
            _put(result + 16, 0)
            if not file:
                continue
            first, height, width, planes, interval = read_header(file, file + size, components, quantizers)
            if not first or not height or not width or file + size - first > MAX_SCAN_BYTES:
                continue
            grid = layout(height, width, components[0, ACROSS], components[0, DOWN], planes)
            record, nbytes = _get(result), record_bytes(grid)
            if nbytes > _get(result + 8):
                continue
            name_record(record, file, size)
            if fits(record, look_up(store, record, nbytes), grid, file + size - first):
                _put(result + 16, nbytes)
            elif define_tables(components, planes, tables):
                blocks, zero = list_blocks(components, planes, file + size - first > MANY_BYTES), int64(0)
                scan = Scan(first, file + size, planes, interval, grid)
                nothing = Patch(zero, zero, zero, zero, zero, zero, zero, zero, zero)
                if _walk(scan, blocks, components, quantizers, nothing, record + ENTRIES):
                    seal(record, nbytes)
                    add(store, record, nbytes)
                    _put(result + 16, nbytes)

    return index
