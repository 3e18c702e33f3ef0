"""Reading and writing several arrays at one place in a file, with no copy on the way."""

import os
from collections.abc import Callable, Sequence

import numpy as np


def read_into(fd: int, arrays: Sequence[np.ndarray], offset: int) -> bool:
    """Fills contiguous arrays. False if the file ends first."""
    return _transfer(os.preadv, fd, arrays, offset)


def write_from(fd: int, arrays: Sequence[np.ndarray], offset: int) -> None:
    _transfer(os.pwritev, fd, arrays, offset)


def as_bytes(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)


def _transfer(call: Callable[..., int], fd: int, arrays: Sequence[np.ndarray], offset: int) -> bool:
    """One call moves at most 2 GiB, and a write to a disk that fills up stops short before it fails."""
    left = sum([array.nbytes for array in arrays])
    while (done := call(fd, arrays, offset)) < left:
        if not done:
            return False
        left, offset, rest = left - done, offset + done, []
        for array in arrays:
            rest.append(as_bytes(array)[done:])
            done = max(done - array.nbytes, 0)
        arrays = rest
    return True
