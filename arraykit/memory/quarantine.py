"""Freed blocks that no lane can queue behind, kept apart until their work has run."""

from collections import deque
from collections.abc import Iterator

from arraykit.memory.blocks import Block, Lane, Mark, can_finish, finish, mark_of


class Quarantine:
    """Guarded by the arena's lock."""

    def __init__(self) -> None:
        self.nbytes = 0
        self._queues: dict[tuple[Lane, ...], deque[tuple[Block, Mark]]] = {}  # each finishes in order

    def add(self, block: Block) -> None:
        mark = mark_of(block.users)
        self._queues.setdefault(block.users, deque()).append((block, mark))
        self.nbytes += block.size

    def __iter__(self) -> Iterator[Block]:
        return iter([block for queue in self._queues.values() for block, _ in queue])

    def release(self, wait_for: float = 0) -> Iterator[Block]:
        """The blocks whose work has run. The host waits for the oldest ``wait_for`` bytes, where it may."""
        for users, queue in list(self._queues.items()):
            while queue:
                block, mark = queue[0]
                if wait_for > 0 and can_finish(mark):
                    finish(mark)
                elif not all(lane.poll(number) for lane, number in mark.items()):
                    break
                queue.popleft()
                self.nbytes -= block.size
                wait_for -= block.size
                yield block
            else:
                del self._queues[users]
