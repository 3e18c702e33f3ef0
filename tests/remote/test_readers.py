"""Every reader gives from a URL what it gives from this machine's disk."""

import shutil
import tarfile
import zipfile

import numpy as np
import pytest

import arraykit as ak
from arraykit import fn
from arraykit.files import paths
from arraykit.remote import Access
from tests.pipeline.test_sources import FILES, KINDS, PICTURES
from tests.pipeline.test_storages import image, window, write_arrays, write_classes, write_indexed, write_packed
from tests.pipelines import assert_same_batches, pipeline, samples, take
from tests.remote.shards import loader

SHARDS = KINDS["webdataset"][0]
READERS = {
    "folders": (write_classes, lambda at, **k: image(fn.readers.file(at(""), **k)[0])),
    "list": (KINDS["file"][0], lambda at, **k: image(fn.readers.file(file_list=at("list.txt"), **k)[0])),
    "coco": (
        KINDS["coco"][0],
        lambda at, **k: image(fn.readers.coco(at("instances.json"), file_root=at("images"), **k)[0]),
    ),
    "shards": (SHARDS, lambda at, **k: image(fn.readers.webdataset(at(""), random_shuffle=True, **k))),
    "braces": (SHARDS, lambda at, **k: image(fn.readers.webdataset(at("{1,0}.tar"), **k))),
    "packed": (write_packed, lambda at, **k: image(fn.readers.webdataset(at("*.t*"), **k))),
    "indexed": (write_indexed, lambda at, **k: image(fn.readers.webdataset(at("a.tar"), [at("a.idx")], **k))),
    "tfrecord": (KINDS["tfrecord"][0], lambda at, **k: image(fn.readers.tfrecord(at(""), **k)["image/encoded"])),
    "cifar10": (KINDS["cifar10"][0], lambda at, **k: fn.readers.cifar10(at(""), **k)),
    "arrays": (write_arrays, lambda at, **k: window(fn.readers.numpy(at(""), **k))),
}
PLACES = "http", "cached", "s3", "file", "zip", "zip on http", "zip on s3", "tar", "wrapped"


def archived(folder, path, kind=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", kind) as archive:
        for file in folder.rglob("*"):
            archive.write(file, f"all/{file.relative_to(folder)}")


def placed(kind, request, local, web):
    """What gives the URL of a name in a copy of that folder, and the options that it takes."""
    shutil.copytree(local, web.root / "data")
    if "zip" in kind:
        archived(local, web.root / "a.zip", zipfile.ZIP_DEFLATED if kind == "zip" else zipfile.ZIP_STORED)
    if kind == "tar":
        with tarfile.open(web.root / "a.tar", "w") as archive:
            archive.add(local, "all")
    options, server = None, web.url
    if "s3" in kind:
        bucket = request.getfixturevalue("bucket")
        options, server = {"s3": bucket.options} if "zip" in kind else bucket.options, bucket.upload(web.root)
    if kind in ("http", "cached"):  # nothing is served without the options
        web.admits = lambda asked: asked.headers["Authorization"] == "Bearer dummy"
        options = {
            "headers": {"Authorization": "Bearer dummy"},
            "cache_dir": local.parent / "cache" if kind == "cached" else None,
        }
    if kind == "wrapped":
        options = {"simplecache": {"cache_storage": str(local.parent / "cache")}}
    form = {
        "file": f"file://{local}/%s", "wrapped": f"simplecache::file://{local}/%s",
        "zip": f"zip://all/%s::{web.root}/a.zip", "tar": f"tar://all/%s::{web.root}/a.tar",
    }.get(kind, f"zip://all/%s::{server}/a.zip" if "zip" in kind else f"{server}/data/%s")  # fmt: skip
    return form.__mod__, options


def cases():
    every = "http", "zip on http"
    return [(place, reader) for place in PLACES for reader in (READERS if place in every else ("folders", "braces"))]


@pytest.mark.slow
@pytest.mark.parametrize(("place", "reader"), cases())
def test_the_same_batches(request, web, tmp_path, place, reader):
    write, read = READERS[reader]
    (local := tmp_path / "local").mkdir()
    write(local, FILES)
    at, options = placed(place, request, local, web)
    expected = take(pipeline("cpu", lambda: read(lambda name: f"{local}/{name}")), 4)
    pipe = pipeline("cpu", lambda: read(at, storage_options=options))
    assert_same_batches(take(pipe, 4), expected)
    assert_same_batches(take(ak.Pipeline.deserialize(pipe.serialize(), storage_options=options), 4), expected)


def test_on_both_devices(device, web):
    SHARDS(web.root, FILES)
    found = samples(pipeline(device, lambda: image(fn.readers.webdataset(web.url + "/{0..1}.tar"))))
    assert np.array_equal([array for _, array in found], PICTURES)


def test_names_that_a_url_must_quote(web):
    names = ["a b/1 #2.png", "a b/50%25.png", "a b/what?.png", "é/x&y=ü+.png"]
    for name, data in zip(names, FILES, strict=False):
        (web.root / name).parent.mkdir(exist_ok=True)
        (web.root / name).write_bytes(data)
    data = ak.data.folder(web.url)
    assert data.classes == ["a b", "é"] and data.values("name") == names
    assert np.array_equal(next(iter(loader(data)))["image"].transpose(0, 2, 3, 1), PICTURES[:4])


def test_a_local_list_of_urls_on_a_server_without_index_pages(web, tmp_path):
    KINDS["file"][0](web.root, FILES)
    web.admits = lambda asked: asked.path.endswith((".png", ".txt"))
    (tmp_path / "0.png").write_bytes(FILES[0])
    (tmp_path / "list.txt").write_text("0.png 0\n" + "".join(f"{web.url}/{i:02}.png {i}\n" for i in range(1, 11)))
    for listed in (tmp_path / "list.txt", f"{web.url}/list.txt"):
        found = samples(pipeline("cpu", lambda listed=listed: image(fn.readers.file(file_list=listed)[0])))
        assert np.array_equal([array for _, array in found], PICTURES)


def test_two_readers_have_one_url_and_their_own_options(web):
    (web.root / "a.png").write_bytes(FILES[0])
    web.admits = lambda asked: asked.headers["Key"] == "right"
    right = ak.data.folder(web.url, storage_options={"headers": {"Key": "right"}})
    for options in (None, {"headers": {"Key": "wrong"}}):
        with pytest.raises(ak.StorageError, match=r"access is denied .*403"):
            ak.data.folder(web.url, storage_options=options)
    assert np.array_equal(right[0]["image"].transpose(1, 2, 0), PICTURES[0])


def test_a_listing_of_several_pages(bucket, monkeypatch):
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "3")
    for index, data in enumerate(FILES):
        bucket.objects.put_object(Key=f"photos/{index % 2}/{index:02}.png", Body=data)
    bucket.objects.put_object(Key="photos/", Body=b"")
    bucket.objects.put_object(Key="photos-2/0/other.png", Body=FILES[0])
    assert len(ak.data.folder(f"{bucket.url}/photos/", storage_options=bucket.options)) == len(FILES)


@pytest.mark.parametrize("place", ["http", "cached", "s3", "file", "zip on http"])
def test_any_reads_of_a_stream(request, web, tmp_path, place):
    rng = np.random.default_rng(0)
    (local := tmp_path / "local").mkdir()
    (local / "big").write_bytes(content := rng.bytes(5_000_001))
    (local / "empty").touch()
    at, options = placed(place, request, local, web)
    with Access(options).entered(), paths.stream(at("big")) as file:
        assert paths.read_file(at("empty")) == b"" and not paths.exists(at("nothing")) and not paths.is_file(at(""))
        for _ in range(40):
            start = file.seek(rng.choice([rng.integers(len(content) + 9), file.tell() + rng.integers(200_000)]))
            assert file.read(size := int(2 ** rng.uniform(0, 21))) == content[start : start + size]


def test_wrong_urls_are_named(web, bucket):
    for root, options in [(web.url, None), (bucket.url, bucket.options), ("s3://no-such-bucket", bucket.options)]:
        with pytest.raises(FileNotFoundError, match=f"{root}/nowhere"):
            ak.data.folder(f"{root}/nowhere", storage_options=options)
        with pytest.raises(FileNotFoundError, match=f"there is no file {root}/0.tar"):
            ak.data.webdataset(root + "/{0..3}.tar", storage_options=options)
    (web.root / "a.zip").write_text("no zip")
    with pytest.raises(ak.StorageError, match=f"{web.url}/a.zip: it is no zip file"):
        ak.data.folder(f"zip://::{web.url}/a.zip")


def test_a_missing_package_is_named(monkeypatch):
    from fsspec.registry import known_implementations

    monkeypatch.setitem(known_implementations, "lost", {"class": "lost.Lost", "err": "install lost"})
    with pytest.raises(
        ImportError, match=r'lost:// needs a package .*install lost.*pip install "arraykit-gpu\[remote\]"'
    ):
        ak.data.folder("lost://bucket")
