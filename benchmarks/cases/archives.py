"""The training job, from a WebDataset's tar file and from the same images as files."""

import contextlib
import io
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import arraykit as ak
from arraykit import fn
from benchmarks import loaders, photos
from benchmarks.harness import Options, Result, require


def pack(root: Path, path: Path) -> None:
    """In the order of ``readers.file``, so that both make the same draws."""
    with ak.Pipeline(1, 1, rocal_cpu=True) as pipe:
        pipe.set_outputs(fn.readers.file(root)[1])
    with tarfile.open(path, "w") as archive:
        for index, batch in enumerate(pipe):
            members = {"jpg": (root / batch.names[0]).read_bytes(), "cls": b"%d" % batch.labels[0]}
            for extension, data in members.items():
                (info := tarfile.TarInfo(f"{index:08}.{extension}")).size = len(data)
                archive.addfile(info, io.BytesIO(data))


def run(options: Options) -> Iterator[Result]:
    require("skimage")
    count = 64 if options.quick else 1024
    data = contextlib.nullcontext(options.data) if options.data else photos.generated(count, 500, 375)
    with data as root, tempfile.TemporaryDirectory() as folder:
        pack(root, archive := Path(folder, "all.tar"))
        jobs = {"files": loaders.Job(root, 224), "tar": loaders.Job(archive, 224)}
        contenders = {name: loaders.arraykit_batches(job) for name, job in jobs.items()}
        assert np.array_equal(*map(next, contenders.values()))
        rates = loaders.rates(contenders, rounds=1 if options.quick else 21, batches=2 if options.quick else 32)
        for batches in contenders.values():
            batches.close()
    detail = f"{rates['tar']:.0f} and {rates['files']:.0f} images/s"
    yield Result(
        "training preprocessing from a tar", "speed over files", rates["tar"] / rates["files"], 1, detail=detail
    )
