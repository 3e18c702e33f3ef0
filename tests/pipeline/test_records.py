"""What is particular to WebDataset, TFRecord and CIFAR-10."""

import os
import pickle
import shutil
import struct
import subprocess
import tarfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import arraykit as ak
from arraykit import fn, types
from arraykit.kernels.cpu.crc import crc32c
from arraykit.reading import archives, tar_files
from tests import datasets
from tests.datasets import checksummed, encoded, example, pictures, record, write_tar
from tests.pipelines import pipeline, samples

PICTURES = pictures(4)
FILES = [encoded(picture) for picture in PICTURES]
MEMBERS = {f"s{i}.{ext}": data for i in range(4) for ext, data in (("cls", b"%d" % i), ("png", FILES[i]))}
RECORDS = [record(example({"image/encoded": [FILES[i]], "image/class/label": [i]})) for i in range(4)]
PARTIAL = {"last_batch_policy": types.LAST_BATCH_PARTIAL}


def from_tar(path, on_error="raise", **reader):
    return pipeline(
        "cpu", lambda: fn.decoders.image(fn.readers.webdataset(path, **reader | PARTIAL)), on_error=on_error
    )


def from_records(path, *arguments, on_error="raise"):
    def graph():
        return fn.decoders.image(fn.readers.tfrecord(path, *arguments, **PARTIAL)["image/encoded"])

    return pipeline("cpu", graph, on_error=on_error)


def assert_has(pipe, expected):
    (batch,) = pipe
    assert batch.labels.tolist() == expected and (batch.outputs[0] == np.stack([PICTURES[i] for i in expected])).all()
    return batch


def test_shards_of_webdatasets_own_writer(tmp_path):
    webdataset = pytest.importorskip("webdataset")
    with webdataset.ShardWriter(str(tmp_path / "%02d.tar"), maxcount=3, verbose=0) as writer:
        for i, picture in enumerate(PICTURES):
            writer.write({"__key__": f"a.b/é{i}", "png": picture, "cls": i, "notes.json": {"i": i}})
    batch = assert_has(pipe := from_tar(tmp_path), [0, 1, 2, 3])
    assert batch.names == [f"0{i // 3}.tar/a.b/é{i}.png" for i in range(4)]
    assert [bytes(data) for data in batch.components["notes.json"]] == [b'{"i": %d}' % i for i in range(4)]
    assert [[bytes(data) for data in column][:1] for column in pipe.get_ascii_datas()] == [[b"0"], [b'{"i": 0}']]


@pytest.mark.parametrize("form", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_members_are_those_that_tarfile_finds(tmp_path, form):
    names = ["a.x", "ü/b c.x", "d" * 90 + "/" + "e" * 90 + ".x", *["f" * 300] * (form != tarfile.USTAR_FORMAT)]
    path = write_tar(
        tmp_path / "a.tar", {name: bytes(512 * i) + b"1" * (i % 2) for i, name in enumerate(names)}, format=form
    )
    with tarfile.open(path) as archive:
        expected = [(member.name, member.offset_data, member.size) for member in archive]
    assert list(tar_files.scan(archives.Archive(str(path)))) == expected


@pytest.mark.skipif(not shutil.which("tar"), reason="needs tar")
def test_a_folder_as_tar_packs_it(tmp_path):
    """Out of order, with folders, a hard link and macOS's litter."""
    (folder := tmp_path / "data").mkdir()
    for name, data in (MEMBERS | {"._s0.png": b"junk", "README": b"", "s4.cls": b"1\r\n"}).items():
        (folder / name).write_bytes(data)
    os.link(folder / "s1.png", folder / "s4.PNG")
    names = sorted(os.listdir(folder), key=lambda name: name.lower()[::-1])
    subprocess.run(["tar", "cf", "../a.tar", "--no-recursion", ".", *(f"./{n}" for n in names)], cwd=folder, check=True)
    found = samples(batches := list(from_tar(tmp_path / "a.tar")))
    assert [label for batch in batches for label in batch.labels] == [0, 1, 2, 3, 1]
    assert found[4][0] == "a.tar/s4.PNG" and (found[4][1] == PICTURES[1]).all()


def test_index_files_of_dalis_tool(tmp_path):
    wds2idx = pytest.importorskip("wds2idx")
    path = write_tar(tmp_path / "a.tar", {f"a b/{name}": data for name, data in MEMBERS.items()})
    (tmp_path / "index").mkdir()
    with wds2idx.IndexCreator(str(path), str(tmp_path / "index" / "a.idx"), verbose=False) as creator:
        creator.create_index()
    assert assert_has(from_tar(path, index_paths=tmp_path / "index"), [0, 1, 2, 3]).names[0] == "a.tar/a b/s0.png"
    write_tar(path, {f"a b/{name}": data for name, data in MEMBERS.items()} | {"added.png": FILES[0]})
    with pytest.raises(ValueError, match=r"a\.idx is not the index of"):
        from_tar(path, index_paths=tmp_path / "index").build()
    write_tar(path, {"first.txt": b"new"} | MEMBERS)
    with pytest.raises(ValueError, match=r"a\.idx is not the index of .*a\.tar"):
        from_tar(path, index_paths=tmp_path / "index").build()
    with pytest.raises(ValueError, match="a file for each of the 2 archives"):
        from_tar([path, path], index_paths=tmp_path / "index").build()


@pytest.mark.parametrize("ext", [None, [{"PNG", "cls"}], ["jpg;png", "cls"]])
def test_a_missing_component(tmp_path, ext):
    path = write_tar(tmp_path / "a.tar", {name: data for name, data in MEMBERS.items() if name != "s2.cls"})
    with pytest.raises(ak.SampleError, match=r"a\.tar/s2\.png: its sample has png but no cls"):
        from_tar(path, ext=ext).build()
    assert_has(from_tar(path, ext=ext, missing_components_behavior=types.MISSING_COMPONENT_SKIP), [0, 1, 3])
    (batch,) = from_tar(path, ext=ext, missing_components_behavior=types.MISSING_COMPONENT_EMPTY)
    assert [bytes(data) for data in batch.components["cls"]] == [b"0", b"1", b"", b"3"] and batch.labels[2] == -1


def test_files_that_are_no_samples(tmp_path):
    path = write_tar(tmp_path / "a.tar", {"README.txt": b"", "a.png": FILES[0]})
    with pytest.raises(ak.SampleError, match=r"README\.txt: its sample has txt but no image"):
        from_tar(path).build()
    assert next(iter(from_tar(path, "skip"))).names == ["a.tar/a.png"]
    write_tar(path, {f"cat.{number}.png": FILES[0] for number in range(101)})
    with pytest.raises(ValueError, match=r"101 files such as cat\.0\.png are one sample"):
        from_tar(path, split="first_dot").build()


def test_rocals_way_to_read_a_webdataset(tmp_path):
    pytest.importorskip("torch")
    from arraykit.plugin.pytorch import ROCALClassificationIterator

    write_tar(tmp_path / "a.tar", {"1.jpg": encoded(PICTURES[0], "JPEG"), "1.cls": b"42", "1.big": bytes(40_000)})
    with ak.Pipeline(1, rocal_cpu=True) as pipe:
        files = fn.readers.webdataset(path=f"{tmp_path}/", ext=[{"JPEG", "cls"}], index_paths="")
        pipe.set_outputs(fn.decoders.image(files, file_root=tmp_path, index_path="", shard_id=0, num_shards=1))
    [([images], [[label]])] = ROCALClassificationIterator(pipe)
    assert images.shape == (1, 32, 32, 3) and label.dtype == np.uint8 and bytes(label) == b"42"


def _claiming(data, at, size):
    (info := tarfile.TarInfo("s2.png")).size = size
    return data[:at] + info.tobuf(tarfile.GNU_FORMAT) + data[at + 512 :]


@pytest.mark.parametrize(
    ("damage", "message", "left"),
    [
        (lambda data, at: data[: at + 600], r"a\.tar/s2\.png: it claims .* cut off", [0, 1]),
        (lambda data, at: data[: at - 1024], r"a\.tar:byte \d+: it is cut off, after s1\.png", [0, 1]),
        (lambda data, at: data[:at] + b"x" + data[at + 1 :], r"checksum is wrong, after s2\.cls", [0, 1, 3]),
        (lambda data, at: data[:at] + bytes(512) + data[at + 512 :], "zeros that are not its end", [0, 1, 3]),
        (lambda data, at: _claiming(data, at, 2**60), r"s2\.png: it claims 1,152,", [0, 1, 3]),
    ],
)
def test_a_damaged_tar(tmp_path, damage, message, left):
    path = write_tar(tmp_path / "a.tar", MEMBERS)
    path.write_bytes(damage(data := path.read_bytes(), data.index(b"s2.png")))
    with pytest.raises(ak.SampleError, match=message):
        from_tar(path).build()
    assert_has(pipe := from_tar(path, "skip"), left)
    assert pipe.skipped[0].startswith("a.tar")


@pytest.mark.parametrize("read", [from_tar, from_records, lambda root, **more: cifar(root / "a.tar", **more)])
@pytest.mark.parametrize(("data", "message"), [(b"\x28\xb5\x2f\xfd", "zstd"), (FILES[0], "is not a")])
def test_a_file_of_another_kind(tmp_path, read, data, message):
    (tmp_path / "a.tar").write_bytes(data)
    with pytest.raises(ak.SampleError, match=f"a.tar: .*{message}"):
        read(tmp_path, on_error="skip").build()


def test_many_archives_hold_few_descriptors_and_none_in_the_end(tmp_path):
    for number in range(100):
        write_tar(tmp_path / f"{number:03}.tar", {"a.png": FILES[0]})
    before = len(os.listdir("/dev/fd"))
    pipe = from_tar(tmp_path)
    assert len(samples(pipe)) == 100 and len(os.listdir("/dev/fd")) - before < 70
    pipe.close()
    assert len(os.listdir("/dev/fd")) <= before


@given(st.binary(max_size=100))
def test_crc32c(data):
    assert crc32c(data) == datasets.crc32c(data) and crc32c(b"123456789") == 0xE3069283


def test_records_of_another_writer_with_its_own_keys(tmp_path):
    tfrecord = pytest.importorskip("tfrecord")
    writer = tfrecord.TFRecordWriter(str(tmp_path / "train.tfrecord"))
    for i, data in enumerate(FILES):
        writer.write({"x": (data, "byte"), "y": (i, "int"), "n": (b"%d.png" % i, "byte"), "w": ([0.5, i], "float")})
    writer.close()
    (tmp_path / "dataset_info.json").write_text("{}")
    keys = {"image/encoded": "x", "image/class/label": "y", "image/filename": "n"}
    batch = assert_has(pipe := from_records(tmp_path, keys, dict.fromkeys([*keys, "w", "absent"])), [0, 1, 2, 3])
    assert batch.names[1] == "train.tfrecord#1/1.png" and pipe.get_image_name(10) == b"0.png1.png"
    assert batch.components["w"][3].tolist() == [0.5, 3] and not batch.components["absent"][0].size
    assert_has(ak.Pipeline.deserialize(pipe.serialize()), [0, 1, 2, 3])
    with pytest.raises(ak.SampleError, match=r"#0: it has no feature 'image/encoded' .* \['n', 'w', 'x', 'y'\]"):
        from_records(tmp_path).run()


def test_records_of_boxes(tmp_path):
    sides = {"xmin": [0.25, 0.0], "ymin": [0.5, 0.0], "xmax": [0.75, 1.0], "ymax": [1.0, 0.25]}
    boxes = {f"image/object/bbox/{side}": values for side, values in sides.items()}
    image = {"image/encoded": [FILES[0]], "image/source_id": [b"17"]}
    labelled = image | boxes | {"image/object/class/label": [5, 6]}
    only_classified = image | {"image/class/label": [7], "image/object/class/label": []}
    in_pixels = labelled | {"image/object/bbox/xmax": [20.0, 30.0]}
    examples = [labelled, image, image | boxes, image, only_classified, image, in_pixels]
    (tmp_path / "a").write_bytes(b"".join(record(example(each)) for each in examples))

    def graph():
        x = fn.decoders.image(fn.readers.tfrecord(tmp_path, reader_type=1)["image/encoded"], path=tmp_path)
        return fn.resize(x, resize_width=8, resize_height=16)

    batch = next(batches := iter(pipeline("cpu", graph, 2)))
    assert [each.tolist() for each in batch.boxes] == [[[2, 8, 6, 16], [0, 0, 8, 4]], []]
    assert batch.box_labels[0].tolist() == [5, 6] and batch.image_ids.tolist() == [17, 17]
    with pytest.raises(ak.SampleError, match=r"a#2: it has no feature 'image/class/label'"):
        next(batches)
    assert next(batches).boxes[0].shape == (0, 4)
    with pytest.raises(ak.SampleError, match=r"a#6: its boxes must be shares .* at 30"):
        next(batches)


@pytest.mark.parametrize(
    ("third", "message", "left"),
    [
        (RECORDS[2][:-9], "it claims .* cut off", {0, 1}),
        (RECORDS[2][:5], "the file is cut off", {0, 1}),
        (b"\1" + RECORDS[2][1:] + RECORDS[3], "the checksum of its length is wrong", {0, 1}),
        (checksummed(struct.pack("<Q", 2**62)) + RECORDS[3], "it claims 4,611,.* the limit", {0, 1}),
        (RECORDS[2][:99] + b"?" + RECORDS[2][100:] + RECORDS[3], "the checksum of its data is wrong", {0, 1, 3}),
        (record(b"\xff" * 9) + RECORDS[3], "it is not a tf.train.Example", {0, 1, 3}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_record(tmp_path, third, message, left):
    (tmp_path / "a").write_bytes(RECORDS[0] + RECORDS[1] + third)
    with pytest.raises(ak.SampleError, match=f"a#2: {message}"):
        from_records(tmp_path).run()
    (batch,) = pipe = from_records(tmp_path, on_error="skip")
    assert set(batch.labels.tolist()) == left and pipe.skipped == ["a#2"]


def cifar(root, on_error="raise", **reader):
    return pipeline("cpu", lambda: fn.readers.cifar10(root, **reader | PARTIAL), on_error=on_error)


@pytest.fixture
def batches(tmp_path):
    data = b"".join(bytes([i]) + picture.transpose(2, 0, 1).tobytes() for i, picture in enumerate(PICTURES))
    for name, content in {"data_batch_1.bin": data, "test_batch.bin": data[3073:], "batches.meta.txt": b"cat"}.items():
        (tmp_path / name).write_bytes(content)
    return tmp_path


def test_cifars_colours_and_its_test_set(batches):
    rgb, grey = np.stack(PICTURES), np.stack([Image.fromarray(picture).convert("L") for picture in PICTURES])
    forms = {types.RGB_PLANAR: rgb.transpose(0, 3, 1, 2), types.BGR: rgb[..., ::-1], types.GRAY: grey[..., None]}
    for form, expected in forms.items():
        assert np.array_equal(cifar(batches, image_type=form).run()[0].array, expected)
    assert_has(pipe := cifar(batches, image_type=types.RGB, filename_prefix="test_batch"), [1, 2, 3])
    assert pipe.classes[3] == "cat"


def test_cifar_cut_off_or_pickled(batches):
    os.truncate(batches / "data_batch_1.bin", 3 * 3073 + 100)
    with pytest.raises(ak.SampleError, match=r"data_batch_1\.bin#3: it is cut off, with 100 of 3,073 bytes"):
        cifar(batches).build()
    assert_has(cifar(batches, "skip", image_type=types.RGB), [0, 1, 2])
    (batches / "data_batch_0").write_bytes(pickle.dumps({"labels": []}, 2))
    with pytest.raises(ak.SampleError, match="data_batch_0: it is of the Python version"):
        cifar(batches).build()
