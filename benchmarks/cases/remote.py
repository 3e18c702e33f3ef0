"""The training job on shuffled shards from a web server that delays each request, beside the same photos as files.

The data set is several times what is ever fetched ahead, and each turn is a whole epoch, so an epoch's worth of
bytes crosses the socket in it. The server is a Python process on the same machine, and competes for its cores.
"""

import contextlib
import io
import itertools
import os
import tarfile
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from unittest import mock

import numpy as np

import arraykit as ak
from arraykit import transforms as T
from benchmarks import loaders, photos, server
from benchmarks.harness import THREADS, Options, Result, require

DELAY = 0.03
SHARDS = 8


def pack(root: Path, names: list[str], folder: Path) -> None:
    """In the order of ``data.folder``, so that both make the same draws."""
    for number, part in enumerate(np.array_split(np.arange(len(names)), SHARDS)):
        with tarfile.open(folder / f"{number}.tar", "w") as archive:
            for index in part.tolist():
                for extension, data in {"jpg": (root / names[index]).read_bytes(), "cls": b"0"}.items():
                    (info := tarfile.TarInfo(f"{index:08}.{extension}")).size = len(data)
                    archive.addfile(info, io.BytesIO(data))


def loader_of(data: ak.data.Dataset, shuffle: bool = True) -> ak.Loader:
    steps = [T.RandomResizedCrop(224), T.RandomHorizontalFlip(), T.Normalize([0.5] * 3, [0.25] * 3)]
    return ak.Loader(data, T.Compose(steps), loaders.BATCH, shuffle=shuffle, device="cpu", num_threads=THREADS)


def epoch_seconds(loader: ak.Loader) -> tuple[float, float]:
    """On the clock, and of this process's CPU time. What is made ahead after the epoch counts too."""
    start, used = time.perf_counter(), time.process_time()
    assert sum(len(batch["image"]) for batch in loader) > (len(loader) - 1) * loaders.BATCH
    seconds = time.perf_counter() - start
    time.sleep(min(seconds, 0.5))
    return seconds, time.process_time() - used


def run(options: Options) -> Iterator[Result]:
    require("skimage", "fsspec", "aiohttp")
    count = options.pick(12_288, quick=64)
    with contextlib.ExitStack() as stack:
        originals = photos.jpegs(stack.enter_context(photos.chosen(options, min(count, 1024), 500, 375)))
        root, folder, cache = (Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in range(3))
        files = ak.data.folder(photos.linked(originals, count, root))
        pack(root, files.values("name"), folder)
        size = sum(map(os.path.getsize, folder.iterdir()))
        urls = f"{stack.enter_context(server.serving(folder, DELAY))}/{{0..{SHARDS - 1}}}.tar"
        stack.enter_context(mock.patch.dict(os.environ, XDG_CACHE_HOME=str(cache)))
        start = time.perf_counter()
        shards = ak.data.webdataset(urls)
        opening = time.perf_counter() - start
        data_sets = {
            "files": files,
            "streamed": shards,
            "with a cache on disk": ak.data.webdataset(urls, storage_options={"cache_dir": cache / "blocks"}),
            "with shuffle_run=1": ak.data.webdataset(urls, shuffle_run=1),
        }
        firsts = (next(iter(loader_of(data, shuffle=False)))["image"] for data in data_sets.values())
        assert all(itertools.starmap(np.array_equal, itertools.pairwise(firsts)))
        contenders = {name: loader_of(data) for name, data in data_sets.items()}
        rounds = [
            {name: epoch_seconds(loader) for name, loader in contenders.items()}
            for _ in range(1 + options.pick(5, quick=1))
        ][1:]
        for loader in contenders.values():
            loader.pipeline.close()
    wall, cpu = ({name: median(each[name][kind] for each in rounds) for name in contenders} for kind in range(2))
    for name, target in zip(list(contenders)[1:], (0.9, 0.9, None), strict=True):
        detail = (
            f"{count / wall[name]:.0f} and {count / wall['files']:.0f} images/s; "
            f"{1e6 * cpu[name] / count:.0f} and {1e6 * cpu['files'] / count:.0f} µs of CPU a sample"
        )
        job = f"shuffled shards {DELAY * 1000:.0f} ms away, {name}"
        yield Result(job, "speed over files", wall["files"] / wall[name], target, detail=detail)
    yield Result("listing those shards for the first time", "MB/s", size / opening / 1e6)
