"""Whole pipelines against Pillow and NumPy, and against each other."""

import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import arraykit as ak
from arraykit import fn, types
from tests.arrays import assert_same_bytes, host
from tests.pipelines import (
    FLOAT_NCHW,
    MEAN,
    STD,
    assert_same_batches,
    decoding,
    pillow,
    pipeline,
    samples,
    take,
    training,
    write_photos,
)  # fmt: skip


def levels(sample):
    return sample.transpose(1, 2, 0) * np.float32(STD) + np.float32(MEAN)


def test_training_matches_pillow(device, xp, photos):
    def graph():
        files, labels = fn.readers.file(file_root=photos, random_shuffle=True)
        window, coin = fn.decoders.image_random_crop(files), fn.random.coin_flip()
        x = fn.resize(window, resize_width=24, resize_height=20)
        return (
            fn.crop_mirror_normalize(x, crop=(20, 24), mirror=coin, mean=MEAN, std=STD, **FLOAT_NCHW),
            window,
            coin,
            labels,
        )

    pipe = ak.Pipeline.deserialize(pipeline(device, graph).serialize())
    batches = list(pipe)

    coins = [int(coin) for _, coin in samples(batches, 2)]
    assert set(coins) == {0, 1} and pipe.classes == ["a", "b", "c"] and pipe.device.startswith(device)
    for (name, result), (_, window), coin in zip(samples(batches), samples(batches, 1), coins, strict=True):
        places = np.lib.stride_tricks.sliding_window_view(pillow(photos / name), window.shape)
        assert (places == window).all(axis=(3, 4, 5)).any()
        expected = np.asarray(Image.fromarray(window).resize((24, 20), Image.BILINEAR))
        assert np.abs(levels(result) - expected[:, :: -1 if coin else 1]).max() < 1.001
    for batch in batches:
        assert all(isinstance(array, xp.ndarray) for array in (*batch.outputs, batch.labels))
        assert_same_bytes(batch.labels, np.array(["abc".index(name[0]) for name in batch.names]))
        assert_same_bytes(batch.outputs[3], batch.labels)


def validation(device, root):
    def graph():
        x = fn.resize(fn.decoders.image(fn.readers.file(file_root=root)[0]), resize_shorter=32)
        return fn.crop_mirror_normalize(x, crop=(24, 24), mirror=0, mean=MEAN, std=STD, **FLOAT_NCHW)

    return pipeline(device, graph)


def assert_validation_matches_pillow(device, root):
    for name, result in samples(validation(device, root)):
        image = Image.fromarray(pillow(root / name))
        width, height = (int(side * 32 / min(image.size) + 0.5) for side in image.size)
        top, left = round((height - 24) / 2), round((width - 24) / 2)
        expected = np.asarray(image.resize((width, height), Image.BILINEAR))[top : top + 24, left : left + 24]
        assert np.abs(levels(result) - expected).max() < 1.001


def test_validation_matches_pillow(device, photos):
    assert_validation_matches_pillow(device, photos)


def test_real_photos(device, shared):
    assert_validation_matches_pillow(device, shared / "samples" / "photos")


def test_real_slices_of_unequal_size(device, shared):
    root = shared / "samples" / "mri"
    pipe = ak.Pipeline.deserialize(
        pipeline(device, lambda: fn.normalize(fn.readers.numpy(file_root=root)), 3).serialize()
    )
    found = samples(pipe)
    assert len(found) == 8
    for name, result in found:
        x = np.load(root / name).astype("f8")
        np.testing.assert_allclose(result, (x - x.mean()) / x.std(), atol=1e-5)


def test_devices_agree(cupy, photos):
    for on_cpu, on_gpu in zip(take(training("cpu", photos), 6), take(training("cuda", photos), 6), strict=True):
        assert on_cpu.names == on_gpu.names
        difference = np.abs(on_cpu.outputs[0] - host(on_gpu.outputs[0])) * np.float32(STD)[:, None, None]
        assert difference.max() < 1.001 and (difference > 0).mean() < 0.01


@pytest.mark.parametrize(
    "arguments",
    [
        {"num_threads": 1, "prefetch_queue_depth": 1},
        {"num_threads": 5, "prefetch_queue_depth": 7},
        {"prefetch_queue_depth": {"cpu_size": 3, "gpu_size": 1}},
        {"exec_async": False},
        {"exec_pipelined": False, "bytes_per_sample": 100_000, "default_cuda_stream_priority": -1, "max_streams": 1},
    ],
)
def test_batches_do_not_depend_on_how_they_are_made(device, photos, arguments):
    assert_same_batches(take(training(device, photos, **arguments), 7), take(training(device, photos), 7))


def test_epochs_and_seeds_differ(photos):
    pipe = training("cpu", photos, reader={"random_shuffle": False})
    first, second, other = (
        list(pipe),
        list(pipe),
        list(training("cpu", photos, reader={"random_shuffle": False}, seed=2)),
    )
    assert first[0].names == second[0].names == other[0].names
    assert not np.array_equal(first[0].outputs[0], second[0].outputs[0])
    assert not np.array_equal(second[0].outputs[0], other[0].outputs[0])


def test_a_samples_draws_do_not_depend_on_its_batch_or_shard(photos):
    whole = dict(samples(training("cpu", photos, 3)))
    for name, result in samples(training("cpu", photos, 2, reader={"shard_id": 1, "num_shards": 2})):
        assert_same_bytes(result, whole[name])


STEPS = {
    "shrink": lambda x: fn.resize(x, resize_width=19, resize_height=30, antialias=False),
    "shorter": lambda x: fn.resize(x, resize_shorter=21),
    "planar": lambda x: fn.resize(x, resize_longer=70, output_layout=types.NCHW),
    "crop": lambda x: fn.crop_mirror_normalize(
        x, crop=(17, 12), crop_pos_x=fn.uniform(range=[0, 1]), crop_pos_y=0.9, mirror=fn.random.coin_flip(),
        out_of_bounds_policy=types.TRIMTOSHAPE,
        output_dtype=types.UINT8,
    ),
    "normalize": lambda x: fn.crop_mirror_normalize(
        x, crop_h=25, mirror=1, mean=MEAN, std=STD, out_of_bounds_policy=types.TRIMTOSHAPE, **FLOAT_NCHW
    ),
    "brightness": fn.brightness,
    "z-score": lambda x: fn.normalize(x, axes=[0, 1]),
}  # fmt: skip


@settings(max_examples=25)
@given(st.lists(st.sampled_from(list(STEPS)), min_size=1, max_size=4), st.booleans(), st.integers(0, 4))
def test_fusion_and_serialization_change_no_value(device, photos, steps, random_crop, tapped):
    def graph():
        values = [(fn.decoders.image_random_crop if random_crop else fn.decoders.image)(fn.readers.file(photos)[0])]
        for step in steps:
            values.append(STEPS[step](values[-1]))
        return values[-1], *values[tapped:-1][:1]

    fused = pipeline(device, graph, 5)
    expected = list(pipeline(device, graph, 5).build(fuse=False))
    assert_same_batches(list(fused), expected)
    assert_same_batches(list(ak.Pipeline.deserialize(fused.serialize())), expected)


def test_explain(photos, capsys):
    pipe = training("cpu", photos)
    assert pipe.explain().splitlines() == [
        "on cpu",
        "%0 = decoders.image_random_crop, only the window that is used -> uint8 NHWC",
        "%1 = pass over %0: resize + crop_mirror_normalize -> float32 NCHW",
        "outputs: %1",
    ]
    assert "resize + crop" in capsys.readouterr().out
    assert "%2 = pass over %1: crop_mirror_normalize" in pipe.build(fuse=False).explain()


def test_two_views_of_each_image_and_a_node_that_no_output_needs(device, photos):
    def graph():
        files, _ = fn.readers.file(photos)
        fn.resize(fn.decoders.image(files), resize_width=9)
        return [fn.resize(fn.decoders.image_random_crop(files), resize_width=9, resize_height=9) for _ in range(2)]

    pipe = pipeline(device, graph)
    a, b = map(host, next(iter(pipe)).outputs)
    assert a.shape == b.shape == (4, 9, 9, 3) and (a != b).any() and "decoders.image " not in pipe.explain()


def test_unequal_samples_are_padded_with_zeros(device, photos):
    for batch in take(decoding(device, photos), 5):
        expected = np.zeros((len(batch), *batch.shapes[0].max(axis=0)), np.uint8)
        for slot, name in zip(expected, batch.names, strict=True):
            pixels = pillow(photos / name)
            slot[: pixels.shape[0], : pixels.shape[1]] = pixels
        assert_same_bytes(batch.outputs[0], expected)


def test_a_batch_is_the_users(device, photos):
    pool = ak.TensorPool(device)
    pipe = training(device, photos, pool=pool)
    kept = next(iter(pipe))
    copy = host(kept.outputs[0]).copy()
    take(pipe, 9)
    pipe.close()
    assert_same_bytes(kept.outputs[0], copy)
    assert 0 < pool.used_bytes() < 2 * copy.nbytes


@pytest.mark.parametrize("computed_on", ["cpu", "cuda"])
@pytest.mark.parametrize("memory", list(types.MemoryType))
def test_output_memory_type(cupy, photos, computed_on, memory):
    batches = take(training(computed_on, photos, output_memory_type=memory), 4)
    assert_same_batches(batches, take(training(computed_on, photos), 4))
    for array in (batches[0].outputs[0], batches[0].labels):
        assert isinstance(array, cupy.ndarray if memory == types.DEVICE_MEMORY else np.ndarray)
    if memory == types.PINNED_MEMORY:
        assert cupy.cuda.runtime.pointerGetAttributes(batches[0].outputs[0].ctypes.data).type == 1


def test_a_consumer_on_its_own_stream_sees_whole_batches(cupy, photos):
    """It lets go of each batch while its own work on it is still queued."""
    expected, copies = [host(batch.outputs[0]) for batch in take(training("cuda", photos), 12)], []
    with cupy.cuda.Stream(non_blocking=True):
        pipe = training("cuda", photos)
        for _ in range(4):
            copies += [batch.outputs[0] + 0 for batch in pipe]
        for copy, wanted in zip(copies, expected, strict=True):
            assert_same_bytes(copy, wanted)


@pytest.mark.parametrize("depth", [0, 2])
def test_what_a_batch_costs_on_cuda(softgpu, tmp_path, depth):
    arguments = {"prefetch_queue_depth": depth} if depth else {"exec_pipelined": False}
    pipe = training("cuda", write_photos(tmp_path, 32), 16, **arguments)
    take(pipe, 10)
    with softgpu.measure() as measured:
        for _ in range(10):
            for batch in pipe:
                batch.outputs[0].get()
        pipe.close()
    counters, most = measured.counters, 20 + depth
    assert 20 - depth <= counters["launches"] / 3 <= most and counters["h2d_copies"] <= 2 * most
    assert counters["pageable_bytes"] == 20 * batch.outputs[0].nbytes  # only the test's own copies
    assert not any(counters[name] for name in ("device_waits", "mallocs", "host_mallocs", "vmm_creates", "vmm_maps"))


def test_a_batch_too_large_for_the_device_harms_no_other(cupy, tmp_path):
    """The second batch is staged, and still waits for its upload, when the third fails to grow the buffers."""
    arrays = [np.full(size, index, np.uint8) for index, size in enumerate([1000, 900_000, 40 << 20, 10])]
    for index, array in enumerate(arrays):
        np.save(tmp_path / f"{index}.npy", array)
    pipe = pipeline(
        "cuda", lambda: fn.readers.numpy(tmp_path), 1, num_threads=1, pool=ak.TensorPool("cuda", limit="16MiB"),
        prefetch_queue_depth={"cpu_size": 3, "gpu_size": 1},
    ).build()  # fmt: skip
    time.sleep(0.5)
    for array in arrays:
        if array.nbytes > 16 << 20:
            with pytest.raises(MemoryError):
                pipe.run()
        else:
            assert_same_bytes(pipe.run()[0].array[0], array)
