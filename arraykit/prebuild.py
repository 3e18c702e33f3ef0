"""Compiling the usual CPU code while a wheel is built, so that a first run need not wait for it.

The wheel's folder is a cache like the user's: processes that are told of another CPU and that folder fill it by
asking for each kernel. They run none, so the machine that builds need not have that CPU's instructions.
"""

import os
import platform
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from arraykit.kernels.cpu import (
    convert,
    effects,
    levels,
    loop,
    normalize,
    npy,
    random_windows,
    resample,
    rows,
    spans,
    sparse,
    views,
)
from arraykit.kernels.cpu.jpeg import decode, indexing, probe, staging
from arraykit.kernels.cpu.jpeg import rows as jpeg_rows
from arraykit.kernels.cpu.threads import available_cpus
from arraykit.kernels.effects.tones import COLOR_JITTER, POLICY_ROUND
from arraykit.stored_code import PREBUILT

_MOST_SHARES = 4


def usual_kernels() -> list[Callable[[], object]]:
    """Calls that each compile one kernel of the usual jobs: training on photos, ``prep``, and float32 arrays."""
    uint8, float32 = np.dtype(np.uint8), np.dtype(np.float32)
    return [
        decode.decode_windows, jpeg_rows.decode_rows, probe.probe_jpegs, indexing.index_rows, staging.stage_rows,
        spans.read_spans, loop.run_tasks, loop.clear_rows, random_windows.choose_windows, rows.call_rows,
        npy.probe_headers, npy.read_windows,
        partial(resample.resample, uint8, 3),
        partial(convert.convert, uint8, 3),
        partial(convert.convert, uint8, 1),
        partial(effects.tabulate, 3),
        *(partial(effects.average, effect, uint8, 3) for effect in (POLICY_ROUND, COLOR_JITTER)),
        *(partial(effects.paint, effect, uint8, 3) for effect in (POLICY_ROUND, COLOR_JITTER)),
        partial(normalize.measure_slabs, float32),
        partial(normalize.rescale_slabs, float32, float32),
        partial(sparse.list_indices, np.dtype(np.uint32)),
        *(partial(kernel, 4) for kernel in (sparse.mark, sparse.pack, sparse.unpack, views.move)),
    ]  # fmt: skip


def _run(code: str, level: str | None = None) -> None:
    environment = os.environ | {"NUMBA_CACHE_DIR": str(PREBUILT)}
    if level:
        environment |= {"NUMBA_CPU_NAME": level, "NUMBA_CPU_FEATURES": levels.features_of(level)}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)


def main() -> None:
    """Fills ``PREBUILT`` with the pool's core and, on x86-64, with the usual kernels for each level."""
    cpus = available_cpus()
    shares = min(max(cpus // len(levels.LEVELS), 1), _MOST_SHARES)
    jobs: list[tuple[str, str | None]] = [
        (f"from arraykit.prebuild import usual_kernels\nfor make in usual_kernels()[{share}::{shares}]: make()", level)
        for level in (levels.LEVELS if platform.machine() == "x86_64" else ())
        for share in range(shares)
    ]
    jobs.append(("from arraykit.memory.core import library; library.load()", None))
    with ThreadPoolExecutor(cpus) as threads:
        list(threads.map(lambda job: _run(*job), jobs))
    for file in PREBUILT.glob("**/*"):  # a cache's files are private, and these are for every user of the machine
        file.chmod(0o755 if file.is_dir() else 0o644)


if __name__ == "__main__":
    main()
