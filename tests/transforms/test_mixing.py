"""``MixUp`` and ``CutMix`` in a loader. Each sample is one flat level, so its share of a result can be read off."""

import numpy as np
import pytest
from PIL import Image
from scipy import stats

import arraykit as ak
from arraykit import transforms as T
from tests.arrays import assert_within, host

LEVELS = np.array([0, 250, 60, 140])
SIZE = 20, 16
EITHER = T.RandomChoice([T.CutMix(), T.MixUp(alpha=0.4)], [1, 3])


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("flat")
    for label, level in enumerate(LEVELS.tolist()):
        (root / str(label)).mkdir()
        Image.new("RGB", SIZE, (level,) * 3).save(root / str(label) / "0.png")
    return root


def batches(data, transform, count, device="cpu"):
    loader = ak.Loader(data, T.Compose([T.ToTensor(), transform]), len(LEVELS), device=device, num_threads=1)
    return [{name: host(values) for name, values in batch.items()} for _ in range(count) for batch in loader]


MIXES = [
    T.MixUp(),
    T.CutMix(p=0.5),
    EITHER,
    T.RandomChoice([T.MixUp(), T.CutMix(), T.Identity()]),
    T.Compose([T.CutMix(), T.MixUp()]),
]


@pytest.mark.parametrize("transform", MIXES)
def test_labels_are_the_classes_shares_of_the_pixels(device, root, transform):
    seen = batches(ak.data.folder(root), transform, 6, device)
    for batch in seen:
        labels = batch["label"]
        assert labels.dtype == np.float32 and np.ptp(labels.diagonal()) < 1e-6  # a whole batch is mixed alike
        assert_within(labels.sum(axis=1), np.ones(4), 1e-6)
        assert_within(batch["image"].mean(axis=(1, 2, 3)), labels @ LEVELS / 255, 1e-5)
    assert min(batch["label"][0, 0] for batch in seen) < 0.9


def test_shares_are_torchvisions(root):
    v2, torch = pytest.importorskip("torchvision.transforms.v2"), pytest.importorskip("torch")
    torch.manual_seed(0)
    either = v2.RandomChoice([v2.CutMix(num_classes=4), v2.MixUp(alpha=0.4, num_classes=4)], [1, 3])
    images = torch.tensor(LEVELS / 255).reshape(4, 1, 1, 1).expand(4, 3, *SIZE[::-1])
    expected = [[each.numpy() for each in either(images, torch.arange(4))] for _ in range(300)]
    results = [(batch["image"], batch["label"]) for batch in batches(ak.data.folder(root), EITHER, 300)]
    for figure in (lambda x, y: y[1, 1], lambda x, y: y[1, 0], lambda x, y: x[1].std(), lambda x, y: x[1, 0, 8, 9]):
        a, b = (np.round([float(figure(*each)) for each in pairs], 4) for pairs in (results, expected))
        assert stats.ks_2samp(a, b).pvalue > 0.001


def test_a_label_beyond_num_classes_is_an_error(root):
    assert batches(ak.data.folder(root), T.MixUp(num_classes=9), 1)[0]["label"].shape == (4, 9)
    with pytest.raises(ValueError, match="a label is 3, but num_classes is 3"):
        batches(ak.data.folder(root), T.MixUp(num_classes=3), 1)
