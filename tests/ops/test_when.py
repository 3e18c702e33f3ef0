"""``when``: a sample that gets 0 passes unchanged, and any other is what it would be without the argument."""

import numpy as np
import pytest

import arraykit as ak
from arraykit import fn, types
from arraykit.ops.core.declaration import DECLARED
from arraykit.ops.core.randomness import Random
from arraykit.ops.passes.base import Operator
from tests.arrays import assert_same_bytes, host
from tests.pipelines import assert_same_batches, pictures, pipeline, samples, take, write_photos

COUNT = 6
LABELS = {"labels": np.arange(COUNT), "num_classes": COUNT}
SIZE = {"resize_width": 30, "resize_height": 22}
SMALL = {"size": (9, 11)}

BY_DEFAULT = [
    "exposure", "color_temp", "gamma_correction", "color_twist", "fish_eye", "pixelate", "jitter", "blur", "vignette",
    "snow", "rain", "fog", "snp_noise", "rand_augment", "trivial_augment", "blend", "invert", "autocontrast",
    "equalize", "grayscale", "shuffle_channels", "pixel_noise", "photometric_distort", "auto_augment", "aug_mix_chain",
    "random_blend", "median_filter", "gaussian_filter", "dilate", "erode", "spatter", "grid_mask", "water", "magnitude",
    "phase", "non_linear_blend", "bitwise_not",
]  # fmt: skip
# Arguments with which each changes the pictures.
ON_BYTES = {
    **{name: {} for name in BY_DEFAULT},
    "contrast": {"contrast": 0.5},
    "brightness": {"brightness": 1.3},
    "hue": {"hue": 40},
    "saturation": {"saturation": 0.2},
    "flip": {"horizontal": 1, "vertical": [0, 1] * 3},
    "random_erase": {"p": 1},
    "rotate": {"angle": 20},
    "warp_affine": {"matrix": [1, 0.2, 0, 0, 1, 3]},
    "lens_correction": {"camera_matrix": [30, 0, 15, 0, 30, 15, 0, 0, 1], "distortion_coeffs": [0.2, 0, 0, 0]},
    "gaussian_blur": {"kernel_size": 5},
    "color_jitter": {"brightness": (0.6, 1.4), "contrast": (0.6, 1.4), "hue": 0.1},
    "mixup": LABELS,
    "cutmix": LABELS,
    "mixup_or_cutmix": LABELS,
    "solarize": {"threshold": 100},
    "posterize": {"bits": [1, 2, 3] * 2},
    "sharpness": {"factor": 3},
    "jpeg_compression": {"quality": (5, 50)},
    "flip_axes": {"axes": [0, 2]},
    "rot90": {"k": 2, "axes": [0, 1]},
    "mirror": {},
    "affine": {"angle": 20, "translate_x": np.arange(COUNT) / 20},
    "random_perspective": {},
    "elastic": {},
    "threshold": {"min": 60},
    "channel_permute": {"permutation": [2, 0, 1]},
    "color_cast": {"alpha": 0.5, "rgb": np.arange(3 * COUNT) * 9},
    "shot_noise": {"noise_factor": 9},
    "erase": {"anchor": np.arange(2 * COUNT), "shape": [9] * 2 * COUNT, "num_boxes": 1},
    "crop_and_patch": {"crop_roi": [1, 2, 9, 9], "patch_roi": [5, 5, 9, 9]},
    "bitwise_ops": {"op": types.BITWISE_XOR},
    "warp_perspective": {"perspective": [1, 0.2, 0, 0, 1, 0, 0.01, 0, 1]},
    "remap": dict(zip(("row_remap", "col_remap"), np.mgrid[:26, :37] * 0.9, strict=True)),
    "clip": {"low": 50, "high": 90},
    "gaussian_noise": {"stddev": np.arange(1, 1 + COUNT) * 3},
}
ON_FLOATS = {
    "crop_mirror_normalize": {"mean": [9, 8, 7], "std": 3, "mirror": [1, 0, 1] * 2},
    "normalize": {},
    "standardize": {"mean": [9, 8, 7], "std": 3},
    "percentile_normalize": {},
    "log1p": {},
    "log": {},
    "warp_volume": {"angles": (0, 0, 20), "elastic": 2},
    "blur_volume": {"sigma": 1},
    "intensity_window": {"low": 50, "high": np.arange(90, 90 + COUNT)},
    "linear_transformation": {"matrix": -np.eye(26 * 37 * 3, dtype="f4"), "mean": np.ones(26 * 37 * 3)},
    "arithmetic": {"operation": "add"},
    "scalar_arithmetic": {"operation": "multiply", "scalar": np.arange(2, 2 + COUNT)},
}
CHANGE_NOTHING = {
    "nan_to_num": {},
    "to_dtype": {"dtype": "uint8"},
    "to_rgb": {},
    "copy": {},
    "cast": {"dtype": "uint8"},
}
RESHAPE = {
    **dict.fromkeys(["resize", "resize_mirror_normalize", "roi_resize", "resize_crop_mirror", "resize_crop"], SIZE),
    "crop": {"crop": (9, 9)},
    "center_crop": {"crop": (9, 9)},
    "random_crop": {},
    "random_resized_crop": {"size": 9},
    "random_window": {"shape": [9, 9, 3]},
    "resize_volume": {"size": [9, 9, 3]},
    "slice": {"anchor": [1], "shape": [9]},
    "pad": {"before": 1},
    "transpose": {"perm": [1, 0, 2]},
    "ricap": {"permutation": [1, 0, 5, 2], "crop_rois": [[1, 2, 9, 8]] * 4},
    "color_to_greyscale": {},
    **{f"tensor_{name}": {} for name in ("sum", "mean", "stddev", "min", "max")},
}
OF_CLIPS = {"sequence_rearrange", "temporal_subsample"}
OF_AUDIO = {"preemphasis_filter", "resample", "spectrogram", "mel_filter_bank", "to_decibels", "mask_spectrogram"}
RESHAPE_SOME = {
    **dict.fromkeys(["resize_to", "resize_to_fit", "scale_jitter", "resized_crop"], SMALL),
    **dict.fromkeys(["crop_or_pad", "random_padded_crop"], SMALL),
    "resize_within": {"shorter": 9},
    "pad_sides": {"padding": 2, "padding_mode": "edge"},
    "zoom_out": {},
    "resample_volume": {"spacing": (2, 0.5, None), "source_spacing": 1},
}


def run(name, batch, arguments, **more):
    """The images and, for a mix, their labels."""
    kind = DECLARED[name]
    inputs = [batch, batch[::-1].copy()][: kind.inputs]
    seed = {"seed": 4} if issubclass(kind, Random) else {}
    result = ak.ops.apply(name, *inputs, **arguments, **seed, **more)
    return [*map(host, result)] if isinstance(result, tuple) else [host(result)]


def assert_chooses(name, batch, arguments):
    always, unchanged = run(name, batch, arguments), [host(batch), np.eye(COUNT, dtype=np.float32)]
    assert (always[0].tobytes() != unchanged[0].tobytes()) == (name not in CHANGE_NOTHING)
    for when in (np.random.default_rng(len(name)).permutation(COUNT) % 2, 0):
        for ours, on, off in zip(run(name, batch, arguments, when=when), always, unchanged, strict=False):
            assert_same_bytes(ours, np.where(np.reshape(when, (-1, *[1] * (on.ndim - 1))), on, off))


def test_every_operator_has_a_case():
    eager = {name for name, kind in DECLARED.items() if issubclass(kind, Operator) and kind.is_eager}
    assert eager == {*ON_BYTES, *ON_FLOATS, *CHANGE_NOTHING, *RESHAPE, *RESHAPE_SOME, *OF_CLIPS, *OF_AUDIO}


@pytest.mark.slow
@pytest.mark.parametrize("name", [*ON_BYTES, *ON_FLOATS, *CHANGE_NOTHING])
def test_a_sample_is_changed_as_usual_or_not_at_all(xp, name):
    batch = pictures(COUNT).astype(np.float32 if name in ON_FLOATS else np.uint8)
    assert_chooses(name, xp.asarray(batch), (ON_BYTES | ON_FLOATS | CHANGE_NOTHING)[name])


@pytest.mark.parametrize("name", ["hue", "blur", "rotate", "cutmix"])
def test_planes_pass_too(xp, name):
    layouts = {"input_layout": "NCHW", "output_layout": "NCHW"}
    assert_chooses(name, xp.asarray(pictures(COUNT).transpose(0, 3, 1, 2).copy()), ON_BYTES[name] | layouts)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "dtype"),
    [("brightness", "f2"), ("gamma_correction", "f4"), ("hue", "f4"), ("crop_mirror_normalize", "f8")],
)
def test_what_passes_is_not_clamped(xp, name, dtype):
    batch = (pictures(2) / 255).astype(dtype)
    batch[:, 0, :6, 0] = np.nan, np.inf, -np.inf, -0.0, -3, 7
    own = {"white": 1, "output_dtype": dtype} | ON_BYTES.get(name, {"mean": 2, "std": 3})
    (ours,), (always,) = run(name, xp.asarray(batch), own, when=[0, 1]), run(name, xp.asarray(batch), own)
    np.testing.assert_array_equal(ours, [batch[0], always[1]])
    assert np.signbit(ours[0, 0, 3, 0])


@pytest.mark.parametrize("name", RESHAPE_SOME)
def test_only_the_chosen_samples_change_their_size(xp, name):
    batch, when = xp.asarray(pictures(COUNT)), np.arange(COUNT) % 2
    (ours,), (always,) = run(name, batch, RESHAPE_SOME[name], when=when), run(name, batch, RESHAPE_SOME[name])
    for result, chosen, changed, original in zip(ours, when, always, host(batch), strict=True):
        expected = changed if chosen else original  # both lie in the corners of their slots, among zeros
        height, width = np.minimum(result.shape[:2], expected.shape[:2])
        assert_same_bytes(result[:height, :width], expected[:height, :width])
        assert result.sum() == expected.sum()


@pytest.mark.parametrize("name", RESHAPE)
def test_an_operator_that_changes_shapes_refuses_it(name):
    reasons = "when needs a result of the input's shape.* may change a sample's|it cannot apply to only some samples"
    with pytest.raises(ValueError, match=f"{name}: ({reasons})"):
        run(name, pictures(COUNT), RESHAPE[name], when=1)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("rotate", {"dest_width": 9}, "may change a sample's shape"),
        ("rot90", {"axes": [0, 1]}, "may change a sample's shape"),
        ("crop_mirror_normalize", {"crop": (9, 9), "output_dtype": "u1"}, "may change a sample's shape"),
        ("normalize", {}, "it makes float32 of uint8; use fn.cast first"),
        ("hue", {"output_layout": "NCHW"}, "it makes NCHW of NHWC; pass the input's as output_layout"),
        ("hue", {"when": 0.5}, "hue: when must be"),
        ("hue", {"when": [0, 1]}, "when must be one number, or one for each of the 6 samples"),
    ],
)
def test_what_else_is_refused(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        run(name, pictures(COUNT), {"when": 1} | arguments)


def test_a_sample_that_would_grow_by_broadcasting_is_refused():
    with pytest.raises(ValueError, match=r"when needs a result of the input's shape, got \(3,\) of \(1,\)"):
        ak.ops.apply("arithmetic", np.ones((2, 1)), np.ones((2, 3)), operation="add", when=[0, 1])


def test_an_operator_does_not_see_what_passes(xp):
    batch = xp.asarray([[1.0, 3.0], [np.nan, 5.0]], np.float32)
    result = ak.ops.apply("normalize", batch, nan_policy="raise", when=[1, 0])
    np.testing.assert_array_equal(host(result), [[-1, 1], [np.nan, 5]])


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"), 12)


FUSING = [
    lambda x, **when: fn.flip(x, horizontal=1, **when),
    lambda x, **when: fn.gamma_correction(x, gamma=0.6, **when),
    lambda x, **when: fn.brightness_fixed(x, brightness=1.4, **when),
    lambda x, **when: fn.hue(x, hue=50, **when),
]
OTHERS = [
    lambda x, **when: fn.rotate(x, angle=30, **when),
    lambda x, **when: fn.flip(x, axes=0, **when),
    lambda x, **when: fn.flip(x, axes=2, **when),
    lambda x, **when: fn.clip(x, high=200, **when),
    lambda x, **when: fn.blur(x, **when),
]


def chain(device, root, steps, flags=None):
    """The steps in turn. Without ``flags``, each has a coin for ``when``, and the coins are further outputs."""

    def graph():
        x, coins = fn.decoders.image(fn.readers.file(file_root=root)[0]), []
        for place, step in enumerate(steps):
            if flags is None:
                coins.append(fn.random.coin_flip())
                x = step(x, when=coins[-1])
            elif flags[place]:
                x = step(x)
        return x, *coins

    return pipeline(device, graph, 12)


@pytest.mark.parametrize("steps", [FUSING, OTHERS], ids=["fusing", "others"])
def test_each_sample_of_a_pipeline_takes_its_own_steps(device, photos, steps):
    (batch,) = pipe = chain(device, photos, steps)
    all_flags = np.stack([host(coins) for coins in batch.outputs[1:]], axis=1).tolist()
    assert len(set(map(tuple, all_flags))) > 5
    for row, (flags, (_, ours)) in enumerate(zip(all_flags, samples([batch]), strict=True)):
        if device == "cpu" or row < 3:
            assert_same_bytes(ours, samples(chain(device, photos, steps, flags))[row][1])
    assert_same_batches(take(ak.Pipeline.deserialize(pipe.serialize()), 1), [batch])
    assert_same_batches(take(chain(device, photos, steps).build(fuse=False), 1), [batch])


def test_fusion_survives(photos):
    assert "flip + gamma_correction + brightness + hue" in chain("cpu", photos, FUSING).explain()


def test_a_mask_passes_with_its_image(device, photos):
    def graph():
        x, coin = fn.decoders.image(fn.readers.file(file_root=photos)[0]), fn.random.coin_flip()
        nearest = types.NEAREST_NEIGHBOR_INTERPOLATION
        return *fn.rotate(x, fn.copy(x), angle=fn.uniform([20, 70]), interpolation_type=nearest, when=coin), x, coin

    (batch,) = pipeline(device, graph, 12)
    image, mask, plain, coins = map(host, batch.outputs)
    assert_same_bytes(image, mask)
    assert (image != plain).any(axis=(1, 2, 3)).tolist() == coins.astype(bool).tolist()
    assert 0 < coins.sum() < 12


def test_soft_labels_describe_images_that_only_some_mixes_changed():
    """Image i is 1 in band i and 0 in the others, so its bands' means are its true labels."""

    def graph():
        x, _ = fn.external_source([(np.ones((16, 16, 1), "f4") * np.eye(4, dtype="f4")[i], i) for i in range(4)])
        x, labels = fn.cutmix(x, when=fn.random.coin_flip(), num_classes=4)
        return fn.mixup(x, labels, when=fn.random.coin_flip(), num_classes=4)

    batches = take(pipeline("cpu", graph), 10)
    for images, labels in (batch.outputs for batch in batches):
        np.testing.assert_allclose(labels, images.mean(axis=(1, 2)), atol=1e-5)
    assert {1, 2, 3} <= {count for batch in batches for count in (batch.outputs[1] > 0).sum(axis=1)}


def test_a_graph_without_it_is_stored_as_before(photos):
    assert b"when" not in chain("cpu", photos, FUSING, [1] * 4).serialize().replace(bytes(photos), b"")
