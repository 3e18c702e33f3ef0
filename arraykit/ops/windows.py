"""Choosing a window of an image. The *slack* is how much higher or wider an image is than its window."""

from typing import Any

import numpy as np

from arraykit.device import address_of
from arraykit.kernels.cpu.random_windows import ROW, choose_windows
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import PerSample, argument
from arraykit.ops.core.randomness import Random
from arraykit.ops.passes.edits import Edits

_AREA = checks.FRACTION.where("above 0, and at most 1", bool)
AREAS = checks.interval(_AREA, "[low, high], with 0 < low <= high <= 1")
RATIOS = checks.interval(checks.POSITIVE, "[low, high], with 0 < low <= high")
ATTEMPTS = checks.integer(1, 1000)


def corner(position: Any, slack: Any) -> np.ndarray:
    """Returns a window's top or left.

    ``position`` is a fraction of the slack, rounded in float32 as in rocAL and DALI.
    """
    return np.rint(np.multiply(position, slack, dtype=np.float32))


def place(edits: Edits, height: Any, width: Any, position_y: Any, position_x: Any) -> None:
    """Adds a window to ``edits``.

    A height or width of 0 keeps the whole side, and one that is too large shrinks to it.
    """
    whole = edits.height, edits.width
    height, width = (
        np.where(side, np.minimum(side, most), most) for side, most in zip((height, width), whole, strict=True)
    )
    edits.window(corner(position_y, whole[0] - height), corner(position_x, whole[1] - width), height, width)


def ends(given: Any) -> tuple[Any, Any]:
    """Returns the low and the high end of an argument that is a range or has a value for each sample, as columns."""
    low, high = given if isinstance(given, tuple) else (given, given)
    return np.asarray(low, np.float64).reshape(-1, 1), np.asarray(high, np.float64).reshape(-1, 1)


def random_windows(
    sizes: np.ndarray, streams: np.ndarray, attempts: int, areas: Any, ratios: Any, is_strict: bool = True
) -> np.ndarray:
    """Draws a window for each image, as its top, left, height and width.

    Args:
        sizes: The height and width of each image.
        streams: Each sample's hash.
        attempts: How many windows are drawn in search of one that fits.
        areas: The range of the window's fraction of the area, or one value for each sample.
        ratios: The same for its width over its height.
        is_strict: False gives torchvision's windows. Rounding may then exceed the ratios, and if no attempt fits, the
            window is the largest one in the middle.
    """
    rows = np.empty(len(sizes), ROW)
    rows["stream"], rows["height"], rows["width"] = streams, sizes[:, 0], sizes[:, 1]
    rows["least_area"], rows["most_area"] = areas if isinstance(areas, tuple) else (areas, areas)
    rows["narrowest"], rows["widest"] = ratios if isinstance(ratios, tuple) else (ratios, ratios)
    windows = np.empty((len(sizes), 4), np.int64)
    choose_windows()(address_of(rows), len(rows), attempts, int(is_strict), address_of(windows))
    return windows


def area_argument() -> Any:
    return argument(AREAS, (0.08, 1.0), per_sample=_AREA)


def ratio_argument() -> Any:
    return argument(RATIOS, (3 / 4, 4 / 3), per_sample=checks.POSITIVE)


def position_argument() -> Any:
    """Declares a window's position, as a fraction of the slack. None stands for a random position."""
    return argument(checks.optional(checks.FRACTION), None, per_sample=True)


class RandomArea(Random):
    """An operator that draws a window by its area and its aspect ratio."""

    num_attempts: int = argument(ATTEMPTS, 10)

    def place_randomly(
        self,
        edits: Edits,
        areas: PerSample,
        ratios: PerSample,
        position_y: PerSample = None,
        position_x: PerSample = None,
    ) -> None:
        """Adds a random window to ``edits``. A position that is given replaces the drawn one."""
        sizes = np.stack([edits.height, edits.width], axis=1)
        windows = random_windows(sizes, self.streams(), self.num_attempts, areas, ratios)
        for axis, position in enumerate((position_y, position_x)):
            if position is not None:
                windows[:, axis] = corner(position, sizes[:, axis] - windows[:, axis + 2])
        edits.window(*windows.T)
