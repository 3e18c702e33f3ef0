"""`TensorPool`: one allocator for host, pinned and CUDA memory, which CuPy, Numba and torch can share.

- ``pool`` has `TensorPool`, ``defaults`` the process's own pools and `install`, and ``reports`` their figures.
- ``limits`` parses sizes such as "2GiB". ``numba_plugin`` makes a pool Numba's memory manager.
- ``outputs`` allocates arraykit's own results, and ``foreign`` views other libraries' arrays as NumPy's or CuPy's.
- ``resource`` is the contract between a pool and a kind of memory, which ``host/`` and ``cuda/`` implement.
- ``policy/`` decides when to grow, wait and release, and ``core/`` is its compiled fast path.
- ``torch/`` plugs a pool into torch, and ``handover/`` protects memory that another library may still be using.
- ``tracing/`` records allocations, for traces and reports.

Pickles name the modules ``defaults`` and ``reports``, so those must not move.
"""

from arraykit.memory.defaults import default_pool, install
from arraykit.memory.pool import TensorPool
from arraykit.memory.reports import LiveBlock, PoolStats

__all__ = ["LiveBlock", "PoolStats", "TensorPool", "default_pool", "install"]
