"""The reader of COCO data sets."""

import functools
import os
from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from arraykit.errors import SampleError
from arraykit.files import listing, paths
from arraykit.formats.image_files import ImageFile
from arraykit.ops.boxes import outlines
from arraykit.ops.boxes.annotator import Annotator, Style
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import Declaration, argument, declare
from arraykit.ops.core.objects import Objects, Outline
from arraykit.reading import coco_file
from arraykit.reading.annotated import annotated_files, frame_of
from arraykit.reading.coco_file import Annotations, Runs
from arraykit.sources.contracts import FolderReader, Index
from arraykit.sources.sampler import Sampler


def _names(given: Any) -> tuple[str, ...]:
    """Converts the names of categories. Unlike folders, two categories may share a name."""
    return (
        checks.many(checks.TEXT).convert(given) if isinstance(given, list | tuple) else listing.CLASSES.convert(given)
    )


CATEGORY_NAMES = checks.Check("a list of names, or a dict of names to the labels from 0 on", _names)


def outline_of(shape: Runs | list[np.ndarray], sides: tuple[int, int]) -> Outline:
    """Checks a segmentation, and returns its outline.

    Raises ``ValueError`` if it does not fit an image of ``sides``.
    """
    return outlines.of_runs(*shape, sides) if isinstance(shape, Runs) else outlines.of_polygons(shape)


@declare("readers.coco")
class CocoReader(FolderReader):
    gives_files = True

    annotations_file: str = argument(checks.PATH, "")
    file_root: str = argument(checks.PATH, "")
    ltrb: bool = argument(checks.FLAG, True)
    masks: bool = argument(checks.FLAG, False)
    ratio: bool = argument(checks.FLAG, False)
    avoid_class_remapping: bool = argument(checks.FLAG, False)
    pixelwise_masks: bool = argument(checks.FLAG, False)
    aspect_ratio_grouping: bool = argument(checks.FLAG, False)
    skip_empty: bool = argument(checks.FLAG, False)
    annotated_upright: bool = argument(checks.FLAG, False)
    classes: tuple[str, ...] = argument(CATEGORY_NAMES, ())
    """The category's name for each label. If it is empty, the labels follow from the file."""
    by_id: bool = argument(checks.FLAG, False)
    """Whether labels count the categories in the order of their ids, and not of the file's list."""
    mends_boxes: bool = argument(checks.FLAG, False)
    """Whether a missing box is taken from the segmentation, and CVAT's rotation is applied."""
    fits_boxes: bool = argument(checks.FLAG, False)
    """Whether masks tighten the boxes that were cut or slanted, and drop the objects that have no pixel left."""

    def validate(self) -> None:
        if self.aspect_ratio_grouping and self.global_shuffle:
            raise ValueError(
                f"{self.name}: aspect_ratio_grouping reorders a shard, which global_shuffle cannot resume; "
                "use random_shuffle"
            )

    def gives_boxes(self) -> bool:
        return True

    def annotator(self, steps: Sequence[Declaration], outputs: Container[str]) -> Annotator:
        style = Style(self.ltrb, self.ratio, self.masks, self.pixelwise_masks, self.fits_boxes, self.by_id)
        return Annotator(style, steps, outputs)

    def _outline(self, path: str, shape: Runs | list[np.ndarray], sides: tuple[int, int]) -> Outline:
        try:
            return outline_of(shape, sides)
        except ValueError as error:
            raise SampleError(path, f"in {self.annotations_file}, {error}") from None

    def _objects(self, found: Annotations, image: int, file: ImageFile) -> Objects:
        own = slice(*found.starts[image : image + 2].tolist())
        claimed = tuple(found.sides[image].tolist())
        sides, upright = frame_of(file, claimed, self.annotated_upright, self.annotations_file)
        rows = found.rows[own].tolist() if self.masks or self.pixelwise_masks else []
        return Objects(
            found.boxes[own], found.labels[own], found.crowds[own],
            [self._outline(file.path, found.shapes[row], sides) for row in rows],
            found.ids[image], sides, upright, (file.height, file.width), file.turns,
        )  # fmt: skip

    def open(self) -> Index:
        if not self.annotations_file:
            raise ValueError(f"{self.name}: give annotations_file, and the folder of the images as file_root")
        path = paths.absolute(self.annotations_file)
        faults = list[SampleError]()
        root = paths.absolute(self.file_root) if self.file_root else os.path.dirname(path)
        listing.require_folder(self.name, root)
        masks = self.masks or self.pixelwise_masks
        remap = not self.avoid_class_remapping
        options = coco_file.Options(masks, remap, self.by_id, self.mends_boxes, self.classes)
        found = coco_file.read(self.name, path, options, faults)
        counts = np.diff(found.starts)
        images = np.flatnonzero(counts) if self.skip_empty else np.arange(len(counts))
        names = [found.names[image] for image in images.tolist()]
        labels = np.where(counts, np.append(found.labels, 0)[found.starts[:-1]], 0)[images]
        portraits = (found.sides[:, 0] > found.sides[:, 1])[images]

        listed = listing.Listing(root, names, labels, found.classes, found.digest())
        files = annotated_files(listed, lambda index, file: self._objects(found, int(images[index]), file), faults)
        sampler = functools.partial(Sampler, groups=portraits if self.aspect_ratio_grouping else None)
        return files._replace(sampler=sampler)
