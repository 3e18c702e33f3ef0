"""rocAL's statistics of each sample.

Each gives a value for each channel, and with several channels one more for them all: four values for an RGB image.
"""

from typing import Any, TypedDict, Unpack

from arraykit.fn._nodes import add
from arraykit.ops import reducing
from arraykit.pipeline.graph.builder import NodeHandle
from arraykit.types import Layout


class Reducing(TypedDict, total=False):
    """The keywords of every statistic."""

    device: str | None
    output_layout: Layout
    output_dtype: Any


def tensor_sum(x: NodeHandle, **keywords: Unpack[Reducing]) -> NodeHandle:
    """Returns the sum of each channel of each sample, and then that of all its channels, by default as float32.

    Example::

        values = fn.tensor_sum(x, output_dtype="int64")
    """
    return add(reducing.TensorSum, x, **keywords)


def tensor_mean(x: NodeHandle, **keywords: Unpack[Reducing]) -> NodeHandle:
    """Returns the mean of each channel of each sample, and then that of all its channels, by default as float32.

    Example::

        values = fn.tensor_mean(x)
    """
    return add(reducing.TensorMean, x, **keywords)


def tensor_stddev(x: NodeHandle, *, mean_tensor: NodeHandle, **keywords: Unpack[Reducing]) -> NodeHandle:
    """Returns the standard deviation of each channel of each sample, and then that of all its channels.

    Args:
        mean_tensor: The means that the deviations are measured from, as ``tensor_mean`` gives them.

    Example::

        values = fn.tensor_stddev(x, mean_tensor=fn.tensor_mean(x))
    """
    return add(reducing.TensorStddev, x, mean_tensor, **keywords)


def tensor_min(x: NodeHandle, **keywords: Unpack[Reducing]) -> NodeHandle:
    """Returns the least value of each channel of each sample, and then that of all its channels.

    Example::

        values = fn.tensor_min(x)
    """
    return add(reducing.TensorMin, x, **keywords)


def tensor_max(x: NodeHandle, **keywords: Unpack[Reducing]) -> NodeHandle:
    """Returns the greatest value of each channel of each sample, and then that of all its channels.

    Example::

        values = fn.tensor_max(x)
    """
    return add(reducing.TensorMax, x, **keywords)
