"""Small data sets and pipelines for tests."""

import itertools
from importlib import resources

import numpy as np
from PIL import Image, ImageOps

import arraykit as ak
from arraykit import fn, types
from tests.arrays import assert_same_bytes, host

MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
FLOAT_NCHW = {"output_layout": types.NCHW, "output_dtype": types.FLOAT}


def photo(width, height, seed=0):
    """A piece of a real photo."""
    x, y = np.random.default_rng(seed).integers(0, 250, 2)
    whole = Image.open(str(resources.files("skimage") / "data" / "astronaut.png"))
    return whole.resize((width, height), box=(x, y, x + 260, y + 200))


def write_photos(root, count):
    """JPEGs of unequal sizes, dealt to the classes a, b and c."""
    for index in range(count):
        (folder := root / "abc"[index % 3]).mkdir(parents=True, exist_ok=True)
        photo(40 + 7 * (index % 5), 36 + 9 * (index % 4), index).save(folder / f"{index:02}.jpg", quality=90)
    return root


def pillow(path, mode="RGB"):
    return np.asarray(ImageOps.exif_transpose(Image.open(path)).convert(mode))


def pipeline(device, graph, batch_size=4, **settings):
    """``graph()`` gives the outputs."""
    return ak.pipeline_def(graph)(batch_size=batch_size, rocal_cpu=device == "cpu", **{"num_threads": 2} | settings)


def training(device, root, batch_size=4, *, reader=(), **settings):
    def graph():
        files, _ = fn.readers.file(file_root=root, **{"random_shuffle": True, **dict(reader)})
        x = fn.resize(fn.decoders.image_random_crop(files), resize_width=24, resize_height=20)
        return fn.crop_mirror_normalize(
            x, crop=(16, 20), mirror=fn.random.coin_flip(), mean=MEAN, std=STD, **FLOAT_NCHW
        )

    return pipeline(device, graph, batch_size, **settings)


def decoding(device, root, batch_size=4, *, reader=(), decoder=(), **settings):
    def graph():
        return fn.decoders.image(fn.readers.file(file_root=root, **dict(reader))[0], **dict(decoder))

    return pipeline(device, graph, batch_size, **settings)


def samples(batches, output=0):
    """Each real sample's name, and its array without the padding."""
    return [
        (name, host(array)[tuple(slice(side) for side in shape)])
        for batch in batches
        for name, array, shape in zip(
            batch.names[: len(batch) - batch.padding], batch.outputs[output], batch.shapes[output], strict=False
        )
    ]


def take(pipe, count):
    """Across epochs."""
    return list(itertools.islice((batch for _ in itertools.count() for batch in pipe), count))


def assert_same_batches(actual, expected):
    assert [(batch.names, batch.padding) for batch in actual] == [(batch.names, batch.padding) for batch in expected]
    for ours, theirs in zip(actual, expected, strict=True):
        for a, b in zip((*ours.outputs, ours.labels), (*theirs.outputs, theirs.labels), strict=True):
            assert_same_bytes(a, b)


def pictures(count=2, width=37, height=26):
    """A batch of pieces of that photo."""
    return np.stack([np.asarray(photo(width, height, seed)) for seed in range(count)])
