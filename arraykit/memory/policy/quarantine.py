"""Freed blocks whose users no stream can wait for. They are kept from reuse until the host sees that work end."""

from collections import deque
from collections.abc import Iterator

from arraykit.memory.core.records import ArenaRecord, Block
from arraykit.memory.policy.work_queues import Mark, WorkQueue, can_finish, finish, mark_of


class Quarantine:
    """An arena's quarantined blocks, whose bytes it counts as ``quarantined``. Only the arena's holder may use this."""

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
        """Remove and yield the blocks whose work has run.

        If it can, the host waits for the oldest ``wait_for`` bytes.
        """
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
