"""The transforms of colour, the policies and the containers, through a loader and against torchvision's own."""

import collections
import inspect
import itertools
import pickle

import numpy as np
import pytest
from PIL import Image
from scipy import stats

import arraykit as ak
from arraykit import transforms as T
from tests.arrays import assert_same_bytes, assert_within, host
from tests.pipelines import photo

pytestmark = pytest.mark.filterwarnings("ignore:The image decoding and encoding:DeprecationWarning")

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
WIDTH, HEIGHT = 24, 18
PHOTO = np.asarray(photo(WIDTH, HEIGHT).point(lambda level: 20 + level * 0.8)).transpose(2, 0, 1)
MATRIX = np.random.default_rng(0).normal(size=(PHOTO.size, PHOTO.size)).astype("f4") / 100


@pytest.fixture
def torch():
    pytest.importorskip("torchvision")
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    return torch


@pytest.fixture
def v2(torch):
    return pytest.importorskip("torchvision.transforms.v2")


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    """A data set of 400 copies of one photo, each with a mask that is its red channel."""
    root = tmp_path_factory.mktemp("copies")
    for folder, image in (("images", PHOTO.transpose(1, 2, 0)), ("masks", PHOTO[0])):
        (root / folder).mkdir()
        Image.fromarray(image).save(root / folder / "0.png")
        for index in range(1, 400):
            (root / folder / f"{index}.png").hardlink_to(root / folder / "0.png")
    return root


def batch_of(copies, transform, count, device="cpu", masks=False):
    data = ak.data.folder(copies / "images", masks=copies / "masks" if masks else None)
    return next(iter(ak.Loader(data, transform, count, device=device, num_threads=1)))


def ours(copies, transform, count=400, device="cpu"):
    return host(batch_of(copies, transform, count, device)["image"])


def theirs(torch, transform, count=400):
    return np.stack([transform(torch.from_numpy(PHOTO.copy())).numpy() for _ in range(count)])


def before(module, form):
    """The steps that bring the photo into that form."""
    floats = [module.ConvertImageDtype()]
    return {"bytes": [module.Identity()], "floats": floats, "normalized": [*floats, module.Normalize(MEAN, STD)]}[form]


FIXED = {
    "brightness": lambda m, white: m.ColorJitter(brightness=(1.3, 1.3)),
    "contrast": lambda m, white: m.ColorJitter(contrast=(1.4, 1.4)),
    "saturation": lambda m, white: m.ColorJitter(saturation=(0.3, 0.3)),
    "hue": lambda m, white: m.ColorJitter(hue=(-0.2, -0.2)),
    "no jitter": lambda m, white: m.ColorJitter(),
    "one grey": lambda m, white: m.Grayscale(),
    "three greys": lambda m, white: m.Grayscale(3),
    "random grey": lambda m, white: m.RandomGrayscale(1),
    "rgb": lambda m, white: m.Compose([m.RGB(), m.Grayscale(), m.RandomGrayscale(1), m.RGB()]),
    "invert": lambda m, white: m.RandomInvert(1),
    "posterize": lambda m, white: m.RandomPosterize(3, 1),
    "solarize": lambda m, white: m.RandomSolarize(0.45 * white, 1),
    "autocontrast": lambda m, white: m.RandomAutocontrast(1),
    "equalize": lambda m, white: m.RandomEqualize(1),
    "sharpness": lambda m, white: m.RandomAdjustSharpness(2, 1),
    "blur": lambda m, white: m.GaussianBlur((7, 3), 1.5),
    "offset": lambda m, white: m.GaussianNoise(0.1, 0),
}
# torchvision's formulas for these assume values from 0 to 1, and give nothing of use for others.
ONLY_FROM_0_TO_1 = "hue", "equalize"


@pytest.mark.parametrize("name", FIXED)
def test_bytes_are_torchvisions(device, torch, v2, copies, name):
    assert_same_pixels(device, torch, v2, copies, name, "bytes")


@pytest.mark.parametrize("name", FIXED)
def test_floats_are_torchvisions(torch, v2, copies, name):
    for form in ["floats", "normalized"][: 1 if name in ONLY_FROM_0_TO_1 else 2]:
        assert_same_pixels("cpu", torch, v2, copies, name, form)


def assert_same_pixels(device, torch, v2, copies, name, form):
    white = 255 if form == "bytes" else 1
    expected = theirs(torch, v2.Compose([*before(v2, form), FIXED[name](v2, white)]), 1)
    result = ours(copies, T.Compose([*before(T, form), FIXED[name](T, white)]), 1, device)
    assert result.dtype == expected.dtype
    assert_within(result, expected, 1 if form == "bytes" else 5e-4)


def test_jpeg_and_whitening_are_torchvisions(device, torch, v2, copies):
    assert_same_bytes(ours(copies, T.JPEG(30), 1, device), theirs(torch, v2.JPEG(30), 1))
    arguments = torch.from_numpy(MATRIX), torch.full([PHOTO.size], 100.0)
    expected = theirs(torch, v2.LinearTransformation(*arguments), 1)
    assert_within(ours(copies, T.LinearTransformation(*arguments), 1, device), expected, 1e-3)


RANDOM = {
    "jitter": lambda m: m.ColorJitter(0.4, 0.4, 0.4, 0.1),
    "distort": lambda m: m.RandomPhotometricDistort(),
    "permutation": lambda m: m.RandomChannelPermutation(),
    "blur": lambda m: m.GaussianBlur(5),
    "noise": lambda m: m.GaussianNoise(sigma=0.2),
    "erasing": lambda m: m.RandomErasing(0.7, value=(1, 0, 1)),
    "jpeg": lambda m: m.JPEG((5, 20)),
    "auto": lambda m: m.AutoAugment(m.AutoAugmentPolicy.CIFAR10),
    "rand": lambda m: m.RandAugment(3, 15, fill=1),
    "trivial": lambda m: m.TrivialAugmentWide(interpolation=m.InterpolationMode.BILINEAR),
    "augmix": lambda m: m.AugMix(severity=7),
    "plain augmix": lambda m: m.AugMix(8, 2, 1, alpha=0.4, all_ops=False),
    "apply": lambda m: m.RandomApply([m.RandomInvert(), m.RandomGrayscale(0.7)], 0.6),
    "choice": lambda m: m.RandomChoice(
        [m.RandomInvert(1), m.Identity(), m.RandomChoice([m.Grayscale(3), m.RandomPosterize(1)])], [1, 2, 4]
    ),
    "order": lambda m: m.RandomOrder([m.RandomSolarize(0.55, 1), m.RandomPosterize(2, 0.8), m.RandomInvert(1)]),
}


@pytest.mark.parametrize("name", RANDOM)
def test_distributions_are_torchvisions(torch, v2, copies, name):
    """Of three figures of each result. Where those are discrete, rounding could move all of one value past another."""
    form, white = ("bytes", 255) if name == "jpeg" else ("floats", 1)
    results = ours(copies, T.Compose([*before(T, form), RANDOM[name](T)])) / white
    expected = theirs(torch, v2.Compose([*before(v2, form), RANDOM[name](v2)])) / white
    rng = np.random.default_rng(0)
    for figure in (lambda x: abs(x - PHOTO / 255), lambda x: x[:, :1], lambda x: abs(np.diff(x))):
        a, b = (figure(x).mean(axis=(1, 2, 3)) + rng.normal(0, 5e-4, len(x)) for x in (results, expected))
        assert stats.ks_2samp(a, b).pvalue > 0.0001  # of 45 such tests


def test_signatures_are_torchvisions_with_p(v2):
    modules = {f"arraykit.transforms.{name}" for name in ("choosing", "colour", "degrading", "mixing", "policies")}
    kinds = [getattr(T, name) for name in T.__all__ if name != "AutoAugmentPolicy"]
    for kind in (kind for kind in kinds if getattr(kind, "__module__", "") in modules):
        own, known = (inspect.signature(each.__init__).parameters for each in (kind, getattr(v2, kind.__name__)))
        assert list(own) == [*known, *["p"] * ("p" not in known)]
        for name, parameter in known.items():
            default = getattr(parameter.default, "value", parameter.default)
            assert (own[name].default, own[name].kind) == (default, parameter.kind), (kind, name)


@pytest.mark.parametrize("name", RANDOM)
def test_a_transform_spares_samples_and_is_stored_and_fused(device, copies, name):
    transform = T.RandomApply([RANDOM[name](T)])
    assert pickle.loads(pickle.dumps(transform)) == transform == eval(repr(transform), vars(T).copy())
    loader = ak.Loader(ak.data.folder(copies / "images"), transform, 24, device=device, num_threads=1)
    results = host(next(iter(loader))["image"])
    assert 4 < (results == PHOTO).all(axis=(1, 2, 3)).sum() < 23
    unfused = ak.Pipeline.deserialize(loader.pipeline.serialize())
    unfused.build(fuse=False)
    assert_same_bytes(next(iter(unfused)).outputs[0], results)


def test_pointwise_steps_fuse_with_the_resize(copies):
    steps = [T.RandomResizedCrop(8), T.RandomGrayscale(), T.RandomChoice([T.RandomSolarize(9), T.RandomPosterize(2)])]
    steps += [T.RandomChannelPermutation(), T.RGB(), T.RandomInvert(), T.Normalize(MEAN, STD), T.RandomErasing()]
    assert (
        ak.Loader(ak.data.folder(copies / "images"), T.Compose(steps), device="cpu").explain().count("pass over") == 1
    )


def test_every_order_is_as_likely(copies):
    steps = [T.ColorJitter((0.7, 0.7)), T.RandomSolarize(100, 1), T.RandomPosterize(2, 1)]
    orders = {ours(copies, T.Compose(order), 1).tobytes() for order in itertools.permutations(steps)}
    counts = collections.Counter(each.tobytes() for each in ours(copies, T.RandomOrder(steps)))
    assert counts.keys() == orders and len(orders) == 6 and stats.chisquare([*counts.values()]).pvalue > 0.01


def test_a_choice_may_change_sizes(copies):
    images = batch_of(copies, T.RandomChoice([T.Resize((4, 5)), T.Resize(9), T.Identity()], [1, 1, 0]), 20)["image"]
    assert {image.shape for image in images} == {(3, 4, 5), (3, 9, 12)}


def test_colour_leaves_masks_alone(copies):
    steps = [RANDOM[name](T) for name in ("jitter", "blur", "noise", "erasing", "permutation", "apply")]
    batch = batch_of(copies, T.Compose([T.JPEG(9), *steps]), 8, masks=True)
    assert (batch["mask"] == PHOTO[0]).all() and (batch["image"] != PHOTO).mean() > 0.9


@pytest.mark.parametrize("kind", [T.TrivialAugmentWide, T.RandAugment, T.AutoAugment])
def test_masks_follow_a_policys_moves_alone(device, copies, kind):
    batch = batch_of(copies, kind(fill={"image": 7, "mask": 255}, p=0.8), 40, device, masks=True)
    images, masks = host(batch["image"]), host(batch["mask"])
    assert np.isin(masks, [*PHOTO[0].ravel(), 255]).all() and 2 < (masks == 255).any(axis=(1, 2)).sum() < 35
    if kind is T.TrivialAugmentWide:  # which either moves pixels or changes their colours
        moved = (masks != PHOTO[0]).any(axis=(1, 2))
        assert_same_bytes(images[moved, 0], np.where(masks == 255, 7, masks)[moved])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: T.ColorJitter(-0.1), "ColorJitter: brightness must be a number of at least 0"),
        (lambda: T.ColorJitter(hue=0.6), "ColorJitter: hue must be a number from 0 to 0.5"),
        (lambda: T.Grayscale(2), "num_output_channels must be 1 or 3"),
        (lambda: T.GaussianBlur(4), "GaussianBlur: kernel_size must be one or two odd"),
        (lambda: T.JPEG((90, 10)), "JPEG: quality must be"),
        (lambda: T.RandomErasing(value="noise"), "RandomErasing: value must be"),
        (lambda: T.RandAugment(magnitude=31), "magnitude must be an integer from 0 to 30"),
        (lambda: T.AutoAugment("coco"), "policy must be 'imagenet' or"),
        (lambda: T.AugMix(interpolation="lanczos"), "interpolation must be"),
        (lambda: T.RandomChoice([T.RGB(), T.RGB()], 0.5), "a weight for each of the 2 transforms.* RandomApply"),
        (lambda: T.RandomChoice([T.RGB()], [0]), "not all 0"),
        (lambda: T.LinearTransformation(np.eye(3), np.zeros(4)), r"got shapes \(3, 3\) and \(4,\)"),
        (lambda: T.MixUp(alpha=0), "MixUp: alpha must be"),
    ],
)
def test_bad_arguments_are_refused_at_once(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(
    ("transform", "masks", "message"),
    [
        (T.AugMix(), True, "AugMix: it lays images over each other, which the field 'mask' cannot follow"),
        (T.CutMix(), True, "CutMix: it lays images over each other"),
        (T.MixUp(), False, "does not tell which of the fields"),
        (T.Grayscale(p=0.5), False, "as RandomGrayscale does"),
        (T.Compose([T.ToTensor(), T.RandomSolarize(128)]), False, "threshold must be at most 1"),
    ],
)
def test_what_does_not_suit_the_samples_is_refused(copies, transform, masks, message):
    with pytest.raises(ValueError, match=message):
        batch_of(copies, transform, 2, masks=masks)


@pytest.mark.parametrize("name", RANDOM)
def test_a_transform_is_saved_and_called(name):
    transform = RANDOM[name](T)
    loaded = T.load(transform.save())
    assert loaded == transform
    assert_same_bytes(loaded(PHOTO, seed=3), transform(Image.fromarray(PHOTO.transpose(1, 2, 0)), seed=3))


@pytest.mark.parametrize("name", ["jitter", "distort", "permutation", "blur", "erasing", "jpeg", "rand", "choice"])
def test_all_images_of_a_sample_get_the_same_draws(name):
    for seed in range(3):
        pair = RANDOM[name](T)({"left_image": PHOTO, "right_image": PHOTO}, seed=seed)
        assert_same_bytes(*pair.values())
