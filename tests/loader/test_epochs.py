"""Which samples come when: epochs, ranks, weights and bad files."""

import copy
import itertools
import multiprocessing
import pickle
import shutil
import threading

import numpy as np
import pytest

import arraykit as ak
from arraykit import transforms as T
from tests.loader.batches import contents, loader, numbers, order, ranks


def test_each_loop_is_the_next_whole_epoch(data):
    own = loader(data, shuffle=True)
    epochs = [contents(own) for _ in range(3)]
    assert len(own) == 6 and all(len({name for name, _, _ in epoch}) == 23 for epoch in epochs)
    assert len({tuple(name for name, _, _ in epoch) for epoch in epochs}) == 3

    again = loader(data, shuffle=True, num_threads=3)
    iter(again)  # which takes no epoch
    assert contents([next(iter(again))]) == epochs[0][:4]
    assert contents(again) == epochs[1]
    again.sampler.set_epoch(0)
    assert contents(again) == epochs[0]
    again.set_epoch(2, step=4)
    assert contents(again) == epochs[2][16:]
    assert contents(loader(data, shuffle=True, seed=1)) != epochs[0]


def test_an_unshuffled_epoch_is_in_order_with_new_draws(data):
    own = loader(data)
    first, second = list(own), list(own)
    assert order(first) == order(second) == list(range(23)) and contents(first) != contents(second)


def test_loops_over_one_loader_do_not_disturb_each_other(data):
    own, seen = loader(data, shuffle=True), []
    for batch in own:
        seen.append(batch)
        next(iter(own))
        next(iter(own.pipeline))
    assert contents(seen) == contents(loader(data, shuffle=True))


@pytest.mark.parametrize("shuffle", [False, True])
def test_ranks_share_each_sample_once_in_equal_steps(data, shuffle):
    cases = [(23, 2, 11), (23, 3, 7), (23, 4, 5), (9, 4, 2), (8, 4, 2), (5, 2, 8), (23, 2, 1), (22, 2, 1), (2, 3, 4)]
    for count, world_size, batch_size in cases:
        part = data.subset(range(count))
        loaders = ranks(part, world_size, batch_size, shuffle=shuffle)
        epochs = [list(each) for each in loaders]
        assert [len(each) for each in loaders] == [len(epoch) for epoch in epochs]
        assert all(0 < len(batch["name"]) <= batch_size for epoch in epochs for batch in epoch)
        # A sample's draws do not depend on the rank that gets it.
        together = contents(itertools.chain(*epochs))
        assert set(together) == set(contents(loader(part, shuffle=shuffle)))
        lacking = -count % world_size if batch_size == 1 or count < world_size else 0
        steps = len(epochs[0])
        if shuffle:
            assert len(together) == count + lacking and {len(epoch) for epoch in epochs} == {steps}
        else:
            assert len(together) == count
            assert [len(epoch) for epoch in epochs] == [steps] * (world_size - lacking) + [steps - 1] * lacking


@pytest.mark.parametrize("shuffle", [False, True])
def test_drop_last_gives_full_batches(data, shuffle):
    loaders = ranks(data, 2, 4, shuffle=shuffle, drop_last=True)
    epochs = [list(each) for each in loaders]
    assert [[len(batch["name"]) for batch in epoch] for epoch in epochs] == [[4, 4]] * 2 and len(loaders[1]) == 2
    assert len(set(order(itertools.chain(*epochs)))) == 16
    with pytest.raises(ValueError, match="would drop all 23 samples, as they do not fill a batch of 12 on each of 2"):
        len(loader(data, 12, drop_last=True, rank=0, world_size=2))


def test_weights_draw_in_proportion(data):
    weights = np.array([3, 1] + [0] * 21)
    own = loader(data, 23, weights=weights)
    batches = [batch for _ in range(20) for batch in own]
    counts = np.bincount(order(batches))
    assert len(counts) == 2 and counts.sum() == 460 and abs(counts[0] - 345) < 30
    assert len(set(contents(batches[:1]))) > 15  # a repeat gets new draws
    shared = itertools.chain(*ranks(data, 2, 4, weights=weights))
    assert sorted(contents(shared)) == sorted(contents(batches[:1]))


def test_ranks_follow_the_launcher_as_it_is_when_an_epoch_starts(data, monkeypatch):
    own, whole = loader(data), loader(data, world_size=1)
    assert len(own) == 6 and order(own) == list(range(23))
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert (own.rank, own.world_size, len(own)) == (1, 3, 2) and order(own) == list(range(1, 23, 3))
    assert order(whole) == list(range(23))


@pytest.fixture
def damaged(numbered, tmp_path):
    """Sample 1 is no image, 2 is cut off, and the whole third batch is empty files."""
    root = shutil.copytree(numbered, tmp_path / "damaged")
    (root / "a/01.jpg").write_text("no image")
    (root / "a/02.jpg").write_bytes((root / "a/02.jpg").read_bytes()[:700])
    for number in range(8, 12):
        (root / f"b/{number:02}.jpg").write_bytes(b"")
    return ak.data.folder(root)


BAD = [1, 2, 8, 9, 10, 11]


def test_a_bad_file_raises_at_its_batch_and_the_loop_can_go_on(damaged):
    batches = iter(own := loader(damaged))
    with pytest.raises(ak.SampleError, match=r"01\.jpg"):
        next(batches)
    assert own.state_dict()["used"] == 0  # so a job that ends here loses nothing
    assert numbers(next(batches)) == [4, 5, 6, 7]


def test_a_batch_that_a_server_failed_is_tried_again(data):
    failures = [ak.StorageError("https://127.0.0.1/a.jpg", "it timed out")]

    def fail_once(image):
        if failures and fail_once.is_armed:
            raise failures.pop()
        return image

    fail_once.is_armed = False
    own = loader(data, transform=T.Lambda(fail_once))
    batches, seen = iter(own), []
    seen.append(next(batches))
    fail_once.is_armed = True
    with pytest.raises(ak.StorageError):
        seen.extend(batches)
    assert order([*seen, *batches]) == list(range(23))


def test_an_unshuffled_epoch_leaves_skipped_samples_out(device, damaged, data):
    own = loader(damaged, on_error="skip", device=device)
    batches = list(own)
    assert [len(batch["image"]) for batch in batches] == [2, 4, 4, 4, 3]
    whole = contents(loader(data, device=device))
    assert contents(batches) == [each for number, each in enumerate(whole) if number not in BAD]
    own.close()
    assert sorted(numbers({"name": own.skipped})) == BAD
    assert [len(batch) for batch in own.pipeline] == [2, 4, 4, 4, 3]


def test_a_shuffled_epoch_keeps_its_batches_full(damaged):
    own = loader(damaged, on_error="skip", shuffle=True)
    seen = order(own)
    assert len(seen) == 23 and set(seen) == set(range(23)) - set(BAD)
    assert sorted(numbers({"name": own.skipped})) == BAD


@pytest.mark.parametrize("duplicate", [lambda own: pickle.loads(pickle.dumps(own)), copy.deepcopy])
def test_a_copy_goes_on_as_the_original_does(data, duplicate):
    own = loader(data, shuffle=True, weights=range(23))
    next(iter(own))
    other = duplicate(own)
    assert other.state_dict() == own.state_dict() and contents(other) == contents(own)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_goes_on(data):
    batches = iter(own := loader(data, shuffle=True))
    next(batches)
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=lambda: theirs.send((contents(batches), contents(own))), daemon=True)
    child.start()
    assert ours.poll(120) and ours.recv() == (contents(batches), contents(own))
    child.join()


def test_threads_run_only_from_the_first_batch_until_it_is_dropped(data):
    before = set(threading.enumerate())
    own = loader(data, num_threads=2)
    batches = iter(own)
    assert len(own) == 6 and own.state_dict() and set(threading.enumerate()) <= before
    next(batches)
    assert len(set(threading.enumerate()) - before) == 2
    del own, batches
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"data": "photos"}, "data must be a data set of arraykit.data, got 'photos'; pass a path to ak.data.folder"),
        ({"transform": 32}, "write batch_size=32"),
        ({"transform": [T.Resize(8)]}, "put the list in T.Compose"),
        ({"transform": abs}, "in Lambda"),
        ({"batch_size": 0}, "batch_size must be an integer from 1"),
        ({"shuffle": "yes"}, "shuffle must be true or false"),
        ({"weights": [1, 2]}, "a value for each of the 23 samples, got 2"),
        ({"weights": [-1] * 23}, "weights must be a list of numbers of at least 0"),
        ({"seed": None}, "seed must be an integer"),
        ({"device": "gpu"}, 'device must be "auto", "cpu", "cuda" or "cuda:N"'),
        ({"to": "tensorflow"}, "to must be None or 'torch' or 'jax'"),
        ({"num_threads": -1}, "num_threads must be an integer from 0"),
        ({"rank": 1}, "give both rank and world_size"),
        ({"rank": 2, "world_size": 2}, "rank must be an integer from 0 to 1, got 2"),
        ({"on_error": "ignore"}, "on_error must be 'raise' or 'skip'"),
    ],
)
def test_bad_arguments_are_refused_at_once(data, keywords, message):
    with pytest.raises((TypeError, ValueError), match=f"^Loader: .*{message}"):
        ak.Loader(**{"data": data} | keywords)
