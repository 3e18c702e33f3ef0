"""Work on the arrays of variables. Nothing here knows of stores.

- ``intake`` turns a user's values into arrays, of the ``dtypes`` that a variable may have.
- ``transfers`` and ``cuda_transfers`` copy and cast between devices, and ``overflow`` checks a cast beforehand.
- ``draws`` makes seeded random values, and ``fingerprints`` the checksums that show whether an array has changed.
"""
