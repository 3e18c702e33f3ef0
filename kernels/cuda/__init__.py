"""Numba CUDA kernels, launched through CuPy. Imported only once CUDA is in use."""
