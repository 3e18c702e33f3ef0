"""What the wrappers share."""

from typing import Any

from arraykit.ops import checks
from arraykit.ops.declaration import Declaration
from arraykit.pipeline.builder import NodeHandle, builder_of

_DEVICE = checks.one_of(None, "cpu", "gpu", "mixed")


def check_device(caller: str, device: Any) -> None:
    """As in rocAL, the pipeline decides where operators run."""
    _DEVICE(caller, "device", device)


def add(kind: type[Declaration], given: dict[str, Any], **replaced: Any) -> NodeHandle:
    """A node of ``x``. ``given`` is the wrapper's ``locals()``, whose other names are the declaration's."""
    arguments = given | replaced
    x = arguments.pop("x")
    check_device(kind.name, arguments.pop("device"))
    return builder_of(kind.name, x).add(kind, x, **arguments)
