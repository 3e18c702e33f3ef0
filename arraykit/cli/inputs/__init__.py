"""Finding and opening the input files of ``prep`` and ``stats``.

``trees`` lists the files under SRC, and ``opening`` tells arrays from photos. ``channels`` finds an array's channel
axis, ``decoding`` has the flags for images, and ``blocks`` cuts a large array into pieces that fit in memory.
"""
