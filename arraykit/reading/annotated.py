"""What the readers of annotated images share: how annotations lie on a file, and an index of files with objects."""

from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np

from arraykit.columns import LABEL, NAME, OBJECTS, PATH, Table
from arraykit.errors import SampleError
from arraykit.files import paths
from arraykit.files.listing import Listing
from arraykit.files.spans import WholeFiles
from arraykit.formats import image_columns, image_files
from arraykit.formats.image_files import ImageFile
from arraykit.ops.boxes import reporting
from arraykit.ops.boxes.canvas import Canvas
from arraykit.ops.boxes.nodes import OfBoxes
from arraykit.ops.core.declaration import Declaration
from arraykit.ops.core.objects import Objects
from arraykit.ops.core.scene import Scene
from arraykit.ops.core.targets import Annotate
from arraykit.sources.contracts import Identity, Index, Reader
from arraykit.tasks import Task


def _is_like(claimed: tuple[int, int], real: tuple[int, int]) -> bool:
    """Whether one size is the other resized, up to rounding."""
    return abs(claimed[0] * real[1] - claimed[1] * real[0]) <= max(*claimed, *real)


def frame_of(file: ImageFile, claimed: tuple[int, int], upright: bool, source: str) -> tuple[tuple[int, int], bool]:
    """Returns the height and width that annotations refer to, and whether that is the upright image.

    The size that the annotation file ``source`` has ``claimed`` tells, if it can. Otherwise ``upright`` decides.
    """
    guesses = upright, not upright
    if not all(claimed):
        return file.sides(file.turns[upright]), upright
    fitting = [guess for guess in guesses if file.sides(file.turns[guess]) == claimed]
    fitting = fitting or [guess for guess in guesses if _is_like(claimed, file.sides(file.turns[guess]))]
    if not fitting or claimed[0] * claimed[1] > image_files.MAX_PIXELS:
        raise SampleError(
            file.path,
            f"it has {file.width} x {file.height} pixels, but {source} says {claimed[1]} x {claimed[0]}, so its boxes "
            "would be out of place",
        )
    return claimed, fitting[0]


def annotated_files(
    listed: Listing,
    objects_of: Callable[[int, ImageFile], Objects],
    faults: Sequence[SampleError] = (),
    companion: Callable[[str], str] | None = None,
    **facts: Any,
) -> Index:
    """Returns the index of image files that have objects. ``objects_of(index, file)`` may raise ``SampleError``.

    ``companion(path)`` names a small file that ``objects_of`` will probably read for an image. It is fetched ahead if
    it is remote.
    """
    files = WholeFiles(storage := paths.storage_of(listed.root))

    def take(table: Table, indices: np.ndarray) -> list[Task]:
        table.add(PATH, listed.paths(indices))
        table.add(NAME, listed.names_at(indices))
        table.add(LABEL, listed.labels[indices])
        objects = table.add(OBJECTS)
        numbers = indices.tolist()

        def place_objects(row: int) -> None:  # annotations may be of another size or orientation than the file
            objects[row] = objects_of(numbers[row], image_columns.file_at(table, row))

        ahead = storage.preload(table, list(map(companion, table[PATH]))) if companion and storage.is_slow else []
        return [*files.read(table), *ahead, *image_columns.probe(table), table.each_row(place_objects)]

    def identify(index: int) -> Identity:
        return paths.identity(listed.path(index))

    return Index(listed, take, identify, annotates=True, faults=faults, facts=facts)


class CanvasReader(Reader):
    """A reader whose objects move by torchvision's rules, and arrive in ``Batch.objects``."""

    def gives_boxes(self) -> bool:
        return True

    def scene(self, objects: Sequence[Objects]) -> Scene:
        return Canvas.of(objects)

    def annotator(self, steps: Sequence[Declaration], outputs: Container[str]) -> Annotate:
        for step in steps:
            if isinstance(step, OfBoxes):
                raise ValueError(f"{step.name}: it needs the boxes of fn.readers.coco, not those of {self.name}")
        return reporting.report
