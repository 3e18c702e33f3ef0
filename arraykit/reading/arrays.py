"""The reader of arrays in files. It reads only the window that the graph uses, and so needs no decoder."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from arraykit.cache.disk import entry_file
from arraykit.columns import PATH, Column, Table
from arraykit.device import Array
from arraykit.errors import Failures, SampleError, printable
from arraykit.files import listing, paths
from arraykit.files.listing import Listing
from arraykit.files.local import c_strings
from arraykit.files.versions import Version
from arraykit.formats import npy_columns, npy_files
from arraykit.formats.npy_columns import HEADER
from arraykit.formats.npy_files import NpyFile
from arraykit.formats.npy_windows import NpyWindow, read_window
from arraykit.kernels import views
from arraykit.kernels.cpu.compile import kernel_address
from arraykit.kernels.cpu.npy import read_windows
from arraykit.kernels.cpu.views import move
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import argument, declare
from arraykit.ops.core.samples import Placement, Room, Windows
from arraykit.sources.contracts import (
    FolderReader,
    Index,
    MakeLoading,
    Source,
    first_usable,
    load_rows,
    require_like,
)
from arraykit.sources.in_memory import Strided
from arraykit.tasks import START, STOP, Account, Task
from arraykit.types import Layout

NPY_FILE = Column("array file")
"""The ``NpyFile`` of each row that is not a usual ``.npy`` file on this machine, and so was opened by Python."""

_READ = Column("window reader")  # ``read_window``, with the reader's storage options
_PRELOADED_BYTES = 4 << 20  # a remote file up to this size is fetched whole, whatever its window
_PROBED_FILES = 16  # the most that are looked at, to tell whether they hold labels


def without_twins(found: Listing) -> Listing:
    """Drops each ``.npz`` file that was unpacked into a ``.npy`` file beside it, as nnU-Net does."""
    names = set(found.names)
    kept = [at for at, name in enumerate(found.names) if not (name.endswith(".npz") and f"{name[:-1]}y" in names)]
    return found._replace(names=[found.names[at] for at in kept], labels=found.labels[kept])


@declare("readers.numpy")
class NumpyReader(FolderReader, Source):
    file_root: str = argument(checks.PATH, "")
    files: tuple[str, ...] = argument(checks.many(checks.PATH), ())
    output_layout: Layout = argument(checks.choice(Layout), Layout.NONE)
    key: str = argument(checks.TEXT, "")
    mask: bool | None = argument(checks.optional(checks.FLAG), None)
    every_kind: bool = argument(checks.FLAG, False)
    """Whether ``.npy``, ``.npz`` and cache entries are listed together, and not only the first kind that is found."""

    def validate(self) -> None:
        if self.key and self.files and self.file_root.lower().endswith(".npz") and self.every_kind:
            raise ValueError(f"{self.name}: key and files both name the members of one .npz file; give only one")

    def _list_files(self, root: str, unlisted: list[OSError]) -> Listing:
        listing.require_folder(self.name, root)
        if self.files:
            return Listing(root, list(self.files), np.zeros(len(self.files), np.int64), ())
        patterns = ["*.npz"] if self.key else ["*.npy", "*.npz", f"*{entry_file.ENDING}"]
        for wanted in [patterns] if self.every_kind else [[pattern] for pattern in patterns]:
            unlisted.clear()
            if (found := listing.scan_folder(root, listing.matcher(wanted), unlisted)).names:
                return without_twins(found)
        if unlisted:
            raise unlisted[0]
        kinds = ".npz files" if self.key else ".npy files, .npz files or entries of a TensorFileCache"
        raise ValueError(
            f"{self.name}: {printable(root)} has no {kinds}; check the path, or for TIFF, NIfTI, HDF5 and Zarr use "
            "fn.readers.array"
        )

    def _list_members(self, path: str) -> tuple[Listing, list[NpyFile | SampleError]]:
        members: list[NpyFile | SampleError] = []
        version = paths.version_of(path)
        with npy_files.archive_at(path) as archive:
            names = list(self.files) or ([self.key] if self.key else npy_files.member_names(archive))
            for name in names:
                try:
                    members.append(npy_files.open_member(archive, name)._replace(version=version))
                except SampleError as error:
                    members.append(error)
        if not names:
            raise ValueError(f"{self.name}: {printable(path)} has no arrays; check the path")
        return Listing(path, names, np.zeros(len(names), np.int64), ()), members

    def open(self) -> Index:
        if not self.file_root and not self.files:
            raise ValueError(f"{self.name}: give file_root, files or both")
        root = paths.absolute(self.file_root)
        members = None
        unlisted: list[OSError] = []
        if root.lower().endswith(".npz") and paths.is_file(root):
            found, members = self._list_members(root)
        else:
            found = self._list_files(root, unlisted)
        return self.index_of(listing.labelled(self.name, found, self.classes), members)._replace(unlisted=unlisted)

    def index_of(self, found: Listing, members: Sequence[NpyFile | SampleError] | None = None) -> Index:
        """Returns the index of exactly the files in ``found``, or of ``members`` of the ``.npz`` that is its root."""
        root = found.root

        def open_any(index: int) -> NpyFile:
            file = members[index] if members else npy_files.open_array(found.path(index), self.key)
            if isinstance(file, SampleError):
                raise SampleError(file.path, file.problem)
            return file

        def identify(index: int) -> tuple[Any, ...]:
            return (*paths.identity(root), found.names[index]) if members else paths.identity(found.path(index))

        def others() -> Iterator[NpyFile]:
            for index in range(1, len(found.names), len(found.names) // _PROBED_FILES + 1):
                with contextlib.suppress(SampleError):  # its own batch reports it
                    yield open_any(index)

        first = first_usable(open_any, len(found.names))
        field = npy_columns.field_of(self.name, first, self.output_layout, self.mask, read_window, others())
        storage = paths.storage_of(root)
        is_small = not members and first.version is not None and first.version.size <= _PRELOADED_BYTES
        may_be_usual = not (members or self.key or paths.prefix_of(root))

        def take(table: Table, indices: np.ndarray) -> list[Task]:
            """A kernel parses the usual headers. Python opens the rest, and words the errors."""
            names = table.add(PATH, [root] * table.count if members else found.paths(indices)).tolist()
            headers = npy_columns.add_headers(table, field)
            files = table.add(NPY_FILE)
            table.add(_READ, np.full(table.count, paths.bound(read_window), object))
            declined = np.ones(table.count, np.uint8)
            if may_be_usual:
                headers["path"] = c_strings(names, table) * [name.endswith(".npy") for name in names]

            def open_row(row: int) -> None:
                headers["path"][row] = 0
                files[row] = file = open_any(indices.item(row))
                require_like(file.path, file, first.path, first)
                headers["shape"][row] = file.shape

            probes = [npy_columns.probe_task(headers, field, declined)] if headers["path"].any() else []
            return [
                *(storage.preload(table, names) if is_small else ()),
                *probes,
                table.each_row(open_row, where=declined),
            ]

        return Index(found, take, identify, field)

    def loader(self, node_id: int, *, whole: bool, stream: Any) -> MakeLoading:
        return lambda table, keys: _NpyLoading(table, stream is not None)


class _NpyLoading(Strided):
    """A kernel reads the windows of the files that a kernel has probed. Python reads the rest, and any that failed."""

    def __init__(self, table: Table, has_gpu: bool) -> None:
        self._table = table
        self._headers = table[HEADER]
        super().__init__(self._headers["shape"].copy(), npy_columns.steps_of(self._headers))
        self._windows = Windows.unflipped(np.zeros_like(self.shapes), self.shapes)
        self.on_gpu = has_gpu and any(file.is_sparse for file in filter(None, table[NPY_FILE].tolist()))

    def narrow(self, windows: Windows) -> Windows:
        self._windows = windows
        return super().narrow(windows)

    def by_channel(self) -> Sequence["_NpyLoading"]:
        if not self._headers["path"].all() or self._headers["fortran_order"].any():
            return ()
        parts = []
        first_axis = np.arange(self.shapes.shape[1]) == 0
        corners, shapes, flips = self._windows
        for channel in range(shapes[0, 0]):
            place = np.where(flips, shapes - 1 - channel, channel) * first_axis
            parts.append(part := _NpyLoading(self._table, has_gpu=False))
            part.narrow(Windows(corners + place, np.where(first_axis, 1, shapes), flips))
        return parts

    def tasks(self, placement: Placement, target: Room, failures: Failures) -> list[Task]:
        headers = self._headers
        left = np.ones(len(self.shapes), np.uint8)
        the_rest = load_rows(self._load, placement, target, failures, left)
        if self.on_gpu or not headers["path"].any():
            return [the_rest]
        size = placement.dtype.itemsize
        is_reversed = headers["fortran_order"][:, None]
        shapes, *steps = (
            np.where(is_reversed, each[:, ::-1], each) for each in (self.shapes, size * self.steps, placement.strides)
        )
        table = views.table_of(size * self.firsts, placement.offsets, shapes, np.array(0), shapes, *steps)
        is_whole = np.array_equal(self.shapes, headers["shape"]) and np.array_equal(steps[0], steps[1])
        mover = 0 if is_whole else kernel_address(move(size))
        rows = headers, headers.itemsize, table, views.rank_of(table)
        return [Task(read_windows(), (*rows, size, mover, left, START, STOP, target.address), Account.LOAD), the_rest]

    def _load(self, row: int, out: Array) -> None:
        file = self._table[NPY_FILE][row] or self._probed(row, out.dtype)
        self._table[_READ][row](file, NpyWindow(self._windows.corners[row], self._windows.flips[row]), out)

    def _probed(self, row: int, dtype: np.dtype) -> NpyFile:
        """Returns the header that the kernel read for ``row``, with the version that the file had then."""
        header = self._headers[row]
        links, owner, group, mode, _ = header["access"].tolist()
        size, written, changed, inode = header["version"].tolist()
        version = Version(size, written, changed, inode % 2**64, (mode, owner, group, links))
        shape = tuple(header["shape"].tolist())
        offset = int(header["offset"])
        return NpyFile(self._table[PATH][row], shape, dtype, bool(header["fortran_order"]), offset, version=version)
