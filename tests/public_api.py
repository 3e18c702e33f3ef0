"""The public names and their signatures, as text. ``python -m tests.public_api`` prints them."""

import enum
import importlib
import inspect

from tests import stand_ins

MODULES = [
    "arraykit", "arraykit.cache", "arraykit.fn", "arraykit.fn.decoders", "arraykit.fn.random", "arraykit.fn.readers",
    "arraykit.memory", "arraykit.ops", "arraykit.pipeline", "arraykit.plugin.generic", "arraykit.plugin.jax",
    "arraykit.plugin.pytorch", "arraykit.types", "arraykit.variables", "arraykit.data", "arraykit.transforms",
    "arraykit.plugin.tf",
]  # fmt: skip


def signature(function):
    """Without annotations, which may change."""
    found = inspect.signature(function)
    parameters = [each.replace(annotation=each.empty) for each in found.parameters.values()]
    return str(found.replace(parameters=parameters, return_annotation=found.empty))


def members(name, kind):
    fields = {field for base in kind.__mro__ for field in inspect.get_annotations(base)}
    own = {member for base in kind.__mro__ if base.__module__.startswith("arraykit") for member in vars(base)}
    for member in sorted(fields | own):
        value = inspect.getattr_static(kind, member, None)
        if not member.startswith("_") or (member in ("__init__", "__new__") and inspect.isfunction(value)):
            is_call = isinstance(value, classmethod | staticmethod) or inspect.isfunction(value)
            yield f"{name}.{member}{signature(getattr(kind, member)) if is_call else ''}"


def lines():
    seen = set()
    for module in map(importlib.import_module, MODULES):
        for short in sorted(getattr(module, "__all__", None) or filter(str.isupper, vars(module))):
            name, value = f"{module.__name__}.{short}", getattr(module, short)
            if isinstance(value, enum.Enum):
                yield f"{name} = {value.value}"
            elif inspect.isfunction(value):
                yield name + signature(value)
            else:
                yield name
                if inspect.isclass(value) and not issubclass(value, enum.Enum) and value not in seen:
                    seen.add(value)
                    yield from members(name, value)


if __name__ == "__main__":
    stand_ins.replace("torch", "jax")  # signatures need neither
    print(*lines(), sep="\n")
