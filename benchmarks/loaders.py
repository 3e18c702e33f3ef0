"""Training preprocessing in arraykit, DALI and a DataLoader: each an endless iterator of float32 NCHW batches."""

import itertools
import math
import random
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

import arraykit as ak
from arraykit import fn, types
from benchmarks.harness import THREADS

BATCH = 64
MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
AREA, RATIO = [0.08, 1.0], [0.8, 1.25]


class Job(NamedTuple):
    root: Path
    side: int
    random: bool = True
    """Without it: whole images, in order and not mirrored, which can be compared."""
    decoder: str = "cpu"


def normalized(x: Any, mirror: Any) -> Any:
    return fn.crop_mirror_normalize(
        x, mirror=mirror, mean=MEAN, std=STD, output_layout=types.NCHW, output_dtype=types.FLOAT
    )


def arraykit_pipeline(job: Job, **settings: Any) -> ak.Pipeline:
    with ak.Pipeline(BATCH, THREADS, **{"rocal_cpu": True} | settings) as pipe:
        files, _ = fn.readers.file(file_root=job.root, random_shuffle=job.random)
        x = (
            fn.decoders.image_random_crop(files, random_area=AREA, random_aspect_ratio=RATIO, device=job.decoder)
            if job.random
            else fn.decoders.image(files)
        )
        x = fn.resize(x, resize_width=job.side, resize_height=job.side)
        pipe.set_outputs(normalized(x, fn.random.coin_flip() if job.random else 0))
    return ak.Pipeline.deserialize(pipe.serialize())


def endless(pipe: ak.Pipeline) -> Iterator[Any]:
    while True:
        yield from (batch.outputs[0] for batch in pipe)


def dali_endless(pipe: Any) -> Iterator[Any]:
    pipe.build()
    while True:
        yield pipe.run()[0]


def arraykit_batches(job: Job, **settings: Any) -> Iterator[Any]:
    return endless(arraykit_pipeline(job, **settings))


DALI_VARIANTS = ("window decode", "window decode, mirror in resize", "whole decode")


def dali_batches(job: Job, variant: str) -> Iterator[Any]:
    from nvidia import dali

    with dali.Pipeline(BATCH, THREADS, device_id=None, seed=1) as pipe:
        x, labels = dali.fn.readers.file(file_root=str(job.root), random_shuffle=job.random, initial_fill=BATCH)
        window = {"random_area": AREA, "random_aspect_ratio": RATIO}
        size = {"size": [job.side, job.side], "interp_type": dali.types.INTERP_LINEAR, "antialias": True}
        mirror = dali.fn.random.coin_flip() if job.random else 0
        if job.random and variant == "whole decode":
            x = dali.fn.random_resized_crop(dali.fn.decoders.image(x), **window, **size)
        else:
            x = dali.fn.decoders.image_random_crop(x, **window) if job.random else dali.fn.decoders.image(x)
            if variant == "window decode":
                x = dali.fn.resize(x, **size)
            else:
                x, mirror = dali.fn.resize_crop_mirror(x, mirror=mirror, **size), 0
        pipe.set_outputs(
            dali.fn.crop_mirror_normalize(x, mirror=mirror, mean=MEAN, std=STD, output_layout="CHW"), labels
        )
    return dali_endless(pipe)


class PillowSamples:
    """What torchvision's transforms do, with the conversion and normalization in place."""

    def __init__(self, job: Job) -> None:
        self._job, self.paths = job, sorted(path for path in job.root.glob("*/*") if path.is_file())
        self._gain = 1 / np.float32(STD)[:, None, None]
        self._bias = -np.float32(MEAN)[:, None, None] * self._gain

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> np.ndarray:
        image = Image.open(self.paths[index])
        return self.finished(self.resized(image if image.mode == "RGB" else image.convert("RGB")))

    def resized(self, image: Image.Image) -> Image.Image:
        for _ in range(10 if self._job.random else 0):
            area, ratio = (
                random.uniform(*AREA) * image.width * image.height,
                math.exp(random.uniform(*map(math.log, RATIO))),
            )
            width, height = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if width <= image.width and height <= image.height:
                x, y = random.randint(0, image.width - width), random.randint(0, image.height - height)
                image = image.crop((x, y, x + width, y + height))
                break
        return image.resize((self._job.side, self._job.side), Image.BILINEAR)

    def finished(self, image: Image.Image) -> np.ndarray:
        if self._job.random and random.random() < 0.5:
            image = image.transpose(Image.FLIP_LEFT_RIGHT)
        sample = np.asarray(image).transpose(2, 0, 1).astype(np.float32, order="C")
        sample *= self._gain
        sample += self._bias
        return sample


def torch_endless(samples: Any, size: int = BATCH, **options: Any) -> Iterator[Any]:
    from torch.utils.data import DataLoader, RandomSampler

    sampler = RandomSampler(samples, num_samples=10**9)  # so that its queue never drains at an epoch's end
    yield from DataLoader(samples, size, sampler=sampler, num_workers=THREADS, **options)


def torch_batches(job: Job) -> Iterator[Any]:
    return torch_endless(PillowSamples(job))


def as_numpy(batch: Any) -> np.ndarray:
    return np.array(batch.as_tensor()) if hasattr(batch, "as_tensor") else np.asarray(batch)


def check(job: Job, contenders: dict[str, Iterator[Any]]) -> None:
    """Ours and DALI's pixels against Pillow's, without the randomness; with it, the form and the spread."""
    plain = job._replace(random=False)
    samples, levels = PillowSamples(plain), np.float32(STD)[:, None, None]
    expected = np.stack([samples[index] for index in range(min(len(samples), 16))])
    ours, theirs = (
        as_numpy(next(b))[: len(expected)] for b in (arraykit_batches(plain), dali_batches(plain, DALI_VARIANTS[0]))
    )
    assert (np.abs(ours - expected) * levels).max() < 1.001 and (np.abs(theirs - expected) * levels).mean() < 1
    for name, batches in contenders.items():
        batch = as_numpy(next(batches))
        assert (batch.shape, batch.dtype) == ((BATCH, 3, job.side, job.side), np.float32) and 0.1 < batch.std() < 3, (
            name
        )


def rates(contenders: dict[str, Iterator[Any]], *, rounds: int, batches: int, size: int = BATCH) -> dict[str, float]:
    """Median samples a second. A turn starts once the others' queues are full, and is timed once its own is empty."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _, (name, source) in itertools.product(range(rounds), contenders.items()):
        start = time.perf_counter()
        for _ in range(6):
            next(source)
        filled, start = time.perf_counter() - start, time.perf_counter()
        for _ in range(batches):
            next(source)
        seconds[name].append(time.perf_counter() - start)
        time.sleep(max(filled, 5 * seconds[name][-1] / batches))
    return {name: batches * size / statistics.median(times) for name, times in seconds.items()}
