"""The methods that rocAL's ``Pipeline`` has. Each reads the current ``Batch``, or is another name for a feature."""

import os
from typing import Any

import numpy as np

from arraykit.device import on_host
from arraykit.memory.foreign import as_array
from arraykit.ops.core import checks
from arraykit.ops.core.operands import OnDevice
from arraykit.ops.mixing import OneHot
from arraykit.ops.passes.images import LAYOUT
from arraykit.pipeline.batch import Batch
from arraykit.pipeline.graph.nodes import Settings
from arraykit.pipeline.graph.parameters import ParameterHandle
from arraykit.pipeline.rocal.annotations import RocalAnnotations
from arraykit.pipeline.rocal.conversion import Ending, scaling_of
from arraykit.pipeline.rocal.tensor import Tensor, TensorList, fill
from arraykit.pipeline.run import Run
from arraykit.types import Layout, MemoryType, Status

_READERS = {
    "readers.file": "labelReader", "readers.numpy": "NumpyReader", "readers.coco": "COCOReader",
    "readers.webdataset": "WebDataset", "readers.cifar10": "Cifar10Reader", "readers.mxnet": "MXNETReader",
    "readers.tfrecord": "TFRecordReaderClassification", "readers.caffe": "CaffeReader",
    "readers.caffe2": "Caffe2Reader",
}  # fmt: skip
_READERS_OF_BOXES = {
    "readers.tfrecord": "TFRecordReaderDetection", "readers.caffe": "CaffeReaderDetection",
    "readers.caffe2": "Caffe2ReaderDetection",
}  # fmt: skip


def _constant(caller: str, param: Any, *, integer: bool) -> ParameterHandle:
    if not isinstance(param, ParameterHandle) or param.parameter.integer != integer:
        raise TypeError(f"{caller}: param must come from create_{'int' if integer else 'float'}_param, got {param!r}")
    return param


def _reader_name(reader: Any) -> str:
    if reader.name in _READERS_OF_BOXES and reader.gives_boxes():
        return _READERS_OF_BOXES[reader.name]
    return _READERS.get(reader.name, "ExternalSource")


def _one_hot_classes(run: Run) -> int | None:
    """The number of columns of the pipeline's one-hot labels, if it has any."""
    steps = (step for _, step, _ in run.graph.nodes if isinstance(step, OneHot))
    return next((step.num_classes or run.executor.classes for step in steps), None)


class RocalMethods(RocalAnnotations):
    """A base class of ``Pipeline``, which implements ``_built`` and ``_advance`` for it.

    The getters read the current batch, which is the latest that ``run``, ``rocal_run`` or iteration has given.
    """

    _settings: Settings
    _batch: Batch | None

    # Attributes that rocAL's programs read.
    _num_classes = property(lambda self: _one_hot_classes(self._built()))
    _one_hot_encoding = property(lambda self: self._num_classes is not None)
    _batch_size = property(lambda self: self._settings.batch_size)
    _device_id = property(lambda self: self._settings.device_id)
    _num_threads = property(lambda self: self._settings.num_threads)
    _rocal_cpu = property(lambda self: self.device == "cpu")
    _tensor_layout = property(lambda self: self._settings.tensor_layout)
    _tensor_dtype = property(lambda self: self._settings.tensor_dtype)
    _reverse_channels = property(lambda self: self._settings.reverse_channels)
    _multiplier = property(lambda self: scaling_of(self._settings)[0])
    _offset = property(lambda self: scaling_of(self._settings)[1])
    _seed = property(lambda self: self._settings.seed)
    _last_batch_policy = property(lambda self: self._built().graph.reader.last_batch_policy)
    _name: str | None = None  # an iterator that is modelled on rocAL's sets it to ``_reader``
    _reader = property(lambda self: _reader_name(self._built().graph.reader))

    @property
    def _output_memory_type(self) -> MemoryType:
        given = self._settings.output_memory_type
        if self._rocal_cpu and (given is None or not self._settings.rocal_cpu):
            return MemoryType.HOST_MEMORY
        return MemoryType.DEVICE_MEMORY if given is None else given

    def _built(self) -> Run:
        raise NotImplementedError

    def _advance(self, filler: bool | None = True, ending: Ending | None = None) -> Batch:
        raise NotImplementedError

    def _current(self) -> Batch:
        if self._batch is None:
            raise RuntimeError("Pipeline: there is no current batch; call run() or rocal_run() first")
        return self._batch

    def rocal_run(self) -> Status:
        """Moves to the next batch, which the getters then read.

        Returns:
            ``types.OK``, or ``types.RUNTIME_ERROR`` at the end of the epoch. Real errors are raised.

        Example:
            while pipe.rocal_run() == ak.types.OK:
                print(pipe.get_output_tensors()[0].dimensions(), pipe.get_image_labels())
        """
        if self.is_empty():
            return Status.RUNTIME_ERROR
        self._advance()
        return Status.OK

    def get_output_tensors(self) -> TensorList:
        """Returns a ``Tensor`` for each output of the current batch. Nothing is copied."""
        batch, plan = self._current(), self._built().plan
        layouts = (
            plan.values[output].field.layout if isinstance(output, int) else Layout.NONE for output in plan.outputs
        )
        return TensorList(map(Tensor, batch.outputs, batch.shapes, layouts))

    def get_remaining_images(self) -> int:
        """Returns how many samples are left in this epoch, counting the last batch as full."""
        return self._built().steps_left() * self._settings.batch_size

    def is_empty(self) -> int:
        """Returns 1 if this epoch has no batch left, and otherwise 0."""
        return int(not self._built().steps_left())

    def get_last_batch_padded_size(self) -> int:
        """Returns how many samples this shard lacks to fill the epoch's last batch."""
        return self._built().sampler.filler_count(self._built().position)

    def get_image_labels(self) -> np.ndarray:
        """Returns the current batch's labels as a NumPy array of int32.

        Raises:
            ValueError: If the labels are not integers that int32 can hold. ``Batch.labels`` has those.
        """
        labels = self._current().labels
        values = None if isinstance(labels, list) else on_host(labels)
        if values is None or values.dtype != np.int64 or (values.astype(np.int32) != values).any():
            raise ValueError(f"get_image_labels: int32 cannot hold {labels!r:.200}; a batch's labels has them")
        return values.astype(np.int32)

    def _base_names(self) -> list[bytes]:
        return [os.fsencode(os.path.basename(name)) for name in self._current().names]

    def get_image_name_length(self, array: np.ndarray) -> int:
        """Fills ``array`` with the length in bytes of each sample's base name, and returns their sum."""
        lengths = np.array([len(name) for name in self._base_names()])
        fill("get_image_name_length", array, lengths)
        return int(lengths.sum())

    def get_image_name(self, total: int) -> bytes:
        """Returns the first ``total`` bytes of the samples' base names, joined with no separator.

        ``get_image_name_length`` gives the lengths at which to cut them apart.
        """
        return b"".join(self._base_names())[:total]

    def get_img_sizes(self, array: np.ndarray) -> None:
        """Fills ``array`` with the width and height of each image file."""
        if (sizes := self._current().image_sizes) is None:
            raise RuntimeError("get_img_sizes: this pipeline decodes no images; a batch's shapes has the arrays' sizes")
        fill("get_img_sizes", array, sizes[:, ::-1])

    def get_roi_img_sizes(self, array: np.ndarray) -> None:
        """Fills ``array`` with the width and height of each image of the first output."""
        tensor = self.get_output_tensors()[0]
        tensor.copy_roi(regions := np.empty((tensor.batch_size(), 2 * tensor.roi_dims_size()), np.int32))
        fill("get_roi_img_sizes", array, regions[:, tensor.roi_dims_size() :])

    def copyToExternalTensor(
        self, array: Any, multiplier: Any, offset: Any, reverse_channels: bool, tensor_format: Any, tensor_dtype: Any,
        max_roi_height: int = 0, max_roi_width: int = 0,
    ) -> None:  # fmt: skip
        """Writes ``x * multiplier + offset`` of the current batch to ``array``.

        The pipeline must have one output, of uint8 images.

        Args:
            array: The array to write, on either device. It has the result's shape, or is flat and large enough.
            multiplier: One factor, or one for each channel.
            offset: One number to add, or one for each channel.
            reverse_channels: True reverses the order of the channels first.
            tensor_format: ``types.NCHW`` or ``types.NHWC``, for the result.
            tensor_dtype: The dtype of ``array``. Integers are rounded and clipped.
            max_roi_height: If it is not 0, only that many top rows of each image are written.
            max_roi_width: If it is not 0, only that many left columns are written.
        """
        name, tensors = "copyToExternalTensor", self.get_output_tensors()
        if len(tensors) != 1 or tensors[0].dtype() != "uint8" or tensors[0].layout() not in ("NHWC", "NCHW"):
            raise ValueError(f"{name}: the pipeline must have one output, of uint8 images, got {tensors}")
        out, dtype = as_array(array), checks.dtype(checks.DTYPES.values())(name, "tensor_dtype", tensor_dtype)
        if out.dtype != dtype:
            raise ValueError(f"{name}: array must be {dtype}, as tensor_dtype says, got {out.dtype}")
        images = tensors[0].dense() if tensors[0].layout() == "NHWC" else tensors[0].dense().transpose(0, 2, 3, 1)
        images = images[:, : max_roi_height or None, : max_roi_width or None, :: -1 if reverse_channels else 1]
        with OnDevice(images):
            result, channels = images.astype(np.float32), images.shape[-1]
            for channel, (factor, shift) in enumerate(
                zip(np.resize(multiplier, channels), np.resize(offset, channels), strict=True)
            ):
                result[..., channel] = result[..., channel] * float(factor) + float(shift)
            if dtype.kind != "f":
                result = result.round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
            planar = LAYOUT(name, "tensor_format", tensor_format) == Layout.NCHW
            fill(name, out, result.transpose(0, 3, 1, 2) if planar else result)

    @classmethod
    def create_int_param(cls, value: int = 1) -> ParameterHandle:
        """Makes an integer parameter that starts at ``value``, and can be changed between batches.

        Returns:
            The parameter, to give to operators in place of a number, and to ``update_int_param``.
        """
        return ParameterHandle.constant(value, integer=True)

    @classmethod
    def create_float_param(cls, value: float = 1.0) -> ParameterHandle:
        """Makes a float parameter that starts at ``value``, and can be changed between batches.

        Returns:
            The parameter, to give to operators in place of a number, and to ``update_float_param``.

        Example:
            gain = ak.Pipeline.create_float_param(1.0)
            with ak.Pipeline(batch_size=4) as pipe:
                pipe.set_outputs(fn.brightness(fn.decoders.image(fn.readers.file("photos")[0]), brightness=gain))
            pipe.update_float_param(0.8, gain)
        """
        return ParameterHandle.constant(value, integer=False)

    @classmethod
    def update_int_param(cls, value: int = 1, param: Any = 1) -> None:
        """Sets ``param``, from ``create_int_param``, to ``value`` from the next batch that is delivered."""
        _constant("update_int_param", param, integer=True).value = value

    @classmethod
    def update_float_param(cls, value: float = 1.0, param: Any = 1) -> None:
        """Sets ``param``, from ``create_float_param``, to ``value`` from the next batch that is delivered."""
        _constant("update_float_param", param, integer=False).value = value

    @classmethod
    def get_int_value(cls, param: Any) -> int:
        """Returns the present value of a parameter from ``create_int_param``."""
        return int(_constant("get_int_value", param, integer=True).value)

    @classmethod
    def get_float_value(cls, param: Any) -> float:
        """Returns the present value of a parameter from ``create_float_param``."""
        return _constant("get_float_value", param, integer=False).value
