"""Transforms that are made of others."""

import random
from collections.abc import Iterable, Sequence
from typing import Any

from arraykit.data.sample import Role, Sample
from arraykit.transforms.base import Transform, When, checked_transform, with_views
from arraykit.transforms.targets import pixels_of


def checked_transforms(owner: str, given: Iterable[Transform]) -> list[Transform]:
    """Checks that a container's argument is one or more of our transforms, and returns them as a list."""
    if not isinstance(given, Iterable) or not (transforms := [checked_transform(owner, each) for each in given]):
        raise TypeError(f"{owner}: give a list of one or more transforms, got {given!r:.200}")
    return transforms


def _take_volumes(owner: str, transforms: Iterable[Transform]) -> bool | None:
    answers = {checked_transform(owner, each).takes_volumes() for each in transforms}
    return None if answers == {None} else True in answers


def _audio_axes(owner: str, transforms: Iterable[Transform]) -> int:
    return next(filter(None, (checked_transform(owner, each).audio_axes() for each in transforms)), 0)


class Container(Transform):
    """A transform that applies some or all of ``transforms``, one after another."""

    transforms: list[Transform]

    def drawn_order(self, draws: random.Random) -> Sequence[Transform]:
        """Returns the transforms that apply, in their order, when the container is called directly on a batch."""
        return self.transforms

    def mixes_samples(self) -> bool:
        return any(checked_transform(self.name, each).mixes_samples() for each in self.transforms)

    def takes_volumes(self) -> bool | None:
        return _take_volumes(self.name, self.transforms)

    def takes_clips(self) -> bool:
        return any(checked_transform(self.name, each).takes_clips() for each in self.transforms)

    def audio_axes(self) -> int:
        return _audio_axes(self.name, self.transforms)

    def mix_batch(self, batch: Any, draws: random.Random) -> Any:
        for transform in self.drawn_order(draws):
            batch = transform.call_on_batch(batch, draws)
        return batch


class Compose(Container):
    """Applies transforms one after another. Neighbours fuse into one pass over the pixels where they can.

    Args:
        transforms: A list of one or more transforms of this package. Wrap a function of your own in ``Lambda``.

    Example::

        T.Compose([T.RandomResizedCrop(224), T.RandomHorizontalFlip(), T.Normalize(MEAN, STD)])
    """

    takes_views = True

    def __init__(self, transforms: Sequence[Transform], *, p: float = 1.0) -> None:
        super().__init__(p)
        self.transforms = checked_transforms(self.name, transforms)

    def pillow_modes(self) -> list[str | None]:
        return checked_transform(self.name, self.transforms[-1]).pillow_modes()

    def add_operators(self, sample: Sample, when: When) -> Sample:
        for transform in self.transforms:
            sample = checked_transform(self.name, transform).add_to_graph(sample, when)
        return sample


def check_views(owner: str, sample: Sample, when: When) -> None:
    """Raises ``ValueError`` if the sample's images cannot become lists of views."""
    if when is not None:
        raise ValueError(
            f"{owner}: it must apply to all samples, since a field is a list for all or for none; give p to the "
            "transforms within or after it"
        )
    if objects := sample.having(Role.OBJECTS):
        raise ValueError(f"{owner}: the field {next(iter(objects))!r} lies on one image, so it cannot follow views")


class Views(Transform):
    """Makes several views of each sample, as contrastive learning needs. A file is decoded only once.

    Each image and mask becomes a list. Every view has draws of its own, even if the same transform is given twice. A
    later transform applies to each view by itself.

    Args:
        *transforms: The transform of each view.

    Example, whose batches have ten arrays as their ``"image"``::

        T.Views(*[large] * 2, *[small] * 8)
    """

    def __init__(self, *transforms: Transform, p: float = 1.0) -> None:
        super().__init__(p)
        is_one_list = len(transforms) == 1 and isinstance(transforms[0], list | tuple)
        self.transforms = checked_transforms(self.name, transforms[0] if is_one_list else transforms)  # type: ignore[arg-type]

    def takes_volumes(self) -> bool | None:
        return _take_volumes(self.name, self.transforms)

    def takes_clips(self) -> bool:
        return any(checked_transform(self.name, each).takes_clips() for each in self.transforms)

    def audio_axes(self) -> int:
        return _audio_axes(self.name, self.transforms)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        check_views(self.name, sample, when)
        views = [checked_transform(self.name, each).add_to_graph(sample) for each in self.transforms]
        return with_views(sample, views, pixels_of(self.name, sample))
