"""Noticing that a file has changed since its headers were read, so that old offsets never meet new bytes."""

from typing import NamedTuple, Self

from arraykit.errors import SampleError


class Version(NamedTuple):
    """What a storage knows of a file without reading it. Only the first two numbers are required."""

    size: int
    written: int
    """When the file was written, or any other int64 that changes with its content."""
    changed: int = 0
    """The file's ``ctime``. It reveals a copy that keeps the size and the time of writing."""
    inode: int = 0
    access: tuple[int, ...] = ()
    """Permissions, owner, group and count of links. A change to these moves ``changed``, but not the content."""

    def has_content_of(self, earlier: Self) -> bool:
        is_only_access = self.inode == earlier.inode and self.access != earlier.access
        return self[:2] == earlier[:2] and (self.changed == earlier.changed or is_only_access)

    def words(self) -> list[int]:
        """Returns the first four numbers as int64, which a kernel compares. An inode may need all 64 bits."""
        return [(number + 2**63) % 2**64 - 2**63 for number in self[:4]]


def changed(path: str) -> SampleError:
    """Returns the error for a file that has changed since it was opened."""
    return SampleError(path, "it was changed or removed after it was opened; make the pipeline again to read it anew")
