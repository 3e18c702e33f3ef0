"""Records of the restart index: what they hold, what they spare the decoder, and that a wrong one does no harm."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from arraykit.kernels.cpu.jpeg.record import room_for
from tests.arrays import assert_same_bytes, noise
from tests.kernels.jpeg_kernels import GuardedKernels, entries_of
from tests.kernels.test_jpeg import encode, of_coefficients, pillow
from tests.pipelines import photo

SAMPLINGS = ["4:4:4", "4:2:2", "4:2:0", "4:4:0", "grey"]
POSITION = (1 << 28) - 1


@pytest.fixture(scope="module")
def kernels():
    return GuardedKernels()


def sampled(image, sampling, **options):
    if sampling == "grey":
        return encode(image.convert("L"), **options)
    if sampling != "4:4:0":
        return encode(image, subsampling=sampling, **options)
    # Pillow cannot write it, but 4:2:2 with its sides swapped has as many blocks.
    jpeg = encode(image.transpose(Image.Transpose.TRANSPOSE), subsampling="4:2:2", **options)
    at = jpeg.index(b"\xff\xc0") + 5
    return jpeg[:at] + jpeg[at + 2 : at + 4] + jpeg[at : at + 2] + b"\3\1\x12" + jpeg[at + 7 :]


def scan_start(jpeg):
    at = jpeg.index(b"\xff\xda") + 2
    return at + int.from_bytes(jpeg[at : at + 2])


def any_window(rng, height, width):
    (top, bottom), (left, right) = (np.sort(rng.choice(side + 1, 2, replace=False)) for side in (height, width))
    return top, left, bottom - top, right - left


def cut(pixels, top, left, height, width):
    return pixels[top : top + height, left : left + width]


@pytest.mark.parametrize("restarts", [0, 1, 5, 16, 53])
@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_a_window_needs_only_its_segments_and_equals_pillow(kernels, sampling, restarts):
    """The rows that a window does not touch are overwritten with markers, so the scan can no longer be read through."""
    rng = np.random.default_rng([SAMPLINGS.index(sampling), restarts])
    for trial in range(6):
        height, width = int(rng.integers(1, 90)), int(rng.integers(5, 900))
        image = Image.fromarray(noise((height, width, 3), "uint8", trial)) if trial % 3 == 0 else photo(width, height)
        jpeg = sampled(image, sampling, quality=[100, 30, 92][trial % 3], restart_marker_blocks=restarts)
        expected, record = pillow(jpeg), kernels.index(jpeg, room=room_for(height, width))
        down = 2 if sampling in ("4:2:0", "4:4:0") else 1
        rows, positions = -(-height // (8 * down)), entries_of(record) & POSITION
        starts = scan_start(jpeg) + positions[:: (len(positions) - 1) // rows] // 8
        for _ in range(12):
            window = top, _, high, _ = any_window(rng, height, width)
            first, last = max(top - down + 1, 0) // (8 * down), (min(top + high + down - 1, height) - 1) // (8 * down)
            ruined = np.frombuffer(jpeg, np.uint8).copy()
            ruined[starts[0] : starts[first]] = ruined[starts[last + 1] + 2 :] = 0xFF
            assert_same_bytes(kernels.decode(ruined.tobytes(), window, known=record)[0], cut(expected, *window))


def test_an_entry_has_the_position_and_the_level(kernels):
    """Each block here takes 8 bits for the size of its DC difference, that many more, and 8 for its end."""
    blocks = np.zeros((100, 8, 8), int)
    blocks[:, 0, 0] = -2 * np.arange(1, 101)
    entries = entries_of(kernels.index(of_coefficients(blocks)))
    assert (entries & POSITION).tolist() == [0, 48 * 18, 96 * 18, 100 * 18]
    assert (entries << 24 >> 52).tolist() == [0, -96, -192, 0]


def test_a_file_whose_codes_are_all_long(kernels):
    """Each symbol then takes the slow way, while the strands that have no segment must not get in its way."""
    jpeg = of_coefficients(np.zeros((150, 8, 8), int))
    for count in (16, 255):  # from codes of 8 bits to codes of 16, so that twice as many zeros make the same blocks
        jpeg = jpeg.replace(bytes([*[0] * 7, count, *[0] * 8, 0, 1]), bytes([*[0] * 15, count, 0, 1]))
    jpeg = jpeg[:-2] + bytes(300) + jpeg[-2:]
    assert_same_bytes(kernels.decode_every_way(jpeg, 0, 0, 8, 1200), pillow(jpeg))
    assert kernels.index(jpeg) is not None


def test_a_level_that_does_not_fit_an_entry_gets_no_record(kernels):
    blocks = np.zeros((50, 8, 8), int)
    blocks[47, 0, 0] = 2048
    jpeg = of_coefficients(blocks)
    assert kernels.index(jpeg) is None
    assert_same_bytes(kernels.decode_every_way(jpeg, 0, 384, 8, 16), pillow(jpeg)[:, 384:])


@pytest.mark.parametrize("restarts", [0, 3])
@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_any_entries_are_safe_to_follow(kernels, sampling, restarts):
    """Only a forger could get these past the checksum. The pixels may then be wrong, but nothing may be overrun."""
    rng = np.random.default_rng(0)
    jpeg = sampled(photo(500, 40), sampling, quality=95, restart_marker_blocks=restarts)
    record, bits = kernels.index(jpeg), 8 * (len(jpeg) - scan_start(jpeg))
    for trial in range(300):
        forged = record.copy()
        entries = entries_of(forged)
        entries[:] = rng.integers(-(2**63), 2**63, len(entries))
        if trial % 3:  # these pass for the file's own, also when they crowd at its very end
            least = 0 if trial % 3 == 1 else bits - 2 * len(entries)
            entries[:] = entries & ~POSITION | least + np.sort(rng.choice(bits + 1 - least, len(entries), False))
        window = any_window(rng, 40, 500)
        pixels, _ = kernels.decode(jpeg, window, known=forged)
        assert pixels is not None
        if not trial % 3:
            assert_same_bytes(pixels, cut(pillow(jpeg), *window))


def test_every_byte_of_a_file_is_in_its_key(kernels):
    jpeg = encode(photo(16, 16), comment=bytes(300)) + bytes(70)
    places = [*range(at := jpeg.index(bytes(300)), at + 300), *range(len(jpeg) - 70, len(jpeg))]
    files = [jpeg[:at] + bytes([bit]) + jpeg[at + 1 :] for at in places for bit in (1, 128)]
    files += [jpeg + bytes(more) for more in range(130)]
    keys = np.array([kernels.index(file)[:16].view(np.int64) for file in files])
    assert len(set(keys[:, 0])) == len(set(keys[:, 1])) == len(files)


def test_records_of_version_1_are_still_made(kernels):
    """Stored records are found only while keys, entries and checksums stay as they are."""
    folder = Path(__file__).parents[1] / "fixtures" / "jpeg-index-v1"
    made = b"".join(kernels.index(path.read_bytes()).tobytes() for path in sorted(folder.glob("*.jpg")))
    assert made == (folder / "v1.records").read_bytes()


def test_real_photos_take_little_room(kernels, shared):
    for path in sorted((shared / "samples" / "photos").glob("*/*.jpg")):
        Image.open(path).resize((500, 375)).save(data := io.BytesIO(), "JPEG", quality=95, subsampling=0)
        assert len(kernels.index(data.getvalue())) < 1600
