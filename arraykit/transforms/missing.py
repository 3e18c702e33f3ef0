"""The error for a name that ``arraykit.transforms`` does not have."""

import difflib
from typing import NoReturn

from arraykit.transforms.base import CLASSES

_QUERIES = "check_type", "get_bounding_boxes", "get_keypoints", "has_all", "has_any", "query_chw", "query_size"
_LACKING = {
    "functional": "call a transform on the image, as in T.Resize(256)(image), or use arraykit.ops.apply",
    "v2": "these are its transforms; write: from arraykit import transforms as v2",
    **dict.fromkeys(_QUERIES, "it serves transforms of your own, which are functions in a Lambda here"),
}


def missing(name: str) -> NoReturn:
    """Raises ``AttributeError``. It says whether torchvision has the name, and what to use in its place."""
    if name in _LACKING:
        raise AttributeError(f"arraykit.transforms lacks torchvision's {name}: {_LACKING[name]}", name=name)
    near = difflib.get_close_matches(name, CLASSES, 1)
    remedy = f"did you mean {near[0]}?" if near else "for a step of your own, put a function in T.Lambda"
    raise AttributeError(f"arraykit.transforms has no {name!r}; {remedy}", name=name)
