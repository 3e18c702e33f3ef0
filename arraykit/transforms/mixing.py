"""The transforms that mix each sample with the one before it in its batch, and their labels likewise."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from arraykit.data.outputs import Read
from arraykit.data.sample import BATCH_LABELS, Entry, Role, Sample
from arraykit.device import Array, on_host
from arraykit.ops import mixing
from arraykit.ops.core import checks
from arraykit.ops.core.operands import OnDevice, module_of
from arraykit.ops.layouts import ChannelsFirst
from arraykit.pipeline.batch import Batch
from arraykit.transforms.base import Transform, When
from arraykit.transforms.colour import add_colour, checked, colour_nodes


def refuse_annotations(owner: str, sample: Sample) -> None:
    """For a transform that lays images over each other, after which no mask, box or keypoint would be right."""
    if names := list(sample.having(Role.MASK, Role.OBJECTS)):
        raise ValueError(
            f"{owner}: it lays images over each other, which the field {names[0]!r} cannot follow; leave out one of "
            "the two, or use Mosaic"
        )


@dataclasses.dataclass(frozen=True)
class _MixedLabels:
    """Finishes a field of mixed labels."""

    owner: str
    name: str
    read: Read
    """Gives the labels as they were before any mix."""
    classes: int | None

    def __call__(self, batch: Batch, output: Array) -> Array:
        """``output`` is the result already for the reader's own labels, and otherwise that of ``MixShares``."""
        if self.read is BATCH_LABELS:
            return output
        rows = self._rows(self.read(batch))
        earlier = np.stack([np.roll(rows, shift, axis=0) for shift in range(output.shape[1])], axis=1)
        with OnDevice(output):
            shares = output.reshape(*output.shape, *[1] * (rows.ndim - 1))
            return (module_of(output).asarray(earlier) * shares).sum(axis=1)

    def _rows(self, given: Any) -> np.ndarray:
        """The labels as float32, with a column for each class if they are the numbers of classes."""
        is_even = not isinstance(given, list) or len({np.shape(each) for each in given}) == 1
        labels = np.asarray(given if isinstance(given, list) else on_host(given), None if is_even else object)
        if labels.dtype.kind not in "biuf":
            raise ValueError(
                f"{self.owner}: the field {self.name!r} must hold numbers, or vectors of one length, got "
                f"{labels[0]!r:.100}; declare it with ak.data.Label"
            )
        if labels.ndim == 1 and labels.dtype.kind != "f":
            if self.classes is None:
                raise ValueError(f"{self.owner}: give num_classes, as the field {self.name!r} holds whole numbers")
            return mixing.one_hot(self.owner, labels.astype(np.int64), self.classes, np.float32)
        if labels.ndim > 1 and self.classes not in (None, labels.shape[-1]):
            raise ValueError(
                f"{self.owner}: num_classes is {self.classes}, but the field {self.name!r} has {labels.shape[-1]} "
                "numbers for each sample; leave num_classes out"
            )
        return labels.astype(np.float32)


class _Mix(Transform):
    def __init__(
        self,
        *,
        alpha: float = 1.0,
        num_classes: int | None = None,
        labels_getter: str | Callable[[Any], Any] | None = "default",
        p: float = 1.0,
    ) -> None:
        super().__init__(p)
        self.alpha = checked(self.name, "alpha", mixing.CONCENTRATION, alpha)
        self.num_classes = checks.optional(mixing.CLASSES)(self.name, "num_classes", num_classes)
        if not (labels_getter is None or isinstance(labels_getter, str) or callable(labels_getter)):
            raise ValueError(f"{self.name}: labels_getter must be a field's name or a function, got {labels_getter!r}")
        self.labels_getter = labels_getter

    def _label_field(self, sample: Sample) -> str:
        entries, getter = sample.entries, self.labels_getter
        plain = [name for name, each in entries.items() if each.read or isinstance(each.finish, _MixedLabels)]
        if getter == "default":
            found = [name for name in plain if entries[name].role == Role.LABEL or entries[name].finish]
            found = found or [name for name in plain if "label" in name.lower()]
        elif callable(getter):  # it picks from a batch, so it is shown one that holds the fields' names
            try:
                found = [getter({**dict(enumerate(entries)), **{name: name for name in entries}})]
            except (LookupError, TypeError, AttributeError):
                found = []
        else:
            found = [str(getter)]
        if len(found) != 1 or found[0] not in plain:
            raise ValueError(
                f"{self.name}: it mixes a batch's labels, and labels_getter={getter!r} does not tell which of the "
                f"fields {plain} has them; pass its name, or None to mix only the images"
            )
        return found[0]

    def add_mix(self, sample: Sample, kind: type[mixing.Mix], when: When, **arguments: Any) -> Sample:
        refuse_annotations(self.name, sample)
        sample = add_colour(self.name, sample, ChannelsFirst, None)  # which fuses here, and could not after the mix
        sample = add_colour(self.name, sample, kind, when, alpha=self.alpha, whole_batch=True, **arguments)
        if self.labels_getter is None:
            return sample
        x, name = next(iter(colour_nodes(self.name, sample).values())), self._label_field(sample)
        earlier, read, classes = sample.entries[name].finish, sample.entries[name].read, self.num_classes
        if isinstance(earlier, _MixedLabels):  # the graph knows the mixes so far
            read, classes = earlier.read, classes or earlier.classes
        assert read
        if read is BATCH_LABELS:
            node = x.builder.add(mixing.SoftLabels, *x.builder.mixes_in(x), num_classes=classes)
        else:
            node = x.builder.add(mixing.MixShares, *x.builder.mixes_in(x))
        entry = Entry(Role.VALUE, node, finish=_MixedLabels(self.name, name, read, classes))
        return dataclasses.replace(sample, entries={**sample.entries, name: entry})


class MixUp(_Mix):
    """Blends each image with the one before it in the batch. The labels become float32, with a column for each class.

    It goes into the loader's transform, after the images have one size. A whole batch has the same draws.

    Args:
        alpha: An image's own share is drawn from Beta(alpha, alpha).
        num_classes: By default the data set's. Labels that are vectors or floats are mixed as they are.
        labels_getter: The name of the labels' field, or a function such as ``lambda batch: batch["y"]``. By default it
            is the sample's label. None mixes only the images.
        p: The probability that a batch is mixed.

    Example::

        T.Compose([T.RandomResizedCrop(224), T.Normalize(MEAN, STD), T.MixUp(alpha=0.2)])
    """

    def add_operators(self, sample: Sample, when: When) -> Sample:
        return self.add_mix(sample, mixing.MixUp, when)


class CutMix(_Mix):
    """As ``MixUp``, but a box of about that share comes from the other image. The labels follow its true area.

    Example::

        T.RandomChoice([T.MixUp(alpha=0.2), T.CutMix(alpha=1.0)])
    """

    def add_operators(self, sample: Sample, when: When) -> Sample:
        return self.add_mix(sample, mixing.CutMix, when)


def add_either(sample: Sample, when: When, transforms: Sequence[Transform], weights: Sequence[float]) -> Sample | None:
    """A choice between one ``MixUp`` and one ``CutMix``, as a single operator. None for any other choice."""
    kinds = [type(each) for each in transforms]
    if kinds not in ([MixUp, CutMix], [CutMix, MixUp]):
        return None
    place = kinds.index(CutMix)
    blend, cut = transforms[1 - place], transforms[place]
    assert isinstance(blend, MixUp) and isinstance(cut, CutMix)
    if blend.p != 1 or blend.arguments() | {"alpha": cut.alpha} != cut.arguments():
        return None
    probability = weights[place] / sum(weights)
    return blend.add_mix(sample, mixing.MixUpOrCutMix, when, cutmix_alpha=cut.alpha, cutmix_probability=probability)
