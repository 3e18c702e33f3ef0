"""The node that calls the user's own function on each sample."""

from collections.abc import Callable
from typing import Any

import numpy as np

from arraykit.columns import ARRAY, PATH, Table
from arraykit.device import on_host
from arraykit.errors import SampleError
from arraykit.fields import OPEN_RATE, SAMPLES, Field, Kind, Takes
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import argument, declare
from arraykit.ops.core.geometry import Motion
from arraykit.ops.core.operands import operand
from arraykit.ops.passes.images import Axes, clip_field, is_clip
from arraykit.pipeline.engine.host_steps import HostNode, Upstream, host_feed
from arraykit.pipeline.engine.program import OUTPUTS, HostProgram
from arraykit.sources.contracts import Choice, Feed, first_usable
from arraykit.types import Layout


@declare("python_function")
class PythonFunction(HostNode):
    function: str = argument(checks.TEXT)
    """The function's name among the graph's callables."""
    output_layout: Layout | None = argument(checks.optional(checks.choice(Layout)), None)

    def takes(self) -> Takes:
        expected = "a decoded image or array, and then any more of them, labels or parameters"
        return Takes((SAMPLES,), expected, more=SAMPLES | {Kind.LABEL, Kind.NUMBER})

    def callable_name(self) -> str:
        return self.function

    def is_random(self) -> bool:
        """Nothing is known of the function, so it counts as random."""
        return True

    def motion(self) -> Motion:
        """Where boxes follow the function, a result of another size is an error."""
        return Motion.SAME

    def field_of(self, source: Field, dtype: np.dtype, shape: tuple[int, ...]) -> Field:
        """The field of results of that dtype, of which one has that shape."""
        layout = source.layout if len(shape) == len(source.shape) else Layout.NONE
        layout = layout if self.output_layout is None else self.output_layout
        field = Field(dtype, layout, shape, source.kind if dtype == source.dtype else Kind.ARRAY)
        if is_clip(source) and len(shape) == 4 and layout in (Layout.NHWC, Layout.NCHW):
            return clip_field(field._replace(shape=shape[1:]), shape[0])
        return field

    def feed(self, upstream: Upstream) -> Feed:
        """The function is called once here, to learn the dtype and rank of its results."""
        source = upstream.field
        call = _Calling(self.function, upstream.callables[self.function], upstream.compute)

        def result_of(index: int) -> np.ndarray:
            result = call(upstream.choice_of(index))
            if result.errors:
                raise result.errors[0]
            return result[ARRAY][0]

        call.model = array = first_usable(result_of, len(upstream.listing.names))
        field = self.field_of(source, array.dtype, array.shape)
        if source.sample_rate is not None:  # a function that changes the length may have resampled the audio
            field = field._replace(sample_rate=source.sample_rate if call.has_kept_shape else OPEN_RATE)
        if upstream.has_boxes:
            call.sides = Axes.of(source).sides, Axes.of(field).sides
        return host_feed(call, field)


def called(name: str, function: Callable[..., Any], inputs: list[Any], subject: str, note: str) -> np.ndarray:
    """Returns a copy of the function's result. An exception gets notes that name ``subject``, and then ``note``."""
    try:
        returned = function(*inputs)
    except SampleError:
        raise
    except Exception as error:
        error.add_note(f"in python_function {name!r}, for {subject}")
        error.add_note(note)
        if isinstance(error, StopIteration):  # which would pass for the end of the epoch
            raise RuntimeError(f"python_function: {name} raised StopIteration") from error
        raise
    # A copy, since it may hand out one buffer each time.
    array = np.array(on_host(operand(returned))) if not isinstance(returned, tuple | None) else None
    if array is None or array.dtype.kind not in "biufcV":
        raise TypeError(f"python_function: {name} must return one array of numbers, got {returned!r:.200}")
    return array


class _Calling:
    """Calls the user's function on each chosen sample, and checks the results."""

    def __init__(self, name: str, function: Callable[..., Any], before: HostProgram) -> None:
        self._name = name
        self._function = function
        self._before = before
        self.model: np.ndarray | None = None
        """The first result, whose dtype and rank all others must have."""
        self.has_kept_shape = False
        """Whether the first result has the shape of its input."""
        self.sides: tuple[slice, slice] | None = None
        """The axes of height and width in the input and in the result, if boxes need those to stay the same."""

    def _result(self, path: str, inputs: list[Any]) -> np.ndarray:
        copies = [each.copy() for each in inputs]  # it may change or keep them, and they are views of a whole batch
        note = f"It got one sample, of shape {inputs[0].shape}. With batch_processing=True it gets a whole batch."
        array = called(self._name, self._function, copies, path, note)
        if self.model is None:
            self.has_kept_shape = array.shape == inputs[0].shape
        if self.model is not None and (array.dtype, array.ndim) != (self.model.dtype, self.model.ndim):
            raise TypeError(
                f"python_function: {self._name} must always return one dtype and rank. It gave {self.model.dtype} of "
                f"shape {self.model.shape} first, and {array.dtype} of shape {array.shape} for {path}"
            )
        if self.sides and inputs[0].shape[self.sides[0]] != array.shape[self.sides[1]]:
            raise ValueError(
                f"python_function: boxes cannot follow {self._name}, which must keep an image's height and width. It "
                f"made shape {array.shape} of {inputs[0].shape} for {path}"
            )
        return array

    def __call__(self, choice: Choice) -> Table:
        table = self._before(choice)
        arrays = table.add(ARRAY)

        def call(row: int) -> None:
            arrays[row] = self._result(table[PATH][row], table[OUTPUTS][row])

        table.each_row(call).kernel(0, table.count)
        return table
