"""Each cache beside a dict, over random histories."""

import itertools
import tempfile
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from arraykit.cache import TensorDictCache, TensorFileCache
from tests.arrays import assert_same_bytes

KEYS = st.sampled_from(["a", "a/b", "../a", 1, "1", b"1", (1, "a"), Path("a")])
SHORT = settings(max_examples=6, stateful_step_count=25)


def test_a_cache_is_a_dict(kind, tmp_path):
    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.cache, self.model = kind.make(tempfile.mkdtemp(dir=tmp_path)), {}

        @rule(keys=st.lists(KEYS, min_size=1, max_size=3), seed=st.integers(0, 40))
        def put(self, keys, seed):
            for key in keys:
                self.cache.put(key, kind.value(seed))
                self.model[key] = kind.value(seed)

        @rule(key=KEYS)
        def delete(self, key):
            assert (key in self.cache) == (key in self.model)
            if self.model.pop(key, None) is not None:
                del self.cache[key]
            assert self.cache.load(key) is None

        @rule()
        def clear(self):
            self.cache.clear()
            self.model.clear()

        @invariant()
        def agrees(self):
            loaded = self.cache.as_dict()
            assert loaded.keys() == self.model.keys() and len(self.cache) == len(self.model)
            for key, value in self.model.items():
                kind.assert_same(loaded[key], value)

    run_state_machine_as_test(Machine, settings=SHORT)


@pytest.mark.parametrize("policy", ["keep", "lru"])
@pytest.mark.parametrize("place", ["local", "shared", "files", pytest.param("gpu", marks=pytest.mark.cuda)])
def test_a_bounded_cache_is_an_ordered_dict(place, policy, tmp_path, request):
    """Sizes are in units so large that half of one covers the headers of all files."""
    unit, room, seeds = 8192, 40, itertools.count()
    if place == "gpu":
        request.getfixturevalue("cupy")

    def make():
        bound = {"max_bytes": room * unit + (place == "files") * unit // 2, "policy": policy}
        if place == "files":
            return TensorFileCache(tempfile.mkdtemp(dir=tmp_path), sparse=False, **bound)
        return TensorDictCache(thread_safe=place == "shared", device="cuda" if place == "gpu" else "cpu", **bound)

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.cache, self.model, self.evictions, self.declined = make(), OrderedDict(), 0, 0

        def used(self):
            return sum(value.nbytes for value in self.model.values())

        @rule(key=KEYS, units=st.sampled_from([0, 1, 3, 5, 9, 13, 20, 33, 40, 41]))
        def put(self, key, units):
            value = np.random.default_rng(next(seeds)).integers(0, 256, units * unit, np.uint8)
            self.cache.put(key, value)
            self.model.pop(key, None)
            while policy == "lru" and units <= room and self.used() + value.nbytes > room * unit:
                self.model.popitem(last=False)
                self.evictions += 1
            if self.used() + value.nbytes <= room * unit:
                self.model[key] = value
            else:
                self.declined += 1

        @rule(key=KEYS, method=st.sampled_from(["load", "borrow"]))
        def load(self, key, method):
            value = getattr(self.cache, method)(key)
            assert (value is None) == (key not in self.model)
            if value is not None:
                assert_same_bytes(value, self.model[key])
                self.model.move_to_end(key)

        @rule(key=KEYS)
        def delete(self, key):
            if self.model.pop(key, None) is not None:
                del self.cache[key]

        @invariant()
        def agrees(self):
            stats = self.cache.stats()
            assert set(self.cache.descriptors()) == self.model.keys()
            assert (stats.evictions, stats.declined) == (self.evictions, self.declined)
            assert self.used() <= stats.nbytes <= stats.max_bytes and (place == "files" or stats.nbytes == self.used())

    run_state_machine_as_test(Machine, settings=settings(max_examples=10, stateful_step_count=50))
