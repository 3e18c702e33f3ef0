"""A batch's boxes in the padded arrays that rocAL's detection iterators give."""

from typing import NamedTuple

import numpy as np

from arraykit.pipeline import Batch


class PaddedBoxes(NamedTuple):
    boxes: np.ndarray
    """float32 of shape (N, K, 4). The rows after an image's own are zeros."""
    labels: np.ndarray
    """int64 of shape (N, K, 1)."""
    counts: np.ndarray
    """The number of boxes of each image."""


def padded_boxes(batch: Batch, least_rows: int = 0) -> PaddedBoxes:
    """K is ``least_rows``, or the most boxes that an image has if that is more. The batch must have boxes."""
    assert batch.boxes is not None and batch.box_labels is not None
    counts = np.array([len(each) for each in batch.boxes], np.int64)
    is_real = np.arange(counts.max(initial=least_rows)) < counts[:, None]
    boxes, labels = np.zeros((*is_real.shape, 4), np.float32), np.zeros((*is_real.shape, 1), np.int64)
    boxes[is_real] = np.concatenate(batch.boxes)
    labels[is_real, 0] = np.concatenate(batch.box_labels)
    return PaddedBoxes(boxes, labels, counts)
