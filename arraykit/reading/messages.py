"""Classes for other libraries' protobuf messages, made without those libraries.

Only the fields that are read need to be declared: protobuf passes over the others.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Descriptor = descriptor_pb2.FieldDescriptorProto


class WireField(NamedTuple):
    name: str
    number: int
    kind: str
    """A scalar type as a ``.proto`` file spells it, such as ``"int32"``, or the name of another message."""
    is_repeated: bool = False


def message_classes(messages: Mapping[str, Sequence[WireField]]) -> dict[str, Any]:
    """The class of each message, by name. They are in a pool of their own, and cannot clash with the library's."""
    file = descriptor_pb2.FileDescriptorProto(name="messages.proto", syntax="proto2")
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for field in fields:
            label = _Descriptor.LABEL_REPEATED if field.is_repeated else _Descriptor.LABEL_OPTIONAL
            added = message.field.add(name=field.name, number=field.number, label=label)
            if field.kind in messages:
                added.type, added.type_name = _Descriptor.TYPE_MESSAGE, f".{field.kind}"
            else:
                added.type = _Descriptor.Type.Value(f"TYPE_{field.kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in messages}
