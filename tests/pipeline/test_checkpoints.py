import os
import shutil

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import arraykit as ak
from arraykit import fn, types
from tests.pipelines import assert_same_batches, decoding, pipeline, take, training
from tests.processes import run_python

ON = {"enable_checkpointing": True}


@given(
    taken=st.integers(0, 7),
    reset=st.booleans(),
    threads=st.integers(1, 3),
    depth=st.integers(1, 4),
    loaded=st.booleans(),
)
def test_resumes_with_the_next_unseen_batch(device, photos, taken, reset, threads, depth, loaded):
    original = training(device, photos, seed=-1, **ON)
    take(original, taken)
    if reset:
        original.reset()
    arguments = {"num_threads": threads, "prefetch_queue_depth": depth, **ON}
    resumed = (
        ak.Pipeline.deserialize(original.serialize(), **arguments)
        if loaded
        else training(device, photos, seed=-1, **arguments)
    )

    resumed.restore_checkpoint(original.checkpoint())

    assert (resumed.epoch, resumed.get_remaining_images()) == (original.epoch, original.get_remaining_images())
    assert_same_batches(take(resumed, 4), take(original, 4))


def test_resumes_in_a_new_process_and_another_folder(photos, tmp_path):
    pipe = training("cpu", photos, **ON)
    take(pipe, 4)
    pipe.serialize(tmp_path / "pipe.pb")
    pipe.checkpoint(tmp_path / "at.ckpt")
    shutil.copytree(photos, tmp_path / "moved")
    printed = run_python(
        """
        import arraykit as ak
        pipe = ak.Pipeline.deserialize(filename="pipe.pb", file_root="moved")
        pipe.restore_checkpoint(filename="at.ckpt")
        print(next(iter(pipe)).outputs[0].tobytes().hex())
        """,
        cwd=tmp_path,
    )
    assert printed.strip() == next(iter(pipe)).outputs[0].tobytes().hex()


def test_resumes_on_another_device(cupy, photos):
    original, resumed = training("cpu", photos, **ON), training("cuda", photos, **ON)
    take(original, 4)
    resumed.restore_checkpoint(original.checkpoint())
    for ours, theirs in zip(take(resumed, 3), take(original, 3), strict=True):
        assert ours.names == theirs.names and abs(ours.outputs[0].get() - theirs.outputs[0]).max() < 0.02


@given(
    stages=st.lists(st.tuples(st.integers(1, 4), st.integers(1, 3), st.integers(0, 2)), min_size=2, max_size=3),
    policy=st.sampled_from([types.LAST_BATCH_FILL, types.LAST_BATCH_PARTIAL]),
)
def test_a_global_shuffle_moves_to_other_shards(photos, stages, policy):
    seen, checkpoint = [], None
    for stage, (shards, batch_size, steps) in enumerate(stages):
        reader = {"global_shuffle": True, "num_shards": shards, "last_batch_policy": policy}
        pipes = [
            decoding("cpu", photos, batch_size, reader={**reader, "shard_id": i}, seed=i, **ON) for i in range(shards)
        ]
        for pipe in pipes:
            if checkpoint:
                pipe.restore_checkpoint(checkpoint)
        assert len({pipe.get_remaining_images() for pipe in pipes}) == 1
        assume(not pipes[0].is_empty())
        for pipe in pipes:
            left = pipe.get_remaining_images() // batch_size
            for batch in take(pipe, left if stage == len(stages) - 1 else min(steps, left)):
                seen += batch.names[: len(batch) - batch.padding]
        checkpoint = pipes[0].checkpoint()
    assert len(seen) == len(set(seen)) == 10


def test_set_epoch_keeps_a_restored_position(photos):
    original, resumed = training("cpu", photos, **ON), training("cpu", photos, **ON)
    second_epoch = take(original, 4)[3:]
    resumed.restore_checkpoint(original.checkpoint())
    resumed.set_epoch(1)
    assert_same_batches(take(resumed, 1), take(original, 1))
    resumed.set_epoch(1)
    assert_same_batches(take(resumed, 1), second_epoch)


def test_constants_are_restored(photos):
    def make(value):
        gain = ak.Pipeline.create_float_param(value)
        return pipeline(
            "cpu", lambda: fn.brightness(fn.decoders.image(fn.readers.file(photos)[0]), brightness=gain), **ON
        ), gain

    (original, _), (resumed, gain) = make(0.5), make(2)
    resumed.restore_checkpoint(original.checkpoint())
    assert resumed.get_float_value(gain) == 0.5
    assert_same_batches(list(resumed), list(original))


def test_what_does_not_fit_is_refused_and_changes_nothing(photos, tmp_path):
    fewer, renamed = (shutil.copytree(photos, tmp_path / name) for name in ("fewer", "renamed"))
    (fewer / "a" / "00.jpg").unlink()
    (renamed / "a").rename(renamed / "A")
    pipe = training("cpu", photos, **ON)
    take(pipe, 1)
    whole = pipe.checkpoint()
    others = [
        (
            decoding("cpu", photos, reader={"random_shuffle": True}, **ON),
            r"has #1 = decoders.image\(#0\) where this one has #1 = decoders.image_random_crop",
        ),
        (training("cpu", photos, reader={"pad_last_batch": False}, **ON), "another graph.*pad_last_batch=False"),
        (training("cpu", fewer, **ON), "another data set, with 9 samples, not 10"),
        (training("cpu", renamed, **ON), "another data set, with other names or labels"),
        (training("cpu", photos, 5, **ON), "its batch_size is 5, not 4"),
        (
            training("cpu", photos, reader={"num_shards": 2}, **ON),
            "its num_shards is 2, not 1; only a job with global_shuffle",
        ),
    ]
    damaged = [whole[:length] for length in range(len(whole))] + [pipe.serialize(), whole.replace(b"resize", b"resiza")]
    for data, message in [
        *((other.checkpoint(), message) for other, message in others),
        *((data, "cannot use") for data in damaged),
    ]:
        with pytest.raises(RuntimeError, match=message):
            pipe.restore_checkpoint(data)
    assert_same_batches(take(pipe, 3), take(training("cpu", photos), 4)[1:])


def test_it_must_be_switched_on(photos):
    with pytest.raises(RuntimeError, match="pass enable_checkpointing=True"):
        training("cpu", photos).checkpoint()


def test_a_failed_write_leaves_the_old_file(photos, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    pipe, path = training("cpu", photos, **ON), tmp_path / "at.ckpt"
    before = pipe.checkpoint(path)
    take(pipe, 1)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space.*at\.ckpt"):
        pipe.checkpoint(path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]
