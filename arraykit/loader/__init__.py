"""The loader that feeds a model from a data set and a transform."""

from arraykit.loader.loader import Loader

__all__ = ["Loader"]
