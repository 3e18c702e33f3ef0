"""The "cpu" pool: ``backing`` maps pageable memory from the system, and ``resource`` makes NumPy arrays over it."""
