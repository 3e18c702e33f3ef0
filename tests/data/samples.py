"""Tiny images whose pixels say which sample they are, and ways to read a data set whole."""

import io

import numpy as np
from PIL import Image

import arraykit as ak


def pixels(number, size=(6, 4)):
    """RGB of shape (height, width, 3). The first pixel's red is ``number``."""
    array = np.random.default_rng(number).integers(0, 256, (size[1], size[0], 3), np.uint8)
    array[0, 0, 0] = number % 256
    return array


def png(array):
    Image.fromarray(array).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def write(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(array).save(path)
    return path


def loader(data, transform=None, batch_size=4, **options):
    return ak.Loader(data, transform, batch_size, **{"device": "cpu", "num_threads": 2} | options)


def columns(batches):
    """Each field of an epoch, as a list with an item for each sample."""
    found = {}
    for batch in loader(batches) if isinstance(batches, ak.data.Dataset) else batches:
        for name, values in batch.items():
            values = values.get() if hasattr(values, "get") else values
            is_flat = isinstance(values, np.ndarray) and values.ndim < 3
            found.setdefault(name, []).extend(values.tolist() if is_flat else values)
    return found


def numbers(images):
    """What ``pixels`` was given for each."""
    return [int(image[0, 0, 0]) for image in images]
