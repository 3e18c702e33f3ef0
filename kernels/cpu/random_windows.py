"""Windows of a random area and shape, as ``RandomResizedCrop`` draws them."""

import math

import numpy as np
from numba import float64, int64, uint64

from arraykit.kernels.cpu.addresses import getter, setter
from arraykit.kernels.cpu.compile import Kernel, brief_kernel, inline

ROW = np.dtype(
    [
        ("stream", np.uint64),  # the sample's hash, from which its draws follow
        ("height", np.float64),
        ("width", np.float64),
        ("least_area", np.float64),  # as shares of the image's
        ("most_area", np.float64),
        ("narrowest", np.float64),  # width over height
        ("widest", np.float64),
    ]
)

_ROW_BYTES = ROW.itemsize
_get_bits, _get, _put = getter("uint64"), getter("float64"), setter("int64")


@inline
def _uniform(stream: int, number: int) -> float:
    """Returns column ``number`` of what ``ops.core.randomness.uniforms`` gives for that hash."""
    x = stream + uint64(number + 1) * uint64(0x9E3779B97F4A7C15)
    x = (x ^ x >> uint64(30)) * uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> uint64(27)) * uint64(0x94D049BB133111EB)
    return float64((x ^ x >> uint64(31)) >> uint64(11)) * 2.0**-53


@brief_kernel
def choose_windows() -> Kernel:
    def choose(rows: int, count: int, attempts: int, is_strict: int, windows: int) -> None:
        """Writes a top, left, height and width for each row. The corner takes two draws, and each attempt two more.

        With ``is_strict`` every window keeps to the ratios and the greatest area. Without, it is torchvision's.
        """
        for index in range(count):
            row = rows + _ROW_BYTES * index
            stream, height, width = _get_bits(row), _get(row + 8), _get(row + 16)
            least, most, narrowest, widest = _get(row + 24), _get(row + 32), _get(row + 40), _get(row + 48)
            down, across = _uniform(stream, 0), _uniform(stream, 1)
            for attempt in range(attempts):
                area = (least + (most - least) * _uniform(stream, 2 + 2 * attempt)) * height * width
                ratio = narrowest * math.exp(math.log(widest / narrowest) * _uniform(stream, 3 + 2 * attempt))
                tall = max(np.rint(math.sqrt(area / ratio)), 1.0)
                wide = max(np.rint(math.sqrt(area * ratio)), 1.0)
                # A single ratio can rarely be met by whole pixels.
                if (
                    tall <= height
                    and wide <= width
                    and (narrowest * tall <= wide <= widest * tall or narrowest == widest or not is_strict)
                ):
                    break
            else:  # the last resort is the largest window of an allowed ratio and area
                ratio = min(max(width / height, narrowest), widest)
                tallest = min(height, width / ratio)
                if is_strict:
                    tallest = min(tallest, math.sqrt(most * height * width / ratio))
                tall = min(max(np.rint(tallest), 1.0), height)
                wide = min(max(np.rint(tallest * ratio), 1.0), width)
                if not is_strict:  # in the middle, rounded down
                    down = ((height - tall) // 2 + 0.5) / (height - tall + 1)
                    across = ((width - wide) // 2 + 0.5) / (width - wide + 1)
            window = windows + 32 * index
            _put(window, int64(down * (height - tall + 1)))
            _put(window + 8, int64(across * (width - wide + 1)))
            _put(window + 16, int64(tall))
            _put(window + 24, int64(wide))

    return choose
