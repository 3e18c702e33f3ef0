"""A CuPy/Numba array backend with its own allocator, and a data pipeline that runs on it."""
