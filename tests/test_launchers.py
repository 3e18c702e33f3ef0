"""What each launcher's variables say of this process."""

import pytest

from arraykit import launchers

JOB = {"SLURM_JOB_ID": 7, "SLURM_NTASKS": 4, "SLURM_PROCID": 0}
STEP = {"SLURM_STEP_NUM_TASKS": 4, "SLURM_STEP_TASKS_PER_NODE": "2(x2)"}
OPEN_MPI = {"OMPI_COMM_WORLD_RANK": 1, "OMPI_COMM_WORLD_SIZE": 6, "OMPI_COMM_WORLD_LOCAL_SIZE": 3}


@pytest.mark.parametrize(
    ("variables", "launch", "is_one_of_several", "local", "sharing_cpus"),
    [
        ({}, None, False, 1, 1),
        ({"RANK": 5, "WORLD_SIZE": 8, "LOCAL_WORLD_SIZE": 4}, ("torchrun", 5, 8, True), True, 4, 4),
        ({"WORLD_SIZE": 64}, None, True, 8, 1),
        ({"WORLD_SIZE": 4, "LOCAL_RANK": 1}, None, True, 4, 4),  # Lightning
        ({"RANK": "", "WORLD_SIZE": "", "LOCAL_WORLD_SIZE": ""}, None, False, 1, 1),
        ({"LOCAL_WORLD_SIZE": 0}, None, False, 1, 1),
        (JOB, None, False, 1, 1),  # the batch script, which may use all of the job's GPUs
        (JOB | STEP, ("SLURM", 0, 4, False), True, 2, 1),
        (OPEN_MPI, ("MPI", 1, 6, False), True, 3, 1),
    ],
)
def test_each_launcher(monkeypatch, variables, launch, is_one_of_several, local, sharing_cpus):
    monkeypatch.setattr(launchers.os, "environ", {name: str(value) for name, value in variables.items()})
    found = launchers.current_launch(), launchers.is_one_of_several()
    counts = launchers.local_ranks(), launchers.ranks_sharing_cpus()
    monkeypatch.undo()
    assert (found, counts) == ((launch, is_one_of_several), (local, sharing_cpus))
