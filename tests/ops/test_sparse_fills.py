"""``fill_value`` and ``threshold``, and every place that has to keep a fill."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import arraykit as ak
from arraykit import cache as caches
from arraykit import fn
from tests.arrays import assert_same_bytes
from tests.ops.test_sparse import packed_bytes, scattered

FIXTURES = Path(__file__).parents[1] / "fixtures"


def scan(density, fill=-1024, dtype="float32", shape=(9, 1000)):
    rng = np.random.default_rng(0)
    return np.where(rng.random(shape) < density, rng.integers(0, 50, shape), fill).astype(dtype)


def around(dtype, fill, threshold):
    """Any bits at all, and the values next to each end of what is dropped."""
    dtype = np.dtype(dtype)
    noise = scattered((4500,), dtype, 0.8)
    with np.errstate(all="ignore"):
        ends = np.array([fill, fill - threshold, fill + threshold, -0.0]).astype(dtype)
    unit = f"u{min(dtype.itemsize, 8)}"
    steps = [0] if dtype.kind == "b" else [-2, -1, 0, 1, 2]
    near = np.concatenate([(ends.view(unit) + np.array(step).astype(unit)).view(dtype) for step in steps])
    return np.concatenate([near, noise, near])


def check(xp, x, dropped, fill, **keywords):
    s = ak.sparsify(xp.asarray(x), fill_value=fill, **keywords)
    expected = x.copy()
    expected[dropped] = fill
    assert s.nnz == (~dropped).sum() and s.fill_value.tobytes() == x.dtype.type(fill).tobytes()
    assert_same_bytes(ak.densify(s), expected)
    return s


@pytest.mark.parametrize("density", [0, 0.01, 0.5, 1])
@pytest.mark.parametrize(("dtype", "fill"), [("float32", -1024), ("float32", np.nan), ("int32", -1)])
def test_a_fill_is_not_stored(xp, dtype, fill, density):
    x = scan(density, fill, dtype)
    s = check(xp, x, np.isnan(x) | (x == fill), fill)
    assert packed_bytes(s) == packed_bytes(ak.sparsify(x, fill_value=fill))
    assert repr(s).endswith(f"fill_value={x.dtype.type(fill)})")


def check_thresholds(xp, dtype, cases):
    for fill, threshold in cases:
        x = around(dtype, fill, threshold)
        with np.errstate(all="ignore"):
            if x.dtype.kind in "biu":
                dropped = np.array([abs(int(value) - fill) <= threshold for value in x])
            else:
                dropped = abs(x - x.dtype.type(fill)) <= x.real.dtype.type(threshold)
        assert dropped.sum() > 0
        check(xp, x, dropped, fill, threshold=threshold)


FLOAT_CASES = [(0, 0), (0, 0.1), (-1024, 24.5), (1, 3), (0.1, 0)]


def test_a_threshold_drops_what_numpy_finds_near(xp):
    check_thresholds(xp, "float32", FLOAT_CASES)
    check_thresholds(xp, "int32", [(0, 2.9), (-1024, 2000), (2**31 - 5, 100)])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "complex64"])
def test_thresholds_of_other_floats(dtype):
    check_thresholds(np, dtype, FLOAT_CASES)


def test_thresholds_of_other_integers():
    check_thresholds(np, "uint8", [(255, 0), (3, 200), (128, 1), (0, 1e9)])
    check_thresholds(np, "uint64", [(2**63, 5), (0, 1e30)])
    check_thresholds(np, "bool", [(1, 0), (0, 1)])


def test_nan_stands_for_every_nan_and_other_fills_for_their_bits(xp):
    x = np.array([0x7FC00000, 0xFFC00000, 0x7F800001, 0xFFFFFFFF, 0x7F800000, 0xFF800000, 0, 1 << 31], "u4").view("f4")
    check(xp, x, np.arange(8) < 4, np.nan)
    check(xp, x, np.arange(8) == 5, -np.inf)
    check(xp, x, np.arange(8) == 7, -0.0)
    check(xp, x, np.arange(8) == 6, 0.0)


@pytest.mark.parametrize("dtype", ["complex128", "longdouble"])
def test_wide_fills(dtype):
    for fill in (np.nan, -7):
        s = ak.sparsify(x := scan(0.3, fill, dtype), fill_value=fill)
        assert s.nnz == (x.real >= 0).sum() and np.array_equal(ak.densify(s), x, equal_nan=True)


def test_a_fill_in_streaming_stores():
    x = scan(0.2, shape=((9 << 18) + 77,))
    check(np, x, x == -1024, -1024)


def test_what_is_sparse_already_is_packed_again():
    x = scan(0.1)
    s = ak.sparsify(x, fill_value=-1024)
    assert ak.sparsify(s) is s and ak.sparsify(s, fill_value=0).nnz == np.count_nonzero(x)
    assert ak.sparsify(s, threshold=1040).nnz == (x > 16).sum()
    huge = scipy.sparse.coo_array(([0.1, 2.0], ([0, 1], [5, 1])), shape=(10**9, 10**9))
    assert ak.sparsify(huge, threshold=0.5).to_coo()[1].tolist() == [2.0]
    again = ak.SparseTensor.from_coo(*s.to_coo(), s.shape, fill_value=s.fill_value)
    assert_same_bytes(ak.densify(again), x)


@pytest.mark.parametrize(
    ("dtype", "keywords", "message"),
    [
        ("uint8", {"fill_value": -1}, "a value that uint8 can hold, got -1"),
        ("int16", {"fill_value": np.nan}, "a value that int16 can hold"),
        ("int16", {"fill_value": 0.5}, "a value that int16 can hold"),
        ("float16", {"fill_value": 1e9}, "a value that float16 can hold"),
        ("float32", {"fill_value": 1j}, "a value that float32 can hold"),
        ("float32", {"fill_value": "0"}, "must be one number"),
        ("float32", {"fill_value": [1, 2]}, "must be one number"),
        ("float32", {"threshold": -1}, "threshold must be a finite number of at least 0"),
        ("float32", {"threshold": np.nan}, "threshold must be a finite number"),
        ("float32", {"fill_value": np.nan, "threshold": 1}, "must then be finite"),
    ],
)
def test_bad_arguments(dtype, keywords, message):
    with pytest.raises(ValueError, match=message):
        ak.sparsify(np.zeros(3, dtype), **keywords)


@pytest.mark.parametrize("name", ["to_scipy", "to_torch", "to_cupyx"])
def test_libraries_that_have_no_fill_refuse_it(name):
    with pytest.raises(ValueError, match=f"{name}: its result can only leave out zeros, and fill_value is nan"):
        getattr(ak.sparsify(np.ones((2, 2)), fill_value=np.nan), name)()


def test_a_pickle_keeps_and_checks_it(device):
    s = ak.sparsify(x := scan(0.1), fill_value=-1024).to(device)
    assert_same_bytes(ak.densify(pickle.loads(pickle.dumps(s))), x)
    unpickle, (*fields, _) = s.__reduce__()
    with pytest.raises(ValueError, match="checksum is wrong"):
        unpickle(*fields, b"abcd")


@pytest.mark.parametrize("sparse", [True, False, "smallest"])
def test_every_cache_keeps_it(device, tmp_path, sparse):
    kinds = [
        caches.TensorDictCache(sparse), caches.TensorDictCache(sparse, False, device=device), caches.DictCache(),
        caches.TensorFileCache(tmp_path, sparse=sparse, device=device), caches.NPYCache(tmp_path),
        caches.TensorDictCache(sparse, max_bytes=0) + caches.TensorFileCache(tmp_path / "behind", sparse=sparse),
    ]  # fmt: skip
    for density in (0.01, 0.4):
        s = ak.sparsify(x := scan(density), fill_value=-1024)
        for cache in kinds:
            cache.put("a", s.to(device))
            for loaded in (cache.load("a"), pickle.loads(pickle.dumps(cache)).load("a")):
                assert_same_bytes(ak.densify(loaded) if isinstance(loaded, ak.SparseTensor) else loaded, x)
    assert not sparse or kinds[0].stats().nbytes == s.nbytes


def test_torchs_files_keep_its_values(tmp_path):
    pytest.importorskip("torch")
    s = ak.sparsify(x := scan(0.01), fill_value=-1024)
    for keywords in ({}, {"sparse": True}, {"before_put": lambda value: value}):
        (cache := caches.PTCache(tmp_path, **keywords)).put("a", s)
        assert_same_bytes(cache.load("a").numpy(), x)


def test_readers_keep_it(device, tmp_path):
    s = ak.sparsify(x := scan(0.1), fill_value=-1024)
    caches.TensorFileCache(tmp_path).put("a", s)
    s.save(tmp_path / "b.safetensors")
    with ak.Pipeline(2, rocal_cpu=device == "cpu") as pipe:
        pipe.set_outputs(fn.readers.numpy(file_root=str(tmp_path)))
    assert_same_bytes(next(iter(pipe)).outputs[0], np.stack([x, x]))


def stored_in_version_2():
    numbers = np.arange(600).reshape(20, 30)
    return {
        "listed": ak.sparsify(np.where(numbers % 100 == 1, numbers, np.nan).astype("f4"), fill_value=np.nan),
        "masked": ak.sparsify(np.where(numbers % 5 == 1, numbers, -1024).astype("i4"), fill_value=-1024),
    }


def test_version_2_opens_and_is_what_is_written(tmp_path):
    stored, folder = stored_in_version_2(), shutil.copytree(FIXTURES / "cache-v2", tmp_path / "copy")
    unpickled = pickle.loads((FIXTURES / "sparse-v2.pickle").read_bytes())
    (fresh := caches.TensorFileCache(tmp_path / "fresh")).put_batch(stored, stored.values())
    for name, s in stored.items():
        assert_same_bytes(ak.densify(unpickled[name]), ak.densify(s))
        assert_same_bytes(caches.TensorFileCache(folder).load(name), ak.densify(s))
        assert Path(fresh.descriptor_to_fp(name)).read_bytes() == (folder / f"{name}.safetensors").read_bytes()
    assert ak.SparseTensor.load(folder / "saved.safetensors") == stored["masked"]
    assert b"arraykit.ops.sparse\n_unpickle" in pickle.dumps(stored, 0)
