"""How much memory and disk this process may use: the machine's, and its container's."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from arraykit.memory.host.backing import physical_memory

_PROC = Path("/proc")

# By the type of a cgroup mount: the files with its limits and its use, and the prefix of memory.stat's page cache.
_CGROUP_FILES = {
    "cgroup2": (("memory.max", "memory.high"), "memory.current", ""),
    "cgroup": (("memory.limit_in_bytes",), "memory.usage_in_bytes", "total_"),
}


class Memory(NamedTuple):
    total: int
    available: int
    """What can be allocated now, counting the page cache, which the system gives up."""


class _Mount(NamedTuple):
    device: str
    root: str
    """The folder of the file system that appears at ``point``."""
    point: str
    kind: str
    options: list[str]


def memory() -> Memory:
    """Return the total and the available memory: the lowest figures of the machine and of this process's cgroups."""
    total = physical_memory()
    available = 1024 * _counts(_PROC / "meminfo").get("MemAvailable", total // 1024)
    for folder, kind in _cgroups():
        limit_files, use_file, prefix = _CGROUP_FILES[kind]
        if limits := [int(text) for name in limit_files if (text := _read(folder / name).strip()).isdigit()]:
            counts = _counts(folder / "memory.stat")
            page_cache = sum(counts.get(f"{prefix}{age}_file", 0) for age in ("active", "inactive"))
            used = int(_read(folder / use_file) or 0) - page_cache
            total, available = min(total, *limits), min(available, min(limits) - used)
    return Memory(total, max(available, 0))


def is_in_memory(folder: str) -> bool:
    """Whether a folder's files take memory, as those in ``/dev/shm`` do."""
    device = os.stat(folder).st_dev
    name = f"{os.major(device)}:{os.minor(device)}"
    return any(mount.device == name and mount.kind in ("tmpfs", "ramfs") for mount in _mounts())


def _read(path: Path) -> str:
    with contextlib.suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""


def _counts(path: Path) -> dict[str, int]:
    return {name: int(count) for name, count in re.findall(r"^(\w+):? +([0-9]+)", _read(path), re.MULTILINE)}


def _mounts() -> Iterator[_Mount]:
    for line in _read(_PROC / "self" / "mountinfo").splitlines():
        place, _, system = (part.split(" ") for part in line.partition(" - "))
        if len(place) > 4:
            yield _Mount(place[2], place[3], place[4], system[0], system[-1].split(","))


def _cgroups() -> Iterator[tuple[Path, str]]:
    """The folders of this process's memory cgroup and of its ancestors, which limit it too."""
    paths = {}
    for controllers, path in re.findall(r"^[0-9]+:([^:]*):(.*)", _read(_PROC / "self" / "cgroup"), re.MULTILINE):
        if not controllers or "memory" in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for mount in _mounts():
        if mount.kind in paths and (mount.kind == "cgroup2" or "memory" in mount.options):
            # A container may see its own cgroup at the mount point, under a path that only the host has.
            path = paths[mount.kind]
            inside = path.relative_to(mount.root) if path.is_relative_to(mount.root) else PurePosixPath()
            yield from ((Path(mount.point, each), mount.kind) for each in (inside, *inside.parents))
