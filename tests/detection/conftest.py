import pytest

import arraykit as ak
from tests.datasets import painted, write_coco
from tests.detection.samples import with_keypoints


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """The paths of twelve ``painted`` images. Tests must not change them."""
    return write_coco(tmp_path_factory.mktemp("scenes"), [painted(seed) for seed in range(12)])


@pytest.fixture(scope="session")
def poses(tmp_path_factory):
    """The paths of eight images ``with_keypoints``."""
    return write_coco(tmp_path_factory.mktemp("poses"), [with_keypoints(seed) for seed in range(8)])


@pytest.fixture(scope="session")
def data(poses):
    return ak.data.coco(*poses.values(), masks=True, keypoints=True)
