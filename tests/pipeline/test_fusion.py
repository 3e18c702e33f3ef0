"""Random graphs of every operator: fused and unfused, on both devices, stored and resumed."""

import traceback

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import arraykit as ak
from arraykit import fn, types
from arraykit.ops.core.declaration import DECLARED
from arraykit.ops.passes.images import ImageOperator
from tests.arrays import assert_within, host
from tests.pipelines import FLOAT_NCHW, MEAN, STD, assert_same_batches, pipeline, take
from tests.processes import ROOT, run_python

coin, uniform = fn.random.coin_flip, fn.uniform
TRIMMED = {"out_of_bounds_policy": types.TRIMTOSHAPE}
SIZE = {"resize_width": 30, "resize_height": 22}

RESAMPLING = {
    "resize": lambda x: fn.resize(x, resize_shorter=25, interpolation_type=types.LANCZOS_INTERPOLATION),
    "resize_crop": lambda x: fn.resize_crop(x, x_drift=uniform([0, 1]), crop_area_factor=uniform([0.3, 1]), **SIZE),
    "resize_crop_mirror": lambda x: fn.resize_crop_mirror(x, crop_w=20, crop_h=25, mirror=coin(), **SIZE),
    "resize_mirror_normalize": lambda x: fn.resize_mirror_normalize(
        x, mean=9, mirror=coin(), output_dtype="u1", **SIZE
    ),
    "roi_resize": lambda x: fn.roi_resize(x, roi_w=17, roi_pos_x=uniform([0, 1]), resize_longer=40),
    "random_resized_crop": lambda x: fn.random_resized_crop(x, size=(18, 33)),
    "resize_to": lambda x: fn.resize_to(x, shorter=25, max_size=30, when=coin()),
    "resize_within": lambda x: fn.resize_within(x, shorter=20 + coin(), interpolation="nearest"),
    "resize_to_fit": lambda x: fn.resize_to_fit(x, size=(30, 22), interpolation="nearest-exact"),
    "scale_jitter": lambda x: fn.scale_jitter(x, size=(30, 22), scale=uniform([0.8, 2])),
    "resized_crop": lambda x: fn.resized_crop(x, size=(18, 33), when=coin()),
}
FUSED = RESAMPLING | {
    "brightness": fn.brightness,
    "contrast": fn.contrast,
    "color_twist": lambda x: fn.color_twist(
        x, hue=uniform([-90, 90]), saturation=fn.random.normal(x, mean=1, stddev=0.1)
    ),
    "hue": fn.hue,
    "saturation": lambda x: fn.saturation(x, saturation=fn.random.uniform(x, range=[0, 2])),
    "gamma_correction": lambda x: fn.gamma_correction(x, gamma=uniform([0.5, 2])),
    "exposure": lambda x: fn.exposure(x, exposure=uniform()),
    "color_temp": lambda x: fn.color_temp(
        x, adjustment_value=ak.Pipeline.create_int_param(20), output_layout=types.NCHW
    ),
    "flip": lambda x: fn.flip(x, horizontal=coin(), vertical=coin()),
    "crop": fn.crop,
    "center_crop": lambda x: fn.center_crop(x, crop=(30, 21), **TRIMMED),
    "random_crop": lambda x: fn.random_crop(x, crop_area_factor=(0.5, 1)),
    "crop_mirror_normalize": lambda x: fn.crop_mirror_normalize(
        x, crop=(20, 25), crop_pos_x=uniform([0, 1]), mirror=coin(), std=1.1, output_dtype="u1", **TRIMMED
    ),
    "random_erase": lambda x: fn.random_erase(x, value=[1, 200, 3]),
    "invert": fn.invert,
    "solarize": lambda x: fn.solarize(x, threshold=uniform([100, 255]), when=coin()),
    "posterize": lambda x: fn.posterize(x, bits=3 + coin()),
    "grayscale": lambda x: fn.grayscale(x, when=coin()),
    "shuffle_channels": fn.shuffle_channels,
    "channel_permute": lambda x: fn.channel_permute(x, permutation=[2, 0, 1], when=coin()),
    "color_cast": lambda x: fn.color_cast(x, alpha=uniform([0.5, 1]), rgb=np.arange(15) * 17),
    "bitwise_not": lambda x: fn.bitwise_ops(x, op=types.BITWISE_NOT),
}
OPERATORS = FUSED | {
    "blend": lambda x: fn.blend(x, fn.crop(fn.hue(x))),
    "rotate": fn.rotate,
    "warp_affine": lambda x: fn.warp_affine(x, matrix=[1, uniform([0, 0.3]), 0, 0, 1, uniform()], dest_width=31),
    "lens_correction": lambda x: fn.lens_correction(
        x, camera_matrix=[30, 0, 15, 0, 30, 15, 0, 0, 1], distortion_coeffs=[0.2, 0, 0, 0]
    ),
    "crop_or_pad": lambda x: fn.crop_or_pad(fn.mirror(x, when=coin()), size=(30, 50), fill_value=9),
    "random_padded_crop": lambda x: fn.random_padded_crop(x, size=(30, 21), padding=4, padding_mode="reflect"),
    "pad_sides": lambda x: fn.pad_sides(x, padding=(1, -2), fill_value=(1, 2, 3), when=coin()),
    "zoom_out": lambda x: fn.zoom_out(x, side_range=(1, 1.5)),
    "affine": lambda x: fn.affine(x, angle=uniform([-30, 30]), expand=True, interpolation="bilinear", when=coin()),
    "random_perspective": fn.random_perspective,
    "elastic": lambda x: fn.elastic(x, when=coin()),
    "fish_eye": fn.fish_eye,
    "pixelate": lambda x: fn.pixelate(x, pixelate_percent=uniform([0, 100])),
    "jitter": fn.jitter,
    "blur": lambda x: fn.blur(x, sigma=uniform([0, 2])),
    "gaussian_blur": lambda x: fn.gaussian_blur(x, kernel_size=5),
    "vignette": fn.vignette,
    "snow": fn.snow,
    "rain": fn.rain,
    "fog": fn.fog,
    "snp_noise": lambda x: fn.snp_noise(x, seed=5),
    "color_jitter": lambda x: fn.color_jitter(
        x, brightness=(0.6, 1.4), contrast=(0.6, 1.4), saturation=uniform([0, 2]), hue=0.1
    ),
    "rand_augment": fn.rand_augment,
    "trivial_augment": fn.trivial_augment,
    "mixup": lambda x: fn.mixup(fn.resize(x, **SIZE))[0],
    "cutmix": lambda x: fn.cutmix(fn.resize(x, **SIZE))[0],
    "mixup_or_cutmix": lambda x: fn.mixup_or_cutmix(fn.resize(x, **SIZE))[0],
    "to_rgb": lambda x: fn.to_rgb(fn.grayscale(x, num_output_channels=1)),
    "autocontrast": fn.autocontrast,
    "equalize": fn.equalize,
    "sharpness": lambda x: fn.sharpness(x, factor=uniform([0, 2])),
    "pixel_noise": fn.pixel_noise,
    "jpeg_compression": lambda x: fn.jpeg_compression(x, quality=(10, 90)),
    "photometric_distort": fn.photometric_distort,
    "auto_augment": lambda x: fn.auto_augment(x, policy="svhn"),
    "aug_mix_chain": lambda x: fn.aug_mix(x, mixture_width=1, chain_depth=1),
    "random_blend": lambda x: fn.aug_mix(x, mixture_width=2, when=coin()),
    "median_filter": lambda x: fn.median_filter(x, kernel_size=3 + 2 * coin()),
    "gaussian_filter": fn.gaussian_filter,
    "dilate": fn.dilate,
    "erode": lambda x: fn.erode(x, when=coin()),
    "threshold": lambda x: fn.threshold(x, min=uniform([40, 90])),
    "color_to_greyscale": lambda x: fn.to_rgb(fn.color_to_greyscale(x, subpixel_layout=1)),
    "shot_noise": lambda x: fn.shot_noise(x, noise_factor=uniform([1, 20])),
    "spatter": fn.spatter,
    "grid_mask": lambda x: fn.grid_mask(x, grid_angle=uniform()),
    "erase": lambda x: fn.erase(x, anchor=[1, 2, 9, 9], shape=[5, 6, 20, 3], fill_value=[1, 200, 3]),
    "water": fn.water,
    "warp_perspective": lambda x: fn.warp_perspective(x, perspective=[1, 0, 0, 0, 1, 0, uniform([0, 0.01]), 0, 1]),
    "remap": lambda x: fn.remap(x, row_remap=np.mgrid[:20, :25][1] * 0.9, col_remap=np.mgrid[:20, :25][0] * 1.1),
    "ricap": lambda x: fn.ricap(
        fn.crop_or_pad(x, size=(20, 20)), permutation=[1, 0, 2, 1], crop_rois=[[2, 3, 15, 12]] * 4
    ),
    "crop_and_patch": lambda x: fn.crop_and_patch(x, fn.lut(x), crop_roi=[9, 9, 12, 12], patch_roi=[0, 3, 12, 12]),
    "non_linear_blend": lambda x: fn.non_linear_blend(x, fn.lut(x), stddev=uniform([5, 20])),
    "magnitude": lambda x: fn.magnitude(x, fn.lut(x)),
    "phase": lambda x: fn.phase(x, fn.lut(x)),
    "bitwise_ops": lambda x: fn.bitwise_ops(x, fn.crop(x), op=types.BITWISE_XOR),
    "copy": lambda x: fn.copy(fn.nop(x)),
}
ENDINGS = [
    lambda x: x,
    lambda x: fn.crop_mirror_normalize(x, mirror=coin(), mean=MEAN, std=STD, **FLOAT_NCHW),
    lambda x: fn.random_erase(fn.crop_mirror_normalize(x, mirror=0, mean=MEAN, std=STD, **FLOAT_NCHW), value="random"),
]


def decoded(photos):
    return fn.decoders.image(fn.readers.file(photos, random_shuffle=True)[0])


def test_no_operator_is_left_out():
    declared = {name for name, kind in DECLARED.items() if issubclass(kind, ImageOperator)}
    assert declared ^ OPERATORS.keys() == {"copy", "iou_crop", "ssd_random_crop"}  # which need boxes


@pytest.mark.parametrize("name", OPERATORS)
def test_an_operator_is_stored_and_resumed_and_agrees_with_the_cpu(device, photos, name):
    def made(device):
        return pipeline(device, lambda: OPERATORS[name](decoded(photos)), 5, enable_checkpointing=True)

    pipe = made(device)
    first, checkpoint, rest = take(pipe, 1), pipe.checkpoint(), take(pipe, 2)
    loaded = ak.Pipeline.deserialize(pipe.serialize(), num_threads=1)
    loaded.restore_checkpoint(checkpoint)
    assert_same_batches(take(loaded, 2), rest)
    assert loaded.get_handle() == pipe.get_handle() and host(first[0].outputs[0]).std() > 10
    assert_within(first[0].outputs[0], take(made("cpu"), 1)[0].outputs[0])


@settings(max_examples=30)
@given(
    names=st.lists(st.sampled_from([*FUSED] * 4 + [*OPERATORS]), min_size=2, max_size=6),
    ending=st.sampled_from(ENDINGS),
    tapped=st.integers(0, 12),
)
def test_random_graphs(device, photos, names, ending, tapped):
    def graph():
        nodes = [decoded(photos)]
        for name in names:
            nodes.append(OPERATORS[name](nodes[-1]))
        fn.rotate(nodes[-1])  # which no output needs
        return ending(nodes[-1]), *nodes[tapped : tapped + 1]

    pipe = pipeline(device, graph, 3)
    batches = take(pipe, 2)
    assert_same_batches(take(pipeline(device, graph, 3).build(fuse=False), 2), batches)
    assert_same_batches(take(ak.Pipeline.deserialize(pipe.serialize()), 2), batches)
    assert ("rotate" in pipe.explain()) == ("rotate" in names)
    # The devices' resampling may differ by a level, which later steps magnify. All else is the same.
    ours, theirs = host(batches[0].outputs[0]), take(pipeline("cpu", graph, 3), 1)[0].outputs[0]
    resamples = {*RESAMPLING, "mixup", "cutmix"} & set(names)
    share = (~np.isclose(ours, theirs, rtol=1e-5, atol=1e-6)).mean()
    # Enlarging by a ratio such as 3/2 puts a sixth of the results exactly halfway between two levels.
    level = 1 if ours.dtype == np.uint8 else 1.001 / min(STD)
    are_ties = share < 1 / 6 and np.abs(ours.astype(float) - theirs).max() <= level
    assert share == 0 or (resamples and (share <= 0.05 or are_ties))


@pytest.mark.slow
@pytest.mark.parametrize("dtypes", [("i2", "f2", "u1"), ("bfloat16", "f4", "i1"), ("f8", "u2", "f2")], ids="-".join)
def test_fusion_keeps_each_steps_rounding(photos, dtypes):
    def graph():
        x = fn.crop_mirror_normalize(decoded(photos), mirror=0, mean=100, std=0.3, output_dtype=dtypes[0])
        x = fn.flip(x, vertical=1, output_dtype=dtypes[1])
        return fn.crop_mirror_normalize(x, mirror=1, mean=-1, std=7, output_dtype=dtypes[2])

    pipe = pipeline("cpu", graph)
    assert pipe.explain().count("pass over") == (3 if "f8" in dtypes else 1)  # float64 has its own arithmetic
    assert_same_batches(take(pipeline("cpu", graph).build(fuse=False), 1), take(pipe, 1))


def test_a_cast_there_and_back_rounds(tmp_path):
    np.save(tmp_path / "a.npy", x := np.full((2, 2), 0.1))
    pipe = pipeline(
        "cpu", lambda: fn.flip(fn.flip(fn.readers.numpy(tmp_path), output_dtype="f4"), output_dtype="f8"), 1
    )
    assert_within(take(pipe, 1)[0].outputs[0][0], x.astype("f4"), 0)


def test_the_usual_recipe_is_one_launch(softgpu, photos):
    def graph():
        x = FUSED["color_twist"](fn.resize(fn.random_crop(decoded(photos)), **SIZE))
        return ENDINGS[2](fn.flip(x, horizontal=coin()))

    pipe = pipeline("cuda", graph, exec_async=False)
    assert "only the window" in pipe.explain()
    with softgpu.measure() as measured:
        take(pipe, 1)
    assert measured.counters["launches"] == 2 + 1  # after the two that decode


def test_soft_labels(device, photos):
    def graph():
        files, labels = fn.readers.file(photos, random_shuffle=True)
        x = ENDINGS[1](fn.resize(fn.decoders.image(files), **SIZE))
        return x, *fn.mixup(x, labels, alpha=4)

    for batch in take(pipeline(device, graph, 5), 3):
        x, mixed, soft, hot = *map(host, batch.outputs), np.eye(3)[host(batch.labels)]
        before = np.roll(x, 1, axis=0)
        share = ((mixed - before) * (x - before)).sum() / ((x - before) ** 2).sum()
        assert_within(mixed, share * x + (1 - share) * before, 1e-5)
        assert_within(soft, share * hot + (1 - share) * np.roll(hot, 1, axis=0), 1e-5)
        assert batch.shapes[2].tolist() == [[3]] * 5
    with pytest.raises(ValueError, match="cutmix: the images must have one size"):
        take(pipeline(device, lambda: fn.cutmix(decoded(photos))), 1)
    with pytest.raises(ValueError, match="a label is 2, but num_classes is 2"):
        list(pipeline(device, lambda: fn.cutmix(fn.resize(decoded(photos), **SIZE), num_classes=2)))


def test_normal_parameters(photos):
    from scipy import stats

    pipe = pipeline("cpu", lambda: fn.random.normal(decoded(photos), mean=3, stddev=2), 10)
    values = np.concatenate([batch.outputs[0] for batch in take(pipe, 60)])
    assert stats.kstest(values, "norm", (3, 2)).pvalue > 0.01


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda x: fn.saturation(x, saturation=-1),
            "saturation: saturation must be a finite number of at least 0, got -1",
        ),
        (lambda x: fn.gamma_correction(x, gamma=fn.random.normal(mean=1)), "gamma must be .* got -3"),
        (lambda x: fn.flip(x, vertical=uniform([0, 1])), "vertical must be true or false"),
        (lambda x: fn.flip(x, probability=0.5), "give either horizontal and vertical"),
        (lambda x: fn.jitter(x, kernel_size=uniform([2, 4])), "kernel_size must be an integer"),
        (lambda x: fn.gaussian_blur(x, kernel_size=4), "one or two odd numbers"),
        (lambda x: fn.color_jitter(x, hue=0.6), "hue must be a number from 0 to 0.5"),
        (lambda x: fn.rand_augment(x, magnitude=31), "below num_magnitude_bins, which is 31, got 31"),
        (lambda x: fn.rand_augment(ENDINGS[1](x)), "must be uint8 .* before the normalization"),
        (lambda x: fn.rotate(x, fill_value=[1, 2]), "fill_value must have one value, or one for each of the 3"),
        (lambda x: fn.warp_affine(x, matrix=[1, 2, 3]), "matrix must be six numbers"),
        (lambda x: fn.warp_affine(x, matrix=[1, 2, 0, 2, 4, 0], inverse_map=False), "must have an inverse"),
        (lambda x: fn.lens_correction(x, camera_matrix=[0] * 9, distortion_coeffs=[0] * 4), "positive focal lengths"),
        (lambda x: fn.center_crop(x), "give crop="),
        (lambda x: fn.crop(x, crop=(5, 0)), "crop must be"),
        (lambda x: fn.random_resized_crop(x, size=8, random_area=[0.5, 0.1]), r"random_area must be \[low, high\]"),
        (lambda x: fn.random_erase(x, value="noise"), 'value must be .* or "random"'),
        (lambda x: fn.mixup(x, x), "labels must be those of the pipeline's reader"),
        (lambda x: fn.snow(x, flakes=3), "no argument 'flakes'; it takes .*snow"),
        (lambda x: fn.rain(x, key=3), "no argument 'key'"),
    ],
)
def test_a_mistake_is_refused_at_the_users_line(photos, call, message):
    with ak.Pipeline(1), pytest.raises((ValueError, TypeError), match=message) as caught:
        call(decoded(photos))
    assert "<lambda>" in [frame.name for frame in traceback.extract_tb(caught.tb)]


def test_another_graph_of_the_same_operators_compiles_nothing(photos):
    run_python(
        f"""
        from arraykit import fn
        from arraykit.kernels import cache
        from tests.pipeline.test_fusion import ENDINGS, OPERATORS, decoded
        from tests.pipelines import pipeline, take

        def run(a, b, c, d, ending):
            take(pipeline("cpu", lambda: ending(d(c(b(a(decoded({str(photos)!r}))))))), 1)

        steps = [OPERATORS[name] for name in ("random_resized_crop", "color_twist", "flip", "rotate")]
        run(*steps, ENDINGS[1])
        cache.fetch = None
        run(*steps[::-1], ENDINGS[0])
        run(steps[1], steps[2], steps[0], steps[1], lambda x: fn.flip(x, output_dtype="float16"))
        """
    )


def test_a_stored_pipeline_of_every_operator_keeps_its_draws():
    fixtures = ROOT / "tests" / "fixtures"
    pipe = ak.Pipeline.deserialize(filename=fixtures / "operators-v1.pb", file_root=fixtures / "images")
    for output, expected in zip(take(pipe, 1)[0].outputs, np.load(fixtures / "operators-v1.npz").values(), strict=True):
        assert (abs(output[:, ::3, ::3].astype(float) - expected) > 1).mean() < 0.01  # CPUs differ in their last bits
