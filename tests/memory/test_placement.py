"""The policy alone, in integers."""

import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from arraykit.memory import TensorPool
from arraykit.memory.blocks import NO_WORK, Lane
from arraykit.memory.extents import Extent
from arraykit.memory.placement import Space
from tests.memory.contents import MiB

HOST = Lane()


def space_of(size):
    space = Space()
    space.add(Extent(0, 0, size, 1, space).floor, size, NO_WORK)
    return space


def place(space, size):
    run, address = space.best_fit(size)
    return run and space.take(run, address, size, HOST, [])


def runs_of(free):
    """Sizes and starts, best first."""
    starts = sorted(at for at in free if at - 1 not in free)
    ends = sorted(at + 1 for at in free if at + 1 not in free)
    return sorted((end - start, start) for start, end in zip(starts, ends, strict=True))


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 12)), max_size=120))
def test_best_fit_and_merging_match_a_set_of_bytes(steps):
    space, free, live = space_of(100), set(range(100)), []
    for allocate, number in steps:
        if allocate:
            ends = [at for size, start in runs_of(free) if size >= number for at in (start, start + size - number)]
            assert [address for _, address in space.fits(number)] == ends
            block = place(space, number)
            assert block.address in ends[:2] if ends else block is None
            if block:
                free -= set(range(block.address, block.end))
                live.append(block)
        elif live:
            space.put(block := live.pop(number % len(live)), NO_WORK, HOST)
            free |= set(range(block.address, block.end))
        assert [(run.idle, run.end) for run in space.runs] == runs_of(free)


def test_a_block_goes_beside_the_younger_neighbour():
    space = space_of(100)
    _, hole, _ = (place(space, 10) for _ in range(3))
    space.put(hole, NO_WORK, HOST)
    assert [place(space, size).address for size in (2, 2, 20)] == [18, 16, 30]


def test_a_merged_run_keeps_each_lanes_latest_unfinished_event():
    a, b, done = Lane(), Lane(), Lane()
    done.finished = 4
    space = space_of(3)
    first, middle, last = (place(space, 1) for _ in range(3))
    space.put(first, {a: 1, b: 5, done: 4}, HOST)
    space.put(last, {b: 2}, HOST)
    space.put(middle, {a: 3}, HOST)
    assert [(run.idle, run.mark) for run in space.runs] == [(3, {a: 3, b: 5})]


@pytest.mark.parametrize("layers", [16, 24, 32])
@pytest.mark.parametrize(("start", "most_added"), [(4 * MiB, MiB), (32 * MiB, MiB // 64)])
def test_blocks_that_are_replaced_by_larger_ones(layers, start, most_added):
    pool, rng, caches = TensorPool("cpu"), random.Random(0), [None] * layers
    for _ in range(60):
        start += math.ceil(most_added * rng.random())
        for layer in range(layers):
            caches[layer] = pool.alloc(start, "uint8")
    assert pool.stats().peak_total_bytes <= 1.25 * pool.stats().peak_used_bytes
