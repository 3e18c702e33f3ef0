"""``arraykit prep``: turning a tree of images or arrays into a mirrored tree of results.

- ``command`` runs it, ``flags`` holds the steps that were asked for, and ``task`` is a worker's part.
- ``batched/`` makes the results of photos and small ``.npy`` files, and ``blockwise/`` those of all other arrays.
- ``value_checks`` refuses files that the steps would spoil, and ``scale_check`` a mean that is for another scale.
- ``result_files`` writes each format. ``results`` names the results and finds which are out of date.
- ``destination`` moves finished results into DST, and ``manifest`` records there which files ``prep`` wrote.
"""
