import math
import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import arraykit as ak
from arraykit.ops.sparse import pickles
from tests.arrays import VIEWS, assert_same_bytes, host, view_of

DTYPES = ["bool", "uint8", "int16", "float16", "bfloat16", "float32", "int64", "float64", "complex64", "complex128"]
DENSITIES = [0, 0.002, 0.05, 0.5, 1]


def scattered(shape, dtype, density, seed=0):
    """Any bits at all, among them elements with a single one set."""
    rng, dtype, size = np.random.default_rng(seed), np.dtype(dtype), math.prod(shape)
    raw = rng.integers(0, 2 if dtype.kind == "b" else 256, (size, dtype.itemsize), np.uint8)
    if dtype.kind != "b":
        raw[::3] = np.eye(dtype.itemsize, dtype=np.uint8)[rng.integers(dtype.itemsize, size=len(raw[::3]))] << 7
    raw[rng.random(size) >= density] = 0
    return raw.view(dtype).reshape(shape)


def set_elements(x):
    return np.frombuffer(x.tobytes(), np.uint8).reshape(*x.shape, x.itemsize).any(-1)


def packed_bytes(s):
    return s.__reduce__()[1][4]


@pytest.mark.parametrize("dtype", DTYPES)
@given(data=st.data())
def test_round_trip(xp, unpooled, dtype, data):
    sides = st.sampled_from([0, 1, 2, 7, 64, 65, 2048, 4096, 4097, 9000])
    shape = tuple(data.draw(st.lists(sides, max_size=3).filter(lambda shape: math.prod(shape) < 40_000)))
    x = scattered(shape, dtype, data.draw(st.sampled_from(DENSITIES)))
    out_view = data.draw(st.sampled_from([None, "plain", "shifted", "transposed"]))
    out = out_view and view_of(xp, np.ones_like(x), out_view)

    s = ak.sparsify(view_of(xp, x, data.draw(st.sampled_from(VIEWS))))
    result = ak.densify(s, out=out)

    assert (s.shape, s.dtype, s.nnz) == (shape, x.dtype, set_elements(x).sum())
    assert isinstance(result, xp.ndarray) and (out is None or result is out)
    assert_same_bytes(result, x)
    assert packed_bytes(s) == packed_bytes(ak.sparsify(x))  # the same on both devices


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64", "clongdouble", ">i4"])
@pytest.mark.parametrize("density", [0.01, 0.3])
def test_large_enough_for_threads_and_streaming_stores(dtype, density):
    x = scattered(((9 << 20) // np.dtype(dtype).itemsize + 77,), dtype, density)
    assert_same_bytes(ak.densify(ak.sparsify(x)), x if x.dtype.isnative else x.astype("i4"))


@pytest.mark.parametrize("tiles", [16, 300])
@pytest.mark.parametrize("dense", [np.s_[:0], np.s_[:4096], np.s_[-4200:], np.s_[:20_000], np.s_[::33], np.s_[::31]])
def test_values_that_are_listed_while_they_are_marked(tiles, dense):
    x = scattered((tiles * 4096 + 3,), "float32", 0.001)
    x[dense] = 1
    (places,), values = ak.sparsify(x).to_coo()
    assert_same_bytes(places, np.flatnonzero(x.view("u4")))
    assert_same_bytes(values, x[places])


def test_more_tiles_than_one_round_of_the_scan(cupy):
    x = np.zeros(8200 * 4096, np.uint8)
    x[::5003] = 1
    np.testing.assert_array_equal(host(ak.sparsify(cupy.asarray(x)).to_coo()[0][0]), np.flatnonzero(x))


@pytest.mark.slow
def test_more_than_two_to_the_32_elements():
    x = np.zeros(2**32 + 100, np.uint8)  # untouched pages take no memory
    places = [0, 2**31 + 1, 2**32 + 99]
    x[places] = 1, 2, 3
    s = ak.sparsify(x)
    assert s.to_coo()[0].tolist() == [places] and s.to_coo()[1].tolist() == [1, 2, 3]


def test_takes_the_smaller_form():
    for density in (0.001, 0.02, 0.04, 0.5):
        s = ak.sparsify(scattered((1000, 1000), "float32", density))
        assert s.nbytes == 4 * s.nnz + min(4 * s.nnz, 10**6 // 8 + 8 * 246)


@pytest.mark.parametrize("density", [0, 0.01, 0.4])
def test_coordinates(xp, density):
    x = scattered((5, 30, 70), "float32", density)
    s = ak.sparsify(xp.asarray(x))
    coordinates, values = s.to_coo()
    assert_same_bytes(coordinates, np.array(np.nonzero(set_elements(x))))
    assert_same_bytes(values, x[set_elements(x)])
    again = ak.SparseTensor.from_coo(coordinates[:, ::-1], values[::-1], x.shape)
    assert again.device == s.device and packed_bytes(again) == packed_bytes(s)


@pytest.mark.parametrize("density", [0, 0.01, 0.4])
def test_moves_and_pickles_while_packed(device, density):
    x = scattered((90, 100), "bfloat16", density)
    s = ak.sparsify(x).to(device)
    again = pickle.loads(pickle.dumps(s))
    assert s.device.startswith(device) and again.device == s.device and s.to(device) is s
    assert_same_bytes(ak.densify(again), x)
    assert_same_bytes(ak.densify(again.to("cpu")), x)


def test_only_packed_bytes_cross_the_bus(softgpu):
    s = ak.sparsify(scattered((500, 500), "float32", 0.1))
    with softgpu.measure() as measured:
        s.to("cuda").to("cpu")
    assert measured.counters["h2d_bytes"] == measured.counters["d2h_bytes"] == s.nbytes


def test_the_first_format_still_opens():
    listed, masked = pickle.loads((Path(__file__).parents[1] / "fixtures" / "sparse-v1.pickle").read_bytes())
    assert_same_bytes(ak.densify(listed), np.eye(70, dtype="f4"))
    assert_same_bytes(ak.densify(masked), (np.arange(5000) % 3).astype("u1").reshape(50, 100))


@pytest.mark.parametrize("density", [0.01, 0.4])
def test_damage_is_refused(density):
    s = ak.sparsify(scattered((90, 101), "float32", density))
    unpickle, (version, shape, name, nnz, packed, checksum, device) = s.__reduce__()
    with pytest.raises(ValueError, match="checksum is wrong"):
        unpickle(version, shape, name, nnz, b"\1" + packed[:-1], checksum, device)
    with pytest.raises(ValueError, match="upgrade arraykit"):
        unpickle(version + 2, shape, name, nnz, packed, checksum, device)
    index, offsets = 4 * nnz, len(packed) - 32
    cases = [
        ((shape, name, nnz), packed[:-8]),
        (((9, 101), name, nnz), packed),
        (((-90, -101), name, nnz), packed),
        ((shape, name, nnz), packed[:index] + b"\xff" * 8 + packed[index + 8 :]),
        ((shape, name, nnz), packed[:-1] + b"\x70"),
        ((shape, name, nnz), packed[: offsets - 1] + b"\x80" + packed[offsets:]),
    ]
    for header, damaged in cases:  # each with a checksum that fits
        with pytest.raises(ValueError, match="pickle is damaged"):
            unpickle(version, *header, damaged, pickles.checksum_of(header, damaged), device)


def test_scipy(xp):
    matrix = scipy.sparse.random_array((60, 70), density=0.1, format="csr", rng=0)
    assert_same_bytes(ak.densify(ak.sparsify(matrix)), matrix.toarray())
    assert_same_bytes(ak.sparsify(xp.asarray(matrix.toarray())).to_scipy().toarray(), matrix.toarray())
    repeated = scipy.sparse.coo_array(([1.0, 2.0, 0.0], ([0, 0, 1], [5, 5, 1])), shape=(10**9, 10**9))
    assert [part.tolist() for part in ak.SparseTensor.from_scipy(repeated).to_coo()] == [[[0], [5]], [3.0]]
    with pytest.raises(ValueError, match="SciPy has no sparse float16"):
        ak.sparsify(np.ones(3, "f2")).to_scipy()


@pytest.mark.filterwarnings("ignore:Sparse CSR")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64"])
def test_torch(dtype):
    torch = pytest.importorskip("torch")
    dense = torch.from_numpy(np.random.default_rng(0).integers(-1, 2, (20, 30))).to(getattr(torch, dtype))
    for given_tensor in (dense, dense.to_sparse(), dense.to_sparse_csr()):
        assert torch.equal(ak.sparsify(given_tensor).to_torch().to_dense(), dense)
    with pytest.raises(ValueError, match="no dense dimensions"):
        ak.sparsify(dense.to_sparse(1))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ak.sparsify(np.array(["a"])), ValueError, "dtype must be bool or numeric, got <U1"),
        (lambda: ak.densify(np.zeros(3)), TypeError, "must be a SparseTensor"),
        (ak.SparseTensor, TypeError, "make one with sparsify"),
        (lambda: ak.SparseTensor.from_coo([[3]], [1.0], (3,)), ValueError, "axis 0 must be from 0 to 2, got 3"),
        (lambda: ak.SparseTensor.from_coo([[1, 1]], [1.0, 2.0], (3,)), ValueError, "must not repeat"),
        (lambda: ak.SparseTensor.from_coo([[1]], [1.0], (3, 3)), ValueError, r"of shape \(2, n\)"),
        (lambda: ak.SparseTensor.from_coo([[1]], [1.0], (-3,)), ValueError, "sides of 0 or more"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
