"""Training preprocessing with JPEGs decoded on the GPU: its cost to the host, the bus and the GPU, and its rate.

The emulated device gives the host's time, the bytes and the instructions. Only a real GPU gives rates; the emulated one
has no nvJPEG either, so there the peers run a batch each, and torchvision decodes on the CPU.
"""

import contextlib
import importlib
import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy as np

from arraykit.device import cuda_available, require_cuda
from arraykit.formats.jpeg_index import FOLDER_VARIABLE
from arraykit.kernels.cpu.threads import available_cpus
from arraykit.pipeline.engine.cuda import CudaTarget
from benchmarks import loaders, photos
from benchmarks.harness import EMULATED, Options, Result, Unavailable, cuda_torch, installed

Outcomes = Iterator[Result | Unavailable]

_BATCH = 256
_COUNTED = 64  # images whose instructions the emulated device counts, which takes it a tenth of a second each


@contextlib.contextmanager
def _host_clock() -> Iterator[Callable[[], float]]:
    """Gives the process's CPU seconds. The emulated device works on the CPU, so it gets no launch and no time."""
    if not EMULATED:
        yield time.process_time
        return
    device_seconds, completed = [0.0], CudaTarget._completed

    @contextlib.contextmanager
    def timed(target: CudaTarget) -> Iterator[None]:
        with completed(target):
            yield
            start = time.thread_time()
        device_seconds[0] += time.thread_time() - start

    no_launch = mock.patch("arraykit.kernels.cuda.compile.Kernel.__call__", lambda *_: lambda *_: None)
    with no_launch, mock.patch.object(CudaTarget, "_completed", timed):
        yield lambda: time.process_time() - device_seconds[0]


def host_microseconds(job: loaders.Job, rounds: int) -> tuple[float, float]:
    """Median CPU time a sample, in an epoch that finds no index and in the next one."""
    pipe, times = loaders.arraykit_pipeline(job._replace(threads=1), rocal_cpu=False, exec_async=False), []
    with contextlib.closing(pipe), _host_clock() as clock:

        def epoch() -> float:
            start = clock()
            count = sum(map(len, pipe))
            return (clock() - start) * 1e6 / count

        epoch()
        for _ in range(rounds):
            with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, {FOLDER_VARIABLE: folder}):
                times.append((epoch(), epoch()))
    first, later = map(statistics.median, zip(*times, strict=True))
    return first, later


def _costs(name: str, job: loaders.Job, rounds: int, has_targets: bool) -> Outcomes:
    def result(measure: str, value: float, target: float, detail: str = "") -> Result:
        return Result(name, measure, value, at_most=target if has_targets else None, detail=detail)

    first, later = host_microseconds(job, rounds)
    on_host = host_microseconds(job._replace(decoder="cpu"), 1)
    yield result("host us a sample, first epoch", first, 450, f"{on_host[0]:.0f} if the host decodes")
    yield result("host us a sample, later epochs", later, 60, f"{on_host[1]:.0f} if the host decodes")
    if not EMULATED:
        return
    counted = job._replace(batch=min(job.batch, _COUNTED))
    pipe = loaders.arraykit_pipeline(counted, rocal_cpu=False, exec_async=False, seed=1)
    with contextlib.closing(pipe), importlib.import_module("softgpu").measure() as measured:
        names = next(iter(pipe)).names
    file_bytes, uploaded = sum((job.root / each).stat().st_size for each in names), measured.counters["h2d_bytes"]
    sizes = f"{uploaded / len(names) / 1e3:.0f} of {file_bytes / len(names) / 1e3:.0f} KB"
    yield result("bytes uploaded over the files' bytes", uploaded / file_bytes, 0.8, sizes)
    counts = [launch.warp_instructions / len(names) for launch in measured.kernels]
    yield result("warp instructions an image", sum(counts), 1e6, " + ".join(f"{count:,.0f}" for count in counts))
    yield result("launches a batch", len(counts) + measured.counters["memsets"], 5)


def _dali(job: loaders.Job, device: str) -> Iterator[Any]:
    """It decodes on ``device``, and does the rest on the GPU."""
    from nvidia import dali

    with dali.Pipeline(job.batch, job.threads, require_cuda().cuda.Device().id, seed=1) as pipe:
        x, _ = dali.fn.readers.file(file_root=str(job.root), random_shuffle=True, initial_fill=job.batch)
        x = dali.fn.decoders.image_random_crop(
            x, device=device, random_area=loaders.AREA, random_aspect_ratio=loaders.RATIO
        )
        x, mirror = dali.fn.resize(x.gpu(), size=[job.side] * 2), dali.fn.random.coin_flip()
        pipe.set_outputs(
            dali.fn.crop_mirror_normalize(x, mirror=mirror, mean=loaders.MEAN, std=loaders.STD, output_layout="CHW")
        )
    return loaders.dali_endless(pipe)


def _torchvision(job: loaders.Job, decoder: str) -> Iterator[Any]:
    """It decodes a whole batch in one call on ``decoder``, which is its fastest way, and does the rest on the GPU."""
    import torch
    from torchvision import io
    from torchvision.transforms import v2

    size, paths = [job.side] * 2, photos.jpegs(job.root)
    resize = v2.RandomResizedCrop(size, loaders.AREA, loaders.RATIO) if job.random else v2.Resize(size)
    mean, std = (torch.tensor(values).cuda()[:, None, None] for values in (loaders.MEAN, loaders.STD))
    while True:
        chosen = random.choices(paths, k=job.batch) if job.random else paths[: job.batch]
        images = io.decode_jpeg([io.read_file(str(path)) for path in chosen], io.ImageReadMode.RGB, decoder)
        images = [resize(image.cuda()) for image in images]
        images = [image.flip(2) if job.random and random.random() < 0.5 else image for image in images]
        yield (torch.stack(images) - mean).div_(std)


def _levels_apart(found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    return abs(found - expected[: len(found)]) * np.float32(loaders.STD)[:, None, None]


def _peers(job: loaders.Job, expected: np.ndarray) -> dict[str, Iterator[Any]]:
    peers = {}
    if cuda_torch():
        pinned = loaders.torch_endless(loaders.PillowSamples(job), job.batch, job.threads, pin_memory=True)
        peers["DataLoader"] = (batch.cuda(non_blocking=True) for batch in pinned)
    if cuda_torch() and installed("torchvision"):
        decoder = "cpu" if EMULATED else "cuda"
        theirs = next(_torchvision(job._replace(random=False, batch=len(expected)), decoder)).cpu().numpy()
        assert _levels_apart(theirs, expected).mean() < 5  # nvJPEG upsamples colour otherwise
        peers["torchvision"] = _torchvision(job, decoder)
    if installed("nvidia.dali") and not EMULATED:
        peers |= {"DALI": _dali(job, "mixed"), "DALI decoding on the CPU": _dali(job, "cpu")}
    return peers


def rate(batches: Iterator[Any], size: int, seconds: float) -> float:
    """Images a second, once the batches that were made ahead have been taken."""
    synchronize = require_cuda().cuda.runtime.deviceSynchronize
    start = time.perf_counter()
    for taken, _ in enumerate(batches):
        if taken >= 8 and time.perf_counter() - start > seconds / 2:
            break
    synchronize()
    start, taken = time.perf_counter(), 0
    while taken < 4 or time.perf_counter() - start < seconds:
        next(batches)
        taken += 1
    synchronize()
    return taken * size / (time.perf_counter() - start)


def _race(job: loaders.Job, is_small: bool) -> Outcomes:
    plain = job._replace(random=False, batch=8)
    ours, expected = (next(loaders.arraykit_batches(plain, rocal_cpu=on_cpu)) for on_cpu in (False, True))
    assert _levels_apart(ours.get(), expected).max() < 1.001
    if not (cuda_torch() and installed("torchvision")):
        yield Unavailable("the DataLoader and torchvision's GPU decoding need torchvision, with a CUDA build of torch")
    if EMULATED:
        yield Unavailable("a rate, ours, DALI's or that of torchvision's nvJPEG, needs a real GPU")
    elif not installed("nvidia.dali"):
        yield Unavailable("DALI's GPU pipeline needs nvidia.dali")
    cpus = available_cpus()
    for threads in [2] if is_small else sorted({min(each, cpus) for each in (1, 2, 4, 8, 16)}):
        for size in [job.batch] if is_small else (32, 64, 256):
            each = job._replace(threads=threads, batch=size)
            sources = _peers(each, expected) if size == job.batch else {}
            for name, decoder in (("our decoding on the host", "cpu"), ("ours", None)):
                sources[name] = loaders.arraykit_batches(each._replace(decoder=decoder), rocal_cpu=False)
            if EMULATED:
                assert all(next(batches).shape == (size, 3, job.side, job.side) for batches in sources.values())
            else:
                rates = {name: rate(batches, size, 0.1 if is_small else 1) for name, batches in sources.items()}
                title, own = f"{threads} threads, batches of {size}", rates.pop("ours")
                yield Result(title, "images/s", own)
                for peer, theirs in rates.items():
                    yield Result(title, f"speed over {peer}", own / theirs, detail=f"{theirs:,.0f} images/s")
            for batches in sources.values():
                batches.close()


def run(options: Options) -> Outcomes:
    if not cuda_available():
        raise Unavailable("needs a CUDA device")
    rounds, few = options.pick((5, 16), quick=(1, 2))
    with photos.chosen(options, *options.pick((1024, 500, 375), quick=(8, 48, 40))) as root:
        job = loaders.Job(root, options.pick(224, quick=16), batch=options.pick(_BATCH, quick=8))
        yield from _costs("photos", job, rounds, has_targets=not options.quick)
        with photos.saved_again(root, 4 * few, 1, progressive=True, subsampling=0) as other:
            yield from _costs("progressive photos", job._replace(root=other, batch=4 * few), 1, has_targets=False)
        with photos.saved_again(root, few, 4) as other:
            yield from _costs("photos 4 times as wide", job._replace(root=other, batch=few), rounds, has_targets=False)
        yield from _race(job._replace(batch=8) if EMULATED else job, options.quick or EMULATED)
