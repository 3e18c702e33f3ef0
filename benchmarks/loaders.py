"""Training preprocessing in arraykit, DALI, OpenCV and a DataLoader, as endless iterators of batches."""

import collections
import contextlib
import itertools
import math
import os
import random
import statistics
import tempfile
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

import arraykit as ak
from arraykit import fn, types
from arraykit.formats.jpeg_index import FOLDER_VARIABLE
from benchmarks.harness import THREADS

BATCH = 64
MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
AREA, RATIO = [0.08, 1.0], [0.8, 1.25]


class Job(NamedTuple):
    root: Path
    side: int
    random: bool = True
    """Without it: whole images, in order and not mirrored, which can be compared."""
    decoder: str | None = None
    batch: int = BATCH
    threads: int = THREADS


def normalized(x: Any, mirror: Any) -> Any:
    return fn.crop_mirror_normalize(
        x, mirror=mirror, mean=MEAN, std=STD, output_layout=types.NCHW, output_dtype=types.FLOAT
    )


def arraykit_pipeline(job: Job, **settings: Any) -> ak.Pipeline:
    with ak.Pipeline(job.batch, job.threads, **{"rocal_cpu": True} | settings) as pipe:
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


def indexed_batches(job: Job, folders: Iterable[object]) -> Iterator[Any]:
    """Our batches, each asked for with the next of ``folders`` as the JPEG restart index."""
    with contextlib.closing(arraykit_pipeline(job, seed=1)) as pipe:
        batches = endless(pipe)
        for folder in folders:
            os.environ[FOLDER_VARIABLE] = str(folder)
            yield next(batches)


def first_epoch_batches(job: Job) -> Iterator[Any]:
    """A first epoch that never ends: every batch starts with a new, empty restart index."""
    with tempfile.TemporaryDirectory() as scratch:
        yield from indexed_batches(job, (Path(scratch, str(number)) for number in itertools.count()))


DALI_VARIANTS = ("window decode", "window decode, mirror in resize", "whole decode")


def dali_batches(job: Job, variant: str) -> Iterator[Any]:
    from nvidia import dali

    with dali.Pipeline(job.batch, job.threads, device_id=None, seed=1) as pipe:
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


def random_window(full_width: int, full_height: int) -> tuple[int, int, int, int]:
    """Left, top, width and height, as torchvision draws them."""
    for _ in range(10):
        area = random.uniform(*AREA) * full_width * full_height
        ratio = math.exp(random.uniform(*map(math.log, RATIO)))
        width, height = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if width <= full_width and height <= full_height:
            return random.randint(0, full_width - width), random.randint(0, full_height - height), width, height
    return 0, 0, full_width, full_height


def opencv_batches(job: Job) -> Iterator[np.ndarray]:
    """Threads that each fill whole batches with OpenCV. It does less than the others, as it does not antialias."""
    import cv2

    cv2.setNumThreads(0)
    paths = sorted(str(path) for path in job.root.glob("*/*") if path.is_file())
    gain = 1 / np.float32(STD)[:, None, None]
    bias = -np.float32(MEAN)[:, None, None] * gain

    def make(batch: np.ndarray) -> np.ndarray:
        for sample, path in zip(batch, random.choices(paths, k=job.batch) if job.random else paths, strict=False):
            image = cv2.imread(path, cv2.IMREAD_COLOR_RGB)
            if job.random:
                x, y, width, height = random_window(image.shape[1], image.shape[0])
                image = image[y : y + height, x : x + width]
            image = cv2.resize(image, (job.side, job.side), interpolation=cv2.INTER_LINEAR)
            if job.random and random.random() < 0.5:
                image = cv2.flip(image, 1)
            for channel, plane in enumerate(cv2.split(image)):
                cv2.addWeighted(plane, gain.item(channel), plane, 0, bias.item(channel), sample[channel], cv2.CV_32F)
        return batch

    # Its buffers are reused, so it pays for no fresh pages.
    shape = job.batch, 3, job.side, job.side
    buffers = itertools.cycle([np.zeros(shape, np.float32) for _ in range(job.threads + 2)])
    with ThreadPoolExecutor(job.threads) as threads:
        queue = collections.deque(threads.submit(make, next(buffers)) for _ in range(job.threads))
        while True:
            queue.append(threads.submit(make, next(buffers)))
            yield queue.popleft().result()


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
        if self._job.random:
            x, y, width, height = random_window(image.width, image.height)
            image = image.crop((x, y, x + width, y + height))
        return image.resize((self._job.side, self._job.side), Image.BILINEAR)

    def finished(self, image: Image.Image) -> np.ndarray:
        if self._job.random and random.random() < 0.5:
            image = image.transpose(Image.FLIP_LEFT_RIGHT)
        sample = np.asarray(image).transpose(2, 0, 1).astype(np.float32, order="C")
        sample *= self._gain
        sample += self._bias
        return sample


def torch_endless(samples: Any, size: int = BATCH, workers: int = THREADS, **options: Any) -> Iterator[Any]:
    from torch.utils.data import DataLoader, RandomSampler

    sampler = RandomSampler(samples, num_samples=10**9)  # so that its queue never drains at an epoch's end
    yield from DataLoader(samples, size, sampler=sampler, num_workers=workers, **options)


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
    if "OpenCV" in contenders:  # near Pillow's on average, since it does not antialias
        assert (np.abs(next(opencv_batches(plain))[: len(expected)] - expected) * levels).mean() < 12
    for name, batches in contenders.items():
        batch = as_numpy(next(batches))
        assert (batch.shape, batch.dtype) == (
            (job.batch, 3, job.side, job.side),
            np.float32,
        ) and 0.1 < batch.std() < 3, name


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
