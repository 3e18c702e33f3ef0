"""The operators for arrays of any rank. ``docs/reference.md`` has their formulas."""

import numbers
from collections.abc import Sequence
from typing import Any

from arraykit.fn._nodes import Integer, Number, add, check_device
from arraykit.ops import elementwise
from arraykit.ops.cropping import Flip
from arraykit.ops.normalization import Normalize
from arraykit.ops.passes.base import Copy
from arraykit.ops.rescaling import PercentileNormalize
from arraykit.pipeline.graph.builder import NodeHandle, builder_of
from arraykit.pipeline.graph.parameters import ParameterHandle
from arraykit.types import DataType, Layout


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
    """Computes ``(x - mean) * scale / sqrt(stddev**2 + epsilon) + shift`` for each sample.

    Args:
        axes: The axes of a sample over which the statistics are taken. By default they are taken over all axes.
        mean: One number, or values for the axes that are not in ``axes``. By default it is each sample's own mean.
        stddev: The standard deviation, in the same form. By default it is each sample's own.
        scale: The factor after the division.
        shift: What is added last.
        epsilon: What is added to the variance.
        nonzero: Whether zeros are left out of the statistics, and stay zero.
        nan_policy: ``"omit"`` leaves NaN out of the statistics, ``"propagate"`` makes them NaN, and ``"raise"`` makes
            NaN an error.
        output_datatype: The dtype of the result.

    Example::

        x = fn.normalize(x, axes=(0, 1))  # each channel of an HWC image by itself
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
    """Maps two percentiles of each sample linearly to the ends of ``output_range``.

    Args:
        percentiles: The low and the high percentile, from 0 to 100.
        axes: The axes of a sample over which the statistics are taken. By default they are taken over all axes.
        output_range: The values that the two percentiles become.
        clip: Whether results are clipped to ``output_range``.
        nonzero: Whether zeros are left out of the statistics, and stay zero.
        nan_policy: ``"omit"`` leaves NaN out of the statistics, ``"propagate"`` makes them NaN, and ``"raise"`` makes
            NaN an error.
        output_datatype: The dtype of the result.

    Example::

        x = fn.percentile_normalize(x, percentiles=(1, 99))
    """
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
    """Maps the least and the greatest value of each sample linearly to the ends of ``output_range``.

    Args:
        axes: The axes of a sample over which the statistics are taken. By default they are taken over all axes.
        output_range: The values that the least and the greatest become.
        nonzero: Whether zeros are left out of the statistics, and stay zero.
        nan_policy: ``"omit"`` leaves NaN out of the statistics, ``"propagate"`` makes them NaN, and ``"raise"`` makes
            NaN an error.
        output_datatype: The dtype of the result.

    Example::

        x = fn.min_max_normalize(x, output_range=(-1, 1))
    """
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
    """Converts the values to another dtype, without scaling them. Conversion to integers rounds half to even.

    Args:
        dtype: The dtype of the result.
        overflow: What becomes of a value that does not fit. ``"saturate"`` takes the nearest that does, ``"raise"``
            makes it an error, and ``"infinity"`` lets floats overflow as in NumPy.

    Example::

        x = fn.cast(x, dtype="float16")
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
    """Limits the values to a range. The dtype stays.

    Args:
        low: The least value of the result. None sets no lower limit.
        high: The greatest value of the result. None sets no upper limit.

    Example::

        x = fn.clip(x, low=16, high=235)
    """
    return add(elementwise.Clip, x, low=low, high=high, device=device, when=when)


def log1p(
    x: NodeHandle, *, device: str | None = None, output_datatype: Any = DataType.FLOAT, when: Integer | None = None
) -> NodeHandle:
    """Computes ``ln(1 + abs(x))``, as rocAL does.

    Args:
        output_datatype: The float dtype of the result.

    Example::

        x = fn.log1p(x)
    """
    return add(elementwise.Log1p, x, device=device, output_datatype=output_datatype, when=when)


def log(
    x: NodeHandle, *, device: str | None = None, output_datatype: Any = DataType.FLOAT, when: Integer | None = None
) -> NodeHandle:
    """Computes ``ln(abs(x))``, as rocAL does. The result for 0 is that for the least positive float.

    Args:
        output_datatype: The float dtype of the result.

    Example::

        x = fn.log(x)
    """
    return add(elementwise.Log, x, device=device, output_datatype=output_datatype, when=when)


def converted(x: NodeHandle, dtype: Any, layout: Layout | None = None) -> NodeHandle:
    """Returns ``x`` in that dtype and image layout, for an operator that keeps both. None leaves either as it is."""
    if layout is not None:
        return add(Flip, x, output_layout=layout, output_dtype=dtype)  # which flips nothing, and fuses
    return x if dtype is None else cast(x, dtype=dtype)


def gaussian_noise(
    x: NodeHandle,
    *,
    mean: Number = 0.0,
    stddev: Number | None = None,
    white: float | str = "auto",
    seed: int = 0,
    device: str | None = None,
    output_layout: Layout | None = None,
    output_dtype: Any = None,
    when: Integer | None = None,
) -> NodeHandle:
    """Adds normal noise to each element. The dtype stays, so integers saturate.

    Args:
        mean: The mean of the noise, on the samples' own scale.
        stddev: The standard deviation of the noise, on the samples' own scale. It must be given.

    Example::

        x = fn.gaussian_noise(x, stddev=fn.uniform([5, 25]))  # for uint8 pixels
    """
    x = add(elementwise.GaussianNoise, x, mean=mean, stddev=stddev, white=white, seed=seed, device=device, when=when)
    return converted(x, output_dtype, output_layout)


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
    """Multiplies each element by a number. You can also write ``x * scalar``.

    Args:
        scalar: The factor.
        output_datatype: The dtype of the result.

    Example::

        x = fn.tensor_mul_scalar_float(x, scalar=1 / 255)
    """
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
    """Adds two samples element by element. You can also write ``x + other``.

    Args:
        other: A node whose samples broadcast against those of ``x`` as in NumPy, a parameter, or a number.
        output_datatype: The dtype of the result.

    Example::

        total = fn.tensor_add_tensor_float(x, y)
    """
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
    """Copies each sample into an array of its own.

    Example::

        twin = fn.copy(x)
    """
    return add(Copy, x, device=device, when=when)


def nop(x: NodeHandle, *, device: str | None = None) -> NodeHandle:
    """Returns ``x`` itself, and adds no node. It exists for rocAL's programs.

    Example::

        assert fn.nop(x) is x
    """
    builder_of("nop", x)
    check_device("nop", device)
    return x
