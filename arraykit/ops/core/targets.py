"""The contracts for training targets: small arrays that the host makes from labels, parameters and boxes."""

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
    """A node whose result is a few numbers for each sample, such as one-hot labels.

    A subclass implements ``numbers``. The engine calls it once for each batch, and moves the result to the outputs'
    device.
    """

    def numbers(self, facts: Facts) -> np.ndarray:
        """Returns a new host array, with a row for each sample."""
        raise NotImplementedError


class BatchAnnotations(NamedTuple):
    """What a batch reports of its objects. It is complete once each of ``tasks`` has run on all rows."""

    fields: dict[str, Any]
    """Attributes of the ``Batch``. They stay on the host."""
    arrays: dict[str, np.ndarray]
    """Results by the name of the declaration that stands for each. They go to the outputs' device."""
    shapes: dict[str, np.ndarray]
    """For each of ``arrays`` that is padded, the true shape of each sample."""
    tasks: list[Callable[[int, int], None]]
    """Functions of a start and a stop row, which the workers call to fill in the rest."""


Annotate = Callable[[Sequence[Objects], Scene], BatchAnnotations]
"""A function that reports a batch's objects, given the objects as they were read and their final scene."""
