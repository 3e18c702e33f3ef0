"""Images that are more than 8-bit photos, decoded whole with their depth, their bands and their pages."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
from PIL import ImageSequence

from arraykit.formats import conversion, image_files, pillow, tiff
from arraykit.formats.image_files import ImageFile
from arraykit.formats.orientation import upright
from arraykit.formats.samples import Refusal, Samples, require_room
from arraykit.ops.core import checks

BANDS = checks.many(checks.integer(0, 65535), expected="a list of bands, counted from 0")

_PHOTO_BANDS = {"L": (1, 3), "P": (1,), "CMYK": (4,)}  # the other kinds of colour have three


def _is_photo(samples: Samples) -> bool:
    return samples.values.dtype == np.uint8 and len(samples.opaque_bands()) in _PHOTO_BANDS.get(samples.colours, (3,))


def is_photo(file: ImageFile) -> bool:
    """Whether 8-bit RGB holds all of the file but its transparency."""
    if (header := file.header) is None or header.has_pages or header.bits > 8 or header.is_plain:
        return header is None or not (header.has_pages or header.bits > 8)
    with image_files.decoding(file.path):
        return _is_photo(image_files.samples_of(file))


def _values(samples: Samples) -> np.ndarray:
    """Returns the stored values. A palette's indices and inks become RGB."""
    if samples.palette is not None or (samples.colours not in ("L", "RGB") and _is_photo(samples)):
        return np.asarray(conversion.to_image(samples, conversion.Conversion(refuses=())).convert("RGB"))
    if samples.is_inverted and samples.values.dtype.kind == "u":
        return int(samples.white) - samples.values
    return samples.values


def _stored(samples: Samples) -> np.ndarray:
    return samples.values


def _pages(file: ImageFile, convert: Callable[[Samples], np.ndarray]) -> Iterator[np.ndarray]:
    """Yields all pages, upright."""
    if file.header and file.header.format == "TIFF":
        for header, samples in tiff.all_samples(file.data):
            yield upright(convert(samples), header.orientation)
    elif file.header and file.header.has_pages:
        if file.header.format == "PPM" or file.header.bits > 8:
            raise Refusal("only the first of its frames can be read in full; save them apart, or as a TIFF")
        for frame in ImageSequence.Iterator(pillow.opened(file.data)):
            yield upright(np.asarray(frame.convert("RGB")), file.turns[True])
    else:
        yield upright(convert(image_files.samples_of(file)), file.turns[True])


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
    """Decodes a file to the values that it stores, upright.

    The shape is (height, width, bands), or (pages, height, width, bands) if there are several pages and ``page`` is
    None. With ``in_colours``, a palette's indices and inks become RGB, and 0 is always black.
    """
    convert = _values if in_colours else _stored
    with image_files.decoding(file.path):
        if page is None and file.header and file.header.has_pages:
            return _stacked(_pages(file, convert))
        file = image_files.at_page(file, page or 0, False)
        return upright(convert(image_files.samples_of(file)), file.turns[True])
