"""Numba CUDA kernels, launched through CuPy. Each module is imported at its first use, since that loads both."""

import importlib.util
from typing import TYPE_CHECKING

__all__ = [
    "audio",
    "blur",
    "compression",
    "convert",
    "effects",
    "jpeg",
    "noise",
    "normalize",
    "percentiles",
    "ranks",
    "resample",
    "sparse",
    "surveys",
    "views",
    "volumes",
    "whitening",
]

if TYPE_CHECKING:
    from arraykit.kernels.cuda import (
        audio,
        blur,
        compression,
        convert,
        effects,
        jpeg,
        noise,
        normalize,
        percentiles,
        ranks,
        resample,
        sparse,
        surveys,
        views,
        volumes,
        whitening,
    )
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if importlib.util.find_spec("numba_cuda") is None:
            raise ImportError(
                "arraykit's CUDA kernels need numba-cuda, which is not installed: install arraykit's cuda13 extra, or "
                "cuda12 for a driver older than 580"
            )
        return importlib.import_module(f"{__name__}.{name}")
