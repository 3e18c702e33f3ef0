"""The folder of a file cache that was given none. It is that cache's alone, and is removed with it."""

import contextlib
import fcntl
import glob
import os
import secrets
import shutil
import weakref

_PREFIX = os.path.join(".cache", ".arraykit-private-")  # hidden, so that a cache of ".cache" passes over it


def private_folder(owner: object) -> str:
    """Make a new folder under ``.cache``, which lasts while ``owner`` lives in this process, and return its path.

    The folder is locked meanwhile. Such folders without a lock were left by killed processes, and are removed here.
    """
    for other in glob.glob(f"{_PREFIX}{'[0-9a-f]' * 16}"):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            stack.callback(os.close, descriptor := os.open(other, os.O_RDONLY | os.O_DIRECTORY))
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.listdir(descriptor):  # an empty one may be new, and about to be locked
                shutil.rmtree(other)
    os.makedirs(folder := os.path.abspath(_PREFIX + secrets.token_hex(8)))
    descriptor = os.open(folder, os.O_RDONLY)
    with contextlib.suppress(OSError):  # without locks, no folder is taken for a killed process's either
        fcntl.flock(descriptor, fcntl.LOCK_SH)
    weakref.finalize(owner, _remove, folder, descriptor, os.getpid())
    return folder


def _remove(folder: str, descriptor: int, pid: int) -> None:
    if os.getpid() == pid:
        shutil.rmtree(folder, ignore_errors=True)
    os.close(descriptor)
