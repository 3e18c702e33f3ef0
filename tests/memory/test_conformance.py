"""What every pool does, whatever its memory."""

import csv
import dataclasses
import gc
import gzip
import inspect
import pickle
import random
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from arraykit.device import BFLOAT16, address_of
from tests.arrays import host
from tests.memory.contents import KiB, MiB, fill, foreign, holds, out_of_memory, overlap

SIZES = [1, 4 * KiB, 64 * KiB, 64 * KiB + 1, 3 * MiB]


def test_a_new_pool_holds_nothing(pool):
    assert not any(dataclasses.astuple(pool.stats()))
    assert (len(pool), pool.is_empty(), bool(pool), pool.snapshot()) == (0, True, True, [])


@pytest.mark.parametrize(
    ("shape", "dtype", "expected"),
    [
        ((3, 5), "float32", (3, 5)),
        (7, np.uint8, (7,)),
        ([np.int64(2), 3], complex, (2, 3)),
        ((), bool, ()),
        ((4, 0), "int16", (4, 0)),
        ((300, 300), "bfloat16", (300, 300)),
        ((3,), BFLOAT16, (3,)),
    ],
)
def test_arrays(pool, shape, dtype, expected):
    array = pool.zeros(shape, dtype)
    assert type(array) is (sys.modules["cupy"] if pool.device == "cuda" else np).ndarray
    assert (array.shape, array.dtype, array.flags.c_contiguous) == (expected, np.dtype(dtype), True)
    assert address_of(array) % 64 == 0
    assert not host(array).any()
    assert pool.alloc(5, dtype).shape == (5,)


@pytest.mark.parametrize("size", SIZES)
def test_memory_returns_with_its_last_view_and_is_reused(pool, size):
    array = fill(pool.alloc(size, "uint8"), 7)
    address, view = address_of(array), array[::-1][::-1].reshape(1, -1)
    del array
    other = fill(pool.alloc(size, "uint8"), 9)
    assert holds(view, 7)
    assert 2 * size <= pool.used_bytes() < 2 * (size + 512)
    del other, view
    assert pool.used_bytes() == 0
    assert len(pool) == pool.n_free_blocks() > 0
    hits, total = pool.hit_count(), pool.total_bytes()
    again = pool.zeros(size, "uint8")
    assert (address_of(again), pool.hit_count(), pool.alloc_count()) == (address, hits + 1, 3)
    assert pool.total_bytes() == total == pool.used_bytes() + pool.free_bytes()
    assert holds(again, 0)


def test_free_neighbours_merge(pool):
    pool.alloc(8 * MiB, "uint8")
    parts = [pool.alloc(MiB, "uint8") for _ in range(8)]
    random.Random(0).shuffle(parts)
    del parts
    pool.alloc(2 * MiB, "float32")
    assert (pool.total_bytes(), pool.hit_count()) == (8 * MiB, 9)


def test_free_all_blocks_keeps_what_is_live(pool):
    kept = fill(pool.alloc(100, "uint8"), 3)
    pool.alloc(20 * MiB, "uint8")
    pool.free_all_blocks()
    assert pool.total_bytes() == 2 * MiB
    assert holds(kept, 3)
    del kept
    pool.free_all_blocks()
    stats = pool.stats()
    assert (stats.total_bytes, stats.n_free_blocks) == (0, 0)
    assert 20 * MiB < stats.peak_used_bytes < stats.peak_total_bytes
    with pytest.raises(dataclasses.FrozenInstanceError):
        stats.used_bytes = 1


def test_peak_counts_blocks_from_the_lists(pool):
    pool.alloc(4 * KiB, "uint8")
    pool.alloc(8 * KiB, "uint8")
    both = [pool.alloc(4 * KiB, "uint8"), pool.alloc(8 * KiB, "uint8")]
    del both
    assert pool.stats().peak_used_bytes == 12 * KiB


def test_peaks_can_be_reset(pool):
    pool.alloc(20 * MiB, "uint8")
    kept = pool.alloc(KiB, "uint8")
    pool.free_all_blocks()
    pool.reset_peaks()
    pool.alloc(KiB, "uint8")
    stats = pool.stats()
    assert (stats.peak_used_bytes, stats.peak_total_bytes) == (2 * kept.nbytes, 2 * MiB)


def test_idle_memory_is_taken_and_freed_without_python(pool):
    pool.alloc(8 * MiB, "uint8"), pool.alloc(1, "uint8")
    called = set()
    sys.setprofile(lambda frame, event, argument: called.add(frame.f_globals["__name__"]))
    kept = [pool.alloc(size, "uint8") for size in (KiB, MiB, 3 * KiB, 2 * MiB)]
    del kept
    sys.setprofile(None)
    assert "arraykit.memory.pool" in called and not called & {
        "arraykit.memory.policy.arena",
        "arraykit.memory.cuda.cupy_allocator",
    }


def test_arrays_outlive_their_pool(make_pool):
    array = fill(make_pool().alloc(MiB, "uint8"), 5)
    gc.collect()
    assert holds(array, 5)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda pool: pool.alloc(-1, "uint8"), ValueError, "capacity must be 0 or more, got -1"),
        (lambda pool: pool.alloc(1.5, "uint8"), TypeError, "capacity must be an integer"),
        (lambda pool: pool.empty((-2, -2), "uint8"), ValueError, r"negative size, got \(-2, -2\)"),
        (lambda pool: pool.empty((2.0,), "uint8"), TypeError, "shape must be"),
        (lambda pool: pool.empty(2, object), TypeError, "Python objects"),
        (lambda pool: pool.empty((1,) * 100, "uint8"), ValueError, "64"),
        (lambda pool: pool.alloc(1 << 45, "uint8"), MemoryError, "requested"),
        (lambda pool: pool.empty((np.int64(1 << 40),) * 2, "uint8"), MemoryError, "requested"),
        (lambda pool: pool.add([1, 2]), TypeError, "array must be"),
        (lambda pool: pool.set_limit(-1), ValueError, "size must be"),
        (lambda pool: pool.set_limit(fraction=2), ValueError, "fraction must be"),
        (lambda pool: pool.set_limit(1, 0.5), ValueError, "not both"),
        (lambda pool: pool.release_graph(3), TypeError, "graph must be"),
        (pickle.dumps, TypeError, "one in each process"),
    ],
)
def test_bad_input_harms_nothing(pool, call, error, words):
    kept = fill(pool.alloc(KiB, "uint8"), 1)
    with pytest.raises(error, match=words):
        call(pool)
    gc.collect()
    assert pool.used_bytes() == KiB
    assert holds(fill(pool.alloc(MiB, "uint8"), 2), 2)
    assert holds(kept, 1)


# Limits


def test_out_of_memory_gives_the_figures(make_pool):
    pool = make_pool(limit=16 * MiB)
    kept = pool.alloc(10 * MiB, "uint8")
    pool.alloc(4 * MiB, "uint8")
    figures = "8,388,608 bytes requested, with 10,485,760 in use, 10,485,760 reserved and 16,777,216 allowed"
    with pytest.raises(out_of_memory(pool), match=figures) as caught:
        pool.alloc(8 * MiB, "uint8")
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), MemoryError)
    del kept
    assert pool.alloc(16 * MiB, "uint8").nbytes == pool.stats().peak_total_bytes


def test_garbage_is_collected_before_giving_up(make_pool):
    pool = make_pool(limit=16 * MiB)
    gc.disable()
    try:
        cycle = [pool.alloc(12 * MiB, "uint8")]
        cycle.append(cycle)
        del cycle
        assert pool.alloc(12 * MiB, "uint8").nbytes == pool.used_bytes()
    finally:
        gc.enable()


@pytest.mark.parametrize("limit", [512, 100 * KiB, MiB, 3 * MiB, 17 * MiB + 512])
def test_all_of_any_limit_can_be_used(make_pool, limit):
    pool = make_pool(limit=limit)
    pool.alloc(1, "uint8")
    assert holds(fill(pool.alloc(limit, "uint8"), 1), 1)
    assert pool.stats().peak_total_bytes == limit


def test_scattered_idle_memory_serves_a_large_request(make_pool):
    pool = make_pool(limit=32 * MiB)
    kept = [fill(pool.alloc(4 * MiB, "uint8"), n) for n in range(8)][::2]
    large = fill(pool.alloc(16 * MiB, "uint8"), 99)
    assert all(holds(array, 2 * n) for n, array in enumerate(kept))
    assert holds(large, 99)
    assert pool.stats().peak_total_bytes == 32 * MiB


def test_set_limit(pool):
    pool.alloc(32 * MiB, "uint8")
    pool.set_limit(size=8 * MiB)
    assert pool.total_bytes() <= pool.get_limit() == 8 * MiB
    pool.set_limit(fraction=0.5)
    half = pool.get_limit()
    pool.set_limit("50%")
    assert pool.get_limit() == half > 8 * MiB
    pool.set_limit()
    assert pool.get_limit() == 0


# Gifts


@pytest.mark.parametrize("size", [8 * KiB, MiB])
def test_a_gift_is_idle_only_when_its_last_view_dies(pool, size):
    array = fill(foreign(pool, size), 4)
    address, view = address_of(array), array[10:]
    pool.add(array)
    pool.add(array)
    del array
    assert (len(pool), pool.total_bytes()) == (0, 0)
    fill(pool.alloc(size // 2, "uint8"), 5)
    pool.free_all_blocks()
    assert holds(view, 4)
    del view
    assert len(pool) == 1
    assert size - 64 <= pool.total_bytes() <= size
    taken, other = pool.alloc(size - 512, "uint8"), pool.alloc(size - 512, "uint8")
    assert 0 <= address_of(taken) - address < 64
    assert (address_of(taken) % 64, pool.hit_count()) == (0, 1)
    assert not overlap([taken, other])
    del taken, other
    pool.free_all_blocks()
    assert pool.total_bytes() == 0


def test_a_gift_serves_the_next_request_unasked(pool):
    pool.add(foreign(pool, MiB))
    pool.alloc(MiB // 2, "uint8")
    assert pool.hit_count() == 1


def test_pool_memory_needs_no_add(pool, make_pool):
    ours, theirs = fill(pool.alloc(KiB, "uint8"), 1), make_pool().alloc(KiB, "uint8")
    for array in ours, ours[1:], theirs, pool.alloc(0, "uint8"):
        pool.add(array)
    del theirs, array
    fill(pool.alloc(KiB, "uint8"), 2)
    assert holds(ours, 1)
    assert pool.total_bytes() == 2 * MiB


def test_a_view_is_no_gift(pool):
    for refuse in pool.add, pool.auto_return:
        with pytest.raises(ValueError, match="must own"):
            refuse(foreign(pool, KiB)[::2])


def test_a_gift_over_the_limit_is_dropped(make_pool):
    pool = make_pool(limit=MiB)
    pool.add(foreign(pool, 2 * MiB))
    assert pool.total_bytes() == 0


def test_auto_return(pool):
    original = foreign(pool, MiB)
    with pytest.raises(KeyError), pool.auto_return(original) as array:
        assert array is original
        raise KeyError
    assert pool.is_empty()
    del original, array
    gc.collect()
    assert len(pool) == 1

    guard = pool.auto_return(foreign(pool, MiB))
    with guard as array:
        assert guard.take() is array
    del array
    assert len(pool) == 1
    with pytest.raises(RuntimeError, match="already taken"):
        guard.take()


# Reports


def test_snapshot(pool):
    before = pool.alloc(KiB, "uint8")
    pool.record_origins()
    large, line = pool.zeros(MiB, "uint8"), inspect.currentframe().f_lineno
    pool.alloc(2 * KiB, "uint8")
    pool.alloc(2 * MiB, "uint8")
    assert [(block.address, block.size, block.origin) for block in pool.snapshot()] == [
        (address_of(large), MiB, f"{__file__}:{line}"),
        (address_of(before), KiB, None),
    ]
    stack, none = (block.stack for block in pool.snapshot())
    assert (stack[0], len(stack), none) == (f"{__file__}:{line}", 4, ())
    pool.record_origins(False)
    assert [block.origin for block in pool.snapshot()] == [None, None]


@pytest.mark.parametrize(("name", "opener"), [("trace.csv", open), ("trace.csv.gz", gzip.open)])
def test_trace(pool, tmp_path, name, opener):
    earlier, began = pool.alloc(5, "uint8"), time.monotonic()
    with pool.trace(tmp_path / name):
        kept, line = pool.alloc(100, "float32"), inspect.currentframe().f_lineno
        del earlier
        for _ in range(2500):
            pool.alloc(MiB + 1, "uint8")
    del kept
    with opener(tmp_path / name, "rt") as file:
        header, *rows = csv.reader(file)
    assert header == ["action", "id", "size", "stream", "time", "origin"]
    later = [[what, str(n), "1048577", "0"] for n in range(1, 2501) for what in ("alloc", "free")]
    assert [row[:4] for row in rows] == [["alloc", "0", "400", "0"], *later]
    times = [float(row[4]) for row in rows]
    assert times == sorted(times) and 0 <= times[0] < times[-1] <= time.monotonic() - began
    assert rows[0][5].startswith(f"{__file__}:{line} < ") and rows[1][5].startswith(f"{__file__}:{line + 3} < ")


# Threads, the collector and interruptions


@pytest.fixture
def eager_switches_and_collections():
    interval, thresholds = sys.getswitchinterval(), gc.get_threshold()
    sys.setswitchinterval(1e-5)
    gc.set_threshold(1, 1, 1)
    yield
    gc.set_threshold(*thresholds)
    sys.setswitchinterval(interval)


def test_threads_allocate_and_free_each_others_blocks(make_pool, eager_switches_and_collections):
    pool, shared = make_pool(limit=256 * MiB), []

    def work(seed):
        rng = random.Random(seed)
        for n in range(200):
            size = rng.choice([512, 512, 3000, 70_000, 70_000, 300_000])
            shared.append((fill(pool.alloc(size, "uint8"), byte := rng.randrange(256)), byte))
            if n % 7 == 0:  # for the collector to free, at any point of any thread
                (cycle := [shared[-1:]]).append(cycle)
                del cycle
            if n % 50 == 0:
                pool.free_all_blocks()
            if n >= 5:
                assert holds(*shared.pop(0))

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))
    assert not overlap([array for array, _ in shared])
    shared.clear()
    gc.collect()
    pool.free_all_blocks()
    assert (pool.used_bytes(), pool.total_bytes(), pool.alloc_count()) == (0, 0, 1600)


def interrupted(call, at, interruption, events=("call", "c_return")):
    """Runs ``call``, with ``interruption`` at its ``at``-th function call. Says whether it got that far."""
    calls = 0

    def profile(frame, event, argument):
        nonlocal calls
        if event in events and frame.f_globals["__name__"].startswith("arraykit"):
            calls += 1
            if calls == at:
                interruption()

    sys.setprofile(profile)
    try:
        call()
    finally:
        sys.setprofile(None)
    return calls >= at


@pytest.mark.parametrize("size", [KiB, 100_000, 9 * MiB])  # from a list, the latest block again, new memory
def test_a_finalizer_may_free_allocate_and_ask_at_any_point_of_a_request(make_pool, size):
    def reached(at):
        pool = make_pool()
        live = [pool.alloc(100_000, "uint8") for _ in range(6)]
        del live[1:3]
        pool.alloc(min(size, 100_000), "uint8")

        def finalizer():
            live.append(pool.alloc(min(size, 100_000), "uint8"))
            del live[0]
            pool.stats()
            pool.free_all_blocks()

        events = "call", "c_call", "c_return"
        result = interrupted(lambda: live.append(pool.alloc(size, "uint8")), at, finalizer, events)
        live.extend(pool.alloc(100_000, "uint8") for _ in range(4))
        assert not overlap(live)
        assert holds(fill(live[-1], 1), 1)
        live.clear()
        pool.free_all_blocks()
        assert (pool.used_bytes(), pool.total_bytes()) == (0, 0)
        return result

    at = 1
    while reached(at):
        at += 1
    assert at > 5


@pytest.mark.parametrize("limit", [None, 12 * MiB])  # with which the request must first release what is idle
def test_ctrl_c_at_any_point_of_a_request_leaves_the_books_balanced(make_pool, limit):
    def press():
        raise KeyboardInterrupt

    def reached(at):
        pool = make_pool(limit=limit)
        live = [fill(pool.alloc(size, "uint8"), 1) for size in (102_400, 4 * MiB, 102_400, KiB)]
        del live[1::2]
        try:
            return interrupted(lambda: live.append(pool.alloc(7 * MiB, "uint8")), at, press)
        except KeyboardInterrupt:
            pass
        assert pool.used_bytes() == sum(block.size for block in pool.snapshot()) == 204_800
        live.extend(pool.alloc(size, "uint8") for size in (KiB, 7 * MiB))
        assert not overlap(live) and holds(fill(live[-1][-64:], 2), 2) and holds(live[0], 1) and holds(live[1], 1)
        live.clear()
        pool.free_all_blocks()
        assert (pool.used_bytes(), pool.total_bytes(), len(pool)) == (0, 0, 0)
        return True

    at = 1
    while reached(at):
        at += 1 + (limit is not None and at % 3)
    assert at > 30


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer's signal")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # a finalizer may get the signal
def test_real_signals_among_all_kinds_of_calls_leave_the_books_balanced(make_pool):
    pool, rng, live, presses = make_pool(limit=48 * MiB), random.Random(0), [], 0
    stream = pool.device != "cpu" and sys.modules["cupy"].cuda.Stream(non_blocking=True)

    def press(number, frame):
        if frame.f_globals["__name__"].startswith("arraykit.memory"):
            raise KeyboardInterrupt

    def step():
        live.append(pool.alloc(rng.choice([512, 4096, 102_400, MiB, 5 * MiB]), "uint8"))
        if stream and rng.random() < 0.3:
            pool.record_stream(live[-1], stream)
        if rng.random() < 0.2:
            rng.choice([pool.free_all_blocks, pool.stats, lambda: pool.add(foreign(pool, MiB))])()

    before = signal.signal(signal.SIGALRM, press)
    try:
        while presses < 300:
            while len(live) > 5:
                del live[rng.randrange(len(live))]
            try:
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-6, 3e-4))
                step()
            except KeyboardInterrupt:
                presses += 1
            signal.setitimer(signal.ITIMER_REAL, 0)
            assert not overlap(live) and pool.used_bytes() == sum(array.nbytes for array in live)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    if stream:  # the thread's capture mode is what it was
        from cuda.bindings import driver

        default = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL
        assert driver.cuThreadExchangeStreamCaptureMode(default)[1] == default
    assert all(holds(fill(array[-64:], 1), 1) for array in live)
    live.clear()
    pool.free_all_blocks()
    assert (pool.used_bytes(), pool.total_bytes(), len(pool)) == (0, 0, 0)


def test_memory_stays_valid_for_finalizers_in_the_same_garbage(pool):
    seen = []

    class Holder:
        def __del__(self):
            fill(pool.alloc(KiB, "uint8"), 2)
            seen.append(holds(self.array, 1))

    array = fill(pool.alloc(KiB, "uint8"), 1)
    holder = Holder()
    holder.array, holder.cycle = array, holder
    del array, holder
    gc.collect()
    assert (seen, pool.used_bytes()) == ([True], 0)
