"""``arraykit info``: the versions, devices and optional fast paths of this installation."""

import argparse
import importlib.util
import platform
from importlib import metadata
from typing import Any, NamedTuple

from arraykit.cli.arguments import version
from arraykit.cli.terminal import Report, counted, how_to_install, size_text, table
from arraykit.device import cuda_available, require_cuda
from arraykit.formats import jpeg_index
from arraykit.formats.jpeg_regions import codec_available
from arraykit.kernels import cache
from arraykit.kernels.cpu.compile import has_feature
from arraykit.kernels.cpu.threads import get_num_threads

_LIBRARIES = ("numpy", "numba", "pillow", "protobuf", "ml-dtypes", "cupy-cuda12x", "cupy-cuda13x", "numba-cuda")
_INSTRUCTIONS = ("avx2", "f16c", "avx512f", "avx512vbmi2", "neon")


class _Feature(NamedTuple):
    name: str
    available: bool
    purpose: str
    remedy: str


def _is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def gpus() -> list[dict[str, Any]]:
    if not cuda_available():
        return []
    runtime = require_cuda().cuda.runtime
    return [
        {
            "device": f"cuda:{index}", "name": each["name"].decode(), "bytes": each["totalGlobalMem"],
            "capability": f"{each['major']}.{each['minor']}",
        }
        for index, each in enumerate(map(runtime.getDeviceProperties, range(runtime.getDeviceCount())))
    ]  # fmt: skip


def cuda_remedy() -> str:
    """Why no GPU can be used, with what to install."""
    try:
        require_cuda()
    except RuntimeError as error:
        return str(error).removeprefix("CUDA was asked for, but ")
    return f"{how_to_install('cuda13')}, or cuda12 for a driver older than 580"


def _features() -> list[_Feature]:
    has_cuda, remedy = cuda_available() and _is_installed("numba_cuda"), cuda_remedy()
    index, index_remedy = jpeg_index.settings().folder, f"set {jpeg_index.FOLDER_VARIABLE} to a folder"
    return [
        _Feature("cuda", has_cuda, "operators and pools on NVIDIA GPUs", remedy),
        _Feature("jpeg", True, "decodes only the window that is used of a baseline JPEG", ""),
        _Feature("jpeg-index", bool(index), "remembers where its parts start, for later epochs", index_remedy),
        _Feature("progressive-jpeg", codec_available(), "the same for a progressive one", how_to_install("jpeg")),
        _Feature("gpu-jpeg", has_cuda and codec_available(), 'decoders with device="gpu"', "a cuda extra, and a GPU"),
        _Feature("dask", _is_installed("distributed"), "prep and stats with --scheduler", how_to_install("dask")),
        _Feature("plot", _is_installed("matplotlib"), "arraykit trace", how_to_install("plot")),
        _Feature("torch", _is_installed("torch"), "torch's iterators, modules and files", how_to_install("torch")),
    ]


def versions() -> dict[str, str]:
    """Return the versions of arraykit, of Python, and of those of its libraries that are installed."""
    found = {name: metadata.version(name) for name in _LIBRARIES if list(metadata.distributions(name=name))}
    return {"arraykit": version(), "python": platform.python_version()} | found


def run(args: argparse.Namespace) -> Report:
    threads, instructions = get_num_threads(), [name for name in _INSTRUCTIONS if has_feature(name)]
    cards, features = gpus(), _features()
    data = {
        "versions": versions(),
        "devices": [
            {"device": "cpu", "name": platform.machine(), "threads": threads, "instructions": instructions},
            *cards,
        ],
        "features": {
            each.name: {"available": each.available, "remedy": None if each.available else each.remedy}
            for each in features
        },
        "kernel_cache": str(cache.folder()),
    }
    devices = [["cpu", ", ".join([platform.machine(), counted(threads, "thread"), *instructions])]]
    devices += [
        [each["device"], f"{each['name']}, {size_text(each['bytes'])}, capability {each['capability']}"]
        for each in cards
    ]
    rows = [[each.name, "yes" if each.available else "no", each.purpose] for each in features]
    lines = [", ".join(f"{name} {number}" for name, number in versions().items()), "", "devices:"]
    lines += [*(f"  {line}" for line in table(devices)), "", "fast paths and extras:"]
    for line, feature in zip(table(rows), features, strict=True):
        lines += [f"  {line}", *([] if feature.available else [f"    to get it: {feature.remedy}"])]
    return Report(data, [*lines, "", f"compiled kernels are kept in {cache.folder()}"])
