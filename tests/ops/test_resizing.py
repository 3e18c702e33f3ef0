import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

import arraykit as ak
from arraykit import types
from tests.arrays import VIEWS, assert_same_bytes, host, noise, view_of

SIDES = st.integers(1, 40) | st.sampled_from([64, 65, 150])


def oracle(images, size, antialias):
    """Plane by plane in float, by Pillow or SciPy. NHWC in and out."""

    def one(plane):
        if antialias:
            return np.asarray(Image.fromarray(plane.astype("f4")).resize(size[::-1], Image.BILINEAR))
        axes = [(np.arange(new) + 0.5) * old / new - 0.5 for old, new in zip(plane.shape, size, strict=True)]
        return ndimage.map_coordinates(plane.astype("f8"), np.meshgrid(*axes, indexing="ij"), order=1, mode="nearest")

    return np.array([np.stack([one(image[..., c]) for c in range(image.shape[-1])], -1) for image in images])


@pytest.mark.parametrize(
    ("dtype", "channels", "layout"),
    [
        ("uint8", 3, "NHWC"), ("uint8", 1, "NHWC"), ("uint8", 3, "NCHW"), ("uint16", 2, "NHWC"),
        ("float32", 4, "NHWC"), ("float16", 1, "NCHW"),
    ],
)  # fmt: skip
@given(data=st.data())
def test_matches_pillow_and_scipy(xp, unpooled, dtype, channels, layout, data):
    images = noise((data.draw(st.integers(1, 2)), data.draw(SIDES), data.draw(SIDES), channels), dtype)
    size, antialias = (data.draw(SIDES), data.draw(SIDES)), data.draw(st.booleans())
    order = (0, 3, 1, 2) if layout == "NCHW" else (0, 1, 2, 3)
    expected = oracle(images, size, antialias).transpose(order)
    out_view = data.draw(st.sampled_from([None, *VIEWS]))
    out = out_view and view_of(xp, np.zeros(expected.shape, dtype), out_view)
    source = view_of(xp, np.ascontiguousarray(images.transpose(order)), data.draw(st.sampled_from(VIEWS)))

    result = ak.resize(source, size, antialias=antialias, input_layout=layout, out=out)

    assert result.dtype == dtype and (out is None or result is out)
    slack = {"uint8": 0.501, "uint16": 0.55, "float32": 2e-4, "float16": 0.07}[dtype]
    np.testing.assert_allclose(host(result).astype("f8"), expected, rtol=0, atol=slack)


@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ((375, 500), (224, 224)),
        ((900, 1201), (100, 130)),  # CUDA needs several strips a tile
        ((700, 2000), (5, 70)),  # no strip fits
        ((50, 60), (300, 333)),
    ],
)
def test_within_one_level_of_pillow_on_bytes(xp, unpooled, shape, size):
    image = noise((*shape, 3), "uint8")
    expected = np.asarray(Image.fromarray(image).resize(size[::-1], Image.BILINEAR))
    assert np.abs(host(ak.resize(xp.asarray(image), size)).astype(int) - expected).max() <= 1


def test_same_size_changes_nothing_and_nan_does_not_spread(xp):
    image = noise((20, 70, 4), "float32")
    image[5, 5] = np.nan
    np.testing.assert_array_equal(host(ak.resize(xp.asarray(image), (20, 70))), image)


@pytest.mark.slow
def test_float_output_is_not_rounded_first(xp):
    images = noise((1, 4, 20, 30), "uint8")
    result = ak.ops.apply(
        "resize", xp.asarray(images), input_layout="NCHW", resize_width=7, resize_height=9, output_dtype=types.FLOAT
    )
    np.testing.assert_allclose(host(result), oracle(images.transpose(0, 2, 3, 1), (9, 7), True), atol=2e-4)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"resize_width": 50}, (38, 50)),  # 37.5 rounds up
        ({"resize_height": 30}, (30, 40)),
        ({"resize_width": 50, "scaling_mode": types.SCALING_MODE_STRETCH}, (75, 50)),
        ({"resize_width": 50, "resize_height": 60, "max_size": [40, 70]}, (60, 40)),
        ({"resize_width": 50, "resize_height": 60, "scaling_mode": types.SCALING_MODE_NOT_SMALLER}, (60, 80)),
        ({"resize_width": 40, "resize_height": 60, "scaling_mode": types.SCALING_MODE_NOT_LARGER}, (30, 40)),
        ({"resize_shorter": 30}, (30, 40)),
        ({"resize_shorter": 60, "max_size": [40]}, (30, 40)),
        ({"resize_longer": 20}, (15, 20)),
    ],
)
def test_scaling_modes(arguments, expected):
    images = noise((1, 75, 100, 3), "uint8")
    assert_same_bytes(ak.ops.apply("resize", images, **arguments), ak.resize(images, expected))


@pytest.mark.parametrize(
    ("shape", "dtype", "arguments", "message"),
    [
        ((8, 8, 3), "u1", {"size": (224, 0)}, r"resize: size must be two positive integers.*got \(224, 0\)"),
        ((8, 8, 3), "u1", {"size": (10**9, 4)}, "up to 131,072"),
        ((8, 8, 3), "u1", {"interpolation": "area"}, "interpolation must be 'nearest' or .*, got 'area'"),
        ((5, 8, 8), "u1", {}, "one image of 8 channels"),
        ((8,), "u1", {}, "two dimensions"),
        ((0, 8, 3), "u1", {}, r"sides must be from 1.*got \(0, 8\)"),
        ((8, 8, 3), "i8", {}, "dtype must be one of.*got int64"),
    ],
)
def test_bad_arguments(xp, shape, dtype, arguments, message):
    with pytest.raises(ValueError, match=message):
        ak.resize(xp.zeros(shape, dtype), **{"size": (4, 4), **arguments})
