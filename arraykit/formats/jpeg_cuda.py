"""A batch of images on its way to the GPU: baseline JPEGs go there encoded, and the rest as the host decoded them."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from arraykit.device import Array, address_of
from arraykit.errors import Failures
from arraykit.formats import jpeg_index
from arraykit.formats.orientation import reversals
from arraykit.kernels import cuda
from arraykit.kernels.counting import ceil_div
from arraykit.kernels.cpu.jpeg import record, staging
from arraykit.kernels.cpu.jpeg.header import TABLES_BYTES
from arraykit.kernels.cpu.jpeg.indexing import RECORD, index_rows
from arraykit.kernels.jpeg import IMAGE, OVERRUN
from arraykit.memory import default_pool
from arraykit.ops.core.samples import Buffer, Placement, Room, Windows, aligned
from arraykit.sources.contracts import EncodedLoading
from arraykit.tasks import START, STOP, Account, Late, Task, ThreadMemory

_MOST_BLOCKS = 65_535  # in a grid's second dimension
_MARGINS = 32, 256  # the rows and columns by which a window's segments may exceed it, in a colour image
_DENSITY = 3  # how many times their share of the files' bytes a batch's windows have room for
_UNEVENNESS = 4  # an image gets at most this many times the mean number of blocks, which then take several turns


class HostDecoding(Protocol):
    """What ``GpuDecoding`` needs of the host's ``Loading`` for the same batch, which knows the files and windows."""

    shapes: np.ndarray
    encoded_bytes: np.ndarray | None
    sizes: np.ndarray | None
    headers: np.ndarray
    turns: np.ndarray

    def narrow(self, windows: Windows) -> Windows: ...

    def stored_windows(self) -> np.ndarray:
        """The top, left, height and width of each window, in the image as it is stored."""

    def baseline_files(self) -> np.ndarray:
        """The address and size of each file, with an address of 0 unless it is a baseline JPEG."""

    def tasks_for(self, rows: np.ndarray, placement: Placement, target: Room, failures: Failures) -> list[Task]:
        """As ``tasks``, for only the rows whose flag is set."""


def _grid(blocks: np.ndarray) -> tuple[int, int]:
    """The grid for images that need these numbers of ``blocks``.

    It is capped, so one huge image leaves few blocks idle.
    """
    return len(blocks), min(int(blocks.max()), ceil_div(_UNEVENNESS * int(blocks.sum()), len(blocks)), _MOST_BLOCKS)


class GpuDecoding(EncodedLoading):
    """Decodes a batch's baseline JPEGs on the GPU, and has ``host`` decode the other rows.

    The staged memory has an ``IMAGE`` for each row, then a byte for each row that the GPU sets to decline it, and then
    the rows' data. ``order`` is "RGB", "BGR" or "L". With ``whole``, images are decoded whole and cropped afterwards.
    """

    def __init__(self, host: HostDecoding, tables: ThreadMemory, order: str, whole: bool) -> None:
        self._host = host
        self._tables = tables
        self._order = order
        self._whole = whole
        self.shapes = host.shapes
        self.encoded_bytes = host.encoded_bytes
        self.sizes = host.sizes

        self._files = host.baseline_files()
        count = len(self._files)
        self._is_baseline = self._files["address"] != 0
        self._records = np.zeros(count, RECORD)
        self._records["room"] = record.room_for(host.headers["height"], host.headers["width"]) * self._is_baseline
        self._declined_at = count * IMAGE.itemsize
        self._cursors = np.zeros((), staging.CURSORS)
        self._by_host = np.zeros(count, bool)  # the rows that `host_tasks` has taken
        self._decoded: list[tuple[np.ndarray, Placement, np.ndarray]] = []  # such rows, their places, and their pixels

    def narrow(self, windows: Windows) -> Windows:
        return self._host.narrow(windows)

    def reserve(self) -> int:
        """Small windows of large files reserve less than the files' size.

        A row that then does not fit goes to the host.
        """
        headers = self._host.headers
        windows = self._host.stored_windows()
        shares = _DENSITY * (windows[:, 2:] + _MARGINS).prod(axis=1) / (headers["height"] * headers["width"])
        rooms = staging.room_for(
            self._files["size"], self._records["room"], 1 if self._whole else np.minimum(shares, 1)
        )
        self._cursors["data"] = first = aligned(self._declined_at + len(rooms))
        self._cursors["room"] = room = first + int(rooms[self._is_baseline].sum())
        return room + OVERRUN

    def tasks(self, placement: Placement, target: Room, failures: Failures) -> list[Task]:
        count = len(self._files)
        records = self._records
        staged = target.at(0)
        self._staged = staged.memory[-staged.origin :]
        self._images = self._staged[: self._declined_at].view(IMAGE)
        self._declined = self._staged[self._declined_at :][:count]
        self._declined[:] = 0

        ends = np.cumsum(records["room"])
        room = np.empty(ends[-1] // 8, np.int64)
        records["address"] = address_of(room) + ends - records["room"]
        requests = np.empty(count, staging.REQUEST)
        requests["window"] = self._host.stored_windows()
        requests["target"] = placement.offsets
        requests["turn"] = reversals(self._host.turns).T

        index = jpeg_index.current()
        tables = Late(memory=self._tables, nbytes=TABLES_BYTES)
        arguments = START, STOP, target.address, self._cursors, len(self._order), self._whole
        return [
            Task(index_rows(), (self._files, records, START, STOP, index.handle, tables), Account.DECODE, owner=index),
            Task(staging.stage_rows(), (self._files, records, requests, *arguments), Account.DECODE, owner=room),
        ]

    def staged_bytes(self) -> int:
        return int(min(self._cursors["data"], self._cursors["room"]))

    def _left(self) -> np.ndarray:
        return ((self._images["segments"] == 0) | (self._declined != 0)) & ~self._by_host

    def needs_host(self) -> bool:
        return bool(self._left().any())

    def host_tasks(self, failures: Failures) -> list[Task]:
        rows = self._left()
        self._by_host |= rows
        self._images[rows] = 0
        places = Placement.packed(np.dtype(np.uint8), self.shapes * rows[:, None])
        pixels = default_pool("pinned").empty((int(places.ends[-1]),), np.uint8)
        self._decoded.append((rows, places, pixels))
        return self._host.tasks_for(rows, places, Buffer.of(pixels), failures)

    def unpack(self, uploaded: Array, placement: Placement, target: Array, empty: Callable[[int], Array]) -> None:
        if (segments := self._images["segments"]).any():
            kernels = cuda.jpeg
            planes = empty(int(self._cursors["planes"]))
            images = uploaded.ptr
            kernels.decode_blocks()(
                _grid(-(-segments // kernels.THREADS)), (kernels.THREADS,),
                images, planes.data.ptr, images + self._declined_at,
            )  # fmt: skip
            kernels.write_pixels(self._order)(
                _grid(self._images["tiles"]), kernels.TILE_THREADS, images, planes.data.ptr, target.data.ptr
            )
            (uploaded + self._declined_at).copy_to_host_async(address_of(self._declined), len(segments))
        for rows, places, pixels in self._decoded:
            for start, stop in np.flatnonzero(np.diff(rows, prepend=False, append=False)).reshape(-1, 2).tolist():
                first, end = int(places.offsets[start]), int(places.ends[stop - 1])
                (target.data + int(placement.offsets[start])).copy_from_host_async(
                    address_of(pixels) + first, end - first
                )
