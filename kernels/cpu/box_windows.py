"""The search for a random window that suits an image's boxes.

Stored pipelines and checkpoints depend on the order of its draws, so that order must never change.
"""

import math

import numpy as np

from arraykit.kernels.cpu.arrays import float64s, int64s, uint64s
from arraykit.kernels.cpu.compile import Kernel, brief_kernel, inline, kernel

BY_SIDES, BY_AREA, FIXED = range(3)
"""What a sample's first two limits are: a range of each side's fraction, one of the area's, or width and height."""

LIMITS = 6
"""How many limits a sample has.

After the first two come the range of the width's fraction over the height's, and then x and y as fractions of the
slack, or -1 to draw them.
"""

NO_CROP = -1.0
"""The threshold that stands for keeping the whole image."""

_STEP, _FIRST, _SECOND = map(np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


@inline
def _between(state: np.ndarray, low: float, high: float) -> float:
    """Draws a number from ``low`` to ``high``, from the next value that ``ops.core.randomness.uniforms`` would give."""
    state[0] += _STEP
    x = state[0]
    x = (x ^ x >> np.uint64(30)) * _FIRST
    x = (x ^ x >> np.uint64(27)) * _SECOND
    return low + (high - low) * (((x ^ x >> np.uint64(31)) >> np.uint64(11)) * 2.0**-53)


@inline
def _start(state: np.ndarray, position: float, slack: int) -> int:
    return int(_between(state, 0, slack + 1)) if position < 0 else round(position * slack)


@inline
def _window(state: np.ndarray, form: int, limits: np.ndarray, height: int, width: int) -> tuple[int, int, int, int]:
    """Draws a window's top, left, height and width. A height of 0 says that this attempt did not meet the limits."""
    low, high, narrowest, widest = limits[0], limits[1], limits[2], limits[3]
    if form == FIXED:
        across, down = min(low / width, 1.0), min(high / height, 1.0)
    elif form == BY_AREA:
        area, ratio = _between(state, low, high), math.exp(_between(state, math.log(narrowest), math.log(widest)))
        ratio = min(max(ratio, area), 1 / area)  # the nearest at which it fits
        if not narrowest <= ratio <= widest:
            return 0, 0, 0, 0
        across, down = math.sqrt(area * ratio), math.sqrt(area / ratio)
    else:
        across = _between(state, max(low, low * narrowest), min(high, high * widest))
        down = _between(state, max(low, across / widest), min(high, across / narrowest))
    rows, columns = min(max(round(down * height), 1), height), min(max(round(across * width), 1), width)
    return _start(state, limits[5], height - rows), _start(state, limits[4], width - columns), rows, columns


@inline
def _score(boxes: np.ndarray, window: tuple[int, int, int, int], of_box: bool, every: bool) -> float:
    """Returns the window's least overlap with ``every`` box, or else its greatest.

    It is negative if it holds no box's centre.
    """
    top, left, height, width = window
    score, holds = 1.0 if every else 0.0, False
    for i in range(len(boxes)):
        x0, y0, x1, y1 = boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3]
        common = max(min(x1, left + width) - max(x0, left), 0.0) * max(min(y1, top + height) - max(y0, top), 0.0)
        area = (x1 - x0) * (y1 - y0)
        overlap = common / (area if of_box else area + height * width - common)
        score = min(score, overlap) if every else max(score, overlap)
        holds |= left <= (x0 + x1) / 2 <= left + width and top <= (y0 + y1) / 2 <= top + height
    return score if holds else score - 2


@kernel
def search() -> Kernel:
    def search(
        count: int, streams: int, sides: int, starts: int, boxes: int, form: int, limits: int, thresholds: int,
        choices: int, of_box: bool, every: bool, attempts: int, total: int, windows: int,
    ) -> None:  # fmt: skip
        """Each threshold that is drawn gets ``attempts``. After ``total`` of them the best window so far is taken."""
        bounds, sizes, out = int64s(starts, count + 1), int64s(sides, (count, 2)), int64s(windows, (count, 4))
        given, options = float64s(boxes, (bounds[count], 4)), float64s(thresholds, (count, choices))
        state = np.empty(1, np.uint64)
        for sample in range(count):
            own, height, width = given[bounds[sample] : bounds[sample + 1]], sizes[sample, 0], sizes[sample, 1]
            state[0], chosen, best, threshold = uint64s(streams, count)[sample], (0, 0, height, width), -np.inf, 0.0
            for attempt in range(total):
                if attempt % attempts == 0:
                    threshold = options[sample, int(_between(state, 0, choices))]
                if threshold == NO_CROP:
                    chosen = 0, 0, height, width
                    break
                window = _window(state, form, float64s(limits, (count, LIMITS))[sample], height, width)
                if window[2]:
                    score = _score(own, window, of_box, every) if len(own) else 1.0
                    if score > best or score >= threshold:
                        chosen, best = window, score
                    if score >= threshold:
                        break
            out[sample, 0], out[sample, 1], out[sample, 2], out[sample, 3] = chosen

    return search


@inline
def _best_iou(boxes: np.ndarray, top: int, left: int, height: int, width: int) -> float:
    """Returns the greatest IoU among the boxes whose centres are inside the window, or -inf if there are none."""
    best = -np.inf
    for i in range(len(boxes)):
        x0, y0, x1, y1 = boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3]
        if left < (x0 + x1) / 2 < left + width and top < (y0 + y1) / 2 < top + height:
            common = (min(x1, left + width) - max(x0, left)) * (min(y1, top + height) - max(y0, top))
            best = max(best, common / ((x1 - x0) * (y1 - y0) + height * width - common))
    return best


@brief_kernel
def search_by_iou() -> Kernel:
    def search_by_iou(
        count: int, streams: int, sides: int, starts: int, boxes: int, least: float, most: float, narrowest: float,
        widest: float, thresholds: int, choices: int, trials: int, rounds: int, windows: int,
    ) -> None:  # fmt: skip
        """The search of torchvision's ``RandomIoUCrop``. After ``rounds`` thresholds the whole image is taken."""
        bounds, sizes, out = int64s(starts, count + 1), int64s(sides, (count, 2)), int64s(windows, (count, 4))
        given, options = float64s(boxes, (bounds[count], 4)), float64s(thresholds, choices)
        state = np.empty(1, np.uint64)
        for sample in range(count):
            own, height, width = given[bounds[sample] : bounds[sample + 1]], sizes[sample, 0], sizes[sample, 1]
            state[0], chosen, threshold = uint64s(streams, count)[sample], (0, 0, height, width), 0.0
            for trial in range(rounds * trials if len(own) else 0):
                if trial % trials == 0:
                    threshold = options[int(_between(state, 0, choices))]
                if threshold >= 1:
                    break
                columns, rows = int(width * _between(state, least, most)), int(height * _between(state, least, most))
                if rows and columns and narrowest <= columns / rows <= widest:
                    left, top = int(_between(state, 0, width - columns)), int(_between(state, 0, height - rows))
                    if _best_iou(own, top, left, rows, columns) >= threshold:
                        chosen = top, left, rows, columns
                        break
            out[sample, 0], out[sample, 1], out[sample, 2], out[sample, 3] = chosen

    return search_by_iou
