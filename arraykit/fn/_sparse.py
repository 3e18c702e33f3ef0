"""``fn.sparsify``, which delivers an output in packed form."""

from arraykit.fn._nodes import add
from arraykit.ops.sparse.node import Sparsify
from arraykit.pipeline.graph.builder import NodeHandle


def sparsify(
    x: NodeHandle, *, fill_value: float = 0, threshold: float | None = None, device: str | None = None
) -> NodeHandle:
    """Makes an output whose batch is one ``SparseTensor``, packed as by ``ak.sparsify``.

    No operator can take the result. Samples of unequal size are padded with the fill.

    Args:
        fill_value: The value of the elements that are not stored.
        threshold: Also drops the elements that are within this distance of ``fill_value``.

    Example::

        pipe.set_outputs(x, fn.sparsify(mask))
    """
    return add(Sparsify, x, fill_value=fill_value, threshold=threshold, device=device)
