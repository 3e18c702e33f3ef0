import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import arraykit as ak
from tests.arrays import VIEWS, assert_same_bytes, cast, host, noise, view_of
from tests.marks import slow

MEAN, STD = [123.7, 116.3, 103.5, 50.0], [58.4, 57.1, 57.4, 0.5]


def oracle(images, crop, pos_x, pos_y, mirror, mean, std):
    """NHWC in and out."""
    results = []
    for image, x, y, flip in zip(images, pos_x, pos_y, mirror, strict=True):
        top = int(np.rint(np.float32(y) * np.float32(image.shape[0] - crop[0])))
        left = int(np.rint(np.float32(x) * np.float32(image.shape[1] - crop[1])))
        window = image[top : top + crop[0], left : left + crop[1]].astype(np.float32)
        results.append(((window[:, ::-1] if flip else window) - np.float32(mean)) * (1 / np.float32(std)))
    return np.stack(results)


def in_layout(images, layout):
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2)) if layout == "NCHW" else images


@pytest.mark.parametrize(
    ("source", "target", "channels"),
    [
        ("uint8", "float32", 3), ("uint8", "float16", 3), ("uint8", "uint8", 1), ("uint16", "bfloat16", 2),
        *slow(("float32", "int16", 4), ("float16", "float64", 1), ("float64", "int8", 4), ("int16", "uint16", 3)),
    ],
)  # fmt: skip
@given(data=st.data())
def test_matches_numpy(xp, unpooled, source, target, channels, data):
    count, height = data.draw(st.integers(1, 3)), data.draw(st.integers(1, 40))
    width = data.draw(st.sampled_from([1, 3, 15, 16, 17, 64, 130, 259, 530]))
    crop = data.draw(st.integers(1, height)), data.draw(st.integers(1, width) | st.just(width & -4 or 1))
    pos_x, pos_y, mirror = (
        data.draw(st.lists(kind, min_size=count, max_size=count))
        for kind in (st.floats(0, 1, width=32), st.floats(0, 1, width=32), st.booleans())
    )
    layouts = [data.draw(st.sampled_from(["NHWC", "NCHW"])) for _ in range(2)]
    images, mean, std = noise((count, height, width, channels), source), MEAN[:channels], STD[:channels]
    expected = in_layout(cast(oracle(images, crop, pos_x, pos_y, mirror, mean, std), target), layouts[1])
    out_view = data.draw(st.sampled_from([None, *VIEWS]))
    out = out_view and view_of(xp, np.zeros_like(expected), out_view)

    result = ak.crop_mirror_normalize(
        view_of(xp, in_layout(images, layouts[0]), data.draw(st.sampled_from(VIEWS))), crop,
        crop_pos_x=pos_x, crop_pos_y=pos_y, mirror=mirror, mean=mean, std=std,
        input_layout=layouts[0], output_layout=layouts[1], dtype=target, out=out,
    )  # fmt: skip

    assert isinstance(result, xp.ndarray) and (out is None or result is out)
    assert_same_bytes(result, expected)


def test_one_image_and_defaults(xp):
    image = noise((9, 11, 3), "uint8")
    assert_same_bytes(
        ak.crop_mirror_normalize(xp.asarray(image), (5, 5)), image[2:7, 3:8].transpose(2, 0, 1).astype("f4")
    )
    grey = ak.crop_mirror_normalize(xp.asarray(image[..., 0]), (5, 5), mirror=True, output_layout="NHWC", dtype="uint8")
    assert_same_bytes(grey, image[2:7, 7:2:-1, 0])
    assert ak.crop_mirror_normalize(xp.zeros((0, 9, 9, 3), "uint8"), (4, 5)).shape == (0, 3, 4, 5)


@pytest.mark.parametrize("shape", [(24, 210, 203, 3), (1, 1100, 1001, 3)])
def test_outputs_large_enough_for_threads_and_streaming_stores(shape):
    images, crop = noise(shape, "uint8"), (shape[1] - 3, shape[2] - 2)
    mirror = np.arange(shape[0]) % 2 == 0
    expected = oracle(images, crop, [0.5] * shape[0], [0.5] * shape[0], mirror, MEAN[:3], STD[:3])
    for layout in ("NCHW", "NHWC"):
        result = ak.crop_mirror_normalize(images, crop, mirror=mirror, mean=MEAN[:3], std=STD[:3], output_layout=layout)
        assert_same_bytes(result, in_layout(expected, layout))


def test_every_float16_converts_both_ways(xp):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16).reshape(256, 256)
    widened = ak.crop_mirror_normalize(xp.asarray(halves), (256, 256), output_layout="NHWC", dtype="float64")
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(host(widened), halves.astype("f8"))
    bits = (np.arange(1 << 16, dtype=np.uint32) << 16).reshape(256, 256)
    for low in (0, 0x0FFF, 0x1000, 0x1001, 0x3000, 0x8000, 0xF000):  # round the ties of both 16-bit floats
        floats = (bits | low).view(np.float32)
        for dtype in ("float16", "bfloat16"):
            result = ak.crop_mirror_normalize(xp.asarray(floats), (256, 256), output_layout="NHWC", dtype=dtype)
            with np.errstate(invalid="ignore"):
                np.testing.assert_array_equal(host(result).astype("f4"), cast(floats, dtype).astype("f4"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"crop": (4, 0)}, r"crop must be two positive integers.*got \(4, 0\)"),
        ({"crop": (4.5, 4)}, "crop must be two positive integers"),
        ({"crop": 4}, "crop must be two positive integers"),
        ({"crop": (9, 4)}, r"crop must fit in the images.*8 by 10, got \(9, 4\)"),
        ({"crop_pos_x": 1.5}, "crop_pos_x must be a number from 0 to 1, got 1.5"),
        ({"crop_pos_y": [0, float("nan"), 1]}, "crop_pos_y must be a number from 0 to 1, got nan"),
        ({"mirror": [1, 0]}, "mirror must be one number, or one for each of the 3 samples"),
        ({"mirror": [1, 0.5, 0]}, "mirror must be true or false, got 0.5"),
        ({"mean": [1, 2]}, "mean must have one value, or one for each of the 3 channels"),
        ({"std": [1, 0, 1]}, "std must be a positive number"),
        ({"dtype": "complex64"}, "dtype must be one of .*got 'complex64'"),
        ({"output_layout": "CHWN"}, "output_layout must be"),
        ({"input_layout": "NCHW", "crop": (2, 2)}, "right layout"),
    ],
)
def test_bad_arguments(xp, arguments, message):
    with pytest.raises(ValueError, match=message):
        ak.crop_mirror_normalize(xp.zeros((3, 8, 10, 3), "uint8"), **{"crop": (4, 4), **arguments})
