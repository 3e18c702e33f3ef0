"""rocAL's iterators, for NumPy and CuPy (``generic``), ``pytorch`` and ``jax``."""
