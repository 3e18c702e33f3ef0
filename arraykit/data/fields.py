"""Fields, which say what a column of a data set means, and so how its cells become samples."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from arraykit.data.file_probes import Probe
from arraykit.data.sample import Role, SampleField
from arraykit.files.listing import CLASSES
from arraykit.fn import decoders
from arraykit.formats import deep_images
from arraykit.formats.arrays import opening
from arraykit.formats.arrays.arranging import VOLUMES
from arraykit.formats.arrays.decoder import AffineDecoder
from arraykit.formats.conversion import BACKGROUND
from arraykit.formats.npy_columns import image_layout
from arraykit.ops.core import checks
from arraykit.pipeline.graph.builder import NodeHandle
from arraykit.types import ColorFormat, Layout

_DTYPE = checks.optional(checks.dtype(checks.REALS))
_LAYOUTS = {
    None: None, "HWC": Layout.NHWC, "CHW": Layout.NCHW, "DHW": Layout.NCDHW, "DHWC": Layout.NDHWC, "CDHW": Layout.NCDHW,
}  # fmt: skip
_LAYOUT = checks.one_of(*_LAYOUTS)
_KEY = checks.optional(checks.TEXT)

AFFINE = "affine"
"""The field that NIfTI files add."""


def _affine(probe: Probe, earlier: Mapping[str, SampleField]) -> dict[str, SampleField]:
    if probe.format != opening.NIFTI or AFFINE in earlier:
        return {}
    return {AFFINE: SampleField(Role.VALUE, probe.files.builder.add(AffineDecoder, probe.files))}


def _is_volume(entry: SampleField) -> bool:
    if entry.role != Role.IMAGE or entry.node is None or entry.node.id is None:
        return False
    return getattr(entry.node.builder.declaration(entry.node.id), "output_layout", None) in VOLUMES


class Field:
    """Says what a column of a data set means. ``Image``, ``Label`` and the others are its subclasses.

    ``column`` is the column's name, or whatever else picks it in that kind of data set, such as an extension in a
    WebDataset. A plain ``Field`` gives the cells as they are.

    A subclass sets ``role``, and keeps each argument in the attribute of that name, which is None if it was not given.
    If its cells can be files, it implements ``decoded``, which the data set calls while it builds a graph.
    """

    role: ClassVar[Role] = Role.VALUE
    """What the field is to transforms, which decides the ones that apply to it."""

    def __init__(self, column: Any) -> None:
        self.column = column

    def decoded(self, files: NodeHandle) -> SampleField:
        """Adds a decoder for the cells, which a reader gives as ``files``, and returns its ``SampleField``.

        It may look at a few of the files to choose the decoder.
        """
        raise TypeError(f"{self!r}: its cells cannot be files")

    def entries(self, name: str, files: NodeHandle, earlier: Mapping[str, SampleField]) -> dict[str, SampleField]:
        """Returns the result of ``decoded`` under ``name``, and any others that the files bring, as NIfTI's ``affine``.

        ``earlier`` has the fields that the sample has so far.
        """
        return {name: self.decoded(files), **_affine(Probe(files), earlier)}

    def of_arrays(self, arrays: NodeHandle) -> SampleField:
        """Returns the field for cells that a reader gives as ``arrays``, and that so need no decoder."""
        return SampleField(self.role, arrays)

    def of_column(self, column: Any) -> Self:
        """Returns a copy of the field for another column."""
        other = copy.copy(self)
        other.column = column
        return other

    def given(self) -> dict[str, Any]:
        """Returns the options that the user gave, by name."""
        return {name: value for name, value in vars(self).items() if name != "column" and value is not None}

    def allow_only(self, cells: str, *options: str) -> None:
        """Raises ``ValueError`` if an option other than ``options`` was given.

        ``cells`` says in words what the column holds, on which the other options would have no effect.
        """
        if idle := [name for name in self.given() if name not in options]:
            raise ValueError(f"{self!r}: {idle[0]} does not apply, since its cells are {cells}; leave it out")

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r:.60}" for name, value in self.given().items())
        column = repr(self.column) if isinstance(self.column, str | int | list | tuple) else "..."
        return f"{type(self).__name__}({column:.200}{options})"


class Pixels(Field):
    """The base class of ``Image`` and ``Mask``."""

    def __init__(self, column: Any, dtype: Any, layout: str | None, page: int | None, key: str | None) -> None:
        super().__init__(column)
        name = type(self).__name__
        self.dtype = _DTYPE(name, "dtype", dtype)
        self.layout = _LAYOUT(name, "layout", layout)
        self.page = checks.optional(checks.integer(0))(name, "page", page)
        self.key = _KEY(name, "key", key)

    def layout_of(self, shape: tuple[int, ...]) -> Layout:
        """Returns the layout of a cell of that shape: the one that was given, or else a guess."""
        wanted = len(self.layout) if self.layout else min(max(len(shape), 2), 4)
        if len(shape) != wanted:
            raise ValueError(f"{self!r}: a cell must have {wanted} dimensions, got shape {shape}; or make it an Array")
        layout = _LAYOUTS[self.layout]
        # A mask is guessed as an image is, so that a pair of one shape always gets the same axes.
        return image_layout(shape, is_mask=False) if layout is None else layout

    def _as_arrays(self, probe: Probe, **arguments: Any) -> SampleField:
        """Decodes the files as arrays, which keeps their bit depth, their bands and their pages."""
        is_mask = self.role == Role.MASK
        if self.given().keys() <= {"layout"} and self.layout != "DHW" and (shape := probe.small_npy_shape()):
            layout = self.layout_of(shape)
            if not arguments.get("output_layout") or layout in VOLUMES:
                return SampleField(self.role, decoders.numpy(probe.files, output_layout=layout, mask=is_mask))
        arguments |= {"key": self.key, "dtype": self.dtype, "letters": self.layout, "page": self.page}
        return SampleField(
            self.role, probe.decoder(arranges=True, mask=is_mask, has_page=self.page is not None, **arguments)
        )


class Image(Pixels):
    """A field of images. A cell is a path, a file's bytes, Hugging Face's struct of both, a Pillow image or an array.

    8-bit photos come as RGB. If all of a few files from across the data set have deeper samples, further bands or
    further pages, those are kept. Arrays stay as they are. A file may also hold an array: ``.npy``, ``.npz``, NIfTI,
    HDF5 or Zarr.

    Args:
        column: The column that holds the images.
        mode: ``"RGB"``, or ``"L"`` for grey. Either one gives 8 bits, whatever the files hold.
        background: The colour that transparent images are laid on. Without it, alpha is dropped.
        page: The page to take from a file that has several, from 0.
        bands: The indices of the bands to take.
        deep_range: The black and white of deep images, which become 0 and 255.
        layout: The axes of arrays and deep images: ``"HWC"``, ``"CHW"``, ``"DHW"``, ``"DHWC"`` or ``"CDHW"``. By
            default it is what the file says, or else the channels are the shorter of the first and the last axis.
        dtype: The dtype that arrays and deep images are cast to.
        key: The name of the array, in a file that has several.

    Example:
        ak.data.table("train.csv", image=ak.data.Image("path", background="white"))
    """

    role = Role.IMAGE

    def __init__(
        self, column: Any, *, mode: str | None = None, background: Any = None, page: int | None = None,
        bands: Sequence[int] | None = None, deep_range: Sequence[float] | None = None, layout: str | None = None,
        dtype: Any = None, key: str | None = None,
    ) -> None:  # fmt: skip
        super().__init__(column, dtype, layout, page, key)
        self.mode = checks.one_of(None, "RGB", "L")("Image", "mode", mode)
        self.background = checks.optional(BACKGROUND)("Image", "background", background)
        self.bands = checks.optional(deep_images.BANDS)("Image", "bands", bands)
        self.deep_range = deep_range

    def decoded(self, files: NodeHandle) -> SampleField:
        if (probe := Probe(files)).format not in (opening.TIFF, opening.PICTURE):
            self.allow_only("files of arrays", "bands", "layout", "dtype", "key")
            return self._as_arrays(probe, bands=self.bands)
        options = self.given()
        if not options.keys() & {"mode", "background", "deep_range"}:
            is_array = probe.format == opening.TIFF and options.keys() & {"layout", "dtype", "key"}
            if (
                is_array
                or len(self.bands or ()) not in (0, 1, 3)
                or not probe.are_photos(one_page=self.page is not None)
            ):
                return self._as_arrays(probe, bands=self.bands)
        self.allow_only("8-bit images", "mode", "background", "page", "bands", "deep_range")
        colours = ColorFormat.GRAY if options.pop("mode", None) == "L" else ColorFormat.RGB
        return SampleField(self.role, decoders.image(files, output_type=colours, **options))


class Mask(Pixels):
    """A field with a label for each pixel, in any form that an ``Image`` has.

    A mask is cropped, resized and flipped along with its image, and is never interpolated. An image file gives its grey
    levels or its palette's indices, as uint8, or as uint16 if the first file has over 8 bits. TIFF and files of arrays
    keep their dtype and their pages.

    Args:
        column: The column that holds the masks.
        colors: The (red, green, blue) of each label, for masks that are painted in colours.
        dtype: The dtype of the result.
        page: The page to take from a file that has several, from 0.
        layout: The axes of an array, as for ``Image``.
        key: The name of the array, in a file that has several.

    Example:
        ak.data.table("train.csv", image=ak.data.Image("path"), mask=ak.data.Mask("segmentation"))
    """

    role = Role.MASK

    def __init__(
        self, column: Any, *, colors: Any = None, dtype: Any = None, page: int | None = None, layout: str | None = None,
        key: str | None = None,
    ) -> None:  # fmt: skip
        super().__init__(column, dtype, layout, page, key)
        self.colors = colors

    def entries(self, name: str, files: NodeHandle, earlier: Mapping[str, SampleField]) -> dict[str, SampleField]:
        """As ``Field.entries``. If the sample has a volume, a mask's three axes are depth, height and width."""
        probe = Probe(files)
        if self.colors is not None or not any(map(_is_volume, earlier.values())):
            return {name: self.decoded(files), **_affine(probe, earlier)}
        return {name: self._as_arrays(probe, output_layout=Layout.NCDHW), **_affine(probe, earlier)}

    def decoded(self, files: NodeHandle) -> SampleField:
        if (probe := Probe(files)).format not in (opening.TIFF, opening.PICTURE):
            self.allow_only("files of arrays", "layout", "dtype", "key")
            return self._as_arrays(probe)
        is_array = probe.format == opening.TIFF and (self.layout or self.key)
        if self.colors is None and (is_array or probe.are_tiffs_of_one_band()):
            return self._as_arrays(probe)
        self.allow_only("image files", "colors", "dtype", "page")
        dtype = np.uint16 if self.dtype is None and probe.first_bits() > 8 else self.dtype
        return SampleField(self.role, decoders.mask(files, dtype=dtype, colors=self.colors, page=self.page))


class Array(Field):
    """A field of numbers of any shape. A cell holds the values, or the path or bytes of a file.

    A file is ``.npy``, ``.npz``, TIFF, NIfTI, HDF5 or Zarr, and its array comes as it is stored.

    Args:
        column: The column that holds the arrays, or a list of columns of numbers, which gives a vector.
        dtype: The dtype that the values are cast to.
        missing: The value of an empty cell in a column of single numbers. Without it, an empty cell is an error.
        decimal: ``"."`` or ``","``, for a text file that does not show which decimal mark it uses.
        key: The name of the array, in a file that has several.

    Example:
        ak.data.table("train.csv", target=ak.data.Array(["x", "y"], dtype="float32", missing=float("nan")))
    """

    role = Role.ARRAY

    def __init__(
        self, column: Any, *, dtype: Any = None, missing: float | None = None, decimal: str | None = None,
        key: str | None = None,
    ) -> None:  # fmt: skip
        super().__init__(column)
        self.dtype = _DTYPE("Array", "dtype", dtype)
        self.missing = checks.optional(checks.Check("a number", float))("Array", "missing", missing)
        self.decimal = checks.one_of(None, ".", ",")("Array", "decimal", decimal)
        self.key = _KEY("Array", "key", key)

    def decoded(self, files: NodeHandle) -> SampleField:
        self.allow_only("files of arrays", "dtype", "key")
        if (probe := Probe(files)).small_npy_shape() is not None and not self.given():
            return SampleField(self.role, decoders.numpy(files))
        return SampleField(self.role, probe.decoder(dtype=self.dtype, key=self.key))


class Label(Field):
    """A field of class numbers, as int64. Integers stay as they are, and texts are numbered in sorted order.

    Args:
        column: The column that holds the labels.
        classes: The name of each label in order, or a dict from names to labels. Give a validation set the ``classes``
            of its training set, in case it lacks one.

    Example:
        train = ak.data.table("train.csv", label=ak.data.Label("breed"))
        val = ak.data.table("val.csv", label=ak.data.Label("breed", classes=train.classes))
    """

    role = Role.LABEL

    def __init__(self, column: Any, classes: Sequence[Any] | Mapping[str, int] | None = None) -> None:
        super().__init__(column)
        if isinstance(classes, Sequence | np.ndarray) and not isinstance(classes, str):
            classes = [str(each) for each in classes]
        self.classes: tuple[str, ...] | None = checks.optional(CLASSES)("Label", "classes", classes)


class Text(Field):
    """A field of texts, even where they look like numbers. An empty cell is an empty text.

    Args:
        column: The column that holds the texts.

    Example:
        ak.data.table("train.csv", zip_code=ak.data.Text("zip"))
    """
