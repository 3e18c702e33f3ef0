"""Times on a GPU: the kernels beside CuPy, torch and a copy, and the pool beside CuPy's two.

On the emulated device the same code runs at small sizes, and gives counts, since its times mean nothing.
"""

import functools
import importlib
import statistics
from collections.abc import Callable, Iterator

import numpy as np

import arraykit as ak
from arraykit.device import cuda_available, require_cuda
from benchmarks import cuda_jobs, traces
from benchmarks.cases.pool import replay, streams_for
from benchmarks.harness import EMULATED, Options, Result, Unavailable, cuda_torch

Outcomes = Iterator[Result | Unavailable]


def _event_seconds(
    contenders: dict[str, Callable[[], object]], warm_up: int, calls: int, rounds: int
) -> dict[str, float]:
    """Median seconds a call, between two events on the current stream. Contenders take turns, and warm up in each."""
    cuda = require_cuda().cuda
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            for _ in range(warm_up):
                contender()
            start, stop = cuda.Event(), cuda.Event()
            cuda.runtime.deviceSynchronize()
            start.record()
            for _ in range(calls):
                contender()
            stop.record()
            stop.synchronize()
            seconds[name].append(cuda.get_elapsed_time(start, stop) / 1e3 / calls)
    return {name: statistics.median(times) for name, times in seconds.items()}


def _race(
    job: str, contenders: dict[str, Callable[[], object]], counter: str, is_small: bool, calls: int = 20
) -> Outcomes:
    """``counter`` is what the emulated device reports instead. Each of torch's operators counts as one launch."""
    seconds = _event_seconds(contenders, *((1, 1, 1) if is_small else (6, calls, 7)))
    if not EMULATED:
        ours = seconds.pop("ours")
        for peer, theirs in seconds.items():
            yield Result(job, f"speed over {peer}", theirs / ours, detail=f"{ours * 1e6:.0f} and {theirs * 1e6:.0f} us")
        return
    counts = {}
    for name, contender in contenders.items():
        with importlib.import_module("softgpu").measure(kernels=False) as measured:
            contender()
        counts[name] = measured.counters[counter] + (counter == "launches") * measured.counters["torch_operators"]
    yield Result(
        job, counter, counts.pop("ours"), detail=", ".join(f"{name} {count}" for name, count in counts.items())
    )


def _kernels(is_small: bool) -> Outcomes:
    cupy, torch, count = require_cuda(), cuda_torch(), 1 if is_small else 256
    if not torch:
        yield Unavailable("torch's kernels need a CUDA build of torch")
    sparse = list(cuda_jobs.sparse(cupy, 128 if is_small else 8192))
    if EMULATED:
        sparse = [job._replace(torch=None) for job in sparse]
        yield Unavailable("sparsify in torch needs a real GPU")
    for job in (
        cuda_jobs.crop(cupy, count, "float32"),
        cuda_jobs.crop(cupy, count, "float16"),
        cuda_jobs.z_score(cupy, (1, 2, 16, 16, 16) if is_small else (16, 4, 96, 96, 96), (2, 3, 4)),
        *sparse,
        cuda_jobs.resize(cupy, count),
    ):
        source, target = cupy.zeros((2, job.needed_bytes // 2), np.uint8)
        contenders = {
            "ours": job.ours,
            "CuPy": job.cupy,
            "a copy of its bytes": functools.partial(cupy.copyto, target, source),
        }
        if torch and job.torch:  # both libraries queue on the default stream
            contenders["torch"] = job.checked_torch(torch)
        yield from _race(job.name, contenders, "launches", is_small)


def _pools(options: Options, is_small: bool) -> Outcomes:
    cuda = require_cuda().cuda
    pools = {"ours": ak.TensorPool("cuda"), "MemoryPool": cuda.MemoryPool()}
    if EMULATED:
        yield Unavailable("MemoryAsyncPool needs a real GPU")
    elif cuda.Device().attributes["MemoryPoolsSupported"]:
        pools["MemoryAsyncPool"] = cuda.MemoryAsyncPool()
    else:
        yield Unavailable("MemoryAsyncPool needs a device with the driver's memory pools")
    generated = [traces.varying_batches(0, steps=4 if is_small else 40)]
    for trace in traces.read_folder(options.traces) if options.traces and not is_small else generated:
        streams = streams_for(trace)
        for pool in pools.values():
            replay(trace, pool.malloc, streams, check=pool is pools["ours"])
        contenders = {name: functools.partial(replay, trace, pool.malloc, streams) for name, pool in pools.items()}
        yield from _race(f"replay {trace.name}", contenders, "mallocs", is_small, calls=2)
        for pool in pools.values():
            pool.free_all_blocks()


def run(options: Options) -> Outcomes:
    if not cuda_available():
        raise Unavailable("needs a CUDA device")
    is_small = options.quick or EMULATED
    yield from _kernels(is_small)
    yield from _pools(options, is_small)
