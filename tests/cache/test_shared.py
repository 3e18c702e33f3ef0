"""Shared memory, with real processes: sharing, deaths, and the memory that is taken."""

import errno
import gc
import itertools
import multiprocessing
import os
import pickle
import resource
import signal
import stat
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from arraykit.cache import DictCache, TensorDictCache
from arraykit.cache.shared.codecs import TensorCodec
from arraykit.cache.tensors import DTYPES
from arraykit.ops.sparse import densify, packed_of, sparsify
from tests.arrays import assert_same_bytes
from tests.cache.faults import assert_whole, kill_along, stamped
from tests.cache.kinds import any_bits, mask, needs_torch


def segments(pid="self"):
    """Of the caches that a process has open, by inode."""
    found = {}
    for link in Path(f"/proc/{pid}/fd").iterdir():
        if link.exists() and "arraykit-cache" in os.readlink(link):
            found[link.stat().st_ino] = link
    return found


@pytest.fixture
def taken():
    """Gives the real bytes of the caches that the test has made."""
    gc.collect()
    before = segments()
    return lambda: sum(512 * link.stat().st_blocks for inode, link in segments().items() if inode not in before)


class Masks:
    def __init__(self, cache):
        self.get = cache.wrap(mask)

    def __len__(self):
        return 12

    def __getitem__(self, index):
        return self.get(index)


@needs_torch
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_data_loader_workers(start):
    from torch.utils.data import DataLoader

    cache = TensorDictCache(sparse=True)
    for index in range(3):
        cache.put(index, mask(index))
    loader = DataLoader(
        Masks(cache), 12, num_workers=1, multiprocessing_context=start, persistent_workers=start == "spawn"
    )
    for hits, misses, cleared in [(3, 9, False), (15, 9, True), (15, 21, False)]:
        (batch,) = loader
        assert_same_bytes(batch.numpy(), np.stack([mask(index) for index in range(12)]))
        assert (len(cache), cache.stats().hits, cache.stats().misses) == (12, hits, misses)
        if cleared:
            cache.clear()


@pytest.mark.parametrize("density", [0.01, 0.3])
def test_the_parts_of_a_packed_record_are_aligned(density):
    """Kernels count on it, and most CPUs would not show a fault."""
    codec = TensorCodec()
    for dtype, size in itertools.product(DTYPES, range(1000, 1004)):
        values = any_bits((size,), dtype, density)
        form, data = codec.encode(sparsify(values))
        packed = codec.decode(bytearray(form), np.concatenate([part.view(np.uint8) for part in data]))
        assert all(part.flags.aligned for part in packed_of(packed).parts)
        assert_same_bytes(densify(packed), values)


def test_a_running_worker_sees_growth_and_clear(children):
    cache, (here, there) = DictCache(), multiprocessing.Pipe()

    def worker():
        while key := there.recv():
            there.send(cache.load(key))

    def ask(key):
        here.send(key)
        assert here.poll(30)
        return here.recv()

    children.start(worker)
    for _ in range(2):
        assert ask(1) is None
        cache.put_batch(range(1000), ({"n": n} for n in range(1000)))
        assert ask(1) == {"n": 1} and ask(999) == {"n": 999}
        cache.clear()
    here.send(None)
    children.wait()


@pytest.mark.parametrize("policy", ["keep", "lru"])
def test_many_writers_and_readers(children, policy):
    cache = TensorDictCache(max_bytes=2_000_000, policy=policy)

    def work(seed):
        rng = np.random.default_rng(seed)
        for key, number in rng.integers(0, [12, 1000], (500, 2)).tolist():
            if number % 3 == 0:
                cache.put(key, stamped(number, (10, 3000, 50_000, 100_000)[key % 4]))
            elif number % 250 == 1:
                cache.clear()
            elif (value := cache.load(key)) is not None:
                assert_whole(value)
            assert cache.stats().nbytes <= 2_000_000

    for seed in range(3):
        children.start(work, seed)
    children.wait()
    assert cache.stats().hits > 200 and cache.stats().nbytes == sum(value.nbytes for value in cache.as_dict().values())


def test_a_large_entry_that_is_replaced_while_it_is_read(children):
    cache = TensorDictCache()
    cache.put("a", stamped(0, 1 << 18))

    def write():
        for number in itertools.count():
            cache.put("a", stamped(number, 1 << 18))

    children.start(write)
    seen = set()
    while len(seen) < 100:
        assert_whole(value := cache.load("a"))
        seen.add(value[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scene", "sizes", "survivors"),
    [("replace", [10, 20_000] * 2, 3), ("grow", [10] * 32, 32), ("evict", [7500] * 20, 17), ("clear", [10, 20_000], 0)],
)
def test_a_process_killed_in_a_change(children, taken, scene, sizes, survivors):
    def prepare():
        cache = TensorDictCache(max_bytes=620_000 if scene == "evict" else None, policy="lru")
        for key, size in enumerate(sizes):
            cache.put(key, stamped(key, size))
        if scene == "evict":  # enough waste that the evictions bring on a tidy
            for key in itertools.islice(itertools.cycle(range(0, 20, 2)), 78):
                cache.put(key, stamped(key, 7500))
        return cache

    def act(cache):
        if scene == "clear":
            cache.clear()
        else:
            cache.put(1 if scene == "replace" else "new", stamped(99, 20_000))

    def check(cache):
        entries = cache.as_dict()
        for key, value in entries.items():
            assert_whole(value)
            assert value[0] == key or (value[0] == 99 and key in (1, "new"))
        nbytes = sum(value.nbytes for value in entries.values())
        assert (len(cache), cache.stats().nbytes) == (len(entries), nbytes)
        assert taken() <= 1.5 * nbytes + 150_000
        assert len(entries) >= survivors
        cache.put("after", stamped(5, 20_000))
        assert_whole(cache.load("after"))

    assert kill_along(children, prepare, act, check, ("shared/records.py", "shared/index.py"), stride=3) > 10


def test_the_lock_dies_with_its_holder_though_its_child_lives(children):
    cache, (here, there) = DictCache(), multiprocessing.Pipe()

    def holder():
        if not os.fork():
            there.send("forked")
            there.recv()
            os._exit(0)
        here.recv()
        cache._store._lock.run(os.kill, os.getpid(), signal.SIGKILL)

    child = children.start(holder)
    try:
        while child.exitcode is None:  # join() would wait for the grandchild too
            time.sleep(0.01)
        writer = threading.Thread(target=cache.put, args=("a", 1), daemon=True)
        writer.start()
        writer.join(30)
        assert child.exitcode == -signal.SIGKILL and not writer.is_alive()
    finally:
        here.send("end")


@pytest.mark.parametrize("shared", [False, True])
def test_forking_while_threads_use_the_cache(children, shared):
    cache, stop = TensorDictCache(thread_safe=shared, max_bytes=4000, policy="lru"), threading.Event()

    def churn():
        for key in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
            cache.put(key, stamped(key, 100))

    def child():
        cache.put("child", stamped(1, 100))
        assert cache.stats().nbytes <= 4000

    thread = threading.Thread(target=churn)
    thread.start()
    try:
        for _ in range(8):
            children.run(child)
    finally:
        stop.set()
        thread.join()


def test_nothing_outlives_a_killed_owner(children):
    here, there = multiprocessing.Pipe()
    listed = set(os.listdir("/dev/shm"))

    def owner():
        cache = TensorDictCache()
        cache.put("a", np.ones(1 << 20))
        there.send_bytes(pickle.dumps(cache))
        there.recv()

    child = children.start(owner)
    pickled = here.recv_bytes()
    assert pickle.loads(pickled).load("a").all()
    made = [link.stat() for inode, link in segments(child.pid).items() if inode not in segments()]
    assert [(status.st_nlink, stat.S_IMODE(status.st_mode)) for status in made] == [(0, 0o600)] * 3
    child.kill()
    children.wait(-signal.SIGKILL)
    assert not any("arraykit" in name for name in set(os.listdir("/dev/shm")) - listed)
    with pytest.raises(RuntimeError, match=f"the shared cache of process {child.pid} is gone"):
        pickle.loads(pickled)


def test_a_pickle_from_a_worker_that_has_ended(children):
    cache, (here, there) = DictCache(), multiprocessing.Pipe()
    children.run(lambda: there.send(pickle.loads(pickle.dumps(cache))))
    here.recv().put("a", 1)
    assert cache.load("a") == 1


def test_descriptors_and_memory_go_with_the_cache(taken):
    before = len(os.listdir("/proc/self/fd"))
    cache = TensorDictCache()
    cache.put_batch(range(3000), np.ones((3000, 10)))
    assert len(os.listdir("/proc/self/fd")) <= before + 5 and taken() < 3000 * (80 + 200)
    cache.put("large", np.ones(1 << 20))
    del cache["large"]
    assert taken() < 3000 * (80 + 200)
    cache.clear()
    assert taken() <= 4096
    del cache
    assert len(os.listdir("/proc/self/fd")) == before


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [[200], [200, 9000], [10, 1000, 9000, 70_000]], ids=str)
def test_real_memory_follows_the_bound(taken, sizes):
    """Entries in use lie scattered among dead ones, which would pin a page each."""
    bound, rng = 1_000_000, np.random.default_rng(0)
    cache = TensorDictCache(max_bytes=bound, policy="lru")
    for key in range(3000):
        cache.put(key, stamped(key, rng.choice(sizes)))
        if (value := cache.load(int(rng.integers(key // 5 + 1)) * 5)) is not None:
            assert_whole(value)
        assert key % 100 or taken() < 1.25 * bound + 400_000
    assert all(np.array_equal(value, stamped(key, len(value))) for key, value in cache.as_dict().items())


def test_running_out_of_room_is_an_error_and_loses_nothing(children):
    cache = TensorDictCache()
    cache.put("a", stamped(1, 1000))

    def child():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        with pytest.raises(OSError, match=r"no room for 400,000 more bytes .*max_bytes") as raised:
            cache.put("a", stamped(2, 100_000))
        assert raised.value.errno == errno.EFBIG
        with pytest.raises(OSError, match="no room for 4 more bytes"):  # now it is the index that cannot grow
            for key in range(5000):
                cache.put(key, stamped(key, 1))

    children.run(child)
    assert_same_bytes(cache.load("a"), stamped(1, 1000))
    assert len(cache) == len(cache.as_dict()) == 1024
