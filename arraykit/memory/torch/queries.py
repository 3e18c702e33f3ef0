"""Answers to torch's questions about memory, which it refuses to put to a plugged-in allocator.

"Allocated" and "active" figures count torch's tensors alone. "Reserved" ones are the whole pool's.
"""

from collections.abc import Callable
from typing import Any

import torch

from arraykit.memory.core.records import TorchDevice
from arraykit.memory.pool import TensorPool, resource_of

_C: Any = torch._C
_UNCOUNTED = ("segment", "inactive_split", "inactive_split_bytes")
_COUNTERS = (
    "max_split_size", "num_alloc_retries", "num_ooms", "num_oom_rejections", "num_sync_all_streams",
    "num_device_alloc", "num_device_free",
)  # fmt: skip


def _figure(current: int = 0, peak: int = 0, allocated: int = 0) -> dict[str, int]:
    return {"current": current, "peak": peak, "allocated": allocated, "freed": allocated - current}


def _by_pool(figure: dict[str, int]) -> dict[str, dict[str, int]]:
    return {"all": figure, "large_pool": dict(figure), "small_pool": _figure()}


class Queries:
    """Replacements for the functions of ``torch._C`` behind ``torch.cuda.memory_stats()`` and the like."""

    def __init__(self, pool: TensorPool, counters: Any, pool_on: Callable[[str], TensorPool]) -> None:
        self._pool_on = pool_on
        self._resource: Any = resource_of(pool)
        self._counters = counters
        self._earlier: dict[int, tuple[int, int]] = {}  # each device's totals when they were last reset

    def put_in_place(self) -> None:
        answers = {
            "_cuda_memoryStats": self.stats,
            "_cuda_resetPeakMemoryStats": self.reset_peaks,
            "_cuda_resetAccumulatedMemoryStats": self.reset_totals,
            "_cuda_emptyCache": self.empty_cache,
            "_cuda_setMemoryFraction": self.set_fraction,
            "_cuda_getMemoryFraction": self.get_fraction,
            "_cuda_memorySnapshot": self.snapshot,
            "_accelerator_isAllocatorInitialized": torch.cuda.is_initialized,  # it would ask torch's own
            "_accelerator_getDeviceStats": self.stats,
            "_accelerator_resetPeakStats": self.reset_peaks,
            "_accelerator_resetAccumulatedStats": self.reset_totals,
            "_accelerator_emptyCache": self.empty_cache,
        }
        for name, answer in answers.items():
            if hasattr(_C, name):  # older versions lack some
                setattr(_C, name, answer)

    def _counters_of(self, device: int) -> TorchDevice:
        if not 0 <= device < torch.cuda.device_count():
            raise RuntimeError(f"Invalid device argument {device}: this machine has {torch.cuda.device_count()}")
        return self._counters[device]

    def stats(self, device: int) -> dict[str, Any]:
        counters, streams = self._counters_of(device), self._resource.devices.streams.get(device)
        earlier_bytes, earlier_count = self._earlier.get(device, (0, 0))
        nbytes = _figure(counters.bytes, counters.peak_bytes, counters.allocated_bytes - earlier_bytes)
        count = _figure(counters.count, counters.peak_count, counters.allocated_count - earlier_count)
        reserved = _figure()
        if streams:  # torch's reserved memory is never less than its allocated, so what has spilled counts
            state = streams.arena.state
            now = state.total + state.spilled
            reserved = _figure(now, max(now, streams.arena.extents.peak, counters.peak_bytes), now)
        return {
            **dict.fromkeys(_COUNTERS, 0),
            **{name: _by_pool(_figure()) for name in _UNCOUNTED},
            **{name: _by_pool(dict(count)) for name in ("allocation", "active")},
            **{name: _by_pool(dict(nbytes)) for name in ("allocated_bytes", "active_bytes", "requested_bytes")},
            "reserved_bytes": _by_pool(reserved),
            "oversize_allocations": _figure(),
            "oversize_segments": _figure(),
        }

    def reset_peaks(self, device: int) -> None:
        counters = self._counters_of(device)
        counters.peak_bytes, counters.peak_count = counters.bytes, counters.count
        if device in self._resource.devices.streams:
            self._pool_on(f"cuda:{device}").reset_peaks()

    def reset_totals(self, device: int) -> None:
        counters = self._counters_of(device)
        self._earlier[device] = counters.allocated_bytes - counters.bytes, counters.allocated_count - counters.count

    def empty_cache(self) -> None:
        for device in list(self._resource.devices.streams):
            self._resource.wait_as_cuda_free_does(device)
            self._pool_on(f"cuda:{device}").free_all_blocks()

    def set_fraction(self, fraction: float, device: int) -> None:
        """Set the limit.

        A fraction of 0 allows nothing in torch, but would mean no limit to the pool, so it becomes 1 byte.
        """
        pool = self._pool_on(f"cuda:{device}")
        pool.set_limit(fraction=fraction) if fraction else pool.set_limit(1)

    def get_fraction(self, device: int) -> float:
        limit = self._pool_on(f"cuda:{device}").get_limit()
        return min(1.0, limit / self._resource.arena(device).extents.segments.capacity()) if limit else 1.0

    def snapshot(self, *_: Any) -> dict[str, Any]:
        """Each live block of the pool, as a segment of its own."""
        segments = [
            {
                "device": device,
                "address": block.address,
                "stream": block.stream or 0,
                "segment_type": "large",
                "segment_pool_id": (0, 0),
                "is_expandable": False,
                "frames": [],
                **dict.fromkeys(("total_size", "allocated_size", "active_size", "requested_size"), block.size),
                "blocks": [
                    {
                        "address": block.address,
                        "size": block.size,
                        "requested_size": block.size,
                        "state": "active_allocated",
                        "frames": [],
                    }
                ],
            }
            for device in list(self._resource.devices.streams)
            for block in self._pool_on(f"cuda:{device}").snapshot()
        ]
        return {"segments": segments, "device_traces": [[] for _ in range(torch.cuda.device_count())]}
