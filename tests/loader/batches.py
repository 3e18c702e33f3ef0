"""What the loader's tests share."""

import arraykit as ak
from arraykit import transforms as T
from tests.arrays import host

AUGMENT = T.Compose([T.RandomResizedCrop(8), T.RandomHorizontalFlip()])


def loader(data, batch_size=4, transform=AUGMENT, **keywords):
    return ak.Loader(data, transform, batch_size, **{"device": "cpu", "num_threads": 1} | keywords)


def ranks(data, world_size, batch_size, **keywords):
    return [loader(data, batch_size, rank=rank, world_size=world_size, **keywords) for rank in range(world_size)]


def numbers(batch):
    """Of the samples of the fixture ``numbered``."""
    return [int(name[2:4]) for name in batch["name"]]


def order(batches):
    return [number for batch in batches for number in numbers(batch)]


def contents(batches):
    """Each sample's name, label and pixels, so that equal contents are also equal draws."""
    return [
        (name, int(label), host(image).tobytes())
        for batch in batches
        for name, label, image in zip(batch["name"], batch["label"], batch["image"], strict=True)
    ]
