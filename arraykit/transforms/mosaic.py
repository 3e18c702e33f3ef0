"""The mosaic of YOLO's recipes."""

from collections.abc import Sequence

from arraykit.data.sample import Role, Sample
from arraykit.ops.boxes import mosaic
from arraykit.transforms.arguments import Fill, Size, fill_for, fill_of, size_of
from arraykit.transforms.base import Transform, When
from arraykit.transforms.targets import add_geometry


class Mosaic(Transform):
    """Lays each image and the three before it in the batch around a random point, with their masks and objects.

    Images are not resized, so put ``Resize`` first. They are cut where they jut out, and an object that is wholly cut
    off is dropped. Every image is decoded once. Other fields, such as ``name``, stay those of the sample's own image,
    which is at the top left.

    Args:
        size: The result's (height, width), or the side of a square. By default it is twice that of the sample's own
            image.
        center: The range of the point's place, as a fraction of the result's height and width.
        fill: The number that shows where images fall short. Masks get 0, unless it is a dict with the key ``"mask"``.

    Example::

        T.Compose([T.Resize(None, max_size=640), T.Mosaic(1280), T.RandomResizedCrop(640), T.SanitizeBoundingBoxes()])
    """

    def __init__(
        self, size: Size | None = None, center: Sequence[float] = (0.25, 0.75), fill: Fill = 114, *, p: float = 1.0
    ) -> None:
        super().__init__(p)
        self.size = None if size is None else size_of(self.name, size)
        self.center = mosaic.CENTRES(self.name, "center", center)
        self.fill = fill_of(self.name, fill)
        self._fills()  # which checks them

    def _fills(self) -> Fill:
        """Returns one number for each kind of field, and refuses a colour."""
        fills: dict[str, float] = {}
        for kind, colour in (self.fill if isinstance(self.fill, dict) else {"image": self.fill}).items():
            fills[kind], *others = set(fill_for(self.name, colour, Role.IMAGE))
            if others:
                raise ValueError(f"{self.name}: fill must be one number for all channels, got {self.fill!r}")
        return {"others": 0} | fills

    def add_operators(self, sample: Sample, when: When) -> Sample:
        if (labels := sample.having(Role.LABEL)) and not sample.having(Role.MASK, Role.OBJECTS):
            raise ValueError(
                f"{self.name}: the field {next(iter(labels))} is one class for a whole image, and a mosaic shows "
                "four; for classification use CutMix"
            )
        least = min(self.size) if self.size else 1
        return add_geometry(
            self.name, sample, mosaic.Mosaic, when, fill=self._fills(), least_side=least, size=self.size,
            center=self.center,
        )  # fmt: skip
