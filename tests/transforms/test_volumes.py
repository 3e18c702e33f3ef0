"""The transforms of volumes. Their operators are compared with SciPy in ``tests/ops/test_volumes.py``."""

import numpy as np
import pytest
from scipy import ndimage

import arraykit as ak
from arraykit import transforms as T
from tests.arrays import assert_same_bytes, host
from tests.pipelines import assert_same_batches, take

SIDES = 14, 18, 12
AFFINE = np.diag([2.0, 1, 3, 1])
INDICES = np.indices(SIDES, "f4")
NUMBERS = np.arange(1, 1 + np.prod(SIDES), dtype="i4").reshape(SIDES)


def data_of(image, mask, count=8, **more):
    sources = {"image": ak.data.Image(np.stack([image] * count)), "mask": ak.data.Mask(np.stack([mask] * count))}
    return ak.data.arrays(**sources, **{name: np.stack([value] * count) for name, value in more.items()})


def first_batch(data, steps, device="cpu"):
    return next(iter(ak.Loader(data, T.Compose(steps), len(data), device=device)))


@pytest.mark.parametrize("channels_last", [False, True])
def test_a_mask_follows_all_the_geometry(device, channels_last):
    """The image holds each voxel's indices, and the mask its number."""
    fill = {"image": -1e9, "mask": 0}
    steps = [
        T.RandomCrop3D((12, None, 14), foreground=0.5, fill=fill),
        T.RandomFlip3D(),
        T.RandomAffine3D(40, 1, (0.8, 1.3), 0.1, size=10, fill=fill, p=0.6),
        T.RandomElastic3D((1, 3), 6, p=0.6),
    ]
    data = data_of(np.moveaxis(INDICES, 0, -1) if channels_last else INDICES, NUMBERS)
    loader = ak.Loader(data, T.Compose(steps), 8, device=device)
    (batch,) = loader
    x, y = host(batch["image"]), host(batch["mask"])
    assert (x.shape, y.shape, y.dtype) == ((8, 3, 10, 10, 10), (8, 10, 10, 10), "i4")
    inside = x.min(axis=1) >= 0
    assert inside.mean() > 0.5 and len({each.tobytes() for each in y}) > 5
    assert abs(np.moveaxis(x, 1, 0)[:, inside] - np.unravel_index(y[inside] - 1, SIDES)).max() <= 0.501
    assert loader.explain().count("warp_volume") == 2  # one for the image and one for the mask


def test_affine_and_elastic_are_one_resampling_unless_their_options_differ():
    data, affine = data_of(INDICES, NUMBERS), T.RandomAffine3D(translate=[(0.5, 0.5)], padding_mode="edge")
    for options, count in [({}, 2), ({"padding_mode": "edge"}, 2), ({"fill": 0}, 4), ({"interpolation": "nearest"}, 4)]:
        loader = ak.Loader(data, T.Compose([affine, T.RandomElastic3D(**options)]), device="cpu")
        assert loader.explain().count("warp_volume") == count
    x = first_batch(data, [affine, T.RandomElastic3D(2, p=0.5)])["image"]
    only_moved = (x == np.maximum(INDICES - 0.5, 0)).all(axis=(1, 2, 3, 4))
    assert 0 < only_moved.sum() < 8


@pytest.mark.parametrize(
    "make",
    [
        lambda p: T.RandomAffine3D([(20, 20), 0, 0], p=p),
        lambda p: T.Resample(2, source_spacing=(1, 2, 3), p=p),
        lambda p: T.RandomCrop3D((16, None, None), p=p),
        lambda p: T.RandomFlip3D(1, p=p),
        lambda p: T.GaussianBlur3D(2, p=p),
        lambda p: T.GaussianNoise3D(0, mean=3, p=p),
        lambda p: T.IntensityWindow(2, 5, p=p),
        lambda p: T.ZScore(p=p),
    ],
    ids=lambda make: make(1).name,
)
def test_p_spares_some_samples(make):
    image = (INDICES**2).astype("i2")
    always = make(1)(image)
    results = first_batch(data_of(image, NUMBERS, 12), [make(0.5)])["image"]
    changed = [np.array_equal(each, always) for each in results]
    assert 0 < sum(changed) < 12 and changed == [not np.array_equal(each, image) for each in results]


def test_the_values_are_those_of_numpy_and_scipy():
    x = np.random.default_rng(0).normal(0, 200, (2, *SIDES)).astype("f4")
    x[0, 1, 2, 3] = np.nan
    recipe = T.Compose(
        [T.NanToNum(-50), T.IntensityWindow(level=0, width=500), T.GaussianBlur3D([1, 0, 2]), T.ZScore()]
    )
    expected = ndimage.gaussian_filter(np.interp(np.nan_to_num(x, nan=-50), (-250, 250), (0, 1)), (0, 1, 0, 2))
    expected = [(each - each.mean()) / each.std() for each in expected]
    np.testing.assert_allclose(recipe(x), expected, atol=1e-4)
    assert T.NanToNum()(x[0]).shape == SIDES
    noise = T.GaussianNoise3D(0.5)(np.zeros(SIDES, "u1"), seed=1)
    assert noise.shape == SIDES and abs(noise.std() - 0.5) < 0.03


def test_windows_can_be_on_the_foreground():
    mask = np.zeros(SIDES, "u1")
    mask[9, 4, 6] = 2
    assert (first_batch(data_of(INDICES, mask), [T.RandomCrop3D(5, foreground=1)])["mask"][:, 2, 2, 2] == 2).all()


def test_the_affine_is_right_or_gone():
    data, resample = data_of(INDICES, NUMBERS, affine=AFFINE), T.Resample(1.5, p=0.5)
    batch = first_batch(data, [T.NanToNum(), resample, T.GaussianNoise3D(0)])
    for x, y, affine in zip(batch["image"], batch["mask"], batch["affine"], strict=True):
        assert x.shape[1:] == y.shape
        np.testing.assert_allclose(affine @ [3, 4, 5, 1], AFFINE @ [*x[:, 3, 4, 5], 1], atol=1e-5)
    assert {y.shape for y in batch["mask"]} == {SIDES, (19, 12, 24)}
    for step in (T.RandomFlip3D(), T.RandomElastic3D(), T.Views(T.ZScore(), T.RandomCrop3D(4))):
        assert "affine" not in first_batch(data, [resample, step])
    with pytest.raises(ValueError, match="put Resample before any other geometry"):
        first_batch(data, [T.RandomCrop3D(4), resample])


def test_a_call_takes_a_volume_with_its_mask_and_affine():
    given = {"image": INDICES, "mask": NUMBERS[None], "affine": AFFINE}
    result = T.Resample((1, None, 6))(given)
    assert_same_bytes(result["mask"], NUMBERS[None].repeat(2, axis=1)[..., 1::2].copy())
    assert result["image"].shape == (3, 28, 18, 6) and result["affine"][:3, 3].tolist() == [-0.5, 0, 1.5]
    result = T.RandomFlip3D(0, p=1)(given | {"image": INDICES[0], "mask": NUMBERS})
    assert_same_bytes(result["image"], INDICES[0, ::-1].copy())
    assert result["affine"] is None and result["mask"].shape == SIDES
    thin = INDICES[:1, ..., :3]
    for volume in (thin, ak.data.Image(thin[0], layout="DHW")):
        assert_same_bytes(T.RandomFlip3D(0, p=1)(volume), thin[:, ::-1].copy())


def test_a_recipe_serializes_and_does_not_depend_on_fusion():
    steps = [
        T.Resample(2), T.Cache(), T.RandomCrop3D(9, 0.5), T.RandomAffine3D(30, size=8, p=0.5), T.RandomElastic3D(p=0.5),
        T.RandomFlip3D(), T.IntensityWindow(1, 9), T.GaussianBlur3D(p=0.5), T.GaussianNoise3D(), T.ZScore(),
    ]  # fmt: skip
    recipe = T.load(T.Compose(steps).save())
    pipe = ak.Loader(data_of(INDICES, NUMBERS, affine=AFFINE), recipe, 4, device="cpu").pipeline
    loaded = ak.Pipeline.deserialize(pipe.serialize(), callables=dict(pipe.get_handle().callables))
    assert recipe == T.Compose(steps)
    assert_same_batches(take(loaded.build(fuse=False), 2), take(pipe, 2))


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: T.RandomAffine3D(scale=(2, 1)), r"RandomAffine3D: scale must be .* \(low, high\)"),
        (lambda: T.RandomElastic3D(padding_mode="edge", fill=1), "fill needs padding_mode"),
        (lambda: T.IntensityWindow(3), "IntensityWindow: give low and high"),
        (lambda: T.RandomCrop3D((4, 4)), "size must be a positive integer or three"),
        (lambda: T.RandomCrop3D(4, 0.3)(INDICES), "foreground needs a mask"),
        (lambda: T.ZScore()(np.zeros((9, 9, 3), "u1")), "ZScore: it takes volumes"),
        (lambda: T.RandomFlip3D()(np.zeros((9, 9))), "RandomFlip3D: the input must be a volume"),
        (lambda: T.Resample(1, 2)({"image": INDICES, "affine": AFFINE}), "leave source_spacing out"),
    ],
    ids=range(8),
)
def test_what_is_refused(act, message):
    with pytest.raises(ValueError, match=message):
        act()
