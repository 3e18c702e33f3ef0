"""Image files: recognised by their content, measured, and decoded whole."""

import contextlib
import enum
import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError

from arraykit.errors import SampleError, blaming
from arraykit.files import paths
from arraykit.formats import bare_pixels, jpeg2000, jpeg_header, orientation, pillow, png, signatures, tiff
from arraykit.formats import conversion as conversions
from arraykit.formats.conversion import Conversion
from arraykit.formats.libraries import library
from arraykit.formats.samples import MAX_PIXELS, PageHeader, Refusal, Samples, no_page
from arraykit.kernels.cpu.jpeg import probe
from arraykit.kernels.pixels import MAX_SIDE

FORMAT_NAMES = "JPEG, PNG, WebP, TIFF, BMP, PNM, GIF, AVIF or JPEG 2000"
BASIC_EXTENSIONS = frozenset(
    [".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".ppm", ".pgm", ".pbm", ".pnm"]
)
"""The extensions that a reader lists unless it has ``every_kind``."""
EXTENSIONS = BASIC_EXTENSIONS | {
    ".jif", ".jfi", ".pjpeg", ".pjp", ".mpo", ".apng", ".btf", ".tf8", ".gtiff", ".geotiff", ".pfm", ".gif", ".avif",
    ".avifs", ".jp2", ".j2k", ".j2c", ".jpc", ".jpf", ".jpx",
    # These cannot be decoded. They are listed so that they fail by name, and do not vanish.
    ".heic", ".heif", ".hif", ".jxl", ".jxr", ".exr", ".dcm", ".tga", ".pam", ".pcx", ".qoi", ".dds", ".dib", ".psd",
    ".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2",
}  # fmt: skip

_BASIC_FORMATS = "JPEG", "PNG", "WEBP", "TIFF", "BMP", "PPM"
_STRICT = Conversion()


class Jpeg(enum.IntEnum):
    BASELINE = probe.BASELINE
    PROGRESSIVE = probe.PROGRESSIVE


class ImageFile(NamedTuple):
    """An image file in memory, with the header of one of its pages."""

    path: str
    data: bytes
    height: int
    width: int
    """The height and width are as stored, before any orientation is applied."""
    turns: tuple[int, int, int]
    """Three EXIF orientations to choose from: 1 for as stored, the file's own, and its own ignoring a JPEG's XMP."""
    jpeg: Jpeg | None
    """The kind of JPEG, or None unless the file is a JPEG of which a region can be decoded."""
    header: PageHeader | None = None
    """The page's header. It is None for a file that has a ``jpeg``."""

    def sides(self, turn: int) -> tuple[int, int]:
        """Returns the height and width after the orientation ``turn`` is applied."""
        return (self.width, self.height) if turn > 4 else (self.height, self.width)


def is_image(path: str) -> bool:
    """Whether the file looks like an image of any format: by its extension or, if it has none, by its content."""
    if extension := os.path.splitext(path)[1]:
        return extension.lower() in EXTENSIONS
    try:
        with paths.stream(path) as file:
            return signatures.recognised(file.read(signatures.BYTES)) is not None
    except (OSError, ValueError):
        return False


def was_image(path: str) -> bool:
    """As ``is_image``, but only for the basic formats, which a reader without ``every_kind`` lists."""
    if extension := os.path.splitext(path)[1]:
        return extension.lower() in BASIC_EXTENSIONS
    try:
        with paths.stream(path) as file:
            Image.open(file, formats=_BASIC_FORMATS)
    except (OSError, ValueError):
        return False
    return True


@contextlib.contextmanager
def decoding(path: str, problem: str = "it cannot be decoded") -> Iterator[None]:
    """Turns whatever a format's module or library raises into the file's ``SampleError``."""
    with blaming(path, problem):
        try:
            yield
        except Refusal as refusal:
            raise SampleError(path, str(refusal)) from None
        except Image.DecompressionBombError as error:
            raise SampleError(path, f"it is over the limit of {MAX_PIXELS:,} pixels ({error})") from None


def _unidentified(data: bytes) -> Refusal:
    if not (known := signatures.recognised(data)):
        return Refusal(f"it is not a {FORMAT_NAMES} image" if data else "it is empty")
    if known.is_decoded:
        return Refusal(f"it starts as {known.name} does, but is cut off or of a kind that is not supported")
    return Refusal(f"it is in the {known.name} format, which cannot be decoded; convert it to PNG, JPEG or TIFF")


def _header(path: str, data: bytes, page: int) -> PageHeader:
    with decoding(path, "its header cannot be read"):
        if data.startswith(tiff.SIGNATURES):
            return tiff.header(data, page)
        if data.startswith(jpeg2000.SIGNATURES):
            return jpeg2000.header(data, page)
        try:
            return pillow.header(data, page)
        except UnidentifiedImageError:
            raise _unidentified(data) from None


def _checked(file: ImageFile) -> ImageFile:
    if not 0 < file.height * file.width <= MAX_PIXELS or max(file.height, file.width) > MAX_SIDE:
        raise SampleError(
            file.path,
            f"it claims {file.width} x {file.height} pixels; the limit is {MAX_PIXELS:,}, and {MAX_SIDE:,} a side",
        )
    return file


def _with_header(path: str, data: bytes, header: PageHeader) -> ImageFile:
    turns = 1, header.orientation, header.orientation
    return _checked(ImageFile(path, data, header.height, header.width, turns, None, header))


def open_image(path: str) -> ImageFile:
    return from_bytes(path, paths.read_file(path))


def from_bytes(path: str, data: bytes) -> ImageFile:
    """Reads the header of a file in memory, at its first page. ``path`` is what errors call the file."""
    if jpeg := jpeg_header.parse(data):
        height, width, bits, progressive, turn, exif_turn = jpeg
        if bits != 8:
            return _with_header(path, data, PageHeader("JPEG", height, width, turn, bits=bits, is_plain=False))
        kind = Jpeg.PROGRESSIVE if progressive else Jpeg.BASELINE
        return _checked(ImageFile(path, data, height, width, (1, turn, exif_turn), kind))
    if (bare := bare_pixels.pixels_in(data)) is not None and bare.size:
        return _with_header(path, data, PageHeader("PPM", *bare.shape[:2]))
    if data.startswith(png.SIGNATURE):
        data, turn = png.without_metadata(data)
        return _with_header(path, data, _header(path, data, 0)._replace(orientation=turn))
    return _with_header(path, data, _header(path, data, 0))


def at_page(file: ImageFile, page: int, refuses_others: bool) -> ImageFile:
    """Moves a file from its first page to ``page``. With ``refuses_others``, a file of several pages is an error."""
    if refuses_others and file.header and file.header.has_pages:
        raise SampleError(
            file.path, "it has several pages or frames, of which only one can be decoded; choose it, as in page=0"
        )
    if not page:
        return file
    if not (file.header and file.header.has_pages):
        raise SampleError(file.path, str(no_page(page, 1)))
    header = _header(file.path, file.data, page)
    if header.format != "TIFF":  # where each page has its own
        header = header._replace(orientation=file.header.orientation)
    return _with_header(file.path, file.data, header)


def _header_of(file: ImageFile) -> PageHeader:
    return file.header or PageHeader("JPEG", file.height, file.width)


def samples_of(file: ImageFile) -> Samples:
    """Decodes the file's page to the values that it stores. Call it within ``decoding``."""
    header = _header_of(file)
    if header.format == "JPEG" and not header.is_plain:
        values = np.atleast_3d(library("imagecodecs").jpeg8_decode(file.data))
        return Samples(values, (1 << header.bits) - 1, "L" if values.shape[2] == 1 else "RGB")
    read = {"TIFF": tiff.samples, "JPEG2000": jpeg2000.samples}.get(header.format, pillow.samples)
    return read(file.data, header)


def _plain_image(file: ImageFile, conversion: Conversion) -> Image.Image | None:
    """Decodes with Pillow's own conversion, which is the fastest. Returns None where that would be wrong."""
    header = _header_of(file)
    is_deep = header.bits > 8
    if not header.is_plain or conversion.bands or (is_deep and conversion.deep_range):
        return None
    image = pillow.loaded(file.data, header)
    has_alpha_band = image.mode in ("LA", "RGBA")
    if image.mode in ("P", "PA"):
        image = image.convert("RGBA")
    checks_levels = is_deep and "levels" in conversion.refuses
    if checks_levels and conversions.has_few_levels(np.asarray(image.convert("RGB")), margin=1):  # Pillow may round up
        return None
    if has_alpha_band and "bands" in conversion.refuses and not conversion.background:
        *colours, alpha = (low < high for low, high in np.array(image.getextrema()))
        if alpha and not any(colours):
            return None
    return image


def decode(
    file: ImageFile, window: tuple[int, int, int, int], mode: str, conversion: Conversion = _STRICT
) -> np.ndarray:
    """Decodes a window of the stored image to uint8 of shape (height, width, channels).

    ``window`` is a top, left, height and width, and ``mode`` is ``"RGB"`` or ``"L"``. Alpha is dropped, unless
    ``conversion`` has a background. The page is the one that ``file`` is at; see ``at_page``.
    """
    top, left, height, width = window
    bare = None if conversion.bands else bare_pixels.pixels_in(file.data)
    if bare is not None and bare.shape[2] == len(mode):
        return bare[top : top + height, left : left + width]
    with decoding(file.path):
        image = _plain_image(file, conversion) or conversions.to_image(samples_of(file), conversion)
        if (height, width) != (file.height, file.width):
            image = image.crop((left, top, left + width, top + height))
        image = conversions.on_background(image, conversion.background)
        if image.mode == "LAB":
            image = image.convert("RGB")
        return np.asarray(image if image.mode == mode else image.convert(mode)).reshape(height, width, -1)


def decode_whole(file: ImageFile, conversion: Conversion = _STRICT) -> np.ndarray:
    """The upright RGB image of a file that was just opened, as ``fn.decoders.image`` gives it. It may be a view."""
    file = at_page(file, conversion.page, "pages" in conversion.refuses)
    return orientation.upright(decode(file, (0, 0, file.height, file.width), "RGB", conversion), file.turns[True])
