"""State dicts, as ``torch.save`` writes them. Importing this imports torch."""

import pickle
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import torch

from arraykit.device import Array
from arraykit.variables.loading import Unusable
from arraykit.variables.torch_bridge import as_tensor
from arraykit.variables.values.intake import can_share, numbers_of
from arraykit.variables.values.transfers import Values, copy_of


def write(file: BinaryIO, arrays: Mapping[str, Array]) -> None:
    """Write a state dict of CPU tensors, so that the file opens anywhere. Tied ones are stored once."""
    tensors = {}
    for array in arrays.values():
        if id(array) not in tensors:
            whole = can_share(array, "cpu") and array.flags.c_contiguous
            tensors[id(array)] = as_tensor(array if whole else copy_of(array, "cpu"))
    torch.save({name: tensors[id(array)] for name, array in arrays.items()}, file)


def read(file: BinaryIO) -> dict[str, Values | Unusable]:
    try:
        state = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:  # whose text advises running the file's code
        raise ValueError("it is damaged, or holds more than weights; save the module's state_dict()") from error
    if not isinstance(state, Mapping):
        raise ValueError(f"it holds a {type(state).__name__}; save a dict of tensors")
    return dict(_flattened(state, "", ()))


def _flattened(state: Mapping, prefix: str, parents: tuple[int, ...]) -> Iterator[tuple[str, Values | Unusable]]:
    """A dict inside a dict, such as a training checkpoint's ``state_dict``, gives names with its key as a prefix."""
    for key, value in state.items():
        if isinstance(value, Mapping) and id(value) not in parents:
            yield from _flattened(value, f"{prefix}{key}.", (*parents, id(value)))
        else:
            yield f"{prefix}{key}", _entry(value)


def _entry(value: Any) -> Values | Unusable:
    if not isinstance(value, torch.Tensor):
        return Unusable(f"a {type(value).__name__}, and no tensor: save the state dict alone, or pass its prefix")
    try:
        return numbers_of(value, "it")
    except (TypeError, ValueError) as error:
        return Unusable(f"of no use: {error}")
