"""``ak.data.webdataset``, with the ``webdataset`` package as the writer and the oracle."""

import bz2
import gzip
import json
import lzma
import pickle

import numpy as np
import pytest

import arraykit as ak
from arraykit import transforms as T
from arraykit.data import Array, Image, Label, Mask, Text
from tests.arrays import host
from tests.datasets import encoded, saved, write_tar
from tests.processes import ROOT
from tests.remote.shards import checked_labels, loader, picture, write_shards

BREEDS = "pug", "akita", "collie"


def files_of(i):
    record = {"breed": BREEDS[i % 3], "size": {"w": i, "score": i / 4}, "point": [i, 0.5], "tags": ["a"] * i}
    return {
        "png": encoded(picture(i)), "seg.png": encoded(picture(i)[..., 0] % 4), "cls": b"%d\n" % (i % 2),
        "txt": f"{i}".encode(), "json": json.dumps(record).encode(), "npy": saved(np.full(3, i, np.int16)),
        "weight": b"%d.5" % i, "bin": b"\xff" * (i + 1),
    }  # fmt: skip


@pytest.fixture
def shard(tmp_path):
    return write_tar(tmp_path / "a.tar", {f"{i}.{ext}": data for i in range(6) for ext, data in files_of(i).items()})


def test_every_kind_of_field(device, shard):
    data = ak.data.webdataset(
        shard, caption="txt", image="png", mask=Mask("seg.png"), breed=Label("json.breed"), odd=Label("cls"),
        feature="npy", point=Array("json.point"), width="json.size.w", score="json.size.score", weight="weight",
        tags="json.tags", record="json", raw="bin", text=Text("json.size.w"), number="cls",
    )  # fmt: skip
    assert data.fields[:3] == ["caption", "image", "mask"] and data.classes == sorted(BREEDS) and len(data) == 6
    batch, every = next(iter(loader(data, 6, device=device))), range(6)
    arrays = {
        "image": np.stack([picture(i).transpose(2, 0, 1) for i in every]),
        "mask": np.stack([picture(i)[..., 0] % 4 for i in every]),
        "breed": np.int64([2, 0, 1] * 2), "odd": np.int64([0, 1] * 3), "number": np.int64([0, 1] * 3),
        "feature": np.int16([[i] * 3 for i in every]), "point": np.float32([[i, 0.5] for i in every]),
        "width": np.int64(every), "score": np.float32(every) / 4, "weight": np.float32(every) + 0.5,
    }  # fmt: skip
    for name, expected in arrays.items():
        np.testing.assert_array_equal(host(batch[name]), expected, name, strict=True)
    assert batch["caption"] == batch["text"] == list("012345") and batch["tags"][2] == ["a", "a"]
    assert batch["record"][1] == json.loads(files_of(1)["json"]) and batch["raw"][1] == b"\xff\xff"
    assert batch["name"][5] == data[5]["name"] == "a.tar/5.png" and data[5]["breed"] == 1
    assert data.values("odd").tolist() == [0, 1] * 3 and data.values("breed").tolist() == [2, 0, 1] * 2


def test_what_the_webdataset_package_writes_and_reads(tmp_path):
    wds = pytest.importorskip("webdataset")
    with wds.ShardWriter(str(tmp_path / "%03d.tar.gz"), maxcount=4, verbose=0) as writer:
        for i in range(10):
            writer.write({"__key__": f"dir/s{i}", "png": picture(i), "cls": i, "txt": f"é {i}\n", "json": {"i": [i]}})
    urls = str(tmp_path / "{000..002}.tar.gz")
    data = ak.data.webdataset(urls, image=Image("jpg;png"), label=Label("cls"), text="txt", meta="json")
    theirs = list(wds.WebDataset(urls, shardshuffle=False).decode("rgb8"))
    assert len(data) == len(theirs) == 10
    for ours, expected in zip(data, theirs, strict=True):
        assert np.array_equal(ours["image"].transpose(1, 2, 0), expected["png"])
        assert [ours["label"], ours["text"], ours["meta"]] == [expected[key] for key in ("cls", "txt", "json")]


def test_the_default_fields(shard, tmp_path):
    assert ak.data.webdataset(shard).fields == ["image", "label"]
    unlabelled = write_tar(tmp_path / "b.tar", {"a.jpg": encoded(picture(0), "JPEG"), "b.png": encoded(picture(1))})
    data = ak.data.webdataset(unlabelled)
    assert data.fields == ["image"] and np.array_equal(data[1]["image"].transpose(1, 2, 0), picture(1))
    assert next(iter(loader(ak.data.webdataset(shard, text="txt"), 2)))["text"] == ["0", "1"]


@pytest.mark.parametrize(("ending", "module"), [(".gz", gzip), (".bz2", bz2), (".xz", lzma)])
def test_lists_patterns_and_compression(tmp_path, ending, module):
    write_shards(tmp_path, 12, 3)
    (tmp_path / f"01.tar{ending}").write_bytes(module.compress((tmp_path / "01.tar").read_bytes()))
    (tmp_path / "01.tar").unlink()
    for urls in (tmp_path, f"{tmp_path}/*.tar*", f"{tmp_path}/{{00..02}}.ta*", sorted(tmp_path.iterdir())):
        assert checked_labels(loader(ak.data.webdataset(urls))) == list(range(12))


def test_a_split_is_transformed_pickled_and_serialized(shard):
    data = ak.data.webdataset(shard, image="png", mask=Mask("seg.png"), label=Label("json.breed", BREEDS), n="txt")
    train, val = data.split(0.5, stratify="label")
    assert sorted(val.values("label")) == [0, 1, 2] and not set(train.values("n")) & set(val.values("n"))
    batches = pickle.loads(pickle.dumps(loader(train, transform=T.RandomHorizontalFlip(), shuffle=True)))
    stored = batches.pipeline.serialize()
    batch, again = next(iter(batches)), next(iter(ak.Pipeline.deserialize(stored)))
    assert np.array_equal(batch["image"][:, 0] % 4, batch["mask"]) and np.array_equal(again.outputs[0], batch["image"])
    assert batch["label"].tolist() == again.labels.tolist() == [int(n) % 3 for n in batch["n"]]


def test_a_stored_pipeline_opens(shard):
    batch = next(iter(ak.Pipeline.deserialize(filename=ROOT / "tests/fixtures/shard-fields-v1.pb", file_root=shard)))
    order = [5, 0, 3, 4, 1, 2]
    assert batch.names == [f"a.tar/{i}.png" for i in order] and batch.labels.tolist() == [i % 3 for i in order]
    assert np.array_equal(batch.outputs[1], [picture(i)[..., 0] % 4 for i in order])
    assert np.array_equal(batch.components["xy"], [[i, 0.5] for i in order])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cls": b"cat"}, "its cls must be an integer like those of the other samples, got 'cat'"),
        ({"json": b"{"}, "its json.size.w is not JSON"),
        ({"json": b'{"size": {}}'}, "there is no key 'w'"),
        ({"json": b'{"size": {"w": null}}'}, "must be an integer"),
        ({"txt": b"caf\xe9"}, "its txt is not UTF-8 text"),
        ({"seg.png": None}, "but no seg.png"),
        ({"seg.png": b"no image"}, "3.png"),
    ],
)
def test_a_bad_sample_is_named_or_skipped(tmp_path, change, message):
    members = (
        (f"{i}.{ext}", data) for i in range(6) for ext, data in (files_of(i) | (change if i == 3 else {})).items()
    )
    path = write_tar(tmp_path / "a.tar", {name: data for name, data in members if data})
    data = ak.data.webdataset(path, image="png", mask=Mask("seg.png"), label=Label("cls"), w="json.size.w", text="txt")
    with pytest.raises(ak.SampleError, match=message) as caught:
        list(loader(data))
    assert "a.tar/3.png" in str(caught.value)
    batches = loader(data, on_error="skip")
    assert next(iter(batches))["w"].tolist() == [0, 1, 2, 4, 5] and list(batches.skipped) == ["a.tar/3.png"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"image": "jpg"}, r"image is to come from 'jpg', but the samples have only \['bin', 'cls'"),
        ({"x": "json.colour"}, r"no key 'colour' in \['breed', 'size'"),
        ({"x": 3}, "x must be an extension"),
        ({"name": "txt"}, "has a name already"),
        ({"x": Array("weight", missing=0)}, "missing does not apply"),
        ({"shuffle_run": 0}, "shuffle_run must be an integer from 1"),
    ],
)
def test_wrong_arguments(shard, fields, message):
    with pytest.raises(ValueError, match=message):
        ak.data.webdataset(shard, **fields)


def test_shards_without_samples(tmp_path):
    with pytest.raises(ValueError, match="has no samples"):
        ak.data.webdataset(write_tar(tmp_path / "a.tar", {}))
    (tmp_path / "b.tar").write_text("<html>Not found</html>")
    with pytest.raises(ak.SampleError, match=r"b.tar: it is not a tar file"):
        ak.data.webdataset(tmp_path / "b.tar")
