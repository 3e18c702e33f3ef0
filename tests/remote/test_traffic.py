"""How much is asked of a server, and when: reading ahead, runs of neighbours, and the caches on disk."""

import concurrent.futures
import gzip
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import arraykit as ak
from arraykit import fn
from arraykit.reading import remembering
from arraykit.remote import disk_cache, fetcher
from arraykit.sources.runs import LANES, shuffled_in_runs
from tests.datasets import encoded, example, record, write_tar
from tests.pipelines import pipeline, samples, take
from tests.remote.shards import checked_labels, loader, picture, write_shards


def settled(web):
    count = -1
    while count < (count := len(web.requests)) or web.at_once:
        time.sleep(0.1)


def stored_bytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_small_arrays_are_fetched_ahead_and_once(web):
    for index in range(64):
        np.save(web.root / f"{index:02}.npy", picture(index, 300).astype(np.uint16))
    web.delay = 0.03
    pipe = pipeline("cpu", lambda: fn.readers.numpy(web.url), 8, num_threads=1)
    assert np.array_equal([array for _, array in samples(pipe)], [picture(index, 300) for index in range(64)])
    assert web.most_at_once > 8 and web.requests.count("/63.npy") <= 3  # its version, and its bytes for two epochs


def test_plain_shards_among_compressed_ones_are_fetched_ahead(web):
    write_shards(web.root, 400)
    (web.root / "00.tar.gz").write_bytes(gzip.compress((web.root / "00.tar").read_bytes()))
    data = ak.data.webdataset([f"{web.url}/00.tar.gz", f"{web.url}/01.tar"])
    web.requests.clear()
    assert sorted(checked_labels(loader(data, shuffle=True))) == list(range(400))
    assert set(web.requests) == {"/01.tar"} and len(web.requests) < 5


@pytest.mark.parametrize("connections", [3, 24])
def test_many_requests_are_under_way_for_one_thread(web, connections):
    for index in range(48):
        (web.root / f"{index:02}.png").write_bytes(encoded(picture(index)))
    data = ak.data.folder(web.url, storage_options={"connections": connections})
    settled(web)
    web.delay, web.most_at_once = 0.3 if connections > 3 else 0.01, 0
    assert len(next(iter(loader(data, 16, num_threads=1)))["image"]) == 16
    assert connections // 2 < web.most_at_once <= connections + 1  # the server counts an answered one a little longer


@pytest.mark.slow
def test_a_large_shuffled_data_set_is_read_once_in_runs(web):
    url = f"{web.url}/{write_shards(web.root, 2200, 3, side=2)}"
    data = ak.data.webdataset(url)
    order = checked_labels(loader(data, 100, shuffle=True), side=2)
    assert sorted(order) == list(range(2200)) and order == shuffled_in_runs(2200, 16, 0, 0).tolist()
    assert len(web.requests) < 200
    ranks = [checked_labels(loader(data, 50, shuffle=True, rank=rank, world_size=2), side=2) for rank in range(2)]
    assert ranks == [order[::2], order[1::2]]
    plain = ak.data.webdataset(url, shuffle_run=1), ak.data.webdataset(web.root)
    first, second = (next(iter(loader(each, 100, shuffle=True)))["label"].tolist() for each in plain)
    assert first == second != order[:100]


@given(st.integers(2, 3000), st.sampled_from([2, 5, 16]), st.integers(0, 9), st.integers(0, 9))
def test_runs_give_each_sample_once(count, run, seed, epoch):
    assert sorted(shuffled_in_runs(count, run, seed, epoch)) == list(range(count))


def test_runs_mix_well_and_change_with_the_epoch():
    orders = [shuffled_in_runs(100_000, 16, 0, epoch) for epoch in range(2)]
    assert len(set(orders[0][:LANES] // 100)) > 0.9 * LANES
    assert abs(np.corrcoef(orders[0], np.arange(100_000))[0, 1]) < 0.05
    assert len(set(orders[0][:1024]) & set(orders[1][:1024])) < 100
    assert np.ptp(orders[0][:1024:LANES]) == 15


@pytest.mark.slow
def test_reading_ahead_has_a_bound(web, monkeypatch):
    monkeypatch.setattr(fetcher, "AHEAD_BYTES", 20_000)
    monkeypatch.setattr(fetcher, "_PIECE_BYTES", 5000)
    data = ak.data.webdataset(f"{web.url}/{write_shards(web.root, 400)}")
    settled(web)
    web.sent.clear()
    epoch = iter(loader(data, 2))
    labels = checked_labels([next(epoch)])
    settled(web)
    assert 20_000 < sum(web.sent) < 80_000
    assert labels + checked_labels(epoch) == list(range(400))
    assert sum(web.sent) < 1.3 * stored_bytes(web.root)


def test_samples_that_a_later_cache_has_are_not_fetched(web):
    for index in range(32):
        (web.root / f"{index:02}.png").write_bytes(encoded(picture(index)))
    pipe = pipeline("cpu", lambda: fn.cache(fn.decoders.image(fn.readers.file(web.url)[0])))
    take(pipe, 3 * len(pipe))
    settled(web)
    web.requests.clear()
    take(pipe, 2 * len(pipe))
    assert not web.requests


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("arraykit.remote.client.BLOCK_BYTES", 4096)


def test_the_disk_cache_serves_later_epochs_and_runs(web, tmp_path, small_blocks):
    url, options = f"{web.url}/{write_shards(web.root, 40)}", {"cache_dir": tmp_path / "cache"}

    def epochs():
        web.sent.clear()
        batches = loader(ak.data.webdataset(url, storage_options=options), shuffle=True)
        assert [sorted(checked_labels(batches)) for _ in range(2)] == [list(range(40))] * 2
        return sum(web.sent)

    assert epochs() == stored_bytes(web.root) + 2
    assert epochs() == 2  # a byte of each shard, for its version
    next((tmp_path / "cache").rglob("*.block")).write_bytes(b"cut off")
    assert 2 < epochs() <= 2 + 4096
    write_shards(web.root, 40)
    assert epochs() == stored_bytes(web.root) + 2


def test_the_disk_cache_keeps_its_bound_and_what_is_in_use(web, tmp_path, small_blocks):
    (cache := tmp_path / "cache").mkdir()
    (cache / "mine.block").write_bytes(b"not the cache's")
    options = {"cache_dir": cache, "cache_max_bytes": 30_000}
    write_shards(web.root, 80)
    kept = []
    for shard in ("00", "01"):
        batches = loader(ak.data.webdataset(f"{web.url}/{shard}.tar", storage_options=options), shuffle=True)
        for _ in range(2):
            assert len(checked_labels(batches)) == 40
            settled(web)
            kept.append(set(cache.rglob("??/*.block")))
            assert 25_000 < stored_bytes(cache) - 15 <= 30_000
        del batches
    assert kept[0] == kept[1] and kept[2] == kept[3] and not kept[1] & kept[2]
    assert (cache / "mine.block").exists()


def test_writers_share_the_bound(tmp_path):
    def fill(number):
        cache = caches[number]
        for block in range(40):
            cache.put(disk_cache.name_of(f"s3://{number}", ak.files.versions.Version(1, 1), block), bytes(1000))

    caches = [disk_cache.DiskCache(str(tmp_path), 50_000) for _ in range(4)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(fill, range(4)))
    assert 49_000 <= stored_bytes(tmp_path) <= 50_000


def test_a_cache_that_cannot_be_made_or_written(web, tmp_path, caplog):
    url = f"{web.url}/{write_shards(web.root, 8)}"
    with pytest.raises(ak.StorageError, match=r"00.tar/cache: it cannot be made"):
        ak.data.webdataset(url, storage_options={"cache_dir": web.root / "00.tar" / "cache"})
    (tmp_path / "cache" / ".arraykit-ledger").mkdir(parents=True)
    data = ak.data.webdataset(url, storage_options={"cache_dir": tmp_path / "cache"})
    assert checked_labels(loader(data)) == list(range(8)) and caplog.text.count("nothing more is cached") == 1


def test_a_shard_is_listed_once_for_each_version(web, monkeypatch):
    def opening():
        web.sent.clear()
        count = len(ak.data.webdataset(f"{web.url}/a.tar", image="png"))
        settled(web)
        return count, sum(web.sent)

    monkeypatch.setattr(remembering, "LEAST_BYTES", 0)
    for count in (20, 21):
        files = {"png": encoded(picture(0)), "bin": bytes(200_000)}
        write_tar(web.root / "a.tar", {f"{i}.{ext}": data for i in range(count) for ext, data in files.items()})
        first, second = opening(), opening()
        assert first[0] == second[0] == count and first[1] > 3_000_000 and second[1] < 200_000


def test_so_is_a_tfrecord_file_unless_it_is_damaged(web, monkeypatch):
    def opening():
        return pipeline(
            "cpu", lambda: fn.decoders.image(fn.readers.tfrecord(web.url)["image/encoded"]), 1, on_error="skip"
        )

    monkeypatch.setattr(remembering, "LEAST_BYTES", 0)
    content = b"".join(record(example({"image/encoded": [encoded(picture(index))]})) for index in range(5))
    (web.root / "a").write_bytes(content[:-1])
    assert [len(opening().skipped) for _ in range(2)] == [1, 1]
    (web.root / "a").write_bytes(content)
    first = samples(opening())
    monkeypatch.setattr("arraykit.reading.tfrecord._scan", None)
    assert len(first) == 5 and np.array_equal([x for _, x in samples(opening())], [x for _, x in first])
