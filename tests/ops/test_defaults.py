"""With default arguments, an operator gives the right result or an error that names the remedy."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

import arraykit as ak
from arraykit import fn, types
from arraykit.ops import apply
from arraykit.ops.core.labels import looks_like_labels
from tests.arrays import assert_same_bytes, assert_within, host, noise
from tests.pipelines import MEAN, STD, pictures, pipeline

IMAGES = pictures()
LABELS = np.kron([[0, 7], [2, 0]], np.ones((20, 24))).astype("u1")
UNIT_MEAN, UNIT_STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def outputs(device, graph, samples=IMAGES):
    """Of ``graph(x)``, on the host."""
    pipe = pipeline(device, lambda: graph(fn.external_source(list(samples))[0]), len(samples))
    return [host(output) for output in next(iter(pipe)).outputs]


def test_normalizing_gives_floats_and_does_not_mirror(device, xp):
    results = outputs(
        device,
        lambda x: (
            fn.crop_mirror_normalize(x, mean=MEAN, std=STD),
            fn.resize_mirror_normalize(x, resize_width=37, mean=MEAN, std=STD),
        ),
    )
    for result in (*results, apply("crop_mirror_normalize", xp.asarray(IMAGES), mean=MEAN, std=STD)):
        assert result.dtype == np.float32
        assert_within(result, (IMAGES - np.array(MEAN)) / STD, 1e-5)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, **more: ak.crop_mirror_normalize(x, (9, 9), mean=UNIT_MEAN, std=UNIT_STD, **more),
        lambda x, **more: ak.normalize(x, mean=UNIT_MEAN, std=UNIT_STD, **more),
        lambda x, **more: apply("normalize", x, axes=(0, 1), mean=UNIT_MEAN, stddev=UNIT_STD, **more),
        lambda x, **more: apply("resize_mirror_normalize", x, resize_width=9, mean=UNIT_MEAN, std=UNIT_STD, **more),
    ],
)
def test_statistics_on_the_scale_of_one_are_refused_for_bytes(call):
    with pytest.raises(ValueError, match=r"mean=\[123.675, 116.28, 103.53\] and std\w*=\[58.395, 57.12, 57.375\]"):
        call(IMAGES)
    assert call(IMAGES, white=1).max() > 500
    assert call(IMAGES / np.float32(255)).max() < 3


@pytest.mark.parametrize(
    "normalize", [fn.crop_mirror_normalize, lambda x, mean, std: fn.normalize(x, axes=(0, 1), mean=mean, stddev=std)]
)
def test_statistics_of_mixed_or_too_large_a_scale_are_refused(normalize):
    for scale, mean, std, right in [
        (1, UNIT_MEAN, STD, r"pass mean=\[123.675, 116.28, 103.53\], or"),
        (1, MEAN, UNIT_STD, r"pass std\w*=\[58.395, 57.12, 57.375\], or"),
        (255, MEAN, STD, r"pass mean=\[0.485, 0.456, 0.406\] and std\w*=\[0.229, 0.224, 0.225\], or white=255"),
    ]:
        with pytest.raises(ValueError, match=right):
            outputs("cpu", lambda x: normalize(x / scale, mean=mean, std=std))  # noqa: B023
    assert_within(outputs("cpu", lambda x: normalize(x, mean=[0], std=[0.5]))[0], IMAGES * 2.0, 1e-5)


def test_that_check_follows_the_scale_through_a_graph():
    def normalized(x):
        return fn.crop_mirror_normalize(x, mean=UNIT_MEAN, std=UNIT_STD)

    with pytest.raises(ValueError, match="the pixels go from 0 to 255"):
        outputs("cpu", lambda x: normalized(fn.cast(x, dtype="f4")))
    dimmed = lambda x: fn.brightness(x, brightness=1 / 255, brightness_shift=0, output_dtype="f4")  # noqa: E731
    for result in outputs("cpu", lambda x: (normalized(x / 255), normalized(dimmed(x)))):
        assert_within(result, (IMAGES / 255 - UNIT_MEAN) / UNIT_STD, 1e-5)


@pytest.mark.parametrize("name", ["crop", "center_crop", "crop_mirror_normalize"])
def test_a_crop_has_its_size_or_is_refused(name):
    with pytest.raises(ValueError, match="a crop of 30 by 20 does not fit in an image of 26 by 37"):
        apply(name, IMAGES, crop=(30, 20))
    with pytest.raises(ak.SampleError, match=r"source#1.*does not fit in an image of 9 by 37"):
        outputs("cpu", lambda x: getattr(fn, name)(x, crop=(20, 20)), [IMAGES[0], IMAGES[1, :9]])
    assert apply(name, IMAGES, crop=(30, 20), out_of_bounds_policy=types.TRIMTOSHAPE).shape == (2, 26, 20, 3)
    with pytest.raises(ValueError, match="an image has no depth"):
        apply(name, IMAGES, crop=(20, 20, 3))


def test_one_image_is_one_image(xp):
    image, planes = xp.asarray(IMAGES[0]), xp.asarray(IMAGES[0].transpose(2, 0, 1).copy())
    assert_same_bytes(apply("flip", image, horizontal=1), IMAGES[0, :, ::-1])
    assert_same_bytes(apply("flip", planes, vertical=1, input_layout="NCHW"), IMAGES[0, ::-1])
    assert_same_bytes(apply("flip", image[..., 0], horizontal=1), IMAGES[0, :, ::-1, 0])
    assert_same_bytes(apply("blend", image, image, ratio=0.5), IMAGES[0])
    assert_same_bytes(apply("random_crop", image, seed=1), apply("random_crop", image[None], seed=1)[0])
    assert_same_bytes(apply("flip", planes, horizontal=1, input_layout="NHW"), host(planes)[..., ::-1])
    with pytest.raises(ValueError, match='"NCHW" if that is one image, or "NHW" if it is 3 grey ones'):
        apply("flip", planes)
    for name in ("rot90", "normalize"):
        with pytest.raises(ValueError, match=r"looks like one image.*pass image\[None\]"):
            apply(name, image)
    with pytest.raises(ValueError, match="it mixes the images of a batch"):
        apply("mixup", image, labels=[0], num_classes=2)


COLOUR_STEPS = {
    "brightness": {"brightness": 1.4, "brightness_shift": 10},
    "contrast": {"contrast": 1.5, "contrast_center": 100},
    "color_twist": {"hue": 40, "saturation": 1.2},
    "color_temp": {"adjustment_value": 30},
    "gamma_correction": {"gamma": 2},
    "color_jitter": {"brightness": (1.3, 1.3)},
    "snow": {},
    "fog": {"intensity_factor": 1, "gray_factor": 0},
    "rain": {"rain": 100, "rain_width": 1, "rain_height": 9, "rain_transparency": 0.5},
    "snp_noise": {"p_noise": 1, "p_salt": 1},
}


@pytest.mark.parametrize("name", COLOUR_STEPS)
def test_white_follows_an_image_through_other_steps(device, name):
    def graph(x):
        inputs = {
            1: x,
            1.0001: fn.resize(x, resize_width=37, output_dtype=types.FLOAT),
            255: fn.cast(x, dtype="f4") / 255,
            5: fn.crop_mirror_normalize(x, std=5),
        }
        return getattr(fn, name)(inputs[divisor], **COLOUR_STEPS[name])

    divisor = 1
    (expected,) = outputs(device, graph)
    for divisor in (1.0001, 255, 5):
        assert_within(outputs(device, graph)[0] * divisor, expected, 1.1)


@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_values_of_unknown_range_are_not_clamped(xp, dtype):
    x = ((IMAGES - 100.0) * 9).astype(dtype)
    for name, arguments, expected in [
        ("brightness", {"brightness": 2}, x * 2),
        ("exposure", {"exposure": 1}, x * 2),
        ("color_jitter", {"brightness": (2, 2)}, x * 2),
        ("hue", {"hue": 120}, np.roll(x, 1, axis=-1)),
        ("gamma_correction", {"gamma": 1}, x),
    ]:
        assert_within(apply(name, xp.asarray(x), **arguments), expected, 2e-3)
    assert_within(apply("brightness", xp.asarray(x), brightness=2, white=1000), np.clip(x * 2, 0, 1000), 0)


def test_a_colour_step_keeps_nan(xp):
    x = xp.asarray(np.float32([[np.nan, -1, 0.25, 3, 0]]))
    assert_within(apply("brightness", x, brightness=2, white=1), [[np.nan, 0, 0.5, 1, 0]], 0)
    assert_within(apply("gamma_correction", x, gamma=2), [[np.nan, -1, 0.0625, 9, 0]], 1e-5)
    colours = np.float32([[[np.nan, 1, 0.5], [0.2, 0.4, np.nan], [0, 1, 0.5]]])
    for name, hue in (("hue", 30), ("color_jitter", (0.1, 0.1))):
        np.testing.assert_array_equal(
            np.isnan(host(apply(name, xp.asarray(colours), hue=hue))), [[[True] * 3] * 2 + [[False] * 3]]
        )


def test_what_looks_like_labels():
    speck = np.zeros((256, 64), "i8")
    speck[1:3, 20:30] = 4
    numbered = np.kron(np.arange(400).reshape(20, 20), np.ones((9, 9), int))  # in reading order, as superpixels are
    outlined = np.where(np.roll(LABELS, 2, axis=1) == LABELS, LABELS, 255)
    masks = LABELS, LABELS[..., None], np.stack([LABELS] * 9), LABELS.astype("f4"), speck, numbered, outlined
    assert [looks_like_labels(each) for each in masks] == [True] * len(masks)


def test_grey_images_with_flat_parts_do_not_look_like_labels():
    grey, (y, x) = IMAGES[0, ..., 0], np.mgrid[:200, :300]
    page = Image.new("L", (400, 200), 255)
    for top in range(5, 200, 30):
        ImageDraw.Draw(page).text((9, top), "Black on white", fill=0, font_size=16)
    shapes = np.where((y - 100) ** 2 + (x - 120) ** 2 < 6000, 30, np.where(x + y > 380, 120, 200)).astype("u1")
    others = {
        "colour": IMAGES, "grey": IMAGES[..., 0], "binary": LABELS.clip(0, 1), "row": LABELS[0], "empty": LABELS[:0],
        "fractions": LABELS / 3, "gaps": np.where(LABELS, LABELS, np.nan), "two floats": LABELS.clip(0, 1) * 255.0,
        "on black": np.where(LABELS, noise(LABELS.shape, "u1"), 0), "page": np.asarray(page),
        "letterbox": np.pad(grey, ((0, 0), (200, 200)), constant_values=114),
        "on white": np.pad(grey.astype("u2") * 16, 40, constant_values=4095),
        "ramp": (0.2 * x + 0.3 * y).astype("u1"), "steep ramp": (300 * y).astype("u2"),
        "heights": (20 * np.sin(x / 90) + 20 * np.cos(y / 70)).astype("i2"),
        "soft shapes": np.asarray(Image.fromarray(shapes).resize((170, 110), Image.Resampling.LANCZOS)),
    }  # fmt: skip
    assert [name for name, each in others.items() if looks_like_labels(each)] == []


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("resize", {"resize_width": 31}), ("rotate", {"angle": 20}), ("resize_volume", {"size": (17, 31)})],
)
def test_labels_are_never_interpolated_unasked(device, tmp_path, name, arguments):
    np.save(tmp_path / "a.npy", LABELS)

    def labels_of(mask=None, **more):
        pipe = pipeline(
            device, lambda: getattr(fn, name)(fn.readers.numpy(tmp_path, mask=mask), **arguments, **more), 1
        )
        return set(np.unique(host(next(iter(pipe)).outputs[0])).tolist())

    for call in (
        labels_of,
        lambda: apply(name, LABELS[None], **arguments),
        lambda: outputs(device, lambda x: getattr(fn, name)(x, **arguments), [LABELS]),
    ):
        with pytest.raises(ValueError, match=r"looks like labels.*NEAREST_NEIGHBOR_INTERPOLATION"):
            call()
    assert labels_of(mask=True) == labels_of(interpolation_type=types.NEAREST_NEIGHBOR_INTERPOLATION) == {0, 2, 7}
    assert labels_of(mask=False) == labels_of(interpolation_type=types.LINEAR_INTERPOLATION) > {0, 2, 7}


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_blank_masks_do_not_hide_the_others(tmp_path, dtype):
    for name, mask in {"a": LABELS * 0, "b": LABELS.clip(0, 1), "d": LABELS}.items():
        np.save(tmp_path / f"{name}.npy", mask.astype(dtype))
    (tmp_path / "c.npy").write_bytes(b"damaged")
    with pytest.raises(ValueError, match="looks like labels"):
        pipeline("cpu", lambda: fn.resize(fn.readers.numpy(tmp_path), resize_width=31)).build()


def test_labels_in_the_array_functions(xp):
    with pytest.raises(ValueError, match='pass interpolation="nearest" for labels'):
        ak.resize(LABELS, (9, 9))
    with pytest.raises(ValueError, match="looks like labels"):
        apply("resize_volume", xp.asarray(noise((1, 4, 5, 6), "i8")), size=(3, 3, 3))


def test_a_masks_fill_is_never_lost():
    with pytest.raises(ValueError, match="one that uint8 can hold, got -1"):
        outputs("cpu", lambda x: fn.rotate(x, x, angle=9, mask_fill_value=-1), [LABELS.clip(0, 1)])
    with pytest.raises(ValueError, match=r"mask_fill_value is 255, but .* there is only one input"):
        outputs("cpu", lambda x: fn.rotate(x, angle=9, mask_fill_value=255))
    with pytest.raises(ValueError, match="mask_fill_value is 255"):
        outputs("cpu", lambda x: fn.pad_sides(x, padding=1, mask_fill_value=255))
    with pytest.raises(ValueError, match="mask_fill_value is 255"):
        apply("pad", IMAGES, after=1, mask_fill_value=255)


def test_a_function_of_a_whole_batch_is_not_given_one_sample():
    mirrored = outputs("cpu", lambda x: fn.python_function(x, function=lambda image_batch: image_batch[:, :, ::-1]))
    assert np.array_equal(mirrored, outputs("cpu", lambda x: fn.flip(x, horizontal=1)))
    with pytest.raises(IndexError) as error:
        outputs("cpu", lambda x: fn.python_function(x, function=lambda images: images[:, :, ::-1, :]))
    assert "one sample, of shape (26, 37, 3)" in error.value.__notes__[1]


def test_color_jitter_takes_one_number_only_with_a_convention():
    with pytest.raises(ValueError, match=r"contrast=0.8 is a fixed factor in rocAL, but a range from 0.2 to 1.8"):
        apply("color_jitter", IMAGES, contrast=0.8)
    unchanged = {"brightness": 1.0, "contrast": 1.0, "saturation": 1.0, "hue": 0.0}
    assert_same_bytes(apply("color_jitter", IMAGES, **unchanged, convention="rocal"), IMAGES)
    assert_within(apply("color_jitter", IMAGES, hue=240, convention="rocal"), np.roll(IMAGES, 2, axis=-1), 0)
    assert_same_bytes(
        apply("color_jitter", IMAGES, brightness=0.5, convention="torchvision", seed=1),
        apply("color_jitter", IMAGES, brightness=(0.5, 1.5), seed=1),
    )


def test_noise_on_rocals_scale_is_refused():
    with pytest.raises(ValueError, match=r"multiply mean and stddev by 255, which gives 25.5"):
        apply("gaussian_noise", IMAGES, stddev=0.1)
    with pytest.raises(ValueError, match=r"stddev is at most 0\.25"):
        outputs("cpu", lambda x: fn.gaussian_noise(x, stddev=fn.uniform(range=[0, 0.25])))
    with pytest.raises(ValueError, match="give stddev"):
        apply("gaussian_noise", IMAGES)
    assert 0.3 < (apply("gaussian_noise", IMAGES, stddev=0.5, white=1) - IMAGES.astype(float)).std() < 0.7


def test_a_mix_takes_the_labels_of_an_earlier_one():
    def graph(x):
        return fn.cutmix(*fn.mixup(x, num_classes=2), num_classes=2)

    _, labels = outputs("cpu", graph, list(zip(IMAGES, (0, 1), strict=True)))
    assert_within(labels.sum(axis=1), [1, 1], 1e-6)
