"""SSD's preprocessing: box-aware window, resize to 300, colour, mirror, normalize, and 8,732 anchors encoded."""

import itertools
import json
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import arraykit as ak
from arraykit import fn
from benchmarks import loaders, photos
from benchmarks.harness import THREADS, Options, Result, require
from benchmarks.loaders import BATCH, MEAN, STD

SIDE, WIDTH, HEIGHT = 300, 640, 480
WINDOW = {
    "scaling": [0.3, 1.0], "aspect_ratio": [0.5, 2.0], "thresholds": [0, 0.1, 0.3, 0.5, 0.7, 0.9], "num_attempts": 1,
}  # fmt: skip
OFFSETS = {"criteria": 0.5, "offset": True, "scale": SIDE, "stds": [0.1, 0.1, 0.2, 0.2]}
COLOURS = {"brightness": [0.875, 1.125], "hue": [-18.0, 18.0], "saturation": [0.5, 1.5]}
DALI_VARIANTS = "uint8", "float32 colours", "float32 resize", "float32 resize that mirrors"


def default_boxes() -> list[float]:
    """SSD300's, as shares of the sides."""
    scales, boxes = [21, 45, 99, 153, 207, 261, 315], []
    for level, (cells, step) in enumerate(zip([38, 19, 10, 5, 3, 1], [8, 16, 32, 64, 100, 300], strict=True)):
        side = scales[level]
        sizes = [(side, side), (math.sqrt(side * scales[level + 1]),) * 2]
        for root in map(math.sqrt, [2, 3] if 1 <= level <= 3 else [2]):
            sizes += [(side * root, side / root), (side / root, side * root)]
        for size, y, x in itertools.product(sizes, range(cells), range(cells)):
            boxes.append([(x + 0.5) * step, (y + 0.5) * step, *size])
    centres, sizes = np.split((np.array(boxes) / SIDE).clip(0, 1), 2, axis=1)
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=1).ravel().tolist()


def annotate(root: Path) -> Path:
    """About seven boxes an image, as COCO has."""
    rng, names = np.random.default_rng(0), sorted(str(path.relative_to(root)) for path in root.glob("*/*"))
    sides = np.array([Image.open(root / name).size for name in names])
    images = [
        {"id": id, "file_name": name, "width": width, "height": height}
        for id, (name, (width, height)) in enumerate(zip(names, sides.tolist(), strict=True))
    ]
    annotations = []
    for image in np.repeat(np.arange(len(names)), rng.geometric(1 / 7.3, len(names))).tolist():
        size = np.exp(rng.uniform(math.log(0.03), math.log(0.8), 2)) * sides[image]
        box = [*rng.uniform(0, sides[image] - size - 1).round(2), *size.round(2)]
        annotations.append({"image_id": image, "category_id": int(rng.integers(1, 81)), "bbox": box})
    categories = [{"id": id, "name": str(id)} for id in range(1, 81)]
    (path := root / "instances.json").write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )
    return path


def ours(annotations: Path, batch: int, random: bool = True) -> Iterator[Any]:
    """Without ``random``: whole images, in order and unchanged, which can be compared."""
    with ak.Pipeline(batch, THREADS, rocal_cpu=True) as pipe:
        files, boxes, labels = fn.readers.coco(annotations, random_shuffle=random)
        start, size, boxes, labels = fn.random_bbox_crop(boxes, labels, **WINDOW if random else {})
        x = fn.resize(fn.decoders.image_slice(files, start, size), resize_width=SIDE, resize_height=SIDE)
        if random:
            colours = {name: fn.uniform(ends) for name, ends in COLOURS.items()}
            x = fn.color_twist(x, contrast=fn.uniform([-30, 30]), **colours)
        x = loaders.normalized(x, fn.random.coin_flip() if random else 1)
        pipe.set_outputs(x, *fn.box_encoder(boxes, labels, anchors=default_boxes(), **OFFSETS))
    while True:
        yield from (each.outputs for each in pipe)


def dali_batches(annotations: Path, batch: int, variant: str, random: bool = True) -> Iterator[Any]:
    from nvidia import dali

    with dali.Pipeline(batch, THREADS, device_id=None, seed=1) as pipe:
        x, boxes, labels = dali.fn.readers.coco(
            file_root=str(annotations.parent), annotations_file=str(annotations), ratio=True, ltrb=True,
            shuffle_after_epoch=random,
        )  # fmt: skip
        start, size, boxes, labels = dali.fn.random_bbox_crop(
            boxes, labels, bbox_layout="xyXY", **WINDOW if random else {}
        )
        x, mirror = dali.fn.decoders.image_slice(x, start, size), dali.fn.random.coin_flip() if random else 1
        boxes = dali.fn.bb_flip(boxes, ltrb=True, horizontal=mirror)
        resizing = {"size": [SIDE, SIDE], "interp_type": dali.types.INTERP_LINEAR, "antialias": True}
        resizing["dtype"] = dali.types.FLOAT if "resize" in variant else dali.types.UINT8
        if "mirrors" not in variant:
            x = dali.fn.resize(x, **resizing)
        else:
            x, mirror = dali.fn.resize_crop_mirror(x, mirror=mirror, **resizing), 0
        if random:
            colours = {name: dali.fn.random.uniform(range=ends) for name, ends in COLOURS.items()}
            dtype = dali.types.UINT8 if variant == "uint8" else dali.types.FLOAT
            x = dali.fn.color_twist(x, dtype=dtype, contrast=dali.fn.random.uniform(range=[0.5, 1.5]), **colours)
        x = dali.fn.crop_mirror_normalize(x, mirror=mirror, mean=MEAN, std=STD, output_layout="CHW")
        pipe.set_outputs(x, *dali.fn.box_encoder(boxes, labels, anchors=default_boxes(), **OFFSETS))
    pipe.build()
    while True:
        yield pipe.run()


def check(annotations: Path, batch: int, contenders: dict[str, Iterator[Any]]) -> None:
    """Without the randomness both give the same; with it, the same form and about as many matches."""
    plain = ours(annotations, batch, False), dali_batches(annotations, batch, DALI_VARIANTS[0], False)
    (images, boxes, labels), theirs = ([loaders.as_numpy(output) for output in next(each)] for each in plain)
    assert abs(images - theirs[0]).mean() * max(STD) < 1 and labels.shape == (batch, 8732)
    # Among anchors that overlap a box equally, rounding picks the one that it claims.
    assert (labels != theirs[2]).sum() < 0.1 * np.count_nonzero(labels)
    assert (abs(boxes - theirs[1]).max(axis=2) > 1e-3).sum() < 0.1 * np.count_nonzero(labels)
    for name, batches in contenders.items():
        drawn = [loaders.as_numpy(output) for output in next(batches)]
        assert [each.shape for each in drawn] == [images.shape, boxes.shape, labels.shape], name
        assert 0.1 < drawn[0].std() < 3 and 0.3 < np.count_nonzero(drawn[2]) / np.count_nonzero(labels) < 3, name


def run(options: Options) -> Iterator[Result]:
    require("nvidia.dali", "skimage")
    batch, variants = options.pick((BATCH, DALI_VARIANTS), quick=(8, DALI_VARIANTS[-1:]))
    count = options.pick(1024, quick=8)
    with photos.chosen(options, count, WIDTH, HEIGHT) as root, tempfile.TemporaryDirectory() as folder:
        annotations = annotate(photos.linked(photos.jpegs(root), count, Path(folder)))
        contenders = {variant: dali_batches(annotations, batch, variant) for variant in variants}
        contenders["ours"] = ours(annotations, batch)
        check(annotations, batch, contenders)
        rates = loaders.rates(contenders, rounds=options.pick(5, quick=1), batches=options.pick(8, quick=1), size=batch)
        for batches in contenders.values():
            batches.close()
    best = max(variants, key=rates.__getitem__)
    detail = f"{rates['ours']:.0f} and {rates[best]:.0f} images/s ({best})"
    yield Result("SSD preprocessing", "speed over DALI", rates["ours"] / rates[best], 1.5, detail=detail)
