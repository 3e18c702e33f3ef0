"""Reading many small files at once.

From Python each system call gives the GIL up and takes it back, and with several threads that costs more than
decoding a thumbnail.
"""

import itertools
import os
from collections.abc import Sequence

import numpy as np
from numba.core import types

from arraykit.device import address_of
from arraykit.kernels.cpu.addresses import getter, setter
from arraykit.kernels.cpu.compile import Kernel, kernel

OPEN_FLAGS = os.O_RDONLY | os.O_NONBLOCK | os.O_CLOEXEC
"""Without blocking, so that a pipe cannot hang us."""

_SMALL = 16 << 10
_INT, _LONG = types.intc, types.int64

_open = types.ExternalFunction("open", _INT(_LONG, _INT))
_seek = types.ExternalFunction("lseek", _LONG(_INT, _LONG, _INT))
read_at = types.ExternalFunction("pread", _LONG(_INT, _LONG, _LONG, _LONG))
_close = types.ExternalFunction("close", _INT(_INT))
_get_byte, _put = getter("uint8"), setter("int64")


@kernel
def _read_small() -> Kernel:
    def read_small(path: int, count: int, buffer: int, ends: int) -> int:
        filled = 0
        for index in range(count):
            descriptor = _open(path, OPEN_FLAGS)
            if descriptor < 0:
                return index
            size = _seek(descriptor, 0, os.SEEK_END)
            whole = 0 < size <= _SMALL and read_at(descriptor, buffer + filled, size, 0) == size
            _close(descriptor)
            if not whole:
                return index
            filled += size
            _put(ends + 8 * index, filled)
            while _get_byte(path):
                path += 1
            path += 1
        return count

    return read_small


def read_small(paths: Sequence[str]) -> list[bytes]:
    """The files' contents, up to the first that is large or gives any trouble."""
    names = os.fsencode("\0".join(paths) + "\0")
    if names.count(0) != len(paths):
        return []
    buffer, ends = np.empty(len(paths) * _SMALL, np.uint8), np.zeros(len(paths) + 1, np.int64)
    count = _read_small()(
        address_of(np.frombuffer(names, np.uint8)), len(paths), address_of(buffer), address_of(ends) + 8
    )
    bounds, data = ends[: count + 1].tolist(), buffer.data
    return [bytes(data[start:stop]) for start, stop in itertools.pairwise(bounds)]
