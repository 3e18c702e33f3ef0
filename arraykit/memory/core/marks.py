"""Marks, which name the queued work that may still touch an idle run, and making the run's next user wait for it."""

import ctypes

from arraykit.memory.core.language import address_of, at, call_for_int, compiled, exported, free, malloc, scratch
from arraykit.memory.core.records import CORE, ArenaRecord, Mark, WorkQueueRecord

_MARK_BYTES = ctypes.sizeof(Mark)


@exported
def new_link(work_queue: WorkQueueRecord, number: int, rest: Mark) -> Mark:
    """Return the list ``rest`` with a new link in front, or null if the host has no memory."""
    link = at(Mark, malloc(_MARK_BYTES))
    if link:
        link.work_queue = work_queue
        link.number = number
        link.next = rest
        work_queue.marks += 1
    return link


@compiled
def _drop_link(link: Mark) -> Mark:
    rest = link.next
    link.work_queue.marks -= 1
    free(address_of(link))
    return rest


@compiled
def drop_mark(mark: Mark) -> None:
    while mark:
        mark = _drop_link(mark)


@compiled
def link_of(mark: Mark, work_queue: WorkQueueRecord) -> Mark:
    while mark and mark.work_queue != work_queue:
        mark = mark.next
    return mark


@exported
def must_follow(work_queue: WorkQueueRecord, other: WorkQueueRecord, number: int) -> bool:
    """Whether the work that ``work_queue`` queues next could overtake that event of ``other``."""
    if other == work_queue or number <= other.finished:
        return False
    link = link_of(work_queue.followed, other)
    return not link or link.number < number


@exported
def note_followed(work_queue: WorkQueueRecord, other: WorkQueueRecord) -> None:
    """Notes that ``work_queue`` now waits for the event of ``other``, as it was last recorded."""
    link = link_of(work_queue.followed, other)
    if link:
        link.number = other.recorded
    else:
        link = new_link(other, other.recorded, work_queue.followed)
        if link:  # without it, the work queue only waits again
            work_queue.followed = link


@exported
def forget_followed(work_queue: WorkQueueRecord, everything: bool) -> None:
    """Forgets the events that the work queue came after and that are complete, or else all of them."""
    link, kept = work_queue.followed, at(Mark, 0)
    while link:
        if everything or link.number <= link.work_queue.finished:
            link = _drop_link(link)
        else:
            rest = link.next
            link.next = kept
            kept, link = link, rest
    work_queue.followed = kept


@compiled
def join(work_queue: WorkQueueRecord, mark: Mark, other: Mark) -> Mark:
    """Merge two marks, which are used up. ``mark`` has the upcoming event of ``work_queue``, unless that is the host.

    Events that ``work_queue`` already waits for are left out, since its own event covers them too.
    """
    while other:
        if must_follow(work_queue, other.work_queue, other.number):
            link = link_of(mark, other.work_queue)
            if not link:
                rest = other.next
                other.next = mark
                mark, other = other, rest
                continue
            if other.number > link.number:
                link.number = other.number
        other = _drop_link(other)
    return mark


@compiled
def is_capturing(arena: ArenaRecord, handle: int) -> bool:
    """Whether the stream is capturing.

    An error counts too: that is how the legacy stream shows a blocking one's capture.
    """
    status = scratch()
    status.first = 0
    return call_for_int(arena.stream_is_capturing, handle, address_of(status)) != 0 or status.first != 0


@compiled
def _is_recordable(arena: ArenaRecord, work_queue: WorkQueueRecord) -> bool:
    if work_queue.asked_in_turn != arena.turn:
        if not work_queue.direct or arena.holder != CORE:  # Python can make the right context current
            arena.in_doubt = work_queue
            return False
        work_queue.recordable = not is_capturing(arena, work_queue.target)
        work_queue.asked_in_turn = arena.turn
    return work_queue.recordable != 0


@compiled
def can_follow(arena: ArenaRecord, work_queue: WorkQueueRecord, mark: Mark) -> bool:
    """Whether ``work_queue`` can wait for the marked work now.

    No event can be recorded on a stream that is capturing.
    """
    while mark:
        other = mark.work_queue
        needs_record = other != work_queue and mark.number > other.finished and mark.number > other.recorded
        if needs_record and not _is_recordable(arena, other):
            return False
        mark = mark.next
    return True


@compiled
def first_to_follow(work_queue: WorkQueueRecord, mark: Mark) -> Mark:
    while mark and not must_follow(work_queue, mark.work_queue, mark.number):
        mark = mark.next
    return mark


@compiled
def follow(arena: ArenaRecord, work_queue: WorkQueueRecord, mark: Mark) -> bool:
    """Makes the work queue's stream wait for a mark that ``can_follow`` has passed.

    Returns False if that takes Python.
    """
    if not work_queue.upcoming:
        return False
    while mark:
        other = mark.work_queue
        if must_follow(work_queue, other, mark.number):
            if mark.number > other.recorded:
                if not other.event or call_for_int(arena.event_record, other.event, other.target):
                    return False
                other.recorded = other.upcoming
                other.upcoming += 1
            if call_for_int(arena.stream_wait_event, work_queue.handle, other.event, 0):
                return False
            note_followed(work_queue, other)
        mark = mark.next
    return True
