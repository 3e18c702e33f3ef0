"""The message of an out-of-memory error: the facts, and advice that fits them."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from arraykit.memory.policy.backing import DeviceUsage
from arraykit.memory.reports import LiveBlock

_OWNERS_SHOWN = 5
_WORTH_NAMING = 0.25  # others that hold this fraction of the device are named, even if we would not fit without them


class Shortage(NamedTuple):
    """One arena's state when a request failed. Sizes are in bytes."""

    requested: int
    used: int
    reserved: int
    limit: int
    spilled: int
    for_graphs: int
    blocks: list[LiveBlock]
    device: DeviceUsage | None
    can_spill: bool
    capturing: bool

    @property
    def held_by_others(self) -> int:
        return max(0, self.device.total - self.device.free - self.reserved) if self.device else 0


def explain(shortage: Shortage) -> str:
    allowed = f"{shortage.limit:,} allowed" if shortage.limit else "no limit set"
    headline = (
        f"Out of memory: {shortage.requested:,} bytes requested, with {shortage.used:,} in use, "
        f"{shortage.reserved:,} reserved and {allowed}."
    )
    return "\n".join([headline, *_facts(shortage), *_owners(shortage.blocks), *_advice(shortage)])


def _facts(shortage: Shortage) -> Iterator[str]:
    if device := shortage.device:
        known = {"torch's own allocator": device.torch, "CuPy's own pool": device.cupy}
        parts = " and ".join(f"{nbytes:,} in {name}" for name, nbytes in known.items() if nbytes)
        yield (
            f"The device {device.name} has {device.total:,} bytes, of which {device.free:,} are free. Other libraries "
            f"and processes hold {shortage.held_by_others:,}{parts and f', with {parts}'}."
        )
    if shortage.for_graphs:
        yield f"Captured graphs keep {shortage.for_graphs:,} bytes."
    if shortage.spilled:
        yield f"Of the bytes in use, {shortage.spilled:,} have spilled to managed memory."


def _owners(blocks: list[LiveBlock]) -> Iterator[str]:
    """Yield lines on the largest blocks, grouped by the code that made them where that is known, and else by size."""
    nbytes: Counter[str] = Counter()
    counts: Counter[str] = Counter()
    for block in blocks:
        owner = "from " + ", called from ".join(block.stack) if block.stack else f"of {block.size:,}"
        nbytes[owner] += block.size
        counts[owner] += 1
    if blocks:
        hint = "" if any(block.stack for block in blocks) else " (record_origins() would name the lines that made them)"
        yield f"The largest owners{hint}:"
    for owner, total in nbytes.most_common(_OWNERS_SHOWN):
        yield f"  {total:,} bytes in {counts[owner]:,} block{'s' * (counts[owner] > 1)} {owner}"


def _advice(shortage: Shortage) -> Iterator[str]:
    device, limit, requested = shortage.device, shortage.limit, shortage.requested
    if shortage.can_spill:
        yield "Managed memory has run out too: the host has no room for what spills. Make the job smaller."
        return
    needed = shortage.used + requested
    is_limit = bool(limit) and shortage.reserved + requested > limit
    most = limit if is_limit else device.total if device else 0
    spill = ", or let the pool spill to host memory with spill=True" if device else ""
    more = ", raise the limit" if is_limit else ""

    if most and requested > most:
        whole = "the limit" if is_limit else "the device"
        yield f"This one request is larger than {whole}. Check its shape, work in pieces{more}{spill}."
        return
    others = 0 if is_limit else shortage.held_by_others
    if device and others and (others > _WORTH_NAMING * device.total or others > shortage.reserved):
        if device.torch > others / 2:
            yield "torch holds the memory. Share one pool by install(torch=True), or call torch.cuda.empty_cache()."
        elif device.cupy > others / 2:
            yield "Arrays in CuPy's own pool hold the memory. Install this pool before any array is made."
        else:
            yield "Another library or process holds the memory; nvidia-smi lists the processes. Limit or stop it."
        if needed <= device.total and shortage.reserved < others:
            return
    if shortage.for_graphs and shortage.for_graphs >= min(requested, shortage.used):
        yield "Drop the graphs that will not be launched again, or call release_graph()."
    elif shortage.capturing and shortage.reserved - shortage.used - shortage.for_graphs >= requested:
        yield "A capture cannot use the pool's idle memory: call free_all_blocks() before it begins."
    elif not shortage.used:
        yield f"No array is in the way. Ask for less{more}{spill}."
    elif most and needed <= most - others:
        yield f"The idle memory shares its chunks with live blocks, and cannot move. Drop some arrays{more}{spill}."
    else:
        yield f"Drop some arrays{more}{spill}."
