"""The "cuda" and "pinned" pools. Every module here imports CuPy.

- ``resource`` and ``pinned_resource`` make arrays over device memory and over pinned memory.
- ``backing`` gets memory from the driver, ``peers`` opens it to other devices, and ``driver_calls`` checks calls.
- ``streams`` orders the reuse of memory between streams, and ``graphs`` keeps memory for captured CUDA graphs.
- ``cupy_allocator`` is CuPy's ``malloc``, and ``cupy_facade`` stands in for CuPy's default pool after ``install()``.
- ``outputs`` allocates and uploads arraykit's own GPU arrays.
"""
