"""Hugging Face's sharded checkpoints: several files, and a JSON index of which holds each tensor."""

import contextlib
import fcntl
import json
import os
import re
import secrets
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from arraykit.device import Array
from arraykit.files import replacing
from arraykit.files.safetensors import json_object
from arraykit.variables.files import safetensors_files

SUFFIX = ".safetensors.index.json"
DEFAULT_BYTES = 5 * 10**9


def read_index(file: BinaryIO) -> dict[str, str]:
    """For each tensor, the name of a file in the index's folder."""
    weight_map = json_object(file.read()).get("weight_map")
    if not isinstance(weight_map, dict):
        raise ValueError('it has no "weight_map"')
    for name, shard in weight_map.items():
        if not isinstance(shard, str) or Path(shard).name != shard or shard in ("", "..") or shard.endswith(".json"):
            raise ValueError(f"it puts {name!r} in {shard!r}, which is not a shard in its own folder")
    return weight_map


def write(index: Path, arrays: Mapping[str, Array], metadata: Mapping[str, str] | None, limit: int) -> None:
    """Writes new shards, then replaces the index, then removes the shards that it named before.

    Replacing the index is the one step that counts. No two saves share a shard's name, so of several that run at once
    the last to finish leaves its whole checkpoint.
    """
    stem, groups = index.name.removesuffix(SUFFIX), _groups(arrays, limit)
    endings = [f"{number:05}-of-{len(groups):05}.safetensors" for number in range(1, len(groups) + 1)]
    shards = [index.with_name(f"{stem}-{ending}") for ending in endings]
    if not _reserve(shards, index):
        token = secrets.token_hex(4)
        shards = [index.with_name(f"{stem}-{token}-{ending}") for ending in endings]
    homes = {name: shard.name for shard, group in zip(shards, groups, strict=True) for name in group}
    content = {"metadata": {"total_size": sum(array.nbytes for array in arrays.values())}, "weight_map": homes}
    old: set[Path] = set()
    try:
        for shard, group in zip(shards, groups, strict=True):
            with replacing(shard) as file:
                safetensors_files.write(file, group, metadata)
        with _turn(index.parent):
            old = _own_shards(index, stem)
            with replacing(index) as file:
                file.write(json.dumps(content, indent=2).encode() + b"\n")
    finally:  # the index itself tells which set lost, wherever an interrupt fell
        for shard in old.union(shards) - _own_shards(index, stem):
            shard.unlink(missing_ok=True)


def _reserve(shards: list[Path], index: Path) -> bool:
    """Takes the usual names, by making empty files, if they are all free and there is no index yet.

    Once there is an index, another save may be about to remove files of those names, or a load to open them.
    """
    made = []
    with contextlib.suppress(OSError):  # any other problem with the folder is reported by the write that follows
        for shard in shards:
            shard.touch(exist_ok=False)
            made.append(shard)
        if not index.exists():
            return True
    for shard in made:
        shard.unlink(missing_ok=True)
    return False


@contextlib.contextmanager
def _turn(folder: Path) -> Iterator[None]:
    """Lets one save at a time replace an index, so that each sees which shards it makes obsolete.

    On a file system without locks the checkpoint is as whole, but a losing save's shards may stay behind.
    """
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # closing would leave it to a child forked meanwhile
        yield


def _groups(arrays: Mapping[str, Array], limit: int) -> list[dict[str, Array]]:
    """Split the arrays, in order, into shards of at most ``limit`` bytes. A larger tensor has a shard to itself."""
    groups: list[dict[str, Array]] = []
    room = 0
    for name, array in arrays.items():
        if not groups or array.nbytes > room:
            groups.append({})
            room = limit
        groups[-1][name] = array
        room -= array.nbytes
    return groups


def _own_shards(index: Path, stem: str) -> set[Path]:
    """Return the shards that the index lists and that are named after it. Any other may be another checkpoint's too."""
    ours = re.compile(rf"{re.escape(stem)}(-[0-9a-f]{{8}})?-\d{{5,}}-of-\d{{5,}}\.safetensors")
    with contextlib.suppress(FileNotFoundError, ValueError), index.open("rb") as file:
        return {index.with_name(shard) for shard in read_index(file).values() if ours.fullmatch(shard)}
    return set()
