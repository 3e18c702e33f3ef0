"""What every cache does."""

import datetime
import functools
import pickle
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from arraykit import cache as caches
from arraykit.cache import CacheDict, CacheTuple
from tests.cache.kinds import KINDS, only

PORTABLE = [name for name, kind in KINDS.items() if kind.portable]

KEYS = [
    "cat/001", "cat", "Cat", "../x", "/x", "a/../b", "b", "a//b", "./b", "b/", "", ".", "..", " ", "a\0b",
    "a\nb", "a\\b", 1, "1", "@1", b"1", Path("1"), (1,), ("1",), "(1,)", "[1]", ((1,),), -1, 10**60, (),
    ("a", ("b", b"\xff", Path("/c"))),
    "x" * 1000, "x" * 999 + "y", "猫" * 1000, "d/" * 3000, "\udcff", "\ud83d\ude00", "\U0001f600",
    "a", "a.npy", "a.npy/b", "a.npz/b", "a.pt/b", "a.jpg/b", "a.safetensors/b", ".arraykit-ledger",
]  # fmt: skip


def test_put_load_and_remove(kind, cache):
    assert cache and len(cache) == 0 and cache.load("a") is None and "a" not in cache
    cache.put("a", kind.value(1))
    cache.put("b", kind.value(2))
    cache.put("a", kind.value(3))
    kind.assert_same(cache.load("a"), kind.value(3))
    assert "a" in cache and len(cache) == 2 and sorted(cache.descriptors()) == sorted(cache.as_dict()) == ["a", "b"]
    kind.assert_same(cache.as_dict()["b"], kind.value(2))

    del cache["a"]
    assert "a" not in cache and cache.load("a") is None and list(cache.descriptors()) == ["b"]
    with pytest.raises(KeyError, match="a"):
        del cache["a"]
    cache.clear()
    assert len(cache) == 0 and cache.load("b") is None and cache.as_dict() == {}
    assert repr(cache).startswith(f"{type(cache).__name__}(")


def test_none_is_refused_and_the_old_value_stays(kind, cache):
    cache.put("a", kind.value(1))
    with pytest.raises(ValueError, match="must not be None"):
        cache.put("a", None)
    kind.assert_same(cache.load("a"), kind.value(1))


def test_stats(kind, cache):
    cache.put("a", kind.value(1))
    cache.load_batch(["a", "a", "a", "b"])
    assert "a" in cache and "b" not in cache  # neither counts
    stats = cache.stats()
    assert (stats.entries, stats.hits, stats.misses, stats.hit_rate, stats.declined) == (1, 3, 1, 0.75, 0)


def test_batches(kind, cache):
    cache.put_batch(iter("ab"), map(kind.value, (1, 2)))
    for value, seed in zip(cache.load_batch(["b", "a"]), (2, 1), strict=True):
        kind.assert_same(value, kind.value(seed))

    def gaps(keys, mode):
        values = cache.load_batch(keys, return_none_if=mode)
        return values and [value is None for value in values]

    for modes, some, none, nothing in [
        (("any", 1), None, None, []),
        (("all", 0), [False, True], None, None),
        (("never", -1), [False, True], [True, True], []),
    ]:
        for mode in modes:
            assert (gaps("ax", mode), gaps("xy", mode), gaps("", mode)) == (some, none, nothing)
    with pytest.raises(ValueError, match=r"return_none_if must be .*got 'some'"):
        cache.load_batch(["a"], "some")


def test_a_bad_batch_stores_nothing(kind, cache):
    for keys, values, problem in [
        ("ab", [kind.value(1)], "equally many, got 2 and 1"),
        (3, [kind.value(1)], "descriptors must be iterable, got 3"),
        ("a", 3, "objs must be iterable, got 3"),
        ("ab", [kind.value(1), None], "must not be None"),
    ]:
        with pytest.raises(ValueError, match=problem):
            cache.put_batch(keys, values)
    assert len(cache) == 0


def test_wrap(kind, cache):
    calls = []

    def getitem(index):
        """Its doc."""
        calls.append(index)
        return kind.value(index) if index >= 0 else None

    wrapped = cache.wrap(getitem, lambda index: f"sample/{index}")
    assert (wrapped.__name__, wrapped.__doc__) == ("getitem", "Its doc.")
    miss, hit = wrapped(4), wrapped(4)
    kind.assert_same(miss, kind.value(4))
    kind.assert_same(hit, kind.value(4))
    assert type(miss) is type(hit) and wrapped(-1) is None
    assert calls == [4, -1] and list(cache.descriptors()) == ["sample/4"]
    kind.assert_same(cache.wrap(functools.partial(kind.value))(5), kind.value(5))


def test_adding(cache):
    nothing, other = caches.NoCache(), caches.DictCache(thread_safe=False)
    assert cache + None is None + cache is cache + nothing is nothing + cache is cache
    assert (cache + other).caches == [cache, other]
    for wrong in (0, "cache", [other]):
        with pytest.raises(TypeError):
            cache + wrong
        with pytest.raises(TypeError):
            wrong + cache


def test_any_key_is_its_own(kind, cache, root, tmp_path):
    for seed, key in enumerate(KEYS):
        cache.put(key, kind.value(seed))
    assert len(cache) == len(KEYS) and set(cache.descriptors()) == set(KEYS)
    for seed, key in enumerate(KEYS):
        kind.assert_same(cache.load(key), kind.value(seed))
    assert all(root in path.parents for path in tmp_path.rglob("*") if path.is_file())
    cache.clear()
    assert not list(root.rglob("*"))


def test_equal_keys_are_one(kind, cache):
    word = "word"
    pairs = [(7, np.uint8(7)), (1, True), ("a", np.str_("a")), (Path("a/b"), Path("a//b/"))]
    pairs += [(2, 2.0), (0.5, Fraction(1, 2)), ((None, datetime.date(2024, 2, 29)),) * 2]
    pairs.append(((word, word), ("word", "".join(["wo", "rd"]))))  # which pickle differently
    for seed, (key, equal) in enumerate(pairs):
        cache.put(equal, kind.value(seed))
        kind.assert_same(cache.load(key), kind.value(seed))
    assert set(cache.descriptors()) == {key for key, _ in pairs}


@only(PORTABLE)
def test_other_keys_are_refused(kind, cache):
    for key in (float("nan"), object(), ("a", object()), ["a"]):
        for call in (cache.load, cache.__contains__, lambda key: cache.put(key, kind.value(1))):
            with pytest.raises(TypeError, match=r"descriptor must |unhashable"):
                call(key)


def test_pickling(kind, cache):
    cache.put("a", kind.value(1))
    copy = pickle.loads(pickle.dumps(cache))
    kind.assert_same(copy.load("a"), kind.value(1))
    copy.put("b", kind.value(2))
    assert ("b" in cache) == kind.portable


@only([name for name, kind in KINDS.items() if kind.copies and name not in ("tuple", "fields")])
def test_values_are_private(kind, cache):
    value = kind.value(1)
    cache.put("a", value)
    value[...] = 0.5
    cache.load("a")[...] = 0.5
    kind.assert_same(cache.load("a"), kind.value(1))


def test_threads(kind, cache):
    def work(thread):
        for step in range(10):
            key = thread, step % 3
            cache.put(key, kind.value(thread + step))
            cache.put("common", kind.value(0))
            kind.assert_same(cache.load(key), kind.value(thread + step))
            kind.assert_same(cache.load("common"), kind.value(0))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert (len(cache), cache.stats().hits) == (13, 80)


@only(PORTABLE)
def test_a_forked_child_shares_it(kind, cache, children):
    cache.put("parent", kind.value(1))

    def child():
        kind.assert_same(cache.load("parent"), kind.value(1))
        cache.clear()
        cache.put("child", kind.value(2))

    children.run(child)
    assert list(cache.descriptors()) == ["child"]
    kind.assert_same(cache.load("child"), kind.value(2))


def test_no_cache():
    cache = caches.NoCache()
    cache.put("a", 1)
    cache.put_batch(["a"], [None])
    cache.clear()
    assert cache.load("a") is None and "a" not in cache and cache.descriptors() == () and len(cache) == 0
    assert cache.wrap(abs)(-3) == 3 and cache + None is cache and repr(cache) == "NoCache()"
    assert cache.stats() == caches.CacheStats(entries=0, nbytes=0, misses=2)
    with pytest.raises(KeyError):
        del cache["a"]


def test_a_subclass_needs_four_methods():
    class Mine(caches.Cache):
        def __init__(self):
            self.entries = {}

        def put(self, descriptor, obj):
            self.entries[descriptor] = obj

        def load(self, descriptor):
            return self.entries.get(descriptor)

        def clear(self):
            self.entries.clear()

        def descriptors(self):
            return iter(self.entries)

    cache = Mine()
    assert (cache + caches.DictCache()).wrap(abs)(-3) == 3
    assert -3 in cache and cache.as_dict() == {-3: 3} and cache.stats().entries == 1 and repr(cache) == "Mine()"
    with pytest.raises(NotImplementedError, match="give it a __delitem__"):
        del cache[-3]
    with pytest.raises(TypeError, match="descriptor_map must be callable, got 'name'"):
        cache.wrap(abs, "name")


@caches.DictCache(thread_safe=False).wrap
def decorated(x):
    return 2 * x


def test_a_wrapped_function_pickles():
    cache = caches.DictCache()
    assert pickle.loads(pickle.dumps(cache.wrap(functools.partial(pow, 2), str)))(5) == cache.load("5") == 32
    assert pickle.loads(pickle.dumps(decorated)) is decorated


def test_a_masked_array_keeps_its_mask_or_is_refused(kind, cache):
    masked = np.ma.masked_equal(np.eye(8, dtype="float32"), 1)
    try:
        cache.put("a", masked)
    except (ValueError, NotImplementedError) as error:  # the second is NumPy's own
        assert "masked" in str(error).lower() and "a" not in cache
    except (TypeError, IndexError):  # a record takes no bare array
        assert isinstance(cache, CacheTuple | CacheDict)
    else:
        assert np.ma.count_masked(cache.load("a")) == 8
