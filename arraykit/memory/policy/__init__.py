"""The part of the pool that runs in Python: when to grow, wait and release. It knows nothing of arrays or CUDA.

Start with ``arena``, which serves the requests for one device. It uses the others:

- ``backing`` has the two contracts through which memory comes from the system or the driver.
- ``extents`` keeps track of reserved addresses, and ``ranges`` searches and releases the idle memory in them.
- ``work_queues`` describes the host and CUDA streams alike, as in-order queues of work.
- ``quarantine`` keeps freed blocks whose users can only be waited for on the host.
- ``donations`` keeps the buffers given to ``TensorPool.add`` until their last user has gone.
- ``out_of_memory`` words that error, and ``lifetime`` handles an arena's end and forks.
"""
