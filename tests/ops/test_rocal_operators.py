"""rocAL's newer operators, each against OpenCV, SciPy or its formula in NumPy."""

import colorsys

import ml_dtypes
import numpy as np
import pytest
from scipy import ndimage, stats

import arraykit as ak
from arraykit import types
from tests.arrays import assert_same_bytes, assert_within, host, noise
from tests.pipelines import pictures

cv2 = pytest.importorskip("cv2")

A = pictures(3, 75, 26)
B = A[::-1, :, ::-1].copy()
Y, X = np.mgrid[:26, :75]
RANKS = {"median_filter": 0.5, "dilate": 1, "erode": 0}


def apply(xp, name, *batches, **arguments):
    return host(ak.ops.apply(name, *map(xp.asarray, batches), **arguments))


def each(function, *batches):
    return np.stack([function(*images) for images in zip(*batches, strict=True)])


def by_sorting(batch, side, fraction):
    """Of interleaved images. NumPy sorts NaN last."""
    padded = np.pad(batch, [(0, 0), *[(side // 2,) * 2] * 2, (0, 0)], "edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (side, side), (1, 2)).reshape(*batch.shape, -1)
    return np.sort(windows.astype(np.float64))[..., int(fraction * (side * side - 1))].astype(batch.dtype)


@pytest.mark.parametrize("side", [1, 3, 5, 7])
def test_rank_filters_are_opencvs(xp, side):
    batch, square = noise((2, 9, 45, 3), "u1"), np.ones((side, side), np.uint8)
    assert_same_bytes(
        apply(xp, "median_filter", batch, kernel_size=side), each(lambda x: cv2.medianBlur(x, side), batch)
    )
    assert_same_bytes(apply(xp, "dilate", batch, kernel_size=side), each(lambda x: cv2.dilate(x, square), batch))
    assert_same_bytes(apply(xp, "erode", batch, kernel_size=side), each(lambda x: cv2.erode(x, square), batch))


@pytest.mark.parametrize("name", RANKS)
def test_rank_filters_take_any_shape_and_a_size_for_each_sample(name):
    rng = np.random.default_rng(1)
    for _ in range(12):
        shape, sides = (3, *rng.integers([1, 1, 2], [20, 90, 5]).tolist()), (2 * rng.integers(0, 10, 3) + 1).tolist()
        batch = rng.integers(0, 256, shape, np.uint8)
        expected = np.concatenate(
            [by_sorting(x[None], side, RANKS[name]) for x, side in zip(batch, sides, strict=True)]
        )
        assert_same_bytes(apply(np, name, batch, kernel_size=sides), expected)
        planes = batch.transpose(0, 3, 1, 2).copy()
        found = apply(np, name, planes, kernel_size=sides, input_layout="NCHW", output_layout="NCHW")
        assert np.array_equal(found, expected.transpose(0, 3, 1, 2))


def test_threads_share_one_large_image():
    image = noise((600, 700, 3), "u1")
    assert_same_bytes(apply(np, "median_filter", image, kernel_size=5), cv2.medianBlur(image, 5))


def check_ranks(xp, dtype):
    batch = np.random.default_rng(2).normal(0, 900, (1, 8, 21, 2)).astype(dtype)
    if batch.dtype.kind != "i":
        batch[0, 2, 3:7, 0] = np.nan, -np.nan, np.inf, -np.inf
    for name, side in [("median_filter", 3), ("median_filter", 7), ("dilate", 3), ("erode", 5)]:
        found, expected = apply(xp, name, batch, kernel_size=side), by_sorting(batch, side, RANKS[name])
        assert found.dtype == batch.dtype
        np.testing.assert_array_equal(found.astype(np.float64), expected.astype(np.float64))


def test_floats_rank_as_numpy_sorts_them(xp):
    check_ranks(xp, np.float32)


@pytest.mark.parametrize("dtype", [np.int16, ml_dtypes.bfloat16])
def test_other_dtypes_rank_so_too(dtype):
    check_ranks(np, dtype)


def test_a_gaussian_filter_replicates_its_edges(xp):
    found = apply(xp, "gaussian_filter", A, stddev=[0.5, 2, 9], kernel_size=7)
    expected = each(
        lambda x, s: cv2.GaussianBlur(x.astype("f4"), (7, 7), s, borderType=cv2.BORDER_REPLICATE), A, [0.5, 2, 9]
    )
    assert abs(found - expected).max() < 0.501


def test_threshold_is_opencvs_in_range(xp):
    lows, high = np.array([[30, 20, 10], [90, 0, 0], [0, 0, 100]]), [200, 180, 190]
    expected = each(lambda x, low: cv2.inRange(x, low, np.array(high))[..., None].repeat(3, 2), A, lows)
    assert 0.1 < expected.mean() / 255 < 0.9
    assert_same_bytes(apply(xp, "threshold", A, min=lows.ravel().tolist(), max=high), expected)
    assert_same_bytes(apply(xp, "threshold", A, min=lows, max=high), expected)
    assert np.array_equal(apply(xp, "threshold", A, max=99)[..., 0], (A <= 99).all(axis=3) * 255)


def test_the_names_of_operators_that_torchvision_has_too(xp):
    assert_same_bytes(apply(xp, "lut", A), 255 - A)
    assert_same_bytes(apply(xp, "posterize", A), A & 0xF0)
    assert_same_bytes(apply(xp, "posterize", A, num_bits=2), A & 0xC0)
    assert_same_bytes(apply(np, "jpeg_compression_distortion", A), apply(np, "jpeg_compression", A, quality=75))
    assert_same_bytes(apply(xp, "channel_permute", A, permutation=[2, 0, 0]), A[..., [2, 0, 0]].copy())
    for layout, code in enumerate([cv2.COLOR_RGB2GRAY, cv2.COLOR_BGR2GRAY]):
        expected = each(lambda x, code=code: cv2.cvtColor(x, code)[..., None], A)
        assert_within(apply(xp, "color_to_greyscale", A, subpixel_layout=layout), expected)


@pytest.mark.parametrize(
    ("arguments", "least"),
    [({}, 128), ({"threshold": 0.25}, 64), ({"threshold": 1}, 1), ({"threshold": 0.5, "relative": False}, 1),
     ({"threshold": 100.0}, 100), ({"threshold": np.full(3, 0.25)}, 64)],
)  # fmt: skip
def test_solarize_takes_rocals_fraction_of_white(arguments, least):
    assert_same_bytes(apply(np, "solarize", A, **arguments), np.where(least <= A, 255 - A, A))


def test_color_cast(xp):
    alphas, colours = np.array([0, 0.3, 1]), np.array([[12, 0, 100], [255, 40, 7], [1, 2, 3]])
    expected = each(lambda x, alpha, rgb: alpha * x + (1 - alpha) * rgb, A, alphas, colours)
    assert abs(apply(xp, "color_cast", A, alpha=alphas, rgb=colours.ravel().tolist()) - expected).max() < 0.501


def test_colours_follow_the_level_of_white():
    floats = A / np.float32(255)
    found = apply(np, "color_cast", floats, alpha=0.25, rgb=[255, 0, 51], white=1)
    np.testing.assert_allclose(found, floats * 0.25 + [0.75, 0, 0.15], atol=1e-6)
    rgba = np.concatenate([A, A[..., :1]], axis=3)
    assert (apply(np, "color_cast", rgba, alpha=0, rgb=[1, 2, 3]) == rgba * [0, 0, 0, 1] + [1, 2, 3, 0]).all()
    grey = apply(np, "color_cast", A[..., :1], alpha=0, rgb=[10, 20, 60])
    assert (grey == 30).all()


@pytest.mark.parametrize("dark_mode", [0, 1])
def test_snow_scales_the_lightness(xp, dark_mode):
    def snowed(pixel):
        hue, light, saturation = colorsys.rgb_to_hls(*pixel / 255)
        light *= max(2.5 - 1.5 * light * 2.55, 1) if dark_mode else 1
        return colorsys.hls_to_rgb(hue, min(light * 1.5, 1) if light < 0.411 else light, saturation)

    found = apply(xp, "snow", A[:1], snow=0.411, brightness_coefficient=1.5, dark_mode=dark_mode)
    assert abs(found - 255 * np.apply_along_axis(snowed, 3, A[:1])).max() < 0.51


@pytest.mark.parametrize(("level", "factor"), [(1, 4), (36, 4), (40, 4), (100, 1)])
def test_shot_noise_has_poissons_distribution(xp, level, factor):
    shape = (1, 60, 70, 3) if xp is not np else (1, 400, 400, 3)
    found = apply(xp, "shot_noise", np.full(shape, level, np.uint8), noise_factor=factor, seed=1)
    assert not (found % factor).any()
    counts = np.bincount(found.ravel() // factor)
    distance = abs(counts.cumsum() / found.size - stats.poisson.cdf(np.arange(len(counts)), level / factor)).max()
    assert distance < 1.6 / found.size**0.5
    assert abs(np.corrcoef(found[..., 0].ravel(), found[..., 1].ravel())[0, 1]) < 0.05


def test_shot_noise_leaves_black_and_a_factor_of_zero_alone():
    assert_same_bytes(apply(np, "shot_noise", A, noise_factor=0), A)
    assert not apply(np, "shot_noise", np.zeros_like(A), noise_factor=9).any()


def test_spatter_lies_in_drops_of_its_colour(xp):
    found = apply(xp, "spatter", np.zeros((2, 100, 120, 3), np.uint8), red=200, green=100, blue=0, seed=3)
    assert found.max(axis=(0, 1, 2)).tolist() == [180, 90, 0] and (found[0] != found[1]).any()
    assert abs(found[..., 0] / 2 - found[..., 1]).max() <= 1
    drops, count = ndimage.label(found[0, :, :, 0])
    assert 0.04 < (drops > 0).mean() < 0.3 and 10 < count < 150


def test_grid_mask(xp):
    found = apply(xp, "grid_mask", A, tile_width=10, grid_ratio=0.6, translate_x=3, translate_y=-1)
    assert_same_bytes(found, A * (((X - 3) % 10 >= 6) | ((Y + 1) % 10 >= 6))[..., None])
    across, down = X * np.cos(0.5) - Y * np.sin(0.5) - 2.5, X * np.sin(0.5) + Y * np.cos(0.5) - 0.3
    turned = apply(xp, "grid_mask", A, grid_angle=0.5, translate_x=2.5, translate_y=0.3)
    assert_same_bytes(turned, A * ((across % 16 >= 8) | (down % 16 >= 8))[..., None])


BOXES = {"anchor": [2, 3, 60, 20, -4, 0], "shape": [20, 9, 99, 99, 10, 5]}
PLACES = np.s_[3:12, 2:22], np.s_[20:, 60:], np.s_[:5, :6]
RED, GREEN, BLUE = [255, 0, 0], [0, 255, 0], [0, 0, 255]


@pytest.mark.parametrize(
    ("arguments", "painted"),
    [
        (BOXES, [{0: 0, 1: 0, 2: 0}] * 3),
        (BOXES | {"num_boxes": [3], "fill_value": RED + GREEN + BLUE}, [{0: RED, 1: GREEN, 2: BLUE}] * 3),
        (BOXES | {"num_boxes": 1, "fill_value": RED}, [{0: RED}, {1: RED}, {2: RED}]),
        (BOXES | {"num_boxes": [2, 0, 1], "fill_value": [RED, GREEN, BLUE]}, [{0: RED, 1: GREEN}, {}, {2: BLUE}]),
        (BOXES | {"num_boxes": [2, 0, 1, 0], "fill_value": [7, 8, 9, 10]}, [{0: 7, 1: 7}, {}, {2: 9}]),
        (BOXES | {"num_boxes": [2, 0, 1, 0], "fill_value": [RED, RED, BLUE, RED]}, [{0: RED, 1: RED}, {}, {2: BLUE}]),
        (
            {"anchor_box_info": [[[2, 3, 21, 11]]] * 3, "colors": [[RED], [GREEN], [BLUE]]},
            [{0: RED}, {0: GREEN}, {0: BLUE}],
        ),
    ],
)
def test_erase_takes_each_of_rocals_forms(xp, arguments, painted):
    expected = A.copy()
    for image, boxes in zip(expected, painted, strict=True):
        for box, colour in boxes.items():
            image[PLACES[box]] = colour
    assert_same_bytes(apply(xp, "erase", A, **arguments), expected)


def test_each_of_many_bands_is_erased_with_its_own_value_or_moved():
    bands = noise((2, 9, 30, 6), "u1")
    assert apply(np, "erase", bands, anchor=[0, 0], shape=[2, 2], fill_value=range(6))[1, 1, 1].tolist() == [*range(6)]
    order = [5, 0, 0, 3, 2, 1]
    assert_same_bytes(apply(np, "channel_permute", bands, permutation=order), bands[..., order].copy())
    found = apply(np, "channel_permute", bands, permutation=order, when=[0, 1])
    assert np.array_equal(found, [bands[0], bands[1][..., order]])


def test_operators_on_two_images(xp):
    a, b = A.astype(float), B.astype(float)
    assert abs(apply(xp, "magnitude", A, B) - np.hypot(a, b).clip(max=255)).max() < 0.501
    assert abs(apply(xp, "phase", A, B) - np.arctan2(a, b) * 510 / np.pi).max() < 0.501
    for op, expected in zip(types.BitwiseOp, (A & B, A | B, A ^ B, ~A), strict=True):
        assert_same_bytes(apply(xp, "bitwise_ops", A, B, op=op), expected)
    share = np.exp(-((X - 37) ** 2 + (Y - 13) ** 2) / (2 * 9**2))[..., None]
    assert abs(apply(xp, "non_linear_blend", A, B, stddev=9) - (share * a + (1 - share) * b)).max() < 0.501


def test_the_short_cuts_for_bytes_take_windows_and_a_smaller_second_image():
    assert_same_bytes(apply(np, "lut", A[:, 2:, 5:]), 255 - A[:, 2:, 5:])
    padded = np.pad(B[:, :20, :31], ((0, 0), (0, 6), (0, 44), (0, 0)))
    for op, expected in zip(types.BitwiseOp, (A & padded, A | padded, A ^ padded), strict=False):
        for when in (None, 1):  # which takes the general kernel
            assert_same_bytes(apply(np, "bitwise_ops", A, B[:, :20, :31], op=op, when=when), expected)


def test_signed_values_and_floats_in_pairs():
    a, b = noise((2, 5, 40, 1), "i2"), noise((2, 5, 40, 1), "i2", 1)
    assert_same_bytes(apply(np, "bitwise_ops", a, b, op=types.BITWISE_XOR), a ^ b)
    assert_same_bytes(apply(np, "bitwise_ops", a, op=types.BITWISE_NOT), ~a)
    a, b = np.random.default_rng(0).normal(size=(2, 2, 5, 40, 1)).astype(np.float32)
    a[0, 0, :3, 0], b[0, 0, :3, 0] = (0, 0, np.nan), (0, -1, 1)
    np.testing.assert_allclose(apply(np, "magnitude", a, b), np.hypot(a, b), rtol=1e-6)
    np.testing.assert_allclose(apply(np, "phase", a, b), np.arctan2(a, b) * 2 / np.pi, atol=1e-6)


def test_crop_and_patch(xp):
    expected = A.copy()
    expected[0, 1:7, 2:42], expected[1, 20:, 70:] = B[0, 10:16, 30:70], B[1, :6, :5]
    expected[2, :8, :9] = np.pad(B[2, 22:, 70:], ((0, 4), (0, 4), (0, 0)))
    crops, patches = [[30, 10, 40, 6], [0, 0, 9, 9], [70, 22, 20, 20]], [[2, 1, 40, 6], [70, 20, 9, 9], [0, 0, 9, 8]]
    assert_same_bytes(apply(xp, "crop_and_patch", A, B, crop_roi=crops, patch_roi=patches), expected)


MATRIX = np.array([[0.93, 0.2, 1], [-0.1, 0.93, 2], [0.002, 0.005, 1.1]])


def sampled(batch, x, y, order=1, fill=0):
    """SciPy's values at those places."""
    planes = batch.transpose(0, 3, 1, 2).reshape(-1, *batch.shape[1:3]).astype(float)
    found = each(lambda plane: ndimage.map_coordinates(plane, [y, x], None, order, "grid-constant", fill), planes)
    return found.reshape(len(batch), -1, *x.shape).transpose(0, 2, 3, 1)


def test_a_perspective_counts_from_the_centre_as_in_rocal(xp):
    u, v, w = np.tensordot(MATRIX, [X - 37, Y - 13, X * 0 + 1], 1)
    found = apply(xp, "warp_perspective", A, perspective=MATRIX.ravel().tolist(), fill_value=90)
    assert abs(found - sampled(A, u / w + 37, v / w + 13, fill=90)).max() < 0.52
    assert_same_bytes(apply(xp, "warp_perspective", A), A)


def test_a_perspective_from_the_corner_is_opencvs(xp):
    matrices = np.array([MATRIX, np.eye(3), MATRIX @ MATRIX])
    found = apply(
        xp,
        "warp_perspective",
        A,
        perspective=matrices,
        origin="corner",
        inverse_map=False,
        dest_width=50,
        dest_height=31,
    )
    difference = abs(found - each(lambda x, matrix: cv2.warpPerspective(x, matrix, (50, 31)), A, matrices).astype(int))
    assert difference.mean() < 0.3 and difference.max() < 8  # OpenCV may round places to 32nds


def test_a_perspective_may_have_its_horizon_at_the_first_pixel():
    found = apply(np, "warp_perspective", A, perspective=[9, 0, 0, 0, 3, 0, 0.25, 0.5, 0], origin="corner")
    w = (0.25 * X + 0.5 * Y)[1:]
    assert abs(found[:, 1:] - sampled(A, 9 * X[1:] / w, 3 * Y[1:] / w)).max() < 0.52


def test_remap_and_water(xp):
    x, y = (np.random.default_rng(0).uniform(-3, side + 3, (19, 41)) for side in (75, 26))
    expected = sampled(A, x, y)
    assert abs(apply(xp, "remap", A, row_remap=y, col_remap=x) - expected).max() < 0.52
    flat = {"row_remap": Y.ravel().tolist(), "col_remap": (74 - X).ravel().tolist()}
    assert_same_bytes(apply(xp, "remap", A, **flat), A[:, :, ::-1].copy())
    waves = {"amplitude_x": 3, "amplitude_y": 2, "frequency_x": 0.3, "frequency_y": 0.2, "phase_x": 1, "phase_y": -2}
    x, y = X + 3 * np.sin(0.3 * Y + 1), Y + 2 * np.cos(0.2 * X - 2)
    assert np.array_equal(apply(xp, "water", A, **waves), sampled(A, x, y, order=0))
    linear = apply(xp, "water", A, **waves, interpolation_type=types.LINEAR_INTERPOLATION)
    assert abs(linear - sampled(A, x, y)).max() < 0.52


def test_ricap(xp):
    order, regions = (
        [[1, 2, 0, 1], [0, 0, 2, 2], [2, 1, 1, 0]],
        [[5, 1, 30, 9], [0, 0, 10, 9], [70, 20, 5, 6], [1, 2, 35, 6]],
    )

    def patched(picks):
        parts = [
            A[pick, y : y + height, x : x + width] for pick, (x, y, width, height) in zip(picks, regions, strict=True)
        ]
        return np.vstack([np.hstack(parts[:2]), np.hstack(parts[2:])])

    assert_same_bytes(apply(xp, "ricap", A, permutation=order, crop_rois=regions), each(patched, order))
    planes = apply(np, "ricap", A, permutation=order[0], crop_rois=regions, output_layout="NCHW", output_dtype="f4")
    assert_same_bytes(planes, each(patched, order[:1] * 3).transpose(0, 3, 1, 2).astype("f4", order="C"))


def statistics_of(x, axes, function):
    return np.column_stack([function(x, axis=axes), function(x.reshape(len(x), -1), axis=1)])


def test_statistics_are_of_each_channel_and_then_of_all(xp):
    assert_same_bytes(apply(xp, "tensor_min", A), statistics_of(A, (1, 2), np.min))
    assert_same_bytes(apply(np, "tensor_max", A), statistics_of(A, (1, 2), np.max))
    assert_same_bytes(apply(np, "tensor_sum", A), statistics_of(A, (1, 2), np.sum).astype("f4"))
    np.testing.assert_allclose(means := apply(np, "tensor_mean", A), statistics_of(A, (1, 2), np.mean), 1e-6)
    np.testing.assert_allclose(apply(xp, "tensor_stddev", A, means), statistics_of(A, (1, 2), np.std), 1e-6)


@pytest.mark.parametrize(
    ("layout", "shape", "axes"),
    [("NCHW", (3, 5, 7), (2, 3)), ("NFHWC", (4, 5, 6, 2), (1, 2, 3)), ("NFCHW", (4, 2, 5, 6), (1, 3, 4))],
)
def test_statistics_find_the_channels_by_the_layout(layout, shape, axes):
    x = np.random.default_rng(0).normal(1e4, 1, (2, *shape))
    about_one = apply(
        np, "tensor_stddev", x, np.ones((2, 1 + x[0].size // np.prod([x.shape[a] for a in axes]))), input_layout=layout
    )
    np.testing.assert_allclose(about_one, statistics_of((x - 1) ** 2, axes, np.mean) ** 0.5, 1e-12)
    assert_same_bytes(apply(np, "tensor_max", x, input_layout=layout), statistics_of(x, axes, np.max))
    assert_same_bytes(apply(np, "tensor_min", x[:, 0, 0]), x[:, 0, 0].reshape(2, -1).min(axis=1, keepdims=True))


def test_log_is_of_the_absolute_value_and_finite_at_zero(xp):
    found = apply(xp, "log", np.array([[-2, 0, 1, np.nan, 300]], np.float32))
    np.testing.assert_allclose(found, [[np.log(2), -103.27893, 0, np.nan, np.log(300)]], 1e-6)


def test_each_sample_may_have_a_lens_of_its_own():
    cameras, coefficients = [[60, 37, 50, 13], [90, 30, 90, 10], [40, 37, 40, 13]], [0.2, 0.1, 0.01, 0, 0.05]
    found = apply(np, "lens_correction", A, camera_matrix=cameras, distortion_coeffs=coefficients)
    for image, result, (fx, cx, fy, cy) in zip(A, found, cameras, strict=True):
        matrix = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], float)
        assert abs(cv2.undistort(image, matrix, np.array(coefficients)) - result.astype(int)).mean() < 0.5
        assert_same_bytes(
            apply(np, "lens_correction", image, camera_matrix=[fx, cx, fy, cy], distortion_coeffs=coefficients), result
        )


QUARTERS = [[0, 0, 5, 5]] * 4


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("median_filter", {"kernel_size": 4}, "kernel_size must be an odd number from 1 to 63, got 4"),
        ("median_filter", {"border_type": types.ZERO}, "border_type must be types.REPLICATE"),
        ("threshold", {}, "give min, max or both"),
        ("threshold", {"min": [1, 2]}, "one for each of the 3 channels"),
        ("channel_permute", {"permutation": [0, 1, 3]}, "3 channels, each from 0 to 2"),
        ("posterize", {"bits": 1, "num_bits": 2}, "either bits or num_bits"),
        ("erase", {"anchor": [0, 0], "shape": [1, 1], "num_boxes": 2}, "two numbers per box"),
        ("erase", {"anchor": [0, 0], "shape": [1, 1], "fill_value": [1, 2]}, "fit neither the 3 channels"),
        ("erase", {"anchor": [0, 0], "shape": [1, -1]}, "none negative"),
        ("warp_perspective", {"perspective": [1, 2]}, "perspective must be nine numbers"),
        ("warp_perspective", {"perspective": [1] * 9, "inverse_map": False}, "must have an inverse"),
        ("remap", {"row_remap": [0, 1], "col_remap": [0, 1]}, "2 places, which do not suit a result of 26 by 75"),
        ("remap", {"row_remap": Y, "col_remap": X.T}, "both tables must have the result's shape"),
        ("remap", {"row_remap": Y[:2], "col_remap": X[:2], "when": 1}, "when needs a result of the input's shape"),
        ("ricap", {"permutation": [0] * 4, "crop_rois": [*QUARTERS[:3], [0, 0, 6, 5]]}, "must make a rectangle"),
        ("ricap", {"permutation": [0] * 4, "crop_rois": [[72, 0, 5, 5]] * 4}, "does not fit an image that is 75 wide"),
        ("ricap", {"permutation": [0, 1, 2, 3] * 3, "crop_rois": QUARTERS}, "is for 3 samples, but names 3"),
        ("bitwise_ops", {}, "op must be types.BITWISE_AND or"),
        ("color_jitter", {"hue": 30}, 'for a fixed number of degrees, add convention="rocal"'),
        ("random_resized_crop", {"resize_width": 9}, "give both resize_height and resize_width"),
    ],
)
def test_what_is_refused(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        apply(np, name, A, **arguments)


def test_a_list_that_is_too_short_and_unsuitable_inputs_are_refused():
    with pytest.raises(IndexError, match="rgb has entries for 2 samples, but a batch has more"):
        apply(np, "color_cast", A, rgb=[1] * 6)
    with pytest.raises(ValueError, match="bitwise_ops: the images must be integers, got float64"):
        apply(np, "bitwise_ops", A / 2, A / 2, op=types.BITWISE_OR)
    with pytest.raises(ValueError, match="which looks like one image"):
        apply(np, "tensor_sum", A[0])
    with pytest.raises(ValueError, match="mean_tensor must have 4 values for each sample"):
        apply(np, "tensor_stddev", A, np.ones((3, 3)))
