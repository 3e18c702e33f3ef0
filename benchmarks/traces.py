"""Allocation traces: reading the CSV that ``TensorPool.trace`` writes, and making seeded synthetic ones."""

import csv
import gzip
import itertools
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

MiB = 1 << 20


class Step(NamedTuple):
    id: int
    size: int | None
    """None for a free."""
    stream: int = 0


@dataclass(frozen=True)
class Trace:
    name: str
    steps: list[Step]

    @cached_property
    def streams(self) -> int:
        return 1 + max(step.stream for step in self.steps)

    @cached_property
    def peak_live(self) -> int:
        """In requested bytes: no allocator can reserve less."""
        sizes, live, peak = {}, 0, 0
        for step in self.steps:
            if step.size is None:
                live -= sizes.pop(step.id)
            else:
                sizes[step.id] = step.size
                live += step.size
                peak = max(peak, live)
        return peak


def read(path: Path) -> Trace:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", newline="") as file:
        steps = [
            Step(int(row["id"]), int(row["size"]) if row["action"] == "alloc" else None, int(row["stream"]))
            for row in csv.DictReader(file)
        ]
    return Trace(path.name.removesuffix(".gz").removesuffix(".csv"), steps)


def read_folder(folder: Path) -> list[Trace]:
    return [read(path) for path in sorted([*folder.glob("*.csv"), *folder.glob("*.csv.gz")])]


def _training(rng: random.Random, ids: Iterator[int], steps: int, stream: int) -> Iterator[list[Step]]:
    """Each step keeps activations whose size follows its batch, frees them backwards, and logs a little."""
    widths = [rng.choice([1, 1, 2, 3, 4]) for _ in range(8)]
    logs: list[int] = []
    for _ in range(steps):
        batch = int(16 * MiB * rng.lognormvariate(0, 0.5))
        step, kept = [], []
        for width in widths:
            kept.append(next(ids))
            scratch = next(ids)
            step += [Step(scratch, batch // 2, stream), Step(kept[-1], batch * width, stream)]
            step.append(Step(scratch, None, stream))
            if rng.random() < 0.2:
                logs.append(next(ids))
                step.append(Step(logs[-1], rng.randrange(4, 8192), stream))
        step += [Step(id, None, stream) for id in reversed(kept)]
        while len(logs) > 100:
            step.append(Step(logs.pop(rng.randrange(len(logs))), None, stream))
        yield step


def varying_batches(seed: int, streams: int = 1, steps: int = 200) -> Trace:
    """Training steps of log-normal size, dealt to the streams in turn."""
    made = _training(random.Random(seed), itertools.count(), steps, 0)
    dealt = [each._replace(stream=n % streams) for n, step in enumerate(made) for each in step]
    return Trace(f"varying batches, {streams} stream{'s in turn' * (streams > 1)}", dealt)


def concurrent_jobs(seed: int, streams: int = 3, steps: int = 80) -> Trace:
    """Independent training jobs, one a stream, whose requests interleave."""
    rng, ids = random.Random(seed), itertools.count()
    jobs = [itertools.chain.from_iterable(_training(rng, ids, steps, n)) for n in range(streams)]
    merged = []
    while jobs:
        job = rng.choice(jobs)
        if step := next(job, None):
            merged.append(step)
        else:
            jobs.remove(job)
    return Trace(f"{streams} concurrent jobs", merged)


def growing_sequence(seed: int, steps: int = 150) -> Trace:
    """Decoding: each layer's cache is replaced by a longer one at every step."""
    rng, ids = random.Random(seed), itertools.count()
    caches: dict[int, int] = {}
    made, length = [], 4 * MiB
    for _ in range(steps):
        length += rng.randrange(MiB // 8, MiB)
        for layer in range(12):
            made.append(Step(longer := next(ids), length))
            if layer in caches:
                made.append(Step(caches[layer], None))
            caches[layer] = longer
    return Trace("growing sequence", made)


def random_lifetimes(seed: int, steps: int = 4000, most_live: int = 200, largest: int = 64 * MiB) -> Trace:
    """Sizes from 256 bytes to ``largest``, evenly in their logarithm, freed in no order."""
    rng, made, live = random.Random(seed), [], []
    for id in range(steps):
        made.append(Step(id, int(2 ** rng.uniform(8, math.log2(largest)))))
        live.append(id)
        if len(live) > most_live:
            made.append(Step(live.pop(rng.randrange(len(live))), None))
    return Trace(f"random lifetimes of {most_live:,} blocks", made)


def synthetic(seed: int = 0) -> list[Trace]:
    return [
        varying_batches(seed),
        varying_batches(seed, streams=4),
        concurrent_jobs(seed),
        growing_sequence(seed),
        random_lifetimes(seed),
    ]
