import io
import shutil
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import arraykit as ak
from arraykit import fn, types
from arraykit.formats import jpeg_regions
from tests.arrays import assert_same_bytes, host
from tests.kernels.test_jpeg import of_coefficients
from tests.pipelines import decoding, photo, pillow, pipeline, samples, take


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


FORMATS = {
    "420.jpg": ("RGB", {}),
    "422.JPG": ("RGB", {"subsampling": 1}),
    "444.jpeg": ("RGB", {"subsampling": 0, "optimize": True}),
    "restarts.jpg": ("RGB", {"restart_marker_blocks": 2}),
    "rgb.jpg": ("RGB", {"keep_rgb": True}),
    "progressive.jpg": ("RGB", {"progressive": True}),
    "grey.jpg": ("L", {}),
    "cmyk.jpg": ("CMYK", {}),
    "png-inside.jpg": ("RGB", {"format": "PNG"}),
    "no-extension": ("RGB", {"format": "JPEG"}),
    "alpha.png": ("RGBA", {}),
    "grey-alpha.png": ("LA", {}),
    "palette.png": ("P", {"transparency": 3}),
    "bits.png": ("1", {}),
    "a.tif": ("RGB", {"compression": "tiff_lzw"}),
    "a.webp": ("RGB", {}),
    "a.bmp": ("RGB", {}),
    "a.ppm": ("RGB", {}),
    "a.pgm": ("L", {}),
    **{f"turned-{n}.jpg": ("RGB", {"exif": exif(n)}) for n in range(1, 9)},
    **{f"turned-{n}.{kind}": ("RGB", {"exif": exif(n)}) for n in (3, 6) for kind in ("png", "webp", "tiff")},
    "turned-progressive.jpg": ("RGB", {"exif": exif(8), "progressive": True}),
}


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    root = tmp_path_factory.mktemp("formats")
    for seed, (name, (mode, options)) in enumerate(FORMATS.items()):
        photo(53, 37, seed).convert(mode).save(root / name, **options)
    return root


@pytest.fixture(params=["with nvImageCodec", "without"])
def library(request, monkeypatch):
    if request.param == "without":
        monkeypatch.setattr(jpeg_regions, "codec_available", lambda: False)


@pytest.mark.parametrize("color", list(types.ColorFormat))
def test_every_format_equals_pillow(device, mixed, library, color):
    found = samples(decoding(device, mixed, 7, decoder={"output_type": color}))
    assert [name for name, _ in found] == sorted(FORMATS)
    for name, result in found:
        rgb = pillow(mixed / name)
        grey = pillow(mixed / name, "L")[..., None]
        assert_same_bytes(result, [rgb, rgb[..., ::-1], grey, rgb.transpose(2, 0, 1)][color])


def test_windows_equal_the_whole_image(mixed, library):
    def graph():
        files, _ = fn.readers.file(mixed)
        return fn.decoders.image_random_crop(files, random_area=[0.001, 1], random_aspect_ratio=[0.1, 10])

    for name, window in samples(take(pipeline("cpu", graph, len(FORMATS)), 6)):
        places = np.lib.stride_tricks.sliding_window_view(pillow(mixed / name), window.shape)
        assert (places == window).all(axis=(3, 4, 5)).any(), name


def test_orientation_can_be_ignored(mixed):
    for name, result in samples(
        decoding("cpu", mixed, reader={"file_filters": ["turned*"]}, decoder={"adjust_orientation": False})
    ):
        stored = photo(53, 37, list(FORMATS).index(name))
        assert result.shape == (37, 53, 3) and np.abs(result - np.asarray(stored, float)).mean() < 10


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize(
    "damaged", [b"Exif\0\0junk", b"Exif\0\0MM\0*\xff\xff\xff\0", b"Exif\0\0II*\0\x08\0\0\0\xff\xff"]
)
def test_damaged_exif_is_passed_over(tmp_path, damaged):
    for name in ("a.jpg", "a.png", "a.webp"):
        photo(30, 20).save(tmp_path / name, exif=damaged)
    for name, result in samples(decoding("cpu", tmp_path)):
        assert_same_bytes(result, np.asarray(Image.open(tmp_path / name)))


@pytest.mark.parametrize(("where", "launches"), [(None, 3), ("gpu", 3), ("mixed", 3), ("cpu", 1)])
def test_a_gpu_pipeline_decodes_there_unless_told_otherwise(softgpu, mixed, where, launches):
    pipe = decoding("cuda", mixed, len(FORMATS), decoder={"device": where}, exec_async=False)
    with softgpu.measure(kernels=False) as measured:
        batch = next(iter(pipe))
    assert measured.counters["launches"] == launches
    for name, result in samples([batch]):
        assert_same_bytes(result, pillow(mixed / name))


def test_a_file_that_the_gpu_declines_is_decoded_again_on_the_host(cupy, tmp_path):
    blocks = np.zeros((3, 8, 8), int)
    blocks[1, 0, 1] = blocks[1, 0, 5] = 5000  # libjpeg-turbo's sums overflow
    for number in range(12):
        (tmp_path / f"{number}.jpg").write_bytes(of_coefficients(blocks // (1 if number % 5 == 0 else 10 + number)))
    (tmp_path / "3.jpg").write_bytes(encoded("PNG", photo(9, 9)))
    for name, result in samples(take(decoding("cuda", tmp_path, 3, prefetch_queue_depth=3), 8)):
        assert_same_bytes(result, pillow(tmp_path / name))


def test_two_decoders_share_a_batch(device, mixed):
    def graph():
        files, _ = fn.readers.file(mixed)
        return [fn.decoders.image(files, device=where) for where in ("gpu", "cpu", "gpu")]

    batches = list(pipeline(device, graph, 16))
    for output in range(3):
        for name, result in samples(batches, output):
            assert_same_bytes(result, pillow(mixed / name))


@pytest.mark.parametrize("folder", ["exif", "formats", "coco/images"])
def test_real_files(shared, folder):
    root = shared / "samples" / folder
    found = samples(decoding("cpu", root))
    assert len(found) == sum(path.suffix != "" for path in root.iterdir())
    for name, result in found:
        assert_same_bytes(result, pillow(root / name))


def png(width, height, depth, color, rows, interlace=0):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", width, height, depth, color, 0, 0, interlace)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def test_sixteen_bits_are_scaled_and_interlacing_is_undone(tmp_path):
    values = np.array([[0, 257], [128 * 257, 65535]], np.uint16)
    for name in ("grey.png", "grey.tif", "grey.pgm"):
        Image.fromarray(values).save(tmp_path / name)
    rows = b"".join(b"\0" + np.repeat(row, 3).astype(">u2").tobytes() for row in values)
    (tmp_path / "rgb.png").write_bytes(png(2, 2, 16, 2, rows))
    (tmp_path / "interlaced.png").write_bytes(png(2, 2, 8, 0, bytes([0, 0, 0, 1, 0, 128, 255]), interlace=1))
    found = samples(decoding("cpu", tmp_path))
    assert len(found) == 5
    for name, result in found:
        assert (result == np.array([[0, 1], [128, 255]])[..., None]).all(), name


def test_random_windows_follow_their_ranges(tmp_path):
    ramp = np.stack([*np.mgrid[:200, :250], np.zeros((200, 250))], -1).astype(np.uint8)
    Image.fromarray(ramp).save(tmp_path / "a.bmp")
    (tmp_path / "list.txt").write_text("a.bmp 0\n" * 600)

    def windows(**arguments):
        pipe = pipeline(
            "cpu",
            lambda: fn.decoders.image_random_crop(fn.readers.file(file_list=tmp_path / "list.txt")[0], **arguments),
            50,
        )
        return np.array([[*window[0, 0, :2], *window.shape[:2]] for _, window in samples(pipe)]).T

    top, left, height, width = windows(random_area=[0.1, 0.3], random_aspect_ratio=[0.5, 2])
    area, ratio = height * width / (200 * 250), np.log2(width / height)
    for values, low, high in (
        (area, 0.1, 0.3),
        (ratio, -1, 1),
        (top / (200 - height), 0, 1),
        (left / (250 - width), 0, 1),
    ):
        np.testing.assert_allclose(
            np.quantile(values, [0, 0.25, 0.5, 0.75, 1]), np.linspace(low, high, 5), atol=0.07 * (high - low)
        )
    _, _, height, width = windows(random_area=[0.9, 1], random_aspect_ratio=[5, 6])  # no attempt can fit
    assert set(height) == {50} and set(width) == {250}


def test_a_maximum_size_shrinks_and_fixes_the_buffer(device, tmp_path):
    photo(100, 50).save(tmp_path / "large.png")
    photo(30, 20).save(tmp_path / "small.png")

    def graph():
        x = fn.decoders.image(fn.readers.file(tmp_path)[0], max_decoded_width=40, max_decoded_height=44)
        return x, fn.brightness_fixed(x)

    (batch,) = pipeline(device, graph, 2)
    (_, large), (_, small) = samples([batch])
    assert batch.outputs[0].shape == (2, 44, 40, 3) and batch.image_sizes.tolist() == [[50, 100], [20, 30]]
    assert np.abs(large - np.asarray(photo(100, 50).resize((40, 20), Image.BILINEAR), int)).max() <= 1
    assert_same_bytes(small, np.asarray(photo(30, 20)))
    assert_same_bytes(batch.outputs[1], batch.outputs[0])


def encoded(kind, image=None, **options):
    (image or photo(200, 200)).save(data := io.BytesIO(), kind, **options)
    return data.getvalue()


def with_size(jpeg, side):
    at = jpeg.index(b"\xff\xc0") + 5
    return jpeg[:at] + struct.pack(">HH", side, side) + jpeg[at + 4 :]


BAD_FILES = {
    "empty": (lambda: b"", "it is empty"),
    "text": (lambda: b"<html>404</html>", "it is not a JPEG, PNG"),
    "cut header": (lambda: encoded("JPEG")[:100], "header cannot be read|is cut off"),
    "cut below the window": (lambda: encoded("JPEG")[:-300], "truncated"),
    "cut progressive": (lambda: encoded("JPEG", progressive=True)[:-300], "truncated"),
    "cut png": (lambda: encoded("PNG")[:-3000], "truncated"),
    "absurd jpeg": (lambda: with_size(encoded("JPEG"), 60_000), "limit is 134,217,728"),
    "absurd png": (lambda: png(10**6, 10**6, 8, 2, b""), "limit of 134,217,728"),
    "floats": (lambda: encoded("TIFF", Image.new("F", (9, 9), 2.5)), "floats"),
}


@pytest.mark.parametrize("kind", BAD_FILES)
def test_a_bad_file_fails_its_own_batch(device, photos, tmp_path, kind):
    def graph():
        x = fn.decoders.image(fn.readers.file(tmp_path)[0])
        return fn.crop_mirror_normalize(x, crop=(8, 8), crop_pos_y=0, mirror=0, output_dtype=types.UINT8)

    shutil.copytree(photos, tmp_path, dirs_exist_ok=True)
    make, message = BAD_FILES[kind]
    (tmp_path / "b" / "04.jpg").write_bytes(make())
    batches = iter(pipeline(device, graph, prefetch_queue_depth=4))

    assert next(batches).names[0] == "a/00.jpg"
    with pytest.raises(ak.SampleError, match=f"{tmp_path}/b/04.jpg: .*({message})"):
        next(batches)
    assert next(batches).names[0] == "c/05.jpg"


def test_skipping(device, photos, tmp_path):
    shutil.copytree(photos, tmp_path, dirs_exist_ok=True)
    (tmp_path / "c" / "02.jpg").write_bytes(b"")
    (tmp_path / "c" / "05.jpg").write_bytes(encoded("PNG")[:-3000])  # fails only when it is decoded
    shard = {"shard_id": 1, "num_shards": 2}
    pipe = decoding(device, tmp_path, 2, reader=shard, on_error="skip", prefetch_queue_depth=5)

    first = next(iter(pipe))
    assert not first.substituted.any() and pipe.skipped == []
    batches = [first, *take(pipe, 5)]
    assert sorted(pipe.skipped) == ["c/02.jpg", "c/05.jpg"]
    assert [batch.substituted.tolist() for batch in batches[:3]] == [[False, False], [True, True], [False]]
    assert {name for batch in batches for name in batch.names} == {"b/04.jpg", "b/07.jpg", "c/08.jpg"}
    for name, result in samples(batches):
        assert_same_bytes(result, pillow(tmp_path / name))
    assert all(host(batch.labels).tolist() == ["abc".index(name[0]) for name in batch.names] for batch in batches)
    again = take(decoding(device, tmp_path, 2, reader=shard, on_error="skip", num_threads=1), 6)
    assert [batch.names for batch in again] == [batch.names for batch in batches]


def test_too_many_failures_in_a_row(tmp_path):
    (tmp_path / "a.jpg").write_bytes(b"no")
    with pytest.raises(RuntimeError, match=r"100 samples in a row.*a\.jpg"):
        decoding("cpu", tmp_path, 1, on_error="skip").run()
