"""The initialisers, against SciPy's distributions and torch's formulas."""

import math

import numpy as np
import pytest
from scipy import stats

from arraykit.variables import Const, Init, Kaiming, Orthogonal, Randn, Uniform, VarStore
from tests.arrays import assert_same_bytes, host

SHAPE = (40, 25, 2, 5)  # fan-in 250, fan-out 400
EVERY = [Const(-0.0), Randn(1, 2), Uniform(-1, 3), Kaiming(), Kaiming("normal"), Orthogonal(2)]


def made(init, shape=SHAPE, name="w", device="cpu", kind="float32", **options):
    store = VarStore(device, **options)
    store.set_kind(kind)
    return host(store.root().var(name, shape, init).array)


def centred(bound):
    return stats.uniform(-bound, 2 * bound)


@pytest.mark.parametrize(
    ("init", "distribution"),
    [
        (Randn(), stats.norm()),
        (Init.Randn(mean=3, stdev=0.5), stats.norm(3, 0.5)),
        (Uniform(-1, 3), stats.uniform(-1, 4)),
        (Kaiming(), centred(math.sqrt(6 / 250))),
        (Kaiming("normal"), stats.norm(0, math.sqrt(2 / 250))),
        (Kaiming("normal", "fan_out", "tanh"), stats.norm(0, 5 / 3 / 20)),
        (Kaiming("uniform", "fan_out", "selu"), centred(math.sqrt(3) * 0.75 / 20)),
        (Kaiming("normal", "fan_out", "sigmoid"), stats.norm(0, 1 / 20)),
        (Kaiming("normal", "fan_out", 4), stats.norm(0, 4 / 20)),
    ],
)
def test_distributions(init, distribution):
    values = made(init, kind="float64").ravel()
    low, high = distribution.support()
    assert stats.kstest(values, distribution.cdf).pvalue > 1e-3 and low <= values.min() <= values.max() <= high
    assert abs(np.corrcoef(values[::2], values[1::2])[0, 1]) < 0.05


def test_fans_below_two_dimensions():
    assert made(Kaiming(), (10_000,)).max() == pytest.approx(math.sqrt(6), 1e-2)
    assert made(Kaiming(fan="fan_out"), (10_000,)).max() == pytest.approx(math.sqrt(6) / 100, 1e-2)
    assert made(Kaiming(), ()).shape == () and made(Kaiming(), (3, 0)).shape == (3, 0)


@pytest.mark.parametrize("shape", [(6, 6), (9, 4), (4, 9), (5, 2, 3, 2), (0, 3)])
def test_orthogonal(shape):
    values = made(Orthogonal(3), shape, kind="float64")
    matrix = values.reshape(shape[0], math.prod(shape[1:]))
    matrix = matrix if len(matrix) < matrix.shape[1] else matrix.T
    assert values.shape == shape
    np.testing.assert_allclose(matrix @ matrix.T, 9 * np.eye(len(matrix)), atol=1e-12)


def test_orthogonal_has_no_favourite_sign():
    assert 70 < sum(made(Orthogonal(), (2, 2), seed=seed)[0, 0] > 0 for seed in range(200)) < 130


@pytest.mark.parametrize("kind", ["float32", "bfloat16"])
@pytest.mark.parametrize("init", EVERY, ids=repr)
def test_values_depend_on_neither_device_nor_order_nor_pieces(device, init, kind, monkeypatch):
    expected = made(init, (7, 9), kind="float64", seed=5).astype(kind)
    monkeypatch.setattr("arraykit.variables.values.transfers._HOST_PIECE", 56)
    monkeypatch.setattr("arraykit.variables.values.transfers._CUDA_PIECE", 28)
    store = VarStore(device, seed=5)
    store.set_kind(kind)
    store.root().randn("earlier", [3])
    assert_same_bytes(store.root().var("w", (7, 9), init).array, expected)


def test_names_and_seeds_give_unrelated_values():
    rows = [made(Randn(), (10_000,), name, seed=seed) for seed, name in [(0, "a"), (0, "b"), (1, "a"), (None, "a")]]
    assert np.abs(np.corrcoef(rows) - np.eye(4)).max() < 0.06
    assert VarStore("cpu", seed=None).seed != VarStore("cpu", seed=None).seed


def test_the_draws_never_change():
    uniform = [0.8107812816120453, 0.9489660328873033, 0.22398781794501987]
    normal = [1.731738096044245, -0.5751404632180682, -0.6103686518527319]
    assert made(Uniform(0, 1), (3,), kind="float64", seed=7).tolist() == uniform
    assert made(Randn(), (3,), kind="float64", seed=7).tolist() == pytest.approx(normal, rel=1e-14)


def test_refilling(device, xp):
    variable = VarStore(device).root().zeros("w", SHAPE)
    storage = variable.array
    variable.init(Randn())
    assert_same_bytes(storage, made(Randn()))
    Randn().set(variable, seed=1)
    assert_same_bytes(storage, made(Randn(), seed=1))
    Uniform(2, 3).set(plain := xp.empty(SHAPE, "float32"), seed=2)
    assert_same_bytes(plain, made(Uniform(2, 3), name="", seed=2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Const("1"), "value must be a number"),
        (lambda: Randn(0, -1), "stdev must be a finite number of at least 0, got -1"),
        (lambda: Uniform(2, 1), "up must be a finite number of at least 2, got 1"),
        (lambda: Uniform(0, math.inf), "up must"),
        (lambda: Kaiming("gaussian"), "dist must be 'uniform' or 'normal'"),
        (lambda: Kaiming(fan="both"), "fan must"),
        (lambda: Kaiming(non_linearity="gelu"), "non_linearity must be 'relu', .* or a gain"),
        (lambda: made(Orthogonal(), (3,)), r"at least 2 dimensions, got shape \(3,\)"),
        (lambda: Const(1).set([0.0]), "must be a Variable, or a NumPy or CuPy array"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
