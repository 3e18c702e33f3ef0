"""The checkpoint files of a ``VarStore``.

``checkpoints`` chooses a format by the file's name: ``safetensors_files``, ``npz_files``, ``torch_files``, or Hugging
Face's ``shards``. ``prefixes`` matches names that differ from the store's by a prefix, such as ``module.``.
"""
