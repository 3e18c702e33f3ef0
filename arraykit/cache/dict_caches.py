"""The caches in memory."""

from collections.abc import Hashable, Iterator, MutableMapping
from typing import Any

from arraykit.cache import system_limits
from arraykit.cache.base import Cache, CacheStats
from arraykit.cache.bounds import Bound
from arraykit.cache.local_stores import LocalStore, TensorStore
from arraykit.cache.shared.codecs import PickleCodec, TensorCodec
from arraykit.cache.shared.store import SharedStore
from arraykit.cache.tensor_cache import TensorCache
from arraykit.cache.tensors import FromTorch, Tensor, home_of, unmarked
from arraykit.device import require_cuda
from arraykit.ops.core import checks


class DictCache(Cache):
    """A cache of any Python objects, in memory and without a bound. Any thread may use it.

    Args:
        thread_safe: whether processes share the cache. If so, values are pickled into shared memory, and a fork or a
            pickle of the cache is the same cache, as in a DataLoader's workers. If not, values are kept in a dict,
            without a copy.

    Example::

        cache = ak.cache.DictCache()
        cache.put("classes", ["cat", "dog"])
        assert cache.load("classes") == ["cat", "dog"] and cache.load("other") is None
    """

    _store: LocalStore | SharedStore

    def __init__(self, thread_safe: bool = True) -> None:
        shared = checks.FLAG(self._name, "thread_safe", thread_safe)
        self._store = SharedStore(PickleCodec(), Bound()) if shared else LocalStore()

    @property
    def thread_safe(self) -> bool:
        """Whether the cache is shared between processes."""
        return isinstance(self._store, SharedStore)

    @property
    def cache(self) -> MutableMapping[Hashable, Any]:
        """The entries, as a live mapping."""
        return self._store.entries if type(self._store) is LocalStore else _Entries(self)

    def put(self, descriptor: Hashable, obj: Any) -> None:
        Cache._check(self, descriptor, obj)
        self._store[descriptor] = obj

    def load(self, descriptor: Hashable) -> Any:
        return self._store.get(descriptor)

    def clear(self) -> None:
        self._store.clear()

    def descriptors(self) -> list[Hashable]:
        return self._store.keys()

    def stats(self) -> CacheStats:
        """Return the cache's figures. Those of a shared cache cover all its processes."""
        return self._store.stats()

    def __contains__(self, descriptor: Hashable) -> bool:
        return descriptor in self._store

    def __len__(self) -> int:
        return self._store.stats().entries

    def __delitem__(self, descriptor: Hashable) -> None:
        if not self._store.drop(descriptor):
            raise KeyError(descriptor)

    def __repr__(self) -> str:
        return f"{self._name}({'' if self.thread_safe else 'thread_safe=False'})"

    def _check(self, descriptor: Hashable, obj: Any) -> None:
        super()._check(descriptor, obj)
        (self._store.text_of if isinstance(self._store, SharedStore) else hash)(descriptor)


class TensorDictCache(TensorCache, DictCache):
    """A cache of NumPy, CuPy and torch tensors, in memory or on a GPU. It copies on ``put`` and on ``load``.

    ``load`` gives a dense torch tensor if a torch tensor was put, and otherwise a NumPy or CuPy array.

    Args:
        sparse: True stores every entry as a ``SparseTensor``, and ``"smallest"`` those that this makes smaller.
        thread_safe: whether processes share the cache, so that a fork or a pickle of it is the same cache. By default a
            cache on the CPU is shared. One on a GPU cannot be.
        device: where entries are kept and loaded: ``"cpu"``, ``"cuda"``, ``"cuda:N"`` or ``"auto"``.
        max_bytes: the most that the stored arrays may take: bytes, or a text such as ``"2GiB"`` or ``"25%"``.
        policy: what a full cache does. ``"keep"`` declines new entries, which suits shuffled epochs, and ``"lru"``
            evicts the least recently used.

    Example::

        cache = ak.TensorDictCache(sparse=True, max_bytes="1GiB")
        cache.put("mask", np.eye(512, dtype="float32"))
        assert cache.load("mask").shape == (512, 512) and cache.stats().nbytes < 10_000
    """

    _gives_torch = True

    def __init__(
        self,
        sparse: bool | str = False,
        thread_safe: bool | None = None,
        *,
        device: str = "cpu",
        max_bytes: int | str | None = None,
        policy: str = "keep",
    ) -> None:
        thread_safe = checks.optional(checks.FLAG)(self._name, "thread_safe", thread_safe)
        self._configure(sparse, device, max_bytes, policy, self._capacity)
        if thread_safe and self.device != "cpu":
            raise ValueError(
                f"{self._name}: thread_safe=True shares a cache between processes, which needs device='cpu', got "
                f"{device!r}; leave thread_safe unset, or add a shared layer: gpu_cache + TensorDictCache()"
            )
        self._lends = thread_safe is False or self.device != "cpu"
        self._store = TensorStore(self.device, self._bound) if self._lends else SharedStore(TensorCodec(), self._bound)

    def __repr__(self) -> str:
        unshared = ["thread_safe=False"] if self._lends and self.device == "cpu" else []
        return f"{self._name}({', '.join(self._options(default_sparse=False) + unshared)})"

    def _capacity(self) -> int:
        if self.device == "cpu":
            return system_limits.memory().total
        return require_cuda().cuda.runtime.getDeviceProperties(int(self.device.removeprefix("cuda:")))["totalGlobalMem"]

    def _set(self, descriptor: Hashable, tensor: Tensor | FromTorch) -> None:
        store, (plain, _) = self._store, unmarked(tensor)
        if (
            self._bound.max_bytes is not None
            and isinstance(store, SharedStore)
            and home_of(plain) != "cpu"
            and not store.make_room(descriptor, plain.nbytes)
        ):
            return  # without a download
        store[descriptor] = tensor

    def _get(self, descriptor: Hashable) -> Tensor | FromTorch | None:
        return self._store.get(descriptor)

    def _as_loaded(self, descriptor: Hashable, obj: Any) -> Any:
        store = self._store
        if isinstance(store, TensorStore) and self.device != "cpu" and (stored := store.peek(descriptor)) is not None:
            obj = stored  # which spares a second upload
        return super()._as_loaded(descriptor, obj)


class _Entries(MutableMapping[Hashable, Any]):
    def __init__(self, cache: Cache) -> None:
        self._cache = cache

    def __getitem__(self, key: Hashable) -> Any:
        if (value := self._cache.load(key)) is None:
            raise KeyError(key)
        return value

    def __setitem__(self, key: Hashable, value: Any) -> None:
        self._cache.put(key, value)

    def __delitem__(self, key: Hashable) -> None:
        del self._cache[key]

    def __contains__(self, key: Any) -> bool:
        return key in self._cache

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._cache.descriptors())

    def __len__(self) -> int:
        return len(self._cache)

    def clear(self) -> None:
        self._cache.clear()
