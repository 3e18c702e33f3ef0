"""The annotations of one image, as a reader gives them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

Id = int | str

BOXES, MASKS, KEYPOINTS = "boxes", "masks", "keypoints"
"""Keys of ``Batch.objects``. Its others are those of ``Objects.fields``."""


def plain_id(value: Any) -> Id:
    """7, 7.0 and "7" are one id."""
    if type(value) is int:
        return value
    whole = value.is_integer() if isinstance(value, float) else isinstance(value, str) and value.isdecimal()
    return int(value) if whole and len(str(value)) < 19 else str(value)


class Outline(NamedTuple):
    """An object's shape. It has polygons, or runs, or neither."""

    polygons: Sequence[np.ndarray] = ()
    """Each has rows of x and y, as float64."""
    turns: np.ndarray | None = None
    """Where its runs start and end, with pixels counted down each column in turn."""


class Objects(NamedTuple):
    """The annotations of one image, and how they lie on its file."""

    boxes: np.ndarray
    """Left, top, right and bottom, in pixels of ``sides``."""
    labels: np.ndarray
    crowds: np.ndarray
    outlines: Sequence[Outline]
    """Empty, unless masks were asked for."""
    image_id: Id
    sides: tuple[int, int]
    """The height and width that the annotations take the image to have."""
    upright: bool
    """Whether they are of the image as its EXIF orientation turns it, and not as it is stored."""
    file_sides: tuple[int, int]
    file_turns: tuple[int, int, int]
    """Both as in ``ImageFile``."""
    # Only a ``Canvas`` and its report know the rest. Those take ``labels`` and ``crowds`` from ``fields``, if at all.
    has_masks: bool = False
    keypoints: np.ndarray | None = None
    """Of shape (K, P, C) or (K, C): x, y and, if C is 3, the visibility."""
    has_free_keypoints: bool = False
    """Whether the rows of ``keypoints`` are not those of ``boxes``."""
    fields: Mapping[str, np.ndarray] = {}
    """By name, whatever else has a row for each object."""
    clamps: bool = True
    """Whether crops, padding and warps cut the boxes to the image, until an operator says otherwise."""
