"""JPEG, random window, antialiased resize to 224, mirror, and normalize to float32 NCHW, on the CPU."""

import contextlib
from collections.abc import Iterator

from benchmarks import loaders, photos
from benchmarks.harness import Options, Result, require


def run(options: Options) -> Iterator[Result]:
    require("nvidia.dali", "torch", "skimage")
    data = (
        contextlib.nullcontext(options.data)
        if options.data
        else photos.generated(64 if options.quick else 1024, 500, 375)
    )
    with data as root:
        job = loaders.Job(root, 224)
        contenders = {"DataLoader": loaders.torch_batches(job)}
        next(contenders["DataLoader"])  # forks its workers before the others have threads
        contenders |= {variant: loaders.dali_batches(job, variant) for variant in loaders.DALI_VARIANTS}
        contenders["ours"] = loaders.arraykit_batches(job)
        loaders.check(job, contenders)
        rates = loaders.rates(contenders, rounds=1 if options.quick else 5, batches=2 if options.quick else 16)
        for batches in contenders.values():
            batches.close()
    best, ours = max(loaders.DALI_VARIANTS, key=rates.__getitem__), rates["ours"]
    name = "training preprocessing"
    yield Result(
        name, "speed over DALI", ours / rates[best], 1.8, detail=f"{ours:.0f} and {rates[best]:.0f} images/s ({best})"
    )
    yield Result(
        name, "speed over DataLoader", ours / rates["DataLoader"], 2.5, detail=f"{rates['DataLoader']:.0f} images/s"
    )
