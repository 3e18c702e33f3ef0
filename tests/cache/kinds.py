"""Every kind of cache. One that is listed here is put through the conformance suite and the model."""

import importlib.util
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest

from arraykit import cache as caches
from tests.arrays import assert_same_bytes, host

needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")


class PlainFileCache(caches.FileCache):
    """As a user would write one."""

    FILE_ENDING = ".npy"

    def put_file(self, filepath, obj):
        np.save(filepath, obj)

    def load_file(self, filepath):
        return np.load(filepath)


def mask(seed, shape=(1, 8, 8)):
    """Mostly zeros, and different for each seed."""
    rng = np.random.default_rng(seed)
    values = np.where(rng.random(shape) < 0.1, rng.standard_normal(shape), 0).astype(np.float32)
    values.flat[0] = seed + 1
    return values


def any_bits(shape, dtype, density):
    """Random bits, so NaNs with payloads too. The first element has only its top bit, which makes a float -0.0."""
    rng, size = np.random.default_rng(0), math.prod(shape)
    raw = rng.integers(1, 2 if dtype.kind == "b" else 256, (size, dtype.itemsize), np.uint8)
    if dtype.kind != "b":
        raw[:1] = [0] * (dtype.itemsize - 1) + [128]
    raw[rng.random(size) >= density] = 0
    return raw.view(dtype).reshape(shape)


def grey(seed):
    """A flat image, which JPEG keeps to within a level."""
    return np.full((3, 8, 8), seed * 5 % 256 / 255, np.float32)


@dataclass(frozen=True)
class Kind:
    make: Callable
    """From a folder."""
    value: Callable = mask
    """From a seed."""
    tolerance: float = 0
    portable: bool = True
    """Whether a pickle of it is the same cache, which limits its keys."""
    copies: bool = True
    marks: tuple = ()

    def assert_same(self, actual, expected):
        assert actual is not None
        if isinstance(expected, tuple | dict):
            assert type(actual) is type(expected) and len(actual) == len(expected)
            for field in expected if isinstance(expected, dict) else range(len(expected)):
                self.assert_same(actual[field], expected[field])
        elif self.tolerance:
            np.testing.assert_allclose(actual, expected, atol=self.tolerance)
        else:
            assert_same_bytes(np.asarray(host(actual)), expected)


_CUDA = (pytest.mark.cuda,)

KINDS = {
    "dict": Kind(lambda _: caches.DictCache(thread_safe=False), portable=False, copies=False),
    "shared dict": Kind(lambda _: caches.DictCache()),
    "tensors": Kind(lambda _: caches.TensorDictCache(thread_safe=False), portable=False),
    "sparse tensors": Kind(lambda _: caches.TensorDictCache(True, False), portable=False),
    "shared tensors": Kind(lambda _: caches.TensorDictCache()),
    "shared sparse tensors": Kind(lambda _: caches.TensorDictCache(True, True)),
    "gpu": Kind(lambda _: caches.TensorDictCache("smallest", device="cuda"), portable=False, marks=_CUDA),
    "safetensors": Kind(caches.TensorFileCache),
    "bounded safetensors": Kind(lambda root: caches.TensorFileCache(root, max_bytes="1GB", policy="lru")),
    "npy": Kind(caches.NPYCache),
    "npz": Kind(caches.NPZCache),
    "pt": Kind(caches.PTCache, marks=(needs_torch,)),
    "jpg": Kind(caches.JPGCache, grey, tolerance=1.5 / 255),
    "subclass": Kind(PlainFileCache),
    "cascade": Kind(lambda root: caches.TensorDictCache(max_bytes=600, policy="lru") + caches.TensorFileCache(root)),
    "tuple": Kind(
        lambda root: caches.CacheTuple(caches.TensorDictCache(), caches.NPYCache(root)),
        lambda seed: (mask(seed), np.array(seed)),
    ),
    "fields": Kind(
        lambda root: caches.CacheDict({"x": caches.TensorFileCache(root), "y": caches.DictCache()}),
        lambda seed: {"x": mask(seed), "y": np.array(seed)},
    ),
}

FILE_KINDS = ["safetensors", "bounded safetensors", "npy", "npz", "pt", "jpg", "subclass"]


def only(names):
    """Narrows the ``kind`` fixture."""
    return pytest.mark.parametrize("kind", params(names), indirect=True)


def params(names=KINDS):
    return [pytest.param(name, marks=KINDS[name].marks) for name in names]
