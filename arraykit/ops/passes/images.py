"""What all image operators share: which axis is which, and the arguments for layout and dtype."""

from typing import Any, NamedTuple, Self

import numpy as np

from arraykit.fields import Field
from arraykit.kernels import filters
from arraykit.kernels.pixels import MAX_CHANNELS, MAX_SIDE, PIXEL_DTYPES
from arraykit.ops.core import checks
from arraykit.ops.core.axes import spatial_axes
from arraykit.ops.core.declaration import argument
from arraykit.ops.core.labels import Interpolating
from arraykit.ops.core.levels import Levelled, retyped, with_white
from arraykit.ops.core.pairing import Geometric, Pairing
from arraykit.ops.passes.base import Operator
from arraykit.types import Interpolation, Layout

MAX_BANDS = 65535
FRAME_LAYOUTS = {Layout.NFHWC: Layout.NHWC, Layout.NFCHW: Layout.NCHW}
"""For each layout of clips, that of their frames."""
_STILL_OR_CLIP = checks.choice([Layout.NHWC, Layout.NCHW, *FRAME_LAYOUTS])
LAYOUT = checks.Check(
    "types.NHWC or types.NCHW", lambda given: FRAME_LAYOUTS.get(layout := _STILL_OR_CLIP.convert(given), layout)
)
"""Where the channels go. A layout of clips stands for that of their frames."""
SIDE = checks.integer(0, MAX_SIDE)
SIZE = checks.many(checks.integer(1, MAX_SIDE), [2], f"two positive integers up to {MAX_SIDE:,}")
COLOUR = checks.many(checks.real(), range(1, MAX_BANDS + 1), "a finite number, or one for each channel")
INTERPOLATION = checks.choice(Interpolation)
FILTERS = dict(
    zip(
        Interpolation,
        (filters.NEAREST, filters.LINEAR, filters.CUBIC, filters.LANCZOS, filters.GAUSSIAN, filters.LINEAR),
        strict=True,
    )
)


def is_clip(field: Field) -> bool:
    """Whether its samples are sequences of frames."""
    return field.layout in FRAME_LAYOUTS and len(field.shape) == 4


def frame_field(field: Field) -> Field:
    """The field of one frame of such clips. Any other field is returned as it is."""
    return field._replace(layout=FRAME_LAYOUTS[field.layout], shape=field.shape[1:]) if is_clip(field) else field


def clip_field(frame: Field, length: int) -> Field:
    """The field of clips of ``length`` such frames."""
    return frame._replace(
        layout=Layout.NFCHW if frame.layout == Layout.NCHW else Layout.NFHWC, shape=(length, *frame.shape)
    )


class Axes(NamedTuple):
    """Which axes of a sample are its rows, columns and channels. A two-dimensional sample has no channel axis."""

    rows: int
    columns: int
    channels: int | None

    @classmethod
    def of(cls, field: Field) -> Self:
        if len(field.shape) == 2:
            return cls(0, 1, None)
        if is_clip(field):
            return cls(2, 3, 1) if field.layout == Layout.NFCHW else cls(1, 2, 3)
        return cls(1, 2, 0) if field.layout == Layout.NCHW else cls(0, 1, 2)

    @property
    def sides(self) -> slice:
        """The slice that picks the height and the width from a shape."""
        return slice(self.rows, self.columns + 1)


def channel_count(field: Field) -> int:
    axis = Axes.of(field).channels
    return 1 if axis is None else field.shape[axis]


def fits_image_pass(field: Field) -> bool:
    """Whether the kernels for images can take such samples."""
    return len(field.shape) in (2, 3) and 1 <= channel_count(field) <= MAX_CHANNELS and field.dtype in PIXEL_DTYPES


def plane_axes(owner: str, field: Field) -> tuple[int, int]:
    """The axes of the rows and of the columns, in an image with any number of channels, a volume or a stack."""
    if len(field.shape) < 2:
        raise ValueError(f"{owner}: an image must have two or more dimensions, got shape {field.shape}")
    if len(field.shape) <= 3 and field.layout in (Layout.NONE, Layout.NHW, Layout.NHWC, Layout.NCHW):
        return Axes.of(field).rows, Axes.of(field).columns
    *_, rows, columns = spatial_axes(field)
    return rows, columns


def is_planar(field: Field) -> bool:
    """Returns whether images have several channels, and have them first."""
    return Axes.of(field).channels == 0 and channel_count(field) > 1


def image_field(source: Field, dtype: np.dtype, layout: Layout, sides: tuple[int, ...] = ()) -> Field:
    """Returns the field of images that have the channels of ``source``, and by default its height and width.

    Two dimensions stay two, unless the layout puts channels first.
    """
    sides = sides or source.shape[Axes.of(source).sides]
    source = retyped(source, dtype)
    if layout == Layout.NCHW:
        return source._replace(layout=layout, shape=(channel_count(source), *sides))
    if len(source.shape) == 2:
        return source._replace(layout=Layout.NHW, shape=sides)
    return source._replace(layout=layout, shape=(*sides, channel_count(source)))


def with_channels(field: Field, channels: int) -> Field:
    """The field of such images with that many channels."""
    if channels == channel_count(field):
        return field
    sides = field.shape[Axes.of(field).sides]
    if Axes.of(field).channels == 0:
        return field._replace(shape=(channels, *sides))
    return field._replace(layout=Layout.NHWC, shape=(*sides, channels))


def checked_sides(owner: str, field: Field, shapes: np.ndarray) -> np.ndarray:
    """Returns the height and width of each sample. Raises if a side is out of range or the channels differ."""
    axes, channels = Axes.of(field), channel_count(field)
    if axes.channels is not None and (wrong := shapes[shapes[:, axes.channels] != channels]).size:
        raise ValueError(
            f"{owner}: all images must have {channels} channels, got one of shape {tuple(wrong[0].tolist())}"
        )
    sides = shapes[:, axes.sides]
    if (wrong := sides[((sides < 1) | (sides > MAX_SIDE)).any(axis=1)]).size:
        raise ValueError(f"{owner}: an image's sides must be from 1 to {MAX_SIDE:,}, got {tuple(wrong[0].tolist())}")
    return sides


def image_shapes(field: Field, heights: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Returns the shapes of images of ``field`` that have these heights and widths."""
    shapes, axes = np.full((len(heights), len(field.shape)), channel_count(field)), Axes.of(field)
    shapes[:, axes.rows], shapes[:, axes.columns] = heights, widths
    return shapes


def set_columns(array: np.ndarray, values: tuple[Any, ...]) -> None:
    """Writes ``values`` to the first columns of ``array``. Each is one number, or one for each row."""
    for column, value in enumerate(values):
        array[:, column] = value


def wrong_layout(owner: str, field: Field) -> ValueError:
    return ValueError(
        f"{owner}: an image must have two dimensions, or three of which one is its channels, got shape {field.shape} "
        f"in layout {field.layout.name}; is that the right layout? Readers take output_layout, and volumes have "
        "operators of their own"
    )


class ImageOperator(Operator):
    """An operator on images of up to four channels. It has the arguments ``output_layout`` and ``output_dtype``.

    It checks its inputs and works out its ``result``. A subclass may add to that with ``check`` and ``typical_sides``.
    """

    output_layout: Layout | None = argument(LAYOUT, Layout.NHWC)
    output_dtype: np.dtype | None = argument(checks.optional(checks.dtype(PIXEL_DTYPES)), None)

    def works_on_frames(self) -> bool:
        return True

    def check(self, source: Field) -> None:
        """Raises ``ValueError`` if the arguments do not suit such images."""

    def typical_sides(self, source: Field) -> tuple[int, ...]:
        """Returns the height and width of the result for a typical sample of ``source``."""
        return source.shape[Axes.of(source).sides]

    def result(self, *sources: Field) -> Field:
        for source in sources:
            if len(source.shape) not in (2, 3) or not channel_count(source):
                raise wrong_layout(self.name, source)
            if channel_count(source) > MAX_CHANNELS:
                raise ValueError(
                    f"{self.name}: it takes channels for colours, so an image must have 1 to {MAX_CHANNELS} channels, "
                    f"got shape {source.shape} in layout {source.layout.name}; if that is the right layout, choose "
                    "three bands first, with fn.slice or with ak.data.Image(bands=...)"
                )
            if source.dtype not in PIXEL_DTYPES:
                raise ValueError(
                    f"{self.name}: the images' dtype must be one of {', '.join(map(str, PIXEL_DTYPES))}, "
                    f"got {source.dtype}; fn.cast converts them"
                )
            checked_sides(self.name, source, np.array([source.shape]))
        source, layout = sources[0], self.output_layout
        self.check(source)
        if layout is None:
            layout = Layout.NCHW if Axes.of(source).channels == 0 else Layout.NHWC
        dtype = source.dtype if self.output_dtype is None else self.output_dtype
        if isinstance(self, Levelled) and not isinstance(self.white, str):
            source = with_white(source, self.white)
        if isinstance(self, Interpolating) and channel_count(source) == 1:
            self.check_labels(source)
        if isinstance(self, Geometric):
            dtype = source.dtype if self.accompanies(source) else dtype
            source = source._replace(kind=self.kind_of(source))
        return image_field(source, dtype, layout, self.typical_sides(source))

    def pairings(self, heights: np.ndarray, widths: np.ndarray) -> list[Pairing]:
        return self.pairing(np.stack([heights, widths], axis=1)) if isinstance(self, Geometric) and self.pair else []

    def per_channel(self, name: str, source: Field) -> tuple[float, ...]:
        """Returns the argument ``name`` with a value for each channel. Raises if it has another number of them."""
        values, channels = getattr(self, name), channel_count(source)
        if len(values) not in (1, channels):
            raise ValueError(
                f"{self.name}: {name} must have one value, or one for each of the {channels} channels, got {values}"
            )
        return (values * channels)[:channels]


def same_layout() -> Any:
    """Declares the ``output_layout`` of an operator that is not rocAL's, whose default is the input's layout."""
    return argument(checks.optional(LAYOUT), None)
