"""Shards for tests."""

import numpy as np

import arraykit as ak
from tests.datasets import encoded, write_tar


def picture(index, side=8):
    return np.random.default_rng(index).integers(0, 256, (side, side, 3), np.uint8)


def write_shards(root, count, shards=2, side=8):
    """Sample ``i`` has ``picture(i)`` and the label ``i``. Returns the shards' pattern."""
    for number, part in enumerate(np.array_split(np.arange(count), shards)):
        files = ((i, {"png": encoded(picture(i, side)), "cls": b"%d" % i}) for i in part.tolist())
        write_tar(root / f"{number:02}.tar", {f"{i:05}.{ext}": data for i, own in files for ext, data in own.items()})
    return f"{{00..{shards - 1:02}}}.tar"


def loader(data, batch_size=8, **options):
    return ak.Loader(data, batch_size=batch_size, **{"device": "cpu", "num_threads": 2} | options)


def checked_labels(batches, side=8):
    """Each sample's label, once its image has been checked against that."""
    labels = []
    for batch in batches:
        for image, label in zip(batch["image"], batch["label"].tolist(), strict=True):
            assert np.array_equal(image.transpose(1, 2, 0), picture(label, side))
            labels.append(label)
    return labels
