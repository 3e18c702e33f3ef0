"""What torchrun, SLURM and MPI tell the processes that they start. No other module reads their variables."""

import os
import re
import sys
from typing import NamedTuple

# The variables with the rank and the number of ranks, for each launcher.
_TORCHRUN = "RANK", "WORLD_SIZE"
_MPI = [
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
]
LOCAL_COUNTS = (
    "LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "MV2_COMM_WORLD_LOCAL_SIZE",
    "SLURM_STEP_TASKS_PER_NODE",
)  # fmt: skip
"""The variables with the number of ranks on this machine: of torchrun, Open MPI, MPICH, MVAPICH and SLURM."""
_LOCAL_RANKS = (
    "LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "MV2_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID",
)  # fmt: skip
_USUAL_LOCAL_RANKS = 8


class Launch(NamedTuple):
    """This process's rank among the processes that one launcher started."""

    launcher: str
    rank: int
    ranks: int
    is_one_job: bool
    """Whether the ranks are known to train one model. SLURM and MPI also start tasks that are independent."""


def _count(variable: str) -> int:
    """The positive number that a variable starts with, or 0. SLURM's values may look like "8(x2),4"."""
    match = re.match("[1-9][0-9]*", os.environ.get(variable, ""))
    return int(match[0]) if match else 0


def _from_variables(launcher: str, rank: str, ranks: str, is_one_job: bool = False) -> Launch | None:
    values = os.environ.get(rank, ""), os.environ.get(ranks, "")
    if not all(map(str.isdecimal, values)):
        return None
    return Launch(launcher, int(values[0]), int(values[1]), is_one_job)


def _from_slurm() -> Launch | None:
    """The launch of ``srun``. A batch script or a shell is one process, though it sees the job's SLURM_NTASKS."""
    is_script = "SLURM_JOB_ID" in os.environ and not any(name.startswith("SLURM_STEP") for name in os.environ)
    if (is_script or "SLURM_PTY_PORT" in os.environ) and os.environ.get("SLURM_PROCID") == "0":
        return None
    ranks = "SLURM_STEP_NUM_TASKS" if "SLURM_STEP_NUM_TASKS" in os.environ else "SLURM_NTASKS"
    return _from_variables("SLURM", "SLURM_PROCID", ranks)


def current_launch() -> Launch | None:
    """Returns the innermost launch of this process, or None unless that has several ranks."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        found = [Launch("torch.distributed", distributed.get_rank(), distributed.get_world_size(), True)]
    else:
        mpi = (_from_variables("MPI", *names) for names in _MPI)
        found = list(filter(None, [_from_variables("torchrun", *_TORCHRUN, True), *mpi, _from_slurm()]))
    return found[0] if found and found[0].ranks > 1 else None


def is_one_of_several() -> bool:
    """Whether a launcher started this process beside others, and so has given it one GPU of its own.

    Only the variables are asked, so the answer does not change while the process runs.
    """
    slurm = _from_slurm()
    return any(_count(ranks) > 1 for _, ranks in (_TORCHRUN, *_MPI)) or bool(slurm and slurm.ranks > 1)


def local_ranks() -> int:
    """How many processes of this job run on this machine, and so share its memory."""
    # Some launchers, such as Lightning's, give only the ranks of all machines together.
    return next(filter(None, map(_count, LOCAL_COUNTS)), min(_count("WORLD_SIZE"), _USUAL_LOCAL_RANKS) or 1)


def local_rank() -> int:
    """This process's number among those of its job on this machine. If no variable says it, that is its rank."""
    values = (os.environ.get(name, "") for name in _LOCAL_RANKS)
    launch = current_launch()
    return int(next(filter(str.isdecimal, values), launch.rank)) if launch else 0


def ranks_sharing_cpus() -> int:
    """How many processes share the CPUs of this one. SLURM and MPI bind each to its own, but torchrun does not."""
    is_lightning = "LOCAL_RANK" in os.environ and not any(map(_count, LOCAL_COUNTS))  # which binds nothing either
    return local_ranks() if is_lightning else _count("LOCAL_WORLD_SIZE") or 1
