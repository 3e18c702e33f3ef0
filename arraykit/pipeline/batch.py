"""``Batch``, which is what a pipeline delivers."""

import dataclasses
from typing import Any, Self

import numpy as np

from arraykit.device import Array


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Batch:
    """The N samples of one step of a ``Pipeline``, with their labels, names and annotations.

    The arrays are yours: nothing overwrites them while you refer to them. On CUDA their values are complete, so they
    are ready for work on any stream. ``len(batch)`` is N.

    With a reader of boxes, the lists from ``boxes`` to ``objects`` have an item for each image, which covers that
    image's K objects. They are on the host, in the coordinates of the first output that comes from the reader. An
    annotation that the pipeline does not make is None.

    Example:
        for batch in pipe:
            images, labels = batch.outputs[0], batch.labels
    """

    outputs: tuple[Array, ...]
    """A NumPy or CuPy array for each output, whose first axis is the samples.

    Samples of unequal size are padded with zeros at the end of each axis. The output of ``fn.sparsify`` is a
    ``SparseTensor``, which is padded with its fill value.
    """
    shapes: tuple[np.ndarray, ...]
    """For each output, an array of shape (N, rank) with each sample's shape before padding."""
    labels: Any
    """The N labels as int64, on the outputs' device. A sample that has none gets -1.

    The targets of an external source may also be floats, vectors, or a list of objects.
    """
    names: list[str]
    """Each sample's name. For a file, that is its path relative to the reader's root."""
    padding: int
    """How many of the last samples are filler, which repeats samples to complete an epoch's last batch."""
    substituted: np.ndarray
    """For each sample, whether it stands in for one that could not be read."""
    image_sizes: np.ndarray | None
    """The height and width of each image as the first decoder saw it, or None if no image is decoded."""
    components: dict[str, list[Any]] = dataclasses.field(default_factory=dict)
    """The other values in the samples' records, such as captions. Each name has a value for each sample."""
    one_hot_labels: Array | None = None
    """The result of ``fn.one_hot``: int32 of shape (N, classes), on the outputs' device."""

    boxes: list[np.ndarray] | None = None
    """float32 of shape (K, 4): left, top, right and bottom in pixels, unless the reader asks for another form."""
    box_labels: list[np.ndarray] | None = None
    """The label of each box."""
    crowds: list[np.ndarray] | None = None
    """For each box, whether it is marked ``iscrowd``."""
    image_ids: np.ndarray | None = None
    """Each image's id in the annotation file."""
    polygons: list[list[list[np.ndarray]]] | None = None
    """For each object, its polygons as float32 rows of x and y."""
    masks: list[np.ndarray] | None = None
    """uint8 of shape (K, height, width), which is 1 on the object."""
    pixelwise_masks: list[np.ndarray] | None = None
    """int32 of shape (height, width): the label of the last object that covers the pixel, or 0."""
    objects: dict[str, list[np.ndarray]] = dataclasses.field(default_factory=dict)
    """The boxes, masks and other per-object fields of an ``arraykit.data`` data set, by the field's name.

    Such a data set fills this dict in place of the attributes from ``boxes`` to ``pixelwise_masks``, except
    ``image_ids``.
    """

    encoded_boxes: Array | None = None
    """The boxes of ``fn.box_encoder`` for A anchors: float32 of shape (N, A, 4), on the outputs' device."""
    encoded_labels: Array | None = None
    """The labels of ``fn.box_encoder``: int32 of shape (N, A), on the outputs' device."""
    matched_indices: Array | None = None
    """The result of ``fn.box_iou_matcher``: int32 of shape (N, A), on the outputs' device."""

    indices: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0, np.int64))
    """Each sample's index in the data set."""

    def __len__(self) -> int:
        return len(self.names)

    def first(self, count: int) -> Self:
        """Returns a batch of the first ``count`` samples, or of all if there are fewer. Its arrays are views."""
        if count >= len(self):
            return self
        parts: dict[str, Any] = {"padding": max(self.padding - (len(self) - count), 0)}
        for name, value in vars(self).items():
            if isinstance(value, tuple):
                parts[name] = tuple(each[:count] for each in value)
            elif isinstance(value, dict):
                parts[name] = {key: each[:count] for key, each in value.items()}
            elif not isinstance(value, int | None):
                parts[name] = value[:count]
        return dataclasses.replace(self, **parts)

    def __repr__(self) -> str:
        outputs = ", ".join(f"{output.dtype}{list(output.shape)}" for output in self.outputs)
        return f"Batch({outputs}, padding={self.padding})"
