"""Checks that the CPU copy of a store's variables follows a write that the store was not told of."""

import numpy as np

from arraykit.cli.check.findings import Finding, compare
from arraykit.variables import VarStore, WithCpuCopy

_LENGTH = 300_001


def check(device: str) -> Finding:
    """Write through a variable's array, which on a GPU only the checksum kernel can notice, and compare the clones."""
    store = VarStore(device)
    array, expected = store.root().zeros("weight", [_LENGTH]).array, np.zeros(_LENGTH, np.float32)
    wrapped = WithCpuCopy(store)
    places = (0, _LENGTH // 2, _LENGTH - 1)
    for place in places:
        array[place] = expected[place] = 1
        compare(wrapped.shallow_clone_module_cpu()["weight"].array, expected, 0, "those that were written")
    return Finding(f"the CPU copy followed {len(places)} writes of one value")
