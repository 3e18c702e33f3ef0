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


def flat_batch():
    return np.broadcast_to((LEVELS / 255).astype("f4").reshape(4, 1, 1, 1), (4, 3, *SIZE[::-1])).copy()


@pytest.mark.parametrize("kind", [T.MixUp, T.CutMix])
def test_a_mix_is_called_on_a_batch(xp, kind):
    x, numbers = xp.asarray(flat_batch()), xp.arange(4)
    images, labels = kind(alpha=9, num_classes=4)(x, numbers, seed=1)
    assert isinstance(images, xp.ndarray) and isinstance(labels, xp.ndarray) and labels[0, 0] < 1
    assert_within(host(images).mean(axis=(1, 2, 3)), host(labels) @ LEVELS / 255, 1e-5)
    given = {"name": list("abcd"), "pixels": x, "labels": xp.eye(4), "y": (LEVELS / 255).tolist()}
    assert_within(kind(alpha=9)(given, seed=1)["labels"], host(labels), 1e-6)
    for getter in ("y", lambda batch: batch["y"]):
        mixed = kind(alpha=9, labels_getter=getter)(given, seed=1)
        assert_within(mixed["y"], host(images).mean(axis=(1, 2, 3)), 1e-5)
        assert mixed["labels"] is given["labels"] and mixed["name"] == given["name"]


def test_a_choice_of_mixes_collates_for_torch():
    torch = pytest.importorskip("torch")
    either = T.RandomChoice([T.CutMix(num_classes=4), T.MixUp(num_classes=4)], [1, 3])
    recipe = T.Compose([T.RandomApply([either], 0.8), T.RandomInvert(1)])
    torch.manual_seed(0)
    results = [recipe(torch.from_numpy(flat_batch()), torch.arange(4)) for _ in range(100)]
    mixed = [(images, labels) for images, labels in results if labels.ndim == 2]
    assert 65 < len(mixed) < 92 and 8 < sum(images[1].std() > 1e-4 for images, _ in mixed) < 32
    for images, labels in mixed:
        assert_within(1 - images.mean((1, 2, 3)).numpy(), labels.numpy() @ LEVELS / 255, 1e-5)


@pytest.mark.parametrize(
    ("arguments", "given", "message"),
    [
        ({}, (flat_batch(), np.arange(4)), "give num_classes"),
        ({}, (flat_batch()[0], 1), "call it on images with four axes"),
        ({}, (flat_batch(), np.eye(3)), "labels must be an array for the 4 images"),
        ({}, flat_batch(), "does not tell which"),
        ({"num_classes": 5}, (flat_batch(), np.eye(4)), "num_classes is 5, but .* has 4"),
        ({}, {"image": flat_batch(), "label": list("abcd")}, "must hold numbers"),
        ({}, {"image": flat_batch(), "mask": flat_batch()[:, 0]}, "'mask' cannot follow"),
    ],
)
def test_a_batch_that_cannot_be_mixed_is_refused(arguments, given, message):
    with pytest.raises(ValueError, match=message):
        T.MixUp(**arguments)(given)


@pytest.mark.parametrize("kinds", [[T.CutMix], [T.CutMix, T.MixUp]])
def test_any_field_of_a_table_can_be_mixed(device, root, kinds):
    columns = {"file": [f"{row}/0.png" for row in range(4)], "y": LEVELS / 255, "z": -LEVELS, "kind": list("dcba")}
    data = ak.data.table(
        columns, root=root, image=ak.data.Image("file"), kind=ak.data.Label("kind"), y="y", both=["y", "z"]
    )
    for field, level_of in {
        "default": lambda batch: batch["kind"] @ LEVELS[::-1] / 255,
        "y": lambda batch: batch["y"],
        lambda batch: batch["both"]: lambda batch: batch["both"][:, 1] / -255,
    }.items():
        for batch in batches(data, T.Compose([kind(labels_getter=field) for kind in kinds]), 2, device):
            assert_within(batch["image"].mean(axis=(1, 2, 3)), level_of(batch), 1e-5)
