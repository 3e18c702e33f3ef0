"""``open_array``, on files that each format's own library wrote."""

import numpy as np
import pytest

from arraykit.formats.arrays import open_array
from tests.array_writers import VOLUMES

VOLUME = np.random.default_rng(0).integers(0, 60000, (5, 21, 35), np.uint16)


def boxes(shape, count=4):
    rng = np.random.default_rng(1)
    return [tuple(slice(*sorted(rng.choice(side + 1, 2, replace=False))) for side in shape) for _ in range(count)]


@pytest.mark.parametrize("name", VOLUMES)
def test_any_window_is_that_of_the_array_that_was_written(tmp_path, name):
    VOLUMES[name](tmp_path / name, VOLUME)
    with open_array(str(tmp_path / name)) as array:
        assert (array.shape, array.dtype) == (VOLUME.shape, VOLUME.dtype)
        for box in [*boxes(VOLUME.shape), (), (slice(-2, None),), (slice(3, 3),)]:
            np.testing.assert_array_equal(array.read(box), VOLUME[box], strict=True)
    if not name.endswith((".zarr", ".safetensors")):
        array = open_array("in memory", data=(tmp_path / name).read_bytes())
        np.testing.assert_array_equal(array.read(box := boxes(VOLUME.shape)[1]), VOLUME[box], strict=True)
