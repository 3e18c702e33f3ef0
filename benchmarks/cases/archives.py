"""The training job, from a WebDataset's tar file and from the same images as files."""

import io
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import arraykit as ak
from arraykit import fn
from benchmarks import loaders, photos
from benchmarks.harness import THREADS, Options, Result, require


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


def batches(read: Callable[[], Any]) -> Iterator[Any]:
    with ak.Pipeline(loaders.BATCH, THREADS, rocal_cpu=True) as pipe:
        x = fn.decoders.image_random_crop(
            read(), random_area=loaders.AREA, random_aspect_ratio=loaders.RATIO, random_shuffle=True
        )
        pipe.set_outputs(loaders.normalized(fn.resize(x, resize_width=224, resize_height=224), fn.random.coin_flip()))
    return loaders.endless(pipe)


def run(options: Options) -> Iterator[Result]:
    require("skimage")
    with (
        photos.chosen(options, options.pick(1024, quick=64), 500, 375) as root,
        tempfile.TemporaryDirectory() as folder,
    ):
        pack(root, archive := Path(folder, "all.tar"))
        contenders = {
            "files": batches(lambda: fn.readers.file(root)[0]),
            "tar": batches(lambda: fn.readers.webdataset(archive)),
        }
        assert np.array_equal(*map(next, contenders.values()))
        rates = loaders.rates(contenders, rounds=options.pick(21, quick=1), batches=options.pick(32, quick=2))
        for contender in contenders.values():
            contender.close()
    detail = f"{rates['tar']:.0f} and {rates['files']:.0f} images/s"
    yield Result(
        "training preprocessing from a tar", "speed over files", rates["tar"] / rates["files"], 1, detail=detail
    )
