"""Training preprocessing on the CPU in an epoch that makes the JPEG restart index, and in those that have it."""

import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import loaders, photos
from benchmarks.harness import Options, Result, require


def _check(job: loaders.Job, folder: Path) -> None:
    """Whole images against Pillow's; then random windows from the index against those without it."""
    plain = job._replace(random=False)
    samples = loaders.PillowSamples(plain)
    expected = np.stack([samples[index] for index in range(min(len(samples), job.batch, 8))])
    (found,) = loaders.indexed_batches(plain, [folder])
    assert (np.abs(found[: len(expected)] - expected) * np.float32(loaders.STD)[:, None, None]).max() < 1.001
    (indexed,), (unindexed,) = loaders.indexed_batches(job, [folder]), loaders.indexed_batches(job, ["off"])
    assert np.array_equal(indexed, unindexed)


def _race(name: str, job: loaders.Job, rounds: int, batches: int, has_targets: bool) -> Iterator[Result]:
    count = len(photos.jpegs(job.root))
    with tempfile.TemporaryDirectory() as scratch:
        kept = Path(scratch, "kept")
        for _ in loaders.indexed_batches(job, [kept] * -(-count // job.batch)):
            pass
        nbytes = sum(path.stat().st_size for path in kept.glob("*"))
        _check(job, kept)
        contenders = {
            "OpenCV": loaders.opencv_batches(job),
            "first epoch": loaders.first_epoch_batches(job),
            "later epochs": loaders.indexed_batches(job, itertools.repeat(kept)),
        }
        rates = loaders.rates(contenders, rounds=rounds, batches=batches, size=job.batch)
        for source in contenders.values():
            source.close()
    for epochs, target in (("first epoch", 2), ("later epochs", 3)):
        yield Result(
            f"{name}, {epochs}", "speed over a threaded OpenCV loop", rates[epochs] / rates["OpenCV"],
            target if has_targets else None, detail=f"{rates[epochs]:.0f} and {rates['OpenCV']:.0f} images/s",
        )  # fmt: skip
    if nbytes:
        size = sum(path.stat().st_size for path in photos.jpegs(job.root)) / count
        yield Result(
            name, "index bytes a photo", nbytes / count, at_most=2000 if has_targets else None,
            detail=f"{count:,} files of {size / 1000:.0f} KB",
        )  # fmt: skip


def run(options: Options) -> Iterator[Result]:
    require("cv2")
    rounds, batches, few = options.pick((5, 16, 64), quick=(1, 1, 2))
    with photos.chosen(options, *options.pick((1024, 500, 375), quick=(4, 160, 120))) as root:
        job = loaders.Job(root, options.pick(224, quick=16), batch=options.pick(loaders.BATCH, quick=2))
        yield from _race("photos", job, rounds, batches, has_targets=not options.quick)
        job, rounds, batches = job._replace(batch=max(few // 8, 2)), min(rounds, 3), min(batches, 8)
        with photos.saved_again(root, few, 4) as other:
            yield from _race("photos 4 times as wide", job._replace(root=other), rounds, batches, has_targets=False)
        with photos.saved_again(root, few, 1, progressive=True, subsampling=0) as other:
            yield from _race("progressive photos", job._replace(root=other), rounds, 2 * batches, has_targets=False)
