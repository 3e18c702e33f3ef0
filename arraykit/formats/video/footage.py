"""The contract of something that clips are cut from."""

from typing import Protocol

import numpy as np

from arraykit.types import ColorFormat


class Footage(Protocol):
    """A video file or a folder of frames. It holds no open file, and any thread may read it."""

    path: str
    length: int
    """Its number of frames."""
    sides: tuple[int, int]
    """The height and width of an upright frame."""
    bits: int
    """Of a sample."""

    def read(self, frames: np.ndarray, corner: tuple[int, int], colours: ColorFormat, out: np.ndarray) -> None:
        """Fills ``out``, of shape (frames, height, width, channels), with a window of each of those upright frames.

        ``corner`` is the window's top and left. It may raise ``SampleError``.
        """
