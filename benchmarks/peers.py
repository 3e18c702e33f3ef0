"""Running a peer on a batch that is one array."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from benchmarks.harness import THREADS

threads = ThreadPoolExecutor(THREADS)


def with_dali(batch: np.ndarray, layout: str, operator: Callable[[Any, Any], Any]) -> Callable[[], Any]:
    """Its input is fed without a copy. It does not run ahead, into another contender's turn."""
    from nvidia import dali

    with dali.Pipeline(
        len(batch), THREADS, device_id=None, exec_async=False, exec_pipelined=False, prefetch_queue_depth=1
    ) as pipe:
        pipe.set_outputs(operator(dali, dali.fn.external_source(lambda: batch, no_copy=True, layout=layout)))
    pipe.build()
    return lambda: pipe.run()[0]


def with_opencv(batch: np.ndarray, function: Callable[[Any, Any], Any]) -> Callable[[], np.ndarray]:
    """``function(image, dst)`` into a buffer that it keeps. Each thread takes whole images, which is OpenCV's best."""
    import cv2

    cv2.setNumThreads(1)
    first = function(batch[0], None)
    out = np.empty((len(batch), *first.shape), first.dtype)

    def part(start: int) -> None:
        for image, dst in zip(batch[start::THREADS], out[start::THREADS], strict=True):
            function(image, dst)

    def run() -> np.ndarray:
        list(threads.map(part, range(THREADS)))
        return out

    return run
