"""``state_dict`` and ``load_state_dict``."""

import itertools
import json
import random

import pytest

import arraykit as ak
from tests.loader.batches import contents, loader, ranks
from tests.processes import ROOT


def resumed(own, state):
    own.load_state_dict(json.loads(json.dumps(state)))
    return own


def after(own, steps):
    """The loader's state once it has given that many batches."""
    list(itertools.islice(own, steps))
    return own.state_dict()


@pytest.mark.parametrize("keywords", [{}, {"shuffle": True}, {"weights": range(23)}])
def test_it_goes_on_from_every_step_with_the_saved_seed(data, keywords):
    own = loader(data, 8, seed=5, **keywords)
    states, batches = [own.state_dict()], []
    for batch in itertools.chain(own, own):
        batches.append(batch)
        states.append(own.state_dict())
    for step, state in enumerate(states[:4]):
        other = resumed(loader(data, 8, **keywords), state)
        assert other.state_dict() == state and len(other) == 3
        assert contents(other) == contents(batches[step : 3 if step < 3 else 6])


def test_set_epoch_keeps_a_restored_place(data):
    own = loader(data, shuffle=True)
    epochs = [contents(own), contents(own)]
    for steps, epoch, expected in [(2, 0, epochs[0][8:]), (6, 0, []), (2, 1, epochs[1]), (6, 1, epochs[1])]:
        resumed(own, after(loader(data, shuffle=True), steps)).set_epoch(epoch)
        assert contents(own) == expected


def test_a_job_moves_between_numbers_of_ranks_and_loses_nothing(data):
    rng = random.Random(0)
    for _ in range(25):
        shuffle, seen = rng.random() < 0.5, []
        state = loader(data, shuffle=shuffle).state_dict()
        while not state["finished"]:
            world_size, batch_size = rng.randint(1, 4), rng.randint(1, 5)
            loaders = [resumed(each, state) for each in ranks(data, world_size, batch_size, shuffle=shuffle)]
            left, steps = 23 - state["used"], rng.randint(1, 4)
            batches = [list(itertools.islice(each, steps)) for each in loaders]
            states = [each.state_dict() for each in loaders]
            state = rng.choice(states)
            assert all(each == state for each in states)
            new = contents(itertools.chain(*batches))
            if shuffle and state["finished"] and (batch_size == 1 or left < world_size):
                new = list(set(new) - set(seen))  # such a last step repeats samples
            seen += new
        assert sorted(seen) == sorted(contents(loader(data, shuffle=shuffle)))


def test_a_finished_epoch_stays_finished_though_it_dropped_samples(data):
    state = after(loader(data, 8, shuffle=True, drop_last=True, rank=1, world_size=2), 1)
    expected = loader(data, 2, shuffle=True, drop_last=True)
    expected.set_epoch(1)
    assert contents(resumed(loader(data, 2, shuffle=True, drop_last=True), state)) == contents(expected)


def test_another_order_is_refused_only_within_an_epoch(data):
    part = data.subset(range(12))
    within, finished = (after(loader(part, shuffle=True), steps) for steps in (1, 3))
    for other, message in [
        (loader(data, shuffle=True), "of 12 samples, and this data set has 23"),
        (loader(data.subset(range(1, 13)), shuffle=True), "of another data set"),
        (loader(part), "with shuffle=True"),
        (loader(part, weights=range(12)), "with other weights"),
    ]:
        before = other.state_dict()
        with pytest.raises(ValueError, match=f"from the middle of an epoch {message}"):
            other.load_state_dict(within)
        assert other.state_dict() == before
        next(iter(resumed(other, finished)))
        assert other.state_dict()["epoch"] == 1


def test_what_is_no_state_is_refused(data):
    own = loader(data)
    state = own.state_dict()
    for given, message in [
        (b"", "takes what Loader.state_dict"),
        ({"model": 1, "loader": state}, r"got a dict with the keys \['model', 'loader'\]"),
        (state | {"format_version": 2}, "has format 2, and this is 1; upgrade arraykit"),
        (state | {"used": -1}, "the state's used must be an integer from 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            own.load_state_dict(given)


def test_the_first_format_resumes():
    stored = json.loads((ROOT / "tests/fixtures/loader-v1.json").read_text())
    own = resumed(loader(ak.data.folder(ROOT / "tests/fixtures/images"), 3, shuffle=True), stored["state"])
    assert [[batch["name"] for batch in own] for _ in range(2)] == stored["names"]
