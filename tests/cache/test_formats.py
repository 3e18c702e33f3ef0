"""Each file format, beside its own library."""

import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from PIL import Image

from arraykit.cache import JPGCache, NPYCache, NPZCache, PTCache, TensorFileCache
from arraykit.cache.disk import entry_file
from arraykit.cache.tensors import DTYPES, Form
from arraykit.device import BFLOAT16
from arraykit.ops.sparse import wrap
from arraykit.ops.sparse.packed import Packed
from tests.arrays import assert_same_bytes
from tests.cache.kinds import any_bits, mask, needs_torch

FIXTURE = Path(__file__).parents[1] / "fixtures" / "cache-v1"


def every(step, size, dtype):
    numbers = np.arange(size)
    return np.where(numbers % step == 1, numbers, 0).astype(dtype)


STORED = {
    "cat/001": np.arange(1, 7, dtype=np.int16).reshape(2, 3),
    7: every(5, 600, np.float32).reshape(20, 30),  # with a bitmask
    ("dog", b"\xff", -2, Path("/a/b")): every(300, 1000, BFLOAT16),  # with indices
    "../" + "猫" * 300: np.array(1 - 2j),
}


@pytest.mark.parametrize("make", [TensorFileCache, NPYCache])
def test_version_1_is_read(make, tmp_path):
    loaded = make(shutil.copytree(FIXTURE, tmp_path / "copy")).as_dict()
    assert loaded.keys() == STORED.keys()
    for key, value in STORED.items():
        assert_same_bytes(loaded[key], value)


def test_version_1_is_written(root):
    TensorFileCache(root).put_batch(STORED, STORED.values())
    ours, stored = ({p.relative_to(at): p.read_bytes() for p in at.rglob("*.safetensors")} for at in (root, FIXTURE))
    assert ours == stored


def test_the_safetensors_library_reads_every_entry(root):
    for sparse in (False, True):
        cache = TensorFileCache(root, sparse=sparse)
        for dtype in DTYPES:
            cache.put("a", values := any_bits((9, 100), dtype, 0.3))
            parts = dict(safetensors.deserialize(Path(cache.descriptor_to_fp("a")).read_bytes()))
            if sparse:
                chosen = np.unpackbits(np.frombuffer(parts["mask"]["data"], np.uint8), bitorder="little")[:900]
                assert parts["values"]["data"] == values.ravel()[chosen == 1].tobytes()
            else:
                assert parts["dense"]["data"] == values.tobytes() and parts["dense"]["shape"][:2] == [9, 100]

    values = mask(1)
    TensorFileCache(root, sparse=False).put(("a", 1), values)
    with safetensors.safe_open(cache.descriptor_to_fp(("a", 1)), "numpy") as file:
        assert_same_bytes(file.get_tensor("dense"), values)
        checksum = f"{zlib.crc32(b'float32 [1,8,8]' + values.tobytes()):08x}"
        assert file.metadata() == {
            "arraykit.cache": "1", "key": '["a",1]', "dtype": "float32", "shape": "[1,8,8]", "crc32": checksum,
        }  # fmt: skip


def test_no_changed_byte_gives_a_wrong_value(root):
    cache, values = TensorFileCache(root), mask(1)
    cache.put("a", values)
    path = Path(cache.descriptor_to_fp("a"))
    good = path.read_bytes()
    with path.open("r+b", buffering=0) as file:
        for at in range(len(good)):
            for bit in (1, 4, 128):
                file.seek(0)
                file.write(good[:at] + bytes([good[at] ^ bit]) + good[at + 1 :])
                if (loaded := cache.load("a")) is not None:
                    assert_same_bytes(loaded, values)


def test_files_that_are_well_formed_and_wrong(root, caplog):
    cache = TensorFileCache(root)
    path = Path(cache.descriptor_to_fp("a"))
    outside = wrap(Packed((1000,), (np.ones(1, np.float32), np.uint32([1000]))))
    entry_file.write(str(path), entry_file.encode("a", outside))
    assert entry_file.read_header(str(path))[:2] == ("a", Form((1000,), np.dtype("float32"), 1))
    assert cache.load("a") is None and "its indices are out of order or range" in caplog.text

    header = json.loads(path.read_bytes()[8:-8])
    for name, value, problem in [
        ("arraykit.cache", "3", "it has format '3'; upgrade arraykit"),
        ("shape", "[-1000]", "is impossible"),
        ("shape", f"[{2**64}]", "is impossible"),
        ("fill", "00", "its fill is no float32"),
        ("dtype", "object", "its header is damaged"),
        ("key", "1.5", "1.5 is not a key"),
    ]:
        text = json.dumps(header | {"__metadata__": header["__metadata__"] | {name: value}}, separators=",:").encode()
        path.write_bytes(len(text).to_bytes(8, "little") + text + bytes(8))
        caplog.clear()
        assert cache.load("a") is None and problem in caplog.text


@pytest.mark.parametrize("make", [NPYCache, NPZCache])
def test_numpy_files(make, xp, root):
    cache = make(root)
    for dtype in DTYPES:
        cache.put("a", xp.asarray(values := any_bits((3, 5), dtype, 0.5)).T)
        assert_same_bytes(cache.load("a"), values.T)
    for values in (np.array(["cat", "猫"]), np.zeros(2, "i2,>f4"), np.array(-0.0)):
        cache.put("a", values)
        assert_same_bytes(cache.load("a"), values)
        with open(cache.descriptor_to_fp("a"), "rb") as file:
            assert_same_bytes(np.load(file)["obj"] if make is NPZCache else np.load(file), values)
    with pytest.raises(ValueError, match="without pickling"):
        cache.put("a", {"no": "array"})


def test_a_file_from_another_program_loads_and_stays(root):
    cache = NPYCache(root)
    np.save(root / "theirs.npy", mask(1))
    cache.clear()
    assert_same_bytes(cache.load("theirs"), mask(1))
    assert len(cache) == 0


@needs_torch
@pytest.mark.parametrize("sparse", [False, True, "smallest"])
def test_torch_files(root, sparse):
    import torch

    cache = PTCache(root, sparse=sparse)
    for dtype in DTYPES:
        for shape, density in [((), 1), ((0, 2), 1), ((30, 20), 0.02), ((3, 2), 1)]:
            cache.put("a", values := any_bits(shape, dtype, density))
            loaded, saved = cache.load("a"), torch.load(cache.descriptor_to_fp("a"), weights_only=True)
            assert (str(loaded.dtype), loaded.shape, loaded.is_sparse) == (f"torch.{dtype}", shape, False)
            assert not values.size or loaded.reshape(-1).view(torch.uint8).numpy().tobytes() == values.tobytes()
            assert saved.is_sparse == (bool(sparse and shape) if sparse != "smallest" else density < 1)


@needs_torch
def test_torch_options(root):
    import torch

    weights = torch.ones(100_000, requires_grad=True)
    cache = PTCache(root, "cpu", dtype=torch.float16)
    miss = cache.wrap(lambda _: weights[:4])("a")
    assert (
        miss.dtype == cache.load("a").dtype == torch.float16 and not miss.requires_grad and cache.stats().nbytes < 5000
    )

    cache = PTCache(root, before_put=lambda x: 2 * x, after_load=lambda x: x.tolist())
    cache.put("a", torch.tensor([1, 0]))
    assert cache.load("a") == [2, 0]
    with pytest.warns(UserWarning, match="before_put takes the place of sparse and dtype"):
        PTCache(root, dtype="float16", before_put=abs)
    for name, value in [("device", "abacus"), ("dtype", "text"), ("sparse", 3), ("after_load", 3)]:
        with pytest.raises(ValueError, match=f"PTCache: {name} must be .*got {value!r}"):
            PTCache(root, **{name: value})


def ramp(channels):
    return np.linspace(0, 255, channels * 16 * 24).astype(np.uint8).reshape(channels, 16, 24)


def through_pillow(image, tmp_path):
    image.save(tmp_path / "oracle.jpg")
    return Image.open(tmp_path / "oracle.jpg")


@pytest.mark.parametrize(
    ("mode", "given", "source", "saved_as"),
    [
        ("RGB", lambda x: x, "RGB", "RGB"),
        ("RGB", lambda x: x / np.float32(255), "RGB", "RGB"),
        ("RGB", lambda x: x.astype(np.int64), "L", "L"),
        ("L", lambda x: x[0] / 255, "L", "L"),
        ("F", lambda x: x.astype(np.float32), "L", "L"),
        (None, lambda x: x, "LA", "L"),
        (None, lambda x: x, "RGBA", "RGB"),
        ("HSV", lambda x: x, "HSV", "RGB"),
    ],
)
def test_jpeg_files(xp, root, tmp_path, mode, given, source, saved_as):
    planes = ramp(Image.getmodebands(source))
    image = Image.frombytes(source, (24, 16), planes.transpose(1, 2, 0).tobytes())
    decoded = through_pillow(image.convert(saved_as), tmp_path)
    expected = np.atleast_3d(decoded.convert(mode or saved_as)).transpose(2, 0, 1).astype(np.float32)
    cache = JPGCache(root, mode)
    for obj in (xp.asarray(given(planes)), image):
        cache.put("a", obj)
        assert_same_bytes(cache.load("a"), expected if mode == "F" else expected / 255)
        with Image.open(cache.descriptor_to_fp("a")) as file:
            assert (file.format, file.mode) == ("JPEG", saved_as)


def test_jpeg_options_and_bad_images(root):
    cache = JPGCache(root, "L", before_put=np.logical_not, after_load=lambda x: x > 0.5)
    cache.put("a", np.zeros((8, 8), bool))
    assert cache.load("a").all()

    cache = JPGCache(root)
    cache.put("a", Image.new("RGB", (8, 8), "red").convert("P"))
    np.testing.assert_allclose(cache.load("a")[:, 0, 0], [1, 0, 0], atol=0.01)
    for wrong in (np.zeros((8, 8, 3)), np.zeros(8), np.zeros((3, 0, 8)), np.zeros((8, 8), complex)):
        with pytest.raises(ValueError, match=r"obj must be a real image of shape \(channels, height, width\)"):
            cache.put("a", wrong)
    with pytest.raises(ValueError, match="no NaN"):
        cache.put("a", np.full((8, 8), np.nan))
    with pytest.raises(ValueError, match=r"mode must be .*got 'BGR'"):
        JPGCache(root, "BGR")
    with pytest.raises(ValueError, match="invalid literal"):  # a hook's error is no miss
        JPGCache(root, after_load=lambda _: int("x")).load("a")


@pytest.mark.parametrize(
    "image",
    [np.full((8, 8), 200.0), np.full((8, 8), -2.0), np.full((8, 8), 4095), Image.new("I;16", (8, 8), 4095)],
    ids=["floats to 255", "normalized", "12 bits", "Pillow's 16 bits"],
)
def test_jpg_refuses_values_on_another_scale(root, image):
    with pytest.raises(ValueError, match="values must run from 0 to"):
        JPGCache(root).put("a", image)


def test_pt_refuses_a_cast_that_overflows(root):
    pytest.importorskip("torch")
    cache = PTCache(root, dtype="float16")
    cache.put("a", np.float32([np.inf, 1]))
    with pytest.raises(ValueError, match="value 100000, which is infinite"):
        cache.put("a", np.float32([1e5, 1]))
    assert cache.load("a").tolist() == [np.inf, 1]
