"""Where a block goes: best fit over idle runs, in plain integers.

The blocks of an extent form a ring, in the order of their addresses, from a floor of no size. An idle run
is kept by the block below it, so a block that leaves the ring merges with both neighbours at once.
The upward links are whole at every moment, and all else can be rebuilt from them.

Placement depends on the requests alone: not on timing, nor on the driver's addresses.
"""

from bisect import bisect_left
from collections.abc import Iterator

from arraykit.memory.blocks import Block, Lane, Mark

_POSITION_BITS = 88


class Space:
    """The idle runs of some extents. The open end of an extent is its largest run, so it is taken last."""

    __slots__ = ("_keys", "_placed", "runs")

    def __init__(self) -> None:
        self.runs: list[Block] = []  # the block below each run, by the run's size and then its position
        self._keys: list[int] = []  # for each of those, that order as one integer
        self._placed = 0

    def best_fit(self, size: int) -> tuple[Block | None, int]:
        """The smallest run that holds ``size``, the lowest of equals, and the block's address in it.

        In a range that is beside the younger neighbour, so that the rest grows when the older one goes. Otherwise
        blocks that are replaced by slightly larger ones leave holes that are all just too small.
        Segments are short, and pack better from below.
        """
        index = bisect_left(self._keys, size << _POSITION_BITS)
        if index == len(self.runs):
            return None, 0
        run = self.runs[index]
        if run.above.born > run.born and run.extent.paged:
            return run, run.above.address - size
        return run, run.address + run.size

    def fits(self, size: int) -> Iterator[tuple[Block, int]]:
        """Both ends of every run that holds ``size``, best first."""
        for run in self.runs[bisect_left(self._keys, size << _POSITION_BITS) :]:
            yield run, run.end
            yield run, run.end + run.idle - size

    def take(self, below: Block, address: int, size: int, lane: Lane, home: list[Block]) -> Block:
        """A block at either end of the run above ``below``."""
        keys, runs = self._keys, self.runs
        block = Block()
        block.address = address
        block.size = size
        block.position = below.position + (offset := address - below.address)
        block.extent = below.extent
        block.lane = lane
        block.users = ()
        block.home = home
        block.born = self._placed = self._placed + 1
        block.below = below
        block.above = above = below.above
        above.below = below.above = block

        index = bisect_left(keys, below.key)
        left = below.idle - size
        if offset == below.size:
            block.mark = below.mark
            below.idle = 0
            run = block
        else:
            block.idle = 0
            run = below
        run.idle = left
        if not left:
            del keys[index], runs[index]
            return block
        run.key = key = left << _POSITION_BITS | run.position
        if index and keys[index - 1] > key:
            del keys[index], runs[index]
            index = bisect_left(keys, key)
            keys.insert(index, key)
            runs.insert(index, run)
        else:
            keys[index] = key
            runs[index] = run
        return block

    def put(self, block: Block, mark: Mark, lane: Lane) -> None:
        """Makes a block idle. Merged with a run marked ``other``, its mark is ``lane.join(mark, other)``."""
        keys, runs = self._keys, self.runs
        below, above = block.below, block.above
        below.above = above
        above.below = below
        idle = block.size
        if block.idle:
            idle += block.idle
            index = bisect_left(keys, block.key)
            del keys[index], runs[index]
            if block.mark is not mark:
                mark = lane.join(mark, block.mark)
        if below.idle:
            idle += below.idle
            index = bisect_left(keys, below.key)
            del keys[index], runs[index]
            if below.mark is not mark:
                mark = lane.join(mark, below.mark)
        below.idle = idle
        below.mark = mark
        below.key = key = idle << _POSITION_BITS | below.position
        index = bisect_left(keys, key)
        keys.insert(index, key)
        runs.insert(index, below)

    def add(self, below: Block, size: int, mark: Mark) -> None:
        """Enters a run above a block that has none."""
        below.idle, below.mark, below.key = size, mark, size << _POSITION_BITS | below.position
        index = bisect_left(self._keys, below.key)
        self._keys.insert(index, below.key)
        self.runs.insert(index, below)

    def remove(self, below: Block) -> None:
        index = bisect_left(self._keys, below.key)
        del self._keys[index], self.runs[index]
        below.idle = 0

    def clear(self) -> None:
        self._keys.clear()
        self.runs.clear()
