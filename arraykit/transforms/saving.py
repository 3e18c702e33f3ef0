"""Writing and reading the files of saved transforms. ``docs/formats.md`` describes the format."""

import enum
from collections.abc import Callable, Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np

from arraykit.ops.core import checks
from arraykit.pipeline.saving import sealing
from arraykit.schemas.pipeline_pb2 import TransformDef, TransformFile, Value

FORMAT_VERSION = 1

_MOST_NESTED = 24  # transforms within transforms. Protobuf reads 100 levels of messages, and each takes up to four.
_PLAIN = (bool, "flag"), (int, "integer"), (float, "number"), (str, "text")
_DTYPE = checks.dtype(checks.REALS)


@runtime_checkable
class Saved(Protocol):
    """What saving needs of a transform. ``Transform`` imports this module, and so cannot be named here."""

    @property
    def name(self) -> str: ...

    def arguments(self) -> dict[str, Any]: ...


class _Writing:
    def __init__(self) -> None:
        self._functions: dict[str, Any] = {}

    def transform(self, transform: Saved, stored: TransformDef, depth: int = 0) -> None:
        if not type(transform).__module__.startswith("arraykit.transforms."):
            raise TypeError(f"save: {transform.name} is not one of arraykit.transforms, so no file can make it again")
        if depth > _MOST_NESTED:
            raise ValueError(f"save: transforms may lie {_MOST_NESTED} deep within each other; flatten the recipe")
        stored.name = transform.name
        for name, value in transform.arguments().items():
            self._value(value, stored.arguments.add(key=name), depth)

    def _value(self, value: Any, stored: Value, depth: int) -> None:
        if isinstance(value, enum.Enum):
            value = value.value
        elif isinstance(value, np.dtype):
            value = value.name
        elif isinstance(value, np.generic):
            value = value.item()
        if field := next((field for kind, field in _PLAIN if isinstance(value, kind)), None):
            setattr(stored, field, value)
        elif isinstance(value, Saved):
            self.transform(value, stored.transform, depth + 1)
        elif isinstance(value, list | tuple):
            stored.sequence.SetInParent()
            for item in value:
                self._value(item, stored.sequence.items.add(), depth)
        elif isinstance(value, Mapping):
            stored.mapping.SetInParent()
            for key, item in value.items():
                self._value(item, stored.mapping.items.add(key=key), depth)
        elif isinstance(value, np.ndarray):
            stored.array.dtype, stored.array.data = value.dtype.name, value.astype(value.dtype.name).tobytes()
            stored.array.shape.extend(value.shape)
        elif callable(value):
            stored.function = self._name_of(value)
        elif value is not None:
            raise TypeError(f"save: an argument cannot be stored, as it is {value!r:.200}")

    def _name_of(self, function: Callable[..., Any]) -> str:
        """Returns the name to store for a function: its own, numbered if another function has that name."""
        name = own = getattr(function, "__name__", type(function).__name__)
        count = 1
        while self._functions.setdefault(name, function) != function:
            count += 1
            name = f"{own}_{count}"
        return name


def write(transform: Saved, path: Any) -> bytes:
    """The bytes of the transform's file. They are also written to ``path``, unless that is None."""
    message = TransformFile(format_version=FORMAT_VERSION)
    _Writing().transform(transform, message.transform)
    if message.ByteSize() > sealing.MAX_BYTES - 16:
        raise ValueError(f"save: the file would have {message.ByteSize():,} bytes, over {sealing.MAX_BYTES:,}")
    return sealing.seal(message, path)


Make = Callable[[str, dict[str, Any]], Any]
"""A function that makes a transform from its class's name and its arguments, or raises ``ValueError``."""


def _value(stored: Value, make: Make, callables: Mapping[str, Any]) -> Any:
    match kind := stored.WhichOneof("value"):
        case None:
            return None
        case "transform":
            return _transform(stored.transform, make, callables)
        case "sequence":
            return [_value(item, make, callables) for item in stored.sequence.items]
        case "mapping":
            return {item.key: _value(item, make, callables) for item in stored.mapping.items}
        case "array":
            dtype = _DTYPE("an array", "its dtype", stored.array.dtype)
            return np.frombuffer(stored.array.data, dtype).reshape(tuple(stored.array.shape))
        case "function":
            if stored.function not in callables:
                raise ValueError(f"it calls a function of yours; pass it as callables={{{stored.function!r}: ...}}")
            return callables[stored.function]
    return getattr(stored, kind)


def _transform(stored: TransformDef, make: Make, callables: Mapping[str, Any]) -> Any:
    return make(stored.name, {item.key: _value(item, make, callables) for item in stored.arguments})


def read(source: Any, make: Make, callables: Mapping[str, Any]) -> Any:
    """The transform in a file, or in its bytes. Runs no code from it."""
    data, path = (source, None) if isinstance(source, bytes | bytearray | memoryview) else (None, source)
    with sealing.unseal("load", TransformFile, FORMAT_VERSION, data, path) as message:
        if not message.HasField("checksum"):
            raise ValueError("it is cut off; save it again")
        return _transform(message.transform, make, callables)
