"""Our JPEG kernel gives Pillow's bytes or declines, and stays within its buffers whatever it is given."""

import ctypes
import io
import mmap

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from arraykit.kernels.cpu.jpeg.decode import decode_windows
from arraykit.kernels.cpu.jpeg.header import TABLES_BYTES
from tests.arrays import assert_same_bytes, noise
from tests.pipelines import photo

ROOM = 2 << 20


@pytest.fixture(scope="module")
def decode():
    """Data and result each end at a page that cannot be touched."""
    tables, (source, target) = (
        np.zeros(TABLES_BYTES, np.uint8),
        (np.frombuffer(mmap.mmap(-1, 2 * ROOM), np.uint8) for _ in range(2)),
    )
    for memory in (source, target):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + ROOM), ctypes.c_size_t(ROOM), 0) == 0

    def decode(data, top, left, height, width, bgr=False):
        held, out = source[ROOM - len(data) : ROOM], target[ROOM - height * width * 3 : ROOM]
        held[:] = np.frombuffer(data, np.uint8)
        request = np.array([held.ctypes.data, len(data), top, left, height, width, out.ctypes.data, -1])
        decode_windows()(request.ctypes.data, 1, tables.ctypes.data, bgr)
        return out.reshape(height, width, 3).copy() if request[-1] else None

    return decode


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


@pytest.mark.parametrize("options", [{}, {"optimize": True, "subsampling": 0}, {"restart_marker_blocks": 2}])
def test_damage_is_declined_or_harmless(decode, options):
    jpeg, rng = encode(photo(70, 50), quality=95, **options), np.random.default_rng(0)
    assert decode(jpeg, 1, 0, 50, 70) is None  # a window that is not in the image
    assert all(decode(jpeg[:length], 30, 40, 20, 30) is None for length in range(len(jpeg) - 3))
    declined = 0
    for trial in range(20_000):
        damaged = np.frombuffer(jpeg, np.uint8).copy()
        places = rng.integers(700 if trial % 2 else len(jpeg), size=1 + trial % 5)  # the header, half of the time
        damaged[places] = rng.integers(256, size=len(places))
        declined += decode(damaged.tobytes(), 17, 33, 33, 37) is None
    assert 2000 < declined < 20_000
    assert_same_bytes(decode(jpeg, 0, 0, 50, 70), pillow(jpeg))  # the tables that are kept came to no harm
