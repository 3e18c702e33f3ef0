"""The node of ``fn.cache``, with a store that stops growing when room runs out, and a feed that fills it."""

import functools
import hashlib
import logging
import os
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from arraykit.cache import TensorDictCache, TensorFileCache
from arraykit.cache.allowances import Allowance, DiskAllowance, MemoryAllowance
from arraykit.cache.folder import FULL
from arraykit.cache.tensors import in_stored_form
from arraykit.columns import ANNOTATIONS, ARRAY, NAME, PATH, Table
from arraykit.errors import SampleError
from arraykit.fields import Field
from arraykit.formats import image_columns
from arraykit.formats.decoders import Decoder, ImageDecoder
from arraykit.memory.limits import parse_limit
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import Bearing, Declaration, argument, declare
from arraykit.ops.core.geometry import Motion
from arraykit.ops.passes.images import Axes
from arraykit.pipeline.engine.host_steps import HostNode, Upstream, host_feed
from arraykit.pipeline.engine.program import OUTPUTS, filling, opened
from arraykit.pipeline.engine.scheduler import run_now
from arraykit.pipeline.graph.nodes import Node
from arraykit.pipeline.saving import checkpoints
from arraykit.reading.external import ExternalReader
from arraykit.sources.contracts import Choice, Feed, Index
from arraykit.types import Layout, OutOfBounds

_log = logging.getLogger("arraykit.cache")

_ENTRY_BYTES = 1024  # what an entry takes besides its values: a key and Python's objects, or a file's header


class SampleStore:
    """Arrays in memory, or in ``directory``. Without ``max_bytes``, an allowance bounds it.

    A lack of memory or of disk space is never an error: the sample is not kept, and is computed again next time.
    """

    def __init__(self, max_bytes: int | str | None, directory: str | None = None, sparse: bool | str = False) -> None:
        self._sparse = sparse
        self._place = repr(directory) if directory else "memory"
        self._has_warned = False
        self._cache: TensorDictCache | TensorFileCache
        self._allowance = Allowance()
        if directory is None:
            self._cache = TensorDictCache(sparse, thread_safe=False, max_bytes=max_bytes)
            if max_bytes is None:
                self._allowance = MemoryAllowance()
            return
        try:
            self._cache = TensorFileCache(os.path.expanduser(directory), sparse=sparse, max_bytes=max_bytes)
        except OSError as error:
            if error.errno not in FULL:
                raise
            self._warn(error.strerror)
            self._cache = TensorDictCache(thread_safe=False, max_bytes=0)
        else:
            if max_bytes is None:
                self._allowance = DiskAllowance(self._cache.cache_root)

    def borrow(self, key: Hashable) -> np.ndarray | None:
        return self._cache.borrow(key)

    def put(self, key: Hashable, array: np.ndarray) -> None:
        try:
            tensor = in_stored_form(array, self._sparse)
            if self._allowance.take(tensor.nbytes + _ENTRY_BYTES):
                self._cache.put(key, tensor)
            else:
                self._warn("it has reached its default bound, which max_bytes replaces")
        except (OSError, MemoryError) as error:
            if isinstance(error, OSError) and error.errno not in FULL:
                raise
            self._allowance.refused()
            self._warn(getattr(error, "strerror", "there is not enough memory"))

    def _warn(self, reason: str | None) -> None:
        if not self._has_warned:
            self._has_warned = True
            _log.warning("fn.cache in %s is full, so further samples are computed each time: %s", self._place, reason)


def digests_of(steps: Sequence[Node]) -> tuple[str, str]:
    """Returns the digest that stands for ``steps`` in a key, and the digest of their lenient kind.

    A lenient decoder flattens deep samples, drops pages, ignores a JPEG's XMP and misreads some rare files. A lenient
    crop shrinks to fit its image. Entries that lenient steps stored are still used, but only where both kinds give the
    same result.
    """
    lenient = checkpoints.describe_steps(steps)
    decoders = "".join(f"\n{step.refuses} {step.jpeg_xmp}" for _, step, _ in steps if isinstance(step, Decoder))
    crops = "".join(f"\nstep {place} must fit" for place, node in enumerate(steps) if _must_fit(node.declaration))
    return _digest(lenient + decoders + crops), _digest(lenient)


def stamp_of(steps: Sequence[Node]) -> str:
    """Returns the digest that stands for ``steps`` in the ledger of ``prep``."""
    decoders = [step for _, step, _ in steps if isinstance(step, Decoder)]
    strict = "".join(f"\n{step.refuses} {step.jpeg_xmp}" for step in decoders if step.refuses or step.jpeg_xmp)
    trims = any(vars(step).get("out_of_bounds_policy") == OutOfBounds.TRIMTOSHAPE for _, step, _ in steps)
    return _digest(checkpoints.describe_steps(steps) + strict + "\ntrims" * trims)


def _must_fit(step: Any) -> bool:
    """Whether ``step`` is a crop that refuses too small an image, which ``describe_steps`` does not tell."""
    return "out_of_bounds_policy" in step.immaterial(Bearing.ERRORS)


def _has_whole_crops(steps: Sequence[Node], field: Field, array: np.ndarray) -> bool:
    """Whether a stored result shows that no crop had to shrink. Only a crop that is the last step leaves a trace."""
    last: Any = steps[-1].declaration
    if any(_must_fit(node.declaration) for node in steps[:-1]):
        return False
    if not _must_fit(last):
        return True
    return all(
        wanted in (0, side) for wanted, side in zip(last.sides(), array.shape[Axes.of(field).sides], strict=True)
    )


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _is_decoded_alike(data: Index, index: int) -> bool:
    if data.field:  # its samples need no decoder
        return True
    table = Table(1)
    run_now(filling([table], [*data.take(table, np.array([index])), *image_columns.probe(table)]))
    if table.errors:
        return False
    sample = image_columns.file_at(table, 0)
    if (header := sample.header) is None:
        return sample.turns[1] == sample.turns[2]
    is_simple = header.is_plain and header.bits == 8 and header.orientation == 1 and not header.has_pages
    return is_simple and header.format in ("PNG", "WEBP", "BMP")


class Caching:
    """Takes the chosen samples from ``store``, and has ``before`` compute those that are missing.

    A sample's key is its identity in each index of ``data``, and then ``digest``, which stands for the earlier steps.
    ``lenient_digest`` is the second result of ``digests_of``. An entry under that digest is used only if
    ``accepts(array)``, and if both kinds of decoder read its files alike.
    """

    def __init__(
        self,
        store: SampleStore,
        digest: str,
        data: list[Index],
        before: Callable[[Choice], Table],
        lenient_digest: str | None = None,
        accepts: Callable[[np.ndarray], bool] = lambda array: True,
    ) -> None:
        self._accepts = accepts
        self._lenient_digest = None if lenient_digest == digest else lenient_digest
        self._alike: set[int] = set()  # hashes of the keys whose files have been found to be decoded alike
        self._store = store
        self._digest = digest
        self._data = data
        self._before = before

    def _key(self, index: int) -> tuple[Any, ...] | None:
        try:
            return *(part for data in self._data for part in data.identify(index)), self._digest
        except (OSError, ValueError, SampleError):  # reading it will say what is wrong
            return None

    def _stored(self, index: int, key: tuple[Any, ...]) -> np.ndarray | None:
        array = self._store.borrow(key)
        if array is not None or self._lenient_digest is None:
            return array
        if (array := self._store.borrow((*key[:-1], self._lenient_digest))) is None:
            return None
        if hash(key) in self._alike or (
            self._accepts(array) and all(_is_decoded_alike(data, index) for data in self._data)
        ):
            self._alike.add(hash(key))
            return array
        return None

    def __call__(self, choice: Choice) -> Table:
        """A table with ``PATH`` and ``ARRAY``, and for the rows that were computed any ``ANNOTATIONS``."""
        indices = choice.indices.tolist()
        keys = [self._key(index) for index in indices]
        table = Table(len(indices))
        table.add(PATH, [key and key[0] for key in keys])
        arrays = table.add(ARRAY, [key and self._stored(index, key) for index, key in zip(indices, keys, strict=True)])
        if missing := [row for row, array in enumerate(arrays) if array is None]:
            results = self._before(choice.part(missing))
            table.put(missing, results, (PATH, *ANNOTATIONS))
            for place in results.good_rows():
                row = missing[place]
                arrays[row] = results[OUTPUTS][place][0]
                # If its file changed while it was read, the sample may be of either version, or of neither.
                if keys[row] and keys[row] == self._key(indices[row]):
                    self._store.put(keys[row], arrays[row])
        return table


def with_annotations(caching: Callable[[Choice], Table], reader: Feed, choice: Choice) -> Table:
    """Adds the annotations of cached rows, since a cache holds only arrays. Their records are read, not decoded."""
    table = caching(choice)
    names = table.add(NAME)
    if hits := [row for row in table.good_rows() if names[row] is None]:
        table.put(hits, opened(reader, choice.part(hits)), ANNOTATIONS)
    return table


def _limit(value: Any) -> int | str:
    size = parse_limit(value).size
    return value if isinstance(value, str) else checks.integer(0, 2**63 - 1).convert(size)


@declare("cache")
class CacheNode(HostNode):
    max_bytes: int | str | None = argument(
        checks.optional(checks.Check('a number of bytes, or a text such as "8GiB" or "50%"', _limit)), None
    )
    directory: str | None = argument(checks.optional(checks.PATH.where("a folder's path", bool)), None)
    sparse: bool | str = argument(checks.one_of(False, True, "smallest"), False)

    def check_after(self, earlier: Declaration) -> None:
        if isinstance(earlier, ExternalReader):
            raise ValueError(
                "cache: it cannot tell when a sample of external_source changes; cache in the source itself"
            )
        if earlier.may_change():
            raise ValueError(
                f"cache: it comes after {earlier.name}, whose result may be random or change between epochs, and would "
                "stay as it first was; put fn.cache before that step"
            )
        super().check_after(earlier)

    def motion(self) -> Motion:
        return Motion.SAME

    def known_fed(self, inputs: Sequence[Field | None]) -> Field | None:
        return inputs[0]

    def feed(self, upstream: Upstream) -> Feed:
        store = SampleStore(self.max_bytes, self.directory, self.sparse)
        digest, lenient_digest = digests_of(upstream.steps)
        lenient = lenient_digest if self.directory else None
        accepts = functools.partial(_has_whole_crops, upstream.steps, upstream.field)
        caching: Callable[[Choice], Table] = Caching(store, digest, upstream.data, upstream.compute, lenient, accepts)
        if upstream.annotations:
            caching = functools.partial(with_annotations, caching, upstream.annotations)
        last = upstream.steps[-1].declaration
        whole = type(last) is ImageDecoder and upstream.field.layout == Layout.NHWC and not any(last.most_sides())
        return host_feed(caching, upstream.field, whole)
