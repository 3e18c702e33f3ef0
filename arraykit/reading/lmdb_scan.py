"""A program that prints where the values of an LMDB file lie: ``python lmdb_scan.py FILE``.

It prints a line of offset, size and key for each value, in the order of the keys. If the file is damaged, it then
prints the cause to standard error, or is killed by a signal. It imports nothing of arraykit, so that it starts quickly.
"""

import ctypes
import os
import resource
import sys

_LEAST_ENTRY_BYTES = 8


def _address_of(view: memoryview) -> int:
    """Unlike ``from_buffer`` of ctypes, this takes memory that is read-only."""
    address, size = ctypes.c_void_p(), ctypes.c_ssize_t()
    ctypes.pythonapi.PyObject_AsReadBuffer(ctypes.py_object(view), ctypes.byref(address), ctypes.byref(size))
    return address.value or 0


def _start_of_file(address: int) -> int:
    """The address of the first byte of the file that is mapped at ``address``."""
    with open("/proc/self/maps", "rb") as maps:
        for span, _, offset, *_ in map(bytes.split, maps):
            first, end = (int(bound, 16) for bound in span.split(b"-"))
            if first <= address < end:
                return first - int(offset, 16)
    raise ValueError("a key lies outside the file")


def _shown(key: bytes) -> bytes:
    """A key as one line of text. One that is not text is given in hexadecimal."""
    text = key.rstrip(b"\0").decode(errors="surrogateescape")
    return (text if text.isprintable() and text else key.hex()).encode()


def scan(path: str) -> None:
    import lmdb

    file_size, out = os.path.getsize(path), sys.stdout.buffer
    with lmdb.open(path, subdir=False, readonly=True, lock=False) as database, database.begin(buffers=True) as snapshot:
        stated = database.stat()
        may_be_cut_off = file_size < (database.info()["last_pgno"] + 1) * stated["psize"]
        most = min(stated["entries"], file_size // _LEAST_ENTRY_BYTES)
        count = start = 0
        for count, (key, value) in enumerate(snapshot.cursor(), 1):
            start = start or _start_of_file(_address_of(key))
            offset = _address_of(value) - start
            if count > most or not 0 <= offset <= file_size - len(value):
                raise ValueError("a value lies outside the file" if count <= most else "it has more keys than it says")
            out.write(b"%d %d %s\n" % (offset, len(value), _shown(bytes(key))))
            if may_be_cut_off:  # the next step may kill the process
                out.flush()
        if count < stated["entries"]:
            raise ValueError(f"it says that it has {stated['entries']:,} keys")


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    scan(sys.argv[1])
