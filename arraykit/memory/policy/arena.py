"""The arena, which serves one device's requests and decides when to grow, to wait and to give memory back.

An arena deals in integers, work queues and backings, and knows nothing of arrays, CuPy or NumPy. Its terms:

- An *extent* is a reserved range of addresses. Memory is mapped under it a *chunk* at a time.
- A *block* is the part of an extent that one array uses, and a *run* is an idle stretch between blocks.
- A *space* is a set of extents whose runs are searched together: one for small blocks, several for large ones.
- A *lease* is a Python object that holds a block, and frees the block when it dies.

One party *holds* the arena at a time: either the compiled core, for one request or free, or a Python thread within
``holding``. Each call of the core leaves the records consistent, and puts a new block straight into the object whose
death frees it. So an exception such as Ctrl-C can lose no block, and the little that Python keeps beside the records
can be rebuilt from them.
"""

import ctypes
import gc
import math
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

from arraykit.memory.core.library import hold_of, load
from arraykit.memory.core.records import (
    KEPT,
    LARGEST,
    LIVE,
    PYTHON,
    QUARANTINED,
    QUEUE_BUCKETS,
    SMALL,
    ArenaRecord,
    Block,
    Space,
)
from arraykit.memory.policy.backing import PageBacking, SegmentBacking
from arraykit.memory.policy.donations import Donation, Donations
from arraykit.memory.policy.extents import Extents, MiB, round_up
from arraykit.memory.policy.out_of_memory import Shortage, explain
from arraykit.memory.policy.quarantine import Quarantine
from arraykit.memory.policy.ranges import Placement, Ranges, start_of
from arraykit.memory.policy.work_queues import WorkQueue
from arraykit.memory.reports import LiveBlock
from arraykit.memory.tracing.observers import Observers

_YIELDS = 16
_NEAR_LIMIT = 0.75
_SPARE = 64 * MiB  # idle or quarantined memory that is never worth a wait
_QUARANTINED_REQUESTS = 4  # with this many of its size in quarantine, a request waits and does not grow
_SPILL_BETWEEN_COLLECTIONS = 1.25  # garbage is collected each time that spilled memory has grown by this factor


class Arena:
    """The memory of one pool on one device. ``state`` is the record that Python shares with the compiled core.

    Args:
        segments: supplies memory in whole pieces.
        pages: supplies memory a chunk at a time, under reserved addresses. With None, only segments are used.
        observers: is told of requests and frees.
        slack: above ``1 + slack`` times the peak use, a work queue reuses others' memory rather than grow.
        bloat: above ``bloat`` times the peak use, growth first releases as much idle memory.
    """

    def __init__(
        self, segments: SegmentBacking, pages: PageBacking | None, observers: Observers, *, slack: float, bloat: float
    ) -> None:
        self.core = load()
        self._buckets = (ctypes.c_int64 * QUEUE_BUCKETS)()
        self.state = ArenaRecord(slack=slack, unit=segments.unit, work_queues=ctypes.addressof(self._buckets))
        self.extents = Extents(self.state, segments, pages)
        self.ranges = Ranges(self.state, self.extents)
        self.host = WorkQueue()
        self.ranges.register(self.host)
        self.donations = Donations()
        self.observers = observers
        self.abandoned = False  # in a forked child, which may not call the parent's driver
        self.lock = threading.RLock()  # taken before the arena is held, and held across a fork by `lifetime`
        self._misses = 0
        self._torn = False  # an exception may have left Python's part of the state half updated
        self._bloat = bloat
        self._collect_at = 0.0  # spilled bytes
        self._quarantine = Quarantine(self.state)
        observers.watch(self.state, self.settle)

    def holding(self, work: Callable[..., Any], *arguments: Any, otherwise: Callable[..., Any] | None = None) -> Any:
        """Hold the arena, process every queued free, and then return ``work(*arguments)``.

        The arena cannot be held if a finalizer or a hook has interrupted this very thread's work on it, or in a forked
        child that has abandoned it. ``otherwise`` is then called instead, if it is given. That function may read the
        state, but must merge no blocks.
        """
        state, leave = self.state, self.core.leave_from_python
        with self.lock:
            is_held = state.holder >= PYTHON
            try:
                if is_held:
                    return otherwise and otherwise(*arguments)
                while not self.core.enter(state, PYTHON):
                    time.sleep(0)
                if self._torn:
                    self._repair()
                self._take_back()
                return work(*arguments)
            except BaseException:
                self._torn = True
                raise
            finally:
                if not is_held:
                    leave(state)

    def read(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """As ``holding``, for work that is safe at any moment, and so is done even if the arena cannot be held."""
        return self.holding(work, *arguments, otherwise=work)

    def settle(self) -> None:
        """Process every queued free, and adopt or drop the donations that nobody else refers to."""
        self.holding(self._adopt_donations)

    def allocate(self, holder: Any, nbytes: int, work_queue: WorkQueue, private: Space | None = None) -> Block:
        """Put a block of ``nbytes``, which is positive, into an empty holder. ``work_queue`` may use the block at once.

        ``holder`` is a lease or CuPy's memory object. With ``private``, the space of a graph that is being captured,
        the block comes from that space alone, and nothing is waited for or released.
        """
        if self.state.holder == PYTHON:
            self._step_aside()
        size = round_up(nbytes, self.state.unit)
        request = holder, size, work_queue, private
        if size > LARGEST or not (
            self.holding(self._place, *request, False, otherwise=self._place_apart) or self._place_at_last(*request)
        ):
            if private is None:
                self.trim()
            raise self._out_of_memory(size, private is not None)
        block = hold_of(holder).block
        self.observers.allocated(self.state, block, nbytes, work_queue)
        return block

    def lease(
        self, owner: object, nbytes: int, work_queue: WorkQueue | None = None, private: Space | None = None
    ) -> Any:
        """As ``allocate``, into a new lease that keeps ``owner`` alive. The work queue is by default the host's."""
        lease = self.core.Lease()
        lease.owner = owner
        self.allocate(lease, nbytes, work_queue or self.host, private)
        return lease

    def declare(self, block: Block, user: WorkQueue) -> None:
        """Notes that a live block is used by another work queue as well. The caller is within ``read``."""
        self.ranges.register(user)
        if not self.core.add_user(block, user.record):
            raise MemoryError

    def offer(self, donation: Donation) -> None:
        with self.lock:
            self.donations.offer(donation)
            if self.donations.worth_counting():
                self.settle()

    def trim(self, down_to: int = 0, last_used_by: WorkQueue | None = None) -> None:
        """Gives idle memory back, until at most ``down_to`` bytes are reserved."""
        self.holding(self._trim, down_to, last_used_by)

    def end_graph(self, spaces: Iterable[Space], pinned: list[Block]) -> None:
        """Take back a graph's spaces and pinned blocks, and release what is idle there. The caller holds the arena."""
        self.ranges.former.extend(space for space in spaces if space not in self.ranges.former)
        while pinned:
            self.core.unpin(pinned.pop())
        self._take_back()
        self.ranges.release(math.inf, spaces=self.ranges.former)
        self.ranges.close_empty()
        self.extents.settle()

    def reset_peaks(self) -> None:
        """Start the peaks again from the present figures. The caller is within ``read``."""
        state = self.state
        state.peak_used, state.peak_spilled, self.extents.peak = state.used, state.spilled, state.total

    # Reporting. The caller is within ``read``.

    def live_blocks(self) -> list[LiveBlock]:
        """List the blocks that are in use, largest first."""
        stacks, work_queues = self.observers.stacks, self.ranges.work_queues
        found = []
        for block in self.extents.blocks():
            if block.state == LIVE:
                stack = stacks.get(block.address, ())
                origin = stack[0] if stack else None
                found.append(LiveBlock(block.address, block.size, work_queues[block.work_queue].handle, origin, stack))
        return sorted(found, key=lambda block: -block.size)

    def idle_runs(self) -> int:
        """How many idle stretches hold memory."""
        return self.ranges.count_backed() + self.state.listed + len(self._quarantine)

    def graph_bytes(self) -> int:
        """The memory that is in no live block, and that only a captured graph may use."""
        others = {*self.ranges.shared, self.ranges.spilled}
        kept = 0
        for extent in self.extents:
            if extent.space not in others:
                kept += extent.reserved - sum(block.size for block in extent.blocks() if block.state == LIVE)
            elif self.observers.has_captured:
                kept += sum(block.size for block in extent.blocks() if block.state == KEPT)
        return kept

    def hits(self) -> int:
        return max(0, self.state.requests - self._misses)

    def _out_of_memory(self, size: int, capturing: bool) -> MemoryError:
        state, segments = self.state, self.extents.segments
        shortage = Shortage(
            requested=size,
            used=state.used,
            reserved=state.total,
            limit=state.limit,
            spilled=state.spilled,
            for_graphs=self.read(self.graph_bytes),
            blocks=self.read(self.live_blocks),
            device=segments.usage(),
            can_spill=self.extents.spill is not None,
            capturing=capturing,
        )
        return segments.out_of_memory(explain(shortage), size, state.total, state.limit)

    # Placing

    def _step_aside(self) -> None:
        """Yield to other threads for a moment, so that the one that holds the arena can finish.

        A thread that waited on the lock instead would get it while it lacked the GIL, and from then on the threads
        would take turns at every request.
        """
        for _ in range(_YIELDS):
            time.sleep(0)
            if self.state.holder != PYTHON:
                break

    def _place(self, holder: Any, size: int, work_queue: WorkQueue, private: Space | None, may_spill: bool) -> bool:
        ranges = self.ranges
        ranges.register(work_queue)
        if private is None and self.state.quarantined:  # also with memory at hand: a later event would end later
            self._end_quarantine()
        if private is None and self.core.take_listed_into(hold_of(holder), self.state, size, work_queue.record):
            return True
        try:
            if private is None:
                spot = self._find_room(size, work_queue)
            else:
                spot = ranges.back(ranges.best_in(private, size, work_queue), size)
            if spot is None and self.extents.spill is not None:
                spot = self._spill(size, work_queue, private, may_spill)
        finally:
            self.extents.settle()
        return spot is not None and self._take(holder, spot, size, work_queue)

    def _take(self, holder: Any, spot: Placement, size: int, work_queue: WorkQueue) -> bool:
        assert spot.run is not None
        work_queue.follow(self.ranges.mark(spot.run.mark))
        self._misses += spot.cost > 0
        return bool(self.core.take_into(hold_of(holder), spot.run, spot.address, size, work_queue.record))

    def _place_apart(
        self, holder: Any, size: int, work_queue: WorkQueue, private: Space | None, may_spill: bool
    ) -> bool:
        """Give the block a segment of its own: a finalizer is allocating while this thread is looking at the runs."""
        if self.abandoned:
            raise RuntimeError('a forked child cannot use CUDA or pinned memory: start processes by "spawn"')
        self.ranges.register(work_queue)
        spot = start_of(self.extents.open_segment(size, private or self.ranges.donated))
        if spot is None and may_spill:
            spot = start_of(self.extents.open_spilled(size, private or self.ranges.spilled))
        return spot is not None and self._take(holder, spot, size, work_queue)

    def _place_at_last(self, holder: Any, size: int, work_queue: WorkQueue, private: Space | None) -> bool:
        """Collect garbage, empty other allocators' caches, and try again. Only now may more managed memory be taken."""
        request = holder, size, work_queue, private, True
        collected_lately = self.extents.spill is not None and 0 < self.state.spilled < self._collect_at
        if collected_lately and self.holding(self._place, *request, otherwise=self._place_apart):
            return True
        gc.collect()
        self._collect_at = _SPILL_BETWEEN_COLLECTIONS * (self.state.spilled + size)
        if private is None:
            self.extents.segments.make_room()
        return self.holding(self._place, *request, otherwise=self._place_apart)

    def _find_room(self, size: int, work_queue: WorkQueue) -> Placement | None:
        """Find a place in the shared spaces, and put memory under it. Returns None if there is no room."""
        state, extents, ranges = self.state, self.extents, self.ranges
        home = ranges.small if size <= SMALL else ranges.home_of(work_queue)
        spot = ranges.choose(home, size, work_queue)
        if spot.cost and (self._adopt_donations() | self._lengthen_donation(size)):
            spot = ranges.choose(home, size, work_queue)
        while spot.cost and (held := state.quarantined) >= max(_SPARE, _QUARANTINED_REQUESTS * size):
            self._end_quarantine(size)
            spot = ranges.choose(home, size, work_queue)
            if state.quarantined == held:
                break
        if not spot.cost:
            return spot
        if extents.total > _NEAR_LIMIT * extents.limit > 0:
            ranges.refine()
            spot = ranges.choose(home, size, work_queue)
        peak = max(state.most_used, state.used + size)
        if extents.total + spot.cost > self._bloat * peak + _SPARE + state.quarantined:
            ranges.release(spot.cost, spare=(spot.address, size))
        return ranges.back(spot, size) or self._squeeze_in(size, work_queue, home)

    def _squeeze_in(self, size: int, work_queue: WorkQueue, home: Space) -> Placement | None:
        """Find room at the limit or on a full device: reuse another queue's memory, or remap idle chunks."""
        extents, ranges = self.extents, self.ranges
        limit = extents.limit or math.inf
        needed = self.state.used - self.state.spilled + size
        if needed > limit:
            return None
        if extents.spill is not None and (device := extents.segments.usage()) and needed > extents.total + device.free:
            return None  # it will spill, so what is idle can stay
        self._gather()
        spot = ranges.choose(home, size, work_queue, at_limit=True)
        if spot.cost:
            over = extents.total + spot.cost - limit
            ranges.release(over if over > 0 else spot.cost, spare=(spot.address, size))
        if backed := ranges.back(spot, size):
            return backed

        ranges.release(math.inf)  # what is then left idle shares its chunks with live blocks
        for other in ranges.cheapest(size, work_queue), ranges.best_in(home, size, work_queue):
            if other and (backed := ranges.back(other, size)):
                return backed
        return ranges.exact_segment(home, size)

    def _spill(self, size: int, work_queue: WorkQueue, private: Space | None, may_grow: bool) -> Placement | None:
        """Find a place in managed memory. Idle segments that are too small are released before a new one is taken."""
        ranges = self.ranges
        if private is None and (spot := ranges.best_in(ranges.spilled, size, work_queue)).run is not None:
            return spot
        if not may_grow:
            return None
        if private is None:
            ranges.release(math.inf, spaces=[ranges.spilled])
        return start_of(self.extents.open_spilled(size, private or ranges.spilled))

    # Taking blocks back

    def _take_back(self) -> None:
        while found := self.core.drain(self.state):
            block = Block.from_address(found)
            self.observers.freed(self.state, block)
            if self.core.dequeue(self.state):
                self._quarantine.add(block, tuple(self.ranges.mark(block.users)))

    def _end_quarantine(self, wait_for: float = 0) -> None:
        for block in self._quarantine.release(wait_for):
            self.core.merge_finished(block)

    def _gather(self) -> None:
        """Merges everything that is idle, whatever it must wait for."""
        self._take_back()
        self.core.empty_lists(self.state)
        self._end_quarantine(math.inf)

    def _trim(self, down_to: int, last_used_by: WorkQueue | None) -> None:
        self._adopt_donations()
        if down_to and self.extents.total <= down_to:
            return
        self._gather()
        self.ranges.release(self.extents.total - down_to if down_to else math.inf, only=last_used_by)
        self.ranges.release(math.inf, only=last_used_by, spaces=[self.ranges.spilled])
        self.ranges.close_empty()
        self.extents.settle()

    def _repair(self) -> None:
        self.extents.repair()
        self._quarantine.clear()
        for block in self.extents.blocks():
            if block.state == QUARANTINED:
                self._quarantine.add(block, tuple(self.ranges.mark(block.users)))
        self._torn = False

    # Donations

    def _adopt_donations(self) -> bool:
        """Returns whether any donation has become idle memory."""
        adopted, unit = False, self.state.unit
        for donation in self.donations.unreferenced():
            for work_queue in donation.work_queues:
                self.ranges.register(work_queue)
            if (
                donation.lengthen
                and donation.locate(donation.owner)[1] >= unit
                and not self.extents.aligned_part(donation)[1]
            ):
                donation.lengthen(donation.owner, unit)
            adopted |= self.extents.adopt(donation, self.ranges.donated) is not None
        return adopted

    def _lengthen_donation(self, size: int) -> bool:
        """Makes an idle donation hold ``size``, if only its alignment is in the way.

        Returns whether one has changed.
        """
        extents, unit = self.extents, self.state.unit
        for run in self.ranges.runs([self.ranges.donated], size - 2 * unit):
            if run.size >= size:
                break
            donation = run.extent.donation
            if donation and donation.lengthen and run.size == run.extent.size:
                shortfall = size - donation.locate(donation.owner)[1]
                if shortfall < unit:
                    extents.close(run.extent)
                    donation.lengthen(donation.owner, shortfall + unit)
                    extents.adopt(donation, self.ranges.donated)
                    return True
        return False
