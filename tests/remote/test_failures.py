"""A server in trouble gives the right bytes after a retry, or an error with the URL. Nothing hangs or goes missing."""

import collections
import gzip
import os
import socket

import pytest

import arraykit as ak
from tests.datasets import encoded, write_tar
from tests.processes import run_python
from tests.remote.servers import TROUBLES
from tests.remote.shards import checked_labels, loader, picture, write_shards

QUICK = {"retries": 1}


def timeout_for(trouble):
    """Short only where it must pass, since a busy machine may be slow to answer."""
    return {"timeout": 1 if trouble in ("stall", "stalled body", "trickle") else 60}


def opened(web, kind, options):
    if kind == "shards":
        return ak.data.webdataset(f"{web.url}/{write_shards(web.root, 24)}", storage_options=options)
    for index in range(12):
        (web.root / f"{index:02}").mkdir()
        (web.root / f"{index:02}" / "a.png").write_bytes(encoded(picture(index)))
    return ak.data.folder(web.url, storage_options=options)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["shards", "files"])
@pytest.mark.parametrize("trouble", TROUBLES)
def test_a_request_is_repeated(web, kind, trouble):
    data, seen = opened(web, kind, timeout_for(trouble) | {"retries": 20}), collections.Counter()
    web.trouble = lambda path: trouble if seen.update([path]) or seen[path] == 1 else None
    assert sorted(checked_labels(loader(data, shuffle=True))) == list(range(len(data)))
    assert min(seen.values()) > 1


@pytest.mark.slow
@pytest.mark.parametrize("trouble", TROUBLES)
def test_lasting_trouble_is_an_error_even_when_skipping(web, trouble):
    data = opened(web, "shards", QUICK | timeout_for(trouble))
    web.trouble = lambda path: trouble if "01.tar" in path else None
    batches = loader(data, on_error="skip")
    with pytest.raises(
        ak.StorageError, match=rf"^{web.url}/0[01].tar: it failed 2 times, because .*; check the server"
    ):
        checked_labels(batches)
    assert not batches.skipped


@pytest.mark.parametrize("form", ["", "/{00..01}.tar", "/packed.tgz", "/*.tar"])
def test_a_failure_while_opening_is_no_missing_or_damaged_file(web, form):
    write_shards(web.root, 8, side=200)
    (web.root / "packed.tgz").write_bytes(gzip.compress((web.root / "00.tar").read_bytes(), 1))
    ak.data.webdataset(web.url + form)
    for count in range(len(web.requests)):
        web.requests.clear()
        web.trouble = lambda path, count=count: "500" if len(web.requests) > count else None
        try:
            assert len(ak.data.webdataset(web.url + form, storage_options={"retries": 0})) in (4, 8, 12)
            assert count > 3  # only what was fetched ahead has failed
        except ak.StorageError as error:
            assert web.url in str(error) and "500" in str(error)


def test_a_file_without_an_extension_is_not_left_out(web):
    (web.root / "a.png").write_bytes(encoded(picture(0)))
    (web.root / "bare").write_bytes(encoded(picture(1)))
    web.trouble = lambda path: "500" if path == "/bare" else None
    with pytest.raises(ak.StorageError, match="/bare"):
        ak.data.folder(web.url, storage_options=QUICK)


def test_an_epoch_goes_on_once_the_server_is_back(web):
    batches = loader(opened(web, "shards", QUICK))
    web.trouble = lambda path: "500"
    with pytest.raises(ak.StorageError):
        for _ in range(3):
            checked_labels(batches)
    web.trouble = lambda path: None
    assert checked_labels(batches) == list(range(24))


def test_a_server_without_ranges(web):
    web.trouble = lambda path: "no ranges"
    assert checked_labels(loader(opened(web, "shards", None))) == list(range(24))  # a small file is read whole
    write_tar(web.root / "large.tar", {"0.png": encoded(picture(0)), "0.bin": bytes(9 << 20)})
    web.requests.clear()
    with pytest.raises(
        ak.StorageError, match=f"{web.url}/large.tar: it failed 3 times, because the server ignores Range"
    ):
        ak.data.webdataset(f"{web.url}/large.tar", storage_options={"retries": 2})


def test_nobody_listens():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/a.tar"
        with pytest.raises(ak.StorageError, match=f"{url}: it failed 5 times, because .*Cannot connect"):
            ak.data.webdataset(url)


@pytest.mark.parametrize("trouble", ["500", "stall", "cut", "reset", "short range", "no ranges"])
def test_s3_in_trouble(web, trouble):
    """For reading an object, a folder on a web server will do as a bucket."""
    pytest.importorskip("s3fs")
    (web.root / "bucket").mkdir()
    options = {"key": "dummy-key", "secret": "dummy-secret", "endpoint_url": web.url}
    url = "s3://bucket/" + write_shards(web.root / "bucket", 24)
    ak.data.webdataset(url, storage_options=options)  # the first request loads much of botocore
    data = ak.data.webdataset(url, storage_options=options | QUICK | timeout_for(trouble))
    web.trouble = lambda path: trouble
    with pytest.raises(ak.StorageError, match=r"^s3://bucket/0[01].tar: it failed 2 times"):
        checked_labels(loader(data, on_error="skip"))


def test_s3_without_keys(s3_endpoint):
    with pytest.raises(ak.StorageError, match=r's3://bucket/a.tar: .*credentials; give "key" and "secret"'):
        ak.data.webdataset("s3://bucket/a.tar", storage_options={"endpoint_url": s3_endpoint})


@pytest.mark.parametrize("place", ["http", "cached", "s3", "file"])
def test_a_shard_that_is_replaced_is_an_error(request, web, tmp_path, place):
    def publish(first):
        write_tar(tmp_path / "new", {f"{i}.png": encoded(picture(first + i, 300)) for i in range(8)})
        os.replace(tmp_path / "new", web.root / "a.tar")
        return bucket.upload(web.root) if bucket else f"file://{web.root}" if place == "file" else web.url

    bucket = request.getfixturevalue("bucket") if place == "s3" else None
    options = (
        bucket.options
        if bucket
        else {"cache_dir": tmp_path / "cache", "cache_max_bytes": 1500_000}
        if place == "cached"
        else None
    )
    data = ak.data.webdataset(publish(0) + "/a.tar", storage_options=options)
    publish(8)
    with pytest.raises(ak.SampleError, match=r"a.tar: it was changed or removed after it was opened"):
        list(loader(data))


def test_a_file_that_has_gone_is_a_bad_sample(web):
    data = opened(web, "files", None)
    (web.root / "03" / "a.png").unlink()
    with pytest.raises(ak.SampleError, match=f"{web.url}/03/a.png: it cannot be read .No such file"):
        list(loader(data))
    batches = loader(data, on_error="skip")
    assert checked_labels(batches) == [0, 1, 2, *range(4, 12)] and list(batches.skipped) == ["03/a.png"]


@pytest.mark.slow
def test_a_fork_and_the_end_of_a_process(web):
    """The child reads while the parent's requests are under way, and both end quietly with some still stalled."""
    url = f"{web.url}/{write_shards(web.root, 48)}"
    web.delay, web.trouble = 0.02, lambda path: "stall" if "never" in path else None
    program = f"""
        import os, sys, threading, warnings
        import arraykit as ak
        from tests.remote.shards import checked_labels, loader

        warnings.simplefilter("ignore", DeprecationWarning)
        batches = loader(ak.data.webdataset({url!r}, storage_options={{"retries": 0}}), shuffle=True)
        threading.Thread(target=ak.data.webdataset, args=["{web.url}/never.tar"], daemon=True).start()
        threading.excepthook = lambda _: None
        next(iter(batches))
        child = os.fork()
        assert sorted(checked_labels(batches)) == list(range(48))
        if child:
            assert os.waitpid(child, 0)[1] == 0
            print(len(checked_labels(batches)))
    """
    assert run_python(program) == "48\n"
