"""Files of arrays as the samples of ``fn`` and of ``ak.data``."""

import pickle
import tarfile

import h5py
import nibabel
import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

import arraykit as ak
from arraykit import fn
from arraykit import transforms as T
from tests.array_writers import AFFINE, VOLUMES, hdf5, nifti, tiff, zarr_array
from tests.arrays import host
from tests.data.samples import columns, loader, pixels, write
from tests.pipelines import pipeline

STORED = np.random.default_rng(0).integers(0, 60000, (len(VOLUMES), 5, 21, 35), np.uint16)


def folders(root, *names):
    for name in names:
        (root / name).mkdir()
    return [root / name for name in names]


def test_one_folder_may_hold_every_format(tmp_path, device):
    for number, (name, write_array) in enumerate(VOLUMES.items()):
        write_array(tmp_path / f"{number:02}-{name}", STORED[number])

    def graph():
        window = fn.slice(fn.readers.array(tmp_path), anchor=(1, 9, 14), shape=(3, 10, 20))
        return [fn.flip(window, axes=(2,), probability=1.0)]

    pipe = pipeline(device, graph, len(VOLUMES))
    for each in (pipe, ak.Pipeline.deserialize(pipe.serialize())):
        np.testing.assert_array_equal(host(next(iter(each)).outputs[0]), STORED[:, 1:4, 9:19, 33:13:-1], strict=True)


def test_fn_pairs_scans_with_masks_and_gives_their_affines(tmp_path, device):
    scans, masks = folders(tmp_path, "scans", "masks")
    for number in range(2):
        nibabel.save(nibabel.Nifti1Image(STORED[number], AFFINE * (number + 1)), scans / f"{number}.nii.gz")
        hdf5()(masks / f"{number}_seg.h5", STORED[number])

    def graph():
        x, affine = fn.readers.array(scans, affine=True, dtype="int32")
        return [*fn.random_window(x, fn.readers.array(masks, key="scan/raw", mask=True), shape=(3, 8, 8)), affine]

    x, y, affines = map(host, next(iter(pipeline(device, graph, 2))).outputs)
    assert (x.dtype, y.dtype, x.shape) == (np.int32, np.uint16, (2, 3, 8, 8)) and np.array_equal(x, y)
    assert np.array_equal(affines[:, :3], [AFFINE[:3], 2 * AFFINE[:3]])
    with pytest.raises(ValueError, match=r"only NIfTI has an affine, and .*0_seg\.h5"):
        pipeline("cpu", lambda: fn.readers.array(masks, affine=True)).build()


def test_a_bad_file_fails_alone_and_a_cast_never_changes_an_integer(tmp_path):
    for number, values in enumerate([STORED[0], STORED[1].astype("f4") + 0.5, STORED[2], STORED[3]]):
        tiff()(tmp_path / f"{number}.tif", values)
    (tmp_path / "2.tif").write_bytes((tmp_path / "2.tif").read_bytes()[:3000])
    pipe = pipeline("cpu", lambda: [fn.readers.array(tmp_path)], 4, on_error="skip")
    assert set(next(iter(pipe)).names) == {"0.tif", "3.tif"}
    with pytest.raises(ak.SampleError, match=r'1\.tif: it is float32, but .* dtype="float32"'):
        next(iter(pipeline("cpu", lambda: [fn.readers.array(tmp_path)], 2)))
    with pytest.raises(ak.SampleError, match=r"1\.tif: it holds \d+\.5, which int32 cannot"):
        next(iter(pipeline("cpu", lambda: [fn.readers.array(tmp_path / "1.tif", dtype="int32")], 1)))


def test_members_of_a_tar_are_decoded_from_their_bytes(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        for number in range(2):
            nifti()(path := tmp_path / f"{number}.nii", STORED[number])
            tar.add(path, path.name)
    data = ak.data.webdataset(tmp_path / "a.tar", image=ak.data.Image("nii"))
    assert np.array_equal(columns(data)["image"], STORED[:2, None])


def test_a_folder_of_scans_has_volumes_masks_and_affines(tmp_path, device):
    """It is named as nnU-Net's are, and its files differ in dtype, as real ones do."""
    scans, masks = folders(tmp_path, "imagesTr", "labelsTr")
    for number, (scan, mask) in enumerate([("i2", "u1"), ("f4", "i2"), ("u1", "u1")]):
        nifti()(scans / f"liver_{number}_0000.nii.gz", (STORED[number] % 200).astype(scan))
        nifti()(masks / f"liver_{number}.nii.gz", (STORED[number] % 3).astype(mask))
    data = pickle.loads(pickle.dumps(ak.data.folder(scans, masks=masks)))
    batch = next(iter(loader(data, device=device)))
    np.testing.assert_array_equal(host(batch["image"]), (STORED[:3, None] % 200).astype("f4"), strict=True)
    np.testing.assert_array_equal(host(batch["mask"]), (STORED[:3] % 3).astype("i2"), strict=True)
    assert np.array_equal(host(batch["affine"]), [AFFINE] * 3)
    assert next(iter(loader(data.subset([0]), device=device)))["image"].dtype == np.float32


TALL = STORED[:2].transpose(0, 3, 2, 1)  # whose last axis could be taken for channels


@pytest.mark.parametrize(
    ("name", "write_array", "stored", "layout", "expected"),
    [
        ("a.tif", tiff(imagej=True, metadata={"axes": "ZCYX"}), STORED[:3, :2], None, STORED[:3, :2].swapaxes(0, 1)),
        ("a.tif", tiff(planarconfig="contig"), TALL, None, TALL.transpose(3, 0, 1, 2)),
        ("a.tif", tiff(planarconfig="separate"), STORED[0, :3], "DHW", STORED[:1, :3]),
        ("a.tif", tiff(extratags=[(274, "H", 1, 3)]), STORED[0, 0], None, STORED[0, :1, ::-1, ::-1]),  # turned
        ("a.nii", nifti(), TALL, None, TALL.transpose(3, 0, 1, 2)),
        ("a.nii", nifti(), TALL[0, ..., :1], None, TALL[:1, ..., :1]),
        ("a.h5", hdf5(), TALL[0], None, TALL[0].transpose(2, 0, 1)),
        ("a.h5", hdf5(), TALL[0], "DHW", TALL[:1]),
        ("a.npy", np.save, TALL[0], "DHW", TALL[:1]),
        ("a.zarr", zarr_array(chunks=TALL.shape, dimension_names=list("czyx")), TALL, None, TALL),
    ],
)
def test_an_image_has_its_channels_first(tmp_path, name, write_array, stored, layout, expected):
    write_array(tmp_path / name, stored)
    np.testing.assert_array_equal(ak.data.folder(ak.data.Image(tmp_path, layout=layout))[0]["image"], expected)
    bands = [len(expected) - 1, 0]
    image = ak.data.folder(ak.data.Image(tmp_path, layout=layout, bands=bands))[0]["image"]
    np.testing.assert_array_equal(image, expected[bands], strict=True)


def test_what_is_no_image_can_be_an_array(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", stored := STORED[:4].reshape(2, 2, 5, 21, 35), metadata={"axes": "TCZYX"})
    with pytest.raises(ak.SampleError, match=r"axes are TCZYX, so it is no image or volume; read it as an .*Array"):
        ak.data.folder(tmp_path)
    assert np.array_equal(ak.data.folder(ak.data.Array(tmp_path))[0]["image"], stored)


def test_a_mask_may_be_in_its_images_file_and_lies_as_its_volume_does(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["raw"], file["label"] = TALL, TALL[0]
    with pytest.raises(ak.SampleError, match="Name one, as in key='label'"):
        ak.data.folder(tmp_path)
    image = {"key": "raw", "layout": "CDHW"}
    rows, mask = {"path": ["a.h5"]}, ak.data.Mask("path", key="label")
    for data in (
        ak.data.folder(ak.data.Image(tmp_path, **image), masks=ak.data.Mask(tmp_path, key="label")),
        ak.data.table(rows, root=tmp_path, image=ak.data.Image("path", **image), mask=mask),
        ak.data.arrays(image=ak.data.Image(TALL[None], layout="CDHW"), mask=TALL[:1]),
    ):  # fmt: skip
        assert np.array_equal(data[0]["image"], TALL) and np.array_equal(data[0]["mask"], TALL[0])


def test_cells_may_name_or_hold_files_of_any_format(tmp_path):
    names = ["one.nii.gz", "three.zarr", "strips.tif", "deflated.npz"]
    for name, values in zip(names, STORED, strict=False):
        VOLUMES[name](tmp_path / name, values)
    items = [(str(tmp_path / names[0]),), (str(tmp_path / names[1]),), ((tmp_path / names[2]).read_bytes(),)]
    for data in (
        ak.data.table({"x": names}, root=tmp_path, x=ak.data.Array("x")),
        ak.data.wrap(items, x=ak.data.Array(0)),
    ):
        assert np.array_equal(columns(data.subset([0]))["affine"], [AFFINE])
    named = ak.data.table({"x": names[::-1][:3]}, root=tmp_path, x=ak.data.Array("x"))
    assert np.array_equal(columns(named)["x"], STORED[3:0:-1])
    assert np.array_equal(columns(ak.data.wrap(items[1:], x=ak.data.Array(0)))["x"], STORED[1:3])


@pytest.mark.parametrize("name", ["strips.tif", "one.nii.gz", "shards.zarr"])
def test_the_pages_of_one_file_may_be_the_samples(tmp_path, name):
    VOLUMES[name](tmp_path / name, STORED[0])
    assert np.array_equal(columns(ak.data.arrays(image=tmp_path / name))["image"], STORED[0][:, None])


def test_a_tile_of_a_scene_stays_on_its_mask(tmp_path, device):
    scenes, masks = folders(tmp_path, "scenes", "masks")
    bands = STORED[:13, 0]
    tiff(planarconfig="separate", tile=(16, 16), compression="zlib")(scenes / "a.tif", bands)
    tiff(compression="lzw")(masks / "a.tif", bands[0].astype(np.int32) << 8)
    batch = next(iter(loader(ak.data.folder(scenes, masks=masks), T.RandomCrop(9), device=device)))
    assert batch["image"].shape == (1, 13, 9, 9) and batch["mask"].dtype == np.int32
    assert np.array_equal(host(batch["mask"]) >> 8, host(batch["image"])[:, 0])


def test_a_pair_is_never_loaded_whole(tmp_path):
    """Each array would take 8 GiB."""
    for folder in folders(tmp_path, "scenes", "masks"):
        zarr.create_array(folder / "a.zarr", shape=(1 << 16, 1 << 17), dtype="u1", chunks=(64, 64), fill_value=3)
    batch = next(iter(loader(ak.data.folder(tmp_path / "scenes", masks=tmp_path / "masks"), T.RandomCrop(9))))
    assert batch["image"].shape == (1, 1, 9, 9) and (batch["mask"] == 3).all()


def test_a_stack_has_its_masks_pages_and_a_palettes_indices(tmp_path):
    stacks, masks = folders(tmp_path, "stacks", "masks")
    tiff()(stacks / "a.tif", STORED[0])
    first, *rest = (Image.fromarray(page.astype(np.uint8)).convert("P") for page in STORED[0] % 4)
    first.save(masks / "a.tif", save_all=True, append_images=rest)
    assert np.array_equal(ak.data.folder(stacks, masks=masks)[0]["mask"], STORED[0] % 4)


def test_a_stray_array_among_photos_is_no_sample(tmp_path):
    write(tmp_path / "cat" / "0.png", pixels(0))
    np.save(tmp_path / "labels.npy", np.arange(3))
    assert columns(ak.data.folder(tmp_path))["name"] == ["cat/0.png"]
