"""The formats in which four numbers describe a box."""

from typing import Any

import numpy as np

from arraykit.ops.core import checks

_FORMATS = checks.one_of("xyxy", "xywh", "cxcywh")
FORMAT = checks.Check(
    '"xyxy", "xywh" or "cxcywh"; turned boxes are not supported',
    lambda given: _FORMATS.convert(str(getattr(given, "value", given)).lower()),
)
"""Accepts the name of a format, or torchvision's ``BoundingBoxFormat``."""


def corners_of(boxes: np.ndarray, format: str) -> np.ndarray:
    """Left, top, right and bottom of boxes of shape (K, 4) in that format."""
    if format == "xyxy":
        return boxes
    starts: Any = boxes[:, :2] - boxes[:, 2:] / 2 if format == "cxcywh" else boxes[:, :2]
    return np.concatenate([starts, starts + boxes[:, 2:]], axis=1)


def in_format(corners: np.ndarray, format: str) -> np.ndarray:
    """The inverse of ``corners_of``."""
    if format == "xyxy":
        return corners
    starts = (corners[:, :2] + corners[:, 2:]) / 2 if format == "cxcywh" else corners[:, :2]
    return np.concatenate([starts, corners[:, 2:] - corners[:, :2]], axis=1)
