"""The reader behind ``data.coco``."""

import functools
import os
import re
from collections.abc import Sequence

import numpy as np

from arraykit.errors import SampleError, printable
from arraykit.files import listing, paths
from arraykit.formats.image_files import ImageFile
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import argument, declare
from arraykit.ops.core.objects import Objects
from arraykit.reading import coco_file
from arraykit.reading.annotated import CanvasReader, annotated_files, frame_of
from arraykit.reading.coco import CATEGORY_NAMES, outline_of
from arraykit.reading.coco_file import Annotations
from arraykit.sources.contracts import FolderReader, Index

_OWNER = "coco"
_TRIED_IMAGES = 5
_SIDE = re.compile(r"(?<![a-z])(?:left|right|[lr](?![a-z]))")
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


def flip_order_of(names: Sequence[str]) -> tuple[int, ...]:
    """For each keypoint, the index of its mirror image by name, as ``right_eye`` for ``left_eye``, or its own."""
    words = [re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[LR])(?=[A-Z][a-z])", "_", name).lower() for name in names]
    others = (_SIDE.sub(lambda side: _OTHER_SIDE[side[0]], word) for word in words)
    return tuple(
        words.index(other) if other != words[place] and other in words else place for place, other in enumerate(others)
    )


def _root_of(path: str, names: Sequence[str]) -> str:
    """Finds the images' folder: the first place where COCO, LVIS, CVAT or Roboflow keep them that has one of
    ``names``.
    """
    folder = os.path.dirname(path)
    stem = os.path.splitext(os.path.basename(path))[0]
    above = os.path.dirname(folder)
    split = stem.rpartition("_")[2]
    places = folder, f"{folder}/images", f"{above}/{split}", f"{above}/images/{split}", f"{above}/images", above
    for place in (*places, f"{folder}/{split}") if names else ():
        if any(paths.is_file(os.path.join(place, name)) for name in names[:_TRIED_IMAGES]):
            return place
    if names:
        raise FileNotFoundError(
            f"{_OWNER}: {printable(names[0])}, the first image of {printable(path)}, is not beside that file or in the "
            "usual folders; give the images' folder as root"
        )
    return folder


@declare("readers.coco_objects")
class CocoObjects(CanvasReader, FolderReader):
    gives_files = True

    annotations_file: str = argument(checks.PATH)
    file_root: str = argument(checks.PATH, "")
    masks: bool = argument(checks.FLAG, False)
    keypoints: bool = argument(checks.FLAG, False)
    classes: tuple[str, ...] = argument(CATEGORY_NAMES, ())
    keep_ids: bool = argument(checks.FLAG, False)
    crowds: bool = argument(checks.FLAG, True)
    skip_empty: bool = argument(checks.FLAG, False)
    annotated_upright: bool = argument(checks.FLAG, False)

    def _objects(self, found: Annotations, images: np.ndarray, index: int, file: ImageFile) -> Objects:
        image = int(images[index])
        if fault := found.spoiled.get(found.ids[image]):
            raise SampleError(fault.path, fault.problem)
        own = slice(*found.starts[image : image + 2].tolist())
        claimed = tuple(found.sides[image].tolist())
        sides, upright = frame_of(file, claimed, self.annotated_upright, self.annotations_file)
        rows = found.rows[own].tolist()
        outlines = []
        for row in rows if self.masks else ():
            try:
                outlines.append(outline_of(found.shapes[row], sides))
            except ValueError as error:
                raise SampleError(self.annotations_file, f"{error} (id {found.object_ids[row]})") from None
        labels, crowds = found.labels[own], found.crowds[own]
        return Objects(
            found.boxes[own].clip(0, sides[::-1] * 2), labels, crowds, outlines, found.ids[image], sides, upright,
            (file.height, file.width), file.turns, has_masks=self.masks,
            keypoints=found.points.of(rows) if self.keypoints else None,
            fields={"labels": labels, "iscrowd": crowds, "area": found.areas[own]},
        )  # fmt: skip

    def open(self) -> Index:
        path = paths.absolute(self.annotations_file)
        faults = list[SampleError]()
        options = coco_file.Options(
            self.masks, remap=not self.keep_ids, by_id=True, mends_boxes=True, classes=self.classes,
            keypoints=self.keypoints, crowds=self.crowds, keeps_flat=True,
        )  # fmt: skip
        found = coco_file.read(_OWNER, path, options, faults)
        lacks_masks, lacks_points = self.masks and not found.shapes.has_any(), self.keypoints and not found.points.most
        if len(found.rows) and (lacks_masks or lacks_points):
            wanted, key = ("masks", "a segmentation") if lacks_masks else ("keypoints", "keypoints")
            raise ValueError(f"{_OWNER}: no annotation of {printable(path)} has {key}; leave {wanted}=True out")
        root = paths.absolute(self.file_root) if self.file_root else _root_of(path, found.names)
        listing.require_folder(_OWNER, root)
        counts = np.diff(found.starts)
        images = np.flatnonzero(counts) if self.skip_empty else np.arange(len(counts))
        names = [found.names[image] for image in images.tolist()]
        listed = listing.Listing(root, names, np.zeros(len(names), np.int64), found.classes, found.digest())
        orders = {flip_order_of(each) for each in found.keypoint_names}
        return annotated_files(
            listed,
            functools.partial(self._objects, found, images),
            faults,
            flip_order=orders.pop() if len(orders) == 1 else (),
            category_ids=tuple(map(found.category_ids.get, range(len(found.classes)))),
        )
