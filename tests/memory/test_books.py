"""Under any sequence of calls, live blocks never overlap and the books balance."""

import sys

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from arraykit.device import address_of
from tests.memory.contents import KiB, MiB, fill, foreign, holds, overlap

SIZES = st.integers(1, 70 * KiB) | st.integers(1, 12 * MiB) | st.sampled_from([512, 64 * KiB, 2 * MiB, 8 * MiB])
EDGE = 256  # the bytes at each end of a block that are written and checked


def test_books(make_pool):
    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.pool = make_pool()
            self.unit = 64 if self.pool.device == "cpu" else 512
            self.live = []
            self.served = self.peak = 0
            self.streams = []
            if self.pool.device != "cpu":
                cuda = sys.modules["cupy"].cuda
                self.streams = [cuda.Stream.null, cuda.Stream(non_blocking=True), cuda.Stream(non_blocking=True)]

        def on(self, index):
            return self.streams[index] if self.streams else memoryview(b"")  # either serves in a `with`

        def rounded(self, size):
            return -(-size // self.unit) * self.unit

        @rule(size=SIZES, stream=st.integers(0, 2))
        def allocate(self, size, stream):
            total = self.pool.total_bytes()
            with self.on(stream):
                try:
                    array = self.pool.alloc(size, "uint8")
                except MemoryError:
                    assert self.pool.total_bytes() + self.rounded(size) > self.pool.get_limit() > 0
                    return
                self.served += 1
                fill(array[:EDGE], self.served), fill(array[-EDGE:], self.served)
            self.live.append((array, self.served, stream))
            assert self.pool.total_bytes() <= max(total, self.pool.get_limit() or sys.maxsize)

        @precondition(lambda self: self.live)
        @rule(index=st.integers(0, 99), check=st.booleans())
        def free(self, index, check):
            entry = self.live.pop(index % len(self.live))
            if check:
                self.check(*entry)

        @precondition(lambda self: self.live and self.streams)
        @rule(index=st.integers(0, 99), stream=st.integers(0, 2))
        def record_stream(self, index, stream):
            self.pool.record_stream(self.live[index % len(self.live)][0], self.streams[stream])

        @rule(size=SIZES)
        def donate(self, size):
            self.pool.add(foreign(self.pool, size))

        @rule(limit=st.sampled_from([0, MiB, 20 * MiB, 40 * MiB]))
        def set_limit(self, limit):
            self.pool.set_limit(limit)

        @rule()
        def free_all_blocks(self):
            self.pool.free_all_blocks()

        def check(self, array, byte, stream):
            with self.on(stream):
                assert holds(array[:EDGE], byte) and holds(array[-EDGE:], byte)

        @invariant()
        def balanced(self):
            arrays = [array for array, _, _ in self.live]
            assert not overlap(arrays)
            blocks = sorted((address_of(array), self.rounded(array.nbytes)) for array in arrays)
            assert sorted((block.address, block.size) for block in self.pool.snapshot()) == blocks
            stats = self.pool.stats()
            self.peak = max(self.peak, used := sum(size for _, size in blocks))
            assert (stats.used_bytes, stats.peak_used_bytes, stats.alloc_count) == (used, self.peak, self.served)
            assert used <= used + stats.free_bytes == stats.total_bytes <= stats.peak_total_bytes
            assert (stats.free_bytes == 0) == (stats.n_free_blocks == 0)
            assert stats.hit_count <= stats.alloc_count

        def teardown(self):
            while self.live:
                self.check(*self.live.pop())
            self.pool.free_all_blocks()
            assert self.pool.total_bytes() == 0

    run_state_machine_as_test(Machine, settings=settings(max_examples=25, stateful_step_count=60))
