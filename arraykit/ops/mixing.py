"""Operators that make one image from two, and the nodes that give the labels to go with them."""

from collections.abc import Sequence

import numpy as np

from arraykit.fields import SAMPLES, Field, Kind, Takes
from arraykit.kernels.effects import mixing
from arraykit.ops.any_image import Banded, ManyBands
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import Declaration, PerSample, argument, declare
from arraykit.ops.core.randomness import Random, beta, betas
from arraykit.ops.core.targets import Computed, Facts
from arraykit.ops.passes.effect import EffectOperator, Frames
from arraykit.ops.passes.images import Axes, channel_count, same_layout
from arraykit.types import Layout

CLASSES = checks.integer(1, 1 << 24)
CONCENTRATION = checks.real(1e-3, 1e6)


def one_hot(owner: str, labels: np.ndarray, classes: int, dtype: type) -> np.ndarray:
    """Returns integer ``labels`` with a column for each class. ``owner`` is named in errors."""
    if labels.dtype.kind not in "iu" or labels.ndim != 1:
        raise ValueError(f"{owner}: it needs an integer label for each sample, got {labels[0]!r:.100}")
    if (wrong := labels[(labels < 0) | (labels >= classes)]).size:
        raise ValueError(f"{owner}: a label is {wrong[0]}, but num_classes is {classes}; labels must be below it")
    columns: np.ndarray = np.zeros((len(labels), classes), dtype)
    columns[np.arange(len(labels)), labels] = 1
    return columns


class OfTwoImages(Banded, EffectOperator):
    """An effect whose other image is a second input, of the same dtype and channel count."""

    inputs = 2

    def result(self, *sources: Field) -> Field:
        kinds = [f"{source.dtype} with {channel_count(source)} channels" for source in sources]
        if kinds[0] != kinds[1]:
            raise ValueError(
                f"{self.name}: both inputs must have one dtype and channel count, got {' and '.join(kinds)}"
            )
        return super().result(*sources)


@declare("blend")
class Blend(OfTwoImages):
    """Computes ``ratio * x + (1 - ratio) * other``, at the size of ``x``.

    The images are aligned at their top left corners, and ``other`` is black beyond its edges.
    """

    effect = mixing.BLEND
    by_element = True

    ratio: PerSample = argument(checks.FRACTION, 0.5, per_sample=True)

    def fill(self, frames: Frames) -> None:
        frames.set(self.ratio)


@declare("random_blend")
class RandomBlend(Blend, Random):
    """Blends with a ratio for each sample that is drawn from Beta(``alpha``, ``beta``).

    AugMix joins its chains with it.
    """

    ratio: PerSample = argument(checks.one_of(None), None, public=False)
    alpha: float = argument(CONCENTRATION, 1.0)
    beta: float = argument(CONCENTRATION, 1.0)
    output_layout: Layout | None = same_layout()

    def fill(self, frames: Frames) -> None:
        frames.set(betas(self.alpha, self.beta, self.streams()))


class Mix(ManyBands, EffectOperator, Random):
    """The base of ``mixup`` and ``cutmix``, which mix each sample with the one before it in the batch.

    The whole batch uses the first sample's draws. The methods here are called on the result of ``drawn``.
    """

    by_plane = mixes = is_stage = True

    alpha: float = argument(CONCENTRATION, 1.0)
    whole_batch: bool = argument(checks.FLAG, False)
    """Whether the first sample's ``when`` holds for the whole batch."""
    output_layout: Layout | None = same_layout()

    def cuts(self) -> bool:
        """Returns whether this batch gets a rectangle from the other image, and not a blend."""
        return self.pastes

    def drawn_share(self) -> float:
        """Returns the drawn weight of each result's own sample."""
        return beta(self.alpha, self.streams()[:1])

    def box(self, height: int, width: int) -> tuple[int, ...]:
        """The top, bottom, left and right of the part that is mixed."""
        if not self.cuts():
            return 0, height, 0, width
        half, box = 0.5 * (1 - self.drawn_share()) ** 0.5, []
        for side, draw in zip((height, width), self.uniform(2, 1)[0], strict=True):
            box += [max(int(draw * side) - int(half * side), 0), min(int(draw * side) + int(half * side), side)]
        return tuple(box)

    def own_share(self, height: int, width: int) -> float:
        """Returns the fraction of a result that comes from its own sample, once a rectangle is cut to the image."""
        if not self.cuts():
            return self.drawn_share()
        top, bottom, left, right = self.box(height, width)
        return 1 - (bottom - top) * (right - left) / (height * width)

    def passed_rows(self, count: int) -> np.ndarray | None:
        passed = super().passed_rows(count)
        if passed is None or not self.whole_batch:
            return passed
        return np.ones(count, bool) if passed[0] else None

    def soft_labels(self, labels: np.ndarray, classes: int, height: int, width: int) -> np.ndarray:
        """The labels of the mixed images, with a column for each class. The varying arguments have been drawn."""
        soft = one_hot(self.name, labels, classes, np.float32)
        shares = np.full(len(labels), self.own_share(height, width))
        if (passed := self.passed_rows(len(labels))) is not None:
            shares[passed] = 1
        soft *= shares.astype(np.float32)[:, None]
        soft[np.arange(len(labels)), np.roll(labels, 1)] += (1 - shares).astype(np.float32)
        return soft

    def fill(self, frames: Frames) -> None:
        sides = sorted(set(zip(frames.height.tolist(), frames.width.tolist(), strict=True)))
        if len(sides) > 1:
            raise ValueError(
                f"{self.name}: the images must have one size, got {sides[0]} and {sides[1]}; resize them first"
            )
        frames.effect = mixing.PASTE if self.cuts() else mixing.BLEND
        frames.set(*self.box(*sides[0]) if self.cuts() else [self.drawn_share()])


@declare("mixup")
class MixUp(Mix):
    """Blends each image with the one before it, by a weight from Beta(alpha, alpha), as torchvision's ``MixUp`` does.

    It gives the images, and float32 labels of shape (N, ``num_classes``) that are mixed by the same weight.
    """

    effect, by_element = mixing.BLEND, True


@declare("cutmix")
class CutMix(Mix):
    """Pastes into each image a rectangle from the one before it, as torchvision's ``CutMix`` does.

    It gives the images, and labels as ``mixup`` does. They follow the rectangle's true area, after it is cut to the
    image.
    """

    effect = mixing.PASTE
    pastes = True


@declare("mixup_or_cutmix")
class MixUpOrCutMix(CutMix):
    """Gives a batch ``cutmix`` with ``cutmix_probability``, and otherwise ``mixup``, in one pass over its pixels."""

    cutmix_alpha: float = argument(CONCENTRATION, 1.0)
    cutmix_probability: float = argument(checks.FRACTION, 0.5)

    def cuts(self) -> bool:
        return bool(self.uniform(1, 2)[0, 0] < self.cutmix_probability)

    def drawn_share(self) -> float:
        return beta(self.cutmix_alpha if self.cuts() else self.alpha, self.streams()[:1])


def chained_shares(mixes: Sequence[Mix], samples: int, height: int, width: int) -> np.ndarray:
    """Returns the fraction of each image that comes from the sample 0, 1, 2... places earlier, a row for each.

    The images went through the drawn ``mixes`` in turn, whose rectangles may overlap. If all samples have the same
    fractions, there is only one column.
    """
    boxes = [mix.box(height, width) for mix in mixes]
    rows = np.unique([0, height, *(edge for box in boxes for edge in box[:2])])
    columns = np.unique([0, width, *(edge for box in boxes for edge in box[2:])])
    # The rectangles' edges cut the image into cells, each of which has its own fraction of each earlier sample.
    # Samples differ only where a mix lets some pass, so otherwise one stands for them all.
    all_passed = [mix.passed_rows(samples) for mix in mixes]
    count = 1 if all(passed is None for passed in all_passed) else samples
    shares = np.zeros((count, len(rows) - 1, len(columns) - 1, len(mixes) + 1))
    shares[..., 0] = 1
    for mix, box, passed in zip(mixes, boxes, all_passed, strict=True):
        inside = shares[:, slice(*rows.searchsorted(box[:2])), slice(*columns.searchsorted(box[2:]))]
        own = np.full((count, 1, 1, 1), 0.0 if mix.cuts() else mix.own_share(height, width))
        if passed is not None:
            own[passed] = 1
        inside[...] = own * inside + (1 - own) * np.roll(inside, 1, axis=(0, 3))
    return np.einsum("r,c,nrcs->sn", np.diff(rows) / height, np.diff(columns) / width, shares)


def chained_labels(mixes: Sequence[Mix], labels: np.ndarray, classes: int, height: int, width: int) -> np.ndarray:
    """Returns each class's true fraction of images that went through the drawn ``mixes`` in turn."""
    totals = chained_shares(mixes, len(labels), height, width)
    soft = one_hot(mixes[-1].name, labels, classes, np.float32)
    soft *= totals[0][:, None]
    for shift, total in enumerate(totals[1:], 1):
        soft[np.arange(len(labels)), np.roll(labels, shift)] += total
    return soft


class _ByClass(Computed):
    num_classes: int | None = argument(checks.optional(CLASSES), None)
    """The number of columns. None means one for each class of the data set."""

    def gives(self) -> Kind:
        return Kind.TARGET


@declare("one_hot")
class OneHot(_ByClass):
    """Gives the labels as int32, with a column for each class."""

    batch_field = "one_hot_labels"

    def numbers(self, facts: Facts) -> np.ndarray:
        return one_hot(self.name, facts.labels, self.num_classes or facts.classes, np.int32)


class _OfMixes(Computed):
    """Describes the images of its first input, which is a mix. Further inputs are earlier mixes, the latest first."""

    def takes(self) -> Takes:
        return Takes((SAMPLES,), "mixup or cutmix", more=SAMPLES)

    def accepts(self, inputs: Sequence[Declaration]) -> bool:
        return super().accepts(inputs) and all(isinstance(given, Mix) for given in inputs)

    def gives(self) -> Kind:
        return Kind.TARGET

    def history(self, facts: Facts) -> tuple[list[Mix], int, int]:
        """The drawn mixes in their order, and the images' height and width."""
        mixes = [step.drawn(facts.draw) for step, _, _ in reversed(facts.inputs) if isinstance(step, Mix)]
        _, field, shapes = facts.inputs[0]
        height, width = shapes[0, Axes.of(field).sides].tolist()
        return mixes, height, width


@declare("soft_labels")
class SoftLabels(_OfMixes, _ByClass):
    """Gives the labels with a column for each class, mixed as the images are."""

    def numbers(self, facts: Facts) -> np.ndarray:
        (mixes, height, width), classes = self.history(facts), self.num_classes or facts.classes
        if len(mixes) == 1:
            return mixes[0].soft_labels(facts.labels, classes, height, width)
        return chained_labels(mixes, facts.labels, classes, height, width)


@declare("mix_shares")
class MixShares(_OfMixes):
    """Gives the fraction of each image that comes from the sample 0, 1, 2... places earlier.

    Any other target can be mixed by those fractions.
    """

    def numbers(self, facts: Facts) -> np.ndarray:
        mixes, height, width = self.history(facts)
        shares = np.empty((len(facts.labels), len(mixes) + 1), np.float32)
        shares[:] = chained_shares(mixes, len(shares), height, width).T
        return shares
