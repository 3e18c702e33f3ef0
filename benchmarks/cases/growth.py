"""Our side of each kind of job at two sizes, one ten times the other: time and memory must grow no faster."""

import collections
import contextlib
import functools
import gc
import io
import itertools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import arraykit as ak
from arraykit import fn
from arraykit.cache import TensorDictCache, TensorFileCache
from arraykit.cli.main import main
from benchmarks import growth, loaders, photos
from benchmarks.cases import annotations, archives, augmentation, detection, volumes
from benchmarks.harness import THREADS, Options, Result, require

Job = Callable[[int, Path], Callable[[], object]]
"""From a size and an empty folder to the call that does it."""

_rng = np.random.default_rng(0)


def _epoch(make: Callable[[], ak.Pipeline]) -> Callable[[], object]:
    """From the start, with the listing."""
    return lambda: collections.deque(make(), 0)


def _batches(count: int, make: Callable[[], Iterator[Any]]) -> Callable[[], object]:
    """Of that many samples, from the start."""
    return lambda: collections.deque(itertools.islice(make(), max(count // loaders.BATCH, 1)), 0)


def _pipelines(root: Path, side: int) -> dict[str, tuple[int, Job]]:
    jpegs = photos.jpegs(root)
    np.save(root / "volume.npy", _rng.standard_normal((4, side, side, side), np.float32))

    def job(count: int, folder: Path) -> loaders.Job:
        return loaders.Job(photos.linked(jpegs, count, folder), 224)

    def from_tar(count: int, folder: Path) -> Callable[[], object]:
        archives.pack(photos.linked(jpegs, count, folder), archive := folder / "all.tar")
        return _batches(count, lambda: archives.batches(lambda: fn.readers.webdataset(archive)))

    def ssd(count: int, folder: Path) -> Callable[[], object]:
        path = detection.annotate(photos.linked(jpegs, count, folder))
        return _batches(count, lambda: detection.ours(path, loaders.BATCH))

    def prep(count: int, folder: Path) -> Callable[[], object]:
        def convert(source: Path) -> None:
            with tempfile.TemporaryDirectory() as target, contextlib.redirect_stdout(io.StringIO()):
                status = main(["prep", str(source), target, "--resize=128", f"--threads={THREADS}", "--quiet"])
            assert not status

        return functools.partial(convert, photos.linked(jpegs, count, folder))

    def of_volumes(count: int, folder: Path) -> Callable[[], object]:
        return _epoch(
            functools.partial(volumes.pipeline, photos.linked([root / "volume.npy"], count, folder), side * 2 // 3)
        )

    return {
        "an epoch of photos": (512, lambda *given: _epoch(functools.partial(loaders.arraykit_pipeline, job(*given)))),
        "an epoch from a tar": (512, from_tar),
        "filling fn.cache, with rand_augment": (
            256,
            lambda *given: _epoch(functools.partial(augmentation.pipeline, job(*given), fn.rand_augment)),
        ),
        "an epoch of volumes": (32, of_volumes),
        "an epoch of SSD": (256, ssd),
        "arraykit prep": (512, prep),
    }


def _on_images(function: Callable[[np.ndarray], Any]) -> tuple[int, Job]:
    """Even the smaller batch is larger than a cache."""
    return 256, lambda count, _: functools.partial(function, _rng.integers(0, 256, (count, 256, 256, 3), np.uint8))


def _z_score(count: int, _: Path) -> Callable[[], object]:
    return functools.partial(ak.normalize, _rng.random((count, 4, 96, 96, 96), np.float32), (2, 3, 4))


def _sparse(rows: int, _: Path) -> Callable[[], object]:
    x = (_rng.integers(0, 10, (rows, 4096), np.uint8) == 0).astype(np.float32)
    return lambda: ak.densify(ak.sparsify(x))


def _pool(count: int, _: Path) -> Callable[[], object]:
    sizes, pool = _rng.integers(1, 4096, count).tolist(), ak.TensorPool("cpu")
    return lambda: len([pool.alloc(size, np.uint8) for size in sizes])


def _fill(cache: TensorDictCache | TensorFileCache, count: int) -> None:
    cache.put_batch(range(count), [np.ones(1024, np.float32)] * count)
    assert cache.load_batch(range(count))


def _file_cache(count: int, folder: Path) -> Callable[[], object]:
    return lambda: _fill(TensorFileCache(tempfile.mkdtemp(dir=folder)), count)


def _store(count: int) -> ak.VarStore:
    store = ak.VarStore("cpu")
    for index in range(count):
        store.root().ones(str(index), (512, 512))
    return store


def _weights(count: int, folder: Path) -> Callable[[], object]:
    (store := _store(count)).save(path := folder / "model.safetensors")
    return functools.partial(store.load, path)


def _casts(count: int, _: Path) -> Callable[[], object]:
    store = _store(count)
    return lambda: (store.half(), store.float())


def _annotations(count: int, folder: Path) -> Callable[[], object]:
    annotations.write(path := folder / "instances.json", count, 7 * count)

    def build() -> None:
        with ak.Pipeline(1, 1, rocal_cpu=True, exec_async=False) as pipe:
            pipe.set_outputs(fn.decoders.image(fn.readers.coco(path, masks=True)[0]))
        assert len(pipe) == count

    return build


_JOBS: dict[str, tuple[int, Job]] = {
    "crop, mirror, normalize": _on_images(lambda x: ak.crop_mirror_normalize(x, (224, 224), dtype="float16")),
    "resize": _on_images(lambda x: ak.resize(x, (160, 160))),
    "z-score": (8, _z_score),
    "sparsify and densify": (4096, _sparse),
    "blocks of a pool": (10_000, _pool),
    "entries of a shared cache": (5000, lambda count, _: lambda: _fill(TensorDictCache(), count)),
    "entries of a file cache": (1000, _file_cache),
    "loading variables": (100, _weights),
    "casting variables": (100, _casts),
    "opening annotations": (5000, _annotations),
}


def run(options: Options) -> Iterator[Result]:
    require("skimage")
    gc.freeze()  # or only the larger job would pay for a full collection, which walks every imported module
    photo = options.pick((500, 375), quick=(48, 40))
    with photos.generated(options.pick(64, quick=8), *photo) as root:
        for name, (usual, job) in (_pipelines(root, options.pick(144, quick=12)) | _JOBS).items():
            sizes = [(size := options.pick(usual, quick=usual // 256 + 1)), 10 * size]
            with contextlib.ExitStack() as stack:
                calls = [job(size, Path(stack.enter_context(tempfile.TemporaryDirectory()))) for size in sizes]
                yield from growth.compare(f"{name}, {sizes[1]:,} over {sizes[0]:,}", *calls, options)
