"""A whole request and a whole free, from any thread, with or without the interpreter's lock.

Neither ever waits for the arena. A free that finds it held is queued for the next holder, and a request that finds
it held returns null, as it does whenever it needs Python.
"""

from arraykit.memory.core.language import (
    address_of,
    at,
    atomic_add,
    atomic_swap,
    call_for_int,
    compare_and_swap,
    compiled,
    exported,
    external,
    publish,
    scratch,
)
from arraykit.memory.core.marks import first_to_follow, follow, is_capturing
from arraykit.memory.core.placement import SPILLED, USED, choose, retire, take, take_listed
from arraykit.memory.core.records import (
    CORE,
    FREED,
    KEPT,
    LARGEST,
    NOBODY,
    PYTHON,
    QUARANTINED,
    QUEUE_BUCKETS,
    SMALL,
    ArenaRecord,
    Block,
    FourWords,
    Hold,
    WorkQueueRecord,
    offset_of,
)

_HOLDER = offset_of(ArenaRecord, "holder")
_FREED = offset_of(ArenaRecord, "freed")
_SAME_BUCKET = offset_of(WorkQueueRecord, "same_bucket")
_PINS = offset_of(Block, "pins")
_IS_FREED = 1 << 32  # added to the pins, so that one word says who is last
_LEGACY = 1
_PER_THREAD = 2

_release_gil = external("PyEval_SaveThread")
_take_gil = external("PyEval_RestoreThread")
_thread_state = external("PyThreadState_Get")
_thread_state_id = external("PyThreadState_GetID")


# Holding the arena


@exported
def enter(arena: ArenaRecord, holder: int) -> bool:
    """Takes the arena, if nobody holds it."""
    if not compare_and_swap(address_of(arena) + _HOLDER, NOBODY, holder):
        return False
    arena.turn += 1
    return True


@compiled
def leave(arena: ArenaRecord) -> None:
    publish(address_of(arena) + _HOLDER, NOBODY)


@exported
def leave_from_python(arena: ArenaRecord) -> None:
    """Lets go, if Python holds the arena: it may have been interrupted before it could enter."""
    compare_and_swap(address_of(arena) + _HOLDER, PYTHON, NOBODY)


# The table of work queues. A key is a handle that cannot be reissued, or else one of these negative numbers.


@exported
def key_of_stream_id(identity: int) -> int:
    return -2 * identity - 1


@exported
def key_of_this_thread() -> int:
    """For the per-thread stream. The caller has the interpreter's lock."""
    return -2 * _thread_state_id(_thread_state()) - 2


@compiled
def _place_of(arena: ArenaRecord, key: int) -> FourWords:
    """The word that points to the work queue with this key, or the null word at the end of its bucket."""
    place = at(FourWords, arena.work_queues + 8 * ((key ^ (key >> 6) ^ (key >> 12)) & (QUEUE_BUCKETS - 1)))
    while place.first and at(WorkQueueRecord, place.first).key != key:
        place = at(FourWords, place.first + _SAME_BUCKET)
    return place


@exported
def set_key(arena: ArenaRecord, work_queue: WorkQueueRecord, key: int) -> None:
    """Files the work queue under a key, in place of any other work queue. A key of 0 takes it out of the table."""
    if work_queue.key:
        _place_of(arena, work_queue.key).first = address_of(work_queue.same_bucket)
    work_queue.key = key
    if key:
        place = _place_of(arena, key)
        before = at(WorkQueueRecord, place.first)
        work_queue.same_bucket = at(WorkQueueRecord, 0)
        if before:
            work_queue.same_bucket = before.same_bucket
            before.key = 0
        place.first = address_of(work_queue)


@compiled
def work_queue_of(arena: ArenaRecord, handle: int, has_gil: bool) -> WorkQueueRecord:
    """The work queue of a stream of the arena's device. Null if it is not in the table, or is capturing."""
    if handle <= _LEGACY:
        return at(WorkQueueRecord, _place_of(arena, _LEGACY).first)
    if is_capturing(arena, handle):
        return at(WorkQueueRecord, 0)
    if handle == _PER_THREAD:
        return at(WorkQueueRecord, _place_of(arena, key_of_this_thread()).first if has_gil else 0)
    found = _place_of(arena, handle).first
    identity = scratch()
    if not found and not call_for_int(arena.stream_get_id, handle, address_of(identity)):
        found = _place_of(arena, key_of_stream_id(identity.first)).first
    return at(WorkQueueRecord, found)


# Freeing


@compiled
def _needs_quarantine(block: Block) -> bool:
    """Whether some user's work can only be waited for on the host."""
    link = block.users
    while link and block.work_queue.upcoming and link.work_queue.reachable:
        link = link.next
    return address_of(link) != 0


@compiled
def _enqueue(block: Block) -> None:
    arena = block.extent.arena
    block.state = FREED
    block.chain = arena.freed
    while not compare_and_swap(address_of(arena) + _FREED, address_of(block.chain), address_of(block)):
        block.chain = at(Block, atomic_add(address_of(arena) + _FREED, 0))


@compiled
def release(block: Block) -> None:
    """Frees a block. It calls no driver and needs no memory, so it is safe in the collector, a child and at exit."""
    arena = block.extent.arena
    atomic_add(address_of(arena) + USED, -block.size)
    if block.extent.spilled:
        atomic_add(address_of(arena) + SPILLED, -block.size)
    if block.pins:
        block.state = KEPT
        if atomic_add(address_of(block) + _PINS, _IS_FREED):
            return
        block.pins = 0
    if arena.watched:
        if arena.clock_gettime:
            now = scratch()
            call_for_int(arena.clock_gettime, arena.clock, address_of(now))
            block.freed_at = now.first * 1_000_000_000 + now.second
    elif enter(arena, CORE):
        if not (arena.freed or arena.queue or _needs_quarantine(block)):
            retire(arena, block)
            leave(arena)
            return
        leave(arena)
    _enqueue(block)


@exported
def pin(block: Block) -> None:
    """Keeps a live block from being reused after its free, until a call of ``unpin``."""
    atomic_add(address_of(block) + _PINS, 1)


@exported
def unpin(block: Block) -> None:
    if atomic_add(address_of(block) + _PINS, -1) == _IS_FREED + 1:
        block.pins = 0
        _enqueue(block)


@exported
def drain(arena: ArenaRecord) -> Block:
    """Takes queued blocks back, oldest first. It stops at one that Python must see, and returns that, or else null."""
    while arena.queue or arena.freed:
        if not arena.queue:
            block = at(Block, atomic_swap(address_of(arena) + _FREED, 0))
            while block:
                earlier = block.chain
                block.chain = arena.queue
                arena.queue = block
                block = earlier
        if arena.watched or _needs_quarantine(arena.queue):
            break
        dequeue(arena)
    return arena.queue


@exported
def dequeue(arena: ArenaRecord) -> bool:
    """Takes the oldest queued block back. Returns True if the caller must keep it in quarantine instead."""
    block = arena.queue
    arena.queue = block.chain
    if _needs_quarantine(block):
        block.state = QUARANTINED
        return True
    retire(arena, block)
    return False


# Allocating


@compiled
def _find_idle(arena: ArenaRecord, work_queue: WorkQueueRecord, size: int) -> bool:
    """Whether there is a spot that needs no new memory. It is left in ``arena.spot``."""
    home = arena.small if size <= SMALL else work_queue.space
    if not home:
        return False
    arena.in_doubt = at(WorkQueueRecord, 0)
    choose(arena, home, size, work_queue, False)
    return not arena.spot.cost and not arena.in_doubt


@compiled
def serve(arena: ArenaRecord, work_queue: WorkQueueRecord, nbytes: int, has_gil: bool) -> Block:
    """Return an idle block that ``work_queue`` may use at once, or null.

    The caller has entered the arena; this leaves it.
    """
    block = at(Block, 0)
    thread = 0
    if work_queue and 0 < nbytes <= LARGEST and not (arena.watched or arena.capturing or drain(arena)):
        size = (nbytes + arena.unit - 1) & -arena.unit
        block = take_listed(arena, work_queue, size)
        if not block and _find_idle(arena, work_queue, size):
            spot = arena.spot
            mark = first_to_follow(work_queue, spot.run.mark)
            if mark and has_gil:  # a full queue makes the driver wait, perhaps for a callback in Python
                thread = _release_gil()
            if not mark or follow(arena, work_queue, mark):
                block = take(spot.run, spot.address, size, work_queue)
    leave(arena)
    if thread:
        _take_gil(thread)
    return block


@exported
def take_into(hold: Hold, run: Block, address: int, size: int, work_queue: WorkQueueRecord) -> bool:
    """Take a block straight into its holder, since Python could be interrupted between those two steps."""
    hold.block = take(run, address, size, work_queue)
    return address_of(hold.block) != 0


@exported
def take_listed_into(hold: Hold, arena: ArenaRecord, size: int, work_queue: WorkQueueRecord) -> bool:
    hold.block = take_listed(arena, work_queue, size)
    return address_of(hold.block) != 0
