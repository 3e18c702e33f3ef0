"""Values that ``prep`` must keep, or refuse: labels, digits, gaps, large values and figures of another scale."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw

from arraykit import fn, types
from tests.arrays import noise
from tests.cli.trees import results, write_arrays
from tests.pipelines import photo, pipeline

RNG = np.random.default_rng(0)
QUARTERS = np.kron([[0, 5], [1, 0]], np.ones((32, 32), int))
INSTANCES = np.kron(RNG.permutation(100).reshape(10, 10), np.ones((12, 12), int))
SPECKLED = RNG.choice([0, 3, 9], (40, 40))
MANY = RNG.choice(np.arange(20) * 10, (40, 40))
THIN = np.eye(200, dtype=int) * 2


@pytest.mark.parametrize(
    "labels",
    [QUARTERS.astype("u1"), QUARTERS.astype("f4"), INSTANCES * 70_000, SPECKLED.astype("i2"), THIN[..., None], MANY],
    ids=["bytes", "floats", "instances", "speckled", "thin", "many speckled"],
)
def test_resizing_labels_invents_none(cli, labels):
    words = "prep", write_arrays("in", {"a.npy": labels}), "out", "--resize", 27
    assert "look like labels" in cli.json(*words, status=1)["failures"][0]["problem"] and not results("out")
    cli.json(*words, "--labels")
    picks = ((np.arange(27) + 0.5) * len(labels) / 27).astype(int)
    np.testing.assert_array_equal(np.load("out/a.npy"), labels[picks][:, picks], strict=True)
    assert cli.json(*words, "--interpolation", "linear")["written"] == 1


def test_masks_in_image_files(cli):
    Path("in").mkdir()
    Image.fromarray(QUARTERS.astype("u1")).save("in/grey.png")
    (palette := Image.fromarray(QUARTERS.astype("u1"))).putpalette(noise((768,), "u1").tobytes())
    palette.save("in/palette.png")
    assert cli.json("prep", "in", "out", "--resize", 32, status=1)["failed"] == 2
    cli.json("prep", "in", "out", "--resize", 32, "--labels", "--dtype", "int64", "--layout", "CHW")
    for path in results("out").values():
        np.testing.assert_array_equal(np.load(path), QUARTERS[None, ::2, ::2], strict=True)
    assert "--mask keeps values" in cli.refusal("prep", "in", "out", "--labels", "--normalize", "zscore")
    assert "is for --resize" in cli.refusal("prep", "in", "out", "--interpolation", "cubic")


def test_measures_are_not_taken_for_labels(cli):
    grey = np.asarray(photo(64, 64).convert("L"))
    arrays = {
        "grey": grey, "on-black": np.pad(grey, 100).astype("i2"), "blank": grey * 0, "binary": (grey > 99).astype("u1"),
        "bool": grey > 99, "fractions": QUARTERS / 7, "tiny": noise((4, 4), "u1"),
    }  # fmt: skip
    write_arrays("in", {f"{name}.npy": array for name, array in arrays.items()})
    photo(20, 20).save("in/photo.png")
    disc = np.hypot(*np.mgrid[-200:200, -200:200])[..., None] < [150, 150, 90]
    drawing = Image.fromarray(np.where(disc, [250, 90, 0], [0, 30, 200]).astype("u1"))
    drawing.resize((300, 300), Image.Resampling.BILINEAR).save("in/drawing.png")
    ImageDraw.Draw(digit := Image.new("L", (28, 28))).text((6, 0), "1", fill=255, font_size=24)
    digit.save("in/digit.png")
    Image.fromarray(noise((40, 40, 3), "u1")).quantize(16).save("in/palette.gif")
    np.save("in/counts.npy", np.random.default_rng(0).poisson(3, (64, 64)).astype("u2"))
    assert cli.json("prep", "in", "out", "--resize", 9)["written"] == 12


@pytest.mark.parametrize(
    ("array", "flags", "problem"),
    [
        (np.float32([1, 7e4]), "--dtype float16", "float16"),
        (np.float32([np.inf, 7e4]), "--dtype float16", "float16"),
        (np.uint16([65535]), "--dtype float16", "float16"),
        (np.float64([1e39]), "--dtype float32", "float32"),
        (np.float32([1, np.nan]), "--dtype int16", "NaN"),
        (np.uint16([1, 4095]), "--dtype uint8", "from 1 to 4,095"),
        (np.float32([1, 255.6]), "--dtype uint8", "from 1 to 255.6"),
        (np.float64([-1000, 40]), "--dtype uint16", "from -1,000 to 40"),
        (np.float32([1, -np.inf]), "--dtype int16", "infinity"),
        (np.float32([1e-9, -3e-10]), "--dtype float16", "makes all of them 0"),
        (np.int16([4090, 4091]), "--labels --dtype float16", "labels from 2,048 on"),
        (np.float32([0.2, 0.9]), "--dtype uint8", "fractions"),
        (np.uint64([[2**60 + 1]]), "--crop 1", "beyond 2^53"),
    ],
)
def test_values_that_the_dtype_cannot_hold(cli, array, flags, problem):
    good = np.float32([[-0.4, 255.4 if "int" in flags or "labels" in flags else -np.inf]])
    write_arrays("in", {"bad.npy": array, "good.npy": good})
    (failure,) = cli.json("prep", "in", "out", *flags.split(), status=1)["failures"]
    assert failure["file"] == "bad.npy" and problem in failure["problem"] and list(results("out")) == ["good.npy"]


@pytest.mark.parametrize(
    ("array", "figures", "right_mean"),
    [
        (None, "unit.json", "127.5"),
        (noise((9, 9, 3), "u1"), "unit.json", "127.5"),
        (noise((9, 9, 3), "u1").astype("f4"), "unit.json", "127.5"),
        (RNG.random((9, 9, 3)), "imagenet", "0.485, 0.456, 0.406"),
        (RNG.integers(0, 65536, (9, 9, 3), "u2"), "imagenet", "31784.5"),
    ],
    ids=["images", "bytes", "floats to 255", "floats to 1", "16 bits"],
)
def test_figures_of_another_scale(cli, photos, array, figures, right_mean):
    Path("unit.json").write_text('{"mean": 0.5, "std": 0.25}')
    source = photos if array is None else write_arrays("in", {"a.npy": array})
    message = cli.refusal("prep", source, "out", "--normalize", figures)
    assert f'"mean": [{right_mean}' in message and not Path("out").exists()
    Path("right.json").write_text(message[message.index("{") :])
    cli.json("prep", source, "out", "--normalize", "right.json")
    assert all(0.1 < abs(np.load(path)).max() < 3 for path in results("out").values())


@pytest.mark.parametrize("kind", ["binary", "counts", "binary image"])
def test_small_figures_of_the_data_itself_are_used(cli, kind):
    array = RNG.poisson(0.5, (20, 20, 3)).clip(0, 9 if kind == "counts" else 1).astype("u1")
    write_arrays("in", {"a.npy": array})
    if kind == "binary image":
        Path("in/a.npy").unlink()
        Image.fromarray(array).save("in/a.png")
    cli.json("stats", "in", "-o", "stats.json")
    cli.json("prep", "in", "out", "--normalize", "stats.json")
    np.testing.assert_allclose(np.load("out/a.npy"), (array - array.mean((0, 1))) / array.std((0, 1)), atol=1e-5)


def test_no_image_vanishes(cli):
    Path("in").mkdir()
    for extension in ("gif", "avif", "jp2", "png"):
        photo(16, 16).save(f"in/{extension}.{extension}")
    Path("in/phone.heic").write_bytes(b"\0\0\0\x18ftypheic" + bytes(20))
    Path("in/notes.txt").touch()
    for words in (["prep", "in", "out"], ["stats", "in"]):
        summary = cli.json(*words, status=1)
        assert [each["file"] for each in summary["failures"]] == ["phone.heic"]
        assert summary.get("written", summary["files"]) == 4 and summary["passed_over"] == {".txt": 1}


def test_pages_bands_and_deep_samples(cli):
    stack = RNG.integers(0, 4096, (3, 16, 16, 5), "u2")
    Path("in").mkdir()
    tifffile.imwrite("in/a.tif", stack, photometric="minisblack", planarconfig="contig")
    flags = ["--page", "2"]
    for remedy, given in [("--bands 0,1,2", "--bands 4,0,1"), ("--deep-range 0 4095",) * 2]:
        for words in (["prep", "in", "out"], ["stats", "in"]):
            assert remedy in cli.json(*words, *flags, status=1)["failures"][0]["problem"]
        flags += given.split()
    expected = (stack[2][..., [4, 0, 1]] / 4095 * 255).round()
    cli.json("prep", "in", "out", *flags, "--resize", 16, "--save-pipeline", "a.pb")
    np.testing.assert_array_equal(np.load("out/a.npy"), expected)
    np.testing.assert_allclose(cli.json("stats", "in", *flags)["mean"], expected.mean((0, 1)))
    shown = cli("show", "a.pb").out
    assert "page=2" in shown and "bands=[4, 0, 1], deep_range=[0.0, 4095.0]" in shown
    assert cli.json("prep", "in", "out", *flags, "--resize", 16, "--deep-range", -4095, 4095)["written"] == 1
    assert "--page cannot go with --pipeline" in cli.refusal("prep", "in", "out", "--pipeline", "a.pb", "--page", 0)
    assert "--page is for images" in cli.refusal("stats", "out", "--page", 0)
    for wrong in ("--bands 1,2", "--page -1", "--deep-range 0 nan", "--deep-range 1 1"):
        assert wrong.split()[0] in cli.refusal("stats", "in", *wrong.split())


@pytest.mark.parametrize("setting", [{"mean": [99], "std": [9]}, {"tensor_layout": types.NCHW}])
def test_a_pipelines_conversions_are_not_ignored(cli, photos, setting):
    pipeline("cpu", lambda: fn.decoders.image(fn.readers.file(photos)[0]), **setting).serialize("a.pb")
    assert "cannot apply Pipeline's" in cli.refusal("prep", photos, "out", "--pipeline", "a.pb")


@pytest.mark.parametrize("flags", ["", "--crop 8", "--save-pipeline saved.pb"])
def test_float64_keeps_its_digits(cli, flags):
    days = 2459000.5 + RNG.random((8, 8)) / 10
    cli.json("stats", write_arrays("in", {"a.npy": days}), "-o", "stats.json")
    assert f"{days.mean():.12g}"[:-1] in cli("stats", "in").out
    words = "prep", "in", "out", "--normalize", "stats.json", "--dtype", "float64", *flags.split()
    cli.json(*words)
    np.testing.assert_allclose(np.load("out/a.npy"), (days - days.mean()) / days.std(), atol=1e-7)
    Path("stats.json").write_text(json.dumps({"mean": days.mean() + 1e-4, "std": days.std()}))
    assert cli.json(*words)["written"] == 1


@pytest.mark.parametrize("method", ["zscore", "minmax", "stats.json"])
def test_nan_is_left_out_and_stays_where_it_was(cli, method):
    array = RNG.random((8, 8), "f4")
    array[2, 3] = np.nan
    cli.json("stats", write_arrays("in", {"a.npy": array}), "-o", "stats.json")
    cli.json("prep", "in", "out", "--normalize", method)
    centre, spread = np.nanmean(array), np.nanstd(array)
    if method == "minmax":
        centre, spread = np.nanmin(array), np.nanmax(array) - np.nanmin(array)
    np.testing.assert_allclose(np.load("out/a.npy"), (array - centre) / spread, atol=1e-5)


def test_a_pipelines_cast_does_not_overflow_either(cli):
    write_arrays("in", {"bad.npy": np.float32([7e4]), "good.npy": np.float32([65504])})
    pipeline("cpu", lambda: fn.cast(fn.readers.numpy("in"), dtype="float16")).serialize("a.pb")
    assert cli.json("prep", "in", "out", "--pipeline", "a.pb", status=1)["failed"] == 1
    assert list(results("out")) == ["good.npy"]


def test_a_crop_has_its_size_or_fails_with_the_commands_remedy(cli):
    write_arrays("in", {"a.npy": np.ones((4, 9))})
    (failure,) = cli.json("prep", "in", "out", "--crop", 8, status=1)["failures"]
    assert failure["problem"].endswith("; crop less, or use --resize") and not results("out")


def test_a_pipeline_refuses_labels_whichever_file_comes_first(cli):
    write_arrays("in", {"a.npy": noise((64, 64), "u1"), "b.npy": QUARTERS.astype("u1")})
    pipeline("cpu", lambda: fn.resize(fn.readers.numpy("in"), resize_width=27)).serialize("a.pb")
    (failure,) = cli.json("prep", "in", "out", "--pipeline", "a.pb", status=1)["failures"]
    assert failure["file"] == "b.npy" and "looks like labels" in failure["problem"]
