"""TensorFlow's ``Example`` message, without TensorFlow."""

import functools
from collections.abc import Sequence
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto
_ONE, _MANY = _Field.LABEL_OPTIONAL, _Field.LABEL_REPEATED

# The fields of each message, numbered from 1. On the wire a map is a list of entries.
_MESSAGES: dict[str, list[tuple[str, Any, Any]]] = {
    "Bytes": [("value", _MANY, _Field.TYPE_BYTES)],
    "Floats": [("value", _MANY, _Field.TYPE_FLOAT)],
    "Integers": [("value", _MANY, _Field.TYPE_INT64)],
    "Feature": [("bytes", _ONE, "Bytes"), ("floats", _ONE, "Floats"), ("integers", _ONE, "Integers")],
    "Entry": [("key", _ONE, _Field.TYPE_STRING), ("value", _ONE, "Feature")],
    "Features": [("entries", _MANY, "Entry")],
    "Example": [("features", _ONE, "Features")],
}


@functools.cache
def _example_class() -> Any:
    """In a pool of its own, where it cannot clash with TensorFlow's."""
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (field, label, kind) in enumerate(fields, 1):
            types = {"type": _Field.TYPE_MESSAGE, "type_name": f".{kind}"} if isinstance(kind, str) else {"type": kind}
            message.field.add(name=field, number=number, label=label, **types)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


def parse(data: bytes | memoryview) -> dict[str, Sequence[Any]]:
    """The values of each feature: bytes, floats or integers. Raises protobuf's ``DecodeError``."""
    features = ((entry.key, entry.value) for entry in _example_class().FromString(data).features.entries)
    return {key: feature.bytes.value or feature.integers.value or feature.floats.value for key, feature in features}
