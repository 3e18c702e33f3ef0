"""The JAX iterators over several pipelines."""

import itertools

import numpy as np
import pytest

import arraykit as ak
from arraykit import fn, types
from tests.pipelines import pipeline, training
from tests.plugin.test_iterators import plugin
from tests.processes import run_command

DROP = {"last_batch_policy": types.LAST_BATCH_DROP}


@pytest.fixture
def module():
    return plugin("jax")


def shards(photos, count=2, batch_size=2, reader=DROP):
    readers = (reader | {"shard_id": k, "num_shards": count} for k in range(count))
    return [training("cpu", photos, batch_size, reader=each, enable_checkpointing=True) for each in readers]


def taken(batches, count):
    """Across epochs."""
    items = itertools.islice((item for _ in itertools.count() for item in batches), count)
    return [[array.tolist() for array in item] for item in items]


def numbers(values, batch_size=1):
    return pipeline("cpu", lambda: fn.external_source(values)[0], batch_size)


@pytest.mark.slow
def test_several_devices(module, photos):
    flags = "--xla_force_host_platform_device_count=4"
    run_command("-m", "tests.plugin.jax_devices", photos, JAX_PLATFORMS="cpu", XLA_FLAGS=flags)


def test_pipelines_are_stacked(module, photos):
    batches, own = module.ROCALJaxIterator(shards(photos)), shards(photos)
    for _ in range(2):
        for (images, labels), expected in zip(batches, list(zip(*own, strict=True)), strict=True):
            assert np.array_equal(images, [batch.outputs[0] for batch in expected])
            assert np.array_equal(labels, [batch.labels for batch in expected])
    assert (len(batches), batches.num_devices) == (2, 2)


def test_unequal_shards_are_filled_with_a_warning(module, photos):
    with pytest.warns(UserWarning, match=r"different sizes.*samples are repeated"):
        batches = module.ROCALJaxIterator(shards(photos, 3, 3, {}))
    assert [labels.shape for _, labels in batches] == [(3, 3)] * 2
    assert [labels.shape for _, labels in module.ROCALJaxIterator(shards(photos, 2, 3, {}))] == [(2, 3), (2, 2)]
    with pytest.raises(ValueError, match=r"different sizes.*LAST_BATCH_DROP"):
        module.ROCALJaxIterator(shards(photos, 3, 4, {"last_batch_policy": types.LAST_BATCH_PARTIAL}))


@pytest.mark.parametrize("name", ["ROCALJaxIterator", "ROCALPeekableIterator"])
@pytest.mark.parametrize("steps", [1, 2, 3])
def test_it_resumes(module, photos, name, steps):
    first, second, straight = (getattr(module, name)(shards(photos)) for _ in range(3))
    taken(first, steps)
    if hasattr(first, "peek") and steps != 2:
        first.peek()
        second.peek()
    second.load_state_dict(first.state_dict())
    assert taken(second, 3) == taken(straight, steps + 3)[steps:]


def test_a_state_that_is_refused_changes_nothing(module, photos):
    batches, later = (module.ROCALJaxIterator(shards(photos)) for _ in range(2))
    next(later)
    before = batches.state_dict()
    with pytest.raises(RuntimeError, match="damaged"):
        batches.load_state_dict({"checkpoints": [later.state_dict()["checkpoints"][0], b"damaged"]})
    with pytest.raises(ValueError, match="an iterator over 2 pipelines"):
        batches.load_state_dict({"checkpoints": before["checkpoints"][:1]})
    assert batches.state_dict() == before
    batches.pipelines[0].run()
    with pytest.raises(RuntimeError, match="different epochs or steps"):
        next(batches)


def test_pipelines_stay_in_step_after_a_bad_sample(module):
    good = [np.float32([n]) for n in range(3)]
    batches = module.ROCALJaxIterator([numbers([good[0], np.int8([1]), good[2]]), numbers(good)])
    next(batches)
    with pytest.raises(ak.SampleError):
        next(batches)
    assert next(batches)[0].tolist() == [[[2]], [[2]]]


def test_peeking_moves_nothing(module, photos):
    batches, expected = module.ROCALPeekableIterator(shards(photos)), taken(module.ROCALJaxIterator(shards(photos)), 3)
    assert [(each.shape, each.dtype) for each in batches.element_spec] == [
        ((2, 2, 3, 16, 20), "float32"),
        ((2, 2), "int32"),
    ]
    assert batches.peek() is batches.peek_async().result() is next(batches)
    batches.peek()
    assert [[array.tolist() for array in item] for item in batches] == expected[1:2]
    assert batches.peek()[0].tolist() == expected[2][0]
    next(batches)
    stale = batches.peek()
    batches.reset()
    assert next(batches) is not stale and next(batches)
    with pytest.raises(StopIteration):
        batches.peek()


def test_a_peekable_iterator_has_one_shape(module, photos):
    with pytest.warns(UserWarning, match="every batch must have 4"):
        assert [len(labels) for _, labels in module.ROCALPeekableIterator(training("cpu", photos))] == [4] * 3
    with pytest.raises(ValueError, match="every batch must be as the first"):
        list(module.ROCALPeekableIterator(numbers([np.ones(2, np.float32), np.ones(3, np.float32)])))


def test_mistakes(module, photos):
    pipe = training("cpu", photos)
    for pipelines in ([], [pipe, pipe], [pipe, "other"]):
        with pytest.raises(ValueError, match="a list of different ones"):
            module.ROCALJaxIterator(pipelines)
    with pytest.raises(ValueError, match="must agree in batch size"):
        module.ROCALJaxIterator([pipe, training("cpu", photos, 2)])
    with pytest.raises(TypeError, match="sharding must be"):
        module.ROCALJaxIterator(pipe, "samples")
    with pytest.raises(ValueError, match="arrays of different shapes"):
        next(module.ROCALJaxIterator([numbers([np.ones(side, np.float32)]) for side in (2, 3)]))
