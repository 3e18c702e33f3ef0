"""Keys, passwords and signatures reach the server, and nothing that is stored or shown."""

import base64
import pickle
import traceback

import pytest

import arraykit as ak
from arraykit import fn
from arraykit.errors import printable
from tests.pipelines import pipeline, take
from tests.remote.shards import checked_labels, loader, write_shards

SECRET = "dummy-s3cr3t"
BASIC = "Basic " + base64.b64encode(f"me:{SECRET}".encode()).decode()
WAYS = {
    "header": (lambda url: url, {"headers": {"Authorization": f"Bearer {SECRET}"}}),
    "params": (lambda url: url, {"params": {"token": SECRET}}),
    "password": (lambda url: url.replace("://", f"://me:{SECRET}@"), {}),
    "signature": (lambda url: f"{url}?Expires=1&X-Amz-Signature={SECRET}", {}),
}


def admits(asked):
    return SECRET in asked.path + asked.headers.get("Authorization", "") or asked.headers["Authorization"] == BASIC


def reported(error):
    return "".join(traceback.format_exception(error)) + repr(error) + repr(error.__context__)


@pytest.mark.parametrize("pattern", ["{00..01}.tar", "*.tar", ""])
@pytest.mark.parametrize("way", WAYS)
def test_a_secret_goes_only_to_the_server(web, tmp_path, way, pattern):
    write_shards(web.root, 12)
    web.admits, url = admits, WAYS[way][0](f"{web.url}/{pattern}")
    options = WAYS[way][1] | {"cache_dir": tmp_path / "cache", "retries": 0}

    def graph():
        return fn.cache(
            fn.decoders.image(fn.readers.webdataset(url, storage_options=options)), directory=tmp_path / "fn"
        )

    pipe = pipeline("cpu", graph, enable_checkpointing=True)
    shown = [take(pipe, 3)[0].names, pipe.serialize(), pipe.checkpoint(), pipe.explain(), pipe.get_handle()]
    batches = loader(data := ak.data.webdataset(url, storage_options=options))
    assert checked_labels(batches) == checked_labels(pickle.loads(pickle.dumps(batches))) == list(range(12))
    shown += [data, vars(data), batches.state_dict(), batches.explain(), batches.pipeline.serialize()]
    shown += [(path, path.read_bytes()) for path in tmp_path.rglob("*") if path.is_file()]
    for trouble in ("500", "cut", "reset"):
        web.trouble = lambda path, trouble=trouble: trouble
        with pytest.raises(ak.StorageError, match=web.url) as caught:
            ak.data.webdataset(url, storage_options=options)
        shown.append(reported(caught.value))
    assert SECRET not in repr(shown)


def test_a_checkpoint_holds_under_other_keys(web):
    def made(token):
        url = f"{web.url}/{write_shards(web.root, 24)}?token={token}"
        return loader(ak.data.webdataset(url, storage_options={"headers": {"Key": token}}), shuffle=True)

    first = made("one")
    epoch = iter(first)
    next(epoch)
    state, rest = first.state_dict(), checked_labels(epoch)
    (second := made("two")).load_state_dict(state)
    assert checked_labels(second) == rest


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (f"key={SECRET}", "storage_options must be a dict"),
        ([("secret", SECRET)], "got a list"),
        ({"retries": -1, "secret": SECRET}, "retries in storage_options must be an integer"),
        ({"cache_max_bytes": 5, "secret": SECRET}, "no cache_dir"),
        ({"cache_dir": "s3://cache"}, "must be a folder on this machine"),
        ({"secret": SECRET}, "unexpected keyword argument 'secret'.*check storage_options"),
        ({"headers": {"Key": f"{SECRET}\n"}}, "127.0.0.1"),
        ({"auth": SECRET}, "127.0.0.1"),
    ],
)
def test_wrong_options_are_not_repeated(web, options, message):
    with pytest.raises((ValueError, ak.StorageError), match=message) as caught:
        ak.data.webdataset(f"{web.url}/a.tar", storage_options=options)
    assert SECRET not in reported(caught.value)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sftp://me:p@ss@host/a.jpg: it is bad", "sftp://host/a.jpg: it is bad"),
        ("https://t0ken@host/a@2x.jpg", "https://host/a@2x.jpg"),
        ("https://host/a.jpg?sv=1&sig=a%2Fb/c: it is bad", "https://host/a.jpg: it is bad"),
        ("zip://a.jpg::https://host/a.zip?token=1", "zip://a.jpg::https://host/a.zip"),
        ("https://host/get?id=7&monkey=1", None),
        ("abfs://container@account/a.jpg", None),
        ("/local/what?key=1.jpg", None),
    ],
)
def test_how_a_url_is_shown(text, expected):
    assert printable(text) == (expected or text)
