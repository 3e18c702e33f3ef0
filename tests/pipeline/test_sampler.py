import collections

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import stats

from arraykit.reading.folder import FileReader
from arraykit.sources.randomness import Keys
from arraykit.sources.sampler import Position, Sampler
from arraykit.types import LAST_BATCH_DROP, LAST_BATCH_FILL, LAST_BATCH_PARTIAL, LastBatchPolicy


def epoch_of(count, batch_size, start=(0,), seed=1, **arguments):
    sampler, start = Sampler(FileReader(**arguments), count, batch_size), Position(*start)
    return [sampler.select(seed, start._replace(step=step)) for step in range(sampler.steps(start.dealt))]


def real(selections):
    return [index for s in selections for index in s.indices[: len(s.indices) - s.padding].tolist()]


@pytest.mark.parametrize(
    ("arguments", "last", "padding"),
    [
        ({"last_batch_policy": LAST_BATCH_FILL}, [8, 9, 9, 9], 2),
        ({"pad_last_batch": False}, [8, 9, 0, 1], 2),
        ({"last_batch_policy": LAST_BATCH_DROP}, [4, 5, 6, 7], 0),
        ({"last_batch_policy": LAST_BATCH_PARTIAL}, [8, 9], 0),
        ({"shard_size": 6}, [4, 5, 5, 5], 2),
    ],
)
def test_ten_samples_in_fours(arguments, last, padding):
    selection = epoch_of(10, 4, **arguments)[-1]
    assert (selection.indices.tolist(), selection.padding) == (last, padding)


@settings(max_examples=300)
@given(
    count=st.integers(1, 40), batch_size=st.integers(1, 9), shards=st.integers(1, 7), epoch=st.integers(0, 5),
    policy=st.sampled_from(LastBatchPolicy), shuffle=st.sampled_from(["random_shuffle", "global_shuffle", None]),
    pad=st.booleans(), stick=st.booleans(),
)  # fmt: skip
def test_shards_take_equal_steps_and_share_out_every_sample(
    count, batch_size, shards, epoch, policy, shuffle, pad, stick
):
    assume(count // shards >= (batch_size if policy == LAST_BATCH_DROP else 1))
    arguments = {"num_shards": shards, "last_batch_policy": policy, "pad_last_batch": pad, "stick_to_shard": stick}
    arguments |= {shuffle: True} if shuffle else {}
    epochs = [epoch_of(count, batch_size, (epoch,), seed=shard, shard_id=shard, **arguments) for shard in range(shards)]

    seen = [index for selections in epochs for index in real(selections)]
    assert len({len(selections) for selections in epochs}) == 1 and len(set(seen)) == len(seen)
    assert len(seen) == (count // shards // batch_size * batch_size * shards if policy == LAST_BATCH_DROP else count)
    for selections in epochs:
        assert {index for s in selections for index in s.indices} == set(real(selections))  # filler is the shard's own
        assert all(len(s.indices) == batch_size and not s.padding for s in selections[:-1])
        last = selections[-1]
        if policy == LAST_BATCH_PARTIAL:
            assert len(last.indices) >= 1 and (last.padding == 0 or len(last.indices) == last.padding == 1)
        else:
            assert len(last.indices) == batch_size


def test_shards_are_ranges_and_can_move_along():
    assert real(epoch_of(10, 2, shard_id=1, num_shards=3)) == [3, 4, 5]
    assert real(epoch_of(10, 2, (1,), shard_id=1, num_shards=3, stick_to_shard=False)) == [6, 7, 8, 9]


def test_shuffles_are_uniform_and_neighbouring_seeds_share_none():
    orders = collections.Counter(tuple(real(epoch_of(4, 4, (epoch,), random_shuffle=True))) for epoch in range(1200))
    assert len(orders) == 24 and stats.chisquare(list(orders.values())).pvalue > 0.01
    assert real(epoch_of(30, 4, (1,), 1, random_shuffle=True)) != real(epoch_of(30, 4, (0,), 2, random_shuffle=True))
    assert real(epoch_of(30, 4, global_shuffle=True)) != real(epoch_of(30, 4, global_shuffle=True, shuffle_seed=1))


def test_weights():
    weights = [0, 1, 3, 0] * 500
    selections = epoch_of(2000, 100, weights=weights)
    counts = np.bincount(np.array(real(selections)) % 4, minlength=4)
    assert counts[0] == counts[3] == 0 and stats.binomtest(int(counts[1]), 2000, 0.25).pvalue > 0.01
    assert len({index for s in selections for index in s.draw_indices}) == 2000  # a repeat gets new draws


def test_draws_are_fixed_for_ever_and_independent():
    keys = Keys(7, 2, np.arange(4000))
    assert (keys.uniform(3, 2)[:2] * 2**53).astype(int).tolist() == [
        [8299019697311517, 8717628302035204],
        [724082075953197, 5471384925992118],
    ]
    a, b = keys.uniform(3, 2).T
    for other in (b, np.roll(a, 1), keys.uniform(4)[:, 0], keys._replace(epoch=3).uniform(3)[:, 0]):
        assert stats.kstest(other, "uniform").pvalue > 0.001 and abs(np.corrcoef(a, other)[0, 1]) < 0.06


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"num_shards": 4}, "num_shards is 4, but there are only 3 samples"),
        ({"shard_id": 1}, "shard_id must be below num_shards, which is 1, got 1"),
        ({"last_batch_policy": LAST_BATCH_DROP}, "drops everything"),
        ({"weights": [1, 2]}, "a value for each of the 3 samples, got 2"),
        ({"weights": [1, -2, 1]}, "weights must be a list of numbers of at least 0"),
        ({"shard_size": 0}, "shard_size must be positive"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        epoch_of(3, 4, **arguments)
