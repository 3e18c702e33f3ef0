"""The resampling filters, which the CPU and CUDA share.

Positions are integers, in units of ``1 / (2 * size)`` source pixels, so both devices use exactly the same taps however
large the image is.
"""

import math
from typing import Any

import numpy as np

from arraykit.kernels.lanes import Lanes, exp2, fma, maximum, sinpi, switch, where

NEAREST, LINEAR, CUBIC, LANCZOS, GAUSSIAN = range(5)
UNDER_CORNER, UNDER_CENTRE = -1, -2
"""torch's two kinds of ``NEAREST``, which take the pixel under a result's top left corner or under its centre.

They work in float32, whose rounding decides where that place lies on the edge between two pixels.
"""


def reach(kind: int) -> int:
    """How many pixels the filter spans to each side."""
    return 2 if kind == CUBIC else 3 if kind == LANCZOS else 1


def tap_radius(source_size: int, size: int, spread: int, antialias: bool) -> int:
    """Returns half the width of a filter whose ``reach`` is ``spread``.

    Antialiasing widens it by the factor of reduction.

    A spread of 0 takes the nearest pixel.
    """
    return 2 * spread * (max(source_size, size) if antialias else size) if spread else size


def tap_range(index: int, source_size: int, size: int, radius: int, kind: int) -> tuple[int, int, int]:
    """Returns the first source pixel that output ``index`` uses, how many it uses, and the first one's distance.

    Each further tap is ``2 * size`` further on. If there are several, all lie within the radius.
    """
    if kind < NEAREST:
        place = np.float32(index) + np.float32(0.5 if kind == UNDER_CENTRE else 0.0)
        place *= np.float32(source_size) / np.float32(size)
        return min(int(place), source_size - 1), 1, 0
    centre = (2 * index + 1) * source_size
    first = max(centre - radius + size, 0) // (2 * size)
    stop = min((centre + radius + size - 1) // (2 * size), source_size)
    return first, max(stop - first, 1), (2 * first + 1) * size - centre


def linear_weight(distance: Any, radius: Any) -> Any:
    """Returns a linear tap's weight, before it is divided by the sum of the weights.

    It is a whole number, so it is exact.
    """
    return radius - abs(distance)


def smooth_weight(kind: Lanes, share: Lanes) -> Lanes:
    """Returns the weight of a cubic, Lanczos or Gaussian tap at the fraction ``share`` of the radius.

    The caller divides it by the sum of the weights.
    """
    share = abs(share)

    def cubic() -> list[Lanes]:  # Keys's, with a = -0.5
        t = share * 2
        return [where(t < 1, fma(fma(t, 1.5, -2.5), t * t, 1), fma(fma(fma(t, -0.5, 2.5), t, -4), t, 2))]

    def lanczos() -> list[Lanes]:
        t = maximum(share, 2.0**-20)
        return [sinpi(t * 3) * sinpi(t) / (t * t * (3 * math.pi**2))]

    return switch(kind - CUBIC, cubic, lanczos, lambda: [exp2(share * share * (-4 / math.log(2)))])[0]
