"""Sparse tensors: arrays that store only the elements that differ from one fill value.

``tensor`` has the public class. The other modules work on the plain record ``packed.Packed`` that the class holds.
"""

from arraykit.ops.sparse.tensor import (
    SparseTensor,
    _unpickle,
    densify,
    for_torch,
    is_foreign_sparse,
    packed_of,
    sparsify,
    wrap,
)

__all__ = ["SparseTensor", "_unpickle", "densify", "for_torch", "is_foreign_sparse", "packed_of", "sparsify", "wrap"]
