"""Finding the arrays that any object holds, and cloning it round them."""

import collections
import copy
import functools
import itertools
import logging
import sys
import types
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from arraykit.device import device_of
from arraykit.memory import TensorPool
from arraykit.variables.cells import Cell
from arraykit.variables.table import Table
from arraykit.variables.values.intake import is_torch

_PLAIN = frozenset([types.NoneType, bool, int, float, complex, str, bytes])
_COLLECTIONS = (list, tuple, set, frozenset, collections.deque)
_BUILT_IN = frozenset([dict, collections.OrderedDict, list, set])


class Opaque:
    """A base for objects that ``Contents`` does not look into, so that their arrays are not taken for the model's."""


_OPAQUE = (Opaque, type, types.ModuleType, types.FunctionType, np.dtype, np.generic, logging.Logger, TensorPool)


def is_array(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return not value.dtype.hasobject
    return isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ())) or is_torch(value)


class Contents:
    """The arrays that can be reached from ``root`` through containers and attributes.

    A *leaf* is an array, a torch tensor or a variable's cell. A clone has its own containers, torch modules and objects
    that hold leaves. It shares the rest, such as locks, random generators, open files and optimizers.

    With ``whole``, as for a pickle, optimizers are looked into too, and a cell is no leaf but holds an array or a
    tensor.
    """

    def __init__(self, root: Any, *, whole: bool = False) -> None:
        self.leaves: list[Any] = []
        self.buffers: set[int] = set()
        """The ids of those leaves that are buffers of torch's modules."""
        self.outdated = False
        """Whether ``clone`` met a GPU array that was added after this object was made, and so left it on the GPU."""
        self._root, self._whole = root, whole
        self._tables: list[Table] = []
        self._nodes: dict[int, Any] = {}  # keeps each alive, so that its id stays its own
        self._holders: dict[int, list[int]] = collections.defaultdict(list)
        self._shareable: set[int] = set()
        self._copied: list[int] = []  # these make a copy of whatever holds them
        self._empty: list[Any] = []
        self._walk()

    def _walk(self) -> None:
        nodes, holders, pending = self._nodes, self._holders, [self._root]
        nodes[id(self._root)] = self._root
        while pending:
            key = id(node := pending.pop())
            for child in self._visit(node):
                if type(child) in _PLAIN:
                    continue
                if type(child) in _BUILT_IN and not child:  # a torch module has a dozen of these
                    self._empty.append(child)
                    continue
                holders[id(child)].append(key)
                if id(child) not in nodes:
                    nodes[id(child)] = child
                    pending.append(child)

    def _visit(self, node: Any) -> Iterable[Any]:
        """Notes what the node is, and gives its children."""
        if type(node) in _BUILT_IN:
            return _items(node)
        if isinstance(node, Cell) and self._whole:
            return node.__getstate__()
        if isinstance(node, Cell) or is_array(node):
            self.leaves.append(node)
            self._copied.append(id(node))
            return ()
        if isinstance(node, Table):
            self._tables.append(node)
            self._copied.append(id(node))
            return node.__getstate__()
        if is_torch(node, "nn.Module"):
            if is_torch(node, "jit.ScriptModule"):
                raise TypeError("WithCpuCopy cannot see into a TorchScript module: wrap the module before scripting")
            self.buffers.update(map(id, vars(node)["_buffers"].values()))
            self._copied.append(id(node))
            return list(vars(node).values())
        self._shareable.add(id(node))
        if isinstance(node, _OPAQUE) or (is_torch(node, "optim.Optimizer") and not self._whole):
            return ()
        if isinstance(node, types.MethodType):
            return [node.__self__]
        if isinstance(node, functools.partial):
            return [node.func, node.args, node.keywords]
        return [*_items(node), *_attributes(node)]

    def devices(self) -> list[str]:
        return [table.device for table in self._tables] + [device_of_leaf(leaf) for leaf in self.leaves]

    def clone(self, stand_ins: Mapping[int, Any]) -> Any:
        """A copy of ``root`` in which each leaf is its stand-in, by id, or else itself. Its stores are on the CPU."""
        needed, pending = {id(self._root), *self._copied}, list(self._copied)
        while pending:
            for holder in self._holders.get(pending.pop(), ()):
                if holder not in needed:
                    needed.add(holder)
                    pending.append(holder)
        memo = {key: self._nodes[key] for key in self._shareable - needed}
        memo |= {id(empty): type(empty)() for empty in self._empty}
        memo |= {id(leaf): _masked_like(leaf, stand_ins.get(id(leaf), leaf)) for leaf in self.leaves}
        known = len(memo)
        result = copy.deepcopy(self._root, memo)
        copies = itertools.islice(memo.values(), known, None)
        self.outdated = any(is_array(value) and device_of_leaf(value) != "cpu" for value in copies)
        for table in self._tables:
            if id(table) in memo and not table.variables:
                memo[id(table)].move("cpu")
        return result


def _masked_like(leaf: Any, stand_in: Any) -> Any:
    """A stand-in has only the values, so that of a masked array is given a copy of the mask."""
    if stand_in is leaf or not isinstance(leaf, np.ma.MaskedArray):
        return stand_in
    return np.ma.MaskedArray(stand_in, np.ma.getmaskarray(leaf).copy(), fill_value=leaf.fill_value)


def device_of_leaf(leaf: Any) -> str:
    if isinstance(leaf, Cell):
        return leaf.device
    return str(leaf.device) if is_torch(leaf) else device_of(leaf)


def _items(node: Any) -> list[Any]:
    if isinstance(node, dict):
        return [*dict.keys(node), *dict.values(node)]
    return list(node) if isinstance(node, _COLLECTIONS) else []


def _attributes(node: Any) -> list[Any]:
    state: Any = object.__getstate__(node)  # None, the instance's dict, or that and a dict of its slots
    return [value for part in (state if isinstance(state, tuple) else [state]) if part for value in list(part.values())]
