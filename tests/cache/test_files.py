"""The file caches: other people's files, damage, deaths, full disks, and the bound."""

import errno
import gc
import io
import itertools
import logging
import os
import pickle
import resource
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from arraykit.cache import NPYCache, NPZCache, PTCache, TensorFileCache
from tests.cache.faults import assert_whole, kill_along, stamped
from tests.cache.kinds import FILE_KINDS, mask, needs_torch, only
from tests.processes import ROOT

BUILT_IN = [name for name in FILE_KINDS if name != "subclass"]


def files_in(root):
    return sorted(str(path.relative_to(root)) for path in root.rglob("*") if path.is_file())


def bytes_in(root):
    return sum(path.stat().st_size for path in root.rglob("*") if path.is_file())


@only([name for name in FILE_KINDS if name != "bounded safetensors"])
def test_ordinary_keys_are_the_files_names(kind, cache, root):
    ending = cache.FILE_ENDING
    for key in ("cat/001", f"photo 1{ending}", 7):
        cache.put(key, kind.value(1))
    assert files_in(root) == [f"@7{ending}", f"cat/001{ending}", f"photo 1{ending}{ending}"]
    assert cache.descriptor_to_fp("cat/001") == f"{root}/cat/001{ending}" and cache.cache_root == str(root)
    assert Path(cache.descriptor_to_fp(("cat", 1))).name.startswith("cat-1~")


def test_the_root(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cache = NPYCache()
    monkeypatch.chdir(tmp_path / ".cache")
    cache.put("a", 1)
    assert files_in(tmp_path) == [f".cache/{Path(cache.cache_root).name}/a.npy"]
    for wrong in (3, ""):
        with pytest.raises(ValueError, match=f"cache_root must be a path, got {wrong!r}"):
            TensorFileCache(wrong)


@only(FILE_KINDS)
def test_a_folder_that_is_removed_comes_back(kind, cache, root):
    cache.put("a", kind.value(1))
    shutil.rmtree(root)
    assert cache.load("a") is None and len(cache) == 0
    cache.clear()
    cache.put("a", kind.value(2))
    kind.assert_same(cache.load("a"), kind.value(2))


@only(FILE_KINDS)
def test_clear_leaves_other_files(kind, cache, root, tmp_path):
    (root / "cat").mkdir()
    (root / "empty").mkdir()
    (root / "notes.txt").write_text("mine")
    (root / "cat" / "notes.txt").write_text("mine")
    kind.make(tmp_path / "elsewhere").put("a", kind.value(1))
    (root / "link").symlink_to(tmp_path / "elsewhere")
    if type(cache).__module__.startswith("arraykit"):
        safetensors.numpy.save_file({"w": mask(1)}, root / f"model{cache.FILE_ENDING}")
        (root / f"blank{cache.FILE_ENDING}").touch()
        kind.make(root / "inner").put("a", kind.value(1))
    before = sorted(tmp_path.rglob("*"))
    for key in ("a", "cat/1", "dog/deep/1", "x" * 1000):
        cache.put(key, kind.value(1))
    assert len(cache) == 4
    cache.clear()
    assert sorted(tmp_path.rglob("*")) == before


@only(FILE_KINDS)
def test_a_damaged_file_is_a_logged_miss(kind, cache, caplog):
    cache.put("other", kind.value(2))
    cache.put("a", kind.value(1))
    path = Path(cache.descriptor_to_fp("a"))
    good = path.read_bytes()
    damaged = [b"", b"junk" * 100, good[:20], good[: len(good) // 2], good[:-1]]
    if type(cache).__module__.startswith("arraykit"):
        at = len(good) - 60
        damaged += [good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :], good + b"\0"]
        damaged.append(Path(cache.descriptor_to_fp("other")).read_bytes())
    for content in damaged:
        path.write_bytes(content)
        caplog.clear()
        assert cache.load("a") is None
        ((name, level, message),) = caplog.record_tuples
        assert (name, level) == ("arraykit.cache", logging.WARNING) and str(path) in message
    kind.assert_same(cache.wrap(lambda _: kind.value(3))("a"), kind.value(3))
    caplog.clear()
    kind.assert_same(cache.load("a"), kind.value(3))
    assert cache.load("absent") is None and not caplog.records


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("make", [TensorFileCache, NPYCache, NPZCache, pytest.param(PTCache, marks=needs_torch)])
def test_loading_runs_no_code(make, root):
    cache, trap = make(root), Trap(root / "sprung")
    savers = [pickle.dump, lambda obj, file: np.save(file, [obj]), lambda obj, file: np.savez(file, obj=[obj])]
    if make is PTCache:
        savers.append(pytest.importorskip("torch").save)
    for save in savers:
        save(trap, content := io.BytesIO())
        Path(cache.descriptor_to_fp("a")).write_bytes(content.getvalue())
        assert cache.load("a") is None and not trap.path.exists()


@only(BUILT_IN)
def test_a_full_disk_is_an_error_and_loses_nothing(kind, cache, root, children):
    cache.put("a", kind.value(1))
    before = files_in(root)

    def child():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
        with pytest.raises(OSError, match="free some space") as raised:
            cache.put("a", np.random.default_rng(0).random((3, 100, 100), np.float32))
        assert (raised.value.errno, raised.value.filename) == (errno.EFBIG, cache.descriptor_to_fp("a"))

    children.run(child)
    kind.assert_same(cache.load("a"), kind.value(1))
    assert files_in(root) == before


def test_a_really_full_disk_and_dev_shm(tmp_path):
    """Both are 1 MB, in a mount namespace of the test's own."""
    mounts = 'mount -t tmpfs -o size=1m none "$0" && mount -t tmpfs -o size=1m none /dev/shm && exec "$@"'
    confined = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", mounts, str(tmp_path)]
    if not shutil.which("unshare") or subprocess.run([*confined, "true"], capture_output=True).returncode:
        pytest.skip("needs user namespaces")
    code = """
        import os, sys
        import numpy as np, pytest
        from arraykit.cache import TensorDictCache, TensorFileCache

        values, memory = np.ones((8, 50_000)), TensorDictCache()
        memory.put_batch(range(8), values)
        assert np.array_equal(memory.load_batch(range(8)), values)
        for bound in (None, "1GB"):
            disk = TensorFileCache(sys.argv[1], sparse=False, max_bytes=bound)
            with pytest.raises(OSError, match="No space left on device: free some space"):
                disk.put_batch(range(8), values)
            assert np.array_equal(list(disk.as_dict().values()), values[:2])
            disk.clear()
            assert not os.listdir(sys.argv[1])
    """
    subprocess.run([*confined, sys.executable, "-c", textwrap.dedent(code), tmp_path], cwd=ROOT, check=True)


@pytest.mark.slow
@pytest.mark.parametrize("scene", ["npy", "replace", "evict"])
def test_a_process_killed_in_a_put(children, tmp_path, scene):
    bound, roots = 13_000 if scene == "evict" else None, (tmp_path / str(n) for n in itertools.count())

    def make(root):
        return NPYCache(root) if scene == "npy" else TensorFileCache(root, sparse=False, max_bytes=bound, policy="lru")

    def prepare():
        cache = make(next(roots))
        cache.put_batch("abc", [stamped(1, 1000)] * 3)
        return cache

    def check(cache):
        root, entries = Path(cache.cache_root), cache.as_dict()
        assert len(entries) == len(cache) >= (2 if bound else 3)
        for value in entries.values():
            assert_whole(value)
        for key in "xyz" if bound else "":  # through a ledger that the victim may have had open
            assert bytes_in(root) <= bound
            cache.put(key, stamped(3, 1000))
        make(root)
        assert files_in(root) == [key + cache.FILE_ENDING for key in ("xyz" if bound else "abc")]

    def act(cache):
        cache.put("new" if bound else "a", stamped(2, 1000))

    files = ("folder.py", "ledger.py", "sealed_cache.py", "vectored.py")
    assert kill_along(children, prepare, act, check, files, stride=3 if bound else 1) > 5


@pytest.mark.parametrize("policy", ["keep", "lru"])
def test_several_processes_keep_one_bound(children, root, policy):
    def shard(number):
        cache = TensorFileCache(root, sparse=False, max_bytes=50_000, policy=policy)
        for step in range(60):
            key = f"{step % 3}/{(number + 7 * step) % 25}"
            cache.put(key, stamped(step, 500 + 10 * step))
            if (value := cache.load(key)) is not None:
                assert_whole(value)
            if step % 10 == 0:
                with cache._ledger.opened():  # so that the folder holds still
                    assert cache._ledger.used == cache.stats().nbytes and bytes_in(root) <= 50_000

    for number in range(3):
        children.start(shard, number)
    children.wait()
    assert 44_000 < bytes_in(root) <= 50_000


def test_the_bound_follows_what_others_do_to_the_folder(root):
    def make(**options):
        return TensorFileCache(root, sparse=False, **options)

    def offer(cache, keys):
        cache.put_batch(keys, [stamped(1, 1000)] * len(keys))
        return "".join(sorted(cache.descriptors()))

    free, bounded = make(), make(max_bytes=13_000)
    assert offer(bounded, "abcd") == "abc"
    del free["a"]
    assert offer(bounded, "de") == "bcd"
    free.clear()
    assert offer(bounded, "a") == "a" and offer(free, "b") == "ab" and offer(bounded, "cd") == "abc"
    os.unlink(free.descriptor_to_fp("a"))
    assert offer(make(max_bytes=13_000), "de") == "bcd"

    make(max_bytes=13_000, policy="lru").load("b")  # the order of use lasts
    assert offer(make(max_bytes=9000, policy="lru"), "e") == "be"


def test_a_put_starts_again_if_clear_takes_its_unfinished_file(root):
    class Interrupted(NPYCache):
        def load_file(self, filepath):
            return super().load_file(filepath) + 1

        def put_file(self, filepath, obj):
            super().put_file(filepath, obj)
            if not next(attempts):
                NPYCache(root).clear()

    attempts, cache = itertools.count(), Interrupted(root)
    cache.put("cat/1", 4)
    assert cache.load("cat/1") == 5 and next(attempts) == 2


def test_caches_without_a_root_have_a_folder_each_for_as_long_as_they_live(tmp_path, monkeypatch, children):
    def killed():
        (lost := NPYCache()).put(0, np.ones(1))
        assert 0 in lost
        os._exit(0)

    monkeypatch.chdir(tmp_path)
    (kept := NPYCache(".cache")).put(0, np.arange(3))
    children.run(killed)
    images, masks = NPYCache(), NPYCache()
    assert images.wrap(np.ones)(2).tolist() == [1, 1] and masks.wrap(np.zeros)(2).tolist() == [0, 0]
    children.run(lambda cache: cache.put(3, np.ones(3)), images)
    assert NPYCache().load(0) is None and sorted(pickle.loads(pickle.dumps(images)).descriptors()) == [2, 3]
    assert kept.descriptors() == [0]
    del images, masks
    gc.collect()
    assert os.listdir(".cache") == ["@0.npy"]
