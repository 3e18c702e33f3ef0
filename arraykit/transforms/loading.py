"""``load``, which makes a transform from its saved file."""

from collections.abc import Callable, Mapping
from typing import Any

from arraykit.transforms import saving
from arraykit.transforms.base import CLASSES, Transform, parameters_of


def _make(name: str, arguments: dict[str, Any]) -> Transform:
    if name not in CLASSES:
        raise ValueError(f"its transform {name!r} is unknown; upgrade arraykit")
    parameters = parameters_of(CLASSES[name])
    if unknown := arguments.keys() - {parameter.name for parameter in parameters}:
        raise ValueError(f"{name} has no argument {min(unknown)!r}; if a later arraykit wrote the file, upgrade")
    try:
        positional: list[Any] = []
        if any(parameter.kind == parameter.VAR_POSITIONAL for parameter in parameters):
            for parameter in parameters:
                if parameter.kind != parameter.KEYWORD_ONLY:
                    value = arguments.pop(parameter.name)
                    positional += value if parameter.kind == parameter.VAR_POSITIONAL else [value]
        return CLASSES[name](*positional, **arguments)
    except (KeyError, TypeError) as error:
        raise ValueError(f"its arguments for {name} are wrong ({error})") from None


def load(path: Any, callables: Mapping[str, Callable[..., Any]] | None = None) -> Transform:
    """The transform that ``Transform.save`` wrote. Loading runs no code from the file.

    Args:
        path: The file's path, or its bytes.
        callables: The functions of any ``Lambda``, by their names. A file holds only those names.

    Example::

        T.load("eval.transform")("cat.jpg")
    """
    transform: Transform = saving.read(path, _make, callables or {})
    return transform
