"""The contracts for the small arrays of a batch, which are made on the host from its labels, parameters and boxes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from arraykit.fields import Field
from arraykit.ops.core.declaration import Declaration, Draw
from arraykit.ops.core.objects import Objects
from arraykit.ops.core.scene import Scene


class ComputedInput(NamedTuple):
    """An input of a ``Computed`` node. Its pixels do not exist yet."""

    declaration: Declaration
    field: Field
    shapes: np.ndarray


class Facts(NamedTuple):
    """What is known of a batch before any pixel is made."""

    labels: np.ndarray
    classes: int
    """How many classes the data set has."""
    draw: Draw
    inputs: Sequence[ComputedInput] = ()


class Computed(Declaration):
    """A node whose result is a few numbers for each sample. The engine moves them to the outputs' device."""

    def numbers(self, facts: Facts) -> np.ndarray:
        """A new array, with a row for each sample."""
        raise NotImplementedError


class BatchAnnotations(NamedTuple):
    """What a batch says of its objects. It is complete once each task has run on ranges that cover the samples."""

    fields: dict[str, Any]
    """Attributes of the ``Batch``. They stay on the host."""
    arrays: dict[str, np.ndarray]
    """By the name of the declaration that stands for each. They go where the outputs are."""
    shapes: dict[str, np.ndarray]
    """The true shapes of the samples of those arrays that are padded."""
    tasks: list[Callable[[int, int], None]]


Annotate = Callable[[Sequence[Objects], Scene], BatchAnnotations]
"""Reports a batch's objects, given them as they were read, and where they have come to lie."""
