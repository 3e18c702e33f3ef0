"""A hash of 128 bits that keeps up with the cache, which ties a record of the index to every byte of its file.

Each of eight lanes sums the products of the halves of its words, masked by keys that differ at every place, and the
plain words of its neighbour. It guards against accidents; it is not cryptographic. Records are stored under it, so it
must be the same on every CPU.
"""

import hashlib

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from arraykit.kernels.cpu.vectors import define, pointer, read, shuffle
from arraykit.kernels.elements import I8, I32, I64, constant

_LANES = 8
_STRIPE = ir.VectorType(I64, _LANES)
_STRIPE_BYTES = 8 * _LANES

# Arbitrary odd numbers: the first keys, what is added to them after each stripe, and the multipliers of the last step.
_KEYS, _STEPS, _MULTIPLIERS = (
    (np.frombuffer(hashlib.sha512(name).digest(), "<i8") | 1).tolist() for name in (b"keys", b"steps", b"multipliers")
)


def _add_stripe(builder: ir.IRBuilder, sums: ir.Value, keys: ir.Value, words: ir.Value) -> None:
    masked = builder.xor(words, builder.load(keys))
    products = builder.mul(builder.and_(masked, constant(words, 0xFFFFFFFF)), builder.lshr(masked, constant(words, 32)))
    neighbours = shuffle(builder, words, (lane ^ 1 for lane in range(_LANES)))
    builder.store(builder.add(builder.load(sums), builder.add(products, neighbours)), sums)
    builder.store(builder.add(builder.load(keys), ir.Constant(_STRIPE, _STEPS)), keys)


def _folded(builder: ir.IRBuilder, sums: ir.Value, value: ir.Value, multipliers: list[int]) -> ir.Value:
    for lane in range(_LANES):
        value = builder.add(value, builder.extract_element(sums, I32(lane)))
        for multiplier in multipliers:
            value = builder.mul(builder.xor(value, builder.lshr(value, I64(32))), I64(multiplier))
    return builder.xor(value, builder.lshr(value, I64(32)))


def _emit(builder: ir.IRBuilder, data: ir.Value, nbytes: ir.Value) -> ir.Value:
    sums, keys, last = (
        cgutils.alloca_once_value(builder, ir.Constant(_STRIPE, start)) for start in (None, _KEYS, None)
    )
    rest = builder.and_(nbytes, I64(_STRIPE_BYTES - 1))
    stop = builder.add(data, builder.sub(nbytes, rest))
    with cgutils.for_range_slice(builder, data, stop, I64(_STRIPE_BYTES)) as (at, _):
        _add_stripe(builder, sums, keys, read(builder, at, _STRIPE))
    cgutils.raw_memcpy(builder, builder.bitcast(last, I8.as_pointer()), pointer(builder, stop, I8), rest, 1)
    _add_stripe(builder, sums, keys, builder.load(last))
    halves = [_folded(builder, builder.load(sums), nbytes, _MULTIPLIERS[first : first + 2]) for first in (0, 2)]
    return cgutils.pack_array(builder, halves)


fingerprint = define(types.UniTuple(types.int64, 2)(types.int64, types.int64), _emit)
"""``fingerprint(address, nbytes)`` gives two words."""
