"""Caches of arrays: on a GPU, in memory that processes share, and in files.

- ``base`` has `Cache`, the contract of them all, and ``combinators`` the caches that are made of other caches.
- ``dict_caches`` has the caches in memory. Their entries are in ``local_stores``, or in ``shared/``.
- ``tensor_file_cache``, ``numpy_caches``, ``pt_cache`` and ``jpg_cache`` keep files, and ``file_cache`` is the base for
  a format of your own. They stand on ``disk/``, on ``folder`` for atomic writes, and on ``ledger`` for a folder's size.
- ``tensor_cache`` is the base of the two tensor caches, and ``tensors`` converts and moves their values.
- ``keys`` encodes keys as text, and ``bounds`` applies ``max_bytes`` and ``policy``.
- ``allowances`` is the default bound of ``fn.cache``, from the figures that ``system_limits`` reads.

The pickle of a cache names modules of this folder, so they must not move.
"""

from arraykit.cache.base import Cache, CacheStats, NoCache
from arraykit.cache.combinators import CacheCascade, CacheDict, CacheTuple
from arraykit.cache.dict_caches import DictCache, TensorDictCache
from arraykit.cache.file_cache import FileCache
from arraykit.cache.jpg_cache import JPGCache
from arraykit.cache.numpy_caches import NPYCache, NPZCache
from arraykit.cache.pt_cache import PTCache
from arraykit.cache.tensor_file_cache import TensorFileCache

__all__ = [
    "Cache",
    "CacheCascade",
    "CacheDict",
    "CacheStats",
    "CacheTuple",
    "DictCache",
    "FileCache",
    "JPGCache",
    "NPYCache",
    "NPZCache",
    "NoCache",
    "PTCache",
    "TensorDictCache",
    "TensorFileCache",
]
