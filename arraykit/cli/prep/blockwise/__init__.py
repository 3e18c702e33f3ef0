"""``prep`` for arrays that may be larger than memory, which are processed a block at a time.

- ``plan`` works out the blocks from a file's header and the flags.
- ``steps`` processes some of those blocks, with ``resizing`` for the geometry and ``surveys`` for the statistics.
- ``execution`` takes a whole array through the steps, and ``large_arrays`` does so on all workers, resumably.
"""
