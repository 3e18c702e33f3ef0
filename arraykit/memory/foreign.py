"""Use on a second stream of memory that no pool of ours made: it is kept alive until that work has run."""

import math
import weakref
from collections import deque
from typing import Any

from arraykit.device import Array
from arraykit.memory import lifetime
from arraykit.memory.arena import Arena
from arraykit.memory.backing import Segments
from arraykit.memory.placement import Mark
from arraykit.memory.streams import Lanes, StreamLane, is_capturing

_MOST_KEPT = 64  # for a stream; beyond it the host waits


class Keeper:
    def __init__(self) -> None:
        self._arena = Arena(Segments(), None, slack=0, bloat=math.inf)  # has no memory: only lanes and a lock
        self._lanes = Lanes(self._arena)
        self._dead: deque[tuple[Any, StreamLane]] = deque()  # appended to without the lock
        self.kept: dict[StreamLane, deque[tuple[Any, Mark]]] = {}
        lifetime.manage(self._arena, self, uses_driver=True)

    def declare(self, array: Array, stream: Any) -> None:
        if is_capturing(stream):
            raise ValueError("record_stream: during a capture the array must be from a TensorPool")
        with self._arena.lock:
            lane = self._lanes.of(stream)
            if not lane.reachable:
                lane.record()
        root = array if array.base is None else array.base  # which every view refers to
        weakref.finalize(root, self._dead.append, (array.data.mem, lane)).atexit = False
        self.let_go()

    def let_go(self) -> None:
        """Drops the memory of dead arrays whose work has run."""
        if not (self._dead or self.kept):
            return
        with self._arena.books() as writable:
            if not writable:
                return
            while self._dead:
                memory, lane = self._dead.popleft()
                self.kept.setdefault(lane, deque()).append((memory, lane.mark))
            for lane, queue in list(self.kept.items()):
                if len(queue) > _MOST_KEPT and not lane.capturing():
                    lane.wait(queue[0][1][lane])
                while queue and lane.poll(queue[0][1][lane]):
                    queue.popleft()
                if not queue:
                    del self.kept[lane]


keeper = Keeper()
