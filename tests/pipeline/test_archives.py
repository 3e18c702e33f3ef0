"""No sample or label of an archive is lost or mistaken, and an archive that changes gives no garbage."""

import bz2
import gzip
import lzma
import os
import tarfile
import zlib

import numpy as np
import pytest

import arraykit as ak
from arraykit import fn
from arraykit.formats import npy_files, npy_windows
from arraykit.reading import patterns, unpacking
from tests.datasets import encoded, example, record, write_tar
from tests.pipelines import pipeline, samples


def flat(level, kind="PNG"):
    return encoded(np.full((8, 8), level, np.uint8), kind)


def shards(path, on_error="raise", **reader):
    return pipeline("cpu", lambda: fn.decoders.image(fn.readers.webdataset(path, **reader)), on_error=on_error)


def records(path, *arguments):
    return pipeline("cpu", lambda: fn.decoders.image(fn.readers.tfrecord(path, *arguments)["image/encoded"]))


def levels(pipe, output=0):
    return [int(image.max()) for _, image in samples(pipe, output)]


def labels(pipe):
    return [label for batch in pipe for label in batch.labels.tolist()]


def write_records(path, *examples):
    path.write_bytes(b"".join(record(example(each)) for each in examples))
    return path


def test_compressed_shards(tmp_path):
    packers = {"tar": bytes, "tar.gz": gzip.compress, "tgz": gzip.compress, "tar.bz2": bz2.compress}
    for level, (ending, pack) in enumerate((packers | {"tar.xz": lzma.compress}).items()):
        path = write_tar(tmp_path / f"{level}.{ending}", {"BZh.png": flat(level), "z.png": flat(level + 10)})
        path.write_bytes(pack(path.read_bytes()))
    (tmp_path / "0.tar.gz").write_bytes(gzip.compress((tmp_path / "0.tar").read_bytes()))
    assert levels(shards(tmp_path)) == [0, 10, 1, 11, 2, 12, 3, 13, 4, 14]
    (tmp_path / "5.tar.zst").write_bytes(b"\x28\xb5\x2f\xfd" + bytes(600))
    (tmp_path / "1.tar.gz").write_bytes((tmp_path / "1.tar.gz").read_bytes()[:30])
    with pytest.raises(ak.SampleError, match=r"1\.tar\.gz: it is cut off, or its gzip stream is damaged"):
        shards(tmp_path).build()
    assert len(levels(pipe := shards(tmp_path, "skip"))) == 8 and {"1.tar.gz", "5.tar.zst"} <= set(pipe.skipped)


@pytest.mark.parametrize("pack", [gzip.compress, zlib.compress])
def test_compressed_records(tmp_path, pack):
    path = write_records(tmp_path / "a", *({"image/encoded": [flat(n)], "filler": [bytes(2**10)]} for n in range(3)))
    path.write_bytes(pack(path.read_bytes()))
    assert levels(records(tmp_path)) == [0, 1, 2]


def test_unpacking_spares_the_disk(tmp_path, monkeypatch):
    (tmp_path / "a.tgz").write_bytes(gzip.compress(write_tar(tmp_path / "b", {"a.png": flat(1)}).read_bytes()))
    monkeypatch.setattr(unpacking, "_SPARED_BYTES", 2**62)
    with pytest.raises(OSError, match=r"a\.tgz is compressed, and .* has no room left.*TMPDIR"):
        shards(tmp_path).build()


def test_patterns_of_shards(tmp_path):
    for number in range(12):
        write_tar(tmp_path / f"s-{number:03}.tar", {"a.png": flat(number)})
    assert levels(shards(tmp_path / "s-{008..011}.tar")) == [8, 9, 10, 11]
    assert levels(shards([tmp_path / "s-00{3,1}.tar", tmp_path / "s-01*.tar"])) == [3, 1, 10, 11]
    assert levels(shards(write_tar(tmp_path / "{1..2}.tar", {"a.png": flat(5)}))) == [5]
    assert patterns.expanded("", "{9..10}-{1..0}") == ["9-1", "9-0", "10-1", "10-0"]
    with pytest.raises(FileNotFoundError, match=r"there is no file .*s-012\.tar"):
        shards(tmp_path / "s-{010..012}.tar").build()
    with pytest.raises(ValueError, match="names 1,000,000,000,000 files, and the limit is"):
        shards(tmp_path / "s-{1..1000000}{1..1000000}.tar")


NAMINGS = {
    "numbered": ["cat.0.jpg", "cat.1.jpg", "dog.0.jpg", "dog.1.jpg"],
    "one family": ["cat.0.png", "cat.1.png", "cat.2.png"],
    "dates": ["2020.01.05_1.30.png", "2020.01.06_1.30.png", "plain.png"],
    "people": ["john.smith.png", "john.doe.png", "jane.roe.png"],
    "hashes": ["a_jpg.rf.e1.jpg", "a_jpg.rf.7f.jpg", "b_jpg.rf.c3.jpg", "c_jpg.rf.d4.jpg"],
    "other formats": ["a.gif", "b.png", "c.jp2"],
}


@pytest.mark.parametrize("naming", NAMINGS)
@pytest.mark.parametrize("beside", [[], [".cls"], [".cls", ".mask.png", ".meta.json"], [".cls", "_mask.png"]])
def test_every_image_is_a_sample(tmp_path, naming, beside):
    members = {}
    for level, name in enumerate(NAMINGS[naming]):
        members[name] = flat(level)
        members |= {name.rpartition(".")[0] + end: flat(99) if "png" in end else b"%d" % level for end in beside}
    pipe, expected = shards(write_tar(tmp_path / "a.tar", members)), list(range(len(NAMINGS[naming])))
    assert levels(pipe) == expected and (not beside or labels(pipe) == expected)


@pytest.mark.parametrize(
    ("image", "other"),
    [
        (".png", ".mask.png"), (".png", ".seg.jpg"), (".png", ".0.png"), (".rgb.png", ".depth.png"),
        (".webp", ".png"), (".image.png", ".png"), ("_image.png", "_mask.png"), (".png", ".thumb.jpg"),
    ],
)  # fmt: skip
def test_a_mask_is_never_the_image(tmp_path, image, other):
    members = {f"{key}{end}": flat(level) for key in "xy" for end, level in ((other, 99), (image, 1))}
    assert levels(shards(write_tar(tmp_path / "a.tar", members))) == [1, 1]


@pytest.mark.parametrize(
    ("image", "mask"), [("a/images/{}.png", "a/masks/{}_mask.png"), ("JPEGImages/{}.png", "SegmentationClass/{}.png")]
)
def test_masks_in_a_folder_of_their_own(tmp_path, image, mask):
    members = {name.format(key): flat(level) for name, level in ((mask, 99), (image, 1)) for key in "xy"}
    assert levels(shards(write_tar(tmp_path / "a.tar", members))) == [1, 1]


def test_images_that_cannot_be_told_apart(tmp_path):
    path = write_tar(tmp_path / "a.tar", {f"{k}.{side}.png": flat(n) for k in "xy" for n, side in enumerate("ab")})
    with pytest.raises(ValueError, match=r"cannot tell whether one of a sample's \['a.png', 'b.png'\] is the image"):
        shards(path).build()
    assert levels(shards(path, ext=["b.png"])) == [1, 1] and levels(shards(path, split="last_dot")) == [0, 1, 0, 1]
    write_tar(path, {f"{n}.png": flat(1) for n in range(101)} | {"100.final.png": flat(2)})
    with pytest.raises(ak.SampleError, match=r"its final\.png would be lost"):
        shards(path).build()


def test_links_and_files_with_no_extension(tmp_path):
    path = write_tar(tmp_path / "a.tar", {"README": b"text", "d/a.png": flat(1), "d/b": flat(2)})

    def add_link(name, target):
        with tarfile.open(path, "a") as archive:
            (link := tarfile.TarInfo(name)).type, link.linkname = tarfile.SYMTYPE, target
            archive.addfile(link)

    add_link("e/c.png", "../d/a.png")
    assert levels(shards(path)) == [1, 2, 1]
    add_link("f.png", "/elsewhere.png")
    with pytest.raises(ak.SampleError, match=r"f\.png: it is a link to /elsewhere\.png, which is not in the archive"):
        shards(path).build()


@pytest.mark.parametrize(("image", "mask"), [("jpg", "png"), ("png", "mask.png"), ("rgb.png", "seg.png")])
def test_two_readers_of_one_shard(tmp_path, image, mask):
    files = {mask: flat, image: lambda n: flat(10 * n), "cls": lambda n: b"%d" % n}
    path = write_tar(tmp_path / "a.tar", {f"s{n}.{end}": make(n) for n in range(6) for end, make in files.items()})

    def graph():
        images = fn.readers.webdataset(path, ext=[image], random_shuffle=True)
        return fn.cache(fn.decoders.mask(fn.readers.webdataset(path, ext=[mask]))), fn.decoders.image(images)

    pipe = pipeline("cpu", graph)
    for batches in (list(pipe), list(pipe), list(ak.Pipeline.deserialize(pipe.serialize()))):
        assert levels(batches) == labels(batches) == [level // 10 for level in levels(batches, 1)]
        assert sorted(labels(batches)) == list(range(6)) and batches[0].names[0].endswith(image)


def test_two_readers_of_one_file_of_records(tmp_path):
    path = write_records(tmp_path / "a", {"image/encoded": [flat(9)], "image/mask": [flat(2)]})

    def graph():
        images, masks = fn.readers.tfrecord(path), fn.readers.tfrecord(path, {"image/encoded": "image/mask"})
        return fn.decoders.image(images["image/encoded"]), fn.decoders.mask(masks["image/encoded"])

    assert [levels(pipeline("cpu", graph), output) for output in (0, 1)] == [[9], [2]]


def test_a_shards_target_never_becomes_minus_one(tmp_path):
    path = tmp_path / "a.tar"
    for text in (b"20.5", b"cat", b"1 2", b""):
        write_tar(path, {"a.png": flat(0), "a.cls": text, "a.id": b"7"})
        with pytest.raises(ak.SampleError, match=r"its cls must be an integer.*label=None"):
            labels(shards(path))
    assert labels(shards(path, label=None)) == [-1] and labels(shards(path, label="id")) == [7]
    write_tar(path, {"a.png": flat(0), "a.cls": b"\xef\xbb\xbf3.0\r\n", "b.png": flat(0)})
    assert labels(shards(path, "skip", ext=["png"])) == [3, 3]


def test_a_records_target_never_becomes_minus_one(tmp_path):
    image, label = {"image/encoded": [flat(0)]}, "image/class/label"
    for examples, message in (
        ([image | {label: [20.5]}], "no feature 'image/class/label' of int values"),
        ([image | {label: [1, 2]}], "it has 2 labels"),
        ([image, image | {label: [1]}], "#0: it has no feature 'image/class/label'"),
        ([image | {"label": [4]}], "its 'label' looks like its label"),
    ):
        with pytest.raises(ak.SampleError, match=message):
            labels(records(write_records(tmp_path / "a", *examples)))
    assert labels(records(tmp_path, {label: "label"})) == [4]
    (batch,) = records(write_records(tmp_path / "a", image | {label: [1, 2]}), {label: ""}, [label])
    assert batch.components[label][0].tolist() == [1, 2]


def write_npz(path, level, save=np.savez):
    with open(path, "wb") as file:
        save(file, a=np.full((8, 8), level, np.uint8), b=np.full((8, 8), level, np.uint8))


CHANGING = {
    "a.tar": (
        lambda path, level: write_tar(path, {f"{n}.bmp": flat(level, "BMP") for n in range(2)}),
        lambda path: fn.decoders.image(fn.readers.webdataset(path)),
    ),
    "a.tfrecord": (
        lambda path, level: write_records(path, *[{"image/encoded": [flat(level, "BMP")]}] * 2),
        lambda path: fn.decoders.image(fn.readers.tfrecord(path)["image/encoded"]),
    ),
    "data_batch_1.bin": (lambda path, level: path.write_bytes(bytes([level]) * 3073 * 2), fn.readers.cifar10),
    "a.npz": (write_npz, fn.readers.numpy),
    "packed.npz": (lambda path, level: write_npz(path, level, np.savez_compressed), fn.readers.numpy),
}


@pytest.mark.parametrize("name", CHANGING)
@pytest.mark.parametrize("in_place", [True, False])
def test_an_archive_that_changes(tmp_path, name, in_place):
    """The new one has the size and the time of writing of the old."""
    (write, read), path = CHANGING[name], tmp_path / name

    def make():
        return pipeline("cpu", lambda: fn.cache(read(path), directory=tmp_path / "cache"), exec_pipelined=False)

    write(path, 1)
    running, before = make().build(), path.stat()
    path.chmod(0o600)
    assert levels(running) == [1, 1]
    path.chmod(before.st_mode)
    write(new := path if in_place else tmp_path / "new", 2)
    os.utime(new, ns=(before.st_atime_ns, before.st_mtime_ns))
    new.replace(path)
    with pytest.raises(ak.SampleError, match=f"{name}: it was changed or removed after it was opened"):
        levels(running)
    assert levels(make()) == [2, 2]


def test_an_array_that_changes_between_its_header_and_its_elements(tmp_path):
    np.save(path := str(tmp_path / "a.npy"), np.ones(4, "f4"))
    file = npy_files.open_array(path, "")
    np.save(path, np.ones(8, "f8"))
    with pytest.raises(ak.SampleError, match="it was changed"):
        npy_windows.read_window(file, npy_windows.NpyWindow(np.zeros(1, int), np.zeros(1, bool)), np.empty(4, "f4"))


@pytest.mark.parametrize("order", "CF")
def test_the_checksum_of_a_member_that_is_read_whole(tmp_path, order):
    np.savez(path := tmp_path / "a.npz", a=(values := np.arange(6000, dtype=">f8").reshape(20, -1).copy(order)))

    def read():
        return samples(pipeline("cpu", lambda: fn.flip(fn.readers.numpy(path), axes=[1], probability=1)))[0][1]

    assert np.array_equal(read(), values[:, ::-1])
    path.write_bytes((data := path.read_bytes())[:30_000] + b"?" + data[30_001:])
    with pytest.raises(ak.SampleError, match="the checksum of its member is wrong"):
        read()


def test_a_folder_of_both_kinds_of_array(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
    np.save(tmp_path / "a" / "1.npy", np.full(2, 2459000.5 + 1e-7))
    np.savez(tmp_path / "a" / "1.npz", np.full(2, 2459000.5 + 1e-7))
    np.savez(tmp_path / "b" / "2.npz", np.full(2, 1e-300))
    (batch,) = pipeline("cpu", lambda: fn.readers.numpy(tmp_path, classes=["b", "c", "a"]))
    assert batch.outputs[0][:, 0].tolist() == [2459000.5 + 1e-7, 1e-300] and batch.labels.tolist() == [2, 0]
