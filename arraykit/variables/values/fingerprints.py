"""Telling whether arrays have changed, without bringing their values from the GPU."""

import hashlib
import itertools
import zlib
from collections.abc import Sequence

import numpy as np

from arraykit.device import Array, device_of
from arraykit.memory import outputs
from arraykit.ops.core.operands import OnDevice, compact
from arraykit.variables.values.transfers import on_cuda, pieces

_RUN = 1 << 19  # bytes for one block of the kernel, and so for one checksum
_ROW_WORDS = 2047  # odd, or flipping every sign bit in a row would leave its sum as it was


class Fingerprints:
    """A few bytes for each array, which differ if its values do.

    Making this queues one launch on each device's current stream. Download ``on_devices``, alone or along with other
    arrays, and pass the result to ``finish``.
    """

    def __init__(self, arrays: Sequence[Array]) -> None:
        self._found = {n: _of_host(array) for n, array in enumerate(arrays) if not on_cuda(array) or not array.size}
        by_device: dict[str, dict[int, Array]] = {}
        for n, array in enumerate(arrays):
            if n not in self._found:
                by_device.setdefault(device_of(array), {})[n] = array
        self._groups = list(by_device.values())
        self.on_devices = [_launch(list(group.values())) for group in self._groups]

    def finish(self, downloaded: Sequence[np.ndarray]) -> list[bytes]:
        """The fingerprints, in the order of the arrays."""
        for group, sums in zip(self._groups, downloaded, strict=True):
            bounds = itertools.accumulate((len(range(0, array.nbytes, _RUN)) for array in group.values()), initial=0)
            for n, (start, stop) in zip(group, itertools.pairwise(bounds), strict=True):
                self._found[n] = sums[start:stop].tobytes()
        return [self._found[n] for n in range(len(self._found))]


def quick_checksum(array: np.ndarray) -> int:
    """Return a checksum of a contiguous host array, at nearly the speed of memory.

    The bytes are taken as a table of 64-bit words. Only a change that cancels out in each row and in each column is
    missed, which arithmetic on weights does not produce.
    """
    data = array.reshape(-1).view(np.uint8)
    whole = len(data) - len(data) % (8 * _ROW_WORDS)
    checksum = zlib.crc32(data[whole:].data)
    if whole:
        table = data[:whole].view(np.uint64).reshape(-1, _ROW_WORDS)
        checksum = zlib.crc32(table.sum(axis=0).data, zlib.crc32(table.sum(axis=1).data, checksum))
    return checksum


def _of_host(array: Array) -> bytes:
    digest = hashlib.sha1(usedforsecurity=False)
    for piece in pieces(array):
        digest.update(piece.data)
    return digest.digest()


def _launch(arrays: list[Array]) -> Array:
    from arraykit.kernels.cuda.checksums import BLOCK, checksums

    with OnDevice(arrays[0]):
        arrays = [array if array.flags.c_contiguous else compact(array, None) for array in arrays]
        runs = [(a.data.ptr + at, min(_RUN, a.nbytes - at)) for a in arrays for at in range(0, a.nbytes, _RUN)]
        table = outputs.upload(np.array(runs, np.int64))
        sums = outputs.empty((len(runs),), np.int64, device_of(table))
        checksums()((len(runs),), BLOCK, table.data.ptr, sums.data.ptr)
    return sums
