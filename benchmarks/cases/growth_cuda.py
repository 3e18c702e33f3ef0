"""The CUDA kernels and the GPU's pool at ten times the size.

The kernels' growth is in counts, from the emulated device. The pool's is in host time and in bytes, on any device.
"""

import functools
import gc
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import arraykit as ak
from arraykit.device import cuda_available, require_cuda
from benchmarks import cuda_jobs, traces
from benchmarks.cases.pool import replay, streams_for
from benchmarks.growth import ALLOWED
from benchmarks.harness import Options, Result, Unavailable, interleave, require

_TRACES: list[tuple[int, Callable[[int], traces.Trace]]] = [
    (200, lambda steps: traces.varying_batches(0, steps=steps)),
    (200, lambda steps: traces.varying_batches(0, streams=4, steps=steps)),
    (80, lambda steps: traces.concurrent_jobs(0, steps=steps)),
    (30, lambda steps: traces.growing_sequence(0, steps=steps)),
    (4000, lambda steps: traces.random_lifetimes(0, steps=steps)),
    (4000, lambda steps: traces.random_lifetimes(0, steps=steps, most_live=steps // 4, largest=1 << 20)),
]


def _pool(small: traces.Trace, large: traces.Trace, rounds: int) -> Iterator[Result]:
    pools, streams = [ak.TensorPool("cuda"), ak.TensorPool("cuda")], streams_for(large)
    calls = {
        str(len(trace.steps)): functools.partial(replay, trace, pool.malloc, streams)
        for trace, pool in zip((small, large), pools, strict=True)
    }
    short, long = interleave(calls, rounds=rounds).values()
    title = f"pool: {large.name}, {len(large.steps):,} requests over {len(small.steps):,}"
    yield Result(title, "host time", long / short, at_most=ALLOWED, detail=f"{long * 1e3:.0f} and {short * 1e3:.0f} ms")
    less, more = (pool.stats().peak_total_bytes for pool in pools)
    detail = (
        f"{more / 1e6:.0f} and {less / 1e6:.0f} MB; live {large.peak_live / 1e6:.0f} and {small.peak_live / 1e6:.0f}"
    )
    yield Result(title, "peak reserved", more / less, at_most=ALLOWED, detail=detail)


def _jobs(cupy: Any, count: int, folder: Path) -> list[cuda_jobs.Job]:
    return [
        cuda_jobs.crop(cupy, count, "float16"),
        cuda_jobs.z_score(cupy, (1, 4, 24 * count, 48, 48), (2, 3, 4)),
        *cuda_jobs.sparse(cupy, round(256 * count**0.5)),
        cuda_jobs.ragged_resize(cupy, count, folder),
    ]


def _kernel(small: cuda_jobs.Job, large: cuda_jobs.Job) -> Result:
    less, more = (cuda_jobs.counted(job.ours)[0] for job in (small, large))
    ratios = {name: more[name] / less[name] for name in less}
    detail = ", ".join(f"{name} {ratio:.3g}" for name, ratio in ratios.items())
    return Result(
        f"CUDA: {large.name}", "the count that grows most", max(ratios.values()), at_most=ALLOWED, detail=detail
    )


def run(options: Options) -> Iterator[Result]:
    if not cuda_available():
        raise Unavailable("needs a CUDA device")
    for usual, make in options.pick(_TRACES, quick=_TRACES[-1:]):
        steps = options.pick(usual, quick=usual // 100)
        small, large = make(steps), make(10 * steps)
        gc.freeze()  # or only the larger would pay for a full collection
        yield from _pool(small, large, options.pick(5, quick=1))
    require("softgpu")
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        cupy, count = require_cuda(), options.pick(4, quick=1)
        yield from map(_kernel, _jobs(cupy, count, Path(first)), _jobs(cupy, 10 * count, Path(second)))
