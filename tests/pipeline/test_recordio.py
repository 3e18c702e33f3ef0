"""MXNet's RecordIO files."""

import gzip
import struct

import numpy as np
import pytest

import arraykit as ak
from arraykit import fn
from arraykit.reading import recordio
from tests.datasets import encoded, pictures, saved
from tests.pipelines import pipeline, samples
from tests.record_files import MAGIC, image_record, write_recordio

PICTURE = pictures(1)[0]
PNG = encoded(PICTURE)


def reading(path, decoder=fn.decoders.image, on_error="raise", **reader):
    return pipeline("cpu", lambda: decoder(fn.readers.mxnet(path, **reader)), 100, on_error=on_error)


def labelled(path, labels, index=False):
    return write_recordio(path, [image_record(PNG, label, id) for id, label in enumerate(labels, 1)], index)


def labels_of(pipe):
    return np.concatenate([batch.labels for batch in pipe])


@pytest.mark.parametrize("index", [False, True])
def test_records_that_hold_the_magic_number_are_joined(tmp_path, index):
    rng = np.random.default_rng(0)
    pieces = MAGIC, MAGIC, b"abcd", b"x", MAGIC[:3]
    contents = [b"".join(pieces[at] for at in rng.integers(0, 5, count)) for count in rng.integers(1, 9, 90)]
    arrays = [np.frombuffer(content, np.uint8) for content in [MAGIC, MAGIC * 3, *contents]]
    magic_id = struct.unpack("<I", MAGIC)[0]
    path = write_recordio(tmp_path / "a.rec", [image_record(saved(x), 1, magic_id) for x in arrays], index)
    found = samples(reading(path, fn.decoders.numpy))
    assert [x.tobytes() for _, x in found] == [x.tobytes() for x in arrays] and found[1][0] == f"a.rec#1/{magic_id}"


@pytest.mark.parametrize(
    ("labels", "asked", "expected"),
    [
        ([0, 7, -1], None, np.int64([0, 7, -1])),
        ([[4], [5]], None, np.int64([4, 5])),
        ([1, 2.5, 3], None, np.float32([1, 2.5, 3])),
        ([1, np.nan], None, np.float32([1, np.nan])),
        ([1, 2], True, np.float32([1, 2])),
        ([[1, 2], [3, 4]], None, np.float32([[1, 2], [3, 4]])),
        ([[1, 2], [3, 4]], False, np.int64([[1, 2], [3, 4]])),
    ],
)
def test_labels(tmp_path, labels, asked, expected):
    (batch,) = reading(labelled(tmp_path / "a.rec", labels), float_labels=asked)
    np.testing.assert_array_equal(batch.labels, expected, strict=True)
    assert (batch.outputs[0] == PICTURE).all()


def test_labels_of_unequal_lengths_are_a_list(tmp_path):
    (batch,) = reading(labelled(tmp_path / "a.rec", [[2, 5, 0.5], [2, 5]]))
    assert [each.tolist() for each in batch.labels] == [[2, 5, 0.5], [2, 5]]


def test_a_fraction_that_the_look_missed_is_not_rounded(tmp_path, monkeypatch):
    monkeypatch.setattr(recordio, "_PROBES", 2)
    with pytest.raises(ak.SampleError, match=r"a\.rec#1: its label \[0.5\] is not whole.*float_labels=True"):
        reading(labelled(tmp_path / "a.rec", [1, 0.5, 1])).run()


@pytest.mark.parametrize("index", [False, True])
def test_the_ranges_of_insightface_are_not_samples(tmp_path, index):
    faces = [image_record(PNG, label, id) for id, label in enumerate([0, 0, 1], 1)]
    ranges = [image_record(b"", [4, 6], 0), image_record(b"", [1, 3], 4), image_record(b"", [3, 4], 5)]
    assert labels_of(reading(write_recordio(tmp_path / "a.rec", faces + ranges, index))).tolist() == [0, 0, 1]
    with pytest.raises(ak.SampleError, match="#3: it is empty"):
        reading(write_recordio(tmp_path / "a.rec", faces + ranges[1:], index)).run()


def test_an_index_spares_the_scan_however_it_was_saved(tmp_path, monkeypatch):
    path = labelled(tmp_path / "a.rec", [1, 2, 3], index=True)
    lines = (index := tmp_path / "a.idx").read_text().splitlines()
    index.write_bytes("\r\n".join([*lines[::-1], "", ""]).replace("\t", " ").encode("utf-8-sig"))
    monkeypatch.setattr(recordio, "_scan", None)
    assert labels_of(reading(path)).tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "change", [lambda lines: lines[:-1], lambda lines: lines[1:], lambda _: [], lambda lines: [*lines, "9\t999999"],
               lambda lines: [*lines, "cat"]],
)  # fmt: skip
def test_an_index_that_does_not_fit_is_an_error_or_passed_over(tmp_path, change):
    path, index = labelled(tmp_path / "a.rec", [1, 2, 3], index=True), tmp_path / "a.idx"
    index.write_text("\n".join(change(index.read_text().splitlines())))
    with pytest.raises(ak.SampleError, match=r"a\.idx: .*make the index again"):
        reading(path).build()
    assert labels_of(pipe := reading(path, on_error="skip")).tolist() == [1, 2, 3] and pipe.skipped == ["a.idx"]


def test_an_index_with_a_gap_loses_nothing_in_silence(tmp_path):
    path, index = labelled(tmp_path / "a.rec", [1, 2, 3], index=True), tmp_path / "a.idx"
    index.write_text("\n".join(index.read_text().splitlines()[::2]))
    with pytest.raises(ak.SampleError, match=r"#0: .* bytes follow it that the index leaves out"):
        reading(path).run()


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("kept", [3, 8, 500])
def test_a_file_that_is_cut_off(tmp_path, index, kept):
    data = (path := labelled(tmp_path / "a.rec", [1, 2, 3], index)).read_bytes()
    path.write_bytes(data[: len(data) * 2 // 3 + kept])
    with pytest.raises(ak.SampleError, match=r"a\.rec#2: .*cut off"):
        reading(path).build()
    assert labels_of(pipe := reading(path, on_error="skip")).tolist() == [1, 2] and pipe.skipped == ["a.rec#2"]


@pytest.mark.parametrize("index", [False, True])
def test_a_damaged_frame(tmp_path, index):
    data = bytearray((path := labelled(tmp_path / "a.rec", [1, 2, 3], index)).read_bytes())
    data[len(data) // 3] = 0
    path.write_bytes(data)
    with pytest.raises(ak.SampleError, match=r"a\.rec#1: a part of it has a damaged start"):
        reading(path).run()


def test_other_files(tmp_path):
    (tmp_path / "a.rec.gz").write_bytes(gzip.compress(labelled(tmp_path / "a", [1, 2]).read_bytes()))
    (tmp_path / "a.lst").write_text("0\t1\tcat.png\n")
    assert labels_of(reading(tmp_path)).tolist() == [1, 2]
    with pytest.raises(ak.SampleError, match=r"a\.lst: it is not a RecordIO file"):
        reading(tmp_path / "a.lst").build()
    for data in (b"short", struct.pack("<IfQQ", 2**31, 0, 0, 0)):
        with pytest.raises(ak.SampleError, match="do not start with the header of an image record"):
            reading(write_recordio(tmp_path / "b.rec", [data])).run()
