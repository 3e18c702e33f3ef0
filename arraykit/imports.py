"""Acting on a module as soon as it is imported, without importing it."""

import importlib.util
import sys
import threading
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Action = Callable[[ModuleType], None]

_waiting: dict[str, list[Action]] = {}
_searching: set[tuple[int, str]] = set()  # threads that have asked the other finders for a name


def when_imported(name: str, action: Action) -> None:
    """Calls ``action(module)`` now if the module is imported, or else before its first import returns."""
    if name in sys.modules:
        action(importlib.import_module(name))  # which waits for another thread that is importing it
        return
    _waiting.setdefault(name, []).append(action)
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


class _Finder:
    """An import hook that gives each awaited module a ``_Loader``, which runs the actions."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        search = threading.get_ident(), name
        if name not in _waiting or search in _searching:
            return None
        _searching.add(search)
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            _searching.discard(search)
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(name, spec.loader)
        return spec


class _Loader:
    """Stands in for a module's own loader until the module runs."""

    def __init__(self, name: str, loader: Any) -> None:
        self._name = name
        self._loader = loader

    def __getattr__(self, attribute: str) -> Any:
        return getattr(self._loader, attribute)

    def exec_module(self, module: Any) -> None:
        if module.__loader__ is self:
            module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for action in _waiting.pop(self._name, []):
            action(sys.modules[self._name])
