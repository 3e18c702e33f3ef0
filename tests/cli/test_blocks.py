"""Blocks give the values of the whole, in little memory, and an interrupted array goes on where it was."""

import json
import os
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from PIL import Image

import arraykit as ak
from arraykit.cli.prep.blockwise.steps import ResultBuilder
from tests.cli.trees import results, write_arrays

RNG = np.random.default_rng(0)
VOLUME = RNG.normal(900, 200, (14, 23, 31)).astype("f4")
FILTERS = {"linear": Image.BILINEAR, "cubic": Image.BICUBIC, "lanczos": Image.LANCZOS}


def resized(values, sides, method="linear"):
    """By Pillow, along each of the last axes in turn."""
    for axis, side in enumerate(sides, values.ndim - len(sides)):
        moved = np.moveaxis(values, axis, -1).astype("f4")
        rows = Image.fromarray(moved.reshape(-1, moved.shape[-1]))
        values = np.asarray(rows.resize((side, rows.height), FILTERS[method])).reshape(*moved.shape[:-1], side)
        values = np.moveaxis(values, -1, axis)
    return values


def write_kinds(values):
    """One for each way of reading blocks."""
    write_arrays("in", {"plain.npy": values, "fortran.npy": np.asfortranarray(values)})
    np.savez_compressed("in/stream.npz", values)
    with h5py.File("in/chunks.h5", "w") as file:
        file.create_dataset("x", data=values, chunks=tuple(min(side, 5) for side in values.shape))


def made(cli, shrink_blocks, values, *flags, block=1500):
    """The results of each kind of file: whole, and then in blocks."""
    write_kinds(values)
    cli.json("prep", "in", "whole", *flags)
    shrink_blocks(block, 8 * block)
    cli.json("prep", "in", "blocks", *flags, "--threads", 3)
    return [np.load(path) for root in ("whole", "blocks") for path in results(root).values()]


@pytest.mark.parametrize(
    ("sides", "method"),
    [((5, 9, 40), "linear"), ((20, 23, 8), "cubic"), ((9, 30, 17), "lanczos"), ((1, 1, 2), "linear")],
)
def test_resized_blocks_have_no_seams(cli, shrink_blocks, sides, method):
    flags = "--resize", "x".join(map(str, sides)), "--interpolation", method
    first, *others = made(cli, shrink_blocks, VOLUME, *flags, block=4000 if method == "lanczos" else 1500)
    np.testing.assert_allclose(first, resized(VOLUME, sides, method), atol=2e-3, strict=True)
    for other in others:
        np.testing.assert_array_equal(other, first, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["--resize 9 --crop 7x8 --layout CHW", "--resize 30x11 --normalize minmax"])
def test_a_large_image_gets_what_a_pipeline_gives_a_small_one(cli, shrink_blocks, flags):
    first, *others = made(cli, shrink_blocks, VOLUME[:3].T.astype("u2"), *flags.split(), block=200)
    for other in others:
        np.testing.assert_allclose(other, first, atol=1 if "crop" in flags else 1e-3, strict=True)
        assert np.isclose(other, first, atol=1e-6).mean() > 0.99  # but for ties in rounding


@pytest.mark.parametrize("method", ["zscore", "minmax"])
@pytest.mark.parametrize("axes", [None, (1, 2)], ids=["whole", "samples"])
def test_own_figures_are_of_all_of_a_sample(cli, shrink_blocks, method, axes):
    values = VOLUME + np.arange(14, dtype="f4")[:, None, None] * 500
    values[3, 4, 5] = values[0, :12] = np.nan
    wide, kept = values.astype("f8"), {"axis": axes, "keepdims": True}
    centre, spread = np.nanmean(wide, **kept), np.nanstd(wide, **kept)
    if method == "minmax":
        centre, spread = np.nanmin(wide, **kept), np.nanmax(wide, **kept) - np.nanmin(wide, **kept)
    for result in made(cli, shrink_blocks, values, "--normalize", method, *["--samples"] * bool(axes)):
        np.testing.assert_allclose(result, ((wide - centre) / spread).astype("f4"), atol=1e-6, strict=True)


def test_samples_are_resized_apart_and_keep_their_axis(cli, shrink_blocks):
    images = RNG.normal(size=(6, 12, 10, 3)).astype("f4")
    for result in made(cli, shrink_blocks, images, "--samples", "--resize", "5x7", "--layout", "CHW", block=200):
        np.testing.assert_allclose(result, resized(images.transpose(0, 3, 1, 2), (5, 7)), atol=1e-5, strict=True)
    assert "--samples" in cli.json("prep", "in", "out", "--resize", "5x7", status=1)["failures"][0]["problem"]


def test_a_mask_with_a_small_object_is_not_interpolated(cli, shrink_blocks):
    mask = np.zeros(VOLUME.shape, "i8")
    mask[1:3, 2:12, 3:20], mask[2, 8:20, 9:14] = 2**60 + 1, 7
    picks = np.ix_(*(((np.arange(new) + 0.5) * old / new).astype(int) for old, new in [(14, 27), (23, 9), (31, 31)]))
    for result in made(cli, shrink_blocks, mask, "--resize", "27x9x31", "--mask"):
        np.testing.assert_array_equal(result, mask[picks], strict=True)
    for block in (600, 1 << 20):
        shrink_blocks(block)
        failures = cli.json("prep", "in", "out", "--resize", "27x9x31", status=1)["failures"]
        assert ["add --mask" in each["problem"] for each in failures] == [True] * 4


@pytest.mark.parametrize(
    ("scale", "last", "flags", "problem"),
    [
        (1, 7e4, "--dtype float16", "too large for float16"),
        (1, 7e4, "--dtype uint16", "to 70,000"),
        (1, np.nan, "--dtype int16", "NaN"),
        (0, 0.5, "--dtype uint8", "fractions"),
        (0, 1e-9, "--dtype float16", "makes all of them 0"),
        (1, np.inf, "--normalize zscore", "infinity"),
        (1, 4091, "--mask --dtype float16", "labels from 2,048"),
        (1, 0.5, "--dtype uint16", None),
        (1, -np.inf, "--dtype float16", None),
    ],
)
def test_a_loss_is_judged_over_all_blocks(cli, shrink_blocks, scale, last, flags, problem):
    values = VOLUME.clip(0, 2000) * scale
    values[-1] = 0
    values[-1, -1, -1] = last
    shrink_blocks(4000, 8000)
    summary = cli.json("prep", write_arrays("in", {"a.npy": values}), "out", *flags.split(), status=int(bool(problem)))
    if problem:
        assert problem in summary["failures"][0]["problem"] and not results("out")
    else:
        expected = values.round() if "int" in flags else values
        np.testing.assert_array_equal(np.load("out/a.npy"), expected.astype(flags.split()[1]), strict=True)


@pytest.mark.parametrize("name", ["out/a.npy", "out/a.zarr"])
@pytest.mark.parametrize("changes", [False, True])
def test_an_interrupted_array_goes_on_and_is_not_there_till_then(cli, shrink_blocks, monkeypatch, name, changes):
    def write(self, part, figures, write=ResultBuilder.write):
        if part == stop:
            raise KeyboardInterrupt
        written.append(part)
        return write(self, part, figures)

    values, written, stop = VOLUME, [], 4
    np.save("a.npy", values)
    shrink_blocks(3000, 6000)
    monkeypatch.setattr(ResultBuilder, "write", write)
    words = "prep", "a.npy", name, "--normalize", "zscore", "--threads", 2
    assert cli(*words).status == 130 and os.listdir("out") == [".arraykit"]
    if changes:
        np.save("a.npy", values := VOLUME[::-1] ** 2)
    written, stop = [], None
    assert cli.json(*words)["written"] == 1 and sorted(written) == list(range(0 if changes else 4, 7))
    result = np.load(name) if name.endswith("npy") else zarr.load(name)
    np.testing.assert_allclose(result, (values - values.mean(dtype="f8")) / values.std(dtype="f8"), atol=1e-5)
    assert os.listdir("out/.arraykit") == ["prep.sqlite"]


def test_an_array_that_changes_meanwhile_has_no_result(cli, shrink_blocks, monkeypatch):
    def end(self, part, end=ResultBuilder.end):
        np.save("a.npy", VOLUME + 1)
        os.utime("a.npy", (0, 0))
        return end(self, part)

    np.save("a.npy", VOLUME)
    shrink_blocks(9000, 90_000)
    monkeypatch.setattr(ResultBuilder, "end", end)
    assert "changed" in cli.json("prep", "a.npy", "out", status=1)["failures"][0]["problem"] and not results("out")


def test_a_result_that_was_made_whole_is_up_to_date(cli, shrink_blocks):
    words = "prep", write_arrays("in", {"a.npy": VOLUME}), "out", "--normalize", "zscore"
    cli.json(*words)
    shrink_blocks()
    assert cli.json(*words)["up_to_date"] == 1


@pytest.mark.parametrize("flags", ["--normalize zscore", "--resize 3x3x3 --interpolation linear"])
def test_memory_is_for_blocks(cli, shrink_blocks, monkeypatch, flags):
    monkeypatch.setattr(ak.memory.outputs, "empty", lambda shape, dtype, *_: np.empty(shape, dtype))  # which is traced
    np.savez_compressed("a.npz", np.zeros((64, 256, 256), "f4"))
    np.savez_compressed("small.npz", VOLUME)
    shrink_blocks(1 << 17, 1 << 21, 1 << 10)
    cli.json("prep", "small.npz", "out", *flags.split())
    tracemalloc.start()
    cli.json("prep", "a.npz", "out", *flags.split(), "--threads", 2)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4 << 20 and not np.load("out/a.npy").any()


@pytest.mark.parametrize(
    ("flags", "axes"),
    [("", (0, 1, 2, 3)), ("--axes -2,-1", (0, 2, 3)), ("--axes 0,2", (0, 1, 3)), ("--samples --axes 0", (0, 1, 2))],
)
def test_stats_over_any_axes(cli, shrink_blocks, flags, axes):
    values = VOLUME.copy()
    values[2, 3, 4] = np.nan
    write_kinds(values)
    every, wanted = np.stack([values] * 4).astype("f8"), [0, 0.5, 50, 99.99, 100]
    for _ in range(2):
        found = cli.json("stats", "in", *flags.split(), "--percentiles", "0,0.5,50,99.99,100", "-o", "stats.json")
        np.testing.assert_allclose(found["mean"], np.nanmean(every, axes).ravel(), rtol=1e-12)
        np.testing.assert_allclose(found["std"], np.nanstd(every, axes).ravel(), rtol=1e-12)
        expected = np.nanpercentile(every, wanted, axes).reshape(5, -1)
        np.testing.assert_allclose([found["percentiles"][str(each)] for each in wanted], expected, rtol=1e-12)
        shrink_blocks(6000, 20_000)
    assert found["samples"] == (56 if "samples" in flags else 4) and found["values"] == every.size
    cli.json("prep", "in", "out", "--normalize", "stats.json", *["--samples"] * ("samples" in flags))
    normal = (every - np.nanmean(every, axes, keepdims=True)) / np.nanstd(every, axes, keepdims=True)
    np.testing.assert_allclose([np.load(path) for path in results("out").values()], normal, atol=1e-5)


@pytest.mark.parametrize("dtypes", ["bool", "i1", "u2", "f2", "i8", "u8", "f8", "u1 i2 f4"])
def test_percentiles_are_numpys(cli, dtypes):
    arrays = [(RNG.normal(size=(40, 2)) * 30).astype("f4") for _ in dtypes.split()]
    arrays = [(abs(x) if dtype[0] == "u" else x).astype(dtype) for x, dtype in zip(arrays, dtypes.split(), strict=True)]
    write_arrays("in", {f"{number}.npy": array for number, array in enumerate(arrays)})
    found = cli.json("stats", "in", "--axes", 0, "--percentiles", "1,33.3,100")["percentiles"]
    expected = np.percentile(np.concatenate(arrays).astype("f8"), [1, 33.3, 100], axis=0)
    np.testing.assert_allclose(list(found.values()), expected, rtol=1e-12)


def test_axes_that_do_not_suit_a_file(cli):
    write_arrays("in", {"a.npy": VOLUME, "b.npy": VOLUME[:5], "c.npy": VOLUME[0]})
    failures = cli.json("stats", "in", "--axes", "1,2", "-o", "stats.json", status=1)["failures"]
    problems = {each["file"]: each["problem"] for each in failures}
    assert "leaves 5x1x1 of it, and 14x1x1" in problems["b.npy"] and "(23, 31)" in problems["c.npy"]
    assert cli.json("prep", "in", "out", "--normalize", "stats.json", status=1)["failed"] == 2
    assert "99.5%" in cli("stats", "in/a.npy", "--axes", "1,2", "--percentiles", "99.5").out


def test_a_stats_file_of_version_2(cli):
    fixture = Path(__file__).parents[1] / "fixtures" / "stats-v2.json"
    write_arrays("in", {"a.npy": np.float32([[0, 4], [10, 30]])})
    assert cli.json("stats", "in", "--axes", 1, "--percentiles", 25).items() >= json.loads(fixture.read_text()).items()
    cli.json("prep", "in", "out", "--normalize", fixture)
    assert np.load("out/a.npy").tolist() == [[-1, 1], [-1, 1]]


def test_blocks_say_that_they_do_not_use_the_gpu(cli, cupy):
    np.save("a.npy", VOLUME)
    assert "1 array went in blocks" in cli("prep", "a.npy", "out", "--samples", "--device", "cuda").out
