"""Data sets for ``Loader``: samples with named fields. ``docs/data.md`` is their guide."""

from arraykit.data.audio import Audio
from arraykit.data.dataset import Dataset
from arraykit.data.detection import coco, yolo
from arraykit.data.fields import Array, Image, Label, Mask, Text
from arraykit.data.folders import folder
from arraykit.data.objects import Boxes, InstanceMasks, Keypoints, PerObject
from arraykit.data.shards import webdataset
from arraykit.data.tables import arrays, table, wrap
from arraykit.data.video import Video

__all__ = [
    "Array",
    "Audio",
    "Boxes",
    "Dataset",
    "Image",
    "InstanceMasks",
    "Keypoints",
    "Label",
    "Mask",
    "PerObject",
    "Text",
    "Video",
    "arrays",
    "coco",
    "folder",
    "table",
    "webdataset",
    "wrap",
    "yolo",
]
