"""The formats that Pillow reads, with workarounds for the cases in which it changes their stored values."""

import functools
import io
import struct
from typing import Any

import numpy as np
from PIL import Image

from arraykit.formats import orientation, signatures
from arraykit.formats.libraries import library
from arraykit.formats.samples import PageHeader, Refusal, Samples, no_page

PLUGINS = {
    "JPEG": "Jpeg", "PNG": "Png", "WEBP": "WebP", "TIFF": "Tiff", "BMP": "Bmp", "PPM": "Ppm", "GIF": "Gif",
    "AVIF": "Avif", "JPEG2000": "Jpeg2K",
}  # fmt: skip

_UNDOING = {6: 8, 8: 6}
_PNG_BITS, _PNG_COLOURS = 24, 25  # their places in the file
_PNG_GREY_AND_ALPHA = 4


@functools.cache
def _register() -> None:
    for plugin in PLUGINS.values():
        library(f"PIL.{plugin}ImagePlugin")


def _with_its_palette(data: bytes, image: Any) -> Any:
    """Restores a BMP's palette of greys. Pillow drops it, and may then read the pixels at the wrong depth."""
    (header_bytes,) = struct.unpack_from("<I", data, 14)
    (bits,) = struct.unpack_from("<H", data, 24 if header_bytes == 12 else 28)
    if bits == (1 if image.mode == "1" else 8):
        return image
    greys = [0, 255] if image.mode == "1" else range(256)
    first = 14 + header_bytes
    image = Image.open(io.BytesIO(data[:first] + b"\1" + data[first + 1 :]), formats=["BMP"])  # no longer grey
    image.putpalette([level for grey in greys for level in (grey,) * 3])
    return image


def opened(data: bytes) -> Any:
    """Opens the first page with Pillow, without decoding it."""
    _register()
    return Image.open(io.BytesIO(data), formats=list(PLUGINS))


def loaded(data: bytes, header: PageHeader) -> Image.Image:
    """Decodes the page of ``header``, in its stored orientation."""
    image = opened(data)
    if header.page:
        image.seek(header.page)
    if header.format == "BMP" and image.mode in ("1", "L"):
        return _with_its_palette(data, image)
    turned = image.getexif().get(orientation.TAG, 1) if header.format == "TIFF" else 1  # Pillow will apply this
    image.load()
    if orientation.valid(turned) == 1:
        return image
    turn = Image.Transpose
    ways = turn.FLIP_LEFT_RIGHT, turn.ROTATE_180, turn.FLIP_TOP_BOTTOM, turn.TRANSPOSE
    return image.transpose((*ways, turn.ROTATE_270, turn.TRANSVERSE, turn.ROTATE_90)[_UNDOING.get(turned, turned) - 2])


def _pnm_white(image: Any) -> int:
    arguments = image.tile[0].args
    return 65535 if arguments == "I;16B" else 255 if isinstance(arguments, str) else arguments[-1]


def _has_another_pnm(data: bytes, image: Any) -> bool:
    """Whether another image follows the first, as a binary PNM file allows."""
    decoder, _, start, _ = image.tile[0]
    if decoder == "ppm_plain":
        return False
    bits = _bits(data, image)
    row_bytes = -(-image.width // 8) if image.mode == "1" else image.width * len(image.getbands()) * -(-bits // 8)
    return signatures.recognised(data[start + image.height * row_bytes :]) is not None


def _bits(data: bytes, image: Any) -> int:
    if image.format == "PNG":
        return data[_PNG_BITS]
    if image.format == "PPM":
        return {"1": 1, "F": 32}.get(image.mode) or _pnm_white(image).bit_length()
    return 8


def is_deep_avif(data: bytes) -> bool:
    """Whether an AVIF has over 8 bits, by a flag in its configuration box. Pillow gives 8 bits for all."""
    at = data.find(b"av1C")
    return at >= 0 and bool(data[at + 6] & 0x40)


def header(data: bytes, page: int) -> PageHeader:
    image = opened(data)
    is_photo = image.format in ("JPEG", "MPO")  # whose further pictures are previews and depth maps
    has_pages = not is_photo and getattr(image, "is_animated", False)
    if image.format == "PPM" and _has_another_pnm(data, image):
        if page:
            raise Refusal("only the first of the images in a PNM file can be read; save them apart")
        has_pages = True
    if page and page >= (count := image.n_frames if has_pages else 1):
        raise no_page(page, count)
    xmp = data if image.format == "GIF" else image.info.get("xmp", b"")
    turn = orientation.of_exif(image.info.get("exif") or b"") or orientation.of_xmp(xmp)
    format = "JPEG" if is_photo else image.format
    return PageHeader(
        format, image.height, image.width, turn, page, has_pages, _bits(data, image), image.mode[0] not in "IF"
    )


def _pnm_samples(data: bytes, image: Any) -> Samples:
    """Reads a PNM's stored values. Pillow would stretch them, so it gets a grey header with the full range."""
    white, bands, (decoder, _, start, _) = _pnm_white(image), len(image.getbands()), image.tile[0]
    magic = "P2" if decoder == "ppm_plain" else "P5"
    head = f"{magic} {image.width * bands} {image.height} {255 if white < 256 else 65535}\n"
    values = np.asarray(opened(head.encode() + data[start:]), np.uint8 if white < 256 else np.uint16)
    return Samples(values.reshape(image.height, image.width, bands), white, "L" if bands == 1 else "RGB")


def _deep_png_samples(data: bytes, header: PageHeader) -> Samples:
    """Reads a 16-bit colour PNG. Pillow keeps one byte of each value, so it is asked for each byte in turn."""
    if header.page:
        raise Refusal("only the first frame of a 16-bit colour PNG can be read in full depth; save its frames apart")

    def unpacked(raw_mode: str) -> np.ndarray:
        image = opened(data)
        image.tile = [image.tile[0]._replace(args=raw_mode.format(image.mode))]
        return np.asarray(image)

    if data[_PNG_COLOURS] == _PNG_GREY_AND_ALPHA:
        return Samples(unpacked("RGBA").view(">u2").astype(np.uint16), 65535, "L", (1,))
    values = unpacked("{};16B").astype(np.uint16) << 8 | unpacked("{};16L")
    return Samples(values, 65535, "RGB", (3,) if values.shape[2] == 4 else ())


def samples(data: bytes, header: PageHeader) -> Samples:
    if header.format == "PPM" and (image := opened(data)).mode not in ("1", "F"):
        return _pnm_samples(data, image)
    if header.format == "PNG" and header.bits == 16 and data[_PNG_COLOURS]:
        return _deep_png_samples(data, header)
    image = loaded(data, header)
    values = np.atleast_3d(np.asarray(image))
    mode = image.mode
    white = (1 << header.bits) - 1
    alpha = tuple(band for band, name in enumerate(image.getbands()) if name == "A" and mode != "LAB")
    if mode in ("P", "PA"):
        return Samples(values, white, "P", alpha, np.array(image.getpalette() or [], np.uint8).reshape(-1, 3))
    if mode == "1":
        return Samples(values.astype(np.uint8), 1, "L")
    if mode == "F":
        return Samples(values, 1.0, "L")
    if mode[0] == "I":
        return Samples(values.astype(np.uint16, copy=False), white, "L")
    if header.bits < 8:  # Pillow has stretched them
        return Samples(values // (255 // white), white, "L")
    return Samples(values, 255, mode.removesuffix("A"), alpha)
