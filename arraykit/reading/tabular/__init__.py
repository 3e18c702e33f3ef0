"""The readers of data that comes as columns: table files, data frames, arrays, and a user's indexable object.

Each kind of source is a ``Rows``, whose columns are ``Cells``. The readers in ``reader`` know only those two.
"""
