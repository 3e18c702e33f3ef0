"""Which ``storage_options`` hold for the URLs that a piece of code reads."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from arraykit.files import paths
from arraykit.locks import new_lock
from arraykit.remote.options import STORAGE_OPTIONS

if TYPE_CHECKING:
    from arraykit.remote.storage import RemoteStorage

P = ParamSpec("P")
T = TypeVar("T")

_MAKING = new_lock()


class Access:
    """Applies one reader's ``storage_options`` to the URLs that it reads. Two readers may use one URL with other keys.

    Paths are plain text, so the options go by context: within ``bound`` functions and ``entered`` blocks, all of
    ``files.paths`` uses them. An ``Access`` remembers each file's version as it first saw it, so make a new one to see
    changes.

    Example:
        with Access({"anon": True}).entered():
            text = paths.read_file("s3://bucket/list.txt")
    """

    def __init__(self, storage_options: Any = None, owner: str = "arraykit") -> None:
        self.options = STORAGE_OPTIONS(owner, "storage_options", storage_options)
        self.storage: RemoteStorage | None = None
        """The storage of the URLs, or None until one has been used."""

    def _storage_for(self, path: str) -> "RemoteStorage":
        from arraykit.remote import schemes, storage  # asyncio is slow to import

        schemes.require(path)
        with _MAKING:
            self.storage = self.storage or storage.RemoteStorage(self.options)
        return self.storage

    def entered(self) -> Any:
        """A context manager, in which the calling thread reads URLs with these options."""
        return paths.reaching(self._storage_for)

    def bound(self, function: Callable[P, T]) -> Callable[P, T]:
        """Wraps ``function`` so that it reads URLs with these options, on whichever thread calls it."""
        return functools.partial(paths.call_reaching, self._storage_for, function)


paths.set_fallback(lambda path: Access()._storage_for(path))
