"""Calling a kernel that knows only one sample, for each row of a batch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from arraykit.kernels.cpu.addresses import getter, setter
from arraykit.kernels.cpu.calling import MAX_ARGUMENTS, call_kernel
from arraykit.kernels.cpu.compile import Kernel, kernel

_get, _put = getter("int64"), setter("int64")


class RowCall(NamedTuple):
    """A kernel to call for each sample.

    Its first argument is the address of a contiguous sample, and all are integers or flags.
    """

    kernel: Kernel
    arguments: Sequence[np.ndarray | int]
    """The arguments after the addresses. Each is one number, or one for each row."""
    writes: bool = True
    """Whether the kernel's second argument is the address of the contiguous result."""
    owner: object = None
    """Keeps alive whatever the arguments point to."""
    streams: bool = False
    """Whether the kernel takes a last argument that asks for streaming stores."""


@kernel
def call_rows() -> Kernel:
    def call_each(function: int, table: int, start: int, stop: int, source: int, target: int) -> None:
        """A row of ``table`` is ``MAX_ARGUMENTS`` words. ``source`` and ``target`` are added to its first two, once."""
        for row in range(table + 8 * MAX_ARGUMENTS * start, table + 8 * MAX_ARGUMENTS * stop, 8 * MAX_ARGUMENTS):
            _put(row, _get(row) + source)
            _put(row + 8, _get(row + 8) + target)
            if not call_kernel(function, row):
                raise MemoryError

    return call_each
