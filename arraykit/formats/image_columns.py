"""The headers of a table's image files."""

import numpy as np

from arraykit.columns import BYTES, PATH, Column, Table
from arraykit.formats import image_files
from arraykit.formats.image_files import ImageFile, Jpeg
from arraykit.formats.samples import MAX_PIXELS
from arraykit.kernels.cpu.jpeg import probe as kernels
from arraykit.kernels.pixels import MAX_SIDE
from arraykit.tasks import START, STOP, Account, Task

HEADER = Column("image header", kernels.HEADER)
"""Each file's size as it is stored, its orientations, and what kind of JPEG it is."""
PARSED = Column("image file")
"""The ``ImageFile`` of each row that is not an ordinary JPEG, and so was parsed by Python. The others have None."""

assert MAX_SIDE >= 1 << 16  # so a JPEG's sides need no check


def header_of(file: ImageFile) -> tuple[object, ...]:
    """Returns the file's row of ``HEADER``."""
    return file.height, file.width, file.turns, file.jpeg or kernels.OTHER


def probe(table: Table) -> list[Task]:
    """Adds ``HEADER`` and ``PARSED``, and returns the tasks that fill them from ``BYTES``. All decoders share them."""
    if HEADER in table:
        return []
    headers, parsed = table.add(HEADER), table.add(PARSED)
    declined = np.zeros(table.count, np.uint8)

    def parse(row: int) -> None:
        parsed[row] = file = image_files.from_bytes(table[PATH][row], table.bytes_at(row))
        headers[row] = header_of(file)

    return [
        Task(kernels.probe_jpegs(), (table.add(BYTES), headers, declined, START, STOP, MAX_PIXELS), Account.LOAD),
        table.each_row(parse, where=declined),
    ]


def file_at(table: Table, row: int) -> ImageFile:
    """Returns the ``ImageFile`` of a row that ``probe`` has filled."""
    if file := table[PARSED][row]:
        return file
    height, width, turns, jpeg = table[HEADER][row].tolist()
    return ImageFile(table[PATH][row], table.bytes_at(row), height, width, tuple(turns.tolist()), Jpeg(jpeg))


def upright_sides(headers: np.ndarray, turns: np.ndarray) -> np.ndarray:
    """Returns the height and width of each image after its orientation in ``turns`` is applied."""
    sides = np.empty((len(headers), 2), np.int64)
    sides[:, 0], sides[:, 1] = headers["height"], headers["width"]
    return np.where((turns > 4)[:, None], sides[:, ::-1], sides) if turns.max(initial=0) > 4 else sides
