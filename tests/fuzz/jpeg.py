"""What the fuzzer starts from, how it changes a file, and what must hold for every input.

Any kernel may decline. If not, the probe must read what the Python parser reads, and the decoder must give Pillow's
pixels. A record of the restart index must change nothing, and must come out of a damaged store as it went in.
"""

import collections
import io
import itertools
import os
import random
import re
import warnings
import zlib

import numpy as np
from PIL import Image

from arraykit.formats import jpeg_header
from arraykit.kernels.cpu.jpeg import store
from arraykit.kernels.cpu.jpeg.decode import decode_windows
from arraykit.kernels.cpu.jpeg.header import TABLES_BYTES
from arraykit.kernels.cpu.jpeg.indexing import index_rows
from arraykit.kernels.cpu.jpeg.probe import BASELINE, HEADER, PROGRESSIVE, probe_jpegs
from arraykit.kernels.cpu.jpeg.record import ENTRIES, TAIL_BYTES
from arraykit.kernels.cpu.jpeg.scan import MANY_BYTES
from tests.fuzz.instrumented import lend, take_back

KERNELS = probe_jpegs, decode_windows, index_rows

WORDS = [
    bytes([0xFF, code]) for code in (0, 1, 0xC0, 0xC1, 0xC2, 0xC4, *range(0xD0, 0xDE), 0xE0, 0xE1, 0xEE, 0xFE, 0xFF)
]
"""Byte strings that the fuzzer inserts."""

outcomes = collections.Counter()

_MOST_PIXELS = 1 << 18  # of an image that Pillow is asked for; the kernel's bounds are checked at any size
_MOST_SIDE = 100  # of a window
_RECORD_ROOM = 1024
_STORE_FILES = os.memfd_create("table"), os.memfd_create("records")
_TRAILER = bytes(MANY_BYTES + 1)  # makes a file long enough for the tables that skip several symbols at once


def _encode(image, **options):
    image.save(data := io.BytesIO(), "JPEG", **options)
    return data.getvalue()


def _segment(marker, content):
    return bytes([0xFF, marker]) + (len(content) + 2).to_bytes(2) + content


def _seeds():
    """Small files of every sampling, with and without restart markers, standard tables and metadata."""
    rng = np.random.default_rng(0)
    noise = Image.fromarray(rng.integers(256, size=(19, 21, 3), dtype=np.uint8))
    smooth = noise.crop((0, 0, 4, 3)).resize((53, 37), Image.Resampling.BICUBIC)
    kinds = itertools.product(((noise, 100), (noise, 10), (smooth, 75)), ("4:4:4", "4:2:2", "4:2:0", "L"), (0, 2))
    for number, ((image, quality), sampling, restarts) in enumerate(kinds):
        image, options = (image.convert("L"), {}) if sampling == "L" else (image, {"subsampling": sampling})
        yield (data := _encode(image, quality=quality, optimize=number % 3, restart_marker_blocks=restarts, **options))
        if sampling == "4:2:2":  # Pillow cannot write 4:4:0, but with its sides swapped this has as many blocks
            at = data.index(b"\xff\xc0") + 5
            yield data[:at] + data[at + 2 : at + 4] + data[at : at + 2] + b"\3\1\x12" + data[at + 7 :]
    wide = smooth.resize((140, 17))  # its rows have two segments
    yield from (_encode(wide, quality=30, optimize=True, subsampling=0, restart_marker_blocks=n) for n in (0, 7))
    yield _encode(wide, quality=30, optimize=True, subsampling=2)
    data = _encode(smooth.resize((32, 16)), optimize=True, subsampling=2)
    yield data.replace(b"\3\1\x22", b"\3\1\x41")  # 4:1:1, which gets a record but is decoded only on a GPU
    tiny = smooth.resize((9, 8))
    yield _encode(tiny.resize((4, 3)), optimize=True)
    yield _encode(tiny, progressive=True)
    yield _encode(tiny, keep_rgb=True, optimize=True)
    yield _encode(tiny, optimize=True, comment="text", xmp=b'<a tiff:Orientation="6"/>')
    for endian in "<>":
        exif = Image.Exif()
        exif.endian = endian
        exif.update({0x0100: 9, 0x0112: 6})
        yield (data := _encode(tiny, optimize=True, exif=exif))
    yield data.replace(b"\1\x12\0\3\0\0\0\1\0\6\0\0", b"\1\x12\0\4\0\0\0\1\0\0\0\6")  # as 32 bits
    yield _encode(tiny, optimize=True, exif=exif, xmp=b"<tiff:Orientation>3")
    head, *tables = (data := _encode(tiny))[: (scan := data.index(b"\xff\xda"))].split(b"\xff\xc4")
    yield head + _segment(0xC4, b"".join(table[2:] for table in tables)) + data[scan:]  # as cameras store them
    data = _encode(tiny, optimize=True)
    yield from (data[:3], data[:30], data[:-1], data[:-2] + b"\xff\0\xff\xd9")
    yield data[:2] + _segment(0xEE, b"Adobe\0\x64\0\0\0\0\1") + data[20:]  # in place of JFIF's segment


SEEDS = list(_seeds())


def mutate(data, most_bytes, seed, mutate_bytes):
    """Applies libFuzzer's `mutate_bytes` to the file, or to one piece of it.

    Nearly every blind change is declined at once, and so are most files of the corpus. To get to the pixels, many
    changes start from a seed, and keep the markers and lengths true.
    """
    rng, segments, at = random.Random(seed), [], 2
    if rng.random() < 0.3:
        data = rng.choice(SEEDS)
    while at + 4 <= len(data) and data[at] == 0xFF and data[at + 1] not in (0, *range(0xD0, 0xDA)):
        segments.append((at, at := at + 2 + int.from_bytes(data[at + 2 : at + 4])))
    way = rng.choice(("file", "segment", "values", "cut", "scan")) if segments else "file"
    if way == "file":
        return mutate_bytes(data, most_bytes)
    if way == "scan":
        pieces = re.split(rb"(\xff[^\0])", data[at:])  # data and markers by turns
        index = rng.randrange(0, max(len(pieces) - 1, 1), 2)
        plain = pieces[index].replace(b"\xff\0", b"\xff") or b"\0"
        changed = mutate_bytes(plain, len(plain) + 50) + rng.randbytes(rng.choice((0, 50)))
        pieces[index] = changed.replace(b"\xff", b"\xff\0")
        return (data[:at] + b"".join(pieces))[:most_bytes]
    start, stop = rng.choice(segments)
    content = data[start + 4 : stop] or b"\0"
    if way == "values":
        first = rng.randrange(len(content))
        values = mutate_bytes(old := content[first : first + rng.choice((1, 2, 64))], len(old))
        content = content[:first] + values + content[first + len(values) :]
    elif way == "cut":
        content = content[: rng.randrange(len(content))]
    else:
        content = mutate_bytes(content, len(content) + 300)
    kept = data[start:stop] if rng.random() < 0.1 else b""  # which makes this a second definition
    return (data[:start] + kept + _segment(data[start + 1], content) + data[stop:])[:most_bytes]


def _check_probe(data):
    header, declined = np.zeros(1, HEADER), np.full(1, 2, np.uint8)
    take_back()
    file = np.array([lend(np.frombuffer(data, np.uint8)), len(data)])
    probe_jpegs()(lend(file), lend(header), lend(declined), 0, 1, _MOST_PIXELS)
    if declined[0] == 1:
        return
    height, width, turns, kind = header[0].tolist()
    assert turns[0] == 1 and kind in (BASELINE, PROGRESSIVE) and 0 < height * width <= _MOST_PIXELS
    probed = jpeg_header.JpegHeader(height, width, 8, kind == PROGRESSIVE, *turns[1:].tolist())
    assert probed == (parsed := jpeg_header.parse(data)), f"the probe read {probed}, and the parser {parsed}"
    outcomes["headers equal to the parser's"] += 1


def _record(data, tables, handle):
    """None if the file can have none."""
    record = np.zeros(_RECORD_ROOM, np.uint8)
    take_back()
    file, row = np.array([lend(np.frombuffer(data, np.uint8)), len(data)]), np.array([lend(record), record.size, -1])
    index_rows()(lend(file), lend(row), 0, 1, lend(handle), lend(tables))
    return record[: row[2]] if row[2] else None


def _check_store(data, record, tables, rng):
    """The record is stored, and then asked for twice from a store of which one file is damaged."""
    handle = np.zeros(store.HANDLE_WORDS, np.int64)
    handle[[store.TABLE, store.RECORDS, store.LEVELS, store.LIMIT]] = *_STORE_FILES, 2, rng.choice((100, 9999))
    for descriptor in _STORE_FILES:
        os.ftruncate(descriptor, 0)
        os.lseek(descriptor, 0, os.SEEK_SET)
    assert np.array_equal(_record(data, tables, handle), record)
    size = os.fstat(descriptor := rng.choice(_STORE_FILES)).st_size
    first = rng.choice((0, max(size - 8, 0), rng.randrange(size + 1)))
    os.pwrite(descriptor, rng.randbytes(rng.choice((1, 4, size))), first)
    for _ in range(2):
        assert np.array_equal(_record(data, tables, handle), record), "a damaged store gave another record"


def _decoded(data, window, tables, bgr, record=None, is_known=False):
    """With a ``record``, it decodes from that or notes its entries there."""
    result, record = np.zeros((*window[2:], 3), np.uint8), np.zeros(0, np.uint8) if record is None else record
    take_back()
    file, sizes = (lend(np.frombuffer(data, np.uint8)), len(data)), (record.size, 0) if is_known else (0, record.size)
    request = np.array([*file, *window, lend(result), -1, lend(record), *sizes, -1])
    decode_windows()(lend(request), 1, lend(tables), bgr)
    assert request[7] in (0, 1)
    return result[..., :: -1 if bgr else 1] if request[7] else None


def _check_index(data, window, result, tables, rng):
    """``result`` is the window without a record, or None."""
    record = _record(data, tables, np.zeros(store.HANDLE_WORDS, np.int64))
    if record is None and result is None:
        return
    notes = np.zeros(_RECORD_ROOM if record is None else record.size, np.uint8)
    assert np.array_equal(_decoded(data, window, tables, False, notes), result), "noting changed the result"
    if record is None:
        return
    entries = record[ENTRIES:-TAIL_BYTES].view(np.int64)
    assert result is None or notes[ENTRIES:-TAIL_BYTES].tobytes() == entries.tobytes(), "the kernels' records differ"
    assert np.array_equal(_decoded(data, window, tables, False, record, True), result), "a record changed the result"
    outcomes["records that change nothing"] += 1
    if rng.random() < 0.2:
        _check_store(data, record, tables, rng)
    entries[rng.randrange(len(entries))] ^= 1 << rng.randrange(rng.choice((10, 63)))
    _decoded(data, window, tables, False, record, True)  # a forged one need only stay within the buffers


def _pillows(data):
    """None for an image that is too large to compare."""
    with warnings.catch_warnings(action="ignore"):
        try:
            image = Image.open(io.BytesIO(data), formats=["JPEG"])
        except Image.DecompressionBombError:
            return None
        except OSError:  # Pillow's Python trips over some damaged metadata, so its libjpeg is asked directly
            height, width = _sides(data)
            if height * width > _MOST_PIXELS:
                return None
            return np.asarray(Image.frombytes("RGB", (width, height), data, "jpeg", "RGB", ""))
    return np.asarray(image.convert("RGB")) if image.height * image.width <= _MOST_PIXELS else None


def _sides(data):
    header = jpeg_header.parse(data + b"\xff\xd9")
    return (header.height, header.width) if header and header.height and header.width else (8, 8)


def _windows(rng, height, width):
    """The whole of a small image; then any window, which now and then lies beyond the image."""
    yield 0, 0, min(height, _MOST_SIDE), min(width, _MOST_SIDE)
    (top, bottom), (left, right) = (sorted(rng.sample(range(side + 1), 2)) for side in (height, width))
    excess = rng.choices((0, 1), (30, 1), k=2)
    yield top, left, min(bottom - top, _MOST_SIDE) + excess[0], min(right - left, _MOST_SIDE) + excess[1]


def check(data):
    """Every choice follows from `data`, so a failure repeats from that file alone."""
    _check_probe(data)
    rng = random.Random(zlib.crc32(data))
    if rng.random() < 0.25:
        data += _TRAILER
    tables = np.zeros(TABLES_BYTES, np.uint8)
    results = {window: _decoded(data, window, tables, rng.random() < 0.5) for window in _windows(rng, *_sides(data))}
    _check_index(data, *rng.choice(list(results.items())), tables, rng)
    results = {window: result for window, result in results.items() if result is not None}
    if not results or (expected := _pillows(data)) is None:
        outcomes["images too large to compare" if results else "images declined"] += 1
        return
    for (top, left, height, width), result in results.items():
        assert np.array_equal(result, expected[top : top + height, left : left + width]), (
            f"the {width} x {height} pixels at left {left} and top {top} are not Pillow's"
        )
    outcomes["images equal to Pillow's"] += 1
