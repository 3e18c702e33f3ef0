"""TensorFlow's ``Example`` message, without TensorFlow."""

import functools
from collections.abc import Sequence
from typing import Any

from arraykit.reading.messages import WireField, message_classes

# On the wire a map is a list of entries.
_MESSAGES = {
    "Bytes": [WireField("value", 1, "bytes", is_repeated=True)],
    "Floats": [WireField("value", 1, "float", is_repeated=True)],
    "Integers": [WireField("value", 1, "int64", is_repeated=True)],
    "Feature": [WireField("bytes", 1, "Bytes"), WireField("floats", 2, "Floats"), WireField("integers", 3, "Integers")],
    "Entry": [WireField("key", 1, "bytes"), WireField("value", 2, "Feature")],
    "Features": [WireField("entries", 1, "Entry", is_repeated=True)],
    "Example": [WireField("features", 1, "Features")],
}


@functools.cache
def _example_class() -> Any:
    return message_classes(_MESSAGES)["Example"]


def parse(data: bytes | memoryview) -> dict[str, Sequence[Any]]:
    """The values of each feature: bytes, floats or integers. Raises if the data is no ``Example``."""
    features = ((entry.key.decode(), entry.value) for entry in _example_class().FromString(data).features.entries)
    return {key: feature.bytes.value or feature.integers.value or feature.floats.value for key, feature in features}
