"""A command's result, and the formatting of text for a terminal."""

import importlib.util
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from arraykit.errors import printable


class Report(NamedTuple):
    """A command's result, both for ``--json`` and for people."""

    data: dict[str, Any]
    lines: list[str]


def error_text(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{os.fsdecode(error.filename)}: {error.strerror}"
    return str(error).strip().removeprefix("deserialize: ").removeprefix("show: ") or type(error).__name__


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def size_text(nbytes: int) -> str:
    unit, scale = unit_for(nbytes)
    return f"{nbytes / scale:.1f} {unit}" if scale > 1 else f"{nbytes} {unit}"


def unit_for(nbytes: int) -> tuple[str, int]:
    """Return the name of the binary unit that suits a size, and that unit's bytes."""
    power = min(max(nbytes.bit_length() - 1, 0) // 10, 4)
    return ("B", "KiB", "MiB", "GiB", "TiB")[power], 1024**power


def shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def how_to_install(extra: str) -> str:
    return f'pip install "arraykit-gpu[{extra}]"'


def require_extra(feature: str, module: str, extra: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise RuntimeError(f"{feature} needs {module}, which is not installed; run: {how_to_install(extra)}")
