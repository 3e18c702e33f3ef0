"""Vectorised kernels that release the GIL, and the threads that run them."""
