"""What a pipeline delivers."""

import dataclasses
from typing import Any, Self

import numpy as np

from arraykit.device import Array


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Batch:
    """N samples. Its arrays are the user's: nothing overwrites them while they are referenced.

    On CUDA they are complete, and so ready for work on any stream.
    """

    outputs: tuple[Array, ...]
    """An array for each output. Samples of unequal size are in the corners of their slots, among zeros.

    That of ``fn.sparsify`` is a ``SparseTensor``, whose samples are among its fill.
    """
    shapes: tuple[np.ndarray, ...]
    """For each output, the N true shapes."""
    labels: Any
    """int64, on the outputs' device. An external source's targets may also be floats, vectors, or a list of objects."""
    names: list[str]
    """Relative to the root."""
    padding: int
    """How many of the last samples are filler."""
    substituted: np.ndarray
    """For each sample, whether it stands in for one that could not be read."""
    image_sizes: np.ndarray | None
    """The height and width of each image file, as the first decoder saw it."""
    components: dict[str, list[Any]] = dataclasses.field(default_factory=dict)
    """By name, what else each sample's record holds."""
    one_hot_labels: Array | None = None
    """int32 of shape (N, classes), on the outputs' device."""

    # With a reader of boxes, each list has an item for each image, and that a row for each of its K objects. They are
    # on the host, and lie on the first output that comes from the reader.
    boxes: list[np.ndarray] | None = None
    """float32 of shape (K, 4): left, top, right and bottom in pixels, unless the reader asks for another form."""
    box_labels: list[np.ndarray] | None = None
    crowds: list[np.ndarray] | None = None
    image_ids: np.ndarray | None = None
    polygons: list[list[list[np.ndarray]]] | None = None
    """For each object, its polygons as float32 rows of x and y."""
    masks: list[np.ndarray] | None = None
    """uint8 of shape (K, height, width), which is 1 on the object."""
    pixelwise_masks: list[np.ndarray] | None = None
    """int32 of shape (height, width): the label of the last object that covers the pixel, or 0."""
    objects: dict[str, list[np.ndarray]] = dataclasses.field(default_factory=dict)
    """In place of all those but ``image_ids``, the objects of a data set of ``arraykit.data``, by the field's name."""

    # For A anchors, on the outputs' device.
    encoded_boxes: Array | None = None
    """float32 of shape (N, A, 4)."""
    encoded_labels: Array | None = None
    matched_indices: Array | None = None
    """Both are int32 of shape (N, A)."""

    indices: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0, np.int64))
    """Each sample's place in the data set."""

    def __len__(self) -> int:
        return len(self.names)

    def first(self, count: int) -> Self:
        """A view of at most that many samples."""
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
