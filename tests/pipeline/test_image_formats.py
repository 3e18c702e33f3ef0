"""Every valid image gives its right pixels or indices, or an error that says what to ask for."""

import contextlib
import io
import itertools
import struct
import threading
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps, PngImagePlugin

import arraykit as ak
from arraykit import fn, types
from tests.datasets import encoded
from tests.pipelines import photo, pipeline, samples
from tests.test_locks import true_in_child

RGB = np.random.default_rng(0).integers(0, 256, (21, 37, 3), np.uint8)
GREY = RGB[..., :1].repeat(3, axis=2)
INDICES = RGB[..., 0] % 4


@pytest.fixture
def decode(tmp_path):
    def decode(data, decoder=fn.decoders.image, **arguments):
        (tmp_path / "a").write_bytes(data)
        with pipeline("cpu", lambda: decoder(fn.readers.file(tmp_path, ["*"])[0], **arguments), 1) as pipe:
            return samples(pipe)[0][1]

    return decode


@pytest.fixture
def indices(decode):
    return lambda data, **arguments: decode(data, fn.decoders.mask, **arguments)[..., 0]


def assert_near(actual, expected, levels=1):
    assert actual.shape == expected.shape and np.abs(actual.astype(int) - expected).max() <= levels


def tiff(values, **options):
    if options.get("planarconfig") == "separate":
        values = np.moveaxis(values, -1, 0)
    tifffile.imwrite(data := io.BytesIO(), values, **options)
    return data.getvalue()


def packed_rows(values, bits, multiple=1):
    rows = np.packbits(np.unpackbits(values[..., None], axis=2)[..., 8 - bits :].reshape(len(values), -1), axis=1)
    return np.pad(rows, [(0, 0), (0, -rows.shape[1] % multiple)])


def raw_tiff(strip, bits, photometric, bands=1, **more):
    """Of RGB's size. ``more`` has tags by their numbers, as ``t266=2``."""
    tags = {256: 37, 257: 21, 258: bits, 259: 1, 262: photometric, 273: 8, 277: bands, 278: 21, 279: len(strip)}
    tags |= {int(name[1:]): value for name, value in more.items()}
    entries = b"".join(struct.pack("<HHIHH", tag, 3, 1, value, 0) for tag, value in sorted(tags.items()))
    strip += bytes(len(strip) % 2)
    return b"II*\0" + struct.pack("<I", 8 + len(strip)) + strip + struct.pack("<H", len(tags)) + entries + bytes(4)


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def grey_png(values, bits):
    rows = zlib.compress(np.pad(packed_rows(values, bits), [(0, 0), (1, 0)]).tobytes())
    header = struct.pack(">IIBBBBB", *values.shape[::-1], bits, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


def bmp(values, bits, greys):
    palette, rows = b"".join(bytes([grey] * 3 + [0]) for grey in greys), packed_rows(values[::-1], bits, 4).tobytes()
    header = struct.pack("<IiiHHIIiiII", 40, *values.shape[::-1], 1, bits, 0, len(rows), 0, 0, len(greys), 0)
    return b"BM" + struct.pack("<III", 54 + len(palette + rows), 0, 54 + len(palette)) + header + palette + rows


@pytest.mark.parametrize("kind", ["GIF", "AVIF", "JPEG2000"])
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L"])
def test_further_formats_equal_pillow(decode, kind, mode):
    data = encoded(photo(37, 21).convert(mode), kind)
    assert_near(decode(data), np.asarray(Image.open(io.BytesIO(data)).convert("RGB")), 0)


STORAGES = [
    {},
    {"byteorder": ">", "bigtiff": True},
    {"bigtiff": True, "tile": (16, 16)},
    {"compression": "zlib", "predictor": True, "byteorder": ">", "rowsperstrip": 5},
    {"compression": "lzw", "tile": (16, 32)},
    {"compression": "zstd"},
]


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "i2", "i4", "f2", "f4", "f8"])
def test_tiffs_of_every_layout(decode, dtype):
    white = 1 if dtype[0] == "f" else np.iinfo(dtype).max
    values = (RGB / 255 * white).astype(dtype)
    for storage, planar, photometric in itertools.product(STORAGES, ["contig", "separate"], ["rgb", "minisblack"]):
        assert_near(decode(tiff(values, photometric=photometric, planarconfig=planar, **storage)), RGB)
    for storage in STORAGES:
        assert_near(decode(tiff(values[..., 0], photometric="minisblack", **storage)), GREY)
        assert_near(decode(tiff(values[..., 0], photometric="miniswhite", **storage)), 255 - GREY)


@pytest.mark.parametrize("bits", [10, 12, 14])
def test_tiffs_of_packed_samples(decode, bits):
    values = (RGB / 255 * (2**bits - 1)).round().astype(">u2")
    for bands, photometric, expected in ((1, 1, GREY), (3, 2, RGB)):
        digits = np.unpackbits(values[..., :bands, None].copy().view("u1"), axis=3)[..., 16 - bits :]
        strip = np.packbits(digits.reshape(21, -1), axis=1).tobytes()
        assert_near(decode(raw_tiff(strip, bits, photometric, bands)), expected)


def test_tiffs_of_other_colours(decode):
    image = photo(37, 21)
    for mode, compression in (("CMYK", "raw"), ("YCbCr", "raw"), ("YCbCr", "jpeg"), ("P", "tiff_lzw"), ("1", "group4")):
        converted = image.convert(mode)
        result = decode(encoded(converted, "TIFF", compression=compression))
        assert np.abs(result - np.asarray(converted.convert("RGB"), int)).mean() < (
            8 if compression == "jpeg" else 0.01
        )
    cmyk = image.convert("CMYK")
    assert_near(decode(tiff(np.asarray(cmyk), photometric="separated", planarconfig="separate")), np.asarray(image))
    colours = np.zeros((3, 256), "u2")
    colours[:, :4] = RGB[0, :4].T
    for gain in (1, 257):
        assert_near(decode(tiff(INDICES, photometric="palette", colormap=colours * gain)), RGB[0, :4][INDICES], 0)
    half = np.dstack([RGB // 2, np.full((21, 37), 128, "u1")])
    for planar in ("contig", "separate"):
        assert_near(decode(tiff(half, photometric="rgb", extrasamples=[1], planarconfig=planar)), RGB, 2)
    assert decode(encoded(image.convert("LAB"), "TIFF"), output_type=types.GRAY).shape == (21, 37, 1)


@pytest.mark.parametrize("planar", ["contig", "separate"])
def test_bands_are_dropped_only_when_asked(decode, planar):
    values = np.dstack([RGB, 255 - RGB])
    for count, photometric in ((2, "minisblack"), (4, "rgb"), (6, "minisblack")):
        extras = [0] * (count - (3 if photometric == "rgb" else 1))
        data = tiff(values[..., :count], photometric=photometric, planarconfig=planar, extrasamples=extras)
        with pytest.raises(ak.SampleError, match=rf"it has {count} bands.*bands=\[0, 1, 2\]"):
            decode(data)
        assert_near(decode(data, bands=[0]), GREY, 0)
    assert_near(decode(data, bands=[5, 1, 0]), values[..., [5, 1, 0]], 0)
    with pytest.raises(ak.SampleError, match=r"it has only 6 bands"):
        decode(data, bands=[6])


def test_bands_of_other_formats(decode):
    assert_near(decode(jpeg := encoded(RGB, "JPEG"), bands=[2, 1, 0]), decode(jpeg)[..., ::-1], 0)
    drawing = encoded(np.dstack([0 * RGB, RGB[..., 0]]))
    with pytest.raises(ak.SampleError, match=r"picture is in the alpha band.*bands=\[3\]"):
        decode(drawing)
    assert_near(decode(drawing, bands=[3]), GREY, 0)
    five = imagecodecs.jpeg2k_encode(np.dstack([RGB, RGB[..., :2]]), level=0, planar=False)
    with pytest.raises(ak.SampleError, match=r"it has \d bands"):
        decode(five)
    assert_near(decode(five, bands=[3, 4, 2]), RGB, 0)


@pytest.mark.parametrize("kind", ["TIFF", "GIF", "PNG", "WEBP", "AVIF"])
def test_pages_are_dropped_only_when_asked(decode, indices, kind):
    first, *others = (Image.new("L", (16, 8), level) for level in (20, 120, 220))
    data = encoded(first, kind, save_all=True, append_images=others)
    for read in (decode, indices):
        with pytest.raises(ak.SampleError, match=r"several pages or frames.*page=0"):
            read(data)
    for page, level in enumerate((20, 120, 220)):
        assert_near(decode(data, page=page), np.full((8, 16, 3), level), 2)
    with pytest.raises(ak.SampleError, match="it has only 3 pages"):
        decode(data, page=3)


def test_what_counts_as_a_page(decode, indices):
    stack = np.moveaxis(RGB, 2, 0)
    for options in ({"truncate": True}, {"imagej": True, "truncate": True}, {"volumetric": True, "tile": (3, 16, 16)}):
        with pytest.raises(ak.SampleError, match="several pages"):
            decode(data := tiff(stack, photometric="minisblack", **options))
        assert_near(indices(data, page=2), stack[2], 0)
    with tifffile.TiffWriter(data := io.BytesIO()) as writer:
        writer.write(RGB[::4, ::4], subfiletype=1)
        writer.write(RGB)
        writer.write(RGB[::2, ::2], subfiletype=1)
    assert_near(decode(data.getvalue()), RGB, 0)
    assert_near(
        decode(encoded(RGB, "TIFF", save_all=True, append_images=[photo(9, 5)]), page=1), np.asarray(photo(9, 5))
    )
    with tifffile.TiffWriter(data := io.BytesIO()) as writer:
        writer.write(RGB[::4, ::4], subfiletype=1, subifds=1)
        writer.write(RGB)
    assert_near(decode(data.getvalue()), RGB, 0)
    with pytest.raises(ak.SampleError, match="several pages"):
        decode(pnm(RGB, 255) * 2)
    with_preview = encoded(RGB, "MPO", save_all=True, append_images=[photo(9, 5)])
    assert decode(with_preview).shape == RGB.shape
    with pytest.raises(ak.SampleError, match="it has only 1 page,"):
        decode(with_preview, page=1)


def pnm(values, white):
    magic = "P6" if values.ndim == 3 else "P5"
    return f"{magic} 37 21 {white}\n".encode() + values.astype(">u2" if white > 255 else "u1").tobytes()


DEEP_WRITERS = {
    "png": imagecodecs.png_encode,
    "tiff": tiff,
    "pnm": lambda values: pnm(values, 65535),
    "jp2": lambda values: imagecodecs.jpeg2k_encode(values, level=0),
}


@pytest.mark.parametrize("kind", DEEP_WRITERS)
@pytest.mark.parametrize("is_grey", [True, False])
def test_deep_samples_are_flattened_only_when_asked(decode, kind, is_grey):
    values, expected = (RGB[..., 0], GREY) if is_grey else (RGB, RGB)
    assert_near(decode(DEEP_WRITERS[kind](values.astype("u2") * 257)), expected, 0)
    data = DEEP_WRITERS[kind](np.rint(values / 255 * 4095).astype("u2"))
    with pytest.raises(ak.SampleError, match=r"would flatten their \d+ levels to 16.*deep_range=\(0, 4095\)"):
        decode(data)
    assert_near(decode(data, deep_range=(0, 4095)), expected, 0)
    assert_near(decode(data, deep_range=(0, 65535)), expected // 16)


def test_the_range_of_deep_samples(decode):
    twelve = np.rint(RGB / 255 * 4095).astype("u2")
    assert_near(decode(imagecodecs.jpeg2k_encode(twelve, level=0, bitspersample=12)), RGB)
    assert_near(decode(imagecodecs.jpeg8_encode(twelve[..., 0].copy(), 100, bitspersample=12)), GREY)
    assert_near(decode(pnm(twelve[..., 0], 4095)), GREY)
    assert_near(decode(imagecodecs.png_encode(twelve[..., :2].copy()), deep_range=(0, 4095)), GREY, 0)
    assert_near(decode(encoded(RGB), deep_range=(0, 4095)), RGB, 0)
    for values in (RGB[..., 0].astype("i2") * 8 - 1024, RGB[..., 0] * np.float32(8) - 1024):
        with pytest.raises(ak.SampleError, match=r"from -1024 to 1016.*deep_range=\(-1024, 1016\)"):
            decode(tiff(values))
        assert_near(decode(tiff(values), deep_range=(-1024, 1016)), GREY, 0)
    with pytest.raises(ak.SampleError, match="NaN"):
        decode(tiff(np.float32([[0, np.nan, 1]])))
    with pytest.raises(ValueError, match=r"deep_range must be \(black, white\), two different numbers"):
        decode(b"", deep_range=(5, 5))


def with_palette(values, colours):
    image = Image.fromarray(values).convert("P")
    image.putpalette(colours.tobytes())
    return image


def test_masks_keep_their_indices(indices):
    painted = with_palette(INDICES, RGB[0, :4])
    files = [
        pnm(INDICES, 3), pnm(INDICES, 200), pnm(INDICES, 1000), pnm(np.dstack([INDICES] * 3), 3),
        f"P2 37 21 3 {' '.join(map(str, INDICES.ravel()))}".encode(),
        *(grey_png(INDICES, bits) for bits in (2, 4, 8)),
        *(raw_tiff(packed_rows(INDICES, bits).tobytes(), bits, white) for bits in (2, 4, 8) for white in (0, 1)),
        *(tiff(INDICES.astype(dtype), compression="lzw") for dtype in ("i1", "u2", "i4", "u8", "f4")),
        tiff(INDICES.astype("u2"), photometric="miniswhite"),
        *(encoded(painted, kind) for kind in ("PNG", "TIFF", "BMP", "GIF")),
        *(encoded(INDICES, kind, lossless=True) for kind in ("BMP", "GIF", "WEBP", "JPEG2000")),
        bmp(INDICES, 4, range(16)), bmp(INDICES, 4, range(0, 256, 17)),
        imagecodecs.png_encode(np.dstack([INDICES.astype("u2")] * 3)),
        imagecodecs.jpeg2k_encode(INDICES, level=0, bitspersample=2),
        imagecodecs.jpeg2k_encode(INDICES.astype("u2"), level=0, bitspersample=12),
    ]  # fmt: skip
    for number, data in enumerate(files):
        assert np.array_equal(indices(data), INDICES), number
    binary = INDICES % 2
    for data in (grey_png(binary, 1), tiff(binary.astype(bool)), bmp(binary, 8, [0, 255]), bmp(binary, 1, [0, 255])):
        assert np.array_equal(indices(data), binary)
    sparse = np.uint8([0, 7, 21, 255])[INDICES]
    assert np.array_equal(indices(encoded(sparse, "GIF")), sparse)


@pytest.mark.slow
def test_masks_of_wide_indices(indices):
    for dtype, step in (("uint16", 1000), ("int16", -1)):
        with pytest.raises(ak.SampleError, match=f'pass dtype="{dtype}"'):
            indices(data := tiff(values := INDICES.astype("i4") * step))
        assert np.array_equal(indices(data, dtype=dtype), values)
    with pytest.raises(ak.SampleError, match="its values reach 300000, which uint16 cannot hold; read it with"):
        indices(tiff(INDICES.astype("i4") * 100_000), dtype="uint16")
    with pytest.raises(ak.SampleError, match="not all whole numbers"):
        indices(tiff(INDICES / np.float32(2)))
    with pytest.raises(ak.SampleError, match="only in its alpha band"):
        indices(encoded(np.dstack([0 * RGB, INDICES])))


def test_a_bmp_with_a_short_palette_of_greys(decode):
    assert_near(decode(bmp(INDICES % 2, 8, [0, 255]))[..., 0], INDICES % 2 * 255, 0)
    assert_near(decode(bmp(INDICES, 4, range(16)))[..., 0], INDICES, 0)


def with_xmp(kind, xmp, **options):
    if kind == "PNG":
        data = encoded(RGB, **options)
        return data[:-12] + chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(xmp)) + data[-12:]
    if kind == "TIFF":
        return encoded(RGB, kind, tiffinfo={700: xmp, **options.get("exif", {})})
    if kind == "planar TIFF":
        tags = [(700, "B", len(xmp), xmp), *((tag, "H", 1, value) for tag, value in options.get("exif", {}).items())]
        return tiff(RGB, photometric="rgb", planarconfig="separate", extratags=tags)
    return encoded(RGB, kind, xmp=xmp, **options)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "planar TIFF", "AVIF"])
def test_xmp_orientation(decode, kind):
    stored = decode(with_xmp(kind, b"<x/>"))
    spellings = '<r tiff:Orientation="{}"/>', "<tiff:Orientation>{}</tiff:Orientation>", "<r tiff:Orientation='{}'/>"
    for turn in range(1, 9):
        data, image = with_xmp(kind, spellings[turn % 3].format(turn).encode()), Image.fromarray(stored)
        image.getexif()[0x0112] = turn
        assert_near(decode(data), np.asarray(ImageOps.exif_transpose(image)), 0)
        assert_near(decode(data, adjust_orientation=False), stored, 0)
    (exif := Image.Exif())[0x0112] = 3
    assert_near(decode(with_xmp(kind, b'<r tiff:Orientation="6"/>', exif=exif)), stored[::-1, ::-1], 0)


def test_a_valid_file_is_not_called_damaged(decode):
    (texts := PngImagePlugin.PngInfo()).add_text("workflow", "x" * 3_000_000, zip=True)
    assert_near(decode(encoded(RGB, pnginfo=texts, icc_profile=bytes(3_000_000))), RGB, 0)
    with pytest.raises(ak.SampleError, match="it is in the HEIF format, which cannot be decoded; convert it"):
        decode(b"\0\0\0\x18ftypheic" + bytes(100))
    with pytest.raises(ak.SampleError, match="photometric interpretation, CFA, is not supported"):
        decode(raw_tiff(INDICES.tobytes(), 8, 32803))


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"planarconfig": "separate"}])
def test_a_tiff_that_is_cut_off(decode, options):
    with pytest.raises(ak.SampleError, match=r"cut off|cannot be decoded"):
        decode(tiff(RGB, photometric="rgb", **options)[:-500])


def test_a_child_forked_while_a_tiff_is_read_does_not_hang(decode):
    """A thread stands where a worker can: in the locks that Python 3.11 gives tifffile's lazy attributes."""
    decode(data := tiff(RGB, photometric="rgb", planarconfig="separate", compression="lzw"))
    kinds = tifffile.TiffPage, tifffile.TiffFile
    locks = [each.lock for kind in kinds for each in vars(kind).values() if hasattr(each, "lock")]
    held, done = threading.Event(), threading.Event()

    def hold():
        with contextlib.ExitStack() as stack:
            for lock in locks:
                stack.enter_context(lock)
            held.set()
            done.wait()

    (thread := threading.Thread(target=hold)).start()
    held.wait()
    try:
        assert true_in_child(lambda: np.array_equal(decode(data), RGB))
    finally:
        done.set()
        thread.join()


def test_rocals_size_policies(decode):
    limits = {"max_decoded_width": 10, "max_decoded_height": 10}
    assert decode(encoded(RGB), decode_size_policy=types.USER_GIVEN_SIZE, **limits).shape == (6, 10, 3)
    for most, expected in [(20, (12, 20)), (22, (12, 20)), (23, (14, 23)), (39, (23, 38)), (999, (24, 40))]:
        small, room = encoded(np.zeros((12, 20, 3), "u1")), dict.fromkeys(limits, most)
        assert decode(small, decode_size_policy=types.USER_GIVEN_SIZE, **room).shape[:2] == expected
        assert decode(small, decode_size_policy=types.USER_GIVEN_SIZE_ORIG, **room).shape[:2] == (12, 20)
    assert decode(encoded(RGB), decode_size_policy=types.MAX_SIZE, **limits).shape == RGB.shape
    with pytest.raises(ValueError, match="MOST_FREQUENT_SIZE is not supported"):
        decode(b"", decode_size_policy=types.MOST_FREQUENT_SIZE)
