"""TensorPool: one placement policy for host, pinned and CUDA memory."""

from arraykit.memory.defaults import default_pool, install
from arraykit.memory.pool import TensorPool
from arraykit.memory.reports import LiveBlock, PoolStats

__all__ = ["LiveBlock", "PoolStats", "TensorPool", "default_pool", "install"]
