"""What a batch holds, on each device and for each framework."""

import gc
import warnings

import numpy as np
import pytest
from PIL import Image

import arraykit as ak
from arraykit import fn, types
from arraykit.data.dataset import Dataset
from arraykit.data.sample import Role, Sample, SampleField
from arraykit.device import cuda_available, device_of, resolve
from arraykit.loader import placement
from tests.arrays import host
from tests.loader.batches import contents, loader
from tests.pipelines import pillow


def test_images_come_channels_first_and_unpadded(device, xp, photos):
    data = ak.data.folder(photos)
    batch = next(iter(loader(data, 3, None, device=device)))
    assert list(batch) == ["image", "label", "name"] and isinstance(batch["image"], list)
    assert isinstance(batch["label"], xp.ndarray) and batch["label"].tolist() == [0, 0, 0]
    for name, image in zip(batch["name"], batch["image"], strict=True):
        assert isinstance(image, xp.ndarray)
        assert np.abs(host(image).astype(int) - pillow(photos / name).transpose(2, 0, 1)).max() == 0
    assert next(iter(loader(data, 1, None, device=device)))["image"].shape == (1, 3, 36, 40)


class Stored(Dataset):
    """The .npy files of a folder, as one field."""

    def __init__(self, root, role, layout):
        self.root, self.role, self.layout = root, role, layout

    def add_fields(self, sampling):
        return Sample({"x": SampleField(self.role, fn.readers.numpy(self.root, output_layout=self.layout, **sampling))})


@pytest.mark.parametrize(
    ("shape", "dtype", "role", "layout", "expected"),
    [
        ((4, 5), "u1", Role.IMAGE, types.NHW, lambda x: x[None]),
        ((4, 5), "i4", Role.IMAGE, types.NHW, lambda x: x[None]),
        ((4, 5, 7), "u1", Role.IMAGE, types.NHWC, lambda x: x.transpose(2, 0, 1)),
        ((3, 4, 5), "u1", Role.IMAGE, types.NCHW, lambda x: x),
        ((2, 4, 5, 3), "u1", Role.IMAGE, types.NDHWC, lambda x: x.transpose(3, 0, 1, 2)),
        ((4, 5, 1), "u1", Role.MASK, types.NHWC, lambda x: x[..., 0]),
        ((1, 4, 5), "i4", Role.MASK, types.NCHW, lambda x: x[0]),
        ((4, 5, 3), "u1", Role.ARRAY, types.NHWC, lambda x: x),
    ],
)
def test_each_layout_ends_channels_first(device, tmp_path, shape, dtype, role, layout, expected):
    samples = np.random.default_rng(0).integers(0, 100, (2, *shape)).astype(dtype)
    for index, sample in enumerate(samples):
        np.save(tmp_path / f"{index}.npy", sample)
    (batch,) = loader(Stored(tmp_path, role, layout), 2, None, device=device)
    assert np.array_equal(host(batch["x"]), [expected(sample) for sample in samples])


HOST_FIELDS = {
    "age": np.array([1.5, 2.5], ">f4")[::-1],
    "id": np.broadcast_to(np.int64(7), 2),
    "boxes": [np.arange(8, dtype="f4").reshape(2, 4), np.empty((0, 4), "f4")],
    "caption": np.array(["a cat", "a dog"]),
}


class WithHostFields(Dataset):
    def __init__(self, root, **fields):
        self.root, self.more = root, HOST_FIELDS | fields

    def add_fields(self, sampling):
        image = SampleField(Role.IMAGE, fn.decoders.image(fn.readers.file(self.root, **sampling)[0]))
        more = {name: SampleField(Role.VALUE, read=lambda _, v=values: v) for name, values in self.more.items()}
        return Sample({"image": image, **more})


@pytest.mark.parametrize("to", [None, "torch", "jax"])
def test_every_array_is_the_frameworks_and_stays_valid(request, device, xp, photos, to):
    if to == "jax" and device == "cuda" and pytest.importorskip("jax").default_backend() != "gpu":
        with pytest.raises(RuntimeError, match="this jax has no GPU"):
            next(iter(loader(WithHostFields(photos), to="jax", device="cuda")))
        assert loader(WithHostFields(photos), to="jax", device="auto").device == "cpu"
        return
    if to == "torch" and device == "cuda":
        request.getfixturevalue("torch_cuda")
    kind = getattr(pytest.importorskip(to), {"torch": "Tensor", "jax": "Array"}[to]) if to else xp.ndarray
    own = loader(WithHostFields(photos), 2, None, to=to, device=device)
    kept = list(own)
    for _ in range(3):  # which would reuse any memory that had been let go
        list(own)
    del own
    gc.collect()

    def checked(array):
        assert isinstance(array, kind)
        assert to == "jax" or (str(array.device) if to else device_of(array)) == resolve(device)
        return array.cpu().numpy() if to == "torch" else np.asarray(array) if to else host(array)

    for batch in kept:
        for name, image in zip(batch["name"], batch["image"], strict=True):
            assert np.array_equal(checked(image), pillow(photos / name).transpose(2, 0, 1))
        assert checked(batch["age"]).tolist() == [2.5, 1.5] and checked(batch["id"]).tolist() == [7, 7]
        assert [checked(boxes).tolist() for boxes in batch["boxes"]] == [[[0, 1, 2, 3], [4, 5, 6, 7]], []]
        assert batch["boxes"][1].shape == (0, 4) and batch["caption"] == ["a cat", "a dog"]


def test_jax_cuts_no_integer(photos):
    pytest.importorskip("jax")
    with pytest.raises(ValueError, match="the field 'id' has 8589934592, which JAX would cut to int32"):
        next(iter(loader(WithHostFields(photos, id=np.array([1, 2**33])), 2, None, to="jax")))


def test_auto_takes_a_gpu_if_there_is_one_and_says_nothing(device, data, capfd):
    with warnings.catch_warnings(action="error"):
        batch = next(iter(ak.Loader(data)))
    assert device_of(batch["image"]) == ("cuda:0" if cuda_available() else "cpu")
    assert capfd.readouterr() == ("", "")


def test_a_rank_takes_its_own_gpu(cupy, monkeypatch):
    count = cupy.cuda.runtime.getDeviceCount()
    for name, value in {"RANK": "5", "WORLD_SIZE": "8", "LOCAL_RANK": "1"}.items():
        monkeypatch.setenv(name, value)
    chosen = [placement.chosen_device(device, None) for device in ("auto", "cuda", "cuda:0", "cpu")]
    assert chosen == [f"cuda:{1 % count}", f"cuda:{1 % count}", "cuda:0", "cpu"]


def test_a_preview_shows_the_next_samples_and_takes_none(device, data, tmp_path):
    own, other = (loader(data, shuffle=True, device=device) for _ in range(2))
    other.set_epoch(1)
    pictures = []
    for each, count in [(own, 6), (own, 6), (other, 6), (own, 100)]:
        each.preview(tmp_path / "preview.png", count)
        pictures.append(np.asarray(Image.open(tmp_path / "preview.png")))
    assert np.array_equal(pictures[0], pictures[1]) and not np.array_equal(pictures[0], pictures[2])
    assert pictures[3].size > pictures[0].size
    assert contents(own) == contents(loader(data, shuffle=True, device=device))


def test_its_pipeline_is_fused_and_serializes(device, data):
    own = loader(data, shuffle=True, rank=1, world_size=2, device=device)
    text = own.explain()
    assert "shard 1 of 2" in text and "only the window that is used" in text and text.count("pass over") == 1
    stored = ak.Pipeline.deserialize(own.pipeline.serialize())
    batches = [{"name": batch.names, "label": batch.labels, "image": batch.outputs[0]} for batch in stored]
    assert contents(batches) == contents(own)


def test_jpegs_are_decoded_on_the_gpu(softgpu, photos):
    with softgpu.measure() as measured:
        next(iter(loader(ak.data.folder(photos), 3, None, device="cuda")))
    assert any("decode_blocks" in launch.name for launch in measured.kernels)
