"""The steps of making one array's result, a part at a time. A step may run twice, and on any worker."""

import contextlib
import itertools
import math
import os
import secrets
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from arraykit.cli.inputs import blocks
from arraykit.cli.prep import value_checks
from arraykit.cli.prep.blockwise import surveys
from arraykit.cli.prep.blockwise.plan import ArrayPlan, Staging
from arraykit.cli.prep.blockwise.resizing import converted, reshaped
from arraykit.cli.prep.result_files import NpyStore, Storing, ZarrStore, copy_to_disk
from arraykit.cli.stats.stats_file import Figures
from arraykit.errors import SampleError
from arraykit.formats.arrays import ArrayFile
from arraykit.formats.arrays.base import Box, LoadedArray
from arraykit.kernels.elements import FLOAT32
from arraykit.kernels.slabs import Scaling
from arraykit.locks import cached_property
from arraykit.memory import outputs
from arraykit.ops.normalization import normalize_into

CHANGED = "it changed while it was being read; run again"


class ResultSpec(NamedTuple):
    """All that a worker must be sent to make a part of a result."""

    plan: ArrayPlan
    source: str
    key: Hashable
    """What the result is called."""
    storing: Storing
    path: str
    """Where the result is put together. Its temporary files start with the same path."""

    def store(self) -> NpyStore | ZarrStore:
        plan, version = self.plan, self.storing.zarr_version
        shape = plan.ordered(plan.grid.shape)
        if not version:
            return NpyStore(self.path, shape, plan.dtype, plan.grid.fortran_order)
        return ZarrStore(
            self.path, shape, plan.dtype, plan.ordered(plan.grid.block), version, bool(plan.flags.samples),
            plan.roles.letters and "".join(plan.ordered(plan.roles.letters)), plan.affine,
        )  # fmt: skip

    def unpacked(self) -> NpyStore:
        """The copy of a source that is staged on disk."""
        plan = self.plan
        return NpyStore(f"{self.path}.source", plan.source_shape, plan.source_dtype, plan.grid.fortran_order)


class ResultBuilder:
    """Makes one result: call ``begin``, ``survey`` for each part if the plan needs it, ``write`` for each, and ``end``.

    A bad file raises ``SampleError`` or ``ValueError``, and a result that cannot be written ``OSError``.
    """

    def __init__(self, spec: ResultSpec, array: ArrayFile | None = None) -> None:
        """A builder that is given the open ``array`` does all the steps itself, and keeps what a later one needs."""
        self._spec, self._plan, self._array = spec, spec.plan, array
        self._method = method if isinstance(method := spec.plan.flags.normalize, str) else ""
        self._has_samples = bool(spec.plan.flags.samples)
        is_small = math.prod(spec.plan.grid.shape) * spec.plan.source_dtype.itemsize <= blocks.WHOLE_BYTES
        self._kept: list[np.ndarray] | None = [] if array and is_small else None
        """The surveyed blocks, if they are few enough not to be read again."""

    def _opened(self) -> ArrayFile:
        array = self._array or self._plan.flags.opening.array_at(self._spec.source)
        if not array or (array.shape, array.dtype) != (self._plan.source_shape, self._plan.source_dtype):
            raise SampleError(self._spec.source, CHANGED)
        return array

    @cached_property
    def _source(self) -> ArrayFile:
        if self._plan.staging is Staging.DISK:
            return self._spec.unpacked().opened()
        with self._opened() as array:
            if self._plan.staging is Staging.FILE:
                return array
            loaded = LoadedArray(array.origin, array.read())
            loaded.chunks = None
            return loaded

    def _samples(self, box: Box) -> slice:
        return box[0] if self._has_samples else slice(0, 1)

    def _pieces_of(self, values: np.ndarray) -> np.ndarray:
        return surveys.pieces_of(self._method, values, len(values) if self._has_samples else 1)

    def begin(self, _: int) -> None:
        """Unpack the source to disk if the plan says so, and refuse labels that would be interpolated."""
        if self._plan.staging is Staging.DISK:
            copy_to_disk(self._opened(), self._spec.unpacked())
        value_checks.refuse_blocks_of_labels(self._source, self._plan.roles.channel, self._plan.flags)

    def _surveyed(self, box: Box) -> np.ndarray:
        values = reshaped(self._source, self._plan, box)
        if self._kept is not None:
            self._kept.append(values)
        return self._pieces_of(values)

    def survey(self, part: int) -> list[tuple[slice, np.ndarray]]:
        """The ranges of samples that the part has values of, each with its survey."""
        return [
            (samples, surveys.merged(self._method, np.concatenate([self._surveyed(box) for box in boxes], axis=1)))
            for samples, boxes in itertools.groupby(self._plan.grid.boxes(part), self._samples)
        ]

    @cached_property
    def _given_figures(self) -> np.ndarray:
        figures = self._plan.flags.normalize
        assert isinstance(figures, Figures)
        return np.reshape([figures.mean, figures.std], (2, *self._plan.figures_shape))

    def _normalized(self, values: np.ndarray, box: Box, figures: np.ndarray | None) -> np.ndarray:
        out = outputs.empty(values.shape, np.promote_types(self._plan.dtype, FLOAT32), "cpu")
        if not self._method:
            sides = zip(box, self._plan.figures_shape, strict=True)
            mean, std = self._given_figures[:, *(each if side > 1 else slice(None) for each, side in sides)]
            normalize_into(out, values, (), mean, std, Scaling(1.0, 0.0, 0.0))
        elif figures is None:  # the block has whole samples
            own = surveys.figures_of(self._method, surveys.merged(self._method, self._pieces_of(values)))
            surveys.normalize_by(self._method, own, values, out)
        else:
            surveys.normalize_by(self._method, figures[:, self._samples(box)], values, out)
        return out

    def write(self, part: int, figures: np.ndarray | None) -> np.ndarray | None:
        """Write a part's blocks, and return its ``value_checks.extremes``.

        ``figures`` are what ``surveys.figures_of`` gave, if there was a survey.
        """
        plan, store, extremes = self._plan, self._spec.store(), None
        for box in plan.grid.boxes(part):
            values = self._kept.pop(0) if self._kept else reshaped(self._source, plan, box)
            if plan.flags.normalize:
                values = self._normalized(values, box, figures)
            extremes = value_checks.extremes(values, plan.dtype, extremes)
            store.write(plan.ordered(box), converted(values, plan.dtype).transpose(plan.order))
        return extremes

    def end(self, _: int) -> str:
        """Pack the result if it is to be sparse, and return the path of the finished file."""
        spec, store = self._spec, self._spec.store()
        if spec.storing.format != "sparse":
            return spec.path
        assert isinstance(store, NpyStore)
        spec.storing.write_whole(path := f"{spec.path}.{secrets.token_hex(6)}", spec.key, store.mapped())
        return path


def remove_leftovers(spec: ResultSpec, result: str | None) -> None:
    """Remove a result's temporary files, other than ``result``, so that they do not pile up during a run."""
    paths = [spec.path, *[spec.unpacked().path] * (spec.plan.staging is Staging.DISK)]
    for path in paths:
        if path != result:
            with contextlib.suppress(OSError):
                os.unlink(path)
