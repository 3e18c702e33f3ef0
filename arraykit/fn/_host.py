"""The nodes that take whole samples on the host. The steps before them run on the CPU, even in a GPU pipeline."""

import contextlib
import inspect
from collections.abc import Callable
from typing import Any, NoReturn

from arraykit.fn._nodes import add
from arraykit.pipeline.graph.builder import NodeHandle, builder_of
from arraykit.pipeline.graph.parameters import ParameterHandle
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


def _refuse_batch_function(function: Any) -> None:
    """rocAL passes its function a whole batch. Given one sample, such a function would work along the wrong axes."""
    first = ""
    with contextlib.suppress(TypeError, ValueError):  # some built-in functions have no signature
        first = next(iter(inspect.signature(function).parameters), "")
    if "batch" in first.lower().split("_"):
        raise ValueError(
            f"python_function: the function's argument is called {first!r}, but it would get one sample, where rocAL's "
            "gets a whole batch. Write it for one sample, with one axis less, and rename the argument"
        )


def python_function(
    x: NodeHandle,
    *others: NodeHandle | ParameterHandle,
    function: Callable[..., Any],
    name: str | None = None,
    output_layout: Layout | None = None,
    device: str | None = None,
    **unknown: NoReturn,
) -> NodeHandle:
    """Calls your own function on each sample, as ``function(sample, *others)``.

    The function takes NumPy arrays, and returns one array of any shape, always of the same dtype and rank. It is called
    from several threads, and may be called more than once for a sample.

    Args:
        *others: Further nodes or parameters, whose values for the sample are passed too.
        function: The function.
        name: What a pipeline file stores in place of the function; by default its ``__name__``. To load such a file,
            pass ``deserialize(..., callables={name: function})``.
        output_layout: The layout of the function's results.

    Example::

        x = fn.python_function(x, function=lambda image: image[..., ::-1], name="to_bgr")
    """
    if unknown:
        problem = f"python_function: it has no argument {next(iter(unknown))!r}"
        if unknown.keys() & {"output_dims", "dtype", "layout"}:
            problem += (
                ". rocAL's passes the function a whole batch, and this one a single sample: write the function for one "
                "sample, leave out output_dims and dtype, which its result gives, and pass layout as output_layout"
            )
        raise TypeError(problem)
    _refuse_batch_function(function)
    builder = builder_of(PythonFunction.name, x)
    name = builder.add_callable(PythonFunction.name, function, name)
    return add(
        PythonFunction, x, *map(builder.as_node, others), function=name, output_layout=output_layout, device=device
    )
