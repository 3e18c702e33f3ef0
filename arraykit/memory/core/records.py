"""The records that compiled code and Python share. Every field is 64 bits wide.

Both sides read and write them in the same way: ``block.above.size``. A record is true unless it is null, and two
records are equal if they have the same address. Python owns the memory of all records but blocks and marks, which
the core takes from ``malloc``. Unless a field says otherwise, only the holder of its arena may change it.
"""

import ctypes
from typing import Any, TypeVar

R = TypeVar("R", bound="Record")

RECORDS: dict[str, type["Record"]] = {}
FIELDS: dict[type["Record"], dict[str, str]] = {}
"""For each kind of record, the names of its fields' types, in order."""


class Record(ctypes.Structure):
    def __bool__(self) -> bool:
        return ctypes.addressof(self) != 0

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, Record) and ctypes.addressof(self) == ctypes.addressof(other)

    def __hash__(self) -> int:
        return ctypes.addressof(self)


def _pointer(field: str, kind: str) -> property:
    return property(
        lambda self: RECORDS[kind].from_address(getattr(self, field)),
        lambda self, target: setattr(self, field, ctypes.addressof(target)),
    )


def record(cls: type[R]) -> type[R]:
    """Lays a class out by its annotations: ``int``, ``float``, or another record, to which the field points."""
    RECORDS[cls.__name__] = cls
    FIELDS[cls] = {name: kind if isinstance(kind, str) else kind.__name__ for name, kind in cls.__annotations__.items()}
    fields: list[tuple[str, Any]] = []
    for name, kind in FIELDS[cls].items():
        if kind in ("int", "float"):
            fields.append((name, ctypes.c_int64 if kind == "int" else ctypes.c_double))
        else:
            fields.append((f"_{name}", ctypes.c_int64))
            setattr(cls, name, _pointer(f"_{name}", kind))
    cls._fields_ = fields
    return cls


def offset_of(cls: type[Record], field: str) -> int:
    return 8 * list(FIELDS[cls]).index(field)


SMALL = 64 << 10
"""Blocks up to this size have a range of their own, where a long-lived one splits no large hole."""

LARGEST = 1 << 47
"""No block is larger, since no address space is."""

QUEUE_BUCKETS = 64

# Who holds an arena.
NOBODY, CORE, PYTHON, PARENT_PROCESS = range(4)

# What has become of a block.
LIVE = 0
FREED = 1  # in the arena's queue
LISTED = 2  # in its work queue's list of idle blocks of its size
QUARANTINED = 3  # until the work of its users has run
KEPT = 4  # for a captured graph


@record
class FourWords(Record):
    """Plain memory, such as the arguments of a call."""

    first: int
    second: int
    third: int
    fourth: int


@record
class Mark(Record):
    """One link of a list that names queued work: that of ``work_queue``, up to its event ``number``."""

    work_queue: "WorkQueueRecord"
    number: int
    next: "Mark"


@record
class Block(Record):
    """A stretch of one extent that was handed out, and the idle run above it, if there is one.

    The blocks of an extent form a ring in the order of their addresses, which starts from a floor of no size.
    """

    address: int
    size: int
    state: int
    extent: "ExtentRecord"
    work_queue: "WorkQueueRecord"
    own: Mark
    """A link for ``work_queue``, made early so that a free needs no memory. Null for the host's work queue."""
    users: Mark
    """The other work queues that use it."""
    pins: int
    """How many graphs keep it from being reused. Changed atomically."""
    born: int
    """Later blocks have higher numbers."""
    freed_at: int
    """In nanoseconds, while the arena is watched."""
    above: "Block"
    below: "Block"
    chain: "Block"
    """The next in whichever list holds it: a work queue's, the arena's queue, or a bucket of torch's table."""

    idle: int
    """The size of the run."""
    mark: Mark
    """The queued work that may still touch the run."""
    left: "Block"
    right: "Block"


@record
class BlockPointer(Record):
    """A place that points to a block."""

    target: Block


@record
class Space(Record):
    """The idle runs of some extents, as a search tree."""

    root: Block
    large: int
    """Whether it is one of the ranges that work queues have for large blocks."""
    next: "Space"
    """The next space for large blocks."""


@record
class ExtentRecord(Record):
    """The core's part of an `arraykit.memory.policy.extents.Extent`: one reserved range of addresses."""

    arena: "ArenaRecord"
    space: Space
    address: int
    number: int
    """Later extents have higher numbers."""
    paged: int
    spilled: int
    chunk: int
    backed: int
    """The address of one byte for each chunk, which is 1 if the chunk has memory."""
    solid: int
    """Every byte below this address has memory."""


@record
class WorkQueueRecord(Record):
    """The core's part of a `arraykit.memory.policy.work_queues.WorkQueue`, which explains how events are numbered."""

    upcoming: int
    """The number of the event that will be recorded next, or 0 for the host."""
    recorded: int
    """The number of the latest event that was recorded."""
    finished: int
    """The number of the latest event that is known to be complete."""
    followed: Mark
    """For each other work queue, the latest of its events that this one has been made to wait for."""
    handle: int
    target: int
    """The stream on which the event is recorded."""
    event: int
    reachable: int
    """Whether its work can be followed without stopping the host."""
    direct: int
    """Whether the core may record the event: the stream is on the arena's device, and is certain to be alive."""
    recordable: int
    asked_in_turn: int
    """The arena's ``turn`` during which ``recordable`` was found, and for which it holds."""
    space: Space
    """Where its large blocks go. The arena assigns this at the first such block."""
    key: int
    """Its key in the arena's table of work queues, or 0."""
    same_bucket: "WorkQueueRecord"
    lists: int
    """The address of a list for each small size, or 0 while it has no lists."""
    next_with_lists: "WorkQueueRecord"
    blocks: int
    """How many blocks belong to it or are used by it."""
    marks: int
    """How many links point to it."""


@record
class Spot(Record):
    """The result of a search: where a block could go."""

    cost: int
    """The bytes of new memory that the block would need there."""
    space: Space
    run: Block
    """Null for a new extent."""
    address: int


@record
class ArenaRecord(Record):
    """The state of an `arraykit.memory.policy.arena.Arena`, which explains the terms. Sizes are in bytes."""

    holder: int
    """Who holds the arena, set by compare-and-swap. If it is held, a free is queued and a request goes to Python."""
    turn: int
    """Counts the times that the arena was taken."""
    freed: Block
    """Frees that are not merged yet, latest first. Any thread may push."""
    queue: Block
    """Earlier such frees, oldest first."""

    used: int
    """Changed atomically, by any thread."""
    spilled: int
    """The part of ``used`` that is in managed memory. Changed atomically."""
    most_used: int
    """The peak that steers growth, which is never reset."""
    peak_used: int
    peak_spilled: int
    requests: int
    placed: int
    listed: int
    quarantined: int
    total: int
    limit: int

    slack: float
    unit: int
    large_chunk: int
    fine_chunk: int
    small: Space
    donated: Space
    large: Space
    """The first of the ranges for large blocks."""
    work_queues: int
    """The address of the buckets of a table of work queues."""
    with_lists: WorkQueueRecord

    spot: Spot
    """The result of the latest search."""
    in_doubt: WorkQueueRecord
    """A work queue that the search passed over, because only Python can tell whether its event can be recorded."""

    watched: int
    """Whether Python must see every request and every free."""
    capturing: int
    """Whether Python must see every request, and CuPy's frees as they happen."""

    # The addresses of C functions, or 0:
    clock_gettime: int
    clock: int
    stream_is_capturing: int
    stream_get_id: int
    event_record: int
    stream_wait_event: int
    has_memory_hooks: int
    before_free: int
    """A Python function. See `arraykit.memory.core.holders.drop_memory`."""


@record
class Hold(Record):
    """The last two words of a Python object whose death frees a block."""

    block: Block
    owner: int
    """A reference to the Python object that keeps the arena alive."""


@record
class CupyMemory(Record):
    """The fields of CuPy's ``BaseMemory``, after the object's head."""

    ptr: int
    size: int
    device_id: int


@record
class CupyFront(Record):
    """What the compiled ``malloc`` needs of a pool and of CuPy."""

    arenas: int
    """The address of a pointer for each device, null until that device has an arena."""
    only_device: int
    """The one device that is served, or -1."""
    get_device: int
    """0 if the process has one device."""
    get_stream: int
    memory_type: int
    pointer_type: int
    zero: int


@record
class TorchDevice(Record):
    """What torch has allocated on one device. The figures are guarded by the lock of ``TorchFront``."""

    arena: ArenaRecord
    bytes: int
    peak_bytes: int
    allocated_bytes: int
    count: int
    peak_count: int
    allocated_count: int


@record
class TorchFront(Record):
    """A hash table of the blocks that torch holds, by address, since torch frees by address alone."""

    lock: int
    buckets: int
    devices: int
    allocate: int
    """This and ``declare`` are Python functions, for what the core cannot do alone."""
    declare: int
    raise_later: int
    """This and ``throw_bad_alloc`` are C functions."""
    throw_bad_alloc: int
