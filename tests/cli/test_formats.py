"""``prep``, ``stats`` and ``show`` on the formats of arrays, as their own libraries write them."""

import os
import sys
from pathlib import Path

import h5py
import imagecodecs
import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

from arraykit import sparsify
from arraykit.cache import TensorFileCache
from arraykit.device import BFLOAT16
from arraykit.variables import VarStore
from tests.cli.trees import results, write_arrays
from tests.pipelines import MEAN, STD, photo

writers = pytest.importorskip("tests.array_writers")

RNG = np.random.default_rng(0)
VOLUME = RNG.integers(0, 4096, (5, 21, 35), "u2")


def loaded(path):
    return zarr.open_array(path, mode="r")[...] if str(path).endswith(".zarr") else np.load(path)


@pytest.fixture(scope="module")
def volumes(tmp_path_factory):
    root = tmp_path_factory.mktemp("volumes")
    for number, (name, write) in enumerate(writers.VOLUMES.items()):
        write(root / f"{number:02}-{name}", VOLUME)
    return root


@pytest.mark.parametrize("is_large", [False, True])
def test_every_format_keeps_its_values(cli, volumes, shrink_blocks, is_large):
    if is_large:
        shrink_blocks(2000, 4000, 400)
    count = len(writers.VOLUMES)
    assert cli.json("prep", volumes, "out")["written"] == count
    assert list(results("out")) == [f"{n:02}-{name.split('.')[0]}.npy" for n, name in enumerate(writers.VOLUMES)]
    for path in results("out").values():
        np.testing.assert_array_equal(np.load(path), VOLUME, strict=True)
    assert cli.json("prep", volumes, "out")["up_to_date"] == count
    assert cli.json("prep", volumes, "out", "--crop", "4x16x30", "--normalize", "zscore")["written"] == count
    centre = VOLUME[:4, 2:18, 2:32]
    for path in results("out").values():
        np.testing.assert_allclose(np.load(path), (centre - centre.mean()) / centre.std(), atol=1e-6)
    found = cli.json("stats", volumes)
    assert (found["dtypes"], found["shapes"]) == ({"uint16": count}, [{"shape": [5, 21, 35], "files": count}])
    np.testing.assert_allclose([found["mean"], found["std"]], [[VOLUME.mean()], [VOLUME.std()]], rtol=1e-12)
    assert os.listdir("out/.arraykit") == ["prep.sqlite"]


def test_images_keep_their_depth_bands_and_pages(cli):
    kept = {
        "grey.tif": RNG.integers(0, 256, (9, 8), "u1"), "rgba.tif": RNG.integers(0, 256, (9, 8, 4), "u1"),
        "pages.tif": RNG.integers(0, 256, (3, 9, 8), "u1"), "heights.tif": RNG.normal(size=(9, 8)).astype("f4"),
        "bands.tif": RNG.integers(-9, 4096, (20, 18, 7), "i2"), "grey16.png": VOLUME[0],
        "rgb16.png": VOLUME[:3].transpose(1, 2, 0).copy(), "rgb.tif": np.asarray(photo(9, 8)),
    }  # fmt: skip
    Path("in").mkdir()
    for name, values in kept.items():
        colours = {"photometric": "minisblack"} if name == "pages.tif" else {}
        (imagecodecs.imwrite if name.endswith("png") else tifffile.imwrite)(f"in/{name}", values, **colours)
    (palette := photo(9, 8).quantize(7)).save("in/palette.tif")
    cli.json("prep", "in", "out")
    for name, values in (kept | {"palette.tif": np.asarray(palette.convert("RGB"))}).items():
        np.testing.assert_array_equal(np.load(f"out/{name[:-4]}.npy"), values, strict=True)
    assert cli.json("stats", "in/bands.tif")["max"] == kept["bands.tif"].max((0, 1)).tolist()
    cli.json("prep", "in/grey.tif", "rgb.npy", "--normalize", "imagenet")
    np.testing.assert_allclose(np.load("rgb.npy"), (kept["grey.tif"][..., None] - MEAN) / STD, atol=1e-5)
    assert "0 to 255" in cli.refusal("prep", "in/rgb16.png", "other", "--normalize", "imagenet")


def test_a_files_own_axes_say_where_its_channels_and_planes_are(cli):
    stack = RNG.integers(0, 4096, (4, 2, 10, 12), "u2")
    tifffile.imwrite("a.tif", stack, imagej=True, metadata={"axes": "ZCYX"})
    np.testing.assert_allclose(cli.json("stats", "a.tif", "-o", "s.json")["mean"], stack.mean((0, 2, 3)))
    cli.json("prep", "a.tif", "a.npy", "--crop", "6x8")
    np.testing.assert_array_equal(np.load("a.npy"), stack[..., 2:8, 2:10])
    cli.json("prep", "a.tif", "a.zarr", "--crop", "2x6x8", "--layout", "CHW", "--normalize", "s.json")
    normal = (stack - stack.mean((0, 2, 3), keepdims=True)) / stack.std((0, 2, 3), keepdims=True)
    np.testing.assert_allclose(loaded("a.zarr"), normal[1:3, :, 2:8, 2:10].swapaxes(0, 1), atol=1e-5)
    assert cli.json("show", "a.zarr")["arrays"][0]["axes"] == "CZYX"


def test_niftis_scaling_and_affine(cli):
    image = writers.nibabel.Nifti1Image(VOLUME.astype("i2"), writers.AFFINE)
    image.header.set_slope_inter(0.5, -1024)
    writers.nibabel.save(image, "ct.nii.gz")
    cli.json("prep", "ct.nii.gz", "out", "--format", "zarr", "--resize", "15x7x35", "--crop", "9x7x35", "--mask")
    values = VOLUME.astype("f4") / 2 - 1024
    np.testing.assert_array_equal(loaded("out/ct.zarr"), values[1:4].repeat(3, 0)[:, 1::3], strict=True)
    affine = zarr.open_array("out/ct.zarr").attrs["affine"]
    np.testing.assert_allclose(np.dot(affine, [4, 2, 9, 1]), writers.AFFINE @ [2, 7, 9, 1])  # the same voxel
    shown = cli("show", "ct.nii.gz").out
    assert "float32  5x21x35" in shown and "spacing 0.75 x 0.5 x 2.5" in shown and "affine:" in shown


@pytest.mark.parametrize("name", ["a.npz", "a.h5", "a.zarr", "a.mat", "store"])
def test_a_file_with_several_arrays_asks_for_a_key(cli, name):
    arrays = {"raw": VOLUME, "label": VOLUME > 2000}
    if name == "a.npz":
        np.savez(name, **arrays)
    elif name in ("a.h5", "a.mat"):
        with h5py.File(name, "w") as file:
            file.update(arrays | {"note": "text"})
    else:
        zarr.save_group(name, **arrays)
    for words in (["prep", name, "out"], ["stats", name]):
        for key in ([], ["--key", "rwa"]):
            problem = cli.json(*words, *key, status=1)["failures"][0]["problem"]
            assert "'raw'" in problem and "'label'" in problem and "--key '" in problem
    for key, values in arrays.items():
        assert cli.json("prep", name, "out", "--key", key)["written"] == 1
        np.testing.assert_array_equal(np.load(*results("out").values()), values, strict=True)
        assert cli.json("stats", name, "--key", key)["max"] == [values.max()]
        assert cli.json("show", name, "--key", key)["arrays"][0]["dtype"] == values.dtype.name
    assert all(f"{key}  " in cli("show", name).out for key in arrays)


@pytest.mark.parametrize(("kind", "version"), [("zarr", 3), ("zarr2", 2)])
def test_zarr_results(cli, kind, version):
    arrays = {"a.npy": np.full((3, 4), -0.0), "deep/scalar.npy": np.int8(3), "empty.npy": np.zeros((0, 2), bool)}
    words = "prep", write_arrays("in", arrays), "in/out", "--format", kind
    photo(9, 8).save("in/photo.png")
    tifffile.imwrite("in/stack.tif", VOLUME)
    assert cli.json(*words)["written"] == 5 == cli.json(*words)["up_to_date"]
    assert cli.json("stats", "in", "--axes", "all")["files"] == 5
    for name, values in (arrays | {"photo.png": np.asarray(Image.open("in/photo.png")), "stack.tif": VOLUME}).items():
        stored = zarr.open_array(f"in/out/{name[:-4]}.zarr", mode="r")
        assert (stored.metadata.zarr_format, stored.shape, stored.dtype) == (version, values.shape, values.dtype)
        assert stored[...].tobytes() == values.tobytes()
    assert cli.json(*words, "--dtype", "float32")["written"] == 5 and loaded("in/out/stack.zarr").dtype == "f4"

    zarr.open_array("in/out/stack.zarr")[0] = 7
    os.remove("in/photo.png")
    summary = cli.json(*words, "--dtype", "float32", "--prune", status=1)
    assert "not as prep left it" in summary["failures"][0]["problem"] and loaded("in/out/stack.zarr")[0, 0, 0] == 7
    assert summary["removed"] == ["photo.zarr"] and not Path("in/out/photo.zarr").exists()
    assert cli.json(*words, "--dtype", "float32", "--overwrite")["written"] == 1


def test_a_changed_chunk_makes_a_result_out_of_date_and_no_input_is_replaced(cli):
    zarr.create_array("in/a.zarr", data=VOLUME, chunks=(2, 21, 35))
    assert [cli.json("prep", "in", "out")["written"] for _ in range(2)] == [1, 0]
    zarr.open_array("in/a.zarr")[4] = 1
    assert cli.json("prep", "in", "out")["written"] == 1 and np.load("out/a.npy")[4].max() == 1
    write_arrays("b.zarr/notes", {"b.npy": VOLUME})
    for words, message in {
        "in/a.zarr in --format zarr": "would overwrite the input", "in/a.zarr in/a.zarr/": "is SRC itself",
        "in/a.zarr in/a.zarr/c": "lies in", "b.zarr/notes/b.npy b.zarr": "holds SRC", "in all.zarr": "--format zarr",
        "in/a.zarr a.npy --format zarr": "is named as npy",
    }.items():  # fmt: skip
        assert message in cli.refusal("prep", *words.split(), "--overwrite")
    assert "did not write" in cli.refusal("prep", "in/a.zarr", "b.zarr")


def test_one_file_says_nothing_of_other_results(cli):
    write_arrays("in", {"a.npy": VOLUME, "b.npy": VOLUME})
    assert [cli.json("prep", f"in/{name}.npy", "out", "--prune")["removed"] for name in "ab"] == [[], []]
    assert cli.json("prep", "in", "out")["up_to_date"] == 2


@pytest.mark.parametrize("is_large", [False, True])
def test_sparse_folders_in_and_out(cli, shrink_blocks, is_large):
    if is_large:
        shrink_blocks()
    scan = np.where(VOLUME > 4000, VOLUME.astype("i2"), -1024 + (VOLUME % 3).astype("i2"))
    for key in ("ct/1", 7, "\N{SNOWMAN}"):
        TensorFileCache("in").put(key, sparsify(scan, fill_value=-1024))
    VarStore("cpu").save("in/model.safetensors")
    summary = cli.json("prep", "in", "out", "--sparse", "--fill-value", -1024, "--threshold", 2)
    assert summary["passed_over"] == {".safetensors": 1} and summary["bytes"] < scan.nbytes
    for key in ("ct/1", 7, "\N{SNOWMAN}"):
        np.testing.assert_array_equal(TensorFileCache("out").load(key), np.where(scan > 0, scan, -1024), strict=True)
    assert cli.json("prep", "in", "out", "--sparse", "--fill-value", -1024)["written"] == 3
    failures = cli.json("prep", "in", "out", "--sparse", "--fill-value", "-inf", status=1)["failures"]
    assert "--fill-value must be a value that int16 can hold" in failures[0]["problem"]
    cli.json("prep", "out", "dense")
    np.testing.assert_array_equal(np.load("dense/ct/1.npy"), scan, strict=True)
    assert [each["shape"] for each in cli.json("show", "out")["arrays"]] == [[5, 21, 35]] * 3


@pytest.mark.parametrize("is_large", [False, True])
def test_files_that_are_cut_off_fail_alone(cli, volumes, shrink_blocks, is_large):
    if is_large:
        shrink_blocks(2000, 4000, 400)
    write_arrays("in", {"good.npy": VOLUME})
    cut = [path for path in sorted(volumes.iterdir()) if path.is_file() and not path.name.startswith(".")]
    for path in cut:
        Path("in", path.name).write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    zarr.create_array("in/z.zarr", data=VOLUME, chunks=(1, 21, 35))
    for chunk in (3, 4):
        Path(f"in/z.zarr/c/{chunk}/0/0").write_bytes(b"damaged")
    for words in (["prep", "in", "out", "--normalize", "zscore"], ["stats", "in"]):
        summary = cli.json(*words, status=1)
        assert sorted(each["file"] for each in summary["failures"]) == [*(path.name for path in cut), "z.zarr"]
    assert list(results("out")) == ["good.npy"] and summary["values"] == VOLUME.size
    assert f"in/{cut[-1].name}: " in cli.refusal("show", f"in/{cut[-1].name}")


def test_a_missing_library_is_named(cli, monkeypatch):
    writers.hdf5()("a.h5", VOLUME)
    monkeypatch.setattr("arraykit.formats.libraries.library", __import__)  # which remembers nothing
    for module in ("h5py", "zarr"):
        monkeypatch.setitem(sys.modules, module, None)
    assert "arraykit-gpu[hdf5]" in cli.json("prep", "a.h5", "out", status=1)["failures"][0]["problem"]
    assert "arraykit-gpu[hdf5]" in cli.refusal("show", "a.h5")
    assert "arraykit-gpu[zarr]" in cli.refusal("prep", "a.h5", "a.zarr")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("prep photo.png out --samples", "only images"),
        ("prep photo.png out --resize 4x4x4", "three sides"),
        ("prep a.npy out --key raw", "none of these"),
        ("prep a.npy out --resize 1x2x3x4", "64x128x160"),
        ("prep a.npy out --sparse --format zarr", "give one"),
        ("prep a.npy out --fill-value 3", "is for --sparse"),
        ("prep a.npy out --sparse --threshold 1 --fill-value nan", "finite fill"),
        ("prep a.npy out --resize 4x4x4 --save-pipeline a.pb", "no pipeline file"),
        ("stats a.npy --axes z", "1,2,3"),
        ("stats a.npy --percentiles 101", "0 to 100"),
    ],
)
def test_a_mistake_gets_one_line(cli, words, message):
    np.save("a.npy", VOLUME)
    photo(9, 8).save("photo.png")
    assert message in cli.refusal(*words.split()) and not Path("out").exists()


@pytest.mark.parametrize(
    ("values", "flags", "expected"),
    [
        (np.float32(3), "", np.float32(3)),
        (np.float32(3), "--normalize zscore", np.float32(0)),
        (np.zeros((0, 4), "f4"), "--samples --normalize zscore", np.zeros((0, 4), "f4")),
        (np.zeros((4, 0), "f4"), "--normalize minmax", np.zeros((4, 0), "f4")),
        (np.arange(3) * 1j, "", np.arange(3) * 1j),
        (np.array([True, False]), "--normalize zscore", np.float32([1, -1])),
        (np.float16([2, 4, 3]), "--normalize minmax --dtype float16", np.float16([0, 1, 0.5])),
        (np.full(3, np.nan, "f4"), "--normalize zscore", np.full(3, np.nan, "f4")),
        (np.array([1, 300], ">i4"), "--samples --dtype int16", np.int16([1, 300])),
        (np.eye(2, dtype=bool), "--resize 4", np.eye(2, dtype=bool).repeat(2, 0).repeat(2, 1)),
    ],
)
def test_odd_arrays(cli, values, flags, expected):
    with h5py.File("a.h5", "w") as file:
        file["x"] = values
    cli.json("prep", "a.h5", "a.npy", *flags.split())
    np.testing.assert_array_equal(np.load("a.npy"), expected, strict=True)
    assert values.dtype.kind == "c" or cli.json("stats", "a.h5", "--percentiles", 50)["values"] == values.size


def test_bfloat16_stays_in_a_sparse_folder(cli):
    tifffile.imwrite("a.tif", VOLUME)
    cli.json("prep", "a.tif", "in", "--sparse", "--dtype", "bfloat16")
    cli.json("prep", "in", "out", "--sparse", "--crop", "5x21x35")
    np.testing.assert_array_equal(TensorFileCache("out").load("a"), VOLUME.astype(BFLOAT16), strict=True)
    assert cli.json("stats", "out", "--percentiles", 100)["percentiles"] == {"100": [4096]}
    assert "--dtype float32" in cli.json("prep", "in", "dense", status=1)["failures"][0]["problem"]


def test_a_shape_that_no_disk_holds_is_refused_at_once(cli):
    write_arrays("in", {"good.npy": VOLUME})
    zarr.create_array("in/vast.zarr", shape=(10**6,) * 3, dtype="f4", chunks=(8, 8, 8))
    (failure,) = cli.json("prep", "in", "out", status=1)["failures"]
    assert "more than the whole disk" in failure["problem"] and os.listdir("out/.arraykit") == ["prep.sqlite"]
