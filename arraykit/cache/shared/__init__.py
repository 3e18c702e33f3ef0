"""Cache entries in memory that processes share, for ``DictCache`` and ``TensorDictCache``.

- ``store`` is what the caches call. It turns values into bytes by ``codecs``, and unusual keys by ``key_register``.
- ``records`` lays those bytes out, and ``index`` is the hash table that finds them.
- ``segments`` has the shared memory itself, and its lock.
"""
