"""Decoding the JPEGs of a batch's rows to their upright windows. The decoding kernel is called by its address."""

import numpy as np
from numba import int64

from arraykit.kernels.cpu.addresses import getter, keep, mover, setter
from arraykit.kernels.cpu.calling import MAX_ARGUMENTS, call_kernel
from arraykit.kernels.cpu.compile import Kernel, kernel
from arraykit.kernels.cpu.jpeg.decode import KNOWN, NOTED, OUTCOME, RECORD, REQUEST_BYTES, ROOM, TARGET
from arraykit.kernels.cpu.jpeg.record import name_record, seal
from arraykit.kernels.cpu.jpeg.store import LEVELS, add, has_room, look_up

ROW = np.dtype(
    [
        ("address", np.int64),  # of the file's bytes; 0 leaves the row to another decoder
        ("size", np.int64),
        ("region", np.int64, 4),  # the top, left, height and width to decode, of the image as it is stored
        ("target", np.int64),  # the result's offset
        # A region that is not the result itself is decoded apart. These say where in it the result's pixels are.
        ("is_apart", np.int64),
        ("sides", np.int64, 2),  # the result's height and width
        ("first", np.int64),  # the offset of its first pixel
        ("steps", np.int64, 2),  # bytes to its next row, and to its next column
        ("record_room", np.int64),  # bytes enough for the file's record in the restart index, or 0 to do without one
    ]
)

_ROW_BYTES = ROW.itemsize
_TARGET, _IS_APART, _SIDES, _FIRST, _STEPS, _RECORD_ROOM = (ROW.fields[name][1] for name in ROW.names[3:])  # type: ignore[index]

_get, _put, _put_byte, _move_pixel = getter("int64"), setter("int64"), setter("uint8"), mover(3)


@kernel
def decode_rows() -> Kernel:
    def decode(
        decoder: int, rows: int, declined: int, start: int, stop: int, target: int, tables: int, bgr: int, store: int
    ) -> None:
        """``decoder`` is the address of ``decode_windows``, and ``store`` the handle of the restart index.

        Clears ``declined`` for each row that it decodes.
        """
        words = np.zeros(8 * MAX_ARGUMENTS + REQUEST_BYTES, np.uint8)
        arguments = int64(words.ctypes.data)
        request = arguments + 8 * MAX_ARGUMENTS
        _put(arguments, request)
        _put(arguments + 8, 1)
        _put(arguments + 16, tables)
        _put(arguments + 24, bgr)
        for index in range(start, stop):
            row = rows + _ROW_BYTES * index
            if not _get(row):
                continue
            for offset in range(0, _TARGET, 8):
                _put(request + offset, _get(row + offset))
            to, is_apart = target + _get(row + _TARGET), _get(row + _IS_APART)
            apart = np.empty(3 * _get(row + 32) * _get(row + 40) * is_apart, np.uint8)
            _put(request + TARGET, int64(apart.ctypes.data) if is_apart else to)
            room = _get(row + _RECORD_ROOM) if _get(store + 8 * LEVELS) else 0
            buffer = np.empty(room, np.uint8)
            record, known = int64(buffer.ctypes.data), int64(0)
            if room:
                name_record(record, _get(row), _get(row + 8))
                known = look_up(store, record, room)
            _put(request + RECORD, record)
            _put(request + KNOWN, known)
            _put(request + ROOM, room if room > 0 and (known > 0 or has_room(store, room)) else 0)
            if call_kernel(decoder, arguments) and _get(request + OUTCOME):
                _put_byte(declined + index, 0)
                noted = _get(request + NOTED)
                if noted:
                    seal(record, noted)
                    add(store, record, noted)
                for y in range(_get(row + _SIDES) * is_apart):
                    at = int64(apart.ctypes.data) + _get(row + _FIRST) + y * _get(row + _STEPS)
                    for _ in range(_get(row + _SIDES + 8)):
                        _move_pixel(to, at)
                        to += 3
                        at += _get(row + _STEPS + 8)
            keep(apart)
            keep(buffer)
        keep(words)

    return decode
