"""The decoders of arrays in any format that ``open_array`` reads, and of NIfTI's affine.

Where a reader gives only paths, they read no more of a file than its header and the window that the graph uses.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from arraykit.columns import BYTES, OBJECTS, PATH, Column, Table
from arraykit.errors import Failures, SampleError, printable
from arraykit.fields import Field, Kind
from arraykit.formats import npy_columns
from arraykit.formats.arrays import opening
from arraykit.formats.arrays.arranging import VOLUMES, Arranged, Parts, channel_axis
from arraykit.formats.arrays.base import ArrayFile, Origin, box_at
from arraykit.formats.arrays.tiff import TiffArray
from arraykit.formats.decoders import Decoder
from arraykit.formats.deep_images import BANDS
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import argument, declare
from arraykit.ops.core.samples import Placement, Room, Windows
from arraykit.sources.contracts import Index, MakeLoading, Source, first_usable, load_rows
from arraykit.sources.in_memory import StridedLoading
from arraykit.tasks import Task
from arraykit.types import Layout

AFFINE = Column("affine")
"""Each NIfTI file's matrix, as float64 of shape (rows, 4, 4)."""

LETTERS = "HWC", "CHW", "DHW", "DHWC", "CDHW"
"""The layouts that a user can state for a file's axes."""

_STATED = {"YXC": Layout.NHWC, "CYX": Layout.NCHW, "CZYX": Layout.NCDHW, "ZYXC": Layout.NDHWC}
_PROBED = 8  # files, to find what a data set's samples are


def located_at(table: Table, row: int) -> tuple[Origin, opening.Format]:
    """A row's file: its bytes if the reader has brought them, and otherwise its path."""
    has_bytes = BYTES in table and table[BYTES]["address"][row]
    return opening.located(table[PATH][row], table.bytes_at(row) if has_bytes else None)


def spread(count: int) -> list[int]:
    """A few indices from all over a data set, other than the first."""
    return list(np.unique(np.linspace(0, count - 1, _PROBED, dtype=np.int64))[1:].tolist())


@declare("decoders.array")
class ArrayDecoder(Decoder):
    key: str = argument(checks.TEXT, "")
    dtype: np.dtype | None = argument(checks.optional(checks.dtype(checks.REALS)), None)
    """The dtype of the result. None means that of the first file."""
    casts: str = argument(checks.one_of("never", "exactly", "rounding"), "never")
    """Whether a file of another dtype is refused, cast exactly, or cast with floats rounded. Integers never change."""
    output_layout: Layout = argument(checks.choice(Layout), Layout.NONE)
    mask: bool | None = argument(checks.optional(checks.FLAG), None)

    arranges: bool = argument(checks.FLAG, False)
    """Whether the axes are moved into ``output_layout``. Otherwise that only describes them."""
    letters: str = argument(checks.one_of("", *LETTERS), "")
    """With ``arranges``, the files' axes as the user has stated them, or empty."""
    has_page: bool = argument(checks.FLAG, False)
    """Whether only the page ``page`` of each file is taken."""
    bands: tuple[int, ...] = argument(BANDS, ())

    def gives(self) -> Kind:
        return Kind.ARRAY  # its field says more

    def _opened(self, table: Table, row: int) -> ArrayFile:
        origin, kind = located_at(table, row)
        in_colours = self.arranges and not self.mask
        if self.has_page and kind not in (opening.TIFF, opening.PICTURE):
            raise SampleError(origin.path, "it is no image file, so it has no pages; leave page out")
        if not self.has_page and kind != opening.PICTURE:
            array = kind.open(origin, self.key)
            if not (isinstance(array, TiffArray) and (self.arranges or OBJECTS in table)):
                return array
            if array.is_upright and (array.holds_levels or not in_colours):
                return array
        return opening.open_picture(origin, self.key, self.page if self.has_page else None, in_colours)

    def _probed(self, data: Index) -> Iterator[ArrayFile]:
        """Yields the first file that can be opened, and then a few others from all over the data set."""
        count = len(data.listing.names)
        yield first_usable(lambda index: self._opened(data.sample(index), 0), count)
        for index in spread(count):
            with contextlib.suppress(SampleError):  # its own batch reports it
                yield self._opened(data.sample(index), 0)

    def _parts(self, array: ArrayFile) -> Parts:
        is_volume = self.mask and self.output_layout == Layout.NCDHW and array.ndim == 3
        return Parts.of(array, self.letters or ("DHW" if is_volume else ""))

    def _own_dtype(self, array: ArrayFile) -> np.dtype:
        return np.dtype(np.uint8) if self.arranges and array.dtype == bool else array.dtype

    def settled(self, data: Index) -> Self:
        """Returns a decoder with the dtype and layout that suit a few files of ``data``, for all its subsets alike.

        Masks and NIfTI files get a dtype that holds all those files. Other images keep the first file's, since their
        dtype also says what white is.
        """
        settled, (first, *others) = self, self._probed(data)
        if self.arranges and self.output_layout == Layout.NONE:
            layouts = [self._parts(first).layout(first)]
            for other in others:
                with contextlib.suppress(SampleError):
                    layouts.append(self._parts(other).layout(other))
            volumes = [each for each in layouts if each in VOLUMES]
            settled = settled.replaced(output_layout=(volumes or layouts)[0])
        widens = self.mask or first.affine is not None
        dtype = np.result_type(*map(self._own_dtype, [first, *others] if widens else [first]))
        if self.dtype is None and dtype in checks.REALS:
            settled = settled.replaced(dtype=dtype, casts="exactly" if widens else "never")
        return settled

    def _arranged(self, array: ArrayFile) -> Arranged:
        if not self.arranges:
            return Arranged(array, range(array.ndim))
        return Arranged.as_image(array, self._parts(array), self.output_layout, self.bands)

    def fed_field(self, data: Index) -> Field:
        count = len(data.listing.names)
        first = first_usable(lambda index: self._arranged(self._opened(data.sample(index), 0)), count)
        dtype = first.array.dtype if self.dtype is None else self.dtype
        if self.arranges:
            return Field(dtype, self.output_layout, first.shape, Kind.MASK if self.mask else Kind.IMAGE)

        def read(array: Any, window: Any, out: np.ndarray) -> None:
            with array:
                array.read(box_at(window.corner.tolist(), out.shape), out)

        layout = self.output_layout
        if layout == Layout.NONE:
            layout = _STATED.get(first.array.axes.replace("S", "C"), layout)
        found = npy_columns.field_of(self.name, first.array, layout, self.mask, read, self._probed(data))
        return found._replace(dtype=dtype)

    def _column(self) -> Column:
        """The column of each row's ``Arranged``.

        It is named by the arguments, as a reader may have several decoders.
        """
        return Column(f"arranged by {vars(self)}")

    def _require_fit(self, sample: Arranged, field: Field) -> None:
        path = sample.array.path
        dtype = self._own_dtype(sample.array)
        if len(sample.shape) != len(field.shape):
            raise SampleError(path, f"its shape is {sample.shape}, but all must have the rank of {field.shape}")
        at = channel_axis(field.layout)
        if self.arranges and sample.shape[at] != field.shape[at]:
            raise SampleError(
                path,
                f"it has {sample.shape[at]} bands, but the data set's first file has {field.shape[at]}; choose bands, "
                'state the files\' layout, or for photos give the mode "RGB"',
            )
        if dtype != field.dtype and (self.casts == "never" or dtype.kind == "c"):
            raise SampleError(
                path,
                f"it is {dtype}, but the data set's first file is {field.dtype}; give a dtype that all files fit, such "
                f'as dtype="{np.result_type(dtype, field.dtype)}"',
            )

    def probe(self, table: Table, field: Field) -> list[Task]:
        samples = table.add(self._column())

        def open_row(row: int) -> None:
            samples[row] = sample = self._arranged(self._opened(table, row))
            self._require_fit(sample, field)

        return [table.each_row(open_row)]

    def loader(self, node_id: int, *, whole: bool, stream: Any) -> MakeLoading:
        column = self._column()
        return lambda table, keys: _Loading(table[column].tolist(), self.output_layout, self.casts == "rounding")


class _Loading:
    on_gpu = False

    def __init__(self, samples: list[Arranged], layout: Layout, may_round: bool) -> None:
        self._samples = samples
        self._may_round = may_round
        self.shapes = np.array([sample.shape for sample in samples], np.int64)
        self._corners = np.zeros_like(self.shapes)
        sides = {Layout.NHWC: slice(0, 2), Layout.NCHW: slice(-2, None)}.get(layout)
        self.sizes: np.ndarray | None = self.shapes[:, sides] if sides else None
        # A small window of a compressed file is still slow, so such rows are shared out one at a time.
        are_slow = [each.array.is_sequential or each.array.chunks is not None for each in samples]
        self.encoded_bytes: np.ndarray | None = (
            np.array([min(each.array.nbytes, 1 << 20) for each in samples]) * are_slow
        )

    def narrow(self, windows: Windows) -> Windows:
        self._corners, self.shapes = self._corners + windows.corners, windows.shapes
        return Windows.unflipped(windows.corners, windows.shapes)

    def tasks(self, placement: Placement, target: Room, failures: Failures) -> list[Task]:
        return [load_rows(self._load, placement, target, failures)]

    def _load(self, row: int, out: np.ndarray) -> None:
        with (sample := self._samples[row]).array:
            sample.read(self._corners[row].tolist(), out, self._may_round)


@declare("decoders.affine")
class AffineDecoder(Source):
    """Gives each NIfTI file's 4 x 4 matrix, from its header alone."""

    decodes = True

    def field(self, fed: Field | None) -> Field:
        return Field(np.dtype(np.float64), Layout.NONE, (4, 4))

    def fed_field(self, data: Index) -> Field:
        first = first_usable(lambda index: located_at(data.sample(index), 0), len(data.listing.names))
        if first[1] != opening.NIFTI:
            raise ValueError(f"{self.name}: only NIfTI has an affine, and {printable(first[0].path)} is not NIfTI")
        return self.field(None)

    def probe(self, table: Table, field: Field) -> list[Task]:
        affines = table.add(AFFINE, np.zeros((table.count, 4, 4)))

        def read(row: int) -> None:
            origin, kind = located_at(table, row)
            if kind != opening.NIFTI:
                raise SampleError(origin.path, "it is not NIfTI as the other files are, so it has no affine")
            affines[row] = kind.open(origin, "").affine

        return [table.each_row(read)]

    def loader(self, node_id: int, *, whole: bool, stream: Any) -> MakeLoading:
        return lambda table, keys: AffineLoading(table[AFFINE])


class AffineLoading(StridedLoading):
    def __init__(self, affines: np.ndarray) -> None:
        self.affines = affines = np.ascontiguousarray(affines)
        count = len(affines)
        addresses = affines.ctypes.data + affines.strides[0] * np.arange(count)
        super().__init__(addresses, np.full((count, 2), 4), np.tile([4, 1], (count, 1)))
