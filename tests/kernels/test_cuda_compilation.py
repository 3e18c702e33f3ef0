"""Every CUDA kernel becomes machine code, which needs NVIDIA's compilers but no device."""

import importlib
import pkgutil
import re

import numpy as np
import pytest

import arraykit.kernels.cuda
from arraykit.kernels import audio, compression, spectra, volumes
from arraykit.kernels.effects import elements, mixing, overlays, tones, warps, weather
from arraykit.kernels.frames import Effect
from tests.processes import run_python

cuda = pytest.importorskip("numba_cuda") and importlib.import_module("numba.cuda")
pytest.importorskip("cupy")

# Between them, the variants of a kernel have every dtype and channel count.
IMAGES = [
    ("uint8", "float32", 3), ("uint8", "float16", 3), ("uint16", "bfloat16", 1), ("float32", "uint8", 4),
    ("float16", "int16", 2), ("float64", "float64", 4),
]  # fmt: skip
EFFECTS = [
    value
    for family in (compression, mixing, overlays, tones, warps, weather)
    for value in vars(family).values()
    if isinstance(value, Effect)
]
SIZES = [(1,), (2,), (4,), (8,), (16,)]
VARIANTS = {
    "audio.audio_tiles": [(routine,) for routine in (spectra.SPECTRA, audio.RESAMPLE, audio.PEAK)],
    "convert.convert": IMAGES,
    "resample.resample": [(*variant, 0) for variant in IMAGES] + [("uint8", "float32", 3, extras) for extras in (1, 2)],
    "effects.paint": [(effect, "uint8", 3) for effect in EFFECTS]
    + [(warps.WARP, "float16", 4), (elements.COMBINE, "uint8", 1), (elements.SHOT_NOISE, "uint8", 1)],
    "surveys.sum_rows": [(effect, "uint8", 3) for effect in EFFECTS if effect.summand],
    "surveys.average": [()],
    "surveys.count_levels": [(3,)],
    "surveys.tabulate": [(3,)],
    "surveys.tabulate_deep": [("float32", 3)],
    "compression.quantize": [("uint8", 3)],
    "whitening.multiply": [()],
    "blur.blur": [("uint8", 3), ("float32", 4), ("float64", 4)],
    "ranks.rank_filter": [("uint8",), ("float32",)],
    "checksums.checksums": [()],
    "jpeg.decode_blocks": [()],
    "jpeg.write_pixels": [("RGB",)],
    "noise.add_noise": [("float32",)],
    "percentiles.select": [("float32",), ("float64",)],
    "percentiles.extremes": [("float32",)],
    "volumes.filter_volume": [(volumes.LINEAR, "float32"), (volumes.NEAREST, "uint8"), (volumes.BLUR, "float32")],
    "views.move": [(1,), (16,)],
    "normalize.normalize": [
        ("float32", "float32"),
        ("uint8", "float32"),
        ("uint8", "float16"),
        ("bfloat16", "int8"),
        ("int64", "uint32"),
    ],
    "sparse.mark_tiles": [*SIZES, (2, True)],
    "sparse.scan_counts": [()],
    "sparse.pack_tiles": SIZES,
    "sparse.unpack_tiles": SIZES,
    "sparse.scatter_values": SIZES,
}

FLOAT64_PRODUCTS = {"audio.audio_tiles": 2, "normalize.normalize": 1, "percentiles.select": 4}


def module(name):
    return importlib.import_module(f"arraykit.kernels.cuda.{name}")


def test_no_kernel_is_left_out():
    names = [found.name for found in pkgutil.iter_modules(arraykit.kernels.cuda.__path__)]
    kernel_type = module("compile").Kernel
    assert {
        f"{name}.{key}" for name in names for key, value in vars(module(name)).items() if isinstance(value, kernel_type)
    } == set(VARIANTS)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "variant"),
    [(name, v) for name in VARIANTS for v in VARIANTS[name]],
    ids=lambda each: "-".join(map(str, each)) if isinstance(each, tuple) else each,
)
def test_compiles_for_turing_and_hopper_within_its_registers(name, variant):
    from cuda.core import Linker, LinkerOptions, ObjectCode

    kernel = getattr(module(name.partition(".")[0]), name.partition(".")[2])
    variant = [np.dtype(part) if isinstance(part, str) and part.islower() else part for part in variant]
    function, signature = kernel.source(*variant)
    registers = module("compile").registers_of(function)
    ptx, _ = cuda.compile(function, signature, device=False, abi="numba", cc=(7, 5))
    wide = any(isinstance(part, np.dtype) and part.itemsize >= 4 and part != "float32" for part in variant)
    # The one use of float64 with other dtypes is for a few numbers: normalize's tables, and a percentile's place.
    # Resampling audio also finds each value's place in float64, once for all its taps.
    assert wide or len(re.findall(r"\b(mul|fma|div)\.\S*f64", ptx)) <= FLOAT64_PRODUCTS.get(name, 0)
    for architecture in ("sm_75", "sm_90"):
        options = LinkerOptions(
            arch=architecture,
            ptxas_options=["-v"],
            verbose=True,
            no_cache=True,
            max_register_count=registers,
        )
        linker = Linker(ObjectCode.from_ptx(ptx.encode()), options=options)
        assert bytes(linker.link("cubin").code).startswith(b"\x7fELF")
        log = linker.get_info_log()
        assert int(re.search(r"[Uu]sed (\d+) registers", log)[1]) <= registers
        in_memory = "spill" if name == "compression.quantize" else "stack frame|spill"  # whose block is a local array
        assert wide or set(re.findall(rf"(\d+) bytes (?:{in_memory})", log)) == {"0"}


@pytest.mark.slow
def test_threads_that_compile_at_once(cupy, tmp_path):
    """They run no kernel of CuPy's: NVRTC 13.0 fails if two threads are the first to use it."""
    code = """
        from concurrent.futures import ThreadPoolExecutor
        import cupy, arraykit as ak

        def flipped(dtype):
            return ak.ops.apply("flip", cupy.asarray([[0, 1, 2]], dtype), axes=0).tolist()

        assert list(ThreadPoolExecutor(2).map(flipped, ["u1", "f4"])) == [[[2, 1, 0]]] * 2
    """
    run_python(code, NUMBA_CACHE_DIR=str(tmp_path))
