"""``.npy`` files, for many rows at once: parsing the header that NumPy usually writes, and reading a window."""

import numpy as np
from numba import int64
from numba.core import types

from arraykit.kernels.cpu.addresses import clear, copy, getter, setter
from arraykit.kernels.cpu.calling import MAX_ARGUMENTS, call_kernel
from arraykit.kernels.cpu.compile import Kernel, inline, kernel
from arraykit.kernels.cpu.files import OPEN_FLAGS, read_at
from arraykit.kernels.cpu.spans import STATUS_BYTES, close_file, file_size, open_file, version_part
from arraykit.kernels.views import FIELDS, HEAD, SIZE, SOURCE_STEP, STOP, TARGET_STEP

PIECE_BYTES = 256 << 10
"""How many bytes are read at once. That is few enough to stay in the cache until they are copied on."""
MOST_PIECE_BYTES = 16 << 20
"""A larger limit on a read, for where keeping to ``PIECE_BYTES`` would make the pieces tiny."""
GAP_BYTES = 4096
"""A gap of up to this many unwanted bytes is read too, since skipping it would cost another system call."""

_MAGIC = int.from_bytes(b"\x93NUMPY\x01\x00", "little")
_TEXT, _MOST_HEADER_BYTES, _SPARE_BYTES = 10, 512, 128
_COMMA_AND_SPACE = int.from_bytes(b", ", "little")
_ZERO, _SPACE, _NEWLINE = b"0 \n"
_ACCESS_IN_STATUS = 16
_PATH, _DESCRIPTOR, _OFFSET, _VERSION, _ACCESS, _FORTRAN, _SHAPE = 0, 8, 16, 24, 56, 72, 80

_LONG = types.int64
_allocate = types.ExternalFunction("malloc", _LONG(_LONG))
_free = types.ExternalFunction("free", types.void(_LONG))
_differs = types.ExternalFunction("memcmp", types.intc(_LONG, _LONG, _LONG))
_length = types.ExternalFunction("strlen", _LONG(_LONG))
_get, _get_short, _get_byte = getter("int64"), getter("uint16"), getter("uint8")
_put, _put_byte = setter("int64"), setter("uint8")


def header_dtype(rank: int) -> np.dtype:
    """Returns the dtype of a row that ``probe_headers`` fills and ``read_windows`` uses, for arrays of that rank."""
    access = [("links", "u4"), ("owner", "u4"), ("group", "u4"), ("mode", "u2"), ("spare", "u2")]
    return np.dtype(
        [
            ("path", np.int64),  # the address of a C string, or 0
            ("descriptor", np.int64),  # of an open file, if there is no path; or -1
            ("offset", np.int64),  # of the elements
            ("version", np.int64, 4),  # as a span's
            ("access", access),
            ("fortran_order", np.int64),
            ("shape", np.int64, (rank,)),
        ]
    )


@inline
def _after(at: int, text: int) -> int:
    """Where the C string ``text`` ends, if it stands at ``at``; or else 0."""
    length = _length(text)
    return 0 if _differs(at, text, length) else at + length


@inline
def _is_digit(at: int) -> bool:
    return _ZERO <= _get_byte(at) <= _ZERO + 9


@kernel
def probe_headers() -> Kernel:
    def probe(
        headers: int, rank: int, itemsize: int, texts: int, files: int, declined: int, start: int, stop: int
    ) -> None:
        """Fills the rows whose header has this rank and exactly the expected words, and clears their ``declined``.

        ``texts`` has the addresses of three C strings: all before the shape in C order, the same in Fortran order, and
        all after it. ``files`` is a column of addresses and sizes, or 0 to read each row's path.
        """
        buffer = _allocate(_MOST_HEADER_BYTES + _SPARE_BYTES + STATUS_BYTES + 8)
        status = buffer + _MOST_HEADER_BYTES + _SPARE_BYTES
        if not buffer:
            return
        for index in range(start, stop):
            header, size = headers + index * (_SHAPE + 8 * rank), 0
            clear(buffer, _MOST_HEADER_BYTES + _SPARE_BYTES + STATUS_BYTES + 8)  # zeros end every loop below
            if files:
                size = _get(files + 16 * index + 8)
                copy(buffer, _get(files + 16 * index), min(size, _MOST_HEADER_BYTES))
            elif _get(header + _PATH):
                descriptor = open_file(_get(header + _PATH), OPEN_FLAGS)
                if descriptor < 0:
                    continue
                size = file_size(descriptor, status)
                if size > 0:
                    read_at(descriptor, buffer, _MOST_HEADER_BYTES, 0)
                close_file(descriptor)
                for part in range(4):
                    _put(header + _VERSION + 8 * part, version_part(status, part))
                copy(header + _ACCESS, status + _ACCESS_IN_STATUS, _FORTRAN - _ACCESS)
            in_fortran_order = _after(buffer + _TEXT, _get(texts + 8))
            at = max(_after(buffer + _TEXT, _get(texts)), in_fortran_order)
            if _get(buffer) != _MAGIC or not at:
                continue
            offset = _TEXT + int64(_get_short(buffer + 8))
            is_usual, room = offset <= size, (size - offset) // itemsize
            for axis in range(rank):
                if axis:
                    is_usual &= _get_short(at) == _COMMA_AND_SPACE
                    at += 2 * is_usual
                first, side = at, 0
                while _is_digit(at):
                    at, side = at + 1, 10 * side + int64(_get_byte(at)) - _ZERO
                is_usual &= 0 < at - first < 18 and _get_byte(first) != _ZERO  # so an empty array is declined too
                room //= max(side, 1)
                _put(header + _SHAPE + 8 * axis, side)
            at = _after(at, _get(texts + 16))
            while at and _get_byte(at) == _SPACE:
                at += 1
            if is_usual and room > 0 and at == buffer + offset - 1 and _get_byte(at) == _NEWLINE:
                _put(header + _OFFSET, offset)
                _put(header + _FORTRAN, int64(in_fortran_order != 0))
                _put_byte(declined + index, 0)
        _free(buffer)

    return probe


@inline
def _field(row: int, axis: int, field: int) -> int:
    return row + 8 * (HEAD + FIELDS * axis + field)


@kernel
def read_windows() -> Kernel:
    def read(
        headers: int, header_bytes: int, table: int, rank: int, size: int, move: int, left: int, start: int, stop: int,
        target: int,
    ) -> None:  # fmt: skip
        """Reads each row's window, and clears its ``left`` if the file was whole and still has its version.

        ``table`` is that of ``kernels.views``, with its axes in the file's order, and its source offsets from the
        first element. It is used up. ``move`` is the address of ``views.move(size)``, or 0 if all windows are whole.

        A window is read in pieces. A piece is the window along the last axes: as many as it pays to read at once.
        """
        status = _allocate(STATUS_BYTES + 8 + 8 * MAX_ARGUMENTS)
        if not status:
            return
        arguments = status + STATUS_BYTES + 8
        for index in range(start, stop):
            header, row = headers + index * header_bytes, table + 8 * index * (HEAD + FIELDS * rank)
            path = _get(header + _PATH)
            descriptor = int64(open_file(path, OPEN_FLAGS)) if path else _get(header + _DESCRIPTOR)
            if descriptor < 0:
                continue
            split, nbytes, wanted, before, is_direct = rank, size, size, 0, True
            while split:
                side, step = _get(_field(row, split - 1, SIZE)), _get(_field(row, split - 1, SOURCE_STEP))
                stays_direct = is_direct and (side == 1 or step == _get(_field(row, split - 1, TARGET_STEP)) == nbytes)
                wider = nbytes + abs(step) * (side - 1)
                most = PIECE_BYTES if nbytes >= GAP_BYTES else max(MOST_PIECE_BYTES, 4 * wanted * side)
                if side < 1 or not (stays_direct or side == 1 or (abs(step) - nbytes <= GAP_BYTES and wider <= most)):
                    break
                before -= min(step, 0) * (side - 1)  # a flipped piece starts before its first element
                split, nbytes, wanted, is_direct = split - 1, wider, wanted * side, stays_direct
            first, to, count = _get(header + _OFFSET) + _get(row) - before, target + _get(row + 8), 1
            for axis in range(split):  # ``move`` sees these axes as of one element, and STOP still has their sizes
                count *= _get(_field(row, axis, SIZE))
                _put(_field(row, axis, SIZE), 1)
            buffer = 0 if is_direct else _allocate(nbytes)
            is_read = is_direct or buffer != 0
            clear(status, STATUS_BYTES + 8 + 8 * MAX_ARGUMENTS)
            _put(row, before)
            _put(arguments, row)
            _put(arguments + 8, rank)
            _put(arguments + 24, 1)
            _put(arguments + 32, buffer)
            for piece in range(count):
                offset, place, rest = first, to, piece
                for axis in range(split - 1, -1, -1):
                    side, step = _get(_field(row, axis, STOP)), _get(_field(row, axis, SOURCE_STEP))
                    rest, at = rest // side, rest % side
                    at = side - 1 - at if step < 0 else at  # so that the file is read forwards
                    offset, place = offset + at * step, place + at * _get(_field(row, axis, TARGET_STEP))
                done = 0
                while is_read and done < nbytes:
                    more = read_at(descriptor, (place if is_direct else buffer) + done, nbytes - done, offset + done)
                    is_read, done = more > 0, done + more
                if is_read and not is_direct:
                    _put(row + 8, place)
                    call_kernel(move, arguments)
            _free(buffer)
            if path:
                is_read &= file_size(descriptor, status) >= 0
                for part in range(4):
                    is_read &= version_part(status, part) == _get(header + _VERSION + 8 * part)
                close_file(descriptor)
            _put_byte(left + index, not is_read)
        _free(status)

    return read
