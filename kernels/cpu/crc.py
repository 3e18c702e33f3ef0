"""CRC-32C, which the standard library lacks."""

import functools

import numpy as np
from numba import int64

from arraykit.device import address_of
from arraykit.kernels.cpu.addresses import getter
from arraykit.kernels.cpu.arrays import uint32s
from arraykit.kernels.cpu.compile import Kernel, kernel

_POLYNOMIAL = 0x82F63B78
_STRIDE = 16

_get_byte, _get_word = getter("uint8"), getter("int64")


@functools.cache
def _tables() -> np.ndarray:
    """Row ``k`` has the remainder of each byte, when ``k`` zero bytes follow it."""
    rows = [np.arange(256, dtype=np.uint32)]
    for _ in range(8 * _STRIDE):
        rows.append(rows[-1] >> 1 ^ (rows[-1] & 1) * np.uint32(_POLYNOMIAL))
    return np.stack(rows[8::8])


@kernel
def _crc32c() -> Kernel:
    def crc32c(data: int, nbytes: int, tables: int) -> int:
        table, crc, whole = uint32s(tables, (_STRIDE, 256)), 0xFFFFFFFF, data + nbytes // _STRIDE * _STRIDE
        for at in range(data, whole, _STRIDE):
            low, high = _get_word(at) ^ crc, _get_word(at + 8)
            crc = 0
            for k in range(8):
                crc ^= int64(table[15 - k, low >> 8 * k & 255] ^ table[7 - k, high >> 8 * k & 255])
        for at in range(whole, data + nbytes):
            crc = crc >> 8 ^ int64(table[0, (crc ^ int64(_get_byte(at))) & 255])
        return crc ^ 0xFFFFFFFF

    return crc32c


def crc32c(data: bytes | memoryview) -> int:
    return _crc32c()(address_of(np.frombuffer(data, np.uint8)), len(data), address_of(_tables()))
