"""S3 and its like, through s3fs, which finds the keys, the region and the endpoint.

It calls S3's operations one by one, since ``cat_file`` does not tell which version of an object its bytes are from, and
``find`` cannot go on after a page has failed.
"""

import errno
from typing import Any

import botocore.exceptions
import numpy as np
from s3fs import S3FileSystem

from arraykit.files.versions import Version
from arraykit.remote import backend
from arraykit.remote.backend import Answer, Backend, Deadline, Page, RequestFailed, RequestRefused

_CHUNK_BYTES = 1 << 20
_NO_KEYS = (
    botocore.exceptions.NoCredentialsError, botocore.exceptions.PartialCredentialsError,
    botocore.exceptions.ProfileNotFound,
)  # fmt: skip


def _version(size: int, etag: str) -> Version:
    return backend.version_from(size, etag.strip('"'))


class S3Backend(Backend):
    def __init__(self, options: dict[str, Any]) -> None:
        # The client repeats requests and limits their number, so the libraries beneath it must not.
        config = {
            "retries": {"total_max_attempts": 1},
            "max_pool_connections": 1024,
            **options.get("config_kwargs", {}),
        }
        self._system = S3FileSystem(**options | {"config_kwargs": config}, asynchronous=True, skip_instance_cache=True)
        self._system.retries = 1
        self._system.connect_timeout = self._system.read_timeout = None

    async def close(self) -> None:
        await (await self._system.set_session()).close()

    async def _call(self, operation: str, **arguments: Any) -> Any:
        try:
            return await self._system._call_s3(operation, self._system.kwargs, **arguments, **self._system.req_kw)
        except _NO_KEYS as error:
            remedy = 'give "key" and "secret" in storage_options, or {"anon": True} for a public bucket'
            raise RequestRefused(f"{error}; {remedy}") from None
        except botocore.exceptions.ParamValidationError as error:
            raise RequestRefused(f"{str(error).splitlines()[-1]:.200}; check the URL") from None

    def _object(self, url: str) -> dict[str, str]:
        bucket, key, version = self._system.split_path(url)
        if not key or key.endswith("/"):
            raise IsADirectoryError
        return {"Bucket": bucket, "Key": key, **({"VersionId": version} if version else {})}

    async def version(self, url: str, deadline: Deadline) -> Version:
        head = await self._call("head_object", **self._object(url))
        return _version(head["ContentLength"], head.get("ETag", ""))

    async def read(self, url: str, start: int, stop: int | None, deadline: Deadline) -> Answer:
        span = {} if stop is None else {"Range": backend.range_header(start, stop)}
        try:
            answer = await self._call("get_object", **self._object(url), **span)
        except OSError as error:
            if error.errno == errno.EINVAL and (version := await self.version(url, deadline)).size <= start:
                return Answer(np.zeros(0, np.uint8), version)
            raise
        try:
            length = total = answer["ContentLength"]
            if stop is None:
                backend.require_small(total)
            elif "ContentRange" in answer:
                length, total = backend.span_of(answer["ContentRange"], start, stop)
            elif start or stop < total:
                raise RequestFailed("the server ignores Range requests, so the file cannot be read in parts")
            data = await backend.received(answer["Body"].iter_chunks(_CHUNK_BYTES), length, deadline)
            return Answer(data, _version(total, answer.get("ETag", "")))
        finally:
            answer["Body"].close()

    async def _listed(self, url: str, **arguments: Any) -> tuple[str, Any]:
        bucket, key, _ = self._system.split_path(url)
        prefix = key.rstrip("/") + "/" if key else ""
        return prefix, await self._call("list_objects_v2", Bucket=bucket, Prefix=prefix, **arguments)

    async def is_folder(self, url: str, deadline: Deadline) -> bool:
        try:
            prefix, listed = await self._listed(url, MaxKeys=1)
        except FileNotFoundError:  # there is no such bucket
            return False
        return bool(listed.get("Contents")) or not prefix

    async def page(self, url: str, token: str, deadline: Deadline) -> Page:
        prefix, listed = await self._listed(url, **({"ContinuationToken": token} if token else {}))
        objects = (each for each in listed.get("Contents", ()) if each["Key"] != prefix)
        files = {each["Key"][len(prefix) :]: _version(each["Size"], each.get("ETag", "")) for each in objects}
        return Page(files, [listed["NextContinuationToken"]] if listed.get("IsTruncated") else [])
