"""What ``arraykit run`` does within each process of the program.

Nothing is imported, and the driver is not started, before the program does so itself. It may yet set variables such as
``CUDA_VISIBLE_DEVICES`` or ``OMP_NUM_THREADS``, or fork, and a helper process that uses no GPU pays nothing.
"""

import importlib
import json
import os
from typing import NamedTuple

from arraykit.imports import when_imported

VARIABLE = "ARRAYKIT_RUN"


class RunOptions(NamedTuple):
    """The flags of ``arraykit run``, which the environment variable ``VARIABLE`` holds as a JSON list."""

    limit: str | None
    spill: bool
    torch: bool
    folder: str | None
    """Where each process leaves the summary of its memory, if there is to be a report."""


def prepare() -> None:
    """Install the pool once the program imports CuPy or Numba's CUDA target, or with ``--torch``, torch."""
    if VARIABLE in os.environ:
        settings = RunOptions(*json.loads(os.environ[VARIABLE]))
        when_imported("cupy", lambda _: _serve_cupy(settings))
        when_imported("numba.cuda", lambda _: _load_cupy())
        if settings.torch:
            when_imported("torch", lambda _: _serve_torch())


def _load_cupy() -> None:
    importlib.import_module("cupy")


def _serve_cupy(settings: RunOptions) -> None:
    from arraykit.memory import defaults, limits

    pool = defaults.serve_cupy(None if settings.limit is None else limits.parse_limit(settings.limit), settings.spill)
    if settings.folder:
        from arraykit.memory.tracing.recorder import Recorder

        Recorder(pool, settings.folder).start()


def _serve_torch() -> None:
    _load_cupy()
    from arraykit.memory import defaults

    defaults.share_with_torch()
