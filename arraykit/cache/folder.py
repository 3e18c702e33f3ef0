"""A folder that several processes change at once, and that may hold other people's files."""

import contextlib
import errno
import os
import re
import secrets
from collections.abc import Callable, Iterator

_PARTIAL = re.compile(r"\.arraykit-([0-9]{1,9})-[0-9a-f]{16}\.partial.*")
_ATTEMPTS = 8

FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
"""The errors of a disk, a quota or a file size limit that has been reached."""


class Folder:
    """The files under ``root``, which is made if need be. Their names are relative to it, with forward slashes."""

    def __init__(self, root: str) -> None:
        self.root = os.path.abspath(root)  # workers may change their working folder
        self._prefix = os.path.join(self.root, "")
        os.makedirs(self.root, exist_ok=True)

    def path(self, name: str) -> str:
        return self._prefix + name

    def names(self, ending: str, under: str = "") -> Iterator[str]:
        """Yield the names of the files with this ending, at any depth. Hidden ones and links to folders are skipped."""
        try:
            with os.scandir(self.path(under)) as listing:
                entries = [entry for entry in listing if not entry.name.startswith(".")]
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from self.names(ending, f"{under}{entry.name}/")
            elif entry.name.endswith(ending) and entry.is_file():
                yield under + entry.name

    def write(self, name: str, save: Callable[[str], object], ending: str = "") -> None:
        """Make a file appear whole: ``save(path)`` writes it at a hidden path with this ending, and then it is renamed.

        Nothing is synced, as a cache can afford to lose its last files. If another process meanwhile removes the hidden
        file or an empty folder, the write starts again.
        """
        path = self.path(name)
        for attempt in range(_ATTEMPTS):
            partial = self.path(f".arraykit-{os.getpid()}-{secrets.token_hex(8)}.partial{ending}")
            try:
                if attempt or "/" in name:
                    os.makedirs(os.path.dirname(path), exist_ok=True)
                save(partial)
                os.replace(partial, path)
                return
            except BaseException as error:
                with contextlib.suppress(OSError):
                    os.unlink(partial)
                if not isinstance(error, OSError) or error.errno is None:
                    raise
                if error.errno != errno.ENOENT or attempt == _ATTEMPTS - 1:
                    remedy = ": free some space, or use another cache_root" if error.errno in FULL else ""
                    raise OSError(error.errno, f"{error.strerror}{remedy}", path) from error

    def remove(self, name: str) -> bool:
        """Removes a file, and the folders that this leaves empty. False if it was not there."""
        try:
            os.unlink(self.path(name))
        except (FileNotFoundError, NotADirectoryError):
            return False
        with contextlib.suppress(OSError):
            while name := os.path.dirname(name):
                os.rmdir(self.path(name))
        return True

    def sweep(self, *, all_writers: bool = False) -> None:
        """Remove the unfinished files of dead writers, or of all.

        A live writer whose file is removed just starts again.
        """
        with contextlib.suppress(FileNotFoundError):
            for name in os.listdir(self.root):
                if (match := _PARTIAL.fullmatch(name)) and (all_writers or not os.path.exists(f"/proc/{match[1]}")):
                    with contextlib.suppress(OSError):  # the folder may be read-only
                        os.unlink(self.path(name))
