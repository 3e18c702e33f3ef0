"""What ``Loader`` and its transforms cost over the same job written with ``fn``."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import arraykit as ak
from arraykit import fn
from arraykit import transforms as T
from benchmarks import loaders, photos
from benchmarks.harness import THREADS, Options, Result


def _loader(root: Path, side: int, random: bool) -> Iterator[Any]:
    geometry = [T.RandomResizedCrop(side), T.RandomHorizontalFlip()] if random else [T.Resize((side, side))]
    transform = T.Compose([*geometry, T.Normalize(np.divide(loaders.MEAN, 255), np.divide(loaders.STD, 255))])
    loader = ak.Loader(ak.data.folder(root), transform, loaders.BATCH, shuffle=True, device="cpu", num_threads=THREADS)
    while True:
        yield from ((batch["image"], batch["label"], batch["name"]) for batch in loader)


def _pipeline(root: Path, side: int, random: bool) -> Iterator[Any]:
    with ak.Pipeline(loaders.BATCH, THREADS, seed=0, rocal_cpu=True) as pipe:
        x = fn.decoders.image(fn.readers.file(root, global_shuffle=True)[0])
        if random:
            x = fn.random_resized_crop(x, size=side, random_area=(0.08, 1), random_aspect_ratio=(3 / 4, 4 / 3))
        else:
            x = fn.resize(x, resize_width=side, resize_height=side)
        pipe.set_outputs(loaders.normalized(x, fn.random.coin_flip() if random else 0))
    while True:
        yield from ((batch.outputs[0], batch.labels, batch.names) for batch in pipe)


def _check(root: Path, side: int) -> None:
    """Without randomness the pixels are the same. With it, the samples and the form are."""
    for random in (False, True):
        (images, labels, names), theirs = (next(make(root, side, random)) for make in (_loader, _pipeline))
        assert (images.shape, images.dtype, names) == (theirs[0].shape, theirs[0].dtype, theirs[2])
        assert np.array_equal(labels, theirs[1]) and (random or np.allclose(images, theirs[0], atol=1e-4))


def _ratio(root: Path, side: int, rounds: int, batches: int) -> tuple[float, str]:
    _check(root, side)
    contenders = {"Loader": _loader(root, side, True), "fn": _pipeline(root, side, True)}
    rates = loaders.rates(contenders, rounds=rounds, batches=batches)
    return rates["fn"] / rates["Loader"], f"{rates['Loader']:.0f} and {rates['fn']:.0f} images/s"


def run(options: Options) -> Iterator[Result]:
    rounds = options.pick(21, quick=1)
    with photos.chosen(options, options.pick(1024, quick=64), 500, 375) as root:
        ratio, detail = _ratio(root, 224, rounds, options.pick(16, quick=1))
    yield Result("training preprocessing by Loader", "time over fn", ratio, at_most=1.03, detail=detail)
    with photos.generated(options.pick(4096, quick=64), 32, 32) as root:
        ratio, detail = _ratio(root, 32, rounds, options.pick(256, quick=1))
    yield Result("the same, 32x32 JPEGs", "time over fn", ratio, detail=detail)
