"""The JSON file that ``stats`` writes and ``prep --normalize`` reads."""

import contextlib
import json
import math
from typing import Any, NamedTuple

from arraykit.ops.core import checks

_FORMAT = "arraykit.stats"
_BY_CHANNEL, _BY_AXES = 1, 2  # versions. The second has "figures_shape", without which its figures would be misread

_MOST_BYTES = 64 << 20
_SHAPE = checks.many(checks.integer(1), expected="a list of positive integers")
_FIELDS = {
    "mean": checks.many(checks.real(rounded=False), expected="a number, or a list with one for each channel"),
    "std": checks.many(
        checks.real(0, rounded=False), expected="a number of at least 0, or a list with one for each channel"
    ),
}


class Figures(NamedTuple):
    """A mean and a standard deviation to normalize by. Both have a value for each channel, or one for them all."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    most: float | None = None
    """The greatest value of the data that they are of, if that is known."""
    shape: tuple[int, ...] | None = None
    """If the figures are for other axes than the channels', the shape in which they broadcast against a sample."""


def header(shape: tuple[int, ...] | None) -> dict[str, Any]:
    """The first fields of a file whose ``Figures`` have this ``shape``."""
    if shape is None:
        return {"format": _FORMAT, "version": _BY_CHANNEL}
    return {"format": _FORMAT, "version": _BY_AXES, "figures_shape": shape}


def _figures(content: Any) -> Figures:
    content = content if isinstance(content, dict) else {}
    version = content.get("version") if content.get("format") == _FORMAT else _BY_CHANNEL
    if version not in (_BY_CHANNEL, _BY_AXES):
        raise ValueError(f"it has format {version!r}, and this is {_BY_AXES}; upgrade arraykit")
    if any(content.get(name) in (None, []) for name in _FIELDS):
        raise ValueError('it must be a JSON object with a "mean" and a "std"')
    mean, std = (check("it is wrong", name, content[name]) for name, check in _FIELDS.items())
    count = max(len(mean), len(std))
    if {len(mean), len(std)} - {1, count}:
        raise ValueError(f'it has {len(mean)} values in "mean" and {len(std)} in "std"; give one for each channel')
    shape = _SHAPE("it is wrong", "figures_shape", content.get("figures_shape")) if version == _BY_AXES else None
    if shape is not None and math.prod(shape) != count:
        raise ValueError(f'it has {count} values in "mean", which do not fill its "figures_shape" of {shape}')
    most = None
    with contextlib.suppress(KeyError, TypeError, ValueError):  # a file that is written by hand need not have it
        most = max(_FIELDS["mean"]("", "max", content["max"]))
    # A channel that never varies is only shifted.
    std = tuple(each or 1.0 for each in std)
    return Figures(mean * (count // len(mean)), std * (count // len(std)), most, shape)


def read(path: str) -> Figures:
    with open(path, "rb") as file:
        data = file.read(_MOST_BYTES + 1)
    try:
        if len(data) > _MOST_BYTES:
            raise ValueError(f"it has over {_MOST_BYTES:,} bytes")
        return _figures(json.loads(data))
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ValueError(f"--normalize {path}: it is not JSON ({error}); make it with 'arraykit stats -o'") from None
    except (ValueError, TypeError) as error:
        raise ValueError(f"--normalize {path}: {error}") from None
