"""The operators for volumes, against SciPy and NumPy."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

import arraykit as ak
from arraykit import fn, types
from arraykit.ops.core.randomness import hashes, uniforms
from tests.arrays import assert_same_bytes, host
from tests.pipelines import assert_same_batches, pipeline, samples, take

NEAREST = {"interpolation_type": types.NEAREST_NEIGHBOR_INTERPOLATION}
LINEAR = {"interpolation_type": types.LINEAR_INTERPOLATION}
MATRIX = np.array([[90, 21, -10, 113], [-23, 110, 17, -71], [7, -31, 80, 257]], np.float32) / 101


def volumes(*shape, dtype="f4"):
    return np.random.default_rng(len(shape)).normal(0, 300, shape).astype(dtype)


def run(xp, name, batch, **arguments):
    return host(ak.ops.apply(name, xp.asarray(batch), **arguments))


def assert_nearly_all_equal(ours, expected):
    """A place within rounding of the middle between two voxels may take either."""
    assert ours.shape == expected.shape and (ours != expected).mean() < 0.003


@pytest.mark.parametrize("sides", [(6, 7, 21), (1, 5, 3)], ids=["wide", "narrow"])
@pytest.mark.parametrize(
    ("padding", "mode"), [({"fill_value": -7}, "grid-constant"), ({"padding_mode": "edge"}, "nearest")]
)
def test_a_matrix_is_scipys(xp, sides, padding, mode):
    batch, size = volumes(2, 2, *sides), (5, 9, sides[2] - 2)
    for order, filtering in enumerate([NEAREST, LINEAR]):
        ours = run(xp, "warp_volume", batch, matrix=MATRIX, size=size, **padding, **filtering)
        expected = [
            [ndimage.affine_transform(x, MATRIX, output_shape=size, order=order, mode=mode, cval=-7) for x in sample]
            for sample in batch
        ]
        if order:
            np.testing.assert_allclose(ours, expected, atol=0.01)
        else:
            assert_nearly_all_equal(ours, np.array(expected))


def test_the_moves_are_about_the_centre_and_in_their_order(xp):
    batch, centre = volumes(2, 9, 10, 17), np.array([4, 4.5, 8])
    moves = {"scales": (1.2, 0.9, 1.1), "shears": (0.2, 0, 0), "shifts": (1, -2, 0.5)}
    ours = run(xp, "warp_volume", batch, angles=(np.array([10, -40]), 20, 30), **moves)
    for result, x, angle in zip(ours, batch, [10, -40], strict=True):
        turn = Rotation.from_euler("xyz", [angle, -20, 30], degrees=True).as_matrix()  # ours go from axis 0 to axis 2
        back = np.linalg.inv(turn @ [[1, 0.2, 0], [0, 1, 0], [0, 0, 1]] @ np.diag(moves["scales"]))
        offset = centre - back @ (centre + moves["shifts"])
        np.testing.assert_allclose(
            result, ndimage.affine_transform(x, back, offset, order=1, mode="grid-constant"), atol=0.01
        )


def test_whole_steps_move_the_bits(xp):
    batch = volumes(1, 6, 6, 6)
    batch[0, 2, 3, :3] = np.nan, np.inf, -0.0
    assert_same_bytes(run(xp, "warp_volume", batch, angles=(0, 90, 0)), np.rot90(batch, 1, (1, 3)).copy())
    assert_same_bytes(run(xp, "warp_volume", batch, size=(3, 6, 4)), batch[:, 1:4, :, 1:5].copy())
    assert np.isnan(run(xp, "warp_volume", batch, shifts=(0.5, 0, 0))[..., 0]).sum() == 2


def test_elastic_shifts_are_a_b_spline_before_the_matrix(xp):
    """The control points are written out here, since stored pipelines depend on them."""
    (x,), spacing = volumes(1, 9, 11, 18), np.array([4, 5, 6.5])
    ours = run(xp, "warp_volume", x[None], matrix=MATRIX, elastic=3, elastic_spacing=spacing, seed=5)[0]
    key = hashes(5, 0, 0, np.arange(1)) >> 33
    knots = 3 * (2 * uniforms(hashes(0, 0, 0, key), 6 * 6 * 3 * 6).reshape(6, 6, 3, 6) - 1)
    places = np.indices(x.shape, float)
    on_grid = places / spacing[:, None, None, None] + 1
    places += [ndimage.map_coordinates(knots[:, :, axis], on_grid, order=3, prefilter=False) for axis in range(3)]
    places = np.tensordot(MATRIX[:, :3], places, 1) + MATRIX[:, 3, None, None, None]
    np.testing.assert_allclose(ours, ndimage.map_coordinates(x, places, order=1, mode="grid-constant"), atol=0.02)


@pytest.mark.parametrize("dtype", ["i2", "i4"])
def test_integers_are_rounded(dtype):
    (x,) = batch = volumes(1, 5, 6, 17, dtype=dtype) + (2**30 if dtype == "i4" else 0)
    expected = ndimage.affine_transform(x.astype(float), MATRIX, order=1, mode="nearest")
    ours = run(np, "warp_volume", batch, matrix=MATRIX, padding_mode="edge", **LINEAR)
    assert ours.dtype == dtype and abs(ours[0] - expected).max() < 0.51


@pytest.mark.parametrize(("name", "arguments"), [("warp_volume", {"angles": 20}), ("blur_volume", {"sigma": 1})])
def test_any_layout_and_strides_give_the_same(name, arguments):
    batch = volumes(2, 3, 5, 6, 17)
    expected = run(np, name, batch, **arguments)
    last = run(np, name, np.moveaxis(batch, 1, -1).copy(), input_layout="NDHWC", **arguments)
    assert_same_bytes(np.moveaxis(last, -1, 1).copy(), expected)
    out = np.zeros((2, 3, 5, 6, 34), "f4")[..., ::2]
    run(np, name, batch[..., ::-1].copy()[..., ::-1], out=out, **arguments)
    assert_same_bytes(out.copy(), expected)


@pytest.mark.parametrize(("sides", "sigma"), [((5, 6, 45), (0.7, 1.2, 1.5)), ((2, 1, 3), 2), ((4, 5, 6), (0, 1, 0))])
def test_blur_is_scipys(xp, sides, sigma):
    batch = volumes(1, 2, *sides)
    expected = ndimage.gaussian_filter(batch, sigma, axes=(2, 3, 4))
    np.testing.assert_allclose(run(xp, "blur_volume", batch, sigma=sigma), expected, atol=1e-3)


def test_resampling_is_scipys_zoom_where_the_voxels_fit(xp):
    batch = volumes(1, 6, 10, 9)
    for order, filtering in enumerate([NEAREST, LINEAR]):
        ours = run(xp, "resample_volume", batch, spacing=(1, None, 1.5), source_spacing=(3, 2, 0.5), **filtering)
        expected = ndimage.zoom(batch[0], (3, 1, 1 / 3), order=order, mode="nearest", grid_mode=True)
        np.testing.assert_allclose(ours[0], expected, atol=0.01)


def test_each_sample_is_resampled_by_its_own_affine(device, tmp_path):
    """A voxel holds its place in the world, so the new affine must say where each new value came from."""
    for folder in ("x", "affine"):
        (tmp_path / folder).mkdir()
    turn = Rotation.from_euler("xyz", [10, 20, 30], degrees=True).as_matrix()
    for index, spacing in enumerate([(1, 2, 0.7), (3, 0.8, -1.1), (0, 1, 1)]):
        affine = np.r_[np.c_[turn * spacing, [5, -3, 9]], [[0, 0, 0, 1]]]
        np.save(tmp_path / "affine" / f"{index}.npy", affine)
        np.save(tmp_path / "x" / f"{index}.npy", world_of(affine, (7, 8, 9)).astype("f4"))

    def graph():
        x, affine = (fn.readers.numpy(tmp_path / folder) for folder in ("x", "affine"))
        return fn.resample_volume(x, spacing=(1.3, 1.5, None), affine=affine)

    pipe = pipeline(device, graph, 2, on_error="skip")
    batches = take(pipe, 1)
    for (_, x), (_, affine), last in zip(samples(batches), samples(batches, 1), [0.7, 1.1], strict=True):
        np.testing.assert_allclose(np.linalg.norm(affine[:3, :3], axis=0), [1.3, 1.5, last], rtol=1e-6)
        np.testing.assert_allclose(x[:, 1:-1, 1:-1], world_of(affine, x.shape[1:])[:, 1:-1, 1:-1], atol=1e-4)
    assert batches[0].shapes[0].tolist() == [[3, 5, 11, 9], [3, 16, 4, 9]]
    assert_same_batches(take(ak.Pipeline.deserialize(pipe.serialize()), 1), batches)
    with pytest.raises(ak.SampleError, match=r"2\.npy.*its affine gives no voxel spacing"):
        take(pipeline("cpu", graph, 3), 1)


def world_of(affine, sides):
    return np.tensordot(affine[:3, :3], np.indices(sides), 1) + affine[:3, 3, None, None, None]


def test_a_mask_stays_on_its_image(device):
    """Each voxel's label is its number, and the image holds its indices, which a warp turns into its source's."""
    for seed in range(12 if device == "cpu" else 2):
        draw = np.random.default_rng(seed)
        sides = draw.integers(3, 20, 3)
        image, mask = np.indices(sides, "f4"), np.arange(sides.prod(), dtype="i4").reshape(sides)

        def graph(image=image, mask=mask, draw=draw, seed=seed):
            x, y = (fn.external_source([each] * 3, name=name)[0] for name, each in (("x", image), ("y", mask)))
            return fn.warp_volume(
                x, y, angles=[fn.uniform([-180, 180]) for _ in range(3)], scales=fn.uniform([0.7, 1.4]),
                shears=(0, fn.uniform([-0.3, 0.3]), 0), shifts=fn.uniform([-2, 2]), elastic=fn.uniform([0, 6]),
                elastic_spacing=draw.uniform(4, 12, 3), fill_value=-1e9, mask_fill_value=-1,
                **{"size": draw.integers(3, 20, 3)} if seed % 2 else {"when": fn.random.coin_flip(0.8)},
            )  # fmt: skip

        x, y = map(host, take(pipeline(device, graph, 3, seed=seed), 1)[0].outputs)
        inside = x.min(axis=1) >= 0
        assert inside.any() and (y[inside] >= 0).all() and (x.max(axis=1)[y < 0] < -1e8).all()
        assert abs(np.moveaxis(x, 1, 0)[:, inside] - np.unravel_index(y[inside], sides)).max() <= 0.501
        assert not np.array_equal(y[0], y[1]) or not np.array_equal(y[0], y[2])


def test_an_intensity_window(xp):
    batch = volumes(2, 4, 5, dtype="i2")
    ours = run(xp, "intensity_window", batch, level=40, width=400)
    assert ours.dtype == np.float32 and (ours.min(), ours.max()) == (0, 1)
    np.testing.assert_allclose(ours, np.interp(batch, (-160, 240), (0, 1)), atol=1e-6)
    ours = run(np, "intensity_window", batch + np.int32(2**30), low=2**30 + 3, high=2**30 + 99, output_range=(1, -1))
    np.testing.assert_allclose(ours, np.interp(batch, (3, 99), (1, -1)), atol=1e-6)
    ours = run(np, "intensity_window", [[np.nan, 1, np.inf]] * 2, low=[0, -2], high=2)
    np.testing.assert_array_equal(ours, [[np.nan, 0.5, 1], [np.nan, 0.75, 1]])


@pytest.mark.parametrize("values", [{}, {"nan": -0.1, "posinf": 7, "neginf": 0}])
def test_nan_to_num_is_numpys(xp, values):
    for dtype in ("f4", "f2", "f8") if xp is np else ("f4",):
        batch = np.array([[np.nan, np.inf, -np.inf, -0.0, 3]], dtype)
        assert_same_bytes(run(xp, "nan_to_num", batch, **values), np.nan_to_num(batch, **values))
    assert run(np, "nan_to_num", [[2**62 + 1]], **values).item() == 2**62 + 1


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("warp_volume", {"angles": (1, 2)}, "angles must be one value, or one for each of 3 axes"),
        ("warp_volume", {"matrix": np.eye(3)}, "matrix must be 3 rows of 4 numbers"),
        ("warp_volume", {"matrix": np.eye(4), "scales": 2}, "either matrix or scales"),
        ("warp_volume", {"padding_mode": "edge", "fill_value": 1}, "needs padding_mode='constant'"),
        ("warp_volume", {"fill_value": -1}, "must be one that uint8 can hold"),
        ("warp_volume", {"size": (9999,) * 3}, r"under 2\*\*31 voxels"),
        ("warp_volume", {"size": (2, 2, 2), "when": 1}, "may change a sample's shape"),
        ("resample_volume", {"spacing": 0, "source_spacing": 1}, "spacing must be a positive number"),
        ("resample_volume", {"spacing": 1e-20, "source_spacing": 1e20}, "its result must have sides from 1"),
        ("blur_volume", {"sigma": -1}, "must be a number from 0 to 256"),
        ("intensity_window", {"low": 1, "width": 2}, "give low and high, or level and width; got low and width"),
        ("intensity_window", {"level": 1, "width": 0}, "low must be below high"),
    ],
)
def test_what_is_refused(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        run(np, name, np.zeros((1, 5, 5, 5), "u1"), **arguments)


def test_labels_and_pictures_are_refused():
    with pytest.raises(ValueError, match="looks like labels"):
        run(np, "warp_volume", np.zeros((1, 5, 5, 5), "i8"), angles=3)
    with pytest.raises(ValueError, match=r"must be a volume.*got shape \(5, 5\)"):
        run(np, "blur_volume", np.zeros((1, 5, 5)), sigma=1)
