"""The inputs under a folder, or the one file that was named."""

import collections
import contextlib
import functools
import os
import stat
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

import numpy as np

from arraykit.cache.disk import entry_file
from arraykit.cli.output_files import protect
from arraykit.cli.prep import manifest
from arraykit.cli.terminal import counted
from arraykit.formats import arrays, image_files, npy_files
from arraykit.formats.arrays.zarr import is_zarr
from arraykit.formats.npy_files import NpyFile
from arraykit.ops.sparse import tensor_file

_STATUS = np.dtype([("size", "i8"), ("written", "i8"), ("changed", "i8"), ("inode", "u8")])

_KINDS_SHOWN = 8
_RESULT_ENDINGS = ".npy", ".zarr", entry_file.ENDING
_PART_SIZE = 16 << 20  # so that a share has one part for each of its threads

RESULTS = "results of prep"
INPUTS = "images or arrays"

Wanted = Callable[[str], object]


class InputFile(NamedTuple):
    """One file that a worker is to process, or one part of a large array."""

    number: int
    """The file's index in the tree, which is the one that a reader gives it."""
    name: str
    path: str
    size: int
    key: Hashable = ""
    """What ``prep`` calls its result."""
    part: int | None = None
    """Which part of a large array is meant, if the array is split among workers."""

    def in_parts(self, parts: range) -> Iterator["InputFile"]:
        return (self._replace(size=_PART_SIZE, part=part) for part in parts)


def is_npy(path: str) -> bool:
    return path[-4:].lower() == ".npy"


def npy_header_at(path: str) -> NpyFile | None:
    """Return the header of a ``.npy`` file, or None for any other file. A bad header raises ``SampleError``."""
    return npy_files.open_array(path, "") if is_npy(path) else None


def is_entry(path: str) -> bool:
    """Whether a file is a ``TensorFileCache``'s or a ``SparseTensor``'s, and not some other safetensors file."""
    with contextlib.suppress(OSError):
        return path.lower().endswith(entry_file.ENDING) and tensor_file.starts_as_one(path)
    return False


def is_array_file(path: str) -> bool:
    """Whether a path is a file of arrays, in any format that the commands read."""
    return is_entry(path) if path.lower().endswith(entry_file.ENDING) else arrays.is_array_file(path)


def is_input(path: str) -> bool:
    return image_files.is_image(path) or is_array_file(path)


def is_one_file(source: str) -> bool:
    """Whether SRC is a single input. A Zarr folder counts as one."""
    return os.path.isfile(source) or (os.path.isdir(source) and is_zarr(source))


def _status_of(path: str) -> tuple[int, ...]:
    """A row of ``_STATUS``. A Zarr folder has hashes of its files' sizes and times in place of its own times."""
    status = os.stat(path)
    if stat.S_ISDIR(status.st_mode):
        return *map(int, arrays.identity(path)[1:]), status.st_ino
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def _stem(name: str) -> str:
    return arrays.bare_name(os.path.basename(name))


def _without_results(root: str, names: list[str]) -> list[str]:
    """Leaves out what ``prep`` wrote under the root, unless there is nothing else."""

    @functools.cache
    def manifests_over(folder: str) -> list[tuple[str, set[str] | None]]:
        """Of each manifest in this folder or above it: the prefix of its folder, and the names that it lists."""
        path, above = os.path.join(root, folder), manifests_over(os.path.dirname(folder)) if folder else []
        is_results = os.path.isdir(os.path.join(path, manifest.OWN_FOLDER))
        return [*above, (os.path.join(folder, ""), manifest.names_in(path))] if is_results else above

    homes = {
        name: prefix
        for name in names
        if name.endswith(_RESULT_ENDINGS)
        for prefix, listed in manifests_over(os.path.dirname(name))
        if listed is None or name.removeprefix(prefix) in listed
    }
    if not homes:
        return names
    # A root that is itself a folder of results was named for their sake, unless their inputs are in it too.
    own = {name for name, prefix in homes.items() if not prefix}
    if {_stem(name) for name in names if name not in homes}.isdisjoint(map(_stem, own)):
        homes = {name: prefix for name, prefix in homes.items() if prefix}
    return [name for name in names if name not in homes] or names


class Tree:
    """The input files under SRC, as they were when they were listed, by the rules and in the order of ``fn.readers``.

    Results of ``prep`` are left out.

    Args:
        root: a folder, or one file.
        wanted: says whether a path is an input.
        kinds: the wanted files in words, for errors.
        skipped: the real path of a folder in which nothing is an input.
    """

    def __init__(self, root: str, wanted: Wanted = is_input, kinds: str = INPUTS, skipped: str | None = None) -> None:
        self.is_one_file = is_one_file(root)
        if not (self.is_one_file or os.path.isdir(root)):
            problem = "is neither a folder nor a regular file" if os.path.exists(root) else "does not exist"
            raise ValueError(f"SRC {root} {problem}; give a file, or the folder that holds the {kinds}")
        folder, name = os.path.split(os.path.abspath(root) if os.path.isdir(root) else root)
        self.root, errors = os.path.realpath(folder if self.is_one_file else root), list[OSError]()
        self.passed_over = collections.Counter[str]()
        """How many files are no inputs: by their extension, or as ``RESULTS``."""

        def is_taken(path: str) -> bool:
            is_result = skipped is not None and path.startswith(os.path.join(skipped, ""))
            if is_result or not wanted(path):
                self.passed_over[RESULTS if is_result else os.path.splitext(path)[1].lower() or "no extension"] += 1
                return False
            return True

        if self.is_one_file:  # of any name, unless a pipeline's reader says which it takes
            self.names = found = [name] if wanted is is_input or is_taken(root) else []
        else:
            found = list(arrays.scan_folder(self.root, is_taken, errors).names)
            self.names = _without_results(self.root, found)
        self.passed_over += collections.Counter({RESULTS: len(found) - len(self.names)})
        self.unreadable = {os.path.relpath(e.filename, self.root): f"it cannot be read ({e.strerror})" for e in errors}
        """By name, the problem of each folder or link that may hide inputs."""
        if not self.names:
            others = f", only {self._others()}" if self.passed_over else ""
            raise errors[0] if errors else ValueError(f"SRC {root} has no {kinds}{others}; check the path")
        self._folder = os.path.join(self.root, "")
        self._statuses = np.zeros(len(self), _STATUS)
        for number in range(len(self)):
            with contextlib.suppress(OSError):  # reading it will say what is wrong
                self._statuses[number] = _status_of(self._folder + self.names[number])
        self._by_inode = self._statuses["inode"].argsort()
        self._inodes = self._statuses["inode"][self._by_inode]

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, number: int) -> InputFile:
        name = self.names[number]
        return InputFile(number, name, self._folder + name, int(self._statuses["size"][number]))

    def __iter__(self) -> Iterator[InputFile]:
        return map(self.__getitem__, range(len(self)))

    def version(self, number: int) -> str:
        """A text that changes when the file does, also by a copy that keeps its size and time of writing."""
        size, written, changed, _ = self._statuses[number].item()
        return f"{self.names[number]}\0{size} {written} {changed}"

    def changed(self, number: int) -> int:
        """When the file or its record last changed, in nanoseconds."""
        return int(self._statuses["changed"][number])

    def has_changed(self, number: int) -> bool:
        """Whether the file is no longer as it was found. Using a cache's entry sets its times, and changes nothing."""
        path, compared = self[number].path, slice(None, None, 3 if is_entry(self[number].path) else 1)
        with contextlib.suppress(OSError):
            return bool(_status_of(path)[compared] != self._statuses[number].item()[compared])
        return True

    def _others(self) -> str:
        kinds = [f"{kind}: {count:,}" for kind, count in self.passed_over.most_common(_KINDS_SHOWN)]
        more = ["..."] * (len(self.passed_over) > _KINDS_SHOWN)
        return f"{counted(self.passed_over.total(), 'other file')} ({', '.join(kinds + more)})"

    def remarks(self) -> list[str]:
        """For a report: a line on the files that are no inputs, if there are any."""
        return [f"passed over {self._others()}"] if self.passed_over else []

    def input_at(self, path: str) -> InputFile | None:
        """The input that is this very file, under whatever name."""
        with contextlib.suppress(OSError):
            inode = np.uint64(os.stat(path).st_ino)
            for number in self._by_inode[self._inodes.searchsorted(inode) : self._inodes.searchsorted(inode, "right")]:
                if os.path.samefile(self[number].path, path):
                    return self[number]
        return None

    def protect(self, path: str, role: str) -> None:
        """Refuses a path to write to if it is one of the inputs."""
        if file := self.input_at(path):
            protect(file.path, path, role)
        if os.path.isdir(path):  # a Zarr folder, which is replaced with all that it holds
            inside = os.path.join(os.path.realpath(path), "")
            if self._folder.startswith(inside):
                raise ValueError(f"{role} {path} would replace a folder that holds SRC; write somewhere else")
