"""Freed blocks that no work queue can queue behind, kept apart until their work has run."""

from collections import deque
from collections.abc import Iterator

from arraykit.memory.core.records import ArenaRecord, Block
from arraykit.memory.policy.work_queues import Mark, WorkQueue, can_finish, finish, mark_of


class Quarantine:
    """Only the arena's holder may use it. The arena's record counts its bytes, as ``quarantined``."""

    def __init__(self, state: ArenaRecord) -> None:
        self._state = state
        self._queues: dict[tuple[WorkQueue, ...], deque[tuple[Block, Mark]]] = {}  # each finishes in order

    def add(self, block: Block, users: tuple[WorkQueue, ...]) -> None:
        self._queues.setdefault(users, deque()).append((block, mark_of(users)))
        self._state.quarantined += block.size

    def clear(self) -> None:
        self._queues.clear()
        self._state.quarantined = 0

    def __len__(self) -> int:
        return sum(map(len, self._queues.values()))

    def release(self, wait_for: float = 0) -> Iterator[Block]:
        """The blocks whose work has run. The host waits for the oldest ``wait_for`` bytes, where it may."""
        for users, queue in list(self._queues.items()):
            while queue:
                block, mark = queue[0]
                if wait_for > 0 and can_finish(mark):
                    finish(mark)
                elif not all(work_queue.poll(number) for work_queue, number in mark.items()):
                    break
                queue.popleft()
                self._state.quarantined -= block.size
                wait_for -= block.size
                yield block
            else:
                del self._queues[users]
