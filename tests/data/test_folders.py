"""``data.folder``, and what all data sets can do: samples, subsets, splits and pickling."""

import collections
import pickle
import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image

import arraykit as ak
from arraykit import fn
from arraykit.data import splitting
from arraykit.sources import subsets
from tests.data.samples import columns, loader, numbers, pixels, write


@pytest.fixture
def pets(tmp_path):
    for number in range(20):
        write(tmp_path / "pets" / ("cat" if number < 15 else "dog") / f"{number:02}.png", pixels(number))
    return tmp_path / "pets"


def test_a_sample_is_decoded_with_its_channels_first(pets):
    data = ak.data.folder(pets)
    assert (len(data), data.fields, data.classes) == (20, ["image", "label"], ["cat", "dog"])
    assert repr(data) == "<Dataset of 20 samples, 2 classes: image, label>"
    sample = data[-1]
    assert np.array_equal(sample.pop("image"), pixels(19).transpose(2, 0, 1))
    assert sample == {"label": 1, "name": "dog/19.png"}
    assert numbers(each["image"] for each in data) == list(range(20))  # an IndexError ends it
    with pytest.raises(TypeError, match="call subset"):
        data[:3]


def test_classes_keep_their_numbers_where_one_is_absent(pets):
    shutil.rmtree(pets / "cat")
    assert set(columns(ak.data.folder(pets, classes=["cat", "dog"]))["label"]) == {1}
    with pytest.raises(ValueError, match="has the folder 'dog'"):
        ak.data.folder(pets, classes=["cat"])


def test_many_arrays_among_the_images_are_not_passed_over(pets):
    for image in list(pets.glob("cat/*")):
        np.save(image.with_suffix(".npy"), np.zeros(3))
    assert len(ak.data.folder(pets)) == 20
    for number in range(9):
        np.save(pets / "dog" / f"scan-{number}.npy", np.zeros((4, 4)))
    for image in list(pets.glob("cat/*.npy")):
        image.unlink()
    with pytest.raises(ValueError, match=r"20 images and 9 files of arrays, such as .*scan-0\.npy"):
        len(ak.data.folder(pets))


def test_a_flat_folder_has_no_labels(pets):
    (pets / "dog" / "notes").mkdir()
    data = ak.data.folder(pets / "dog")
    assert (data.fields, data.classes, list(columns(data))) == (["image"], [], ["image", "name"])


def test_an_image_beside_the_class_folders_is_no_class(pets):
    write(pets / "logo.png", pixels(0))
    data = ak.data.folder(pets)
    assert (len(data), data.classes) == (20, ["cat", "dog"])
    with pytest.raises(ak.SampleError, match=r"logo\.png: it lies outside the class folders"):
        columns(data)
    skipping = loader(data, on_error="skip")
    assert len(columns(skipping)["name"]) == 20 and list(skipping.skipped) == ["logo.png"]


def test_a_wrong_folder_is_an_error_at_once(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere is not a folder"):
        ak.data.folder(tmp_path / "nowhere")
    with pytest.raises(ValueError, match="has no image files"):
        ak.data.folder(tmp_path)
    for split in ("train", "val"):
        write(tmp_path / split / "cat" / "0.png", pixels(0))
    with pytest.raises(ValueError, match=r"holds the splits \['train', 'val'\]"):
        ak.data.folder(tmp_path)


@pytest.mark.parametrize(
    ("image", "mask", "root", "masks"),
    [
        ("images/{}.png", "masks/{}.png", "images", "masks"),
        ("images/{}.bmp", "masks/{}_mask.png", "images", "masks"),  # 1_mask sorts after 10_mask
        ("images/{}.png", "masks/{}m.png", "images", "masks"),
        ("images/c{c}/{}.png", "masks/{}.png", "images", "masks"),
        ("images/c{c}/{h}.png", "masks/c{c}/{h}.png", "images", "masks"),  # stems repeat
        ("images/{}.png", "masks/seg_{}.png", "images", "masks/seg_{stem}.png"),
        ("images/c{c}/{h}.png", "masks/c{c}/{h}-gt.png", "images", "masks/{stem}-gt.png"),
        ("images/c{c}/{}.png", "masks/{}.png", "images", "masks/{stem}.png"),
        ("all/{}.png", "all/masks/{}.png", "all", "all/masks"),
        ("all/{}.png", "all/{}_mask.png", "all", "all/{stem}_mask.png"),
        ("all/{}.bmp", "all/{}.png", "all", "all/{stem}.png"),
    ],
)
def test_masks_pair_with_their_images(tmp_path, monkeypatch, image, mask, root, masks):
    monkeypatch.chdir(tmp_path)
    for number in range(12):
        names = {"c": number % 2, "h": number // 2}
        write(tmp_path / image.format(number, **names), pixels(number))
        write(tmp_path / mask.format(number, **names), np.full((4, 6), number, np.uint8))
    data = ak.data.folder(root, masks=masks)
    found = columns(loader(data, shuffle=True))
    assert numbers(found["image"]) == [int(each[0, 0]) for each in found["mask"]]
    assert sorted(numbers(found["image"])) == list(range(12))
    assert data.classes == (["c0", "c1"] if "{c}" in image else [])


def test_an_image_without_its_mask_is_named(tmp_path):
    for number in range(3):
        write(tmp_path / "images" / f"{number}.png", pixels(number))
        write(tmp_path / "masks" / f"{number + 1}.png", np.zeros((4, 6), np.uint8))
    data = ak.data.folder(tmp_path / "images", masks=tmp_path / "masks")
    with pytest.raises(ak.SampleError, match=r"images/0\.png: it has no mask .*masks/0\.\*"):
        columns(data)
    assert columns(loader(data, on_error="skip"))["name"] == ["1.png", "2.png"]
    with pytest.raises(ValueError, match="no image has a mask"):
        ak.data.folder(tmp_path / "images", masks=tmp_path / "masks" / "x{stem}.png")
    with pytest.raises(ValueError, match="tell them apart with a pattern"):
        ak.data.folder(tmp_path / "images", masks=tmp_path / "images")


def test_two_kinds_of_mask_are_not_chosen_between(tmp_path):
    write(tmp_path / "images" / "a.png", pixels(0))
    for kind in ("color", "ids"):
        write(tmp_path / "masks" / f"a_{kind}.png", np.zeros((4, 6), np.uint8))
    with pytest.raises(ValueError, match="the masks end in '_color' and in '_ids'"):
        ak.data.folder(tmp_path / "images", masks=tmp_path / "masks")


def test_masks_may_be_deep_or_painted(tmp_path):
    write(tmp_path / "images" / "a.png", pixels(0))
    write(tmp_path / "deep" / "a.png", np.full((4, 6), 300, np.uint16))
    write(tmp_path / "painted" / "a.png", np.full((4, 6, 3), (255, 0, 0), np.uint8))
    assert (ak.data.folder(tmp_path / "images", masks=tmp_path / "deep")[0]["mask"] == 300).all()
    painted = ak.data.Mask(tmp_path / "painted", colors=[(0, 0, 0), (255, 0, 0)])
    assert (ak.data.folder(tmp_path / "images", masks=painted)[0]["mask"] == 1).all()


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "order"),
    [
        ((5, 7), "u2", {}, None),
        ((5, 7), "f4", {}, None),
        ((5, 7, 3), "u2", {"photometric": "rgb"}, (2, 0, 1)),
        ((5, 7, 6), "u1", {"photometric": "minisblack", "planarconfig": "contig"}, (2, 0, 1)),
        ((13, 5, 7), "i2", {"photometric": "minisblack", "planarconfig": "separate"}, (0, 1, 2)),
        ((6, 5, 7), "u1", {"photometric": "minisblack"}, None),  # pages
    ],
)
def test_depth_bands_and_pages_are_kept(tmp_path, shape, dtype, options, order):
    stored = np.random.default_rng(0).integers(0, 30000, (3, *shape)).astype(dtype)
    for number, array in enumerate(stored):
        tifffile.imwrite(tmp_path / f"{number}.tif", array, **options)
    found = columns(ak.data.folder(tmp_path))["image"]
    expected = np.array([each.transpose(order) if order else each[None] for each in stored])
    assert found[0].dtype == dtype and np.array_equal(found, expected)


def test_parts_of_deep_images_can_be_chosen(tmp_path, device):
    stored = np.random.default_rng(0).integers(0, 65535, (2, 5, 7, 3), np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb")
    image = columns(loader(ak.data.folder(ak.data.Image(tmp_path, page=1, bands=[2, 0])), device=device))["image"][0]
    assert np.array_equal(image, stored[1].transpose(2, 0, 1)[[2, 0]])
    image = ak.data.folder(ak.data.Image(tmp_path, page=1, mode="RGB"))[0]["image"]
    assert np.array_equal(image, stored[1].transpose(2, 0, 1) >> 8)


def test_one_deep_file_among_photos_is_a_photo(tmp_path):
    write(tmp_path / "0.png", np.arange(24, dtype=np.uint16).reshape(4, 6) * 2570)
    write(tmp_path / "1.png", pixels(1))
    images = columns(ak.data.folder(tmp_path))["image"]
    assert images[0].dtype == np.uint8 and images[0][2].ravel().tolist() == list(range(0, 240, 10))


@pytest.mark.parametrize(
    "form", ["RGBA.png", "LA.png", "P.png", "P.gif", "key.png", "RGBA.webp", "float.tif", "RGB.png"]
)
def test_a_background_shows_through(tmp_path, form):
    rgba = np.zeros((4, 6, 4), np.uint8)  # black, so that the picture is in alpha alone
    rgba[..., 3] = [255, 255, 0, 0, 255, 255] if form[0] in "Pk" else [255, 204, 102, 0, 51, 255]
    kind, path = form.partition(".")[0], tmp_path / form
    if kind == "P":
        image = Image.fromarray((rgba[..., 3] == 0).astype(np.uint8))
        image.putpalette([0, 0, 0, 9, 9, 9])
        image.save(path, transparency=1)
    elif kind == "key":
        Image.fromarray(np.where(rgba[..., 3:] == 0, 9, rgba[..., :3]).astype(np.uint8)).save(
            path, transparency=(9, 9, 9)
        )
    elif kind == "float":
        tifffile.imwrite(path, rgba.astype(np.float32) / 255, photometric="rgb", extrasamples=["unassalpha"])
    else:
        Image.fromarray(rgba).convert(kind).save(path, lossless=True)
    expected = np.rint((1 - rgba[..., 3:] / 255) * (255, 100, 0)) * (kind != "RGB")
    assert np.array_equal(ak.data.folder(tmp_path, background="#ff6400")[0]["image"].transpose(1, 2, 0), expected)
    with ak.Pipeline(1, rocal_cpu=True) as pipe:
        pipe.set_outputs(fn.decoders.image(fn.readers.file(tmp_path)[0], background=(255, 100, 0)))
    assert np.array_equal(next(iter(ak.Pipeline.deserialize(pipe.serialize()))).outputs[0][0], expected)


def test_a_subset_has_its_samples_in_its_order(pets):
    data = ak.data.folder(pets)
    part = data.subset([17, 3, 3, -1])
    assert numbers(columns(part)["image"]) == [17, 3, 3, 19] == numbers(each["image"] for each in part)
    assert part.values("label").tolist() == columns(part)["label"] == [1, 0, 0, 1]
    assert columns(part.subset(slice(None, None, -3)))["name"] == ["dog/19.png", "dog/17.png"]
    assert len(data.subset(data.values("label") == 1)) == 5
    assert set(numbers(columns(loader(part, weights=[0, 0, 0, 1]))["image"])) == {19}
    for indices, error in ([20], IndexError), ([0.5], TypeError), ([True], ValueError):
        with pytest.raises(error, match="subset: "):
            data.subset(indices)
    with pytest.raises(ValueError, match="it has no samples"):
        columns(data.subset([]))


def test_a_split_is_whole_stratified_and_always_the_same(pets):
    data = ak.data.folder(pets)
    train, val = data.split(0.2, stratify="label")
    assert columns(val)["name"] == ["cat/05.png", "cat/08.png", "cat/10.png", "dog/15.png"]
    assert sorted(columns(train)["name"] + columns(val)["name"]) == data.values("name")
    assert data.split(0.2, stratify="label", seed=1)[1].values("name") != val.values("name")
    for arguments, message in [
        ({"fraction": 20}, "between 0 and 1"),
        ({"fraction": 0.2, "stratify": "image"}, r"there are \['label', 'name'\]"),
        ({"fraction": 0.2, "stratify": "name"}, "no two samples"),
        ({"fraction": 0.2, "stratify": [0, 1]}, "each of the 20 samples"),
    ]:
        with pytest.raises(ValueError, match=message):
            data.split(**arguments)


def test_each_stratum_is_divided_to_within_one_sample():
    rng = np.random.default_rng(0)
    for seed in range(200):
        count, fraction = int(rng.integers(12, 300)), rng.uniform(0.02, 0.98)
        strata = rng.zipf(1.5, count) % 11
        picked = splitting.picked(count, fraction, strata.tolist() if seed % 2 else strata, seed)
        assert picked.sum() == min(max(round(count * fraction), 1), count - 1)
        for value, size in collections.Counter(strata.tolist()).items():
            assert abs(picked[strata == value].sum() - size * picked.mean()) < 1
        indices = rng.integers(0, 2**40, count)
        assert np.array_equal(subsets.decode(subsets.encode(indices, f"{2**40} named 0123abcd"), 2**40), indices)


def test_a_part_pickles_serializes_and_resumes(pets, tmp_path):
    train, _ = ak.data.folder(pets).split(0.25)
    whole = columns(loader(train, shuffle=True))["name"]
    first = loader(pickle.loads(pickle.dumps(train)), shuffle=True)
    taken = next(iter(first))["name"]
    second = loader(train, shuffle=True)
    second.load_state_dict(first.state_dict())
    assert taken + columns(second)["name"] == whole
    moved = shutil.copytree(pets, tmp_path / "moved")
    saved = ak.Pipeline.deserialize(first.pipeline.serialize(), file_root=moved)
    assert [name for batch in saved for name in batch.names] == whole


def test_a_split_never_meets_other_files(pets):
    """Its indices would then put training samples in the validation set."""
    _, val = ak.data.folder(pets).split(0.25)
    names, pickled = val.values("name"), pickle.dumps(val)
    write(pets / "cat" / "0.png", pixels(0))
    assert columns(val)["name"] == names
    with pytest.raises(ValueError, match="taken from 20 samples, but the data set now has 21"):
        columns(pickle.loads(pickled))
    (pets / "dog" / "19.png").unlink()
    for use in (columns, lambda data: data[0]):
        with pytest.raises(ValueError, match="other samples"):
            use(pickle.loads(pickled))
