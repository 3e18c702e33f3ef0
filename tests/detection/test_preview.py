"""The picture of ``Loader.preview``."""

import numpy as np
import pytest
from PIL import Image

import arraykit as ak
from arraykit import transforms as T
from tests.datasets import encoded, rectangle
from tests.detection.samples import coco_of

COLOUR = 40, 90, 160


def tiles_of(data, steps, path, device="cpu"):
    """The picture, from the first tile's corner."""
    ak.Loader(data, T.Compose(steps), 2, device=device).preview(path)
    return np.asarray(Image.open(path)).astype(int)[4:, 4:]


def test_objects_are_drawn_where_they_are_on_the_photos_own_colours(tmp_path, device):
    annotation = rectangle(2, 4, 6, 8) | {"keypoints": [12, 14, 2, 12, 2, 0]}
    data = coco_of(
        tmp_path, [(encoded(np.full((16, 16, 3), COLOUR, np.uint8)), [annotation])], masks=True, keypoints=True
    )
    steps = [
        T.RandomHorizontalFlip(1),
        T.Normalize([0.5, 0.4, 0.3], [0.2, 0.3, 0.2]),
        T.ConvertBoundingBoxFormat("cxcywh"),
    ]
    tile = tiles_of(data, steps, tmp_path / "p.png", device)[:320, :320]
    is_marked = (tile != COLOUR).any(axis=2)
    assert is_marked[80:240, 160:280].all() and is_marked[280, 60]  # the mask within its box, and the keypoint
    assert (tile[200, 160] != tile[200, 200]).any() and (tile[83:90, 162:200] == 0).all(axis=2).any()  # outline, name
    is_marked[78:240, 160:280] = is_marked[276:285, 56:65] = False
    assert not is_marked.any()


def test_a_mask_is_laid_over_each_view_and_deep_images_are_stretched(tmp_path):
    image, mask = np.arange(64, dtype=np.uint16).reshape(1, 1, 8, 8) * 100, np.zeros((1, 8, 8), np.uint8)
    mask[0, :2, :2] = 3
    views = T.Views(T.Identity(), T.RandomHorizontalFlip(1))
    tiles = tiles_of(ak.data.arrays(image=image, mask=mask), [views], tmp_path / "p.png")
    is_tinted = np.ptp(tiles[:320], axis=2) > 0
    assert is_tinted[:80, :80].all() and is_tinted[:80, 564:644].all() and is_tinted.sum() == 2 * 80 * 80
    assert tiles[319, 319].tolist() == [255] * 3 and tiles[0, 100, 0] < 10


def test_what_cannot_be_drawn_is_refused(data, tmp_path):
    with pytest.raises(ValueError, match=r"path must end in \.png"):
        ak.Loader(data, device="cpu").preview(tmp_path / "p.txt")
    with pytest.raises(ValueError, match="no image, mask or array to draw"):
        ak.Loader(ak.data.arrays(label=np.arange(3)), device="cpu").preview(tmp_path / "p.png")
    assert not list(tmp_path.iterdir())
