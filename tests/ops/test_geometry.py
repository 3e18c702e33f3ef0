import numpy as np
import pytest
from PIL import Image
from scipy import ndimage, stats

import arraykit as ak
from arraykit import types
from arraykit.ops import apply
from tests.arrays import assert_same_bytes, assert_within, host, noise
from tests.pipelines import pictures

cv2 = pytest.importorskip("cv2")
pytestmark = pytest.mark.usefixtures("unpooled")
NEAREST, LINEAR, CUBIC, LANCZOS, GAUSSIAN, _ = types.Interpolation


def per_plane(function, x):
    """In floats, since Pillow rounds and clips uint8 between its two passes."""
    return np.stack([np.stack([function(plane) for plane in np.moveaxis(np.float32(each), -1, 0)], -1) for each in x])


def sampled(x, rows, columns, mode="grid-constant", fill=0):
    return per_plane(lambda plane: ndimage.map_coordinates(plane, [rows, columns], order=1, mode=mode, cval=fill), x)


@pytest.mark.parametrize("size", [(26, 37), (11, 90), (61, 8), (1, 1)])
@pytest.mark.parametrize(("name", "kind"), [("cubic", Image.BICUBIC), ("lanczos", Image.LANCZOS)])
def test_smooth_filters_match_pillow(xp, name, kind, size):
    x = noise((2, 26, 37, 3), "u1")
    expected = per_plane(lambda plane: Image.fromarray(plane).resize(size[::-1], kind), x).clip(0, 255)
    assert_within(ak.resize(xp.asarray(x), size, interpolation=name), expected, 0.501)


@pytest.mark.parametrize("size", [(13, 74), (40, 9)])
def test_nearest_and_gaussian(xp, size):
    x = noise((2, 26, 37, 3), "u1")
    rows, columns = ((np.arange(new) + 0.5) * old / new for old, new in zip((26, 37), size, strict=True))
    assert_same_bytes(
        ak.resize(xp.asarray(x), size, interpolation="nearest"), x[:, rows.astype(int)][:, :, columns.astype(int)]
    )

    def weights(centres, old):
        t = (np.arange(old) + 0.5 - centres[:, None]) / max(old / len(centres), 1)
        raw = np.exp(-4 * t**2) * (abs(t) < 1 - 1e-9)
        return raw / raw.sum(axis=1, keepdims=True)

    expected = np.einsum("ay,bx,nyxc->nabc", weights(rows, 26), weights(columns, 37), x)
    assert_within(ak.resize(xp.asarray(x), size, interpolation="gaussian"), expected, 0.501)


def test_crops_and_flips(xp):
    x = noise((4, 21, 40, 3), "u1")
    batch = xp.asarray(x)
    assert_same_bytes(apply("center_crop", batch, crop=(3, 10, 99), out_of_bounds_policy=types.TRIMTOSHAPE), x[:, 6:16])
    assert_same_bytes(apply("crop", batch, crop_h=5, crop_w=7, crop_pos_x=1), x[:, 8:13, 33:])
    flipped = np.stack([x[0], x[1, :, ::-1], x[2, ::-1], x[3, ::-1, ::-1]])
    flags = {"horizontal": [0, 1, 0, 1], "vertical": [0, 0, 1, 1]}
    assert_same_bytes(apply("flip", batch, **flags), flipped)
    assert_same_bytes(apply("flip", batch[:, :, :5], horizontal=1), x[:, :, 4::-1])
    as_planes = apply("flip", batch, **flags, output_layout="NCHW", output_dtype="f4")
    assert_same_bytes(as_planes, flipped.transpose(0, 3, 1, 2).astype("f4"))


def test_one_large_image_is_shared_between_threads(num_threads):
    num_threads(3)
    x = noise((1, 701, 900, 3), "u1")
    assert_same_bytes(apply("flip", x, vertical=1), x[:, ::-1])
    assert_within(apply("blur", x)[0], cv2.blur(x[0], (3, 3)))
    assert_same_bytes(apply("rotate", x, angle=180), x[:, ::-1, ::-1])


def test_windows_with_a_resize(xp):
    x = pictures()
    batch, size = xp.asarray(x), {"resize_width": 20, "resize_height": 30}

    def resized(window):
        return np.stack([Image.fromarray(each).resize((20, 30), Image.BILINEAR) for each in window])

    assert_within(apply("roi_resize", batch, roi_w=11, roi_h=9, roi_pos_x=1, **size), resized(x[:, :9, -11:]))
    assert_within(
        apply("resize_crop_mirror", batch, crop_w=11, crop_h=10, **size), resized(x[:, 8:18, 13:24])[:, :, ::-1]
    )
    square = {"crop_area_factor": 100 / 962, "crop_aspect_ratio": 1}
    assert_within(apply("resize_crop", batch, **square, x_drift=0, y_drift=1, **size), resized(x[:, -10:, :10]))
    assert_same_bytes(apply("random_crop", batch, **square, crop_pox_x=1, crop_pox_y=0), x[:, :10, -10:])
    normalized = apply("resize_mirror_normalize", batch, mean=100, std=2, mirror=0, output_dtype="f4", **size)
    assert_within(normalized, (resized(x) - 100.0) / 2, 0.5)


@pytest.mark.parametrize(("shape", "expected"), [((30, 47), (20, 31)), ((100, 30), (40, 12)), ((10, 10), (20, 20))])
def test_min_max(shape, expected):
    sizes = {"resize_shorter": 20, "resize_longer": 40, "scaling_mode": types.SCALING_MODE_MIN_MAX}
    assert apply("resize_mirror_normalize", np.zeros((1, *shape, 3), "u1"), **sizes).shape[1:3] == expected


def test_random_windows_have_their_distribution():
    y, x = np.mgrid[1:101, 1:121]
    batch = np.broadcast_to(np.stack([y, x, x], axis=-1).astype("u1"), (600, 100, 120, 3))

    def windows(result):
        top, left, _ = result[:, 0, 0].T - 1.0
        return top, left, *(result[..., axis].max(axis=(1, 2)) - start for axis, start in enumerate((top, left)))

    top, _, height, width = windows(apply("random_crop", batch, crop_area_factor=(0.1, 0.5), seed=1))
    shares = [
        (height * width / 12000 - 0.1) / 0.4,
        np.log(width / height) / np.log(16 / 9) + 0.5,
        (top + 0.5) / (101 - height),
    ]
    _, left, height, width = windows(apply("crop", batch, seed=1))
    shares += [(height / 100 - 0.55) / 0.4, (width / 120 - 0.55) / 0.4, left / (120 - width)]
    assert all(stats.kstest(share, "uniform").statistic < 0.07 for share in shares)
    arguments = {"size": 100, "interpolation_type": NEAREST, "random_area": (0.1, 0.5), "num_attempts": 20, "seed": 1}
    np.testing.assert_array_equal(windows(apply("random_resized_crop", batch, **arguments))[0], top)


def test_rotation(xp):
    x = pictures()
    batch = xp.asarray(x)
    for kind in (NEAREST, LINEAR, CUBIC):
        assert_same_bytes(
            apply("rotate", batch, angle=90, dest_width=26, dest_height=37, interpolation_type=kind),
            np.rot90(x, 1, (1, 2)),
        )
    expected = np.concatenate(
        [
            per_plane(
                lambda p, a=angle: ndimage.rotate(p, a, reshape=False, order=1, mode="grid-constant", cval=9),
                each[None],
            )
            for each, angle in zip(x, (25, -200), strict=True)
        ]
    )
    assert_within(apply("rotate", batch, angle=[25, -200], fill_value=9), expected, 0.51)
    turned = np.stack([Image.fromarray(each).rotate(25, fillcolor=(1, 2, 3)) for each in x])
    assert (
        host(apply("rotate", batch, angle=25, interpolation_type=NEAREST, fill_value=[1, 2, 3])) != turned
    ).mean() < 0.01


@pytest.mark.parametrize("kind", [LINEAR, CUBIC, LANCZOS, GAUSSIAN])
def test_a_warp_that_scales_is_a_resize(xp, kind):
    batch = xp.asarray(noise((1, 20, 24, 3), "u1"))
    warped = apply(
        "warp_affine",
        batch,
        matrix=[24 / 50, 0, 0, 0, 20 / 33, 0],
        dest_width=50,
        dest_height=33,
        interpolation_type=kind,
    )
    resized = apply("resize", batch, resize_width=50, resize_height=33, interpolation_type=kind)
    assert_within(warped[:, 6:-6, 7:-7], host(resized)[:, 6:-6, 7:-7])


def test_warp_affine(xp):
    x, matrix = pictures(), np.array([[0.9, 0.3, -4], [-0.2, 1.1, 5]])
    rows, columns = np.mgrid[:26, :37] + 0.5
    u, v = np.tensordot(matrix, [columns, rows, np.ones_like(rows)], 1) - 0.5
    assert_within(apply("warp_affine", xp.asarray(x), matrix=matrix), sampled(x, v, u), 0.51)
    forward = np.linalg.inv([*matrix, [0, 0, 1]])[:2]
    assert_within(
        apply("warp_affine", xp.asarray(x), matrix=[forward, forward], inverse_map=False), sampled(x, v, u), 0.51
    )
    assert_same_bytes(apply("warp_affine", xp.asarray(x), matrix=[0] * 6), x)
    assert not host(apply("warp_affine", xp.asarray(x), matrix=[1e9, 0, 1e9, 0, -1e9, 0])).any()


def test_lenses(xp):
    x, camera = pictures(), np.array([[30.0, 0, 17], [0, 28, 12], [0, 0, 1]])
    coefficients = [0.3, -0.1, 0.02, -0.03, 0.05, 0.01, 0.02, 0.03]
    u, v = cv2.initUndistortRectifyMap(camera, np.array(coefficients), None, camera, (37, 26), cv2.CV_32FC1)
    corrected = apply("lens_correction", xp.asarray(x), camera_matrix=camera, distortion_coeffs=coefficients)
    assert_within(corrected, sampled(x, v, u), 0.51)

    v, u = np.mgrid[:26, :37] + 0.5 - [[[13]], [[18.5]]]
    r = np.hypot(v / 13, u / 18.5)
    scale = (r + 1 - np.sqrt(1 - r.clip(0, 1) ** 2)) / (2 * r)
    expected = np.where(r[..., None] <= 1, sampled(x, v * scale + 12.5, u * scale + 18, "nearest"), 7)
    assert_within(apply("fish_eye", xp.asarray(x), fill_value=7), expected, 0.52)


def test_pixelate(xp):
    x = pictures(width=40, height=30)
    small = [cv2.resize(each, (12, 9), interpolation=cv2.INTER_LINEAR) for each in x]
    expected = np.stack([Image.fromarray(each).resize((40, 30), Image.NEAREST) for each in small])
    assert_within(apply("pixelate", xp.asarray(x), pixelate_percent=70), expected)


def test_jitter_takes_each_neighbour_alike(xp):
    x = np.stack([*np.mgrid[:60, :60], np.ones((60, 60))], axis=-1).astype("u1")[None]
    moves = host(apply("jitter", xp.asarray(x), kernel_size=3, seed=1)).astype(int) - x
    pairs, counts = np.unique(moves[0, 1:-1, 1:-1, :2].reshape(-1, 2), axis=0, return_counts=True)
    assert pairs.tolist() == [[y, x] for y in (-1, 0, 1) for x in (-1, 0, 1)] and stats.chisquare(counts).pvalue > 0.01
    assert not moves[..., 2].any()
    filled = host(apply("jitter", xp.asarray(x), kernel_size=3, fill_value=99, seed=1))[0, ..., 2] == 99
    assert filled[0].any() and not filled[1:-1, 1:-1].any()


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "channels"), [("u1", 1), ("u1", 3), ("i2", 3), ("f2", 2), ("f4", 4)])
def test_the_smallest_images_are_read_within_their_bounds(xp, dtype, channels):
    for height, width in ((1, 1), (1, 2), (3, 1), (2, 9), (2, 17)):
        x = noise((1, height, width, channels), dtype)
        assert_same_bytes(apply("rotate", xp.asarray(x), angle=180), x[:, ::-1, ::-1])
