"""Zarr 2 and 3, by zarr. Of an OME-Zarr pyramid, the array is its full resolution."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from arraykit.files import paths
from arraykit.formats.arrays.base import (
    ArrayFile,
    MemberError,
    Origin,
    box_at,
    chosen_member,
    reading,
    require_sane_chunk,
)
from arraykit.formats.libraries import library, optional_library
from arraykit.formats.samples import Refusal

METADATA = "zarr.json", ".zarray", ".zgroup"

_UNREADABLE = "it cannot be read as Zarr"
_MOST_WIDENING = 16  # how many times larger filters may make a chunk before it is compressed


def is_zarr(path: str) -> bool:
    return any(paths.is_file(f"{path}/{name}") for name in METADATA)


def _root(path: str) -> Any:
    zarr = optional_library("zarr", "zarr", "Reading Zarr")
    store = library("arraykit.formats.arrays.zarr_store").FolderStore(path)
    with reading(path, _UNREADABLE):
        return _naming_codecs(lambda: zarr.open(store, mode="r"))


def _naming_codecs(opening: Callable[[], Any]) -> Any:
    """Calls ``opening()``, and turns the error for an unknown codec, which varies by version, into a ``Refusal``."""
    try:
        return opening()
    except (ValueError, KeyError) as error:
        if "codec" not in f"{type(error).__name__} {error}".lower():
            raise
        raise Refusal(
            f"its codec is missing ({error}); install the package that has it, and import that if it must register it"
        ) from None


def _arrays(root: Any) -> dict[str, Any]:
    kind = library("zarr").Array
    return {name: each for name, each in sorted(root.members(max_depth=None)) if isinstance(each, kind)}


def _pyramid(root: Any) -> dict[str, Any]:
    """OME-Zarr's description of a group that is one image, or else an empty dict."""
    attributes = root.attrs.asdict()
    pyramids = attributes.get("ome", attributes).get("multiscales")
    return pyramids[0] if isinstance(pyramids, list) and len(pyramids) == 1 else {}


def zarr_members(origin: Origin) -> list[str]:
    if isinstance(root := _root(origin.path), library("zarr").Array):
        return []
    with reading(origin.path, _UNREADABLE):
        return list(_arrays(root))


def _guarded(array: Any) -> Any:
    require_sane_chunk(array.chunks, array.dtype)
    if array.dtype.kind in "biufc":
        array.store.most_bytes = _MOST_WIDENING * math.prod(array.chunks) * array.dtype.itemsize + 1024
        if array.compressors and not array.shards:
            first = array.compressors[-1]
            name = getattr(first, "codec_id", None) or first.to_dict()["name"]
            array.store.codec = name.removeprefix("numcodecs.")
    return array


def array_at(path: str, key: str) -> tuple[Any, str]:
    """The ``zarr.Array`` of that name or, without a name, the only one; and its axes' letters, if it has them."""
    found = _root(path)
    kind = library("zarr").Array
    if key and isinstance(found, kind):
        raise MemberError(path, f"it is one array, so it has no array {key!r}; leave the key out")
    with reading(path, _UNREADABLE):
        root = found
        names = list[str]()
        if key:
            found = _naming_codecs(lambda: root.get(key, root))
        if not isinstance(found, kind) and (not key or found is not root) and (pyramid := _pyramid(found)):
            names = [each["name"] if isinstance(each, dict) else each for each in pyramid.get("axes", "tczyx")]
            found = found[pyramid["datasets"][0]["path"]]
        if not isinstance(found, kind):
            arrays = _naming_codecs(lambda: _arrays(root))
            found = arrays[chosen_member(path, key, list(arrays))]
        names = names or getattr(found.metadata, "dimension_names", None) or []
        axes = "".join(str(name).upper() for name in names)
        return _guarded(found), axes if len(axes) == found.ndim and set(axes) <= set("TCZYX") else ""


class ZarrArray(ArrayFile):
    def __init__(self, origin: Origin, key: str) -> None:
        self._array, self.axes = array_at(origin.path, key)
        super().__init__(origin, self._array.shape, self._array.dtype, self._array.chunks)

    def fill(self, corner: tuple[int, ...], out: np.ndarray) -> None:
        if not out.ndim:
            out[...] = self._array[...]
            return
        target = library("zarr.core.buffer").default_buffer_prototype().nd_buffer.from_numpy_array(out)
        try:
            self._array.get_basic_selection(box_at(corner, out.shape), out=target)
        except MemoryError:  # the window and a sound chunk have their room already
            raise Refusal("one of its chunks is damaged: it claims more bytes than there is memory") from None
