"""The transforms that mix each sample with the one before it in its batch, and their labels likewise."""

import dataclasses
import random
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NoReturn

import numpy as np

from arraykit.data.outputs import Read
from arraykit.data.sample import BATCH_LABELS, Role, Sample, SampleField
from arraykit.device import Array, on_host
from arraykit.formats.npy_columns import image_layout
from arraykit.ops import apply, mixing
from arraykit.ops.core import checks
from arraykit.ops.core.operands import OnDevice, module_of, operand
from arraykit.ops.layouts import ChannelsFirst
from arraykit.pipeline.batch import Batch
from arraykit.transforms import inputs
from arraykit.transforms.base import Transform, When
from arraykit.transforms.colour import add_colour, checked, colour_nodes
from arraykit.types import Layout


def _refuse_field(owner: str, name: str) -> NoReturn:
    raise ValueError(
        f"{owner}: it lays images over each other, which the field {name!r} cannot follow; leave out one of the two, "
        "or use Mosaic"
    )


def refuse_annotations(owner: str, sample: Sample) -> None:
    """Raises ``ValueError`` if the sample has masks or objects, which would be wrong once images are overlaid."""
    for name in sample.having(Role.MASK, Role.OBJECTS):
        _refuse_field(owner, name)


def _rows(owner: str, name: str, given: Any, classes: int | None) -> np.ndarray:
    """Returns the labels of the field ``name`` as float32. Class numbers become one-hot rows."""
    is_even = not isinstance(given, list) or len({np.shape(each) for each in given}) == 1
    labels = np.asarray(given if isinstance(given, list) else on_host(operand(given)), None if is_even else object)
    if labels.dtype.kind not in "biuf":
        raise ValueError(
            f"{owner}: the field {name!r} must hold numbers, or vectors of one length, got {labels[0]!r:.100}; declare "
            "it with ak.data.Label"
        )
    if labels.ndim == 1 and labels.dtype.kind != "f":
        if classes is None:
            raise ValueError(f"{owner}: give num_classes, as the field {name!r} holds whole numbers")
        return mixing.one_hot(owner, labels.astype(np.int64), classes, np.float32)
    if labels.ndim > 1 and classes not in (None, labels.shape[-1]):
        raise ValueError(
            f"{owner}: num_classes is {classes}, but the field {name!r} has {labels.shape[-1]} numbers for each "
            "sample; leave num_classes out"
        )
    return labels.astype(np.float32)


def _mixed(rows: np.ndarray, shares: Array) -> Array:
    """Mixes ``rows`` on the device of ``shares``, whose columns weigh the rows that are 0, 1, 2... places earlier."""
    earlier = np.stack([np.roll(rows, shift, axis=0) for shift in range(shares.shape[1])], axis=1)
    with OnDevice(shares):
        return (module_of(shares).asarray(earlier) * shares.reshape(*shares.shape, *[1] * (rows.ndim - 1))).sum(axis=1)


@dataclasses.dataclass(frozen=True)
class _MixedLabels:
    """The ``finish`` of a field of mixed labels, which turns its node's output into the labels."""

    owner: str
    name: str
    read: Read
    """Gives the labels as they were before any mix."""
    classes: int | None

    def __call__(self, batch: Batch, output: Array) -> Array:
        """``output`` is the result already for the reader's own labels, and otherwise that of ``MixShares``."""
        if self.read is BATCH_LABELS:
            return output
        return _mixed(_rows(self.owner, self.name, self.read(batch), self.classes), output)


class _Mix(Transform):
    operator: ClassVar[type[mixing.Mix]]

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
            self._refuse_getter(plain)
        return found[0]

    def _refuse_getter(self, names: list[str]) -> NoReturn:
        raise ValueError(
            f"{self.name}: it mixes a batch's labels, and labels_getter={self.labels_getter!r} does not tell which of "
            f"the fields {names} has them; pass its name, or None to mix only the images"
        )

    def add_operators(self, sample: Sample, when: When) -> Sample:
        return self.add_mix(sample, self.operator, when)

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
        entry = SampleField(Role.VALUE, node, finish=_MixedLabels(self.name, name, read, classes))
        return dataclasses.replace(sample, entries={**sample.entries, name: entry})

    def mixes_samples(self) -> bool:
        return True

    def _label_place(self, batch: Any, leaves: list[tuple[str | None, Any]]) -> int:
        """Returns the labels' index among a direct call's fields.

        Without keys they come second, as a ``DataLoader`` gives them.
        """
        getter, keys = self.labels_getter, [key or "" for key, _ in leaves]
        if callable(getter):
            labels = getter(batch)
            found = [place for place, (_, value) in enumerate(leaves) if value is labels]
        elif getter == "default":
            found = [place for place, key in enumerate(keys) if "label" in key.lower() or (place == 1 and not key)]
        else:
            found = [place for place, key in enumerate(keys) if key == getter]
        if len(found) != 1:
            self._refuse_getter([key for key in keys if key])
        return found[0]

    def mix_batch(self, batch: Any, draws: random.Random) -> Any:
        leaves, seed = list(inputs.leaves_of(batch)), draws.getrandbits(63)
        results = [value for _, value in leaves]
        for key, value in leaves:
            if key != "labels" and inputs.stated_role(key, value) in (Role.MASK, Role.OBJECTS):
                _refuse_field(self.name, key or type(value).__name__)
        images = {place: x for place, x in enumerate(results) if getattr(x, "ndim", 0) == 4}
        if len(counts := {len(x) for x in images.values()}) != 1:
            raise ValueError(
                f"{self.name}: it mixes the samples of a batch, so call it on images with four axes and their labels, "
                "or give it to a Loader as its transform"
            )
        first_or_not = np.arange(count := counts.pop()).clip(0, 1)  # labels whose mix shows the first sample's share
        for place, x in images.items():
            layout = Layout.NCHW if inputs.is_tensor(x) else image_layout(x.shape[1:], False)
            arguments = {"alpha": self.alpha, "labels": first_or_not, "num_classes": 2, "seed": seed}
            mixed, shares = apply(self.operator.name, x, input_layout=layout, output_layout=Layout.NCHW, **arguments)
            results[place] = inputs.like(x, mixed)
        if self.labels_getter is not None:
            key, labels = leaves[place := self._label_place(batch, leaves)]
            if not hasattr(labels, "__len__") or len(labels) != count:
                raise ValueError(f"{self.name}: labels must be an array for the {count} images, got {labels!r:.100}")
            rows = _rows(self.name, key or "label", labels, self.num_classes)
            results[place] = inputs.like(labels, _mixed(rows, shares[:1]))
        return inputs.rebuilt(batch, iter(results))


class MixUp(_Mix):
    """Blends each image with the one before it in the batch. The labels become float32, with a column for each class.

    Put it in the loader's transform, after the images have one size. Or call it on a batch, as
    ``images, labels = mix(images, labels)``, which runs on the images' device. A whole batch has the same draws.

    Args:
        alpha: The weight of an image's own pixels is drawn from Beta(alpha, alpha).
        num_classes: How many classes there are. In a loader it is by default the data set's number. Labels that are
            vectors or floats are mixed as they are.
        labels_getter: The name of the labels' field, or a function such as ``lambda batch: batch["y"]``. By default it
            is the sample's label. None mixes only the images.
        p: The probability that a batch is mixed.

    Example::

        T.Compose([T.RandomResizedCrop(224), T.Normalize(MEAN, STD), T.MixUp(alpha=0.2)])
    """

    operator = mixing.MixUp


class CutMix(_Mix):
    """Pastes into each image a rectangle from the one before it in the batch, and mixes their labels by area.

    The rectangle's fraction of the area is drawn from Beta(alpha, alpha), and it is then cut to the image. The
    arguments and the ways to use it are those of ``MixUp``.

    Example::

        T.RandomChoice([T.MixUp(alpha=0.2), T.CutMix(alpha=1.0)])
    """

    operator = mixing.CutMix


def add_either(sample: Sample, when: When, transforms: Sequence[Transform], weights: Sequence[float]) -> Sample | None:
    """Adds a choice between one ``MixUp`` and one ``CutMix`` as a single operator.

    Returns None for any other choice.
    """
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
