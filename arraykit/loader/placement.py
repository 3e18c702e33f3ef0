"""Where a loader runs: its rank among the processes of a job, and its device."""

import importlib
import re
from typing import Any

from arraykit import launchers
from arraykit.device import cuda_available, require_cuda, resolve
from arraykit.ops.core import checks


def _device_name(device: Any) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", str(device)):  # a torch.device is spelled likewise
        raise ValueError
    return str(device)


DEVICE = checks.Check('"auto", "cpu", "cuda" or "cuda:N"', _device_name)


def checked_ranks(rank: Any, world_size: Any) -> tuple[int, int] | None:
    """The rank and the number of ranks that the user gave, or None if the launcher is to decide."""
    if rank is None and world_size is None:
        return None
    if world_size is None or (rank is None and world_size != 1):
        raise ValueError(
            f"Loader: give both rank and world_size, or neither, got rank={rank!r} and world_size={world_size!r}"
        )
    world_size = checks.integer(1)("Loader", "world_size", world_size)
    return checks.integer(0, world_size - 1)("Loader", "rank", 0 if rank is None else rank), world_size


def launched_ranks() -> tuple[int, int]:
    """This process's rank and the number of ranks, as they are now: a process group may start at any time."""
    launch = launchers.current_launch()
    return (launch.rank, launch.ranks) if launch else (0, 1)


def _takes_cuda(framework: str | None) -> bool:
    if framework == "torch":
        return importlib.import_module("torch").cuda.is_available()
    return framework is None or importlib.import_module("jax").default_backend() == "gpu"


def chosen_device(device: str, framework: str | None) -> str:
    """``"cpu"`` or ``"cuda:N"``. ``"auto"`` is a GPU if both CuPy and the framework have one.

    A GPU without a number is the one that the program has selected, or else that of the local rank.
    """
    if device == "cpu" or (device == "auto" and not (cuda_available() and _takes_cuda(framework))):
        return "cpu"
    chosen = resolve("cuda" if device == "auto" else device)
    if not _takes_cuda(framework):
        raise RuntimeError(
            f"Loader: device is {device!r}, but this {framework} has no GPU; install its CUDA build, or pass "
            'device="cpu"'
        )
    if ":" in device or chosen != "cuda:0":  # CUDA also says 0 where nothing has been selected
        return chosen
    # A launcher may show each rank only its own GPU.
    return f"cuda:{launchers.local_rank() % require_cuda().cuda.runtime.getDeviceCount()}"
