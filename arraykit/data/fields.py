"""Fields, which say what a column of a data set means, and so how its cells become samples."""

import contextlib
import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from arraykit.columns import PATH
from arraykit.data.sample import Entry, Role
from arraykit.errors import SampleError
from arraykit.files.listing import CLASSES
from arraykit.fn import decoders
from arraykit.formats import deep_images, image_files, npy_files
from arraykit.formats.conversion import BACKGROUND
from arraykit.formats.deep_images import DeepImageDecoder
from arraykit.formats.image_files import ImageFile
from arraykit.formats.npy_columns import image_layout
from arraykit.ops.core import checks
from arraykit.pipeline.graph.builder import NodeHandle
from arraykit.sources.contracts import first_usable
from arraykit.types import ColorFormat, Layout

_PROBED = 8  # files, to tell whether a data set is of photos
_DTYPE = checks.optional(checks.dtype(checks.REALS))
_LAYOUTS = {None: None, "HWC": Layout.NHWC, "CHW": Layout.NCHW, "DHWC": Layout.NDHWC, "CDHW": Layout.NCDHW}
_LAYOUT = checks.one_of(*_LAYOUTS)


def _files(files: NodeHandle) -> Iterator[tuple[str, bytes]]:
    """The path and bytes of a reader's first file that can be read, and then of a few from all over the data set."""
    data = files.builder.index_of(files)
    count = len(data.listing.names)
    with contextlib.suppress(SampleError):  # each is reported in its own batch
        first = first_usable(data.sample, count)
        yield first[PATH][0], first.bytes_at(0)
    for index in np.unique(np.linspace(0, count - 1, _PROBED, dtype=np.int64))[1:].tolist():
        with contextlib.suppress(SampleError):
            table = data.sample(index)
            yield table[PATH][0], table.bytes_at(0)


def _images(files: Iterator[tuple[str, bytes]]) -> Iterator[tuple[ImageFile, bool]]:
    """Those that are images, each with whether it is an 8-bit photo."""
    for path, data in files:
        with contextlib.suppress(SampleError):
            file = image_files.from_bytes(path, data)
            yield file, deep_images.is_photo(file)


def _npy_shape(files: NodeHandle) -> tuple[int, ...] | None:
    """Of the first file, if that is a ``.npy`` file."""
    path, data = next(_files(files), ("", b""))
    return npy_files.from_bytes(path, data)[0].shape if data.startswith(np.lib.format.MAGIC_PREFIX) else None


class Field:
    """What a column means. ``column`` is its name, or whatever else picks it in that kind of data set.

    A subclass keeps each argument in the attribute of that name, which is None if it was not given.
    """

    role: ClassVar[Role] = Role.VALUE

    def __init__(self, column: Any) -> None:
        self.column = column

    def decoded(self, files: NodeHandle) -> Entry:
        """Adds a decoder for the cells, which a reader gives as ``files``. It may look at a few to choose one."""
        raise TypeError(f"{self!r}: its cells cannot be files")

    def of_column(self, column: Any) -> Self:
        """The same field, of another column."""
        other = copy.copy(self)
        other.column = column
        return other

    def given(self) -> dict[str, Any]:
        """The options that the user gave."""
        return {name: value for name, value in vars(self).items() if name != "column" and value is not None}

    def allow_only(self, cells: str, *options: str) -> None:
        """Refuses the other options, which would have no effect on a column that holds ``cells``."""
        if idle := [name for name in self.given() if name not in options]:
            raise ValueError(f"{self!r}: {idle[0]} does not apply, since its cells are {cells}; leave it out")

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r:.60}" for name, value in self.given().items())
        column = repr(self.column) if isinstance(self.column, str | int | list | tuple) else "..."
        return f"{type(self).__name__}({column:.200}{options})"


class Pixels(Field):
    """What images and masks share."""

    def __init__(self, column: Any, dtype: Any, layout: str | None, page: int | None) -> None:
        super().__init__(column)
        name = type(self).__name__
        self.dtype = _DTYPE(name, "dtype", dtype)
        self.layout = _LAYOUT(name, "layout", layout)
        self.page = checks.optional(checks.integer(0))(name, "page", page)

    def layout_of(self, shape: tuple[int, ...]) -> Layout:
        """Where the channels are in a cell of that shape."""
        wanted = len(self.layout) if self.layout else min(max(len(shape), 2), 4)
        if len(shape) != wanted:
            raise ValueError(f"{self!r}: a cell must have {wanted} dimensions, got shape {shape}; or make it an Array")
        layout = _LAYOUTS[self.layout]
        # A mask is guessed as an image is, so that a pair of one shape always gets the same axes.
        return image_layout(shape, is_mask=False) if layout is None else layout

    def _from_npy(self, files: NodeHandle, shape: tuple[int, ...]) -> Entry:
        self.allow_only(".npy files", "layout")
        return Entry(self.role, decoders.numpy(files, output_layout=self.layout_of(shape), mask=self.role == Role.MASK))


class Image(Pixels):
    """An image: a path, a file's bytes, Hugging Face's struct of both, a Pillow image, or an array.

    8-bit photos come as RGB. If all of a few files from across the data set have deeper samples, further bands or
    further pages, those are kept. Arrays stay as they are.

    For files, ``mode`` asks for 8 bits in any case, as ``"RGB"`` or as grey ``"L"``. ``background`` lays transparent
    images on a colour; without it alpha is dropped. ``page`` and ``bands`` choose parts, and ``deep_range`` is the
    black and white that become 0 and 255.

    For arrays, ``layout`` is ``"HWC"``, ``"CHW"``, ``"DHWC"`` or ``"CDHW"``. By default the channels are the shorter
    of the first and the last axis. ``dtype`` casts them.

    Example::

        ak.data.table("train.csv", image=ak.data.Image("path", background="white"))
    """

    role = Role.IMAGE

    def __init__(
        self, column: Any, *, mode: str | None = None, background: Any = None, page: int | None = None,
        bands: Sequence[int] | None = None, deep_range: Sequence[float] | None = None, layout: str | None = None,
        dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__(column, dtype, layout, page)
        self.mode = checks.one_of(None, "RGB", "L")("Image", "mode", mode)
        self.background = checks.optional(BACKGROUND)("Image", "background", background)
        self.bands = checks.optional(deep_images.BANDS)("Image", "bands", bands)
        self.deep_range = deep_range

    def decoded(self, files: NodeHandle) -> Entry:
        if (shape := _npy_shape(files)) is not None:
            return self._from_npy(files, shape)
        self.allow_only("image files", "mode", "background", "page", "bands", "deep_range")
        if not self.given().keys() & {"mode", "background", "deep_range"} and (deep := self._deep_file(files)):
            return Entry(self.role, self._keeping_all(files, deep))
        options = self.given()
        colours = ColorFormat.GRAY if options.pop("mode", None) == "L" else ColorFormat.RGB
        return Entry(self.role, decoders.image(files, output_type=colours, **options))

    def _deep_file(self, files: NodeHandle) -> ImageFile | None:
        """The first, if none of the probed files is a photo. One deep file among photos is a photo too."""
        first = None
        for file, is_photo in _images(_files(files)):
            if self.page is not None and not is_photo and file.header:
                is_photo = deep_images.is_photo(file._replace(header=file.header._replace(has_pages=False)))
            if is_photo and len(self.bands or ()) in (0, 1, 3):
                return None
            first = first or file
        return first

    def _keeping_all(self, files: NodeHandle, first: ImageFile) -> NodeHandle:
        arguments: dict[str, Any] = {
            "stacks": self.page is None and bool(first.header and first.header.has_pages),
            "page": self.page or 0,
            "refuses": ["pages"] if self.page is None else [],
            "bands": self.bands or (),
            "jpeg_xmp": True,
        }
        values = DeepImageDecoder(**arguments).decoded(first)
        dtype = values.dtype.newbyteorder("=")
        return files.builder.add(DeepImageDecoder, files, dtype=dtype, channels=values.shape[-1], **arguments)


class Mask(Pixels):
    """A label for each pixel, in any form that an ``Image`` has. It follows geometry, and is never interpolated.

    A file gives its grey levels or its palette's indices, as uint8, or as uint16 if the first file has over 8 bits.
    ``dtype`` chooses otherwise. ``colors`` is the (red, green, blue) of each index, for masks that are painted in
    colours. ``page`` and ``layout`` are as for ``Image``.

    Example::

        ak.data.table("train.csv", image=ak.data.Image("photo"), mask=ak.data.Mask("segmentation"))
    """

    role = Role.MASK

    def __init__(
        self, column: Any, *, colors: Any = None, dtype: Any = None, page: int | None = None, layout: str | None = None
    ) -> None:
        super().__init__(column, dtype, layout, page)
        self.colors = colors

    def decoded(self, files: NodeHandle) -> Entry:
        if (shape := _npy_shape(files)) is not None:
            return self._from_npy(files, shape)
        self.allow_only("image files", "colors", "dtype", "page")
        first, _ = next(_images(_files(files)), (None, False))
        is_deep = first and first.header and first.header.bits > 8
        dtype = np.uint16 if self.dtype is None and is_deep else self.dtype
        return Entry(self.role, decoders.mask(files, dtype=dtype, colors=self.colors, page=self.page))


class Array(Field):
    """Numbers of any shape: the path or bytes of a ``.npy`` file, or the values. A list of names gives a vector.

    ``dtype`` casts values. For columns of single numbers, ``missing`` takes the place of an empty cell, which is
    otherwise an error, and ``decimal`` is ``"."`` or ``","`` for a text file that does not show which it uses.

    Example::

        ak.data.table("train.csv", target=ak.data.Array(["x", "y"], dtype="float32", missing=float("nan")))
    """

    role = Role.ARRAY

    def __init__(
        self, column: Any, *, dtype: Any = None, missing: float | None = None, decimal: str | None = None
    ) -> None:
        super().__init__(column)
        self.dtype = _DTYPE("Array", "dtype", dtype)
        self.missing = checks.optional(checks.Check("a number", float))("Array", "missing", missing)
        self.decimal = checks.one_of(None, ".", ",")("Array", "decimal", decimal)

    def decoded(self, files: NodeHandle) -> Entry:
        self.allow_only(".npy files")
        return Entry(self.role, decoders.numpy(files))


class Label(Field):
    """The number of a class, as int64. Integers stay as they are, and texts are numbered in sorted order.

    ``classes`` names each label instead. Give a validation set those of its training set, in case it lacks one.

    Example::

        ak.data.table("val.csv", label=ak.data.Label("breed", classes=train.classes))
    """

    role = Role.LABEL

    def __init__(self, column: Any, classes: Sequence[Any] | Mapping[str, int] | None = None) -> None:
        super().__init__(column)
        if isinstance(classes, Sequence | np.ndarray) and not isinstance(classes, str):
            classes = [str(each) for each in classes]
        self.classes: tuple[str, ...] | None = checks.optional(CLASSES)("Label", "classes", classes)


class Text(Field):
    """A text, even if it looks like a number. An empty cell is an empty text.

    Example::

        ak.data.table("train.csv", zip_code=ak.data.Text("zip"))
    """
