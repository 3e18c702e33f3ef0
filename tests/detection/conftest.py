import pytest

from tests.datasets import painted, write_coco


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """The paths of twelve ``painted`` images. Tests must not change them."""
    return write_coco(tmp_path_factory.mktemp("scenes"), [painted(seed) for seed in range(12)])
