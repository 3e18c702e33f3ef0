"""rocAL's newer functions in a pipeline: their keywords, lists for a batch, regions, and functions of batches."""

import inspect

import numpy as np
import pytest
from scipy import ndimage

import arraykit as ak
from arraykit import fn, types
from tests.arrays import assert_same_bytes, host
from tests.pipelines import assert_same_batches, pictures, pipeline, samples, take, write_photos
from tests.processes import ROOT

IMAGES = pictures(4)
FIXTURES = ROOT / "tests" / "fixtures"

# The keywords of rocAL's newer functions and of those that it has changed, beside `device` and the two of the output.
ROCAL = {
    "bitwise_ops": "op", "channel_permute": "permutation", "color_cast": "alpha rgb",
    "color_jitter": "brightness contrast hue saturation", "color_to_greyscale": "subpixel_layout",
    "crop_and_patch": "crop_roi patch_roi", "dilate": "kernel_size", "erode": "kernel_size",
    "erase": "anchor shape num_boxes fill_value anchor_box_info colors",
    "gaussian_filter": "stddev kernel_size border_type", "gaussian_noise": "mean stddev seed",
    "grid_mask": "tile_width grid_ratio grid_angle translate_x translate_y", "hue": "hue seed",
    "jpeg_compression_distortion": "quality", "lut": "", "magnitude": "", "median_filter": "kernel_size border_type",
    "non_linear_blend": "stddev", "phase": "", "posterize": "num_bits",
    "random_crop": "crop_area_factor crop_aspect_ratio crop_pox_x all_boxes_above_threshold allow_no_crop ltrb",
    "random_resized_crop": "resize_width resize_height crop_area_factor crop_aspect_ratio interpolation_type",
    "remap": "dest_width dest_height row_remap col_remap interpolation_type", "ricap": "permutation crop_rois",
    "shot_noise": "noise_factor seed", "snow": "snow brightness_coefficient dark_mode", "solarize": "threshold",
    "spatter": "red green blue", "tensor_max": "", "tensor_mean": "", "tensor_min": "", "tensor_stddev": "mean_tensor",
    "tensor_sum": "", "threshold": "min max", "transpose": "perm",
    "warp_perspective": "dest_width dest_height perspective interpolation_type",
    "water": "amplitude_x amplitude_y frequency_x frequency_y phase_x phase_y",
}  # fmt: skip


def test_each_function_has_rocals_keywords():
    for name, wanted in ROCAL.items():
        parameters = inspect.signature(getattr(fn, name)).parameters
        more = parameters["keywords"].annotation.__args__[0].__annotations__ if "keywords" in parameters else {}
        assert {*wanted.split(), "device", "output_layout", "output_dtype"} <= {*parameters, *more}, name
    assert types.data_type_function(types.BITWISE_XOR) == "BITWISE_XOR"


def saved(root, arrays):
    root.mkdir(exist_ok=True)
    for number, array in enumerate(arrays):
        np.save(root / f"{number:03}.npy", array)
    return root


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("images"), IMAGES)


def made(root, graph, device="cpu", batch_size=4, **settings):
    return pipeline(device, lambda: graph(fn.readers.numpy(root, output_layout=types.NHWC)), batch_size, **settings)


def outputs(root, graph, device="cpu"):
    return [*map(host, take(made(root, graph, device), 1)[0].outputs)]


def test_keywords_that_choose_a_dtype_or_a_layout(images):
    turned, cut, noisy = outputs(
        images,
        lambda x: (
            fn.transpose(x, perm=[2, 0, 1], output_dtype=types.FLOAT),
            fn.slice(x, anchor=[1], shape=[2], rocal_tensor_output_type=types.FLOAT),
            fn.gaussian_noise(x, stddev=0, output_layout=types.NCHW, output_dtype=types.FLOAT),
        ),
    )
    assert_same_bytes(cut, IMAGES[:, 1:3].astype("f4"))
    for planes in (turned, noisy):
        assert_same_bytes(planes, IMAGES.transpose(0, 3, 1, 2).astype("f4", order="C"))


@pytest.mark.parametrize(
    ("of_rocal", "ours"),
    [
        (
            lambda x: fn.random_resized_crop(x, resize_width=9, resize_height=7, crop_area_factor=[0.3, 0.4]),
            lambda x: fn.random_resized_crop(x, size=(7, 9), random_area=(0.3, 0.4)),
        ),
        (lambda x: fn.random_crop(x, all_boxes_above_threshold=True, allow_no_crop=True, ltrb=True), fn.random_crop),
        (lambda x: fn.rain(x, rain_width=0, rain_height=0), fn.rain),
        (lambda x: fn.hue(x, seed=0), fn.hue),
        (lambda x: fn.hue(x, hue=fn.uniform(x, range=[3, 9])), lambda x: fn.hue(x, hue=fn.uniform([3, 9]))),
        (lambda x: fn.lut(x, when=fn.random.coin_flip(x)), lambda x: fn.invert(x, when=fn.random.coin_flip(0.5))),
    ],
)
def test_rocals_spelling_makes_the_same_steps(images, of_rocal, ours):
    first, second = ([node.declaration for node in made(images, each).get_handle().nodes] for each in (of_rocal, ours))
    assert [vars(each) | {"output_layout": None} for each in first] == [
        vars(each) | {"output_layout": None} for each in second
    ]


def test_a_seed_varies_the_hue_and_a_parameter_may_be_solarizes_fraction(images):
    found = [outputs(images, lambda x, seed=seed: fn.hue(x, seed=seed))[0].tobytes() for seed in (0, 1, 2, 1)]
    assert len({*found}) == 3
    result, fractions = outputs(images, lambda x: (fn.solarize(x, threshold=(t := fn.uniform([0.2, 0.8]))), t))
    assert_same_bytes(result, np.where(255 * fractions[:, None, None, None] <= IMAGES, 255 - IMAGES, IMAGES))


def test_a_list_for_the_batch_holds_however_the_engine_divides_its_work(tmp_path):
    """Small batches are made together, and the steps before a function in parts."""
    root, colours = saved(tmp_path, [IMAGES[0]] * 122), np.arange(12).reshape(4, 3)
    for after in (fn.nop, lambda x: fn.python_function(x, function=np.copy)):
        pipe = made(root, lambda x, after=after: after(fn.color_cast(x, alpha=0, rgb=colours.ravel().tolist())))
        assert np.array_equal(
            np.concatenate([batch.outputs[0][:, 0, 0] for batch in pipe]), np.resize(colours, (122, 3))
        )
    with pytest.raises(IndexError, match="rgb has entries for 4 samples"):
        take(made(root, lambda x: fn.color_cast(x, rgb=colours), batch_size=5, on_error="skip"), 1)
    with pytest.raises(ValueError, match="cache"):
        made(root, lambda x: fn.cache(fn.color_cast(x, rgb=colours)))


MATRIX = [0.9, 0.1, 2, -0.1, 1, 1, 0.003, 0.002, 1]
QUARTERS = [[0, 0, 20, 10], [5, 5, 10, 10], [3, 9, 7, 12], [1, 1, 23, 12]]


def test_masks_follow_the_warps_and_ricap(tmp_path, images):
    masks = saved(
        tmp_path,
        np.kron(np.random.default_rng(0).integers(1, 3, (4, 13, 19), np.uint8) * 70, [[1, 1]] * 2).astype("u1")[
            :, :, :37
        ],
    )
    rows, columns = np.mgrid[:20, :30] * 1.13
    nearest = {"interpolation_type": types.NEAREST_NEIGHBOR_INTERPOLATION}
    for function, arguments, alone in [
        (fn.warp_perspective, {"perspective": MATRIX}, nearest),
        (fn.remap, {"row_remap": rows, "col_remap": columns}, nearest),
        (fn.water, {"interpolation_type": types.LINEAR_INTERPOLATION}, nearest),
        (fn.ricap, {"permutation": [3, 1, 0, 2], "crop_rois": QUARTERS}, {}),
    ]:

        def graph(x, function=function, arguments=arguments, alone=alone):
            mask = fn.readers.numpy(masks)
            return function(x, mask, **arguments)[1], function(mask, **arguments | alone)

        followed, expected = outputs(images, graph)
        assert_same_bytes(followed, expected)
        assert {*np.unique(followed)} - {0} == {70, 140}


def test_channels_are_permuted_within_a_window(tmp_path):
    wide = pictures(4, 90, 20)
    (found,) = outputs(
        saved(tmp_path, wide),
        lambda x: fn.channel_permute(fn.center_crop(fn.copy(x), crop=(10, 70)), permutation=[1, 2, 0]),
    )
    assert np.array_equal(found, wide[:, 5:15, 10:80, [1, 2, 0]])


def test_ricap_takes_many_bands_from_samples_that_are_made_apart(tmp_path):
    scenes = np.random.default_rng(0).integers(0, 256, (4, 300, 300, 5), np.uint8)
    (found,) = outputs(saved(tmp_path, scenes), lambda x: fn.ricap(x, permutation=[3, 1, 0, 2], crop_rois=QUARTERS))
    assert (found[:, :10, :20] == scenes[3, :10, :20]).all() and (found[:, 10:, 7:] == scenes[2, 1:13, 1:24]).all()


def test_statistics_leave_the_padding_out(tmp_path):
    def graph():
        x = fn.decoders.image(fn.readers.file(write_photos(tmp_path, 4))[0])
        return (
            x,
            fn.tensor_stddev(x, mean_tensor=fn.tensor_mean(x)),
            fn.tensor_min(x),
            fn.tensor_sum(x, output_dtype="i8"),
        )

    (batch,) = pipeline("cpu", graph)
    for (_, x), *found in zip(samples([batch]), *batch.outputs[1:], strict=True):
        for values, function in zip(found, (np.std, np.min, np.sum), strict=True):
            np.testing.assert_allclose(values, [*function(x, axis=(0, 1)), function(x)], 1e-6)


MASK = np.zeros((1, 20, 30), np.uint8)
MASK[0, 2:5, 3:9], MASK[0, 5:7, 9:11], MASK[0, 12:19, 20:30], MASK[0, 10, 1] = 1, 1, 2, 2  # two touch by a corner
OBJECTS = [
    (*(side.start for side in box), *(side.stop for side in box))
    for label in (1, 2)
    for box in ndimage.find_objects(ndimage.label(label == MASK)[0])
]
WHOLE = 0, 0, 0, *MASK.shape


@pytest.fixture(scope="module")
def masks(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("masks"), [MASK] * 60)


def of_masks(root, graph, device="cpu", **settings):
    return pipeline(device, lambda: graph(fn.readers.numpy(root)), 60, **settings)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, OBJECTS),
        ({"k_largest": 1}, [OBJECTS[0], OBJECTS[3]]),
        ({"k_largest": 1, "ignore_class": True, "cache_objects": False}, OBJECTS[3:]),
        ({"classes": [1], "foreground_prob": 0.5}, [*OBJECTS[:2], WHOLE]),
        ({"threshold": [1, 2, 2]}, [*OBJECTS[:2], OBJECTS[3]]),
        ({"classes": [7]}, [WHOLE]),
        ({"background": 2, "classes": [0]}, [WHOLE]),
    ],
)
def test_the_objects_that_may_be_chosen(masks, arguments, expected):
    (batch,) = of_masks(masks, lambda x: fn.random_object_bbox(x, format="box", **arguments))
    assert batch.outputs[0].dtype == np.int32 and {*map(tuple, batch.outputs[0].tolist())} == {*expected}


def test_a_slice_takes_an_objects_box(masks, device):
    def graph(x):
        anchor, shape = fn.random_object_bbox(x)
        return fn.flip(fn.slice(x, anchor=anchor, shape=[shape]), axes=2), anchor, shape

    (batch,) = of_masks(masks, graph, device)
    for (_, found), anchor, shape in zip(samples([batch]), *map(host, batch.outputs[1:]), strict=True):
        assert (*anchor, *anchor + shape) in OBJECTS
        assert_same_bytes(found.copy(), MASK[tuple(map(slice, anchor, anchor + shape))][..., ::-1].copy())


def around_an_object(x):
    start, end = fn.random_object_bbox(x, format="start_end")
    anchor = fn.roi_random_crop(x, crop_shape=(1, 8, 8), roi_start=start, roi_end=end)
    return *fn.slice(fn.copy(x), x, anchor=anchor, shape=(1, 8, 8)), anchor, start, end


def test_a_window_shows_as_much_of_its_region_as_it_can_and_resumes(masks):
    pipe = of_masks(masks, around_an_object, enable_checkpointing=True)
    (first,), checkpoint, (second,) = take(pipe, 1), pipe.checkpoint(), take(pipe, 1)
    windows, _, anchors, starts, ends = first.outputs
    shown = np.minimum(anchors + np.array([1, 8, 8]), ends) - np.maximum(anchors, starts)
    assert (shown == np.minimum(ends - starts, [1, 8, 8])).all() and len(np.unique(anchors, axis=0)) > 20
    assert np.array_equal(windows, [MASK[:, y : y + 8, x : x + 8] for _, y, x in anchors])
    assert (second.outputs[2] != anchors).any()
    loaded = ak.Pipeline.deserialize(pipe.serialize(), num_threads=1)
    loaded.restore_checkpoint(checkpoint)
    assert_same_batches(take(loaded, 1), [second])


def test_a_region_may_be_lists_and_its_window_too_large(masks):
    def graph(x):
        anchor = fn.roi_random_crop(x, crop_shape=(1, 4, 32), roi_start=(0, 5, 0), roi_shape=(1, 2, 3))
        return anchor, fn.slice(x, anchor=anchor, shape=(1, 4, 32), out_of_bounds_policy=types.PAD, fill_values=9)

    ((anchors, windows),) = (batch.outputs for batch in of_masks(masks, graph))
    assert np.unique(anchors, axis=0).tolist() == [[0, 3, 0], [0, 4, 0], [0, 5, 0]] and (windows[..., 30:] == 9).all()


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (lambda x: fn.random_object_bbox(x * 1.0), "its input must be a mask of integers, got float32"),
        (lambda x: fn.random_object_bbox(x, threshold=[1, 2]), "one for each of 3 axes"),
        (lambda x: fn.random_object_bbox(x, classes=[0]), "must not hold the background"),
        (lambda x: fn.roi_random_crop(x, crop_shape=(4, 4), roi_start=[0] * 3, roi_end=[1] * 3), "each of 3 axes"),
        (lambda x: fn.roi_random_crop(x, crop_shape=(4, 4), roi_start=[0] * 3), "either roi_end or roi_shape"),
        (lambda x: fn.slice(x, anchor=fn.random_object_bbox(x)[0], shape=[1, 30, 1]), "axis 1 has 20 elements"),
        (
            lambda x: fn.slice(x, anchor=fn.random_object_bbox(x)[0] / 7, shape=[1] * 3),
            "anchor must be 3 whole numbers",
        ),
    ],
)
def test_regions_that_are_refused(masks, graph, message):
    with pytest.raises((ValueError, ak.SampleError), match=message):
        take(of_masks(masks, graph), 1)


def test_functions_of_batches_get_all_samples_at_once(images, device):
    def rolled(batch):
        return np.roll(batch, 1, axis=0)

    def graph(x):
        x = fn.python_function(x, function=rolled)
        x = fn.python_function(
            x, function=lambda a: a[:, :9] - a.mean(axis=0, dtype="f4")[:9], dtype=types.FLOAT, output_dims=[9, 37, 3]
        )
        return fn.python_function(x, function=lambda a: a.transpose(0, 3, 1, 2), layout=types.NCHW)

    pipe = made(images, graph, device)
    expected = (rolled(IMAGES) - IMAGES.mean(axis=0, dtype="f4"))[:, :9].transpose(0, 3, 1, 2)
    assert np.array_equal(host(next(iter(pipe.build())).outputs[0]), expected)


def test_a_function_of_batches_gets_padding_which_is_cut_off_again(tmp_path):
    def graph():
        files, labels = fn.readers.file(write_photos(tmp_path, 7))
        x = fn.decoders.image(files)
        return x, fn.python_function(x, labels, function=shifted, batch_processing=True, name="shift")

    def shifted(x, labels):
        return x[..., :1] + labels[:, None, None, None]

    pipe = pipeline("cpu", graph)
    batches = list(ak.Pipeline.deserialize(pipe.serialize(), callables={"shift": shifted}))
    labels = np.concatenate([batch.labels for batch in batches])
    for (_, x), (_, found), label in zip(samples(batches), samples(batches, 1), labels, strict=True):
        assert np.array_equal(found, x[..., :1] + label)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"dtype": types.FLOAT}, "must return float32 with 4 axes, got uint8"),
        ({"output_dims": [4, 26, 37, 3]}, "output_dims is the shape of one sample"),
        ({"function": lambda batch: batch[:1]}, "a first axis as long, got shape"),
        ({"dtype": types.UINT8, "batch_processing": False}, "are for a function of batches"),
    ],
)
def test_what_a_function_of_batches_must_return(images, keywords, message):
    with pytest.raises(TypeError, match=message):
        outputs(images, lambda x: fn.python_function(x, **{"function": np.copy} | keywords))


def test_no_function_of_samples_follows_one_of_batches(images):
    with pytest.raises(ValueError, match="must come before a function of batches"):
        made(images, lambda x: fn.python_function(fn.python_function(x, function=lambda batch: batch), function=abs))


def stored_graph():
    """What ``rocal-operators-v1.pb`` holds: a node of each of these declarations, for batches of two."""
    x = fn.decoders.image(fn.readers.file(FIXTURES / "images")[0])
    x = fn.center_crop(x, crop=(12, 16))
    y, (rows, columns) = fn.channel_permute(x, permutation=[1, 2, 0]), np.mgrid[:5, :6] * 1.5
    objects = fn.random_object_bbox(fn.threshold(x, min=[[90] * 3, [60] * 3]), format="start_end", seed=2)
    anchor = fn.roi_random_crop(x, crop_shape=(4, 5, 3), roi_start=objects[0], roi_end=objects[1], seed=3)
    return (
        *(step(x) for step in (fn.median_filter, fn.gaussian_filter, fn.dilate, fn.erode, fn.color_to_greyscale)),
        *(step(x) for step in (fn.spatter, fn.grid_mask, fn.water, fn.solarize, fn.log)),
        *(step(x) for step in (fn.tensor_sum, fn.tensor_min, fn.tensor_max)),
        *(step(x, y) for step in (fn.magnitude, fn.phase, fn.non_linear_blend)),
        fn.tensor_stddev(x, mean_tensor=fn.tensor_mean(x)),
        fn.bitwise_ops(x, fn.bitwise_ops(y, op=types.BITWISE_NOT), op=types.BITWISE_XOR),
        fn.shot_noise(x, noise_factor=9),
        fn.snow(x, brightness_coefficient=1.5, dark_mode=1),
        fn.color_cast(x, alpha=fn.uniform([0, 1]), rgb=[[255, 0, 0], [0, 0, 255]]),
        fn.erase(x, anchor=[1, 2, 3, 4], shape=[5] * 4, num_boxes=1, fill_value=77),
        fn.crop_and_patch(x, y, crop_roi=[1, 2, 5, 6], patch_roi=[7, 3, 5, 6]),
        fn.warp_perspective(x, perspective=[*MATRIX[:8], fn.uniform([1, 2])]),
        fn.remap(x, row_remap=rows, col_remap=columns),
        fn.lens_correction(x, camera_matrix=[[20, 8, 20, 6], [9, 8, 9, 6]], distortion_coeffs=[0.2, 0, 0, 0, 0]),
        fn.ricap(x, permutation=[0, 1, 1, 0], crop_rois=[[1, 2, 3, 4]] * 4),
        fn.slice(x, anchor=anchor, shape=(4, 5, 3)),
        fn.python_function(x, function=np.flipud, dtype=types.UINT8, name="reversed"),
    )


def test_a_stored_pipeline_of_them_all_keeps_its_results():
    path, expected = FIXTURES / "rocal-operators-v1.pb", np.load(FIXTURES / "rocal-operators-v1.npz")
    stored = ak.Pipeline.deserialize(filename=path, file_root=FIXTURES / "images", callables={"reversed": np.flipud})
    (batch,) = take(stored, 1)
    for output, wanted in zip(batch.outputs, expected.values(), strict=True):
        assert output.shape == wanted.shape and (abs(output.astype(float) - wanted) > 1).mean() < 0.01
    assert_same_batches(take(pipeline("cpu", stored_graph, 2), 1), [batch])
