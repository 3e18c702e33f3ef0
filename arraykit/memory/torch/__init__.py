"""The pool as torch's CUDA allocator, for ``install(torch=True)``.

``allocator`` plugs the pool in, ``errors`` builds the C++ exceptions that torch expects of an allocator, and
``queries`` answers calls such as ``torch.cuda.memory_stats()``.
"""
