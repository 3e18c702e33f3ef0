"""Every constructor of ``ak.data`` gives from a server what it gives from the disk, and keeps its secrets."""

import itertools
import re
import shutil

import numpy as np
import pytest

import arraykit as ak
from arraykit.data import Image, Label, Mask
from tests.datasets import encoded, rectangle, write_coco
from tests.remote.shards import loader, picture, write_shards
from tests.remote.test_secrets import SECRET, WAYS, admits

COUNT = 6


@pytest.fixture
def root(web):
    pyarrow = pytest.importorskip("pyarrow")
    files = [encoded(picture(index)) for index in range(COUNT)]
    write_coco(web.root, [(data, [rectangle(1, 1, 2 + index, 3)]) for index, data in enumerate(files)])
    write_shards(web.root, COUNT)
    for folder in ("masks", "labels"):
        (web.root / folder).mkdir()
    for index in range(COUNT):
        (web.root / "masks" / f"{index:02}.png").write_bytes(encoded(picture(index)[..., 0]))
        (web.root / "labels" / f"{index:02}.txt").write_text("0 0.5 0.5 0.25 0.5\n" * index)
    (web.root / "data.yaml").write_text("train: images\nnames: [bird]\n")
    (web.root / "a.csv").write_text("path,kind\n" + "".join(f"images/{i:02}.png,{'ab'[i % 2]}\n" for i in range(COUNT)))
    table = pyarrow.table({"file": files, "kind": range(COUNT)})
    pytest.importorskip("pyarrow.parquet").write_table(table, web.root / "a.parquet", row_group_size=2)
    np.save(web.root / "all.npy", [picture(index) for index in range(COUNT)])
    return web.root


DATA_SETS = {
    "folder": lambda at, **k: ak.data.folder(at("images"), masks=at("masks"), **k),
    "mask pattern": lambda at, **k: ak.data.folder(at("images"), masks=Mask(at("masks/{stem}.png")), **k),
    "csv": lambda at, **k: ak.data.table(at("a.csv"), image=Image("path"), label=Label("kind"), **k),
    "parquet": lambda at, **k: ak.data.table(at("*.parquet"), image=Image("file"), label="kind", **k),
    "cells": lambda at, **k: ak.data.table(
        {"url": [at(f"images/0{i}.png") for i in range(COUNT)]}, x=Image("url"), **k
    ),
    "root": lambda at, **k: ak.data.table({"path": ["00.png"] * COUNT}, root=at("images"), x=Image("path"), **k),
    "arrays": lambda at, **k: ak.data.arrays(image=at("all.npy"), **k),
    "coco": lambda at, **k: ak.data.coco(at("instances.json"), at("images"), **k),
    "coco alone": lambda at, **k: ak.data.coco(at("instances.json"), **k),
    "yolo": lambda at, **k: ak.data.yolo(at("data.yaml"), **k),
    "webdataset": lambda at, **k: ak.data.webdataset(at("{00..01}.tar"), **k),
}


def epoch(data):
    return [batch | {"name": None} for batch in loader(data, 4, shuffle=True)]


@pytest.mark.parametrize(
    ("kind", "place"),
    [*itertools.product(DATA_SETS, ["header", "password", "zip"]), ("parquet", "s3"), ("yolo", "s3"), ("csv", "s3")],
)
def test_the_same_samples(request, web, root, kind, place):
    expected = epoch(DATA_SETS[kind](lambda name: f"{root}/{name}"))
    form, options = f"{web.url}/%s", None
    if place == "s3":
        bucket = request.getfixturevalue("bucket")
        form, options = f"{bucket.upload(root)}/%s", bucket.options
    elif place == "zip":
        shutil.move(shutil.make_archive(root.parent / "a", "zip", root), root)
        form = f"zip://%s::{web.url}/a.zip"
    else:
        web.admits, form, options = admits, WAYS[place][0](form), WAYS[place][1]
    data = DATA_SETS[kind](form.__mod__, storage_options=options)
    np.testing.assert_equal(epoch(data), expected)
    batches = loader(data)
    shown = [data, kind == "cells" or data[0], batches.explain(), batches.state_dict(), batches.pipeline.serialize()]
    assert len(data) == COUNT and SECRET not in repr(shown) and "dummy-secret" not in repr(shown)


@pytest.mark.parametrize("kind", DATA_SETS)
def test_a_server_that_fails_at_any_point_loses_nothing(web, root, kind):
    def read():
        data = DATA_SETS[kind](lambda name: f"{web.url}/{name}", storage_options={"retries": 0})
        return [batch | {"name": None} for batch in loader(data, 8, on_error="skip", num_threads=1)]

    expected = read()
    for path in {re.sub(r"\d", "", path): path for path in sorted(web.requests)}.values():
        web.trouble = lambda asked, path=path: "500" if asked == path else None
        with pytest.raises(ak.StorageError, match="500"):
            np.testing.assert_equal(read(), expected)


def test_yolo_labels_are_fetched_with_their_images(web, root):
    data = ak.data.yolo(f"{web.url}/data.yaml")
    web.delay, web.most_at_once = 0.2, 0
    assert [len(each) for each in next(iter(loader(data, COUNT, num_threads=1)))["boxes"]] == list(range(COUNT))
    assert web.most_at_once > COUNT and web.requests.count("/labels/05.txt") <= 4  # its version, and three epochs


@pytest.mark.parametrize("way", WAYS)
def test_array_files_are_opened_with_the_readers_keys(web, way):
    writers = pytest.importorskip("tests.array_writers")
    volumes = np.arange(4 * 5 * 6 * 7, dtype=np.int16).reshape(4, 5, 6, 7)
    formats = {"0.npy": np.save, "1.tif": writers.tiff(), "2.nii.gz": writers.nifti(), "3.h5": writers.hdf5()}
    for (name, write), volume in zip(formats.items(), volumes, strict=True):
        write(web.root / name, volume)
    web.admits = admits
    url, options = WAYS[way][0](f"{web.url}/%s"), WAYS[way][1]
    data = ak.data.table({"url": [url % name for name in formats]}, x=ak.data.Array("url"), storage_options=options)
    np.testing.assert_array_equal(next(iter(loader(data, 4)))["x"], volumes)
