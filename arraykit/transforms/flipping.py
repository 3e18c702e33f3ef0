"""The flips."""

from arraykit.data.sample import Sample
from arraykit.ops.mirroring import Mirror
from arraykit.transforms.base import Transform, When
from arraykit.transforms.targets import pixels_of


def flipped(owner: str, sample: Sample, when: When, *, vertical: bool) -> Sample:
    """The sample with all its images and masks flipped: upside down, or else left to right."""
    nodes = pixels_of(owner, sample).items()
    return sample.with_nodes({name: x.builder.add(Mirror, x, vertical=vertical, when=when) for name, x in nodes})


class RandomHorizontalFlip(Transform):
    """Flips left to right, with the probability ``p``.

    Example::

        T.RandomHorizontalFlip()
    """

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        return flipped(self.name, sample, when, vertical=False)


class RandomVerticalFlip(Transform):
    """Flips upside down, with the probability ``p``.

    Example::

        T.RandomVerticalFlip()
    """

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        return flipped(self.name, sample, when, vertical=True)
