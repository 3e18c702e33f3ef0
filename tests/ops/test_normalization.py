import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import arraykit as ak
from tests.arrays import VIEWS, assert_same_bytes, cast, host, noise, view_of
from tests.marks import slow


def oracle(x, axes=None, mean=None, std=None, scale=1.0, shift=0.0, epsilon=0.0):
    x = x.astype(np.float64)
    mean = x.mean(axes, keepdims=True) if mean is None else mean
    deviation = np.sqrt((x.var(axes, keepdims=True) if std is None else np.square(std)) + epsilon)
    return (x - mean) * scale / np.where(deviation > 1e-9, deviation, np.inf) + shift


@pytest.mark.parametrize(
    ("source", "target", "slack"),
    [
        ("float32", "float32", 1e-5), ("uint8", "float16", 2e-3), ("bool", "float32", 1e-5),
        *slow(
            ("bfloat16", "bfloat16", 1e-2), ("int64", "float64", 1e-9), ("float16", "int8", 1), ("float64", "int32", 1),
        ),
    ],
)  # fmt: skip
@given(data=st.data())
def test_matches_numpy(xp, unpooled, source, target, slack, data):
    sides = st.sampled_from([1, 2, 3, 5, 8, 33, 100, 600])
    shape = data.draw(st.lists(sides, max_size=4).filter(lambda shape: np.prod(shape) < 50_000))
    x = np.asarray(noise(shape, "uint8") > 99) if source == "bool" else noise(shape, source)
    axes = data.draw(st.none() | st.just(tuple(axis for axis in range(x.ndim) if data.draw(st.booleans()))))
    arguments = {"scale": data.draw(st.sampled_from([1, -40.5])), "shift": data.draw(st.sampled_from([0, 0.1]))}
    arguments["epsilon"] = data.draw(st.sampled_from([0, 2.5]))
    for name in data.draw(st.sampled_from([(), (), ("mean",), ("std",), ("mean", "std")])):
        given_shape = [side if data.draw(st.booleans()) else 1 for side in shape[data.draw(st.integers(0, 4)) :]]
        arguments[name] = noise(given_shape, "float64", len(name)) + 20
    expected = oracle(x, axes, **arguments)
    if data.draw(st.booleans()):
        arguments.update({name: xp.asarray(arguments[name]) for name in ("mean", "std") if name in arguments})
    out_view = data.draw(st.sampled_from([None, "shifted", "transposed"]))
    out = out_view and view_of(xp, np.zeros(shape, target), out_view)

    result = ak.normalize(view_of(xp, x, data.draw(st.sampled_from(VIEWS))), axes, dtype=target, out=out, **arguments)

    assert isinstance(result, xp.ndarray) and (result.shape, result.dtype) == (x.shape, np.dtype(target))
    floor = slack if target.startswith("int") else slack * abs(arguments["scale"])
    relative = 0 if target.startswith("int") else slack
    np.testing.assert_allclose(host(result).astype("f8"), cast(expected, target).astype("f8"), relative, floor)


LARGE = [
    ((2, 3, 40, 40, 41), (2, 3, 4)),  # channels first
    ((2, 210, 211, 3), (1, 2)),  # channels last
    ((9, 3, 70, 70), (0, 2, 3)),  # over the batch too
    ((700_001,), None),
    ((700, 1100), (0,)),
    ((5000, 96), (0,)),
    ((3000, 96), (1,)),
]


@pytest.mark.parametrize(("shape", "axes"), LARGE)
def test_mean_fifty_thousand_deviations_from_zero(xp, shape, axes):
    x = np.random.default_rng(1).normal(50_000, 1, shape).astype("f4")
    np.testing.assert_allclose(host(ak.normalize(xp.asarray(x), axes)), oracle(x, axes), rtol=0, atol=1e-5)


def test_a_sample_gives_the_same_bytes_in_any_slot(xp):
    x = noise((61, 67, 3), "f4")
    for result in ak.normalize(xp.asarray(np.stack([x] * 9)), (1, 2)):
        assert_same_bytes(result, ak.normalize(xp.asarray(x), (0, 1)))


def test_an_outlier_in_the_first_place(xp):
    x = np.random.default_rng(1).normal(50_000, 1, 300_000).astype("f4")
    x[0] = 0
    np.testing.assert_allclose(host(ak.normalize(xp.asarray(x))), oracle(x), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("shape", "axes"), [*LARGE, ((), None), ((7,), ())])
def test_a_constant_gives_shift(xp, shape, axes):
    result = ak.normalize(xp.full(shape, 1234.567, "f4"), axes, scale=3, shift=0.25)
    assert_same_bytes(result, np.full(shape, 0.25, "f4"))


@pytest.mark.parametrize(("shape", "axes"), [*LARGE, ((20, 150_001), (1,))])
def test_results_do_not_depend_on_the_thread_count(shape, axes, num_threads):
    x, results = noise(shape, "float32"), []
    for count in (1, 2, 5):
        num_threads(count)
        results.append(ak.normalize(x, axes))
    np.testing.assert_allclose(results[0], oracle(x, axes), atol=1e-6)
    assert_same_bytes(results[1], results[0])
    assert_same_bytes(results[2], results[0])


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint32", "int64"])
def test_integers_round_half_to_even_and_saturate(xp, dtype):
    x = np.array([0.5, 1.5, 2.5, -1e30, 1e30, np.nan, np.inf] * 5, "f4")
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    assert host(ak.normalize(xp.asarray(x), mean=0, std=1, dtype=dtype)).tolist() == [0, 2, 2, low, high, 0, high] * 5


def test_edges(xp):
    assert ak.normalize(xp.zeros((0, 3), "f4"), 0).shape == (0, 3)
    x = xp.asarray(np.float32([[1, 2], [3, np.nan]]))
    np.testing.assert_array_equal(host(ak.normalize(x, -2)), [[-1, 0], [1, np.nan]])
    np.testing.assert_array_equal(host(ak.normalize(x[0], mean=1, std=0, scale=2)), [0, 2])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"axes": 2}, r"axes must be distinct axes of 2 dimensions, got \(2,\)"),
        ({"axes": (0, -2)}, "axes must be distinct"),
        ({"axes": 0.5}, "axes must be an axis or a list"),
        ({"mean": [1, 2]}, r"mean must be real numbers that broadcast against x, of shape \(2, 3\)"),
        ({"mean": np.zeros((2, 2, 3))}, "mean must be real numbers that broadcast"),
        ({"std": -1}, "std must be finite and not negative, got -1"),
        ({"epsilon": -1}, "epsilon must be a finite number of at least 0"),
        ({"scale": "2"}, "scale must be a finite number, got '2'"),
        ({"dtype": "bool"}, "dtype must be one of"),
    ],
)
def test_bad_arguments(xp, arguments, message):
    with pytest.raises(ValueError, match=message):
        ak.normalize(xp.zeros((2, 3), "f4"), **arguments)
