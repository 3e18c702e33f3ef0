"""``pipeline_def``, the decorator that defines a pipeline by a function."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from arraykit.pipeline.graph.builder import current
from arraykit.pipeline.pipeline import Pipeline

_CONSTRUCTOR = inspect.signature(Pipeline).parameters.keys()


def pipeline_def(fn: Callable[..., Any] | None = None, **defaults: Any) -> Callable[..., Any]:
    """Decorates a function that returns a graph's outputs, so that calling it gives a ``Pipeline``.

    Each keyword of such a call goes to the function if the function has that parameter, and to ``Pipeline`` if the
    constructor has it. The function therefore cannot take ``**kwargs``.

    Args:
        fn: The function, which calls ``arraykit.fn`` and returns one output or a tuple of them.
        **defaults: Arguments of ``Pipeline``, which a call may replace.

    Returns:
        A function that makes a new, unbuilt pipeline at each call.

    Example:
        @ak.pipeline_def(batch_size=4)
        def thumbnails(root):
            files, _ = fn.readers.file(root)
            return fn.resize(fn.decoders.image(files), resize_shorter=64)

        pipe = thumbnails("photos", seed=3)
    """
    if fn is None:
        return functools.partial(pipeline_def, **defaults)
    parameters = inspect.signature(fn).parameters
    if any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
        raise TypeError(f"pipeline_def: {fn.__name__} must name its keywords, so that they can be told from Pipeline's")

    @functools.wraps(fn)
    def make(*arguments: Any, **keywords: Any) -> Pipeline:
        if unknown := sorted(keywords.keys() - parameters.keys() - _CONSTRUCTOR):
            raise TypeError(f"{fn.__name__}: neither it nor Pipeline has an argument {unknown[0]!r}")
        settings = defaults | {name: value for name, value in keywords.items() if name in _CONSTRUCTOR}
        with Pipeline(**settings) as pipeline:
            returned = fn(*arguments, **{name: value for name, value in keywords.items() if name in parameters})
            current("pipeline_def").set_returned(returned)
        return pipeline

    return make
