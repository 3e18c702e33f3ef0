"""The nodes that take whole samples on the host. The steps before them run on the CPU, even in a GPU pipeline."""

import contextlib
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from arraykit.fn._nodes import add
from arraykit.ops.core import checks
from arraykit.pipeline.graph.builder import NodeHandle, builder_of
from arraykit.pipeline.graph.parameters import ParameterHandle
from arraykit.pipeline.host.batch_functions import PythonBatchFunction
from arraykit.pipeline.host.caching import CacheNode
from arraykit.pipeline.host.functions import PythonFunction
from arraykit.types import Layout


def cache(
    x: NodeHandle, *, max_bytes: int | str | None = None, directory: Any = None, sparse: bool | str = False
) -> NodeHandle:
    """Keeps each sample of ``x``, so that later epochs skip the steps before it.

    None of those steps may be random. A sample is computed again if its file or one of the steps has changed. Once
    ``max_bytes`` are held, or the disk is full, the remaining samples are computed in every epoch.

    Args:
        max_bytes: A limit such as ``"8GiB"`` or ``"50%"``. By default the caches of a process take at most half of the
            machine's or the container's memory, divided among the machine's ranks, and a cache in ``directory`` at most
            half of the disk's free space.
        directory: A folder for the samples, which other runs and shards can share. By default they are kept in memory.
        sparse: Whether samples are stored packed, as ``docs/caches.md`` describes.

    Example::

        x = fn.cache(fn.resize(x, resize_shorter=256), max_bytes="8GiB")
    """
    return add(CacheNode, x, max_bytes=max_bytes, directory=directory, sparse=sparse)


def _names_a_batch(function: Any) -> bool:
    """Whether the function's first argument has a name such as ``batch`` or ``image_batch``."""
    first = ""
    with contextlib.suppress(TypeError, ValueError):  # some built-in functions have no signature
        first = next(iter(inspect.signature(function).parameters), "")
    return "batch" in first.lower().split("_")


def python_function(
    x: NodeHandle,
    *others: NodeHandle | ParameterHandle,
    function: Callable[..., Any],
    name: str | None = None,
    output_layout: Layout | None = None,
    batch_processing: bool | None = None,
    output_dims: Sequence[int] | None = None,
    dtype: Any = None,
    layout: Layout | None = None,
    device: str | None = None,
) -> NodeHandle:
    """Calls your own function on each sample, as ``function(sample, *others)``, or on each batch as rocAL does.

    The function takes NumPy arrays, and returns one array of any shape, always of the same dtype and rank. It is called
    from several threads, and may be called more than once for a sample.

    Args:
        *others: Further nodes or parameters, whose values for the sample are passed too.
        function: The function.
        name: What a pipeline file stores in place of the function; by default its ``__name__``. To load such a file,
            pass ``deserialize(..., callables={name: function})``.
        output_layout: The layout of the function's results.
        batch_processing: Whether it gets and returns a whole batch, in which samples of unequal size lie among zeros.
            None means that it does if one of the next three is given, or if its argument has a name such as ``batch``.
        output_dims: The shape of each sample that a function of batches returns.
        dtype: The dtype that it returns. With this it is not tried on a batch of one sample first.
        layout: rocAL's name for ``output_layout``.

    Example::

        x = fn.python_function(x, function=lambda image: image[..., ::-1], name="to_bgr")
    """
    caller = PythonFunction.name
    of_rocal = any(given is not None for given in (output_dims, dtype, layout))
    if batch_processing is None:
        batch_processing = of_rocal or _names_a_batch(function)
    if of_rocal and not checks.FLAG(caller, "batch_processing", batch_processing):
        raise TypeError(
            f"{caller}: output_dims, dtype and layout are for a function of batches; for one of samples, leave out the "
            "first two, which its result gives, and pass layout as output_layout"
        )
    if layout is not None and output_layout is not None:
        raise TypeError(f"{caller}: give either layout or output_layout, which are the same")
    builder = builder_of(caller, x)
    name = builder.add_callable(caller, function, name)
    inputs = x, *map(builder.as_node, others)
    if not batch_processing:
        return add(PythonFunction, *inputs, function=name, output_layout=output_layout, device=device)
    layout = output_layout if layout is None else layout
    return add(
        PythonBatchFunction, *inputs, function=name, output_layout=layout, output_dims=output_dims, dtype=dtype,
        device=device,
    )  # fmt: skip
