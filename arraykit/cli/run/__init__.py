"""``arraykit run``: an unedited Python program, and its child processes, on the GPU pool.

``command`` starts the program with ``startup/`` on its path, which makes each Python process call ``child``. That
installs the pool once the program imports CuPy. ``report`` sums up the memory afterwards.
"""
