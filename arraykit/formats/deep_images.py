"""The decoder of images that are more than 8-bit photos. It keeps their depth, their bands and their pages."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import ImageSequence

from arraykit.columns import ARRAY, Table
from arraykit.errors import SampleError
from arraykit.fields import Field, Kind
from arraykit.formats import conversion, image_columns, image_files, pillow, tiff
from arraykit.formats.decoders import TYPICAL_SIDE, Decoder
from arraykit.formats.image_files import ImageFile
from arraykit.formats.orientation import upright
from arraykit.formats.samples import Refusal, Samples, require_room
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import argument, declare
from arraykit.sources.contracts import Loader
from arraykit.sources.in_memory import ArrayLoading
from arraykit.tasks import Task
from arraykit.types import Layout

BANDS = checks.many(checks.integer(0, 65535), expected="a list of bands, counted from 0")

_PHOTO_BANDS = {"L": (1, 3), "P": (1,), "CMYK": (4,)}  # the other kinds of colour have three


def _is_photo(samples: Samples) -> bool:
    return samples.values.dtype == np.uint8 and len(samples.opaque_bands()) in _PHOTO_BANDS.get(samples.colours, (3,))


def is_photo(file: ImageFile) -> bool:
    """Whether 8-bit RGB holds all of it but its transparency."""
    if (header := file.header) is None or header.has_pages or header.bits > 8 or header.is_plain:
        return header is None or not (header.has_pages or header.bits > 8)
    with image_files.decoding(file.path):
        return _is_photo(image_files.samples_of(file))


def _values(samples: Samples) -> np.ndarray:
    """The stored numbers, unless they are a palette's indices or inks. Those become RGB."""
    if samples.palette is not None or (samples.colours not in ("L", "RGB") and _is_photo(samples)):
        return np.asarray(conversion.to_image(samples, conversion.Conversion(refuses=())).convert("RGB"))
    if samples.is_inverted and samples.values.dtype.kind == "u":
        return int(samples.white) - samples.values
    return samples.values


def _stored(samples: Samples) -> np.ndarray:
    return samples.values


def _pages(file: ImageFile, turning: int, _values: Any = _values) -> Iterator[np.ndarray]:
    """All of them, upright."""
    if file.header and file.header.format == "TIFF":
        for header, samples in tiff.all_samples(file.data):
            yield upright(_values(samples), header.orientation if turning else 1)
    elif file.header and file.header.has_pages:
        if file.header.format == "PPM" or file.header.bits > 8:
            raise Refusal("only the first of its frames can be read in full; save them apart, or as a TIFF")
        for frame in ImageSequence.Iterator(pillow.opened(file.data)):
            yield upright(np.asarray(frame.convert("RGB")), file.turns[turning])
    else:
        yield upright(_values(image_files.samples_of(file)), file.turns[turning])


def _stacked(pages: Iterator[np.ndarray]) -> np.ndarray:
    found = [first := next(pages)]
    for number, page in zip(itertools.count(1), pages):
        if (page.dtype, page.shape) != (first.dtype, first.shape):
            raise Refusal(
                f"its page {number} is {page.dtype} of shape {page.shape}, and its first {first.dtype} of shape "
                f"{first.shape}; choose one, as in page=0"
            )
        require_room(first.nbytes * (number + 1))
        found.append(page)
    return np.stack(found)


def values_of(file: ImageFile, page: int | None, in_colours: bool) -> np.ndarray:
    """Upright, as (height, width, bands); or (pages, height, width, bands) if it has several and ``page`` is None.

    They are the stored numbers. With ``in_colours``, a palette's indices and inks become RGB, and 0 is always black.
    """
    convert = _values if in_colours else _stored
    with image_files.decoding(file.path):
        if page is None and file.header and file.header.has_pages:
            return _stacked(_pages(file, True, convert))
        file = image_files.at_page(file, page or 0, False)
        return upright(convert(image_files.samples_of(file)), file.turns[True])


@declare("decoders.deep_image")
class DeepImageDecoder(Decoder):
    """Gives (height, width, bands), or with ``stacks`` (pages, height, width, bands). All files must be alike."""

    dtype: np.dtype = argument(checks.dtype(checks.REALS), np.dtype(np.uint8))
    channels: int = argument(checks.integer(1, 65536), 1)
    stacks: bool = argument(checks.FLAG, False)
    """Whether it gives all pages, and not only ``page``."""
    bands: tuple[int, ...] = argument(BANDS, ())
    """With none, all."""

    def field(self, fed: Field | None) -> Field:
        shape = TYPICAL_SIDE, TYPICAL_SIDE, self.channels
        if self.stacks:
            return Field(self.dtype, Layout.NDHWC, (1, *shape), Kind.IMAGE)
        return Field(self.dtype, Layout.NHWC, shape, Kind.IMAGE)

    def decoded(self, file: ImageFile) -> np.ndarray:
        """The file's values, whatever their dtype and however many bands they have."""
        with image_files.decoding(file.path):
            if self.stacks:
                values = _stacked(_pages(file, self.turning()))
            else:
                file = image_files.at_page(file, self.page, "pages" in self.refuses)
                values = upright(_values(image_files.samples_of(file)), file.turns[self.turning()])
            if max(self.bands, default=0) >= values.shape[-1]:
                raise Refusal(f"it has only {values.shape[-1]} bands, counted from 0, got bands={list(self.bands)}")
        return values[..., list(self.bands)] if self.bands else values

    def probe(self, table: Table, field: Field) -> list[Task]:
        """It decodes here, since only that tells how many pages a file has."""
        arrays = table.add(ARRAY)

        def decode(row: int) -> None:
            arrays[row] = values = self.decoded(file := image_columns.file_at(table, row))
            if (values.dtype.newbyteorder("="), values.shape[-1]) != (self.dtype, self.channels):
                raise SampleError(
                    file.path,
                    f"it has {values.shape[-1]} bands of {values.dtype}, but the data set's first image has "
                    f'{self.channels} of {self.dtype}; give data.Image the mode "RGB" or "L" to get all in 8 bits',
                )

        return [*image_columns.probe(table), table.each_row(decode)]

    def loader(self, node_id: int, *, whole: bool, stream: Any) -> Loader:
        return lambda table, keys: ArrayLoading(table)
