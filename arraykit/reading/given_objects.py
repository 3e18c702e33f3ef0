"""An image's objects from the user's own values: the cells of a table's row, or the items of a dict.

A value is an array, nested lists, or the text that JSON, Python or NumPy writes for those. Each function raises
``ValueError`` for one that it cannot use.
"""

import ast
import contextlib
import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from arraykit.device import on_host
from arraykit.formats.image_files import ImageFile
from arraykit.ops.boxes import formats, outlines
from arraykit.ops.core import checks
from arraykit.ops.core.objects import BOXES, KEYPOINTS, MASKS, Objects, Outline
from arraykit.ops.core.operands import operand
from arraykit.reading.coco import outline_of
from arraykit.reading.coco_file import Shapes

KEYPOINT_FORMAT = checks.one_of(None, "xy", "xyv")

_GAP = re.compile(r"(?<=[\w.\])'\"])[\s;]+(?=[\w.\[('\"+-])")
_MOST_TEXT = 1 << 24


class Forms(NamedTuple):
    """How the values are to be read. These are the arguments of ``data.Boxes`` and ``data.Keypoints``."""

    box_format: str = "xyxy"
    boxes_are_fractions: bool = False
    keypoint_format: str | None = None
    keypoints_are_fractions: bool = False
    clamps: bool = True


def listed(value: Any) -> Any:
    """Returns a value as an array or a list. An empty cell gives an empty list, and a single value a list of one."""
    if isinstance(value, str):
        value = _parsed(value.strip())
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return []
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        value = on_host(operand(value))
    if isinstance(value, np.ndarray):
        return list(value) if value.dtype == object else np.atleast_1d(value)
    return list(value) if isinstance(value, list | tuple) else [value]


def _parsed(text: str) -> Any:
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text or "[]")
    with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if len(text) < _MOST_TEXT:  # a text with commas and also other separators may have decimal commas, and fails
            return ast.literal_eval(text if "," in text else _GAP.sub(",", text))
    return text


def _numbers(name: str, value: Any, expected: str) -> np.ndarray:
    try:
        numbers = np.array(listed(value), np.float64)
        if not np.isinf(numbers).any():
            return numbers
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"its {name} must be {expected}, got {value!r:.100}")


def _boxes(value: Any, forms: Forms, sides: tuple[int, int]) -> np.ndarray:
    if hasattr(value, "canvas_size"):  # torchvision's boxes know their format
        forms = forms._replace(box_format=formats.FORMAT("Boxes", "format", value.format))
    expected = "four finite numbers for each box"
    given = _numbers(BOXES, value, expected)
    if given.size and (given.ndim > 2 or (given.shape[1] != 4 if given.ndim == 2 else given.size % 4)):
        raise ValueError(f"its boxes must be {expected}, got {value!r:.100}")
    if np.isnan(given).all():  # as empty cells of four columns are
        return np.zeros((0, 4))
    boxes = formats.corners_of(given := given.reshape(-1, 4), forms.box_format)
    if (wrong := given[~(boxes[:, 2:] >= boxes[:, :2]).all(axis=1)]).size:
        raise ValueError(
            f"its box {wrong[0].tolist()} has a negative side as {forms.box_format!r}, or is not whole; mend it, or "
            "give Boxes the right format"
        )
    if forms.boxes_are_fractions:
        if abs(given).max() > 2:
            raise ValueError(f"its boxes must be fractions of the sides, as normalized=True says, got {value!r:.100}")
        return boxes * (sides[::-1] * 2)
    if given.max() <= 1 and (given % 1).any() and (boxes[:, 2:] > boxes[:, :2]).all():
        raise ValueError("its boxes lie within one pixel, as if in fractions of the sides; give Boxes normalized=True")
    return boxes


def _keypoints(value: Any, forms: Forms, sides: tuple[int, int]) -> np.ndarray:
    expected = "rows of x and y, or of x, y and visibility, or such rows for each object"
    points = _numbers(KEYPOINTS, value, expected)
    count = len(forms.keypoint_format or "")
    if not points.size:
        return points if points.ndim in (2, 3) and points.shape[-1] in (2, 3) else np.zeros((0, count or 2))
    if count and points.ndim < 3 and (points.ndim == 1 or points.shape[1] != count) and not points.shape[-1] % count:
        points = points.reshape(*points.shape[:-1], -1, count)
    if points.ndim not in (2, 3) or points.shape[-1] not in ([count] if count else (2, 3)):
        raise ValueError(
            f'its keypoints must be {expected}; for flat lists give Keypoints the format "xy" or "xyv". Got '
            f"{value!r:.100}"
        )
    if forms.keypoints_are_fractions:
        points[..., :2] *= sides[::-1]
    return points


def _outline(value: Any, sides: tuple[int, int]) -> Outline:
    """Returns the outline of a mask, which is an array of the image's size or a segmentation as COCO has it."""
    if hasattr(value, "__dlpack__") and getattr(value, "ndim", 0) == 2 and tuple(value.shape) == sides:
        mask = listed(value)
        if mask.dtype != bool and mask.any() and np.ptp(mask[mask != 0]):
            raise ValueError("an object's mask must have one value besides 0; a label for each pixel is a Mask")
        return outlines.of_mask(mask)
    if getattr(value, "ndim", 0) >= 2:
        raise ValueError(f"an object's mask must have the image's shape, {sides}, got {tuple(value.shape)}")
    if isinstance(value, Mapping):
        counts = value.get("counts")
        value = {**value, "counts": counts.decode() if isinstance(counts, bytes) else counts}
    else:
        value = [each.tolist() if isinstance(each, np.ndarray | np.generic) else each for each in listed(value)]
        if len(value) == sides[0] and {np.shape(row) for row in value} == {sides[1:]}:
            return _outline(np.array(value), sides)
    (shapes := Shapes()).add(value)
    return outline_of(shapes[0], sides)


def _of_each(name: str, value: Any) -> np.ndarray:
    try:
        array = np.array(listed(value))
    except ValueError:
        raise ValueError(f"its {name} must have an item of one shape for each object, got {value!r:.100}") from None
    return array if array.size or isinstance(listed(value), np.ndarray) else array.astype(np.int64)


def objects_of(values: Mapping[str, Any], forms: Forms, image: ImageFile | tuple[int, int]) -> Objects:
    """Returns the objects of one image, from the user's ``values``.

    ``values`` has any of "boxes", "masks" and "keypoints", and any other fields with an item for each object. They are
    in the coordinates of the upright image. ``image`` is the image's file, or the height and width of its array.
    """
    if isinstance(image, ImageFile):
        sides, stored, turns = image.sides(image.turns[True]), (image.height, image.width), image.turns
    else:
        sides, stored, turns = image, image, (1, 1, 1)
    fields = {name: _of_each(name, value) for name, value in values.items() if name not in (BOXES, MASKS, KEYPOINTS)}
    boxes = _boxes(values[BOXES], forms, sides) if BOXES in values else None
    shapes = [_outline(each, sides) for each in listed(values[MASKS])] if MASKS in values else None
    points = _keypoints(values[KEYPOINTS], forms, sides) if KEYPOINTS in values else None
    is_free = points is not None and points.ndim == 2 and (boxes is not None or shapes is not None)
    tied: dict[str, Any] = {BOXES: boxes, MASKS: shapes, KEYPOINTS: None if is_free else points, **fields}
    counts = {name: len(each) for name, each in tied.items() if each is not None}
    if len(set(counts.values())) > 1:
        found = ", ".join(f"{count} {name}" for name, count in counts.items())
        raise ValueError(f"it must have equally many of each, one for each object, but has {found}")
    count = max(counts.values())
    return Objects(
        np.full((count, 4), np.nan) if boxes is None else boxes, np.zeros(count, np.int64), np.zeros(count, bool),
        shapes or (), 0, sides, True, stored, turns, has_masks=shapes is not None, keypoints=points,
        has_free_keypoints=is_free, fields=fields, clamps=forms.clamps,
    )  # fmt: skip


def joined(parts: Sequence[Objects]) -> Objects:
    """Joins several results of ``objects_of`` for one image. Keypoints beside a single box belong to that box."""
    parts = [each for each in parts if len(each.boxes)] or parts[:1]
    first = parts[0]
    given = [each.keypoints for each in parts if each.keypoints is not None]
    points = [own if own.ndim == 3 else own[None][: len(first.boxes)] for own in given]
    if points and (
        len({own.shape[1:] for own in points}) > 1 or sum(map(len, points)) != sum(len(each.boxes) for each in parts)
    ):
        raise ValueError("its objects must have equally many keypoints each")
    return first._replace(
        boxes=np.concatenate([each.boxes for each in parts]),
        labels=np.concatenate([each.labels for each in parts]),
        crowds=np.concatenate([each.crowds for each in parts]),
        outlines=[outline for each in parts for outline in each.outlines],
        keypoints=np.concatenate(points) if points else None,
        has_free_keypoints=False,
        fields={name: np.concatenate([each.fields[name] for each in parts]) for name in first.fields},
    )
