"""The fields of a sample that have a row for each object of its image."""

import dataclasses
from typing import Any

from arraykit.data.sample import Entry, Role, Sample
from arraykit.ops.boxes import formats
from arraykit.pipeline.batch import Batch

BOXES, MASKS, KEYPOINTS, LABELS = "boxes", "masks", "keypoints", "labels"


@dataclasses.dataclass(frozen=True)
class ObjectField:
    """The ``read`` of an entry whose role is ``OBJECTS``."""

    key: str
    """In ``Batch.objects``."""
    format: str = "xyxy"
    """Of boxes."""

    def __call__(self, batch: Batch) -> list[Any]:
        return [formats.in_format(each, self.format) for each in batch.objects[self.key]]


def entry_of(key: str) -> Entry:
    return Entry(Role.OBJECTS, read=ObjectField(key))


def object_fields(sample: Sample) -> dict[str, ObjectField]:
    """By the fields' names."""
    return {name: entry.read for name, entry in sample.entries.items() if isinstance(entry.read, ObjectField)}
