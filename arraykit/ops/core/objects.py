"""The annotations of one image, as a reader gives them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

Id = int | str

BOXES, MASKS, KEYPOINTS = "boxes", "masks", "keypoints"
"""The fixed keys of ``Batch.objects``. Its other keys are those of ``Objects.fields``."""


def plain_id(value: Any) -> Id:
    """Returns an image's or a category's id in one form, so that 7, 7.0 and "7" are the same id."""
    if type(value) is int:
        return value
    whole = value.is_integer() if isinstance(value, float) else isinstance(value, str) and value.isdecimal()
    return int(value) if whole and len(str(value)) < 19 else str(value)


def id_array(ids: Sequence[Id]) -> np.ndarray:
    """Returns the ids as int64, or as objects if one is a text or too large."""
    are_numbers = all(isinstance(id, int) and abs(id) < 2**63 for id in ids)
    return np.array(ids, np.int64 if are_numbers else object)


class Outline(NamedTuple):
    """An object's shape, as polygons, as run lengths, or as neither if it has no segmentation."""

    polygons: Sequence[np.ndarray] = ()
    """Each polygon is a float64 array with a row of x and y for each corner."""
    turns: np.ndarray | None = None
    """The pixel numbers at which the object's runs start and end. Pixels are counted down each column in turn."""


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
    """Whether the annotations are of the image after its EXIF orientation is applied, and not as it is stored."""
    file_sides: tuple[int, int]
    file_turns: tuple[int, int, int]
    """The file's orientation. This and ``file_sides`` are as ``ImageFile`` has them."""
    # Only ``Canvas`` and ``reporting`` use the rest. They take any labels and crowds from ``fields``.
    has_masks: bool = False
    keypoints: np.ndarray | None = None
    """Of shape (K, P, C) or (K, C): x, y and, if C is 3, the visibility."""
    has_free_keypoints: bool = False
    """Whether the keypoints belong to no object, so that their rows are not the rows of ``boxes``."""
    fields: Mapping[str, np.ndarray] = {}
    """Any other arrays that have a row for each object, by name."""
    clamps: bool = True
    """Whether crops, padding and warps cut the boxes to the image, until an operator says otherwise."""
