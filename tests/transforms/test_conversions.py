"""``Normalize`` and the conversions between dtypes."""

import numpy as np
import pytest
from PIL import Image

import arraykit as ak
from arraykit import transforms as T
from tests.arrays import host, noise

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def first_batch(data, transform, device="cpu"):
    return next(iter(ak.Loader(data, transform, len(data), device=device, num_threads=1)))


@pytest.mark.parametrize(
    "before", [[], [T.ToTensor()], [T.PILToTensor(), T.ConvertImageDtype()], [T.ToImage(), T.ToDtype("f4", scale=True)]]
)
def test_normalize_takes_integers_to_one_in_the_same_pass(device, photos, before):
    data, crop = ak.data.folder(photos), [T.Resize(30), T.CenterCrop(24), T.RandomHorizontalFlip(1)]
    loader = ak.Loader(data, T.Compose([*crop, *before, T.Normalize(MEAN, STD), T.ToPureTensor()]), 10, device=device)
    pixels = host(first_batch(data, T.Compose(crop), device)["image"])
    expected = (pixels / 255 - np.reshape(MEAN, (3, 1, 1))) / np.reshape(STD, (3, 1, 1))
    np.testing.assert_allclose(host(next(iter(loader))["image"]), expected.astype("f4"), atol=1e-6, strict=True)
    assert loader.explain().count("pass over") == 1 and "to_dtype" not in loader.explain()


@pytest.mark.parametrize(("dtype", "channels"), [("u2", 1), ("f4", 3), ("f8", 3), ("u1", 7), ("i4", 3)])
def test_normalize_of_any_depth_and_bands(dtype, channels):
    image, mean = noise((channels, 9, 11), dtype), np.linspace(0.1, 0.7, channels)
    white = np.iinfo(dtype).max if image.dtype.kind != "f" else 1
    result = T.Normalize(mean, 0.3)(ak.data.Image(image, layout="CHW"))
    assert result.dtype == ("f8" if dtype == "f8" else "f4")
    np.testing.assert_allclose(
        result, (image / white - mean[:, None, None]) / 0.3, 1e-14 if dtype == "f8" else 1e-5, 1e-6
    )


def test_samples_that_normalize_spares_still_go_to_one(photos):
    data = ak.data.folder(photos)
    results = first_batch(data, T.Normalize([2], [1], p=0.5))["image"]
    shifts = {
        round(float((sample["image"] / 255 - result).mean()), 4) for sample, result in zip(data, results, strict=True)
    }
    assert shifts == {0, 2}


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([T.Normalize([123.7, 116.3, 103.5], [58.4] * 3)], "taken to a scale of 0 to 1 first"),
        ([T.ToTensor(), T.Normalize([123.7], [58.4])], "taken to a scale of 0 to 1 first"),
        ([T.ToDtype("float32"), T.Normalize(MEAN, STD)], "convert them with scale=True"),
        ([T.Normalize([0.5, 0.5], [1])], "one for each of the 3 channels"),
    ],
)
def test_statistics_that_do_not_suit_the_pixels_are_refused(steps, message):
    with pytest.raises(ValueError, match=message):
        T.Compose(steps)(noise((8, 8, 3), "u1"))


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize(
    ("source", "target"),
    [("u1", "float32"), ("u1", "float16"), ("u1", "float64"), ("u1", "int16"), ("u1", "int64"), ("f4", "uint8"),
     ("f4", "int16"), ("f4", "float16"), ("i2", "float32")],
)  # fmt: skip
def test_to_dtype_is_torchvisions(source, target, scale):
    v2, torch = pytest.importorskip("torchvision.transforms.v2"), pytest.importorskip("torch")
    image = np.arange(768).reshape(3, 16, 16) % 256
    image = torch.from_numpy(
        (image / 255 if source == "f4" and scale else image + 0.7 * (source == "f4")).astype(source)
    )
    ours, theirs = (t.ToDtype(getattr(torch, target), scale)(image) for t in (T, v2))
    torch.testing.assert_close(ours, theirs)


def test_to_dtype_by_kind_never_scales_a_mask():
    sample = {"image": noise((8, 9, 3), "u1"), "mask": noise((8, 9), "u1"), "label": 3}
    result = T.ToDtype({"image": "float32", "mask": "int64", "others": None}, scale=True)(sample)
    np.testing.assert_array_equal(result["mask"], sample["mask"].astype(np.int64), strict=True)
    assert result["image"].max() <= 1 and result["label"] == 3
    assert T.ToDtype("float32")(sample)["mask"].dtype == np.uint8
    with pytest.raises(ValueError, match="dtype has nothing for a sample's mask"):
        T.ToDtype({"image": "float32"})(sample)


def test_to_pil_image():
    pixels = noise((8, 9, 3), "u1")
    result = T.Compose([T.ToTensor(), T.ToPILImage()])(pixels)
    assert isinstance(result, Image.Image) and abs(np.asarray(result).astype(int) - pixels).max() <= 1
    assert T.ToPILImage("HSV")(pixels).mode == "HSV" and T.ToPILImage()(pixels[..., 0]).mode == "L"
    assert T.Compose([T.ToPILImage(), T.ToTensor()])(pixels).shape == (3, 8, 9)


def test_to_dtype_by_kind_reaches_the_objects():
    sample = {"image": noise((8, 9, 3), "u1"), "boxes": [[1, 2, 5, 6]], "masks": np.ones((1, 8, 9), np.uint8)}
    result = T.ToDtype({"image": "float32", "mask": "int64", "others": None})(sample)
    assert (result["masks"].dtype, result["boxes"].dtype) == (np.int64, np.float32)
