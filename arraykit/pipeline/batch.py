"""What a pipeline delivers."""

import dataclasses

import numpy as np

from arraykit.device import Array


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Batch:
    """N samples. Its arrays are the user's: nothing overwrites them while they are referenced.

    On CUDA they are ready for work on the stream that was current when the batch was taken.
    """

    outputs: tuple[Array, ...]
    """An array for each output. Samples of unequal size are in the corners of their slots, among zeros."""
    shapes: tuple[np.ndarray, ...]
    """For each output, the N true shapes."""
    labels: Array
    """int64, on the outputs' device."""
    names: list[str]
    """Relative to the root."""
    padding: int
    """How many of the last samples are filler."""
    substituted: np.ndarray
    """For each sample, whether it stands in for one that could not be read."""
    image_sizes: np.ndarray | None
    """The height and width of each image file, as the first decoder saw it."""

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        outputs = ", ".join(f"{output.dtype}{list(output.shape)}" for output in self.outputs)
        return f"Batch({outputs}, padding={self.padding})"
