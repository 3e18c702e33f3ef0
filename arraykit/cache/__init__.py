"""Caches of arrays: on a GPU, in memory that processes share, and in files."""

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
