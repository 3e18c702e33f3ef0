"""Packing a dense array and unpacking it again, with the kernels of its device."""

from types import ModuleType
from typing import Any

import numpy as np

from arraykit.device import Array, address_of, device_of, require_cuda
from arraykit.kernels import cuda
from arraykit.kernels.bitmask import KeyRange, tile_count, word_count
from arraykit.kernels.cpu import sparse as cpu_kernels
from arraykit.memory import TensorPool, default_pool, outputs
from arraykit.ops.core.operands import OnDevice, compact, result_array
from arraykit.ops.sparse.background import Background
from arraykit.ops.sparse.packed import INT64, UINT64, Packed, index_dtype, takes_list


def _kernels(array: Array) -> ModuleType:
    return cpu_kernels if isinstance(array, np.ndarray) else cuda.sparse


def _fits_kernel(dense: Array) -> bool:
    return dense.flags.c_contiguous and (isinstance(dense, np.ndarray) or address_of(dense) % 16 == 0)


def _last(offsets: Array) -> int:
    if isinstance(offsets, np.ndarray):
        return int(offsets[-1])
    total = default_pool("pinned").empty((1,), np.int64)
    (offsets.data + (offsets.nbytes - total.nbytes)).copy_to_host_async(address_of(total), total.nbytes)
    require_cuda().cuda.get_current_stream().synchronize()
    return int(total[0])


def _parts(dense: Array, span: KeyRange | None, pool: TensorPool | None) -> tuple[Array, ...]:
    """Returns the values and the index of the elements outside ``span``.

    With None it keeps those that have a bit set.
    """
    device, size = device_of(dense), dense.size
    mask = outputs.empty((word_count(size),), UINT64, device, pool)
    offsets = outputs.empty((tile_count(size) + 1,), INT64, device, pool)
    packer = _kernels(dense).Packer(dense, mask, offsets, span)
    if size:
        packer.mark()
    nnz = _last(offsets) if size else 0
    values = outputs.empty((nnz,), dense.dtype, device, pool)
    indices = outputs.empty((nnz,), index_dtype(size), device, pool) if takes_list(size, nnz) else None
    if nnz:
        packer.pack(values, indices)
    return (values, mask, offsets) if indices is None else (values, indices)


def pack(x: Array, background: Background, pool: TensorPool | None = None) -> Packed:
    """Packs ``x``. On CUDA the work is queued on the current stream, and the host waits for the number of values."""
    with OnDevice(x):
        dense = x if _fits_kernel(x) else compact(x, pool)
        if background.is_zero or background.has_span:
            parts = _parts(dense, None if background.is_zero else background.span(), pool)
        else:
            kept = background.kept(dense.reshape(-1))
            parts = compact(dense.reshape(-1)[kept], pool), *_parts(kept, None, pool)[1:]
    return Packed(x.shape, parts, background.fill)


def unpack(packed: Packed, out: Any = None, pool: TensorPool | None = None) -> Array:
    """The dense array, on the same device. On CUDA the work is queued on the current stream."""
    values, kernels = packed.values, _kernels(packed.values)
    with OnDevice(values):
        out = result_array("densify", out, packed.shape, values.dtype, values, pool)
        if out.size:
            dense = out if _fits_kernel(out) else outputs.empty(out.shape, out.dtype, device_of(out), pool)
            (kernels.unpack_listed if packed.is_listed else kernels.unpack_masked)(dense, packed.fill, *packed.parts)
            if dense is not out:
                out[...] = dense
    return outputs.publish(out)
