"""The operators on tones and channels, the policies' rounds and JPEG, against torchvision's own functions."""

import collections
import io
import itertools

import numpy as np
import pytest
from PIL import Image
from scipy import stats

import arraykit as ak
from arraykit import fn
from arraykit.ops import apply
from tests.arrays import assert_same_bytes, assert_within, host, noise
from tests.pipelines import pictures

pytestmark = pytest.mark.usefixtures("unpooled")
PLANES = {"input_layout": "NCHW"}


@pytest.fixture
def torch():
    pytest.importorskip("torchvision")
    return pytest.importorskip("torch")


@pytest.fixture
def v2(torch):
    return pytest.importorskip("torchvision.transforms.v2")


def planes(dtype, count=2):
    """Photos that are channels first, and do not span all levels."""
    x = np.ascontiguousarray(pictures(count).transpose(0, 3, 1, 2)) * 0.8 + 20
    return (x if dtype == "u1" else x * 128 if dtype == "i2" else x / 255).astype(dtype)


# Our operator and its arguments, and torchvision's function and its own.
CASES = {
    "invert": ({}, "invert", ()),
    "posterize": ({"bits": 3}, "posterize", (3,)),
    "autocontrast": ({}, "autocontrast", ()),
    "equalize": ({}, "equalize", ()),
    "sharpness": ({"factor": 1.8, "white": "dtype"}, "adjust_sharpness", (1.8,)),
    "grayscale": ({}, "rgb_to_grayscale", (3,)),
}


@pytest.mark.parametrize("dtype", ["u1", "f4"])
@pytest.mark.parametrize("name", CASES)
def test_an_operator_is_torchvisions(xp, torch, v2, name, dtype):
    x, (ours, function, theirs) = planes(dtype), CASES[name]
    expected = getattr(v2.functional, function)(torch.from_numpy(x), *theirs).numpy()
    result = apply(name, xp.asarray(x), **ours, **PLANES)
    exact = name in ("invert", "posterize", "equalize")
    assert_within(result, expected, 1 - exact if dtype == "u1" else 1e-6 if exact else 2e-4)
    assert_same_bytes(
        apply(name, xp.asarray(x.transpose(0, 2, 3, 1).copy()), **ours), host(result).transpose(0, 2, 3, 1)
    )


@pytest.mark.parametrize("name", ["invert", "posterize", "autocontrast", "equalize"])
def test_deeper_integers(torch, v2, name):
    x, (ours, function, theirs) = planes("i2"), CASES[name]
    expected = getattr(v2.functional, function)(torch.from_numpy(x), *theirs).numpy()
    assert_within(apply(name, x, **ours, **PLANES), expected, name == "autocontrast")


@pytest.mark.parametrize(("dtype", "threshold"), [("u1", 120), ("u1", 120.5), ("f4", 0.4)])
def test_solarize(xp, torch, v2, dtype, threshold):
    x = planes(dtype)
    expected = v2.functional.solarize(torch.from_numpy(x), threshold).numpy()
    assert_same_bytes(apply("solarize", xp.asarray(x), threshold=threshold, **PLANES), expected)


def test_flat_channels_and_nan_are_left_alone(xp):
    x = planes("f4").transpose(0, 2, 3, 1).copy()
    x[..., 1], x[0, 0, 0, 0] = 0.4, np.nan
    for name in ("autocontrast", "equalize"):
        result = host(apply(name, xp.asarray(x)))
        assert np.array_equal(np.isnan(result), np.isnan(x)) and np.nanmax(result[0, ..., 0]) > 0.99
        assert_within(result[..., 1], x[..., 1], 1e-6)


@pytest.mark.slow
def test_channel_counts(xp):
    x = pictures()
    expected = np.stack([Image.fromarray(image).convert("L") for image in x])[..., None]
    grey = apply("grayscale", xp.asarray(x), num_output_channels=1)
    assert_within(grey, expected, 0)
    for rgb in (
        apply("to_rgb", grey),
        apply("to_rgb", grey[..., 0], input_layout="NHW"),
        apply("grayscale", xp.asarray(x)),
    ):
        assert_same_bytes(rgb, expected.repeat(3, axis=3))
    first = apply("grayscale", xp.asarray(x.transpose(0, 3, 1, 2).copy()), num_output_channels=1, **PLANES)
    assert_same_bytes(
        apply("grayscale", first, num_output_channels=3, **PLANES), expected.repeat(3, 3).transpose(0, 3, 1, 2)
    )


def test_every_order_of_channels_is_as_likely(xp):
    x = np.tile(np.arange(3, dtype="u1"), (300, 1, 2, 1))
    orders = collections.Counter(map(tuple, host(apply("shuffle_channels", xp.asarray(x), seed=1))[:, 0, 1]))
    assert orders.keys() == set(itertools.permutations(range(3))) and stats.chisquare([*orders.values()]).pvalue > 0.01


@pytest.mark.parametrize(("dtype", "level"), [("u1", 240), ("f4", 0.9)])
@pytest.mark.parametrize("clip", [True, False])
def test_pixel_noise(xp, torch, v2, dtype, level, clip):
    x = np.full((2, 3, 30, 40), level, dtype)
    torch.manual_seed(0)
    expected = v2.functional.gaussian_noise(torch.from_numpy(x), 0.01, 0.08, clip).numpy()
    result = host(apply("pixel_noise", xp.asarray(x), mean=0.01, sigma=0.08, clip=clip, seed=1, **PLANES))
    assert stats.ks_2samp(result.ravel(), expected.ravel()).pvalue > 0.01
    assert abs(np.corrcoef(result.reshape(6, -1)) - np.eye(6)).max() < 0.12


def saved(image, quality):
    Image.fromarray(image.squeeze(2) if image.shape[2] == 1 else image).save(
        file := io.BytesIO(), "JPEG", quality=quality
    )
    return np.asarray(Image.open(file)).reshape(image.shape)


@pytest.mark.parametrize("shape", [(26, 37, 3), (33, 16, 3), (1, 1, 3), (7, 4, 3), (18, 5, 3)])
def test_jpeg_compression_is_libjpegs(xp, shape):
    assert_is_libjpegs(xp, shape)


@pytest.mark.slow
def test_jpeg_compression_of_grey_images():
    assert_is_libjpegs(np, (21, 35, 1))


def assert_is_libjpegs(xp, shape):
    qualities = np.array([1, 10, 49, 75, 100, 90])
    x = pictures(6, shape[1], shape[0])[..., : shape[2]].copy()
    x[-2:] = noise((2, *shape), "u1")
    expected = np.stack([saved(image, int(quality)) for image, quality in zip(x, qualities, strict=True)])
    assert_same_bytes(apply("jpeg_compression", xp.asarray(x), quality=qualities), expected)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_linear_transformation(xp, layout):
    rng, x = np.random.default_rng(0), noise((9, 3, 5, 9), "u1")
    matrix, mean = rng.normal(size=(135, 135)), rng.normal(100, size=135)
    expected = ((x.reshape(9, -1) - mean) @ matrix).reshape(x.shape)
    order = (0, 1, 2, 3) if layout == "NCHW" else (0, 2, 3, 1)
    result = apply(
        "linear_transformation", xp.asarray(x.transpose(order).copy()), matrix=matrix, mean=mean, input_layout=layout
    )
    assert result.dtype == np.float32
    assert_within(result, expected.transpose(order), 3e-3)


def test_a_matrix_is_saved_whole_but_is_no_burden_on_a_checkpoint(photos):
    with ak.Pipeline(2, rocal_cpu=True, enable_checkpointing=True) as pipe:
        x = fn.resize(fn.decoders.image(fn.readers.file(photos)[0]), resize_width=6, resize_height=6)
        pipe.set_outputs(fn.linear_transformation(x, matrix=noise((108, 108), "f4"), mean=[1] * 108))
    loaded = ak.Pipeline.deserialize(pipe.serialize())
    assert_same_bytes(next(iter(loaded)).outputs[0], next(iter(pipe)).outputs[0])
    assert len(pipe.checkpoint()) < 2000


def nearest(results, candidates, tolerance):
    """The index of each result's candidate. Pixels on the line between two source pixels may go either way."""
    candidates = np.stack(candidates).astype(np.float32)
    best = np.array([abs(candidates - result).mean(axis=(1, 2, 3)).argmin() for result in results])
    assert (abs(candidates[best] - results) > tolerance).mean(axis=(1, 2, 3)).max() < 0.04
    return best


def operations_of(policy, image, bins, magnitudes, names=None):
    """What each of a policy's operations makes of the image, at those magnitudes and with both signs."""
    for name, (table, is_signed) in policy._AUGMENTATION_SPACE.items():
        if names and name not in names:
            continue
        sizes = table(bins, *image.shape[1:])
        for magnitude, sign in itertools.product(magnitudes, (1, -1)):
            size = 0.0 if sizes is None else float(sizes[magnitude]) * (sign if is_signed else 1)
            yield policy._apply_image_or_video_transform(image, name, size, policy.interpolation, policy._fill)


def assert_same_shares(ours, expected):
    """Of the candidates' indices, in our draws and in the list of all that are equally likely."""
    counts, shares = collections.Counter(ours), collections.Counter(expected)
    assert counts.keys() <= shares.keys()
    scale = len(ours) / len(expected)
    assert (
        stats.chisquare([counts[each] for each in shares], [share * scale for share in shares.values()]).pvalue > 0.001
    )


@pytest.mark.parametrize("dtype", ["u1", "f4"])
@pytest.mark.parametrize("name", ["rand_augment", "trivial_augment", "aug_mix_chain"])
def test_a_round_is_one_of_torchvisions_operations(xp, torch, v2, name, dtype):
    policy, arguments, bins, magnitudes = {
        "rand_augment": (v2.RandAugment(), {"num_ops": 1, "magnitude": 17}, 31, [17]),
        "trivial_augment": (v2.TrivialAugmentWide(), {"num_magnitude_bins": 3}, 3, range(3)),
        "aug_mix_chain": (v2.AugMix(), {"chain_depth": 1, "severity": 3}, 10, range(3)),
    }[name]
    image, tolerance = planes(dtype, 1), 1 if dtype == "u1" else 2e-4
    candidates = [each.numpy() for each in operations_of(policy, torch.from_numpy(image[0]), bins, magnitudes)]
    batch = xp.asarray(image.repeat(250 if xp is np else 60, axis=0))
    results = host(apply(name, batch, **arguments, white="dtype", seed=1, **PLANES))
    ours = nearest(results, candidates, tolerance)
    alike = [
        next(i for i, other in enumerate(candidates) if abs(1.0 * other - each).max() <= tolerance)
        for each in candidates
    ]
    assert_same_shares(np.take(alike, ours).tolist(), alike)


@pytest.mark.parametrize("policy", ["imagenet", "cifar10", "svhn"])
def test_auto_augment_follows_torchvisions_policies(torch, v2, policy):
    theirs, image = v2.AutoAugment(v2.AutoAugmentPolicy(policy)), planes("f4", 1)

    def outcomes(x, name, probability, magnitude):
        yield x, 1 - probability
        yield from ((each, probability / 2) for each in operations_of(theirs, x, 10, [magnitude], [name]))

    chances = collections.Counter()
    for first, second in theirs._policies:
        for x, chance in outcomes(torch.from_numpy(image[0]), *first):
            for y, other in outcomes(x, *second):
                chances[y.numpy().tobytes()] += chance * other / 25
    candidates = np.stack([np.frombuffer(each, "f4").reshape(image.shape[1:]) for each in chances])
    results = apply("auto_augment", image.repeat(400, axis=0), policy=policy, white=1, seed=1, **PLANES)
    errors = np.array([abs(candidates - result).mean(axis=(1, 2, 3)).min() for result in results])
    assert errors.max() < 0.02 and np.median(errors) < 1e-4
    expected = candidates[np.random.default_rng(0).choice(len(chances), 4000, p=[*chances.values()])]
    ours, theirs = (abs(each - image).mean(axis=(1, 2, 3)).round(3) for each in (results, expected))
    assert stats.ks_2samp(ours, theirs).pvalue > 0.01


def test_a_random_blend_has_a_beta_share():
    ones = np.ones((500, 1, 1, 3), "f4")
    shares = apply("random_blend", ones, 0 * ones, alpha=1.4, beta=0.7, seed=1)[:, 0, 0, 0]
    assert stats.kstest(shares, "beta", (1.4, 0.7)).pvalue > 0.01


@pytest.mark.parametrize(
    ("name", "x", "arguments", "message"),
    [
        ("solarize", "f4", {"threshold": 128}, "threshold must be at most 1, .* got 128"),
        ("posterize", "u1", {"bits": 9}, "bits must be an integer from 0 to 8"),
        ("equalize", "u1", {"white": 200}, "white must be 255 for uint8"),
        ("grayscale", "u1", {"num_output_channels": 1, "when": [0, 1]}, "makes 1 channels of 3"),
        ("jpeg_compression", "f4", {"quality": 50}, "must be uint8 .* before the conversion"),
        ("jpeg_compression", "u1", {"quality": (0, 50)}, "quality must be an integer from 1 to 100"),
        ("linear_transformation", "f4", {"matrix": np.eye(3), "mean": [0] * 4}, "got 4 and 9 values"),
        ("linear_transformation", "f4", {"matrix": [[np.nan]], "mean": [0]}, "matrix must be an array of finite"),
        ("linear_transformation", "f4", {"matrix": np.eye(3), "mean": [0] * 3}, "must have 3 values, .* resize it"),
    ],
)
def test_bad_arguments(name, x, arguments, message):
    with pytest.raises(ValueError, match=message):
        apply(name, planes(x), **arguments, **PLANES)


BY_BAND = {
    "invert": {}, "solarize": {"threshold": 99}, "posterize": {"bits": 2}, "autocontrast": {}, "equalize": {},
    "gaussian_blur": {"kernel_size": 5, "seed": 1}, "random_erase": {"p": 1, "value": 9, "seed": 1},
    "cutmix": {"labels": [0, 1], "num_classes": 2, "seed": 2, "alpha": 9},
}  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize("name", BY_BAND)
def test_many_bands_are_done_like_few(name):
    assert_done_by_band(np, name)


def test_many_bands_are_mixed_on_the_gpu(cupy):
    assert_done_by_band(cupy, "cutmix")


def assert_done_by_band(xp, name):
    def run(x):
        result = apply(name, xp.asarray(x), **BY_BAND[name], when=[1, 0])
        return host(result[0] if name == "cutmix" else result)

    x = np.concatenate([pictures(), pictures()[::-1] // 2], axis=3)
    result = run(x)
    assert (result != x).any()
    assert_same_bytes(result, np.concatenate([run(x[..., :3].copy()), run(x[..., 3:].copy())], axis=3))


def test_each_of_many_bands_has_its_own_noise_and_fill():
    x, erasing = np.full((1, 6, 40, 40), 100, "u1"), {"p": 1, "scale": (0.3, 0.4), "seed": 1}
    noisy = apply("pixel_noise", x, seed=1, **PLANES).reshape(6, -1)
    assert abs(np.corrcoef(noisy) - np.eye(6)).max() < 0.1
    filled = apply("random_erase", x, value=[1, 2, 3, 4, 5, 6], **erasing, **PLANES)[0]
    assert (filled[:, box := filled[0] != 100].T == [1, 2, 3, 4, 5, 6]).all() and (filled[:, ~box] == 100).all()
    assert len({band.tobytes() for band in apply("random_erase", x, value="random", **erasing, **PLANES)[0]}) == 6
