"""The operators for arrays of any rank. ``docs/reference.md`` has their formulas."""

from collections.abc import Sequence
from typing import Any

from arraykit.fn._nodes import add, check_device
from arraykit.ops.normalization import Normalize
from arraykit.ops.passes import Copy
from arraykit.pipeline.builder import NodeHandle, builder_of
from arraykit.types import DataType


def normalize(
    x: NodeHandle,
    *,
    axes: Sequence[int] = (),
    mean: Sequence[float] = (),
    stddev: Sequence[float] = (),
    scale: float = 1.0,
    shift: float = 0.0,
    epsilon: float = 0.0,
    device: str | None = None,
    output_datatype: Any = DataType.FLOAT,
) -> NodeHandle:
    """``(x - mean) * scale / stddev + shift``. What is not given is each sample's own, over ``axes`` or all of it."""
    return add(Normalize, locals())


def copy(x: NodeHandle, *, device: str | None = None) -> NodeHandle:
    """The same values, in an array of their own."""
    return add(Copy, locals())


def nop(x: NodeHandle, *, device: str | None = None) -> NodeHandle:
    """``x`` itself."""
    builder_of("nop", x)
    check_device("nop", device)
    return x
