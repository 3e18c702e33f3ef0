"""The pool's compiled core: placing a block, taking it back, and the C entry points that CuPy and torch call.

A request that idle memory can serve, and every free, runs here with no Python frame. The rest (growing, waiting on
the host, releasing memory and wording errors) is in `arraykit.memory.policy.arena`, which calls these same functions.

- ``records`` declares the data that both sides share, and ``language`` what compiled functions may call.
- ``runs``, ``marks``, ``placement`` and ``requests`` are the policy, from the bottom up.
- ``holders`` and ``tensors`` are the entry points, for Python objects and for torch.
- ``compiler`` turns all that into one object file with Numba, and ``library`` caches and loads it without Numba.
"""
