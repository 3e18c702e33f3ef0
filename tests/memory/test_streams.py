"""Ordering between streams, with real kernels. The emulated device runs work as late as it may."""

import ctypes
import gc
import random
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from arraykit.memory import TensorPool
from arraykit.memory.pool import resource_of
from tests.memory.contents import KiB, MiB, fill, holds

pytestmark = pytest.mark.filterwarnings("ignore:.*ExternalStream:DeprecationWarning")

KERNELS = """
extern "C" __global__ void stamp(int* block, int words, int value) {
    block[(long long)threadIdx.x * (words - 1) / 31] = value;
}
extern "C" __global__ void check(const int* block, int words, int value, int* damage) {
    if (block[(long long)threadIdx.x * (words - 1) / 31] != value) *damage = 1;
}
"""
HOST_WAITS = ("stream_waits", "device_waits", "event_waits")


def host_waits(measured):
    return sum(measured.counters[name] for name in HOST_WAITS)


def damaged_blocks(cupy, pool, seed=0, steps=300):
    """Stamps blocks on four streams, checks each before its free, and counts those that another overwrote.

    Only one stream at a time is run to its end, so a reuse that did not wait overtakes the earlier check.
    """
    module = cupy.RawModule(code=KERNELS)
    stamp, check = module.get_function("stamp"), module.get_function("check")
    rng, live = random.Random(seed), []
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(4)]
    damage = cupy.asarray(np.zeros(steps, np.int32))
    cupy.cuda.get_current_stream().synchronize()
    for step in range(steps):
        with rng.choice(streams) as stream:
            block = pool.alloc(rng.choice([128, 16 * KiB, MiB // 4, MiB // 4, MiB]), "int32")
            stamp((1,), (32,), (block, np.int32(block.size), np.int32(step)))
            live.append((block, step, stream))
            if rng.random() < 0.3:
                stream.synchronize()
        if len(live) > 10:
            block, value, stream = live.pop(rng.randrange(len(live)))
            if rng.random() < 0.3:
                consumer = rng.choice(streams)
                consumer.wait_event(stream.record())
                pool.record_stream(block[1:], stream := consumer)
            with stream:
                check((1,), (32,), (block, np.int32(block.size), np.int32(value), damage[value:]))
    for stream in streams:
        stream.synchronize()
    return int(damage.get().sum())


@pytest.mark.parametrize("limit", [None, 48 * MiB])
def test_contents_survive_reuse_across_streams(cupy, backing, limit):
    pool = TensorPool("cuda", backing=backing, limit=limit, slack=0)
    cupy.RawModule(code=KERNELS).compile()  # CuPy's first load of its compiler is not safe on several threads
    with ThreadPoolExecutor(8 if limit is None else 1) as threads:
        runs = threads.map(lambda seed: damaged_blocks(cupy, pool, seed), range(3 if limit else 8))
        assert set(runs) == {0}
    assert pool.hit_count() > 700


def test_they_do_not_without_the_waits(cupy, softgpu, monkeypatch):
    pool, ignore = TensorPool("cuda", slack=0), ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 0)
    resource_of(pool).arena(None).state.stream_wait_event = ctypes.cast(ignore, ctypes.c_void_p).value
    monkeypatch.setattr("arraykit.memory.cuda.streams.StreamQueue.follow", lambda work_queue, mark: None)
    assert damaged_blocks(cupy, pool) > 0


def queue_read(cupy, array):
    """Fills the array with ones, and queues a copy of it on the current stream."""
    copy = cupy.empty_like(array)
    copy.data.copy_from_device_async(fill(array, 1).data, array.nbytes)
    return copy


def overwrite(cupy, pool, size):
    """Takes a block on a new stream, and fills it at once."""
    with cupy.cuda.Stream(non_blocking=True) as stream:
        array = fill(pool.alloc(size, "uint8"), 2)
    stream.synchronize()
    return array.data.ptr


def intact(cupy, copy):
    cupy.cuda.runtime.deviceSynchronize()
    return holds(copy, 1)


def test_borrowing_waits_once_and_on_the_device(cupy, softgpu, backing):
    pool = TensorPool("cuda", backing=backing)
    first, second = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)
    with softgpu.measure() as measured:
        with first:
            pool.alloc(16 * MiB, "uint8")
        with second:
            kept = [pool.alloc(4 * MiB, "uint8") for _ in range(4)]
    assert pool.total_bytes() == sum(array.nbytes for array in kept)
    counters = measured.counters
    assert (counters["event_records"], counters["stream_event_waits"], host_waits(measured)) == (1, 1, 0)


def test_with_slack_streams_keep_apart(cupy, softgpu):
    pool = TensorPool("cuda", slack=1)
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]
    with softgpu.measure() as measured:
        for stream in streams * 3:
            with stream:
                pool.alloc(16 * MiB, "uint8")
    assert (pool.total_bytes(), measured.counters["stream_event_waits"]) == (32 * MiB, 0)
    pool.free_all_blocks(streams[0])
    assert pool.total_bytes() == 16 * MiB


class Foreign:
    """Another library's stream."""

    def __init__(self, handle):
        self.handle = handle

    def __cuda_stream__(self):
        return 0, self.handle


@pytest.mark.parametrize("size", [512, MiB])
@pytest.mark.parametrize("spell", [lambda stream: stream, lambda stream: Foreign(stream.ptr)])
def test_record_stream(cupy, size, spell):
    pool, consumer = TensorPool("cuda"), cupy.cuda.Stream(non_blocking=True)
    with cupy.cuda.Stream(non_blocking=True) as producer:
        array = pool.alloc(size, "uint8")
        address = array.data.ptr
        pool.record_stream(array, spell(consumer))
        with consumer:
            copy = queue_read(cupy, array)
        del array
        assert fill(pool.alloc(size, "uint8"), 2).data.ptr == address
    producer.synchronize()
    assert intact(cupy, copy)


def test_record_stream_refuses_what_is_not_ours(cupy):
    pool, stream = TensorPool("cuda"), cupy.cuda.Stream()
    pool.record_stream(pool.alloc(0, "uint8"), stream)
    for array in cupy.empty(3), TensorPool("cuda").alloc(3, "uint8"):
        with pytest.raises(ValueError, match="not from this pool"):
            pool.record_stream(array, stream)
    with pytest.raises(TypeError, match=r"stream must be .* got 7"):
        pool.record_stream(pool.alloc(1, "uint8"), 7)


def test_memory_is_released_only_after_its_work(cupy, backing):
    pool = TensorPool("cuda", backing=backing)
    with cupy.cuda.Stream(non_blocking=True):
        copy = queue_read(cupy, pool.alloc(MiB, "uint8"))
    pool.free_all_blocks()
    assert pool.total_bytes() == 0
    assert intact(cupy, copy)


def test_a_donation_is_reused_only_after_its_work(cupy):
    pool = TensorPool("cuda")
    with cupy.cuda.Stream(non_blocking=True):
        array = cupy.empty(MiB, "uint8")
        address, copy = array.data.ptr, queue_read(cupy, array)
    pool.add(array)
    del array
    assert overwrite(cupy, pool, MiB) == address
    assert intact(cupy, copy)


def test_dead_streams_are_let_go_and_their_work_is_still_followed(cupy):
    pool, streams, copies = TensorPool("cuda"), [], []
    for _ in range(150):
        with cupy.cuda.Stream(non_blocking=True) as stream:
            copies.append(queue_read(cupy, pool.alloc(100 * KiB, "uint8")))
            copies.append(queue_read(cupy, pool.alloc(KiB, "uint8")))
        streams.append(weakref.ref(stream))
    overwrite(cupy, pool, 100 * KiB)
    assert all(intact(cupy, copy) for copy in copies)
    assert sum(stream() is not None for stream in streams) <= 33
    assert pool.total_bytes() == 10 * MiB


def test_nothing_is_kept_of_streams_whose_work_has_run(cupy):
    pool = TensorPool("cuda")
    for _ in range(500):
        with cupy.cuda.Stream(non_blocking=True):
            fill(pool.alloc(100 * KiB, "uint8"), 1), fill(pool.alloc(KiB, "uint8"), 1)
        cupy.cuda.runtime.deviceSynchronize()
    assert len(resource_of(pool).arena(None).ranges.work_queues) < 120


def test_streams_with_live_blocks_or_a_capture_are_kept(cupy):
    pool, capturing = TensorPool("cuda"), cupy.cuda.Stream(non_blocking=True)
    with capturing:
        copy = queue_read(cupy, pool.alloc(MiB, "uint8"))
    capturing.begin_capture()
    kept = []
    for _ in range(40):
        with cupy.cuda.Stream(non_blocking=True):
            kept.append(fill(pool.alloc(KiB, "uint8"), 1))
    capturing.end_capture()
    overwrite(cupy, pool, MiB)
    assert all(intact(cupy, array) for array in [copy, *kept])


@pytest.mark.parametrize("wrapper", ["bare", "owned"])
def test_a_handle_that_is_destroyed_and_reissued(cupy, softgpu, wrapper):
    runtime, pool, copies, handles = cupy.cuda.runtime, TensorPool("cuda"), [], []
    for _ in range(8):
        handles.append(handle := runtime.streamCreateWithFlags(runtime.streamNonBlocking))
        bare = wrapper == "bare"
        with cupy.cuda.ExternalStream(handle) if bare else cupy.cuda.Stream.from_external(Foreign(handle)):
            fill(pool.alloc(MiB, "uint8"), 2)
            runtime.streamSynchronize(handle)
            copies.append(queue_read(cupy, pool.alloc(MiB, "uint8")))
        runtime.streamDestroy(handle)
    overwrite(cupy, pool, MiB)
    assert all(intact(cupy, copy) for copy in copies)
    assert pool.total_bytes() == 8 * MiB


@pytest.mark.parametrize("closed", [lambda: (0, 0), lambda: 1 / 0])
def test_the_handle_of_a_stream_that_its_owner_closed_is_not_touched(cupy, monkeypatch, closed):
    from cuda.bindings import driver

    runtime, pool = cupy.cuda.runtime, TensorPool("cuda")
    owner = Foreign(runtime.streamCreateWithFlags(runtime.streamNonBlocking))
    with cupy.cuda.Stream.from_external(owner):
        copy = queue_read(cupy, pool.alloc(MiB, "uint8"))
    runtime.streamDestroy(owner.handle)
    owner.__cuda_stream__ = closed
    asked = []
    for name in "cuStreamGetId", "cuStreamIsCapturing":
        call = getattr(driver, name)
        monkeypatch.setattr(driver, name, lambda handle, call=call: asked.append(handle) or call(handle))
    pool.free_all_blocks()
    assert owner.handle not in asked
    assert pool.total_bytes() == 0
    assert intact(cupy, copy)


@pytest.mark.parametrize("seen_before", [False, True])
@pytest.mark.parametrize("foreign", [False, True])
def test_a_capturing_stream_is_not_asked_for_its_id(cupy, monkeypatch, foreign, seen_before):
    from cuda.bindings import driver

    pool, owner, get_id = TensorPool("cuda"), cupy.cuda.Stream(non_blocking=True), driver.cuStreamGetId
    asked = []
    monkeypatch.setattr(driver, "cuStreamGetId", lambda handle: asked.append(owner.is_capturing()) or get_id(handle))
    with cupy.cuda.Stream.from_external(Foreign(owner.ptr)) if foreign else owner as stream:
        if seen_before:
            pool.alloc(MiB, "uint8")
        stream.begin_capture()
        pool.alloc(MiB, "uint8")
        pool.free_all_blocks()
        array = fill(pool.alloc(MiB, "uint8"), 3)
        stream.end_capture().launch()
        assert pool.total_bytes() == (2 + 8 * seen_before) * MiB
        assert holds(array, 3)
        pool.release_graph()
        copy = queue_read(cupy, array)
        del array
    pool.free_all_blocks()
    assert pool.total_bytes() == 0
    assert intact(cupy, copy)
    assert not any(asked)


def test_two_wrappers_of_one_handle_are_one_stream(cupy):
    pool, stream = TensorPool("cuda"), cupy.cuda.Stream(non_blocking=True)
    with cupy.cuda.ExternalStream(stream.ptr):
        copy = queue_read(cupy, pool.alloc(MiB, "uint8"))
    with stream:
        address = pool.alloc(MiB, "uint8").data.ptr
    assert overwrite(cupy, pool, MiB) == address
    assert intact(cupy, copy)


def test_a_consumer_with_a_bare_handle_does_not_stop_the_host(cupy, softgpu):
    pool, owner = TensorPool("cuda"), cupy.cuda.Stream(non_blocking=True)
    consumer, copies = cupy.cuda.ExternalStream(owner.ptr), []
    with softgpu.measure() as measured:
        for _ in range(100):
            array = pool.alloc(MiB, "uint8")
            pool.record_stream(array, consumer)
            owner.synchronize()
            with consumer:
                copies.append(queue_read(cupy, array[:KiB]))
    assert host_waits(measured) == 100
    assert pool.total_bytes() == 8 * MiB
    assert all(intact(cupy, copy) for copy in copies)


@pytest.mark.parametrize("size", [KiB, MiB])
def test_the_per_thread_stream_is_another_in_each_thread(cupy, size):
    pool, copies, addresses = TensorPool("cuda", limit=2 * size), [], set()

    def work():
        with cupy.cuda.Stream.ptds as stream:
            for _ in range(2):
                fill(pool.alloc(2 * size, "uint8"), 2)
            stream.synchronize()
            array = pool.alloc(2 * size, "uint8")
            addresses.add(array.data.ptr)
            copies.append(queue_read(cupy, array))

    for _ in range(3):
        (thread := threading.Thread(target=work)).start()
        thread.join()
    assert len(addresses) == 1
    assert all(intact(cupy, copy) for copy in copies)


def test_a_dropped_pool_gives_its_memory_back(cupy, softgpu, backing):
    def held():
        with softgpu.measure() as measured:
            pass
        return measured.counters["device_bytes"]

    gc.collect()
    before = held()
    cycle = [pool := TensorPool("cuda", backing=backing), fill(pool.alloc(16 * MiB, "uint8"), 1)]
    cycle.append(cycle)
    del pool
    assert held() == before + 16 * MiB
    del cycle
    gc.collect()
    assert held() == before
