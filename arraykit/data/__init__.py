"""Data sets for ``Loader``: samples with named fields."""
