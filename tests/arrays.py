"""Looking at arrays of either device."""

import numpy as np


def host(array):
    return array if isinstance(array, np.ndarray) else array.get()
