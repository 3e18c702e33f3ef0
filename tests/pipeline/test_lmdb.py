"""Caffe's and Caffe2's LMDB databases."""

import os
import subprocess
import sys

import lmdb
import numpy as np
import pytest

import arraykit as ak
from arraykit import fn
from arraykit.formats import libraries
from arraykit.reading import remembering
from tests.arrays import host
from tests.datasets import encoded
from tests.pipelines import assert_same_batches, photo, pipeline, samples
from tests.plugin.test_iterators import plugin
from tests.record_files import annotated, datum, tensor, tensors, write_lmdb

RGB = np.asarray(photo(40, 20))
GREY = np.asarray(photo(40, 20).convert("L"))
PNG = encoded(RGB)
ONE = tensor(np.int32([1]))


def reading(path, kind="caffe", decoder=fn.decoders.image, device="cpu", settings=(), **reader):
    return pipeline(device, lambda: decoder(getattr(fn.readers, kind)(path, **reader)[0]), **dict(settings))


def images(pipe):
    return [image for _, image in samples(pipe)]


def planes(pixels):
    return np.ascontiguousarray(pixels.transpose(2, 0, 1))


def test_every_form_of_datum_gives_the_same_picture(device, tmp_path):
    values = [datum(PNG, 7), datum(PNG, -2, flag=False), datum(planes(RGB[..., ::-1]), 0), datum(GREY[None], 3)]
    (batch,) = reading(write_lmdb(tmp_path / "db", values), device=device)
    assert np.array_equal(host(batch.outputs[0]), [RGB, RGB, RGB, np.dstack([GREY] * 3)])
    assert host(batch.labels).tolist() == [7, -2, 0, 3] and batch.names[2] == "data.mdb#2/00000002_x.png"


def test_raw_pixels_go_through_every_decoder_as_a_file_does(tmp_path):
    def decoder(files):
        crop = fn.decoders.image_random_crop(files, output_type=ak.types.BGR)
        return crop, fn.decoders.image(files, output_type=ak.types.GRAY), fn.decoders.image(files, bands=[2, 2, 0])

    raw = reading(write_lmdb(tmp_path / "raw", [datum(planes(RGB), 1)] * 3), decoder=decoder, raw="rgb")
    assert_same_batches(list(raw), list(reading(write_lmdb(tmp_path / "png", [datum(PNG, 1)] * 3), decoder=decoder)))


@pytest.mark.parametrize("kind", ["caffe", "caffe2"])
def test_floats_are_arrays(tmp_path, kind):
    values = np.random.default_rng(0).normal(size=(2, 5, 3, 4)).astype(np.float32)
    path = write_lmdb(tmp_path / "db", [datum(x, 1) if kind == "caffe" else tensors(tensor(x), ONE) for x in values])
    assert np.array_equal(images(reading(path, kind, fn.decoders.numpy, raw="array")), values)
    with pytest.raises(ak.SampleError, match=r'#0: it holds float32 of shape \(5, 3, 4\).*raw="array"'):
        reading(path, kind).run()


def test_floats_beside_an_image_are_a_component(tmp_path):
    (batch,) = reading(write_lmdb(tmp_path / "db", [datum(PNG, 1, floats=[0.5, 2])]))
    assert batch.components["float_data"][0].tolist() == [0.5, 2]


def test_every_form_of_tensor_gives_the_same_picture(tmp_path):
    bgr = np.ascontiguousarray(RGB[..., ::-1])
    forms = tensor(PNG), tensor(PNG, kind=3), tensor(bgr), tensor(planes(bgr)), tensor(bgr, kind=6), tensor(GREY)
    pipe = reading(write_lmdb(tmp_path / "db", [tensors(form, ONE) for form in forms]), "caffe2")
    assert np.array_equal(images(pipe), [RGB] * 5 + [np.dstack([GREY] * 3)])


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        (np.int64([2**40]), np.int64(2**40)),
        (np.float32([2]), np.float32(2)),
        (np.int32([1, -3]), np.int64([1, -3])),
        (np.float16([0.5, 3]), np.float16([0.5, 3])),
    ],
)
def test_labels_of_caffe2_keep_their_kind(tmp_path, label, expected):
    value = tensors(tensor(PNG), tensor(label), tensor(np.float32([[1, 2]])), tensor(b"cat"))
    (batch,) = reading(write_lmdb(tmp_path / "db", [value] * 2), "caffe2")
    assert batch.labels.dtype == expected.dtype and np.array_equal(batch.labels, [expected] * 2)
    assert batch.components["2"][0].tolist() == [[1, 2]] and batch.components["3"] == [[b"cat"]] * 2


BOXES = {
    "ssd": ("caffe", annotated(PNG, {3: [[(0.25, 0, 0.5, 0.5)]], 5: [[(0, 0.25, 1, 1), {6: 1}]]}), annotated(PNG, {})),
    "rocAL's caffe": (
        "caffe",
        annotated(planes(RGB), {0: [[(10, 0, 10, 10), {5: 3}], [(0, 5, 40, 15), {5: 5}]]}),
        annotated(PNG, {0: []}),
    ),
    "caffe2": (
        "caffe2",
        tensors(tensor(PNG), tensor(np.int32([3, 5])), tensor(np.int32([[0, 10, 10, 10], [5, 0, 15, 40]]))),
        tensors(tensor(PNG), tensor(np.int32([])), tensor(np.int32([]))),
    ),
    "rocAL's caffe2": (
        "caffe2",
        tensors(tensor(PNG), tensor(np.int32([3, 5])), tensor(np.int32([]), dims=[10, 0, 10, 10, 0, 5, 40, 15])),
        tensors(tensor(PNG), ONE, tensor(np.int32([]), dims=[])),
    ),
}


def detecting(folder, form):
    def graph():
        files, boxes, labels = getattr(fn.readers, kind)(folder, bbox=True)
        return fn.flip(fn.decoders.image(files, path=folder), horizontal=1), boxes, labels

    kind, *values = BOXES[form]
    write_lmdb(folder, values)
    return pipeline("cpu", graph)


@pytest.mark.parametrize("form", BOXES)
def test_boxes_follow_the_image(tmp_path, form):
    (batch,) = pipe = detecting(tmp_path / "db", form)
    assert [each.tolist() for each in batch.boxes] == [[[20, 0, 30, 10], [0, 5, 40, 20]], []]
    assert batch.outputs[2].tolist() == [[3, 5], [0, 0]] and batch.crowds[0].tolist() == [False, form == "ssd"]
    assert np.array_equal(batch.outputs[1][0], batch.boxes[0]) and pipe._reader.endswith("ReaderDetection")


@pytest.mark.slow
def test_the_torch_iterator_pads_the_boxes(tmp_path):
    ((_, boxes, labels),) = plugin("pytorch").ROCALClassificationIterator(detecting(tmp_path / "db", "ssd"))
    assert boxes.tolist() == [[[20, 0, 30, 10], [0, 5, 40, 20]], [[0] * 4] * 2]
    assert labels.tolist() == [[[3], [5]], [[0], [0]]]


@pytest.mark.parametrize(
    ("kind", "bbox", "problems"),
    [
        ("caffe", False, {
            b"\xff\xff": "not a Datum", b"": "not a Datum", tensors(tensor(PNG), ONE): "readers.caffe2",
            datum(planes(RGB), 1).replace(b"\x10\x14", b"\x10\x15", 1): "claims the shape (3, 21, 40), but has 2,400",
        }),
        ("caffe", True, {
            datum(PNG, 1): "has no boxes", annotated(PNG, {1: [[(1, 2, 30, 4)]]}): "got a side at 30",
            annotated(PNG, {1: [[(0, 0, np.nan, 1)]]}): "must be finite",
        }),
        ("caffe2", False, {
            datum(PNG, 1): "need fn.readers.caffe", tensors(tensor(PNG) + tensor(PNG)): "it has 2 images",
            tensors(tensor(PNG), tensor(np.int32([1]), kind=11)): "data type 11",
        }),
        ("caffe2", True, {
            tensors(tensor(PNG), ONE): "boxes are the third",
            tensors(tensor(PNG), ONE, tensor(np.int32([1] * 8))): "8 numbers and 1 labels",
            tensors(tensor(PNG), ONE, tensor(np.float32([1] * 4))): "must be int32",
        }),
    ],
)  # fmt: skip
def test_a_bad_record_is_explained(tmp_path, kind, bbox, problems):
    batches = iter(reading(write_lmdb(tmp_path / "db", list(problems)), kind, settings={"batch_size": 1}, bbox=bbox))
    for number, problem in enumerate(problems.values()):
        with pytest.raises(ak.SampleError) as caught:
            next(batches)
        assert problem in caught.value.problem and caught.value.path == f"{tmp_path}/db/data.mdb#{number}"


def test_any_tree_gives_the_values_that_lmdb_gives(tmp_path):
    """Small and large values, binary keys, and pages that later transactions have freed and used again."""
    rng = np.random.default_rng(0)
    with lmdb.open(str(tmp_path / "one file"), 1 << 28, subdir=False, sync=False) as database:
        for _ in range(4):
            with database.begin(write=True) as to:
                for key in rng.integers(0, 400, 150).tolist():
                    size = rng.choice([1, 99, 2100, 9000])
                    to.put(key.to_bytes(2, "big"), datum(rng.integers(0, 256, (1, 1, size), np.uint8), key))
                to.delete(int(rng.integers(400)).to_bytes(2, "big"))
        with database.begin() as snapshot:  # it stays open, which LMDB would not allow a second opener here
            expected = list(snapshot.cursor())
            batches = list(
                reading(tmp_path / "one file", decoder=fn.decoders.numpy, raw="array", settings={"batch_size": 64})
            )
    labels = np.concatenate([batch.labels for batch in batches]).tolist()
    found = [(key.to_bytes(2, "big"), datum(x, key)) for key, x in zip(labels, images(batches), strict=True)]
    assert found == expected and batches[0].names[0] == f"one file#0/{expected[0][0].hex()}"


def test_several_databases_and_nothing_is_written(tmp_path):
    folders = [write_lmdb(tmp_path / name, [datum(PNG, label)]) for label, name in enumerate("ab")]
    write_lmdb(tmp_path / "c.lmdb", [datum(PNG, 2)], subdir=False)
    (tmp_path / "a" / "lock.mdb").write_bytes(bytes(8192))
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    folders[1].chmod(0o555)
    for path, labels in ((tmp_path, [0, 1, 2]), (folders[::-1], [1, 0])):
        assert next(iter(reading(path))).labels.tolist() == labels
    assert before == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    folders[1].chmod(0o755)


def test_images_pair_with_the_masks_of_another_database(tmp_path):
    def graph():
        files, masks = (fn.readers.caffe(tmp_path / name, random_shuffle=True)[0] for name in ("images", "masks"))
        return fn.decoders.image(files), fn.decoders.mask(masks)

    write_lmdb(tmp_path / "images", [datum(PNG, n) for n in range(4)])
    write_lmdb(tmp_path / "masks", [datum(np.full((1, 20, 40), n, np.uint8), 0) for n in range(4)])
    (batch,) = pipeline("cpu", graph)
    assert batch.outputs[1][:, 0, 0, 0].tolist() == batch.labels.tolist() != [0] * 4


@pytest.mark.filterwarnings("ignore:.*fork")
def test_two_pipelines_and_a_forked_child_share_a_database(tmp_path):
    path = write_lmdb(tmp_path / "db", [datum(PNG, n) for n in range(8)])
    first, second = reading(path).build(), reading(path).build()
    assert_same_batches(list(first), expected := list(second))
    if not (child := os.fork()):
        try:
            assert_same_batches([*first, *reading(path)], expected * 2)
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.fixture
def large(tmp_path):
    return write_lmdb(tmp_path / "db", [datum(planes(RGB), n) for n in range(300)]) / "data.mdb"


def test_a_database_that_is_cut_off_gives_what_is_left(large):
    os.truncate(large, large.stat().st_size * 3 // 4 + 100)
    with pytest.raises(ak.SampleError, match=r"data\.mdb: it is cut off or damaged after \d+ records"):
        reading(large).build()
    write_lmdb(large.parent.parent / "sound", [datum(planes(RGB), -1)])
    batches = list(pipe := reading(large.parent.parent, settings={"on_error": "skip", "batch_size": 64}))
    labels = np.concatenate([batch.labels for batch in batches]).tolist()
    assert labels == [*range(len(labels) - 1), -1] and len(labels) < 300 and pipe.skipped == ["db/data.mdb"]
    assert (np.array(images(batches)) == RGB[..., ::-1]).all()


@pytest.mark.parametrize("damage", ["empty", "text", "one page", "noise", "zeros"])
def test_a_damaged_database_is_named(large, damage):
    data = large.read_bytes()
    rest = len(data) - 8192
    forms = {"empty": b"", "text": b"hello", "one page": data[:4096], "zeros": data[:8192] + bytes(rest)}
    large.write_bytes(forms.get(damage, data[:8192] + np.random.default_rng(0).bytes(rest)))
    with pytest.raises(ak.SampleError, match=r"data\.mdb: it is (empty|not a valid LMDB|cut off or damaged)"):
        reading(large).build()


def test_a_database_that_is_cut_off_while_it_is_read(large):
    pipe = reading(large, settings={"exec_async": False}).build()
    os.truncate(large, 0)
    with pytest.raises(ak.SampleError, match="changed or removed"):
        pipe.run()


def test_a_large_database_is_listed_once(large, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))
    monkeypatch.setattr(remembering, "LEAST_BYTES", 0)
    expected = next(iter(reading(large)))
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "run", None)
        assert_same_batches([next(iter(reading(large)))], [expected])
    write_lmdb(large.parent, [datum(PNG, 9)])
    assert next(iter(reading(large))).labels.tolist() == [9]


def test_mistakes(large, monkeypatch):
    with pytest.raises(ValueError, match="raw must be"):
        reading(large, bbox=True, raw="array")
    with pytest.raises(ValueError, match="has no LMDB databases"):
        (leveldb := large.parent / "leveldb").mkdir()
        reading(leveldb).build()
    monkeypatch.setitem(sys.modules, "lmdb", None)
    libraries.library.cache_clear()
    with pytest.raises(ModuleNotFoundError, match=r'readers.caffe needs lmdb: pip install "arraykit-gpu\[lmdb\]"'):
        reading(large).build()
