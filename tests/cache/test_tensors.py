"""The two caches of tensors: what goes in, what comes out, and what crosses the bus."""

import gc
import pickle

import numpy as np
import pytest
import scipy.sparse
from PIL import Image

import arraykit as ak
from arraykit.cache import CacheCascade, DictCache, NPYCache, TensorDictCache, TensorFileCache
from arraykit.cache.tensors import DTYPES
from arraykit.device import device_of, resolve
from tests.arrays import VIEWS, assert_same_bytes, view_of
from tests.cache.kinds import any_bits, mask, needs_torch
from tests.processes import run_python


@pytest.fixture(params=["local", "shared", "files"])
def make(request, device, root):
    """A cache that loads to ``device``, except that a shared one is always on the CPU."""
    if request.param == "files":
        return lambda **options: TensorFileCache(root, device=device, **options)
    if request.param == "shared":
        return lambda **options: TensorDictCache(thread_safe=True, **options)
    return lambda **options: TensorDictCache(thread_safe=False, device=device, **options)


@pytest.mark.parametrize("sparse", [False, True])
def test_every_dtype_and_shape_is_exact(make, xp, sparse):
    cache = make(sparse=sparse)
    for dtype in sorted(DTYPES, key=str):
        if sparse and xp is not np and dtype.itemsize not in (2, 4):  # each size is a set of kernels to compile
            continue
        for shape, density in [((), 1), ((0, 3), 1), ((3, 67), 0.3), ((2, 5, 99), 0.01), ((7,), 0)]:
            values = any_bits(shape, dtype, density)
            cache.put("a", view_of(xp, values, "plain"))
            loaded = cache.load("a")
            assert_same_bytes(loaded, values)
            assert device_of(loaded) == cache.device and loaded.flags.c_contiguous
            assert cache.device != "cpu" or (loaded.flags.writeable and loaded.flags.aligned)


@pytest.mark.parametrize("sparse", [False, "smallest"])
def test_views_are_copied(make, xp, sparse):
    cache, values = make(sparse=sparse), mask(1, (5, 130, 40))
    for view in VIEWS:
        array = view_of(xp, values.copy(), view)
        cache.put(view, array)
        array[...] = 1
        cache.load(view)[...] = 2
        assert_same_bytes(cache.load(view), values)


def test_other_inputs(make):
    cache, values = make(), mask(1, (6, 7))
    pixels = np.arange(24, dtype=np.uint8).reshape(2, 4, 3)
    for given, expected in [
        (values.tolist(), values.astype(float)),
        (3, np.array(3)),
        (values.astype(">f4"), values),
        (values.astype(np.longlong), values.astype(np.int64)),
        (ak.sparsify(values), values),
        (scipy.sparse.csr_array(values), values),
        (Image.fromarray(pixels), pixels.transpose(2, 0, 1).astype(np.float32) / 255),
    ]:
        cache.put("a", given)
        assert_same_bytes(cache.load("a"), expected)
    for wrong in ("text", {"x": 1}, np.array([None]), np.zeros(1, "datetime64[s]")):
        with pytest.raises(ValueError, match="obj must be an array of bools or of numbers"):
            cache.put("a", wrong)
    assert_same_bytes(cache.load("a"), expected)


@needs_torch
@pytest.mark.parametrize("sparse", [False, True])
def test_torch_tensors(sparse):
    import torch

    cache, tensor = TensorDictCache(sparse), torch.from_numpy(mask(1, (6, 7)))
    for given in (tensor.T, tensor.clone().requires_grad_(), tensor.to_sparse(), tensor.bfloat16()):
        cache.put("a", given)
        loaded = cache.load("a")
        assert (loaded.dtype, loaded.layout, loaded.requires_grad) == (given.dtype, torch.strided, False)
        assert_same_bytes(loaded.float().numpy(), given.detach().to_dense().float().numpy())


def test_smallest_packs_only_what_it_shrinks(make, xp):
    sizes = {}
    for density in (0.1, 1):
        for sparse in (False, True, "smallest"):
            cache = make(sparse=sparse)
            cache.put("a", xp.asarray(any_bits((100, 100), np.dtype("float32"), density)))
            sizes[density, sparse] = cache.stats().nbytes
    assert sizes[0.1, "smallest"] == sizes[0.1, True] < sizes[0.1, False] / 6
    assert sizes[1, "smallest"] == sizes[1, False] < sizes[1, True]


def test_a_borrowed_array_outlives_its_entry(make):
    cache = make(sparse=False, max_bytes=150_000, policy="lru")
    cache.put(0, mask(0, (100, 200)))
    borrowed = cache.borrow(0)
    cache.put(1, mask(1, (100, 200)))
    assert cache.borrow(0) is None
    cache.clear()
    cache.put(2, mask(2, (100, 200)))
    assert_same_bytes(borrowed, mask(0, (100, 200)))
    assert (cache.stats().hits, cache.stats().misses) == (1, 1)


def test_borrowing_copies_nothing_and_cannot_change_the_entry():
    first = TensorDictCache(thread_safe=False)
    first.put(1.5, mask(1))  # an unshared cache takes any hashable key
    for cache in (first, pickle.loads(pickle.dumps(first))):
        assert np.shares_memory(cache.borrow(1.5), cache.borrow(1.5)) and not cache.borrow(1.5).flags.writeable


def test_a_miss_of_wrap_is_like_a_hit_even_if_declined(make):
    source = mask(1)
    for cache in (make(max_bytes=0), make()):
        value = cache.wrap(lambda _: source)(0)
        assert_same_bytes(value, source)
        assert device_of(value) == cache.device and value is not source and len(cache) == (cache.max_bytes is None)


def test_keep_hits_as_often_as_the_share_that_fits(make):
    cache, rng = make(sparse=False, max_bytes=20 * 16384 + 10_000), np.random.default_rng(0)
    get = cache.wrap(lambda index: np.full(4096, index, np.float32))
    for _ in range(2):
        assert all(get(index)[0] == index for index in rng.permutation(40))
    assert (cache.stats().hits, len(cache)) == (20, 20)


def test_a_declined_put_removes_the_old_value(make, xp):
    cache = make(sparse=False, max_bytes=1000)
    cache.put("a", xp.ones(10))
    cache.put("a", xp.ones(1000))
    assert cache.load("a") is None and (cache.stats().nbytes, cache.stats().declined) == (0, 1)


def test_options(make):
    assert (
        make(max_bytes="2KiB").max_bytes == 2048 and 0 < make(max_bytes="1%").max_bytes < make(max_bytes="2%").max_bytes
    )
    assert "sparse=True" in repr(make(sparse=True)) and "policy='lru'" in repr(make(policy="lru"))
    for name, value in [("sparse", "yes"), ("policy", "fifo"), ("max_bytes", -1), ("max_bytes", "much")]:
        with pytest.raises(ValueError, match=f"Cache: {name} must be .*got {value!r}"):
            make(**{name: value})


def test_sharing():
    assert [TensorDictCache(True, flag).thread_safe for flag in (None, True, False)] == [True, True, False]
    assert repr(TensorDictCache()) == "TensorDictCache()" and isinstance(TensorDictCache(), DictCache)
    with pytest.raises(ValueError, match=r"thread_safe must be true or false, got 'no'"):
        TensorDictCache(thread_safe="no")


@pytest.mark.parametrize("cache", [DictCache, TensorDictCache])
@pytest.mark.parametrize("shared", [False, True])
def test_the_cache_attribute_is_a_live_mapping(cache, shared):
    cache = cache(thread_safe=shared)
    entries = cache.cache
    cache.put("a", 1)
    entries["b"] = 2
    assert dict(entries) == {"a": 1, "b": 2} and cache.load("b") == 2 and entries.get("c") is None
    del entries["a"]
    assert "a" not in entries and len(entries) == 1
    cache.clear()
    assert not entries
    entries["c"] = 3
    entries.clear()
    assert len(cache) == 0


def test_the_cpu_caches_load_no_framework(root):
    run_python(f"""
        import sys
        from arraykit.cache import TensorDictCache, TensorFileCache
        cache = TensorDictCache() + TensorFileCache({str(root)!r}, sparse=False)
        assert cache.wrap(lambda n: [n])(3) == 3 and not {{"cupy", "torch"}} & set(sys.modules)
    """)


def test_a_gpu_cache_is_not_shared(cupy):
    assert not TensorDictCache(device="cuda").thread_safe and TensorDictCache(device="auto").device == resolve("cuda")
    with pytest.raises(ValueError, match="needs device='cpu', got 'cuda'"):
        TensorDictCache(thread_safe=True, device="cuda")


def test_only_packed_bytes_cross_the_bus(cupy, softgpu, root):
    values = mask(1, (128, 128))
    array, packed = cupy.asarray(values), ak.sparsify(values).nbytes
    gpu, memory, disk = (
        TensorDictCache(True, device="cuda"),
        TensorDictCache(True),
        TensorFileCache(root, device="cuda"),
    )
    full = [TensorDictCache(True, max_bytes=10), TensorFileCache(root / "full", max_bytes=10)]

    def crossed(action, *arguments):
        """To the GPU and from it, in entries."""
        with softgpu.measure() as measured:
            result = action(*arguments)
            softgpu.finish()
        if result is not None:
            assert isinstance(result, cupy.ndarray)
            assert_same_bytes(result, values)
        return tuple(round(measured.counters[f"{way}_bytes"] / packed, 2) for way in ("h2d", "d2h"))

    assert crossed(memory.put, "a", array) == crossed(disk.put, "a", array) == (0, 1)
    assert crossed(gpu.put, "a", values) == crossed(disk.load, "a") == (1, 0)
    assert crossed(gpu.put, "a", array) == crossed(gpu.load, "a") == (0, 0)
    assert crossed(gpu.wrap(lambda _: values), "b") == crossed(disk.wrap(lambda _: values), "b") == (1, 0)
    assert [crossed(cache.put, "a", array) for cache in full] == [(0, 0), (0, 0)]

    cascade = gpu + memory + disk
    for emptied in ([gpu], [gpu, memory]):
        for cache in emptied:
            cache.clear()
        assert crossed(cascade.load, "a") == (1, 0) and "a" in gpu and "a" in memory
        assert crossed(cascade.load, "a") == (0, 0)


def test_a_cascade_loads_to_its_first_layers_device(cupy, root):
    for last in (NPYCache(root), TensorDictCache()):
        last.put("a", mask(1))
        for sync_by in ("none", "precedence", "all"):
            loaded = CacheCascade(TensorDictCache(device="cuda"), last, sync_by=sync_by).load("a")
            assert isinstance(loaded, cupy.ndarray)
            assert_same_bytes(loaded, mask(1))


def test_gpu_entries_are_pool_memory_within_the_bound(cupy):
    pool, values = ak.TensorPool("cuda"), np.ones(4096, np.float32)
    with pool.installed():
        cache = TensorDictCache(device="cuda", max_bytes=3 * values.nbytes, policy="lru")
        for key in range(6):
            cache.put(key, values)
        assert pool.used_bytes() == pool.stats().peak_used_bytes == 3 * values.nbytes
        del cache
        gc.collect()
        assert pool.used_bytes() == 0


@pytest.mark.parametrize("sparse", [False, True])
def test_streams(cupy, sparse):
    """The reader waits for the writer; and what replaces the entry, in its memory, waits for the reader."""
    cache, (writer, reader) = (
        TensorDictCache(sparse, device="cuda"),
        (cupy.cuda.Stream(non_blocking=True) for _ in "wr"),
    )
    with writer:
        cache.put("a", mask(1, (64, 64)))
    with reader:
        assert_same_bytes(cache.load("a"), mask(1, (64, 64)))
        first = cache.load("a")
    with writer:
        cache.clear()
        cache.put("a", 2 * mask(1, (64, 64)))
        writer.synchronize()
    with reader:
        assert_same_bytes(first, mask(1, (64, 64)))
