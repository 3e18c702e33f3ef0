"""Parquet is shuffled by row groups: each is read about once, and only a window of them is held."""

import collections
import itertools
import pickle
import threading

import numpy as np
import pytest

import arraykit as ak
from arraykit.reading.tabular import block_cells
from arraykit.sources.blocks import Blocks, shuffled
from tests.data.samples import columns, loader

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

GROUPS, ROWS, WIDTH = 64, 40, 16


def test_the_order_is_a_permutation_that_mixes_and_keeps_to_its_window():
    rng = np.random.default_rng(0)
    for seed in range(20):
        counts = rng.integers(1, 60, rng.integers(100, 400))
        window = int(rng.integers(250, 900))
        blocks = Blocks(np.cumsum([0, *counts]), counts, window)
        order = shuffled(blocks, np.arange(counts.sum()), seed, 0)
        assert np.array_equal(np.sort(order), np.arange(counts.sum()))
        assert not np.array_equal(order, shuffled(blocks, np.arange(counts.sum()), seed, 1))
        own = np.searchsorted(blocks.starts, order, "right") - 1
        assert np.mean(own[1:] == own[:-1]) < 0.2 and len(set(own[:32])) > 3
        for now in range(0, len(own), 97):  # besides the few that two lanes share
            in_use = np.intersect1d(own[max(now - window, 0) : now], own[now : now + window])
            assert counts[in_use].sum() <= 2 * window


@pytest.fixture
def grouped(tmp_path, monkeypatch):
    """A table of which an eighth is a window, and how often the test's own thread has read each row group."""
    from arraykit.reading.tabular import parquet

    numbers = np.arange(GROUPS * ROWS)
    vectors = pa.FixedSizeListArray.from_arrays(numbers.repeat(WIDTH), WIDTH)
    table = pa.table({"x": vectors, "n": numbers})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=ROWS, use_dictionary=False)
    monkeypatch.setattr(block_cells, "WINDOW_BYTES", table["x"].nbytes // 7)
    reads, read = collections.Counter(), parquet._File.read

    def counted(file, keys, group=None):
        reads[group] += threading.current_thread() is threading.main_thread()
        return read(file, keys, group)

    data = ak.data.table(tmp_path / "a.parquet", x=ak.data.Array("x"), n="n")
    monkeypatch.setattr(parquet._File, "read", counted)
    return data, reads


def epoch(batches):
    found = columns(batches)
    batches.pipeline.close()
    assert [each[0] for each in found["x"]] == found["n"]
    return found["n"]


def reads_for(grouped, order):
    """The reads that one rank needs for that order. A loader's own would include some for its next epoch."""
    data, reads = grouped
    cells = pickle.loads(pickle.dumps(data))._rows().column("x")
    block_cells.blocks_of([cells])
    reads.clear()
    for start in range(0, len(order), 8):
        cells.at(np.array(order[start : start + 8]))
    return reads.total()


@pytest.mark.parametrize("world_size", [1, 2, 4])
def test_a_row_group_is_read_about_once_by_all_ranks_together(grouped, world_size):
    data, _ = grouped
    options = {"batch_size": 8, "shuffle": True, "world_size": world_size}
    orders = [epoch(loader(data, rank=rank, **options)) for rank in range(world_size)]
    seen = list(itertools.chain(*orders))
    assert sorted(seen) == list(range(len(data))) != seen
    assert GROUPS <= sum(reads_for(grouped, order) for order in orders) <= 1.15 * GROUPS


def test_row_groups_are_read_ahead_on_other_threads(grouped):
    data, reads = grouped
    cells = data._rows().column("x")
    cells.announce(np.array([5 * ROWS, 9 * ROWS]))
    for thread in cells._threads:
        thread.join()
    assert [each[0] for each in cells.at(np.array([9 * ROWS + 1, 5 * ROWS]))] == [9 * ROWS + 1, 5 * ROWS]
    assert dict(reads) == {5: 0, 9: 0}


def test_weights_and_splits_keep_to_the_blocks(grouped):
    data, _ = grouped
    train, _ = data.split(0.1)
    weights = np.where(train.values("n") % 2, 3, 1)
    seen = np.array(epoch(loader(train, batch_size=8, weights=weights)))
    assert set(seen) <= set(train.values("n")) and abs(np.mean(seen % 2) - 0.75) < 0.05
    assert reads_for(grouped, seen) <= 1.15 * GROUPS


def test_memory_is_bounded_and_a_run_resumes_on_other_ranks(grouped):
    data, _ = grouped
    first = loader(data, batch_size=64, shuffle=True)
    seen = [number for batch in itertools.islice(first, 30) for number in batch["n"].tolist()]
    state = first.state_dict()
    rest = []
    for rank in range(3):
        resumed = loader(data, batch_size=64, shuffle=True, rank=rank, world_size=3)
        resumed.load_state_dict(state)
        rest += epoch(resumed)
    assert len(set(seen + rest)) == len(seen + rest) == len(data)
    assert len(data._rows().column("x")._slots) <= GROUPS // 3


def test_a_file_that_changes_or_is_damaged_is_an_error(grouped, tmp_path):
    data, _ = grouped
    content = (tmp_path / "a.parquet").read_bytes()
    (tmp_path / "a.parquet").write_bytes(content[: len(content) // 2])
    with pytest.raises(ak.SampleError, match=r"a\.parquet, row 2559: it was changed"):
        data[-1]
    with pytest.raises(ak.SampleError, match=r"a\.parquet: it cannot be read as Parquet"):
        ak.data.table(tmp_path / "a.parquet")
