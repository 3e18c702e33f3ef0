"""Matching boxes to anchors, in float32.

Boxes are rows of left, top, right and bottom, and sample ``i`` has those from ``starts[i]`` to ``starts[i + 1]``.
Anchors are four planes of the same sides.
"""

import math
from typing import Any

import numpy as np

from arraykit.kernels.cpu.addresses import clear, copy
from arraykit.kernels.cpu.arrays import float32s, int32s, int64s
from arraykit.kernels.cpu.compile import Kernel, inline, kernel

BACKGROUND, IGNORED = -1, -2

_ZERO, _HALF, _CLAIMED = np.float32(0), np.float32(0.5), np.float32(2)


@inline
def _overlaps(box: np.ndarray, anchors: np.ndarray, out: np.ndarray) -> np.float32:
    """Writes the box's intersection over union with each anchor, and returns the greatest."""
    left, top, right, bottom = box[0], box[1], box[2], box[3]
    lefts, tops, rights, bottoms = anchors[0], anchors[1], anchors[2], anchors[3]
    area = (right - left) * (bottom - top)
    for i in range(len(out)):
        width = max(min(right, rights[i]) - max(left, lefts[i]), _ZERO)
        common = width * max(min(bottom, bottoms[i]) - max(top, tops[i]), _ZERO)
        out[i] = common / (area + (rights[i] - lefts[i]) * (bottoms[i] - tops[i]) - common)
    # Floats that are not negative have the order of their bits, and a maximum of integers vectorizes.
    bits, most = out.view(np.int32), np.int32(0)
    for i in range(len(out)):
        most = max(most, bits[i])
    return np.int32(most).view(np.float32)


@inline
def _centred(left: float, top: float, right: float, bottom: float) -> tuple[Any, ...]:
    return _HALF * (left + right), _HALF * (top + bottom), right - left, bottom - top


@kernel
def encode() -> Kernel:
    """The kernel of ``fn.box_encoder``."""

    def encode(
        starts: int, start: int, stop: int, boxes: int, labels: int, anchors: int, count: int, criteria: float,
        centres: int, moments: int, out_boxes: int, out_labels: int,
    ) -> None:  # fmt: skip
        """Gives each anchor a box and a label. ``centres`` has each anchor's centre and size.

        Unless ``moments`` is 0, it is the address of four means and four deviations, and the results are offsets.
        """
        bounds, sides, own = int64s(starts, stop + 1), float32s(anchors, (4, count)), float32s(centres, (count, 4))
        given, classes = float32s(boxes, (bounds[stop], 4)), int32s(labels, bounds[stop])
        overlaps, best, owners = np.empty(count, np.float32), np.empty(count, np.float32), np.empty(count, np.int32)
        for sample in range(start, stop):
            best[:] = 0
            for box in range(bounds[sample], bounds[sample + 1]):
                most, claimed = _overlaps(given[box], sides, overlaps), count - 1
                while claimed and overlaps[claimed] != most:
                    claimed -= 1
                overlaps[claimed] = _CLAIMED
                for i in range(count):  # of equals the last wins, here and above, as in DALI
                    owners[i] = np.int32(box) if overlaps[i] >= best[i] else owners[i]
                    best[i] = max(overlaps[i], best[i])
            at = out_boxes + 16 * count * sample
            out, out_classes = float32s(at, (count, 4)), int32s(out_labels + 4 * count * sample, count)
            out_classes[:] = 0
            if moments:
                clear(at, 16 * count)
            else:
                copy(at, centres, 16 * count)
            for i in range(count):
                if best[i] > np.float32(criteria):
                    box = owners[i]
                    out_classes[i] = classes[box]
                    x, y, width, height = _centred(given[box, 0], given[box, 1], given[box, 2], given[box, 3])
                    out[i, 0], out[i, 1], out[i, 2], out[i, 3] = x, y, width, height
                    if moments:
                        means_and_stds = float32s(moments, (2, 4))
                        for k in range(2):
                            out[i, k] = (out[i, k] - own[i, k]) / own[i, k + 2]
                            out[i, k + 2] = math.log(out[i, k + 2] / own[i, k + 2])
                        for k in range(4):
                            out[i, k] = (out[i, k] - means_and_stds[0, k]) / means_and_stds[1, k]

    return encode


@kernel
def match() -> Kernel:
    """The kernel of ``fn.box_iou_matcher``."""

    def match(
        starts: int, start: int, stop: int, boxes: int, anchors: int, count: int, low: float, high: float,
        spares: bool, out: int,
    ) -> None:  # fmt: skip
        """Gives each anchor the index of a box.

        With ``spares``, an anchor that is some box's best ignores the thresholds.
        """
        bounds, sides = int64s(starts, stop + 1), float32s(anchors, (4, count))
        given = float32s(boxes, (bounds[stop], 4))
        overlaps, best, spared = np.empty(count, np.float32), np.empty(count, np.float32), np.empty(count, np.bool_)
        for sample in range(start, stop):
            owners = int32s(out + 4 * count * sample, count)
            best[:], spared[:], owners[:] = -1, False, BACKGROUND
            for box in range(bounds[sample], bounds[sample + 1]):
                most, number = _overlaps(given[box], sides, overlaps), np.int32(box - bounds[sample])
                sparing = spares and most > 0
                for i in range(count):
                    owners[i] = number if overlaps[i] > best[i] else owners[i]
                    best[i] = max(overlaps[i], best[i])
                    spared[i] |= sparing & (overlaps[i] == most)
            for i in range(count):
                if best[i] < np.float32(high) and not spared[i]:
                    owners[i] = BACKGROUND if best[i] < np.float32(low) else IGNORED

    return match
