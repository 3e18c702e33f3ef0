"""The records that ``TensorPool.stats`` and ``TensorPool.snapshot`` return."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PoolStats:
    """A pool's figures for one device at one moment, from ``TensorPool.stats()``. Sizes are as the pool rounds them."""

    used_bytes: int
    """The bytes in live blocks, including those that have spilled."""
    free_bytes: int
    """The bytes that are reserved, and in no live block."""
    total_bytes: int
    """The bytes reserved from the system or the driver, including donations. Managed memory is not counted."""
    peak_used_bytes: int
    """The highest ``used_bytes`` since the pool was made, or since ``reset_peaks()``."""
    peak_total_bytes: int
    """The highest ``total_bytes`` in the same time."""
    limit: int
    """The most that may be reserved, or 0 for no limit."""
    alloc_count: int
    """How many requests were served."""
    hit_count: int
    """How many requests were served without new memory."""
    n_free_blocks: int
    """How many separate stretches of memory are idle."""
    spilled_bytes: int = 0
    """The part of ``used_bytes`` that is in managed memory."""
    peak_spilled_bytes: int = 0
    """The highest ``spilled_bytes`` since the pool was made, or since ``reset_peaks()``."""
    graph_bytes: int = 0
    """The part of ``free_bytes`` that is kept for captured graphs."""


@dataclass(frozen=True)
class LiveBlock:
    """A block of memory that some array still refers to, from ``TensorPool.snapshot()``."""

    address: int
    """The address of the block's first byte."""
    size: int
    """The block's bytes, as the pool has rounded them."""
    stream: int | None
    """The handle of the stream that it was allocated on; None for the host's blocks and Numba's."""
    origin: str | None
    """``"file:line"`` of the code that made it, if ``record_origins`` was on."""
    stack: tuple[str, ...] = ()
    """``origin`` and up to three of its callers, the innermost first. Lines of the array libraries are left out."""
