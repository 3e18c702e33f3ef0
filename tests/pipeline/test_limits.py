"""The limits of a batch and a graph, and file names in errors."""

import numpy as np
import pytest

import arraykit as ak
from arraykit import fn
from arraykit.pipeline.engine import limits
from arraykit.pipeline.graph import nodes as graph
from tests.datasets import encoded
from tests.pipelines import decoding, pipeline


def test_padding_out_of_all_proportion_is_refused(device, tmp_path):
    for name, shape in {"a": (2, 2), "tall\x1b": (40_000, 1), "wide": (1, 50_000), "x": (3, 3)}.items():
        (tmp_path / f"{name}.png").write_bytes(encoded(np.zeros(shape, np.uint8)))
    pipe = decoding(device, tmp_path, 3)
    with pytest.raises(ValueError, match=r"largest sample is .*wide.png, of shape \(1, 50000, 3\), .*tall\\x1b.png"):
        next(iter(pipe))
    assert next(iter(pipe)).names == ["x.png"]


def test_padding_between_steps_is_limited_too():
    def crossed():
        x, _ = fn.external_source([np.zeros((40_000, 1, 3), np.uint8), np.zeros((1, 40_000, 3), np.uint8)])
        return fn.resize(fn.blur(x), resize_width=4, resize_height=4)

    with pytest.raises(ValueError, match=r"padding may be 1 GiB.*source#0.*source#1"):
        pipeline("cpu", crossed).run()


def test_steps_on_the_host_take_such_samples_apart():
    def crossed():
        x, _ = fn.external_source([np.ones((40_000, 1, 3), np.uint8), np.ones((1, 40_000, 3), np.uint8)])
        return fn.python_function(x, function=np.sum)

    assert next(iter(pipeline("cpu", crossed))).outputs[0].tolist() == [120_000] * 2


def test_an_output_over_the_limit_is_refused():
    def enlarged():
        return fn.resize(fn.external_source([np.zeros((2, 2, 3), np.uint8)] * 64)[0], resize_shorter=10_000)

    with pytest.raises(ValueError, match=f"an array may have {limits.MAX_OUTPUT_BYTES >> 30} GiB.* is source#0"):
        pipeline("cpu", enlarged, 64).run()


def chain(step, count):
    x, _ = fn.external_source([np.zeros((2, 2, 3), np.uint8)])
    for _ in range(count):
        x = step(x)
    return x


def test_a_long_chain_runs_and_a_longer_one_is_refused():
    pipe = pipeline("cpu", lambda: chain(lambda x: fn.brightness_fixed(x, brightness_shift=1), 200))
    assert (next(iter(pipe)).outputs[0] == 200).all()
    with pytest.raises(ValueError, match="a graph may have 10,000 nodes"):
        pipeline("cpu", lambda: chain(fn.copy, graph.MAX_NODES))


@pytest.mark.slow
def test_as_many_python_functions_as_are_allowed():
    def increment(x):
        return fn.python_function(x, function=lambda sample: sample + 1)

    pipe = pipeline("cpu", lambda: chain(increment, graph.MAX_STAGES - 1))
    assert (next(iter(pipe)).outputs[0] == graph.MAX_STAGES - 1).all()
    with pytest.raises(ValueError, match="python_function: a graph may have 100 readers, caches"):
        pipeline("cpu", lambda: chain(increment, graph.MAX_STAGES))


def test_a_files_name_stays_text(tmp_path):
    (path := tmp_path / "\x1b[2J\n{0}\udcff é.png").write_bytes(b"no image")
    with pytest.raises(ak.SampleError) as raised:
        decoding("cpu", tmp_path).run()
    assert r"\x1b[2J\n{0}\udcff é.png: " in str(raised.value) and raised.value.path == str(path)
