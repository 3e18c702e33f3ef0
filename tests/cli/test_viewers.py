"""``show``, ``preview``, ``trace`` and ``info``."""

import gzip
import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

import arraykit as ak
from arraykit import fn
from arraykit.cli.trace import replay
from arraykit.data import sheets
from arraykit.device import cuda_available
from tests.arrays import noise
from tests.cli.trees import write_arrays
from tests.datasets import write_tar
from tests.pipelines import MEAN, STD, pipeline, samples, take, training

HEADER = "action,id,size,stream\n"


def test_show_a_pipeline_without_its_data(cli, photos):
    training("cpu", "gone", seed=9).serialize("any name")
    shown = cli.json("show", "any name")
    assert shown["plan"] == training("cpu", photos).explain().splitlines()[1:]
    assert [node["name"] for node in shown["graph"]][1:3] == ["decoders.image_random_crop", "resize"]
    assert shown["settings"]["seed"] == 9 and shown["graph"][3]["arguments"]["mean"] == MEAN
    text = cli("show", "any name").out
    assert "resize(#1, resize_width=24, resize_height=20)" in text and shown["plan"][1] in text


def test_show_a_pipeline_of_arrays(cli):
    pipeline("cpu", lambda: fn.normalize(fn.cache(fn.readers.numpy(file_root="in")))).serialize("a.pb")
    assert "does not exist" in cli.json("show", "a.pb")["plan_problem"]
    write_arrays("in", {"a.npy": np.ones(3, "i2")})
    assert cli.json("show", "a.pb")["plan"][0].endswith("int16 NONE")


def test_show_a_checkpoint(cli, photos):
    pipe = training("cpu", photos, enable_checkpointing=True, seed=4)
    take(pipe, 5)
    data = pipe.checkpoint("position.bin")
    shown = cli.json("show", "position.bin")
    assert [shown[name] for name in ("kind", "epoch", "step", "seed", "sample_count")] == ["checkpoint", 1, 2, 4, 10]
    assert shown["graph"][0] in cli("show", "position.bin").out
    for damaged in (data[:-6], data[:30], data[:-1] + bytes([data[-1] ^ 1]), b"Plain text", b"text", b""):
        Path("damaged").write_bytes(damaged)
        assert "damaged" in cli.refusal("show", "damaged")


def test_show_variables(cli):
    arrays = {"w\x1b": np.ones((2, 3), "f2"), "steps": np.array(4)}
    save_file(arrays, "model")
    np.savez("model.npz", **arrays)
    for name in ("model", "model.npz"):
        shown = cli.json("show", name)
        assert (shown["values"], shown["bytes"]) == (7, 20)
        assert {"name": "w\x1b", "dtype": "float16", "shape": [2, 3], "bytes": 12} in shown["variables"]
        assert "w\\x1b  float16  2x3" in cli("show", name).out


def test_preview_undoes_the_normalization(cli, photos, device):
    training("cpu", "elsewhere").serialize("train.pb")
    assert "--data" in cli.refusal("preview", "train.pb")
    drawn = cli.json("preview", "train.pb", "--data", photos, "--count", 9, "--device", device)
    names, arrays = zip(*samples(training("cpu", photos))[:9], strict=True)
    sheet = np.asarray(Image.open("preview.png"))
    assert drawn["samples"] == list(names) and sheet.shape == (2 * 178 + 4, 8 * 164 + 4, 3)
    pixels = np.stack(arrays).transpose(0, 2, 3, 1) * STD + MEAN
    expected = (pixels - pixels.min((0, 1, 2))) * 255 / np.ptp(pixels, (0, 1, 2))
    np.testing.assert_allclose(sheet[182:310:8, 4:164:8], expected[8], atol=4)


def test_preview_with_a_bad_file_and_two_outputs(cli, photos):
    def graph():
        files, labels = fn.readers.file(file_root="in")
        return (x := fn.decoders.image(files)), labels, fn.flip(x, horizontal=1)

    shutil.copytree(photos / "a", "in")
    Path("in/03.jpg").write_text("no image")
    pipeline("cpu", graph).serialize("two.pb")
    drawn = cli.json("preview", "two.pb", "-o", "two.png", status=1)
    assert drawn["samples"] == ["00.jpg", "06.jpg", "09.jpg"]
    assert drawn["failures"] == cli.json("stats", "in", status=1)["failures"]
    sheet = np.asarray(Image.open("two.png"))
    np.testing.assert_array_equal(sheet[4:148, 4:164], sheet[4:148, 168:328][:, ::-1])
    assert "would overwrite the input" in cli("preview", "two.pb", "-o", "in/00.jpg").err


def test_preview_gives_the_problems_of_records(cli, photos):
    whole = (photos / "a" / "00.jpg").read_bytes()
    write_tar(Path("a.tar"), {"a.jpg": whole, "b.jpg": whole[:-300], "c.txt": b""})
    pipeline("cpu", lambda: fn.decoders.image(fn.readers.webdataset("a.tar"))).serialize("tar.pb")
    status, _, err = cli("preview", "tar.pb")
    assert status == 1 and "a.tar/c.txt: its sample has txt" in err and "a.tar/b.jpg: it cannot be decoded" in err


def test_preview_draws_boxes_where_they_went(cli):
    def graph():
        files, _, _ = fn.readers.coco("boxes.json", ltrb=False, ratio=True, file_root=".")
        return fn.flip(fn.decoders.image(files), horizontal=1)

    Image.new("RGB", (80, 40)).save("a.png")
    annotations = {
        "images": [{"id": 1, "file_name": "a.png", "width": 80, "height": 40}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [10, 5, 20, 25]}],
        "categories": [{"id": 1, "name": "thing"}],
    }
    Path("boxes.json").write_text(json.dumps(annotations))
    pipeline("cpu", graph).serialize("boxes.pb")
    cli.json("preview", "boxes.pb")
    assert Image.open("preview.png").crop((4, 4, 164, 84)).getbbox() == (100, 10, 141, 61)


@pytest.mark.parametrize(
    ("shape", "part"),
    [
        ((160, 80), np.s_[..., None]),
        ((1, 160, 80), np.s_[0, ..., None]),
        ((160, 80, 4), np.s_[..., :3]),
        ((160, 9, 80), np.s_[:, 4, :, None]),
        ((5, 160, 80, 3), np.s_[2]),
        ((160,), np.s_[None, :, None]),
    ],
)
def test_the_picture_of_a_sample(shape, part):
    np.testing.assert_array_equal(sheets.tile(sample := noise(shape, "f4")).values, sample[part])


@pytest.mark.filterwarnings("error")
def test_samples_with_nothing_to_see():
    odd = [np.zeros((0, 3)), np.array(1), np.full((5, 5), np.nan), np.ones((2, 2, 3)), np.array([[1j, np.inf]])]
    assert sheets.draw([[sheets.tile(each, "\N{SNOWMAN}\n" * 99) for each in odd]]).size == (5 * 164 + 4, 182)


def test_trace_beside_the_pool_that_wrote_it(cli, device):
    pytest.importorskip("matplotlib")
    pool, rng, live, sizes = ak.TensorPool(device), random.Random(0), [], []
    with pool.trace("$run_^$.csv.gz"):
        for _ in range(60):
            live.append(pool.alloc(rng.choice([700, 3 << 20, 5_000_001]), "uint8"))
            sizes.append(sum(each.nbytes for each in live))
            if len(live) > 5:
                del live[rng.randrange(6)]
    found = cli.json("trace", "$run_^$.csv.gz")
    assert (found["allocations"], found["events"], found["peak_live_bytes"]) == (60, 115, max(sizes))
    assert found["final_live_bytes"] == sum(each.nbytes for each in live) < found["peak_reserved_bytes"]
    if device == "cuda":
        assert found["peak_reserved_bytes"] == pool.stats().peak_total_bytes
    colours = {colour for _, colour in Image.open("trace.png").convert("RGB").getcolors(1 << 20)}
    assert {(0x1F, 0x77, 0xB4), (0xFF, 0x7F, 0x0E)} <= colours


def test_a_long_trace_keeps_its_peak_in_few_points(tmp_path):
    rows = (
        f"{action},{n},{9999 if n == 7001 else 1},{n % 3}\r\n" for n in range(10_000) for action in ("alloc", "free")
    )
    (path := tmp_path / "saved-by-excel.csv").write_text(HEADER.title() + "".join(rows) + ",,,\r\n", "utf-8-sig")
    points = replay.replay(str(path)).timeline.summary().points
    assert len(points) <= 4000 and points[-1].events == 20_000
    assert [point.events for point in points if point.most_live == 9999] == [14_008]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.csv", b"x,y\n1,2\n", "first line"),
        ("a.csv", HEADER.encode(), "no events"),
        ("a.csv", HEADER.encode() + b"alloc,1,5,0\nalloc,2,-5,0\n", "line 3 must"),
        ("a.csv", HEADER.encode() + b"alloc,1,5,0\nalloc,1,5,0\n", "line 3 allocates id 1"),
        ("a.csv", HEADER.encode() + b"free,1,5,0\n", "line 2 frees id 1"),
        ("a.csv", HEADER.encode() + b"alloc,1,99999999999999999,0\n", "limit"),
        ("a.csv.gz", gzip.compress(HEADER.encode(), mtime=0)[:-9], "ended before"),
    ],
    ids=range(7),
)
def test_traces_that_cannot_be_used(cli, name, data, message):
    pytest.importorskip("matplotlib")
    Path(name).write_bytes(data)
    assert message in cli.refusal("trace", name) and not Path("trace.png").exists()


def test_info(cli, device):
    found = cli.json("info")
    assert device in {each["device"].partition(":")[0] for each in found["devices"]}
    assert found["features"]["cuda"]["available"] == cuda_available() and found["versions"]["numpy"] == np.__version__
    text = cli("info").out
    assert all(each["available"] or each["remedy"] in text for each in found["features"].values())
