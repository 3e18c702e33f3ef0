"""Numba kernels. They check nothing: ``arraykit.ops`` validates, allocates and calls them."""
