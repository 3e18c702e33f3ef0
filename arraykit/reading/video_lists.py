"""rocAL's lists of videos. A line has a path and a label, and perhaps a start and an end."""

import io
import re
from typing import NamedTuple

import numpy as np

from arraykit.errors import SampleError, printable
from arraykit.files import paths
from arraykit.formats.video.video_file import VideoFile

_FILE_NAME = r"\.[0-9]?[A-Za-z]\w{1,4}"
_LINE = re.compile(rf"""["']?(.{{1,4000}}{_FILE_NAME})["']?(?:\s*+([,;])|\s)(.*)""")
"""The path, the mark that separates the columns unless that is white space, and the other columns."""
_ROUNDING = 6e-4  # seconds by which Matroska's times, which are whole milliseconds, may be off


class Excerpt(NamedTuple):
    """A line of a list. An ``end`` of 0 is the video's own."""

    name: str
    label: int
    start: float
    end: float
    in_frames: bool
    """Whether the start and the end count frames, and not seconds."""

    def frames(self, video: VideoFile, widens: bool) -> tuple[int, int]:
        """The first frame and the one after the last. With ``widens``, frames that lie partly within count too."""
        if self.in_frames:
            first, stop, whole = int(self.start), int(self.end) or video.length, f"{video.length:,} frames"
        else:
            edges = video.index.seconds()
            edges = np.append(edges, 2 * edges[-1] - edges[-2] if len(edges) > 1 else video.index.tick)
            ends = np.array([self.start, self.end or edges[-1]])
            below, above = edges.searchsorted(ends + _ROUNDING, "right") - 1, edges.searchsorted(ends - _ROUNDING)
            first, stop = (int(below[0]), int(above[1])) if widens else (int(above[0]), int(below[1]))
            is_past = ends[1] > 2 * edges[-1] - edges[-2]  # by more than a frame
            stop, whole = video.length + 1 if is_past else min(stop, video.length), f"{edges[-1]:g} seconds"
        if not first < stop <= video.length:
            raise SampleError(
                video.path, f"it has {whole}, and its line in the list asks for {self.start:g} to {self.end:g}"
            )
        return first, stop


def _excerpt(line: str, in_frames: bool) -> Excerpt | None:
    """None if the line is no entry. An empty start or end is 0."""
    if not (entry := _LINE.fullmatch(line)):
        return None
    cells = [cell.strip().strip("\"'") for cell in entry[3].split(entry[2])]
    try:
        label = float(cells[0])
        start, end = (float(cell or 0) for cell in cells[1:] + [""] * (3 - len(cells)))
    except (ValueError, IndexError):
        return None
    wholes = (label, start, end) if in_frames else (label,)
    if not (0 <= start < 1e12 and 0 <= end < 1e12 and abs(label) < 1e15 and all(each % 1 == 0 for each in wholes)):
        return None
    return Excerpt(entry[1].replace("\\", "/").removeprefix("./"), int(label), start, end, in_frames)


def read_excerpts(owner: str, path: str, in_frames: bool) -> list[Excerpt]:
    """Comments and empty lines are passed over, and so is a header before the first entry."""
    excerpts: list[Excerpt] = []
    try:
        with io.TextIOWrapper(paths.stream(path), encoding="utf-8-sig") as file:
            lines = [line.strip().strip(",;\t ") for line in file]
    except UnicodeDecodeError as error:
        raise ValueError(f"{owner}: {printable(path)} is not UTF-8 text ({error.reason}); save it as UTF-8") from None
    for number, line in enumerate(lines, 1):
        if not line or line.startswith("# ") or not (excerpts or number > 10 or re.search(_FILE_NAME, line)):
            continue
        if not (excerpt := _excerpt(line, in_frames)):
            raise ValueError(
                f"{owner}: line {number} of {printable(path)} must be a path, an integer label, and perhaps a start "
                f"and an end in {'whole frames' if in_frames else 'seconds'}, got {line[:200]!r}"
            )
        excerpts.append(excerpt)
    return excerpts
