"""Transforms that are made of others."""

from collections.abc import Iterable, Sequence

from arraykit.data.sample import Sample
from arraykit.transforms.base import Transform, When, checked_transform


def checked_transforms(owner: str, given: Iterable[Transform]) -> list[Transform]:
    """The argument of a container, which must be one or more of our transforms."""
    if not isinstance(given, Iterable) or not (transforms := [checked_transform(owner, each) for each in given]):
        raise TypeError(f"{owner}: give a list of one or more transforms, got {given!r:.200}")
    return transforms


class Compose(Transform):
    """Applies transforms one after another. Neighbours fuse into one pass over the pixels where they can.

    Example::

        T.Compose([T.RandomResizedCrop(224), T.RandomHorizontalFlip(), T.Normalize(MEAN, STD)])
    """

    takes_views = True

    def __init__(self, transforms: Sequence[Transform], *, p: float = 1.0) -> None:
        super().__init__(p)
        self.transforms = checked_transforms(self.name, transforms)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        for transform in self.transforms:
            sample = checked_transform(self.name, transform).add_to_graph(sample, when)
        return sample
