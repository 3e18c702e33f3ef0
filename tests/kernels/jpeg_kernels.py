"""Calling the CPU's JPEG kernels directly."""

import ctypes
import mmap

import numpy as np

from arraykit.kernels.cpu.jpeg import store
from arraykit.kernels.cpu.jpeg.decode import REQUEST, decode_windows
from arraykit.kernels.cpu.jpeg.header import TABLES_BYTES
from arraykit.kernels.cpu.jpeg.indexing import index_rows
from arraykit.kernels.cpu.jpeg.record import ENTRIES, TAIL_BYTES

ROOM = 2 << 20
NO_STORE = np.zeros(store.HANDLE_WORDS, np.int64)


def entries_of(record):
    return record[ENTRIES:-TAIL_BYTES].view(np.int64)


class GuardedKernels:
    """A file, a record and a result each end at a page that cannot be touched."""

    def __init__(self):
        self._tables = np.zeros(TABLES_BYTES, np.uint8)
        self._file, self._record, self._target = memories = [
            np.frombuffer(mmap.mmap(-1, 2 * ROOM), np.uint8)[:ROOM] for _ in range(3)
        ]
        for memory in memories:
            assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + ROOM), ctypes.c_size_t(ROOM), 0) == 0

    def _held(self, data):
        held = self._file[ROOM - len(data) :]
        held[:] = np.frombuffer(data, np.uint8)
        return self._file.ctypes.data + ROOM - len(data), len(data)

    def index(self, data, handle=NO_STORE, room=1 << 16):
        """The file's record, or None."""
        file, record = np.array(self._held(data)), self._record[-room:]
        row = np.array([record.ctypes.data, room, -1])
        index_rows()(file.ctypes.data, row.ctypes.data, 0, 1, handle.ctypes.data, self._tables.ctypes.data)
        return record[: row[2]].copy() if row[2] else None

    def decode(self, data, window, bgr=False, known=None, room=0):
        """The pixels or None, and the entries that it has noted in ``room`` bytes or None."""
        out, record = self._target[ROOM - window[2] * window[3] * 3 :], self._record[-(room or 8) :]
        if known is not None:
            record = self._record[-len(known) :]
            record[:] = known
        out[:] = 0xA5
        fields = out.ctypes.data, -1, record.ctypes.data, 0 if known is None else len(known), room, -1
        request = np.array((*self._held(data), window, *fields), REQUEST)
        decode_windows()(request.ctypes.data, 1, self._tables.ctypes.data, bgr)
        pixels = out.reshape(*window[2:], 3).copy() if request["outcome"] else None
        return pixels, entries_of(record[: request["noted"]]).copy() if request["noted"] else None

    def decode_every_way(self, data, *window, bgr=False):
        """The pixels, or None if it declines. A record must change neither, and both kernels must make the same."""
        record = self.index(data)
        plain, _ = self.decode(data, window, bgr)
        noting, noted = self.decode(data, window, bgr, room=1 << 16 if record is None else len(record))
        assert np.array_equal(noting, plain) and np.array_equal(self.decode(data, window, bgr, record)[0], plain)
        assert np.array_equal(noted, None if record is None or plain is None else entries_of(record))
        return plain
