"""What the CUDA kernels do, counted on the emulated device beside the usual CuPy expression. It has no GPU times."""

import itertools
import statistics
import tempfile
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import arraykit as ak
from arraykit import fn, types
from benchmarks.harness import Options, Result, require
from benchmarks.loaders import MEAN, STD

_rng = np.random.default_rng(0)


class _Job(NamedTuple):
    name: str
    ours: Callable[[], Any]
    cupy: Callable[[], Any]
    needed_bytes: int
    """One read of the input and one write of the output."""
    elements: int
    targets: tuple[float, float, int]
    """Traffic, instructions and launches."""
    waits: int = 0
    is_one_call: bool = True


def _counts(call: Callable[[], Any], job: _Job) -> tuple[list[float], Any]:
    import softgpu

    call()
    with softgpu.measure() as measured:
        call()
    traffic = sum(kernel.load_sectors + kernel.store_sectors for kernel in measured.kernels) * 32 / job.needed_bytes
    return [
        traffic,
        sum(kernel.warp_instructions for kernel in measured.kernels) / job.elements,
        len(measured.kernels),
    ], measured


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


def _report(job: _Job) -> Iterator[Result]:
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


def _crop(cupy: Any, count: int, dtype: str) -> _Job:
    images, mirror = (cupy.asarray(_rng.integers(0, 256, (count, 256, 256, 3), np.uint8)), np.arange(count) % 2 == 1)
    mean, std, flags = (cupy.asarray(MEAN, "f4"), cupy.asarray(STD, "f4"), cupy.asarray(mirror)[:, None, None, None])

    def ours() -> Any:
        return ak.crop_mirror_normalize(images, (224, 224), mirror=mirror, mean=MEAN, std=STD, dtype=dtype)

    def idiom() -> Any:
        window = images[:, 16:240, 16:240]
        return (
            ((cupy.where(flags, window[:, :, ::-1], window) - mean) / std)
            .transpose(0, 3, 1, 2)
            .astype(dtype, order="C")
        )

    np.testing.assert_allclose(ours().get(), idiom().get(), atol=3e-3)
    return _Job(
        f"crop, mirror, normalize to {dtype}", ours, idiom, ours().size + ours().nbytes, ours().size, (1.2, 0.4, 1)
    )


def _z_score(cupy: Any, shape: tuple[int, ...], axes: tuple[int, ...]) -> _Job:
    x = cupy.asarray(_rng.standard_normal(shape, np.float32))

    def idiom() -> Any:
        return (x - x.mean(axes, keepdims=True)) / x.std(axes, keepdims=True)

    np.testing.assert_allclose(ak.normalize(x, axes).get(), idiom().get(), atol=1e-4)
    return _Job(
        f"z-score {'x'.join(map(str, shape))}",
        lambda: ak.normalize(x, axes),
        idiom,
        2 * x.nbytes,
        x.size,
        (1.65, 0.5, 2),
    )


def _sparse(cupy: Any, side: int) -> Iterator[_Job]:
    x = cupy.asarray((_rng.random((side, side), np.float32) + 1) * (_rng.random((side, side)) < 0.1))
    packed, mask = ak.sparsify(x), x != 0
    values, needed = x[mask], x.nbytes + packed.nbytes

    def scatter() -> Any:
        dense = cupy.zeros_like(x)
        dense[mask] = values
        return dense

    assert np.array_equal(ak.densify(packed).get(), scatter().get())
    yield _Job("sparsify, 10%", lambda: ak.sparsify(x), lambda: x[x != 0], needed, x.size, (1.75, 0.55, 3), waits=1)
    yield _Job("densify, 10%", lambda: ak.densify(packed), scatter, needed, x.size, (1.2, 0.65, 1))


def _resize(cupy: Any, count: int, folder: Path) -> _Job:
    sides = np.linspace((180, 240), (375, 500), count).astype(int)
    images = [_rng.integers(0, 256, (*shape, 3), np.uint8) for shape in sides]
    for index, image in enumerate(images):
        np.save(folder / f"{index}.npy", image)
    with ak.Pipeline(count, exec_pipelined=False) as pipe:
        x = fn.resize(fn.readers.numpy(folder), resize_width=224, resize_height=224, antialias=False)
        pipe.set_outputs(
            fn.crop_mirror_normalize(
                x, mirror=1, mean=MEAN, std=STD, output_layout=types.NCHW, output_dtype=types.FLOAT
            )
        )
    uploaded, mean, std = ([cupy.asarray(image) for image in images], cupy.asarray(MEAN, "f4"), cupy.asarray(STD, "f4"))

    def along(x: Any, axis: int) -> Any:
        at = ((cupy.arange(224, dtype="f4") + 0.5) * (x.shape[axis] / 224) - 0.5).clip(0, x.shape[axis] - 1)
        low = at.astype("i4").clip(0, x.shape[axis] - 2)
        share = (at - low.astype("f4")).reshape(224, *[1] * (2 - axis))
        return x.take(low, axis) * (1 - share) + x.take(low + 1, axis) * share

    def idiom() -> Any:
        return cupy.stack([((along(along(x, 0), 1)[:, ::-1] - mean) / std).transpose(2, 0, 1) for x in uploaded])

    def ours() -> Any:
        return next(iter(pipe)).outputs[0]

    np.testing.assert_allclose(ours().get(), idiom().get(), atol=0.01)
    needed = sum(image.nbytes for image in images) + ours().nbytes
    return _Job(
        "bilinear resize of unequal images, normalized",
        ours,
        idiom,
        needed,
        ours().size,
        (1.25, 2.2, 1),
        is_one_call=False,
    )


def run(options: Options) -> Iterator[Result]:
    require("softgpu")
    import cupy

    count = 2 if options.quick else 8
    with tempfile.TemporaryDirectory() as folder:
        jobs = [
            _crop(cupy, count, "float32"), _crop(cupy, count, "float16"),
            _z_score(cupy, (count // 4 or 1, 4, 48, 48, 48), (2, 3, 4)), _z_score(cupy, (2, 223, 221, 3), (1, 2)),
            *_sparse(cupy, 128 * count), _resize(cupy, count, Path(folder)),
        ]  # fmt: skip
        for job in jobs:
            yield from _report(job)
    yield from _host_times(cupy, 1 if options.quick else 15)
