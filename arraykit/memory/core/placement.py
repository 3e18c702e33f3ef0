"""Where a block goes, and what becomes of it once it is freed. The caller holds the arena."""

import ctypes

from arraykit.memory.core.language import (
    address_of,
    at,
    atomic_add,
    byte_at,
    calloc,
    compiled,
    exported,
    free,
    malloc,
)
from arraykit.memory.core.marks import can_follow, drop_mark, join, link_of, new_link
from arraykit.memory.core.records import (
    LISTED,
    LIVE,
    SMALL,
    ArenaRecord,
    Block,
    BlockPointer,
    ExtentRecord,
    Mark,
    Space,
    WorkQueueRecord,
    offset_of,
)
from arraykit.memory.core.runs import first_fit, insert_run, next_run, remove_run

USED = offset_of(ArenaRecord, "used")
SPILLED = offset_of(ArenaRecord, "spilled")
_BLOCK_BYTES = ctypes.sizeof(Block)


# Extents


@exported
def open_run(floor: Block, size: int) -> None:
    """Enters the one run of an extent that has no blocks."""
    floor.idle = size
    insert_run(floor.extent.space, floor)


@exported
def mark_run(run: Block, work_queue: WorkQueueRecord) -> bool:
    """Notes that the work that ``work_queue`` has queued may touch the run. Returns False if the host has no memory."""
    link = new_link(work_queue, work_queue.upcoming, run.mark)
    if link:
        run.mark = link
    return address_of(link) != 0


@exported
def close_run(run: Block) -> None:
    remove_run(run.extent.space, run)
    drop_mark(run.mark)
    run.mark = at(Mark, 0)
    run.idle = 0


@exported
def missing(extent: ExtentRecord, address: int, size: int) -> int:
    """Return the bytes of new memory that a block at this address would need."""
    if address + size <= extent.solid:
        return 0
    index = (address - extent.address) // extent.chunk
    last = (address + size - 1 - extent.address) // extent.chunk
    cost = 0
    while index <= last:
        if not byte_at(extent.backed + index):
            cost += extent.chunk
        index += 1
    return cost


# Searching. Each search leaves its result in ``arena.spot``.


@compiled
def _end_to_take(run: Block, size: int) -> int:
    """Return the address at which to put a block in this run.

    In an extent of pages, the block goes beside the younger neighbour, so that the rest of the run grows when the older
    one is freed. Otherwise, blocks that are replaced by slightly larger ones leave holes that are all just too small.
    Segments are short, and pack better from below.
    """
    if run.size and run.above.born > run.born and run.extent.paged:
        return run.above.address - size
    return run.address + run.size


@exported
def best_in(arena: ArenaRecord, space: Space, size: int, work_queue: WorkQueueRecord) -> None:
    """Finds the smallest run that holds ``size`` and that the work queue can use, or else a new extent.

    The open end of an extent is its largest run, so it is taken last.
    """
    run = first_fit(space, size)
    while run and not can_follow(arena, work_queue, run.mark):
        run = next_run(space, run)
    spot = arena.spot
    spot.space = space
    spot.run = run
    if run:
        spot.address = _end_to_take(run, size)
        spot.cost = missing(run.extent, spot.address, size)
    else:
        chunk = arena.large_chunk if space.large else arena.fine_chunk
        spot.address = 0
        spot.cost = (size + chunk - 1) // chunk * chunk


@compiled
def _consider(arena: ArenaRecord, space: Space, size: int, work_queue: WorkQueueRecord) -> None:
    """Takes the best fit of another space for the spot, if that needs less new memory."""
    run = first_fit(space, size)
    if run:
        spot = arena.spot
        address = _end_to_take(run, size)
        cost = missing(run.extent, address, size)
        if cost < spot.cost and can_follow(arena, work_queue, run.mark):
            spot.cost = cost
            spot.space = space
            spot.run = run
            spot.address = address


@exported
def choose(arena: ArenaRecord, home: Space, size: int, work_queue: WorkQueueRecord, at_limit: bool) -> None:
    """Find a spot in the space ``home``, or one in a donated buffer if that needs less new memory.

    A large block may also go to another work queue's space: at the limit, or rather than reserve more than the slack
    allows.
    """
    spot = arena.spot
    best_in(arena, home, size, work_queue)
    if spot.cost and home == arena.small and arena.listed:
        empty_lists(arena)
        best_in(arena, home, size, work_queue)
    if not spot.cost:
        return
    wanted = arena.total + spot.cost
    peak = arena.used + size if arena.used + size > arena.most_used else arena.most_used
    _consider(arena, arena.donated, size, work_queue)
    if home.large and (at_limit or 0 < arena.limit < wanted or wanted > (1 + arena.slack) * peak):
        space = arena.large
        while space and spot.cost:
            if space != home:
                _consider(arena, space, size, work_queue)
            space = space.next


# Handing out


@compiled
def _count(arena: ArenaRecord, block: Block) -> None:
    block.state = LIVE
    arena.requests += 1
    used = atomic_add(address_of(arena) + USED, block.size) + block.size
    if used > arena.peak_used:
        arena.peak_used = used
        if used > arena.most_used:
            arena.most_used = used
    if block.extent.spilled:
        spilled = atomic_add(address_of(arena) + SPILLED, block.size) + block.size
        if spilled > arena.peak_spilled:
            arena.peak_spilled = spilled


@compiled
def take(run: Block, address: int, size: int, work_queue: WorkQueueRecord) -> Block:
    """Cut a block from either end of a run, whose work ``work_queue`` waits for.

    Returns null if the host has no memory.
    """
    block = at(Block, malloc(_BLOCK_BYTES))
    if not block:
        return block
    block.own = block.users = block.mark = at(Mark, 0)
    if work_queue.upcoming:
        block.own = new_link(work_queue, 0, at(Mark, 0))
        if not block.own:
            free(address_of(block))
            return at(Block, 0)
    extent = run.extent
    extent.arena.placed += 1
    work_queue.blocks += 1
    block.address = address
    block.size = size
    block.extent = extent
    block.work_queue = work_queue
    block.born = extent.arena.placed
    block.pins = block.freed_at = block.idle = 0
    block.below = run
    block.above = run.above
    run.above.below = block
    run.above = block

    left = run.idle - size
    if not left:
        close_run(run)
    else:
        remove_run(extent.space, run)
        keeper = run
        if address == run.address + run.size:
            keeper = block
            block.mark = run.mark
            run.mark = at(Mark, 0)
            run.idle = 0
        keeper.idle = left
        insert_run(extent.space, keeper)
    _count(extent.arena, block)
    return block


@compiled
def _list_of(arena: ArenaRecord, work_queue: WorkQueueRecord, size: int) -> BlockPointer:
    return at(BlockPointer, work_queue.lists + 8 * (size // arena.unit))


@compiled
def take_listed(arena: ArenaRecord, work_queue: WorkQueueRecord, size: int) -> Block:
    """The work queue's latest idle block of exactly this size, or null."""
    if size > SMALL or not work_queue.lists:
        return at(Block, 0)
    head = _list_of(arena, work_queue, size)
    block = head.target
    if block:
        head.target = block.chain
        arena.listed -= 1
        _count(arena, block)
    return block


@exported
def add_user(block: Block, work_queue: WorkQueueRecord) -> bool:
    """Notes that another work queue uses a live block. Returns False if the host has no memory."""
    if work_queue == block.work_queue or link_of(block.users, work_queue):
        return True
    link = new_link(work_queue, 0, block.users)
    if link:
        block.users = link
        work_queue.blocks += 1
    return address_of(link) != 0


# Taking back


@compiled
def _merge(block: Block) -> None:
    """Makes a block idle, as one run with its idle neighbours."""
    work_queue, space, below = block.work_queue, block.extent.space, block.below
    mark = block.users
    if block.own:
        block.own.next = mark
        mark = block.own
    else:
        work_queue.blocks -= 1
    link = mark
    while link:
        link.number = link.work_queue.upcoming
        link.work_queue.blocks -= 1
        link = link.next

    idle = block.size + block.idle + below.idle
    if block.idle:
        remove_run(space, block)
        mark = join(work_queue, mark, block.mark)
    if below.idle:
        remove_run(space, below)
        mark = join(work_queue, mark, below.mark)
    below.above = block.above
    block.above.below = below
    below.idle = idle
    below.mark = mark
    insert_run(space, below)
    free(address_of(block))


@exported
def merge_finished(block: Block) -> None:
    """Merges a freed block whose other users' work has run."""
    link = block.users
    while link:
        link.work_queue.blocks -= 1
        link = link.next
    drop_mark(block.users)
    block.users = at(Mark, 0)
    _merge(block)


@compiled
def retire(arena: ArenaRecord, block: Block) -> None:
    """Puts a freed small block in its work queue's list for that size, and merges any other."""
    work_queue = block.work_queue
    if block.size <= SMALL and block.extent.space == arena.small and not block.users:
        if not work_queue.lists:
            work_queue.lists = calloc(SMALL // arena.unit + 1, 8)
            if work_queue.lists:
                work_queue.next_with_lists = arena.with_lists
                arena.with_lists = work_queue
        if work_queue.lists:
            head = _list_of(arena, work_queue, block.size)
            block.state = LISTED
            block.chain = head.target
            head.target = block
            arena.listed += 1
            return
    _merge(block)


@exported
def empty_lists(arena: ArenaRecord) -> None:
    """Merges every listed block."""
    while arena.with_lists:
        work_queue = arena.with_lists
        size = arena.unit
        while size <= SMALL and arena.listed:
            block = _list_of(arena, work_queue, size).target
            while block:
                following = block.chain
                _merge(block)
                arena.listed -= 1
                block = following
            size += arena.unit
        free(work_queue.lists)
        work_queue.lists = 0
        arena.with_lists = work_queue.next_with_lists
