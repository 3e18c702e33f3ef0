import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from tests.arrays import noise
from tests.cli.trees import results, write_arrays
from tests.pipelines import pillow

FIXTURE = Path(__file__).parents[1] / "fixtures" / "stats-v1.json"


def check_figures(found, rows):
    """``rows`` has a column for each channel."""
    rows = rows.astype(np.longdouble)
    for name, expected in {"mean": np.nanmean, "std": np.nanstd, "min": np.nanmin, "max": np.nanmax}.items():
        np.testing.assert_allclose(found[name], expected(rows, axis=0).astype(float), rtol=1e-8)
    assert (found["values"], found["density"]) == (rows.size, np.count_nonzero(rows) / rows.size)


def test_photos_and_their_use_by_prep(cli, photos):
    images = [pillow(path) for path in photos.rglob("*.jpg")]
    found = cli.json("stats", photos, "-o", "stats.json")
    check_figures(found, np.concatenate([image.reshape(-1, 3) for image in images]))
    assert sorted(tuple(each["shape"]) for each in found["shapes"]) == sorted(image.shape for image in images)
    assert (found["min_shape"], found["max_shape"], found["dtypes"]) == ([36, 40, 3], [63, 68, 3], {"uint8": 10})
    assert found == json.loads(Path("stats.json").read_text()) == cli.json("stats", photos, "--threads", 1)
    assert f"{found['mean'][2]:.7g}" in cli("stats", photos).out

    cli.json("prep", photos, "out", "--normalize", "stats.json", "--layout", "CHW")
    after = cli.json("stats", "out", "--input-layout", "CHW")
    np.testing.assert_allclose([after["mean"], after["std"]], [[0] * 3, [1] * 3], atol=1e-5)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("shape", "flags", "axis"),
    [
        ((400, 350), (), None),
        ((5, 6, 7), (), None),
        ((300, 200, 3), (), -1),
        ((2, 5, 6, 13), ("--input-layout", "HWC"), -1),
        ((2, 300, 250), ("--input-layout", "CHW"), 0),
    ],
)
def test_arrays_far_from_zero(cli, shape, flags, axis, order):
    arrays = [np.asarray(noise(shape, "f8", seed) + 1e9, ">f8", order) for seed in range(2)]
    found = cli.json("stats", write_arrays("in", {"a.npy": arrays[0], "b.npy": arrays[1]}), *flags)
    rows = [
        each.reshape(-1, 1) if axis is None else np.moveaxis(each, axis, -1).reshape(-1, shape[axis]) for each in arrays
    ]
    check_figures(found, np.concatenate(rows))


def test_gaps_and_bad_files(cli):
    gaps = np.array([[0, np.nan, 2], [0, 0, 7]])
    arrays = {"a.npy": gaps, "b.npy": np.zeros((0, 2)), "c.npy": np.ones((2, 2, 3)), "d.npy": np.ones(2) * 1j}
    write_arrays("in", arrays | {"e.npy": np.array([1e200, -1e200]), "f.npy": np.ones(99)})
    Path("in/f.npy").write_bytes(Path("in/f.npy").read_bytes()[:-1])
    found = cli.json("stats", "in", status=1)
    check_figures(found, gaps.reshape(-1, 1))
    assert (found["files"], found["non_finite"]) == (2, 1)
    assert sorted(each["file"] for each in found["failures"]) == ["c.npy", "d.npy", "e.npy", "f.npy"]


def test_nothing_is_written_without_a_good_file(cli):
    write_arrays("in", {"a.npy": np.array(["text"])})
    assert cli("stats", "in", "-o", "stats.json").status == 1 and not Path("stats.json").exists()
    assert "would overwrite the input" in cli.refusal("stats", "in", "-o", "in/a.npy")


def test_a_large_array_is_read_in_blocks(cli):
    cli.json("stats", write_arrays("in", {"a.npy": np.ones(9)}))
    write_arrays("in", {"a.npy": np.full(1 << 22, 0.1)})
    tracemalloc.start()
    found, (_, peak) = cli.json("stats", "in"), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (found["mean"], found["std"]) == ([0.1], [0]) and peak < 8 << 20


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_of_version_1(cli, encoding):
    array = np.array([[[0, 5, 10], [4, 5, 30]]], "f4")
    assert cli.json("stats", write_arrays("in", {"a.npy": array})).items() >= json.loads(FIXTURE.read_text()).items()
    Path("stats.json").write_text(FIXTURE.read_text(), encoding, newline="\r\n")
    cli.json("prep", "in", "out", "--normalize", "stats.json")
    assert np.load("out/a.npy").tolist() == [[[-1, 0, -1], [1, 0, 1]]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mean: 1", "not JSON"),
        ("[" * 100_000, "not JSON"),
        ('{"mean": [1]}', '"std"'),
        ('{"mean": [1, NaN, 3], "std": 1}', "mean must be"),
        ('{"mean": 1, "std": -1}', "std must be"),
        ('{"mean": [1, 2], "std": [1, 2, 3]}', "2 values"),
        ('{"mean": [1, 2], "std": 1}', "2 channels, not 3"),
        ('{"format": "arraykit.stats", "version": 3}', "upgrade"),
        ('{"format": "arraykit.stats", "version": 2, "mean": [1, 2], "std": 1}', "figures_shape"),
        ('{"format": "arraykit.stats", "version": 2, "mean": [1, 2], "std": 1, "figures_shape": [3]}', "do not fill"),
    ],
    ids=lambda value: value[:12],
)
def test_figures_that_cannot_be_used(cli, photos, text, message):
    Path("stats.json").write_text(text)
    assert message in cli.refusal("prep", photos, "out", "--normalize", "stats.json") and not results("out")
