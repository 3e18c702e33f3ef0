"""What a value of a pipeline is, as far as that is known before any data is read."""

import enum
import itertools
from collections.abc import Sequence, Set
from typing import NamedTuple, Self

import numpy as np

from arraykit.types import Layout


class Kind(enum.Enum):
    """What the samples of a value mean. The kind decides which nodes take the value, and whether they interpolate."""

    ARRAY = enum.auto()
    """Numbers of any rank, about which nothing more is known."""
    IMAGE = enum.auto()
    MASK = enum.auto()
    """A label for each pixel or voxel. Labels must never be interpolated."""
    LABEL_LIKE = enum.auto()
    """An array whose first sample looks like a mask, though nobody has said that it is one."""
    BYTES = enum.auto()
    """A file, which needs a decoder."""
    BOXES = enum.auto()
    POINTS = enum.auto()
    """A place in each sample, for another node to work at."""
    WINDOW = enum.auto()
    """A part of each image, for a decoder to load."""
    LABEL = enum.auto()
    """The label or target that the reader gave."""
    NUMBER = enum.auto()
    """The value of a parameter."""
    TARGET = enum.auto()
    """What training needs and is made of labels or boxes, such as one-hot labels. It can only be an output."""


SAMPLES = frozenset([Kind.ARRAY, Kind.IMAGE, Kind.MASK, Kind.LABEL_LIKE])
"""The kinds that operators work on. Only their values have a ``Field``."""


class Takes(NamedTuple):
    """The inputs that a node must be given."""

    inputs: tuple[Set[Kind], ...]
    """For each input in turn, the kinds that it may be of."""
    expected: str
    """The same rule in words, for an error that says what the input "must be"."""
    more: Set[Kind] = frozenset()
    """The kinds of any number of further inputs."""

    def allows(self, kinds: Sequence[Kind]) -> bool:
        wanted = itertools.chain(self.inputs, itertools.repeat(self.more))
        return len(kinds) >= len(self.inputs) and all(kind in each for kind, each in zip(kinds, wanted, strict=False))

    @classmethod
    def samples(cls, count: int) -> Self:
        """The rule for ``count`` inputs that are decoded images or arrays."""
        expected = "one decoded image or array" if count == 1 else f"{count} decoded images or arrays"
        return cls((SAMPLES,) * count, f"{expected}; put fn.decoders.image after fn.readers.file")


OPEN_RATE = 0.0
"""The ``sample_rate`` of audio after a step that may have changed it, such as resampling to a random rate."""


class Field(NamedTuple):
    """What all samples of one value of a pipeline have in common."""

    dtype: np.dtype
    layout: Layout
    shape: tuple[int, ...]
    """The shape of a typical sample. All samples have its rank, and all images have its number of channels."""
    kind: Kind = Kind.ARRAY
    white: float | None = None
    """The level of white, where earlier steps tell more than the dtype does. Read it with ``levels.known_white``."""
    sample_rate: float | None = None
    """Of audio, in hertz. A spectrogram keeps that of its waveform."""
