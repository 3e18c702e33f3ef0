"""The base of the caches that apply a user's functions to each value, as ``before_put`` and ``after_load``."""

from collections.abc import Callable, Hashable
from typing import Any

from arraykit.cache.disk.sealed_cache import SealedCache
from arraykit.ops.core import checks

Hook = Callable[[Any], Any] | None

_HOOK = checks.optional(checks.Check("", lambda value: value).where("a function or None", callable))


class HookedCache(SealedCache):
    def __init__(self, cache_root: Any, before_put: Hook, after_load: Hook) -> None:
        self.before_put = _HOOK(self._name, "before_put", before_put)
        self.after_load = _HOOK(self._name, "after_load", after_load)
        super().__init__(cache_root)

    def put(self, descriptor: Hashable, obj: Any) -> None:
        super().put(descriptor, obj if obj is None or self.before_put is None else self.before_put(obj))

    def _finished(self, value: Any) -> Any:
        return value if self.after_load is None else self.after_load(value)
