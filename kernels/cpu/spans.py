"""Reading files, or parts of them, for many rows at once.

From Python each system call gives the GIL up and takes it back, and with several threads that costs more than
decoding a thumbnail.
"""

import numpy as np
from numba import int64
from numba.core import types

from arraykit.kernels.cpu.addresses import LINE, getter, keep, setter
from arraykit.kernels.cpu.calling import fetch_add
from arraykit.kernels.cpu.compile import Kernel, inline, kernel
from arraykit.kernels.cpu.files import OPEN_FLAGS, read_at

SPAN = np.dtype(
    [
        ("path", np.int64),  # the address of a C string; 0 if there is nothing to read
        ("descriptor", np.int64),  # of an open file to read in place of the path, or -1
        ("offset", np.int64),
        ("size", np.int64),  # or -1 for the whole file
        ("version", np.int64, 4),  # the size, times of writing and of change, and inode that the file must have, or 0s
    ]
)
BYTES = np.dtype([("address", np.int64), ("size", np.int64)])

MAX_BYTES = 1 << 30

READ, NO_ROOM, UNREAD = range(3)
"""The values of a row's status. With ``NO_ROOM`` the row was not read, but its size is known."""

STATUS_BYTES = 256
"""The size of ``struct statx``, whose layout, unlike that of ``struct stat``, is the same on every CPU."""

_MODE, _INODE, _SIZE, _CHANGED, _WRITTEN = 28, 32, 40, 96, 112
_EMPTY_PATH, _BASIC_FIELDS = 0x1000, 0x7FF
_FILE_TYPE, _REGULAR = 0o170000, 0o100000
_SPAN_BYTES, _ROW_BYTES = SPAN.itemsize, BYTES.itemsize
_INT, _LONG = types.intc, types.int64

open_file = types.ExternalFunction("open", _INT(_LONG, _INT))
close_file = types.ExternalFunction("close", _INT(_INT))
_statx = types.ExternalFunction("statx", _INT(_INT, _LONG, _INT, _INT, _LONG))
_get, _get_half, _get_short = getter("int64"), getter("uint32"), getter("uint16")
_get_status = getter("uint8")
_put, _put_byte = setter("int64"), setter("uint8")


@inline
def file_size(descriptor: int, status: int) -> int:
    """Returns a regular file's size, or else -1.

    It fills ``status``, which must have ``STATUS_BYTES`` and then a zero byte.
    """
    if _statx(descriptor, status + STATUS_BYTES, _EMPTY_PATH, _BASIC_FIELDS, status):
        return -1
    return _get(status + _SIZE) if _get_short(status + _MODE) & _FILE_TYPE == _REGULAR else -1


@inline
def version_part(status: int, part: int) -> int:
    """One of the four numbers of a span's version, from what ``file_size`` found."""
    if part == 0 or part == 3:
        return _get(status + (_INODE if part else _SIZE))
    at = status + (_WRITTEN if part == 1 else _CHANGED)
    return _get(at) * 1_000_000_000 + int64(_get_half(at + 8))


@kernel
def read_spans() -> Kernel:
    def read(spans: int, rows: int, statuses: int, start: int, stop: int, room: int) -> None:
        """Reads the spans whose status is not ``READ`` yet, and notes in ``rows`` where their bytes are.

        ``room`` is two addresses that all threads share: where free memory starts, and where it ends.
        """
        buffer = np.zeros(STATUS_BYTES + 8, np.uint8)
        status = int64(buffer.ctypes.data)
        path, opened = 0, -1  # rows of one archive often follow one another
        for index in range(start, stop):
            span, row = spans + _SPAN_BYTES * index, rows + _ROW_BYTES * index
            if _get_status(statuses + index) == READ:
                continue
            _put_byte(statuses + index, UNREAD)
            descriptor, size = _get(span + 8), _get(span + 24)
            if descriptor < 0:
                if _get(span) != path:
                    if opened >= 0:
                        close_file(opened)
                    path = _get(span)
                    opened = int64(open_file(path, OPEN_FLAGS)) if path else -1
                descriptor = opened
            if descriptor >= 0 and size < 0:
                size = file_size(descriptor, status)
            if descriptor < 0 or not 0 <= size <= MAX_BYTES:
                continue
            _put(row + 8, size)
            address = fetch_add(room, (size + LINE - 1) & -LINE)
            if address + size > _get(room + 8):
                _put_byte(statuses + index, NO_ROOM)
                continue
            is_read = read_at(descriptor, address, size, _get(span + 16)) == size
            if is_read and _get(span + 32):  # after the read, so that a change during it shows too
                is_read = file_size(descriptor, status) >= 0
                for part in range(4):
                    is_read &= version_part(status, part) == _get(span + 32 + 8 * part)
            if is_read:
                _put(row, address)
                _put_byte(statuses + index, READ)
        if opened >= 0:
            close_file(opened)
        keep(buffer)

    return read
