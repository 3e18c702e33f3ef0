"""A pickle names modules and classes, so those that a user's pickle may hold can never be moved or renamed."""

import pickle
from pathlib import Path

import numpy as np

from arraykit.memory import default_pool
from arraykit.variables import Kaiming


def test_stores_and_caches_of_an_earlier_version_open():
    stored = pickle.loads((Path(__file__).parent / "fixtures" / "stores-v1.pickle").read_bytes())

    assert stored["store"].seed == 3 and stored["init"] == Kaiming()
    assert stored["path"].get("weight") is stored["store"]["layer.weight"]
    assert stored["with_copy"].shallow_clone_module_cpu()["layer.weight"].array.tolist() == [[1.5] * 3] * 2

    assert np.array_equal(stored["cascade"].load("mask"), np.eye(4))
    assert stored["wrapped"](1) == "one" and stored["named"].load(1) == {"x": "one"}
    assert [cache.FILE_ENDING for cache in stored["fields"].caches] == [".safetensors", ".npy", ".npz", ".jpg"]

    assert stored["pool"].alloc_count() == default_pool("cpu").alloc_count() and stored["stats"].limit == 0
