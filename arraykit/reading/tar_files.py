"""Where the files in a tar archive lie: by its headers, or by an index file.

``tarfile`` is several times slower, and takes a damaged header for the archive's end.
"""

import io
import os
import posixpath
import re
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from arraykit.errors import SampleError, printable
from arraykit.files import paths
from arraykit.formats import image_files
from arraykit.kernels.counting import ceil_div
from arraykit.reading.archives import Archive

BLOCK = 512

_END = bytes(BLOCK)
_MAGIC = 257  # where it is in a header
_MAX_EXTENSION_BYTES = _SEARCH_BYTES = 1 << 20
_MAX_PADDING_BYTES = 4 << 20
_FILES, _HARD_LINK, _WITHOUT_DATA = b"0\x007", ord("1"), b"123456"
_LONG_NAME, _LONG_LINK, _PAX, _SYMBOLIC_LINK, _SPARSE = b"LKx2S"
_MOST_LINKS = 40  # in a chain
_PAX_FIELD = re.compile(rb"(?:^|(?<=\n))\d+ (path|linkpath|size|GNU\.sparse\.name|GNU\.sparse\.size)=(.*)\n")
_INDEX_ENTRY = {
    "v1.1": re.compile(r"(\S+) (\d+) (\d+)()(?: |$)"),
    "v1.2": re.compile(r"(\S+) (\d+) (\d+) (.*?\.\1)(?: |$)"),
}


class Member(NamedTuple):
    name: str
    offset: int
    size: int


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def size_in(header: bytes) -> int | None:
    """Returns the size of the file after ``header``, or None unless that is whole and has the right checksum."""
    # Adler's first sum is one more than that of the bytes, and half a block cannot make it wrap.
    total = (zlib.adler32(header[:148]) & 0xFFFF) + (zlib.adler32(header[156:345]) & 0xFFFF)
    total += (zlib.adler32(header[345:]) & 0xFFFF) - 3 + 8 * ord(" ")
    try:
        if len(header) < BLOCK or int(_text(header[148:156]), 8) != total:
            return None
        size = (
            int.from_bytes(header[125:136]) if header[124] == 0x80 else int(_text(header[124:136]).strip() or b"0", 8)
        )
    except ValueError:
        return None
    return size if size >= 0 else None


def have_sizes(headers: list[bytearray], sizes: list[int]) -> list[bool]:
    """For each header, whether ``size_in`` would give its size in ``sizes``. Usual headers take a faster check."""
    blocks = np.frombuffer(b"".join([header.ljust(BLOCK) for header in headers]), np.uint8).reshape(-1, BLOCK)
    totals = (blocks.sum(axis=1) - blocks[:, 148:156].sum(axis=1) + 8 * ord(" ")).tolist()
    return [
        (len(header) == BLOCK and header[124:136] == b"%011o\0" % size and header[148:155] == b"%06o\0" % total)
        or size_in(bytes(header)) == size
        for header, size, total in zip(headers, sizes, totals, strict=True)
    ]


def is_tar(archive: Archive) -> bool:
    return size_in(archive.read(0, BLOCK)) is not None


def _next_header(archive: Archive, at: int) -> int | None:
    for start in range(at, archive.size, _SEARCH_BYTES):
        data = archive.read(start, _SEARCH_BYTES)
        for place in range(0, len(data), BLOCK):
            if data.startswith(b"ustar", place + _MAGIC) and size_in(data[place : place + BLOCK]) is not None:
                return start + place
    return None


def _problem(header: bytes) -> str:
    if header == _END:
        return "it has zeros that are not its end, as if unfinished or joined to another"
    return "it is cut off" if len(header) < BLOCK else "a header's checksum is wrong"


def _linked(archive: Archive, files: dict[bytes, Member], links: dict[str, str]) -> Iterator[Member | SampleError]:
    """The files that links lead to, under the links' names. A link with no extension is taken for a folder's."""
    by_name = {posixpath.normpath(member.name): member for member in files.values()}
    for name, target in links.items():
        for _ in range(_MOST_LINKS):
            target = links.get(target, target)
        if target in by_name:
            yield by_name[target]._replace(name=name)
        elif posixpath.splitext(name)[1]:
            problem = f"it is a link to {target}, which is not in the archive; pack it again, with tar's -h"
            yield SampleError(f"{archive.path}/{name}", problem)


def scan(archive: Archive, follows_links: bool = False, start: int = 0) -> Iterator[Member | SampleError]:
    """Yields an archive's files in order, and an error for each damaged stretch. It goes on at the next sound header.

    With ``follows_links``, symbolic links come last. Otherwise they are passed over.
    """
    at: int | None = start
    files: dict[bytes, Member] = {}
    links: dict[str, str] = {}
    extended: dict[bytes, bytes] = {}  # what earlier headers have said of the next file
    last = "its start"
    while at is not None:
        if (size := size_in(header := archive.read(at, BLOCK))) is None:
            if not at and header != _END:
                yield archive.unrecognised("tar")
                return
            following = _next_header(archive, at + BLOCK)
            if header == _END and following is None and archive.size - at <= _MAX_PADDING_BYTES:
                break
            yield SampleError(f"{archive.path}:byte {at}", f"{_problem(header)}, after {last}")
            at, extended = following, {}
            continue
        kind = header[156]
        data = at + BLOCK
        prefix = _text(header[345:500]) if header.startswith(b"ustar\0", _MAGIC) else b""
        if kind in (_LONG_NAME, _LONG_LINK, _PAX) and size <= _MAX_EXTENSION_BYTES:
            text = archive.read(data, size)
            key = b"path" if kind == _LONG_NAME else b"linkpath"
            extended.update(_PAX_FIELD.findall(text) if kind == _PAX else {key: _text(text)})
        else:
            name = extended.get(b"path") or (prefix + b"/" if prefix else b"") + _text(header[:100])
            size = int(extended[b"size"]) if extended.get(b"size", b"").isdigit() else size
            size = 0 if kind in _WITHOUT_DATA else size
            last = os.fsdecode(name).removeprefix("./")
            if data + size > archive.size:
                problem = f"it claims {size:,} bytes, but the archive is cut off after {archive.size - data:,}"
                yield SampleError(f"{archive.path}/{last}", problem)
                at, extended = _next_header(archive, data), {}
                continue
            link = extended.get(b"linkpath") or _text(header[157:257]) if kind in _WITHOUT_DATA else b""
            if kind == _SPARSE or b"GNU.sparse.name" in extended or b"GNU.sparse.size" in extended:
                yield SampleError(f"{archive.path}/{last}", "it is stored sparse; pack it again, without tar's -S")
            elif kind in _FILES:
                files[name] = Member(last, data, size)
                yield files[name]
            elif kind == _HARD_LINK and (target := files.get(link)):
                yield target._replace(name=last)
            elif kind in (_HARD_LINK, _SYMBOLIC_LINK) and follows_links:
                folder = posixpath.dirname(last) if kind == _SYMBOLIC_LINK else ""
                links[last] = posixpath.normpath(posixpath.join(folder, os.fsdecode(link)))
            extended = {}
        at = data + ceil_div(size, BLOCK) * BLOCK
    if links:
        yield from _linked(archive, files, links)


def read_index(owner: str, path: str, archive: Archive) -> Iterator[Member | SampleError]:
    """As ``scan``, from what DALI's ``wds2idx`` or rocAL's ``tar2idx`` wrote: a title, then a line for each sample."""
    with io.TextIOWrapper(paths.stream(path), encoding="utf-8-sig", errors="surrogateescape") as file:
        path = printable(path)
        version, _, count = file.readline(100).strip().partition(" ")
        if version not in _INDEX_ENTRY or not count.isdigit():
            raise ValueError(f"{owner}: {path} must start with v1.1 or v1.2 and a count, as wds2idx writes; check it")
        lines = [line for line in map(str.strip, file) if line]
    remedy = "make the index again, or leave index_paths out"
    if len(lines) != int(count):
        raise ValueError(f"{owner}: {path} should have {count} samples, and has {len(lines)}; {remedy}")
    mismatch = ValueError(f"{owner}: {path} is not the index of {printable(archive.path)}; {remedy}")
    end = 0
    for number, line in enumerate(lines):
        entries = list(_INDEX_ENTRY[version].finditer(line))
        if sum(len(entry[0]) for entry in entries) != len(line):
            raise ValueError(f"{owner}: line {number + 2} of {path} cannot be read, got {line[:200]!r}; {remedy}")
        for extension, offset, size, name in (entry.groups() for entry in entries):
            member = Member(name.removeprefix("./") or f"{number}.{extension}", int(offset), int(size))
            if member.offset + member.size > archive.size:
                yield SampleError(
                    f"{archive.path}/{member.name}", f"the archive is cut off, or {path} is not its index"
                )
                return
            sampled = number in (0, len(lines) - 1)
            if sampled and size_in(archive.read(max(member.offset - BLOCK, 0), BLOCK)) != member.size:
                raise mismatch
            end = max(end, member.offset + ceil_div(member.size, BLOCK) * BLOCK)
            yield member
    for entry in scan(archive, start=end):  # samples that were added since
        name = posixpath.basename(entry.name) if isinstance(entry, Member) else ""
        if "." in name and not name.startswith(".") and (image_files.is_image(name) or name.endswith(".npy")):
            raise mismatch
