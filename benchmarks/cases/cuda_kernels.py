"""What the CUDA kernels do, counted on the emulated device beside the usual CuPy expression. It has no GPU times."""

import itertools
import statistics
import tempfile
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import arraykit as ak
from benchmarks import cuda_jobs
from benchmarks.cuda_jobs import Job
from benchmarks.harness import Options, Result, require
from benchmarks.loaders import MEAN, STD


def _counts(call: Callable[[], Any], job: Job) -> tuple[list[float], Any]:
    totals, measured = cuda_jobs.counted(call)
    return [totals["traffic"] / job.needed_bytes, totals["instructions"] / job.elements, totals["launches"]], measured


def _host_times(cupy: Any, rounds: int) -> Iterator[Result]:
    """To queue a call, in a steady stream of them. That does not depend on the size, so the arrays are small."""
    import softgpu

    images, volumes = cupy.zeros((8, 16, 16, 3), np.uint8), cupy.zeros((2, 40_000), np.float32)
    packed, mirror = ak.sparsify(cupy.ones(5000, np.float32)), np.arange(8) % 2 == 1
    calls = {
        "crop, mirror, normalize": lambda: ak.crop_mirror_normalize(images, (8, 8), mean=MEAN, std=STD),
        "the same, mirrored by sample": lambda: ak.crop_mirror_normalize(
            images, (8, 8), mirror=mirror, mean=MEAN, std=STD
        ),
        "resize": lambda: ak.resize(images, (8, 8)),
        "z-score": lambda: ak.normalize(volumes, 1),
        "densify": lambda: ak.densify(packed),
        "add": lambda: volumes + volumes,
    }
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _, (name, call) in itertools.product(range(rounds), calls.items()):
        timeit.timeit(call, number=10)  # running the kernels emptied the host's caches
        seconds[name].append(timeit.timeit(call, number=30) / 30)
        softgpu.finish()
    detail = f"CuPy's x + x takes {statistics.median(seconds.pop('add')) * 1e6:.1f}"
    for name, times in seconds.items():
        yield Result(name, "host microseconds", statistics.median(times) * 1e6, at_most=50, detail=detail)


def _report(job: Job) -> Iterator[Result]:
    (ours, measured), (theirs, _) = _counts(job.ours, job), _counts(job.cupy, job)
    for measure, value, target, other in zip(
        ("traffic", "warp instructions an element", "launches"), ours, job.targets, theirs, strict=True
    ):
        yield Result(job.name, measure, value, at_most=target, detail=f"CuPy {other:.3g}")
    yield Result(job.name, "registers", max(kernel.registers for kernel in measured.kernels), at_most=64)
    yield Result(job.name, "local bytes", max(kernel.local_bytes for kernel in measured.kernels), at_most=0)
    if job.is_one_call:
        waits = sum(measured.counters[kind] for kind in ("stream_waits", "device_waits", "event_waits"))
        yield Result(job.name, "host waits", waits, at_most=job.waits)


def run(options: Options) -> Iterator[Result]:
    require("softgpu")
    import cupy

    count = 2 if options.quick else 8
    with tempfile.TemporaryDirectory() as folder:
        jobs = [
            cuda_jobs.crop(cupy, count, "float32"), cuda_jobs.crop(cupy, count, "float16"),
            cuda_jobs.z_score(cupy, (count // 4 or 1, 4, 48, 48, 48), (2, 3, 4)),
            cuda_jobs.z_score(cupy, (2, 223, 221, 3), (1, 2)),
            *cuda_jobs.sparse(cupy, 128 * count), cuda_jobs.ragged_resize(cupy, count, Path(folder)),
        ]  # fmt: skip
        for job in jobs:
            yield from _report(job)
    yield from _host_times(cupy, 1 if options.quick else 15)
