import gc
import os
import time
import tracemalloc
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import arraykit as ak
from arraykit import fn, types
from arraykit.cache import TensorFileCache
from arraykit.reading import arrays
from tests.arrays import assert_same_bytes, host, noise
from tests.pipelines import assert_same_batches, pipeline, samples, take

SHAPES = [(2, 9, 10, 21), (2, 12, 7, 30), (2, 5, 11, 18)]
WRITERS = {
    "npy": lambda root, name, x: np.save(root / name, x),
    "fortran": lambda root, name, x: np.save(root / name, np.asfortranarray(x)),
    "big-endian": lambda root, name, x: np.save(root / name, x.astype(x.dtype.newbyteorder(">"))),
    "npz": lambda root, name, x: np.savez(root / name, x),
    "compressed": lambda root, name, x: np.savez_compressed(root / name, x),
    "dense entry": lambda root, name, x: TensorFileCache(root, sparse=False).put(name, x),
    "sparse entry": lambda root, name, x: TensorFileCache(root, sparse=True).put(name, x),
}


def numbered(shape):
    return np.arange(1, np.prod(shape) + 1, dtype="f4").reshape(shape)


def write(root, values, kind="npy"):
    root.mkdir(exist_ok=True)
    for index, x in enumerate(values):
        WRITERS[kind](root, f"case{index}", x)
    return root


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    """Volumes, and masks without a channel axis that hold the numbers of their first channel."""
    root = tmp_path_factory.mktemp("pairs")
    return write(root / "x", map(numbered, SHAPES)), write(root / "y", (numbered(s)[0].astype("i2") for s in SHAPES))


@pytest.mark.parametrize("kind", WRITERS)
def test_every_format_gives_the_window_that_numpy_does(device, tmp_path, kind):
    root = write(tmp_path, map(numbered, SHAPES), kind)

    def graph():
        window = fn.slice(fn.readers.numpy(root), anchor=[1, 2, 3], shape=[3, 4, 11], axes=[1, 2, 3])
        return fn.flip(window, axes=[0, 1, 3]) * 1

    pipe = pipeline(device, graph, 3)
    assert "only the window" in pipe.explain()
    for (_, ours), shape in zip(samples(pipe), SHAPES, strict=True):
        assert_same_bytes(ours, np.flip(numbered(shape)[:, 1:4, 2:6, 3:14], (0, 1, 3)))
    for (_, ours), shape in zip(samples(pipeline(device, lambda: fn.readers.numpy(root), 3)), SHAPES, strict=True):
        assert_same_bytes(ours, numbered(shape))


@given(shape=st.lists(st.sampled_from([1, 2, 5, 40, 1500]), min_size=1, max_size=4), data=st.data())
def test_any_window_of_any_shape(tmp_path_factory, shape, data):
    shape = shape if np.prod(shape) < 1e6 else [5, *shape[-1:]]
    root = write(tmp_path_factory.mktemp("any"), [x := numbered(shape)], data.draw(st.sampled_from(list(WRITERS)[:5])))
    anchor = [data.draw(st.integers(0, side - 1)) for side in shape]
    sides = [
        data.draw(st.sampled_from([1, side - at, (side - at + 1) // 2])) for side, at in zip(shape, anchor, strict=True)
    ]
    axes = data.draw(st.lists(st.integers(0, len(shape) - 1), min_size=1, unique=True))
    pipe = pipeline("cpu", lambda: fn.flip(fn.slice(fn.readers.numpy(root), anchor=anchor, shape=sides), axes=axes), 1)
    assert_same_bytes(samples(pipe)[0][1], np.flip(x[tuple(map(slice, anchor, np.add(anchor, sides)))], axes))


def test_headers_are_parsed_by_several_threads_at_once(tmp_path):
    """A finalizer that runs while a syntax tree is built lets another thread in."""

    class Garbage:
        def __init__(self):
            self.itself = self

        def __del__(self):
            time.sleep(1e-5)
            if len(shapes) < 200:
                Garbage()

    root, shapes, before = write(tmp_path, [np.zeros((0, side)) for side in range(200)]), [], gc.get_threshold()
    Garbage()
    gc.set_threshold(20, 1, 10**6)
    try:
        shapes += [x.shape for _, x in samples(pipeline("cpu", lambda: fn.readers.numpy(root), 50, num_threads=4))]
    finally:
        gc.set_threshold(*before)
    assert sorted(shapes) == [(0, side) for side in range(200)]


def test_members(tmp_path):
    for index in range(2):
        np.savez(tmp_path / f"{index}.npz", image=numbered((3, 4)) + index, label=np.full(2, index))
    pipe = pipeline("cpu", lambda: [fn.readers.numpy(tmp_path, key=key) for key in ("image", "label")], 2)
    (batch,) = pipe
    assert batch.outputs[0][:, 0, 0].tolist() == [1, 2] and batch.outputs[1].tolist() == [[0, 0], [1, 1]]
    for key, message in ((None, "key must name one"), ("labels", "no member 'labels'")):
        with pytest.raises(ak.SampleError, match=rf"0.npz: .*{message}; its members are \['image', 'label'\]"):
            pipeline("cpu", lambda key=key: fn.readers.numpy(tmp_path, key=key)).build()
    np.savez_compressed(tmp_path / "all.npz", b=np.ones(3), a=np.zeros(2))
    found = samples(pipeline("cpu", lambda: fn.readers.numpy(tmp_path / "all.npz")))
    assert [(name, x.tolist()) for name, x in found] == [("b", [1, 1, 1]), ("a", [0, 0])]


def test_a_file_larger_than_memory(tmp_path):
    with open(tmp_path / "huge.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (4096,) * 3})
        file.truncate(file.tell() + 4 * 4096**3)
    pool = ak.default_pool("cpu")
    before = pool.total_bytes()
    pipe = pipeline("cpu", lambda: fn.random_window(fn.readers.numpy(tmp_path), shape=[32] * 3), 1)
    take(pipe, 1)
    tracemalloc.start()
    (batch,) = take(pipe, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert batch.outputs[0].shape == (1, 32, 32, 32) and peak + pool.total_bytes() - before < 64 << 20


def test_sparse_entries_cross_the_bus_packed(softgpu, tmp_path):
    x = np.where(noise((64, 64, 64), "u1") < 3, numbered((64, 64, 64)), 0)
    write(write(tmp_path, [x, x], "dense entry"), [x], "sparse entry")
    with softgpu.measure() as measured:
        (batch,) = pipeline("cuda", lambda: fn.readers.numpy(tmp_path), 2, exec_async=False)
    assert_same_bytes(batch.outputs[0], np.stack([x, x]))
    assert x.nbytes < measured.counters["h2d_bytes"] < 1.05 * x.nbytes


@pytest.mark.parametrize("kind", ["npy", "npz", "compressed", "dense entry", "sparse entry"])
@pytest.mark.parametrize("when", ["before", "while it is read"])
def test_a_cut_off_file_is_an_error_with_its_path(tmp_path, monkeypatch, kind, when):
    path = sorted(write(tmp_path, map(numbered, SHAPES), kind).glob("case*"))[1]

    def cut(*arguments):
        os.truncate(path, min(400, path.stat().st_size))
        return arguments and loading(*arguments)

    if when == "before":
        cut()
    else:
        loading = arrays._NpyLoading
        monkeypatch.setattr(arrays, "_NpyLoading", cut)
    with pytest.raises(ak.SampleError, match=path.name):
        list(pipeline("cpu", lambda: fn.random_window(fn.readers.numpy(tmp_path), shape=[4, 4, 4])))


def test_a_member_that_lies_about_its_shape(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("x.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": (2**40,)})
    with pytest.raises(ak.SampleError, match=r"a\.npz: it is cut off"):
        pipeline("cpu", lambda: fn.readers.numpy(tmp_path)).build()


STEPS = [
    lambda *pair: fn.random_window(*pair, shape=[6, 8, 12]),
    lambda *pair: fn.random_window(*pair, shape=[4, None, 5], foreground_probability=0.5),
    lambda *pair: fn.flip(*pair, axes=[-1, -2, -3], probability=0.5),
    lambda *pair: fn.rot90(*pair),
    lambda *pair: fn.rot90(*pair, axes=[-3, -1]),
    lambda *pair: fn.pad(*pair, before=[1, 0, 2], align=4),
    lambda *pair: fn.pad(*pair, after=[0, 1, 1], fill_value=-1, mask_fill_value=-1),
    lambda *pair: fn.slice(
        *pair, anchor=[fn.random.coin_flip(), -1], shape=[3, 9], axes=[-3, -1], out_of_bounds_policy=types.PAD
    ),
    lambda *pair: fn.resize_volume(*pair, size=[7, 5, 9], interpolation_type=types.NEAREST_NEIGHBOR_INTERPOLATION),
    lambda x, y: (fn.transpose(x, perm=[0, 3, 1, 2]), fn.transpose(y, perm=[2, 0, 1])),
]


@settings(max_examples=20)
@given(steps=st.lists(st.sampled_from(STEPS), min_size=1, max_size=5), seed=st.integers(0, 99))
def test_volume_and_mask_stay_aligned_through_any_chain(device, pairs, steps, seed):
    def graph():
        pair = fn.readers.numpy(pairs[0], random_shuffle=True), fn.readers.numpy(pairs[1])
        for step in steps:
            pair = step(*pair)
        return pair

    pipe = pipeline(device, graph, 3, seed=seed)
    batches = take(pipe, 2)
    for batch in batches:
        assert_same_bytes(host(batch.outputs[0])[:, 0].astype("i2"), batch.outputs[1])
    assert_same_batches(take(pipeline("cpu", graph, 3, seed=seed).build(fuse=False), 2), batches)
    assert_same_batches(take(ak.Pipeline.deserialize(pipe.serialize()), 2), batches)


def test_a_following_mask_is_never_interpolated(device, pairs):
    def graph():
        x, y = fn.readers.numpy(pairs[0]), fn.readers.numpy(pairs[1])
        nearest = fn.resize_volume(y, size=[7, 7, 7], interpolation_type=types.NEAREST_NEIGHBOR_INTERPOLATION)
        return *fn.resize_volume(x, y, size=[7, 7, 7]), nearest

    ((x, y, nearest),) = (batch.outputs for batch in pipeline(device, graph, 3))
    assert_same_bytes(y, nearest)
    assert (host(x) % 1).any()


def test_windows_lean_towards_each_class(tmp_path):
    mask = np.zeros((30, 30, 30), np.uint8)
    mask[0, 29, 14], mask[20:24, :4, :4] = 1, 2
    root = write(tmp_path, [mask] * 19 + [mask * 0])

    def shares(probability):
        pipe = pipeline(
            "cpu",
            lambda: fn.random_window(fn.readers.numpy(root), shape=[4] * 3, foreground_probability=probability),
            20,
        )
        return np.bincount([x.max() for name, x in samples(take(pipe, 30)) if name != "case19.npy"], minlength=3) / 570

    np.testing.assert_allclose(shares(1), [0, 0.5, 0.5], atol=0.06)
    np.testing.assert_allclose(shares(0.4), [0.6, 0.2, 0.2], atol=0.06)
    assert shares(0)[0] > 0.97


def test_arithmetic_on_nodes(device, pairs):
    def graph():
        x, y, gain = fn.readers.numpy(pairs[0]), fn.readers.numpy(pairs[1]), fn.uniform([1, 2])
        noisy = fn.gaussian_noise(x, stddev=0)
        return (
            (1 - -noisy) / np.float32(2) + gain * y - 3 / y,
            fn.tensor_add_tensor_float(fn.tensor_mul_scalar_float(x, scalar=2), gain),
            gain,
        )

    batches = list(pipeline(device, graph, 3))
    for (_, a), (_, b), gain, shape in zip(
        samples(batches), samples(batches, 1), host(batches[0].outputs[2]), SHAPES, strict=True
    ):
        x = numbered(shape)
        np.testing.assert_allclose(a, (1 + x) / 2 + gain * x[0] - 3 / x[0], rtol=1e-5, atol=1e-5)
        np.testing.assert_allclose(b, 2 * x + gain, rtol=1e-6)


def test_a_transposed_image_knows_its_channels(tmp_path):
    root = write(tmp_path, [x := numbered((5, 6, 3))])
    for read, named in ((types.NHWC, None), (types.NONE, types.NCHW)):
        with ak.Pipeline(1, rocal_cpu=True) as pipe:
            planes = fn.transpose(fn.readers.numpy(root, output_layout=read), perm=[2, 0, 1], output_layout=named)
            pipe.set_outputs(fn.flip(planes, horizontal=1))
        assert_same_bytes(samples(pipe)[0][1], x[:, ::-1])


def test_readers_must_pair_up(tmp_path, pairs):
    def build(root):
        return pipeline("cpu", lambda: fn.flip(fn.readers.numpy(pairs[0]), fn.readers.numpy(root), axes=[1])).build()

    with pytest.raises(ValueError, match=r"sample 3 is .*x/case2.npy in one and missing in another. They have 3 and 2"):
        build(write(tmp_path, [np.zeros(1)] * 2))
    np.save(tmp_path / "case10", np.zeros(1))
    with pytest.raises(ValueError, match=r"sample 3 is .*x/case2.npy in one and .*case10.npy in another"):
        build(tmp_path)
    with pytest.raises(
        ak.SampleError, match=r"case0.npy: flip_axes: its inputs must have the same size .* from the end"
    ):
        list(build(pairs[1]))


def test_a_pair_resumes_after_its_data_moved(tmp_path):
    (old := tmp_path / "old").mkdir()
    roots = [write(old / name, map(numbered, SHAPES)) for name in "xy"]

    def graph():
        pair = fn.readers.numpy(roots[0]), fn.readers.numpy(roots[1], random_shuffle=True)
        return fn.random_window(*pair, shape=[4, 4, 4], foreground_probability=0.5)

    pipe = pipeline("cpu", graph, 2, enable_checkpointing=True)
    take(pipe, 1)
    data, checkpoint, rest = pipe.serialize(), pipe.checkpoint(), take(pipe, 3)
    pipe.close()
    new = old.rename(tmp_path / "new")
    for file_root in (new, [new / "x", new / "y"]):
        loaded = ak.Pipeline.deserialize(data, file_root=file_root)
        loaded.restore_checkpoint(checkpoint)
        assert_same_batches(take(loaded, 3), rest)
