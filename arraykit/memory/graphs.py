"""Memory that a captured graph uses. A graph keeps raw addresses, so nobody else may have them."""

from dataclasses import dataclass, field
from typing import Any

from cuda.bindings import driver
from cupy.cuda import runtime

from arraykit.memory.arena import Arena
from arraykit.memory.blocks import Block, Lane
from arraykit.memory.cuda_calls import checked, on_device
from arraykit.memory.placement import Space


@dataclass
class Capture:
    handle: int
    """The graph's."""
    device: int
    spaces: dict[Lane, Space] = field(default_factory=dict)
    """For blocks made during the capture. Its streams become parallel branches, so each has its own."""
    freed: list[Block] = field(default_factory=list)
    """Earlier blocks that were freed during it."""
    owners: list[object] = field(default_factory=list)
    """Objects that keep other memory alive for it."""


_in_use: set["Graphs"] = set()  # a graph may outlive its pool, and still needs what is kept for it


class Graphs:
    def __init__(self, arena: Arena) -> None:
        self._arena = arena
        self._captures: dict[int, Capture] = {}  # by the driver's id, which is never reissued

    def of(self, stream: Any) -> Capture:
        """The capture that the stream is part of."""
        result = driver.cuStreamGetCaptureInfo(stream.ptr)
        checked(result)
        _in_use.add(self)
        return self._captures.setdefault(int(result[2]), Capture(int(result[3]), runtime.getDevice()))

    def release(self, handle: int | None) -> None:
        """Takes back the memory of that graph, or of all, once every replay so far has run."""
        arena = self._arena
        for key, capture in list(self._captures.items()):
            if handle not in (None, capture.handle):
                continue
            with on_device(capture.device):
                runtime.deviceSynchronize()  # a replay may be on any stream
            with arena.books():
                if self._captures.pop(key, None):
                    for block in capture.freed:
                        block.home = arena.freed
                    arena.freed.extend(capture.freed)
                    arena.ranges.shared.extend(capture.spaces.values())
                if not self._captures:
                    _in_use.discard(self)
