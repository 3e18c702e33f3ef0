"""What the caches with a file for each entry are built from.

- ``folder_cache`` is the base class of them all, and ``file_names`` gives each key its file's name.
- ``sealed_cache`` appends a key and a checksum to a standard format, and ``hooked_cache`` adds the user's hooks.
- ``entry_file`` reads and writes the safetensors files of a ``TensorFileCache``.
- ``private_folders`` makes the temporary folder of a cache that was given no ``cache_root``.
"""
