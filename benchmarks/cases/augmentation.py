"""Decoded images to a training batch on the CPU: window, resize, an augmentation, flip and normalize."""

import collections
import itertools
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

import arraykit as ak
from arraykit import fn
from benchmarks import loaders, photos
from benchmarks.harness import THREADS, Options, Result, require
from benchmarks.loaders import AREA, BATCH, MEAN, RATIO, STD, Job, PillowSamples


def twist(x: Any) -> Any:
    factor = [0.8, 1.2]
    return fn.color_twist(
        x,
        brightness=fn.uniform(factor),
        contrast=fn.uniform([-20, 20]),
        hue=fn.uniform([-18, 18]),
        saturation=fn.uniform(factor),
    )


def pipeline(job: Job, augment: Callable[[Any], Any], **settings: Any) -> ak.Pipeline:
    with ak.Pipeline(BATCH, THREADS, **{"rocal_cpu": True} | settings) as pipe:
        x = fn.cache(fn.decoders.image(fn.readers.file(job.root, random_shuffle=True)[0]))
        x = augment(fn.random_resized_crop(x, size=job.side, random_area=AREA, random_aspect_ratio=RATIO))
        pipe.set_outputs(loaders.normalized(fn.flip(x, horizontal=fn.random.coin_flip()), 0))
    return pipe


def _ours(job: Job, augment: Callable[[Any], Any]) -> Iterator[Any]:
    collections.deque(pipe := pipeline(job, augment), 0)
    return loaders.endless(pipe)


def _dali(job: Job, images: list[np.ndarray]) -> Iterator[Any]:
    """Its input is fed without a copy."""
    from nvidia import dali

    with dali.Pipeline(BATCH, THREADS, device_id=None, seed=1) as pipe:
        x = dali.fn.external_source(lambda: random.choices(images, k=BATCH), no_copy=True, layout="HWC")
        x = dali.fn.random_resized_crop(x, size=job.side, random_area=AREA, random_aspect_ratio=RATIO)
        factors = {name: dali.fn.random.uniform(range=[0.8, 1.2]) for name in ("brightness", "contrast", "saturation")}
        x = dali.fn.color_twist(x, hue=dali.fn.random.uniform(range=[-18, 18]), **factors)
        mirror = dali.fn.random.coin_flip()
        pipe.set_outputs(dali.fn.crop_mirror_normalize(x, mirror=mirror, mean=MEAN, std=STD, output_layout="CHW"))
    return loaders.dali_endless(pipe)


def _affine(image: Image.Image, *matrix: float) -> Image.Image:
    return image.transform(image.size, Image.AFFINE, matrix)


# torchvision's RandAugment at magnitude 9, as it runs on Pillow images. Each takes the image and a sign.
_OPERATIONS: list[Callable[[Image.Image, int], Image.Image]] = [
    lambda x, _: x,
    lambda x, sign: _affine(x, 1, 0.09 * sign, 0, 0, 1, 0),
    lambda x, sign: _affine(x, 1, 0, 0, 0.09 * sign, 1, 0),
    lambda x, sign: _affine(x, 1, 0, 30 * sign, 0, 1, 0),
    lambda x, sign: _affine(x, 1, 0, 0, 0, 1, 30 * sign),
    lambda x, sign: x.rotate(9 * sign),
    *(
        lambda x, sign, kind=kind: kind(x).enhance(1 + 0.27 * sign)
        for kind in (ImageEnhance.Brightness, ImageEnhance.Color, ImageEnhance.Contrast, ImageEnhance.Sharpness)
    ),
    lambda x, _: ImageOps.posterize(x, 7),
    lambda x, _: ImageOps.solarize(x, 179),
    lambda x, _: ImageOps.autocontrast(x),
    lambda x, _: ImageOps.equalize(x),
]


class _RandAugmented(PillowSamples):
    def __init__(self, job: Job, images: list[Image.Image]) -> None:
        super().__init__(job)
        self._images = images

    def __getitem__(self, index: int) -> np.ndarray:
        image = self.resized(self._images[index])
        for operation in random.choices(_OPERATIONS, k=2):
            image = operation(image, random.choice((-1, 1)))
        return self.finished(image)


def run(options: Options) -> Iterator[Result]:
    require("nvidia.dali", "torch", "skimage")
    with photos.chosen(options, options.pick(256, quick=16), 500, 375) as root:
        job = Job(root, 224)
        images = [Image.open(path).convert("RGB") for path in PillowSamples(job).paths]
        contenders = {"Pillow": loaders.torch_endless(_RandAugmented(job, images))}
        next(contenders["Pillow"])  # forks its workers before the others have threads
        contenders["DALI"] = _dali(job, [np.asarray(image) for image in images])
        contenders |= {"color_twist": _ours(job, twist), "rand_augment": _ours(job, fn.rand_augment)}
        for name, batches in contenders.items():
            seen = np.concatenate([loaders.as_numpy(batch) for batch in itertools.islice(batches, 2)])
            assert (seen.shape[1:], seen.dtype) == ((3, 224, 224), np.float32) and 0.5 < seen.std() < 2, name
        rates = loaders.rates(contenders, rounds=1 if options.quick else 5, batches=2 if options.quick else 16)
        for batches in contenders.values():
            batches.close()
        for ours, peer in (("color_twist", "DALI"), ("rand_augment", "Pillow")):
            detail = f"{rates[ours]:.0f} and {rates[peer]:.0f} images/s"
            yield Result(
                f"decoded images with {ours}", f"speed over {peer}", rates[ours] / rates[peer], 3, detail=detail
            )
