"""``open_array``, on files that each format's own library wrote."""

import gzip
import sys
import types
from pathlib import Path

import h5py
import imagecodecs
import nibabel
import numpy as np
import pytest
import tifffile
import zarr

import arraykit as ak
from arraykit import fn
from arraykit.files import paths
from arraykit.files.local import LOCAL
from arraykit.files.storage import Storage
from arraykit.formats.arrays import MemberError, identity, members, open_array
from arraykit.formats.libraries import library
from tests.array_writers import AFFINE, VOLUMES, hdf5, nifti, tiff, zarr_array

VOLUME = np.random.default_rng(0).integers(0, 60000, (5, 21, 35), np.uint16)


def boxes(shape, count=4):
    rng = np.random.default_rng(1)
    return [tuple(slice(*sorted(rng.choice(side + 1, 2, replace=False))) for side in shape) for _ in range(count)]


@pytest.mark.parametrize("name", VOLUMES)
def test_any_window_is_that_of_the_array_that_was_written(tmp_path, name):
    VOLUMES[name](tmp_path / name, VOLUME)
    with open_array(str(tmp_path / name)) as array:
        assert (array.shape, array.dtype) == (VOLUME.shape, VOLUME.dtype)
        for box in [*boxes(VOLUME.shape), (), (slice(-2, None),), (slice(3, 3),)]:
            np.testing.assert_array_equal(array.read(box), VOLUME[box], strict=True)
    if not name.endswith((".zarr", ".safetensors")):
        array = open_array("in memory", data=(tmp_path / name).read_bytes())
        np.testing.assert_array_equal(array.read(box := boxes(VOLUME.shape)[1]), VOLUME[box], strict=True)


PIXELS = np.random.default_rng(2).integers(0, 4096, (3, 2, 20, 33), np.uint16)
GREY = {"photometric": "minisblack"}


@pytest.mark.parametrize(
    ("values", "options", "axes"),
    [
        (PIXELS[0, 0].astype("f2"), {"compression": "zlib", "predictor": True}, "YX"),
        (PIXELS[0, 0] > 2000, {"rowsperstrip": 7}, "YX"),
        (PIXELS[0, 0].astype("c8"), {"tile": (16, 16)}, "YX"),
        (PIXELS[0, 0, 0], {"compression": "zlib"}, "X"),
        (PIXELS, {"imagej": True, "metadata": {"axes": "ZCYX"}}, "ZCYX"),
        (PIXELS[None], {"ome": True, "compression": "lzw", "metadata": {"axes": "TCZYX"}, **GREY}, "CZYX"),
        (PIXELS.reshape(6, 20, 33), {"planarconfig": 2, "tile": (16, 32), "compression": "lerc", **GREY}, "SYX"),
        (PIXELS.reshape(20, 33, 6).astype("i4"), {"planarconfig": "contig", "compression": "lzma", **GREY}, "YXS"),
        (PIXELS.reshape(20, 33, 6), {}, "YXS"),  # which tifffile stores as 20 pages
        (PIXELS.reshape(2, 20, 33, 3).astype("u1"), {"compression": "jpeg", "tile": (16, 16)}, "QYXS"),
        (PIXELS.reshape(6, 20, 1, 33, 1), {"compression": "zlib", **GREY}, "QQYXQ"),
    ],
)  # fmt: skip
def test_a_tiff_has_the_shape_and_values_that_tifffile_gives(tmp_path, values, options, axes):
    tifffile.imwrite(path := str(tmp_path / "a.tif"), values, **options)
    array, expected = open_array(path), tifffile.imread(path)
    assert array.axes == axes or "Q" in axes
    for box in [(), *boxes(expected.shape)]:
        np.testing.assert_array_equal(array.read(box), expected[box], strict=True)


def test_a_geotiffs_overviews_are_no_arrays_and_its_missing_tiles_are_no_data(tmp_path):
    scene = np.full((32, 32), -9999, np.float32)
    scene[:16, :16] = 7
    tags = [(33550, "d", 3, (10, 10, 0)), (34735, "H", 4, (1, 1, 0, 0)), (42113, "s", 0, "-9999")]
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        tiles = iter([scene[:16, :16], None, None, None])
        file.write(tiles, shape=(32, 32), dtype="f4", tile=(16, 16), compression="zlib", extratags=tags, metadata=None)
        file.write(scene[::3, ::3], subfiletype=1, metadata=None)
    np.testing.assert_array_equal(open_array(str(tmp_path / "a.tif")).read(), scene, strict=True)


def test_real_files_are_read_as_their_libraries_read_them(shared):
    tiffs, scans = sorted(shared.glob("samples/formats/*.tiff")), sorted(shared.glob("samples/mri/*.npy"))
    cases = [(path, tifffile.imread) for path in tiffs] + [(scans[0], np.load)]
    for path, read in [*cases, (shared / "samples/formats/4ch16bpp.png", imagecodecs.imread)]:
        expected = read(path)
        box = boxes(expected.shape)[0]
        np.testing.assert_array_equal(open_array(str(path)).read(box), expected[box], strict=True)


@pytest.mark.parametrize("bands", [(), (2,), (3,), (4,)])
def test_a_png_keeps_its_16_bits(tmp_path, bands):
    values = np.random.default_rng(0).integers(0, 65536, (5, 7, *bands), np.uint16)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(values))
    np.testing.assert_array_equal(open_array(str(tmp_path / "a.png")).read(), values, strict=True)


@pytest.mark.parametrize(("stored", "dtype"), [("i2", "f4"), ("i4", "f8"), ("u1", "f4")])
def test_nifti_is_scaled_and_has_its_affine(tmp_path, stored, dtype):
    image = nibabel.Nifti1Image(VOLUME[..., None] * [0.37, -0.2] - 1024, AFFINE, dtype=stored)
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"moves the voxels"))
    nibabel.save(image, path := str(tmp_path / "a.nii.gz"))
    array, expected = open_array(path), nibabel.load(path).get_fdata().astype(dtype)
    for box in [*boxes(expected.shape), ()]:
        np.testing.assert_array_equal(array.read(box), expected[box], strict=True)
    assert np.array_equal(array.affine, AFFINE) and array.spacing == (0.75, 0.5, 2.5)


@pytest.mark.parametrize("shape", [(70, 3, 40), (70, 3, 40, 2), (3, 70, 40), (50, 60), (9,)])
def test_niftis_axes_are_in_nibabels_order(tmp_path, shape):
    nifti()(path := str(tmp_path / "a.nii"), values := np.random.default_rng(0).random(shape, np.float32))
    np.testing.assert_array_equal(open_array(path).read(), values, strict=True)


def test_niftis_colours_are_a_last_axis(tmp_path):
    colours = np.random.default_rng(0).integers(0, 256, (4, 5, 6, 3), np.uint8)
    voxels = colours.view([("R", "u1"), ("G", "u1"), ("B", "u1")])[..., 0]
    nibabel.save(nibabel.Nifti1Image(voxels, AFFINE), path := str(tmp_path / "a.nii"))
    np.testing.assert_array_equal(open_array(path).read([slice(1, 3)]), colours[1:3], strict=True)


def write_two(path):
    if path.suffix == ".npz":
        np.savez(path, raw=VOLUME, label=VOLUME[0])
    elif path.suffix == ".tif":
        with tifffile.TiffWriter(path, ome=True) as file:
            file.write(VOLUME, metadata={"Name": "raw"})
            file.write(VOLUME[0], metadata={"Name": "label"})
    else:
        group = h5py.File(path, "w") if path.suffix == ".h5" else zarr.open_group(path, mode="w")
        group["raw"], group["label"] = VOLUME, VOLUME[0]


@pytest.mark.parametrize("name", ["a.npz", "a.h5", "a.zarr", "a.tif"])
def test_a_file_of_several_arrays_asks_for_a_key(tmp_path, name):
    write_two(path := tmp_path / name)
    assert sorted(members(str(path))) == ["label", "raw"]
    assert np.array_equal(open_array(str(path), "label").read(), VOLUME[0])
    with pytest.raises(MemberError, match=rf"{name}: it has several arrays; its arrays are .*'raw'.* as in key='\w+'$"):
        open_array(str(path))
    with pytest.raises(MemberError, match="it has no array 'mask'"):
        open_array(str(path), "mask")


@pytest.mark.parametrize("name", ["plain.npy", "one.nii", "three.zarr", "plain.tif"])
def test_a_key_is_never_ignored(tmp_path, name):
    VOLUMES[name](tmp_path / name, VOLUME)
    with pytest.raises(MemberError, match="'raw'"):
        open_array(str(tmp_path / name), "raw")


def test_an_ome_zarr_pyramid_is_its_full_resolution(tmp_path):
    group = zarr.open_group(path := str(tmp_path / "a.ome.zarr"), mode="w", zarr_format=2)
    group["s0"], group["s1"] = VOLUME, VOLUME[:, ::2, ::2]
    levels, axes = [{"path": "s0"}, {"path": "s1"}], [{"name": name} for name in "cyx"]
    group.attrs["multiscales"] = [{"datasets": levels, "axes": axes}]
    assert (open_array(path).shape, open_array(path).axes) == (VOLUME.shape, "CYX")
    assert open_array(path, "s1").shape == (5, 11, 18)


@pytest.mark.parametrize("name", VOLUMES)
def test_a_cut_off_file_is_an_error_with_its_path(tmp_path, name):
    VOLUMES[name](path := tmp_path / name, VOLUME)
    victim = max(filter(Path.is_file, path.rglob("*")), key=lambda each: each.stat().st_size) if path.is_dir() else path
    data = victim.read_bytes()
    for kept in (len(data) * 4 // 5, len(data) // 2, 100, 3, 0):
        victim.write_bytes(data[:kept])
        with pytest.raises(ak.SampleError, match=name):
            open_array(str(path)).read()


@pytest.mark.parametrize("name", ["one.nii.gz", "deflated.npz"])
@pytest.mark.parametrize("step", [1, 100])
def test_a_streams_checksum_is_compared_at_its_end(tmp_path, name, step):
    VOLUMES[name](path := tmp_path / name, VOLUME)
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    with pytest.raises(ak.SampleError, match=name), open_array(str(path)) as array:
        axis = 2 * array.fortran_order
        for start in range(0, array.shape[axis], step):
            array.read([slice(None)] * axis + [slice(start, start + step)])


def lie(path, **tags):
    with tifffile.TiffFile(path, mode="r+") as file:
        for name, value in tags.items():
            file.pages[0].tags[name].overwrite(value, dtype="I")


def test_absurd_sizes_are_refused_before_they_are_allocated(tmp_path):
    tifffile.imwrite(tile := tmp_path / "tile.tif", VOLUME[0], tile=(32, 48), compression="zlib", metadata=None)
    lie(tile, TileWidth=1 << 20, TileLength=1 << 20)
    tifffile.imwrite(rows := tmp_path / "rows.tif", VOLUME[0], rowsperstrip=4, compression="zlib", metadata=None)
    lie(rows, ImageLength=1 << 30)
    tifffile.imwrite(ome := tmp_path / "a.ome.tif", VOLUME, metadata={"axes": "ZYX"})
    tifffile.tiffcomment(ome, tifffile.tiffcomment(ome).replace('SizeT="1"', 'SizeT="4000000000"'))
    header = nibabel.Nifti1Header()
    header.set_data_shape((30000,) * 3)
    (scan := tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(100)))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (2, 2), "f4", maxshape=(None, None), chunks=(30000, 30000))
    zarr.create_array(tmp_path / "shape.zarr", shape=(4, 4), dtype="f4", chunks=(1 << 20, 1 << 20))
    zarr.create_array(tmp_path / "vast.zarr", shape=(1 << 25, 1 << 25), dtype="f4", chunks=(4, 4))
    zarr.create_array(tmp_path / "frame.zarr", shape=(4,), dtype="u1")[:] = 1
    (tmp_path / "frame.zarr/c/0").write_bytes(b"\x28\xb5\x2f\xfd\xe0" + (1 << 40).to_bytes(8, "little") + bytes(9))
    for path, problem in {
        tile: "claims chunks", rows: "needs 268,435,456 strips", scan: "cannot hold", "a.h5": "claims chunks",
        "shape.zarr": "claims chunks", "vast.zarr": "read a window", "frame.zarr": "claims 1,099,511,627,776 bytes",
        ome: "claims 20,000,000,000 planes",
    }.items():  # fmt: skip
        with pytest.raises(ak.SampleError, match=problem):
            open_array(str(tmp_path / path)).read()
    assert open_array(str(tmp_path / "vast.zarr")).read([slice(5, 7)] * 2).shape == (2, 2)


def test_a_missing_codec_is_named_with_the_remedy(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", VOLUME[0], compression="zlib")
    lie(tmp_path / "a.tif", Compression=32809)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        array = file.create_dataset("x", (4,), "u1", chunks=(4,), compression=32999, allow_unknown_filter=True)
        array.id.write_direct_chunk((0,), b"data")
    for version, name in ((2, ".zarray"), (3, "zarr.json")):
        zarr.create_array(folder := tmp_path / f"{version}.zarr", shape=(4,), dtype="u1", zarr_format=version)
        (folder / name).write_text((folder / name).read_text().replace('"zstd"', '"squeeze"'))
    for name, problem in {
        "a.tif": "no codec for its compression, THUNDERSCAN; pip install", "a.h5": "32999.*pip install hdf5plugin",
        "2.zarr": "codec is missing.*squeeze.*install", "3.zarr": "codec is missing.*squeeze.*install",
    }.items():  # fmt: skip
        with pytest.raises(ak.SampleError, match=f"{name}: .*{problem}"):
            open_array(str(tmp_path / name)).read()


def test_a_virtual_array_whose_file_is_missing_is_not_filled_in(tmp_path):
    layout = h5py.VirtualLayout((4,), "u1")
    layout[:] = h5py.VirtualSource("part.h5", "x", (4,))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    with pytest.raises(ak.SampleError, match=r"is in part\.h5"):
        open_array(str(tmp_path / "a.h5"))


@pytest.mark.parametrize(("name", "module", "extra"), [("one.nii", "nibabel", "nifti"), ("plain.h5", "h5py", "hdf5")])
def test_a_missing_library_gives_its_install_line(tmp_path, monkeypatch, name, module, extra):
    VOLUMES[name](tmp_path / name, VOLUME)
    monkeypatch.setitem(sys.modules, module, None)
    library.cache_clear()
    with pytest.raises(ModuleNotFoundError, match=rf'pip install "arraykit-gpu\[{extra}\]"'):
        open_array(str(tmp_path / name))


@pytest.mark.parametrize("name", ["plain.npy", "strips.tif", "one.nii.gz", "plain.h5"])
def test_a_file_that_changes_after_it_was_opened_is_an_error(tmp_path, name):
    VOLUMES[name](tmp_path / name, VOLUME)
    array = open_array(str(tmp_path / name))
    VOLUMES[name](tmp_path / name, VOLUME[:, 1:])
    with pytest.raises(ak.SampleError, match="it was changed"):
        array.read()
    assert open_array(str(tmp_path / name)).shape == (5, 20, 35)


def test_the_identity_of_a_zarr_folder_covers_its_chunks(tmp_path):
    VOLUMES["three.zarr"](path := str(tmp_path / "a.zarr"), VOLUME)
    before = identity(path)
    zarr.open_array(path)[0] = 0
    assert identity(path) == identity(path) != before


class CountingStorage(Storage):
    """This machine's files as ``counted://``. It adds up the bytes that are read."""

    nbytes = 0

    def is_folder(self, path):
        return LOCAL.is_folder(path.removeprefix("counted://"))

    def list(self, root, errors):
        return LOCAL.list(root.removeprefix("counted://"), errors)

    def version(self, path):
        return LOCAL.version(path.removeprefix("counted://"))

    def open(self, path):
        file = LOCAL.open(path.removeprefix("counted://"))

        def read(offset, nbytes):
            self.nbytes += len(data := file.read(offset, nbytes))
            return data

        return types.SimpleNamespace(size=file.size, read=read)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.tif", tiff()), ("b.tif", tiff(tile=(32, 32), compression="zlib")), ("a.nii", nifti()), ("a.npy", np.save),
        ("a.h5", hdf5(chunks=(2, 32, 32))), ("a.zarr", zarr_array(chunks=(2, 64, 64), shards=(8, 256, 256))),
    ],
)  # fmt: skip
def test_only_the_window_is_read_on_any_storage(tmp_path, monkeypatch, name, write):
    monkeypatch.setitem(paths._storages, "counted://", storage := CountingStorage())
    write(tmp_path / name, values := np.random.default_rng(0).random((8, 256, 256)))
    with ak.Pipeline(batch_size=1, rocal_cpu=True) as pipe:
        x = fn.readers.array(f"counted://{tmp_path}", mask=False)
        pipe.set_outputs(fn.slice(x, anchor=(2, 70, 70), shape=(2, 8, 8)))
    assert np.array_equal(next(iter(pipe)).outputs[0][0], values[2:4, 70:78, 70:78])
    pipe.close()
    storage.nbytes = 0
    data = ak.data.folder(ak.data.Image(f"counted://{tmp_path}", layout="DHW"))
    assert len(data) == 1 and open_array(f"counted://{tmp_path}/{name}").read([slice(2, 4), *[slice(70, 78)] * 2]).any()
    assert storage.nbytes < values.nbytes / 4
