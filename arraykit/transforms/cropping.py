"""The transforms that crop and pad."""

from collections.abc import Sequence

from arraykit.data.sample import Role, Sample
from arraykit.ops import padding as operators
from arraykit.ops.core import checks
from arraykit.transforms.arguments import Fill, Size, fill_of, size_of
from arraykit.transforms.base import Transform, When, with_views
from arraykit.transforms.composing import check_views
from arraykit.transforms.flipping import flipped
from arraykit.transforms.targets import add_geometry, least_side_of

_PLACES = (0, 0), (0, 1), (1, 0), (1, 1), (0.5, 0.5)  # of FiveCrop's windows, down and across


def _check_mode(owner: str, sample: Sample, mode: str) -> None:
    if mode != "constant" and sample.having(Role.OBJECTS):
        raise ValueError(
            f'{owner}: padding_mode must be "constant" where there are boxes or keypoints, since {mode!r} would show '
            "objects that have none"
        )


class CenterCrop(Transform):
    """Crops the middle of each image. An image that is too small is padded.

    Args:
        size: (height, width), or the side of a square.
        fill: The value outside the image: a number, one for each channel, or a dict such as
            ``{"image": 114, "mask": 255}``. One number fills masks too.
        round_down: Whether a window that would start between two pixels starts at the first, as in Hugging Face's
            processors. By default it starts at the even one.

    Example::

        T.Compose([T.Resize(256), T.CenterCrop(224)])
    """

    def __init__(self, size: Size, *, fill: Fill = 0, round_down: bool = False, p: float = 1.0) -> None:
        super().__init__(p)
        self.size = size_of(self.name, size)
        self.fill = fill_of(self.name, fill)
        self.round_down = checks.FLAG(self.name, "round_down", round_down)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        size = size_of(self.name, self.size)
        return add_geometry(
            self.name, sample, operators.CropOrPad, when, fill=self.fill, least_side=min(size), needs_one_size=False,
            size=size, round_down=self.round_down, pads=least_side_of(self.name, sample) < max(size),
        )  # fmt: skip


class RandomCrop(Transform):
    """Crops a window of a fixed size at a uniformly random place.

    Args:
        size: (height, width), or the side of a square.
        padding: A border that is added first, as for ``Pad``.
        pad_if_needed: Whether an image that is too small is padded. Otherwise it is an error.
        fill: The value outside the image: a number, one for each channel, or a dict such as
            ``{"image": 114, "mask": 255}``. One number fills masks too.
        padding_mode: ``"constant"`` for ``fill``, or ``"edge"``, ``"reflect"`` or ``"symmetric"``.

    Example::

        T.RandomCrop(32, padding=4, padding_mode="reflect")
    """

    def __init__(
        self,
        size: Size,
        padding: Size | None = None,
        pad_if_needed: bool = False,
        fill: Fill = 0,
        padding_mode: str = "constant",
        *,
        p: float = 1.0,
    ) -> None:
        super().__init__(p)
        self.size = size_of(self.name, size)
        self.padding = checks.optional(operators.PADDING)(self.name, "padding", padding)
        self.pad_if_needed = checks.FLAG(self.name, "pad_if_needed", pad_if_needed)
        self.fill = fill_of(self.name, fill)
        self.padding_mode = operators.MODE(self.name, "padding_mode", padding_mode)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        size = size_of(self.name, self.size)
        if self.padding or self.pad_if_needed:
            _check_mode(self.name, sample, self.padding_mode)
        is_large = self.padding is None and least_side_of(self.name, sample) >= max(size)
        return add_geometry(
            self.name, sample, operators.RandomPaddedCrop, when, fill=self.fill, least_side=min(size), size=size,
            padding=self.padding, pad_if_needed=self.pad_if_needed and not is_large, padding_mode=self.padding_mode,
        )  # fmt: skip


class FiveCrop(Transform):
    """Makes each image and mask a list of five windows: top left, top right, bottom left, bottom right and middle.

    Later transforms apply to each window by itself, as after ``Views``.

    Args:
        size: The windows' (height, width), or the side of a square. It must fit in the images.

    Example::

        T.Compose([T.Resize(256), T.FiveCrop(224), T.Normalize(MEAN, STD)])
    """

    def __init__(self, size: Size, *, p: float = 1.0) -> None:
        super().__init__(p)
        self.size = size_of(self.name, size)

    def _five(self, sample: Sample) -> list[Sample]:
        size = size_of(self.name, self.size)
        return [
            add_geometry(
                self.name, sample, operators.CropOrPad, None, least_side=min(size), needs_one_size=False, size=size,
                top=top, left=left, pads=False,
            )
            for top, left in _PLACES
        ]  # fmt: skip

    def add_operators(self, sample: Sample, when: When) -> Sample:
        check_views(self.name, sample, when)
        return with_views(sample, self._five(sample))


class TenCrop(FiveCrop):
    """Makes each image and mask a list of the five windows of ``FiveCrop``, and then the five of the flipped image.

    Args:
        size: The windows' (height, width), or the side of a square. It must fit in the images.
        vertical_flip: Whether the flip is upside down, and not left to right.

    Example::

        T.Compose([T.Resize(256), T.TenCrop(224)])
    """

    def __init__(self, size: Size, vertical_flip: bool = False, *, p: float = 1.0) -> None:
        super().__init__(size, p=p)
        self.vertical_flip = checks.FLAG(self.name, "vertical_flip", vertical_flip)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        check_views(self.name, sample, when)
        mirrored = flipped(self.name, sample, None, vertical=self.vertical_flip)
        return with_views(sample, [*self._five(sample), *self._five(mirrored)])


class Pad(Transform):
    """Adds a border.

    Args:
        padding: One number for all sides, (left and right, top and bottom), or (left, top, right, bottom). A negative
            number crops.
        fill: The value outside the image: a number, one for each channel, or a dict such as
            ``{"image": 114, "mask": 255}``. One number fills masks too.
        padding_mode: ``"constant"`` for ``fill``, or ``"edge"``, ``"reflect"`` or ``"symmetric"``.

    Example::

        T.Pad(4, fill={"image": 114, "mask": 255})
    """

    def __init__(self, padding: Size, fill: Fill = 0, padding_mode: str = "constant", *, p: float = 1.0) -> None:
        super().__init__(p)
        self.padding = operators.PADDING(self.name, "padding", padding)
        self.fill = fill_of(self.name, fill)
        self.padding_mode = operators.MODE(self.name, "padding_mode", padding_mode)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        _check_mode(self.name, sample, self.padding_mode)
        left, top, right, bottom = padding = operators.PADDING(self.name, "padding", self.padding)
        least = least_side_of(self.name, sample) + min(left + right, top + bottom)
        return add_geometry(
            self.name, sample, operators.PadSides, when, fill=self.fill, least_side=least, needs_one_size=False,
            padding=padding, padding_mode=self.padding_mode,
        )  # fmt: skip


class RandomZoomOut(Transform):
    """Places the image at random on a larger canvas, as SSD's recipe does.

    Args:
        fill: The value outside the image: a number, one for each channel, or a dict such as
            ``{"image": 114, "mask": 255}``. One number fills masks too.
        side_range: The range of the factor by which the canvas is higher and wider than the image.

    Example::

        T.RandomZoomOut(fill=(123, 117, 104))
    """

    def __init__(self, fill: Fill = 0, side_range: Sequence[float] = (1.0, 4.0), p: float = 0.5) -> None:
        super().__init__(p)
        self.fill = fill_of(self.name, fill)
        operators.SIDE_RANGE(self.name, "side_range", side_range)
        self.side_range = checks.many(checks.real(rounded=False))(self.name, "side_range", side_range)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        least = least_side_of(self.name, sample)
        return add_geometry(
            self.name, sample, operators.ZoomOut, when, fill=self.fill, least_side=least, side_range=self.side_range
        )
