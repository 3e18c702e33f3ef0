"""Replays allocation traces through TensorPool and through CuPy's pool: bytes, and calls to the driver.

Calls are counted only on the emulated device. Nothing here depends on timing.
"""

import bisect
import gc
import importlib
from collections.abc import Iterator
from typing import Any

from arraykit.device import cuda_available, require_cuda
from arraykit.memory import TensorPool
from benchmarks import traces
from benchmarks.harness import EMULATED, Options, Result, Unavailable
from benchmarks.traces import Trace

GiB = 1 << 30
LIMITS = (1.01, 1.02, 1.03, 1.04, 1.06, 1.08, 1.1, 1.12, 1.15, 1.2, 1.3, 1.5, 2, 3)
CALLS = ("mallocs", "frees", "vmm_creates", "vmm_maps", "vmm_unmaps", "stream_waits", "device_waits", "event_waits")


def replay(trace: Trace, malloc: Any, streams: list[Any], *, check: bool = False) -> None:
    live: dict[int, Any] = {}
    spans: list[tuple[int, int]] = []
    try:
        for id, size, stream in trace.steps:
            if size is None:
                if check and live[id].ptr:
                    del spans[bisect.bisect_left(spans, (live[id].ptr, 0))]
                del live[id]
                continue
            if len(streams) > 1:
                streams[stream].use()
            live[id] = malloc(size)
            if check and size:
                at = bisect.bisect_left(spans, span := (live[id].ptr, live[id].ptr + size))
                if (at and spans[at - 1][1] > span[0]) or (at < len(spans) and spans[at][0] < span[1]):
                    raise AssertionError(f"{trace.name}: block {id} overlaps another")
                spans.insert(at, span)
    finally:
        live.clear()
        streams[0].use()


def streams_for(trace: Trace) -> list[Any]:
    cuda = require_cuda().cuda
    return [cuda.get_current_stream()] + [cuda.Stream(non_blocking=True) for _ in range(trace.streams - 1)]


def _smallest_limit(trace: Trace, make_pool: Any, streams: list[Any], passes: int) -> float:
    for ratio in LIMITS:
        pool = make_pool()
        pool.set_limit(size=int(ratio * trace.peak_live))
        try:
            for n in range(passes):
                replay(trace, pool.malloc, streams, check=n == 0)
            return ratio
        except MemoryError:
            continue
        finally:
            pool.free_all_blocks()
    return float("inf")


def _measure(trace: Trace, recorded: bool, passes: int) -> Iterator[Result]:
    cupy, streams, live = require_cuda(), streams_for(trace), trace.peak_live
    job = f"pool: {trace.name}" + ("" if recorded else " (generated)")

    theirs = cupy.cuda.MemoryPool()
    theirs.set_limit(size=0)
    try:
        for _ in range(3):
            replay(trace, theirs.malloc, streams)
    except MemoryError:
        raise Unavailable(f"{trace.name} does not fit this device") from None
    their_peak = theirs.total_bytes()  # a lower bound, if the device filled up and it had to release
    theirs.free_all_blocks()

    ours, counters = TensorPool("cuda"), []
    for n in range(3):
        if EMULATED:
            with importlib.import_module("softgpu").measure(kernels=False) as measured:
                replay(trace, ours.malloc, streams, check=n == 0)
            counters.append(measured.counters)
        else:
            replay(trace, ours.malloc, streams, check=n == 0)
    peak = ours.stats().peak_total_bytes
    ours.free_all_blocks()

    bound = 1.15 if recorded else 1.25 if trace.streams == 1 else 1.5
    detail = f"{peak / live:.3f} of {live / GiB:.2f} GiB; CuPy {their_peak / live:.3f}"
    yield Result(job, "peak reserved / peak live", peak / live, at_most=bound, detail=detail)
    yield Result(job, "peak reserved / CuPy's", peak / their_peak, at_most=1.01)
    yield Result(
        job,
        "smallest limit / peak live",
        _smallest_limit(trace, lambda: TensorPool("cuda"), streams, passes),
        at_most=1.02 if recorded else 1.08,
        detail=f"CuPy {_smallest_limit(trace, cupy.cuda.MemoryPool, streams, passes):g}",
    )
    if counters:
        calls = sum(counters[2][name] for name in CALLS)
        yield Result(job, "driver allocations, mappings and host waits in pass 3", calls, at_most=0)
        handles = sum(each["vmm_creates"] + each["mallocs"] for each in counters)
        yield Result(job, "physical handles / GiB reserved", handles / (peak / GiB), at_most=140)


def run(options: Options) -> Iterator[Result]:
    if not cuda_available():
        raise Unavailable("needs a CUDA device")
    recorded = traces.read_folder(options.traces) if options.traces else []
    generated = [traces.varying_batches(0, streams=4, steps=20)] if options.quick else traces.synthetic()
    gc.freeze()  # both pools collect garbage when they run out, and the traces are many objects
    try:
        for trace in recorded[: 1 if options.quick else None]:
            yield from _measure(trace, True, passes=1 if options.quick else 3)
        for trace in generated:
            yield from _measure(trace, False, passes=1 if options.quick else 3)
    finally:
        gc.unfreeze()
