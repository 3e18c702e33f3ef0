"""Decoding on the GPU gives Pillow's bytes, and stays within its buffers whatever a file or its index says."""

import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from arraykit import types
from arraykit.columns import PATH, Table
from arraykit.formats.decoders import ImageDecoder
from arraykit.kernels.cpu.jpeg.record import ENTRIES, TAIL_BYTES
from arraykit.kernels.jpeg import SEGMENTS_AT
from arraykit.ops.core.samples import Buffer, Placement, Windows
from arraykit.sources.randomness import Keys
from arraykit.tasks import TaskList, even_chunks
from tests.arrays import assert_same_bytes, noise
from tests.kernels.test_jpeg import SAMPLINGS, encode, of_coefficients, sampled
from tests.pipelines import photo

GUARD = 0xC3


def run(tasks, count):
    TaskList(tasks, even_chunks(count, 3)).run()


def probed(files):
    table = Table(len(files))
    table.add(PATH, map(str, range(len(files))))
    for row, data in enumerate(files):
        table.set_bytes(row, data)
    run(ImageDecoder().probe(table, None), table.count)
    return table


class Decoded:
    """What the engine does with a batch, in memory that ends where it must. A window is in the upright image."""

    def __init__(self, cupy, files, windows, *, spoil_record=None, spoil_staged=None, whole=False, **arguments):
        table, count = probed(files), len(files)
        assert not table.errors
        loader = ImageDecoder(device="gpu", **arguments).loader(0, whole=whole, stream=cupy.cuda.Stream.null)
        loading = loader(table, Keys(0, 0, np.arange(count)))
        corners, shapes = np.zeros_like(loading.shapes), loading.shapes.copy()
        corners[:, :2], shapes[:, :2] = np.array(windows)[:, :2], np.array(windows)[:, 2:]
        loading.narrow(Windows.unflipped(corners, shapes))
        placement = Placement.packed(np.dtype("uint8"), loading.shapes)

        self.failures = {}
        self.room = room = loading.reserve()
        memory = np.full(room + 64, GUARD, np.uint8)
        indexing, staging = loading.tasks(placement, Buffer.of(memory), self.failures)
        run([indexing], count)
        for address, _, size in loading._records.tolist() if spoil_record else ():
            first = (address - staging.owner.ctypes.data) // 8
            spoil_record(staging.owner[first + ENTRIES // 8 : first + (size - TAIL_BYTES) // 8])
        run([staging], count)
        assert (memory[room:] == GUARD).all()
        for image in loading._images if spoil_staged else ():
            spoil_staged(memory[image["data"] :][: image["nbytes"]])
        self.staged_bytes = loading.staged_bytes()

        with cupy.cuda.using_allocator(None):
            uploaded = cupy.asarray(memory[:room])
            target = cupy.asarray(np.full(placement.ends[-1], GUARD, np.uint8))
            scratch = []
            while loading.needs_host() or not scratch:
                if loading.needs_host():
                    run(loading.host_tasks(self.failures), count)
                    uploaded.set(memory[:room])
                scratch.append(None)
                loading.unpack(
                    uploaded.data, placement, target, lambda n: scratch.append(cupy.empty(n, np.uint8)) or scratch[-1]
                )
                result = target.get()
        self.pixels = placement.samples(Buffer.of(result), 0, count)
        self.on_gpu = ~loading._by_host
        for row in np.flatnonzero(self.on_gpu):
            assert (result[placement.offsets[row] + self.pixels[row].size : placement.ends[row]] == GUARD).all()


def pillow(data, window, mode="RGB"):
    top, left, height, width = window
    pixels = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB").convert(mode))
    return np.atleast_3d(pixels[top : top + height, left : left + width])


def any_jpeg(rng):
    """Of any sampling, quality, tables, restart interval and orientation; and its upright height and width."""
    height, width = rng.integers(5, 60, 2) * rng.choice([1, 1, 5], 2)
    pixels = noise((height, width, 3), "uint8", int(rng.integers(99)))
    image = [photo(width, height), Image.fromarray(pixels), Image.fromarray(pixels // 128 * 255)][rng.integers(3)]
    sampling, exif = [0, 1, 2, "grey", "4:4:0"][rng.integers(5)], Image.Exif()
    exif[0x0112] = turn = int(rng.choice([1, rng.integers(1, 9)]))
    jpeg = encode(
        image.convert("L") if sampling == "grey" else image, subsampling=1 if isinstance(sampling, str) else sampling,
        quality=int(rng.choice([3, 50, 90, 100])), optimize=bool(height * width < 5000 and rng.integers(2)),
        restart_marker_blocks=int(rng.choice([0, 0, 0, 1, 7, 16])), exif=exif,
    )  # fmt: skip
    if sampling == "4:4:0":  # Pillow cannot write it, but 4:2:2 with its sides swapped has as many blocks
        at, (height, width) = jpeg.index(b"\xff\xc0") + 5, (width, height)
        jpeg = jpeg[:at] + jpeg[at + 2 : at + 4] + jpeg[at : at + 2] + b"\3\1\x12" + jpeg[at + 7 :]
    return jpeg, (width, height) if turn > 4 else (height, width)


def any_window(rng, sides):
    """Each edge is often the image's own."""
    (top, bottom), (left, right) = (
        np.where(rng.random(2) < 0.3, (0, side), np.sort(rng.choice(side + 1, 2, replace=False))) for side in sides
    )
    return top, left, bottom - top, right - left


@pytest.mark.parametrize(
    ("color", "whole", "count"), [(types.RGB, False, 240), (types.BGR, True, 20), (types.GRAY, False, 20)]
)
def test_any_window_equals_pillow(cupy, color, whole, count):
    rng = np.random.default_rng(count + color)
    files, sides = zip(*(any_jpeg(rng) for _ in range(count)), strict=True)
    windows = [any_window(rng, each) for each in sides]
    found = Decoded(cupy, files, windows, whole=whole, output_type=color)
    assert found.on_gpu.all()
    for pixels, file, window in zip(found.pixels, files, windows, strict=True):
        expected = pillow(file, window, "L" if color == types.GRAY else "RGB")
        assert_same_bytes(pixels, expected[..., ::-1] if color == types.BGR else expected)


def test_every_sampling_equals_pillow(cupy):
    """Among them 4:1:1, 4:1:0, and the forms in which FFmpeg writes 4:4:4 and 4:2:2."""
    rng = np.random.default_rng(0)
    files, sides = zip(*(sampled(rng, *each) for each in SAMPLINGS * 5), strict=True)
    windows = [any_window(rng, each) for each in sides]
    found = Decoded(cupy, files, windows)
    assert found.on_gpu.all() and len(SAMPLINGS) > 20
    for pixels, file, window in zip(found.pixels, files, windows, strict=True):
        assert_same_bytes(pixels, pillow(file, window))


def test_small_windows_of_large_files_reserve_little_and_the_host_takes_any_excess(cupy):
    pixels = np.zeros((2000, 1000, 3), np.uint8)
    pixels[:64] = noise((64, 1000, 3), "uint8", 0)
    file = encode(Image.fromarray(pixels), quality=100)
    for window, on_gpu in ((900, 0, 64, 1000), True), ((0, 0, 64, 1000), False):
        found = Decoded(cupy, [file], [window])
        assert found.room < len(file) / 4 and found.on_gpu.tolist() == [on_gpu]
        assert_same_bytes(found.pixels[0], pillow(file, window))


def test_a_large_image_among_small_ones_takes_several_turns(cupy):
    files = [encode(photo(1100, 700), subsampling=0), *[encode(photo(8, 1))] * 15]
    windows = [(3, 5, 690, 1090), *[(0, 0, 1, 8)] * 15]
    found = Decoded(cupy, files, windows)
    assert found.on_gpu.all()
    for pixels, file, window in zip(found.pixels, files, windows, strict=True):
        assert_same_bytes(pixels, pillow(file, window))


def test_real_photos_upload_only_their_windows(cupy, shared):
    files = [path.read_bytes() for path in sorted((shared / "samples").glob("[pe]*/**/*.jpg"))[::3]]
    windows = [(150, 131, 90, 203)] * len(files)
    found = Decoded(cupy, files, windows)
    assert found.on_gpu.sum() > 10 and found.staged_bytes < sum(map(len, files)) / 5
    for pixels, file, window in zip(found.pixels, files, windows, strict=True):
        assert_same_bytes(pixels, pillow(file, window))


def test_the_host_takes_what_is_unusual(cupy):
    plain = encode(image := photo(30, 20), restart_marker_blocks=1)
    image.save(png := io.BytesIO(), "PNG")
    files = {
        png.getvalue(): False,
        plain: True,
        encode(image, progressive=True): False,
        encode(image, keep_rgb=True): False,
        encode(image.convert("CMYK")): False,
        plain + b"anything may follow": True,
        encode(photo(4, 20)): False,
        plain.replace(b"\xff\xd0", b"\xff\xff\xd0"): False,
    }
    found = Decoded(cupy, list(files), [(2, 1, 17, 3)] * len(files))
    assert found.on_gpu.tolist() == list(files.values())
    for pixels, file in zip(found.pixels, files, strict=True):
        assert_same_bytes(pixels, pillow(file, (2, 1, 17, 3)))


def test_coefficients_that_may_overflow_in_libjpeg_go_to_the_host(cupy):
    rng, files = np.random.default_rng(0), []
    for _ in range(300):
        block, most = np.zeros((1, 8, 8), int), 2 ** rng.integers(8, 15)
        places = rng.integers(63, size=rng.choice([1, 2, 3, 20]))
        block.flat[places] = rng.integers(-most + 1, most, len(places))
        files.append(of_coefficients(block, rng.choice([1, 1, 2, 255])))
    found = Decoded(cupy, files, [(0, 0, 8, 8)] * len(files))
    assert 40 < found.on_gpu.sum() < 200
    for pixels, file in zip(found.pixels, files, strict=True):
        assert_same_bytes(pixels, pillow(file, (0, 0, 8, 8)))


@pytest.mark.parametrize("options", [{}, {"optimize": True, "subsampling": 0}, {"restart_marker_blocks": 2}])
def test_a_damaged_file_is_an_error_or_gives_pillows_pixels(cupy, options):
    jpeg, rng, window = encode(photo(150, 30), quality=95, **options), np.random.default_rng(0), (7, 33, 23, 110)
    files, sides = [], slice(at := jpeg.index(b"\xff\xc0") + 5, at + 4)
    for trial in range(200):
        damaged = np.frombuffer(jpeg, np.uint8).copy()
        places = rng.integers(700 if trial % 2 else len(jpeg), size=1 + trial % 3)  # the header, half of the time
        damaged[places] = rng.integers(256, size=len(places))
        damaged[sides] = list(jpeg[sides])
        files.append(damaged.tobytes())
    errors = probed(files).errors
    files = [file for row, file in enumerate(files) if row not in errors]
    found = Decoded(cupy, files, [window] * len(files))
    assert 20 < found.on_gpu.sum() < len(files) - 20
    for row, file in enumerate(files):
        if row not in found.failures:
            assert_same_bytes(found.pixels[row], pillow(file, window))


@pytest.mark.parametrize("part", ["record", "ascending record", "tables", "segments and data"])
def test_no_index_leads_out_of_bounds(cupy, part):
    """A record's checksum keeps such damage away, so any pixels will do. The emulated device checks accesses."""
    rng = np.random.default_rng(1)
    files, sides = zip(*(any_jpeg(rng) for _ in range(30)), strict=True)

    def scramble(values):
        places = rng.integers(len(values), size=rng.choice([1, len(values)]))
        values[places] = np.frombuffer(rng.bytes(len(places) * values.itemsize), values.dtype)

    def shuffle_positions(entries):
        end = entries[-1] & (1 << 28) - 1
        entries[:-1] = np.sort(rng.choice(end, len(entries) - 1, replace=False)) | rng.integers(1 << 35) << 28

    def spoil_data(data):
        scramble(data[SEGMENTS_AT:].view(np.uint8))
        data[-40:] = rng.choice([[0xFF, 0] * 20, [0xFF] * 40, [0] * 40])[: len(data[-40:])]

    spoil = {
        "record": {"spoil_record": scramble},
        "ascending record": {"spoil_record": shuffle_positions},
        "tables": {"spoil_staged": lambda data: scramble(data[:SEGMENTS_AT])},
        "segments and data": {"spoil_staged": spoil_data},
    }
    windows = [any_window(rng, each) for each in sides]
    found = Decoded(cupy, files, windows, **spoil[part])
    assert not found.on_gpu.all() and not found.failures
    for row in np.flatnonzero(~found.on_gpu):
        assert_same_bytes(found.pixels[row], pillow(files[row], windows[row]))
