"""Our JPEG kernel gives Pillow's bytes or declines, and stays within its buffers whatever it is given.

Every window here is decoded in three ways, which must agree: plainly, while noting a record, and from that record.
"""

import io
import itertools
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.arrays import assert_same_bytes, noise
from tests.kernels.jpeg_kernels import GuardedKernels
from tests.pipelines import photo


@pytest.fixture(scope="module")
def decode():
    return GuardedKernels().decode_every_way


def encode(image, **options):
    image.save(data := io.BytesIO(), "JPEG", **options)
    return data.getvalue()


def pillow(data):
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))


@settings(max_examples=400)
@given(data=st.data())
def test_any_window_equals_pillow(decode, data):
    rng = np.random.default_rng(data.draw(st.integers(0, 2**32)))
    height, width = rng.integers(1, 70), rng.integers(5, 70)
    height, width = (height, width) if rng.random() < 0.8 else (4 * height, 4 * width)
    pixels = noise((height, width, 3), "uint8", int(rng.integers(99)))
    image = [photo(width, height), Image.fromarray(pixels), Image.fromarray(pixels // 128 * 255)][rng.integers(3)]
    sampling = data.draw(st.sampled_from([0, 1, 2, "grey", "4:4:0"]))
    jpeg = encode(
        image.convert("L") if sampling == "grey" else image, subsampling=1 if isinstance(sampling, str) else sampling,
        quality=data.draw(st.sampled_from([3, 50, 90, 100])), optimize=bool(height * width < 5000 and rng.integers(2)),
        restart_marker_blocks=data.draw(st.sampled_from([0, 0, 1, 7])),
    )  # fmt: skip
    if sampling == "4:4:0":  # Pillow cannot write it, but 4:2:2 with its sides swapped has as many blocks
        at, (height, width) = jpeg.index(b"\xff\xc0") + 5, (width, height)
        jpeg = jpeg[:at] + jpeg[at + 2 : at + 4] + jpeg[at : at + 2] + b"\3\1\x12" + jpeg[at + 7 :]
    expected = pillow(jpeg)
    for _ in range(4):
        (top, bottom), (left, right) = (np.sort(rng.choice(side + 1, 2, replace=False)) for side in (height, width))
        for window in (
            (top, left, bottom - top, right - left),
            (top, left, height - top, width - left),
            (0, 0, height, width),
        ):
            result = decode(jpeg, *window, bgr=(bgr := bool(rng.integers(2))))
            if width > 4:
                assert_same_bytes(
                    result, expected[window[0] :, window[1] :][: window[2], : window[3], :: -1 if bgr else 1]
                )


def test_real_photos(decode, shared):
    for path in sorted((shared / "samples" / "photos").glob("*/*.jpg")):
        expected = pillow(path.read_bytes())
        top, left = expected.shape[0] - 270, expected.shape[1] // 7
        assert_same_bytes(decode(path.read_bytes(), top, left, 270, 333), expected[top:, left : left + 333])


@pytest.mark.parametrize(
    ("mode", "options"), [("RGB", {"progressive": True}), ("RGB", {"keep_rgb": True}), ("CMYK", {})]
)
def test_declines_other_kinds(decode, mode, options):
    assert decode(encode(photo(20, 20).convert(mode), **options), 0, 0, 20, 20) is None


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"optimize": True, "subsampling": 0}, {"restart_marker_blocks": 2}])
def test_damage_is_declined_or_gives_pillows_pixels(decode, options):
    jpeg, rng = encode(photo(70, 50), quality=95, **options), np.random.default_rng(0)
    assert decode(jpeg, 1, 0, 50, 70) is None  # a window that is not in the image
    for window in ((30, 40, 20, 30), (0, 0, 8, 8)):
        assert all(decode(jpeg[:length], *window) is None for length in range(len(jpeg)))
    declined, sides = 0, slice(at := jpeg.index(b"\xff\xc0") + 5, at + 4)
    for trial in range(2500):
        damaged = np.frombuffer(jpeg, np.uint8).copy()
        places = rng.integers(700 if trial % 2 else len(jpeg), size=1 + trial % 5)  # the header, half of the time
        damaged[places] = rng.integers(256, size=len(places))
        if (result := decode(damaged.tobytes(), 17, 33, 33, 37)) is None:
            declined += 1
        elif damaged[sides].tobytes() == jpeg[sides]:  # or Pillow may have to fill in a huge image
            assert_same_bytes(result, pillow(damaged.tobytes())[17:, 33:])
    assert 250 < declined < 2250
    assert_same_bytes(decode(jpeg, 0, 0, 50, 70), pillow(jpeg))  # the tables that are kept came to no harm


def segment(marker, *content):
    return bytes([0xFF, marker, *(len(content) + 2).to_bytes(2), *content])


# The blocks across and down an MCU, of luma and of both colours, in every way that libjpeg takes.
SAMPLINGS = [
    (luma, chroma)
    for luma, chroma in itertools.product(itertools.product(range(1, 5), repeat=2), repeat=2)
    if not np.remainder(luma, chroma).any() and np.prod(luma) + 2 * np.prod(chroma) <= 10
]


def sampled(rng, luma, chroma):
    """A JPEG with those blocks across and down an MCU, and its sides. It is a grey one's scan under another header."""
    height, width = (rng.integers(5, 80, 2) * rng.choice([1, 1, 4], 2)).tolist()
    count = -(-width // (8 * luma[0])) * -(-height // (8 * luma[1]))
    components, interval = np.repeat(range(3), np.prod([luma, chroma, chroma], axis=1)), int(rng.choice([0, 3]))
    levels, blocks = np.zeros(3, int), []
    for number in range(count):
        levels *= not interval or number % interval != 0
        for component in components:
            levels[component], texture = rng.integers(-30, 30), rng.integers(30, size=(8, 8))
            blocks.append(128 + levels.sum() + texture - texture[::-1, ::-1])  # so DC changes as the component's does
    grey = Image.fromarray(np.hstack(blocks).astype(np.uint8))
    jpeg = encode(grey, qtables=[[2] * 64], restart_marker_blocks=interval * len(components))
    frame, scan = jpeg.index(b"\xff\xc0"), jpeg.index(b"\xff\xda")
    planes = [byte for name, (x, y) in enumerate([luma, chroma, chroma], 1) for byte in (name, 16 * x + y, 0)]
    header = segment(0xC0, 8, *height.to_bytes(2), *width.to_bytes(2), 3, *planes) + jpeg[frame + 13 : scan]
    header += segment(0xDD, 0, interval) + segment(0xDA, 3, 1, 0, 2, 0, 3, 0, 0, 63, 0)
    return jpeg[:frame] + header + jpeg[scan + 10 :], (height, width)


def test_declines_the_rarer_samplings(decode):
    for luma, chroma in SAMPLINGS:
        jpeg, sides = sampled(np.random.default_rng(0), luma, chroma)
        if max(luma) <= 2 and chroma == (1, 1):
            assert_same_bytes(decode(jpeg, 0, 0, *sides), pillow(jpeg))
        else:
            assert decode(jpeg, 0, 0, *sides) is None


def of_coefficients(blocks, step=1):
    """A grey JPEG of one row of 8x8 `blocks`, whose every quantizer is `step`. Each symbol is its own code."""

    def symbol(zeros, value):
        size = abs(value).bit_length()
        return f"{zeros:04b}{size:04b}" + (f"{value if value > 0 else value + 2**size - 1:0{size}b}" if size else "")

    order = sorted(np.ndindex(8, 8), key=lambda cell: (sum(cell), cell[0] if sum(cell) % 2 else cell[1]))
    bits, level = "", 0
    for block in blocks:
        first, *others = (int(block[cell]) for cell in order)
        bits, level, zeros = bits + symbol(0, first - level), first, 0
        for value in others:
            if value:
                bits += symbol(15, 0) * (zeros // 16) + symbol(zeros % 16, value)
            zeros = 0 if value else zeros + 1
        bits += symbol(0, 0) if zeros else ""
    bits += "1" * (-len(bits) % 8)
    frame = segment(0xC0, 8, 0, 8, *(8 * len(blocks)).to_bytes(2), 1, 1, 0x11, 0)
    dc, ac = (segment(0xC4, kind, *[0] * 7, count, *[0] * 8, *range(count)) for kind, count in ((0, 16), (0x10, 255)))
    scan = segment(0xDA, 1, 1, 0, 0, 63, 0) + int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\0")
    return b"\xff\xd8" + segment(0xDB, 0, *[step] * 64) + frame + dc + ac + scan + b"\xff\xd9"


@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize(
    "cells",
    [
        {(0, 0): 9000},  # libjpeg-turbo's short cut for flat columns wraps round
        {(0, 0): -9000},
        {(1, 0): 30_000, (1, 1): -25_000},  # the first pass saturates
        {(0, 0): 5000, (0, 4): 5000},  # the second pass adds these two in 16 bits
        {(0, 1): 5000, (0, 5): 5000},
        {(3, 2): 20_000, (7, 2): 20_000},  # and so does the first
    ],
)
def test_declines_coefficients_that_overflow_in_libjpeg(decode, cells, place):
    blocks = np.zeros((3, 8, 8), int)
    for cell, value in cells.items():
        blocks[place][cell] = value
    assert decode(of_coefficients(blocks), 0, 0, 8, 24) is None
    assert_same_bytes(decode(jpeg := of_coefficients(blocks // 20), 0, 0, 8, 24), pillow(jpeg))


def test_declines_a_level_that_drifts_too_far_before_the_window(decode):
    blocks = np.zeros((10, 8, 8), int)
    blocks[:, 0, 0] = 1000 * np.arange(10)
    assert decode(of_coefficients(blocks), 0, 72, 8, 8) is None


def test_large_coefficients_are_declined_or_give_pillows_pixels(decode):
    rng, accepted = np.random.default_rng(0), 0
    for _ in range(1500):
        block, most = np.zeros((1, 8, 8), int), 2 ** rng.integers(9, 16)
        places = rng.integers(63, size=rng.choice([1, 2, 3, 20]))
        block.flat[places] = rng.integers(-most + 1, most, len(places)).clip(-16_383, 16_383)
        if (result := decode(jpeg := of_coefficients(block, rng.choice([1, 1, 2, 255])), 0, 0, 8, 8)) is not None:
            accepted += 1
            assert_same_bytes(result, pillow(jpeg))
    assert 300 < accepted < 1200


@pytest.mark.parametrize("quality", [1, 10, 50, 100])
def test_accepts_the_harshest_pictures(decode, quality):
    """Each of the 64 waves of the DCT in black and white, its negative, and every pattern of stripes."""
    waves = np.cos(np.outer(range(8), np.arange(0.5, 8)) * np.pi / 8)
    signs = np.einsum("ay,bx->yabx", waves, waves).reshape(8, -1) > 0
    stripes = np.unpackbits(np.arange(256, dtype=np.uint8)[None], axis=0).repeat(8, axis=1)
    grey = np.hstack([signs, ~signs, stripes, np.tile(stripes[:, ::8].T.reshape(-1), (8, 1))]).astype(np.uint8) * 255
    for channels in ([grey] * 3, [grey, grey, ~grey], [grey, ~grey, ~grey]):
        jpeg = encode(Image.fromarray(np.dstack(channels)), quality=quality, subsampling=0)
        assert_same_bytes(decode(jpeg, 0, 0, *grey.shape), pillow(jpeg))


@pytest.mark.parametrize("restarts", [0, 2])
@pytest.mark.parametrize("marker", [0x02, 0xC0, 0xC4, 0xD8, 0xDA, 0xDB, 0xF5])
def test_declines_a_stray_marker_below_the_window(decode, restarts, marker):
    jpeg = encode(photo(64, 64), restart_marker_blocks=restarts)
    damaged = jpeg[:-12] + bytes([0xFF, marker, 0, 5, 0xEE, 0xEE, 0xEE]) + jpeg[-12:]
    with pytest.raises(OSError, match="broken data stream"):
        pillow(damaged)
    assert decode(damaged, 0, 0, 8, 8) is None


@pytest.mark.parametrize(
    "damage",
    [
        lambda jpeg: b"\xff\xd7" + jpeg[2:],
        lambda jpeg: jpeg.replace(b"\x08\0\x40\0\x40", b"\x08\xff\xdd\0\x40"),  # higher than libjpeg's limit
        lambda jpeg: jpeg[:-2] + b"\0\xd9",
        lambda jpeg: jpeg.replace(b"\xff\xd0", b"\xff\xd1"),
        lambda jpeg: jpeg.replace(b"\xff\xd0", b""),
        lambda jpeg: jpeg.replace(b"\xff\xd0", b"\xff\xff\0\xff\xd0"),
        lambda jpeg: jpeg[: (at := jpeg.index(b"\xff\xd2")) - 20] + jpeg[at:],  # the window's data runs out
    ],
)
def test_declines_damaged_structure(decode, damage):
    assert decode(damage(encode(photo(64, 64), restart_marker_blocks=2)), 20, 0, 8, 8) is None


@pytest.mark.parametrize("restarts", [0, 2])
@pytest.mark.parametrize(
    "change",
    [
        lambda jpeg: jpeg + b"\xff\xd8 anything may follow",
        lambda jpeg: jpeg[:-2] + b"\xff\xd7\xff\xd9",
        lambda jpeg: re.sub(rb"(?=\xff[\xd0-\xd7\xd9])", b"\xff" * 40, jpeg),  # the standard's padding
        lambda jpeg: re.sub(rb"(?=\xff[\xd0-\xd7\xd9])", b"\0\xff\0" * 15, jpeg),  # surplus data
    ],
)
def test_accepts_what_writers_add(decode, restarts, change):
    jpeg = change(encode(photo(64, 64), restart_marker_blocks=restarts))
    for top in (0, 24, 56):
        assert_same_bytes(decode(jpeg, top, 0, 8, 64), pillow(jpeg)[top : top + 8])
