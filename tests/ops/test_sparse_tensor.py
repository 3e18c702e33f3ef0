"""A ``SparseTensor`` as a container: files, slices, stacks, comparisons, and what NumPy makes of it."""

import os

import numpy as np
import pytest
import safetensors.numpy
import scipy.sparse

import arraykit as ak
from tests.arrays import assert_same_bytes, host
from tests.ops.test_sparse import packed_bytes, scattered
from tests.ops.test_sparse_fills import scan

SparseTensor = ak.SparseTensor


@pytest.mark.parametrize("density", [0, 0.01, 0.4])
def test_files(device, tmp_path, density):
    s, path = ak.sparsify(x := scan(density), fill_value=-1024).to(device), tmp_path / "a.safetensors"
    s.save(path)
    loaded = SparseTensor.load(path, device)
    assert loaded.device == s.device and os.listdir(tmp_path) == [path.name]
    assert_same_bytes(ak.densify(loaded), x)
    assert_same_bytes(safetensors.numpy.load_file(path)["values"], x[x != -1024])


def test_files_of_other_dtypes_and_shapes(tmp_path):
    for dtype, shape in [("bfloat16", (7, 9)), ("complex128", (70,)), ("bool", ()), ("uint8", (0, 3))]:
        ak.sparsify(x := scattered(shape, dtype, 0.5)).save(tmp_path / "a")
        assert_same_bytes(ak.densify(SparseTensor.load(tmp_path / "a")), x)
    with pytest.raises(ValueError, match="safetensors cannot hold"):
        ak.sparsify(np.ones(2, np.longdouble)).save(tmp_path / "a")


def test_bad_files(tmp_path):
    ak.sparsify(scan(0.1), fill_value=-1024).save(path := tmp_path / "a")
    good = path.read_bytes()
    for content, problem in [
        (good[:-1], "should have"),
        (good[:-1] + b"\1", "checksum is wrong"),
        (good.replace(b"000080c4", b"000080c5"), "checksum is wrong"),
        (safetensors.numpy.save({"weights": np.ones(3)}), "does not start as"),
        (b"", "does not start as"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"cannot use {path}: .*{problem}"):
            SparseTensor.load(path)


def uneven():
    """Rows that are no whole words, and whose parts take either index."""
    x = scan(0.5, shape=(12, 7, 191))
    x[:8] = scan(0.005, shape=(8, 7, 191))
    return x


@pytest.mark.parametrize("x", [uneven(), scan(0.004), scan(0.5, shape=(12,)), scan(0.5, shape=(12, 0))])
def test_slices_are_what_packing_the_slice_gives(device, x):
    s = ak.sparsify(x, fill_value=-1024).to(device)
    for index in (0, -1, np.int64(4), *np.s_[:, :8, 3:11, 8:99, 5:2, ::3, ::-1, -2:]):
        part, expected = s[index], ak.sparsify(x[index], fill_value=-1024)
        assert (part.shape, part.device, part.fill_value) == (expected.shape, s.device, -1024)
        assert packed_bytes(part) == packed_bytes(expected)
    assert packed_bytes(SparseTensor.stack(s)) == packed_bytes(s) and SparseTensor.stack(s).shape == x.shape
    assert (len(s), s.ndim, s.size) == (len(x), x.ndim, x.size)


def test_nothing_else_is_unpacked():
    s = SparseTensor.from_coo([[0, 5, 10**9 - 1], [1, 2, 3]], [1.0, 2.0, 3.0], (10**9, 10**9))
    assert [part.tolist() for part in s[5:-1].to_coo()] == [[[0], [2]], [2.0]]
    assert SparseTensor.stack([s[0], s[-1]]).to_coo()[0].tolist() == [[0, 1], [1, 3]]
    assert s == s[:] and s[0] != s[5] and np.shape(s) == s.shape and np.size(s, 1) == 10**9


def test_bad_indices_and_stacks():
    s = ak.sparsify(np.ones((3, 2), "f4"))
    for index in ((0, 1), [0], None, True, 1.0):
        with pytest.raises(TypeError, match="an integer or a slice of the first axis"):
            s[index]
    with pytest.raises(IndexError, match="index -4 is outside"):
        s[-4]
    for call in (len, list):
        with pytest.raises(TypeError, match="no dimensions"):
            call(s[0][0])
    for others in ([], [s, s[:1]], [s, ak.sparsify(s, fill_value=1)], [s, ak.sparsify(np.ones((3, 2), "i4"))]):
        with pytest.raises(ValueError, match="one shape, dtype, device and fill"):
            SparseTensor.stack(others)
    with pytest.raises(TypeError, match="got a ndarray"):
        SparseTensor.stack([s, np.ones((3, 2))])


def test_equality_is_that_of_the_elements(device):
    arrays = np.float32([[0, 0, 1], [-0.0, 0, 1], [0, 1, 1], [1, 1, 1], [np.nan, 0, 1], [np.nan, np.nan, 1]])
    tensors = [(x, ak.sparsify(x, fill_value=fill)) for x in arrays for fill in (0, 1, 2, np.nan)]
    for x, s in tensors:
        moved = s.to(device)
        for y, t in tensors if device == "cpu" else tensors[:5]:
            assert (moved == t) is np.array_equal(x, y, equal_nan=True) is not (moved != t)
    s = tensors[0][1]
    assert s != ak.sparsify(arrays[:1]) and s != ak.sparsify(arrays[0].astype("i4")) and s != "text"
    with pytest.raises(TypeError, match="unhashable"):
        hash(s)


CALLS = [
    np.asarray, np.sum, np.min, np.mean, np.sqrt, np.count_nonzero, np.nonzero, np.unique, np.size, np.ndim, np.all,
    np.transpose, np.flip, np.stack, np.argmax, np.nan_to_num, np.zeros_like, np.linalg.norm, np.add.reduce,
    lambda a: np.array([a, a]), lambda a: np.array(a, "f8"), lambda a: np.concatenate([a, a]), lambda a: np.dot(a, a),
    lambda a: np.array_equal(a, a), lambda a: np.where(a, 1, a), lambda a: np.mean(a=a, axis=0), lambda a: a == 4,
    lambda a: a != 4, lambda a: np.eye(5) == a, lambda a: np.eye(5) + a, lambda a: 4 in a, lambda a: 0 in a,
    lambda a: a[1] in a, lambda a: [np.sum(row) for row in reversed(a)], lambda a: [bool(each) for each in a[0]],
]  # fmt: skip


@pytest.mark.parametrize("fill", [0, 4])
def test_numpy_gives_the_dense_arrays_answer(fill):
    s = ak.sparsify(x := scan(0.4, fill, shape=(5, 5)), fill_value=fill)
    for call in CALLS:
        np.testing.assert_array_equal(call(s), call(x), strict=True)


def test_numpy_cannot_write_to_it():
    s = ak.sparsify(np.eye(3, dtype="f4"))
    for call in (
        lambda: np.copyto(s, 2), lambda: np.fill_diagonal(s, 2), lambda: np.add(s, 1, out=s), lambda: np.put(s, 0, 2),
        lambda: np.cumsum(s, 0, out=s), lambda: np.add.at(s, 0, 1), lambda: np.asarray(s, copy=False), lambda: bool(s),
    ):  # fmt: skip
        with pytest.raises((TypeError, ValueError)):
            call()


def test_numpy_refuses_one_on_a_gpu(cupy):
    s = ak.sparsify(np.eye(3, dtype="f4")).to("cuda")
    for call in (np.asarray, np.sum, np.sqrt, lambda a: np.array_equal(a, a), lambda a: np.eye(3) == a):
        with pytest.raises(TypeError, match="where NumPy cannot use it"):
            call(s)
    assert np.shape(s) == (3, 3)


def test_cupyx(cupy):
    import cupyx.scipy.sparse

    x = scipy.sparse.random_array((60, 70), density=0.01, dtype="f4", rng=0).toarray()
    matrix = ak.sparsify(x).to_cupyx()
    assert isinstance(matrix, cupyx.scipy.sparse.coo_matrix)
    assert_same_bytes(matrix.get().toarray(), x)
    matrix.row[:], matrix.col[:] = 3, 5  # duplicates
    for s in (ak.sparsify(matrix), SparseTensor.from_cupyx(matrix)):
        assert s.device.startswith("cuda") and s.nnz == 1 and host(ak.densify(s))[3, 5] == pytest.approx(x.sum())
    with pytest.raises(ValueError, match="cupyx has matrices of"):
        ak.sparsify(np.ones(3, "f4")).to_cupyx()
