"""Files at URLs, such as ``s3://`` and ``https://``. Nothing here imports fsspec until a URL is used."""

from arraykit.remote.access import Access
from arraykit.remote.options import STORAGE_OPTIONS, StorageOptions

__all__ = ["STORAGE_OPTIONS", "Access", "StorageOptions"]
