"""How a node moves pixels. Boxes, outlines and instance masks follow an image by this description alone.

Coordinates are in pixels from the image's top left corner, so the first pixel's centre is at (0.5, 0.5).
"""

import enum
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from arraykit.fields import Field

Matrix = tuple[Any, Any, Any, Any, Any, Any]
"""``(a, b, c, d, e, f)`` takes (x, y) to (a x + b y + c, d x + e y + f). Each is a number, or one for each sample."""

IDENTITY: Matrix = 1, 0, 0, 0, 1, 0


def inverse(matrix: Matrix) -> Matrix:
    """Returns the matrix of the opposite map."""
    a, b, c, d, e, f = matrix
    scale = a * e - b * d
    return e / scale, -b / scale, (b * f - c * e) / scale, -d / scale, a / scale, (c * d - a * f) / scale


def is_singular(matrix: Matrix) -> bool:
    """Whether the matrix of any sample has no inverse."""
    return bool(np.any(abs(matrix[0] * matrix[4] - matrix[1] * matrix[3]) < 1e-12))


class Motion(enum.Enum):
    """What is known of a node's geometry when the graph is built."""

    SAME = enum.auto()
    """Every pixel stays in its place."""
    AFFINE = enum.auto()
    """The node's ``geometry`` gives the moves."""
    POINTS = enum.auto()
    """The node's ``geometry`` gives the moves, and a move may have a ``divisor`` or ``shifts``."""
    OBJECTS = enum.auto()
    """The node's own ``follow`` says what becomes of the objects."""
    UNKNOWN = enum.auto()
    """Boxes cannot follow the node, and a graph that needs them to is an error."""


Shifts = Callable[[int], np.ndarray | None]
"""A function that gives the displacement field of one row of the batch, or None if that image stays as it is.

The field is float32 of shape (2, height, width). The result's pixel (x, y) shows the source at (x + dx, y + dy).
"""


class Move(NamedTuple):
    """A map from each image of a batch to a result of ``heights`` by ``widths``. What lands outside is cut off.

    The fields after the first three matter only for a map that is not affine, or to follow torchvision's conventions.
    """

    matrix: Matrix
    heights: Any
    widths: Any
    is_warp: bool = False
    """False for crops, padding, flips and resizes, which work on whole rows and columns."""
    is_centred: bool = False
    """Whether a resize gives masks the source pixel under each centre, and not under each top left corner."""
    divisor: tuple[Any, Any, Any] | None = None
    """For a perspective, ``(g, h, i)``: the matrix's results are divided by g x + h y + i."""
    shifts: Shifts | None = None
    """For an elastic warp, the displacement fields. The matrix is then the identity."""
    nudge: tuple[Any, Any] = 0, 0
    """What torchvision adds to the x and y of boxes and keypoints, beyond what the pixels do."""

    @classmethod
    def crop(cls, windows: np.ndarray) -> Self:
        """The move that keeps a window of each image, given as top, left, height and width."""
        top, left, height, width = windows.T
        return cls((1, 0, -left, 0, 1, -top), height, width)

    @classmethod
    def of_warp(cls, owner: str, back: Matrix, heights: Any, widths: Any) -> Self:
        """The move of a warp whose matrix ``back`` maps the result to the source. ``owner`` is named in errors."""
        if is_singular(back):
            raise ValueError(f"{owner}: boxes cannot follow a matrix that has no inverse")
        return cls(inverse(back), heights, widths, is_warp=True)

    @classmethod
    def of_perspective(cls, owner: str, back: np.ndarray, heights: Any, widths: Any) -> Self:
        """As ``of_warp``, with a matrix of 3 by 3 for each image."""
        if (abs(np.linalg.det(back)) < 1e-12).any():
            raise ValueError(f"{owner}: boxes cannot follow a matrix that has no inverse")
        a, b, c, d, e, f, g, h, i = np.linalg.inv(back).reshape(-1, 9).T
        return cls((a, b, c, d, e, f), heights, widths, is_warp=True, divisor=(g, h, i))

    @classmethod
    def of_shifts(cls, shifts: Shifts, heights: Any, widths: Any) -> Self:
        """The move of a warp that shifts each pixel by its own amount. ``shifts`` is called at most once for a row."""
        return cls(IDENTITY, heights, widths, is_warp=True, shifts=functools.cache(shifts))

    def except_for(self, passed: np.ndarray) -> "Move":
        """Returns this move, changed so that the images for which ``passed`` is true stay as they are.

        The move must keep their heights and widths.
        """

        def neutral(own: tuple[Any, ...], identity: tuple[int, ...]) -> Any:
            return tuple(np.where(passed, *entries) for entries in zip(identity, own, strict=True))

        shifts = self.shifts
        return self._replace(
            matrix=neutral(self.matrix, IDENTITY),
            divisor=self.divisor and neutral(self.divisor, (0, 0, 1)),
            shifts=shifts and (lambda row: None if passed[row] else shifts(row)),
            nudge=neutral(self.nudge, (0, 0)),
        )


class Images(NamedTuple):
    """What a node's ``geometry`` is told about the batch that it is given. There are no pixels yet."""

    field: Field
    sides: np.ndarray
    """The height and width of each image."""
    streams: Callable[[], np.ndarray]
    """Gives each sample's hash for this node, from which ``randomness.uniforms`` makes draws."""
    windows: np.ndarray | None
    """The windows that the node's ``chooser`` chose, if it has one."""
