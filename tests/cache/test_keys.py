"""Keys that compare by value. A dict is the oracle."""

import dataclasses
import datetime as dt
import enum
import pickle
import shutil
import uuid
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from arraykit.cache import DictCache, TensorDictCache, TensorFileCache
from tests.processes import run_python


class Split(enum.Enum):
    TRAIN = "train"


@dataclasses.dataclass(frozen=True)
class Tile:
    name: str
    note: str = dataclasses.field(default="", compare=False)


NOON = dt.datetime(2024, 2, 29, 12)
IN_FILES = [
    1, 1.0, True, np.True_, np.float32(1), Decimal("1.00"), 1 + 0j, 0, -0.0, "1", 0.5, Fraction(1, 2), Decimal("0.5"),
    0.1, np.float32(0.1), Decimal("0.1"), Fraction(1, 10), 1e22, 10**22, 2.0**53, 2**53 + 1, 5e-324, float("inf"),
    -np.inf, Decimal("inf"), 1 + 0.5j, np.complex64(1 + 0.5j), NOON, NOON.date(), NOON.time(), NOON.isoformat(),
    NOON.replace(tzinfo=dt.UTC), NOON.replace(hour=14, tzinfo=dt.timezone(dt.timedelta(hours=2))),
    dt.timedelta(days=-1), dt.timedelta(hours=-24), (1, None), (1.0, None), frozenset([1, "a", None]),
    frozenset([None, "a", 1.0]), frozenset(), (),
]  # fmt: skip
OTHERS = [
    None, Split.TRAIN, Tile("a"), Tile("a", "equal"), Tile("b"), (Tile("a"), 1), (Tile("a", "too"), 1.0), range(0),
    range(2, 2), uuid.UUID(int=5), int, np.dtype("f4"), np.datetime64(1001, "ns"), dt.time(1, tzinfo=dt.UTC),
]  # fmt: skip


def filled(cache, keys):
    expected = {key: place for place, key in enumerate(keys)}
    cache.put_batch(keys, range(len(keys)))
    assert [int(cache.load(key)) for key in keys] == [expected[key] for key in keys]
    assert len(cache) == len(expected) and set(cache.descriptors()) == set(expected)
    return cache


@pytest.mark.parametrize("make", [TensorDictCache, DictCache, lambda: TensorDictCache(thread_safe=False)])
def test_memory_takes_what_a_dict_takes(make):
    cache = filled(make(), IN_FILES + OTHERS)
    del cache[Tile("b", "other")]
    assert Tile("b") not in cache and Tile("c") not in cache and Tile("a") in cache


def test_files_take_numbers_and_dates(root):
    cache = filled(TensorFileCache(root), IN_FILES)
    assert cache.descriptor_to_fp(7.0).endswith("/@7.safetensors")
    assert cache.load(np.datetime64(NOON, "ns")) == cache.load(NOON) and np.timedelta64(-1, "D") in cache
    for key in (None, Tile("a"), np.datetime64(1001, "ns")):
        with pytest.raises(TypeError, match="descriptor must be a text, bytes, a number"):
            cache.put(key, 1)


STORED = [(0.1, 1 + 0.5j, Fraction(1, 3), None, frozenset("ab")), (*IN_FILES[27:30], IN_FILES[31], dt.timedelta(-1))]


def test_stored_keys_are_found(tmp_path):
    cache = TensorFileCache(shutil.copytree(Path(__file__).parents[1] / "fixtures" / "cache-v2", tmp_path / "copy"))
    assert [cache.load(key) for key in STORED] == [0, 1] and set(STORED) < set(cache.descriptors())


def test_another_process_finds_the_same_entries():
    cache = TensorDictCache()
    cache.put(Fraction(1, 3), 0)
    cache.put(range(3), 1)
    cache.put(Tile("a"), 2)
    run_python(f"""
        import pickle, uuid
        cache = pickle.loads({pickle.dumps(cache)!r})
        cache.put(uuid.UUID(int=5), cache.load(range(0, 3, 1)) + 10)
    """)
    assert cache.load(uuid.UUID(int=5)) == 11 and len(cache) == 4


def test_keys_that_another_process_could_not_match():
    for key, problem in [
        (object(), "its copy"),
        (lambda: 0, "pickle"),
        ((np.nan,), "not equal to itself"),
    ]:
        with pytest.raises(TypeError, match=problem):
            TensorDictCache().put(key, 1)
