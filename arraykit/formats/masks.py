"""Decoding the indices of masks."""

from typing import Any

import numpy as np

from arraykit.columns import Table
from arraykit.errors import Failures, SampleError
from arraykit.fields import Field, Kind
from arraykit.formats import image_files, pillow
from arraykit.formats.conversion import Conversion
from arraykit.formats.decoders import TYPICAL_SIDE, Decoder, ImagePages
from arraykit.formats.image_files import ImageFile
from arraykit.formats.orientation import upright
from arraykit.formats.samples import Refusal
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import argument, declare
from arraykit.ops.core.samples import Placement, Room, Windows
from arraykit.sources.contracts import MakeLoading, load_rows
from arraykit.tasks import Task
from arraykit.types import Layout

_DTYPES = [np.dtype(name) for name in ("uint8", "uint16", "int16")]
_LEVELS = checks.many(checks.integer(0, 255))
_COLOURS = checks.Check("", lambda value: _LEVELS.convert(np.asarray(value))).where(
    "a list of (red, green, blue), each from 0 to 255", lambda levels: len(levels) % 3 == 0
)


@declare("decoders.mask")
class MaskDecoder(Decoder):
    dtype: np.dtype = argument(checks.dtype(_DTYPES), _DTYPES[0])
    colors: tuple[int, ...] = argument(_COLOURS, ())
    """Red, green and blue of each index in turn."""

    def validate(self) -> None:
        if len(self.colors) // 3 > np.iinfo(self.dtype).max + 1:
            raise ValueError(
                f'{self.name}: {self.dtype} cannot hold {len(self.colors) // 3} colors; pass dtype="uint16"'
            )

    def gives(self) -> Kind:
        return Kind.MASK

    def field(self, fed: Field | None) -> Field:
        return Field(self.dtype, Layout.NHWC, (TYPICAL_SIDE, TYPICAL_SIDE, 1), Kind.MASK)

    def loader(self, node_id: int, *, whole: bool, stream: Any) -> MakeLoading:
        return lambda table, keys: _MaskLoading(table, self)


def _packed(colours: np.ndarray) -> np.ndarray:
    return colours[..., 0].astype(np.int32) << 16 | colours[..., 1].astype(np.int32) << 8 | colours[..., 2]


def _by_colour(file: ImageFile, colours: np.ndarray) -> np.ndarray:
    pixels = _packed(image_files.decode(file, (0, 0, file.height, file.width), "RGB", Conversion(refuses=())))
    order = np.argsort(known := _packed(colours), kind="stable")
    indices = order[known.searchsorted(pixels, sorter=order).clip(max=len(known) - 1)]
    if (unknown := pixels[known[indices] != pixels]).size:
        raise SampleError(
            file.path, f"it has the colour {tuple(int(unknown[0]).to_bytes(3))}, which is not among colors"
        )
    return indices[..., None]


def _stored_indices(file: ImageFile, refuses_bands: bool) -> np.ndarray:
    """Returns the mask's indices, of shape (height, width, 1), in the file's own dtype."""
    header = file.header
    samples = image_files.samples_of(file)
    values = samples.values
    opaque = samples.opaque_bands()
    indices = values[..., opaque[0] : opaque[0] + 1]
    if samples.colours not in ("L", "P", "RGB") or values.dtype.kind == "c":
        raise Refusal(f"its pixels are {samples.colours} {values.dtype}, not indices; save it as a palette or grey PNG")
    if len(opaque) > 1 and (values[..., opaque[1:]] != indices).any():
        if samples.colours == "RGB":
            raise Refusal("its pixels are colours, not indices; give decoders.mask the colors of its classes")
        raise Refusal(f"it has {len(opaque)} bands that differ, and a mask has one; read it with fn.readers.array")
    if refuses_bands and samples.alpha and np.ptp(values[..., samples.alpha[0]]) and not np.ptp(indices):
        raise Refusal("its shapes are only in its alpha band; save that band as a grey PNG")
    if header and header.format == "AVIF" and pillow.is_deep_avif(file.data):
        raise Refusal("it is an AVIF of over 8 bits, whose indices cannot be read exactly; save it as a PNG")
    if header and header.format == "GIF":
        if header.page and samples.colours == "RGB":
            raise Refusal("the later frames of a GIF have no indices; give decoders.mask the colors of its classes")
        # GIF has no grey mode. Writers store a grey image as a palette of the levels that it uses, renumbered.
        if samples.palette is not None and not np.ptp(samples.palette[: int(indices.max()) + 1], axis=1).any():
            return samples.palette[:, 0][indices]
    return indices


def _indices(file: ImageFile, decoder: MaskDecoder) -> np.ndarray:
    if decoder.colors:
        return _by_colour(file, np.reshape(decoder.colors, (-1, 3)))
    with image_files.decoding(file.path):
        indices = _stored_indices(file, "bands" in decoder.refuses)
    if np.can_cast(indices.dtype, decoder.dtype):
        return indices
    if indices.dtype.kind == "f" and (indices != np.rint(indices)).any():
        raise SampleError(file.path, "its values are not all whole numbers, so they are no indices")
    low, high = indices.min().item(), indices.max().item()
    fitting = [dtype for dtype in _DTYPES if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max]
    if decoder.dtype not in fitting:
        remedy = f'pass dtype="{fitting[0]}"' if fitting else "read it with fn.readers.array"
        reach = low if low < np.iinfo(decoder.dtype).min else high
        raise SampleError(file.path, f"its values reach {reach}, which {decoder.dtype} cannot hold; {remedy}")
    return indices


class _MaskLoading:
    sizes: np.ndarray | None = None
    on_gpu = False

    def __init__(self, table: Table, decoder: MaskDecoder) -> None:
        self._decoder = decoder
        self._pages = ImagePages(table, decoder)
        self.encoded_bytes: np.ndarray | None = self._pages.sides.prod(axis=1)
        self.shapes = np.pad(self._pages.sides, [(0, 0), (0, 1)], constant_values=1)
        self._corners = np.zeros_like(self.shapes)

    def narrow(self, windows: Windows) -> Windows:
        self._corners, self.shapes, _ = windows
        return Windows.unflipped(self._corners, self.shapes)

    def tasks(self, placement: Placement, target: Room, failures: Failures) -> list[Task]:
        return [load_rows(self._load, placement, target, failures)]

    def _load(self, row: int, out: np.ndarray) -> None:
        whole = upright(_indices(self._pages.file_at(row), self._decoder), self._pages.turns[row])
        top, left, _ = self._corners[row]
        out[...] = whole[top : top + out.shape[0], left : left + out.shape[1]]
