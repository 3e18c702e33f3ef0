"""The policy alone, over a device that is only addresses."""

import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from arraykit.memory import TensorPool
from arraykit.memory.core.library import hold_of
from arraykit.memory.core.records import SMALL
from arraykit.memory.policy.arena import Arena
from arraykit.memory.policy.backing import SegmentBacking
from arraykit.memory.policy.work_queues import WorkQueue
from arraykit.memory.tracing.observers import Observers
from tests.memory.contents import MiB

UNIT = 2 * SMALL
UNITS = 128


class OneRange(SegmentBacking):
    """A device of ``UNITS`` units, with no memory behind it."""

    base = 1 << 40
    granule = chunk = span = UNITS * UNIT

    def reserve(self, nbytes, chunk):
        return self.base

    def map(self, address, nbytes, chunk):
        return True

    def settle(self):
        pass


class Range:
    """Places blocks, and tells of them in units."""

    def __init__(self):
        device = OneRange()
        self.arena = Arena(device, device, Observers(), slack=0, bloat=math.inf)

    def place(self, units, work_queue=None):
        return self.arena.lease(self.arena, units * UNIT, work_queue)

    def start(self, lease):
        return (hold_of(lease).block.address - OneRange.base) // UNIT

    def runs(self):
        ranges = self.arena.ranges
        return [(run.size // UNIT, (run.start - OneRange.base) // UNIT) for run in ranges.runs(ranges.large)]


def runs_of(free):
    """Sizes and starts, best first."""
    starts = sorted(at for at in free if at - 1 not in free)
    ends = sorted(at + 1 for at in free if at + 1 not in free)
    return sorted((end - start, start) for start, end in zip(starts, ends, strict=True))


@settings(deadline=None)
@given(st.lists(st.tuples(st.booleans(), st.integers(1, 12)), max_size=200))
def test_best_fit_and_merging_match_a_set_of_bytes(steps):
    space, free, live = Range(), set(range(UNITS)), []
    space.place(1)
    for allocate, number in steps:
        ends = [at for size, start in runs_of(free) if size >= number for at in (start, start + size - number)]
        if allocate and ends:
            live.append((space.place(number), number))
            start = space.start(live[-1][0])
            assert start in ends[:2]
            free -= set(range(start, start + number))
        elif live:
            lease, units = live.pop(number % len(live))
            free |= set(range(space.start(lease), space.start(lease) + units))
            del lease
        assert space.runs() == runs_of(free)


def test_very_many_runs_stay_in_order():
    pool, rng = TensorPool("cpu"), random.Random(0)
    arrays = [pool.alloc(rng.randrange(SMALL + 1, 2 * SMALL), "uint8") for _ in range(6000)]
    holes = {array.ctypes.data: array.nbytes for array in arrays[:-1:2]}
    del arrays[:-1:2]
    sizes = list(holes.values())
    rng.shuffle(sizes)
    arrays = [*arrays, *(again := [pool.alloc(size, "uint8") for size in sizes])]
    assert {array.ctypes.data for array in again} == holes.keys()


def test_a_block_goes_beside_the_younger_neighbour():
    space = Range()
    kept = [space.place(10) for _ in range(3)]
    del kept[1]
    kept += [space.place(size) for size in (2, 2, 20)]
    assert [space.start(lease) for lease in kept[2:]] == [18, 16, 30]


def test_a_merged_run_keeps_each_work_queues_latest_unfinished_event():
    space, (a, b, done) = Range(), (WorkQueue() for _ in range(3))
    for work_queue in a, b, done:
        work_queue.record.upcoming = 1
    kept = [space.place(1, work_queue) for work_queue in (a, b, done, b, a)]
    done.record.finished = 1
    for index, work_queue, number in (0, a, 1), (1, b, 2), (3, b, 5), (2, done, 1), (4, a, 3):
        work_queue.record.upcoming = number
        kept[index] = None
    ranges = space.arena.ranges
    assert [ranges.mark(run.below.mark) for run in ranges.runs(ranges.large)] == [{a: 3, b: 5}]
    assert [(work_queue.record.marks, work_queue.record.blocks) for work_queue in (a, b, done)] == [
        (1, 0),
        (1, 0),
        (0, 0),
    ]


@pytest.mark.parametrize("layers", [16, 24, 32])
@pytest.mark.parametrize(("start", "most_added"), [(4 * MiB, MiB), (32 * MiB, MiB // 64)])
def test_blocks_that_are_replaced_by_larger_ones(layers, start, most_added):
    pool, rng, caches = TensorPool("cpu"), random.Random(0), [None] * layers
    for _ in range(60):
        start += math.ceil(most_added * rng.random())
        for layer in range(layers):
            caches[layer] = pool.alloc(start, "uint8")
    assert pool.stats().peak_total_bytes <= 1.25 * pool.stats().peak_used_bytes
