import os

import numpy as np
import pytest

import arraykit as ak
from arraykit import fn, types
from tests.arrays import assert_same_bytes, host, noise
from tests.pipelines import decoding, photo, pipeline, samples


def listed(pipe):
    return [pair for batch in pipe for pair in zip(batch.names, batch.labels.tolist(), strict=True)]


@pytest.mark.parametrize("reader", [lambda root: fn.decoders.image(fn.readers.file(root)[0]), fn.readers.numpy])
def test_what_cannot_be_looked_into(tmp_path, reader):
    photo(8, 8).save(tmp_path / "a.png")
    np.save(tmp_path / "a.npy", np.ones(3))
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(OSError, match="loop") as raised:
        pipeline("cpu", lambda: reader(tmp_path)).build()
    assert 'on_error="skip"' in raised.value.__notes__[0]
    pipe = pipeline("cpu", lambda: reader(tmp_path), 1, on_error="skip")
    assert len(list(pipe)) == 1 and pipe.skipped == ["loop"]


def test_a_real_folder(tmp_path):
    root, elsewhere = tmp_path / "data [1]", tmp_path / "elsewhere"
    images = ["Zebra/1.PNG", "cat/1.PNG", "cat/deep/er/2.png", "loose.png", "çà va/é 1.png", "../elsewhere/3.png"]
    litter = [
        ".DS_Store",
        "cat/._1.PNG",
        "cat/.ipynb_checkpoints/1.png",
        "__MACOSX/cat/1.png",
        "cat/Thumbs.db",
        "README",
    ]
    for name in images + litter:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("litter")
    for name in images:
        photo(9, 9).save(root / name)
    (root / "empty").mkdir()
    (root / "linked").symlink_to(elsewhere)
    (root / "cat" / "loop").symlink_to(root)
    (root / "cat" / "link.png").symlink_to(elsewhere / "3.png")
    os.mkfifo(root / "cat" / "pipe.png")

    pipe = decoding("cpu", root, 1)

    assert pipe.classes == ["Zebra", "cat", "empty", "linked", "çà va", "."]
    assert listed(pipe) == [
        ("Zebra/1.PNG", 0), ("cat/1.PNG", 1), ("cat/deep/er/2.png", 1), ("cat/link.png", 1),
        ("linked/3.png", 3), ("çà va/é 1.png", 4), ("loose.png", 5),
    ]  # fmt: skip


@pytest.mark.parametrize(
    "text",
    [
        "b/x y.png 7\na/1.png 0\n",
        "b/x y.png\t7\r\n\r\na/1.png\t0",
        "\ufeffpath,label\nb/x y.png,7\na/1.png,0\n,\n",
        'Photos of 2024\n\n"file";"class"\n"b/x y.png";"7"\n"a/1.png";0;;\n',
        "# a comment\n  ./b/x y.png   7.0 \ra\\1.png, +0\n",
    ],
)
def test_list_files_as_people_save_them(tmp_path, text):
    for name in ("a/1.png", "b/x y.png"):
        (tmp_path / name).parent.mkdir()
        photo(9, 9).save(tmp_path / name)
    (tmp_path / "list.txt").write_bytes(text.encode())
    for root in (tmp_path, None):
        assert listed(decoding("cpu", root, 1, reader={"file_list": tmp_path / "list.txt"})) == [
            ("b/x y.png", 7),
            ("a/1.png", 0),
        ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a.png 1\n\nb.png cat\n", r"line 3 of .*list.txt must be a path and an integer label, got 'b.png cat'"),
        (b"a.png\nb.png 1\n", "line 1 of"),
        (b"a.png 1\nb.png 1.5\n", "line 2 of"),
        (b"a.png,1\nTotal,1\n", "line 2 of"),
        (b"path,label\n", "list.txt has no"),
        ("a.png 1\n".encode("utf-16"), "list.txt is not UTF-8.*save it as UTF-8"),
    ],
)
def test_a_list_that_makes_no_sense(tmp_path, content, message):
    (tmp_path / "list.txt").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        decoding("cpu", tmp_path, reader={"file_list": tmp_path / "list.txt"}).build()


def test_listed_files_that_are_missing_or_no_files(tmp_path):
    os.mkfifo(tmp_path / "pipe.jpg")
    (tmp_path / "folder.jpg").mkdir()
    names = ["gone.jpg", "pipe.jpg", "folder.jpg"]
    (tmp_path / "list.txt").write_text("".join(f"{name} 1\n" for name in names))
    pipe = decoding("cpu", tmp_path, 1, reader={"file_list": tmp_path / "list.txt"})
    for name in names:
        with pytest.raises(ak.SampleError, match=f"{tmp_path}/{name}: it cannot be read"):
            pipe.run()


READERS = {
    "file": lambda root: fn.decoders.image(fn.readers.file(root)[0]),
    "numpy": lambda root: fn.readers.numpy(root),
}


@pytest.mark.parametrize("reader", READERS)
def test_a_missing_or_empty_folder(tmp_path, reader):
    (tmp_path / "notes.txt").touch()
    for root, error, message in [
        (tmp_path / "gone", FileNotFoundError, "does not exist"),
        (tmp_path / "notes.txt", NotADirectoryError, "is not a folder"),
        (tmp_path, ValueError, "has no"),
    ]:
        with pytest.raises(error, match=f"{root}/? {message}"):
            pipeline("cpu", lambda root=root: READERS[reader](root)).build()
    with pytest.raises(ValueError, match="give file_root"):
        pipeline("cpu", lambda: READERS[reader](None)).build()


@pytest.mark.parametrize("dtype", ["bool", "u1", "i2", "u4", "i8", "f2", "f4", "f8", "c8"])
def test_npy_in_every_byte_order_memory_order_and_version(device, tmp_path, dtype):
    arrays = [noise((2 + index % 2, 3, 4), dtype, index) for index in range(6)]
    for index, array in enumerate(arrays):
        stored = array.astype(array.dtype.newbyteorder("<>"[index // 3]), order="CF"[index % 2])
        with open(tmp_path / f"{index}.npy", "wb") as file:
            np.lib.format.write_array(file, stored, (index % 3 + 1, 0))
    for (_, result), array in zip(samples(pipeline(device, lambda: fn.readers.numpy(tmp_path))), arrays, strict=True):
        assert_same_bytes(result, array)


def test_npy_scalars_and_a_list_of_files(device, tmp_path):
    for value in range(3):
        np.save(tmp_path / f"{value}.npy", np.float32(value))
    (batch,) = pipeline(device, lambda: fn.readers.numpy(tmp_path, files=["2.npy", tmp_path / "1.npy"]), 2)
    assert host(batch.outputs[0]).tolist() == [2, 1]


@pytest.mark.parametrize("layout", [types.NCHW, types.NHWC, types.NHW])
def test_arrays_go_through_image_operators(device, tmp_path, layout):
    shapes = [
        {types.NCHW: (3, 20, side), types.NHWC: (20, side, 3), types.NHW: (20, side)}[layout] for side in (25, 31)
    ]
    arrays = [noise(shape, "f4") for shape in shapes]
    for index, array in enumerate(arrays):
        np.save(tmp_path / f"{index}.npy", array)
    order = types.NCHW if layout == types.NCHW else types.NHWC

    def graph():
        x = fn.resize(
            fn.readers.numpy(tmp_path, output_layout=layout), resize_width=9, resize_height=8, output_layout=order
        )
        return fn.normalize(x, scale=2, shift=1)

    for (_, result), array in zip(samples(pipeline(device, graph, 2)), arrays, strict=True):
        resized = ak.resize(array, (8, 9), input_layout=order).astype("f8")
        np.testing.assert_allclose(result, (resized - resized.mean()) / resized.std() * 2 + 1, atol=1e-4)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: np.save(path, np.array([{}])), "its dtype is object"),
        (
            lambda path: np.save(path, np.zeros((4, 4, 3), "f8")),
            "it is float64.*must have the dtype and rank of .*0.npy",
        ),
        (lambda path: np.save(path, np.zeros(4, "f4")), r"of shape \(4,\), but all must"),
        (lambda path: np.save(path, np.zeros((4, 4, 2), "f4")), "must have 3 channels"),
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "it is cut off"),
        (
            lambda path: path.write_bytes(path.read_bytes().replace(b"(4, 4, 3), }      ", b"(9999999, 4, 3), }")),
            "it is cut off",
        ),
        (lambda path: path.write_bytes(b"text"), "it is not a .npy file"),
    ],
)
def test_a_bad_npy(tmp_path, write, message):
    for index in range(2):
        np.save(tmp_path / f"{index}.npy", np.zeros((4, 4, 3), "f4"))
    write(tmp_path / "1.npy")

    def graph():
        return fn.resize(fn.readers.numpy(tmp_path), resize_width=2)

    with pytest.raises(ak.SampleError, match=f"{tmp_path}/1.npy: .*{message}"):
        list(pipeline("cpu", graph, 1))
    assert next(iter(pipeline("cpu", graph, 2, on_error="skip"))).names == ["0.npy", "0.npy"]
