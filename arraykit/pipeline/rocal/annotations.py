"""rocAL's getters of boxes, masks, one-hot labels and components. Each is a view of the current ``Batch``."""

import ctypes
from typing import Any

import numpy as np

from arraykit.device import on_host
from arraykit.memory.foreign import as_array
from arraykit.pipeline.batch import Batch
from arraykit.pipeline.rocal.tensor import array_at, fill
from arraykit.types import MemoryType

# For each field that a batch may lack: what to call it, and what brings it.
_ORIGINS = {
    "boxes": ("boxes", "read them with fn.readers.coco"),
    "box_labels": ("boxes", "read them with fn.readers.coco"),
    "image_ids": ("image ids", "read them with fn.readers.coco"),
    "polygons": ("masks", "pass masks=True to fn.readers.coco"),
    "encoded_boxes": ("encoded boxes", "add fn.box_encoder"),
    "encoded_labels": ("encoded boxes", "add fn.box_encoder"),
    "matched_indices": ("matched indices", "add fn.box_iou_matcher"),
    "one_hot_labels": ("one-hot labels", "add fn.one_hot"),
}


class RocalAnnotations:
    """A base class of ``Pipeline``. A getter raises ``RuntimeError`` if the graph does not make what it asks for."""

    def _current(self) -> Batch:
        raise NotImplementedError

    def _field(self, name: str) -> Any:
        if (value := getattr(self._current(), name)) is None:
            raise RuntimeError("Pipeline: it gives no {}; {}".format(*_ORIGINS[name]))
        return value

    def get_image_id(self, array: Any) -> None:
        """Fills ``array`` with each image's id."""
        ids = self._field("image_ids")
        out = as_array(array)
        if ids.dtype == object or (ids.astype(out.dtype) != ids).any():
            raise ValueError(f"get_image_id: {out.dtype} cannot hold the ids {ids}; a batch's image_ids has them")
        fill("get_image_id", out, ids)

    def get_bounding_box_count(self) -> int:
        """Returns the number of boxes in the whole batch."""
        return sum(map(len, self._field("boxes")))

    def get_bounding_box_labels(self) -> list[np.ndarray]:
        """Returns an int32 array for each image, with the label of each of its boxes."""
        return [labels.astype(np.int32) for labels in self._field("box_labels")]

    def get_bounding_box_cords(self) -> list[np.ndarray]:
        """Returns a flat array for each image, with four numbers for each of its boxes."""
        return [boxes.flatten() for boxes in self._field("boxes")]

    def get_mask_count(self, array: Any) -> int:
        """Fills ``array`` with the count of polygons of each object in the batch, and returns their sum."""
        counts = np.array([len(polygons) for image in self._field("polygons") for polygons in image], np.int32)
        fill("get_mask_count", as_array(array), counts)
        return int(counts.sum())

    def get_mask_coordinates(self, polygon_size: Any, mask_count: Any) -> list[list[list[list[float]]]]:
        """Returns the polygons as nested lists: by image, by object, by polygon, and then x and y in turn.

        Args:
            polygon_size: An array to fill with the count of numbers in each polygon.
            mask_count: An array to fill, as ``get_mask_count`` does.
        """
        self.get_mask_count(mask_count)
        nested = [[[each.ravel().tolist() for each in row] for row in image] for image in self._field("polygons")]
        sizes = np.array([len(each) for image in nested for row in image for each in row], np.int32)
        fill("get_mask_coordinates", as_array(polygon_size), sizes)
        return nested

    def get_encoded_boxes_and_lables(self, batch_size: int, num_anchors: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the results of ``fn.box_encoder`` on the host. The misspelt name is rocAL's.

        Args:
            batch_size: At least the number of images in the batch, N.
            num_anchors: The number of anchors, A.

        Returns:
            The labels, of shape (N, A), and the boxes as a flat array.
        """
        labels = on_host(self._field("encoded_labels"))
        if batch_size < len(labels) or num_anchors != labels.shape[1]:
            raise ValueError(
                f"get_encoded_boxes_and_lables: the batch has {len(labels)} images and {labels.shape[1]} anchors, "
                f"got {batch_size} and {num_anchors}"
            )
        return labels, on_host(self._field("encoded_boxes")).reshape(-1)

    def copy_encoded_boxes_and_lables(self, bbox_array: Any, label_array: Any) -> None:
        """Copies the boxes and labels of ``fn.box_encoder`` to two arrays, which may be flat."""
        for array, name in ((bbox_array, "encoded_boxes"), (label_array, "encoded_labels")):
            fill("copy_encoded_boxes_and_lables", as_array(array), self._field(name))

    def get_matched_indices(self) -> np.ndarray:
        """Returns the result of ``fn.box_iou_matcher`` as a flat NumPy array, image after image."""
        return on_host(self._field("matched_indices")).reshape(-1)

    def get_one_hot_encoded_labels(self, array_ptr: Any, dest_device_type: Any = MemoryType.HOST_MEMORY) -> None:
        """Writes the result of ``fn.one_hot``, which is int32 of shape (N, classes).

        Args:
            array_ptr: The array to write, or its address.
            dest_device_type: The kind of memory that an address is in.
        """
        name = "get_one_hot_encoded_labels"
        labels = self._field("one_hot_labels")
        if isinstance(array_ptr, int | ctypes.c_void_p):
            array_ptr = array_at(name, array_ptr, dest_device_type, labels.shape, labels.dtype)
        fill(name, as_array(array_ptr), labels)

    def get_ascii_datas(self) -> list[list[Any]]:
        """Returns a list for each of ``Batch.components``, with a value for each sample.

        The values of a WebDataset are arrays of bytes.
        """
        return [list(column) for column in self._current().components.values()]
