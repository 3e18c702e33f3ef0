"""Stand-ins for the functions of rocAL that arraykit lacks."""

from collections.abc import Callable
from typing import Any, NoReturn


def unsupported(name: str, subject: str) -> Callable[..., NoReturn]:
    """Returns a function called ``name`` that raises an error saying that ``subject`` is not supported."""

    def refuse(*arguments: Any, **keywords: Any) -> NoReturn:
        raise NotImplementedError(
            f"{name}: {subject} is not supported; load it with another library, and pass that to fn.external_source"
        )

    refuse.__name__, refuse.__doc__ = name.rpartition(".")[2], f"An error: {subject} is not supported."
    return refuse
