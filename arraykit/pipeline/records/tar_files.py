"""Where the files in a tar archive lie: by its headers, or by an index file.

``tarfile`` is several times slower, and takes a damaged header for the archive's end.
"""

import os
import re
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from arraykit.kernels.counting import ceil_div
from arraykit.pipeline.errors import SampleError
from arraykit.pipeline.records.archives import Archive

_BLOCK = 512
_END = bytes(_BLOCK)
_MAGIC = 257  # where it is in a header
_MAX_EXTENSION_BYTES = _SEARCH_BYTES = 1 << 20
_MAX_PADDING_BYTES = 4 << 20
_FILES, _HARD_LINK, _WITHOUT_DATA = b"0\x007", ord("1"), b"123456"
_LONG_NAME, _LONG_LINK, _PAX = b"LKx"
_PAX_FIELD = re.compile(rb"(?:^|(?<=\n))\d+ (path|linkpath|size)=(.*)\n")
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


def _size(header: bytes) -> int | None:
    """None unless it is a whole header with the right checksum."""
    # Adler's first sum is one more than that of the bytes, and half a block cannot make it wrap.
    total = (zlib.adler32(header[:148]) & 0xFFFF) + (zlib.adler32(header[156:345]) & 0xFFFF)
    total += (zlib.adler32(header[345:]) & 0xFFFF) - 3 + 8 * ord(" ")
    try:
        if len(header) < _BLOCK or int(_text(header[148:156]), 8) != total:
            return None
        size = (
            int.from_bytes(header[125:136]) if header[124] == 0x80 else int(_text(header[124:136]).strip() or b"0", 8)
        )
    except ValueError:
        return None
    return size if size >= 0 else None


def _next_header(archive: Archive, at: int) -> int | None:
    for start in range(at, archive.size, _SEARCH_BYTES):
        data = archive.read(start, _SEARCH_BYTES)
        for place in range(0, len(data), _BLOCK):
            if data.startswith(b"ustar", place + _MAGIC) and _size(data[place : place + _BLOCK]) is not None:
                return start + place
    return None


def _problem(header: bytes) -> str:
    if header == _END:
        return "it has zeros that are not its end, as if unfinished or joined to another"
    return "it is cut off" if len(header) < _BLOCK else "a header's checksum is wrong"


def scan(archive: Archive) -> Iterator[Member | SampleError]:
    """Its files in order, and what is wrong between them. After damage it goes on at the next sound header."""
    at: int | None = 0
    files: dict[bytes, Member] = {}
    extended: dict[bytes, bytes] = {}  # what earlier headers have said of the next file
    last = "its start"
    while at is not None:
        if (size := _size(header := archive.read(at, _BLOCK))) is None:
            if not at and header != _END:
                yield archive.unrecognised("tar")
                return
            following = _next_header(archive, at + _BLOCK)
            if header == _END and following is None and archive.size - at <= _MAX_PADDING_BYTES:
                return
            yield SampleError(f"{archive.path}:byte {at}", f"{_problem(header)}, after {last}")
            at, extended = following, {}
            continue
        kind, data, prefix = (
            header[156],
            at + _BLOCK,
            _text(header[345:500]) if header.startswith(b"ustar\0", _MAGIC) else b"",
        )
        if kind in (_LONG_NAME, _LONG_LINK, _PAX) and size <= _MAX_EXTENSION_BYTES:
            text = archive.read(data, size)
            key = b"path" if kind == _LONG_NAME else b"linkpath"
            extended.update(_PAX_FIELD.findall(text) if kind == _PAX else {key: _text(text)})
        else:
            name = extended.get(b"path") or (prefix + b"/" if prefix else b"") + _text(header[:100])
            size = int(extended[b"size"]) if extended.get(b"size", b"").isdigit() else size
            size, last = 0 if kind in _WITHOUT_DATA else size, os.fsdecode(name).removeprefix("./")
            if data + size > archive.size:
                problem = f"it claims {size:,} bytes, but the archive is cut off after {archive.size - data:,}"
                yield SampleError(f"{archive.path}/{last}", problem)
                at, extended = _next_header(archive, data), {}
                continue
            if kind in _FILES:
                files[name] = Member(last, data, size)
                yield files[name]
            elif kind == _HARD_LINK and (target := files.get(extended.get(b"linkpath") or _text(header[157:257]))):
                yield target._replace(name=last)
            extended = {}
        at = data + ceil_div(size, _BLOCK) * _BLOCK


def read_index(owner: str, path: str, archive: Archive) -> Iterator[Member | SampleError]:
    """As ``scan``, from what DALI's ``wds2idx`` or rocAL's ``tar2idx`` wrote: a title, then a line for each sample."""
    with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
        version, _, count = file.readline(100).strip().partition(" ")
        if version not in _INDEX_ENTRY or not count.isdigit():
            raise ValueError(f"{owner}: {path} must start with v1.1 or v1.2 and a count, as wds2idx writes; check it")
        lines = [line for line in map(str.strip, file) if line]
    remedy = "make the index again, or leave index_paths out"
    if len(lines) != int(count):
        raise ValueError(f"{owner}: {path} should have {count} samples, and has {len(lines)}; {remedy}")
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
            if sampled and _size(archive.read(max(member.offset - _BLOCK, 0), _BLOCK)) != member.size:
                raise ValueError(f"{owner}: {path} is not the index of {archive.path}; {remedy}")
            yield member
