"""Small batches are made several at a time, and nobody can tell."""

import numpy as np
import pytest

import arraykit as ak
from arraykit import fn, types
from arraykit.pipeline.engine.executor import Executor
from tests.pipelines import assert_same_batches, pipeline, take, training, write_photos

COUNT = 151


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("many"), COUNT)


@pytest.fixture
def planned(monkeypatch):
    """How many rows each plan had."""
    sizes, make_rows = [], Executor.make_rows

    def counting(self, choice, *arguments):
        sizes.append(len(choice.indices))
        return make_rows(self, choice, *arguments)

    monkeypatch.setattr(Executor, "make_rows", counting)
    return sizes


def ragged(root, reader=(), decoder=(), **settings):
    def graph():
        files, labels = fn.readers.file(root, random_shuffle=True, **dict(reader))
        return fn.decoders.image_random_crop(files, **dict(decoder)), labels, fn.random.coin_flip()

    return pipeline("cpu", graph, 2, **settings)


def assert_same(actual, expected):
    assert_same_batches(actual, expected)
    for ours, theirs in zip(actual, expected, strict=True):
        for name in ("substituted", "image_sizes"):
            np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name), strict=True)
        for a, b in zip(ours.shapes, theirs.shapes, strict=True):
            np.testing.assert_array_equal(a, b, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"reader": {"last_batch_policy": types.LAST_BATCH_FILL}},
        {"reader": {"shard_id": 1, "num_shards": 2}},
        {"decoder": {"max_decoded_height": 70, "max_decoded_width": 60}},
    ],
)
def test_each_batch_is_what_it_would_be_alone(many, planned, arguments):
    expected = take(ragged(many, exec_async=False, **arguments), 200)
    assert max(planned) == 2
    assert_same(take(ragged(many, **arguments), 200), expected)
    assert max(planned) >= 8


def test_a_kept_batch_keeps_only_its_own_memory(many, planned):
    pool = ak.TensorPool("cpu")
    pipe = training("cpu", many, 2, pool=pool)
    kept = take(pipe, 40)[-1]
    pipe.close()
    assert max(planned) > 2 and pool.used_bytes() < 2 * kept.outputs[0].nbytes


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_bad_file_affects_only_its_own_batch(tmp_path, planned, on_error):
    root = write_photos(tmp_path, COUNT)
    for path in sorted(root.glob("*/*"))[::60]:
        path.write_bytes(path.read_bytes()[:300])

    def epoch(**settings):
        batches, found = iter(ragged(root, on_error=on_error, **settings)), []
        for _ in range(COUNT // 2):
            try:
                found.append(next(batches))
            except ak.SampleError as error:
                found.append(error.path)
        return [each for each in found if not isinstance(each, str)], [isinstance(each, str) and each for each in found]

    (expected, expected_errors), (actual, errors) = epoch(exec_async=False), epoch()
    assert_same(actual, expected)
    assert errors == expected_errors and any(errors) == (on_error == "raise") and max(planned) > 2


def test_jumps_within_a_group(many, planned):
    def story(**settings):
        factor = ak.Pipeline.create_float_param(1.0)

        def graph():
            return fn.brightness(fn.decoders.image(fn.readers.file(many, random_shuffle=True)[0]), brightness=factor)

        pipe = pipeline("cpu", graph, 2, enable_checkpointing=True, **settings)
        batches = take(pipe, 21)
        saved = pipe.checkpoint()
        batches += take(pipe, 3)
        pipe.restore_checkpoint(saved)
        batches += take(pipe, 22)
        ak.Pipeline.update_float_param(0.5, factor)
        batches += take(pipe, 23)
        pipe.set_seed(5)
        return batches + take(pipe, 30)

    assert_same(story(), story(exec_async=False))
    assert max(planned) > 2
