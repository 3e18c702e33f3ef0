"""Servers on loopback. No test here may reach anything else, or find real keys."""

import itertools
import os

import pytest

from tests.remote.servers import TroubledServer

pytest.importorskip("fsspec.implementations.http")

_buckets = itertools.count()


@pytest.fixture(autouse=True)
def nothing_else(monkeypatch, tmp_path_factory):
    for name in [
        name for name in os.environ if name.startswith(("AWS_", "FSSPEC_")) or name.lower().endswith("_proxy")
    ]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("caches")))
    monkeypatch.setattr("arraykit.remote.attempts._FIRST_PAUSE", 0.002)


@pytest.fixture
def web(tmp_path):
    """Serves the folder ``web.root``."""
    (root := tmp_path / "served").mkdir()
    with TroubledServer(root) as server:
        yield server
        server.stop()


class Bucket:
    def __init__(self, endpoint):
        import boto3

        name = f"bucket-{next(_buckets)}"
        self.url = f"s3://{name}"
        self.options = {"key": "dummy-key", "secret": "dummy-secret", "endpoint_url": endpoint}
        keys = {"aws_access_key_id": "dummy-key", "aws_secret_access_key": "dummy-secret"}
        self.objects = boto3.resource("s3", "us-east-1", endpoint_url=endpoint, **keys).create_bucket(Bucket=name)

    def upload(self, folder):
        for path in (path for path in folder.rglob("*") if path.is_file()):
            self.objects.put_object(Key=str(path.relative_to(folder)), Body=path.read_bytes())
        return self.url


@pytest.fixture(scope="session")
def s3_endpoint():
    pytest.importorskip("s3fs")
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def bucket(s3_endpoint):
    return Bucket(s3_endpoint)
