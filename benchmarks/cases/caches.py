"""The shared cache beside a manager's dict, packing beside torch's COO, and the cost of many entries."""

import functools
import itertools
import multiprocessing
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

from arraykit.cache import TensorDictCache, TensorFileCache
from benchmarks.harness import THREADS, Options, Result, installed, interleave, require

_ENTRIES = 16
"""Loaded in turn, so that no contender finds its one entry in the CPU's cache."""

_rng = np.random.default_rng(0)


def _in_turn(call: Callable[[Any], Any], keys: Any) -> Callable[[], Any]:
    keys = itertools.cycle(keys)
    return lambda: call(next(keys))


def _time_loads(ours: Any, arrays: Any, tensors: Any, expected: np.ndarray, turns: dict[str, int]) -> dict[str, float]:
    loads = {"ours": ours.load, "arrays": arrays.get}
    if tensors is not None:
        loads["tensors"] = lambda key: tensors.get(key).numpy()  # shared with the entry: it is not even read
    for load in loads.values():
        np.testing.assert_array_equal(load(0), expected)
    return interleave({name: _in_turn(load, range(_ENTRIES)) for name, load in loads.items()}, **turns)


def _shared_loads(options: Options) -> Iterator[Result]:
    """Timed in a forked worker, as a DataLoader's would be."""
    context = multiprocessing.get_context("fork")
    if with_torch := installed("torch") and not options.quick:
        import torch.multiprocessing

        torch.multiprocessing.set_sharing_strategy("file_system")  # or each entry would take a descriptor
    with context.Manager() as manager, ProcessPoolExecutor(1, context) as worker:
        for label, size, calls, target in [("4 MB", 4 << 20, 16, 10), ("4 KB", 4 << 10, 500, 3)]:
            values = [_rng.random(size // 4, np.float32) for _ in range(_ENTRIES)]
            ours, arrays, tensors = TensorDictCache(), manager.dict(), manager.dict() if with_torch else None
            for key, value in enumerate(values):
                ours.put(key, value)
                arrays[key] = value
                if tensors is not None:
                    tensors[key] = torch.from_numpy(value)
            turns = {"rounds": 1} if options.quick else {"rounds": 9, "calls": calls}
            seconds = worker.submit(_time_loads, ours, arrays, tensors, values[0], turns).result()
            for peer, name, bound in [("arrays", "NumPy arrays", target), ("tensors", "torch tensors", None)]:
                if peer in seconds:
                    yield Result(
                        f"load a shared {label} entry in another process", f"speed over a manager's dict of {name}",
                        seconds[peer] / seconds["ours"], bound,
                        detail=f"{seconds['ours'] * 1e6:.1f} and {seconds[peer] * 1e6:.0f} us",
                    )  # fmt: skip
            if tensors is not None:
                tensors.clear()


def _masks(options: Options, shape: tuple[int, ...]) -> Iterator[Result]:
    """torch's COO is kept in a plain dict, which no other process could read. Each put replaces the one entry."""
    import torch

    torch.set_num_threads(THREADS)
    mask = np.where(_rng.random(shape) < 0.1, _rng.random(shape) + 1, 0).astype(np.float32)
    tensor, entries = torch.from_numpy(mask), {}
    caches = {"shared": TensorDictCache(sparse=True), "unshared": TensorDictCache(sparse=True, thread_safe=False)}

    def ours(cache: TensorDictCache) -> np.ndarray:
        cache.put("mask", mask)
        return cache.load("mask")

    def theirs() -> np.ndarray:
        entries["mask"] = tensor.to_sparse()
        return entries["mask"].to_dense().numpy()

    contenders = {name: functools.partial(ours, cache) for name, cache in caches.items()} | {"COO": theirs}
    for contender in contenders.values():
        np.testing.assert_array_equal(contender(), mask)
    seconds = interleave(contenders, **({"rounds": 1} if options.quick else {"rounds": 9, "calls": 20, "settle": 0.05}))
    job = f"{'x'.join(map(str, shape))} float32 mask of 10% density"
    nbytes, coo = caches["shared"].stats().nbytes, entries["mask"].indices().nbytes + entries["mask"].values().nbytes
    yield Result(job, "bytes over torch COO's", nbytes / coo, at_most=1 / 3, detail=f"{nbytes:,} and {coo:,}")
    for name in caches:
        speed, detail = seconds["COO"] / seconds[name], f"{seconds[name] * 1e3:.2f} and {seconds['COO'] * 1e3:.2f} ms"
        yield Result(job, f"speed of put and load, {name}, over torch COO", speed, 4, detail=detail)


def _scaling(options: Options, name: str, make: Callable[..., Any], calls: int) -> Iterator[Result]:
    """Full LRU caches. With ``calls`` at a quarter of the entries, each turn of puts has its share of upkeep."""
    value, counts = _rng.random(64, np.float32), (10, 100) if options.quick else (1000, 100_000)
    first = 10**6  # so that all keys are equally long
    (one := make(max_bytes=None)).put(first, value)
    operations: dict[str, dict[str, Callable[[], object]]] = {"load": {}, "miss": {}, "evicting put": {}}
    for count in counts:
        cache = make(max_bytes=count * one.stats().nbytes + 64, policy="lru")
        put = _in_turn(functools.partial(cache.put, obj=value), range(first, 2 * first))
        for _ in range(count):
            put()
        assert len(cache) == count and np.array_equal(cache.load(first), value)
        operations["load"][str(count)] = _in_turn(cache.load, (first + _rng.permutation(count)).tolist())
        operations["miss"][str(count)] = _in_turn(cache.load, range(count))
        operations["evicting put"][str(count)] = put
    for operation, contenders in operations.items():
        few, many = interleave(contenders, rounds=5, calls=2 if options.quick else calls).values()
        yield Result(
            f"{name}: {operation}", f"time with {counts[1]:,} entries over {counts[0]:,}", many / few, at_most=2,
            detail=f"{many * 1e6:.1f} and {few * 1e6:.1f} us",
        )  # fmt: skip


def run(options: Options) -> Iterator[Result]:
    yield from _shared_loads(options)
    yield from _scaling(options, "shared cache", TensorDictCache, 25_000)
    yield from _scaling(options, "unshared cache", functools.partial(TensorDictCache, thread_safe=False), 25_000)
    with tempfile.TemporaryDirectory() as root:
        # Its upkeep, which is left out, is to list the folder once in as many evictions as it has files.
        yield from _scaling(options, "file cache", lambda **o: TensorFileCache(tempfile.mkdtemp(dir=root), **o), 1000)
    require("torch")
    for shape in [(256, 256)] if options.quick else [(256, 256), (512, 512), (1024, 1024), (16, 512, 512)]:
        yield from _masks(options, shape)
