"""The inputs under a folder."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from arraykit.cli.writing import protect
from arraykit.pipeline import image_files, listing, npy_files
from arraykit.pipeline.npy_files import NpyFile

_STATUS = np.dtype([("size", "i8"), ("written", "i8"), ("changed", "i8"), ("inode", "u8")])

Wanted = Callable[[str], object]


class Input(NamedTuple):
    number: int
    """Its index in the tree, which is the one that a reader gives it."""
    name: str
    path: str
    size: int
    key: str = ""
    """What ``prep`` calls its result."""


def is_array(path: str) -> bool:
    return path[-4:].lower() == ".npy"


def array_at(path: str) -> NpyFile | None:
    """Its header, or None for an image. It may raise ``SampleError``."""
    return npy_files.open_array(path, "") if is_array(path) else None


def is_input(path: str) -> bool:
    return is_array(path) or image_files.is_image(path)


class Tree:
    """Files by the rules and in the order of ``fn.readers``, as they were when it was made."""

    def __init__(self, root: str, wanted: Wanted = is_input, kinds: str = "images or .npy files") -> None:
        if not os.path.isdir(root):
            problem = "is not a folder" if os.path.exists(root) else "does not exist"
            raise ValueError(f"SRC {root} {problem}; give the folder that holds the {kinds}")
        self.root, errors = os.path.realpath(root), list[OSError]()
        self.names = listing.scan_folder(self.root, wanted, errors).names
        self.unreadable = {os.path.relpath(e.filename, self.root): f"it cannot be read ({e.strerror})" for e in errors}
        """By name, the problem of each folder or link that may hide inputs."""
        if not self.names:
            raise errors[0] if errors else ValueError(f"SRC {root} has no {kinds}; check the path")
        self._folder = os.path.join(self.root, "")
        self._statuses = np.zeros(len(self), _STATUS)
        for number in range(len(self)):
            with contextlib.suppress(OSError):  # reading it will say what is wrong
                status = os.stat(self._folder + self.names[number])
                self._statuses[number] = status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
        self._by_inode = self._statuses["inode"].argsort()
        self._inodes = self._statuses["inode"][self._by_inode]

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, number: int) -> Input:
        name = self.names[number]
        return Input(number, name, self._folder + name, int(self._statuses["size"][number]))

    def __iter__(self) -> Iterator[Input]:
        return map(self.__getitem__, range(len(self)))

    def version(self, number: int) -> str:
        """A text that changes when the file does, also by a copy that keeps its size and time of writing."""
        size, written, changed, _ = self._statuses[number].item()
        return f"{self.names[number]}\0{size} {written} {changed}"

    def protect(self, path: str, role: str) -> None:
        """Refuses a path to write to if it is one of the inputs, under whatever name."""
        with contextlib.suppress(OSError):  # then there is nothing to overwrite
            inode = np.uint64(os.stat(path).st_ino)
            for number in self._by_inode[self._inodes.searchsorted(inode) : self._inodes.searchsorted(inode, "right")]:
                protect(self[number].path, path, role)

    def check_layout(self, input_layout: str | None) -> None:
        if input_layout and not any(map(is_array, self.names)):
            raise ValueError("--input-layout is for .npy files, and SRC has only images; leave it out")
