"""The geometric transforms against torchvision: sizes, pixels, masks, and the distributions of their draws."""

import numpy as np
import pytest
from PIL import Image

import arraykit as ak
from arraykit import transforms as T
from arraykit.data.sample import Role, Sample, SampleField
from arraykit.fields import Field
from arraykit.ops import projecting
from arraykit.ops.core.geometry import Images
from arraykit.ops.passes.images import image_field
from arraykit.pipeline.graph.builder import current
from arraykit.pipeline.graph.parameters import drawing
from arraykit.sources.randomness import Keys
from arraykit.types import Layout
from tests.arrays import host
from tests.pipelines import photo

SIZES = (53, 37), (40, 61), (32, 32), (19, 24)  # width and height
COUNT = 1500


@pytest.fixture(scope="module")
def v2():
    return pytest.importorskip("torchvision.transforms.v2")


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    """Photos with masks of noise, in which a pixel that is taken from its neighbour shows."""
    root = tmp_path_factory.mktemp("pairs")
    for name in ("images", "masks"):
        (root / name).mkdir()
    for index, (width, height) in enumerate(SIZES):
        photo(width, height, index).save(root / "images" / f"{index}.png")
        labels = np.random.default_rng(index).integers(1, 200, (height, width), np.uint8)
        Image.fromarray(labels).save(root / "masks" / f"{index}.png")
    return ak.data.folder(root / "images", masks=root / "masks")


def loaded(data, transform, device):
    """Each sample's image and mask."""
    batch = next(iter(ak.Loader(data, transform, len(data), device=device, num_threads=1)))
    return [(host(image), host(mask)) for image, mask in zip(batch["image"], batch["mask"], strict=True)]


def as_tensors(sample):
    from torchvision import tv_tensors

    return tv_tensors.Image(sample["image"].copy()), tv_tensors.Mask(sample["mask"].copy())


def differing(ours, theirs, levels=0):
    """The fraction of values that differ by more than ``levels``."""
    assert (ours.shape, ours.dtype) == (theirs.numpy().shape, theirs.numpy().dtype)
    return (abs(ours.astype(np.float64) - theirs.numpy()) > levels).mean()


# Transforms whose result is certain. `t` is our module or torchvision's.
EXACT = {
    "nearest": lambda t: t.Resize((45, 23), t.InterpolationMode.NEAREST),
    "pillow's nearest": lambda t: t.Resize(50, Image.NEAREST),
    "nearest-exact": lambda t: t.Resize((47, 29), "nearest-exact"),
    "horizontal flip": lambda t: t.RandomHorizontalFlip(1),
    "vertical flip": lambda t: t.RandomVerticalFlip(p=1),
    "no flip": lambda t: t.RandomHorizontalFlip(0),
    "centre": lambda t: t.CenterCrop((14, 18)),
    "centre, padded": lambda t: t.CenterCrop((35, 44)),
    "pad": lambda t: t.Pad([1, 2, 3, 4], fill=7),
    "pad and cut": lambda t: t.Pad([-3, 5]),
    "cut": lambda t: t.Pad(-2),
    "edge": lambda t: t.Pad([5, 0, 2, 30], padding_mode="edge"),
    "reflect": lambda t: t.Pad([18, 3], padding_mode="reflect"),
    "symmetric": lambda t: t.Pad([19, 3, 1, 7], padding_mode="symmetric"),
    "quarter turn": lambda t: t.RandomRotation((90, 90), expand=True),
    "half turn": lambda t: t.RandomRotation((-180, -180), "bilinear"),
    "no zoom": lambda t: t.RandomZoomOut(side_range=(1, 1), p=1),
    "no elastic": lambda t: t.ElasticTransform(0.0, 1.0, interpolation="nearest"),
}
FILTERED = {
    "shorter": lambda t: t.Resize(21),
    "enlarged": lambda t: t.Resize([70]),
    "limited": lambda t: t.Resize(30, max_size=35),
    "longer": lambda t: t.Resize(None, max_size=45),
    "aliased": lambda t: t.Resize((17, 13), antialias=False),
    "resized and cropped": lambda t: t.Compose([t.Resize(27), t.CenterCrop(24), t.RandomHorizontalFlip(1)]),
    "last resort": lambda t: t.RandomResizedCrop((20, 30), scale=(3, 4), ratio=(1.1, 1.2)),
    "jitter": lambda t: t.ScaleJitter((50, 31), (1.3, 1.3)),
    "shortest": lambda t: t.RandomShortestSize(29, 41),
    "random size": lambda t: t.RandomResize(25, 26),
}
WARPED = {
    "rotation": lambda t, **how: t.RandomRotation((33, 33), **how),
    "expanded": lambda t, **how: t.RandomRotation((-71, -71), expand=True, fill=200, **how),
    "off centre": lambda t, **how: t.RandomRotation((20, 20), expand=True, center=[5, 9], fill=None, **how),
    "affine": lambda t, **how: t.RandomAffine((17, 17), scale=(0.83, 0.83), shear=(9, 9, -21, -21), fill=90, **how),
    "affine off centre": lambda t, **how: t.RandomAffine((-40, -40), center=[3, 20], shear=(5, 5), **how),
}


def compare(v2, data, device, make, levels, outliers=0.0):
    for (image, mask), sample in zip(loaded(data, make(T), device), data, strict=True):
        their_image, their_mask = make(v2)(*as_tensors(sample))
        assert differing(image, their_image, levels) <= outliers
        assert differing(mask, their_mask) <= outliers


@pytest.mark.parametrize("name", EXACT)
def test_moved_pixels_are_torchvisions(v2, pairs, device, name):
    compare(v2, pairs, device, EXACT[name], 0)


@pytest.mark.parametrize("name", FILTERED)
def test_resized_pixels_are_within_a_level(v2, pairs, device, name):
    compare(v2, pairs, device, FILTERED[name], 1)


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear"])
@pytest.mark.parametrize("name", WARPED)
def test_warped_pixels_are_within_a_level(v2, pairs, device, name, interpolation):
    """Where a place lies on the edge between two pixels, rounding decides which is the nearest."""
    compare(v2, pairs, device, lambda t: WARPED[name](t, interpolation=interpolation), 1, outliers=0.003)


@pytest.mark.parametrize("interpolation", ["bicubic", "lanczos"])
def test_smooth_filters_are_torchvisions_before_it_rounds(v2, pairs, interpolation):
    """For bytes, torchvision rounds and clips between its two passes. Its floats show the filter itself."""
    for sample in pairs:
        theirs = v2.Resize((45, 20), interpolation)(as_tensors(sample)[0].float())
        assert abs(T.Resize((45, 20), interpolation)(sample["image"]) - theirs.clamp(0, 255).numpy()).max() < 0.51


def test_a_bicubic_warp_is_near_pillows(v2, pairs):
    """torchvision has it only for Pillow images, and Pillow's cubic for warps is a sharper one."""
    image, make = photo(60, 50), lambda t: t.RandomRotation((20, 20), "bicubic")
    difference = abs(make(T)(image).transpose(1, 2, 0).astype(int) - np.asarray(make(v2)(image)))
    assert difference[14:-14, 14:-14].mean() < 3


def test_fills_by_kind(v2, pairs, device):
    from torchvision import tv_tensors

    def fill():
        return {tv_tensors.Image: (10, 20, 30), tv_tensors.Mask: 255}

    compare(v2, pairs, device, lambda t: t.Pad([40, 3], fill()), 0)
    compare(v2, pairs, device, lambda t: t.RandomRotation((45, 45), "bilinear", fill=fill()), 1, 0.02)


@pytest.mark.parametrize(
    "make", [lambda t: t.FiveCrop((12, 16)), lambda t: t.TenCrop(12), lambda t: t.TenCrop(9, True)]
)
def test_five_and_ten_crops(v2, pairs, make):
    for sample in pairs:
        for ours, theirs in zip(make(T)(sample["image"]), make(v2)(as_tensors(sample)[0]), strict=True):
            assert not differing(ours, theirs)


def test_perspective_pixels(v2, pairs, xp):
    image = as_tensors(pairs[0])[0]
    batch = xp.asarray(np.stack([image.permute(1, 2, 0).numpy()] * 3))
    ours = host(ak.ops.apply("random_perspective", batch, distortion_scale=0.7, fill_value=50, seed=1))
    operator = projecting.RandomPerspective(distortion_scale=0.7).typical()
    vars(operator)["key"] = ak.ops.core.randomness.hashes(1, 0, 0, np.arange(3)) >> 33
    for result, matrix in zip(ours, operator.matrices(np.full(3, 37), np.full(3, 53))[0], strict=True):
        theirs = v2.functional.perspective(image, None, None, fill=50, coefficients=matrix.ravel()[:8].tolist())
        assert not differing(result.transpose(2, 0, 1), theirs, 1)


def test_elastic_pixels_follow_the_shifts_that_boxes_get(v2, pairs, xp):
    import torch

    image, arguments = as_tensors(pairs[0])[0], {"alpha": (90, 140), "sigma": (3, 4.5)}
    ours = host(ak.ops.apply("elastic", xp.asarray(image.permute(1, 2, 0).numpy()), **arguments, fill_value=9, seed=1))
    operator = projecting.Elastic(**arguments, key=int(ak.ops.core.randomness.hashes(1, 0, 0, np.arange(1))[0] >> 33))
    field = image_field(Field(ours.dtype, Layout.NHWC, ours.shape), ours.dtype, Layout.NHWC)
    shifts = operator.geometry(Images(field, np.array([[37, 53]]), None, None))[0].shifts(0)
    displacement = torch.from_numpy(shifts.transpose(1, 2, 0) / [53 / 2, 37 / 2])[None]
    assert abs(shifts).max() > 3
    assert not differing(ours.transpose(2, 0, 1), v2.functional.elastic(image, displacement, fill=9), 1)


@pytest.mark.parametrize(("alpha", "sigma"), [(50.0, 3.0), (4.0, 0.0), ((20.0, 60.0), (1.4, 2.0))])
def test_elastic_shifts_have_torchvisions_deviation_and_smoothness(v2, alpha, sigma):
    import torch

    def moments(fields):
        inner = np.array(fields)[..., 12:-12, 12:-12]
        steps = [np.diff(inner, axis=axis) for axis in (2, 3)]
        return [each.std(axis=(0, 2, 3)) for each in (inner, *steps)]

    torch.manual_seed(0)
    theirs = (v2.ElasticTransform(alpha, sigma).make_params([torch.zeros(1, 90, 90)]) for _ in range(12))
    ours = [projecting.Elastic(alpha=alpha, sigma=sigma).shifts(key, 150, 150) for key in range(12)]
    expected = moments([each["displacement"][0].permute(2, 0, 1).numpy() * 45 for each in theirs])
    np.testing.assert_allclose(moments(ours), expected, rtol=0.08)


def moves_of(transform, height, width):
    """For many samples, the map from the source to the result as 3 by 3, and the result's height and width."""
    with ak.Pipeline(1):
        x = ak.fn.decoders.image(ak.fn.readers.file("unused")[0])
        node = transform.add_to_graph(Sample({"image": SampleField(Role.IMAGE, x)})).entries["image"].node
        operator = current("test").declaration(node.id)
    keys, field = Keys(1, 0, np.arange(COUNT)), Field(np.dtype("u1"), Layout.NHWC, (height, width, 3))
    images = Images(field, np.tile([height, width], (COUNT, 1)), None, None)
    (move,) = operator.drawn(drawing(keys, {})).moves(images)
    *entries, heights, widths = np.broadcast_arrays(
        *move.matrix, *(move.divisor or (0, 0, 1)), move.heights, move.widths
    )
    return np.stack(entries, axis=1).reshape(-1, 3, 3), heights, widths


RANDOM = {
    "resized crop": lambda t: t.RandomResizedCrop(32),
    "resized crop that often fails": lambda t: t.RandomResizedCrop((20, 30), (0.8, 1.2), (0.9, 1.3)),
    "crop": lambda t: t.RandomCrop((50, 76), padding=[2, 1, 0, 3]),
    "crop of a small image": lambda t: t.RandomCrop((63, 70), pad_if_needed=True),
    "zoom": lambda t: t.RandomZoomOut(p=0.7),
    "rotation": lambda t: t.RandomRotation((-10, 50)),
    "affine": lambda t: t.RandomAffine(20, (0.1, 0.3), (0.7, 1.2), (-5, 15, 0, 30)),
    "perspective": lambda t: t.RandomPerspective(0.3, 0.8),
    "jitter": lambda t: t.ScaleJitter((100, 50)),
    "shortest": lambda t: t.RandomShortestSize([30, 44, 70], 90),
    "size": lambda t: t.RandomResize(20, 24),
    "flip": lambda t: t.RandomVerticalFlip(0.3),
}


@pytest.mark.parametrize("name", RANDOM)
def test_draws_have_torchvisions_distribution(v2, name):
    """Of the result's size, and of where two points land."""
    import torch
    from scipy import stats
    from torchvision import tv_tensors

    points = np.array([[11.0, 29.5], [70, 29.5]]) if name == "flip" else np.array([[11.0, 7], [70, 52]])
    matrices, heights, widths = moves_of(RANDOM[name](T), 60, 80)
    moved = matrices @ np.append(points, [[1], [1]], axis=1).T
    ours = np.column_stack([(moved[:, :2] / moved[:, 2:]).transpose(0, 2, 1).reshape(-1, 4), heights, widths])
    if name == "flip":
        assert abs((matrices[:, 1, 1] < 0).mean() - 0.3) < 0.04
        return
    torch.manual_seed(0)
    transform, given, theirs = RANDOM[name](v2), tv_tensors.KeyPoints(points, canvas_size=(60, 80)), []
    for _ in range(COUNT // 3):
        result = transform(given)
        theirs.append([*result.ravel().tolist(), *result.canvas_size])
    for own, other in zip(ours.T, np.array(theirs).T, strict=True):
        assert stats.ks_2samp((own + 1e-3).round(2), (other + 1e-3).round(2)).pvalue > 1e-3


def test_any_number_of_bands_and_wide_masks(v2, device):
    import torch
    from torchvision import tv_tensors

    random = np.random.default_rng(0)
    images, masks = random.integers(0, 256, (2, 6, 20, 27)).astype(np.uint8), random.integers(0, 2**24, (2, 20, 27))
    data = ak.data.arrays(image=ak.data.Image(images.transpose(0, 2, 3, 1)), mask=ak.data.Mask(masks))

    def make(t):
        fill = {tv_tensors.Image: [1, 2, 3, 4, 5, 6], tv_tensors.Mask: -1}
        steps = [t.Resize(23), t.RandomHorizontalFlip(1), t.CenterCrop(24), t.Pad(2, fill), t.RandomRotation((7, 7))]
        return t.Compose(steps)

    for row, (image, mask) in enumerate(loaded(data, make(T), device)):
        theirs = make(v2)(tv_tensors.Image(images[row]), tv_tensors.Mask(torch.from_numpy(masks[row])))
        assert differing(image, theirs[0], 1) < 0.003 and differing(mask, theirs[1]) < 0.003


def random_step(random, t, sides):
    """A transform with a certain result, which torchvision can apply to images of those sides."""
    size, border = random.integers(1, 40, 2).tolist(), random.integers(0, min(sides), 4).tolist()
    steps = [
        t.Resize(size, "nearest"), t.Resize(size[0], "nearest-exact"), t.CenterCrop(size), t.CenterCrop(min(sides)),
        t.Pad(border, size[0]), t.Pad(border, padding_mode=str(random.choice(["edge", "reflect", "symmetric"]))),
        t.Pad([-(sides[1] // 3), size[1] % 3, 0, -(sides[0] // 2)]), t.RandomCrop(sides), t.RandomHorizontalFlip(1),
        t.RandomVerticalFlip(1), t.RandomRotation([90 * (size[0] % 4)] * 2, expand=True),
    ]  # fmt: skip
    return steps[random.integers(len(steps))]


@pytest.mark.parametrize("seed", range(40))
def test_random_chains_are_torchvisions(v2, seed):
    """Whatever fuses, and down to images of one pixel."""
    random = np.random.default_rng(seed)
    pixels = random.integers(0, 256, (3, *random.integers(1, 30 if seed % 4 else 3, 2)), np.uint8)
    given = theirs = as_tensors({"image": pixels, "mask": pixels[0]})
    steps = []
    for place in range(5):
        ours, other = (random_step(np.random.default_rng([seed, place]), t, tuple(theirs[1].shape)) for t in (T, v2))
        steps.append(ours)
        theirs = other(*theirs)
    image, mask = T.Compose(steps)(*given)
    assert not differing(image.numpy(), theirs[0]) and not differing(mask.numpy(), theirs[1]), steps
