"""Filters that choose one value of a square window by its rank. Both targets compile these functions.

They work on keys: signed integers of the elements' own width, which sort as the elements do.
"""

from collections.abc import Callable, Iterator
from enum import IntEnum

import numpy as np
from llvmlite import ir

from arraykit.kernels.elements import I16, constant, like
from arraykit.kernels.lanes import Lanes, Values, loop, maximum, minimum, shifted, switch, where

MAX_MEDIAN_SIDE = 63
"""The median of a window above 5 by 5 counts its values once for each bit, which is slow for larger ones."""

Window = Callable[[Lanes | int, Lanes | int], Lanes]
"""Gives the key at a row and a column of the window, counted from its top left corner."""


class Rank(IntEnum):
    """Which value of the window a filter takes.

    A frame's arguments are the window's side, the ``Rank``, and the number of elements in a pixel.
    """

    GREATEST = 0
    LEAST = 1
    MEDIAN = 2


def key_type(dtype: np.dtype) -> ir.IntType:
    return ir.IntType(8 * dtype.itemsize)


def _number(model: Lanes, value: int) -> Lanes:
    """``value`` in the type of ``model``, which may have more than 32 bits."""
    return Lanes(model.code, constant(model.value, value))


def from_keys(keys: Lanes, dtype: np.dtype) -> Lanes:
    """The bits of the elements that have these keys."""
    sign = 8 * dtype.itemsize - 1
    if dtype.kind in "iu":
        return keys ^ _number(keys, -(2**sign)) if dtype.kind == "u" else keys
    return keys ^ shifted(keys, sign) & _number(keys, 2**sign - 1)


def to_keys(bits: Lanes, dtype: np.dtype) -> Lanes:
    """The keys of the elements that have these bits. Every NaN gets the greatest key."""
    keys = from_keys(bits, dtype)  # that mapping is its own inverse
    if dtype.kind in "iu":
        return keys
    greatest = _number(bits, 2 ** (8 * dtype.itemsize - 1) - 1)
    infinity = _number(bits, np.array(np.inf, dtype).view(f"i{dtype.itemsize}").item())
    return where(bits & greatest > infinity, greatest, keys)


def reversed_if(keys: Lanes, is_reversed: Lanes) -> Lanes:
    """With ``is_reversed``, keys that sort the other way round, so that the greatest stands for the least."""
    element = getattr(keys.value.type, "element", keys.value.type)
    return keys ^ Lanes(keys.code, keys.code.builder.sext(is_reversed.value, element))


def greatest(count: Lanes, key_at: Callable[[Lanes | int], Lanes]) -> Lanes:
    """The greatest of an odd number of keys."""

    def take_two(pair: Lanes, best: Values) -> Values:
        return [maximum(best[0], maximum(key_at(pair * 2 + 1), key_at(pair * 2 + 2)))]

    return loop(count >> 1, [key_at(0)], take_two)[0]


def _exchanges(count: int) -> Iterator[tuple[int, int]]:
    """The pairs of places that Batcher's odd-even merge sort compares, in their order."""
    for run in (1 << power for power in range((count - 1).bit_length())):
        for gap in (run >> power for power in range(run.bit_length())):
            for start in range(gap % run, count - gap, 2 * gap):
                for low in range(start, min(start + gap, count - gap)):
                    if low // (2 * run) == (low + gap) // (2 * run):
                        yield low, low + gap


def _median_by_sorting(window: Window, side: int) -> Lanes:
    """The compiler drops the comparisons that the middle place does not depend on."""
    keys = [window(row, column) for row in range(side) for column in range(side)]
    for low, high in _exchanges(len(keys)):
        keys[low], keys[high] = minimum(keys[low], keys[high]), maximum(keys[low], keys[high])
    return keys[len(keys) // 2]


def _median_by_counting(window: Window, side: Lanes, dtype: np.dtype) -> Lanes:
    """Finds the median from its highest bit down: a bit is set if at most half of the keys lie below the result."""
    code, model, bits = side.code, window(0, 0), 8 * dtype.itemsize
    counter = I16 if bits == 8 else key_type(dtype)  # a byte can count only one row
    resize = code.builder.trunc if counter.width < 32 else code.builder.sext
    half = Lanes(code, resize((side * side >> 1).value, counter))
    zero, least = _number(model, 0), _number(model, -(2 ** (bits - 1)))

    def widened(count: Lanes) -> Lanes:
        return Lanes(code, code.builder.sext(count.value, like(count.value, counter)))

    def try_bit(_: Lanes, state: Values) -> Values:
        found, bit = state
        candidate = found + bit

        def count_row(row: Lanes, total: Values) -> Values:
            def count(column: Lanes, below: Values) -> Values:
                return [where(window(row, column) < candidate, below[0] + 1, below[0])]

            return [total[0] + widened(loop(side, [zero], count)[0])]

        (below,) = loop(side, [widened(zero)], count_row)
        return [where(below > half, found, candidate), bit >> 1]

    return loop(code.number(bits), [least, least], try_bit)[0]


def median(window: Window, side: Lanes, dtype: np.dtype) -> Lanes:
    """The median key of a window whose side is odd."""
    return switch(
        minimum(side >> 1, 3),
        lambda: [window(0, 0)],
        lambda: [_median_by_sorting(window, 3)],
        lambda: [_median_by_sorting(window, 5)],
        lambda: [_median_by_counting(window, side, dtype)],
    )[0]
