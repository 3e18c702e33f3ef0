"""What the machine has to spare, read from a made-up ``/proc`` and cgroup tree."""

import collections
import shutil

import pytest

from arraykit import launchers
from arraykit.cache import TensorDictCache, allowances, system_limits

MiB = 1 << 20


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Writes files under a root that has ``proc``, for a machine of 1,024 MiB with 900 available."""

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(system_limits, "_PROC", tmp_path / "proc")
    monkeypatch.setattr(system_limits, "physical_memory", lambda: 1024 * MiB)
    monkeypatch.setattr(allowances, "_in_memory", type(allowances._in_memory)())
    for name in (*launchers.LOCAL_COUNTS, "WORLD_SIZE"):
        monkeypatch.delenv(name, raising=False)
    write({"proc/meminfo": f"MemTotal:  1048576 kB\nMemAvailable:   {900 * 1024} kB"})
    return write


def taken_by(allowance):
    return sum(allowance.take(MiB) for _ in range(2000))


def test_a_parent_cgroup_of_version_2_limits_memory(machine, tmp_path):
    assert system_limits.memory() == (1024 * MiB, 900 * MiB)
    machine({
        "proc/self/cgroup": "0::/job/step",
        "proc/self/mountinfo": f"30 23 0:26 / {tmp_path}/cg rw shared:4 - cgroup2 cgroup2 rw",
        "cg/job/step/memory.max": "max",
        "cg/job/memory.max": 400 * MiB,
        "cg/job/memory.current": 390 * MiB,
        "cg/job/memory.stat": f"anon {90 * MiB}\nactive_file {100 * MiB}\ninactive_file {200 * MiB}",
    })  # fmt: skip
    assert system_limits.memory() == (400 * MiB, 310 * MiB)
    assert TensorDictCache(max_bytes="25%").max_bytes == 100 * MiB


@pytest.mark.parametrize("mounted", ["/docker/abc", "/"])
def test_a_container_of_version_1_limits_memory(machine, tmp_path, mounted):
    machine({
        "proc/self/cgroup": "5:cpu,cpuacct:/other\n4:memory:/docker/abc\n0::/",
        "proc/self/mountinfo": f"36 32 0:33 {mounted} {tmp_path}/cg ro - cgroup cgroup rw,memory",
        "cg/memory.limit_in_bytes": 200 * MiB,
        "cg/memory.usage_in_bytes": 150 * MiB,
        "cg/memory.stat": f"inactive_file 1\ntotal_inactive_file {50 * MiB}",
    })  # fmt: skip
    assert system_limits.memory() == (200 * MiB, 100 * MiB)


@pytest.mark.parametrize(
    ("environment", "share"),
    [
        ({}, 512),
        ({"LOCAL_WORLD_SIZE": "4", "WORLD_SIZE": "64"}, 128),
        ({"SLURM_STEP_TASKS_PER_NODE": "2(x3),1"}, 256),
        ({"WORLD_SIZE": "64"}, 64),
        ({"LOCAL_WORLD_SIZE": ""}, 512),
    ],
)
def test_the_caches_of_a_process_share_its_part_of_half_the_memory(machine, monkeypatch, environment, share):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    first, second = allowances.MemoryAllowance(), allowances.MemoryAllowance()
    assert first.take(40 * MiB) and taken_by(second) == share - 40
    del first, second
    assert taken_by(allowances.MemoryAllowance()) == share


def test_memory_that_others_have_taken_is_not_there_to_take(machine):
    machine({"proc/meminfo": f"MemAvailable: {120 * 1024} kB"})
    assert taken_by(allowances.MemoryAllowance()) == 0


@pytest.mark.parametrize(("free", "taken"), [(600, 300), (60, 10), (40, 0)])
def test_a_disk_keeps_room(machine, tmp_path, monkeypatch, free, taken):
    usage, written = collections.namedtuple("usage", "total free"), 0
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage(1000 * MiB, (free - written) * MiB))
    allowance = allowances.DiskAllowance(str(tmp_path))
    while allowance.take(MiB):
        written += 1
    assert written == taken
