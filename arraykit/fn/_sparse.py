"""Packed outputs."""

from arraykit.fn._nodes import add
from arraykit.ops.sparse.node import Sparsify
from arraykit.pipeline.graph.builder import NodeHandle


def sparsify(
    x: NodeHandle, *, fill_value: float = 0, threshold: float | None = None, device: str | None = None
) -> NodeHandle:
    """An output whose batch is one ``SparseTensor``, as ``ak.sparsify`` packs it. No operator can take it.

    It stores the elements that are not ``fill_value`` or, with a ``threshold``, not within that distance of it. Samples
    of unequal size lie among the fill.
    """
    return add(Sparsify, x, fill_value=fill_value, threshold=threshold, device=device)
