"""``arraykit check``: whether the kernels, the pool and a pipeline give right results on this machine.

- ``command`` lists and runs the checks, and ``findings`` has what a check returns or raises.
- ``kernels`` checks and times each call in ``families``.
- ``pools``, ``copies``, ``decoding``, ``pipelines`` and ``handover`` check the pool, CPU copies of variables, JPEG
  decoding, whole pipelines and arrays shared with other libraries. ``delays`` keeps a stream busy for them.
"""
