"""Loading a transformer's weights from the page cache, casting them, and an unchanged CPU copy."""

import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import arraykit as ak
from arraykit.device import cuda_available
from arraykit.variables import VarStore, WithCpuCopy
from benchmarks.harness import THREADS, Options, Result, Unavailable, extra_memory, interleave, require


def _weights(layers: int, width: int) -> dict[str, np.ndarray]:
    """In the shapes of GPT-2's blocks: 20 layers of width 1,024 are 1.0 GB."""
    rng = np.random.default_rng(0)
    matrices = {"qkv": (3, 1), "out": (1, 1), "up": (4, 1), "down": (1, 4)}
    shapes = {f"{name}_weight": (rows * width, columns * width) for name, (rows, columns) in matrices.items()}
    shapes |= {f"{name}_bias": (rows * width,) for name, (rows, _) in matrices.items()}
    return {
        f"{layer}_{name}": 0.02 * rng.standard_normal(shape, np.float32)
        for layer in range(layers)
        for name, shape in shapes.items()
    }


def _zeros_like(weights: dict[str, np.ndarray], device: str) -> VarStore:
    store = VarStore(device)
    for name, values in weights.items():
        store.root().zeros(name, values.shape)
    return store


def _loading(weights: dict[str, np.ndarray], folder: Path, rounds: int) -> Iterator[Result]:
    import safetensors.numpy
    import torch

    torch.set_num_threads(THREADS)
    safetensors.numpy.save_file(weights, path := folder / "model.safetensors")
    torch.save({name: torch.from_numpy(values) for name, values in weights.items()}, state := folder / "model.pt")
    store, nbytes = _zeros_like(weights, "cpu"), sum(values.nbytes for values in weights.values())
    job, ours = f"load {nbytes / 1e9:.2g} GB into a store", functools.partial(store.load, path)
    if Path("/proc/self/clear_refs").exists():
        extra = extra_memory(ours)
        yield Result(
            job, "peak extra memory over the model", extra / nbytes, at_most=0.1, detail=f"{extra / 1e6:.1f} MB"
        )
    ours()
    assert all(np.array_equal(store[name].array, values) for name, values in weights.items())
    tensors = {name: torch.from_numpy(variable.array) for name, variable in store.variables().items()}

    def mapped() -> None:
        """What ``load_state_dict`` does with it: alone, a mapped load reads nothing."""
        for name, tensor in torch.load(state, mmap=True, weights_only=True).items():
            tensors[name].copy_(tensor)

    peers = {
        "safetensors.numpy.load_file": lambda: safetensors.numpy.load_file(path),
        "torch.load": lambda: torch.load(state, weights_only=True),
        "torch.load(mmap=True) and copy_": mapped,
    }
    seconds = interleave({"ours": ours, **peers}, rounds=rounds, settle=0.05 if rounds > 1 else 0)
    for name, peer in peers.items():
        detail = f"{seconds['ours'] * 1e3:.0f} and {seconds[name] * 1e3:.0f} ms"
        yield Result(
            job, f"speed over {name}", seconds[name] / seconds["ours"], None if peer is mapped else 1, None, detail
        )


def _casting(weights: dict[str, np.ndarray], rounds: int) -> Iterator[Result]:
    def ours(*, fresh: bool) -> VarStore:
        if fresh:
            ak.default_pool("cpu").free_all_blocks()
        store = VarStore("cpu")
        for name, values in weights.items():
            store.root().add(name, values)
        store.half()
        return store

    def theirs() -> dict[str, np.ndarray]:
        return {name: values.astype(np.float16) for name, values in weights.items()}

    assert all(
        np.array_equal(a.array, b)
        for a, b in zip(ours(fresh=True).variables().values(), theirs().values(), strict=True)
    )
    contenders = {"new memory": lambda: ours(fresh=True), "reused memory": lambda: ours(fresh=False)}
    seconds = interleave({**contenders, "NumPy": theirs}, rounds=rounds)
    for name in contenders:
        detail = f"{seconds[name] * 1e3:.0f} and {seconds['NumPy'] * 1e3:.0f} ms"
        yield Result(f"half() into {name}", "speed over astype", seconds["NumPy"] / seconds[name], 3, detail=detail)


def _unchanged_copy(weights: dict[str, np.ndarray], rounds: int) -> Result:
    """Every transfer lands in a block of the pinned pool, so its count of requests counts them."""
    wrapped, pinned = WithCpuCopy(_zeros_like(weights, "cuda")), ak.default_pool("pinned")
    start = pinned.alloc_count()
    wrapped.shallow_clone_module_cpu()
    first = pinned.alloc_count() - start
    seconds = interleave({"clone": wrapped.shallow_clone_module_cpu}, rounds=rounds)["clone"]
    detail = f"{first} for the first; {seconds * 1e3:.2f} ms a clone"
    return Result(
        "clone an unchanged CPU copy", "transfers", pinned.alloc_count() - start - first, at_most=0, detail=detail
    )


def run(options: Options) -> Iterator[Result]:
    require("torch")
    weights, rounds = (_weights(2, 256), 1) if options.quick else (_weights(20, 1024), 5)
    with tempfile.TemporaryDirectory() as folder:
        yield from _loading(weights, Path(folder), rounds)
    yield from _casting(weights, rounds)
    if not cuda_available():
        raise Unavailable("the CPU copy needs a CUDA device")
    yield _unchanged_copy(_weights(2, 256), rounds)
