"""``.npy`` files through the compiled probe and the decoder. NumPy is the oracle."""

import contextlib
import gzip
import io
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import arraykit as ak
from arraykit import fn, types
from arraykit.formats import npy_files
from arraykit.reading import arrays
from tests.arrays import assert_same_bytes
from tests.datasets import encoded, example, record, saved, write_tar
from tests.pipelines import assert_same_batches, pipeline, samples


def numbered(*shape, dtype="f4"):
    return np.arange(np.prod(shape, dtype=int)).astype(dtype).reshape(shape)


ARRAYS = [numbered(3, 4, 21), np.asfortranarray(numbered(5, 3, 30)), numbered(4, 6, 18, dtype=">f4"), numbered(2, 3, 9)]
FILES = [*map(saved, ARRAYS[:3]), saved(ARRAYS[3], (2, 0))]


def in_folder(root, files):
    for index, data in enumerate(files):
        (root / f"{index}.npy").write_bytes(data)
    return root


def in_tar(root, files):
    return write_tar(root / "a.tar", {f"{index}.npy": data for index, data in enumerate(files)})


def in_packed_tar(root, files):
    (root / "b.tgz").write_bytes(gzip.compress(in_tar(root, files).read_bytes()))
    return root / "b.tgz"


def in_records(root, files):
    (root / "a").write_bytes(b"".join(record(example({"values": [data]})) for data in files))
    return fn.readers.tfrecord(root, {"image/encoded": "values"})["image/encoded"]


WAYS = {
    "reader": lambda root, files: fn.readers.numpy(in_folder(root, files)),
    "files": lambda root, files: fn.decoders.numpy(fn.readers.file(in_folder(root, files), ["*.npy"])[0]),
    "tar": lambda root, files: fn.decoders.numpy(fn.readers.webdataset(in_tar(root, files))),
    "packed tar": lambda root, files: fn.decoders.numpy(fn.readers.webdataset(in_packed_tar(root, files))),
    "records": lambda root, files: fn.decoders.numpy(in_records(root, files)),
    "external": lambda root, files: fn.decoders.numpy(fn.external_source(files, decode=False)[0]),
}


@pytest.mark.parametrize("way", WAYS)
def test_every_reader_gives_what_numpy_does(device, tmp_path, way):
    def cut(x):
        return fn.flip(fn.slice(x, anchor=[1, 0, 2], shape=[1, 3, 6]), axes=[1, 2])

    for then, expected in ((lambda x: x, lambda x: x), (cut, lambda x: x[1:2, 2::-1, 7:1:-1])):
        found = samples(pipeline(device, lambda then=then: then(WAYS[way](tmp_path, FILES)), 3))
        for (_, ours), array in zip(found, ARRAYS, strict=True):
            assert_same_bytes(ours, np.ascontiguousarray(expected(array), "f4"))


@pytest.mark.parametrize("way", ["reader", "tar"])
@pytest.mark.parametrize(
    ("dtype", "shapes"), [("?", [(), ()]), ("u1", [(7,), (0,), (300,)]), ("c16", [(2, 1), (1, 3), (4, 0)])]
)
def test_odd_ranks_dtypes_and_empty_arrays(device, tmp_path, way, dtype, shapes):
    values = [numbered(*shape, dtype=dtype) for shape in shapes]
    found = samples(pipeline(device, lambda: WAYS[way](tmp_path, list(map(saved, values)))))
    for (_, ours), array in zip(found, values, strict=True):
        assert ours.dtype == array.dtype and np.array_equal(ours, array)


@pytest.mark.parametrize("way", ["reader", "tar"])
def test_a_bad_file_is_named_or_skipped(tmp_path, way):
    for data, message in (
        (FILES[0][:-1], r"it is cut off: 1,007 bytes cannot hold float32 of shape \(3, 4, 21\)"),
        (FILES[0][:50], "it is not a .npy file"),
        (b"", "it is not a .npy file"),
        (saved(numbered(2, 2)), r"it is float32 of shape \(2, 2\), but all must have the dtype and rank of"),
        (saved(numbered(2, 2, 2, dtype="i4")), "it is int32 of shape"),
        (saved(np.array([[["text"]]])), "only bool and numbers can be read"),
    ):

        def graph(data=data):
            return WAYS[way](tmp_path, [FILES[0], data, FILES[1]])

        with pytest.raises(ak.SampleError, match=rf"1\.npy: .*{message}"):
            list(pipeline("cpu", graph))
        assert len(samples(pipe := pipeline("cpu", graph, on_error="skip"))) == 3
        assert [name[-5:] for name in pipe.skipped] == ["1.npy"]


@pytest.mark.parametrize("way", ["reader", "tar"])
def test_the_compiled_probe_takes_only_what_numpy_would(tmp_path, way):
    """Each byte of a header is changed in turn. What is delivered must be what ``np.load`` gives."""
    usual, rng = saved(numbered(12, 10)), np.random.default_rng(0)
    files = [usual] + [
        usual[:at] + bytes([byte]) + usual[at + 1 :]
        for at in [*range(7), *range(8, 76), 126, 127]
        for byte in [*rng.choice(list(b"019 ,)(-\0\nL"), 3), usual[at] ^ 1]
    ]
    batches, found = iter(pipeline("cpu", lambda: WAYS[way](tmp_path, files), 1, exec_pipelined=False)), {}
    for _ in files:
        with contextlib.suppress(ak.SampleError):
            found.update(samples([next(batches)]))
    assert 10 < len(found) < 100
    for name, ours in found.items():
        theirs = np.load(io.BytesIO(files[int(os.path.basename(name)[:-4])]))
        assert ours.shape == theirs.shape and np.array_equal(ours, theirs), name


def test_usual_headers_are_not_parsed_by_python(tmp_path_factory, monkeypatch):
    pipes = [
        pipeline("cpu", lambda way=way: WAYS[way](tmp_path_factory.mktemp("usual"), FILES[:2]), exec_async=False)
        for way in WAYS
    ]
    built = [pipe.build() for pipe in pipes]
    monkeypatch.setattr(npy_files, "_header", None)
    assert [len(samples(pipe)) for pipe in built] == [2] * len(WAYS)


@given(shape=st.lists(st.sampled_from([1, 2, 5, 40]), min_size=1, max_size=4), data=st.data())
def test_any_window_of_a_member(tmp_path_factory, shape, data):
    array = numbered(*shape).copy(data.draw(st.sampled_from("CF")))
    anchor = [data.draw(st.integers(0, side - 1)) for side in shape]
    sides = [data.draw(st.sampled_from([1, side - at])) for side, at in zip(shape, anchor, strict=True)]
    axes = data.draw(st.lists(st.integers(0, len(shape) - 1), min_size=1, unique=True))

    def graph():
        x = WAYS["tar"](tmp_path_factory.mktemp("any"), [saved(array)])
        return fn.flip(fn.slice(x, anchor=anchor, shape=sides), axes=axes)

    expected = np.flip(array[tuple(map(slice, anchor, np.add(anchor, sides)))], axes)
    assert_same_bytes(samples(pipeline("cpu", graph, 1))[0][1], np.ascontiguousarray(expected))


def test_a_file_that_changes_after_its_header_was_read(tmp_path, monkeypatch):
    def loading(*arguments):
        change()
        return real(*arguments)

    def read():
        return samples(pipeline("cpu", lambda: fn.readers.numpy(tmp_path), 1, exec_async=False))[0][1]

    path, real = in_folder(tmp_path, FILES[:1]) / "0.npy", arrays._NpyLoading
    monkeypatch.setattr(arrays, "_NpyLoading", loading)
    change = lambda: path.chmod(0o600)  # noqa: E731
    assert np.array_equal(read(), ARRAYS[0])
    for change in (lambda: path.write_bytes(FILES[1]), path.unlink):  # noqa: B007
        with pytest.raises(ak.SampleError, match=r"0\.npy: it was changed or removed"):
            read()


def test_a_tar_of_arrays_with_labels_and_masks(tmp_path):
    members = {}
    for index in range(3):
        members[f"case.{index}.mask.npy"] = saved(np.full((4, 6), index, "u1"))
        members[f"case.{index}.npy"] = saved(numbered(4, 6) + index)
        members[f"case.{index}.cls"] = b"%d" % index

    def graph():
        scans = fn.readers.webdataset(path := write_tar(tmp_path / "a.tar", members))
        masks = fn.decoders.numpy(fn.readers.webdataset(path, ext=["mask.npy"]), mask=True)
        return fn.cache(fn.decoders.numpy(scans, output_layout=types.NHW)), masks, fn.decoders.numpy(scans)

    (batch,) = pipe = pipeline("cpu", graph, 3)
    assert batch.names == [f"a.tar/case.{index}.npy" for index in range(3)]
    assert [output[:, 0, 0].tolist() for output in batch.outputs] == [batch.labels.tolist()] * 3 == [[0, 1, 2]] * 3
    assert_same_batches(list(ak.Pipeline.deserialize(pipe.serialize())), [batch])


def test_an_array_beside_an_image_is_read_when_ext_names_it(tmp_path):
    path = write_tar(tmp_path / "a.tar", {"a.npy": FILES[0], "a.png": encoded(np.zeros((4, 4), "u1"))})
    with pytest.raises(ak.SampleError, match=r"a\.png: it is not a \.npy file"):
        pipeline("cpu", lambda: fn.decoders.numpy(fn.readers.webdataset(path))).build()
    assert samples(pipeline("cpu", lambda: fn.decoders.numpy(fn.readers.webdataset(path, ext=["npy"]))))


def test_refused_arguments(tmp_path):
    for graph, message in (
        (lambda: fn.decoders.numpy(WAYS["reader"](tmp_path, FILES)), "must be the files of"),
        (lambda: fn.external_source(ARRAYS, decode=False), "decode=False is for paths and files' bytes"),
        (lambda: fn.external_source(FILES, decode=False, max_width=8), "give the arguments of decoding to the decoder"),
        (
            lambda: fn.decoders.numpy(fn.external_source(FILES, decode=False)[0], output_layout=types.NHW),
            r"output_layout NHW does not fit shape \(3, 4, 21\)",
        ),
    ):
        with pytest.raises(ValueError, match=message):
            pipeline("cpu", graph).build()
