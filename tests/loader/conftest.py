import numpy as np
import pytest
from PIL import Image

import arraykit as ak


@pytest.fixture(scope="session")
def numbered(tmp_path_factory):
    """23 JPEGs of noise in three classes, whose names sort by their numbers."""
    root, rng = tmp_path_factory.mktemp("numbered"), np.random.default_rng(0)
    for index in range(23):
        (folder := root / "abc"[index // 8]).mkdir(exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (20, 24, 3), np.uint8)).save(folder / f"{index:02}.jpg")
    return root


@pytest.fixture(scope="session")
def data(numbered):
    return ak.data.folder(numbered)
