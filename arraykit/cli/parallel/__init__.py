"""Running a job over many files, and taking the results back in order.

``runner`` is what commands call: it shows progress and lists bad files. It runs the job on the threads of ``workers``,
or on Dask through ``cluster``.
"""
