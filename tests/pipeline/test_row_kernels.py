"""A pipeline's compiled ``normalize`` and ``cast`` give the very bytes that their Python tasks do."""

import numpy as np
import pytest

from arraykit import fn
from arraykit.ops.passes.base import ArrayWork
from arraykit.ops.passes.rows import RowWork
from arraykit.pipeline.engine.arrangement import Arrangement
from tests.arrays import assert_same_bytes
from tests.pipelines import assert_same_batches, pipeline

SHAPES = {"even": [(3, 9, 21)] * 5, "ragged": [(3, 9, 21), (3, 1, 1), (3, 0, 4), (3, 40, 70), (3, 200, 170)]}
SPECIAL = [np.nan, -0.0, np.inf, 1e30, -1e30, 0.5, 1.5, 2.5, 65520]

STEPS = {
    "whole": ("f4", lambda x: fn.normalize(x, scale=2, shift=0.1)),
    "channels": ("f4", lambda x: fn.normalize(x, axes=[1, 2], epsilon=1e-3, nan_policy="propagate")),
    "columns": ("f4", lambda x: fn.normalize(x, axes=[1])),
    "one mean": ("f4", lambda x: fn.normalize(x, mean=[0.3], stddev=[0])),
    "three means": ("f4", lambda x: fn.normalize(x, axes=[1, 2], mean=[1, 2, 3.3], stddev=[7])),
    "from padded slots": ("i2", lambda x: fn.normalize(fn.cast(x, dtype="float32"))),
    "to halves": ("f4", lambda x: fn.cast(x, dtype="float16")),
    "to bfloat16": ("f4", lambda x: fn.cast(x, dtype="bfloat16")),
    "to bytes": ("f4", lambda x: fn.cast(x, dtype="uint8")),
    "wider": ("f4", lambda x: fn.cast(x, dtype="float64")),
    "narrower integers": ("i4", lambda x: fn.cast(x, dtype="int16")),
    "rounded integers": ("i4", lambda x: fn.cast(x, dtype="float32")),
    "of bool": ("?", lambda x: fn.cast(x, dtype="uint8")),
}


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("shapes", SHAPES)
def test_the_bytes_are_those_of_the_python_task(tmp_path, monkeypatch, step, shapes):
    (dtype, then), rng = STEPS[step], np.random.default_rng(0)
    for index, shape in enumerate(SHAPES[shapes]):
        values = rng.normal(50, 10.0 ** (2 * index), shape)
        if dtype == "f4" and not index:
            values[0, 0, : len(SPECIAL)] = SPECIAL
        np.save(tmp_path / f"{index}.npy", (values if dtype == "f4" else values.astype("i8") >> 1).astype(dtype))

    def batches():
        return list(pipeline("cpu", lambda: then(fn.readers.numpy(tmp_path)), 5))

    python_tasks = ArrayWork.tasks
    with monkeypatch.context() as patch:
        patch.setattr(ArrayWork, "tasks", None)
        compiled = batches()
    monkeypatch.setattr(RowWork, "tasks", python_tasks)
    assert_same_batches(compiled, batches())


@pytest.mark.parametrize("sides", [[(3, 42, 44, 46)] * 3, [(3, 42, 44, 46), (3, 50, 41, 41), (3, 41, 60, 43)]])
@pytest.mark.parametrize("window", [False, True])
def test_a_large_volume_is_read_and_normalized_a_channel_at_a_time(tmp_path, monkeypatch, sides, window):
    rng, parts = np.random.default_rng(0), []
    for index, shape in enumerate(sides):
        np.save(tmp_path / f"{index}.npy", rng.normal([[[[5]]], [[[-90]]], [[[700]]]], 10, shape).astype("f4"))

    def batch(then):
        def graph():
            x = fn.readers.numpy(tmp_path)
            return then(fn.flip(fn.random_window(x, shape=[41] * 3), axes=[0, 1, 3], probability=0.5) if window else x)

        return next(iter(pipeline("cpu", graph, 3))).outputs[0]

    by_channel = Arrangement.by_channel
    monkeypatch.setattr(Arrangement, "by_channel", lambda *given: parts.append(by_channel(*given)) or parts[-1])
    found = batch(lambda x: fn.normalize(x, axes=[1, 2, 3]))
    assert 3 in map(len, parts)
    monkeypatch.setattr(Arrangement, "by_channel", lambda *_: [])
    assert_same_bytes(found, batch(lambda x: fn.normalize(x, axes=[1, 2, 3])))
    for result, plain, shape in zip(found, batch(lambda x: x), sides, strict=True):
        own = tuple(map(slice, shape))
        x = plain[own].astype(float)
        expected = (x - x.mean((1, 2, 3), keepdims=True)) / x.std((1, 2, 3), keepdims=True)
        np.testing.assert_allclose(result[own], expected, atol=1e-5)
