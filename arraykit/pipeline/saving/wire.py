"""Encodes the arguments of declarations as rocAL's protobuf messages, and decodes them."""

from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np

from arraykit.ops.core.declaration import Declaration
from arraykit.pipeline.graph.parameters import Distribution, Parameter
from arraykit.remote import StorageOptions
from arraykit.schemas.pipeline_pb2 import Arguments

_INSTANCES = {
    Distribution.CONSTANT: "SimpleParameter",
    Distribution.UNIFORM: "UniformRand",
    Distribution.DISCRETE: "CustomRand",
    Distribution.NORMAL: "NormalRand",
    Distribution.COMPUTED: "ComputedParameter",
    Distribution.SLOT: "SlotParameter",
}
_KINDS = {name: kind for kind, name in _INSTANCES.items()}
# For each type: the field of a single value, and that of a vector.
_FIELDS = {
    "int": ("ints", "int_vectors"),
    "unsigned": ("uints", "int_vectors"),
    "size_t": ("uints", "int_vectors"),
    "float": ("floats", "float_vectors"),
    "bool": ("bools", ""),
    "string": ("strings", "string_vectors"),
    "char_str": ("strings", "string_vectors"),
    "map_string": ("", "string_vectors"),
}

_Declaration = TypeVar("_Declaration", bound=Declaration)


def _type_of(value: Any) -> str:
    kinds = (bool, "bool"), (int, "int"), (float, "float"), (str | np.dtype, "string")
    return next(name for kind, name in kinds if isinstance(value, kind))


def encode(name: str, value: Any, type_name: str = "") -> Arguments:
    """Encodes one argument. ``type_name`` is one of rocAL's types or an enum's name; by default the value decides."""
    argument = Arguments(name=name, is_vector=isinstance(value, tuple))
    if isinstance(value, Parameter):
        argument.type, argument.instance_name = "int" if value.integer else "float", _INSTANCES[value.kind]
        stored = argument.param
        stored.param_type, stored.id = value.kind, value.id
        getattr(stored, f"param_val_{argument.type}").extend(value.values)
        if value.kind == Distribution.DISCRETE:
            stored.frequency.extend(value.frequencies)
            stored.size = len(value.values)
        if value.operands:
            stored.operation = value.operation
            stored.operands.extend(encode("operand", operand) for operand in value.operands)
    elif type_name and type_name not in _FIELDS:
        argument.type, argument.instance_name = "enum", type_name
        argument.enum_value.name, argument.enum_value.value = type_name, value
    elif isinstance(value, tuple):
        argument.type = type_name or _type_of(value[0] if value else 0)
        getattr(argument, _FIELDS[argument.type][1]).add().values.extend(value)
    else:
        argument.type = type_name or _type_of(value)
        getattr(argument, _FIELDS[argument.type][0]).append(value.name if isinstance(value, np.dtype) else value)
    return argument


def decode(argument: Arguments) -> Any:
    if argument.type in ("nullptr", "shared_ptr"):
        return None
    if argument.type == "enum":
        return argument.enum_value.value
    if argument.instance_name in _KINDS and argument.type in ("int", "float"):
        stored = argument.param
        values = tuple(getattr(stored, f"param_val_{argument.type}"))
        operands = tuple(map(decode, stored.operands))
        if not all(isinstance(operand, Parameter | int | float) for operand in operands):
            raise ValueError(f"the argument {argument.name!r} is computed from {operands}, which are not all numbers")
        kind = _KINDS[argument.instance_name]
        integer = argument.type == "int"
        return Parameter(kind, integer, values, tuple(stored.frequency), stored.id, stored.operation, operands)
    field = _FIELDS.get(argument.type, ("", ""))[argument.is_vector]
    if not field or len(payload := getattr(argument, field)) != 1:
        raise ValueError(f"the argument {argument.name!r} does not hold one value of its type, {argument.type!r}")
    return tuple(payload[0].values) if argument.is_vector else payload[0]


def encode_all(declaration: Declaration) -> list[Arguments]:
    """Encodes all arguments but None and secrets. Defaults are written too, so that a file never depends on them."""
    stored = (pair for pair in vars(declaration).items() if not isinstance(pair[1], StorageOptions | None))
    return [encode(name, value) for name, value in stored]


def decode_all(kind: type[_Declaration], arguments: Iterable[Arguments]) -> _Declaration:
    values = {argument.name: decode(argument) for argument in arguments}
    if unknown := [name for name in values if name not in kind.arguments()]:
        raise ValueError(f"{kind.name} has no argument {unknown[0]!r}; if a later arraykit wrote the file, upgrade")
    for name, declared in kind.arguments().items():
        if declared.required and name not in values:
            raise ValueError(f"{kind.name} lacks its argument {name!r}")
    return kind(**values)
