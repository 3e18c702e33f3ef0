"""A ``TensorDictCache`` gives back a torch tensor for a torch tensor."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from arraykit.cache import CacheCascade, CacheDict, CacheTuple, DictCache, NPYCache, TensorDictCache, TensorFileCache

torch = pytest.importorskip("torch")


def assert_tensor(loaded, expected):
    assert isinstance(loaded, torch.Tensor) and loaded.dtype == expected.dtype and torch.equal(loaded, expected)


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("sparse", [True, False])
def test_each_entry_keeps_its_kind(sparse, shared):
    cache = TensorDictCache(sparse, shared)
    for tensor in (torch.eye(3), torch.tensor(2.0), torch.ones(0, 2), torch.eye(200).bfloat16()):
        cache.put_batch("ab", [tensor, np.eye(3)])
        cache.load("a").add_(1)
        cache.borrow("a").add_(1)
        twin = pickle.loads(pickle.dumps(cache))  # as another process has it
        for loaded in (cache.load("a"), cache.cache["a"], cache.as_dict()["a"], twin.load("a")):
            assert_tensor(loaded, tensor)
        assert type(cache.load("b")) is type(twin.load("b")) is np.ndarray
    cache.put("a", np.eye(3))
    assert type(cache.load("a")) is np.ndarray


@pytest.mark.parametrize("max_bytes", [None, 0])
def test_a_miss_gives_what_a_hit_does(max_bytes):
    get = TensorDictCache(max_bytes=max_bytes).wrap(torch.eye)
    assert_tensor(get(3), torch.eye(3))
    assert_tensor(get(3), torch.eye(3))


@pytest.mark.parametrize("sync_by", ["precedence", "none"])
def test_files_behind_it_remember_the_kind_for_a_later_run(root, sync_by):
    for _ in range(2):
        files = TensorFileCache(root)
        cache = CacheCascade(TensorDictCache(), files, NPYCache(root), sync_by=sync_by)
        for _ in range(2):
            assert_tensor(cache.wrap(torch.eye)(30), torch.eye(30))
            assert type(cache.wrap(np.eye)(31)) is type(files.load(30)) is np.ndarray
    objects = DictCache(thread_safe=False)
    CacheCascade(TensorDictCache(), objects + files).load(30)
    assert type(objects.load(30)) is np.ndarray  # and no stored form


def test_records():
    cache = CacheDict({"pair": CacheTuple(TensorDictCache(), TensorDictCache(True)), "name": DictCache()})
    get = cache.wrap(lambda n: {"pair": (np.eye(n), torch.eye(n)), "name": "cat"})
    for array, tensor in (get(2)["pair"], get(2)["pair"]):
        assert type(array) is np.ndarray
        assert_tensor(tensor, torch.eye(2))


def test_a_stored_file_says_so(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "fixtures" / "cache-v2", tmp_path / "copy")
    assert_tensor((TensorDictCache() + TensorFileCache(folder)).load("torch"), torch.arange(3))
