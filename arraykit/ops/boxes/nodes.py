"""The nodes that stand for a batch's boxes, and for the training targets that are made from them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from arraykit.fields import Kind, Takes
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import Declaration, argument, declare

MAX_ANCHORS = 1 << 22


def _anchors(value: Any) -> tuple[float, ...]:
    sides = np.asarray(value, np.float32).reshape(-1, 4)
    if not 0 < len(sides) <= MAX_ANCHORS or not (abs(sides) < 1e9).all() or (sides[:, 2:] <= sides[:, :2]).any():
        raise ValueError
    return tuple(sides.ravel().tolist())


_ANCHORS = checks.Check(
    f"the left, top, right and bottom of each of up to {MAX_ANCHORS:,} boxes that have an area", _anchors
)


class OfBoxes(Declaration):
    """A node whose result ``annotator.Annotator`` makes from the reader's boxes."""

    needs_boxes = True

    def gives(self) -> Kind:
        return Kind.TARGET


@declare("boxes")
class Boxes(OfBoxes):
    """The reader's boxes. As an output they have the shape (N, K, 4), and each image's are padded with zeros."""

    def gives(self) -> Kind:
        return Kind.BOXES


@declare("box_labels")
class BoxLabels(OfBoxes):
    """The labels of the reader's boxes. As an output they have the shape (N, K), and are padded with zeros."""


class Anchored(OfBoxes):
    """A node that matches the boxes to a fixed list of anchors."""

    anchors: tuple[float, ...] = argument(_ANCHORS)


@declare("box_encoder")
class BoxEncoder(Anchored):
    """For each anchor, the centre and size of its box or the offsets to that box, as ``fn.box_encoder`` describes."""

    batch_field = "encoded_boxes"

    criteria: float = argument(checks.FRACTION, 0.5)
    offset: bool = argument(checks.FLAG, False)
    scale: float = argument(checks.real(1e-30), 1.0)
    """rocAL's argument. It cancels out of every offset, and so has no effect."""
    means: tuple[float, ...] = argument(checks.many(checks.real(), [4], "four numbers"), (0.0,) * 4)
    stds: tuple[float, ...] = argument(checks.many(checks.real(1e-30), [4], "four positive numbers"), (1.0,) * 4)


@declare("encoded_labels")
class EncodedLabels(OfBoxes):
    """For each anchor, the label of the box that this node's input, a ``BoxEncoder``, matched it to."""

    batch_field = "encoded_labels"

    def takes(self) -> Takes:
        return Takes(({Kind.TARGET},), BoxEncoder.name)

    def accepts(self, inputs: Sequence[Declaration]) -> bool:
        return super().accepts(inputs) and isinstance(inputs[0], BoxEncoder)


@declare("box_iou_matcher")
class BoxMatcher(Anchored):
    """For each anchor, the index of its best box, as ``fn.box_iou_matcher`` describes."""

    batch_field = "matched_indices"

    high_threshold: float = argument(checks.FRACTION, 0.5)
    low_threshold: float = argument(checks.FRACTION, 0.4)
    allow_low_quality_matches: bool = argument(checks.FLAG, True)

    def validate(self) -> None:
        if self.low_threshold > self.high_threshold:
            raise ValueError(
                f"{self.name}: low_threshold must be at most high_threshold, which is {self.high_threshold:g}, "
                f"got {self.low_threshold:g}"
            )
