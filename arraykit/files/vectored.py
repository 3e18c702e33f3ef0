"""Reading and writing several buffers at one place in a file, with no copy on the way.

A buffer is bytes or a contiguous NumPy array, and ``nbytes`` is the size of all buffers. One system call moves at most
2 GiB, and a write to a disk that fills up stops short before it fails, so both functions repeat the call as needed.
"""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np


def read_into(fd: int, buffers: Sequence[Any], offset: int, nbytes: int) -> bool:
    """Fills ``buffers`` from ``offset`` on. Returns False if the file ends first."""
    while 0 < (done := os.preadv(fd, buffers, offset)) < nbytes:
        buffers, offset, nbytes = _after(buffers, done), offset + done, nbytes - done
    return done == nbytes


def write_from(fd: int, buffers: Sequence[Any], offset: int, nbytes: int) -> None:
    while (done := os.pwritev(fd, buffers, offset)) < nbytes:
        buffers, offset, nbytes = _after(buffers, done), offset + done, nbytes - done


def _after(buffers: Sequence[Any], done: int) -> list[np.ndarray]:
    rest = []
    for buffer in buffers:
        whole = np.frombuffer(buffer, np.uint8)
        rest.append(whole[done:])
        done = max(done - len(whole), 0)
    return rest
