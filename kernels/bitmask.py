"""The packed form of a sparse tensor, which is the same on both targets.

An element is left out if all its bits are clear, or else if it lies in a ``KeyRange``. The others' values are stored in
order, with either their flat indices, or a bitmask (element ``i`` is bit ``i % 8`` of byte ``i // 8``, padded with
zeros to whole 64-bit words) and, for each tile, the number of values before it.
"""

from typing import NamedTuple, Self

from arraykit.kernels.counting import ceil_div

TILE = 4096


class KeyRange(NamedTuple):
    """A range of keys. An element's key is its bits as a signed integer, xor ``flip`` if that is negative.

    With all bits but the sign as ``flip``, floats have keys in their own order. An element is in the span if
    ``key - low`` is at most ``width``, both cut to the element's size and unsigned. So a span may wrap round.
    """

    flip: int
    low: int
    width: int

    @classmethod
    def between(cls, low: int, high: int, flip: int) -> Self:
        """From the key ``low`` to ``high``, with numbers that fit a kernel's int64."""
        return cls(flip, *((number + 2**63) % 2**64 - 2**63 for number in (low, high - low)))


def tile_count(size: int) -> int:
    return ceil_div(size, TILE)


def word_count(size: int) -> int:
    return ceil_div(size, 64)
