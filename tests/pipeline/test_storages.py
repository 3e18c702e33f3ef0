"""What every storage must do. Each reader gives from it what it gives from this machine's disk."""

import gzip
import shutil
import zipfile

import numpy as np
import pytest

import arraykit as ak
from arraykit import fn
from arraykit.cache import TensorFileCache
from arraykit.files import listing, paths
from tests.datasets import saved, write_tar
from tests.pipeline.test_sources import FILES, KINDS, PICTURES
from tests.pipelines import assert_same_batches, pipeline, samples, take
from tests.storages import BatchingStorage, MemoryStorage

STORAGES = {"local": None, "memory": MemoryStorage, "batching": BatchingStorage}


class Place:
    """A folder in some storage, which is filled from a local one."""

    def __init__(self, kind, folder):
        self.storage = STORAGES[kind] and STORAGES[kind]()
        self.root = "memory://bucket/data" if self.storage else str(folder)
        if self.storage:
            paths.register("memory", self.storage)

    def copy(self, local):
        if self.storage:
            found = (path for path in local.rglob("*") if path.is_file())
            self.storage.files = {f"{self.root}/{path.relative_to(local)}": path.read_bytes() for path in found}
        else:
            shutil.rmtree(self.root, ignore_errors=True)
            shutil.copytree(local, self.root)
        return self.root


@pytest.fixture(params=STORAGES)
def place(request, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(paths, "_storages", dict(paths._storages))
    return Place(request.param, tmp_path_factory.mktemp("place"))


def write_classes(root, files):
    for index, data in enumerate(files):
        (folder := root / ["a", "a.b", "a/c", ".hidden"][index % 4]).mkdir(exist_ok=True)
        (folder / (f"{index}.png" if index else "bare")).write_bytes(data)


def write_packed(root, files):
    KINDS["webdataset"][0](root, files)
    (root / "0.tgz").write_bytes(gzip.compress((root / "0.tar").read_bytes()))
    (root / "0.tar").unlink()


def write_indexed(root, files):
    write_tar(root / "a.tar", {"a.png": files[5]}, format=0)
    (root / "a.idx").write_text(f"v1.2 1\npng 512 {len(files[5])} a.png\n")


def write_arrays(root, files):
    savers = [np.save, np.savez, np.savez_compressed, lambda path, x: np.save(path, np.asfortranarray(x))]
    for index, picture in enumerate(PICTURES):
        savers[index % 4](root / f"{index:02}", picture)
    if files != FILES:
        (root / "03.npy").write_bytes(saved(PICTURES[3])[:200])


def window(x):
    return fn.flip(fn.slice(x, anchor=[3, 4], shape=[9, 20], axes=[0, 1]), axes=[0, 1])


def image(files):
    return fn.decoders.image(files)


READERS = {
    "folders": (write_classes, lambda root: image(fn.readers.file(root)[0])),
    "list": (KINDS["file"][0], lambda root: image(fn.readers.file(file_list=f"{root}/list.txt")[0])),
    "coco": (
        KINDS["coco"][0],
        lambda root: image(fn.readers.coco(f"{root}/instances.json", file_root=f"{root}/images")[0]),
    ),
    "shards": (KINDS["webdataset"][0], lambda root: image(fn.readers.webdataset(root))),
    "braces": (KINDS["webdataset"][0], lambda root: image(fn.readers.webdataset(root + "/{1,0}.tar"))),
    "packed": (write_packed, lambda root: image(fn.readers.webdataset(f"{root}/*.t??"))),
    "indexed": (write_indexed, lambda root: image(fn.readers.webdataset(root, index_paths=[root]))),
    "tfrecord": (KINDS["tfrecord"][0], lambda root: image(fn.readers.tfrecord(root)["image/encoded"])),
    "cifar10": (KINDS["cifar10"][0], fn.readers.cifar10),
    "caffe": KINDS["caffe"],
    "caffe2": KINDS["caffe2"],
    "mxnet": KINDS["mxnet"],
    "arrays": (write_arrays, lambda root: window(fn.readers.numpy(root))),
    "any arrays": (write_arrays, lambda root: window(fn.readers.array(root))),
    "external": (KINDS["file"][0], lambda root: fn.external_source([f"{root}/05.png"])[0]),
}


@pytest.mark.parametrize("reader", READERS)
def test_a_reader_gives_the_same_batches_and_errors(place, tmp_path, reader):
    def outcome(root):
        try:
            batches = list(pipeline("cpu", lambda: read(root)))
        except ak.SampleError as error:
            return str(error).replace(root, "")
        for batch in batches:
            batch.names[:] = [name.removeprefix(root) for name in batch.names]
        return batches

    write, read = READERS[reader]
    write(tmp_path, FILES)
    assert_same_batches(outcome(place.copy(tmp_path)), expected := outcome(str(tmp_path)))
    assert len(expected[0])
    write(tmp_path, [*FILES[:5], FILES[5][:90], *FILES[6:]])
    assert outcome(place.copy(tmp_path)) == outcome(str(tmp_path)) != ""
    unbatched = "packed", "tfrecord", "arrays", "any arrays", "external"
    if isinstance(place.storage, BatchingStorage) and reader not in unbatched:
        assert place.storage.requests


@pytest.mark.parametrize("reader", ["shards", "packed", "tfrecord", "cifar10", "caffe", "mxnet"])
def test_an_archive_that_changes_is_an_error(place, tmp_path, reader):
    write, read = READERS[reader]
    write(tmp_path, FILES)
    pipe = pipeline("cpu", lambda: read(place.copy(tmp_path)), exec_async=False).build()
    write(tmp_path, FILES[::-1])
    place.copy(tmp_path)
    with pytest.raises(ak.SampleError, match="it was changed or removed after it was opened"):
        pipe.run()


def test_a_cache_follows_the_versions_and_a_saved_pipeline_the_paths(place, tmp_path):
    def graph():
        return fn.cache(image(fn.readers.file(place.root)[0]), directory=tmp_path / "cache")

    (tmp_path / "data").mkdir()
    for index in range(2):
        (tmp_path / "data" / "a.png").write_bytes(FILES[index])
        place.copy(tmp_path / "data")
        pipe = pipeline("cpu", graph)
        assert np.array_equal(samples(pipe)[0][1], PICTURES[index])
    assert_same_batches(take(ak.Pipeline.deserialize(pipe.serialize()), 2), take(pipe, 2))


@pytest.mark.parametrize("reader", ["list", "coco", "indexed"])
def test_a_saved_pipeline_moves_there_with_its_lists(place, tmp_path, reader):
    write, read = READERS[reader]
    write(tmp_path, FILES)
    pipe = pipeline("cpu", lambda: read(str(tmp_path)))
    expected, stored, root = list(pipe), pipe.serialize(), place.copy(tmp_path)
    shutil.rmtree(tmp_path)
    moved = ak.Pipeline.deserialize(stored, file_root=f"{root}/images" if reader == "coco" else root)
    assert_same_batches(list(moved), expected)


def test_the_members_of_one_npz(place, tmp_path):
    np.savez(tmp_path / "all.npz", a=PICTURES[0], b=PICTURES[1])
    with zipfile.ZipFile(tmp_path / "all.npz", "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("c.npy", saved(PICTURES[2]))
    found = samples(pipeline("cpu", lambda: fn.readers.numpy(f"{place.copy(tmp_path)}/all.npz")))
    assert [name for name, _ in found] == list("abc") and np.array_equal([x for _, x in found], PICTURES[:3])


def test_a_listing_has_one_order(place, tmp_path):
    write_classes(tmp_path, FILES[:7])
    (tmp_path / "0.png").write_bytes(b"")
    found = listing.scan_folder(place.copy(tmp_path), bool)
    assert found.names == ["a/4.png", "a/bare", "a/c/2.png", "a/c/6.png", "a.b/1.png", "a.b/5.png", "0.png"]
    assert found.classes == ("a", "a.b", ".") and found.labels.tolist() == [0, 0, 0, 0, 1, 1, 2]


def test_a_wrong_path_is_named(place):
    for read in (READERS[reader][1] for reader in ("folders", "coco", "shards", "arrays")):
        with pytest.raises(FileNotFoundError, match="nowhere"):
            pipeline("cpu", lambda read=read: read(f"{place.root}/nowhere")).build()


def test_what_is_not_supported(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "_storages", dict(paths._storages))
    TensorFileCache(tmp_path).put("a", PICTURES[0])
    with pytest.raises(ak.SampleError, match="must be a file on this machine"):
        pipeline("cpu", lambda: fn.readers.numpy(Place("memory", None).copy(tmp_path))).build()
    with pytest.raises(FileNotFoundError, match="nothing:// is not supported; copy the files"):
        pipeline("cpu", lambda: READERS["folders"][1]("nothing://bucket")).build()
    with pytest.raises(ValueError, match="all its paths must be in one storage"):
        pipeline("cpu", lambda: fn.readers.webdataset(["memory://a.tar", "a.tar"]))
