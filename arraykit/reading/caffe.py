"""The LMDB databases of Caffe, whose values are ``Datum`` messages, and of Caffe2, whose are ``TensorProtos``."""

import functools
import io
import math
from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from arraykit.errors import SampleError, blaming
from arraykit.formats import bare_pixels, signatures
from arraykit.ops.boxes.annotator import Annotator, Style
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import Declaration, argument, declare
from arraykit.reading.archives import RecordReader
from arraykit.reading.lmdb_files import open_databases
from arraykit.reading.messages import WireField, message_classes
from arraykit.reading.records import ParsedRecord, RecordBoxes
from arraykit.sources.contracts import Index

_MESSAGES = {
    "Datum": [
        WireField("channels", 1, "int32"), WireField("height", 2, "int32"), WireField("width", 3, "int32"),
        WireField("data", 4, "bytes"), WireField("label", 5, "int32"),
        WireField("float_data", 6, "float", is_repeated=True), WireField("encoded", 7, "bool"),
    ],
    # These four come from the fork of Caffe that trains SSD.
    "AnnotatedDatum": [WireField("datum", 1, "Datum"), WireField("groups", 3, "AnnotationGroup", is_repeated=True)],
    "AnnotationGroup": [WireField("label", 1, "int32"), WireField("annotations", 2, "Annotation", is_repeated=True)],
    "Annotation": [WireField("bbox", 2, "NormalizedBBox")],
    "NormalizedBBox": [
        WireField("xmin", 1, "float"), WireField("ymin", 2, "float"), WireField("xmax", 3, "float"),
        WireField("ymax", 4, "float"), WireField("label", 5, "int32"), WireField("difficult", 6, "bool"),
    ],
    "TensorProtos": [WireField("protos", 1, "TensorProto", is_repeated=True)],
    "TensorProto": [
        WireField("dims", 1, "int64", is_repeated=True), WireField("data_type", 2, "int32"),
        WireField("float_data", 3, "float", is_repeated=True), WireField("int32_data", 4, "int32", is_repeated=True),
        WireField("byte_data", 5, "bytes"), WireField("string_data", 6, "bytes", is_repeated=True),
        WireField("double_data", 9, "double", is_repeated=True), WireField("int64_data", 10, "int64", is_repeated=True),
    ],
}  # fmt: skip

# For each of Caffe2's numeric data types: its dtype, and the field that holds its values. Unset, the type is float.
_TENSOR_TYPES = {
    0: ("float32", "float_data"), 1: ("float32", "float_data"), 2: ("int32", "int32_data"), 3: ("uint8", "byte_data"),
    5: ("bool", "int32_data"), 6: ("uint8", "int32_data"), 7: ("int8", "int32_data"), 8: ("uint16", "int32_data"),
    9: ("int16", "int32_data"), 10: ("int64", "int64_data"), 12: ("float16", "int32_data"),
    13: ("float64", "double_data"),
}  # fmt: skip
_LARGEST_SHARE = 2  # a box may jut out, but none in pixels is as small


@functools.cache
def _classes() -> dict[str, Any]:
    return message_classes(_MESSAGES)


def _shaped(path: str, values: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    if min(shape) < 0 or math.prod(shape) != values.size:
        raise SampleError(path, f"it claims the shape {tuple(shape)}, but has {values.size:,} values")
    return values.reshape(shape)


def _from_sizes(boxes: np.ndarray) -> np.ndarray:
    """The corners of boxes that are given as left, top, width and height."""
    return np.concatenate([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], axis=1)


class _DatabaseReader(RecordReader):
    bbox: bool = argument(checks.FLAG, False)
    raw: str = argument(checks.one_of("bgr", "rgb", "array"), "bgr")
    """What a record that is not encoded holds: pixels in that order of colours, or an array of any kind."""

    def validate(self) -> None:
        if self.bbox and self.raw == "array":
            raise ValueError(f'{self.name}: boxes need images, so with bbox=True raw must be "bgr" or "rgb"')

    def gives_boxes(self) -> bool:
        return self.bbox

    def annotator(self, steps: Sequence[Declaration], outputs: Container[str]) -> Annotator:
        return Annotator(Style(checks_labels=True), steps, outputs)

    def open(self) -> Index:
        return open_databases(self).index(self, self.parse)

    def parse(self, path: str, data: bytes) -> ParsedRecord:
        raise NotImplementedError

    def file_of(self, path: str, values: np.ndarray, is_planar: bool) -> bytes:
        """The values of a record that is not encoded, as a file that a decoder takes."""
        if self.raw == "array":
            np.save(file := io.BytesIO(), values)
            return file.getvalue()
        pixels = np.atleast_3d(np.moveaxis(values, 0, -1) if is_planar else values)
        if values.dtype != np.uint8 or values.ndim not in (2, 3) or pixels.shape[2] not in (1, 3) or not values.size:
            raise SampleError(
                path,
                f"it holds {values.dtype} of shape {values.shape}, and an image is uint8 with one or three channels. "
                'To get its values, give the reader raw="array" and use fn.decoders.numpy',
            )
        return bare_pixels.as_file(pixels[..., ::-1] if self.raw == "bgr" else pixels)


def _annotated_boxes(path: str, groups: Sequence[Any]) -> RecordBoxes:
    """SSD's converter writes corners as shares, and a label for each group.

    rocAL's databases have a label in each box, and left, top, width and height in pixels.
    """
    found = [(group, annotation.bbox) for group in groups for annotation in group.annotations]
    numbers = np.array([(box.xmin, box.ymin, box.xmax, box.ymax) for _, box in found], np.float64).reshape(-1, 4)
    labels = np.array([box.label if box.HasField("label") else group.label for group, box in found], np.int64)
    difficult = np.array([box.difficult for _, box in found], bool)
    if not (farthest := np.abs(numbers).max(initial=0)) > _LARGEST_SHARE:
        return RecordBoxes(numbers, labels, are_shares=True, crowds=difficult)
    if not all(box.HasField("label") for _, box in found):
        raise SampleError(path, f"its boxes must be shares of the image's sides, got a side at {farthest:g}")
    return RecordBoxes(_from_sizes(numbers), labels, are_shares=False, crowds=difficult)


@declare("readers.caffe")
class CaffeReader(_DatabaseReader):
    def parse(self, path: str, data: bytes) -> ParsedRecord:
        annotated, problem = None, "it is not a Datum with data. Caffe2's databases need fn.readers.caffe2"
        with blaming(path, problem):
            datum = _classes()["Datum"].FromString(data)
            if not (datum.HasField("data") or datum.float_data):
                annotated = _classes()["AnnotatedDatum"].FromString(data)
                datum = annotated.datum
        content, floats = datum.data, datum.float_data
        if not (content or floats):
            raise SampleError(path, problem)
        if self.bbox and annotated is None:
            raise SampleError(path, "it is a plain Datum, which has no boxes; leave out bbox=True")
        shape = datum.channels, datum.height, datum.width
        lacks_flag = math.prod(shape) != len(content) and signatures.recognised(content)  # some writers leave it unset
        is_encoded = content and (datum.encoded or lacks_flag)
        # Beside an image, the floats are commonly further targets.
        components = {"float_data": np.array(floats, np.float32)} if content and floats else {}
        if not is_encoded:
            values = np.frombuffer(content, np.uint8) if content else np.array(floats, np.float32)
            content = self.file_of(path, _shaped(path, values, shape), is_planar=True)
        boxes = _annotated_boxes(path, annotated.groups) if self.bbox and annotated else None
        return ParsedRecord(content, datum.label, components=components, boxes=boxes)


def _values_of(path: str, tensor: Any) -> np.ndarray:
    """A numeric ``TensorProto`` as an array. Without dims it has one axis."""
    if tensor.data_type not in _TENSOR_TYPES:
        raise SampleError(path, f"a tensor has Caffe2's data type {tensor.data_type}, where numbers are needed")
    dtype, field = _TENSOR_TYPES[tensor.data_type]
    if field == "byte_data":
        values = np.frombuffer(tensor.byte_data, np.uint8)
    elif dtype == "float16":  # stored as its bits
        values = np.array(tensor.int32_data, np.int32).astype(np.uint16).view(np.float16)
    else:
        values = np.array(getattr(tensor, field)).astype(dtype)
    return _shaped(path, values, tensor.dims) if tensor.dims else values


def _target_of(path: str, tensor: Any) -> Any:
    """One integer or float, an array of several, or a list of byte strings."""
    if tensor.string_data:
        return list(tensor.string_data)
    values = _values_of(path, tensor)
    if values.size != 1:
        return values
    return values.ravel()[0] if values.dtype.kind == "f" else int(values.item())


def _tensor_boxes(path: str, labels: Any, boxes: Any) -> RecordBoxes:
    """Caffe2 writes top, left, height and width as the tensor's values. rocAL has left, top, width, height as dims."""
    if boxes.float_data or boxes.double_data or boxes.int64_data or boxes.byte_data or boxes.string_data:
        raise SampleError(path, f"its boxes must be int32, got Caffe2's data type {boxes.data_type}")
    is_empty = not (boxes.int32_data or labels.int32_data or labels.float_data)
    numbers = np.array([] if is_empty else boxes.int32_data or boxes.dims, np.float64)
    classes = np.array(labels.int32_data if numbers.size else [], np.int64)
    if numbers.size != 4 * classes.size:
        raise SampleError(
            path, f"each box needs 4 numbers and an int32 label, got {numbers.size} numbers and {classes.size} labels"
        )
    rows = numbers.reshape(-1, 4)
    return RecordBoxes(_from_sizes(rows[:, [1, 0, 3, 2]] if boxes.int32_data else rows), classes, are_shares=False)


@declare("readers.caffe2")
class Caffe2Reader(_DatabaseReader):
    def parse(self, path: str, data: bytes) -> ParsedRecord:
        problem = "it is not a TensorProtos of Caffe2's. Caffe's databases need fn.readers.caffe"
        with blaming(path, problem):
            tensors = _classes()["TensorProtos"].FromString(data).protos
        if not tensors:
            raise SampleError(path, problem)
        if self.bbox and len(tensors) < 3:
            raise SampleError(path, f"it has {len(tensors)} tensors, and boxes are the third; leave out bbox=True")
        further = range(3 if self.bbox else 2, len(tensors))
        return ParsedRecord(
            file=self._file(path, tensors[0]),
            label=_target_of(path, tensors[1]) if len(tensors) > 1 and not self.bbox else -1,
            components={str(place): _target_of(path, tensors[place]) for place in further},
            boxes=_tensor_boxes(path, tensors[1], tensors[2]) if self.bbox else None,
        )

    def _file(self, path: str, tensor: Any) -> bytes:
        if len(tensor.string_data) > 1:
            raise SampleError(path, f"it has {len(tensor.string_data)} images, and a sample has one")
        if tensor.string_data:
            return tensor.string_data[0]
        content = tensor.byte_data
        is_raw = len(tensor.dims) > 1 and math.prod(tensor.dims) == len(content)
        if content and not is_raw and signatures.recognised(content):  # as rocAL's databases have it
            return content
        values = _values_of(path, tensor)
        return self.file_of(path, values, is_planar=values.ndim == 3 and values.shape[2] not in (1, 3))
