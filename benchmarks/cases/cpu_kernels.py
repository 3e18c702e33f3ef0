"""The public functions on the CPU, each with a new result, at round sizes and at odd ones."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from PIL import Image

import arraykit as ak
from benchmarks.harness import THREADS, Options, Result, interleave, require
from benchmarks.loaders import MEAN, STD, as_numpy
from benchmarks.peers import threads, with_dali

_rng = np.random.default_rng(0)


def _copier(nbytes: int) -> Callable[[], object]:
    """Copies that much between buffers that it keeps, on all threads."""
    source, target = np.ones((2, THREADS, nbytes // THREADS), np.uint8)
    return lambda: list(threads.map(np.copyto, target, source))


def _race(
    options: Options, job: str, traffic: int, calls: int, targets: dict[str, float], **contenders: Any
) -> Iterator[Result]:
    """``targets`` are for the peers of those names, or for the faster of several joined by " and "."""
    contenders["copy"] = _copier(traffic // 2)
    turns = {"rounds": 1} if options.quick else {"rounds": 7, "calls": calls, "settle": 0.05}
    seconds = interleave(contenders, **turns)
    ours = seconds["ours"]
    for peers, target in targets.items():
        peer = min(peers.split(" and "), key=seconds.__getitem__)
        detail = (
            f"{ours * 1e3:.2f} and {seconds[peer] * 1e3:.2f} ms; {seconds['copy'] / ours:.0%} of a copy's bandwidth"
        )
        if peer == "copy":
            yield Result(job, "time over a copy", ours / seconds[peer], at_most=target, detail=detail)
        else:
            yield Result(job, f"speed over {peer}", seconds[peer] / ours, target, detail=detail)


def _crop(options: Options, side: int, crop: int, dtype: str, target: float) -> Iterator[Result]:
    images = _rng.integers(0, 256, (4 if options.quick else 64, side, side, 3), np.uint8)
    mirror = np.arange(len(images), dtype=np.int32) % 2

    def ours() -> np.ndarray:
        return ak.crop_mirror_normalize(images, (crop, crop), mirror=mirror, mean=MEAN, std=STD, dtype=dtype)

    theirs = with_dali(images, "HWC", lambda dali, x: dali.fn.crop_mirror_normalize(
        x, crop=(crop, crop), mirror=dali.fn.external_source(lambda: mirror), mean=MEAN, std=STD, output_layout="CHW",
        dtype=dali.types.FLOAT if dtype == "float32" else dali.types.FLOAT16,
    ))  # fmt: skip
    np.testing.assert_allclose(ours(), as_numpy(theirs()), atol=1e-5 if dtype == "float32" else 3e-3)
    job = f"crop, mirror, normalize {len(images)}x{side}x{side}x3 to {crop}, {dtype}"
    yield from _race(options, job, ours().size + ours().nbytes, 20, {"DALI": target}, ours=ours, DALI=theirs)


def _z_score(options: Options, side: int) -> Iterator[Result]:
    x = _rng.standard_normal((1 if options.quick else 16, 4, side, side, side), np.float32) + 3
    theirs = with_dali(x, "CDHW", lambda dali, x: dali.fn.normalize(x, axes=[1, 2, 3]))
    np.testing.assert_allclose(ak.normalize(x, (2, 3, 4))[0], as_numpy(theirs())[0], atol=1e-3)
    job = f"z-score {'x'.join(map(str, x.shape))} float32"
    yield from _race(
        options, job, 2 * x.nbytes, 4, {"DALI": 3, "copy": 2.2}, ours=lambda: ak.normalize(x, (2, 3, 4)), DALI=theirs
    )


def _gathered(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Plain NumPy at its fastest: ``flatnonzero`` is several times quicker on flags than on floats."""
    places = np.flatnonzero(x != 0)
    return places, x.take(places)


def _sparse(options: Options, side: int, density: float) -> Iterator[Result]:
    import scipy.sparse
    import torch

    shape = (side // 16, side) if options.quick else (side, side)
    x = (_rng.random(shape, np.float32) + 1) * (_rng.random(shape, np.float32) < density)
    packed, csr, tensor = ak.sparsify(x), scipy.sparse.csr_array(x), torch.from_numpy(x)
    assert packed.nnz == csr.nnz and np.array_equal(ak.densify(packed), x)
    size, traffic = f"{shape[0]}x{shape[1]} float32 at {density:.0%}", x.nbytes + packed.nbytes
    peers = {
        "SciPy CSR": lambda: scipy.sparse.csr_array(x), "SciPy COO": lambda: scipy.sparse.coo_array(x),
        "torch COO": tensor.to_sparse, "torch CSR": tensor.to_sparse_csr,
    }  # fmt: skip
    yield from _race(
        options, f"sparsify {size}", traffic, 2, {" and ".join(peers): 4}, ours=lambda: ak.sparsify(x), **peers
    )
    np.testing.assert_array_equal(_gathered(x)[1], packed.to_coo()[1])
    contenders = {
        "ours": lambda: ak.sparsify(x), "NumPy": lambda: _gathered(x),
        "NumPy on threads": lambda: list(threads.map(_gathered, np.array_split(x, 16))),
    }  # fmt: skip
    yield from _race(options, f"sparsify {size}", traffic, 4, {"NumPy": 3, "NumPy on threads": 1}, **contenders)
    yield from _race(
        options, f"densify {size}", traffic, 4, {"SciPy": 2}, ours=lambda: ak.densify(packed), SciPy=csr.toarray
    )


def _resize(options: Options, shape: tuple[int, int], size: tuple[int, int]) -> Iterator[Result]:
    import torch

    images = _rng.integers(0, 256, (4 if options.quick else 64, *shape, 3), np.uint8)
    held, channels_last = ([Image.fromarray(image) for image in images], torch.from_numpy(images).permute(0, 3, 1, 2))

    def with_pillow() -> list[Image.Image]:
        return list(threads.map(lambda image: image.resize(size[::-1], Image.BILINEAR), held))

    def with_torch() -> list[Any]:
        """Its uint8 kernel takes one thread, so each thread is given a share."""
        shares = channels_last.chunk(THREADS)
        return list(
            threads.map(lambda x: torch.nn.functional.interpolate(x, size, mode="bilinear", antialias=True), shares)
        )

    result = ak.resize(images, size)
    assert np.abs(result - np.array(with_pillow(), int)).max() <= 1
    assert np.abs(result - torch.cat(with_torch()).permute(0, 2, 3, 1).numpy().astype(int)).max() <= 1
    job = f"antialiased resize of {len(images)}, {shape[1]}x{shape[0]} to {size[1]}x{size[0]}"
    contenders = {"ours": lambda: ak.resize(images, size), "Pillow": with_pillow, "torch": with_torch}
    yield from _race(options, job, images.nbytes + result.nbytes, 4, {"Pillow": 3, "torch": 1}, **contenders)


def run(options: Options) -> Iterator[Result]:
    require("nvidia.dali", "scipy", "torch")
    import torch

    warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
    torch.set_num_threads(THREADS)
    for side, crop in ((256, 224), (253, 221)):
        yield from _crop(options, side, crop, "float32", 3)
        yield from _crop(options, side, crop, "float16", 10)
    for side in (96, 95):
        yield from _z_score(options, side)
    for side, density in ((4096, 0.01), (4096, 0.1), (4096, 0.5), (4093, 0.1)):
        yield from _sparse(options, side, density)
    yield from _resize(options, (375, 500), (224, 224))
    yield from _resize(options, (373, 499), (223, 221))
