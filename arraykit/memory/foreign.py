"""Use on a second stream of memory that no pool of ours made: it is kept alive until that work has run."""

import math
import weakref
from collections import deque
from typing import Any

from arraykit.device import Array
from arraykit.memory import lifetime
from arraykit.memory.arena import Arena
from arraykit.memory.backing import Segments
from arraykit.memory.blocks import can_finish, finish
from arraykit.memory.streams import Lanes, StreamLane, is_capturing

_MOST_KEPT = 24  # for a stream; beyond it the host waits


class Keeper:
    def __init__(self) -> None:
        self._arena = Arena(Segments(), None, slack=0, bloat=math.inf)  # has no memory: only lanes and a lock
        self._lanes = Lanes(self._arena)
        self._dead: deque[tuple[Any, StreamLane, Any]] = deque()  # appended to without the lock
        self._kept: dict[StreamLane, deque[tuple[Any, int]]] = {}  # with the event that frees each
        lifetime.manage(self._arena, self, uses_driver=True)

    def declare(self, array: Array, stream: Any) -> None:
        if is_capturing(stream):
            raise ValueError("record_stream: during a capture the array must be from a TensorPool")
        with self._arena.lock:
            lane = self._lanes.of(stream)
            lane.presented()
        root = array if array.base is None else array.base  # which every view refers to
        weakref.finalize(root, self._dead.append, (array.data.mem, lane, stream)).atexit = False
        self.let_go()

    def let_go(self) -> None:
        """Drops the memory of dead arrays whose work has run."""
        if not (self._dead or self._kept):
            return
        with self._arena.books() as writable:
            if writable:
                self._sort_out()

    def _sort_out(self) -> None:
        while self._dead:
            memory, lane, stream = self._dead.popleft()
            lane.keep(stream)  # it has no blocks, so it may have been let go
            self._kept.setdefault(lane, deque()).append((memory, lane.mark[lane]))
        for lane, queue in list(self._kept.items()):
            oldest = {lane: queue[0][1]}
            if len(queue) > _MOST_KEPT and can_finish(oldest):
                finish(oldest)
            while queue and lane.poll(queue[0][1]):
                queue.popleft()
            if not queue:
                del self._kept[lane]


keeper = Keeper()
