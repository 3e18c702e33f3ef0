"""The data sets of COCO's and YOLO's annotations."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from arraykit.data import objects
from arraykit.data.dataset import Dataset
from arraykit.data.fields import Image
from arraykit.data.sample import Role, Sample, SampleField
from arraykit.files import paths
from arraykit.ops.core import checks
from arraykit.ops.core.objects import BOXES, KEYPOINTS, MASKS
from arraykit.pipeline.graph.builder import current
from arraykit.reading.annotated import CanvasReader
from arraykit.reading.coco import CATEGORY_NAMES
from arraykit.reading.coco_objects import CocoObjects
from arraykit.reading.yolo import YoloReader
from arraykit.remote import STORAGE_OPTIONS
from arraykit.sources.contracts import OPENED

_OF_IMAGES = {"image_id": "image_ids", "original_size": "image_sizes"}  # and their attributes of a batch
_EXTRAS = checks.many(checks.one_of(*_OF_IMAGES, "iscrowd", "area"))


class Annotated(Dataset):
    """The data set that ``coco`` and ``yolo`` return. Its reader is of the class ``kind``, with ``arguments``."""

    def __init__(
        self, kind: type[CanvasReader], arguments: dict[str, Any], image: Image, extras: Sequence[str] = ()
    ) -> None:
        self._kind = kind
        self._arguments = arguments
        self._image = image
        self._extras = extras

    def add_fields(self, sampling: Mapping[str, Any]) -> Sample:
        files = current(self._kind.name).add(self._kind, **self._arguments, **sampling)
        entries = {"image": self._image.decoded(files)}
        asked = [name for name in (MASKS, KEYPOINTS) if self._arguments[name]]
        for name in (BOXES, objects.LABELS, *asked, *self._extras):
            if name in _OF_IMAGES:
                entries[name] = SampleField(Role.VALUE, read=operator.attrgetter(_OF_IMAGES[name]))
            else:
                entries[name] = objects.entry_of(name)
        return Sample(entries)

    def _facts(self) -> Mapping[str, Any]:
        return self._kind(**self._arguments).index({OPENED: self._opened}).facts

    @property
    def flip_order(self) -> list[int]:
        """For each keypoint, the one that it becomes in a mirrored image. ``SwapKeyPoints`` takes this list.

        It is YOLO's ``flip_idx``, or follows from the names of COCO's keypoints. It is empty if the annotations do not
        tell.
        """
        return list(self._facts()["flip_order"])

    @property
    def category_ids(self) -> list[int | str | None]:
        """For each label, the id of its category in a COCO file, as results need it. None stands for no category."""
        return list(self._facts().get("category_ids") or range(len(self.classes)))


def coco(
    annotations: Any,
    root: Any = None,
    *,
    masks: bool = False,
    keypoints: bool = False,
    classes: Sequence[str] | Mapping[str, int] | None = None,
    keep_ids: bool = False,
    crowds: bool = True,
    skip_empty: bool = False,
    extras: Sequence[str] = (),
    annotated_upright: bool = False,
    background: Any = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Annotated:
    """The images of a COCO annotation file, with the fields ``image``, ``boxes`` and ``labels``.

    Args:
        annotations: The JSON file.
        root: The images' folder. By default it is looked for beside the file, and where COCO and CVAT keep it.
        masks: Adds ``masks``: uint8 of shape (K, height, width).
        keypoints: Adds ``keypoints``: float32 of shape (K, P, 3), which is x, y and visibility.
        classes: The category's name for each label, such as another data set's ``classes``. By default 0 is the
            background, and the categories follow in the order of their ids.
        keep_ids: Makes the categories' ids the labels.
        crowds: False leaves out the annotations that are marked ``iscrowd``.
        skip_empty: Leaves out the images that have no object.
        extras: Further fields, of ``"image_id"``, ``"original_size"``, ``"iscrowd"`` and ``"area"``.
        annotated_upright: Whether annotations are of the upright images, where their sizes do not tell.
        background: The colour that transparent images are laid on.
        storage_options: For paths that are URLs, as fsspec takes them.

    Returns:
        A data set, which also has ``category_ids`` and ``flip_order``.

    Example:
        train = ak.data.coco("annotations/instances_train2017.json", "train2017", masks=True, crowds=False)
    """
    flags = {
        "masks": masks, "keypoints": keypoints, "keep_ids": keep_ids, "crowds": crowds, "skip_empty": skip_empty,
        "annotated_upright": annotated_upright,
    }  # fmt: skip
    arguments: dict[str, Any] = {name: checks.FLAG("coco", name, value) for name, value in flags.items()}
    arguments["annotations_file"] = paths.absolute(checks.PATH("coco", "annotations", annotations))
    arguments["file_root"] = "" if root is None else paths.absolute(checks.PATH("coco", "root", root))
    arguments["classes"] = CATEGORY_NAMES("coco", "classes", () if classes is None else classes)
    arguments["storage_options"] = STORAGE_OPTIONS("coco", "storage_options", storage_options)
    data = Annotated(CocoObjects, arguments, Image("image", background=background), _EXTRAS("coco", "extras", extras))
    len(data)  # so that errors come now
    return data


def yolo(
    data_yaml: Any,
    split: str = "train",
    *,
    masks: bool = False,
    keypoints: bool = False,
    background: Any = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Annotated:
    """One split of a data set in YOLO's layout, with the fields ``image``, ``boxes`` and ``labels``.

    Boxes are in pixels, and labels are as in the files. An image without a label file has no objects.

    Args:
        data_yaml: The data set's YAML file, or the folder that has ``data.yaml``.
        split: One of its keys, such as ``"train"``, ``"val"`` or ``"test"``.
        masks: Adds ``masks``, of polygons: uint8 of shape (K, height, width).
        keypoints: Adds ``keypoints``: float32 of shape (K, P, 3), which is x, y and visibility.
        background: The colour that transparent images are laid on.
        storage_options: For paths that are URLs, as fsspec takes them.

    Returns:
        A data set, which also has ``flip_order``.

    Example:
        val = ak.data.yolo("birds/data.yaml", "val")
    """
    arguments = {
        "data_yaml": paths.normalized(paths.absolute(checks.PATH("yolo", "data_yaml", data_yaml))),
        "split": checks.TEXT("yolo", "split", split),
        "masks": checks.FLAG("yolo", "masks", masks),
        "keypoints": checks.FLAG("yolo", "keypoints", keypoints),
        "storage_options": STORAGE_OPTIONS("yolo", "storage_options", storage_options),
    }
    data = Annotated(YoloReader, arguments, Image("image", background=background))
    len(data)  # so that errors come now
    return data
