"""The pool as CuPy's and Numba's allocator, and its backings."""

import gc
import random

import numpy as np
import pytest

from arraykit.memory import TensorPool
from tests.memory.contents import KiB, MiB, fill, holds


def test_cupy_computes_in_it(cupy, backing):
    pool, before = TensorPool("cuda", backing=backing), cupy.cuda.get_allocator()
    with pytest.raises(KeyError), pool.installed() as same:
        assert cupy.cuda.get_allocator() == same.malloc == pool.malloc
        x = cupy.asarray(np.full(100, 3, np.uint8))
        assert holds(x + x, 6)
        assert not cupy.may_share_memory(x, cupy.empty_like(x))
        assert cupy.from_dlpack(x).data.ptr == x.data.ptr
        raise KeyError
    assert cupy.cuda.get_allocator() == before
    assert (pool.used_bytes(), x.data.mem.size, x.data.mem.device_id) == (512, 512, x.device.id)


def test_sizes_for_malloc(cupy):
    pool = TensorPool("cuda")
    assert (pool.malloc(0).ptr, pool.alloc_count()) == (0, 0)
    assert pool.malloc(np.int16(32700)).mem.size == 32768
    for size, error in [(-1, ValueError), ("8", TypeError), (1.5, TypeError), (1 << 70, MemoryError)]:
        with pytest.raises(error, match=r"nbytes must be|requested"):
            pool.malloc(size)
    type(pool.malloc(1).mem)()  # as Ctrl-C may leave one: it dies without a word
    for size in range(1, 3000):
        assert size <= pool.malloc(size).mem.size < size + 512


def test_a_block_spans_chunks_and_idle_ones_go_back_from_between_live_blocks(cupy, softgpu):
    pool = TensorPool("cuda", backing="pages")
    with softgpu.measure() as measured:
        first, middle, last = (fill(pool.alloc(size * MiB, "uint8"), size) for size in (1, 38, 9))
    assert (measured.counters["vmm_creates"], measured.counters["mallocs"]) == (6, 0)
    del middle
    pool.free_all_blocks()
    assert pool.total_bytes() == 24 * MiB
    assert holds(first, 1) and holds(last, 9)


def test_at_the_limit_handles_move(cupy, softgpu):
    pool = TensorPool("cuda", limit=512 * MiB)
    kept = [pool.alloc(64 * MiB, "uint8") for _ in range(8)][::2]
    with softgpu.measure() as measured:
        kept.append(pool.alloc(256 * MiB, "uint8"))
    assert (measured.counters["vmm_creates"], measured.counters["vmm_maps"]) == (0, 24)


def test_near_a_limit_chunks_that_trap_idle_memory_are_exchanged_for_small_ones(cupy):
    pool, rng, live = TensorPool("cuda", limit=540 * MiB), random.Random(0), []
    for n in range(1000):
        size = int(2 ** rng.uniform(20, 25))
        while pool.used_bytes() + size > 450 * MiB:
            ends, byte = live.pop(rng.randrange(len(live)))
            assert all(holds(end, byte) for end in ends)
            del ends
        array = pool.alloc(size, "uint8")
        live.append(((fill(array[:64], n % 256), fill(array[-64:], n % 256)), n % 256))
    del array, live
    pool.free_all_blocks()
    assert pool.total_bytes() == 0


def test_a_limit_alone_keeps_chunks_large(cupy, softgpu):
    pool = TensorPool("cuda", limit=512 * MiB)
    with softgpu.measure() as measured:
        kept = [pool.alloc(5 * MiB, "uint8") for _ in range(102)]
    assert (measured.counters["vmm_creates"], len(kept)) == (64, 102)


def test_a_full_device(cupy, softgpu, backing):
    cupy.get_default_memory_pool().free_all_blocks()
    gc.collect()
    pool = TensorPool("cuda", backing=backing)
    pool.get_limit()
    free, total = cupy.cuda.runtime.memGetInfo()
    with softgpu.capacity(total - free + 64 * MiB):
        cupy.get_default_memory_pool().malloc(32 * MiB)  # idle in CuPy's own pool
        kept = [fill(pool.alloc(8 * MiB, "uint8"), 1) for _ in range(8)][::2]
        assert holds(fill(pool.alloc(32 * MiB, "uint8"), 2), 2)
        with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match="33,554,432 in use, 33,554,432 reserved"):
            pool.alloc(33 * MiB, "uint8")
        assert cupy.cuda.runtime.memGetInfo()[0] == 32 * MiB
        kept.append(fill(pool.alloc(KiB, "uint8"), 1))
        assert all(holds(array, 1) for array in kept)


@pytest.mark.parametrize("size", [65 * MiB, 1 << 45])
def test_more_than_the_device_has_is_refused_before_any_is_taken(cupy, softgpu, size):
    cupy.get_default_memory_pool().free_all_blocks()
    gc.collect()
    pool = TensorPool("cuda", backing="pages")
    free, total = cupy.cuda.runtime.memGetInfo()
    with softgpu.capacity(total - free + 64 * MiB), softgpu.measure() as measured, pytest.raises(MemoryError):
        pool.malloc(size)
    assert measured.counters["vmm_creates"] == 0


def test_other_failures_of_the_driver_are_cupys_errors(cupy):
    from cuda.bindings import driver

    from arraykit.memory.cuda.driver_calls import checked

    with pytest.raises(cupy.cuda.driver.CUDADriverError, match="INVALID_DEVICE"):
        checked(driver.cuDeviceGet(1000))
    pool = TensorPool("cuda", backing="malloc")
    # The default, which an earlier test's Ctrl-C may have kept `relaxed_capture` from restoring.
    driver.cuThreadExchangeStreamCaptureMode(driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)  # which forbids cudaMalloc
        with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match="StreamCaptureUnsupported"):
            pool.malloc(1)
        with pytest.raises(cupy.cuda.runtime.CUDARuntimeError):
            stream.end_capture()
        assert pool.malloc(1).ptr
    pool.release_graph()


def test_hooks_fire_as_with_cupys_pool(cupy):
    def events_of(malloc):
        events = []

        class Hook(cupy.cuda.MemoryHook):
            pass

        for name in dir(Hook):
            if name.endswith("process"):
                setattr(Hook, name, lambda self, name=name, **facts: events.append((name, facts)))
        with Hook():
            for _ in range(2):
                pointer = malloc(8 * MiB - 1)
                names = {pointer.ptr: "address", id(pointer.mem): "id"}
                del pointer
                events[:] = [(name, {k: names.get(v, v) for k, v in facts.items()}) for name, facts in events]
        return events

    assert events_of(TensorPool("cuda").malloc) == events_of(cupy.cuda.MemoryPool().malloc) != []


def test_a_hook_may_ask_the_pool_or_fail(cupy):
    pool, seen = TensorPool("cuda"), []

    class Hook(cupy.cuda.MemoryHook):
        def alloc_postprocess(self, **facts):
            seen.append(pool.total_bytes())
            raise KeyError

        def free_postprocess(self, **facts):
            seen.append(pool.used_bytes())

    earlier = pool.malloc(1)
    with Hook():
        del earlier
        with pytest.raises(KeyError):
            pool.malloc(MiB)
    assert seen == [0, 10 * MiB]
    assert holds(fill(pool.alloc(MiB, "uint8"), 1), 1)
    assert pool.total_bytes() == 10 * MiB


def test_traces_and_snapshots_tell_streams_apart(cupy, tmp_path):
    pool, stream = TensorPool("cuda"), cupy.cuda.Stream()
    pool.record_origins()
    with pool.installed(), pool.trace(tmp_path / "trace.csv"):
        kept = [cupy.empty(1000, "uint8")]
        with stream:
            kept.append(cupy.empty_like(kept[0], shape=3))
        assert [(block.stream, block.origin.split(":")[-2]) for block in pool.snapshot()] == [
            (0, __file__),
            (stream.ptr, __file__),
        ]
        del kept[1]
    rows = [",".join(line.split(",")[:4]) for line in (tmp_path / "trace.csv").read_text().splitlines()]
    assert rows[1:] == ["alloc,0,1000,0", "alloc,1,3,1", "free,1,3,1"]


def test_install_serves_cupy_and_numba(cupy, run_python):
    run_python(
        """
        import cupy, numpy as np, pytest
        from arraykit.memory import TensorPool, default_pool, install

        assert default_pool("cuda").get_limit() == 64 << 20
        with pytest.raises(ValueError, match="limit must be"):
            install("much")
        pool = install()
        assert pool is default_pool("cuda") and pool.get_limit() == 64 << 20
        assert install("50%").get_limit() == cupy.cuda.runtime.memGetInfo()[1] // 2
        install(limit=32 << 20)

        from numba import cuda
        values = np.arange(1 << 18, dtype=np.int32)
        with cupy.cuda.Stream(non_blocking=True):  # Numba's streams know nothing of this queued work
            cupy.empty(values.size, np.int32).data.memset_async(0, values.nbytes)
        ours, theirs = cuda.to_device(values), cupy.empty(100, np.uint8)
        cupy.cuda.runtime.deviceSynchronize()
        assert (ours.copy_to_host() == values).all()
        assert pool.used_bytes() == values.nbytes + 512
        assert cuda.current_context().get_memory_info() == ((32 << 20) - pool.used_bytes(), 32 << 20)
        with pytest.raises(RuntimeError, match='backing="malloc"'):
            ours.get_ipc_handle()

        owner = cupy.cuda.Stream(non_blocking=True)
        copy, stream = cuda.device_array_like(ours), cuda.external_stream(owner.ptr)
        copy.copy_to_device(ours, stream=stream)  # nor does the pool know of this
        del ours
        for _ in range(40):
            cuda.to_device(values * 0)
        cupy.cuda.runtime.deviceSynchronize()
        assert (copy.copy_to_host() == values).all()
        with pytest.raises(MemoryError):
            cuda.device_array(64 << 20, np.uint8)
        with TensorPool("cuda", backing="malloc").installed() as other:
            alive_at_exit = cuda.device_array(8)
            try:
                assert alive_at_exit.get_ipc_handle()
            except Exception as error:  # from a driver without IPC, and not from us
                assert "cuIpcGetMemHandle" in str(error) or "NOT_SUPPORTED" in str(error), error
        assert other.used_bytes() == 512
        """,
        CUPY_GPU_MEMORY_LIMIT=str(64 << 20),
    )


def test_fork_and_exit_are_silent(cupy, run_python):
    run_python(
        """
        import gc, os, sys, warnings
        import cupy, numpy as np, pytest
        from arraykit.memory import TensorPool, outputs
        warnings.simplefilter("ignore", DeprecationWarning)

        pools = [TensorPool("cuda"), TensorPool("cuda", backing="malloc"), TensorPool("pinned")]
        stream = cupy.cuda.Stream(non_blocking=True)
        arrays = [pool.zeros(size, "uint8") for size in (8, 1 << 20) for pool in pools]
        for pool, array in zip(pools * 2, arrays):
            pool.record_stream(array, stream)
            pool.alloc(8, "uint8")
        arrays.append(outputs.upload(np.zeros(3)))
        pools[0].record_origins()
        if not (child := os.fork()):
            del arrays, array
            pools[2].free_all_blocks()
            for pool in pools:
                with pytest.raises(RuntimeError):
                    pool.alloc(8, "uint8")
            del pools, pool
            gc.collect()
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0
        assert not arrays[0].get().any()
        arrays.append(arrays)
        os.late = cupy.late = [pool.alloc(8, "uint8") for pool in pools]  # die after the pool's modules
        """,
        CUPY_CUDA_PER_THREAD_DEFAULT_STREAM="1",
    )


@pytest.mark.parametrize("no_pages", [False, True])
def test_two_devices(softgpu, run_python, no_pages):
    run_python(
        f"""
        import warnings
        import cupy, numpy as np, pytest, softgpu
        from arraykit.memory import TensorPool, default_pool, outputs
        from tests.memory.contents import MiB, fill, holds

        warnings.filterwarnings("ignore", "The device where the array resides")
        pool, second = TensorPool("cuda", limit=16 * MiB), cupy.cuda.Device(1)
        with pool.installed(), softgpu.measure() as measured:
            here = fill(cupy.empty(12 * MiB, "uint8"), 1)
            cupy.cuda.runtime.deviceSynchronize()
            with second:
                there = here.copy()
                assert there.device.id == 1 and holds(there, 1)
                assert holds(here[:8] + there[:8], 2)
                assert (pool.used_bytes(), pool.get_limit()) == (12 * MiB, 16 * MiB)
                pool.set_limit(20 * MiB)
        assert (pool.used_bytes(), pool.get_limit()) == (12 * MiB, 16 * MiB)
        assert bool(measured.counters["mallocs"]) == {no_pages} != bool(measured.counters["vmm_creates"])

        with second, cupy.cuda.Stream(non_blocking=True) as stream:
            there.data.copy_from_device_async(here.data, here.nbytes)
            pool.record_stream(here, stream)
        del here
        assert holds(fill(pool.alloc(12 * MiB, "uint8"), 3), 3)
        stream.synchronize()
        assert holds(there, 1)

        fixed = TensorPool("cuda:1")
        assert fixed.zeros(8, "uint8").device.id == 1 and cupy.cuda.runtime.getDevice() == 0
        with second:
            assert fixed.malloc(8).device_id == 1
        for call in (
            lambda: fixed.malloc(8),
            lambda: fixed.add(cupy.empty(8)),
            lambda: outputs.empty(8, "f4", "cuda:0", fixed),
        ):
            with pytest.raises(ValueError, match="cuda:1"):
                call()
        kept = outputs.empty(8, "f4", "cuda:1")
        assert (default_pool("cuda:1").used_bytes(), default_pool("cuda:0").used_bytes()) == (512, 0)
        with second:
            assert default_pool("cuda").used_bytes() == 512
            assert holds(outputs.upload(np.ones(8, np.uint8)), 1)
        if {no_pages}:
            with pytest.raises(ValueError, match="virtual memory management"):
                TensorPool("cuda", backing="pages")
        """,
        SOFTGPU_DEVICES="2",
        **({"SOFTGPU_NO_VMM": "1"} if no_pages else {}),
    )


def test_with_too_many_peers_auto_means_segments(softgpu, run_python):
    run_python(
        """
        import softgpu
        from arraykit.memory import TensorPool
        from arraykit.memory.cuda import backing

        backing._MOST_PEERS = 1
        with softgpu.measure() as measured:
            TensorPool("cuda").malloc(1)
        assert (measured.counters["mallocs"], measured.counters["vmm_creates"]) == (1, 0)
        """,
        SOFTGPU_DEVICES="3",
    )
