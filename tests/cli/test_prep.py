"""What ``prep`` computes, beside Pillow and NumPy."""

import errno
import io
import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import arraykit as ak
from arraykit import fn, types
from arraykit.cache import TensorFileCache
from arraykit.cli.inputs.trees import InputFile, Tree
from arraykit.cli.prep.batched.converter import converter
from arraykit.cli.prep.flags import PrepFlags
from arraykit.columns import ARRAY, PATH
from arraykit.device import BFLOAT16
from arraykit.errors import blaming
from arraykit.fields import Field
from arraykit.ops.core.declaration import DECLARED
from arraykit.pipeline.graph.nodes import Graph, Node, Settings
from arraykit.pipeline.saving import serialization
from arraykit.sources.contracts import Index, Reader, Source, by_rows
from arraykit.sources.in_memory import ArrayLoading
from tests.arrays import noise
from tests.cli.trees import contents, results, write_arrays
from tests.pipelines import MEAN, STD, photo, pillow, pipeline, samples, training
from tests.processes import run_python


def resized(pixels, height, width):
    return np.asarray(Image.fromarray(pixels).resize((width, height), Image.BILINEAR))


def by_shorter(pixels, side):
    return resized(pixels, *(int(each * side / min(pixels.shape[:2]) + 0.5) for each in pixels.shape[:2]))


def centre(array, height, width):
    top, left = round((array.shape[0] - height) / 2), round((array.shape[1] - width) / 2)
    return array[top : top + height, left : left + width]


def check_photos(photos, expected, dtype, tolerance):
    paths = sorted(photos.rglob("*.jpg"))
    assert list(results("out")) == [path.relative_to(photos).with_suffix(".npy").as_posix() for path in paths]
    for path, result in zip(paths, results("out").values(), strict=True):
        ours, theirs = np.load(result), expected(pillow(path))
        assert (ours.dtype, ours.shape) == (dtype, theirs.shape)
        np.testing.assert_allclose(ours.astype(float), theirs, rtol=0, atol=tolerance)


def test_training_arrays(cli, photos, device):
    steps = "--resize", 24, "--crop", "16x20", "--normalize", "imagenet", "--layout", "chw"
    summary = cli.json("prep", photos, "out", *steps, "--device", device, "--threads", 3)
    assert (summary["files"], summary["written"], summary["failed"]) == (10, 10, 0)
    assert summary["device"].startswith(device) and summary["bytes"] == sum(map(len, contents("out").values()))
    check_photos(photos, lambda x: ((centre(by_shorter(x, 24), 16, 20) - MEAN) / STD).transpose(2, 0, 1), "f4", 0.018)


@pytest.mark.parametrize(
    ("flags", "expected", "dtype", "tolerance"),
    [
        ("", lambda x: x, "u1", 0),
        ("--resize 20X30", lambda x: resized(x, 20, 30), "u1", 1),
        ("--resize 50 --dtype float32", lambda x: by_shorter(x, 50), "f4", 1),
        ("--crop 31 --dtype int32", lambda x: centre(x, 31, 31), "i4", 0),
        ("--normalize zscore", lambda x: (x - x.mean()) / x.std(), "f4", 1e-5),
        ("--normalize minmax", lambda x: (x - x.min()) / np.ptp(x), "f4", 1e-6),
    ],
)
def test_images(cli, photos, flags, expected, dtype, tolerance):
    status, out, err = cli("prep", photos, "out", *flags.split())
    assert status == 0 and "wrote 10 files" in out and "10/10" in err
    check_photos(photos, expected, dtype, tolerance)


PLANE, HWC, BANDS = noise((9, 12), "f4"), noise((9, 12, 3), "f4"), noise((6, 7, 5), "f4")


@pytest.mark.parametrize(
    ("array", "flags", "expected"),
    [
        (PLANE, "--resize 6x5", resized(PLANE, 6, 5)),
        (PLANE, "--layout CHW", PLANE),
        (PLANE.astype("i4") * 65537, "--crop 4", centre(PLANE.astype("i4") * 65537, 4, 4)),  # beyond float32
        (PLANE > 99, "--crop 4", centre(PLANE > 99, 4, 4)),
        (PLANE * 0.9 + 9, "--dtype uint8", (PLANE * 0.9 + 9).round().astype("u1")),
        (HWC, "--crop 5x6 --layout CHW", centre(HWC, 5, 6).transpose(2, 0, 1)),
        (HWC.transpose(2, 0, 1), "--input-layout CHW --crop 5x6", centre(HWC, 5, 6)),
        (HWC, "--normalize imagenet --layout CHW", ((HWC - MEAN) / STD).transpose(2, 0, 1).astype("f4")),
        (BANDS, "--input-layout HWC --layout CHW", BANDS.transpose(2, 0, 1)),
        (BANDS, "--normalize zscore", (BANDS - BANDS.mean()) / BANDS.std()),
    ],
)
def test_arrays(cli, array, flags, expected):
    cli.json("prep", write_arrays("in", {"a.npy": array}), "out", *flags.split())
    np.testing.assert_allclose(np.load("out/a.npy"), expected, rtol=1e-9, atol=1e-4, strict=True)


def test_arrays_of_every_form_in_one_tree(cli):
    arrays = {
        "big-endian.npy": PLANE.astype(">f4"), "fortran.NPY": np.asfortranarray(HWC), "empty.npy": np.zeros((0, 3)),
        "scalar.npy": np.float32(3), "deep/er/complex.npy": np.arange(4) * 1j,
    }  # fmt: skip
    cli.json("prep", write_arrays("in", arrays), "out")
    for name, array in arrays.items():
        np.save(expected := io.BytesIO(), np.asarray(array, array.dtype.newbyteorder("="), order="C"))
        assert Path("out", name).with_suffix(".npy").read_bytes() == expected.getvalue()


def test_bad_files_fail_alone(cli, photos, device):
    whole = (photos / "a" / "00.jpg").read_bytes()
    write_arrays("in", {"objects.npy": np.array([{}]), "line.npy": np.arange(9), "volume.npy": BANDS})
    write_arrays("in", {"complex.npy": np.ones((20, 20), complex)})
    Image.new("RGB", (30, 9)).save("in/small.png")
    for name, data in {"good.jpg": whole, "cut.jpg": whole[:-300], "empty.png": b"", "\x1b[2J\n.jpg": b"?"}.items():
        Path("in", name).write_bytes(data)
    Path("in/link.jpg").symlink_to("nowhere")
    status, out, err = cli("prep", "in", "out", "--crop", 16, "--device", device, "--json")
    problems = {each["file"]: each["problem"] for each in json.loads(out)["failures"]}
    assert status == 1 and list(results("out")) == ["good.npy"]
    assert len(problems) == err.count("\n") == 9 and "\x1b" not in err and "real" in problems["complex.npy"]
    assert (
        "a crop of 16 by 16 does not fit in an image of 9 by 30" in problems["small.png"]
        and "--input-layout" in problems["volume.npy"]
    )
    np.testing.assert_array_equal(np.load("out/good.npy"), centre(pillow("in/good.jpg"), 16, 16))


@pytest.mark.parametrize("words", ["prep in out", "stats in"])
def test_what_cannot_be_looked_into_fails_alone(cli, monkeypatch, words):
    def scandir(path, scandir=os.scandir):  # no permission stops root
        if str(path).endswith("locked"):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return scandir(path)

    write_arrays("in", dict.fromkeys(["a/locked/x.npy", "a/y.npy", "z.npy"], PLANE))
    Path("in/loop").symlink_to("loop")
    monkeypatch.setattr(os, "scandir", scandir)
    summary = cli.json(*words.split(), status=1)
    assert summary["files"] == 2 and [each["file"] for each in summary["failures"]] == ["a/locked", "loop"]
    assert "Permission denied" in summary["failures"][0]["problem"]
    Path("in/a/y.npy").unlink()
    assert "locked: Permission denied" in cli.refusal("prep", "in/a", "out")


def test_files_are_numbered_as_a_reader_numbers_them(cli):
    names = ["0.npy", "a/b/1.npy", "a/a.npy", "a/c.npy", "a.b/2.npy", "B/3.npy", "a/.4.npy", "__MACOSX/5.npy"]
    write_arrays("in", dict.fromkeys(names, PLANE))
    Path("in/a/up").symlink_to("..")
    assert Tree("in").names == [name for name, _ in samples(pipeline("cpu", lambda: fn.readers.numpy("in")))]


def test_sparse(cli):
    mask = (noise((64, 64), "u1") < 5).astype("f4")
    write_arrays("in", {"a/mask.npy": mask, "dense \N{SNOWMAN}.npy": PLANE})
    summary = cli.json("prep", "in", "out", "--sparse")
    cache = TensorFileCache("out")
    assert sorted(cache.descriptors()) == ["a/mask", "dense \N{SNOWMAN}"] and summary["bytes"] < mask.nbytes / 4
    np.testing.assert_array_equal(cache.load("a/mask"), mask, strict=True)
    assert cli.json("prep", "in", "out", "--sparse")["up_to_date"] == 2
    assert cli.json("prep", "in", "out", "--sparse", "--dtype", "bfloat16")["written"] == 2
    np.testing.assert_array_equal(cache.load("dense \N{SNOWMAN}"), PLANE.astype(BFLOAT16), strict=True)


def test_a_saved_pipeline_gives_the_same(cli, photos):
    steps = "--resize", 24, "--crop", 20, "--normalize", "imagenet"
    cli.json("prep", photos, "out", *steps)
    assert cli.json("prep", photos, "out", *steps, "--save-pipeline", "out/recipe.pb")["up_to_date"] == 10
    cli.json("prep", photos, "again", "--pipeline", "out/recipe.pb", "--threads", 1)
    assert contents("again").items() < contents("out").items()
    for name, array in samples(ak.Pipeline.deserialize(filename="out/recipe.pb", rocal_cpu=True)):
        np.testing.assert_array_equal(np.load(Path("out", name).with_suffix(".npy")), array, strict=True)


def test_a_saved_pipeline_suits_every_file(cli):
    write_arrays("in", {"a.npy": PLANE, "b.npy": PLANE.astype("u1")})
    cli.json("prep", "in", "out", "--dtype", "float32", "--save-pipeline", "recipe.pb")
    assert np.load("out/b.npy").dtype == "f4"
    assert cli.json("prep", "in", "out", "--pipeline", "recipe.pb")["up_to_date"] == 2
    write_arrays("in", {"c.npy": PLANE.astype("i4")})
    assert "a.npy and c.npy need different" in cli.refusal("prep", "in", "out", "--crop", 4, "--save-pipeline", "b.pb")


def test_a_random_pipeline_draws_as_in_its_first_epoch(cli, photos):
    training("cpu", "elsewhere", seed=5).serialize("train.pb")
    cli.json("prep", photos, "out", "--pipeline", "train.pb")
    Path("out/b/04.npy").unlink()
    assert cli.json("prep", photos, "out", "--pipeline", "train.pb")["written"] == 1
    for name, array in samples(training("cpu", photos, seed=5)):
        np.testing.assert_array_equal(np.load(Path("out", name).with_suffix(".npy")), array, strict=True)
    training("cpu", "elsewhere", seed=6).serialize("train.pb")
    assert cli.json("prep", photos, "out", "--pipeline", "train.pb")["written"] == 10


def test_a_pipeline_with_labels_a_cache_and_a_constant(cli, photos):
    def save(gain):
        def graph():
            files, labels = fn.readers.file(file_root="elsewhere", file_filters=["*[0-4].jpg"])
            x = fn.cache(fn.decoders.image(files), directory="never-made")
            return labels, fn.brightness(x, brightness=ak.Pipeline.create_float_param(gain), brightness_shift=0)

        pipeline("cpu", graph).serialize("bright.pb")

    for gain in (1.0, 0.5):
        save(gain)
        assert cli.json("prep", photos, "out", "--pipeline", "bright.pb")["written"] == 5
        np.testing.assert_allclose(np.load("out/a/00.npy"), pillow(photos / "a" / "00.jpg") * gain, atol=0.5)
    assert not Path("never-made").exists()


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (lambda x: (x, fn.flip(x)), "one array for a file"),
        (lambda x: fn.mixup(x)[0], "cannot run its mixup"),
        (lambda x: fn.python_function(x, function=np.abs), "cannot run its python_function"),
    ],
)
def test_pipelines_that_prep_cannot_run(cli, photos, outputs, message):
    decoded = lambda: fn.decoders.image(fn.readers.file(file_root=photos)[0], output_type=types.RGB)  # noqa: E731
    pipeline("cpu", lambda: outputs(decoded())).serialize("other.pb")
    assert message in cli.refusal("prep", photos, "out", "--pipeline", "other.pb")


def test_real_files(cli, shared):
    for folder in ("formats", "exif"):
        summary = cli.json("prep", shared / "samples" / folder, folder)
        assert summary["written"] == len(results(folder)) >= 8
    for path in (shared / "samples" / "exif").glob("*.jpg"):
        np.testing.assert_array_equal(np.load(f"exif/{path.stem}.npy"), pillow(path))


def test_a_further_jpeg_costs_no_python_call_before_its_result_is_there(tmp_path):
    photo(40, 50).save(path := tmp_path / "a.jpg")
    flags = PrepFlags(resize=(16,), crop=(8, 8))
    convert, calls, counts = converter(flags, "cpu", flags), [], []

    def consume(*_):
        sys.setprofile(None)

    for count in (12, 2, 12):
        inputs = [InputFile(number, "a.jpg", str(path), 0) for number in range(count)]
        calls.clear()
        sys.setprofile(lambda frame, event, _: calls.append(frame.f_code.co_name) if event == "call" else None)
        try:
            assert convert(inputs, consume) == [None] * count
        finally:
            sys.setprofile(None)
        counts.append(len(calls))
    assert counts[1] == counts[2] > 0


def test_large_files_are_made_a_few_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr("arraykit.pipeline.engine.program._MOST_BYTES", 5000)
    root = write_arrays(tmp_path, {f"{number}.npy": np.full(1000, number, "u1") for number in range(8)})
    found = converter(PrepFlags(), "cpu", None)(list(Tree(str(root))), lambda _, array, __: array)
    assert [array[0] for array in found] == list(range(8))
    assert len({id(array.base) for array in found}) == 4  # pairs share a batch


class RawReader(Reader, Source):
    """Files of bytes, as a newcomer would add them."""

    name = "readers.raw"

    def wanted(self):
        return lambda path: path.endswith(".raw")

    def index_of(self, found):
        def fill(table, row, index):
            table[PATH][row] = found.path(index)
            with blaming(found.path(index), "it cannot be read"):
                table.add(ARRAY)[row] = np.fromfile(found.path(index), "u1")

        return Index(found, by_rows(fill), found.path, Field(np.dtype("u1"), types.Layout.NONE, (1,)))

    def loader(self, node_id, *, whole, stream):
        return lambda table, keys: ArrayLoading(table)


def test_a_new_reader_of_files_reaches_the_command(cli, monkeypatch):
    monkeypatch.setitem(DECLARED, RawReader.name, RawReader)
    Path("in").mkdir()
    Path("in/a.raw").write_bytes(b"\1\2\3")
    Path("in/b.raw").symlink_to("nowhere")
    graph = Graph((Node(0, RawReader(), ()),), (0,))
    Path("a.pb").write_bytes(serialization.write(graph, Settings(batch_size=1), None))
    (failure,) = cli.json("prep", "in", "out", "--pipeline", "a.pb", status=1)["failures"]
    assert failure["file"] == "b.raw" and np.load("out/a.npy").tolist() == [1, 2, 3]


def test_only_the_given_gpu_is_touched(softgpu, cli, photos):
    flags = ["--resize", "24", "--crop", "16", "--interpolation", "nearest", "--threads", "2", "--quiet"]
    words = ["prep", str(photos), os.path.abspath("gpu"), *flags, "--device", "cuda:1"]
    check = f"assert (main({words}), softgpu.contexts()) == (0, [1])"
    run_python(f"import softgpu; from arraykit.cli.main import main; {check}", SOFTGPU_DEVICES="2")
    cli.json("prep", photos, "cpu", *flags)
    assert contents("gpu") == contents("cpu") != {}
