"""Parameters that are computed from others."""

import functools
import operator

import numpy as np
import pytest

import arraykit as ak
from arraykit import fn
from tests.arrays import host
from tests.pipelines import assert_same_batches, pipeline, take

FORMULAS = [
    lambda u, coin, k: 1 - coin,
    lambda u, coin, k: u * coin + k,
    lambda u, coin, k: -u / (2 + coin),
    lambda u, coin, k: np.float32(3) / (k + u * u),
    lambda u, coin, k: (u * 10 // 1) % 3,
    lambda u, coin, k: (u < 0.3) & (coin == 1) | (0.8 <= u),  # noqa: SIM300
    lambda u, coin, k: (u > 0) ^ (coin != k),
    lambda u, coin, k: k * 2,
]


def _images(photos):
    return fn.decoders.image(fn.readers.file(file_root=photos)[0])


def test_formulas_are_numpys_and_survive_saving(photos):
    k = ak.Pipeline.create_int_param(2)

    def graph():
        given = fn.uniform(), fn.random.coin_flip(), k
        return _images(photos), *given, ~given[1], *(formula(*given) for formula in FORMULAS)

    pipe = pipeline("cpu", graph, 10, enable_checkpointing=True)
    for k.value in (2, 1):
        _, u, coin, constant, tails, *results = take(pipe, 1)[0].outputs
        assert set(constant) == {k.value} and set(coin) == {0, 1} and np.array_equal(tails, 1 - coin)
        for formula, result in zip(FORMULAS, results, strict=True):
            expected = formula(u, coin, constant)
            assert result.dtype == (np.float32 if expected.dtype.kind == "f" else np.int32)
            np.testing.assert_allclose(result, expected, rtol=1e-6)
    loaded = ak.Pipeline.deserialize(pipe.serialize())
    assert [each.value for each in loaded.parameters] == [1]
    loaded.restore_checkpoint(pipe.checkpoint())
    assert_same_batches(take(loaded, 2), take(pipe, 2))


def test_a_comparison_chooses_the_samples_of_an_operator(device, photos):
    def graph():
        x, u = fn.resize(_images(photos), resize_width=8, resize_height=8), fn.uniform([0, 1])
        return x, u, fn.flip(fn.flip(x, horizontal=1, when=u < 0.5), horizontal=0, vertical=1, when=u >= 0.5)

    x, u, flipped = map(host, take(pipeline(device, graph, 10), 1)[0].outputs)
    assert 0 < (u < 0.5).sum() < 10
    assert np.array_equal(flipped, np.where(u[:, None, None, None] < 0.5, x[:, :, ::-1], x[:, ::-1]))


def test_a_formula_outside_an_arguments_range_is_refused(photos):
    with ak.Pipeline(batch_size=2, rocal_cpu=True) as pipe:
        x, coin, k = _images(photos), fn.random.coin_flip(), ak.Pipeline.create_int_param(1)
        fn.flip(x, when=coin + (1 - coin))  # the same coin twice cannot give 2
        with pytest.raises(ValueError, match="when must be true or false, got 2"):
            fn.flip(x, when=coin + fn.random.coin_flip())
        pipe.set_outputs(fn.flip(x, when=k + 0))
    take(pipe, 1)
    k.value = 3
    with pytest.raises(ArithmeticError, match="when must be true or false, got 3"):
        take(pipe, 1)


def test_misuse_is_an_error():
    u = fn.uniform()
    with pytest.raises(TypeError, match="only while a batch is made"):
        _ = 0 < u < 1
    with pytest.raises(TypeError, match="unsupported operand"):
        u + "1"
    with pytest.raises(ValueError, match="no value of its own"):
        (u + 1).value = 2
    with pytest.raises(ValueError, match="nested 40 deep"):
        functools.reduce(operator.add, [u] * 50)
