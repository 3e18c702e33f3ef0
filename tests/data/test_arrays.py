"""``data.arrays`` and ``data.wrap``."""

import itertools
import pickle
import threading

import numpy as np
import PIL.Image
import pytest

import arraykit as ak
from arraykit import transforms as T
from arraykit.data import Array, Image, Label, Mask
from arraykit.files import paths
from tests.data.samples import columns, loader, numbers, pixels, png, write
from tests.storages import MemoryStorage

IMAGES = np.stack([pixels(number, (7, 5)) for number in range(9)])
LABELS = np.arange(9, dtype=np.uint8) % 3


def _npy(folder, order="C", dtype="u1"):
    np.save(folder / "x.npy", np.array(IMAGES, dtype, order=order))
    np.save(folder / "y.npy", LABELS)
    return "x.npy", "y.npy"


def _npz(folder, save):
    save(folder / "a.npz", x=IMAGES, y=LABELS)
    return "a.npz/x", "a.npz/y"


def _hdf5(folder, **options):
    with pytest.importorskip("h5py").File(folder / "a.h5", "w") as file:
        file.create_dataset("train/x", data=IMAGES, **options)
        file["y"] = LABELS
    return "a.h5/train/x", "a.h5/y"


def _zarr(folder, rows, version):
    group = pytest.importorskip("zarr").open_group(folder / "a.zarr", mode="w", zarr_format=version)
    group.create_array("x", data=IMAGES, chunks=(rows, 5, 7, 3))
    group.create_array("y", data=LABELS)
    return "a.zarr/x", "a.zarr/y"


STORED = {
    "npy": _npy,
    "fortran": lambda folder: _npy(folder, order="F"),
    "big-endian": lambda folder: _npy(folder, dtype=">u2"),
    "npz": lambda folder: _npz(folder, np.savez),
    "compressed npz": lambda folder: _npz(folder, np.savez_compressed),
    "hdf5": _hdf5,
    "chunked hdf5": lambda folder: _hdf5(folder, chunks=(4, 2, 2, 1), compression="gzip"),
    "zarr 2": lambda folder: _zarr(folder, 1, 2),
    "zarr 3": lambda folder: _zarr(folder, 4, 3),
}


def check(data, **options):
    found = columns(loader(data, shuffle=True, **options))
    order = numbers(found["image"])
    assert sorted(order) == list(range(9)) and found["label"] == LABELS[order].tolist()
    assert np.array_equal(found["image"], IMAGES[order].transpose(0, 3, 1, 2))


@pytest.mark.parametrize("kind", STORED)
def test_arrays_in_files(tmp_path, monkeypatch, kind):
    x, y = STORED[kind](tmp_path)
    check(pickle.loads(pickle.dumps(ak.data.arrays(image=tmp_path / x, label=tmp_path / y))))
    storage = MemoryStorage()
    monkeypatch.setitem(paths._storages, "held://", storage)
    files = filter(lambda path: path.is_file(), tmp_path.rglob("*"))
    storage.files = {f"held://a/{path.relative_to(tmp_path)}": path.read_bytes() for path in files}
    check(ak.data.arrays(image=f"held://a/{x}", label=f"held://a/{y}"))


@pytest.mark.parametrize(
    "images",
    [IMAGES, IMAGES.transpose(0, 3, 1, 2), IMAGES[::-1].copy()[::-1], list(IMAGES), list(map(png, IMAGES))],
    ids=["last", "first", "strided", "list", "bytes"],
)
def test_arrays_in_memory(device, images):
    check(ak.data.arrays(image=images, label=LABELS), device=device)


def test_open_arrays_and_tensors(tmp_path):
    torch, h5py = pytest.importorskip("torch"), pytest.importorskip("h5py")
    check(ak.data.arrays(image=torch.from_numpy(IMAGES), label=torch.from_numpy(LABELS)))
    _hdf5(tmp_path, chunks=(2, 5, 7, 3))
    with h5py.File(tmp_path / "a.h5") as file:
        check(ak.data.arrays(image=file["train/x"], label=file["y"]))
    check(ak.data.wrap(torch.utils.data.TensorDataset(torch.from_numpy(IMAGES), torch.from_numpy(LABELS))))


def test_each_source_keeps_its_meaning():
    masks, scores = IMAGES[..., 0].astype(np.int64), np.array([np.nan, *range(8)], np.float32)
    data = ak.data.arrays(
        left=Image(IMAGES[..., 0]), mask=masks, label=list("bab" * 3), score=scores, vector=IMAGES[:, 0, 0],
        coarse=Label(LABELS), half=Array(IMAGES[:, 0], dtype="float16"),
    )  # fmt: skip
    batch = next(iter(loader(data, T.RandomCrop(3), 9)))
    assert np.array_equal(batch["left"][:, 0], batch["mask"]) and batch["mask"].shape == (9, 3, 3)
    assert (batch["label"].tolist(), data.classes) == ([1, 0, 1] * 3, ["a", "b"])
    assert np.array_equal(batch["score"], scores, equal_nan=True) and batch["score"].dtype == np.float32
    assert np.array_equal(batch["vector"], IMAGES[:, 0, 0]) and batch["coarse"].tolist() == LABELS.tolist()
    assert np.array_equal(batch["half"], IMAGES[:, 0]) and batch["half"].dtype == np.float16
    resized = next(iter(loader(data, T.Resize((10, 14)), 9)))["mask"]
    assert np.array_equal(resized, masks.repeat(2, 1).repeat(2, 2))


@pytest.mark.parametrize(("shape", "layout", "axes"), [((9, 7, 5), None, (2, 0, 1)), ((9, 7, 5), "CHW", (0, 1, 2))])
def test_an_image_and_a_mask_of_one_shape_get_the_same_axes(shape, layout, axes):
    volumes = np.random.default_rng(0).integers(0, 9, (2, *shape), np.uint8)
    sample = ak.data.arrays(image=Image(volumes, layout=layout), mask=Mask(volumes, layout=layout))[1]
    assert np.array_equal(sample["image"], volumes[1].transpose(axes)) and np.array_equal(
        sample["image"], sample["mask"]
    )


def test_bad_sources_are_refused(tmp_path):
    with pytest.raises(ValueError, match=r"equally long, got \{'image': 9, 'label': 8\}"):
        ak.data.arrays(image=IMAGES, label=LABELS[1:])
    with pytest.raises(FileNotFoundError, match=r"absent\.npy is no"):
        ak.data.arrays(image=tmp_path / "absent.npy")
    with pytest.raises(ValueError, match="must have 2 dimensions"):
        ak.data.arrays(image=IMAGES.reshape(9, -1))
    with pytest.raises(ValueError, match="background does not apply"):
        ak.data.arrays(image=Image(IMAGES, background=0))
    _npy(tmp_path)
    data = ak.data.arrays(image=tmp_path / "x.npy")
    np.save(tmp_path / "x.npy", IMAGES[::-1, :4])
    with pytest.raises(ak.SampleError, match="it was changed"):
        data[1]
    _hdf5(tmp_path)
    with pytest.raises(ValueError, match=r"its arrays are \['train/x', 'y'\]"):
        ak.data.arrays(image=tmp_path / "a.h5")


class Items:
    def __init__(self, item, count=9):
        self.item, self.count = item, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.item(index)


@pytest.mark.parametrize("form", ["pillow", "array", "bytes", "path"])
def test_a_wrapped_pair_is_an_image_and_its_label(tmp_path, form):
    forms = {
        "pillow": PIL.Image.fromarray, "array": np.array, "bytes": png,
        "path": lambda array: write(tmp_path / f"{array[0, 0, 0]}.png", array),
    }  # fmt: skip
    items = Items(list(zip(map(forms[form], IMAGES), LABELS.tolist(), strict=True)).__getitem__)
    items.classes = ["x", "y", "z"]
    check(data := ak.data.wrap(items))
    assert data.classes == items.classes
    assert sorted(columns(data.split(1 / 3, stratify="label")[1])["label"]) == [0, 1, 2]


def test_all_fields_come_from_one_call():
    calls, buffer = itertools.count(), {}

    def item(index):
        call = next(calls)
        pixels = buffer.setdefault(threading.get_ident(), np.empty((5, 7), np.uint8))
        pixels[:] = call
        return {"photo": pixels, "seg": PIL.Image.fromarray(pixels), "meta": {"call": call}, "kind": "ba"[index % 2]}

    data = ak.data.wrap(Items(item, 4), image=Image("photo"), truth=Mask("seg"), call="meta.call", label="kind")
    batches = loader(data)
    epochs = [columns(batches) for _ in range(3)]
    for found in epochs:
        assert numbers(found["image"]) == [int(mask[0, 0]) for mask in found["truth"]] == found["call"]
        assert found["label"] == [1, 0, 1, 0]
    assert len({call for found in epochs for call in found["call"]}) == 12


def test_a_wrapped_dict_needs_no_fields():
    def item(index):
        image = PIL.Image.new("RGBA", (3, 2), (index, 0, 0, 255 * (index % 2)))
        return {"image": image, "caption": f"#{index}", "score": index / 2, "tags": [1] * index}

    found = columns(ak.data.wrap(Items(item, 3)))
    assert numbers(found.pop("image")) == [0, 1, 2] and found.pop("name") == ["dataset#0", "dataset#1", "dataset#2"]
    assert found == {"caption": ["#0", "#1", "#2"], "score": [0, 0.5, 1], "tags": [[], [1], [1, 1]]}
    laid = ak.data.wrap(Items(item, 2), image=Image("image", background=9), target=Array(["score", "score"]))
    assert (numbers(columns(laid)["image"]), columns(laid)["target"]) == ([9, 1], [[0, 0], [0.5, 0.5]])
    assert columns(ak.data.wrap(Items(item, 3), score="score"))["score"] == [0, 0.5, 1]


def test_a_wrapped_objects_errors():
    def item(index):
        if index == 1:
            raise OSError("gone")
        return (IMAGES[index], 0) if index != 2 else (IMAGES[index], 1 / 0)

    data = ak.data.wrap(Items(item))
    with pytest.raises(ak.SampleError, match=r"dataset\[1\]: it cannot be read \(gone\)"):
        data[1]
    with pytest.raises(ZeroDivisionError):
        columns(loader(data, on_error="skip"))
    assert numbers(columns(loader(data.subset([0, 1, 3]), on_error="skip"))["image"]) == [0, 3]
    with pytest.raises(ValueError, match=r"no column 'photo'; its columns are \['0', '1'\]"):
        ak.data.wrap(Items(item), image="photo")
    with pytest.raises(TypeError, match="__len__ and __getitem__"):
        ak.data.wrap(iter([]))


def test_a_saved_pipeline_is_given_its_objects_again():
    pairs = list(zip(IMAGES, LABELS, strict=True))
    sources = {"arrays": {"image": IMAGES, "label": LABELS}, "wrap": pairs}
    for form, data in ("arrays", ak.data.arrays(**sources["arrays"])), ("wrap", ak.data.wrap(pairs)):
        serialized = loader(data.subset([5, 1])).pipeline.serialize()
        with pytest.raises(ValueError, match=f"callables=.'{form}'"):
            ak.Pipeline.deserialize(serialized)
        batch = next(iter(ak.Pipeline.deserialize(serialized, callables={form: sources[form]})))
        assert (numbers(batch.outputs[0]), batch.labels.tolist()) == ([5, 1], [2, 1])


@pytest.mark.parametrize("step", [T.Cache(), T.Lambda(np.copy)], ids=["Cache", "Lambda"])
def test_a_wrapped_class_that_is_random_is_refused_where_its_fields_would_part(step):
    class Flipped:
        def __init__(self, chance):
            self.chance, self.rng = chance, np.random.default_rng(0)

        def __len__(self):
            return 4

        def __getitem__(self, index):
            mask = np.arange(48, dtype=np.uint8).reshape(6, 8)[:, :: -1 if self.rng.random() < self.chance else 1]
            return {"image": np.dstack([mask] * 3), "mask": mask, "weight": np.array([np.nan])}

    with pytest.raises(ValueError, match="gives other values each time"):
        ak.Loader(ak.data.wrap(Flipped(0.5)), step, 4, device="cpu")
    for data, transform in [(Flipped(0), step), (Flipped(0.5), None)]:
        (batch,) = ak.Loader(ak.data.wrap(data), transform, 4, device="cpu")
        np.testing.assert_array_equal(batch["image"][:, 0], batch["mask"])
