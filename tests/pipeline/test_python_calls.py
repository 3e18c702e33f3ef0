"""A further sample costs no Python call, so the GIL does not limit how many threads can load."""

import collections
import gc
import sys
import threading

import numpy as np
import pytest

import arraykit as ak
from arraykit import fn, types
from tests.datasets import encoded, saved, write_tar
from tests.pipelines import FLOAT_NCHW, MEAN, STD, photo, pipeline

FEW, MANY, BATCHES = 8, 72, 3


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """No two arrays have the same shape."""
    root = tmp_path_factory.mktemp("calls")
    jpegs = [encoded(photo(40 + index % 7, 36 + index % 5, index), "JPEG") for index in range(12)]
    files = {}
    for index in range(MANY * (BATCHES + 3)):
        files[f"{index:03}.jpg"] = jpegs[index % 12]
        files[f"{index:03}.npy"] = saved(np.ones((6 + index // 23, 6 + index % 23), "f4"))
        files[f"{index:03}.cls"] = b"%d" % index
    (root / "files").mkdir()
    for name, data in files.items():
        (root / "files" / name).write_bytes(data)
    write_tar(root / "photos.tar", {name: data for name, data in files.items() if not name.endswith("npy")})
    write_tar(root / "arrays.tar", {name: data for name, data in files.items() if not name.endswith("jpg")})
    (root / "data_batch_1.bin").write_bytes(bytes(3073 * MANY * (BATCHES + 3)))
    return root


def trained(files):
    x = fn.resize(fn.decoders.image_random_crop(files), resize_width=24, resize_height=20)
    return fn.crop_mirror_normalize(x, crop=(16, 20), mirror=fn.random.coin_flip(), mean=MEAN, std=STD, **FLOAT_NCHW)


def window(x):
    return fn.flip(fn.random_window(x, shape=(4, 5)), axes=(0, 1), probability=0.5)


GRAPHS = {
    "JPEG files": lambda root: trained(fn.readers.file(root / "files", random_shuffle=True)[0]),
    "JPEGs in a tar": lambda root: trained(fn.readers.webdataset(root / "photos.tar", random_shuffle=True)),
    "whole arrays": lambda root: fn.readers.numpy(root / "files", random_shuffle=True),
    "windows of arrays": lambda root: window(fn.readers.numpy(root / "files")),
    "arrays by a decoder": lambda root: fn.decoders.numpy(fn.readers.file(root / "files", ["*.npy"])[0]),
    "whole arrays in a tar": lambda root: fn.decoders.numpy(fn.readers.webdataset(root / "arrays.tar")),
    "windows in a tar": lambda root: window(fn.decoders.numpy(fn.readers.webdataset(root / "arrays.tar"))),
    "CIFAR-10": lambda root: fn.readers.cifar10(root, types.RGB),
}
ON_THE_CPU = {
    "own statistics": lambda x: fn.normalize(x),
    "given statistics": lambda x: fn.normalize(x, mean=[3], stddev=[2]),
    "cast": lambda x: fn.cast(x, dtype="float16"),
}


def calls_of(device, graph, batch_size):
    """How often each Python function is entered for a warm batch, in all threads."""
    counts, is_counting = collections.Counter(), False

    def profile(frame, event, argument):
        if is_counting and event == "call" and frame.f_globals.get("__name__", "").partition(".")[0] != "softgpu":
            counts[frame.f_code.co_qualname] += 1

    gc.collect()  # so that no earlier pipeline is finalized meanwhile
    threading.setprofile(profile)
    sys.setprofile(profile)
    try:
        batches = iter(pipeline(device, graph, batch_size, num_threads=1, exec_pipelined=False))
        next(batches), next(batches)
        is_counting = True
        for _ in range(BATCHES):
            next(batches)
        is_counting = False
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
    return counts


def assert_no_call_for_a_sample(device, graph):
    """Calls vary a little with the chunks. One for each sample would be twice what is allowed."""
    few, many = (calls_of(device, graph, size) for size in (FEW, MANY))
    assert few["TaskList.run"] >= 2 * BATCHES
    assert many.total() - few.total() < (MANY - FEW) * BATCHES / 2, (many - few).most_common(5)


@pytest.mark.slow
@pytest.mark.parametrize("graph", GRAPHS)
def test_a_further_sample_costs_no_python_call(device, root, graph):
    assert_no_call_for_a_sample(device, lambda: GRAPHS[graph](root))


@pytest.mark.slow
@pytest.mark.parametrize("step", ON_THE_CPU)
def test_nor_does_normalizing_or_casting_it_on_the_cpu(root, step):
    assert_no_call_for_a_sample("cpu", lambda: ON_THE_CPU[step](fn.readers.numpy(root / "files")))


def test_the_count_sees_a_call_for_each_sample(root):
    def graph():
        return fn.python_function(fn.readers.numpy(root / "files"), function=lambda x: x)

    few, many = (calls_of("cpu", graph, size) for size in (FEW, MANY))
    name = f"{graph.__qualname__}.<locals>.<lambda>"
    assert many[name] - few[name] == (MANY - FEW) * BATCHES


@pytest.mark.parametrize("suffix", ["jpeg", "png"])
def test_explain_marks_the_steps_that_have_run_in_python(tmp_path, suffix):
    for index in range(4):
        (tmp_path / f"{index}.{suffix}").write_bytes(encoded(photo(30, 40, index), suffix.upper()))
    with ak.Pipeline(batch_size=2, rocal_cpu=True) as pipe:
        x = fn.resize(fn.decoders.image(fn.readers.file(tmp_path)[0]), resize_shorter=8)
        pipe.set_outputs(fn.percentile_normalize(x))
    assert "in Python" not in pipe.explain()
    next(iter(pipe))
    marks = [line.endswith(", in Python") for line in pipe.explain().splitlines()[1:-1]]
    assert marks == [suffix == "png", False, True]
