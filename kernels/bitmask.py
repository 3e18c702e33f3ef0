"""The packed form of a sparse tensor, which is the same on both targets.

An element is zero if all its bits are clear. The others' values are stored in order, with either their flat
indices, or a bitmask (element ``i`` is bit ``i % 8`` of byte ``i // 8``, padded with zeros to whole 64-bit words)
and, for each tile, the number of values before it.
"""

from arraykit.kernels.counting import ceil_div

TILE = 4096


def tile_count(size: int) -> int:
    return ceil_div(size, TILE)


def word_count(size: int) -> int:
    return ceil_div(size, 64)
