"""A sample while a loader's graph is being built: named fields that have no values yet.

A data set adds its readers and decoders to a graph, and returns a ``Sample``. Each transform adds operators, and
returns another. The loader then makes the nodes of the last one its outputs, and turns each ``Batch`` into a dict.
"""

import dataclasses
import enum
import operator
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from arraykit.pipeline.batch import Batch
from arraykit.pipeline.graph.builder import NodeHandle

BATCH_LABELS = operator.attrgetter("labels")
"""The ``read`` of the field that has the reader's own labels. Transforms recognize that field by it."""

SAMPLE_RATE = "sample_rate"
"""The field that audio adds."""


@dataclasses.dataclass(frozen=True)
class SampleRate:
    """The ``read`` of a field that tells the sample rate of another. All samples have the same."""

    hertz: int

    def __call__(self, batch: Batch) -> np.ndarray:
        return np.full(len(batch), self.hertz, np.int64)


class Role(enum.Enum):
    """What a field means, which decides the transforms that apply to it."""

    IMAGE = "image"
    MASK = "mask"
    """A label for each pixel. It follows geometry, and is never interpolated."""
    ARRAY = "array"
    OBJECTS = "objects"
    """Something with a row for each object of the image: boxes, their labels, their masks or their keypoints."""
    LABEL = "label"
    """The number of a class."""
    VALUE = "value"
    """A number, a vector or a text, which only ``Lambda`` changes."""


@dataclasses.dataclass(frozen=True)
class SampleField:
    """One field of a ``Sample``. It has one of ``node``, ``read`` and ``views``."""

    role: Role
    node: NodeHandle | None = None
    """The node that computes the field, which the loader makes an output. Images may be in either layout."""
    read: Callable[[Batch], Any] | None = None
    """Takes the field from a batch that carries it beside its outputs, as it does labels, texts and boxes."""
    views: tuple["SampleField", ...] = ()
    """After ``Views``, the field is a list with an item for each of these."""
    finish: Callable[[Batch, Any], Any] | None = None
    """``finish(batch, output)`` makes the field's value, if that is not simply the output of ``node``."""
    scale: int = 1
    """If a sample's images and masks differ in size by whole factors, this one's factor over the smallest."""
    least_side: int = 1
    """A lower bound on the height and width, which earlier transforms ensure. A crop within it can fuse."""
    sample_rate: int | None = None
    """Of an array that is audio, in hertz. A spectrogram keeps that of its waveform."""


@dataclasses.dataclass(frozen=True)
class Sample:
    """The fields of a sample, as nodes of a graph. A data set makes one, and each transform makes another from it."""

    entries: Mapping[str, SampleField]
    """The fields by name, in the order in which a batch has them."""
    find_scales: Callable[[], Mapping[str, int]] | None = None
    """Finds each field's ``scale``, and may open a few samples for that. It is None after ``with_scales``."""
    is_repeatable: Callable[[], bool] = lambda: True
    """Says whether reading a sample again gives the same values. It may decode a few samples."""
    is_lone: bool = False
    """Whether a transform was called on this one sample, so that there is no data set and no later epoch."""

    def with_scales(self) -> Self:
        """The sample with the ``scale`` of each field set."""
        if self.find_scales is None:
            return self
        found = self.find_scales() if len(self.having(Role.IMAGE, Role.MASK)) > 1 else {}
        scaled = {name: dataclasses.replace(self.entries[name], scale=scale) for name, scale in found.items()}
        return dataclasses.replace(self, entries={**self.entries, **scaled}, find_scales=None)

    def with_sample_rates(self) -> Self:
        """Adds or renews a field for each audio's rate: ``sample_rate``, or if that is taken ``NAME_sample_rate``."""
        entries = {name: entry for name, entry in self.entries.items() if not isinstance(entry.read, SampleRate)}
        for name, entry in self.entries.items():
            if entry.sample_rate:
                key = f"{name}_{SAMPLE_RATE}" if SAMPLE_RATE in entries else SAMPLE_RATE
                entries.setdefault(key, SampleField(Role.VALUE, read=SampleRate(entry.sample_rate)))
        return dataclasses.replace(self, entries=entries)

    def having(self, *roles: Role) -> dict[str, SampleField]:
        """The fields that have one of those roles."""
        return {name: entry for name, entry in self.entries.items() if entry.role in roles}

    def with_nodes(self, nodes: Mapping[str, NodeHandle]) -> Self:
        """Returns a sample in which the fields named in ``nodes`` are computed by those nodes."""
        changed = {
            name: dataclasses.replace(self.entries[name], node=node, read=None, views=())
            for name, node in nodes.items()
        }
        return dataclasses.replace(self, entries={**self.entries, **changed})
