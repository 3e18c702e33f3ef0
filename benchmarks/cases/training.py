"""JPEG, random window, antialiased resize to 224, mirror, and normalize to float32 NCHW, on the CPU."""

import collections
import itertools
import tempfile
from collections.abc import Iterator

import arraykit as ak
from arraykit import fn
from benchmarks import loaders, photos
from benchmarks.harness import THREADS, Options, Result, require


def _cached(job: loaders.Job) -> ak.Pipeline:
    """After its first epoch."""
    with ak.Pipeline(loaders.BATCH, THREADS, rocal_cpu=True) as pipe:
        x = fn.cache(fn.decoders.image(fn.readers.file(job.root, random_shuffle=True)[0]))
        x = fn.random_resized_crop(x, size=job.side, random_area=loaders.AREA, random_aspect_ratio=loaders.RATIO)
        pipe.set_outputs(loaders.normalized(x, fn.random.coin_flip()))
    collections.deque(pipe, 0)
    return pipe


def run(options: Options) -> Iterator[Result]:
    require("nvidia.dali", "torch", "skimage", "cv2")
    with photos.chosen(options, options.pick(1024, quick=64), 500, 375) as root, tempfile.TemporaryDirectory() as index:
        job, paths = loaders.Job(root, 224), photos.jpegs(root)
        kilobytes = sum(path.stat().st_size for path in paths) / len(paths) / 1000
        contenders = {"DataLoader": loaders.torch_batches(job)}
        next(contenders["DataLoader"])  # forks its workers before the others have threads
        contenders |= {variant: loaders.dali_batches(job, variant) for variant in loaders.DALI_VARIANTS}
        contenders["OpenCV"] = loaders.opencv_batches(job)
        contenders["first epoch"] = loaders.first_epoch_batches(job)
        contenders["later epochs"] = loaders.indexed_batches(job, itertools.repeat(index))
        collections.deque(itertools.islice(contenders["later epochs"], -(-len(paths) // job.batch)), 0)
        contenders["cached"] = loaders.endless(_cached(job))
        loaders.check(job, contenders)
        rates = loaders.rates(contenders, rounds=1 if options.quick else 5, batches=2 if options.quick else 12)
        for batches in contenders.values():
            batches.close()
    dali = max(loaders.DALI_VARIANTS, key=rates.__getitem__)
    peers = (("DALI", dali, 1.8), ("DataLoader", "DataLoader", 2.5), ("a threaded OpenCV loop", "OpenCV", 2.1))
    for epochs, (name, peer, target) in itertools.product(("first epoch", "later epochs"), peers):
        detail = f"{rates[epochs]:.0f} and {rates[peer]:.0f} images/s ({peer}); files of {kilobytes:.0f} KB"
        ratio = rates[epochs] / rates[peer]
        yield Result(f"training preprocessing, {epochs}", f"speed over {name}", ratio, target, detail=detail)
    ratio, detail = rates["cached"] / rates[dali], f"{rates['cached']:.0f} images/s"
    yield Result("the same from fn.cache", "speed over DALI, uncached", ratio, 5, detail=detail)
