"""TIFF. tifffile reads the header of every file, and the samples of all but the layouts that Pillow gets right."""

import io
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from arraykit.formats import orientation, pillow
from arraykit.formats.libraries import library
from arraykit.formats.samples import PageHeader, Refusal, Samples, no_page, require_room, white_of

SIGNATURES = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"

_MIN_IS_WHITE, _GREY, _RGB, _PALETTE, _MASK, _CMYK, _YCBCR, _LAB = 0, 1, 2, 3, 4, 5, 6, 8
_COLOURS = {
    _MIN_IS_WHITE: "L", _GREY: "L", _RGB: "RGB", _PALETTE: "P", _MASK: "L", _CMYK: "CMYK", _YCBCR: "YCbCr", _LAB: "LAB",
}  # fmt: skip
_PREMULTIPLIED, _ALPHA = 1, 2
_UNCOMPRESSED, _OLD_JPEG, _JPEG = 1, 6, 7
_FAX = 2, 3, 4
_PILLOWS_COMPRESSIONS = _UNCOMPRESSED, *_FAX, 5, _OLD_JPEG, _JPEG, 8, 32773, 32946
# Photometric interpretation, bits, bands and extra samples.
_PILLOWS_LAYOUTS = {
    *((photometric, bits, 1, ()) for photometric in (_MIN_IS_WHITE, _GREY, _PALETTE) for bits in (1, 2, 4, 8)),
    (_GREY, 8, 2, (_ALPHA,)), (_GREY, 12, 1, ()), (_GREY, 16, 1, ()),
    *((_RGB, bits, 3, ()) for bits in (8, 16)),
    *((_RGB, bits, 4, (alpha,)) for bits in (8, 16) for alpha in (_PREMULTIPLIED, _ALPHA)),
    (_CMYK, 8, 4, ()), (_CMYK, 16, 4, ()), (_YCBCR, 8, 1, ()), (_YCBCR, 8, 3, ()), (_LAB, 8, 3, ()),
}  # fmt: skip
_XMP = 700
THUMBNAIL_OR_MASK = 0b101  # bits of NewSubfileType


def _opened(data: bytes) -> Any:
    """Opens a file with tifffile, without its special cases that look at other files or read whole series."""
    return library("tifffile").TiffFile(io.BytesIO(data), is_ome=False, is_lsm=False, is_scanimage=False)


def _planes(file: Any, page: Any) -> int:
    """How many images the page holds. ImageJ and others may describe a whole stack by its first page."""
    if (page.is_imagej or page.is_shaped or page.is_stk) and page.is_contiguous and not file.pages.is_multipage:
        return max(file.series[0].size // page.size, 1) * page.imagedepth
    return page.imagedepth


def _images(file: Any) -> Iterator[tuple[Any, int, int]]:
    """Yields each image's page, its plane in that page, and its number among all planes.

    Overviews and transparency masks do not count as images.
    """
    number, found = 0, False
    for page in file.pages:
        planes = _planes(file, page)
        if not page.subfiletype & THUMBNAIL_OR_MASK:
            found = True
            yield from ((page, plane, number + plane) for plane in range(planes))
        number += planes
    if number and not found:  # as in TIFF/EP and DNG, where the image hangs below its thumbnail
        below = [page for page in file.pages[0].pages or () if not page.subfiletype & THUMBNAIL_OR_MASK]
        yield from ((page, 0, place) for place, page in enumerate(below or [file.pages[0]]))


def _suits_pillow(file: Any, page: Any) -> bool:
    layout = page.photometric, page.bitspersample, page.samplesperpixel, tuple(page.extrasamples)
    if layout not in _PILLOWS_LAYOUTS or page.compression not in _PILLOWS_COMPRESSIONS or page.sampleformat != 1:
        return False
    if page.is_subifd:
        return False
    if page.compression in (*_FAX, _OLD_JPEG) or (page.photometric == _YCBCR and page.compression != _UNCOMPRESSED):
        return True  # which tifffile may not decode
    is_odd = (
        (page.planarconfig != 1 and page.photometric != _LAB)
        or page.fillorder != 1
        or page.photometric == _YCBCR
        or not all(page.databytecounts)  # tiles that are left out
        or (file.byteorder == ">" and (file.is_bigtiff or page.bitspersample == 12))
        or (page.compression == _JPEG and page.bitspersample != 8)
        or (page.photometric == _PALETTE and page.colormap.max() < 256)
    )
    return not is_odd and _planes(file, page) == 1


def header(data: bytes, page: int) -> PageHeader:
    with _opened(data) as file:
        images = list(itertools.islice(_images(file), page + 2))
        if not images:
            raise Refusal("it has no page, so it is cut off or was never finished")
        if page >= len(images):
            raise no_page(page, len(images))
        chosen, _, number = images[page]
        return _header(file, chosen, number, len(images) > 1)


def _header(file: Any, chosen: Any, number: int, has_pages: bool) -> PageHeader:
    stated = chosen.tags.valueof(orientation.TAG)
    xmp = chosen.tags.valueof(_XMP)
    xmp = xmp if isinstance(xmp, bytes | str) else b""
    turn = orientation.of_xmp(xmp) if stated is None else orientation.valid(stated)
    bits = int(np.max(chosen.bitspersample))
    is_plain = _suits_pillow(file, chosen) and (bits <= 8 or chosen.samplesperpixel > 1)
    return PageHeader("TIFF", chosen.imagelength, chosen.imagewidth, turn, number, has_pages, bits, is_plain)


def _values(file: Any, page: Any, plane: int) -> np.ndarray:
    if page.dtype is None:
        raise Refusal(f"its samples of {page.bitspersample} bits are of a kind that is not supported; convert it")
    require_room(max(page.nbytes, math.prod(page.chunks) * page.dtype.itemsize))
    if _planes(file, page) > page.imagedepth:
        place, plane = divmod(plane, page.imagedepth)
        start = page.dataoffsets[0] + place * page.nbytes
        values = file.filehandle.read_array(file.byteorder + page.dtype.char, page.size, start)
    else:
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))
        if max(ends, default=0) > file.filehandle.size:
            raise Refusal("it is cut off before the end of its pixels")
        values = page.asarray(maxworkers=1)
    # tifffile's axes are separate bands, depth, height, width and interleaved bands.
    bands = np.moveaxis(values.reshape(page.shaped)[:, plane], 0, 2)
    return bands.reshape(page.imagelength, page.imagewidth, -1)


def samples(data: bytes, header: PageHeader) -> Samples:
    with _opened(data) as file:
        page, plane, _ = next(image for image in _images(file) if image[2] == header.page)
        return _samples(data, header, file, page, plane)


def all_samples(data: bytes) -> Iterator[tuple[PageHeader, Samples]]:
    """Yields each page in turn. The file is parsed once, where calling ``samples`` would parse it for each page."""
    with _opened(data) as file:
        for page, plane, number in list(_images(file)):
            found = _header(file, page, number, has_pages=True)
            yield found, _samples(data, found, file, page, plane)


def _samples(data: bytes, header: PageHeader, file: Any, page: Any, plane: int) -> Samples:
    is_inverted = page.photometric == _MIN_IS_WHITE
    if _suits_pillow(file, page) and (header.bits <= 8 or page.samplesperpixel == 1):
        found = pillow.samples(data, header)
        return found._replace(values=int(found.white) - found.values, is_inverted=True) if is_inverted else found
    if page.photometric not in _COLOURS:
        name = getattr(page.photometric, "name", page.photometric)
        raise Refusal(f"its photometric interpretation, {name}, is not supported; convert it to RGB or grey")
    values = _values(file, page, plane)
    values = values.astype(np.uint8) if values.dtype == bool else values
    is_converted = page.photometric == _YCBCR and page.compression == _JPEG and page.planarconfig == 1
    extras = list(enumerate(page.extrasamples, values.shape[2] - len(page.extrasamples)))
    palette = None
    if page.photometric == _PALETTE:  # some writers store 8-bit colours, as libtiff allows
        palette = (page.colormap.T >> (8 if page.colormap.max() > 255 else 0)).astype(np.uint8)
    bits = 8 if isinstance(page.bitspersample, tuple) else header.bits  # tifffile stretches such as 5, 6 and 5
    return Samples(
        values,
        white_of(values.dtype, bits),
        "RGB" if is_converted else _COLOURS[page.photometric],
        tuple(band for band, kind in extras if kind in (_PREMULTIPLIED, _ALPHA)),
        palette,
        is_inverted,
        any(kind == _PREMULTIPLIED for _, kind in extras),
    )
