"""Reading from a file's descriptor, in a kernel."""

import os

from numba.core import types

OPEN_FLAGS = os.O_RDONLY | os.O_NONBLOCK | os.O_CLOEXEC
"""The flags for opening a file. They include ``O_NONBLOCK``, so that a named pipe cannot make the open hang."""

read_at = types.ExternalFunction("pread", types.int64(types.intc, types.int64, types.int64, types.int64))
