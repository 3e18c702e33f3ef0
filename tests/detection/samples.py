"""Annotated images for the tests of ``data.coco`` and the transforms, and a way to read a loader's samples."""

import numpy as np

import arraykit as ak
from arraykit import transforms as T
from arraykit.device import on_host
from tests.datasets import painted, write_coco


def with_keypoints(seed):
    """A ``painted`` image. Its objects have three keypoints each, and a fourth object is a star."""
    data, annotations = painted(seed)
    rng = np.random.default_rng(seed)
    angles = np.arange(10) * np.pi / 5 + rng.uniform(0, 1)
    star = rng.uniform(25, 35, 2) + np.tile([22, 9], 5)[:, None] * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    annotations.append({"category_id": 8, "segmentation": [star.round(2).ravel().tolist()], "iscrowd": 0})
    annotations[-1]["bbox"] = [*star.min(axis=0).round(2), *np.ptp(star, axis=0).round(2)]
    for each in annotations:
        places = (each["bbox"][:2] + rng.uniform(0, 1, (3, 2)) * each["bbox"][2:]).round(2)
        each["keypoints"] = np.column_stack([places, [2, 1, 2]]).ravel().tolist()
    return data, annotations


def coco_of(folder, images, **options):
    return ak.data.coco(*write_coco(folder, images).values(), **options)


def samples_of(data, steps=(), device="cpu", batch_size=4, **options):
    """One epoch, as a dict of host arrays for each sample."""
    loader = ak.Loader(data, T.Compose(list(steps)) if steps else None, batch_size, device=device, **options)
    return [
        {name: _on_host(values[row]) for name, values in batch.items()}
        for batch in loader
        for row in range(len(batch["name"]))
    ]


def _on_host(value):
    return on_host(value) if hasattr(value, "__cuda_array_interface__") else value


def box_of(mask):
    rows, columns = np.nonzero(mask)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
