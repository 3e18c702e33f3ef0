"""The policy alone, in integers."""

from hypothesis import given
from hypothesis import strategies as st

from arraykit.memory.blocks import Lane
from arraykit.memory.placement import NO_WORK, Space

HOST = Lane()


def runs_of(free):
    starts = sorted(at for at in free if at - 1 not in free)
    ends = sorted(at + 1 for at in free if at + 1 not in free)
    return dict(zip(starts, ends, strict=True))


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 12)), max_size=120))
def test_best_fit_and_merging_match_a_set_of_bytes(steps):
    space, free, live = Space(), set(range(1, 101)), []
    space.put(1, 100, NO_WORK, HOST)
    for allocate, number in steps:
        if allocate:
            fits = sorted((end - start, start) for start, end in runs_of(free).items() if end - start >= number)
            assert list(space.fits(number)) == [start for _, start in fits]
            start = space.best_fit(number)
            assert start == (fits[0][1] if fits else 0)
            if start:
                space.take(start, number)
                free -= set(range(start, start + number))
                live.append((start, number))
        elif live:
            start, size = live.pop(number % len(live))
            space.put(start, size, NO_WORK, HOST)
            free |= set(range(start, start + size))
        assert {start: end for start, (end, _, _) in space.runs.items()} == runs_of(free)


def test_a_merged_run_keeps_each_lanes_latest_unfinished_event():
    a, b, done = Lane(), Lane(), Lane()
    done.finished = 4
    space = Space()
    space.put(1, 1, {a: 1, b: 5, done: 4}, HOST)
    space.put(3, 1, {b: 2}, HOST)
    space.put(2, 1, {a: 3}, HOST)
    assert [run[:2] for run in space.runs.values()] == [(4, {a: 3, b: 5})]
