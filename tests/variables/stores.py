"""Making and looking at stores."""

import numpy as np

from arraykit.variables import VarStore
from tests.arrays import assert_same_bytes, host, noise

DTYPES = [
    "bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64",
    "float16", "bfloat16", "float32", "float64", "complex64",
]  # fmt: skip


def store_of(arrays, device="cpu", **options):
    """Copies of the arrays, under their full names."""
    store = VarStore(device, **options)
    for name, values in arrays.items():
        *parents, last = name.split(".")
        path = store.root()
        for parent in parents:
            path /= parent
        path.var_copy(last, values)
    return store


def values_of(store):
    return {name: host(variable.array).copy() for name, variable in store.variables().items()}


def assert_holds(store, expected):
    actual = values_of(store)
    assert actual.keys() == expected.keys()
    for name in expected:
        assert_same_bytes(actual[name], np.asarray(expected[name]))


def assortment():
    """Every dtype that all formats hold, and the shapes that are special."""
    arrays = {f"types.{dtype}": noise((2, 3), dtype, seed) for seed, dtype in enumerate(DTYPES)}
    return arrays | {
        "scalar": np.array(-0.0, "float32"),
        "half_scalar": np.array(1.5, "bfloat16"),
        "empty": np.zeros((0, 3), "float32"),
        "odd": noise((3,), "uint8"),
        "file": np.array([np.nan, -np.inf, 1e-45], "float32"),  # a keyword of numpy.savez
        "größe/1": noise((1,), "int64"),
    }


def blank(arrays):
    return {name: np.ones(values.shape, "float32") for name, values in arrays.items()}
