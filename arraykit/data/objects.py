"""The fields of a sample that have a row for each object of its image: boxes, masks, keypoints and labels."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from arraykit.data.fields import Field
from arraykit.data.sample import Role, Sample, SampleField
from arraykit.ops.boxes import formats
from arraykit.ops.core import checks
from arraykit.ops.core.objects import BOXES, KEYPOINTS, MASKS
from arraykit.pipeline.batch import Batch
from arraykit.reading.given_objects import KEYPOINT_FORMAT, Forms

LABELS = "labels"
OF_EACH_OBJECT = "iscrowd", "area"
"""In a sample with boxes, fields of these names have an item for each object, as in COCO's targets."""


class PerObject(Field):
    """A field with a number or text for each object of an image, such as its id or area.

    A transform that drops an object drops its item too. The sample must also have ``Boxes``, ``InstanceMasks`` or
    ``Keypoints``. In such a sample, a bare column for the field ``labels`` is taken as a ``PerObject``.

    Args:
        column: The column that holds a list for each image.

    Example:
        boxes, ids = ak.data.Boxes("boxes"), ak.data.PerObject("tracks")
        ak.data.table("cars.jsonl", image=ak.data.Image("file"), boxes=boxes, ids=ids)
    """

    role = Role.OBJECTS
    key: ClassVar[str | None] = None
    """The field's key in ``Batch.objects``. None means the field's own name."""


class Boxes(PerObject):
    """A field with the K boxes of the sample's first image, of shape (K, 4).

    A batch has them as left, top, right and bottom, in pixels. A cell is an array, nested lists, or a text that spells
    such lists. An empty cell has no boxes.

    Args:
        column: The column that holds the boxes, or a list of four columns, which give one box for each row.
        format: What a cell's four numbers are: ``"xyxy"``, ``"xywh"`` as in COCO, or ``"cxcywh"`` as in YOLO.
        normalized: Whether the numbers are fractions of the image's width and height.
        group: For a table in which several rows name one image file. True makes one sample of those rows, with all
            their objects, and False a sample of each. By default such a table is an error.

    Example:
        ak.data.table("train.parquet", image=ak.data.Image("image"), boxes=ak.data.Boxes("objects.bbox", "xywh"))
    """

    key = BOXES

    def __init__(
        self, column: Any, format: str = "xyxy", *, normalized: bool = False, group: bool | None = None
    ) -> None:
        super().__init__(column)
        self.group = checks.optional(checks.FLAG)("Boxes", "group", group)
        self.format = formats.FORMAT("Boxes", "format", format)
        self.normalized = checks.FLAG("Boxes", "normalized", normalized) or None


class Keypoints(PerObject):
    """A field of P points on the sample's first image: (K, P, 2) for K objects, or (P, 2) for the whole image.

    A third number for each point is its visibility. A point whose visibility is 0 is not labelled, and is never moved.

    Args:
        column: The column that holds the points, or a list of columns with one number each.
        format: ``"xy"`` or ``"xyv"``, for cells in which the points' numbers follow each other in one list.
        normalized: Whether x and y are fractions of the image's width and height. A batch has pixels.

    Example:
        ak.data.table("faces.csv", image=ak.data.Image("file"), eyes=ak.data.Keypoints(["x1", "y1", "x2", "y2"], "xy"))
    """

    key = KEYPOINTS

    def __init__(self, column: Any, format: str | None = None, *, normalized: bool = False) -> None:
        super().__init__(column)
        self.format = KEYPOINT_FORMAT("Keypoints", "format", format)
        self.normalized = checks.FLAG("Keypoints", "normalized", normalized) or None


class InstanceMasks(PerObject):
    """A field with a mask for each of K objects. A batch has uint8 of shape (K, height, width), 1 on the object.

    Args:
        column: The column whose cells are arrays of that shape, or K segmentations as COCO has them.

    Example:
        ak.data.wrap(samples, image=ak.data.Image("image"), masks=ak.data.InstanceMasks("segmentation"))
    """

    key = MASKS


BY_NAME: Mapping[Any, type[PerObject]] = {BOXES: Boxes, MASKS: InstanceMasks, KEYPOINTS: Keypoints}
"""The kind of a field that is given as a bare column under one of these names."""


def keys_of(owner: str, fields: Mapping[str, PerObject]) -> dict[str, str]:
    """Returns each field's key in ``Batch.objects``. Raises ``ValueError`` if the fields cannot go together."""
    keys = {name: field.key or name for name, field in fields.items()}
    if not any(field.key for field in fields.values()):
        raise ValueError(f"{owner}: {next(iter(fields))} is a PerObject, which needs Boxes, InstanceMasks or Keypoints")
    for name, field in fields.items():
        if list(keys.values()).count(keys[name]) > 1 or (not field.key and name in (BOXES, MASKS, KEYPOINTS)):
            raise ValueError(f"{owner}: a sample can have one field of {keys[name]}, and {name} is another; join them")
    return keys


def forms_of(fields: Mapping[str, PerObject]) -> Forms:
    """How the cells of those fields are to be read."""
    forms = Forms()
    for field in fields.values():
        if isinstance(field, Boxes):
            forms = forms._replace(box_format=field.format, boxes_are_fractions=bool(field.normalized))
        elif isinstance(field, Keypoints):
            forms = forms._replace(keypoint_format=field.format, keypoints_are_fractions=bool(field.normalized))
    return forms


@dataclasses.dataclass(frozen=True)
class ObjectField:
    """Takes a per-object field from a batch. It is the ``read`` of a ``SampleField`` whose role is ``OBJECTS``."""

    key: str
    """The field's key in ``Batch.objects``."""
    format: str = "xyxy"
    """The format in which boxes are given."""
    dtype: np.dtype | None = None
    """What ``ToDtype`` has asked for."""

    def __call__(self, batch: Batch) -> list[Any]:
        rows = batch.objects[self.key]
        if any(each.dtype.kind not in "biuf" for each in rows):
            return [each.tolist() for each in rows]
        arrays = [formats.in_format(each, self.format) for each in rows]
        return arrays if self.dtype is None else [each.astype(self.dtype) for each in arrays]


def entry_of(key: str, format: str = "xyxy") -> SampleField:
    return SampleField(Role.OBJECTS, read=ObjectField(key, format))


def object_fields(sample: Sample) -> dict[str, ObjectField]:
    """The sample's per-object fields, by name."""
    return {name: entry.read for name, entry in sample.entries.items() if isinstance(entry.read, ObjectField)}
