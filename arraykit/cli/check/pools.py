"""Checks that a pool never gives out memory that is still in use."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from arraykit.cli.check import delays
from arraykit.cli.check.findings import Finding, Wrong
from arraykit.device import require_cuda
from arraykit.memory import TensorPool

_USERS = 4  # streams or threads
_BLOCKS = 200
_LIVE = 6
_PROBE = 64  # words that are read back from each end of a block


def _length(rng: random.Random) -> int:
    """Draw a block's length, in 32-bit words: up to 2 MiB."""
    return 2 * _PROBE + rng.randrange(1 << rng.randrange(8, 20))


def _spoiled_on_streams(pool: TensorPool) -> int:
    """Count the blocks that were overwritten.

    Each is filled with its number, and read by work still queued at its death.
    """
    cupy, rng = require_cuda(), random.Random(0)
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(_USERS)]
    seen, delay = cupy.empty((_BLOCKS, 2, _PROBE), np.int32), delays.on_cupy(0.001, 16 << 20)
    cupy.cuda.get_current_stream().synchronize()
    live = []
    for number in range(_BLOCKS + _LIVE):
        if number < _BLOCKS:
            with rng.choice(streams) as owner:
                block = pool.empty(_length(rng), np.int32)
                block[:_PROBE].fill(number)
                block[-_PROBE:].fill(number)
                live.append((number, block, owner, owner.record()))
            if rng.random() < 0.5:
                owner.synchronize()  # it gets ahead of the streams that have yet to read
        if number >= _LIVE:
            read, block, owner, filled = live.pop(rng.randrange(len(live)))
            with rng.choice(streams) as reader:
                if reader is not owner:
                    reader.wait_event(filled)
                    pool.record_stream(block, reader)
                delay()
                seen[read, 0], seen[read, 1] = block[:_PROBE], block[-_PROBE:]
        del block
    for stream in streams:
        stream.synchronize()
    return int((seen.get() != np.arange(_BLOCKS)[:, None, None]).any((1, 2)).sum())


def _spoiled_on_threads(pool: TensorPool) -> int:
    def use(first: int) -> int:
        rng, live, spoiled = random.Random(first), [], 0
        for number in range(first, _BLOCKS, _USERS):
            live.append((number, pool.empty(_length(rng), np.int32)))
            live[-1][1].fill(number)
            if len(live) > _LIVE:
                read, block = live.pop(rng.randrange(len(live)))
                spoiled += bool((block != read).any())
        return spoiled

    with ThreadPoolExecutor(_USERS) as threads:
        return sum(threads.map(use, range(_USERS)))


def check(device: str) -> Finding:
    pool = TensorPool(device, slack=0)  # so that streams take each other's memory whenever they can
    users = f"{_USERS} {'threads' if device == 'cpu' else 'streams'}"
    if spoiled := (_spoiled_on_threads if device == "cpu" else _spoiled_on_streams)(pool):
        raise Wrong(f"{spoiled} of {_BLOCKS} blocks were overwritten while in use, on {users}")
    if left := pool.used_bytes():
        raise Wrong(f"{left:,} bytes are still in use after every block has died")
    reused = pool.hit_count()
    pool.free_all_blocks()
    return Finding(f"{_BLOCKS} blocks on {users}, {reused} in memory that the pool already had")
