"""The cache of JPEG files."""

import io
from collections.abc import Hashable
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from arraykit.cache.disk.hooked_cache import Hook, HookedCache
from arraykit.cache.tensors import Tensor, as_tensor, channels_first, dense_on
from arraykit.ops.core import checks

_WIDE_MODES = ("F", "I", "I;16")  # whose floats run from 0 to 255
_COLOR_SPACES = {"HSV": 3, "YCbCr": 3, "CMYK": 4}  # whose channels are not RGB's
_MODE = checks.one_of(None, "L", "LA", "RGB", "RGBA", *_WIDE_MODES, *_COLOR_SPACES)
_MODES_BY_CHANNELS = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_LONGEST_SIDE = 65500
_OVERSHOOT = 64  # levels beyond either end; sharp resampling filters stay within this


class JPGCache(HookedCache):
    """A lossy cache of images, as JPEG files of quality 75. It takes CHW or HW tensors, and Pillow images.

    Integers must run from 0 to 255, and floats from 0 to 1, or to 255 in the modes F and I. Values a little outside, as
    resampling leaves them, are clipped, and those further out are refused. ``load`` gives a float32 CHW NumPy array on
    the scale of floats.

    Args:
        cache_root: the folder.
        mode: the Pillow mode in which images are loaded, such as ``"RGB"`` or ``"L"``. None keeps the file's.
        before_put: a function that is applied to each value before it is stored.
        after_load: a function that is applied to each loaded array.

    Example::

        cache = ak.cache.JPGCache("thumbnails")
        cache.put("white", np.full((3, 32, 48), 255, "uint8"))
        assert cache.load("white").shape == (3, 32, 48) and cache.load("white").max() == 1
    """

    FILE_ENDING = ".jpg"

    def __init__(
        self, cache_root: Any, mode: str | None = "RGB", before_put: Hook = None, after_load: Hook = None
    ) -> None:
        self.mode = _MODE(self._name, "mode", mode)
        super().__init__(cache_root, before_put, after_load)

    def __repr__(self) -> str:
        return f"{self._name}(cache_root={self.cache_root!r}, mode={self.mode!r})"

    def _check(self, descriptor: Hashable, obj: Any) -> None:
        super()._check(descriptor, obj)
        if self.before_put is None and not isinstance(obj, Image.Image):
            self._tensor(obj)

    def _tensor(self, obj: Any) -> Tensor:
        tensor = as_tensor(self._name, obj)
        shape = (1, *tensor.shape) if len(tensor.shape) == 2 else tensor.shape
        channels = [_COLOR_SPACES[self.mode]] if self.mode in _COLOR_SPACES else list(_MODES_BY_CHANNELS)
        fits = len(shape) == 3 and shape[0] in channels and all(0 < side <= _LONGEST_SIDE for side in shape)
        if not fits or tensor.dtype.kind == "c":
            raise ValueError(
                f"{self._name}: obj must be a real image of shape (channels, height, width), with "
                f"{' or '.join(map(str, channels))} channels and sides from 1 to {_LONGEST_SIDE:,}, got {tensor.dtype} "
                f"of shape {tensor.shape}; move the channels first, or use a TensorFileCache"
            )
        return tensor

    def _image(self, obj: Any) -> Image.Image:
        planes = dense_on(self._tensor(obj), "cpu")
        if planes.dtype != np.uint8:
            unit = planes.dtype == bool or (planes.dtype.kind not in "iu" and self.mode not in _WIDE_MODES)
            levels = planes.astype(np.float32) * (255 if unit else 1)
            self._check_levels(levels, 1 if unit else 255)
            planes = np.rint(levels.clip(0, 255)).astype(np.uint8)
        bands = [Image.fromarray(plane) for plane in planes.reshape(-1, *planes.shape[-2:])]
        return Image.merge(self.mode if self.mode in _COLOR_SPACES else _MODES_BY_CHANNELS[len(bands)], bands)

    def _check_levels(self, levels: np.ndarray, white: int) -> None:
        """``levels`` are on the scale of 0 to 255, and ``white`` is the user's value for 255."""
        low, high = float(levels.min()), float(levels.max())
        if np.isnan(low):
            raise ValueError(f"{self._name}: obj must hold no NaN, which JPEG lacks; use a TensorFileCache")
        if low < -_OVERSHOOT or high > 255 + _OVERSHOOT:
            raise ValueError(
                f"{self._name}: obj's values must run from 0 to {white}, got {low * white / 255:.6g} to "
                f"{high * white / 255:.6g}; scale or clip them, or use a TensorFileCache"
            )

    def _save(self, file: BinaryIO, obj: Any) -> None:
        image = obj if isinstance(obj, Image.Image) else self._image(obj)
        if image.mode.startswith(_WIDE_MODES):
            self._check_levels(np.asarray(image), 255)
        image.convert("L" if Image.getmodebase(image.mode) == "L" else "RGB").save(file, "JPEG", quality=75)

    def _parse(self, content: bytes) -> np.ndarray:
        if not content.endswith(b"\xff\xd9"):  # programs often tell Pillow to take such files
            raise ValueError("it is cut short")
        with Image.open(io.BytesIO(content), formats=["JPEG"]) as image:
            if self.mode in _WIDE_MODES:
                return channels_first(image.convert("F"))
            return channels_first(image.convert(self.mode or image.mode))
