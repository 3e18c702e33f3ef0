"""Storages, listings, paths and atomic writes: what all readers and writers of files share."""

from arraykit.files.atomic import replacing

__all__ = ["replacing"]
