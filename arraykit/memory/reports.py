"""What a pool tells of itself."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PoolStats:
    """One device's state at one moment. Sizes are as rounded by the pool."""

    used_bytes: int
    """In live blocks, those that have spilled included."""
    free_bytes: int
    """Reserved, and in no live block."""
    total_bytes: int
    """Reserved from the system or the driver, donations included. Managed memory is not counted."""
    peak_used_bytes: int
    """Like every peak, since the pool was made or ``reset_peaks`` was called."""
    peak_total_bytes: int
    limit: int
    """The most that may be reserved, or 0 for no limit."""
    alloc_count: int
    """Requests served."""
    hit_count: int
    """Requests served without new memory."""
    n_free_blocks: int
    """Separate idle stretches of memory."""
    spilled_bytes: int = 0
    """The part of ``used_bytes`` that is in managed memory."""
    peak_spilled_bytes: int = 0
    graph_bytes: int = 0
    """The part of ``free_bytes`` that is kept for captured graphs."""


@dataclass(frozen=True)
class LiveBlock:
    """A block that some array still refers to."""

    address: int
    size: int
    stream: int | None
    """The handle of the stream that it was allocated on; None for the host's blocks and Numba's."""
    origin: str | None
    """``"file:line"`` of the code that made it, if ``record_origins`` was on."""
    stack: tuple[str, ...] = ()
    """``origin`` and up to three of its callers, the innermost first. Lines of the array libraries are left out."""
