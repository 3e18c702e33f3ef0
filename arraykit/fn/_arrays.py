"""The operators for arrays of any rank. ``docs/reference.md`` has their formulas."""

import numbers
from collections.abc import Sequence
from typing import Any

from arraykit.fn._nodes import Integer, Number, add, check_device
from arraykit.ops import elementwise
from arraykit.ops.normalization import Normalize
from arraykit.ops.passes.base import Copy
from arraykit.ops.rescaling import PercentileNormalize
from arraykit.pipeline.graph.builder import NodeHandle, builder_of
from arraykit.pipeline.graph.parameters import ParameterHandle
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
    nonzero: bool = False,
    nan_policy: str = "omit",
    white: float | str = "auto",
    device: str | None = None,
    output_datatype: Any = DataType.FLOAT,
    when: Integer | None = None,
) -> NodeHandle:
    """``(x - mean) * scale / stddev + shift``. What is not given is each sample's own, over ``axes`` or all of it.

    With ``nonzero``, zeros count for nothing and stay zero. NaN is left out too, and stays NaN. With
    ``nan_policy="propagate"`` it spoils its sample's statistics, and with ``"raise"`` it is an error.
    """
    return add(
        Normalize,
        x,
        axes=axes,
        mean=mean,
        stddev=stddev,
        scale=scale,
        shift=shift,
        epsilon=epsilon,
        nonzero=nonzero,
        nan_policy=nan_policy,
        white=white,
        device=device,
        output_datatype=output_datatype,
        when=when,
    )


def percentile_normalize(
    x: NodeHandle,
    *,
    percentiles: Sequence[float] = (0.5, 99.5),
    axes: Sequence[int] = (),
    output_range: Sequence[float] = (0.0, 1.0),
    clip: bool = True,
    nonzero: bool = False,
    nan_policy: str = "omit",
    device: str | None = None,
    output_datatype: Any = DataType.FLOAT,
    when: Integer | None = None,
) -> NodeHandle:
    """Maps each sample's two percentiles, over ``axes`` or all of it, to ``output_range``."""
    return add(
        PercentileNormalize,
        x,
        percentiles=percentiles,
        axes=axes,
        output_range=output_range,
        clip=clip,
        nonzero=nonzero,
        nan_policy=nan_policy,
        device=device,
        output_datatype=output_datatype,
        when=when,
    )


def min_max_normalize(
    x: NodeHandle,
    *,
    axes: Sequence[int] = (),
    output_range: Sequence[float] = (0.0, 1.0),
    nonzero: bool = False,
    nan_policy: str = "omit",
    device: str | None = None,
    output_datatype: Any = DataType.FLOAT,
    when: Integer | None = None,
) -> NodeHandle:
    """Maps each sample's least and greatest value, over ``axes`` or all of it, to ``output_range``."""
    return add(
        PercentileNormalize,
        x,
        percentiles=(0, 100),
        axes=axes,
        output_range=output_range,
        nonzero=nonzero,
        nan_policy=nan_policy,
        device=device,
        output_datatype=output_datatype,
        when=when,
    )


def cast(
    x: NodeHandle, *, dtype: Any, overflow: str = "saturate", device: str | None = None, when: Integer | None = None
) -> NodeHandle:
    """The same values in another dtype. Integers are rounded half to even, and what does not fit saturates.

    With ``overflow="raise"`` that is an error instead, and with ``"infinity"`` floats overflow as in NumPy.
    """
    return add(elementwise.Cast, x, dtype=dtype, overflow=overflow, device=device, when=when)


def clip(
    x: NodeHandle,
    *,
    low: float | None = None,
    high: float | None = None,
    device: str | None = None,
    when: Integer | None = None,
) -> NodeHandle:
    """To between the two, of which either may be left out."""
    return add(elementwise.Clip, x, low=low, high=high, device=device, when=when)


def log1p(
    x: NodeHandle, *, device: str | None = None, output_datatype: Any = DataType.FLOAT, when: Integer | None = None
) -> NodeHandle:
    """``ln(1 + abs(x))``."""
    return add(elementwise.Log1p, x, device=device, output_datatype=output_datatype, when=when)


def gaussian_noise(
    x: NodeHandle,
    *,
    mean: Number = 0.0,
    stddev: Number | None = None,
    white: float | str = "auto",
    seed: int = 0,
    device: str | None = None,
    when: Integer | None = None,
) -> NodeHandle:
    """Adds normal noise to each element. ``stddev`` must be given, on the samples' own scale."""
    return add(elementwise.GaussianNoise, x, mean=mean, stddev=stddev, white=white, seed=seed, device=device, when=when)


def _as(product: NodeHandle, dtype: Any, when: Integer | None) -> NodeHandle:
    return product if dtype is DataType.FLOAT else cast(product, dtype=dtype, when=when)


def tensor_mul_scalar_float(
    x: NodeHandle,
    *,
    scalar: Number = 1.0,
    device: str | None = None,
    output_datatype: Any = DataType.FLOAT,
    when: Integer | None = None,
) -> NodeHandle:
    """``x * scalar``."""
    product = add(elementwise.ScalarArithmetic, x, scalar=scalar, device=device, operation="multiply", when=when)
    return _as(product, output_datatype, when)


def tensor_add_tensor_float(
    x: NodeHandle,
    other: NodeHandle | ParameterHandle,
    *,
    device: str | None = None,
    output_datatype: Any = DataType.FLOAT,
    when: Integer | None = None,
) -> NodeHandle:
    """``x + other``."""
    builder_of("tensor_add_tensor_float", x)
    check_device("tensor_add_tensor_float", device)
    if isinstance(other, NodeHandle):
        total = x.builder.add(elementwise.Arithmetic, x, other, operation="add", when=when)
    elif isinstance(other, numbers.Real | ParameterHandle):
        total = x.builder.add(elementwise.ScalarArithmetic, x, operation="add", scalar=other, when=when)
    else:
        raise TypeError(f"tensor_add_tensor_float: other must be a node, a parameter or a number, got {other!r:.200}")
    return _as(total, output_datatype, when)


def copy(x: NodeHandle, *, device: str | None = None, when: Integer | None = None) -> NodeHandle:
    """The same values, in an array of their own."""
    return add(Copy, x, device=device, when=when)


def nop(x: NodeHandle, *, device: str | None = None) -> NodeHandle:
    """``x`` itself."""
    builder_of("nop", x)
    check_device("nop", device)
    return x
