"""The batches that are made ahead of the consumer."""

import collections
import itertools
from collections.abc import Iterable, Iterator

from arraykit.pipeline.engine.executor import Outcome, Request
from arraykit.pipeline.engine.groups import Groups
from arraykit.pipeline.engine.scheduler import Scheduler


class Lookahead:
    """Keeps a scheduler busy with the batches that come next, in groups. Only the consumer's thread calls it.

    A batch is known by its request, which has all that it depends on. So a reset, a restore or a changed parameter
    just leads to other requests, and whatever was made for the old ones is dropped.
    """

    def __init__(self, scheduler: Scheduler, groups: Groups) -> None:
        self._scheduler = scheduler
        self._groups = groups
        self._ready: collections.deque[tuple[Request, Outcome | Exception]] = collections.deque()
        self._queued: collections.deque[tuple[Request, ...]] = collections.deque()
        self._later: Iterator[Request] | None = None  # the requests after those; None if they must be found anew
        self._way: object = None

    def pending(self) -> Iterable[Request]:
        """The requests that are ready or under way, in order."""
        return itertools.chain((request for request, _ in self._ready), *self._queued)

    def choose(self, requests: Iterator[Request], way: object, depth: int) -> None:
        """Says which batches come next. ``depth`` groups of them will be under way once ``start`` is called.

        ``way`` stands for whatever the later requests depend on besides the first request. If neither has changed since
        the last call, this is quick.
        """
        later, self._later = self._later, None  # Ctrl-C may leave it half done
        first = next(requests)
        if later is None or way != self._way or first != next(iter(self.pending()), None):
            later = self._keep_matching(itertools.chain([first], requests))
        while len(self._queued) < depth:
            leader = next(later)
            self._queued.append((leader, *itertools.islice(later, self._groups.next_size(leader) - 1)))
        self._later, self._way = later, way

    def _keep_matching(self, requests: Iterator[Request]) -> Iterator[Request]:
        """Drops the first group that is no longer wanted, and all after it. Returns the requests still to be queued."""
        pending = list(self.pending())
        wanted = list(itertools.islice(requests, len(pending)))
        matching = next((place for place, request in enumerate(pending) if request != wanted[place]), len(pending))
        kept = len(pending)
        while kept > matching:
            self._groups.start_small()
            if self._queued:
                kept -= len(self._queued.pop())
            else:
                self._ready.pop()
                kept -= 1
        return itertools.chain(wanted[kept:], requests)

    def start(self) -> None:
        """Hands the chosen groups to the scheduler."""
        self._scheduler.expect(self._queued)

    def wait(self) -> None:
        """Waits until the next batch is done. Interrupting the wait changes nothing."""
        if not self._ready:
            self._scheduler.wait()

    def take(self) -> Outcome:
        """Returns the next batch, which must be done, or raises its error."""
        if not self._ready:
            requests = self._queued.popleft()
            self._ready.extend(zip(requests, self._scheduler.take(), strict=True))
        if isinstance(self._ready[0][1], Exception):
            raise self._ready.popleft()[1]  # type: ignore[misc]  # with no name for it, which would make a cycle
        return self._ready.popleft()[1]  # type: ignore[return-value]
