"""The reader behind ``data.yolo``."""

import os

import numpy as np

from arraykit.errors import printable
from arraykit.files import listing, paths
from arraykit.formats.image_files import ImageFile
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import argument, declare
from arraykit.ops.core.objects import Objects, Outline
from arraykit.reading import yolo_files
from arraykit.reading.annotated import CanvasReader, annotated_files
from arraykit.reading.yolo_files import OWNER, Description
from arraykit.sources.contracts import Index

_TRIED_IMAGES = 2000


def _listing(folder: str, images: list[str], classes: tuple[str, ...]) -> listing.Listing:
    """Lists ``images`` relative to the data set's folder, or else to the deepest folder that holds them all."""
    common = folder or os.path.dirname(images[0])
    first = min(images)
    last = max(images)
    if paths.prefix_of(last) != paths.prefix_of(first):
        raise ValueError(f"{OWNER}: all images must be in one storage, got {printable(first)} and {printable(last)}")
    common = common.rstrip("/") + "/"
    while not (first.startswith(common) and last.startswith(common)):
        common = common[:-1].rpartition("/")[0] + "/"
    names = [image.removeprefix(common) for image in images]
    return listing.Listing(common, names, np.zeros(len(names), np.int64), classes)


@declare("readers.yolo")
class YoloReader(CanvasReader):
    """Reads each label file together with its image, so that opening the data set costs only a listing."""

    gives_files = True

    data_yaml: str = argument(checks.PATH)
    split: str = argument(checks.TEXT, "train")
    masks: bool = argument(checks.FLAG, False)
    keypoints: bool = argument(checks.FLAG, False)

    def _require_labels(self, images: list[str]) -> None:
        """Refuses a split in which no image has a label file, since the files are then most likely elsewhere."""
        tried = images[:: len(images) // _TRIED_IMAGES + 1]
        if self.split != "test" and not any(any(map(paths.is_file, yolo_files.label_paths(each))) for each in tried):
            raise FileNotFoundError(
                f"{OWNER}: no image of the split {self.split!r} has a label file; that of {printable(images[0])} "
                f"would be {printable(yolo_files.label_paths(images[0])[0])}"
            )

    def open(self) -> Index:
        description = Description(paths.absolute(self.data_yaml))
        if self.keypoints and not description.keypoint_shape:
            raise ValueError(f"{OWNER}: {printable(description.path)} has no kpt_shape; leave keypoints=True out")
        folder, images = description.images(self.split)
        self._require_labels(images)
        listed = _listing(folder, images, description.classes)

        def objects_of(index: int, file: ImageFile) -> Objects:
            lines = yolo_files.read_labels(listed.path(index), description, self.masks)
            sides = file.sides(file.turns[True])
            boxes = np.array([line.box for line in lines]).reshape(-1, 4).clip(0, 1) * (sides[::-1] * 2)
            labels = np.array([line.label for line in lines], np.int64)
            polygons = [np.reshape(line.polygon, (-1, 2)) * sides[::-1] for line in lines if self.masks]
            return Objects(
                boxes, labels, np.zeros(len(lines), bool), [Outline([each]) for each in polygons], index, sides, True,
                (file.height, file.width), file.turns, has_masks=self.masks, fields={"labels": labels},
                keypoints=yolo_files.keypoints_of(lines, description.keypoint_shape, sides) if self.keypoints else None,
            )  # fmt: skip

        return annotated_files(
            listed,
            objects_of,
            companion=lambda image: yolo_files.label_paths(image)[0],
            flip_order=description.flip_order,
        )
