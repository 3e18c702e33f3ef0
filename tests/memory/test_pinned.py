"""Pinned memory: the host must not write to a block that a queued copy has yet to read."""

import numpy as np
import pytest

from arraykit.memory import TensorPool
from tests.memory.contents import KiB, MiB, fill, holds
from tests.memory.test_streams import host_waits


def send(cupy, pool, stream, size, byte):
    """Stages a block, and queues a copy of its first bytes."""
    staged, target = pool.alloc(size, "uint8"), cupy.empty(64, "uint8")
    fill(staged[:64], byte)
    target.data.copy_from_host_async(staged.ctypes.data, 64, stream)
    pool.record_stream(staged[1:], stream)
    return target


def test_it_is_pinned(cupy):
    array = TensorPool("pinned").alloc(10, "float32")
    assert cupy.cuda.runtime.pointerGetAttributes(array.ctypes.data).type == cupy.cuda.runtime.memoryTypeHost


@pytest.mark.parametrize("kind", ["created", "null", "ptds"])
@pytest.mark.parametrize(("size", "limit"), [(KiB, None), (MiB, None), (MiB, 2 * MiB), (32 * MiB, None)])
def test_blocks_wait_for_their_copies_and_stay_bounded(cupy, kind, size, limit):
    stream = cupy.cuda.Stream(non_blocking=True) if kind == "created" else getattr(cupy.cuda.Stream, kind)
    pool = TensorPool("pinned", limit=limit)
    targets = [send(cupy, pool, stream, size, byte) for byte in range(100)]
    stream.synchronize()
    assert all(holds(target, byte) for byte, target in enumerate(targets))
    assert pool.stats().peak_total_bytes <= (limit or max(66 * MiB, 4 * size))


def test_the_steady_state_neither_allocates_nor_waits(cupy, softgpu):
    pool, stream = TensorPool("pinned"), cupy.cuda.Stream(non_blocking=True)
    for _ in range(2):
        with softgpu.measure() as measured:
            for _ in range(100):
                send(cupy, pool, stream, MiB, 0)
    assert (measured.counters["host_mallocs"], host_waits(measured)) == (0, 0)


def test_a_block_is_reused_as_soon_as_its_stream_is_idle(cupy):
    pool, stream = TensorPool("pinned"), cupy.cuda.Stream(non_blocking=True)
    for _ in range(3):
        send(cupy, pool, stream, 2 * MiB, 1)
        assert (pool.used_bytes(), pool.snapshot(), len(pool)) == (0, [], 1)
        stream.synchronize()
    assert pool.total_bytes() == 2 * MiB


def test_malloc_stages_cupys_copies(cupy):
    import cupyx

    pool = TensorPool("pinned")
    with pool.installed():
        assert holds(cupy.asarray(np.ones(MiB, np.uint8)), 1)
        array = cupyx.empty_pinned(KiB, "uint8")
    assert array.ctypes.data in [block.address for block in pool.snapshot()]
    pool.record_stream(array, cupy.cuda.Stream.null)
    pool.add(array)
    assert (pool.malloc(0).ptr, pool.malloc(5).size()) == (0, 5)
    with pytest.raises(ValueError, match="nbytes must be 0 or more"):
        pool.malloc(-1)


def test_installed_restores_the_allocator_before(cupy):
    def allocated():
        return cupy.cuda.alloc_pinned_memory(KiB).mem

    outer, inner, cupys = TensorPool("pinned"), TensorPool("pinned"), cupy.cuda.PinnedMemoryPool()
    try:
        cupy.cuda.set_pinned_memory_allocator(cupys.malloc)
        with outer.installed():
            with inner.installed():
                allocated()
            allocated(), allocated()
        assert (inner.alloc_count(), outer.alloc_count(), allocated().pool()) == (1, 2, cupys)
        cupy.cuda.set_pinned_memory_allocator(None)
        with outer.installed():
            pass
        assert type(allocated()) is cupy.cuda.PinnedMemory
    finally:
        cupy.cuda.set_pinned_memory_allocator(cupy.get_default_pinned_memory_pool().malloc)


def test_what_it_cannot_do(cupy):
    pool = TensorPool("pinned")
    with pytest.raises(ValueError, match="not possible for pinned"):
        TensorPool("pinned", backing="pages")
    with pytest.raises(ValueError, match="pinned memory"):
        pool.add(np.empty(KiB))
    with pytest.raises(ValueError, match="not from this pool"):
        pool.record_stream(np.empty(KiB), cupy.cuda.Stream.null)
    with pytest.raises(ValueError, match="no stream"):
        pool.free_all_blocks(cupy.cuda.Stream.null)
