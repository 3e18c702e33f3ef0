"""Saving and opening a checkpoint, in the format that its name says."""

import contextlib
import errno
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO

from arraykit.device import Array
from arraykit.files import replacing
from arraykit.ops.core import checks
from arraykit.variables.files import npz_files, safetensors_files, shards
from arraykit.variables.files.prefixes import under
from arraykit.variables.loading import Unusable
from arraykit.variables.values.intake import bridge
from arraykit.variables.values.transfers import Values

_IN_A_FOLDER = (
    "model.safetensors.index.json",
    "model.safetensors",
    "pytorch_model.bin.index.json",
    "pytorch_model.bin",
)
_SHARD_BYTES = checks.integer(1, 2**63 - 1)
_METADATA = checks.optional(
    checks.Check("a dict from text to text", dict).where(
        "a dict from text to text", lambda pairs: all(isinstance(text, str) for text in (*pairs, *pairs.values()))
    )
)


def _format(path: Path) -> tuple[str, ModuleType]:
    suffix = path.suffix.lower()
    if suffix == ".npz":
        return "an .npz file", npz_files
    if suffix in (".pt", ".pth", ".bin"):
        bridge()  # says what to install
        from arraykit.variables.files import torch_files

        return "a torch state dict", torch_files
    return "a safetensors file", safetensors_files


def save(filename: Any, arrays: Mapping[str, Array], metadata: Any, max_shard_bytes: int | None) -> None:
    path, metadata = Path(checks.PATH("save", "path", filename)), _METADATA("save", "metadata", metadata)
    if path.is_dir():
        raise IsADirectoryError(errno.EISDIR, "save needs a file's name, such as model.safetensors", str(path))
    if path.name.endswith(shards.SUFFIX):
        limit = shards.DEFAULT_BYTES if max_shard_bytes is None else max_shard_bytes
        shards.write(path, arrays, metadata, _SHARD_BYTES("save", "max_shard_bytes", limit))
        return
    if max_shard_bytes is not None or path.suffix.lower() == ".json":
        raise ValueError(f"save: for shards, path must end in {shards.SUFFIX}, got {str(path)!r}")
    title, module = _format(path)
    if metadata and module is not safetensors_files:
        raise ValueError(f"save: {title} has no place for metadata; save as .safetensors")
    with replacing(path) as file:
        if module is safetensors_files:
            safetensors_files.write(file, arrays, metadata)
        else:
            module.write(file, arrays)


@contextlib.contextmanager
def opened(owner: str, filename: Any, prefix: str = "") -> Iterator[dict[str, Values | Unusable]]:
    """The checked contents of a file, of an index's shards, or of the checkpoint in a model's folder.

    Only names that start with ``prefix`` are given, without it.
    """
    path = Path(checks.PATH(owner, "path", filename))
    if not isinstance(prefix, str):
        raise TypeError(f"{owner}: prefix must be text, such as 'module.', got {prefix!r}")
    if path.is_dir():
        path = _inside(path)
    with contextlib.ExitStack() as files:
        sources = _sharded(path, files) if path.suffix.lower() == ".json" else _contents(path, files)
        if not (chosen := under(prefix, sources)) and prefix:
            starts = dict.fromkeys("".join(name.partition(".")[:2]) for name in sources)
            raise ValueError(f"{owner}: no name in {path} starts with {prefix!r}; they start with {list(starts)[:8]}")
        yield chosen


def _contents(path: Path, files: contextlib.ExitStack) -> dict[str, Values | Unusable]:
    title, module = _format(path)
    file = files.enter_context(_unchanged(path))
    with refusing(str(path), title):
        return module.read(file)


@contextlib.contextmanager
def _unchanged(path: Path) -> Iterator[BinaryIO]:
    """Open a file, and raise afterwards if it was written to meanwhile, which could have mixed two checkpoints."""
    with path.open("rb") as file:
        before = os.fstat(file.fileno())
        yield file
        after = os.fstat(file.fileno())
    if (before.st_size, before.st_mtime_ns) != (after.st_size, after.st_mtime_ns):
        raise OSError(f"{path} was written to while it was being read: load it again")


def _sharded(index: Path, files: contextlib.ExitStack) -> dict[str, Values | Unusable]:
    homes = _homes(index)
    while True:
        try:
            parts = {shard: _contents(index.with_name(shard), files) for shard in dict.fromkeys(homes.values())}
            break
        except FileNotFoundError:  # a save may have replaced the index since, and removed its old shards
            if (latest := _homes(index)) == homes:
                raise
            homes = latest
    if lost := [f"{name!r} in {shard}" for name, shard in homes.items() if name not in parts[shard]]:
        raise ValueError(f"{index} lists tensors that its shards lack: {', '.join(lost)}")
    return {name: parts[shard][name] for name, shard in homes.items()}


def _homes(index: Path) -> dict[str, str]:
    with index.open("rb") as file, refusing(str(index), "an index of shards"):
        return shards.read_index(file)


@contextlib.contextmanager
def refusing(origin: str, title: str) -> Iterator[None]:
    """Turn the many errors of zipfile, NumPy and torch about bad bytes into a ``ValueError`` that names the file."""
    try:
        yield
    except Exception as error:
        raise ValueError(f"{origin} cannot be read as {title}: {error}") from error


def _inside(folder: Path) -> Path:
    for name in _IN_A_FOLDER:
        if (folder / name).exists():
            if (whole := name.removesuffix(".index.json")) != name and (folder / whole).exists():
                raise ValueError(f"{folder} has two checkpoints, {name} and {whole}: pass the path of one")
            return folder / name
    raise FileNotFoundError(errno.ENOENT, f"None of {', '.join(_IN_A_FOLDER)} is in the folder", str(folder))
