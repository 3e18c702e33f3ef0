"""What all transforms share: ``p``, views, pairs of different scales, caches, functions, and errors."""

import inspect

import numpy as np
import pytest
from PIL import Image

import arraykit as ak
from arraykit import transforms as T
from arraykit.pipeline.host import caching
from tests.arrays import assert_same_bytes, host, noise
from tests.pipelines import photo

GEOMETRY = {
    "Resize": [(20, 12)],
    "ResizeToFit": [20],
    "RandomResizedCrop": [(12, 20)],
    "ScaleJitter": [(20, 20), (0.5, 0.9)],
    "RandomShortestSize": [[12, 16]],
    "RandomResize": [10, 20],
    "RandomHorizontalFlip": [],
    "RandomVerticalFlip": [],
    "CenterCrop": [(12, 60)],
    "RandomCrop": [12, 4],
    "Pad": [4, 0, "reflect"],
    "RandomZoomOut": [0, (1.5, 2)],
    "RandomRotation": [(20, 40), "nearest", True],
    "RandomAffine": [(20, 40), (0.2, 0.2), (0.8, 1.2), 10],
    "RandomPerspective": [],
    "ElasticTransform": [200, 4],
}


def epoch(data, transform, device="cpu", **options):
    return next(iter(ak.Loader(data, transform, len(data), device=device, num_threads=1, **options)))


@pytest.mark.parametrize("name", GEOMETRY)
def test_p_spares_whole_samples(device, photos, name):
    data, transform = ak.data.folder(photos), getattr(T, name)(*GEOMETRY[name], p=0.7)
    results = epoch(data, T.Compose([transform], p=0.7), device, seed=3)["image"]
    spared = [np.array_equal(host(result), sample["image"]) for result, sample in zip(results, data, strict=True)]
    assert 1 < sum(spared) < 9


def test_probabilities_multiply():
    transform, image = T.Compose([T.RandomHorizontalFlip(0.5)], p=0.4), np.array([[0, 1]], np.uint8)
    assert abs(np.mean([transform(image, seed=seed)[0, 0, 0] for seed in range(600)]) - 0.2) < 0.05


@pytest.fixture(scope="module")
def scaled(tmp_path_factory):
    """Masks with each pixel's own number, and images that are the same at four times the size."""
    root = tmp_path_factory.mktemp("scaled")
    for name in ("images", "masks"):
        (root / name).mkdir()
    for index, shape in enumerate([(12, 20), (15, 17), (16, 11)]):
        numbers = 1 + np.arange(np.prod(shape), dtype=np.uint8).reshape(shape) % 255
        Image.fromarray(numbers).save(root / "masks" / f"{index}.png")
        Image.fromarray(numbers.repeat(4, 0).repeat(4, 1)).save(root / "images" / f"{index}.png")
    return ak.data.folder(root / "images", masks=root / "masks")


@pytest.mark.parametrize(
    "transform",
    [
        T.Compose([T.RandomCrop(32), T.RandomHorizontalFlip(), T.CenterCrop((24, 40))]),
        T.RandomCrop(72, 4, pad_if_needed=True),
        T.Compose([T.RandomZoomOut(p=0.6), T.Pad((4, 8), padding_mode="edge")]),
        T.RandomRotation((90, 90), expand=True),
    ],
)
def test_a_pair_of_two_scales_gets_the_same_window(device, scaled, transform):
    batch = epoch(scaled, transform, device)
    for image, mask in zip(batch["image"], batch["mask"], strict=True):
        assert_same_bytes(image[0], host(mask).repeat(4, 0).repeat(4, 1))


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in GEOMETRY if name not in ("Resize", "ResizeToFit", "RandomResize")])
def test_sizes_are_those_of_the_first_image_and_the_others_stay_aligned(name):
    transform = getattr(T, name)(*GEOMETRY[name], p=1)
    ramps = [np.stack(np.meshgrid(*(np.arange(n * k) + 0.5 for n in (40, 30))), 2).astype("f4") / k for k in (1, 3)]
    result = transform({"small_image": 100 + ramps[0], "large_image": 100 + ramps[1]}, seed=1)
    small, large = result["small_image"], result["large_image"]
    assert small.shape == transform(ramps[0], seed=1).shape or name in (
        "RandomZoomOut",
        "RandomRotation",
        "ScaleJitter",
        "RandomShortestSize",
    )
    assert large.shape == (2, 3 * small.shape[1], 3 * small.shape[2])
    assert np.median(abs(large[:, 1::3, 1::3] - small)) < 0.35


def test_resize_gives_each_field_the_size(scaled):
    batch = epoch(scaled, T.Compose([T.Resize((10, 9)), T.RandomCrop(7)]))
    assert (batch["image"].shape, batch["mask"].shape) == ((3, 3, 7, 7), (3, 7, 7))


def test_a_window_must_be_whole_pixels_of_both(scaled):
    with pytest.raises(ValueError, match=r"4 times the size of another, so size must be multiples of 4"):
        epoch(scaled, T.RandomCrop(30))


def test_views_decode_once_and_draw_apart(device, photos):
    crop, data = T.RandomResizedCrop(16), ak.data.folder(photos)
    views = T.Views(crop, crop, T.Compose([T.ToDtype("uint8"), T.RandomVerticalFlip(1)]), T.Identity())
    loader = ak.Loader(data, T.Compose([T.Resize((30, 28)), views, T.ToTensor()]), 10, device=device)
    batch = next(iter(loader))
    first, second, flipped, whole = map(host, batch["image"])
    assert loader.explain().count("decoders.") == 1 and batch["label"].shape == (10,)
    assert first.shape == second.shape == (10, 3, 16, 16) and not (first == second).all(axis=(1, 2, 3)).any()
    assert_same_bytes(flipped, whole[:, :, ::-1])
    assert_same_bytes(whole, epoch(data, T.Compose([T.Resize((30, 28)), T.ToTensor()]), device)["image"])


def test_each_view_has_its_mask():
    pixels, crop = noise((20, 25, 3), "u1"), T.RandomCrop(9)
    result = T.Views(crop, T.Identity(), T.Views(crop, crop))({"image": pixels, "mask": pixels[..., 0]})
    (a, b, (c, d)), (e, f, (g, h)) = result["image"], result["mask"]
    assert all(np.array_equal(image[0], mask) for image, mask in zip((a, b, c, d), (e, f, g, h), strict=True))


@pytest.mark.parametrize("where", ["memory", "folder"])
def test_cache_skips_the_steps_before_it(scaled, tmp_path, monkeypatch, where):
    stored, put = [], caching.SampleStore.put
    monkeypatch.setattr(caching.SampleStore, "put", lambda *arguments: stored.append(1) or put(*arguments))
    steps = [T.Resize((10, 9)), T.Cache("1MiB", tmp_path if where == "folder" else None), T.RandomHorizontalFlip(1)]
    loader, expected = ak.Loader(scaled, T.Compose(steps), 3, device="cpu"), epoch(scaled, T.Compose(steps[::2]))
    for number in range(6):
        (batch,) = loader
        assert all(np.array_equal(batch[name], expected[name]) for name in ("image", "mask"))
        if number == 3:  # batches that were made ahead of the first may all have missed
            count = len(stored)
    assert 6 <= count == len(stored) and any(tmp_path.iterdir()) == (where == "folder")
    assert T.Compose(steps)(np.zeros((4, 4, 3), np.uint8)).shape == (3, 10, 9)


def test_cache_refuses_to_freeze_draws(photos):
    with pytest.raises(ValueError, match="may be random"):
        epoch(ak.data.folder(photos), T.Compose([T.RandomCrop(9), T.Cache()]))


def test_lambda_gets_what_the_loader_would_give(device, photos):
    data = ak.data.folder(photos)
    steps = [T.Lambda(lambda x: x[::-1, :20]), T.RandomHorizontalFlip(1), T.Lambda(lambda y: y / 2, fields="label")]
    batch = epoch(data, T.Compose(steps), device)
    for image, sample in zip(batch["image"], data, strict=True):
        assert_same_bytes(image, sample["image"][::-1, :20, ::-1])
    assert_same_bytes(batch["label"], (data.values("label") / 2).astype(np.float32))


def test_lambda_with_p_and_types(photos):
    data = ak.data.folder(photos)
    assert 0 < sum(not image.any() for image in epoch(data, T.Lambda(np.zeros_like, p=0.5))["image"]) < 10
    sample = {"image": np.asarray(photo(9, 8)), "mask": np.eye(8, 9, dtype=np.uint8)}
    one_hot = T.Lambda(lambda mask: np.stack([mask == 0, mask == 1]).astype(np.uint8), "mask")
    result = T.Compose([one_hot, T.RandomHorizontalFlip(1)])(sample)
    assert np.array_equal(result["mask"][1], sample["mask"][:, ::-1]) and result["image"].shape == (3, 8, 9)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: T.Resize(0), ValueError, "Resize: size must be"),
        (lambda: T.Resize(None), ValueError, "Resize: give size"),
        (lambda: T.Resize((8, 8), max_size=9), ValueError, "max_size needs a size that is one number"),
        (lambda: T.Resize(8, "box"), ValueError, "interpolation must be 'nearest' or"),
        (lambda: T.RandomCrop((1, 2, 3)), ValueError, r"or \(height, width\)"),
        (lambda: T.RandomRotation(-5), ValueError, "degrees must be"),
        (lambda: T.RandomAffine(0, translate=(2, 0)), ValueError, "translate must be"),
        (lambda: T.RandomHorizontalFlip(1.5), ValueError, "p must be a number from 0 to 1"),
        (lambda: T.Pad(1, {"photo": 3}), ValueError, "keys of fill"),
        (lambda: T.Pad(1, padding_mode="wrap"), ValueError, "padding_mode must be"),
        (lambda: T.Normalize([0.5], [0]), ValueError, "std must be a positive number"),
        (lambda: T.ToDtype("float32", p=0.5), ValueError, "p must be 1"),
        (lambda: T.Compose([]), TypeError, "one or more transforms"),
        (lambda: T.Compose([T.ToTensor]), TypeError, r"call it, as in ToTensor\("),
        (lambda: T.Compose([np.sqrt]), TypeError, "in Lambda"),
        (lambda: T.query_size, AttributeError, "lacks torchvision's query_size"),
        (lambda: T.RandomResizeCrop, AttributeError, "did you mean RandomResizedCrop"),
        (lambda: T.RandomCrop(9)(np.zeros((8, 20))), ValueError, "9 by 9 does not fit in an image of 8 by 20"),
        (lambda: T.FiveCrop(9)(np.zeros((8, 20))), ValueError, "does not fit"),
        (lambda: T.Pad(-4)(np.zeros((8, 20))), ValueError, "would become 0 by 12"),
        (lambda: T.Pad(1, -1)(ak.data.Mask(np.zeros((8, 9), "u1"))), ValueError, "fill of this mask"),
        (lambda: T.Views(T.Identity(), p=0.5)(np.zeros((8, 9))), ValueError, "must apply to all samples"),
        (lambda: T.Lambda(abs, fields="x")(np.zeros((8, 9))), ValueError, "there is no field 'x'"),
    ],
)
def test_errors(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_a_transform_of_torchvisions_is_refused_by_name():
    v2 = pytest.importorskip("torchvision.transforms.v2")
    with pytest.raises(TypeError, match=r"Compose: got torchvision's Resize.* take it from arraykit.transforms"):
        T.Compose([v2.Resize(8)])
    assert T.Resize(8, v2.InterpolationMode.BICUBIC) == T.Resize(8, Image.Resampling.BICUBIC) == T.Resize(8, "bicubic")


def test_names_signatures_and_defaults_are_torchvisions():
    v2 = pytest.importorskip("torchvision.transforms.v2")

    def plain(value):
        value = getattr(value, "value", value)
        return (
            tuple(value)
            if isinstance(value, list)
            else str(value).removeprefix("torch.")
            if "dtype" in str(type(value)).lower()
            else value
        )

    for name, theirs in inspect.getmembers(v2, callable):
        if not hasattr(T, name):
            with pytest.raises(AttributeError, match=f"lacks torchvision's {name}"):
                getattr(T, name)
        elif isinstance(theirs, type) and issubclass(theirs, v2.Transform) and name != "Transform":
            ours = list(inspect.signature(getattr(T, name)).parameters.values())
            expected = list(inspect.signature(theirs.__init__).parameters.values())[1:]
            described = [[(each.name, each.kind, plain(each.default)) for each in some] for some in (ours, expected)]
            assert described[0][: len(expected)] == described[1], name
            assert all(each.kind == each.KEYWORD_ONLY for each in ours[len(expected) :]), name
            assert "p" in [each.name for each in ours], name


def test_a_small_first_image_and_a_sample_that_departs_from_the_factor():
    low = [noise((10 + index, 12, 3), "u1", index) for index in range(6)]
    high = [image.repeat(3, 0).repeat(3, 1) for image in low]
    data = ak.data.wrap(list(zip(low, high, strict=True)), low=ak.data.Image(0), high=ak.data.Image(1))
    batch = epoch(data, T.Compose([T.RandomCrop(5), T.RandomVerticalFlip()]))
    assert_same_bytes(batch["high"], batch["low"].repeat(3, 2).repeat(3, 3))
    high[5] = high[5][:-1]
    with pytest.raises(ak.SampleError, match="must have the same size"):
        epoch(
            ak.data.wrap(list(zip(low, high, strict=True)), low=ak.data.Image(0), high=ak.data.Image(1)),
            T.CenterCrop(5),
        )
