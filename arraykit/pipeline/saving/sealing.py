"""What pipeline files, checkpoints and transform files share: a version, a checksum, and atomic writes."""

import contextlib
import os
import zlib
from collections.abc import Iterator
from typing import Any, TypeVar

from google.protobuf.message import DecodeError

from arraykit.files import replacing
from arraykit.schemas.pipeline_pb2 import Checkpoint, PipelineDef, TransformFile

MAX_BYTES = 1 << 30

_CHECKSUM_BYTES = 6  # the field's tag and its value

_Message = TypeVar("_Message", PipelineDef, Checkpoint, TransformFile)


def seal(message: PipelineDef | Checkpoint | TransformFile, filename: Any) -> bytes:
    """Returns the message's bytes with their checksum. With a ``filename``, it also writes them atomically."""
    message.checksum = zlib.crc32(message.SerializeToString(deterministic=True))
    data = message.SerializeToString(deterministic=True)
    if filename is not None:
        with replacing(filename) as file:
            file.write(data)
    return data


@contextlib.contextmanager
def unseal(caller: str, kind: type[_Message], version: int, data: Any, filename: Any) -> Iterator[_Message]:
    """Yields the checked message in ``data`` or in the file.

    A ``ValueError`` in the block becomes a ``RuntimeError`` that names the file.
    """
    if (data is None) == (filename is None):
        raise ValueError(f"{caller}: give either the bytes or a filename, not {'both' if filename else 'neither'}")
    if data is None:
        source = os.fsdecode(filename)
        with open(source, "rb") as file:
            data = file.read(MAX_BYTES + 1) if os.fstat(file.fileno()).st_size <= MAX_BYTES else None
    elif isinstance(data, bytes | bytearray | memoryview):
        source = "the given bytes"
        data = bytes(data)
    else:
        raise TypeError(f"{caller}: the first argument must be bytes, got {data!r:.200}; give a path as filename=")
    try:
        if not data:
            raise ValueError(f"it is empty, or over the limit of {MAX_BYTES:,} bytes")
        message = kind.FromString(data)
        if not message.IsInitialized():
            raise DecodeError("required fields are missing")
        if message.format_version > version:
            raise ValueError(f"it has format {message.format_version}, and this is {version}; upgrade arraykit")
        if message.HasField("checksum") and message.checksum != zlib.crc32(data[:-_CHECKSUM_BYTES]):
            raise DecodeError("its checksum is wrong")
        yield message
    except DecodeError as error:
        raise RuntimeError(
            f"{caller}: cannot use {source}: it is damaged or of another kind ({error}); save it again"
        ) from None
    except ValueError as error:
        raise RuntimeError(f"{caller}: cannot use {source}: {error}") from None
