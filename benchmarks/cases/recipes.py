"""Published training recipes, from JPEG files to batches, beside torchvision v2 on uint8 tensors in a DataLoader.

A recipe is a function that is given ``arraykit.transforms`` or torchvision's ``v2``, so both run the same text.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import arraykit as ak
from arraykit import transforms
from benchmarks import instances, loaders, photos
from benchmarks.harness import THREADS, Options, Result, require

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
CLASSES = 1000


class TensorPhotos:
    """A data set for a DataLoader: each photo as a uint8 tensor after ``transform``, and its label."""

    def __init__(self, root: Path, transform: Callable[[Any], Any]) -> None:
        self._paths, self._transform = photos.jpegs(root), transform
        self._labels = np.unique([path.parent.name for path in self._paths], return_inverse=True)[1].tolist()

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        from torchvision.io import decode_image

        return self._transform(decode_image(str(self._paths[index]), "RGB")), self._labels[index]


def _endless(data: Any, transform: Any, batch_size: int) -> Iterator[Any]:
    loader = ak.Loader(
        data, transform, batch_size, shuffle=True, drop_last=True, device="cpu", to="torch", num_threads=THREADS
    )
    while True:
        yield from loader


def race(
    options: Options, job: str, at_least: float, batch_size: int, ours: tuple[Any, Any], theirs: tuple[Any, Any],
    check: Callable[[Any], None],
) -> Result:  # fmt: skip
    """Our speed over torchvision's.

    Args:
        ours: A data set and its transform.
        theirs: A data set for a DataLoader, and the function that makes a batch of its samples.
        check: Raises if a batch of either is wrong.
    """
    batch_size = options.pick(batch_size, quick=4)
    contenders = {
        "torchvision": loaders.torch_endless(theirs[0], batch_size, collate_fn=theirs[1]),  # first, as it forks
        "arraykit": _endless(*ours, batch_size),
    }
    with contextlib.ExitStack() as stack:
        for batches in contenders.values():
            stack.callback(batches.close)
            for batch in itertools.islice(batches, 2):
                check(batch)
        rounds, count = options.pick((5, 16), quick=(1, 1))
        rates = loaders.rates(contenders, rounds=rounds, batches=count, size=batch_size)
    detail = f"{rates['arraykit']:.0f} and {rates['torchvision']:.0f} images/s"
    return Result(job, "speed over torchvision", rates["arraykit"] / rates["torchvision"], at_least, detail=detail)


def classification(options: Options, root: Path) -> Result:
    """torchvision's reference recipe. It mixes as it collates, in the workers."""
    import torch
    from torchvision.transforms import v2

    def steps(module: Any) -> list[Any]:
        return [
            module.RandomResizedCrop(224), module.RandomHorizontalFlip(),
            module.TrivialAugmentWide(interpolation=v2.InterpolationMode.BILINEAR),
            module.ToDtype(torch.float32, scale=True), module.Normalize(MEAN, STD), module.RandomErasing(0.1),
        ]  # fmt: skip

    def mix(module: Any) -> Any:
        return module.RandomChoice([module.MixUp(alpha=0.2, num_classes=CLASSES), module.CutMix(num_classes=CLASSES)])

    def collate(samples: list[Any]) -> dict[str, Any]:
        return dict(zip(("image", "label"), their_mix(*torch.utils.data.default_collate(samples)), strict=True))

    def check(batch: dict[str, Any]) -> None:
        images, labels = batch["image"], batch["label"]
        assert images.shape[1:] == (3, 224, 224) and images.dtype == torch.float32 and 0.3 < images.std() < 2
        assert labels.shape == (len(images), CLASSES) and (labels.sum(1) - 1).abs().max() < 1e-5

    their_mix = mix(v2)
    ours = ak.data.folder(root), transforms.Compose([*steps(transforms), mix(transforms)])
    theirs = TensorPhotos(root, v2.Compose(steps(v2))), collate
    return race(options, "the reference classification recipe", 3, 64, ours, theirs, check)


def dino_views(module: Any, float32: Any) -> list[Any]:
    """DINO's two large and eight small views, with torchvision's blur in place of Pillow's, as DINOv2 has it."""

    def view(size: int, scale: tuple[float, float], blur: float, *more: Any) -> Any:
        return module.Compose([
            module.RandomResizedCrop(size, scale, interpolation="bicubic"), module.RandomHorizontalFlip(),
            module.RandomApply([module.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8), module.RandomGrayscale(0.2),
            module.RandomApply([module.GaussianBlur(9, (0.1, 2.0))], blur), *more,
            module.ToDtype(float32, scale=True), module.Normalize(MEAN, STD),
        ])  # fmt: skip

    large = [view(224, (0.4, 1.0), 1.0), view(224, (0.4, 1.0), 0.1, module.RandomSolarize(128, 0.2))]
    return [*large, *[view(96, (0.05, 0.4), 0.5)] * 8]


def dino(options: Options, root: Path) -> Result:
    """Both decode each photo once."""
    import torch
    from torchvision.transforms import v2

    def collate(samples: list[Any]) -> dict[str, Any]:
        return dict(zip(("image", "label"), torch.utils.data.default_collate(samples), strict=True))

    def check(batch: dict[str, Any]) -> None:
        views = batch["image"]
        assert [view.shape[1:] for view in views] == [(3, 224, 224)] * 2 + [(3, 96, 96)] * 8
        assert all(view.dtype == torch.float32 and 0.2 < view.std() < 2 for view in views)
        assert not torch.equal(views[2], views[3])

    their_views = dino_views(v2, torch.float32)
    ours = ak.data.folder(root), transforms.Views(*dino_views(transforms, torch.float32))
    theirs = TensorPhotos(root, lambda image: [view(image) for view in their_views]), collate
    return race(options, "DINO's ten views", 6, 32, ours, theirs, check)


def _with_masks(options: Options, root: Path, job: str, steps: Callable[[Any], list[Any]]) -> Result:
    """From a COCO file of polygons, which pycocotools draws for torchvision."""
    require("pycocotools")
    from torchvision.transforms import v2

    with instances.annotated(root) as (data, path):
        instances.check_alike(data, path)
        ours = data, instances.composed(transforms, steps(transforms))
        theirs = instances.TensorCoco(path, instances.composed(v2, steps(v2))), instances.collate
        return race(options, job, 2.5, 16, ours, theirs, instances.check)


def detection(options: Options, root: Path) -> Result:
    return _with_masks(options, root, "detection with masks: zoom out and IoU crop", instances.zoom_and_crop)


def large_scale_jitter(options: Options, root: Path) -> Result:
    return _with_masks(options, root, "detection with masks: large-scale jitter", instances.scale_jitter)


RECIPES = [classification, dino, detection, large_scale_jitter]


def run(options: Options) -> Iterator[Result]:
    require("torch", "torchvision")
    with photos.chosen(options, options.pick(1024, quick=8), 500, 375) as root:
        for recipe in RECIPES:
            yield recipe(options, root)
