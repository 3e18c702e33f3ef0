"""The readers of videos: rocAL's two, whose samples are all the clips of their videos, and that of ``data.folder``."""

import collections
import functools
import hashlib
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from arraykit.columns import PATH, Table
from arraykit.errors import SampleError, printable
from arraykit.files import listing, paths
from arraykit.files.at_once import at_once
from arraykit.files.listing import LOOSE, Listing, Numbered
from arraykit.formats.image_files import is_image
from arraykit.formats.video.containers import is_video
from arraykit.formats.video.decoder import FIRST_FRAME, FOOTAGE, span_of
from arraykit.formats.video.frame_folder import FrameFolder, in_natural_order
from arraykit.formats.video.video_file import VideoFile
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import argument, declare
from arraykit.ops.temporal import FRAME_COUNT
from arraykit.reading.folder import FileReader
from arraykit.reading.image_folder import ImageFolder
from arraykit.reading.video_lists import Excerpt, read_excerpts
from arraykit.sources.contracts import FolderReader, Identity, Index
from arraykit.tasks import Task


def _frame_folders(images: Listing) -> dict[str, list[str]]:
    """For each folder that directly holds some of the images, their names. The root is ``"."``."""
    folders = collections.defaultdict(list)
    for name in images.names:
        folder, _, file = name.rpartition("/")
        folders[folder or "."].append(file)
    return folders


def _identity(path: str) -> Identity:
    """Of a video file, or of a folder with all its frames."""
    if not paths.is_folder(path):
        return paths.identity(path)
    frames = listing.scan_folder(path, is_image)
    versions = [paths.identity(frames.path(index)) for index in range(len(frames.names))]
    return path, hashlib.sha256(ascii(versions).encode()).hexdigest()


@declare("readers.folder_videos")
class FolderVideos(ImageFolder):
    """Each sample is a video file or, in a tree that has none, a folder of frames."""

    def scan(self, root: str, is_other: Callable[[str], object], unlisted: list[OSError]) -> Listing:
        found = listing.scan_folder(root, lambda path: is_video(path) or is_image(path), unlisted)
        kept = [at for at, name in enumerate(found.names) if is_video(name)]
        folders = _frame_folders(found._replace(names=[name for name in found.names if not is_video(name)]))
        if not (kept or folders or unlisted):
            raise ValueError(f"folder: {printable(root)} has no video files, nor folders of frames; check the path")
        if not kept:
            names = sorted(folders, key=lambda name: "/" not in name)  # those with no class come last
            firsts = [name.partition("/")[0] if "/" in name else LOOSE for name in names]
            labels = {name: label for label, name in enumerate(dict.fromkeys(firsts))}
            return Listing(root, names, np.array([labels[name] for name in firsts], np.int64), tuple(labels))
        videos = [found.names[at] for at in kept]
        # Images beside the videos are thumbnails, and those in a folder named after a video are its own frames.
        known = {each for name in videos for each in (os.path.dirname(name) or ".", os.path.splitext(name)[0])}
        if others := [name for name, frames in folders.items() if name not in known | {"."} and len(frames) > 1]:
            raise ValueError(
                f"folder: {printable(root)} has video files, and also folders of frames such as "
                f"{printable(others[0])}; keep one kind there, or list the samples in a table"
            )
        return found._replace(names=videos, labels=found.labels[kept])

    def open(self) -> Index:
        found, strays, unlisted = self.images()
        data = FileReader().index_of(found)
        return data._replace(identify=lambda index: _identity(found.path(index)), faults=strays, unlisted=unlisted)


class _Stretch(NamedTuple):
    """The frames of one video that clips are taken from."""

    name: str
    label: int
    first: int
    stop: int


class _ClipNames(Numbered):
    """``video#7`` is the clip that starts at frame 7."""

    def __init__(self, stretches: Sequence[_Stretch], counts: Sequence[int], step: int) -> None:
        super().__init__([each.name for each in stretches], counts)
        self._firsts = np.array([each.first for each in stretches], np.int64)
        self._step = step

    def starts(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The number of each clip's stretch, and that of its first frame."""
        stretches, places = self.locate_all(indices)
        return stretches, self._firsts[stretches] + places * self._step

    def __getitem__(self, index: Any) -> Any:
        return self.at(np.array([range(len(self))[index]]))[0]

    def at(self, indices: np.ndarray) -> list[str]:
        pairs = zip(*(each.tolist() for each in self.starts(indices)), strict=True)
        return [f"{self._files[stretch]}#{first}" for stretch, first in pairs]


class _ClipReader(FolderReader):
    """Its samples are clips, which start every ``step`` frames. A ``VideoDecoder`` of the same length must follow."""

    gives_files = True

    file_root: str = argument(checks.PATH, "")
    sequence_length: int = argument(FRAME_COUNT)
    step: int = argument(FRAME_COUNT, 1)
    stride: int = argument(FRAME_COUNT, 1)

    def clips(self, videos: Listing, found: Sequence[_Stretch | SampleError]) -> tuple[Index, _ClipNames, list[str]]:
        """The index of the clips in a stretch of each of ``videos``; their names; and each usable stretch's path."""
        span, stretches, files, faults = span_of(self.sequence_length, self.stride), [], [], []
        for at, each in enumerate(found):
            if isinstance(each, SampleError):
                faults.append(each)
            elif (frames := each.stop - each.first) < span:
                faults.append(
                    SampleError(videos.path(at), f"it has {frames:,} frames to use, and a clip needs {span:,}")
                )
            else:
                stretches.append(each)
                files.append(videos.path(at))
        counts = [(each.stop - each.first - span) // self.step + 1 for each in stretches]
        names = _ClipNames(stretches, counts, self.step)
        labels = np.repeat(np.array([each.label for each in stretches], np.int64), counts)

        def take(table: Table, indices: np.ndarray) -> list[Task]:
            numbers, firsts = names.starts(indices)
            table.add(PATH, [files[number] for number in numbers.tolist()])
            table.add(FIRST_FRAME, firsts)
            return []

        def identify(index: int) -> Identity:
            (number,), (first,) = names.starts(np.array([index]))
            return *_identity(files[number]), int(first)

        return Index(videos._replace(names=names, labels=labels), take, identify, faults=faults), names, files


@declare("readers.video")
class VideoReader(_ClipReader):
    file_list: str = argument(checks.PATH, "")
    file_list_frame_num: bool = argument(checks.FLAG, False)
    file_list_include_preceding_frame: bool = argument(checks.FLAG, False)
    enable_frame_num: bool = argument(checks.FLAG, False)
    enable_timestamps: bool = argument(checks.FLAG, False)

    def _videos(self, unlisted: list[OSError]) -> tuple[Listing, Sequence[Excerpt | None]]:
        """The video files, and the part of each that a list has chosen."""
        if not self.file_root and not self.file_list:
            raise ValueError(f"{self.name}: give file_root, file_list or both")
        root = paths.absolute(self.file_root or os.path.dirname(self.file_list))
        file_list = self.file_list and paths.absolute(self.file_list)
        if paths.is_file(root) and not file_list:
            path, (root, _, name) = root, root.rpartition("/")
            if not name.lower().endswith(".txt"):
                return Listing(f"{root}/", [name], np.zeros(1, np.int64), ()), [None]
            file_list = path
        listing.require_folder(self.name, root := root or "/")
        if file_list:
            excerpts = read_excerpts(self.name, file_list, self.file_list_frame_num)
            labels = np.array([each.label for each in excerpts], np.int64)
            return Listing(root, [each.name for each in excerpts], labels, self.classes), excerpts
        found = listing.labelled(self.name, listing.scan_folder(root, is_video, unlisted), self.classes)
        return found, [None] * len(found.names)

    def open(self) -> Index:
        unlisted: list[OSError] = []
        videos, excerpts = self._videos(unlisted)
        if not (videos.names or unlisted):
            raise ValueError(
                f"{self.name}: {printable(self.file_list or self.file_root)} has no videos; check the path"
            )

        def stretch(at: int) -> _Stretch | SampleError:
            try:
                video, excerpt = VideoFile(videos.path(at)), excerpts[at]
                ends = excerpt.frames(video, self.file_list_include_preceding_frame) if excerpt else (0, video.length)
            except SampleError as error:
                return error
            return _Stretch(videos.names[at], int(videos.labels[at]), *ends)

        found = list(at_once(paths.storage_of(videos.root), stretch, range(len(videos.names))))
        data, names, files = self.clips(videos, found)

        def timestamps(indices: np.ndarray) -> np.ndarray:
            offsets = np.arange(self.sequence_length) * self.stride
            pairs = zip(*names.starts(indices), strict=True)
            return np.array([VideoFile(files[number]).index.seconds()[first + offsets] for number, first in pairs])

        values: dict[str, Callable[[np.ndarray], Any]] = {}
        if self.enable_frame_num:
            values["frame_num"] = lambda indices: names.starts(indices)[1]
        if self.enable_timestamps:
            values["timestamps"] = paths.bound(timestamps)
        return data._replace(unlisted=unlisted, values=values)


@declare("readers.sequence_reader")
class SequenceReader(_ClipReader):
    """Each folder that directly holds images is a video."""

    def open(self) -> Index:
        root, unlisted = paths.absolute(self.file_root), list[OSError]()
        listing.require_folder(self.name, root)
        images = listing.labelled(self.name, listing.scan_folder(root, is_image, unlisted), self.classes)
        if not (images.names or unlisted):
            raise ValueError(f"{self.name}: {printable(root)} has no image files; check the path")
        labels = dict(zip((os.path.dirname(name) or "." for name in images.names), images.labels.tolist(), strict=True))
        folders = _frame_folders(images)
        videos = images._replace(names=list(folders))
        data, _, _ = self.clips(videos, [_Stretch(name, labels[name], 0, len(own)) for name, own in folders.items()])
        frames = {videos.path(at): in_natural_order(own) for at, own in enumerate(folders.values())}

        def open_row(table: Table, row: int) -> None:
            path = table[PATH][row]
            table[FOOTAGE][row] = FrameFolder(path.removesuffix("/."), frames[path])

        def take(table: Table, indices: np.ndarray) -> list[Task]:
            table.add(FOOTAGE)
            return [*data.take(table, indices), table.each_row(functools.partial(open_row, table))]

        return data._replace(take=take, unlisted=unlisted)
