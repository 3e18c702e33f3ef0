"""The packed form of a sparse tensor, which is the same on the CPU and on CUDA.

An element is left out if all its bits are clear or, where a ``KeyRange`` is given, if it lies in that range. The other
elements' values are stored in order, with one of two indexes:

- their flat indices; or
- a bit mask, and for each ``TILE`` of elements the number of values before it. Element ``i`` is bit ``i % 8`` of byte
  ``i // 8``, and the mask is padded with zeros to whole 64-bit words.
"""

from typing import NamedTuple, Self

from arraykit.kernels.counting import ceil_div

TILE = 4096


class KeyRange(NamedTuple):
    """A range of values, in a form that kernels can test with integer instructions whatever the dtype.

    An element's key is its bits as a signed integer, xor ``flip`` if that is negative. With all bits but the sign as
    ``flip``, the keys of floats sort as the floats do. An element is in the range if ``key - low`` is at most
    ``width``, both cut to the element's size and unsigned. So a range may wrap round.
    """

    flip: int
    low: int
    width: int

    @classmethod
    def between(cls, low: int, high: int, flip: int) -> Self:
        """Returns the range from the key ``low`` to ``high``, in numbers that fit a kernel's int64."""
        return cls(flip, *((number + 2**63) % 2**64 - 2**63 for number in (low, high - low)))


def tile_count(size: int) -> int:
    return ceil_div(size, TILE)


def word_count(size: int) -> int:
    return ceil_div(size, 64)
