"""The reader of ``data.folder`` for sound files."""

from collections.abc import Callable

from arraykit.errors import printable
from arraykit.files import listing
from arraykit.files.listing import Listing
from arraykit.formats.audio.names import is_sound
from arraykit.ops.core.declaration import declare
from arraykit.reading.image_folder import FolderImages


class NoSoundsError(ValueError):
    """A folder has no sound files."""


@declare("readers.folder_sounds")
class FolderSounds(FolderImages):
    """Sound files in class folders or in one flat folder. Covers, transcripts and the like are no samples."""

    def scan(self, root: str, is_other: Callable[[str], object], unlisted: list[OSError]) -> Listing:
        if not (found := listing.scan_folder(root, is_sound, unlisted)).names and not unlisted:
            raise NoSoundsError(f"folder: {printable(root)} has no sound files; check the path")
        return found
